"""Searching a sorted vector, and interpolating in it, as a binary search made of gathers.

Every element takes the same number of steps, so the search has no branches and runs on vectors.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import limits
from arrayproto.core.handle import Duck, Handle, backend_of, view_of
from arrayproto.core.recording import Recording, geometry, records
from arrayproto.jit.ir import layout, nodes
from arrayproto.jit.ir.ops import BOOL, DOUBLE, DTYPES, GATHER, INT64, WHERE
from arrayproto.ops.arguments import as_duck, as_handle, decline_if, is_recordable
from arrayproto.ops.fused.gathers import looked_up
from arrayproto.ops.register import rule

# A table is checked on the host first, so it must be small beside the values that are looked for.
_LEAST_RATIO = 4

# Up to these lengths of a table, a kernel is the quicker even for values that come in order.
_SHORT_FOR_INTERPOLATING, _SHORT_FOR_SEARCHING = 2**4, 2**14
_SAMPLE = 256


def _needles(value: Any) -> Duck:
    """Return the values to look for, or decline unless they are many real numbers of ours."""
    decline_if(not is_recordable(value) or GATHER not in backend_of(value).optional_ops)
    dtype = view_of(value).dtype
    decline_if(dtype not in DTYPES or dtype.kind == "c" or not view_of(value).ndim)
    return as_duck(value)


def _table(value: Any, needles: Duck) -> NDArray[Any]:
    """Return a short vector of real numbers in main memory, or decline."""
    decline_if(not isinstance(value, Handle) and type(value) not in (np.ndarray, list, tuple))
    size = len(value) if type(value) in (list, tuple) else geometry(value).size
    is_far = isinstance(value, Handle) and backend_of(value).is_remote
    decline_if(
        is_far and (size > limits.READ_WHOLE_SIZE or backend_of(value) is not backend_of(needles))
    )
    decline_if(not 0 < size * _LEAST_RATIO <= needles.size)
    decline_if(not backend_of(needles).gathers_from(size * needles.itemsize, needles.nbytes))
    decline_if(type(value) in (list, tuple) and not all(map(np.isscalar, value)))
    table = np.array(value._read() if isinstance(value, Handle) else value)
    decline_if(table.ndim != 1 or table.dtype not in DTYPES or table.dtype.kind == "c")
    return table


def _is_ascending(table: NDArray[Any]) -> bool:
    return bool((table[1:] >= table[:-1]).all() and table[0] == table[0])


def _decline_if_smooth(table: NDArray[Any], needles: Duck, longest: int) -> None:
    """Leave a long table to NumPy if neighbours land close together, which it makes use of."""
    if len(table) > longest and backend_of(needles).computes_on_host:
        sample = as_handle(needles)._read().flat[:_SAMPLE]
        decline_if(np.median(abs(np.diff(np.searchsorted(table, sample)))) <= 1)


def _entries(table: Handle, positions: Duck) -> Duck:
    entries: Duck = looked_up(as_handle(positions), table, positions)
    decline_if(entries is NotImplemented)
    return entries


def _stored(table: NDArray[Any], needles: Duck) -> Handle:
    """Return a table as one buffer, which all the gathers from it then share."""
    prototype = as_handle(needles)
    stored: Handle = prototype._placed(table, *backend_of(prototype).adopt(table.copy()))
    return stored


def _count_before(table: NDArray[Any], needles: Duck, is_right: bool) -> Duck:
    """Return how many entries come before each value. A NaN comes after them all."""
    entries = np.append(table[:1], table).astype(np.result_type(table, needles))
    count: Duck = _search(
        _stored(entries, needles), needles, np.less if is_right else np.less_equal
    )
    decline_if(count is NotImplemented)
    return count


@records
def _search(last_of_so_many: Handle, needles: Duck, comes_first: np.ufunc) -> Any:
    recording = Recording(as_handle(needles), needles.size)
    table, apply = recording.node(last_of_so_many), recording.apply
    values, shape = recording.node(needles, table.dtype), needles.shape
    strides = layout.dense_like(shape, values.strides)
    count, choices = nodes.copy(nodes.scalar(0, INT64), shape, strides, INT64), table.size
    while choices > 1:
        more, choices = (
            apply(np.add, count, nodes.scalar(choices // 2, INT64)),
            choices - choices // 2,
        )
        is_first = apply(comes_first, values, nodes.gather(table, more, more.strides), dtype=BOOL)
        count = apply(WHERE, is_first, count, more)
    return recording.array(nodes.copy(count, shape, layout.dense_strides(shape), INT64))


@rule(np.searchsorted, np.ndarray.searchsorted)
def _searchsorted(
    prototype: Handle, /, a: object, v: object, side: object = "left", sorter: object = None
) -> object:
    needles = _needles(v)
    table = _table(a, needles)
    decline_if(sorter is not None or type(side) is not str or side not in ("left", "right"))
    decline_if(not _is_ascending(table))
    _decline_if_smooth(table, needles, _SHORT_FOR_SEARCHING)
    return _count_before(table, needles, side == "right")


@rule(np.digitize)
def _digitize(prototype: Handle, /, x: object, bins: object, right: object = False) -> object:
    needles = _needles(x)
    table = _table(bins, needles)
    # NumPy tells which way the bins run from their values as floats.
    decline_if(type(right) is not bool or (table.astype(DOUBLE).astype(object) != table).any())
    if _is_ascending(table):
        return _count_before(table, needles, not right)
    decline_if(not _is_ascending(table[::-1]))
    return len(table) - _count_before(table[::-1], needles, not right)


@rule(np.interp)
def _interp(
    prototype: Handle,
    /,
    x: object,
    xp: object,
    fp: object,
    left: object = None,
    right: object = None,
    period: object = None,
) -> object:
    needles = _needles(x).astype(DOUBLE, copy=False)
    knots, values = (_table(table, needles).astype(DOUBLE) for table in (xp, fp))
    decline_if(period is not None or len(knots) != len(values) or len(knots) < 2)
    ends: list[Any] = [values[0] if left is None else left, values[-1] if right is None else right]
    decline_if(not all(isinstance(end, int | float | np.integer | np.floating) for end in ends))
    with np.errstate(all="ignore"):  # NumPy reports no errors here.
        widths = np.diff(knots)
        slopes = np.append(np.where(widths > 0, np.diff(values) / widths, 0), 0)
        is_finite = all(np.isfinite(table).all() for table in (widths, values, slopes))
        decline_if(not is_finite or not _is_ascending(knots))
        _decline_if_smooth(knots, needles, _SHORT_FOR_INTERPOLATING)
        piece = _count_before(knots[1:], needles, is_right=True)
        start, slope, value = (
            _entries(_stored(t, needles), piece) for t in (knots, slopes, values)
        )
        inside = np.where(needles == start, value, slope * (needles - start) + value)
        below, above = map(np.float64, ends)
        result = np.where(needles < knots[0], below, np.where(needles > knots[-1], above, inside))
        return result.copy("C")
