"""The part of a buffer that one task reads, put together from the chunks that it touches."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arrayproto.jit.ir.layout import Shape, Strides
from arrayproto.jit.ir.ops import DType
from arrayproto.runtime import views
from arrayproto.runtime.dask.grid import Box, Cell, Route, shape_of, slices_of
from arrayproto.runtime.dask.memories import ChunkArray, Memory, memory

Key = tuple[slice, ...]


class Piece(NamedTuple):
    """Part of a chunk, and where it goes in a window."""

    cell: Cell
    taken: Key
    placed: Key


class ChunkWindow(NamedTuple):
    """A region of a grid, and an operand's route through it."""

    shape: Shape
    dtype: DType
    pieces: tuple[Piece, ...]
    corner: tuple[int, ...]
    steps: tuple[Strides, ...]
    is_flat: bool

    def assemble(self, where: Memory, parts: Sequence[ChunkArray]) -> NDArray[Any]:
        """Return the region, given what each piece takes. It is a copy only if it has to be."""
        if len(parts) == 1:
            array = where.take(parts[0])
            return array.copy() if self.is_flat and not array.flags.c_contiguous else array
        array = where.empty(self.shape, self.dtype)
        for piece, part in zip(self.pieces, parts, strict=True):
            where.copy(part, array[piece.placed])
        return array

    def locate(self, array: NDArray[Any]) -> tuple[int, Strides]:
        """Return the bytes from an assembled region to the operand, and along each of its loops."""
        weights = (1,) if self.is_flat else (*array.strides, 1)
        along = zip(*self.steps, strict=True)
        first, *strides = (sum(map(int.__mul__, weights, row)) for row in (self.corner, *along))
        return first, tuple(strides)

    def view(self, shape: Shape, dtype: DType, *parts: ChunkArray) -> NDArray[Any]:
        """Return the operand as a read-only ndarray."""
        array = self.assemble(memory("cpu"), parts)
        first, strides = self.locate(array)
        low, high = views.byte_range(array)
        origin = np.asarray(views.Bytes(low, high - low, array, writeable=False))
        return np.ndarray(shape, dtype, origin, views.address(array) - low + first, strides)


def window(route: Route, box: Box) -> ChunkWindow:
    """Return the window for some iterations of a route's loops."""
    region, grid = route.region(box), route.grid
    overlaps = grid.overlaps(region)
    pieces = (Piece(c, slices_of(part, own), slices_of(part, region)) for c, own, part in overlaps)
    origin = [region[0][0] * grid.row_bytes] if route.is_flat else [*(a for a, _ in region), 0]
    corner = tuple(at - start for at, start in zip(route.corner(box), origin, strict=True))
    shape = shape_of(region)
    return ChunkWindow(shape, grid.dtype, tuple(pieces), corner, route.steps, route.is_flat)
