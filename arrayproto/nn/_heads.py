"""Dividing features among the heads of attention, and joining them again.

Each makes a copy in C's order, so that a stack of heads is evenly spaced in both passes. `order`
takes an input's first two axes, its heads and their features to (batch, head, position, feature).
"""

from typing import Any

import numpy as np

from arrayproto.core.handle import Duck
from arrayproto.jit.ir.layout import Shape
from arrayproto.nn._operations import differentiable


def _in_input_order(heads: Duck, order: Shape) -> Duck:
    return heads.transpose(tuple(map(order.index, range(len(order)))))


@differentiable(x=lambda g, order: joined(g, order))
def split(x: Duck, count: int, order: Shape) -> Duck:
    """Return the features of a projection as some heads."""
    return x.reshape(*x.shape[:2], count, -1).transpose(order).copy("C")


@differentiable(heads=lambda g, shape, order: split(g, shape[1], order))
def joined(heads: Duck, order: Shape) -> Duck:
    """Undo `split`."""
    whole = _in_input_order(heads, order).copy("C")
    return whole.reshape(*whole.shape[:2], -1)


def _of_thirds(g: list[Any], shape: Shape, count: int, order: Shape) -> Duck:
    given = next(each for each in g if each is not None)
    total = np.empty((*shape[:2], len(g), count, given.shape[3]), given.dtype, like=given)
    for number, each in enumerate(g):
        total[:, :, number] = 0 if each is None else _in_input_order(each, order)
    return total.reshape(shape)


@differentiable(x=_of_thirds)
def split_thirds(x: Duck, count: int, order: Shape) -> tuple[Duck, ...]:
    """Do as `split` does for the queries, keys and values that one projection has side by side."""
    axes = [axis + (axis > 1) for axis in order]
    return tuple(x.reshape(*x.shape[:2], 3, count, -1).transpose(2, *axes).copy("C"))
