"""All that an expression can do."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_MOST_BITS = 1024  # A Python integer with more bits exceeds every float.

CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}


def _bounded(function: Callable[[Any, Any], Any], bits: Callable[[int, int], float]) -> Any:
    """Return an operator that refuses to spend hours on Python's integers, as for ``9**9**9``."""

    def apply(a: Any, b: Any) -> Any:
        if isinstance(a, int) and isinstance(b, int) and a and bits(abs(a), b) > _MOST_BITS:
            raise OverflowError(f"an integer would have more than {_MOST_BITS} bits")
        return function(a, b)

    return apply


def _invert(value: Any) -> Any:
    """Return ``~value``, which for a bool is its opposite as in NumPy, and not Python's -2."""
    return not value if isinstance(value, bool) else ~value


OPERATORS: dict[type, Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.MatMult: operator.matmul},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor},
    **{ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: _invert},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Eq: operator.eq},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge, ast.NotEq: operator.ne},
    ast.Mult: _bounded(operator.mul, lambda a, b: a.bit_length() + b.bit_length() - 1),
    ast.Pow: _bounded(operator.pow, lambda a, b: (a.bit_length() - 1) * b),
    ast.LShift: _bounded(operator.lshift, lambda a, b: a.bit_length() + b),
    ast.RShift: operator.rshift,
}


class Function(NamedTuple):
    """One of NumPy's, with the number of its operands, and the options that may follow them."""

    call: Callable[..., Any]
    operands: int
    options: tuple[str, ...] = ()


FUNCTIONS = {
    **{
        name: Function(ufunc, ufunc.nin)
        for name, ufunc in vars(np).items()
        if isinstance(ufunc, np.ufunc) and ufunc.nout == 1
    },
    **{
        name: Function(getattr(np, name), 1, ("axis", "keepdims"))
        for name in "sum prod mean var std min max any all argmin argmax".split()
    },
    **{name: Function(getattr(np, name), 1) for name in ("real", "imag", "round")},
    **{name: Function(getattr(np, name), 3) for name in ("where", "clip")},
}

# What to write instead of some of Python's syntax.
ADVICE: dict[type, str] = {
    ast.BoolOp: "use & and | for 'and' and 'or', as in (a > 0) & (b > 0)",
    ast.UnaryOp: "use ~ for 'not'",
    ast.Compare: "compare two values at a time by <, <=, ==, !=, >= or >, as in (a < b) & (b < c)",
    ast.IfExp: "use where(condition, a, b) for 'if'",
    ast.Subscript: "indexing is not allowed; pass the slice in as a variable",
    ast.Attribute: "attributes and methods are not allowed; use a variable or a call, as in sum(a)",
    ast.Constant: "the only literals are numbers",
}
