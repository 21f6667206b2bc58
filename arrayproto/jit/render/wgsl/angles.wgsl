// Trigonometric functions. WGSL's own are far too inexact.

// An angle, as quarter turns and the radians that are left.
struct Angle { rest: Pair, quarters: u32 }

// The binary digits of 1 / (2 * pi) that come after some place.
fn turn_digits<f32>(place: i32) -> u32 {
    let word = u32(place + 64) / 32;
    let shift = u32(place + 64) % 32;
    let next = given.turn[(word + 1) / 4][(word + 1) % 4];
    return (given.turn[word / 4][word % 4] << shift) | ((next >> 1) >> (31 - shift));
}

fn turn_digits<f64>(place: i32) -> u64 {
    return joined(turn_digits<f32>(place + 32), turn_digits<f32>(place));
}

// The fraction of a turn, in two words. Earlier digits of 1 / (2 * pi) only make whole turns.
fn exact_angle(size: B) -> Angle<T> {
    let digits = (size & (LEAST_NORMAL - 1)) | LEAST_NORMAL;
    let place = i32(size >> FRACTION) - BIAS - FRACTION;
    let middle = turn_digits(place + SIZE);
    let carried = high_product(digits, turn_digits(place + 2 * SIZE));
    let low = digits * middle + carried;
    let high = digits * turn_digits(place) + high_product(digits, middle) + B(low < carried);
    let quarters = (high + (SIGN >> 2)) >> (SIZE - 2);
    // Three pieces, each short enough for a float.
    let first = T(S(high - (quarters << (SIZE - 2))) >> (SIZE / 4));
    let second = T(((high << (SIZE * 3 / 4)) >> (SIZE / 4)) | (low >> (SIZE / 2)));
    let third = T(low & (~B(0) >> (SIZE / 2)));
    let most = exact_sum(first * power_of_two(2 - SIZE * 3 / 4), second * power_of_two(2 - SIZE * 3 / 2));
    let rest = pair_sum(most, pair_of(third * power_of_two(2 - 2 * SIZE)));
    return Angle(pair_product(rest, HALF_PI), u32(quarters));
}

fn angle_of(x: B) -> Angle<T> {
    let size = number(absolute(x));
    let quarters = kept(round(size * (1 / HALF_PI.high)));
    let most = exact_sum(size - quarters * HALF_PI_PIECES.x, -quarters * HALF_PI_PIECES.y);
    let rest = ordered_sum(most.high, most.low - quarters * HALF_PI_PIECES.z);
    var angle = Angle(rest, u32(quarters));
    let has_cancelled = (absolute(x) > ONE) & is_under_two_to(absolute(bits(rest.high)), -14);
    if (has_cancelled | !is_under_two_to(absolute(x), SIZE / 4)) { angle = exact_angle(absolute(x)); }
    return angle;
}

// The sine of an angle that is some quarter turns further on.
fn sine_of(angle: Angle<T>, further: u32) -> Pair {
    let x = angle.rest;
    let z = kept(x.high * x.high);
    let fall = ordered_sum(T(1), -0.5 * z);
    let odd_tail = x.high * z * sin_series(z) + x.low * fall.high;
    let even_tail = fall.low + (z * z * cos_series(z) - x.high * x.low);
    let quarters = angle.quarters + further;
    let is_even = (quarters & 1) == 1;
    let size = ordered_sum(select(x.high, fall.high, is_even), select(odd_tail, even_tail, is_even));
    return pair_scaled(size, select(T(1), T(-1), (quarters & 2) == 2));
}

fn of_odd_wave(result: B, x: B) -> B {
    return nan_if(!is_finite(x), select(result ^ (x & SIGN), x, absolute(x) < NEGLIGIBLE));
}

fn sine(x: B) -> B { return of_odd_wave(bits(sine_of(angle_of(x), 0u).high), x); }
fn cosine(x: B) -> B { return nan_if(!is_finite(x), bits(sine_of(angle_of(x), 1u).high)); }

fn tangent(x: B) -> B {
    let angle = angle_of(x);
    return of_odd_wave(pair_bits(pair_ratio(sine_of(angle, 0u), sine_of(angle, 1u))), x);
}

fn either(if_false: Pair, if_true: Pair, condition: bool) -> Pair {
    return Pair(select(if_false.high, if_true.high, condition), select(if_false.low, if_true.low, condition));
}

// The angle of a point that is up and to the right, or else as far to the left.
fn bearing(up: Pair, right: Pair, is_left: bool) -> B {
    let is_steep = up.high > right.high;
    let small = either(up, right, is_steep);
    let large = either(right, up, is_steep);
    // Near the diagonal, the angle is measured from there.
    let is_diagonal = small.high > 0.41421356 * large.high;
    let above = either(small, pair_sum(small, pair_scaled(large, T(-1))), is_diagonal);
    let ratio = pair_ratio(above, either(large, pair_sum(large, small), is_diagonal));
    let slope = ordered_sum(ratio.high, ratio.low);
    let z = slope.high * slope.high;
    let rest = Pair(slope.high, slope.low * (1 - z) + slope.high * z * arctan_series(z));
    var quarters = select(T(0), T(0.5), is_diagonal);
    quarters = select(quarters, 1 - quarters, is_steep);
    quarters = select(quarters, 2 - quarters, is_left);
    let direction = select(T(1), T(-1), is_steep != is_left);
    return bits(pair_sum(pair_product(pair_of(quarters), HALF_PI), pair_scaled(rest, direction)).high);
}

// sqrt(1 - x**2)
fn other_leg(x: T) -> Pair { return pair_root(pair_sum(pair_of(T(1)), exact_product(x, -x))); }

fn arc_sine(x: B) -> B {
    let size = number(absolute(x));
    return nan_if(absolute(x) > ONE, of_odd_function(bearing(pair_of(size), other_leg(size), false), x));
}

fn arc_cosine(x: B) -> B {
    let size = number(absolute(x));
    return nan_if(absolute(x) > ONE, bearing(other_leg(size), pair_of(size), has_sign(x)));
}

fn arc_tangent(x: B) -> B {
    return of_odd_function(bearing(pair_of(limited(absolute(x), T(0x1p60))), pair_of(T(1)), false), x);
}

// An exponent that puts zero and infinity far from all else.
fn order_of(x: B) -> i32 { return parts_of(x).exponent + 9999 * (i32(is_infinite(x)) - i32(is_zero(x))); }

fn arc_tangent2(y: B, x: B) -> B {
    let gap = select(clamp(order_of(y) - order_of(x), -60, 60), -60, is_zero(y));
    let up = parts_of(y).mantissa * power_of_two(gap);
    let size = bearing(pair_of(up), pair_of(parts_of(x).mantissa), has_sign(x));
    let slope = select(divide(y, x), y, is_zero(y));
    return nan_if(has_nan(y, x), with_sign(select(size, slope, (gap == -60) & !has_sign(x)), y));
}
