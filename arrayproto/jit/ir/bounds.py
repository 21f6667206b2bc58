"""The least and the greatest value that an integer node can have, as far as its recipe shows."""

import operator
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from arrayproto.jit.ir import layout
from arrayproto.jit.ir.nodes import Node, walk
from arrayproto.jit.ir.ops import CAST, INDEX, ROLL, SCALAR, VIEW, WHERE, DType, Op


class Bounds(NamedTuple):
    """Two integers, and all between them."""

    low: int
    high: int

    def is_within(self, other: "Bounds") -> bool:
        """Tell whether the other bounds allow all that these do."""
        return other.low <= self.low and self.high <= other.high


# What a kernel has found. It spares the next use of the same index another pass.
MEASURED: WeakKeyDictionary[Node, Bounds] = WeakKeyDictionary()


@cache
def of_dtype(dtype: DType) -> Bounds:
    """Return the bounds of all that an integer dtype can hold."""
    return Bounds(0, 1) if dtype.kind == "b" else Bounds(np.iinfo(dtype).min, np.iinfo(dtype).max)


def _at_corners(function: Callable[..., int], *args: Bounds) -> Bounds:
    values = [function(*corner) for corner in product(*args)]
    return Bounds(min(values), max(values))


def _quotient(x: Bounds, divisor: Bounds) -> Bounds | None:
    return _at_corners(operator.floordiv, x, divisor) if divisor.low > 0 else None


def _common_bits(*args: Bounds) -> Bounds | None:
    return min((Bounds(0, x.high) for x in args if x.low >= 0), default=None)


# These are least and greatest where each argument is at one of its bounds.
_MONOTONIC: dict[Op, Callable[..., int]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.negative: operator.neg,
    np.minimum: min,
    np.maximum: max,
}
_RULES: dict[Op, Callable[..., Bounds | None]] = {
    **{ufunc: partial(_at_corners, function) for ufunc, function in _MONOTONIC.items()},
    **dict.fromkeys([CAST, VIEW, ROLL], lambda x: x),
    WHERE: lambda _, x, y: Bounds(min(x.low, y.low), max(x.high, y.high)),
    np.floor_divide: _quotient,
    np.remainder: lambda _, divisor: Bounds(0, divisor.high - 1) if divisor.low > 0 else None,
    np.bitwise_and: _common_bits,
}


def _from_recipe(node: Node, known: dict[Node, Bounds]) -> Bounds | None:
    if node.is_data:  # The memory under a load may have been written since it was computed.
        return None
    if node.op is SCALAR:
        return Bounds(int(node.param), int(node.param))
    if node.op is INDEX:
        return Bounds(*layout.reach(node.shape, node.strides))
    if node in MEASURED or node.op not in _RULES or not all(arg in known for arg in node.args):
        return MEASURED.get(node)
    is_reinterpreted = node.op is VIEW and node.dtype != node.args[0].dtype
    if is_reinterpreted or node.dtype.kind == "b":
        return None
    return _RULES[node.op](*(known[arg] for arg in node.args))


def bounds_of(root: Node) -> Bounds:
    """Return bounds that hold for all the elements of an integer node."""
    known: dict[Node, Bounds] = {}
    for node in walk([root]):
        if node.dtype.kind in "biu":
            found, widest = _from_recipe(node, known), of_dtype(node.dtype)
            known[node] = found if found and found.is_within(widest) else widest  # Or it wraps.
    return known[root]
