"""Making the jobs for a step, or for all the steps in a log."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from arrayproto.jit.kernel import Step
from arrayproto.runtime.dask import bands, planning, tasks
from arrayproto.runtime.dask.buffer import trimmed
from arrayproto.runtime.dask.engines import Engine
from arrayproto.runtime.dask.grid import Cell, slices_of
from arrayproto.runtime.dask.jobs import Chunk, ChunkJob
from arrayproto.runtime.dask.log import Chunks, Noted, Source


def _inputs(inputs: Iterable[planning.Input], chunks: Mapping[int, Chunks]) -> list[Chunk]:
    found = ((chunks[operand][cell], part) for operand, cell, part in inputs)
    return [trimmed(chunk, slices_of(part)) if part else chunk for chunk, part in found]


@dataclass
class JobMaker:
    """Makes jobs for an engine, whose workers have some threads and run kernels on a device."""

    engine: Engine
    device: str
    threads: int

    def for_log(
        self, noted: Sequence[Noted], sources: Mapping[int, Source], wanted: Sequence[int]
    ) -> tuple[list[Chunks], Callable[[], None]]:
        """Return the chunks that some steps leave in the wanted tiles, and what schedules them."""
        new: dict[int, Chunks] = {tile: {} for tile in wanted}
        if wanted and not (len(noted) == 1 and self._alone(noted[0], sources, new)):
            entries, scalars = zip(*noted, strict=True)
            grids = {
                t: use.grid for e in entries for t, use in zip(e.tiles, e.uses, strict=True) if use
            }
            results, trims = tuple((t, grids[t]) for t in wanted), self.engine.client is not None
            old = {tile: source.chunks for tile, source in sources.items()}
            for task, inputs, cells in bands.divide(entries, results, trims):
                run = partial(task.run, self.engine.topic, scalars)
                job = ChunkJob(run, _inputs(inputs, old), "fused")
                job.may_inline = job.runs_in_turn = True
                for index, (tile, cell) in enumerate(cells):
                    new[tile][cell] = Chunk(job, index)
        made = [chunk for chunks in new.values() for chunk in chunks.values()]
        return [sources[t].chunks | new[t] for t in wanted], partial(self.engine.defer, made)

    def _alone(self, noted: Noted, sources: Mapping[int, Source], new: dict[int, Chunks]) -> bool:
        """Make the usual jobs for a single step, which copy less. Tell whether there are such."""
        (step, uses, tiles, in_place), stored = noted.entry, noted.entry.step.kernel.stores
        grids = {n: (use.grid, use.offset) for n, use in enumerate(uses) if use}
        chunks = {n: sources[tile].chunks for n, tile in enumerate(tiles) if uses[n]}
        division = self.divide(step, planning.places_of(step, grids, in_place), chunks)
        if division is None or (in_place and any(step.kernel.reduced)):
            return False
        noted_grids = tuple(use.grid for _, at in stored if (use := uses[at]))
        if division.grids != noted_grids:  # The number of threads has changed meanwhile.
            return False
        results = zip(stored, self.for_step(step, division, chunks, noted.scalars), strict=True)
        new |= {tiles[at]: made for (_, at), made in results if tiles[at] in new}
        return True

    def divide(
        self, step: Step, grids: planning.Places, chunks: Mapping[int, Chunks]
    ) -> planning.Division | None:
        """Return the tasks for a step, as `planning.divide` does."""
        firsts = (next(iter(each.values()), None) for each in chunks.values())
        trims = self.engine.client is not None or any(x and x.job.read_part for x in firsts)
        return planning.divide(step, grids, self.threads, self.device, trims)

    def for_step(
        self,
        step: Step,
        division: planning.Division,
        chunks: Mapping[int, Chunks],
        scalars: list[np.generic],
    ) -> list[Chunks]:
        """Return the new chunks of each store."""
        parts: list[dict[Cell, list[Chunk]]] = [defaultdict(list) for _ in division.grids]
        for task, inputs, cells in division.tasks:
            run = partial(task.run, self.engine.topic, scalars)
            job = ChunkJob(run, _inputs(inputs, chunks), "fused")
            job.may_inline, job.runs_in_turn = not step.kernel.splittable, True
            for index, cell in enumerate(cells):
                parts[index][cell].append(Chunk(job, index))
        ufuncs = (step.kernel.body[value].param for value, _ in step.kernel.stores)
        return [
            {cell: tasks.combined(ufunc, chunks) for cell, chunks in by_cell.items()}
            for ufunc, by_cell in zip(ufuncs, parts, strict=True)
        ]
