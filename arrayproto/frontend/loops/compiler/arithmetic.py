"""Operators and ufuncs, by the rules of Python, of NumPy's scalars or of its arrays."""

import ast
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops.compiler import arrays, numpy_scalars, python_numbers
from arrayproto.frontend.loops.compiler.conversions import checked
from arrayproto.frontend.loops.compiler.python_numbers import dry_run, sample_of
from arrayproto.frontend.loops.compiler.values import Lazy, Number, Operand, Value, View, describe
from arrayproto.frontend.loops.compiler.writer import Writer
from arrayproto.frontend.loops.types import PYTHON_NUMBERS
from arrayproto.jit.ir.ops import SPECIAL_EXPONENTS


class Operator(NamedTuple):
    """An operator, as Python's function and as NumPy's."""

    function: Callable[..., Any]
    ufunc: np.ufunc


OPERATORS: dict[type, Operator] = {
    syntax: Operator(getattr(operator, name), ufunc)
    for syntax, name, ufunc in [
        (ast.Add, "add", np.add),
        (ast.Sub, "sub", np.subtract),
        (ast.Mult, "mul", np.multiply),
        (ast.Div, "truediv", np.divide),
        (ast.FloorDiv, "floordiv", np.floor_divide),
        (ast.Mod, "mod", np.remainder),
        (ast.Pow, "pow", np.power),
        (ast.LShift, "lshift", np.left_shift),
        (ast.RShift, "rshift", np.right_shift),
        (ast.BitAnd, "and_", np.bitwise_and),
        (ast.BitOr, "or_", np.bitwise_or),
        (ast.BitXor, "xor", np.bitwise_xor),
        (ast.USub, "neg", np.negative),
        (ast.UAdd, "pos", np.positive),
        (ast.Invert, "invert", np.invert),
        (ast.Eq, "eq", np.equal),
        (ast.NotEq, "ne", np.not_equal),
        (ast.Lt, "lt", np.less),
        (ast.LtE, "le", np.less_equal),
        (ast.Gt, "gt", np.greater),
        (ast.GtE, "ge", np.greater_equal),
    ]
}
ABSOLUTE, DIVIDE = Operator(abs, np.absolute), OPERATORS[ast.Div]

# An array's `**` is another ufunc for these exponents, given the kinds of dtype that it has.
_SPECIAL_POWERS = {
    (int, 2): ("iufc", np.square),
    (float, 2): ("f", np.square),
    (int, -1): ("fc", np.reciprocal),
    (float, 0.5): ("fc", np.sqrt),
}


# Older versions have shortcuts for more exponents and all their types, with other dtypes and bits.
_HAS_MORE_SHORTCUTS = (np.ones(1, np.float32) ** np.float64(0)).dtype == np.float32
_OLDER_EXPONENTS = SPECIAL_EXPONENTS if _HAS_MORE_SHORTCUTS else ()


def operands(args: Sequence[Value], name: str) -> Sequence[Operand]:
    """Return values that have to be numbers or arrays."""
    for x in args:
        if not isinstance(x, Number | View | Lazy):
            raise UnsupportedError(f"{name} is applied to {describe(x)}")
    return args  # type: ignore[return-value]


def _power(w: Writer, base: Operand, exponent: Number, out: View | None) -> Value:
    kinds, ufunc = _SPECIAL_POWERS.get((exponent.kind, exponent.literal), ("", np.power))
    if base.dtype.kind in kinds:
        return arrays.apply(w, ufunc, [base], out)
    is_unknown = exponent.literal is None and exponent.dtype.kind != "c"
    has_shortcut = base.dtype.kind == "b" or exponent.literal in _OLDER_EXPONENTS
    if has_shortcut or (base.dtype.kind == "c" and exponent.literal is None):
        raise UnsupportedError("the result of this power depends on the exponent's value")
    may_be_root = base.dtype.kind == exponent.dtype.kind == "f"
    for special in (_OLDER_EXPONENTS or [0.5] * may_be_root) if is_unknown else ():
        w.require(w.scalars.compare("ne", python_numbers.as_double(w, exponent), special).name)
    return arrays.apply(w, np.power, [base, exponent], out)


def operate(w: Writer, op: Operator, given: Sequence[Value], out: View | None = None) -> Value:
    """Apply an operator. With `out`, its result has to be one that such an array can take."""
    args = operands(given, op.ufunc.__name__)
    numbers = [x for x in args if isinstance(x, Number)]
    if len(numbers) < len(args):
        if op.ufunc is np.power and isinstance(args[1], Number):
            return _power(w, args[0], args[1], out)
        return arrays.apply(w, op.ufunc, args, out)
    if op.ufunc is np.invert and args[0].kind is bool:
        raise UnsupportedError("a bool is inverted")
    exponent = numbers[-1].literal if op.ufunc in (np.power, np.left_shift) else None
    if type(exponent) is int and exponent > 1024:
        raise UnsupportedError("an integer may not fit in 64 bits")
    sample = dry_run(op.function, *map(sample_of, numbers))
    if type(sample) not in PYTHON_NUMBERS:
        return numpy_scalars.apply(w, op.ufunc, numbers, sample, is_operator=True)
    # Python's `complex` takes a `float64` for the float that it also is.
    as_pythons = [
        checked(w, x)._replace(kind=type(x.kind(0).item()) if not x.is_pythons else x.kind)
        for x in numbers
    ]
    return python_numbers.operate(w, op.function, as_pythons, sample)


def call_ufunc(w: Writer, ufunc: np.ufunc, given: Sequence[Value], out: View | None = None) -> Any:
    """Call a ufunc."""
    args = operands(given, ufunc.__name__)
    numbers = [x for x in args if isinstance(x, Number)]
    if len(numbers) < len(args):
        return arrays.apply(w, ufunc, args, out)
    numpy_scalars.resolved(ufunc, numbers)
    sample = dry_run(ufunc, *map(sample_of, numbers))
    return numpy_scalars.apply(w, ufunc, numbers, sample, is_operator=False)
