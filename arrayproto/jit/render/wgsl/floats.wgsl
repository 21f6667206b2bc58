// IEEE arithmetic, whatever the compiler and the hardware make of it.
//
// They may regroup and fuse operations, assume that there is no NaN, infinity or negative zero,
// flush subnormal f32, and divide roughly. So a float is held as its bits, B. It becomes a T only
// by way of a zero that the compiler cannot see, which leaves it one operation to look at.

fn number(x: B) -> T { return bitcast<T>(x | B(given.zeros.x)); }
fn bits(x: T) -> B { return bitcast<B>(x); }

// For a second operand, so that x - x is not taken for zero.
fn other_number(x: B) -> T { return bitcast<T>(x | B(given.zeros.y)); }

// A result that is rounded here, and not merged into what uses it.
fn kept(x: T) -> T { return number(bits(x)); }

fn absolute(x: B) -> B { return x & ~SIGN; }
fn negative(x: B) -> B { return x ^ SIGN; }
fn with_sign(size: B, x: B) -> B { return absolute(size) | (x & SIGN); }
fn has_sign(x: B) -> bool { return x >= SIGN; }
fn is_zero(x: B) -> bool { return absolute(x) == 0; }
fn is_nan(x: B) -> bool { return absolute(x) > INFINITE; }
fn is_infinite(x: B) -> bool { return absolute(x) == INFINITE; }
fn is_finite(x: B) -> bool { return absolute(x) < INFINITE; }
fn is_ordinary(x: B) -> bool { return absolute(x) - 1 < INFINITE - 1; }  // finite, and not zero
fn has_nan(a: B, b: B) -> bool { return max(absolute(a), absolute(b)) > INFINITE; }
fn nan_if(is_invalid: bool, x: B) -> B { return select(x, NOT_A_NUMBER, is_invalid); }

// An integer that is in the same order.
fn rank(x: B) -> S { return select(S(x), -S(absolute(x)), has_sign(x)); }
fn is_less(a: B, b: B) -> bool { return (rank(a) < rank(b)) & !has_nan(a, b); }
fn is_at_most(a: B, b: B) -> bool { return (rank(a) <= rank(b)) & !has_nan(a, b); }
fn is_equal(a: B, b: B) -> bool { return ((a == b) | is_zero(a | b)) & !is_nan(a); }

fn power_of_two(exponent: i32) -> T { return bitcast<T>(B(exponent + BIAS) << FRACTION); }

// To and from integers under WHOLE, where floats are one apart.
fn of_whole(n: B) -> T { return number(bits(WHOLE) | n) - WHOLE; }
fn nearest_whole(size: T) -> B { return bits(kept(size) + WHOLE) - bits(WHOLE); }

// An ordinary size is mantissa * 2**exponent. The digits are the mantissa's, as an integer.
struct Parts { mantissa: T, digits: B, exponent: i32 }

fn parts_of(x: B) -> Parts<T> {
    let is_subnormal = absolute(x) < LEAST_NORMAL;
    let normal = select(absolute(x), bits(of_whole(absolute(x))), is_subnormal);
    let fraction = normal & (LEAST_NORMAL - 1);
    let exponent = i32(normal >> FRACTION) - select(BIAS, 2 * BIAS + FRACTION - 1, is_subnormal);
    return Parts(number(fraction | ONE), fraction | LEAST_NORMAL, exponent);
}

// The nearest float, given digits with two more places. The last tells whether any were lost.
fn packed(digits: B, exponent: i32) -> B {
    let shift = u32(clamp(3 - BIAS - exponent, 2, FRACTION + 4));
    let nearest = (digits + (B(1) << (shift - 1)) - 1 + ((digits >> shift) & 1)) >> shift;
    return min((B(clamp(exponent + BIAS - 1, 0, 2 * BIAS)) << FRACTION) + nearest, INFINITE);
}

// x * 2**by
fn scaled(x: B, by: i32) -> B {
    let parts = parts_of(x);
    return select(x, packed(parts.digits << 2, parts.exponent + by) | (x & SIGN), is_ordinary(x));
}

// All hardware that has f64 keeps its subnormals.
fn add<f64>(a: B, b: B) -> B { return bits(number(a) + other_number(b)); }
fn multiply<f64>(a: B, b: B) -> B { return bits(number(a) * other_number(b)); }

fn subtract(a: B, b: B) -> B { return add(a, negative(b)); }

// Beside 2**-100 a subnormal is lost anyway. Smaller terms are added as multiples of 2**-149.
fn add<f32>(a: B, b: B) -> B {
    var total = bits(number(a) + other_number(b));
    if (max(absolute(a), absolute(b)) - 1 < (27 << FRACTION)) {
        let units = bits(number(in_units(a)) + other_number(in_units(b)));
        let subnormal = nearest_whole(number(absolute(units))) | (units & SIGN);
        total = select(units - (149 << FRACTION), subnormal, absolute(units) < bits(WHOLE));
    }
    return total;
}

fn in_units(x: u32) -> u32 {
    let subnormal = bits(of_whole(absolute(x))) | (x & SIGN);
    return select(x + (149 << FRACTION), subnormal, absolute(x) < LEAST_NORMAL);
}

fn multiply<f32>(a: B, b: B) -> B {
    var product = bits(number(a) * other_number(b));
    let smaller = min(absolute(a), absolute(b));
    if ((smaller != 0) & (min(smaller, absolute(product)) <= LEAST_NORMAL)) {
        let x = parts_of(a);
        let y = parts_of(b);
        let rounded = bits(x.mantissa * y.mantissa);
        let carry = (rounded - ONE) >> FRACTION;
        let digits = (rounded & (LEAST_NORMAL - 1)) | LEAST_NORMAL;
        let lost = clamp(S(x.digits * y.digits - (digits << (FRACTION + carry))), -1, 1);
        let size = packed((digits << 2) + B(lost), x.exponent + y.exponent + i32(carry));
        let larger = max(absolute(a), absolute(b));
        product = select(larger, size, is_finite(larger)) | ((a ^ b) & SIGN);
    }
    return product;
}

// 1 / x and 1 / sqrt(x), within a few ulp, for an x that f32 can hold.
fn inverse<f32>(x: T) -> T { return kept(1 / x); }
fn inverse_root<f32>(x: T) -> T { return kept(inverseSqrt(x)); }

fn inverse<f64>(x: T) -> T {
    let guess = T(inverse<f32>(f32(x)));
    let error = kept(fma(-x, guess, T(1)));
    return fma(guess, fma(error, error, error), guess);
}

fn inverse_root<f64>(x: T) -> T {
    let guess = T(inverse_root<f32>(f32(x)));
    let error = kept(fma(-x, guess * guess, T(1)));
    return fma(guess, error * fma(error, T(0.375), T(0.5)), guess);
}

// The digits of a rough result from 1 to 2, with one more place, and surely too small.
fn digits_under(rough: B) -> B { return ((rough - ONE + LEAST_NORMAL) << 1) - 32; }

// A rough quotient is put right by its remainder, which is exact even though its terms wrap around.
fn divide(a: B, b: B) -> B {
    let x = parts_of(a);
    let y = parts_of(b);
    let borrow = u32(x.digits < y.digits);
    let factor = inverse(y.mantissa);
    let dividend = x.digits << (FRACTION + 1 + borrow);
    var digits = digits_under(bits(x.mantissa * factor) + (B(borrow) << FRACTION));
    digits += B(u32(f32(dividend - digits * y.digits) * f32(factor * (1 / WHOLE)) - 0.5));
    let rest = dividend - digits * y.digits;
    digits += B(rest >= y.digits);
    let is_inexact = (rest != 0) & (rest != y.digits);
    var size = packed((digits << 1) | B(is_inexact), x.exponent - y.exponent - i32(borrow));
    if (!(is_ordinary(a) & is_ordinary(b))) {
        let extreme = select(INFINITE, B(0), absolute(a) < absolute(b));
        size = nan_if(has_nan(a, b) | (absolute(a) == absolute(b)), extreme);
    }
    return size | ((a ^ b) & SIGN);
}

fn square_root(a: B) -> B {
    let x = parts_of(a);
    let odd = x.exponent & 1;
    let reduced = x.mantissa * power_of_two(odd);
    let factor = inverse_root(reduced);
    let square = x.digits << u32(FRACTION + 2 + odd);
    var digits = digits_under(bits(reduced * factor));
    digits += B(u32(f32(square - digits * digits) * f32(factor * (0.25 / WHOLE)) - 0.5));
    digits += B(square - digits * digits > 2 * digits);
    // A root is never halfway between two floats.
    let root = ((digits + 1) >> 1) + (B((x.exponent >> 1) + BIAS - 1) << FRACTION);
    return nan_if(a > SIGN, select(a, root, is_ordinary(a)));
}

fn truncated(x: B) -> B {
    let exponent = i32(absolute(x) >> FRACTION) - BIAS;
    let fraction = (LEAST_NORMAL - 1) >> u32(clamp(exponent, 0, FRACTION));
    return x & select(~fraction, SIGN, exponent < 0);
}

fn rounded_up(x: B) -> B {
    let whole = truncated(x);
    return select(whole, bits(number(whole) + 1), (whole != x) & !has_sign(x));
}

fn rounded_down(x: B) -> B { return negative(rounded_up(negative(x))); }

fn rounded_to_even(x: B) -> B {
    let size = kept(number(absolute(x)) + WHOLE) - WHOLE;
    return select(x, with_sign(bits(size), x), absolute(x) < bits(WHOLE));
}

fn fractional(x: B) -> B { return with_sign(select(subtract(x, truncated(x)), B(0), is_infinite(x)), x); }
fn sign_of(x: B) -> B { return select(select(with_sign(ONE, x), B(0), is_zero(x)), x, is_nan(x)); }

fn heaviside(x: B, at_zero: B) -> B {
    return select(select(select(ONE, B(0), has_sign(x)), at_zero, is_zero(x)), x, is_nan(x));
}

// These two are frexp.
fn exponent_of(x: B) -> i32 { return select(0, parts_of(x).exponent + 1, is_ordinary(x)); }
fn mantissa_of(x: B) -> B { return scaled(x, -exponent_of(x)); }

fn next_after(x: B, goal: B) -> B {
    let next = select(x - 1, x + 1, is_less(x, goal) != has_sign(x));
    let moved = select(next, with_sign(B(1), goal), is_zero(x));
    return nan_if(has_nan(x, goal), select(moved, goal, is_equal(x, goal)));
}

fn spacing(x: B) -> B {
    let start = select(x, B(0), is_zero(x));
    return nan_if(!is_finite(x), subtract(start + 1, start));
}

// C's fmod, by long division.
fn truncated_float_rest(a: B, b: B) -> B {
    let x = parts_of(a);
    let y = parts_of(b);
    let is_divided = is_finite(a) & is_ordinary(b) & (absolute(a) >= absolute(b));
    var digits = x.digits % y.digits;
    var places = select(0, x.exponent - y.exponent, is_divided);
    while (places > 0) {
        digits = (digits << u32(min(places, SIZE - FRACTION - 1))) % y.digits;
        places -= SIZE - FRACTION - 1;
    }
    let rest = select(a, scaled(bits(T(digits)), y.exponent - FRACTION) | (a & SIGN), is_divided);
    return nan_if(!is_finite(a) | is_zero(b) | is_nan(b), rest);
}

fn float_rest(a: B, b: B) -> B {
    let rest = truncated_float_rest(a, b);
    return select(select(rest, add(rest, b), has_sign(rest ^ b)), b & SIGN, is_zero(rest));
}

fn float_quotient(a: B, b: B) -> B {
    let rest = truncated_float_rest(a, b);
    let excess = select(B(0), ONE, !is_zero(rest) & has_sign(rest ^ b));
    let nearly = subtract(divide(select(subtract(a, rest), a, is_zero(b)), b), excess);
    let whole = rounded_down(nearly);
    let is_short = is_less(ONE - LEAST_NORMAL, subtract(nearly, whole));
    return select(select(whole, add(whole, ONE), is_short), (a ^ b) & SIGN, is_zero(nearly));
}
