// NumPy's ufuncs on complex numbers, with its results for infinities and NaN.

Complex complex_add(Complex a, Complex b) { return complex_of(a.re + b.re, a.im + b.im); }
Complex complex_subtract(Complex a, Complex b) { return complex_of(a.re - b.re, a.im - b.im); }
Complex complex_negative(Complex z) { return complex_of(-z.re, -z.im); }
Complex complex_conjugate(Complex z) { return complex_of(z.re, -z.im); }

// NumPy's vector loop fuses these same operations.
Complex complex_multiply(Complex a, Complex b) {
    return complex_of(fma(a.re, b.re, -(a.im * b.im)), fma(a.re, b.im, a.im * b.re));
}

// Smith's method, which does not overflow on the way.
Complex complex_divide(Complex a, Complex b) {
    if (b.re == 0 && b.im == 0) return complex_of(a.re / fabs(b.re), a.im / fabs(b.re));
    if (fabs(b.re) >= fabs(b.im)) {
        const T slope = b.im / b.re, scale = 1 / (b.re + b.im * slope);
        return complex_of((a.re + a.im * slope) * scale, (a.im - a.re * slope) * scale);
    }
    const T slope = b.re / b.im, scale = 1 / (b.im + b.re * slope);
    return complex_of((a.re * slope + a.im) * scale, (a.im * slope - a.re) * scale);
}

Complex complex_reciprocal(Complex z) {
    if (fabs(z.im) <= fabs(z.re)) {
        const T slope = z.im / z.re, size = z.re + z.im * slope;
        return complex_of(1 / size, -slope / size);
    }
    const T slope = z.re / z.im, size = z.re * slope + z.im;
    return complex_of(slope / size, -1 / size);
}

bool has_nan(Complex z) { return isnan(z.re) || isnan(z.im); }
bool has_infinity(Complex z) { return isinf(z.re) || isinf(z.im); }
bool complex_equal(Complex a, Complex b) { return a.re == b.re && a.im == b.im; }
bool complex_less(Complex a, Complex b) {
    return !has_nan(a) && !has_nan(b) && (a.re == b.re ? a.im < b.im : a.re < b.re);
}
bool complex_less_equal(Complex a, Complex b) { return complex_less(a, b) || complex_equal(a, b); }

Complex complex_sign(Complex z) {
    const T size = hypotenuse(z.re, z.im);
    if (isinf(z.re) && isinf(z.im)) return complex_of(not_a_number(), not_a_number());
    if (isinf(z.re)) return complex_of(copysign((T)1, z.re), 0);
    if (isinf(z.im) || isinf(size)) return complex_of(0, z.im > 0 ? 1 : -1);
    return size == 0 ? complex_of(0, 0) : complex_of(z.re / size, z.im / size);
}

// The rest work in double precision for both widths.

Wide times_i(Wide z) { return complex_of(-z.im, z.re); }
Wide over_i(Wide z) { return complex_of(z.im, -z.re); }

// factor * e**x, where e**x alone may overflow.
double times_exp(double factor, double x) {
    if (factor == 0) return factor;
    return x > 700 ? factor * exp(x / 3) * exp(x / 3) * exp(x / 3) : factor * exp(x);
}

Wide wide_exp(Wide z) {
    if (isinf(z.re) && !isfinite(z.im)) {
        return z.re < 0 ? complex_of(0, 0) : complex_of(z.re, not_a_number());
    }
    return complex_of(times_exp(cos(z.im), z.re), times_exp(sin(z.im), z.re));
}

Wide wide_log(Wide z) {
    const double large = fmax(fabs(z.re), fabs(z.im)), small = fmin(fabs(z.re), fabs(z.im));
    const double angle = atan2(z.im, z.re);
    if (large > 0.5 && large < 2 && !has_nan(z)) {
        // |z|**2 - 1 cancels here, so the squares keep their rounding errors.
        const Precise x = {large, 0}, y = {small, 0};
        const Precise a = precise_product(x, x), b = precise_product(y, y);
        Precise excess = {-1, 0};
        excess = precise_sum(precise_sum(excess, a.high), b.high);
        excess = precise_sum(precise_sum(excess, a.low), b.low);
        return complex_of(log1p(excess.high + excess.low) / 2, angle);
    }
    const int shift = large > 0x1p1000 ? -4 : large < 0x1p-1000 ? 64 : 0;
    const double size = hypotenuse(ldexp(z.re, shift), ldexp(z.im, shift));
    return complex_of(log(size) - shift * 0.6931471805599453, angle);
}

Wide wide_log_to(Wide z, double log_of_e) {
    const Wide natural = wide_log(z);
    return complex_of(natural.re * log_of_e, natural.im * log_of_e);
}

Wide wide_sqrt(Wide z) {
    if (isinf(z.im)) return complex_of(infinite(), z.im);
    if (z.re == 0 && z.im == 0) return complex_of(0, z.im);
    const double large = fmax(fabs(z.re), fabs(z.im));
    const int shift = large > 0x1p1000 ? -2 : large < 0x1p-1000 ? 32 : 0;
    const double re = ldexp(z.re, 2 * shift), im = ldexp(z.im, 2 * shift);
    const double major = ldexp(sqrt((fabs(re) + hypotenuse(re, im)) / 2), -shift);
    const double minor = fabs(z.im) / (2 * major);
    if (z.re >= 0) return complex_of(major, copysign(minor, z.im));
    return complex_of(minor, copysign(major, z.im));
}

double times_cosh(double factor, double x) {
    return fabs(x) > 700 ? times_exp(factor, fabs(x)) / 2 : factor == 0 ? factor : factor * cosh(x);
}

double times_sinh(double factor, double x) {
    if (x == 0 && isnan(factor)) return x;
    return fabs(x) > 700 || factor == 0 ? times_cosh(factor, x) * copysign(1.0, x) : factor * sinh(x);
}

Wide wide_sinh(Wide z) {
    if (isinf(z.re) && !isfinite(z.im)) return complex_of(infinite(), not_a_number());
    return complex_of(times_sinh(cos(z.im), z.re), times_cosh(sin(z.im), z.re));
}

Wide wide_cosh(Wide z) {
    if (isinf(z.re) && !isfinite(z.im)) return complex_of(infinite(), not_a_number());
    return complex_of(times_cosh(cos(z.im), z.re), times_sinh(sin(z.im), z.re));
}

Wide wide_tanh(Wide z) {
    if (isinf(z.re) && !isfinite(z.im)) return complex_of(copysign(1.0, z.re), 0);
    if (z.im == 0) return complex_of(tanh(z.re), z.im);
    if (z.re == 0) return complex_of(z.re, tan(z.im));
    const double sine = sin(z.im), cosine = cos(z.im);
    if (fabs(z.re) > 300 && isfinite(z.im)) {
        return complex_of(copysign(1.0, z.re), 4 * sine * cosine * exp(-2 * fabs(z.re)));
    }
    const double rise = sinh(z.re), size = rise * rise + cosine * cosine;
    return complex_of(rise * cosh(z.re) / size, sine * cosine / size);
}

Wide wide_sin(Wide z) { return over_i(wide_sinh(times_i(z))); }
Wide wide_cos(Wide z) { return wide_cosh(times_i(z)); }
Wide wide_tan(Wide z) { return over_i(wide_tanh(times_i(z))); }

Complex plain_product(Complex a, Complex b) {
    return complex_of(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}

// One part of a number, with all that is finite beside an infinity, and NaN, as zero.
double tamed_part(double x, Wide z) {
    return copysign(has_infinity(z) ? (double)(isinf(x) != 0) : isnan(x) ? 0.0 : x, x);
}
Wide tamed(Wide z) { return complex_of(tamed_part(z.re, z), tamed_part(z.im, z)); }

// A product in which an infinite factor is not lost to NaN, as C's is.
Wide careful_product(Wide a, Wide b) {
    const Wide product = plain_product(a, b);
    if (!isnan(product.re) || !isnan(product.im)) return product;
    const bool overflows = has_infinity(complex_of(a.re * b.re, a.im * b.im))
        || has_infinity(complex_of(a.re * b.im, a.im * b.re));
    if (!has_infinity(a) && !has_infinity(b) && !overflows) return product;
    const Wide bearing = plain_product(tamed(a), tamed(b));
    return complex_of(infinite() * bearing.re, infinite() * bearing.im);
}

Complex complex_power(Complex base, Complex exponent) {
    const Complex one = {1, 0};
    if (!is_nonzero(exponent)) return one;
    if (!is_nonzero(base)) {
        return exponent.re > 0 ? complex_of(0, 0) : complex_of(not_a_number(), not_a_number());
    }
    if (exponent.im != 0 || exponent.re != rint(exponent.re) || fabs(exponent.re) >= 100) {
        return from_wide(wide_exp(careful_product(to_wide(exponent), wide_log(to_wide(base)))));
    }
    const int n = (int)exponent.re;
    if (n == 1) return base;
    if (n == 2) return plain_product(base, base);
    if (n == 3) return plain_product(base, plain_product(base, base));
    Complex result = one;
    for (int bits = n < 0 ? -n : n; bits; bits >>= 1, base = plain_product(base, base)) {
        if (bits & 1) result = plain_product(result, base);
    }
    return n < 0 ? complex_divide(one, result) : result;
}
