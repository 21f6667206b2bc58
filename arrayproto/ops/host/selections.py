"""The functions that select by a mask, for large arrays in main memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import compiled
from arrayproto.common.errors import DeclinedError
from arrayproto.common.hooks import Cause
from arrayproto.core.handle import Handle, backend_of, view_of
from arrayproto.core.recording import geometry
from arrayproto.core.registry import register
from arrayproto.jit.ir.ops import BOOL
from arrayproto.ops.arguments import decline_if
from arrayproto.ops.host.pieces import allocated, large_geometry
from arrayproto.runtime.base import Backend, Scope

_INTP = np.dtype(np.intp)


@compiled.hook("positions")
def _fill_positions(mask: NDArray[Any], rows: NDArray[Any], backend: Backend) -> None:
    """Have the core write each true element's index on a backend's threads, or else decline."""
    raise DeclinedError


def _as_mask(array: Any) -> Any:
    decline_if(not large_geometry(array).flags.c_contiguous)
    return array if view_of(array).dtype == BOOL else array.astype(BOOL)


def _positions(prototype: Handle, array: Any) -> Any:
    """Return a row with the index of each element that is not zero."""
    mask = _as_mask(array)._read(Cause.MASKED)
    count = int(np.count_nonzero(mask))
    decline_if(count < 2)  # NumPy has strides of its own for those.
    rows, target = allocated(prototype, (count, mask.ndim), (0, 1), _INTP)
    _fill_positions(mask, target, backend_of(prototype))
    return rows


@register(Scope.PIECES, np.nonzero, np.ndarray.nonzero)
def _nonzero(prototype: Handle, /, a: Any) -> object:
    return tuple(_positions(prototype, a).T)


@register(Scope.PIECES, np.where)
def _where(prototype: Handle, /, condition: Any, *choices: object) -> object:
    decline_if(choices)
    return _nonzero(prototype, condition)


@register(Scope.PIECES, np.flatnonzero)
def _flatnonzero(prototype: Handle, /, a: Any) -> object:
    return _positions(prototype, _as_mask(a).reshape(-1))[:, 0]


@register(Scope.PIECES, np.argwhere)
def _argwhere(prototype: Handle, /, a: Any) -> object:
    return _positions(prototype, a).T.copy().T


@register(Scope.PIECES, np.extract)
def _extract(prototype: Handle, /, condition: Any, arr: Any) -> object:
    decline_if(large_geometry(arr).shape != large_geometry(condition).shape)
    return arr[_as_mask(condition)]


@register(Scope.PIECES, np.compress)
def _compress(
    prototype: Handle, /, condition: Any, a: Any, axis: object = None, out: object = None
) -> object:
    data, mask = large_geometry(a), geometry(condition)
    decline_if(out is not None or not data.flags.c_contiguous or type(mask) is not np.ndarray)
    decline_if(not (axis is None or (type(axis) is int and axis in (0, -data.ndim))))
    a = a.reshape(-1) if axis is None else a
    decline_if(mask.dtype != BOOL or mask.shape != a.shape[:1])
    selected = a[condition]
    decline_if(not selected.size)  # NumPy has strides of its own for that too.
    return selected


@register(Scope.PIECES, np.ndarray.compress)
def _compress_method(prototype: Handle, a: Any, /, condition: Any, *rest: Any, **named: Any) -> Any:
    return _compress(prototype, condition, a, *rest, **named)


@register(Scope.PIECES, np.place)
def _place(prototype: Handle, /, arr: Any, mask: Any, vals: Any) -> None:
    data, flags, values = large_geometry(arr), large_geometry(mask), geometry(vals)
    decline_if(flags.shape != data.shape or flags.dtype != BOOL or type(values) is not np.ndarray)
    decline_if(values.dtype != data.dtype or not data.flags.writeable)
    others = [x._read() if isinstance(x, Handle) else x for x in (mask, vals)]
    # NumPy reads as it writes, and repeats the values if there are too few.
    decline_if(any(np.may_share_memory(arr._read(), x) for x in others))
    decline_if(values.shape != (np.count_nonzero(mask._read()),))
    arr[mask] = vals
