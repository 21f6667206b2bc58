"""The distributed backend: a step becomes jobs, which start when its evaluation is complete."""

import math
import pickle
import weakref
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import limits
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.layout import Shape, Strides
from arrayproto.jit.ir.ops import DType
from arrayproto.jit.kernel import NO_MEMORY, Step
from arrayproto.jit.render.c import ops as cuda_ops
from arrayproto.jit.schedule import FusionLimits
from arrayproto.runtime import overlap, views
from arrayproto.runtime.base import Arguments, Backend, Overwrite, Place, Scope
from arrayproto.runtime.cpu.backend import CpuBackend
from arrayproto.runtime.dask import partition, planning, tasks
from arrayproto.runtime.dask.buffer import ChunkedBuffer, trimmed
from arrayproto.runtime.dask.engines import Engine
from arrayproto.runtime.dask.grid import Cell, Edges, Grid, boxes, even_edges, shape_of, slices_of
from arrayproto.runtime.dask.jobs import Chunk, Job, computed, folded
from arrayproto.runtime.dask.memories import memory
from arrayproto.runtime.gpu.cuda.backend import CudaBackend

_KERNEL_BACKENDS: dict[str, type[Backend]] = {"cpu": CpuBackend, "cuda": CudaBackend}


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

    device = "distributed"
    is_remote = True
    library = Scope.DASK, Scope.REMOTE
    sizes = limits.OffHost

    def __init__(self, config: Any, engine: Engine) -> None:
        self.config, self.engine = config, engine
        self.gather_limit = config.gather_limit
        # Tasks merge the loops for themselves. Until then, each can be cut where the chunks are.
        self.fusion: FusionLimits = _KERNEL_BACKENDS[config.chunk_device].fusion._replace(
            merges_loops=False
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
        blank = {
            cell: partial(np.zeros, shape_of(box), dtype) for cell, box in boxes(buffer.grid.edges)
        }
        buffer.chunks = {cell: computed("empty", make) for cell, make in blank.items()}
        return buffer

    def duplicate(self, buffer: Any) -> ChunkedBuffer:
        """Return a copy of a buffer, which can share its chunks since they never change."""
        copy = self.allocate(buffer.nbytes)
        copy.grid, copy.chunks = buffer.grid, buffer.chunks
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
        places = [None if a.slot == NO_MEMORY else arguments[a.slot] for a in step.accesses]
        buffers: list[Any] = [place and place[0] for place in places]
        if (
            overwrite is not None
            and any(step.kernel.reduced)
            and len(buffers[stored[0]].chunks) > 1
        ):
            # The rows of the reduction may run across the target's chunks.
            into_staging, back = overlap.staged(step)
            staging = self.allocate(back.operand_bytes(0))
            self.run(into_staging, {**arguments, overlap.STAGING: (staging, 0)}, None)
            return self.run(back, {**arguments, overlap.STAGING: (staging, 0)}, overwrite)
        division = self._divide(step, places, () if overwrite else stored)
        if division is None and overwrite is not None:
            buffers[stored[0]].flatten(self._runs_of_target(step, *overwrite.place))
            division = self._divide(step, places, ())
        assert division is not None
        results = self._jobs(step, division, buffers, [arguments[slot] for slot in step.scalars])
        for operand, grid, chunks in zip(stored, division.grids, results, strict=True):
            buffer = buffers[operand]
            update = partial(vars(buffer).update, grid=grid, chunks=buffer.chunks | chunks)
            update() if overwrite is None else overwrite.apply(update)
        made = [chunk for chunks in results for chunk in chunks.values()]
        self.admit(made, sum(buffers[operand].nbytes for operand in stored))
        return 0

    def _divide(self, step: Step, places: list[Any], new: Any) -> planning.Division | None:
        grids = (None if p is None or n in new else (p[0].grid, p[1]) for n, p in enumerate(places))
        is_remote = self.engine.client is not None
        return planning.divide(
            step, tuple(grids), self.threads, self.config.chunk_device, is_remote
        )

    def _runs_of_target(self, step: Step, buffer: Any, offset: int) -> Edges:
        """Return edges in bytes that fall between the iterations of a store's widest loop."""
        stored = step.kernel.stores[0].operand
        access, itemsize = step.accesses[stored], step.kernel.operands[stored].dtype.itemsize
        stride, start = (
            max(map(abs, access.strides)) * itemsize or itemsize,
            offset + step.spans[stored][1],
        )
        even = even_edges(buffer.nbytes, len(buffer.chunks))[1:-1]
        moved = {start + (edge - start) // stride * stride for edge in even}
        return 0, *sorted(edge for edge in moved if edge > 0), buffer.nbytes

    def _jobs(
        self, step: Step, division: planning.Division, buffers: list[Any], scalars: list[Any]
    ) -> list[dict[Cell, Chunk]]:
        """Return the new chunks of each store."""
        parts: list[dict[Cell, list[Chunk]]] = [defaultdict(list) for _ in division.grids]
        for task, inputs, cells in division.tasks:
            chunks = [(buffers[operand].chunks[cell], part) for operand, cell, part in inputs]
            given = [trimmed(chunk, slices_of(part)) if part else chunk for chunk, part in chunks]
            job = Job(partial(task.run, scalars), given, "fused")
            for index, cell in enumerate(cells):
                parts[index][cell].append(Chunk(job, index))
        folds = (
            partial(tasks.fold, step.kernel.body[value].param) for value, _ in step.kernel.stores
        )
        return [
            {cell: folded("fold", fold, chunks) for cell, chunks in by_cell.items()}
            for fold, by_cell in zip(folds, parts, strict=True)
        ]

    def admit(self, chunks: list[Chunk], nbytes: int) -> None:
        """Have new chunks started, unless they are large and can be read from a file again."""
        is_small = nbytes <= limits.SMALLEST_CHUNK_BYTES
        # At once, or a later pass over the same file would keep this one's chunks in memory.
        self.engine.start(
            [
                c
                for c in chunks
                if c.job.is_streamed and (is_small or c.job.lineage > limits.MAX_LINEAGE)
            ]
        )
        self._unstarted += [weakref.ref(chunk) for chunk in chunks if not chunk.job.is_streamed]

    def flush(self) -> None:
        """Start the new chunks that some buffer still has."""
        references, self._unstarted = self._unstarted, []
        self.engine.start([chunk for reference in references if (chunk := reference())])

    def synchronize(self, buffers: Iterable[Any] = ()) -> None:
        """Wait for the chunks of some buffers, except those that `admit` left in their files."""
        chunks = (chunk for buffer in buffers for chunk in buffer.chunks.values())
        self.engine.wait([chunk for chunk in chunks if not chunk.job.is_streamed])

    def source(self, step: Step) -> str:
        """Return the source that a step compiles from, if its loops are left as they are."""
        return memory(self.config.chunk_device).backend.source(step)
