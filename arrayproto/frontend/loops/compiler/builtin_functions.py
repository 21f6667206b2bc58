"""Python's built-in functions and `math`, on numbers."""

import ast
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops.compiler import arithmetic, choices, indexing, sequences
from arrayproto.frontend.loops.compiler import python_numbers as python
from arrayproto.frontend.loops.compiler.arithmetic import OPERATORS
from arrayproto.frontend.loops.compiler.conversions import boolean, converted, is_true, truncated
from arrayproto.frontend.loops.compiler.values import Items, Number, Value, describe, whole
from arrayproto.frontend.loops.compiler.writer import Writer
from arrayproto.frontend.loops.types import KINDS, NONE, PYTHON_NUMBERS
from arrayproto.jit.ir.ops import DOUBLE

Handler = Callable[..., Value]

_FROM_LIBM = "sin cos tan asin acos atan sinh cosh tanh exp expm1 log log2 log10".split()

# These could take long for a large argument, or give an integer that does not fit.
_UNBOUNDED = "factorial", "comb", "perm"


def as_number(value: Value) -> Number:
    """Return a value that has to be a number."""
    if not isinstance(value, Number):
        raise UnsupportedError(f"{describe(value)} is used as a number")
    return value


def _as_real(w: Writer, value: Value) -> Any:
    return python.as_double(w, as_number(value))


def boxed(function: Callable[..., Any], w: Writer, *args: Value) -> Number:
    """Call a function that has no effect, through the interpreter's objects."""
    numbers = [as_number(x) for x in args]
    if any(x.dtype.kind == "c" and not x.is_pythons for x in numbers) and function is not complex:
        raise UnsupportedError("a complex number is made real")
    kind = type(python.dry_run(function, *map(python.sample_of, numbers)))
    if kind not in PYTHON_NUMBERS:
        raise UnsupportedError(f"`{function.__name__}` is left to NumPy's scalar")
    return python.call_function(w, function, numbers, kind)


def _libm(name: str, w: Writer, x: Value, /, *others: Value) -> Number:
    if others:
        return boxed(getattr(math, name), w, x, *others)
    return Number(float, python.finite(w, python.call_libm(w, name, _as_real(w, x))).name)


def _square_root(w: Writer, x: Value, /) -> Number:
    real = _as_real(w, x)
    w.require(w.scalars.compare("ge", real, 0).name)
    return Number(float, w.scalars.call("sqrt", real).name)


def _rounding(
    function: Callable[..., int], intrinsic: str, w: Writer, x: Value, /, *digits: Value
) -> Number:
    number = as_number(x)
    if digits or number.dtype != DOUBLE:
        return boxed(function, w, number, *digits)
    return whole(truncated(w, Number(float, w.scalars.call(intrinsic, number.register).name)))


def _extremum(relation: type, w: Writer, first: Value, /, *others: Value) -> Value:
    """Return ``min`` or ``max``, which is the very operand and so has its type."""

    def better(best: Value, other: Value) -> Value:
        wins = arithmetic.operate(w, OPERATORS[relation], [as_number(other), as_number(best)])
        return choices.branch(w, is_true(w, as_number(wins)), lambda: other, lambda: best)

    is_collection = not others and getattr(first, "kind", None) in (tuple, list)
    candidates = first.items if is_collection else (first, *others)  # type: ignore[union-attr]
    if len(candidates) < 2:
        raise UnsupportedError(f"the extreme of {describe(first)} is taken")
    return reduce(lambda best, other: choices.for_each(w, better, [best, other]), candidates)


def _complex(w: Writer, real: Value, imag: Value = NONE) -> Number:
    parts = [as_number(real), *([] if imag is NONE else [as_number(imag)])]
    if len(parts) == 1 or any(x.dtype.kind == "c" for x in parts):
        return boxed(complex, w, *parts)
    joined = w.scalars.joined(_as_real(w, real), _as_real(w, imag), np.dtype(complex))
    return Number(complex, joined.name)


def _scalar(kind: type, w: Writer, x: Value, /) -> Number:
    return converted(w, as_number(x), np.dtype(kind))


def _operator(syntax: type, w: Writer, x: Value, y: Value, /) -> Value:
    return arithmetic.operate(w, OPERATORS[syntax], [x, y])


def _divmod(w: Writer, x: Value, y: Value, /) -> Value:
    pair = (_operator(op, w, as_number(x), as_number(y)) for op in (ast.FloorDiv, ast.Mod))
    return choices.finished(w, Items(tuple, tuple(pair)))  # type: ignore[no-any-return]


def _slice(w: Writer, first: Value, /, *others: Value) -> Value:
    bounds = (first, *others, NONE)[:3] if others else (NONE, first, NONE)
    if others[2:]:
        raise UnsupportedError("`slice` has too many arguments")
    return choices.finished(w, Items(slice, bounds))  # type: ignore[no-any-return]


def _test(ufunc: np.ufunc, w: Writer, x: Value, /) -> Number:
    real = Number(np.float64, _as_real(w, x).name)
    return boolean(arithmetic.call_ufunc(w, ufunc, [real]).name)


FUNCTIONS: dict[Any, Handler] = {
    **{
        f: partial(boxed, f)
        for name, f in vars(math).items()
        if callable(f) and name[0] != "_" and name not in _UNBOUNDED
    },
    **{getattr(math, name): partial(_libm, name) for name in _FROM_LIBM},
    **{kind: partial(_scalar, kind) for kind in KINDS if kind not in PYTHON_NUMBERS},
    math.sqrt: _square_root,
    math.fabs: lambda w, x, /: Number(float, w.scalars.call("fabs", _as_real(w, x)).name),
    math.pow: lambda w, x, y, /: Number(
        float, python.finite(w, python.real_power(w, _as_real(w, x), _as_real(w, y))).name
    ),
    math.floor: partial(_rounding, math.floor, "floor"),
    math.ceil: partial(_rounding, math.ceil, "ceil"),
    math.trunc: partial(_rounding, math.trunc, "trunc"),
    math.isnan: partial(_test, np.isnan),
    math.isinf: partial(_test, np.isinf),
    math.isfinite: partial(_test, np.isfinite),
    round: partial(_rounding, round, "rint"),
    abs: lambda w, x, /: arithmetic.operate(w, arithmetic.ABSOLUTE, [x]),
    pow: partial(_operator, ast.Pow),
    divmod: _divmod,
    min: partial(_extremum, ast.Lt),
    max: partial(_extremum, ast.Gt),
    len: lambda w, x, /: whole(indexing.length_of(w, x)),
    bool: lambda w, x, /: boolean(is_true(w, as_number(x))),
    int: lambda w, x, /: whole(truncated(w, as_number(x))),
    float: lambda w, x, /: Number(float, _as_real(w, x).name),
    complex: _complex,
    slice: _slice,
    range: sequences.new_range,
    zip: sequences.new_zip,
    enumerate: sequences.new_enumerate,
    reversed: sequences.new_reversed,
}
