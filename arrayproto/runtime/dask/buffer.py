"""Bytes in chunks, on threads or on a cluster."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import hooks
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.ir.layout import Shape
from arrayproto.jit.ir.ops import DType
from arrayproto.runtime import views
from arrayproto.runtime.base import RemoteBuffer
from arrayproto.runtime.dask.engines import Engine
from arrayproto.runtime.dask.grid import Box, Cell, Edges, Grid, Route, boxes, shape_of, slices_of
from arrayproto.runtime.dask.jobs import Chunk, computed
from arrayproto.runtime.dask.memories import ChunkArray, on_host
from arrayproto.runtime.dask.planning import is_worth_trimming
from arrayproto.runtime.dask.windows import ChunkWindow, Key, window
from arrayproto.runtime.remote import made_up_address

if TYPE_CHECKING:
    from arrayproto.runtime.dask.log import StepLog

BYTE = np.dtype(np.uint8)


def _cut_out(key: Key, array: ChunkArray) -> NDArray[Any]:
    return np.array(on_host(array[key]))


def trimmed(chunk: Chunk, key: Key) -> Chunk:
    """Return part of a chunk, cut out on the worker that holds it, or read from its file."""
    if (read := chunk.job.read_part) is not None:
        return computed("read", partial(read, key), is_source=True)
    return computed("halo", partial(_cut_out, key), chunk)


def _viewed(
    seen: ChunkWindow, keys: list[Key], shape: Shape, dtype: DType, *arrays: ChunkArray
) -> NDArray[Any]:
    return seen.view(shape, dtype, *(array[key] for array, key in zip(arrays, keys, strict=True)))


class Block(NamedTuple):
    """Part of an array: a function that makes a read-only ndarray of it from some chunks."""

    open: Callable[..., NDArray[Any]]
    chunks: list[Chunk]


class ChunkedBuffer(RemoteBuffer):
    """A grid of chunks. A step's result gets its grid from that step.

    Attributes
    ----------
    log : StepLog or None
        It has steps that write the buffer, as its `tile`. Asking for the chunks seals it.
    """

    is_shared = False
    log: "StepLog | None" = None
    tile = 0

    def __init__(self, engine: Engine, nbytes: int) -> None:
        self.engine, self.nbytes = engine, nbytes
        self.address = made_up_address()
        self.grid = Grid(((0, nbytes),), BYTE)
        self._chunks: dict[Cell, Chunk] = {}

    @property
    def chunks(self) -> dict[Cell, Chunk]:
        """The chunks by cell. Once a step has seen this dictionary, it is replaced, not changed."""
        while (log := self.log) is not None:
            log.seal()
        return self._chunks

    @chunks.setter
    def chunks(self, chunks: dict[Cell, Chunk]) -> None:
        self._chunks = chunks

    def route_of(self, view: NDArray[Any]) -> Route:
        """Return the route of a view, which has one loop even if it has no axes."""
        shape, strides = view.shape or (1,), view.strides or (0,)
        return self.grid.route(views.offset(view), shape, strides, view.itemsize)

    def block(self, along: Route, box: Box, dtype: DType) -> Block:
        """Return the elements at some iterations of a route."""
        seen, chunks, keys = window(along, box), [], []
        for cell, taken, _ in seen.pieces:
            chunk = self.chunks[cell]
            is_far = chunk.job.value is None and is_worth_trimming(self.grid, cell, taken)
            is_trimmed = is_far or chunk.job.read_part is not None
            chunks.append(trimmed(chunk, taken) if is_trimmed else chunk)
            keys.append(() if is_trimmed else taken)
        return Block(partial(_viewed, seen, keys, shape_of(box), dtype), chunks)

    def _copy_into(self, into: NDArray[Any], along: Route) -> None:
        """Gather a chunk's worth at a time, so that no region is assembled twice."""
        edges = along.edges(into.shape)
        blocks = {box: self.block(along, box, into.dtype) for _, box in boxes(edges)}
        with hooks.span("transfer", "to the host", "distributed", into.nbytes):
            arrays = iter(self.engine.gather([c for b in blocks.values() for c in b.chunks]))
            for box, block in blocks.items():
                into[slices_of(box)] = block.open(*(next(arrays) for _ in block.chunks))

    def fetch(self, view: NDArray[Any]) -> NDArray[Any]:
        """Return a copy, in main memory, of the elements that a view stands for."""
        result = np.empty_like(view)
        if view.size:
            self._copy_into(result.reshape(view.shape or 1), self.route_of(view))
        return result

    def read(self, start: int, into: NDArray[np.uint8]) -> None:
        """Copy bytes to main memory."""
        self._copy_into(into, self.grid.route(start, into.shape, (1,), 1))

    def write(self, start: int, data: NDArray[np.uint8]) -> None:
        """Copy bytes from main memory, into new chunks for all the rows that they touch."""
        grid, stop = self.grid, start + data.size
        rows = [edge * grid.row_bytes for edge in grid.edges[0]]
        low, high = max(at for at in rows if at <= start), min(at for at in rows if at >= stop)
        if (low, high) != (start, stop):
            patch, data = data, np.empty(high - low, BYTE)
            self.read(low, data)
            data[start - low : stop - low] = patch
        region = (low // grid.row_bytes, high // grid.row_bytes), *((0, n) for n in grid.shape[1:])
        values = data.view(grid.dtype).reshape(shape_of(region))
        parts = {cell: values[slices_of(own, region)] for cell, own, _ in grid.overlaps(region)}
        with hooks.span("transfer", "to the device", "distributed", stop - start):
            chunks = self.engine.put(part.copy() for part in parts.values())
        self.engine.new_bytes += high - low
        self.chunks = self.chunks | dict(zip(parts, chunks, strict=True))

    def flatten(self, edges: Edges) -> None:
        """Rechunk the buffer as a flat array of bytes, with the given edges."""
        along = self.grid.route(0, (self.nbytes,), (1,), 1)
        blocks = {cell: self.block(along, box, BYTE) for cell, box in boxes((edges,))}
        chunks = {cell: computed("rechunk", b.open, *b.chunks) for cell, b in blocks.items()}
        self.grid, self.chunks = Grid((edges,), BYTE), chunks


def chunked(buffer: Buffer) -> ChunkedBuffer:
    """Narrow the type of a buffer that a `ClusterBackend` has made."""
    assert isinstance(buffer, ChunkedBuffer)
    return buffer
