// Where HIP differs from CUDA.

float float_of_half(f16 x) { return (float)__builtin_bit_cast(_Float16, x); }
f16 half_of_float(float x) { return __builtin_bit_cast(f16, (_Float16)x); }
u32 word_from_partner(u32 word, int distance) { return __shfl_xor(word, distance); }
