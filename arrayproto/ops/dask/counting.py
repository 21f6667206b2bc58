"""Histograms and ``bincount``: one task fills a table for each block, and a tree adds them up."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import compiled
from arrayproto.core.handle import Duck, Handle
from arrayproto.jit.ir.ops import DOUBLE
from arrayproto.ops.arguments import decline_if, on_device
from arrayproto.ops.composed import counting
from arrayproto.ops.composed.dry_runs import dry_run
from arrayproto.ops.dask.blocks import assembled, blocks_of, cluster_of, edges_of, native, task
from arrayproto.runtime import views
from arrayproto.runtime.dask import tasks
from arrayproto.runtime.dask.backend import ClusterBackend
from arrayproto.runtime.dask.buffer import Block
from arrayproto.runtime.dask.grid import uncut
from arrayproto.runtime.dask.jobs import tree_reduce

_BATCH = 2**16  # The temporaries for this many values stay in the cache.
_SAFE_WIDTHS = 1e-290, 1e290  # Between these, guessing a value's bin cannot overflow.


def _side_by_side(*arrays: Duck | None) -> list[tuple[Block, ...]]:
    """Return the corresponding blocks of the arrays that are given, cut as the first is."""
    given = [array for array in arrays if array is not None]
    edges = edges_of(given[0])
    return list(zip(*(blocks_of(array, edges).values() for array in given), strict=True))


def _ends(*arrays: NDArray[Any]) -> NDArray[Any]:
    return np.array([np.min([x.min() for x in arrays]), np.max([x.max() for x in arrays])])


@counting.extremes.register
def _extremes(backend: ClusterBackend, values: Any) -> Any:
    ends = [task("extremes", _ends, block) for (block,) in _side_by_side(values)]
    return backend.engine.gather([tree_reduce("extremes", _ends, ends)])[0]


def _are_even(borders: NDArray[Any]) -> bool:
    """Tell whether arithmetic in doubles finds a value's bin among some edges, or one beside it."""
    if borders.dtype.kind != "f" or borders.itemsize > DOUBLE.itemsize:
        return False
    first, last = float(borders[0]), float(borders[-1])
    if not _SAFE_WIDTHS[0] < last - first < _SAFE_WIDTHS[1]:
        return False
    errors = np.abs(borders - np.linspace(first, last, len(borders)))
    return bool(errors.max() < (last - first) / len(borders))


def _searched(borders: NDArray[Any], values: NDArray[Any]) -> NDArray[np.intp]:
    """Return the bin of each value, counting from one, with a further bin at either end."""
    slots: NDArray[np.intp] = borders.searchsorted(values, "right") - (values == borders[-1])
    return slots


def _guessed(borders: NDArray[Any], values: NDArray[Any]) -> NDArray[np.intp]:
    """Return what `_searched` does, with a search only where a guess turns out to be wrong."""
    first, last, count = float(borders[0]), float(borders[-1]), len(borders)
    guesses = np.subtract(values, first, dtype=DOUBLE)
    guesses *= (count - 1) / (last - first)
    guesses += 1
    slots: NDArray[np.intp] = guesses.clip(0, count, out=guesses).astype(np.intp)
    # A value on the last edge belongs below it, so the bin beyond starts just after.
    lows = np.concatenate([[-np.inf], borders[:-1], [np.nextafter(last, np.inf)]])
    is_right = lows.take(slots, mode="clip") <= values
    is_right &= values < np.append(lows[1:], np.inf).take(slots, mode="clip")
    wrong = np.flatnonzero(~is_right)
    slots[wrong] = _searched(borders, values[wrong])
    return slots


def _in_even_bins(borders: NDArray[Any], *columns: NDArray[Any]) -> NDArray[Any]:
    """Count with the compiled core, which unlike a kernel needs no lock that our caller has."""
    counts = np.zeros(len(borders) - 1, DOUBLE if columns[1:] else np.intp)
    borders, step = borders.astype(DOUBLE), max(2 * _BATCH, len(borders))
    for start in range(0, len(columns[0]), step):
        values, *weights = (np.array(x[start : start + step], DOUBLE) for x in columns)
        compiled.native.fill_histogram(values, borders, counts, weights[0] if weights else None, 1)
    return counts


def _table(edges: list[NDArray[Any]], *blocks: NDArray[Any]) -> NDArray[Any]:
    """Return the histogram of a block for each axis, which a block of weights may follow."""
    columns = [block.reshape(-1) for block in blocks]
    edges = [e.astype(np.result_type(e, x)) for e, x in zip(edges, columns, strict=False)]
    if len(edges) == 1 and compiled.IS_ON and _are_even(edges[0]):
        return _in_even_bins(edges[0], *columns)
    if len(columns) == 1:
        return np.histogram(columns[0], edges[0])[0]
    cells, shape = np.zeros(len(columns[0]), np.intp), [len(borders) + 1 for borders in edges]
    for borders, column in zip(edges, columns, strict=False):
        find, step = _guessed if _are_even(borders) else _searched, max(_BATCH, len(borders))
        for start in range(0, len(cells), step):
            batch = cells[start : start + step]
            batch *= len(borders) + 1
            batch += find(borders, column[start : start + step].astype(borders.dtype))
    weights = columns[-1] if len(columns) > len(edges) else None
    counts = np.bincount(cells, weights, math.prod(shape)).reshape(shape)
    return counts[(slice(1, -1),) * len(shape)].copy()


@counting.counts_by_cell.register
def _counts(
    backend: ClusterBackend, samples: list[Any], edges: list[NDArray[Any]], weights: Any
) -> Any:
    shape = tuple(len(borders) - 1 for borders in edges)
    decline_if(not all(shape))
    fill = partial(_table, [borders.copy() for borders in edges])  # The user may change them.
    tables = [task("histogram", fill, *blocks) for blocks in _side_by_side(*samples, weights)]
    dtype, total = np.dtype(np.intp if weights is None else DOUBLE), tasks.combined(np.add, tables)
    return assembled(samples[0], uncut(shape), dtype, {(0,) * len(shape): total})


def _added(*tables: NDArray[Any]) -> NDArray[Any]:
    total = np.zeros(max(map(len, tables)), tables[0].dtype)
    for table in tables:
        total[: len(table)] += table
    return total


def _as_if_writeable(block: NDArray[Any]) -> NDArray[Any]:
    """Return a vector that ``bincount`` will not copy, as it does a read-only one."""
    block = np.ascontiguousarray(block)
    return np.asarray(views.Bytes(views.address(block), block.nbytes, block)).view(block.dtype)


def _bin_counts(minlength: int, *blocks: NDArray[Any]) -> NDArray[Any]:
    return np.bincount(*map(_as_if_writeable, blocks), minlength=minlength)  # type: ignore[misc]


@native(np.bincount)
def _bincount(prototype: Handle, x: object, /, weights: object = None, minlength: Any = 0) -> Duck:
    arrays = [on_device(prototype, array) for array in (x, weights) if array is not None]
    dtype = dry_run(np.bincount, arrays, {"minlength": minlength}).dtype
    decline_if(arrays[0].shape != arrays[-1].shape)
    count, engine = partial(_bin_counts, int(minlength)), cluster_of(prototype).engine
    tables = [task("bincount", count, *blocks) for blocks in _side_by_side(*arrays)]
    total = tree_reduce("combine", _added, tables)
    engine.wait([total])  # This raises NumPy's error if a value is negative.
    (length,) = engine.gather([task("count", len, total)])
    return assembled(prototype, ((0, length),), dtype, {(0,): total})
