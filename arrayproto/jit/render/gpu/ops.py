"""Tables of ufuncs as expressions, and the rows that read the same in every GPU language.

``{0}`` and ``{1}`` are the arguments. Each language's library defines the functions.
"""

import sys
from collections.abc import Sequence

import numpy as np

from arrayproto.jit.ir.ops import DType, is_numpys

# Names of ufuncs, the kinds of dtype that the row serves, and an expression or one for each output.
TableRow = tuple[str, str, str | tuple[str, ...]]

# The kinds of int64 with uint64, either way round.
_MIXED = {"iu": "m", "ui": "w"}
_NOT_BY_WIDENING = np.nextafter, np.spacing

COMPARISONS = {
    **{"less": "<", "less_equal": "<=", "equal": "=="},
    **{"greater": ">", "greater_equal": ">=", "not_equal": "!="},
}

_COMMON_ROWS: list[TableRow] = [
    *((name, "m", f"compare({{0}}, {{1}}) {sign} 0") for name, sign in COMPARISONS.items()),
    *((name, "w", f"0 {sign} compare({{1}}, {{0}})") for name, sign in COMPARISONS.items()),
    ("positive", "iufc", "{0}"),
    ("conjugate", "biuf", "{0}"),
    ("floor ceil trunc", "biu", "{0}"),
    ("add maximum fmax", "b", "{0} | {1}"),
    ("multiply minimum fmin", "b", "{0} & {1}"),
    ("invert", "b", "!{0}"),
    ("absolute", "b", "{0}"),
    ("isnan isinf", "biu", "false"),
    ("isfinite", "biu", "true"),
    ("bitwise_and", "biu", "{0} & {1}"),
    ("bitwise_or", "biu", "{0} | {1}"),
    ("invert", "iu", "~{0}"),
    ("absolute", "iu", "magnitude({0})"),
    ("reciprocal", "i", "integer_reciprocal({0})"),
    ("reciprocal", "u", "{0} == 1"),
    ("floor_divide", "iu", "integer_quotient({0}, {1})"),
    ("remainder", "iu", "integer_rest({0}, {1})"),
    ("divmod", "iu", ("integer_quotient({0}, {1})", "integer_rest({0}, {1})")),
    ("fmod", "iu", "truncated_rest({0}, {1})"),
    ("power", "iu", "integer_power({0}, {1})"),
    ("divmod", "f", ("float_quotient({0}, {1})", "float_rest({0}, {1})")),
    ("not_equal", "c", "!complex_equal({0}, {1})"),
    ("greater", "c", "complex_less({1}, {0})"),
    ("greater_equal", "c", "complex_less_equal({1}, {0})"),
    ("square", "c", "complex_multiply({0}, {0})"),
]


class Expressions:
    """A language's own rows together with the common ones."""

    def __init__(self, rows: list[TableRow]) -> None:
        self._texts = {
            (name, kind): text
            for names, kinds, text in _COMMON_ROWS + rows
            for name in names.split()
            for kind in kinds
        }

    def __call__(self, ufunc: np.ufunc, inputs: Sequence[DType], output: int = 0) -> str | None:
        """Return the expression for one output of a ufunc's loop, or None if there is none."""
        name, kinds = ufunc.__name__, "".join(dtype.kind for dtype in inputs)
        if getattr(sys.modules.get("scipy.special"), name, None) is ufunc:
            name = f"special.{name}"
        elif not is_numpys(ufunc) or (ufunc in _NOT_BY_WIDENING and inputs[0] == np.half):
            return None
        text = self._texts.get((name, _MIXED.get(kinds, kinds[0])))
        return text[output] if isinstance(text, tuple) else text
