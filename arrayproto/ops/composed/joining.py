"""Joining arrays: each part is computed straight into its place in a new one."""

from collections.abc import Sequence
from functools import partial, singledispatch
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import limits
from arrayproto.core.handle import Duck, Handle, backend_of
from arrayproto.core.registry import Function
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import DTYPES
from arrayproto.ops.arguments import Axis, as_duck, decline_if, on_device
from arrayproto.ops.composed.dry_runs import dry_run
from arrayproto.ops.composed.rebinding import run_rebound
from arrayproto.ops.register import composed, fused

_FEW_PARTS = 8


def _without_empty(arrays: Sequence[Any], axis: object) -> Sequence[object]:
    """Drop the empty parts, unless they could affect the result's dtype or cause an error."""
    if type(axis) is not int or not all(hasattr(x, "size") for x in arrays):
        return arrays
    kinds = {(x.ndim, x.shape[:axis], x.shape[axis:][1:], x.dtype) for x in arrays}
    return (len(kinds) == 1 and [x for x in arrays if x.size]) or arrays


@singledispatch
def joined(
    backend: object,
    prototype: Handle,
    parts: list[Duck],
    axis: int,
    shape: layout.Shape,
    model: NDArray[Any],
) -> Any:
    """Return parts joined with a kernel for each, in the dtype and memory order of `model`."""
    edges = accumulate((part.shape[axis] for part in parts), initial=0)
    result = prototype._allocated(shape, layout.dense_like(shape, model.strides), model.dtype)
    for part, (start, stop) in zip(parts, pairwise(edges), strict=True):
        as_duck(result)[(slice(None),) * axis + (slice(start, stop),)] = part
    return result


def concatenate(
    prototype: Handle, arrays: Sequence[object], /, axis: Axis = 0, *rest: object, **options: object
) -> Any:
    """Do as NumPy's function does."""
    decline_if(rest or options.get("out") is not None or type(arrays) not in (list, tuple))
    decline_if(any(type(part) in (int, float, complex) for part in arrays))
    parts = [on_device(prototype, array) for array in _without_empty(arrays, axis)]
    if axis is None:
        parts, axis = [part.ravel() for part in parts], 0
    model = dry_run(np.concatenate, (parts, axis), options)
    axis = int(axis) % model.ndim
    other_extents = {part.shape[:axis] + part.shape[axis + 1 :] for part in parts}
    decline_if(model.dtype not in DTYPES or len(other_extents) > 1)
    length = sum(part.shape[axis] for part in parts)
    shape = (*parts[0].shape[:axis], length, *parts[0].shape[axis + 1 :])
    return joined(backend_of(prototype), prototype, parts, axis, shape, model)


def _unless_fragmented(
    join: Function, prototype: Handle, arrays: Sequence[object], /, *args: object, **options: object
) -> object:
    """Decline many small parts, for which a kernel each would be slower than NumPy."""
    decline_if(type(arrays) not in (list, tuple))
    size = sum(getattr(part, "size", 1) for part in arrays)
    decline_if(len(arrays) > _FEW_PARTS and size < len(arrays) * limits.LAZY_SIZE)
    return join(prototype, arrays, *args, **options)


fused(np.concatenate)(partial(_unless_fragmented, concatenate))
for _function in (np.stack, np.vstack, np.hstack, np.dstack, np.column_stack):
    fused(_function)(partial(_unless_fragmented, partial(run_rebound, _function)))
    composed(_function)(partial(run_rebound, _function))  # a device may join many parts itself
