"""NumPy rehearses a call on miniatures of the arrays.

That checks the arguments, and shows the dtype, the memory order and the Python type of each result.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto import views
from arrayproto.backends.cuda.runtime import cupy
from arrayproto.cupy_library import bridge
from arrayproto.cupy_library.calls import DeclinedError, with_arrays
from arrayproto.functions.recording import Recording
from arrayproto.functions.rules import Function, records
from arrayproto.handle import Handle
from arrayproto.ir import layout
from arrayproto.ir.ops import DTYPES, DType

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
    data = array._data
    shape = tuple([min(extent, _MINIATURE_EXTENT) for extent in data.shape])
    return _miniature_like(shape, tuple(layout.stride_order(data.strides)), data.dtype)


def rehearse(function: Function, args: Any, options: dict[str, Any]) -> Any:
    """Return what NumPy makes of a call on miniatures."""
    args, options = with_arrays(_miniature, (args, options))
    try:
        with np.errstate(all="ignore"):
            model = function(*args, **options)
    except Exception:
        raise DeclinedError from None
    parts = model if isinstance(model, tuple | list) else [model]
    if any(type(part) is np.ndarray and not views.is_writeable(part) for part in parts):
        raise DeclinedError  # it is a view of a miniature, and only the fallback keeps those
    return model


def conformed(like: Any, result: Any, model: Any, taken: list[Any]) -> Any:
    """Return CuPy's result as ours, in the form of NumPy's `model`.

    `taken` lists the allocations that are in use by other arrays, and gains those of the result.
    """
    if isinstance(model, tuple | list):
        if not isinstance(result, tuple | list) or len(result) != len(model):
            raise DeclinedError
        parts = [conformed(like, *pair, taken) for pair in zip(result, model, strict=True)]
        return getattr(model, "_make", type(model))(parts)
    is_cupys = isinstance(result, cupy().ndarray)
    array = bridge.from_cupy(like, result) if is_cupys else like._adopted(np.asarray(result))
    if array.ndim != np.ndim(model) or np.asarray(model).dtype not in DTYPES:
        raise DeclinedError
    if type(model) is not np.ndarray:
        return type(model)(array[()])
    if not array.size:
        return like._sibling(np.empty(array.shape, model.dtype), None)
    strides = layout.dense_strides(array.shape, layout.stride_order(model.strides))
    ours = views.element_strides(array._data) or ()
    if is_cupys:
        is_alone = not any(result.data.mem is other for other in taken)
        taken.append(result.data.mem)
        moving = [axis for axis, extent in enumerate(array.shape) if extent > 1]
        is_in_order = all(ours[axis] == strides[axis] for axis in moving)
        if is_alone and is_in_order and array.dtype == model.dtype:
            return array
    return _laid_out(array, strides, model.dtype)


@records
def _laid_out(array: Handle, strides: layout.Strides, dtype: DType) -> Any:
    """Return a copy of an array with the given strides and dtype."""
    recording = Recording(array, array._data.size)
    copy = recording.array(recording.copy(recording.node(array), array._data.shape, strides, dtype))
    copy._settled()  # the original may be memory that another storage writes
    return copy
