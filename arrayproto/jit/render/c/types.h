// NumPy's dtypes, the casts between them, and the arithmetic of indices.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef u16 f16;

typedef struct { T re, im; } Complex;
typedef Complex<double> Wide;

Complex complex_of(T re, T im) {
    const Complex z = {re, im};
    return z;
}
Wide to_wide(Complex z) { return complex_of<double>(z.re, z.im); }
Complex from_wide(Wide z) { return complex_of((T)z.re, (T)z.im); }
bool is_nonzero(Complex z) { return z.re != 0 || z.im != 0; }

B bits_of(T value) {
    union { T value; B bits; } both;
    both.value = value;
    return both.bits;
}

T from_bits(B bits) {
    union { T value; B bits; } both;
    both.bits = bits;
    return both.value;
}

T infinite() { return from_bits<float>(0x7f800000); }
T not_a_number() { return from_bits<float>(0xffc00000); }

// Floats go to integers as on x86, where a GPU would saturate.
u32 truncated_to_32(T x) { return fabs(x) < 0x1p31f ? (u32)(i32)x : (u32)1 << 31; }
u64 truncated_to_64(T x) { return fabs(x) < 0x1p63f ? (u64)(i64)x : (u64)1 << 63; }
u64 truncated_to_unsigned(T x) { return x >= 0x1p63f ? (u64)x : truncated_to_64(x); }

// Rounding to the odd float on the way keeps a double from being rounded twice.
f16 half_of_double(double x) {
    const float nearest = (float)x;
    const u32 towards_zero = bits_of<float>(nearest) - (fabs((double)nearest) > fabs(x));
    return half_of_float(from_bits<float>(towards_zero | (nearest != x)));
}

Index least(Index a, Index b) { return a < b ? a : b; }

Index rolled(Index i, Index shift, Index period) {
    return i < period - shift ? i + shift : i - (period - shift);
}

i32 quick_quotient(i32 n, u32 multiplier, u32 shift) {
    return (high_product((u32)n, multiplier) + (u32)n) >> shift;
}

// A value of another thread in the warp.
T from_partner(T value, int distance) {
    if (sizeof(T) < 8) return from_bits((B)word_from_partner((u32)bits_of(value), distance));
    const u64 bits = bits_of(value), high = word_from_partner((u32)(bits >> 32), distance);
    return from_bits((B)(high << 32 | word_from_partner((u32)bits, distance)));
}
