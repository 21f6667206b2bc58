// What only OpenCL spells this way.

typedef long i64;
typedef unsigned long u64;

// Every device can load and store halves, even if it cannot compute with them.
float float_of_half(f16 x) { return vload_half(0, (const half*)&x); }

f16 half_of_float(float x) {
    f16 narrow;
    vstore_half_rte(x, 0, (half*)&narrow);
    return narrow;
}

u32 high_product(u32 a, u32 b) { return mul_hi(a, b); }
int set_bits(u64 x) { return popcount(x); }
double normal_cdf(double x) { return erfc(x * -0.7071067811865476) / 2; }
