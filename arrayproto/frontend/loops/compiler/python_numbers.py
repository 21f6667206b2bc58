"""Python's own arithmetic. An integer that outgrows 64 bits and any error are left to Python."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops.compiler.conversions import (
    as_word,
    boolean,
    exact_double,
    is_within,
    literal,
)
from arrayproto.frontend.loops.compiler.values import Held, Number, register_type, whole, words_of
from arrayproto.frontend.loops.compiler.writer import CELL_BYTES, Condition, Writer
from arrayproto.frontend.loops.types import KINDS
from arrayproto.jit.ir.ops import DOUBLE
from arrayproto.jit.render.cpu.language import Integer
from arrayproto.jit.render.llvm.casts import cast
from arrayproto.jit.render.llvm.vectors import Vector

RELATIONS = {getattr(operator, name): name for name in ("eq", "ne", "lt", "le", "gt", "ge")}

_COMPLEX = np.dtype(complex)
_MOST_ARGUMENTS, _OBJECT = 6, 0xFF
_LARGEST_UNROLLED_POWER = 8


def sample_of(x: Number) -> Any:
    """Return a number of the same class, from which to learn the class of a result."""
    return x.kind(1) if x.literal is None else x.literal


def dry_run(function: Callable[..., Any], *samples: object) -> Any:
    """Return what a function gives for some samples, which has to be a number."""
    try:
        with np.errstate(all="ignore"):
            result = function(*samples)
    except (ArithmeticError, TypeError, ValueError) as error:
        raise UnsupportedError(f"it raises {type(error).__name__}") from None
    if type(result) not in KINDS:
        raise UnsupportedError(f"it gives {type(result).__name__}")
    return result


def in_cells(w: Writer, args: Sequence[Number | Held]) -> str:
    """Store the arguments for a helper, and return the address for its result."""
    for position, x in enumerate(args):
        w.put(w.pack(position * CELL_BYTES // 8), *next(words_of(x)))
    return w.pack(len(args) * CELL_BYTES // 8)


def call_function(w: Writer, function: Any, args: Sequence[Number | Held], kind: type) -> Number:
    """Call a function of Python's on boxed numbers. If it raises, it must have had no effect."""
    if len(args) > _MOST_ARGUMENTS:
        raise UnsupportedError("it has too many arguments")
    codes = [*(KINDS[x.kind] if isinstance(x, Number) else _OBJECT for x in args), KINDS[kind]]
    kinds = sum(code << 8 * at for at, code in enumerate(codes))
    address, result = w.link(id(function), id(function), function), in_cells(w, args)
    words = ("ptr", address), ("ptr", w.pack(0)), ("i64", len(args)), ("i64", kinds)
    w.attempt("call_function", ("ptr", "%run"), *words)
    return Number(kind, w.get(result, register_type(kind)))


def call_libm(w: Writer, name: str, *args: Vector) -> Vector:
    """Call the C library's function for a dtype, under a name that LLVM cannot fold."""
    dtype, kind = args[0].dtype, w.scalars.type(args[0].dtype)
    words = ((kind, x.name) for x in args)
    w.burn(8)
    traits = "willreturn memory(inaccessiblemem: readwrite)"
    return Vector(w.call(name + "f" * (dtype != DOUBLE), kind, *words, traits=traits), dtype)


def with_overflow(w: Writer, name: str, x: Vector, y: Vector) -> tuple[Vector, str]:
    """Return the result of ``add``, ``sub`` or ``mul`` on integers, and whether it has wrapped."""
    kind, sign = w.scalars.type(x.dtype), "s" if x.dtype.kind == "i" else "u"
    pair_type = f"{{{kind}, i1}}"
    pair = w.intrinsic(
        pair_type, f"{sign}{name}.with.overflow.{kind}", (kind, x.name), (kind, y.name)
    )
    result, has_wrapped = (w.value(f"extractvalue {pair_type} {pair}, {at}") for at in (0, 1))
    return Vector(result, x.dtype), has_wrapped


def floor_division(w: Writer, x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """Return the quotient and the remainder of two integers."""
    s = w.scalars
    if x.dtype.kind == "u":
        w.require(s.compare("ne", y, 0).name)
        return s.binary("udiv", x, y), s.binary("urem", x, y)
    divisor = int(y.name) if y.name.isdecimal() else 0
    if divisor and not divisor & (divisor - 1):
        return s.binary("ashr", x, divisor.bit_length() - 1), s.binary("and", x, divisor - 1)
    if not divisor:
        is_usual = s.binary("or", s.compare("ne", x, np.iinfo(x.dtype).min), s.compare("ne", y, -1))
        w.require(s.compare("ne", y, 0).name, is_usual.name)
    quotient, rest = s.binary("sdiv", x, y), s.binary("srem", x, y)
    differs = s.binary(
        "and", s.compare("ne", rest, 0), s.compare("lt", s.binary("xor", rest, y), 0)
    )
    floor = s.binary("sub", quotient, cast(s, differs, x.dtype))
    return floor, s.select(differs, s.binary("add", rest, y), rest)


def complex_product(w: Writer, x: Vector, y: Vector) -> Vector:
    """Multiply as C's own code for Python's and NumPy's scalars does."""
    s = w.scalars
    (a, b), (c, d) = s.parts(x), s.parts(y)
    real = s.binary("fsub", s.binary("fmul", a, c), s.binary("fmul", b, d))
    imaginary = s.binary("fadd", s.binary("fmul", a, d), s.binary("fmul", b, c))
    return s.joined(real, imaginary, x.dtype)


def real_power(w: Writer, x: Vector, y: Vector) -> Vector:
    """Return what C's ``pow`` does."""
    s = w.scalars
    if x.dtype != DOUBLE or y.name != s.constant(2, DOUBLE).name:
        return call_libm(w, "pow", x, y)
    # `pow` is off by little more than half a unit, so it can differ from the rounded square only if
    # that is nearly a tie. Then a slightly larger error would round to the next number.
    result, square = w.slot("double"), s.binary("fmul", x, x)
    error = s.binary("fmul", s.call("fma", x, x, s.negate(square)), 1.125)
    w.put(result, "double", square.name)
    is_clear = s.compare("eq", s.binary("fadd", square, error), square).name
    with w.unless(w.both(is_clear, s.compare("gt", square, 1e-280).name)):
        w.put(result, "double", call_libm(w, "pow", x, y).name)
    return Vector(w.get(result, "double"), DOUBLE)


def _word(x: Integer) -> Vector:
    return whole(x).register


def _exact(name: str) -> Callable[[Writer, Integer, Integer], Integer]:
    def apply(w: Writer, x: Integer, y: Integer) -> Integer:
        result, has_wrapped = with_overflow(w, name, _word(x), _word(y))
        w.require(w.negated(has_wrapped))
        return result.name

    return apply


def _shift_left(w: Writer, x: Integer, count: Integer) -> Integer:
    w.require(is_within(w, count, 0, 63))
    shifted = w.integer("shl", x, count)
    w.require(w.test("eq", w.integer("ashr", shifted, count), x))
    return shifted  # type: ignore[no-any-return]


def _shift_right(w: Writer, x: Integer, count: Integer) -> Integer:
    w.require(w.test("sle", 0, count))
    return w.integer("ashr", x, w.extreme("min", count, 63))  # type: ignore[no-any-return]


def _integer_power(w: Writer, x: Integer, exponent: Integer) -> Integer:
    if not isinstance(exponent, int) or exponent > _LARGEST_UNROLLED_POWER:
        # Python would take long to find out that a huge result does not fit.
        w.require(is_within(w, exponent, 0, 1024))
        return call_function(w, operator.pow, [whole(x), whole(exponent)], int).name
    result = x if exponent else 1
    for _ in range(exponent - 1):
        result = _exact("mul")(w, result, x)
    return result


_ON_INTEGERS: dict[object, Callable[..., Integer]] = {
    operator.add: _exact("add"),
    operator.sub: _exact("sub"),
    operator.mul: _exact("mul"),
    operator.floordiv: lambda w, x, y: floor_division(w, _word(x), _word(y))[0].name,
    operator.mod: lambda w, x, y: floor_division(w, _word(x), _word(y))[1].name,
    operator.pow: _integer_power,
    operator.lshift: _shift_left,
    operator.rshift: _shift_right,
    operator.and_: lambda w, x, y: w.integer("and", x, y),
    operator.or_: lambda w, x, y: w.integer("or", x, y),
    operator.xor: lambda w, x, y: w.integer("xor", x, y),
    operator.invert: lambda w, x: w.integer("xor", x, -1),
    operator.neg: lambda w, x: _exact("sub")(w, 0, x),
    operator.pos: lambda w, x: x,
    abs: lambda w, x: w.extreme("max", x, _exact("sub")(w, 0, x)),
}


def finite(w: Writer, x: Vector) -> Vector:
    """Return a result, unless it is one that Python may have raised an error for."""
    w.require(w.scalars.is_finite(x).name)
    return x


def _nonzero(w: Writer, x: Vector) -> Vector:
    w.require(w.scalars.compare("ne", x, 0).name)
    return x


_ON_FLOATS: dict[object, Callable[..., Vector]] = {
    operator.add: lambda w, x, y: w.scalars.binary("fadd", x, y),
    operator.sub: lambda w, x, y: w.scalars.binary("fsub", x, y),
    operator.mul: lambda w, x, y: w.scalars.binary("fmul", x, y),
    operator.truediv: lambda w, x, y: w.scalars.binary("fdiv", x, _nonzero(w, y)),
    operator.floordiv: lambda w, x, y: call_libm(w, "floor_quotient", x, _nonzero(w, y)),
    operator.mod: lambda w, x, y: call_libm(w, "modulo", x, _nonzero(w, y)),
    operator.pow: lambda w, x, y: finite(w, real_power(w, x, y)),
    operator.neg: lambda w, x: w.scalars.negate(x),
    operator.pos: lambda w, x: x,
    abs: lambda w, x: w.scalars.call("fabs", x),
}

# Versions of Python differ only in results that are not finite, which are left to them.
_ON_COMPLEX: dict[object, Callable[..., Vector]] = {
    **{name: _ON_FLOATS[name] for name in (operator.add, operator.sub, operator.neg, operator.pos)},
    operator.mul: lambda w, x, y: finite(w, complex_product(w, x, y)),
    abs: lambda w, x: finite(w, call_libm(w, "hypot", *w.scalars.parts(x))),
}

# From Python 3.14, a real operand is not made complex first, which shows in the sign of a zero.
_PROMOTES_REALS = str(complex(0, -0.0) + 0) == "0j"


def _compare(w: Writer, relation: str, x: Number, y: Number) -> Condition:
    s, kinds = w.scalars, {x.dtype.kind, y.dtype.kind}
    if kinds <= {"b", "i"}:
        return s.compare(relation, _word(as_word(w, x)), _word(as_word(w, y))).name
    left, right = (
        each.register if each.dtype.kind == "f" else exact_double(w, each) for each in (x, y)
    )
    return s.compare(relation, left, right).name


def as_double(w: Writer, x: Number) -> Vector:
    """Return a real number as ``float`` would."""
    if x.dtype.kind == "c":
        raise UnsupportedError("a complex number is made real")
    if x.literal is not None:
        return w.scalars.constant(x.literal, DOUBLE)
    return cast(w.scalars, x.register, DOUBLE)


def operate(w: Writer, function: Any, args: Sequence[Number], sample: Any) -> Number:
    """Apply one of `operator`'s functions, or ``abs``, whose result is of the class of `sample`."""
    kind, kinds = type(sample), {x.dtype.kind for x in args}
    if all(x.literal is not None for x in args):
        return literal(w, sample)
    if "c" in kinds:
        if function not in _ON_COMPLEX or (kinds != {"c"} and not _PROMOTES_REALS):
            return call_function(w, function, args, kind)
        operands = (cast(w.scalars, x.register, _COMPLEX) for x in args)
        return Number(kind, _ON_COMPLEX[function](w, *operands).name)
    if function in RELATIONS:
        return boolean(_compare(w, RELATIONS[function], *args))
    if kind is float:
        is_ratio = function is operator.truediv and "f" not in kinds
        operands = (exact_double(w, x) if is_ratio else as_double(w, x) for x in args)
        return Number(float, _ON_FLOATS[function](w, *operands).name)
    if kind is complex:
        return call_function(w, function, args, kind)
    result = _ON_INTEGERS[function](w, *(as_word(w, x) for x in args))
    return boolean(w.test("ne", result, 0)) if kind is bool else Number(int, result)
