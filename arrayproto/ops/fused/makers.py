"""Array creation and conversion functions, which NumPy dispatches to us only for ``like=``.

A large array that follows a formula is pending, so it takes no memory until it is needed.
"""

import math
import operator
from functools import reduce
from types import NoneType
from typing import Any

import numpy as np

from arrayproto.common.settings import setting
from arrayproto.core.handle import Duck, Handle, backend_of, view_of
from arrayproto.core.recording import Recording, is_worth_recording, own, records
from arrayproto.core.registry import Function
from arrayproto.jit.ir import layout, nodes
from arrayproto.jit.ir.ops import BOOL, DOUBLE, DTYPES, INT64, DType
from arrayproto.ops.arguments import DTypeArg, Order, as_handle
from arrayproto.ops.fused.creation import filled
from arrayproto.ops.register import rule


def _large_shape(prototype: Handle, shape: Any) -> layout.Shape | None:
    """Return a shape as a tuple, or None if it is invalid or too small for a kernel."""
    try:
        extents = tuple(map(operator.index, shape if type(shape) in (tuple, list) else [shape]))
    except TypeError:
        return None
    is_valid = extents and min(extents) > 0 and math.prod(extents) < 2**56
    return extents if is_valid and is_worth_recording(prototype, extents, ()) else None


def _broadcast_copy(value: Duck, shape: layout.Shape, dtype: DTypeArg, order: Order) -> object:
    if layout.broadcast_shape([value.shape, shape]) != shape:
        return NotImplemented
    broadcast = np.broadcast_to(np.atleast_1d(value), shape)
    return broadcast.astype(value.dtype if dtype is None else dtype, order)


def _register_uniform(function: Function, *value_names: str) -> None:
    @rule(function, grows=True)
    def create(prototype: Handle, /, shape: object, *args: Any, **options: Any) -> object:
        extents = _large_shape(prototype, shape)
        if extents is None:
            return NotImplemented
        named = dict(zip((*value_names, "dtype", "order"), args, strict=False)) | options
        order = named.get("order", "C")
        if order not in ("C", "F") or named.get("device") is not None:
            return NotImplemented
        value = named.get("fill_value", 0)
        if isinstance(value, Handle) or np.ndim(value):
            return _broadcast_copy(own(prototype, value), extents, named.get("dtype"), order)
        sample = function((), *args, **options)
        if sample.dtype not in DTYPES or sample.ndim:
            return NotImplemented
        strides = layout.dense_strides(extents, range(len(extents))[:: 1 if order == "C" else -1])
        if function is np.empty:
            return prototype._allocated(extents, strides, sample.dtype)
        is_huge = math.prod(extents) * sample.itemsize > setting("pool_bytes")
        if function is np.zeros and is_huge and not backend_of(prototype).is_remote:
            return NotImplemented  # NumPy's zeros take memory only where they are written
        return filled(prototype, sample, extents, strides)


for _function in (np.empty, np.zeros, np.ones):
    _register_uniform(_function)
_register_uniform(np.full, "fill_value")


@records
def _positions(prototype: Handle, length: int) -> Any:
    positions = nodes.index((length,), (1,), INT64)
    return Recording(prototype, length).array(nodes.copy(positions, (length,), (1,), INT64))


@rule(np.arange, grows=True)
def _arange(prototype: Handle, /, *args: Any, dtype: DTypeArg = None, **options: object) -> object:
    numbers = [x.item() if type(x) in (np.int64, np.float64) else x for x in args]
    are_plain = all(type(x) in (int, float) and abs(x) < 2**52 for x in numbers)
    if options or not are_plain or not 1 <= len(args) <= 3:
        return NotImplemented
    start, stop, step = [*numbers, 1][:3] if numbers[1:] else (0, numbers[0], 1)
    span = (stop - start) / step if step else 0
    if not 0 < span < 2**52 or _large_shape(prototype, length := math.ceil(span)) is None:
        return NotImplemented
    if (positions := _positions(prototype, length)) is NotImplemented:
        return NotImplemented
    inferred = DOUBLE if float in map(type, numbers) else INT64
    dtype = inferred if dtype is None else np.dtype(dtype)
    if inferred == INT64 and dtype in DTYPES and _holds_integers(dtype, start, stop):
        values = positions if (start, step) == (0, 1) else positions * step + start
        return values if dtype == INT64 else values.astype(dtype)
    # NumPy takes the step from the first two elements, and only fills in the others.
    first, second = float(start), float(start + step)
    if dtype != DOUBLE or first + (second - first) != second:
        return NotImplemented
    return positions * (second - first) + first


@rule(np.mgrid.__getitem__, grows=True)
def _mesh(prototype: Duck, /, key: Any) -> object:
    """Make a grid of integers on a device, which would otherwise have to copy it."""
    ranges = key if type(key) is tuple and backend_of(prototype).is_remote else ()
    are_plain = all(type(r) is slice and r.step is None and type(r.stop) is int for r in ranges)
    if not ranges or not are_plain or any(type(r.start) not in (int, NoneType) for r in ranges):
        return NotImplemented
    ends = [(r.start or 0, r.stop) for r in ranges]
    shape = _large_shape(as_handle(prototype), (len(ends), *(stop - start for start, stop in ends)))
    if shape is None:
        return NotImplemented
    grid = np.empty(shape, np.intp, like=prototype)
    for axis, (start, stop) in enumerate(ends):
        grid[axis] = np.arange(start, stop, like=prototype)[(..., *[None] * (len(ends) - axis - 1))]
    return grid


def _holds_integers(dtype: np.dtype[Any], *ends: float) -> bool:
    if dtype.kind in "iu":
        return bool(np.iinfo(dtype).min <= min(ends) and max(ends) <= np.iinfo(dtype).max)
    return dtype.kind == "f" and max(map(abs, ends)) <= 2 ** int(np.finfo(dtype).nmant)


@records
def _band(
    prototype: Handle, shape: layout.Shape, comparison: np.ufunc, k: int, dtype: DType
) -> Any:
    recording = Recording(prototype, math.prod(shape))
    rows, columns = (nodes.index(shape, strides, INT64) for strides in ((1, 0), (0, 1)))
    edge = recording.apply(np.add, rows, nodes.scalar(k, INT64))
    inside = recording.apply(comparison, columns, edge, dtype=BOOL)
    return recording.array(nodes.copy(inside, shape, layout.dense_strides(shape), dtype))


def _register_band(function: Function, comparison: np.ufunc) -> None:
    @rule(function, grows=True)
    def band(
        prototype: Handle, /, N: int, M: Any = None, k: int = 0, dtype: Any = float, **options: Any
    ) -> object:
        shape = _large_shape(prototype, (N, N if M is None else M))
        if shape is None or type(k) is not int or abs(k) > 2**52 or np.dtype(dtype) not in DTYPES:
            return NotImplemented
        if options.get("order", "C") != "C" or options.get("device") is not None:
            return NotImplemented
        return _band(prototype, shape, comparison, k, np.dtype(dtype))


_register_band(np.eye, np.equal)
_register_band(np.tri, np.less_equal)


@rule(np.identity, grows=True)
def _identity(prototype: Duck, /, n: int, dtype: DTypeArg = None) -> object:
    return np.eye(n, dtype=dtype, like=prototype)


def _nested(prototype: Handle, items: Any, dtype: DTypeArg) -> Any:
    """Stack nested lists of our arrays, all of one shape. Return None for anything else."""
    if isinstance(items, Handle):
        return items if backend_of(items).location == backend_of(prototype).location else None
    parts = [_nested(prototype, x, dtype) for x in items] if type(items) in (list, tuple) else []
    if not parts or any(part is None or part.shape != parts[0].shape for part in parts):
        return None
    dtype = reduce(np.promote_types, (part.dtype for part in parts)) if dtype is None else dtype
    return np.stack(parts, dtype=dtype, casting="unsafe").astype(dtype, "C", copy=False)


@rule(np.array, grows=True)
def _array(
    prototype: Handle,
    /,
    object: Any,
    dtype: DTypeArg = None,
    *,
    copy: bool | None = True,
    order: Order | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    **options: object,
) -> Any:
    order = order or "K"
    if options or order not in ("K", "A", "C", "F") or type(ndmin) is not int:
        return NotImplemented
    if (copy is not None and type(copy) is not bool) or (copy is False and object is not prototype):
        return NotImplemented
    backend = backend_of(prototype)
    is_large = backend.is_remote or view_of(prototype).size >= backend.sizes.LAZY_SIZE
    array = _nested(prototype, object, dtype) if is_large or isinstance(object, Handle) else None
    if array is None:
        return NotImplemented
    dtype = array.dtype if dtype is None else np.dtype(dtype)
    is_as_asked = dtype == array.dtype and (order in "KA" or array.flags[order])
    if dtype not in DTYPES or (copy is False and not is_as_asked):
        return NotImplemented
    if not is_as_asked or (copy and array is object):
        array = array.astype(dtype, order)
    return array[(None,) * (ndmin - array.ndim)] if ndmin > array.ndim else array


@rule(np.asarray, np.asanyarray, grows=True)
def _asarray(
    prototype: Handle, /, a: object, dtype: DTypeArg = None, order: Any = None, **options: Any
) -> object:
    options.setdefault("copy", None)
    return _array(prototype, a, dtype, order=order, **options)


@rule(np.ascontiguousarray, grows=True)
def _ascontiguousarray(prototype: Handle, /, a: object, dtype: DTypeArg = None) -> object:
    return _array(prototype, a, dtype, copy=None, order="C", ndmin=1)


@rule(np.asfortranarray, grows=True)
def _asfortranarray(prototype: Handle, /, a: object, dtype: DTypeArg = None) -> object:
    return _array(prototype, a, dtype, copy=None, order="F", ndmin=1)
