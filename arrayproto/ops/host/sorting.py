"""Sorting one long vector on all cores, with NumPy's vectorised sort on the pieces."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.core.handle import Duck, Handle, view_of
from arrayproto.core.registry import Function, register
from arrayproto.ops.arguments import as_duck, decline_if
from arrayproto.ops.host.pieces import allocated, large_geometry, thread_count
from arrayproto.runtime.base import Scope
from arrayproto.runtime.cpu.buffer import side_by_side

_SAMPLE = 2**13  # If this many values have a tie, looking for a quicker order is not worth it.
_MARGIN = 2  # This times the root of its size is four deviations of a sample's median.
_FEW_TURNS = 0.05
_SHORTEST_PIECE = 2**14
_MOST_TIED = 8  # One key in this many may share its leading bits with another.
_STABLE_KINDS = "stable", "mergesort"


def _sorts_quickly(data: NDArray[Any]) -> bool:
    return data.dtype.kind in "iuf" and data.dtype.itemsize >= 4


def _sort_in_place(vector: NDArray[Any], threads: int) -> None:
    """Halve a vector at its median until each thread has a piece, and then sort those."""
    pieces = [vector]
    while len(pieces) < threads and len(pieces[0]) >= 2 * _SHORTEST_PIECE:
        side_by_side(lambda piece: piece.partition(len(piece) // 2), pieces, threads=threads)
        pieces = [half for piece in pieces for half in np.split(piece, [len(piece) // 2])]
    side_by_side(np.ndarray.sort, pieces, threads=threads)


def _sorted(array: Handle) -> tuple[Any, NDArray[Any]]:
    """Return all of an array's elements in order, as one of our arrays and as its ndarray."""
    data = array._read()
    result, vector = allocated(array, (data.size,), [0], data.dtype)
    vector.reshape(data.shape)[...] = data
    _sort_in_place(vector, thread_count(array))
    return result, vector


def _sample_of(vector: NDArray[Any]) -> NDArray[Any]:
    return vector[:: max(vector.size // _SAMPLE, 1)]


def _is_nearly_sorted(vector: NDArray[Any]) -> bool:
    """Tell whether a vector seems to be made of a few long runs, up or down."""
    sample = _sample_of(vector)
    rises, falls = sample[1:] > sample[:-1], sample[1:] < sample[:-1]
    return bool(min(rises.mean(), falls.mean()) < _FEW_TURNS)


def _ranks(values: Duck) -> Duck:
    """Return unsigned integers in the order of some numbers, among which there is no NaN."""
    if values.dtype.kind == "u":
        return values.astype(np.uint64)
    if values.dtype.kind == "f":
        bits = (values.astype(np.float64) + 0.0).view(np.int64)  # The sum makes both zeros one.
        values = bits ^ ((bits >> 63) & np.int64(2**63 - 1))
    return values.astype(np.int64).astype(np.uint64) ^ np.uint64(2**63)


def _order(array: Handle, is_stable: bool) -> object:
    """Return a vector's ``argsort``, by sorting keys that hold a value's rank above its position.

    That gives ties in their stable order. So it declines if it finds one, unless that is wanted.
    """
    data, values = array._read(), as_duck(array)
    sample = np.sort(_sample_of(data))
    decline_if(not is_stable and (sample[1:] == sample[:-1]).any())
    ends = np.array([values.min(), values.max()])
    decline_if(np.isnan(ends).any())
    low, high = map(int, _ranks(ends))
    position_bits = (data.size - 1).bit_length()
    lost_bits = max((high - low).bit_length() + position_bits - 64, 0)
    leading = (_ranks(values) - low) >> lost_bits
    keys = (leading << position_bits) | np.arange(data.size, dtype=np.uint64, like=values)
    del leading
    _sort_in_place(keys._write(), thread_count(array))
    order = (keys & (2**position_bits - 1)).astype(np.intp)
    if lost_bits or not is_stable:
        are_alike = np.asarray((keys[1:] ^ keys[:-1]) >> position_bits == 0)
        decline_if(np.count_nonzero(are_alike) * _MOST_TIED > data.size and not is_stable)
        _break_ties(order._write(), np.flatnonzero(are_alike), data, is_stable)
    return order


def _break_ties(
    order: NDArray[Any], firsts: NDArray[Any], data: NDArray[Any], is_stable: bool
) -> None:
    """Order by their values the pairs of neighbours whose keys did not tell them apart."""
    is_tied = np.zeros(len(order), bool)
    is_tied[firsts] = is_tied[firsts + 1] = True
    positions = order[is_tied]
    positions = positions[np.argsort(data[positions], kind="stable")]
    ranked = data[positions]
    decline_if(not is_stable and (ranked[1:] == ranked[:-1]).any())
    order[is_tied] = positions


def _median(array: Duck, data: NDArray[Any]) -> object:
    """Return the median of all elements from the few that a sample brackets, or NotImplemented."""
    sample = np.sort(_sample_of(data.reshape(-1)))
    margin = _MARGIN * math.isqrt(sample.size)
    if sample.size <= 2 * margin + 1 or np.isnan(sample[-1]):
        return NotImplemented
    low, high = sample[sample.size // 2 - margin], sample[sample.size // 2 + margin]
    below, above = np.count_nonzero(array < low), np.count_nonzero(array > high)
    first, last = (data.size - 1) // 2 - below, data.size // 2 - below
    near = np.sort(np.asarray(array[(low <= array) & (array <= high)]))
    # What the three do not account for is NaN.
    is_found = below + near.size + above == data.size and first >= 0 and last < near.size
    return np.median(near[first : last + 1]) if is_found else NotImplemented


def of_whole(
    function: Function, ranks: bool, array: Handle, axis: int | None, named: dict[str, Any]
) -> object:
    """Call a function of `lines` on all of an array as one line, or decline."""
    data = view_of(array)
    decline_if(not _sorts_quickly(data))
    is_median = function is np.median and not named and data.flags.c_contiguous
    if is_median and (median := _median(as_duck(array), array._read())) is not NotImplemented:
        return median
    if ranks:
        vector = _sorted(array)[1].reshape(data.shape)
        result = function(vector, axis=axis, overwrite_input=True, **named)
        return array._adopted(result) if isinstance(result, np.ndarray) else result
    is_stable = named in ({"stable": True}, *({"kind": kind} for kind in _STABLE_KINDS))
    decline_if(data.ndim > 1 or not (is_stable or all(x is None for x in named.values())))
    decline_if(is_stable and _is_nearly_sorted(array._read()))  # NumPy then takes linear time.
    if function in (np.argsort, np.ndarray.argsort):
        with np.errstate(all="ignore"):
            return _order(array, is_stable)
    # Only a stable sort of floats has to keep the order of its two zeros, and of its NaNs.
    decline_if(function is not np.sort or (is_stable and data.dtype.kind == "f"))
    return _sorted(array)[0]


@register(Scope.PIECES, np.unique)
def _unique(prototype: Handle, /, *args: Any, **options: object) -> object:
    decline_if(len(args) != 1 or options.keys() - {"return_inverse", "return_counts"})
    data, has_inverse = large_geometry(array := args[0]), options.get("return_inverse")
    decline_if(not _sorts_quickly(data))
    if has_inverse:  # A search among many values would miss the cache.
        sample = _sample_of(array._read()) if data.ndim == 1 else data[:0]
        decline_if(np.unique(sample).size >= 0.9 * sample.size)
    _, ranked = _sorted(array)
    decline_if(np.isnan(ranked[-1]))
    starts = np.flatnonzero(np.append(True, ranked[1:] != ranked[:-1]))
    results: list[Any] = [prototype._adopted(ranked[starts])]
    if has_inverse:
        results.append(np.searchsorted(results[0], array))
    if options.get("return_counts"):
        results.append(prototype._adopted(np.diff(starts, append=data.size)))
    return tuple(results) if results[1:] else results[0]
