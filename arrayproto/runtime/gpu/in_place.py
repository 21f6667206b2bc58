"""Stores into existing memory. Threads run in any order, so none may write what another reads."""

from functools import lru_cache
from itertools import starmap
from typing import cast

from arrayproto.jit.kernel import Step
from arrayproto.runtime import copies, overlap
from arrayproto.runtime.base import Arguments, Overwrite
from arrayproto.runtime.gpu import launch
from arrayproto.runtime.gpu.gpu import Gpu, GpuBuffer


def start(step: Step, arguments: Arguments, overwrite: Overwrite, device: Gpu) -> None:
    """Start a step whose one store may overlap its loads."""
    buffer, offset = cast("tuple[GpuBuffer, int]", overwrite.place)
    places = (arguments[slot] for slot in step.memory_slots)
    origin = buffer.address + offset
    if _overlaps(step, *[other.address + at - origin for other, at in places]):
        rest = None if buffer.is_shared else _copies_of_the_rest(step, offset, buffer.nbytes)
        if rest is not None:
            fresh = buffer.sibling(buffer.nbytes)
            launch.start(step, {**arguments, next(iter(step.reasons)): (fresh, offset)}, device)
            for copy in rest:
                launch.start(copy, {copies.SOURCE: (buffer, 0), copies.TARGET: (fresh, 0)}, device)
            overwrite.apply(lambda: buffer.take_over(fresh))
            return
        into_staging, step = overlap.staged(step)
        arguments = {**arguments, overlap.STAGING: (buffer.sibling(step.operand_bytes(0)), 0)}
        launch.start(into_staging, arguments, device)
    (function, args), _ = launch.prepare(step, arguments, device)
    # `apply` may retry after Ctrl-C. An iterator that is consumed in C still launches only once.
    once = starmap(function, [args])
    overwrite.apply(lambda: list(once))


@lru_cache(maxsize=1024)
def _overlaps(step: Step, *addresses: int) -> bool:
    """Tell whether a thread would read what another writes, given where each slot lies."""
    by_slot = dict(zip(step.memory_slots, addresses, strict=True))
    return overlap.halo(step, by_slot.__getitem__) is not None


@lru_cache(maxsize=256)
def _copies_of_the_rest(step: Step, offset: int, nbytes: int) -> list[Step] | None:
    """Return the steps that complete a new buffer around the store, if that beats copying back."""
    stored = step.kernel.stores[0].operand
    access, dtype = step.accesses[stored], step.kernel.operands[stored].dtype
    is_aligned = nbytes % dtype.itemsize == offset % dtype.itemsize == 0
    if not is_aligned or 2 * step.operand_bytes(stored) < nbytes:
        return None
    size, first = nbytes // dtype.itemsize, offset // dtype.itemsize + access.offset
    return copies.around(dtype, size, first, access.shape(step.extents), access.strides)
