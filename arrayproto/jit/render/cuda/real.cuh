// NumPy's ufuncs on integers and floats, where C++ has nothing that means the same.

// Signed overflow is undefined in C++, so integer arithmetic is done unsigned.
template <class T> inline auto wrapping(T x) {
    if constexpr (sizeof(T) == 8) return u64(x);
    else return u32(x);
}

template <class T> inline bool is_minus_one(T x) { return x < 0 && x == T(-1); }
template <class T> inline auto magnitude(T x) { return x < 0 ? 0 - wrapping(x) : wrapping(x); }

// Negative, zero or positive.
inline int compare(i64 a, u64 b) { return a < 0 ? -1 : (u64(a) > b) - (u64(a) < b); }
inline int compare(u64 a, i64 b) { return -compare(b, a); }

template <class T> inline T truncated_rest(T a, T b) { return b == 0 || is_minus_one(b) ? 0 : a % b; }

template <class T> inline bool rounds_down(T rest, T b) { return rest != 0 && (rest < 0) != (b < 0); }

template <class T> inline T integer_quotient(T a, T b) {
    if (b == 0) return 0;
    if (is_minus_one(b)) return T(0 - wrapping(a));
    return a / b - rounds_down(T(a % b), b);
}

template <class T> inline T integer_rest(T a, T b) {
    const T rest = truncated_rest(a, b);
    return rounds_down(rest, b) ? rest + b : rest;
}

template <class T> inline T integer_power(T base, T exponent) {
    auto result = wrapping(T(1)), square = wrapping(base);
    for (auto bits = wrapping(exponent); bits; bits >>= 1, square *= square) {
        if (bits & 1) result *= square;
    }
    return T(result);
}

template <class T> inline bool can_shift(T by) { return wrapping(by) < 8 * sizeof(T); }

template <class U> inline U common_divisor(U a, U b) {
    while (b) {
        const U rest = a % b;
        a = b, b = rest;
    }
    return a;
}

template <class U> inline U common_multiple(U a, U b) { return a ? a / common_divisor(a, b) * b : 0; }

template <class T> inline T float_rest(T a, T b) {
    const T rest = fmod(a, b);
    if (rest == 0) return copysign(T(0), b);
    return rounds_down(rest, b) ? rest + b : rest;
}

template <class T> inline T float_quotient(T a, T b) {
    if (b == 0) return a / b;
    const T rest = fmod(a, b), nearly = (a - rest) / b - T(rounds_down(rest, b));
    if (nearly == 0) return copysign(T(0), a / b);
    const T whole = floor(nearly);
    return nearly - whole > T(0.5) ? whole + 1 : whole;
}

// A number in twice the precision of a double.
struct Precise {
    double high, low;

    Precise operator*(Precise other) const {
        const double product = high * other.high;
        const double error = fma(high, other.high, -product) + (high * other.low + low * other.high);
        const double sum = product + error;
        return {sum, error - (sum - product)};
    }
};

// CUDA's pow can miss results that are exact, such as 10**3, so whole exponents are multiplied out.
inline double power(double base, double exponent) {
    if (exponent == rint(exponent) && fabs(exponent) <= 1024) {
        Precise result = {1, 0}, square = {base, 0};
        for (int bits = int(fabs(exponent)); bits; bits >>= 1, square = square * square) {
            if (bits & 1) result = result * square;
        }
        if (fabs(result.high) > 0x1p-900 && fabs(result.high) < 0x1p900) {
            if (exponent >= 0) return result.high;
            const double inverse = 1 / result.high;
            return fma(fma(-inverse, result.high, 1.0) - inverse * result.low, inverse, inverse);
        }
    }
    return pow(base, exponent);
}
inline float power(float base, float exponent) { return power(double(base), double(exponent)); }

// NumPy takes this shortcut, which differs at -0 and -inf, when the exponent is a single number.
template <class T> inline T power_of_scalar(T base, T exponent) {
    return exponent == T(0.5) ? sqrt(base) : power(base, exponent);
}

// CUDA's logarithms can also miss whole results, which programs then round down.
template <int BASE, class T> inline T snapped(T logarithm, T x) {
    const T whole = rint(logarithm);
    const bool is_near = fabs(logarithm - whole) < T(1e-4) && logarithm != whole;
    return is_near && T(power(double(BASE), double(whole))) == x ? whole : logarithm;
}

template <class T> inline T cube_root(T x) {
    const T root = cbrt(x), whole = rint(root);
    return fma(whole * whole, whole, -x) == 0 && fabs(x) < T(1 << 24) ? whole : root;
}

// CUDA's hypot overflows for the largest numbers.
template <class T> inline T hypotenuse(T a, T b) {
    const T large = fmax(fabs(a), fabs(b));
    return fabs(a) + fabs(b) == large ? large : hypot(a, b);
}

template <class T> inline T log_add_exp(T a, T b) {
    if (a == b) return a + T(0.6931471805599453);
    return (a > b ? a : b) + log1p(exp(-fabs(a - b)));
}

template <class T> inline T log_add_exp2(T a, T b) {
    if (a == b) return a + 1;
    return (a > b ? a : b) + T(1.4426950408889634) * log1p(exp2(-fabs(a - b)));
}

template <class T> inline T spacing(T x) {
    return isinf(x) ? T(not_a_number()) : nextafter(x, T(x < 0 ? -infinity() : infinity())) - x;
}

template <class T> inline T fraction(T x) { return copysign(isinf(x) ? T(0) : x - trunc(x), x); }

template <class T> inline T mantissa(T x) {
    int exponent;
    return frexp(x, &exponent);
}

template <class T> inline int exponent_of(T x) {
    int exponent = 0;
    if (isfinite(x)) frexp(x, &exponent);
    return exponent;
}

template <class T> inline T scaled(T x, i64 by) {
    return ldexp(x, int(by < -9999 ? -9999 : by > 9999 ? 9999 : by));
}
