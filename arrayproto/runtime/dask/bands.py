"""Many steps as one task for each band of rows, which computes its own halos again.

A task copies the rows that it needs into *tiles*, and runs the steps on those in place. A pass from
the last step to the first finds the rows: each step needs a few more than the one after it.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arrayproto.common.errors import UnsupportedError
from arrayproto.jit.ir.layout import Shape
from arrayproto.jit.ir.ops import DType
from arrayproto.jit.kernel import NO_MEMORY, Access, Kernel, Step
from arrayproto.runtime.base import Overwrite, Place
from arrayproto.runtime.dask import planning
from arrayproto.runtime.dask.grid import Cell, Grid, Route, shape_of, slices_of, uncut
from arrayproto.runtime.dask.memories import ChunkArray, memory, on_host
from arrayproto.runtime.dask.parcels import Parcel
from arrayproto.runtime.dask.reports import Suspects, is_reported, send
from arrayproto.runtime.dask.tasks import merged_step
from arrayproto.runtime.dask.windows import Key

_LONGEST_CHAIN = 16

Rows = tuple[int, int]  # a start and a stop


class Use(NamedTuple):
    """How an operand goes through the rows of its grid.

    Attributes
    ----------
    rows : tuple
        Those that the first iteration of the outermost loop touches.
    pace : int
        How many rows each such iteration moves on.
    drift : float
        How many rows it lies out of line with the step's stores, at the edges between bands.
    """

    grid: Grid
    offset: int
    rows: Rows
    pace: int
    drift: float = 0


def _use(step: Step, operand: int, route: Route, offset: int) -> Use | None:
    access, grid = step.accesses[operand], route.grid
    if route.is_flat or (pace := route.steps[0][0]) not in (0, 1):
        return None
    takes_columns = any(along[0] for along in route.steps[1:])
    if takes_columns and any(route.steps[0][1:]) and len(grid.edges[0]) > 2:
        return None  # Whole rows would be far more than it needs.
    rows = route.region(((0, 1), *uncut(access.shape(step.extents)[1:])))[0]
    return Use(grid, offset, rows, pace)


def _drift(use: Use, store: Use) -> float:
    edges, theirs = use.grid.edges[0], store.grid.edges[0]
    if len(edges) != len(theirs) or use.pace != store.pace:
        return math.inf
    shift = use.rows[0] - store.rows[0]
    gaps = [abs(own - other - shift) for own, other in zip(edges[1:-1], theirs[1:-1], strict=True)]
    return max(gaps) + use.rows[1] - use.rows[0] - 1


@lru_cache(maxsize=512)
def uses_of(step: Step, places: planning.Places, threads: int) -> tuple[Use | None, ...] | None:
    """Return each operand's use, or None unless the step can run band by band."""
    if step.kernel.reduced[0] or any(access.periods[0] for access in step.accesses):
        return None
    routes, _ = planning.routes_of(step, places, threads)
    uses = {n: _use(step, n, route, (places[n] or (0, 0))[1]) for n, route in routes.items()}
    known = {n: use for n, use in uses.items() if use is not None}
    if len(known) < len(uses) or any(len(e) > 2 for u in known.values() for e in u.grid.edges[1:]):
        return None
    first, *others = stores = [known[store.operand] for store in step.kernel.stores]
    if len(first.grid.edges[0]) < 3 or any(use.rows[1] - use.rows[0] > 1 for use in stores):
        return None
    if any(_drift(use, first) for use in others):
        return None
    found = map(known.get, range(len(step.accesses)))
    return tuple(use and use._replace(drift=_drift(use, first)) for use in found)


class Entry(NamedTuple):
    """A step, and for each operand its use and the number of its tile."""

    step: Step
    uses: tuple[Use | None, ...]
    tiles: tuple[int, ...]
    in_place: bool


class Tile(NamedTuple):
    """Rows of a buffer in a task. Each piece is one of its inputs, a key into that, and a place."""

    shape: Shape
    dtype: DType
    pieces: tuple[tuple[int, Key, Key], ...]
    is_written: bool

    def filled(self, inputs: Sequence[ChunkArray]) -> NDArray[np.generic]:
        """Return the rows as they were before the first step."""
        parts = [(on_host(inputs[number][taken]), placed) for number, taken, placed in self.pieces]
        if len(parts) == 1 and not self.is_written:
            return np.ascontiguousarray(parts[0][0])
        array = memory("cpu").empty(self.shape, self.dtype)
        for part, placed in parts:
            memory("cpu").copy(part, array[placed])
        return array


class Stage(NamedTuple):
    """Equal entries on the same rows. Each operand is in a tile at some bytes.

    `ends` lists the tiles that no later stage needs.
    """

    entries: tuple[int, ...]
    kernel: Kernel
    extents: Shape
    accesses: tuple[Access, ...]
    places: tuple[tuple[int, int, int], ...]
    in_place: bool
    ends: tuple[int, ...]
    suspects: Suspects

    def run(self, places: dict[int, Place], scalars: Sequence[Sequence[np.generic]]) -> int:
        """Run the entries, in one pass over memory if possible, and return their status."""
        backend, own = memory("cpu").backend, [scalars[entry] for entry in self.entries]
        step = merged_step(self.kernel, self.extents, self.accesses, len(own[0]))
        chain = [(step, dict(enumerate(each, len(self.accesses))) | places) for each in own]
        targets, status = [places[store.operand] for store in self.kernel.stores], 0
        count = len(chain) // 2 * 2 if len(targets) == 1 else 0
        if count and backend.runs_chains_in(targets[0][0]):
            with suppress(UnsupportedError):
                status = backend.run_chain(chain[:count], Overwrite(targets))
                del chain[:count]
        for link in chain:
            status |= backend.run(*link, Overwrite(targets) if self.in_place else None)
        return status


class BandTask(NamedTuple):
    """What runs on a worker. Each result is some rows of a tile.

    `merged` does as `stages` does, with equal neighbours as one stage on the rows of the first.
    What the later ones get wrong at the rim is not needed.
    """

    tiles: dict[int, Tile]
    stages: tuple[Stage, ...]
    merged: tuple[Stage, ...]
    results: tuple[tuple[int, slice], ...]

    def run(
        self, topic: str | None, scalars: Sequence[Sequence[np.generic]], *inputs: ChunkArray
    ) -> tuple[ChunkArray, ...]:
        """Run the stages."""
        arrays, errors = self._run(self.merged, scalars, inputs)
        if errors and len(self.merged) < len(self.stages):  # They may have come from the rim.
            arrays, errors = self._run(self.stages, scalars, inputs)
        for error in errors:
            send(topic, *error)
        return tuple(arrays[tile][rows] for tile, rows in self.results)

    def _run(
        self,
        stages: Sequence[Stage],
        scalars: Sequence[Sequence[np.generic]],
        inputs: Sequence[ChunkArray],
    ) -> tuple[dict[int, NDArray[np.generic]], set[tuple[int, Suspects]]]:
        where, arrays, buffers, errors = memory("cpu"), {}, {}, set()
        for stage in stages:
            for _, tile, _ in stage.places:
                if tile not in arrays:
                    arrays[tile] = self.tiles[tile].filled(inputs)
                    buffers[tile] = where.place(arrays[tile])
            places = {n: (buffers[tile][0], buffers[tile][1] + at) for n, tile, at in stage.places}
            if is_reported(status := stage.run(places, scalars), stage.suspects):
                errors.add((status, stage.suspects))
            for tile in stage.ends:
                del arrays[tile], buffers[tile]
        return arrays, errors


class Band(NamedTuple):
    """A task, what it takes of each tile's chunks, and the tile and the cell of each result."""

    task: Parcel[BandTask]
    inputs: tuple[planning.Input, ...]
    results: tuple[tuple[int, Cell], ...]


def _hull(rows: Rows, other: Rows | None) -> Rows:
    return rows if other is None else (min(rows[0], other[0]), max(rows[1], other[1]))


def _iterations(entry: Entry, needed: dict[int, Rows]) -> Rows | None:
    """Return the iterations of an entry's outermost loop that store any needed rows."""
    found, extent = None, entry.step.extents[0]
    for _, operand in entry.step.kernel.stores:
        use, rows = entry.uses[operand], needed.get(entry.tiles[operand])
        if use is not None and rows is not None:
            start, stop = (row - use.rows[0] for row in rows)
            span = (max(start, 0), min(stop, extent)) if use.pace else (0, extent)
            if start < (extent if use.pace else 1) and stop > 0:
                found = _hull(span, found)
    return found


def _stage(number: int, entry: Entry, span: Rows, ends: set[int], held: dict[int, Rows]) -> Stage:
    step, accesses, places = entry.step, [], []
    for slot, (access, use) in enumerate(zip(step.accesses, entry.uses, strict=True)):
        first = access.offset + span[0] * access.strides[0]
        if access.slot == NO_MEMORY or use is None:
            accesses.append(access._replace(offset=first))
            continue
        tile, itemsize = entry.tiles[slot], step.kernel.operands[slot].dtype.itemsize
        accesses.append(access._replace(slot=slot, offset=0))
        start = use.offset + first * itemsize - held[tile][0] * use.grid.row_bytes
        places.append((slot, tile, start))
    extents = span[1] - span[0], *step.extents[1:]
    layout = extents, tuple(accesses), tuple(places)
    return Stage((number,), step.kernel, *layout, entry.in_place, tuple(ends), step.suspects)


def _merged(stages: Sequence[Stage], entries: Sequence[Entry]) -> tuple[Stage, ...]:
    merged = [stages[0]]
    for stage in stages[1:]:
        numbers = (*merged[-1].entries, *stage.entries)
        is_alike = stage.in_place and entries[numbers[0]] == entries[numbers[-1]]
        if is_alike and len(numbers) <= _LONGEST_CHAIN:
            merged[-1] = merged[-1]._replace(entries=numbers, ends=stage.ends)
        else:
            merged.append(stage)
    return tuple(merged)


def _band(entries: Sequence[Entry], wanted: dict[int, Rows], band: int, trims: bool) -> Band | None:
    held, grids, written, new = dict(wanted), {}, set[int](), set[int]()
    runs: list[tuple[int, Entry, Rows, set[int]]] = []
    for number, entry in reversed(list(enumerate(entries))):
        if (span := _iterations(entry, held)) is None:
            continue
        ends = {tile for tile, use in zip(entry.tiles, entry.uses, strict=True) if use} - {*held}
        for tile, use in zip(entry.tiles, entry.uses, strict=True):
            if use is not None:
                rows = use.rows[0] + span[0] * use.pace, use.rows[1] + (span[1] - 1) * use.pace
                held[tile], grids[tile] = _hull(rows, held.get(tile)), use.grid
        stored = {entry.tiles[store.operand] for store in entry.step.kernel.stores}
        written, new = written | stored, new if entry.in_place else new | stored
        runs.insert(0, (number, entry, span, ends))
    if not runs:
        return None
    inputs: dict[planning.Input, int] = {}
    tiles = {}
    for tile, grid in grids.items():
        region, pieces = (held[tile], *uncut(grid.shape[1:])), []
        for cell, own, part in () if tile in new else grid.overlaps(region):
            taken = slices_of(part, own)
            is_trimmed = trims and planning.is_worth_trimming(grid, cell, taken)
            cut = tuple((along.start, along.stop) for along in taken) if is_trimmed else None
            number = inputs.setdefault(planning.Input(tile, cell, cut), len(inputs))
            pieces.append((number, () if is_trimmed else taken, slices_of(part, region)))
        tiles[tile] = Tile(shape_of(region), grid.dtype, tuple(pieces), tile in written)
    results = [tile for tile in wanted if tile in written]
    rows_of = ((tile, slices_of((wanted[tile],), (held[tile],))[0]) for tile in results)
    stages = tuple(_stage(*run, held) for run in runs)
    cells = tuple((tile, (band, *[0] * len(grids[tile].edges[1:]))) for tile in results)
    return Band(
        Parcel(BandTask(tiles, stages, _merged(stages, entries), tuple(rows_of))),
        tuple(inputs),
        cells,
    )


@lru_cache(maxsize=64)
def divide(
    entries: tuple[Entry, ...], results: tuple[tuple[int, Grid], ...], trims: bool
) -> list[Band]:
    """Return the tasks that leave some tiles' buffers as the entries would.

    Those buffers have equally many bands. A band that no entry writes has no task.
    """
    numbers = range(len(results[0][1].edges[0]) - 1)
    rows = ({t: (grid.edges[0][n], grid.edges[0][n + 1]) for t, grid in results} for n in numbers)
    bands = (_band(entries, wanted, n, trims) for n, wanted in enumerate(rows))
    return [band for band in bands if band is not None]
