"""Several steps of a stencil in one pass over memory.

The steps take turns to read the array and write a spare buffer, and the reverse, so nothing is
copied back. Each thread takes a band of rows and sweeps it slab by slab, with every step a halo
behind the one before, so the slabs are still in the cache. A band's edges need its neighbours'
results. So each step stops a halo further from them, and a second job fills the wedges that this
leaves. A large array is done in several rounds, so the spare buffer only holds a window of it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from arrayproto.common import limits
from arrayproto.common.errors import UnsupportedError
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.kernel import Step
from arrayproto.jit.render.cpu.nest import CACHE_LINE
from arrayproto.runtime import copies, overlap
from arrayproto.runtime.base import Arguments, Overwrite
from arrayproto.runtime.cpu import blocks
from arrayproto.runtime.cpu.boxes import cut
from arrayproto.runtime.cpu.buffer import HostBuffer
from arrayproto.runtime.cpu.launch import Launch, make_job, row
from arrayproto.runtime.cpu.threads import Chunks

_BANDS_A_THREAD = 2
_BAND_OVER_WEDGE = 4  # a band is at least this many times as long as its wedges are wide
_MOST_ROUNDS = 6

Chain = Sequence[tuple[Step, Arguments]]
Stage = Callable[[], object]  # running one again is harmless, until the next has begun


def longest_chain(step: Step, arguments: Arguments, threads: int) -> int:
    """Return how many steps like this one fit in a chain that has a band for each thread."""
    halo = overlap.halo(step, overlap.addresses_in(arguments)) or 1
    return step.extents[0] // (2 * _BAND_OVER_WEDGE * halo * threads)


def halo_of(chain: Chain) -> int:
    """Return the rows that each step reads beyond those it writes, or raise `UnsupportedError`."""
    extents, halos = chain[0][0].extents, []
    for step, arguments in chain:
        if step.extents != extents or any(step.kernel.reduced):
            raise UnsupportedError("the steps have other loops than a stencil's")
        halos.append(overlap.halo(step, overlap.addresses_in(arguments)) or 0)
    if not 0 < 2 * _BAND_OVER_WEDGE * len(chain) * max(halos) <= extents[0]:
        raise UnsupportedError("the steps read nothing near what they write, or read far from it")
    return max(halos)


class _Target:
    """The rows that the steps write, as bytes of their array. Rows beyond the ends count too."""

    def __init__(self, step: Step, arguments: Arguments) -> None:
        (_, stored), (slot,) = *step.kernel.stores, step.reasons
        self.array: Buffer
        self.array, offset = arguments[slot]
        access, self.dtype = step.accesses[stored], step.kernel.operands[stored].dtype
        self._extents, self._strides = step.extents, access.strides
        low, high = layout.reach(step.extents[1:], access.strides[1:])
        rest = overlap.copies_of_the_rest(step, stored, offset, self.array.nbytes)
        if rest is None or abs(access.strides[0]) <= high - low:
            raise UnsupportedError("the steps write too little of their array, or not by rows")
        self._first = offset // self.dtype.itemsize + access.offset
        self._edge = self._first + (low if access.strides[0] > 0 else high + 1)

    def bytes_of(self, start: int, stop: int) -> range:
        """Return the bytes of the array that some rows take up, with the gaps between them."""
        edges = [(self._edge + r * self._strides[0]) * self.dtype.itemsize for r in (start, stop)]
        return range(max(min(edges), 0), min(max(edges), self.array.nbytes))

    def copy_unwritten(self, start: int, stop: int, spare: Buffer, origin: int) -> None:
        """Copy what no step writes among some rows. `origin` is the spare buffer's first byte."""
        part, itemsize = self.bytes_of(start, stop), self.dtype.itemsize
        start, stop = max(start, 0), min(stop, self._extents[0])
        first = self._first + start * self._strides[0] - part.start // itemsize
        shape = stop - start, *self._extents[1:]
        places = {
            copies.SOURCE: (self.array, part.start),
            copies.TARGET: (spare, part.start - origin),
        }
        steps = copies.around(self.dtype, len(part) // itemsize, first, shape, self._strides)
        assert steps is not None, "the same holds for all the rows"
        for step in steps:
            blocks.run(step, places, None)


class _Round(NamedTuple):
    """Some consecutive bands: their rows, and the chunks of their sweeps and of their wedges."""

    start: int
    stop: int
    phases: list[Chunks]


def run(
    chain: Chain, launches: Sequence[Launch], halo: int, threads: int, overwrite: Overwrite
) -> int:
    """Run an even number of steps that write the same elements, and return their status."""
    target, extents, count = _Target(*chain[0]), chain[0][0].extents, len(chain)
    wanted = min(max(target.array.nbytes // limits.WINDOW_BYTES, 1), _MOST_ROUNDS)
    slab = max(limits.WAVE_BYTES // (math.prod(extents[1:]) * target.dtype.itemsize), 1)
    rounds = _divide(extents, count, halo, threads, slab, wanted)
    ahead, behind = halo + 1, (count + 1) * halo + 1
    windows = [target.bytes_of(start - behind, stop + ahead) for start, stop, _ in rounds]
    origins = [window.start - window.start % CACHE_LINE for window in windows]
    spare = HostBuffer.allocate(max(map(len, windows)) + CACHE_LINE)
    moved = [_slots_in_the_target(*link) for link in chain]
    stages: list[Stage] = []
    jobs, alive = [], []
    for number, (start, stop, phases) in enumerate(rounds):
        origin = origins[number]
        if number:  # the wedge at its start needs the end of the round before
            kept = target.bytes_of(start - behind, start + ahead)
            to, source = (
                spare.memory[kept.start - first : kept.stop - first]
                for first in (origin, origins[number - 1])
            )
            stages.append(partial(np.copyto, to, source))
        fresh = start + ahead if number else -behind
        stages.append(partial(target.copy_unwritten, fresh, stop + ahead, spare, origin))
        kernels = []
        for turn, ((step, arguments), launch) in enumerate(zip(chain, launches, strict=True)):
            in_spare = moved[turn] if turn % 2 else step.reasons
            places = {slot: (spare, arguments[slot][1] - origin) for slot in in_spare}
            frame, temporaries = launch.frame({**arguments, **places}, streams=False)
            kernels.append((launch, frame))
            alive.append(temporaries)
        for chunks in phases:
            jobs.append(job := make_job(chunks, kernels))
            stages.append(partial(job.run, threads, can_cancel=False))
    done: set[Stage] = set()
    overwrite.apply(partial(_finish, stages, done, alive))
    return reduce(or_, (job.status for job in jobs))


def _finish(stages: Sequence[Stage], done: set[Stage], _alive: object) -> None:
    for stage in stages:
        if stage not in done:
            stage()
            done.add(stage)


def _slots_in_the_target(step: Step, arguments: Arguments) -> set[int]:
    """Return the slots of the loads that may read what a step writes."""
    ((_, stored),), address_of = step.kernel.stores, overlap.addresses_in(arguments)
    spans = {}
    for operand in (stored, *step.kernel.loaded):
        base, (_, start, stop) = address_of(step.accesses[operand].slot), step.spans[operand]
        spans[operand] = base + start, base + stop
    low, high = spans.pop(stored)
    inside = {k for k, (start, stop) in spans.items() if low < stop and start < high}
    slots = {step.accesses[k].slot for k in inside}
    if any(step.accesses[k].slot in slots for k in spans.keys() - inside):
        raise UnsupportedError("one argument is read both near the target and far from it")
    return slots


@lru_cache(maxsize=16)
def _divide(
    extents: tuple[int, ...], count: int, halo: int, threads: int, slab: int, wanted: int
) -> list[_Round]:
    """Return up to `wanted` rounds. There are fewer if that leaves a thread without a band."""
    rows, inner = extents[0], [(0, extent) for extent in extents[1:]]
    most_bands = rows // (2 * _BAND_OVER_WEDGE * count * halo)
    round_count = min(wanted, max(most_bands // threads, 1))
    width = min(most_bands // round_count // threads, _BANDS_A_THREAD) * threads or most_bands
    bands = cut(rows, round_count * width)

    def sweep(low: int, high: int) -> Iterator[list[int]]:
        for front in range(low, high + count * halo, slab):
            for turn, lag in enumerate(range(0, count * halo, halo)):
                start = max(front - lag, low + lag if low else 0)
                stop = min(front + slab - lag, high - lag if high < rows else rows)
                if start < stop:
                    yield row(((start, stop), *inner), turn)

    def wedge(edge: int) -> list[list[int]]:
        return [row(((edge - k * halo, edge + k * halo), *inner), k) for k in range(1, count)]

    rounds = []
    for first in range(0, len(bands), width):
        own = bands[first : first + width]
        phases = [list(sweep(*band)) for band in own], [wedge(low) for low, _ in own if low]
        rounds.append(_Round(own[0][0], own[-1][1], [Chunks(p, 0) for p in phases if p]))
    return rounds
