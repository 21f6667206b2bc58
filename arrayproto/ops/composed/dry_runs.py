"""NumPy rehearses a call on miniatures of the arrays.

That checks the arguments, and shows the dtype, the memory order and the Python type of each result.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common.errors import DeclinedError
from arrayproto.common.trees import map_instances
from arrayproto.core.handle import Handle, view_of
from arrayproto.core.registry import Function
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import DType
from arrayproto.runtime import views

_MINIATURE_EXTENT = 3


@lru_cache(maxsize=256)
def _miniature_like(shape: layout.Shape, order: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    """Return values that few functions object to: rising from 0 to 1, or identity matrices."""
    strides = [stride * dtype.itemsize for stride in layout.dense_strides(shape, order)]
    miniature = np.ndarray(shape, dtype, np.empty(math.prod(shape), dtype), 0, strides)
    ramp = np.linspace(1, 0, miniature.size)[::-1]
    miniature[...] = np.eye(shape[-2], shape[-1]) if len(shape) > 1 else ramp.reshape(shape)
    miniature.flags.writeable = False
    return miniature


def _miniature(array: Handle) -> NDArray[Any]:
    data = view_of(array)
    shape = tuple([min(extent, _MINIATURE_EXTENT) for extent in data.shape])
    return _miniature_like(shape, tuple(layout.stride_order(data.strides)), data.dtype)


def dry_run(function: Function, args: Any, options: dict[str, Any]) -> Any:
    """Return what NumPy makes of a call on miniatures."""
    args, options = map_instances(_miniature, (args, options), Handle)
    try:
        with np.errstate(all="ignore"):
            model = function(*args, **options)
    except Exception:
        raise DeclinedError from None
    parts = model if isinstance(model, tuple | list) else [model]
    if any(type(part) is np.ndarray and not views.is_writeable(part) for part in parts):
        raise DeclinedError  # it is a view of a miniature, and only the fallback keeps those
    return model
