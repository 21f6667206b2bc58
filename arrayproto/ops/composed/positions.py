"""Functions that compute, repeat or choose by positions."""

import math
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from arrayproto.common.trees import map_instances
from arrayproto.core.handle import Duck, Handle, view_of
from arrayproto.jit.ir.layout import Shape
from arrayproto.ops.arguments import Axis, Order, decline_if, on_device
from arrayproto.ops.composed.dry_runs import dry_run
from arrayproto.ops.register import composed, fused

_MOST_CHOICES = 16


def _indices_below(prototype: Handle, indices: ArrayLike, stop: int) -> Duck:
    indices = on_device(prototype, indices)
    decline_if(indices.dtype.kind not in "iu" or not indices.ndim)
    decline_if(not ((indices >= 0) & (indices < stop)).all())
    return indices.astype(np.intp, copy=False)


def _flat_strides(shape: Shape, order: object) -> list[int]:
    """Return the distance in a flat array between neighbours along each axis."""
    decline_if(type(shape) not in (tuple, list) or not all(type(n) is int and n > 0 for n in shape))
    decline_if(order not in ("C", "F") or not shape or math.prod(shape) >= 2**63)
    direction = 1 if order == "F" else -1
    return list(accumulate(shape[::direction][:-1], mul, initial=1))[::direction]


@composed(np.unravel_index)
def _unravel_index(
    prototype: Handle, /, indices: ArrayLike, shape: Shape, order: Order = "C"
) -> object:
    strides = _flat_strides(shape, order)
    flat = _indices_below(prototype, indices, math.prod(shape))
    return tuple(flat // stride % extent for stride, extent in zip(strides, shape, strict=True))


@composed(np.ravel_multi_index)
def _ravel_multi_index(
    prototype: Handle, /, multi_index: Any, dims: Shape, mode: str = "raise", order: Order = "C"
) -> object:
    strides = _flat_strides(dims, order)
    decline_if(mode != "raise" or len(multi_index) != len(dims))
    along = zip(multi_index, dims, strides, strict=True)
    return sum(_indices_below(prototype, index, extent) * stride for index, extent, stride in along)


@fused(np.choose, np.ndarray.choose)
def _choose(
    prototype: Handle, /, a: ArrayLike, choices: Any, *rest: object, **options: object
) -> object:
    decline_if(rest or options)
    is_stack = isinstance(choices, Handle) and view_of(choices).ndim > 1
    choices = list(choices) if is_stack and len(choices) <= _MOST_CHOICES else choices
    decline_if(type(choices) not in (list, tuple) or len(choices) > _MOST_CHOICES)
    index = _indices_below(prototype, a, len(choices))
    choices = [x if type(x) in (int, float, complex) else on_device(prototype, x) for x in choices]
    dtype = dry_run(np.choose, (0, choices), {}).dtype
    result = np.zeros(index.shape, dtype, like=index)
    for number, choice in enumerate(choices):
        result = np.where(index == number, choice, result)
    return result.astype(dtype, "C", copy=False)


@composed(np.repeat, np.ndarray.repeat)
def _repeat(prototype: Handle, /, a: ArrayLike, repeats: ArrayLike, axis: Axis = None) -> object:
    a = on_device(prototype, a)
    a, axis = (a.ravel(), 0) if axis is None or not a.ndim else (a, axis)
    counts = map_instances(np.asarray, repeats, Handle)
    return a.take(np.repeat(np.arange(a.shape[normalize_axis_index(axis, a.ndim)]), counts), axis)


@composed(np.place)
def _place(prototype: Duck, /, arr: Duck, mask: ArrayLike, vals: ArrayLike) -> None:
    mask, values = on_device(prototype, mask), on_device(prototype, vals).ravel()
    decline_if(arr is not prototype or mask.shape != arr.shape)
    decline_if(not np.can_cast(values.dtype, arr.dtype))
    mask = mask.astype(bool)
    arr[mask] = values[np.arange(np.count_nonzero(mask), like=prototype) % len(values)]
