"""Stores that overlap their own loads, as in ``u[1:-1] = u[:-2] + u[2:]``.

Results wait in a staging area until nothing needs the old values. If readers are near their
store, that takes only a few slabs of rows, which stay in the cache.
"""

import math
from functools import lru_cache

from arrayproto.common import limits
from arrayproto.jit.kernel import Step
from arrayproto.runtime import overlap
from arrayproto.runtime.base import Arguments, Overwrite
from arrayproto.runtime.cpu.boxes import cut
from arrayproto.runtime.cpu.buffer import HostBuffer
from arrayproto.runtime.cpu.launch import Generator, Launch, make_job, row
from arrayproto.runtime.cpu.threads import Chunks

_COMPUTE, _COPY = 0, 1
_SLABS_A_BAND = 4  # A band has a slab for each end, and two that take turns for the rows between.
_BANDS_A_THREAD = 4


class StagedLaunch:
    """An in-place step that goes through a staging area."""

    def __init__(self, step: Step, generator: Generator, use_cache: bool) -> None:
        parts = overlap.staged(step)
        self._compute, self._copy = (Launch(part, generator, use_cache) for part in parts)
        self._itemsize = sum(load.dtype.itemsize for load in self._copy.step.kernel.body)
        self._divide = lru_cache(maxsize=4)(self._plan)

    def run(self, arguments: Arguments, halo: int, threads: int, overwrite: Overwrite) -> int:
        """Run the step, whose readers lie within `halo` rows of a store, and return its status."""
        first, second, staged_size = self._divide(halo, threads)
        arguments = overlap.with_staging(
            arguments, self._copy.step, HostBuffer.allocate, staged_size
        )
        streams = staged_size == self._copy.step.size and self._copy.is_large
        frames = [launch.frame(arguments, streams) for launch in (self._compute, self._copy)]
        kernels = [(self._compute, frames[0][0]), (self._copy, frames[1][0])]
        jobs = make_job(first, kernels), make_job(second, kernels)

        def run_both(alive: object = frames) -> None:  # the jobs hold only their addresses
            for job in jobs:
                job.run(threads, can_cancel=False)

        overwrite.apply(run_both)
        return jobs[0].status | jobs[1].status

    def _plan(self, halo: int, threads: int) -> tuple[Chunks, Chunks, int]:
        """Return the chunks of both jobs, and the elements to stage.

        Each chunk of the first is a band of slabs, and stores a slab once it has computed the
        next. The slabs at a band's ends are its neighbours' input, so the second job stores those.
        """
        compute, copy = self._compute, self._copy
        rows, row_size = copy.step.extents[0], math.prod(copy.step.extents[1:])
        slab_rows = max(halo, limits.SLAB_BYTES // (row_size * self._itemsize), 1)
        slabs = [(start, min(start + slab_rows, rows)) for start in range(0, rows, slab_rows)]
        bands = min(threads * _BANDS_A_THREAD, len(slabs) // (2 * _SLABS_A_BAND))
        if bands < min(threads, 2):
            return compute.chunks(_COMPUTE), copy.chunks(_COPY), copy.step.size

        def slab_row(kernel: int, slab: int, area: int) -> list[int]:
            extents = (copy if kernel == _COPY else compute).step.extents
            box = (slabs[slab], *((0, extent) for extent in extents[1:]))
            shift = (area * slab_rows - slabs[slab][0]) * row_size
            return row(box, kernel, *((shift, 0) if kernel == _COPY else (0, shift)))

        first, second = [], []
        for band, (start, stop) in enumerate(cut(len(slabs), bands)):
            areas = {slab: band * _SLABS_A_BAND + slab % 2 for slab in range(start, stop)}
            areas |= {start: band * _SLABS_A_BAND + 2, stop - 1: band * _SLABS_A_BAND + 3}
            chunk = []
            for slab in range(start, stop):
                chunk.append(slab_row(_COMPUTE, slab, areas[slab]))
                if slab - 1 > start:
                    chunk.append(slab_row(_COPY, slab - 1, areas[slab - 1]))
            first.append(chunk)
            second.append([slab_row(_COPY, slab, areas[slab]) for slab in (start, stop - 1)])
        staged_size = bands * _SLABS_A_BAND * slab_rows * row_size
        return Chunks(first, compute.work), Chunks(second, 0), staged_size
