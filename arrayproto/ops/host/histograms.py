"""Histograms with equal bins in main memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import compiled
from arrayproto.core.handle import Handle, view_of
from arrayproto.core.registry import register
from arrayproto.jit.ir.ops import DOUBLE, SINGLE, DType
from arrayproto.ops.host.pieces import thread_count
from arrayproto.runtime.base import Scope

_SAFE_WIDTHS = 1e-290, 1e290  # Between these, finding a value's bin cannot overflow.
_CODES = "bBhHiIlqfd"

# In single precision, NumPy finds the right bin only if that is at least this share of its edges.
_NARROWEST_SINGLE = 1e-4


def _as_doubles(array: Any, shape: tuple[int, ...], codes: str = "d") -> NDArray[Any] | None:
    geometry = view_of(array) if isinstance(array, Handle) else array
    if (
        type(geometry) is not np.ndarray
        or geometry.dtype.char not in codes
        or geometry.shape != shape
    ):
        return None
    if not geometry.dtype.isnative:
        return None
    array = array.astype(DOUBLE, copy=False)
    values: NDArray[Any] = array._read() if isinstance(array, Handle) else geometry
    return np.require(values, requirements=["C", "A"])


def _has_same_bins_in_doubles(dtype: DType, edges: NDArray[Any], limits: Any) -> bool:
    """Tell whether values of a dtype fall into NumPy's bins when they are compared as doubles."""
    width, largest = float(edges[-1]) - float(edges[0]), float(abs(edges).max())
    if dtype == SINGLE:  # NumPy compares these with a Python number in their own precision.
        are_weak = limits is None or all(type(end) in (int, float) for end in limits)
        return are_weak and _NARROWEST_SINGLE * largest * len(edges) < width < 1e30
    is_exact = dtype == DOUBLE or largest < 2**53
    return is_exact and edges.dtype == DOUBLE and _SAFE_WIDTHS[0] < width < _SAFE_WIDTHS[1]


@register(Scope.CPU, np.histogram)
def _histogram(
    prototype: Handle,
    /,
    a: Any,
    bins: object = 10,
    range: Any = None,
    density: object = None,
    weights: object = None,
) -> object:
    is_usual = compiled.IS_ON and isinstance(a, Handle) and type(bins) is int and not density
    values = _as_doubles(a, view_of(a).shape, _CODES) if is_usual and view_of(a).size else None
    if values is None:
        return NotImplemented
    amounts = None if weights is None else _as_doubles(weights, values.shape)
    if amounts is None and weights is not None:
        return NotImplemented
    extremes = np.array([np.min(a), np.max(a)] if range is None else [], view_of(a).dtype)
    edges = np.histogram_bin_edges(extremes, bins, range)  # type: ignore[arg-type]
    if not _has_same_bins_in_doubles(view_of(a).dtype, edges, range):
        return NotImplemented
    counts = np.zeros(len(edges) - 1, np.intp if amounts is None else DOUBLE)
    compiled.native.fill_histogram(
        values, edges.astype(DOUBLE), counts, amounts, thread_count(prototype)
    )
    if not np.isfinite(counts).all():  # NumPy may have an error to report.
        return NotImplemented
    return prototype._adopted(counts), prototype._adopted(edges)
