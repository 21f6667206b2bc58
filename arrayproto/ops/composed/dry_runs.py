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

# A miniature's shape, that without its repeats, its order in memory, and its dtype. The last is the
# dtype's code, since `long` and `longlong` are equal but have their own scalars.
_Layout = tuple[layout.Shape, layout.Shape, tuple[int, ...], DType, str]


@lru_cache(maxsize=256, typed=True)
def _miniature_like(shape: layout.Shape, order: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    """Return values that most functions accept: a ramp from 0 to 1, or identity matrices."""
    strides = [stride * dtype.itemsize for stride in layout.dense_strides(shape, order)]
    miniature = np.ndarray(shape, dtype, np.empty(math.prod(shape), dtype), 0, strides)
    ramp = np.linspace(1, 0, miniature.size)[::-1]
    miniature[...] = np.eye(shape[-2], shape[-1]) if len(shape) > 1 else ramp.reshape(shape)
    miniature.flags.writeable = False
    return miniature


def _layout_of(array: Handle) -> _Layout:
    data = view_of(array)
    shape = tuple([min(extent, _MINIATURE_EXTENT) for extent in data.shape])
    # An axis that is broadcast has no say in the order of most results.
    along = zip(shape, data.strides, strict=True)
    distinct = tuple([n if stride or not data.size else 1 for n, stride in along])
    return shape, distinct, tuple(layout.stride_order(data.strides)), data.dtype, data.dtype.char


def _laid_out(
    shape: layout.Shape, distinct: layout.Shape, order: tuple[int, ...], dtype: DType, code: str
) -> NDArray[Any]:
    miniature = _miniature_like(distinct, order, dtype)
    return miniature if distinct == shape else np.broadcast_to(miniature, shape)


def _miniature(array: Handle) -> NDArray[Any]:
    return _laid_out(*_layout_of(array))


def dry_run(function: Function, args: Iterable[object], options: Options) -> Any:
    """Return NumPy's result for a call on miniatures, or decline if NumPy raises an error."""
    args = tuple(args)
    if not options and all(isinstance(arg, Handle) for arg in args):
        return _kept_dry_run(function, *[_layout_of(arg) for arg in args])  # type: ignore[arg-type]
    return _dry_run(function, *map_instances(_miniature, (args, options), Handle))


@lru_cache(maxsize=256)
def _kept_dry_run(function: Function, *layouts: _Layout) -> Any:
    return _dry_run(function, [_laid_out(*each) for each in layouts], {})


def _dry_run(function: Function, args: Iterable[object], options: Options) -> Any:
    with declining(Exception), np.errstate(all="ignore"):
        model = function(*args, **options)
    parts = model if isinstance(model, tuple | list) else [model]
    if any(type(part) is np.ndarray and not views.is_writeable(part) for part in parts):
        raise DeclinedError  # the call returns a view, and only the fallback can keep it one
    return model
