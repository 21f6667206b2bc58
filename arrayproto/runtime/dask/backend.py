"""The distributed backend: steps become jobs, which start when they are needed or many wait."""

import math
import pickle
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import limits
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.ir.layout import Shape, Strides
from arrayproto.jit.ir.ops import GATHER, DType
from arrayproto.jit.kernel import NO_MEMORY, Step
from arrayproto.jit.render.c import ops as cuda_ops
from arrayproto.runtime import copies, overlap, views
from arrayproto.runtime.base import Arguments, Backend, Overwrite, Place, Scope, once
from arrayproto.runtime.cpu.backend import CpuBackend
from arrayproto.runtime.dask import bands, partition, planning
from arrayproto.runtime.dask.buffer import BYTE, ChunkedBuffer, chunked
from arrayproto.runtime.dask.engines import Engine
from arrayproto.runtime.dask.grid import Edges, Grid, boxes, shape_of
from arrayproto.runtime.dask.jobs import Chunk, computed, in_turn
from arrayproto.runtime.dask.log import StepLog
from arrayproto.runtime.dask.making import JobMaker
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


def _grids(step: Step, places: _Places, in_place: bool) -> planning.Places:
    grids = {n: (buffer.grid, at) for n, (buffer, at) in places.items()}
    return planning.places_of(step, grids, in_place)


def _is_in_files(place: tuple[ChunkedBuffer, int]) -> bool:
    buffer = place[0]
    return buffer.log is None and any(chunk.job.is_streamed for chunk in buffer.chunks.values())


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
        self.optional_ops = frozenset([GATHER] if config.chunk_device == "cpu" else [])
        self._maker = JobMaker(engine, config.chunk_device, engine.threads)
        self._log = StepLog(self._maker.for_log)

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

    def gathers_from(self, table_bytes: int, result_bytes: int) -> bool:
        """Tell whether a table is small enough for every task to be given all of it."""
        return table_bytes <= min(result_bytes, limits.LARGEST_CHUNK_BYTES)

    def edges_for(self, shape: Shape, strides: Strides, itemsize: int) -> tuple[Edges, ...]:
        """Return where to cut new data."""
        chunks = self.config.chunks
        if chunks is not None and (type(chunks) is not tuple or len(chunks) == len(shape)):
            with suppress(ValueError):  # it is meant for an array of another shape
                return partition.as_given(chunks, shape)
        nbytes = math.prod(shape) * itemsize
        if nbytes >= 2 * limits.SMALLEST_CHUNK_BYTES:
            self._maker.threads = self.engine.threads
        count = partition.chunk_count(nbytes, self._maker.threads)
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
            zeros = partial(np.zeros, shape_of(box), dtype)
            buffer.chunks[cell] = in_turn(computed("empty", zeros))
        return buffer

    def duplicate(self, buffer: Buffer) -> ChunkedBuffer:
        """Return a copy of a buffer, which can share its chunks since they never change."""
        copy, original = self.allocate(buffer.nbytes), chunked(buffer)
        if original.log is not None:  # Asking for its chunks would end the steps that share tasks.
            step = copies.whole(original.grid.dtype, original.grid.shape)
            self.run(step, {copies.SOURCE: (original, 0), copies.TARGET: (copy, 0)}, None)
        else:
            copy.chunks, copy.grid = original.chunks, original.grid
        return copy

    def adopt(self, array: NDArray[Any]) -> Place:
        """Return the place of a copy of a plain array, which has no gaps."""
        distinct = views.distinct(array)
        buffer = self.allocate_for(distinct)
        buffer.write(0, distinct.ravel("K").view(np.uint8))
        return buffer, 0

    def run(self, step: Step, arguments: Arguments, overwrite: Overwrite | None) -> int:
        """Note a step, or make its jobs. Their floating-point status comes with their results."""
        slots = {n: a.slot for n, a in enumerate(step.accesses) if a.slot != NO_MEMORY}
        places: _Places = {n: arguments[slot] for n, slot in slots.items()}
        for operand in (n for n in places if step.accesses[n].reach):
            places[operand] = self._in_one_chunk(*places[operand], *step.spans[operand][1:])
        scalars, in_place = [arguments[slot] for slot in step.scalars], overwrite is not None
        may_wait = self.config.chunk_device == "cpu" and not any(map(_is_in_files, places.values()))
        if may_wait and (
            uses := bands.uses_of(step, _grids(step, places, in_place), self._maker.threads)
        ):
            buffers = {operand: buffer for operand, (buffer, _) in places.items()}
            note = partial(self._note, [], step, uses, buffers, scalars, in_place)
            note() if overwrite is None else overwrite.apply(note)
            return 0
        stored = [store.operand for store in step.kernel.stores]
        target = places[stored[0]][0]
        if overwrite is not None and any(step.kernel.reduced) and len(target.chunks) > 1:
            # The rows of the reduction may run across the target's chunks.
            into_staging, back = overlap.staged(step)
            staging = self.allocate(back.operand_bytes(0))
            self.run(into_staging, {**arguments, overlap.STAGING: (staging, 0)}, None)
            return self.run(back, {**arguments, overlap.STAGING: (staging, 0)}, overwrite)
        chunks = {operand: buffer.chunks for operand, (buffer, _) in places.items()}
        division = self._maker.divide(step, _grids(step, places, in_place), chunks)
        if division is None and overwrite is not None:
            target.flatten(self._runs_of_target(step, overwrite.places[0]))
            chunks = {operand: buffer.chunks for operand, (buffer, _) in places.items()}
            division = self._maker.divide(step, _grids(step, places, in_place), chunks)
        assert division is not None
        results = self._maker.for_step(step, division, chunks, scalars)
        for operand, grid, new in zip(stored, division.grids, results, strict=True):
            buffer = places[operand][0]
            update = partial(vars(buffer).update, grid=grid, _chunks=chunks[operand] | new)
            update() if overwrite is None else overwrite.apply(once(update, [()]))
        made = [chunk for new in results for chunk in new.values()]
        self.schedule(made, sum(places[operand][0].nbytes for operand in stored))
        return 0

    def _in_one_chunk(
        self, table: ChunkedBuffer, slot: int, start: int, stop: int
    ) -> tuple[ChunkedBuffer, int]:
        """Return the place of a table whose bytes are put together once, and not by each task."""
        along = table.grid.route(slot + start, (stop - start,), (1,), 1)
        block, joined = table.block(along, ((0, stop - start),), BYTE), self.allocate(stop - start)
        if len(block.chunks) == 1:
            return table, slot
        joined.chunks = {(0,): in_turn(computed("table", block.open, *block.chunks))}
        return joined, -start

    def _note(self, done: list[None], *entry: Any) -> None:
        """Put a step into the log, or into a new one. Doing so again has no effect."""
        while not done:
            if not (log := self._log).add(done, *entry):
                log.seal()
                self._log = StepLog(self._maker.for_log) if self._log is log else self._log

    def _runs_of_target(self, step: Step, place: Place) -> Edges:
        """Return edges in bytes that fall between the iterations of a store's widest loop."""
        stored, buffer = step.kernel.stores[0].operand, chunked(place[0])
        access, itemsize = step.accesses[stored], step.kernel.operands[stored].dtype.itemsize
        stride = max(map(abs, access.strides)) * itemsize or itemsize
        start = place[1] + step.spans[stored][1]
        even = partition.even_edges(buffer.nbytes, len(buffer.chunks))[1:-1]
        moved = {start + (edge - start) // stride * stride for edge in even}
        return 0, *sorted(edge for edge in moved if edge > 0), buffer.nbytes

    def schedule(self, chunks: list[Chunk], nbytes: int) -> None:
        """Arrange for new chunks to start, unless they are large and can be read again."""
        is_small = nbytes <= limits.SMALLEST_CHUNK_BYTES
        streamed = [chunk for chunk in chunks if chunk.job.is_streamed]
        # Start these now, or a later pass over the same file would keep this one's chunks alive.
        self.engine.start([c for c in streamed if is_small or c.job.lineage > limits.MAX_LINEAGE])
        self.engine.defer(chunk for chunk in chunks if not chunk.job.is_streamed)

    def flush(self) -> None:
        """Start the new chunks that some buffer still has, if enough have waited."""
        if self.engine.is_pressed or self._log.is_abandoned:
            self._log.seal()
        self.engine.flush()

    def synchronize(self, buffers: Iterable[Buffer] = ()) -> None:
        """Wait for the chunks of some buffers, except those that `schedule` left in their files."""
        chunks = (chunk for buffer in buffers for chunk in chunked(buffer).chunks.values())
        self.engine.wait([chunk for chunk in chunks if not chunk.job.is_streamed])

    def source(self, step: Step) -> str:
        """Return the source that a step compiles from, if its loops are left as they are."""
        return memory(self.config.chunk_device).backend.source(step)
