// NumPy's ufuncs on complex numbers, with its results for infinities and NaN.

typedef Complex<double> Wide;

template <class T> inline Complex<T> operator+(Complex<T> a, Complex<T> b) {
    return {a.re + b.re, a.im + b.im};
}
template <class T> inline Complex<T> operator-(Complex<T> a, Complex<T> b) {
    return {a.re - b.re, a.im - b.im};
}
template <class T> inline Complex<T> operator-(Complex<T> z) { return {-z.re, -z.im}; }
template <class T> inline Complex<T> conjugate(Complex<T> z) { return {z.re, -z.im}; }

// NumPy's vector loop fuses these same operations.
template <class T> inline Complex<T> operator*(Complex<T> a, Complex<T> b) {
    return {fma(a.re, b.re, -(a.im * b.im)), fma(a.re, b.im, a.im * b.re)};
}

// Smith's method, which does not overflow on the way.
template <class T> inline Complex<T> operator/(Complex<T> a, Complex<T> b) {
    if (b.re == 0 && b.im == 0) return {a.re / T(0), a.im / T(0)};
    if (fabs(b.re) >= fabs(b.im)) {
        const T slope = b.im / b.re, scale = 1 / (b.re + b.im * slope);
        return {(a.re + a.im * slope) * scale, (a.im - a.re * slope) * scale};
    }
    const T slope = b.re / b.im, scale = 1 / (b.im + b.re * slope);
    return {(a.re * slope + a.im) * scale, (a.im * slope - a.re) * scale};
}

template <class T> inline Complex<T> reciprocal(Complex<T> z) {
    if (fabs(z.im) <= fabs(z.re)) {
        const T slope = z.im / z.re, size = z.re + z.im * slope;
        return {1 / size, -slope / size};
    }
    const T slope = z.re / z.im, size = z.re * slope + z.im;
    return {slope / size, -1 / size};
}

template <class T> inline bool has_nan(Complex<T> z) { return isnan(z.re) || isnan(z.im); }
template <class T> inline bool operator==(Complex<T> a, Complex<T> b) {
    return a.re == b.re && a.im == b.im;
}
template <class T> inline bool operator!=(Complex<T> a, Complex<T> b) { return !(a == b); }
template <class T> inline bool operator<(Complex<T> a, Complex<T> b) {
    return !has_nan(a) && !has_nan(b) && (a.re == b.re ? a.im < b.im : a.re < b.re);
}
template <class T> inline bool operator<=(Complex<T> a, Complex<T> b) { return a < b || a == b; }
template <class T> inline bool operator>(Complex<T> a, Complex<T> b) { return b < a; }
template <class T> inline bool operator>=(Complex<T> a, Complex<T> b) { return b <= a; }

template <class T> inline Complex<T> direction(Complex<T> z) {
    const T size = hypotenuse(z.re, z.im), nan = not_a_number();
    if (isinf(z.re) && isinf(z.im)) return {nan, nan};
    if (isinf(z.re)) return {copysign(T(1), z.re), 0};
    if (isinf(z.im) || isinf(size)) return {0, z.im > 0 ? T(1) : T(-1)};
    return size == 0 ? Complex<T>{0, 0} : Complex<T>{z.re / size, z.im / size};
}

// The rest work in double precision for both widths.

inline Wide times_i(Wide z) { return {-z.im, z.re}; }

// factor * e**x, where e**x alone may overflow.
inline double times_exp(double factor, double x) {
    if (factor == 0) return factor;
    return x > 700 ? factor * exp(x / 3) * exp(x / 3) * exp(x / 3) : factor * exp(x);
}

inline Wide complex_exp(Wide z) {
    if (isinf(z.re) && !isfinite(z.im)) return z.re < 0 ? Wide{0, 0} : Wide{z.re, not_a_number()};
    return {times_exp(cos(z.im), z.re), times_exp(sin(z.im), z.re)};
}

inline Wide complex_log(Wide z) {
    const double large = fmax(fabs(z.re), fabs(z.im)), small = fmin(fabs(z.re), fabs(z.im));
    const double angle = atan2(z.im, z.re);
    if (large > 0.5 && large < 2 && !has_nan(z)) {
        // |z|**2 - 1 cancels here, so the squares keep their rounding errors.
        const Precise a = Precise{large, 0} * Precise{large, 0}, b = Precise{small, 0} * Precise{small, 0};
        Sum<double> excess;
        excess.add(-1), excess.add(a.high), excess.add(b.high), excess.add(a.low), excess.add(b.low);
        return {log1p(excess.total()) / 2, angle};
    }
    const int shift = large > 0x1p1000 ? -4 : large < 0x1p-1000 ? 64 : 0;
    return {log(hypotenuse(ldexp(z.re, shift), ldexp(z.im, shift))) - shift * 0.6931471805599453, angle};
}

inline Wide complex_log(Wide z, double log_of_base) {
    const Wide natural = complex_log(z);
    return {natural.re / log_of_base, natural.im / log_of_base};
}

inline Wide complex_sqrt(Wide z) {
    if (isinf(z.im)) return {infinity(), z.im};
    if (z.re == 0 && z.im == 0) return {0, z.im};
    const double large = fmax(fabs(z.re), fabs(z.im));
    const int shift = large > 0x1p1000 ? -2 : large < 0x1p-1000 ? 32 : 0;
    const double re = ldexp(z.re, 2 * shift), im = ldexp(z.im, 2 * shift);
    const double major = ldexp(sqrt((fabs(re) + hypotenuse(re, im)) / 2), -shift);
    const double minor = fabs(z.im) / (2 * major);
    return z.re >= 0 ? Wide{major, copysign(minor, z.im)} : Wide{minor, copysign(major, z.im)};
}

inline double times_cosh(double factor, double x) {
    return fabs(x) > 700 ? times_exp(factor, fabs(x)) / 2 : factor == 0 ? factor : factor * cosh(x);
}

inline double times_sinh(double factor, double x) {
    if (x == 0 && isnan(factor)) return x;
    return fabs(x) > 700 || factor == 0 ? times_cosh(factor, x) * copysign(1.0, x) : factor * sinh(x);
}

inline Wide complex_sinh(Wide z) {
    if (isinf(z.re) && !isfinite(z.im)) return {infinity(), not_a_number()};
    return {times_sinh(cos(z.im), z.re), times_cosh(sin(z.im), z.re)};
}

inline Wide complex_cosh(Wide z) {
    if (isinf(z.re) && !isfinite(z.im)) return {infinity(), not_a_number()};
    return {times_cosh(cos(z.im), z.re), times_sinh(sin(z.im), z.re)};
}

inline Wide complex_tanh(Wide z) {
    if (isinf(z.re) && !isfinite(z.im)) return {copysign(1.0, z.re), 0};
    if (z.im == 0) return {tanh(z.re), z.im};
    if (z.re == 0) return {z.re, tan(z.im)};
    const double sine = sin(z.im), cosine = cos(z.im);
    if (fabs(z.re) > 300 && isfinite(z.im)) {
        return {copysign(1.0, z.re), 4 * sine * cosine * exp(-2 * fabs(z.re))};
    }
    const double rise = sinh(z.re), size = rise * rise + cosine * cosine;
    return {rise * cosh(z.re) / size, sine * cosine / size};
}

template <class T> inline Complex<T> plain_product(Complex<T> a, Complex<T> b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

// A product in which an infinite factor is not lost to NaN, as C's is.
inline Wide careful_product(Wide a, Wide b) {
    const Wide product = plain_product(a, b);
    if (!isnan(product.re) || !isnan(product.im)) return product;
    const auto is_infinite = [](Wide z) { return isinf(z.re) || isinf(z.im); };
    const auto tamed = [&](Wide z) {
        const auto part = [&](double x) { return is_infinite(z) ? isinf(x) : isnan(x) ? 0 : fabs(x); };
        return Wide{copysign(part(z.re), z.re), copysign(part(z.im), z.im)};
    };
    const bool overflows = is_infinite({a.re * b.re, a.im * b.im}) || is_infinite({a.re * b.im, a.im * b.re});
    if (!is_infinite(a) && !is_infinite(b) && !overflows) return product;
    const Wide bearing = plain_product(tamed(a), tamed(b));
    return {infinity() * bearing.re, infinity() * bearing.im};
}

template <class T> inline Complex<T> complex_power(Complex<T> base, Complex<T> exponent) {
    const Complex<T> zero = {0, 0}, one = {1, 0};
    if (exponent == zero) return one;
    if (base == zero) return exponent.re > 0 ? zero : Complex<T>{T(not_a_number()), T(not_a_number())};
    if (exponent.im != 0 || exponent.re != rint(exponent.re) || fabs(exponent.re) >= 100) {
        const Wide logarithm = complex_log(cast<Wide>(base));
        return cast<Complex<T>>(complex_exp(careful_product(cast<Wide>(exponent), logarithm)));
    }
    const int n = int(exponent.re);
    if (n == 1) return base;
    if (n == 2) return plain_product(base, base);
    if (n == 3) return plain_product(base, plain_product(base, base));
    Complex<T> result = one;
    for (int bits = n < 0 ? -n : n; bits; bits >>= 1, base = plain_product(base, base)) {
        if (bits & 1) result = plain_product(result, base);
    }
    return n < 0 ? one / result : result;
}
