"""Functions that compute, repeat or choose by positions."""

import math
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from arrayproto.common.errors import DeclinedError
from arrayproto.common.trees import map_instances
from arrayproto.core.handle import Handle
from arrayproto.ops.arguments import on_device
from arrayproto.ops.composed.dry_runs import dry_run
from arrayproto.ops.register import composed, fused

_MOST_CHOICES = 16


def _indices_below(prototype: Any, indices: Any, stop: int) -> Any:
    indices = on_device(prototype, indices)
    if indices.dtype.kind not in "iu" or not indices.ndim:
        raise DeclinedError
    if not ((indices >= 0) & (indices < stop)).all():
        raise DeclinedError
    return indices.astype(np.intp, copy=False)


def _steps(shape: Any, order: Any) -> list[int]:
    """Return the distance in a flat array between neighbours along each axis."""
    if type(shape) not in (tuple, list) or not all(type(n) is int and n > 0 for n in shape):
        raise DeclinedError
    if order not in ("C", "F") or not shape or math.prod(shape) >= 2**63:
        raise DeclinedError
    way = 1 if order == "F" else -1
    return list(accumulate(shape[::way][:-1], mul, initial=1))[::way]


@composed(np.unravel_index)
def _unravel_index(prototype: Any, /, indices: Any, shape: Any, order: Any = "C") -> Any:
    steps = _steps(shape, order)
    flat = _indices_below(prototype, indices, math.prod(shape))
    return tuple(flat // step % extent for step, extent in zip(steps, shape, strict=True))


@composed(np.ravel_multi_index)
def _ravel_multi_index(
    prototype: Any, /, multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C"
) -> Any:
    steps = _steps(dims, order)
    if mode != "raise" or len(multi_index) != len(dims):
        raise DeclinedError
    along = zip(multi_index, dims, steps, strict=True)
    return sum(_indices_below(prototype, index, extent) * step for index, extent, step in along)


@fused(np.choose, np.ndarray.choose)
def _choose(prototype: Any, /, a: Any, choices: Any, *rest: Any, **options: Any) -> Any:
    if rest or options or type(choices) not in (list, tuple) or len(choices) > _MOST_CHOICES:
        raise DeclinedError
    index = _indices_below(prototype, a, len(choices))
    choices = [x if type(x) in (int, float, complex) else on_device(prototype, x) for x in choices]
    dtype = dry_run(np.choose, (0, choices), {}).dtype
    result = np.zeros(index.shape, dtype, like=index)
    for number, choice in enumerate(choices):
        result = np.where(index == number, choice, result)
    return result.astype(dtype, "C", copy=False)


@composed(np.repeat, np.ndarray.repeat)
def _repeat(prototype: Any, /, a: Any, repeats: Any, axis: Any = None) -> Any:
    a = on_device(prototype, a)
    a, axis = (a.ravel(), 0) if axis is None or not a.ndim else (a, axis)
    axis = normalize_axis_index(axis, a.ndim)
    if type(repeats) is not int or repeats < 1:
        return a.take(
            np.repeat(np.arange(a.shape[axis]), map_instances(np.asarray, repeats, Handle)), axis
        )
    before, after = a.shape[: axis + 1], a.shape[axis + 1 :]
    spread = np.broadcast_to(np.expand_dims(a, axis + 1), (*before, repeats, *after))
    result: Any = spread.copy().reshape(*before[:-1], before[-1] * repeats, *after)
    result._clear_base()
    return result


@composed(np.place)
def _place(prototype: Any, /, arr: Any, mask: Any, vals: Any) -> None:
    mask, values = on_device(prototype, mask), on_device(prototype, vals).ravel()
    if arr is not prototype or mask.shape != arr.shape or not np.can_cast(values.dtype, arr.dtype):
        raise DeclinedError
    mask = mask.astype(bool)
    arr[mask] = values[np.arange(np.count_nonzero(mask), like=prototype) % len(values)]
