"""Copies, casts, and new arrays shaped like another."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from arrayproto.core.fallback import HostCall
from arrayproto.core.handle import Handle, view_of
from arrayproto.core.recording import Recording, is_worth_recording, records
from arrayproto.core.registry import Function
from arrayproto.jit.ir import layout, nodes
from arrayproto.jit.ir.ops import DTYPES, DType
from arrayproto.ops.arguments import Order, is_recordable
from arrayproto.ops.register import rule


def strides_like(array: NDArray[Any], order: object) -> layout.Strides | None:
    """Return the strides of ``np.empty_like(array, order=order)``, or None for an unusual order."""
    if not isinstance(order, str) or order not in ("K", "A", "C", "F"):
        return None
    flags, axes = array.flags, list(range(array.ndim))
    if order == "F" or (order in "KA" and flags.f_contiguous and not flags.c_contiguous):
        axes.reverse()
    elif order == "K" and not flags.c_contiguous:
        axes = layout.stride_order(array.strides)
    return layout.dense_strides(array.shape, axes)


@records
def copy_of(a: object, order: object, dtype: DType | None = None) -> Any:
    """Record a copy of an array, or return NotImplemented."""
    if not is_recordable(a):
        return NotImplemented
    data = view_of(a)
    strides = strides_like(data, order)
    if strides is None:
        return NotImplemented
    recording = Recording(a, data.size)
    dtype = data.dtype if dtype is None else dtype
    return recording.array(recording.copy(recording.node(a), data.shape, strides, dtype))


@rule(np.copy)
def _copy(prototype: Handle, /, a: ArrayLike, order: Order = "K", subok: bool = False) -> object:
    return copy_of(a, order)


@rule(np.ndarray.copy)
def _copy_method(prototype: Handle, /, a: ArrayLike, order: Order = "C") -> object:
    return copy_of(a, order)


@rule(np.ndarray.astype)
def _astype_method(
    prototype: Handle,
    /,
    a: Handle,
    dtype: DTypeLike,
    order: Order = "K",
    casting: str = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> object:
    data, dtype = view_of(a), np.dtype(dtype)
    if casting != "unsafe" or type(copy) is not bool:
        return NotImplemented
    if not copy and dtype == data.dtype:
        if order not in ("C", "F"):
            return a if order == "K" else NotImplemented
        if data.flags[order]:
            return a
    return copy_of(a, order, dtype)


@rule(np.astype)
def _astype(
    prototype: Handle, x: Handle, dtype: DTypeLike, /, *, copy: bool = True, **options: object
) -> object:
    return NotImplemented if options else _astype_method(prototype, x, dtype, copy=copy)


def _register_like(function: Function, value_count: int = 0) -> None:
    """Register a function of a prototype, `value_count` fill values, a dtype and an order."""

    @rule(function)
    def create(prototype: Handle, /, *args: Any, **options: Any) -> object:
        if not args or args[0] is not prototype:
            return NotImplemented
        data, values, rest = view_of(prototype), args[1 : 1 + value_count], args[1 + value_count :]
        named = dict(zip(("dtype", "order", "subok", "shape"), rest, strict=False)) | options
        strides = strides_like(data, named.get("order", "K"))
        is_simple = named.keys() <= {"dtype", "order"} and not any(map(np.ndim, values))
        if is_simple and strides is not None and is_worth_recording(prototype, data.shape, ()):
            sample = function(np.empty((), data.dtype), *args[1:], **options)
            if type(sample) is np.ndarray and sample.dtype in DTYPES and not sample.ndim:
                if function is np.empty_like:
                    return prototype._allocated(data.shape, strides, sample.dtype)
                return filled(prototype, sample, data.shape, strides)
        call = HostCall(prototype, function)
        return call.run(function, [data, *args[1:]], options, Handle._read)


@records
def filled(
    prototype: Handle, sample: NDArray[Any], shape: layout.Shape, strides: layout.Strides
) -> object:
    """Record an array whose every element is that of a sample with no axes."""
    value = nodes.scalar(sample[()], sample.dtype)
    return Recording(prototype, 0).array(nodes.copy(value, shape, strides, sample.dtype))


_register_like(np.empty_like)
_register_like(np.zeros_like)
_register_like(np.ones_like)
_register_like(np.full_like, value_count=1)
