"""NumPy's operations on scalars.

An operator is not quite its ufunc: it warns when an integer wraps, and it has C's own ``pow``,
``hypot`` and complex product.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops.compiler import python_numbers as python
from arrayproto.frontend.loops.compiler.conversions import checked, converted, widened
from arrayproto.frontend.loops.compiler.routines import Routine, Trait, is_inline, numpys_loop
from arrayproto.frontend.loops.compiler.values import Number, Operand, register_type
from arrayproto.frontend.loops.compiler.writer import Writer
from arrayproto.jit.ir.ops import HALF, DType, loop_dtypes, traits
from arrayproto.jit.ir.signals import OVERFLOW
from arrayproto.jit.render.cpu.language import by_kind
from arrayproto.jit.render.llvm import ops
from arrayproto.jit.render.llvm.vectors import Vector

RELATIONS: dict[np.ufunc, str] = {
    np.equal: "eq",
    np.not_equal: "ne",
    np.less: "lt",
    np.less_equal: "le",
}
RELATIONS |= {np.greater: "gt", np.greater_equal: "ge"}

# From this version, a loop of one scalar gets no stride for its result. That can change its bits.
_HAS_SCALAR_PATH = tuple(map(int, np.__version__.split(".")[:2])) >= (2, 4)

# The operands in which an infinity or a NaN cannot vanish, and so need not be checked yet.
_PASSES_ON: dict[object, int] = dict.fromkeys([np.add, np.subtract, np.multiply], 2)
_PASSES_ON |= dict.fromkeys([np.divide, np.negative, np.absolute, np.sqrt, np.square], 1)


def resolved(
    ufunc: np.ufunc, args: Sequence[Operand], out: DType | None = None
) -> tuple[DType, ...]:
    """Return the dtypes of the loop that NumPy picks for some operands."""
    given = (x.kind if x.kind in (int, float, complex) else x.dtype for x in args)
    try:
        is_usual = ufunc.nout == 1 and ufunc.nin == len(args) and not ufunc.signature
        dtypes = is_usual and loop_dtypes(ufunc, (*given, out), None, "same_kind")
    except TypeError:
        dtypes = None
    if not dtypes:
        raise UnsupportedError(f"{ufunc.__name__} does not take these operands")
    return dtypes


def _reported(w: Writer, result: Vector, has_wrapped: str) -> Vector:
    is_wanted = w.test("ne", w.integer("and", "%wanted", OVERFLOW), 0)
    w.require(w.negated(w.both(has_wrapped, is_wanted)))
    return result


def _wrapping(name: str) -> dict[str, Callable[..., Vector]]:
    return {"iu": lambda w, x, y: _reported(w, *python.with_overflow(w, name, x, y))}


def _negative(w: Writer, x: Vector) -> Vector:
    return _reported(w, *python.with_overflow(w, "sub", w.scalars.constant(0, x.dtype), x))


def _divisor(w: Writer, y: Vector) -> Vector:
    w.require(w.scalars.compare("ne", y, 0).name)
    return y


def _float_division(name: str) -> Callable[..., Vector]:
    return lambda w, x, y: python.call_libm(w, name, x, _divisor(w, y))


_DIVISIONS: dict[np.ufunc, dict[str, Callable[..., Vector]]] = {
    np.floor_divide: {
        "iu": lambda w, x, y: python.floor_division(w, x, y)[0],
        "f": _float_division("floor_quotient"),
    },
    np.remainder: {
        "iu": lambda w, x, y: python.floor_division(w, x, y)[1],
        "f": _float_division("modulo"),
    },
}
_UFUNCS = by_kind(_DIVISIONS)
_OWN_OPERATORS: dict[np.ufunc, dict[str, Callable[..., Vector]]] = {
    np.add: _wrapping("add"),
    np.subtract: _wrapping("sub"),
    np.multiply: _wrapping("mul") | {"c": python.complex_product},
    np.negative: {"iu": _negative},
    np.power: {"f": python.real_power},
    np.absolute: {
        "i": lambda w, x: w.scalars.call("smax", x, _negative(w, x)),
        "c": lambda w, x: python.call_libm(w, "hypot", *w.scalars.parts(x)),
    },
}
_OPERATORS = _UFUNCS | by_kind(_OWN_OPERATORS)


def _compare_integers(w: Writer, relation: str, x: Number, y: Number) -> Number:
    """Compare exactly, as NumPy does, also where neither dtype holds the other's values."""
    bits = (
        128 if any(each.dtype.kind == "u" and each.dtype.itemsize == 8 for each in (x, y)) else 64
    )
    sign = "" if relation in ("eq", "ne") else "s"
    left, right = widened(w, x, bits), widened(w, y, bits)
    return Number(np.bool_, w.value(f"icmp {sign}{relation} i{bits} {left}, {right}"))


def _call_loop(w: Writer, routine: Routine, args: Sequence[Number], kind: type) -> Number:
    result, itemsize = python.in_cells(w, args), np.dtype(kind).itemsize
    if len(args) == 1 and _HAS_SCALAR_PATH:
        itemsize = 0
    words = routine.argument(w, len(args)), ("ptr", w.pack(0)), ("i64", itemsize)
    w.attempt("call_loop", ("ptr", "%run"), *words)
    return Number(kind, w.get(result, register_type(kind)))


def apply(
    w: Writer, ufunc: np.ufunc, args: Sequence[Number], sample: Any, is_operator: bool
) -> Number:
    """Apply a ufunc or its operator to numbers. The result is of the class of `sample`."""
    kind, w.has_scalars = type(sample), True
    if ufunc in RELATIONS and all(x.dtype.kind in "biu" for x in args):
        return _compare_integers(w, RELATIONS[ufunc], *args)
    *inputs, output = dtypes = resolved(ufunc, args)
    orders_complex = inputs[0].kind == "c" and RELATIONS.get(ufunc) in ("lt", "le", "gt", "ge")
    if output != np.dtype(kind) or orders_complex:
        raise UnsupportedError(f"{ufunc.__name__} has a rule of its own for these operands")
    # An operator leaves it to the ufunc if both operands have to be promoted.
    is_operator = is_operator and any(x.dtype == inputs[0] and not x.is_pythons for x in args)
    own = (_OPERATORS if is_operator else _UFUNCS).get((ufunc, inputs[0].kind))
    has_numpys = not all(x.is_pythons for x in args)
    args = [converted(w, x, dtype, has_numpys) for x, dtype in zip(args, inputs, strict=True)]
    passed = _PASSES_ON.get(ufunc, 0) if inputs[0].kind == "f" or ufunc is not np.divide else 0
    args[passed:] = [checked(w, x) for x in args[passed:]]
    if own and inputs[0] != HALF:
        result = own(w, *(x.register for x in args))
    elif is_inline(ufunc, inputs):
        result = ops.apply(w.scalars, ufunc, [x.register for x in args], output)
    elif ufunc is np.power and output.kind in "iu" and str(args[1].name) == "2":
        result = ops.apply(w.scalars, np.square, [args[0].register], output)
    else:
        routine = numpys_loop(w, ufunc, dtypes, Trait(0))
        return _call_loop(w, routine, [checked(w, x) for x in args], kind)
    may_be_error = traits(ufunc).signals or own or any(x.is_unchecked for x in args)
    return Number(kind, result.name, is_unchecked=bool(may_be_error) and output.kind in "fc")
