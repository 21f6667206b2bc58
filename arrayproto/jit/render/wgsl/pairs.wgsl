// Numbers in twice the precision of T, far from overflow. An fma may round twice, so none is used.

struct Pair { high: T, low: T }

fn pair_of(x: T) -> Pair { return Pair(x, T(0)); }
fn pair_bits(x: Pair) -> B { return bits(kept(x.high) + kept(x.low)); }

// By a power of two, or its negative.
fn pair_scaled(x: Pair, factor: T) -> Pair { return Pair(x.high * factor, x.low * factor); }

// The first term must be the larger, or zero.
fn ordered_sum(large: T, small: T) -> Pair {
    let total = kept(kept(large) + kept(small));
    return Pair(total, kept(kept(small) - kept(total - kept(large))));
}

fn exact_sum(a: T, b: T) -> Pair {
    let total = kept(kept(a) + kept(b));
    let taken = kept(total - kept(a));
    return Pair(total, kept(kept(kept(a) - kept(total - taken)) + kept(kept(b) - taken)));
}

// Each has half the digits, so that their products are exact.
fn halves_of(x: T) -> Pair {
    let unit = B(1) << (FRACTION / 2 + 1);
    let high = number((bits(x) + unit / 2) & ~(unit - 1));
    return Pair(high, kept(kept(x) - high));
}

fn exact_product(a: T, b: T) -> Pair {
    let x = halves_of(a);
    let y = halves_of(b);
    let product = kept(kept(a) * kept(b));
    let error = kept(kept(kept(x.high * y.high - product) + x.high * y.low) + x.low * y.high);
    return Pair(product, kept(error + x.low * y.low));
}

fn pair_sum(a: Pair, b: Pair) -> Pair {
    let total = exact_sum(a.high, b.high);
    return ordered_sum(total.high, total.low + (a.low + b.low));
}

fn pair_product(a: Pair, b: Pair) -> Pair {
    let product = exact_product(a.high, b.high);
    return Pair(product.high, kept(product.low + (a.high * b.low + a.low * b.high)));
}

// The divisor, and the number under a root, must be within the range of f32.
fn pair_ratio(a: Pair, b: Pair) -> Pair {
    let factor = inverse(b.high);
    let rough = kept(a.high * factor);
    let back = exact_product(rough, b.high);
    let rest = kept(kept(a.high) - back.high) - back.low + (a.low - rough * b.low);
    return Pair(rough, kept(rest * factor));
}

fn pair_root(x: Pair) -> Pair {
    let factor = inverse_root(max(x.high, 1e-30));
    let rough = kept(x.high * factor);
    let back = exact_product(rough, rough);
    return Pair(rough, kept((kept(kept(x.high) - back.high) - back.low + x.low) * factor * 0.5));
}

// x as a number, or the bound with its sign if it is larger or NaN.
fn limited(x: B, bound: T) -> T { return number(min(absolute(x), bits(bound)) | (x & SIGN)); }

// The result of a function that is odd, and near zero is x itself.
fn of_odd_function(size: B, x: B) -> B {
    return select(with_sign(size, x), x, (absolute(x) < NEGLIGIBLE) | is_nan(x));
}

fn hypotenuse(a: B, b: B) -> B {
    let larger = max(absolute(a), absolute(b));
    let smaller = min(absolute(a), absolute(b));
    let x = parts_of(larger);
    let y = parts_of(smaller);
    let other = y.mantissa * power_of_two(max(y.exponent - x.exponent, -40));
    let square = pair_sum(exact_product(x.mantissa, x.mantissa), exact_product(other, other));
    let size = scaled(pair_bits(pair_root(square)), x.exponent);
    let result = select(larger, size, is_finite(larger) & (smaller != 0));
    return select(result, INFINITE, is_infinite(a) | is_infinite(b));
}
