"""Numbers as other types, and the check for floating-point errors.

Every error that NumPy reports leaves an infinity or a NaN. So code tests only for those, where they
could vanish or be kept, and only then asks the processor whether an error was the cause.
"""

import math
from typing import Any

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops.compiler.values import Number, Value, describe, whole
from arrayproto.frontend.loops.compiler.writer import Condition, Writer
from arrayproto.jit.ir.ops import BOOL, DOUBLE, HALF, INT64, SINGLE, DType
from arrayproto.jit.render.cpu.language import Integer
from arrayproto.jit.render.llvm.casts import cast
from arrayproto.jit.render.llvm.vectors import Vector

_EXACT_IN_DOUBLE = 2**53
_ONLY_ASKS = "cold willreturn memory(argmem: read, inaccessiblemem: readwrite)"


def literal(w: Writer, value: Any) -> Number:
    """Return one of Python's numbers that is known before the code runs."""
    if type(value) is not int:
        return Number(type(value), w.scalars.constant(value, np.dtype(type(value))).name, value)
    if not -(2**63) <= value < 2**63:
        raise UnsupportedError("an integer does not fit in 64 bits")
    return whole(value)


def boolean(condition: Condition) -> Number:
    """Return a condition as a value."""
    if isinstance(condition, bool):
        return Number(bool, str(int(condition)), condition)
    return Number(bool, condition)


def is_true(w: Writer, x: Number) -> Condition:
    """Return whether a number is not zero."""
    return bool(x.literal) if x.literal is not None else cast(w.scalars, x.register, BOOL).name


def checked(w: Writer, x: Number) -> Number:
    """Return a number after making sure that it has not come from an error to be reported."""
    if not x.is_unchecked:
        return x
    s = w.scalars
    wide = cast(s, x.register, SINGLE) if x.dtype == HALF else x.register
    with w.unless(s.is_finite(wide).name):
        parts = s.parts(wide) if wide.dtype.kind == "c" else (wide, wide)
        real, imaginary = (("double", cast(s, part, DOUBLE).name) for part in parts)
        reported = w.call("is_reported", "i64", ("ptr", "%run"), real, imaginary, traits=_ONLY_ASKS)
        w.require(w.test("eq", reported, 0))
    return x._replace(is_unchecked=False)


def widened(w: Writer, x: Number, bits: int) -> str:
    """Return an integer or a boolean as a signed integer of `bits` bits, which must be enough."""
    if isinstance(x.name, int) or 8 * x.dtype.itemsize == bits:
        return str(x.name)
    extend = "sext" if x.dtype.kind == "i" else "zext"
    return w.value(f"{extend} {w.scalars.typed(x.register)} to i{bits}")


def as_word(w: Writer, x: Number) -> Integer:
    """Return an integer or a boolean as one of Python's integers."""
    if x.dtype.kind == "u" and x.dtype.itemsize == 8:
        w.require(w.test("sge", x.name, 0))
    return int(x.literal) if x.literal is not None else widened(w, x, 64)


def as_index(w: Writer, value: Value) -> Integer:
    """Return a value that has to be an integer."""
    if not isinstance(value, Number) or value.dtype.kind not in "iu":
        raise UnsupportedError(f"{describe(value)} is used as an integer")
    return as_word(w, value)


def is_within(w: Writer, word: Integer, low: int, high: int) -> Condition:
    """Return whether a word lies between two bounds, or on them."""
    if isinstance(word, int) or high - low >= 2**64 - 1:
        return not isinstance(word, int) or low <= word <= high
    return w.test("ule", w.integer("sub", word, low), high - low)


def exact_double(w: Writer, x: Number) -> Vector:
    """Return an integer as a double, which has to hold it exactly."""
    word = as_word(w, x)
    w.require(is_within(w, word, -_EXACT_IN_DOUBLE, _EXACT_IN_DOUBLE))
    return cast(w.scalars, Vector(str(word), INT64), DOUBLE)


def truncated(w: Writer, x: Number) -> Integer:
    """Return the whole part of a real number, as one of Python's integers."""
    if x.dtype.kind in "biu":
        return as_word(w, x)
    if x.dtype.kind == "c":
        raise UnsupportedError("a complex number is made real")
    s, real = w.scalars, cast(w.scalars, x.register, DOUBLE)
    w.require(s.compare("lt", s.call("fabs", real), 2.0**63).name)
    return s.convert("fptosi", real, INT64).name


def _to_integer(w: Writer, x: Number, dtype: DType) -> Vector:
    if x.dtype.kind in "biu" and np.can_cast(x.dtype, dtype):
        return cast(w.scalars, x.register, dtype)
    word, limits = truncated(w, x), np.iinfo(dtype)
    w.require(is_within(w, word, limits.min, min(limits.max, 2**63 - 1)))
    return cast(w.scalars, Vector(str(word), INT64), dtype)


def _fits_silently(value: Any, dtype: DType) -> bool:
    parts = complex(value).real, complex(value).imag
    return all(not math.isfinite(x) or abs(x) <= float(np.finfo(dtype).max) for x in parts)


def converted(w: Writer, x: Number, dtype: DType, is_operand: bool = False) -> Number:
    """Return a number as a scalar of some dtype. Whatever NumPy would refuse or wrap is left to it.

    LLVM would fold arithmetic on constants, and lose its errors. So it is not shown the value of
    any of NumPy's floats, except that of a literal which `is_operand` beside one of those.
    """
    s = w.scalars
    if x.kind is dtype.type or (x.dtype == dtype and not x.is_pythons):
        return x._replace(kind=dtype.type)
    x = checked(w, x)
    if dtype.kind in "biu":
        exact = cast(s, x.register, BOOL) if dtype.kind == "b" else _to_integer(w, x, dtype)
        return Number(dtype.type, exact.name)
    if x.dtype.kind == "c" and dtype.kind != "c":
        raise UnsupportedError("a complex number is made real")
    if is_operand and x.literal is not None and _fits_silently(x.literal, dtype):
        return Number(dtype.type, s.constant(x.literal, dtype).name)
    source = x.register
    if x.dtype.kind in "biu":
        # Rounding twice could differ from NumPy's one rounding, or rounding once from its two.
        is_once = dtype.char in "dD" or x.dtype.itemsize < 8
        source = cast(s, source, DOUBLE) if is_once else exact_double(w, x)
    if x.is_pythons or x.dtype.kind in "biu":
        source = s.call("arithmetic.fence", source)
    may_overflow = not np.can_cast(source.dtype, dtype) and (x.dtype.kind in "fc" or dtype == HALF)
    return checked(w, Number(dtype.type, cast(s, source, dtype).name, is_unchecked=may_overflow))
