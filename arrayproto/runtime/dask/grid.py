"""How a buffer is cut into chunks, and how loops move through them."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

from arrayproto.jit.ir import layout
from arrayproto.jit.ir.layout import Shape, Strides
from arrayproto.jit.ir.ops import DType

Edges = tuple[int, ...]  # along one axis, from zero to its length
Box = tuple[tuple[int, int], ...]  # a start and a stop for each axis
Cell = tuple[int, ...]  # a chunk's place in its grid


def uncut(shape: Shape) -> Box:
    """Return the box of a whole shape. As edges, it makes a single chunk."""
    return tuple((0, extent) for extent in shape)


def lengths_of(edges: tuple[Edges, ...]) -> tuple[Shape, ...]:
    """Return the lengths of the chunks along each axis, as Dask describes them."""
    return tuple(tuple(int(stop - start) for start, stop in pairwise(along)) for along in edges)


def boxes(edges: tuple[Edges, ...]) -> Iterator[tuple[Cell, Box]]:
    """Yield each part that some edges make."""
    for parts in product(*(enumerate(pairwise(along)) for along in edges)):
        yield tuple(number for number, _ in parts), tuple(span for _, span in parts)


def shape_of(box: Box) -> Shape:
    """Return the lengths of a box."""
    return tuple([stop - start for start, stop in box])


def slices_of(box: Box, within: Box | None = None) -> tuple[slice, ...]:
    """Return the key that selects a box from an array that holds another."""
    origins = [0] * len(box) if within is None else [start for start, _ in within]
    return tuple(slice(a - at, b - at) for (a, b), at in zip(box, origins, strict=True))


class Grid(NamedTuple):
    """A buffer as an array in C order, with the edges of its chunks along each axis."""

    edges: tuple[Edges, ...]
    dtype: DType

    @property
    def shape(self) -> Shape:
        """The shape of the whole."""
        return tuple(along[-1] for along in self.edges)

    @property
    def row_bytes(self) -> int:
        """The bytes from one position of the first axis to the next."""
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def overlaps(self, region: Box) -> Iterator[tuple[Cell, Box, Box]]:
        """Yield each chunk that a region touches: its cell, its box, and what they share."""
        pairs = zip(self.edges, region, strict=True)
        touched = (range(bisect_right(e, a) - 1, bisect_left(e, b)) for e, (a, b) in pairs)
        for cell in product(*touched):
            own = tuple((along[n], along[n + 1]) for along, n in zip(self.edges, cell, strict=True))
            shared = ((max(a, c), min(b, d)) for (a, b), (c, d) in zip(own, region, strict=True))
            yield cell, own, tuple(shared)

    def route(self, offset: int, shape: Shape, strides: Strides, itemsize: int) -> "Route":
        """Return the route of a view, whose offset and strides are in bytes."""
        extents = (*self.shape, self.dtype.itemsize)
        weights = layout.dense_strides(extents)

        def unravel(position: int) -> list[int]:
            return [position // weight % n for n, weight in zip(extents, weights, strict=True)]

        strides = layout.broadcast_strides(shape, strides, 0)
        starts, neighbours = unravel(offset), [unravel(offset + stride) for stride in strides]
        steps = [tuple(other[axis] - at for other in neighbours) for axis, at in enumerate(starts)]
        room = (*self.shape, self.dtype.itemsize - itemsize + 1)
        for start, along, extent in zip(starts, steps, room, strict=True):
            low, high = layout.reach(shape, along)
            if start + low < 0 or start + high >= extent:
                return Route(self, (offset,), (strides,), itemsize, is_flat=True)
        return Route(self, tuple(starts), tuple(steps), itemsize, is_flat=False)


class Route(NamedTuple):
    """Where in a grid the elements of an operand are: a start, and a step for each loop.

    There is such a pair for each axis of the grid, and a last for the bytes within an element. A
    flat route runs across the axes instead, and has a single pair, in bytes. The table of a gather
    has a flat route that stands still, and a `spread`: the bytes to its lowest and highest element.
    """

    grid: Grid
    starts: tuple[int, ...]
    steps: tuple[Strides, ...]
    itemsize: int
    is_flat: bool
    spread: tuple[int, int] = 0, 0

    def _reach(self, axis: int, box: Box) -> tuple[int, int]:
        low, high = layout.reach(shape_of(box), self.steps[axis])
        corner = self.corner(box)[axis]
        return corner + low + self.spread[0], corner + high + self.spread[1]

    def corner(self, box: Box) -> list[int]:
        """Return the position of the first element of some iterations."""
        moved = (sum(s * a for s, (a, _) in zip(steps, box, strict=True)) for steps in self.steps)
        return [at + by for at, by in zip(self.starts, moved, strict=True)]

    def region(self, box: Box) -> Box:
        """Return the least box of the grid that holds the elements of some iterations."""
        if not self.is_flat:
            reaches = (self._reach(axis, box) for axis in range(len(self.grid.edges)))
            return tuple((low, high + 1) for low, high in reaches)
        (low, high), row = self._reach(0, box), self.grid.row_bytes
        rows = low // row, (high + self.itemsize - 1) // row + 1
        return rows, *uncut(self.grid.shape[1:])

    def cuts(self, shape: Shape) -> list[set[int]]:
        """Return, for each loop, the iterations at which it enters another chunk."""
        cuts: list[set[int]] = [set() for _ in shape]
        unit = self.grid.row_bytes if self.is_flat else 1
        for edges, start, steps in zip(self.grid.edges, self.starts, self.steps, strict=False):
            loop = max(range(len(shape)), key=lambda n: abs(steps[n]))
            step, others = steps[loop], (*shape[:loop], 1, *shape[loop + 1 :])
            lowest = start + layout.reach(others, steps)[0]
            for edge in edges[1:-1] if step else ():
                ahead = edge * unit - lowest
                cuts[loop].add(-(-ahead // step) if step > 0 else ahead // step + 1)
        return [{at for at in along if 0 < at < n} for along, n in zip(cuts, shape, strict=True)]

    def edges(self, shape: Shape) -> tuple[Edges, ...]:
        """Return the edges that `cuts` gives each loop."""
        return tuple((0, *sorted(at), n) for at, n in zip(self.cuts(shape), shape, strict=True))
