// Exponentials, logarithms, powers and hyperbolic functions. WGSL's own are far too inexact.

// e**x is (1 + rise) * 2**twos.
struct Growth { rise: Pair, twos: i32 }

fn growth_of(x: Pair) -> Growth<T> {
    let twos = kept(round(x.high * LOG2_E.high));
    let rest = kept(kept(x.high) - twos * LN2_PIECES.x);
    let correction = kept(x.low - twos * LN2_PIECES.y);
    let reduced = kept(rest + correction);
    return Growth(Pair(rest, correction + reduced * reduced * exp_series(reduced)), i32(twos));
}

// e**x * 2**twos
fn exp_of_pair(x: Pair, twos: i32) -> B {
    let growth = growth_of(x);
    let start = ordered_sum(T(1), growth.rise.high);
    let size = pair_bits(Pair(start.high, start.low + growth.rise.low));
    let digits = (size & (LEAST_NORMAL - 1)) | LEAST_NORMAL;
    return packed(digits << 2, i32(size >> FRACTION) - BIAS + growth.twos + twos);
}

// e**x - 1, for an x up to 41.
fn rise_of(x: T) -> Pair {
    let growth = growth_of(pair_of(x));
    let factor = power_of_two(growth.twos);
    return pair_sum(exact_sum(factor, T(-1)), pair_scaled(growth.rise, factor));
}

fn exponential(x: B) -> B { return nan_if(is_nan(x), exp_of_pair(pair_of(limited(x, T(BIAS))), 0)); }

fn exponential2(x: B) -> B {
    let natural = pair_product(pair_of(limited(x, T(BIAS) * 1.25)), LN2);
    return nan_if(is_nan(x), exp_of_pair(natural, 0));
}

// The result of a function that is x + O(x**2) near zero.
fn unless_tiny(result: B, x: B) -> B {
    return select(result, x, is_under_two_to(absolute(x), -FRACTION - 2) | is_nan(x));
}

fn exponential_less_one(x: B) -> B {
    let moderate = bits(rise_of(limited(x, T(40))).high);
    return unless_tiny(select(moderate, exponential(x), is_less(bits(T(40)), x)), x);
}

// x is (1 + excess) * 2**twos, with as small an excess as can be.
struct Reduced { excess: T, twos: T }

fn reduced_for_log(x: B) -> Reduced<T> {
    let parts = parts_of(x);
    let is_large = i32(parts.mantissa > 1.4142135623730951);
    return Reduced(kept(parts.mantissa * power_of_two(-is_large) - 1), T(parts.exponent + is_large));
}

// log(x) + small, for an ordinary x. With s = f / (2 + f), log(1 + f) is 2 * arctanh(s).
fn log_plus(x: B, small: T) -> B {
    let reduced = reduced_for_log(x);
    let f = reduced.excess;
    let s = kept(f * inverse(2 + f));
    let z = s * s;
    let half_square = kept(0.5 * f * f);
    let tail = s * (half_square + z * fma(z, log_series(z), 2 * THIRD.high));
    let rest = kept(kept(tail + (reduced.twos * LN2_PIECES.y + small)) - half_square);
    return bits(reduced.twos * LN2_PIECES.x + kept(f + rest));
}

// It has a dozen more digits, which powers need, and which make whole results exact.
fn precise_log(x: B) -> Pair {
    let reduced = reduced_for_log(x);
    let s = pair_ratio(pair_of(reduced.excess), ordered_sum(T(2), reduced.excess));
    let square = pair_product(s, s);
    let z = square.high + square.low;
    let factor = ordered_sum(2 * THIRD.high, fma(z, log_series(z), 2 * THIRD.low));
    let tail = pair_product(pair_product(square, s), factor);
    return pair_sum(pair_product(pair_of(reduced.twos), LN2), pair_sum(pair_scaled(s, T(2)), tail));
}

fn of_logarithm(result: B, x: B) -> B {
    let extreme = select(x, negative(INFINITE), is_zero(x));
    return nan_if(x > SIGN, select(extreme, result, is_ordinary(x)));
}

fn logarithm(x: B) -> B { return of_logarithm(log_plus(x, T(0)), x); }

fn logarithm_times(x: B, factor: Pair) -> B {
    return of_logarithm(pair_bits(pair_product(precise_log(x), factor)), x);
}

fn log_of_one_plus(x: B) -> B {
    let total = exact_sum(T(1), limited(x, T(0x1p60)));
    let whole = select(x, bits(total.high), is_under_two_to(absolute(x), 60));
    let rest = pair_ratio(pair_of(total.low), pair_of(total.high));
    let size = log_plus(whole, rest.high + rest.low);
    return unless_tiny(of_logarithm(size, whole), x);
}

fn log_add_exp(a: B, b: B) -> B {
    let gap = select(subtract(a, b) | SIGN, B(0), is_equal(a, b));
    return add(select(a, b, is_less(a, b)), log_of_one_plus(exponential(gap)));
}

fn log_add_exp2(a: B, b: B) -> B {
    let gain = multiply(bits(LOG2_E.high), log_of_one_plus(exponential2(subtract(a, b) | SIGN)));
    return add(select(a, b, is_less(a, b)), select(gain, ONE, is_equal(a, b)));
}

fn raised(x: B, y: B) -> B {
    let product = pair_product(precise_log(x), pair_of(limited(y, T(0x1p64))));
    let is_moderate = is_ordinary(x) & (absolute(bits(product.high)) < bits(T(BIAS)));
    let extreme = select(INFINITE, B(0), (absolute(x) < ONE) != has_sign(y));
    let size = select(extreme, exp_of_pair(product, 0), is_moderate);
    let is_whole = truncated(y) == y;
    let half = y - LEAST_NORMAL;
    let is_odd = is_whole & is_ordinary(y) & (truncated(half) != half);
    let is_invalid = has_nan(x, y) | (has_sign(x) & is_ordinary(x) & !is_whole);
    let result = nan_if(is_invalid, size | select(B(0), x & SIGN, is_odd));
    return select(result, ONE, (x == ONE) | is_zero(y));
}

fn cube_root(x: B) -> B {
    return select(x, with_sign(exp_of_pair(pair_product(precise_log(x), THIRD), 0), x), is_ordinary(x));
}

// From 20 on, e**-x is lost beside e**x.
fn is_far_out(x: B) -> bool { return absolute(x) >= bits(T(20)); }
fn half_exp_of_size(x: B) -> B { return exp_of_pair(pair_of(limited(absolute(x), T(BIAS))), -1); }

fn hyperbolic_sine(x: B) -> B {
    let rise = rise_of(limited(absolute(x), T(20)));
    let twice = pair_sum(rise, pair_ratio(rise, pair_sum(rise, pair_of(T(1)))));
    return of_odd_function(select(bits(twice.high * 0.5), half_exp_of_size(x), is_far_out(x)), x);
}

fn hyperbolic_cosine(x: B) -> B {
    let half = half_exp_of_size(x);
    let other = pair_ratio(pair_of(T(0.25)), pair_of(number(half)));
    let near = bits(pair_sum(pair_of(number(half)), other).high);
    return nan_if(is_nan(x), select(near, half, is_far_out(x)));
}

fn hyperbolic_tangent(x: B) -> B {
    let rise = rise_of(2 * limited(absolute(x), T(20)));
    return of_odd_function(pair_bits(pair_ratio(rise, pair_sum(rise, pair_of(T(2))))), x);
}

// log(x + sqrt(x**2 + offset)), which for a large x is log(2 * x).
fn area(size: B, offset: T) -> B {
    let x = limited(size, T(0x1p30));
    let total = pair_sum(pair_of(x), pair_root(pair_sum(exact_product(x, x), pair_of(offset))));
    let is_large = bits(x) != size;
    let small = select(total.low * inverse(total.high), LN2.high, is_large);
    return select(size, log_plus(select(bits(total.high), size, is_large), small), is_finite(size));
}

fn area_sine(x: B) -> B { return of_odd_function(area(absolute(x), T(1)), x); }
fn area_cosine(x: B) -> B { return nan_if(is_less(x, ONE), area(absolute(x), T(-1))); }

fn area_tangent(x: B) -> B {
    let size = limited(absolute(x), T(1));
    let ratio = pair_ratio(ordered_sum(T(1), size), ordered_sum(T(1), -size));
    let total = ordered_sum(ratio.high, ratio.low);
    let half = bits(0.5 * number(log_plus(bits(total.high), total.low * inverse(total.high))));
    return nan_if(absolute(x) > ONE, of_odd_function(select(half, INFINITE, absolute(x) == ONE), x));
}
