"""Divide a step into tasks: one for each chunk of its largest operand, or of its target."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from arrayproto.common import limits
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import DType
from arrayproto.jit.kernel import NO_MEMORY, Access, Step
from arrayproto.runtime.dask import partition
from arrayproto.runtime.dask.grid import Box, Cell, Edges, Grid, Route, boxes, shape_of, uncut
from arrayproto.runtime.dask.parcels import Parcel
from arrayproto.runtime.dask.tasks import KernelTask, Part, Reach
from arrayproto.runtime.dask.windows import Key, window

_MOST_PARTS = 27  # the inside, faces, edges and corners of a stencil in three dimensions

# By operand, the grid of its buffer and the bytes to its slot. It is None for new results.
Places = tuple[tuple[Grid, int] | None, ...]


class Input(NamedTuple):
    """What a task needs of the chunk at `cell` of an operand's buffer: all of it, or a `part`."""

    operand: int
    cell: Cell
    part: Box | None


class PlannedTask(NamedTuple):
    """A task, its inputs, and the cell of each result in its grid."""

    task: Parcel[KernelTask]
    inputs: tuple[Input, ...]
    cells: tuple[Cell, ...]


class Division(NamedTuple):
    """The tasks for a step, and the grid of each store. Results that share a cell are combined."""

    tasks: tuple[PlannedTask, ...]
    grids: tuple[Grid, ...]


def places_of(step: Step, operands: Mapping[int, tuple[Grid, int]], in_place: bool) -> Places:
    """Return the places of a step's operands. Its stores have none, unless it writes in place."""
    new = () if in_place else [store.operand for store in step.kernel.stores]
    return tuple(None if n in new else operands.get(n) for n in range(len(step.accesses)))


def operand_route(step: Step, operand: int, grid: Grid, offset: int) -> Route:
    """Return the route of an operand, over the positions that each loop can reach."""
    access, size = step.accesses[operand], step.kernel.operands[operand].dtype.itemsize
    strides = tuple(stride * size for stride in access.strides)
    start = offset + access.offset * size
    if access.reach:
        low, high = access.reach
        return Route(grid, (start,), (strides,), size, True, (low * size, high * size))
    return grid.route(start, access.shape(step.extents), strides, size)


def operand_cuts(step: Step, operand: int, along: Route, has_wraps: bool = True) -> list[set[int]]:
    """Return, for each loop, the iterations at which an operand enters another chunk."""
    access = step.accesses[operand]
    cuts = along.cuts(access.shape(step.extents))
    for loop, (shift, period) in enumerate(zip(access.shifts, access.periods, strict=True)):
        if period:
            moved = {(at - shift) % period for at in (0, *cuts[loop])} if has_wraps else cuts[loop]
            cuts[loop] = {at for at in moved if 0 < at < step.extents[loop]}
    return cuts


def _edges(cuts: list[set[int]], box: Box) -> tuple[Edges, ...]:
    pairs = zip(cuts, box, strict=True)
    return tuple((a, *sorted(at for at in along if a < at < b), b) for along, (a, b) in pairs)


def _task_edges(step: Step, routes: dict[int, Route], threads: int) -> tuple[Edges, ...]:
    """Follow the chunks of the largest operand, and cut further if there is much more work."""
    kernel = step.kernel
    is_free = [not r or (kernel.splittable and not kernel.keeps_order) for r in kernel.reduced]
    cuts: list[set[int]] = [set() for _ in is_free]
    wanted, routes = 1, {n: route for n, route in routes.items() if not step.accesses[n].reach}
    if routes:
        leader = max(routes, key=step.operand_bytes)
        cuts = operand_cuts(step, leader, routes[leader], has_wraps=False)
        wanted = math.prod(len(along) + 1 for along in cuts)
        cuts = [along if free else set() for along, free in zip(cuts, is_free, strict=True)]
    itemsize = max(operand.dtype.itemsize for operand in kernel.operands)
    if not routes or step.size * itemsize > 8 * step.operand_bytes(leader):
        written = sum(step.operand_bytes(store.operand) for store in kernel.stores)
        busy = min(partition.chunk_count(step.size * itemsize, threads), threads)
        wanted = max(wanted, busy, partition.chunk_count(written, threads))
    for loop, extent in enumerate(step.extents):
        missing = wanted // math.prod(len(along) + 1 for along in cuts)
        if missing > 1 and is_free[loop]:
            cuts[loop] = set(partition.even_edges(extent, missing * (len(cuts[loop]) + 1)))
    return _edges(cuts, uncut(step.extents))


def _result_route(step: Step, operand: int, edges: tuple[Edges, ...]) -> Route:
    """Return the route of a new result, which has a chunk for each box."""
    strides, dtype = step.accesses[operand].strides, step.kernel.operands[operand].dtype
    loops = [loop for loop in layout.stride_order(strides) if strides[loop]]
    grid = Grid(tuple(edges[loop] for loop in loops) or ((0, 1),), dtype)
    return operand_route(step, operand, grid, 0)


def routes_of(
    step: Step, places: Places, threads: int
) -> tuple[dict[int, Route], tuple[Edges, ...]]:
    """Return the route of each operand in memory, and where the loops are cut into tasks."""
    routes = {n: operand_route(step, n, *place) for n, place in enumerate(places) if place}
    stored = [store.operand for store in step.kernel.stores]
    if stored[0] in routes:
        cuts = operand_cuts(step, stored[0], routes[stored[0]])
        return routes, _edges(cuts, uncut(step.extents))
    edges = _task_edges(step, routes, threads)
    return routes | {operand: _result_route(step, operand, edges) for operand in stored}, edges


@lru_cache(maxsize=512)
def divide(step: Step, places: Places, threads: int, device: str, trims: bool) -> Division | None:
    """Return the tasks for a step, or None if a store in place would straddle its chunks.

    With `trims`, a task that needs little of a chunk is given only that.
    """
    routes, edges = routes_of(step, places, threads)
    stored = [store.operand for store in step.kernel.stores]
    in_place = places[stored[0]] is not None
    planner = _TaskPlanner(step, routes, device, trims)
    tasks = [planner.plan(box, in_place) for _, box in boxes(edges)]
    planned = tuple(task for task in tasks if task is not None)
    if in_place and len({task.cells for task in planned}) < len(tasks):
        return None
    return Division(planned, tuple(routes[operand].grid for operand in stored))


class _TaskPlanner:
    def __init__(self, step: Step, routes: dict[int, Route], device: str, trims: bool) -> None:
        self.step, self.routes, self.device, self.trims = step, routes, device, trims
        self.stored = [store.operand for store in step.kernel.stores]
        self.cuts: list[set[int]] = [set() for _ in step.extents]
        # A reduction that is split into parts needs all of its result to itself.
        for operand in () if step.kernel.splittable else step.kernel.loaded:
            for loop, along in enumerate(operand_cuts(step, operand, routes[operand])):
                self.cuts[loop] |= set() if step.kernel.reduced[loop] else along

    def plan(self, box: Box, in_place: bool) -> PlannedTask | None:
        routes = [self.routes[operand] for operand in self.stored]
        targets = [list(r.grid.overlaps(r.region(box))) for r in routes]
        if any(len(overlaps) > 1 for overlaps in targets):
            return None
        parts = [part for _, part in boxes(_edges(self.cuts, box))]
        inputs: dict[Input, int] = {}
        operands = range(len(self.step.accesses))
        planned = tuple(
            Part(shape_of(part), tuple(self._reach(n, part, inputs) for n in operands))
            for part in (parts if len(parts) <= _MOST_PARTS else [box])
        )
        cells = tuple(overlaps[0][0] for overlaps in targets)
        owned = (shape_of(overlaps[0][1]) for overlaps in targets)
        results = tuple(zip(owned, (r.grid.dtype for r in routes), strict=True))
        updates = in_place and not self._covers(box, *results[0])
        task = KernelTask(
            self.step.kernel, planned, results, updates, self.device, self.step.suspects
        )
        previous = [Input(self.stored[0], cells[0], None)] if updates else []
        return PlannedTask(Parcel(task), (*inputs, *previous), cells)

    def _covers(self, box: Box, shape: layout.Shape, dtype: DType) -> bool:
        elements = math.prod(self.step.accesses[self.stored[0]].shape(shape_of(box)))
        return elements * self.routes[self.stored[0]].itemsize == math.prod(shape) * dtype.itemsize

    def _reach(self, operand: int, box: Box, inputs: dict[Input, int]) -> Reach:
        access, positions = _narrowed(self.step.accesses[operand], box)
        if access.slot == NO_MEMORY:
            first = sum(s * a for s, (a, _) in zip(access.strides, positions, strict=True))
            return Reach(access._replace(offset=access.offset + first), None, ())
        seen = window(self.routes[operand], positions)
        if operand in self.stored:
            return Reach(access, seen, ((self.stored.index(operand), seen.pieces[0].taken),))
        sources = []
        for cell, taken, _ in seen.pieces:
            is_trimmed = self.trims and is_worth_trimming(self.routes[operand].grid, cell, taken)
            part = tuple((along.start, along.stop) for along in taken) if is_trimmed else None
            needed = Input(operand, cell, part)
            number = len(self.stored) + inputs.setdefault(needed, len(inputs))
            sources.append((number, () if is_trimmed else taken))
        return Reach(access, seen, tuple(sources))


def is_worth_trimming(grid: Grid, cell: Cell, key: Key) -> bool:
    """Tell whether part of a chunk is worth a task of its own, to save sending all of it."""
    size = math.prod(edges[n + 1] - edges[n] for edges, n in zip(grid.edges, cell, strict=True))
    is_large = size * grid.dtype.itemsize > limits.LITERAL_BYTES
    return is_large and 2 * math.prod(part.stop - part.start for part in key) <= size


def _narrowed(access: Access, box: Box) -> tuple[Access, Box]:
    """Return an access for some iterations, and its positions. It wraps only if they make it."""
    positions, shifts, periods = [], [], []
    for (start, stop), shift, period in zip(box, access.shifts, access.periods, strict=True):
        first = (start + shift) % period if period else start
        wraps = 0 < period < first + stop - start
        positions.append((0, period) if wraps else (first, first + stop - start))
        shifts.append(first * wraps)
        periods.append(period * wraps)
    return access._replace(shifts=tuple(shifts), periods=tuple(periods)), tuple(positions)
