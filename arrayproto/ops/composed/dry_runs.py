"""Dry runs: NumPy runs a call on miniatures of the arrays.

That checks the arguments, and shows the dtype, the memory order and the Python type of each result.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common.errors import DeclinedError
from arrayproto.common.trees import map_instances
from arrayproto.core.handle import Handle, Options, view_of
from arrayproto.core.registry import Function
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import DType
from arrayproto.ops.arguments import declining
from arrayproto.runtime import views

_MINIATURE_EXTENT = 3


@lru_cache(maxsize=256, typed=True)
def _miniature_like(shape: layout.Shape, order: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    """Return values that most functions accept: a ramp from 0 to 1, or identity matrices."""
    strides = [stride * dtype.itemsize for stride in layout.dense_strides(shape, order)]
    miniature = np.ndarray(shape, dtype, np.empty(math.prod(shape), dtype), 0, strides)
    ramp = np.linspace(1, 0, miniature.size)[::-1]
    miniature[...] = np.eye(shape[-2], shape[-1]) if len(shape) > 1 else ramp.reshape(shape)
    miniature.flags.writeable = False
    return miniature


def _miniature(array: Handle) -> NDArray[Any]:
    data = view_of(array)
    shape = tuple([min(extent, _MINIATURE_EXTENT) for extent in data.shape])
    order = tuple(layout.stride_order(data.strides))
    if all(data.strides) or not data.size:
        return _miniature_like(shape, order, data.dtype)
    # An axis that is broadcast has no say in the order of most results.
    distinct = tuple([n if stride else 1 for n, stride in zip(shape, data.strides, strict=True)])
    return np.broadcast_to(_miniature_like(distinct, order, data.dtype), shape)


def dry_run(function: Function, args: Iterable[object], options: Options) -> Any:
    """Return NumPy's result for a call on miniatures, or decline if NumPy raises an error."""
    args, options = map_instances(_miniature, (args, options), Handle)
    with declining(Exception), np.errstate(all="ignore"):
        model = function(*args, **options)
    parts = model if isinstance(model, tuple | list) else [model]
    if any(type(part) is np.ndarray and not views.is_writeable(part) for part in parts):
        raise DeclinedError  # the call returns a view, and only the fallback can keep it one
    return model
