"""Reductions by index, in the kernel that makes the index and the values.

The CPU adds up floats in NumPy's order, on one thread. A GPU's threads update the table in any
order. So they take only integers, for which that does not matter, and floats go in fixed point.
"""

import math
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from arrayproto.common.errors import DeclinedError
from arrayproto.core.handle import Handle, backend_of, view_of
from arrayproto.core.recording import Recording, geometry, is_pending, is_worth_recording, records
from arrayproto.jit.ir import layout, nodes
from arrayproto.jit.ir.bounds import Bounds
from arrayproto.jit.ir.ops import DOUBLE, DTYPES, INT64, SCATTER, DType, is_float_sum
from arrayproto.ops.arguments import decline_if, is_array, on_device
from arrayproto.ops.fused import assignment, gathers
from arrayproto.ops.register import rule
from arrayproto.runtime import views

# A GPU scatters into a table with up to this many elements for each value. On the CPU each part of
# the work fills a table of its own, so that may have no more elements than there are values.
_SPARSEST_ON_GPU = 64

# A GPU's threads seldom wait for each other in a table of this size, which still fits its cache.
_UNCROWDED_SIZE = 2**18

# These lie below and above the binary exponent of any finite number but zero.
_EXPONENT_OF_ZERO, _EXPONENT_OF_INFINITY = -1100, 1100


def _is_on_gpu(array: Any) -> bool:
    backend = backend_of(array)
    may_move = backend.is_auto_placed and not backend.computes_on_host
    return bool(backend.is_remote or (may_move and array.device != "cpu"))


def is_worth_scattering(prototype: Handle, count: int, size: int) -> bool:
    """Tell whether a kernel is the way to reduce `count` values into a table of some size."""
    is_remote = backend_of(prototype).is_remote
    most = max(count * _SPARSEST_ON_GPU, _UNCROWDED_SIZE) if is_remote else count
    return SCATTER in backend_of(prototype).optional_ops and count > 1 and 0 < size <= most


@records
def _record(ufunc: np.ufunc, offsets: Handle, values: Any, dtype: DType, size: int) -> Any:
    recording = Recording(offsets, view_of(offsets).size)
    places = gathers.distance(recording, offsets, size, 1, may_wrap=False)
    terms = recording.node(values, dtype)
    return recording.array(nodes.scatter(ufunc, places, terms, size, recording.warns))


def _in_kernel(ufunc: np.ufunc, offsets: Any, values: Any, dtype: DType, size: int) -> Any:
    table = _record(ufunc, offsets, values, dtype, size)
    decline_if(table is NotImplemented)
    return table


def _of_integers(ufunc: np.ufunc, offsets: Any, values: Any, size: int) -> Any:
    """Scatter integers of 64 bits. A small table has copies, so that fewer threads collide."""
    copies = 1 << max(min(_UNCROWDED_SIZE, offsets.size // 16) // size, 1).bit_length() - 1
    table = _record_with_copies(ufunc, offsets, values, size, copies)
    decline_if(table is NotImplemented)
    return table


@records
def _record_with_copies(
    ufunc: np.ufunc, offsets: Handle, values: Any, size: int, copies: int
) -> Any:
    recording, shape = Recording(offsets, view_of(offsets).size), view_of(offsets).shape
    places = gathers.distance(recording, offsets, size, 1, may_wrap=False)
    if copies > 1:
        turns = nodes.index(shape, layout.dense_strides(shape), INT64)
        copy = recording.apply(np.bitwise_and, turns, nodes.scalar(copies - 1, INT64))
        first = recording.apply(np.multiply, copy, nodes.scalar(size, INT64))
        places = recording.apply(np.add, places, first)
    table = nodes.scatter(ufunc, places, recording.node(values, INT64), copies * size, 0)
    if copies > 1:
        table = nodes.reduce(ufunc, nodes.view(table, (copies, size), (size, 1)), (0,))
    return recording.array(table)


def sum_in_fixed_point(offsets: Any, values: Any, size: int) -> Any:
    """Add up floats by offset, each as two integers on the scale of the largest in its group."""
    values = on_device(offsets, values).astype(DOUBLE, copy=False)
    exponents = np.where(values == 0, _EXPONENT_OF_ZERO, np.frexp(values)[1])
    exponents = np.where(np.isfinite(values), exponents, _EXPONENT_OF_INFINITY)
    scales = np.maximum(_of_integers(np.maximum, offsets, exponents, size), _EXPONENT_OF_ZERO)
    decline_if(scales.max() == _EXPONENT_OF_INFINITY)
    bits = 62 - offsets.size.bit_length()  # No total of such integers can overflow.
    shifts = (bits - scales).astype(np.intc)
    scaled = np.ldexp(values, gathers.looked_up(offsets, shifts, offsets))
    whole = np.trunc(scaled)
    parts = whole, (scaled - whole) * 2.0**bits
    high, low = (_of_integers(np.add, offsets, part, size) for part in parts)
    return np.ldexp(high + low * 2.0**-bits, -shifts)


def reduced_by_offset(ufunc: np.ufunc, offsets: Any, values: Any, dtype: DType, size: int) -> Any:
    """Return a table of the values at each offset, reduced. Those must lie within its `size`."""
    if not _is_on_gpu(offsets):
        return _in_kernel(ufunc, offsets, values, dtype, size)
    if dtype.kind == "f":
        decline_if(ufunc is not np.add)
        return sum_in_fixed_point(offsets, values, size).astype(dtype, copy=False)
    decline_if(ufunc is not np.add and not np.can_cast(dtype, INT64))
    table = _of_integers(ufunc, offsets, values, size)
    if ufunc is not np.add:  # Offsets with no value have the identity of the wider integers.
        table = np.clip(table, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return table.astype(dtype, copy=False)


@rule(np.bincount)
def _bincount(prototype: Any, x: Any, /, weights: Any = None, minlength: Any = 0) -> object:
    decline_if(x is not prototype or not is_worth_recording(x, x.shape, [x]))
    decline_if(not gathers.is_index(x) or view_of(x).ndim != 1)
    decline_if(type(minlength) is not int or not np.can_cast(view_of(x).dtype, np.intp))
    count = view_of(x).size
    decline_if(minlength < 0 or not is_worth_scattering(x, count, max(minlength, 1)))
    if weights is not None:
        decline_if(not is_array(weights) or geometry(weights).shape != (count,))
        decline_if(not np.can_cast(geometry(weights).dtype, DOUBLE))
        decline_if(x._pick_prototype([x, weights]) is not x)
        # With nothing to fuse, one thread of ours would be no quicker than NumPy.
        decline_if(not (is_pending(x) or is_pending(weights) or _is_on_gpu(x)))
    bounds = gathers.bounds_within(x, x, Bounds(0, minlength - 1))
    size = max(bounds.high + 1, minlength)
    decline_if(bounds.low < 0 or not is_worth_scattering(x, count, size))
    return _by_bin(x, weights, size)


def _by_bin(bins: Any, weights: Any, size: int) -> Any:
    if weights is None:
        return reduced_by_offset(np.add, bins, 1, np.dtype(np.intp), size)
    with np.errstate(all="ignore"):
        sums = reduced_by_offset(np.add, bins, weights, DOUBLE, size)
    return sums + 0.0  # NumPy's start from a positive zero.


def counted(bins: Any, weights: Any, size: int) -> Any:
    """Return ``np.bincount`` for bins that are known to lie within `size`."""
    if backend_of(bins).is_gpu and is_worth_scattering(bins, bins.size, size):
        with suppress(DeclinedError):
            return _by_bin(bins, weights, size)
    # The recipe then shows the range, which spares a pass to check it.
    return np.bincount(np.minimum(np.maximum(bins, 0), size - 1), weights, size)


def _as_values_for(dtype: DType, value: Any) -> Any:
    """Return the operand of ``ufunc.at``, or decline unless it acts as if it had the dtype."""
    if is_array(value):
        decline_if(not np.can_cast(geometry(value).dtype, dtype))
        return value
    decline_if(type(value) not in (int, float) and not isinstance(value, np.number))
    given = np.asarray(value)
    decline_if(dtype.kind != "f" and np.result_type(dtype, given).kind not in "iu")
    decline_if(given.dtype.kind == "c")
    with np.errstate(all="ignore"):
        decline_if(given.astype(dtype).item() != value)
    return given.astype(dtype)[()]


def _at(ufunc: np.ufunc, prototype: Handle, /, target: Any, key: Any, value: Any = None) -> None:
    decline_if(not isinstance(target, Handle) or not views.is_writeable(view_of(target)))
    dtype = view_of(target).dtype
    decline_if(dtype.kind not in "iuf" or dtype.itemsize < 4 or dtype not in DTYPES)
    pick, value = gathers.Pick(view_of(target), key), _as_values_for(dtype, value)
    table = target._viewed(pick.table)
    decline_if(layout.repeats_elements(table.shape, table.strides))
    decline_if(not is_worth_scattering(prototype, math.prod(pick.shape), table.size))
    decline_if(layout.broadcast_shape([np.shape(value), pick.shape]) != pick.shape)
    combine = np.add if ufunc is np.subtract else ufunc
    if is_float_sum(combine, dtype) and not _is_on_gpu(target):
        # Only from zero does a total that is added at the end round as NumPy's terms do.
        decline_if(table._read().view(f"i{dtype.itemsize}").any())
    offsets = gathers.offsets_of(prototype, pick, layout.dense_strides(table.shape))
    totals = reduced_by_offset(combine, offsets, value, dtype, table.size)
    ufunc(table, totals.reshape(table.shape), out=table)


for _ufunc in (np.add, np.subtract, np.minimum, np.maximum):
    rule(_ufunc.at, kind="native")(partial(_at, _ufunc))


def assign_by_offset(target: Any, key: object, value: Any) -> None:
    """Carry out ``target[key] = value`` on a GPU for a key of integer arrays, or decline.

    One scatter finds the last turn at each offset, and the whole table then takes those values.
    """
    data = view_of(target)
    decline_if(not views.is_writeable(data) or data.dtype not in DTYPES)
    pick = gathers.Pick(data, key)
    table, count = target._viewed(pick.table), math.prod(pick.shape)
    decline_if(layout.repeats_elements(table.shape, table.strides))
    decline_if(
        not is_worth_scattering(target, count, table.size) or table.size > 4 * max(count, 2**18)
    )
    is_number = isinstance(value, assignment.NUMBERS)
    decline_if(not is_number and not (isinstance(value, Handle) and value._is_remote))
    decline_if(not is_number and (value.shape, value.dtype) != (pick.shape, data.dtype))
    offsets = gathers.offsets_of(target, pick, layout.dense_strides(table.shape)).ravel()
    turns = 0 if is_number else np.arange(count, like=offsets)
    latest = _of_integers(np.maximum, offsets, turns, table.size).reshape(table.shape)
    if is_number:
        table[latest >= 0] = value
    else:
        chosen = gathers.looked_up(target, value.ravel(), latest)
        table[...] = np.where(latest >= 0, chosen, table)


@rule(np.add.reduceat, kind="native")
def _reduceat(prototype: Any, /, array: Any, indices: Any, axis: object = 0) -> object:
    """Serve a GPU. In main memory, NumPy takes the segments in pieces."""
    decline_if(array is not prototype or not backend_of(array).is_remote or array.ndim != 1)
    decline_if(axis not in (0, -1) or array.dtype.kind not in "iuf" or array.dtype == np.half)
    starts = on_device(array, indices)
    decline_if(starts.ndim != 1 or starts.dtype.kind != "i")
    decline_if(not is_worth_scattering(array, array.size, starts.size + 1))
    decline_if(starts[0] < 0 or starts[-1] >= array.size or (starts[1:] <= starts[:-1]).any())
    segments = np.searchsorted(starts, np.arange(array.size, like=array), "right")
    dtype = np.add.reduce(np.zeros(1, array.dtype)).dtype
    return reduced_by_offset(np.add, segments, array, dtype, starts.size + 1)[1:].copy()
