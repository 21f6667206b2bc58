"""The distributed backend: each step becomes jobs, which start at the end of an evaluation."""

import math
import pickle
import weakref
from collections import defaultdict
from collections.abc import Container, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import limits
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.ir.layout import Shape, Strides
from arrayproto.jit.ir.ops import DType
from arrayproto.jit.kernel import NO_MEMORY, Step
from arrayproto.jit.render.c import ops as cuda_ops
from arrayproto.runtime import overlap, views
from arrayproto.runtime.base import Arguments, Backend, Overwrite, Place, Scope, once
from arrayproto.runtime.cpu.backend import CpuBackend
from arrayproto.runtime.dask import partition, planning, tasks
from arrayproto.runtime.dask.buffer import ChunkedBuffer, chunked, trimmed
from arrayproto.runtime.dask.engines import Engine
from arrayproto.runtime.dask.grid import Cell, Edges, Grid, boxes, shape_of, slices_of
from arrayproto.runtime.dask.jobs import Chunk, ChunkJob, computed
from arrayproto.runtime.dask.memories import memory
from arrayproto.runtime.gpu.cuda.backend import CudaBackend

_KERNEL_BACKENDS: dict[str, type[Backend]] = {"cpu": CpuBackend, "cuda": CudaBackend}


_Places = dict[int, tuple[ChunkedBuffer, int]]  # by operand


class ClusterOptions(Protocol):
    """The fields of `DistributedConfig` that a backend reads."""

    @property
    def strategy(self) -> str:
        """Which axes of new data are cut."""

    @property
    def chunks(self) -> partition.ChunkSpec | None:
        """The chunks of new data, if they are given."""

    @property
    def chunk_device(self) -> str:
        """Where workers run kernels."""

    @property
    def gather_limit(self) -> int:
        """The most bytes that a fallback may bring to this process."""


@lru_cache(maxsize=1024)
def _pickles(ufunc: np.ufunc) -> bool:
    try:
        return pickle.loads(pickle.dumps(ufunc)) is ufunc
    except (pickle.PicklingError, AttributeError, TypeError):
        return False


def grid_for(edges: tuple[Edges, ...], strides: Strides, dtype: DType) -> Grid:
    """Return the grid of a gapless array that has some edges along each of its axes."""
    return Grid(tuple(edges[axis] for axis in layout.stride_order(strides)) or ((0, 1),), dtype)


class ClusterBackend(Backend):
    """Chunks on one engine, under a `DistributedConfig`."""

    config: ClusterOptions
    device = "distributed"
    is_remote = True
    library = Scope.DASK, Scope.REMOTE
    sizes = limits.OffHost

    def __init__(self, config: ClusterOptions, engine: Engine) -> None:
        self.config, self.engine = config, engine
        self.gather_limit = config.gather_limit
        # Tasks merge the loops for themselves. Until then, each can be cut where the chunks are.
        self.fusion = _KERNEL_BACKENDS[config.chunk_device].fusion._replace(
            max_writes=1, merges_loops=False
        )
        self.threads = engine.threads
        self._unstarted: list[weakref.ref[Chunk]] = []

    @property
    def location(self) -> str:
        """Where the buffers are. Only arrays with the same one can be operands together."""
        return self.device if self.engine.client is None else f"distributed:{self.engine.client.id}"

    @property
    def move_hint(self) -> str:
        """An expression that brings an array ``x`` to this location."""
        return "DistributedNdarray(x, config), giving the config of the other"

    def can_compute(self, ufunc: np.ufunc, inputs: tuple[DType, ...]) -> bool:
        """Tell whether the workers' kernels have a ufunc's loop for the given dtypes."""
        if self.config.chunk_device == "cuda":
            return cuda_ops.expression(ufunc, inputs) is not None
        return self.engine.client is None or _pickles(ufunc)

    def edges_for(self, shape: Shape, strides: Strides, itemsize: int) -> tuple[Edges, ...]:
        """Return where to cut new data."""
        chunks = self.config.chunks
        if chunks is not None and (type(chunks) is not tuple or len(chunks) == len(shape)):
            with suppress(ValueError):  # it is meant for an array of another shape
                return partition.as_given(chunks, shape)
        nbytes = math.prod(shape) * itemsize
        if nbytes >= 2 * limits.SMALLEST_CHUNK_BYTES:
            self.threads = self.engine.threads
        count = partition.chunk_count(nbytes, self.threads)
        return partition.by_strategy(self.config.strategy, shape, strides, count)

    def allocate(self, nbytes: int) -> ChunkedBuffer:
        """Return a buffer for the result of a step."""
        return ChunkedBuffer(self.engine, nbytes)

    def allocate_for(self, geometry: NDArray[Any]) -> ChunkedBuffer:
        """Return a buffer for a gapless array, whose chunks take no memory until they are used."""
        buffer, dtype = self.allocate(geometry.nbytes), geometry.dtype
        edges = self.edges_for(geometry.shape, geometry.strides, dtype.itemsize)
        buffer.grid = grid_for(edges, geometry.strides, dtype)
        for cell, box in boxes(buffer.grid.edges):
            buffer.chunks[cell] = computed("empty", partial(np.zeros, shape_of(box), dtype))
        return buffer

    def duplicate(self, buffer: Buffer) -> ChunkedBuffer:
        """Return a copy of a buffer, which can share its chunks since they never change."""
        copy = self.allocate(buffer.nbytes)
        copy.grid, copy.chunks = chunked(buffer).grid, chunked(buffer).chunks
        return copy

    def adopt(self, array: NDArray[Any]) -> Place:
        """Return the place of a copy of a plain array, which has no gaps."""
        distinct = views.distinct(array)
        buffer = self.allocate_for(distinct)
        buffer.write(0, distinct.ravel("K").view(np.uint8))
        return buffer, 0

    def run(self, step: Step, arguments: Arguments, overwrite: Overwrite | None) -> int:
        """Make the jobs for a step. Their floating-point status is not brought back."""
        stored = [store.operand for store in step.kernel.stores]
        slots = {n: a.slot for n, a in enumerate(step.accesses) if a.slot != NO_MEMORY}
        places: _Places = {n: arguments[slot] for n, slot in slots.items()}
        target = places[stored[0]][0]
        if overwrite is not None and any(step.kernel.reduced) and len(target.chunks) > 1:
            # The rows of the reduction may run across the target's chunks.
            into_staging, back = overlap.staged(step)
            staging = self.allocate(back.operand_bytes(0))
            self.run(into_staging, {**arguments, overlap.STAGING: (staging, 0)}, None)
            return self.run(back, {**arguments, overlap.STAGING: (staging, 0)}, overwrite)
        division = self._divide(step, places, () if overwrite else stored)
        if division is None and overwrite is not None:
            target.flatten(self._runs_of_target(step, overwrite.places[0]))
            division = self._divide(step, places, ())
        assert division is not None
        results = self._jobs(step, division, places, arguments)
        for operand, grid, chunks in zip(stored, division.grids, results, strict=True):
            buffer = places[operand][0]
            update = partial(vars(buffer).update, grid=grid, chunks=buffer.chunks | chunks)
            update() if overwrite is None else overwrite.apply(once(update, [()]))
        made = [chunk for chunks in results for chunk in chunks.values()]
        self.schedule(made, sum(places[operand][0].nbytes for operand in stored))
        return 0

    def _divide(self, step: Step, places: _Places, new: Container[int]) -> planning.Division | None:
        grids = {n: (buffer.grid, at) for n, (buffer, at) in places.items() if n not in new}
        by_operand = tuple(map(grids.get, range(len(step.accesses))))
        firsts = (next(iter(buffer.chunks.values()), None) for buffer, _ in places.values())
        trims = self.engine.client is not None or any(x and x.job.read_part for x in firsts)
        return planning.divide(step, by_operand, self.threads, self.config.chunk_device, trims)

    def _runs_of_target(self, step: Step, place: Place) -> Edges:
        """Return edges in bytes that fall between the iterations of a store's widest loop."""
        stored, buffer = step.kernel.stores[0].operand, chunked(place[0])
        access, itemsize = step.accesses[stored], step.kernel.operands[stored].dtype.itemsize
        stride = max(map(abs, access.strides)) * itemsize or itemsize
        start = place[1] + step.spans[stored][1]
        even = partition.even_edges(buffer.nbytes, len(buffer.chunks))[1:-1]
        moved = {start + (edge - start) // stride * stride for edge in even}
        return 0, *sorted(edge for edge in moved if edge > 0), buffer.nbytes

    def _jobs(
        self, step: Step, division: planning.Division, places: _Places, arguments: Arguments
    ) -> list[dict[Cell, Chunk]]:
        """Return the new chunks of each store."""
        scalars = [arguments[slot] for slot in step.scalars]
        parts: list[dict[Cell, list[Chunk]]] = [defaultdict(list) for _ in division.grids]
        for task, inputs, cells in division.tasks:
            chunks = [(places[operand][0].chunks[cell], part) for operand, cell, part in inputs]
            given = [trimmed(chunk, slices_of(part)) if part else chunk for chunk, part in chunks]
            job = ChunkJob(partial(task.run, scalars), given, "fused")
            for index, cell in enumerate(cells):
                parts[index][cell].append(Chunk(job, index))
        ufuncs = (step.kernel.body[value].param for value, _ in step.kernel.stores)
        return [
            {cell: tasks.combined(ufunc, chunks) for cell, chunks in by_cell.items()}
            for ufunc, by_cell in zip(ufuncs, parts, strict=True)
        ]

    def schedule(self, chunks: list[Chunk], nbytes: int) -> None:
        """Arrange for new chunks to start, unless they are large and can be read again."""
        is_small = nbytes <= limits.SMALLEST_CHUNK_BYTES
        streamed = [chunk for chunk in chunks if chunk.job.is_streamed]
        # Start these now, or a later pass over the same file would keep this one's chunks alive.
        self.engine.start([c for c in streamed if is_small or c.job.lineage > limits.MAX_LINEAGE])
        self._unstarted += [weakref.ref(chunk) for chunk in chunks if not chunk.job.is_streamed]

    def flush(self) -> None:
        """Start the new chunks that some buffer still has."""
        references, self._unstarted = self._unstarted, []
        self.engine.start([chunk for reference in references if (chunk := reference())])

    def synchronize(self, buffers: Iterable[Buffer] = ()) -> None:
        """Wait for the chunks of some buffers, except those that `schedule` left in their files."""
        chunks = (chunk for buffer in buffers for chunk in chunked(buffer).chunks.values())
        self.engine.wait([chunk for chunk in chunks if not chunk.job.is_streamed])

    def source(self, step: Step) -> str:
        """Return the source that a step compiles from, if its loops are left as they are."""
        return memory(self.config.chunk_device).backend.source(step)
