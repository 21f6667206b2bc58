// NumPy's ufuncs on integers and floats, where C has nothing that means the same.

// Signed overflow is undefined, so integer arithmetic is done unsigned.
U wrapping(T x) { return (U)x; }

bool is_minus_one(T x) { return x < 0 && x == (T)-1; }
U magnitude(T x) { return x < 0 ? 0 - wrapping(x) : wrapping(x); }

// Negative, zero or positive.
int compare(i64 a, u64 b) { return a < 0 ? -1 : ((u64)a > b) - ((u64)a < b); }

T truncated_rest(T a, T b) { return b == 0 || is_minus_one(b) ? 0 : a % b; }

bool rounds_down(T rest, T b) { return rest != 0 && (rest < 0) != (b < 0); }

T integer_quotient(T a, T b) {
    if (b == 0) return 0;
    if (is_minus_one(b)) return (T)(0 - wrapping(a));
    return a / b - rounds_down((T)(a % b), b);
}

T integer_rest(T a, T b) {
    const T rest = truncated_rest(a, b);
    return rounds_down(rest, b) ? rest + b : rest;
}

// NumPy divides in floats, so zero gives what an infinity is cast to.
T integer_reciprocal(T x) {
    if (x == 0) return (T)((U)1 << (8 * sizeof(U) - 1));
    return x == 1 || x == -1 ? x : 0;
}

T integer_power(T base, T exponent) {
    U result = 1, square = wrapping(base);
    for (U bits = wrapping(exponent); bits; bits >>= 1, square *= square) {
        if (bits & 1) result *= square;
    }
    return (T)result;
}

bool can_shift(T by) { return wrapping(by) < 8 * sizeof(T); }

U common_divisor(U a, U b) {
    while (b) {
        const U rest = a % b;
        a = b, b = rest;
    }
    return a;
}

U common_multiple(U a, U b) { return a ? a / common_divisor(a, b) * b : 0; }

T float_rest(T a, T b) {
    const T rest = fmod(a, b);
    if (rest == 0) return copysign((T)0, b);
    return rounds_down(rest, b) ? rest + b : rest;
}

T float_quotient(T a, T b) {
    if (b == 0) return a / b;
    const T rest = fmod(a, b), nearly = (a - rest) / b - (T)rounds_down(rest, b);
    if (nearly == 0) return copysign((T)0, a / b);
    const T whole = floor(nearly);
    return nearly - whole > 0.5f ? whole + 1 : whole;
}

// A number in twice the precision of a double.
typedef struct { double high, low; } Precise;

Precise precise_product(Precise a, Precise b) {
    const double product = a.high * b.high;
    const double error = fma(a.high, b.high, -product) + (a.high * b.low + a.low * b.high);
    const double sum = product + error;
    const Precise result = {sum, error - (sum - product)};
    return result;
}

Precise precise_sum(Precise total, double term) {
    const double next = total.high + term, taken = next - total.high;
    const Precise result = {next, total.low + ((total.high - (next - taken)) + (term - taken))};
    return result;
}

// A GPU's pow can miss results that are exact, such as 10**3, so whole exponents are multiplied out.
double power(double base, double exponent) {
    if (exponent == rint(exponent) && fabs(exponent) <= 1024) {
        Precise result = {1, 0}, square = {base, 0};
        for (int bits = (int)fabs(exponent); bits; bits >>= 1) {
            if (bits & 1) result = precise_product(result, square);
            square = precise_product(square, square);
        }
        if (fabs(result.high) > 0x1p-900 && fabs(result.high) < 0x1p900) {
            if (exponent >= 0) return result.high;
            const double inverse = 1 / result.high;
            return fma(fma(-inverse, result.high, 1.0) - inverse * result.low, inverse, inverse);
        }
    }
    return pow(base, exponent);
}

// Its logarithms can also miss whole results, which programs then round down.
T snapped(T logarithm, T x, int base) {
    const T whole = rint(logarithm);
    const bool is_near = fabs(logarithm - whole) < 1e-4f && logarithm != whole;
    return is_near && (T)power(base, whole) == x ? whole : logarithm;
}

T cube_root(T x) {
    const T root = cbrt(x), whole = rint(root);
    return fma(whole * whole, whole, -x) == 0 && fabs(x) < 0x1p24f ? whole : root;
}

// CUDA's hypot overflows for the largest numbers.
T hypotenuse(T a, T b) {
    const T large = fmax(fabs(a), fabs(b));
    return fabs(a) + fabs(b) == large ? large : hypot(a, b);
}

T log_add_exp(T a, T b) {
    if (a == b) return a + (T)0.6931471805599453;
    return (a > b ? a : b) + log1p(exp(-fabs(a - b)));
}

T log_add_exp2(T a, T b) {
    if (a == b) return a + 1;
    return (a > b ? a : b) + (T)1.4426950408889634 * log1p(exp2(-fabs(a - b)));
}

T spacing(T x) {
    return isinf(x) ? not_a_number() : nextafter(x, x < 0 ? -infinite() : infinite()) - x;
}

T fraction(T x) { return copysign(isinf(x) ? (T)0 : x - trunc(x), x); }

T mantissa(T x) {
    int exponent;
    return frexp(x, &exponent);
}

int exponent_of(T x) {
    int exponent = 0;
    if (isfinite(x)) frexp(x, &exponent);
    return exponent;
}

T scaled(T x, i64 by) { return ldexp(x, (int)(by < -9999 ? -9999 : by > 9999 ? 9999 : by)); }
