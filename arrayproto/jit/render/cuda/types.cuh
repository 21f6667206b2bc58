// NumPy's dtypes, and the casts between them.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

struct half { u16 bits; };
template <class T> struct Complex { T re, im; };

template <class To, class From> inline To bit_cast(From from) {
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
}

inline float widen(half x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}

// C++'s own conversion, except that floats go to integers as on x86, where CUDA would saturate.
template <class To> struct Cast {
    template <class From> static To of(From x) { return To(x); }
    static To of(float x) { return truncated(x); }
    static To of(double x) { return truncated(x); }

    template <class From> static To truncated(From x) {
        constexpr bool is_unsigned = To(-1) > To(0);
        if (is_unsigned && sizeof(To) == 8 && x >= From(0x1p63)) return To(u64(x));
        if (sizeof(To) + is_unsigned > 4) return To(fabs(x) < From(0x1p63) ? u64(i64(x)) : 1ull << 63);
        return To(fabs(x) < From(0x1p31) ? u32(i32(x)) : 1u << 31);
    }
};
template <> struct Cast<float> { template <class From> static float of(From x) { return x; } };
template <> struct Cast<double> { template <class From> static double of(From x) { return x; } };
template <> struct Cast<bool> {
    template <class From> static bool of(From x) { return x != From(0); }
    template <class T> static bool of(Complex<T> z) { return z.re != 0 || z.im != 0; }
};
template <> struct Cast<half> {
    template <class From> static half of(From x) {
        half narrow;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(float(x)));
        return narrow;
    }
    static half of(double x) {
        half narrow;
        asm("cvt.rn.f16.f64 %0, %1;" : "=h"(narrow.bits) : "d"(x));
        return narrow;
    }
};
template <class T> struct Cast<Complex<T>> {
    template <class From> static Complex<T> of(From x) { return {T(x), T(0)}; }
    template <class U> static Complex<T> of(Complex<U> z) { return {T(z.re), T(z.im)}; }
};

template <class To, class From> inline To cast(From x) { return Cast<To>::of(x); }
template <class To> inline To cast(half x) { return Cast<To>::of(widen(x)); }

inline double infinity() { return bit_cast<double>(0x7ffull << 52); }
inline double not_a_number() { return bit_cast<double>(0xfffull << 51); }
