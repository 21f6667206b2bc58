// NumPy's ufuncs on complex numbers, with its results for infinities and NaN.

// a * b + c, rounded once. The small parts are added with rounding to odd (Boldo and Melquiond).
fn fused_multiply_add(a: B, b: B, c: B) -> B {
    let x = parts_of(a);
    let y = parts_of(b);
    let z = parts_of(c);
    let gap = z.exponent - x.exponent - y.exponent;
    let product = exact_product(number(with_sign(bits(x.mantissa), a ^ b)), y.mantissa);
    let addend = z.mantissa * power_of_two(clamp(gap, -2 * SIZE, SIZE));
    let large = exact_sum(product.high, number(with_sign(bits(addend), c)));
    let small = exact_sum(large.low, product.low);
    let odd = bits(small.high) + select(B(0), towards_rest(small), (bits(small.high) & 1) == 0);
    let total = exact_sum(large.high, number(odd));
    let parts = parts_of(bits(total.high));
    let size = packed((parts.digits << 2) + towards_rest(total), parts.exponent + x.exponent + y.exponent);
    var result = select(with_sign(size, bits(total.high)), B(0), is_zero(bits(total.high)));
    if (!(is_ordinary(a) & is_ordinary(b)) | is_zero(c)) {
        result = add(multiply(a, b), c);
    } else if (!is_finite(c) | (gap > SIZE)) {
        result = c;
    }
    return result;
}

// The step, of 1, 0 or -1, that takes the bits of the high part towards the whole.
fn towards_rest(x: Pair) -> B {
    return select(select(B(1), ~B(0), has_sign(bits(x.high) ^ bits(x.low))), B(0), is_zero(bits(x.low)));
}

// NumPy's vector loop fuses these same operations.
fn complex_multiply(a: vec2<B>, b: vec2<B>) -> vec2<B> {
    let real = fused_multiply_add(a.x, b.x, negative(multiply(a.y, b.y)));
    return vec2(real, fused_multiply_add(a.x, b.y, multiply(a.y, b.x)));
}

// Smith's method, which does not overflow on the way. Both are first turned by a right angle if
// that makes the real part of the divisor the larger.
fn complex_divide(dividend: vec2<B>, divisor: vec2<B>) -> vec2<B> {
    let is_flat = is_at_most(absolute(divisor.y), absolute(divisor.x));
    let a = select(vec2(dividend.y, negative(dividend.x)), dividend, is_flat);
    let b = select(vec2(divisor.y, negative(divisor.x)), divisor, is_flat);
    let is_by_zero = is_zero(b.x | b.y);
    let slope = divide(b.y, b.x);
    let scale = divide(ONE, add(b.x, multiply(b.y, slope)));
    let turned = vec2(add(a.x, multiply(a.y, slope)), subtract(a.y, multiply(a.x, slope)));
    let top = select(turned, a, is_by_zero);
    let factor = select(scale, INFINITE, is_by_zero);
    return vec2(multiply(top.x, factor), multiply(top.y, factor));
}

fn complex_equal(a: vec2<B>, b: vec2<B>) -> bool { return is_equal(a.x, b.x) & is_equal(a.y, b.y); }

fn complex_less(a: vec2<B>, b: vec2<B>) -> bool {
    return select(is_less(a.x, b.x) & !has_nan(a.y, b.y), is_less(a.y, b.y), is_equal(a.x, b.x));
}

fn complex_less_equal(a: vec2<B>, b: vec2<B>) -> bool { return complex_less(a, b) | complex_equal(a, b); }
