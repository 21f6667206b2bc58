"""Sorting a whole array, and finding its distinct values, when no worker could hold it.

Each block is sorted into a *run*. Evenly spaced samples of the runs show where to cut all of them
so that the pieces between two cuts fill about one chunk, and each such bucket is then merged. Only
the samples and the lengths come to the client.
"""

import math
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import limits
from arrayproto.core.handle import Duck, Handle
from arrayproto.core.registry import Function
from arrayproto.ops.arguments import decline_if, on_device
from arrayproto.ops.composed.dry_runs import dry_run
from arrayproto.ops.dask.blocks import assembled, blocks_of, cluster_of, edges_of, native, task
from arrayproto.runtime.dask import partition
from arrayproto.runtime.dask.buffer import Block
from arrayproto.runtime.dask.engines import Engine
from arrayproto.runtime.dask.grid import boxes, shape_of
from arrayproto.runtime.dask.jobs import Chunk

# More buckets than this take several rounds, so that the tasks do not grow as the square of them.
_MOST_PARTS = 64

# A part differs from its share by at most the inverse of this, whatever the values are.
_SAMPLES_FOR_A_PART = 16


class _Run(NamedTuple):
    """Values in order. If duplicates have yet to be dropped, `length` is an upper bound."""

    chunk: Chunk
    length: int


class _Cut(NamedTuple):
    """Where to cut a run: before a value, but after those equal to it that lie before `at`."""

    value: Any
    at: int


def _values_in(run: NDArray[Any]) -> NDArray[Any]:
    return run["value"] if run.dtype.names else run


def _sample(count: int, run: NDArray[Any]) -> tuple[int, NDArray[np.intp], NDArray[Any]]:
    places = np.array(partition.even_edges(len(run), count)[:-1])
    return len(run), places, _values_in(run)[places]


def _place_of(cut: _Cut, run: NDArray[Any]) -> int:
    values = _values_in(run)
    first, end = values.searchsorted(cut.value, "left"), values.searchsorted(cut.value, "right")
    return int(min(max(cut.at, first), end))


def _lengths(cuts: list[_Cut], run: NDArray[Any]) -> list[int]:
    return np.diff([0, *(_place_of(cut, run) for cut in cuts), len(run)]).tolist()  # type: ignore[no-any-return]


def _piece(low: _Cut | None, high: _Cut | None, run: NDArray[Any]) -> NDArray[Any]:
    start, stop = (None if cut is None else _place_of(cut, run) for cut in (low, high))
    return run[start:stop].copy()  # A view would keep the whole run in memory.


class _SampleSort:
    """Puts blocks in order. `merge` makes one run of some blocks, or of some pieces of runs."""

    def __init__(self, array: Duck, merge: Function, drops_duplicates: bool) -> None:
        self.engine: Engine = cluster_of(array).engine
        self.merge, self.drops_duplicates = merge, drops_duplicates
        # Keep chunks as small as they are, since they may have been chosen to suit the workers.
        given = math.prod(len(along) - 1 for along in edges_of(array))
        count = max(
            partition.chunk_count(array.nbytes, self.engine.threads),
            min(given, array.nbytes // limits.SMALLEST_CHUNK_BYTES),
        )
        self.bucket_length = math.ceil(array.size / count)

    def _buckets_for(self, length: int) -> int:
        return max(round(length / self.bucket_length), 1)

    def _merged(self, pieces: list[_Run]) -> _Run:
        chunk = task("merge", self.merge, *(piece.chunk for piece in pieces))
        return _Run(chunk, sum(piece.length for piece in pieces))

    def _coalesced(self, pieces: list[_Run]) -> list[_Run]:
        """Return neighbouring pieces merged into runs of about one bucket."""
        groups: dict[int, list[_Run]] = {}
        for piece, end in zip(pieces, accumulate(each.length for each in pieces), strict=True):
            groups.setdefault((end - 1) // self.bucket_length, []).append(piece)
        return list(map(self._merged, groups.values()))

    def _cuts(self, runs: list[_Run]) -> list[list[_Cut]]:
        """Compute some runs, and return where to cut each of them into parts."""
        most = min(self._buckets_for(sum(run.length for run in runs)), _MOST_PARTS)
        sample = partial(_sample, most * _SAMPLES_FOR_A_PART)
        samples = [task("sample", sample, run.chunk) for run in runs]
        # Together, so that each run is sampled before its worker has spilled it.
        self.engine.wait([*(run.chunk for run in runs), *samples])
        lengths, places, values = zip(*self.engine.gather(samples), strict=True)
        buckets = self._buckets_for(sum(lengths))
        rounds = max(math.ceil(math.log(buckets, _MOST_PARTS)), 1)
        parts = math.ceil(buckets ** (1 / rounds))
        owners = np.repeat(np.arange(len(runs)), list(map(len, places)))
        weights = [np.diff(at, append=n) for at, n in zip(places, lengths, strict=True)]
        place, value, weight = map(np.concatenate, (places, values, weights))
        # Equal values are told apart by their run and place, so that they too are shared out.
        order = np.argsort(value, kind="stable")
        shares = np.array(partition.even_edges(buckets, parts)[1:-1]) * (sum(lengths) / buckets)
        chosen = order[np.cumsum(weight[order]).searchsorted(shares, "right")]

        def cut(run: int, at: int) -> _Cut:
            if self.drops_duplicates or run > owners[at]:
                return _Cut(value[at], 0)
            return _Cut(value[at], lengths[run] if run < owners[at] else place[at])

        return [[cut(run, at) for at in chosen] for run in range(len(runs))]

    def _parts(self, runs: list[_Run]) -> list[list[_Run]]:
        """Return the pieces of each part in turn. It empties `runs`, to free their memory."""
        all_cuts = self._cuts(runs)
        if not all_cuts[0]:
            return [runs]
        counts, pieces = [], []
        for cuts in all_cuts:
            chunk, ends = runs.pop(0).chunk, zip([None, *cuts], [*cuts, None], strict=True)
            counts.append(task("count", partial(_lengths, cuts), chunk))
            pieces.append([task("piece", partial(_piece, *pair), chunk) for pair in ends])
        # If the merges asked for the pieces, each would read every spilled run from disk again.
        self.engine.wait([*counts, *(piece for row in pieces for piece in row)])
        rows = [
            list(map(_Run, *row)) for row in zip(pieces, self.engine.gather(counts), strict=True)
        ]
        parts = ([piece for piece in part if piece.length] for part in zip(*rows, strict=True))
        return [part for part in parts if part]

    def ordered(self, runs: list[_Run]) -> list[_Run]:
        """Return runs that follow one another, with the values of some that overlap."""
        if len(runs) == 1:
            return runs
        length = sum(run.length for run in runs)
        if self._buckets_for(length) == 1:
            return [self._merged(runs)]
        parts, buckets = self._parts(runs), []
        is_stuck = len(parts) == 1  # The runs have turned out to be short, or all of one value.
        while parts:
            part = parts.pop(0)
            is_last = is_stuck or self._buckets_for(sum(piece.length for piece in part)) == 1
            part = [self._merged(part)] if is_last else self._coalesced(part)
            buckets += self.ordered(part)
        return buckets


def _runs(array: Duck, function: Function, keeps_order: bool = False) -> list[_Run]:
    """Return the run that a function makes of each block."""
    edges = edges_of(array, range(1, array.ndim) if keeps_order and array.ndim > 1 else None)
    blocks: list[Block] = list(blocks_of(array, edges).values())
    sizes = (math.prod(shape_of(box)) for _, box in boxes(edges))
    return [_Run(task("sort", function, b), n) for b, n in zip(blocks, sizes, strict=True)]


def _joined(prototype: Duck, dtype: Any, chunks: list[Chunk], lengths: list[int]) -> Duck:
    edges = (tuple(accumulate(lengths, initial=0)),)
    return assembled(prototype, edges, dtype, {(at,): chunk for at, chunk in enumerate(chunks)})


def _sorted(kind: Any, *pieces: NDArray[Any]) -> NDArray[Any]:
    values = np.concatenate(pieces, axis=None)
    values.sort(kind=kind)
    return values


def sort_flat(array: Duck, axis: object, **options: Any) -> Duck:
    """Return ``np.sort`` of an array with one axis, or of all of an array's elements."""
    dry_run(np.sort, (array, axis), options)
    is_stable = bool(options.get("stable")) or options.get("kind") not in (None, "quicksort")
    merge = partial(_sorted, "stable" if is_stable else None)
    runs = _SampleSort(array, merge, False).ordered(_runs(array, merge, is_stable))
    return _joined(array, array.dtype, [run.chunk for run in runs], [run.length for run in runs])


def _firsts(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Mark the first of each group of equal values in a run. All NaNs are one group."""
    is_first = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_first[1:])
    if values.dtype.kind == "f":
        is_first[values.searchsorted(values.dtype.type(np.nan)) + 1 :] = False
    return is_first


def _distinct(*pieces: NDArray[Any]) -> NDArray[Any]:
    values = _sorted(None, *pieces)
    return values[_firsts(values)]


def _table(values: NDArray[Any], counts: NDArray[np.intp]) -> NDArray[Any]:
    table = np.empty(len(values), np.dtype([("value", values.dtype), ("count", np.intp)], True))
    table["value"], table["count"] = values, counts
    return table


def _counted(block: NDArray[Any]) -> NDArray[Any]:
    return _table(*np.unique(block, return_counts=True))


def _added_up(*tables: NDArray[Any]) -> NDArray[Any]:
    values, counts = (np.concatenate([t[name] for t in tables]) for name in ("value", "count"))
    order = np.argsort(values, kind="stable")  # This kind gains from the runs.
    values = values[order]
    starts = np.flatnonzero(_firsts(values))
    return _table(values[starts], np.add.reduceat(counts[order], starts))


def _column(name: str, table: NDArray[Any]) -> NDArray[Any]:
    return table[name].copy()


@native(np.unique)
def _unique(
    prototype: Handle,
    /,
    ar: Duck,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    **options: object,
) -> object:
    ar = on_device(prototype, ar)
    decline_if(return_index or options.get("axis") is not None)
    decline_if(not ar.ndim or ar.dtype.kind == "c")
    decline_if(not options.get("equal_nan", True) and np.isnan(ar).any())
    first, merge = (_counted, _added_up) if return_counts else (_distinct, _distinct)
    chunks = [run.chunk for run in _SampleSort(ar, merge, True).ordered(_runs(ar, first))]
    engine, sizes = cluster_of(ar).engine, [task("count", len, chunk) for chunk in chunks]
    engine.wait([*chunks, *sizes])
    lengths, counts = engine.gather(sizes), []
    if return_counts:
        columns = (
            [task("pick", partial(_column, n), c) for c in chunks] for n in ("value", "count")
        )
        chunks, totals = columns
        counts = [_joined(ar, np.dtype(np.intp), totals, lengths)]
    values = _joined(ar, ar.dtype, chunks, lengths)
    inverse = [np.searchsorted(values, ar)] if return_inverse else []
    return (values, *inverse, *counts) if inverse or counts else values
