"""Conversions between dtypes, with the results that NumPy's C casts give."""

import numpy as np

from arrayproto.jit.ir.ops import BOOL, DOUBLE, INT32, INT64, DType
from arrayproto.jit.render.wasm.vectors import (
    ZERO,
    Vector,
    Vectors,
    constant,
    extended,
    lane_bytes,
    shape,
    shuffle,
    signedness,
)


def _lane_by_lane(result: str, instruction: str, source: str) -> str:
    low, high = (f"({instruction} ({source}.extract_lane {lane} {{x}}))" for lane in (0, 1))
    return f"({result}.replace_lane 1 ({result}.splat {low}) {high})"


_LIMIT, _LOWEST = constant(2.0**63, DOUBLE), constant(-(2**63), INT64)
# As integers, the bits of doubles compare without signalling.
_IS_LARGE = f"(v128.and (i64x2.ge_s {{x}} {_LIMIT}) (f64x2.eq {{x}} {{x}}))"
_IS_IN_RANGE = f"(i64x2.lt_s (f64x2.abs {{x}}) {_LIMIT})"
_SATURATED = _lane_by_lane("i64x2", "i64.trunc_sat_f64_s", "f64x2")

# By the shapes before and after. Where they differ in size, the low two narrow lanes count.
_CONVERSIONS = {
    ("i32x4", "i32x4"): "{x}",
    ("i32x4", "i64x2"): "(i64x2.extend_low_i32x4_{s} {x})",
    ("i32x4", "f32x4"): "(f32x4.convert_i32x4_{s} {x})",
    ("i32x4", "f64x2"): "(f64x2.convert_low_i32x4_{s} {x})",
    ("i64x2", "i32x4"): shuffle("{x}", "{x}", (0, 8), 4),
    ("i64x2", "i64x2"): "{x}",
    ("i64x2", "f32x4"): _lane_by_lane("f32x4", "f32.convert_i64_{s}", "i64x2"),
    ("i64x2", "f64x2"): _lane_by_lane("f64x2", "f64.convert_i64_{s}", "i64x2"),
    ("f32x4", "i32x4"): "(i32x4.relaxed_trunc_f32x4_s {x})",
    ("f32x4", "f64x2"): "(f64x2.promote_low_f32x4 {x})",
    ("f64x2", "i32x4"): "(i32x4.relaxed_trunc_f64x2_s_zero {x})",
    ("f64x2", "i64x2"): f"(v128.bitselect {_SATURATED} {_LOWEST} {_IS_IN_RANGE})",
    ("f64x2", "f32x4"): "(f32x4.demote_f64x2_zero {x})",
}


def cast(v: Vectors, x: Vector, dtype: DType) -> Vector:
    """Return `x` as `dtype`."""
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return as_booleans(v, _each(v, f"({shape(x.dtype)}.ne {{x}} {ZERO})", x, x.dtype))
    if x.dtype == BOOL:
        return cast(v, _each(v, "(i32x4.neg {x})", x, INT32), dtype)
    if x.dtype.kind == "f" and dtype.kind in "iu" and not np.can_cast(dtype, INT32):
        return cast(v, _truncated(v, cast(v, x, DOUBLE), dtype == np.uint64), dtype)
    return _convert(v, x, dtype)


def bitcast(v: Vectors, x: Vector, dtype: DType) -> Vector:
    """Return the bits of `x` as `dtype`."""
    return cast(v, x, dtype) if dtype.itemsize < 4 else Vector(x.registers, dtype)


def as_booleans(v: Vectors, masks: Vector) -> Vector:
    """Return the result of a comparison, whose lanes are as wide as its operands'."""
    if lane_bytes(masks.dtype) == 4:
        return Vector(masks.registers, BOOL)
    return v.vector((shuffle(x, y, range(0, 32, 8), 4) for x, y in _pairs(masks)), BOOL)


def as_masks(v: Vectors, x: Vector, dtype: DType) -> Vector:
    """Return booleans in lanes as wide as those of `dtype`."""
    return x if lane_bytes(dtype) == 4 else _convert(v, Vector(x.registers, INT32), INT64)


def _each(v: Vectors, text: str, x: Vector, dtype: DType) -> Vector:
    return v.vector((text.format(x=r, s=signedness(x.dtype)) for r in x.registers), dtype)


def _pairs(x: Vector) -> list[tuple[str, str]]:
    return list(zip(x.registers[::2], x.registers[1::2] or x.registers, strict=True))


def _convert(v: Vectors, x: Vector, dtype: DType) -> Vector:
    text = _CONVERSIONS[shape(x.dtype), shape(dtype)]
    if lane_bytes(x.dtype) < lane_bytes(dtype) and v.width > 1:
        halves = (half for r in x.registers for half in (r, shuffle(r, r, [8], 8)))
        x = Vector(tuple(halves), x.dtype)
    if lane_bytes(x.dtype) <= lane_bytes(dtype):
        return _each(v, extended(text, dtype), x, dtype)
    pairs = _pairs(_each(v, text, x, dtype))
    return v.vector((extended(shuffle(*pair, (0, 16), 8), dtype) for pair in pairs), dtype)


def _truncated(v: Vectors, x: Vector, is_unsigned: bool) -> Vector:
    """Convert doubles through signed integers, so that values out of range wrap around."""
    if not is_unsigned:
        return _convert(v, x, INT64)
    low = _convert(
        v, _each(v, f"(f64x2.sub {{x}} (v128.and {_IS_LARGE} {_LIMIT}))", x, DOUBLE), INT64
    )
    top = _each(v, f"(v128.and {_IS_LARGE} {_LOWEST})", x, INT64)
    return v.vector(map("(v128.xor {} {})".format, low.registers, top.registers), INT64)
