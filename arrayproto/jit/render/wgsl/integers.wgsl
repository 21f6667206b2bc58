// NumPy's ufuncs on integers, and the arithmetic of indices.

fn magnitude(x: T) -> B { return select(B(x), B(0) - B(x), x < 0); }
fn negated_if(x: B, is_negative: bool) -> T { return T(select(x, B(0) - x, is_negative)); }

// Negative, zero or positive.
fn compare(a: i64, b: u64) -> i32 { return select(i32(u64(a) > b) - i32(u64(a) < b), -1, a < 0); }

// Only unsigned numbers are divided: Vulkan leaves the rest of a negative one undefined.
fn truncated_rest(a: T, b: T) -> T { return negated_if(magnitude(a) % max(magnitude(b), 1), a < 0); }

fn truncation_overshoots(a: T, b: T) -> bool { return truncated_rest(a, b) != 0 && (a < 0) != (b < 0); }

fn integer_quotient(a: T, b: T) -> T {
    let towards_zero = negated_if(magnitude(a) / max(magnitude(b), 1), (a < 0) != (b < 0));
    return select(towards_zero - T(truncation_overshoots(a, b)), T(0), b == 0);
}

fn integer_rest(a: T, b: T) -> T { return truncated_rest(a, b) + select(T(0), b, truncation_overshoots(a, b)); }

// NumPy divides in floats, so zero gives what an infinity is cast to.
fn integer_reciprocal(x: T) -> T {
    return select(select(T(0), x, magnitude(x) == 1), T(~(~B(0) >> 1)), x == 0);
}

fn integer_power(base: T, exponent: T) -> T {
    var result = T(1);
    var square = base;
    var rest = B(exponent);
    while (rest != 0) {
        result *= select(T(1), square, (rest & 1) == 1);
        square *= square;
        rest >>= 1;
    }
    return result;
}

fn shifted_left(x: T, by: T, size: u32) -> T { return select(T(0), x << u32(by), B(by) < B(size)); }

fn shifted_right(x: T, by: T, size: u32) -> T {
    return select(T(0) - T(x < 0), x >> u32(by), B(by) < B(size));
}

fn common_divisor(a: T, b: T) -> B {
    var both = vec2<B>(magnitude(a), magnitude(b));
    while (both.y != 0) { both = vec2<B>(both.y, both.x % both.y); }
    return both.x;
}

fn common_multiple(a: T, b: T) -> B { return magnitude(a) / max(common_divisor(a, b), 1) * magnitude(b); }

fn set_bits(x: T) -> u32 { return countOneBits(u32(x)); }
fn set_bits<u64>(x: u64) -> u32 { return countOneBits(u32(x)) + countOneBits(u32(x >> 32)); }

// The upper word of an unsigned product.
fn high_product(a: B, b: B) -> B {
    let half = u32(SIZE / 2);
    let mask = ~B(0) >> half;
    let lower = (a >> half) * (b & mask) + (((a & mask) * (b & mask)) >> half);
    let upper = (a & mask) * (b >> half) + (lower & mask);
    return (a >> half) * (b >> half) + (lower >> half) + (upper >> half);
}

fn quick_quotient(n: i32, multiplier: i32, shift: i32) -> i32 {
    return i32((high_product<f32>(u32(n), u32(multiplier)) + u32(n)) >> u32(shift));
}

// A function, since naga cannot narrow a constant.
fn low_word(i: Index) -> u32 { return u32(i); }

fn least(a: Index, b: Index) -> Index { return min(a, b); }

fn rolled(i: Index, shift: Index, period: Index) -> Index {
    return select(i - (period - shift), i + shift, i < period - shift);
}

// 64 bits, as two words of memory.
fn joined(low: u32, high: u32) -> u64 { return u64(low) | (u64(high) << 32); }
