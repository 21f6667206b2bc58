"""Joining arrays: each part is computed straight into its place in a new one."""

from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from arrayproto.common import limits
from arrayproto.common.errors import DeclinedError
from arrayproto.core.registry import Function
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import DTYPES
from arrayproto.ops.arguments import on_device
from arrayproto.ops.composed.dry_runs import dry_run
from arrayproto.ops.composed.rebinding import run_rebound
from arrayproto.ops.register import composed, fused

_FEW_PARTS = 8


def _without_empty(arrays: Any, axis: Any) -> Any:
    """Drop the parts that add nothing: no elements, no wider dtype, and no mismatch of shapes."""
    if type(axis) is not int or not all(hasattr(x, "size") for x in arrays):
        return arrays
    kinds = {(x.ndim, x.shape[:axis], x.shape[axis:][1:], x.dtype) for x in arrays}
    return (len(kinds) == 1 and [x for x in arrays if x.size]) or arrays


def concatenate(prototype: Any, arrays: Any, /, axis: Any = 0, *rest: Any, **options: Any) -> Any:
    """Do as NumPy's function does, with a kernel for each part."""
    if rest or options.get("out") is not None or type(arrays) not in (list, tuple):
        raise DeclinedError
    if any(type(part) in (int, float, complex) for part in arrays):
        raise DeclinedError
    parts = [on_device(prototype, array) for array in _without_empty(arrays, axis)]
    if axis is None:
        parts, axis = [part.ravel() for part in parts], 0
    model = dry_run(np.concatenate, (parts, axis), options)
    axis = int(axis) % model.ndim
    if (
        model.dtype not in DTYPES
        or len({part.shape[:axis] + part.shape[axis + 1 :] for part in parts}) > 1
    ):
        raise DeclinedError
    edges = list(accumulate((part.shape[axis] for part in parts), initial=0))
    shape = (*parts[0].shape[:axis], edges[-1], *parts[0].shape[axis + 1 :])
    result = prototype._allocated(shape, layout.dense_like(shape, model.strides), model.dtype)
    for part, (start, stop) in zip(parts, pairwise(edges), strict=True):
        result[(slice(None),) * axis + (slice(start, stop),)] = part
    return result


def _if_it_pays(join: Function, prototype: Any, arrays: Any, /, *args: Any, **options: Any) -> Any:
    if type(arrays) not in (list, tuple):
        raise DeclinedError
    size = sum(getattr(part, "size", 1) for part in arrays)
    if len(arrays) > _FEW_PARTS and size < len(arrays) * limits.LAZY_SIZE:
        raise DeclinedError
    return join(prototype, arrays, *args, **options)


fused(np.concatenate)(partial(_if_it_pays, concatenate))
for _function in (np.stack, np.vstack, np.hstack, np.dstack, np.column_stack):
    fused(_function)(partial(_if_it_pays, partial(run_rebound, _function)))
    composed(_function)(partial(run_rebound, _function))  # a device's own way to join many
