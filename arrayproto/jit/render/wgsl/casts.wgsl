// Casts of floats, which are held as bits. A half has the low 16 of a word.

fn single_of_half(x: u32) -> u32 {
    let size = x & 0x7fff;
    let normal = (size << 13) + select(112u << 23, 224u << 23, size >= 0x7c00);
    return select(normal, bits(of_whole(size) * 0x1p-24), size < 0x400) | ((x & 0x8000) << 16);
}

fn half_of_single(x: u32) -> u32 {
    let size = absolute(x);
    let normal = min((size - (112u << 23) + 0xfff + ((size >> 13) & 1)) >> 13, 0x7c00);
    let half = select(normal, nearest_whole(number(size) * 0x1p24), size < (113u << 23));
    return select(half, 0x7e00u, is_nan(x)) | ((x >> 16) & 0x8000);
}

fn double_of_single(x: u32) -> u64 {
    let size = absolute(x);
    let normal = (u64(size) << 29) + (select(896lu, 1792lu, size >= INFINITE) << 52);
    let subnormal = bits<f64>(of_whole<f64>(u64(size)) * 0x1p-149);
    return select(normal, subnormal, size < LEAST_NORMAL) | (u64(x & SIGN) << 32);
}

fn single_of_double(x: u64) -> u32 {
    let size = absolute<f64>(x);
    let digits = (u32(size >> 27) & 0x1ffffff) | 0x2000000 | u32((u32(size) & 0x7ffffff) != 0);
    let single = packed(digits, i32(size >> 52) - 1023);
    return select(single, 0x7fc00000u, is_nan<f64>(x)) | (u32(x >> 32) & SIGN);
}

// Rounding to the odd single on the way keeps it from being rounded twice.
fn half_of_double(x: u64) -> u32 {
    let lost = x & 0x1fffffff;
    return half_of_single(single_of_double((x - lost) | (u64(lost != 0) << 29)));
}

fn double_of_half(x: u32) -> u64 { return double_of_single(single_of_half(x)); }

// Floats go to integers as on x86, where a GPU would saturate.
fn is_under_two_to(x: B, exponent: i32) -> bool { return x < bits(power_of_two(exponent)); }

fn i32_of(x: B) -> i32 { return select(i32(0x80000000u), i32(number(x)), is_under_two_to(absolute(x), 31)); }
fn u32_of(x: B) -> u32 { return select(u32(i32_of(x)), u32(number(x)), is_under_two_to(x, 32)); }

fn i64_of(x: B) -> i64 {
    return select(i64(0x8000000000000000lu), i64(number(x)), is_under_two_to(absolute(x), 63));
}

fn u64_of(x: B) -> u64 { return select(u64(i64_of(x)), u64(number(x)), is_under_two_to(x, 64)); }
