"""New arrays in C's order: empty ones, and those with the numbers in a list."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops.compiler import arrays
from arrayproto.frontend.loops.compiler import values as v
from arrayproto.frontend.loops.compiler.values import Items, Number, Value, View
from arrayproto.frontend.loops.compiler.writer import Writer
from arrayproto.jit.render.cpu.language import Integer


def new_empty(w: Writer, kind: type, shape: Sequence[Integer], flags: Integer = 0) -> View:
    """Return a new array in C's order."""
    if not shape:
        raise UnsupportedError("an array has no axes")
    result = arrays.blank(kind, v.steps_in_c_order(len(shape)), flags)._replace(shape=tuple(shape))
    made = arrays.call_on(w, "new_empty", [result], after=[("i64", 0)])
    return made._replace(shape=tuple(shape))


def leaves_of(items: Value) -> tuple[tuple[int, ...], list[Number]]:
    """Return the shape of nested lists of numbers, and those numbers."""
    if isinstance(items, Number):
        return (), [items]
    if not isinstance(items, Items) or items.kind not in (list, tuple) or not items.items:
        raise UnsupportedError(f"an array is made from {v.describe(items)}")
    shapes, leaves = zip(*map(leaves_of, items.items), strict=True)
    if len(set(shapes)) > 1:
        raise UnsupportedError("an array is made from lists of several lengths")
    return (len(shapes), *shapes[0]), [x for some in leaves for x in some]


def from_items(w: Writer, items: Value, dtype: np.dtype[Any], flags: Integer = 0) -> View:
    """Return a new array with the numbers in nested lists."""
    shape, leaves = leaves_of(items)
    numbers: Any = [arrays.as_dtype(w, x._replace(literal=None), dtype) for x in leaves]
    result = new_empty(w, dtype.type, shape, flags)
    for position, x in enumerate(numbers):
        w.scalars.store(w.offset(result.data, position, dtype.itemsize), x.register)
    return result
