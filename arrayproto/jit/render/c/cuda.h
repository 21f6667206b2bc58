// What only CUDA spells this way.

float float_of_half(f16 x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
    return wide;
}

f16 half_of_float(float x) {
    f16 narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
    return narrow;
}

u32 high_product(u32 a, u32 b) { return __umulhi(a, b); }
int set_bits(u64 x) { return __popcll(x); }
double normal_cdf(double x) { return normcdf(x); }
u32 word_from_partner(u32 word, int distance) { return __shfl_xor_sync(0xffffffff, word, distance); }
