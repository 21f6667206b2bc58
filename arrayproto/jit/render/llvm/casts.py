"""Conversions between dtypes, with the results that NumPy's C casts give."""

import numpy as np

from arrayproto.jit.ir.conventions import saturating_dtype
from arrayproto.jit.ir.ops import BOOL, DOUBLE, HALF, INT32, INT64, SINGLE, DType, part_of
from arrayproto.jit.render.llvm.vectors import Vector, Vectors


def cast(v: Vectors, x: Vector, dtype: DType) -> Vector:
    """Return `x` as `dtype`. A complex value can only become complex or boolean."""
    before, after, halves = x.dtype.kind, dtype.kind, v.lanes_of("half")
    if x.dtype == dtype:
        return x
    if before == "f" and after in "iu" and (wide := saturating_dtype(x.dtype, dtype)):
        return cast(v, _saturate(v, cast(v, x, SINGLE) if x.dtype == HALF else x, wide), dtype)
    if x.dtype == HALF:
        half = v.builder.value(f"bitcast {v.typed(x)} to {halves}")
        return cast(v, v.emit(SINGLE, f"fpext {halves} {half} to {v.type(SINGLE)}"), dtype)
    if dtype == HALF:
        single = _round_to_odd(v, x) if x.dtype == DOUBLE else cast(v, x, SINGLE)
        half = v.builder.value(f"fptrunc {v.typed(single)} to {halves}")
        return v.emit(HALF, f"bitcast {halves} {half} to {v.type(HALF)}")
    if after == "b" and before == "c":
        pair = (v.shuffle(x, range(first, 2 * v.width, 2)) for first in (0, 1))
        real, imaginary = (cast(v, Vector(half, part_of(x.dtype)), BOOL) for half in pair)
        return v.binary("or", real, imaginary)
    if after == "b":
        return v.compare("ne", x, 0)
    if after == "c" and before != "c":
        lanes = (lane for i in range(v.width) for lane in (i, v.width))
        return Vector(v.shuffle(cast(v, x, part_of(dtype)), lanes, "zeroinitializer"), dtype)
    narrows = dtype.itemsize < x.dtype.itemsize
    if before in "fc":
        if after in "iu":
            return _truncate(v, x, dtype)
        return v.convert("fptrunc" if narrows else "fpext", x, dtype)
    if after == "f":
        return v.convert("sitofp" if before == "i" else "uitofp", x, dtype)
    return v.convert("trunc" if narrows else "sext" if before == "i" else "zext", x, dtype)


def _saturate(v: Vectors, x: Vector, dtype: DType) -> Vector:
    """Convert a float to an integer, so that values out of range stop at its limits."""
    sign = "s" if dtype.kind == "i" else "u"
    name = f"fpto{sign}i.sat.{v.suffix(dtype)}.{v.suffix(x.dtype)}"
    return Vector(v.builder.intrinsic(v.type(dtype), name, (v.type(x.dtype), x.name)), dtype)


def _truncate(v: Vectors, x: Vector, dtype: DType) -> Vector:
    """Convert a float through a wider signed integer, so that values out of range wrap around."""
    if dtype == np.uint64:
        high = v.compare("ge", x, 2.0**63)
        excess = v.select(high, v.constant(2.0**63, x.dtype), 0)
        low = _truncate(v, v.binary("fsub", x, excess), INT64)
        return Vector(v.select(high, v.binary("xor", low, -(2**63)), low).name, dtype)
    wide = v.convert("fptosi", x, INT32 if np.can_cast(dtype, INT32) else INT64)
    return cast(v, v.emit(wide.dtype, f"freeze {v.typed(wide)}"), dtype)


def _round_to_odd(v: Vectors, x: Vector) -> Vector:
    """Narrow a double so that rounding the result again is as good as rounding once."""
    nearest = v.convert("fptrunc", x, SINGLE)
    rounded, exact = v.call("fabs", v.convert("fpext", nearest, DOUBLE)), v.call("fabs", x)
    too_large, too_small = v.compare("gt", rounded, exact), v.compare("lt", rounded, exact)
    bits = v.binary("sub", v.convert("bitcast", nearest, INT32), cast(v, too_large, INT32))
    inexact = cast(v, v.binary("or", too_large, too_small), INT32)
    return v.convert("bitcast", v.binary("or", bits, inexact), SINGLE)
