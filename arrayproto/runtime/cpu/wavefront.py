"""Several steps of a stencil in one pass over memory.

The steps take turns to read the array and write a second one, and the reverse, so nothing is copied
back. Each thread takes a band of rows and sweeps it slab by slab, with every step a halo behind the
one before, so the slabs are still in the cache. A band's edges need its neighbours' results. So
each step stops a halo further from them, and a second job fills the wedges that this leaves.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

from arrayproto.common import limits
from arrayproto.common.errors import UnsupportedError
from arrayproto.jit.kernel import Step
from arrayproto.runtime import copies, overlap
from arrayproto.runtime.base import Arguments, Overwrite
from arrayproto.runtime.cpu import blocks
from arrayproto.runtime.cpu.boxes import cut
from arrayproto.runtime.cpu.buffer import HostBuffer
from arrayproto.runtime.cpu.launch import Launch, make_job, row
from arrayproto.runtime.cpu.threads import Chunks

_BANDS_A_THREAD = 2
_BAND_OVER_WEDGE = 4  # a band is at least so many times as long as its wedges are wide


def halo_of(chain: Sequence[tuple[Step, Arguments]]) -> int:
    """Return the rows that each step reads beyond those it writes, or raise `UnsupportedError`."""
    extents, halos = chain[0][0].extents, []
    for step, arguments in chain:
        if step.extents != extents or any(step.kernel.reduced):
            raise UnsupportedError("the steps have other loops than a stencil's")
        halos.append(overlap.halo(step, overlap.addresses_in(arguments)) or 0)
    if not 0 < 2 * _BAND_OVER_WEDGE * len(chain) * max(halos) <= extents[0]:
        raise UnsupportedError("the steps read nothing near what they write, or read far from it")
    return max(halos)


def run(
    chain: Sequence[tuple[Step, Arguments]],
    launches: Sequence[Launch],
    halo: int,
    threads: int,
    overwrite: Overwrite,
) -> int:
    """Run an even number of steps that write the same elements, and return their status."""
    step, arguments = chain[0]
    (_, stored), (slot,) = *step.kernel.stores, step.reasons
    array, offset = arguments[slot]
    rest = overlap.copies_of_the_rest(step, stored, offset, array.nbytes)
    if rest is None:
        raise UnsupportedError("the steps write too little of their array")
    sides = array, HostBuffer.allocate(array.nbytes)
    for copy in rest:
        blocks.run(copy, {copies.SOURCE: (array, 0), copies.TARGET: (sides[1], 0)}, None)
    frames = []
    for turn, ((step, arguments), launch) in enumerate(zip(chain, launches, strict=True)):
        moved = {
            slot: (sides[(turn + (slot in step.reasons)) % 2], arguments[slot][1])
            for slot in step.memory_slots
            if arguments[slot][0] is array
        }
        frames.append(launch.frame({**arguments, **moved}, streams=False))
    kernels = [(launch, frame) for launch, (frame, _) in zip(launches, frames, strict=True)]
    itemsize = chain[0][0].kernel.operands[stored].dtype.itemsize
    phases = _divide(step.extents, itemsize, len(chain), halo, threads, limits.WAVE_BYTES)
    jobs = [make_job(chunks, kernels) for chunks in phases]
    overwrite.apply(lambda: ([job.run(threads, can_cancel=False) for job in jobs], frames))
    return jobs[0].status | jobs[-1].status


@lru_cache(maxsize=16)
def _divide(
    extents: tuple[int, ...], itemsize: int, count: int, halo: int, threads: int, slab_bytes: int
) -> list[Chunks]:
    """Return the chunks of the job for the bands, and of that for the wedges if there are any."""
    rows, inner = extents[0], [(0, extent) for extent in extents[1:]]
    slab = max(slab_bytes // (math.prod(extents[1:]) * itemsize), 1)
    bands = cut(rows, min(threads * _BANDS_A_THREAD, rows // (2 * _BAND_OVER_WEDGE * count * halo)))
    sweeps = []
    for low, high in bands:
        sweep = []
        for front in range(low, high + count * halo, slab):
            for turn, lag in enumerate(range(0, count * halo, halo)):
                start = max(front - lag, low + lag if low else 0)
                stop = min(front + slab - lag, high - lag if high < rows else rows)
                if start < stop:
                    sweep.append(row(((start, stop), *inner), turn))
        sweeps.append(sweep)
    wedges = [
        [row(((edge - turn * halo, edge + turn * halo), *inner), turn) for turn in range(1, count)]
        for edge, _ in bands[1:]
    ]
    return [Chunks(chunks, 0) for chunks in (sweeps, wedges) if chunks]
