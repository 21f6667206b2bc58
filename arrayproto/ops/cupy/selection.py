"""Indexing with arrays. CuPy wraps indices that are out of bounds, and writes in any order."""

import math
import operator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from arrayproto.common.errors import DeclinedError
from arrayproto.common.locking import LOCK
from arrayproto.core.handle import Duck, Handle, storage_of
from arrayproto.ops.arguments import decline_if
from arrayproto.ops.composed.selection import Selection, get, put, update
from arrayproto.ops.cupy import bridge
from arrayproto.ops.cupy.calls import call_cupy, native
from arrayproto.ops.fused import gathers, scatters
from arrayproto.runtime.gpu.cuda.runtime import cupy

_EXTREMES = np.maximum, np.minimum
_ATOMIC_UFUNCS = np.add, np.subtract, np.bitwise_and, np.bitwise_or, np.bitwise_xor, *_EXTREMES


def _gather(selection: Selection) -> Any:
    view: Any = selection.view
    return bridge.from_cupy(view, call_cupy(view, operator.getitem, view, tuple(selection.indices)))


def _last_occurrences(selection: Selection) -> Any:
    """Return which of the positions are not repeated later."""
    flat: Any = 0
    for index, extent in zip(selection.indices, selection.view.shape, strict=False):
        flat = flat * extent + index
    size = math.prod(selection.view.shape[: len(selection.indices)])
    if scatters.is_worth_scattering(flat, flat.size, size):
        turns = np.arange(flat.size, like=flat)
        latest = scatters.reduced_by_offset(np.maximum, flat, turns, turns.dtype, size)
        return np.flatnonzero(gathers.looked_up(flat, latest, flat) == turns)
    order = np.argsort(flat, kind="stable")
    ranked, is_last = np.take(flat, order), np.ones_like(order, bool)
    is_last[:-1] = ranked[1:] != ranked[:-1]
    return order[is_last]


def _scatter(selection: Selection, rows: Duck, ufunc: np.ufunc | None) -> None:
    view, indices = selection.view, selection.indices
    decline_if(ufunc in _EXTREMES and view.dtype.kind not in "iu")  # CuPy's would drop NaN
    if ufunc is None and not selection.is_distinct:
        winners = _last_occurrences(selection)
        rows, indices = rows[winners], [index[winners] for index in indices]
    rows = rows.copy() if storage_of(rows) is storage_of(view) else rows
    operands: list[Any] = [rows, *indices]
    for operand in operands:
        operand._materialised()
    operation = operator.setitem if ufunc is None else getattr(cupy(), ufunc.__name__).at
    with LOCK:
        if (storage := storage_of(view)) is not None:
            storage.prepare_for_writing()
            bridge.device_buffer_of(view).filled = None
        call_cupy(view, operation, view, tuple(indices), rows)


def _assign(prototype: Handle, array: Duck, key: Any, value: object) -> object:
    with suppress(DeclinedError):
        scatters.assign_by_offset(array, key, value)
        return None
    return put(_scatter, prototype, array, key, value)


native(np.ndarray.__getitem__)(partial(get, _gather))
native(np.ndarray.__setitem__)(_assign)
for _ufunc in _ATOMIC_UFUNCS:
    native(_ufunc.at)(partial(update, _scatter, _ufunc))
