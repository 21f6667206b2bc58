"""Stores into existing memory. Threads run in any order, so none may write what another reads."""

from functools import lru_cache
from typing import cast

from arrayproto.jit.kernel import Step
from arrayproto.runtime import copies, overlap
from arrayproto.runtime.base import Arguments, Overwrite, once
from arrayproto.runtime.gpu import launch
from arrayproto.runtime.gpu.gpu import Gpu, GpuBuffer


def start(step: Step, arguments: Arguments, overwrite: Overwrite, device: Gpu) -> None:
    """Start a step whose stores may overlap its loads."""
    for buffer, _ in overwrite.places:
        cast(GpuBuffer, buffer).filled = None
    origin = arguments[step.accesses[-1].slot][0].address
    addresses = (
        arguments[slot][0].address + arguments[slot][1] - origin for slot in step.memory_slots
    )
    if _overlaps(step, *addresses):
        if _start_into_new_memory(step, arguments, overwrite, device):
            return
        into_staging, step = overlap.staged(step)
        arguments = overlap.with_staging(
            arguments, step, arguments[step.accesses[-1].slot][0].sibling
        )
        launch.start(into_staging, arguments, device)
    (bound,) = launch.bind(step, arguments, device)
    function, args = bound.call()
    overwrite.apply(once(function, [args], arguments))


def _start_into_new_memory(
    step: Step, arguments: Arguments, overwrite: Overwrite, device: Gpu
) -> bool:
    """Have each target's buffer take over a new one, unless copying back would be quicker."""
    rests: dict[GpuBuffer, list[Step]] = {}
    for _, stored in step.kernel.stores:
        buffer, offset = arguments[step.accesses[stored].slot]
        rest = overlap.copies_of_the_rest(step, stored, offset, buffer.nbytes)
        if rest is None or buffer.is_shared or buffer in rests:
            return False
        rests[buffer] = rest
    fresh = {buffer: buffer.sibling(buffer.nbytes) for buffer in rests}
    places = {slot: (fresh[arguments[slot][0]], arguments[slot][1]) for slot in step.reasons}
    launch.start(step, {**arguments, **places}, device)
    move_to(fresh, rests, overwrite, device)
    return True


def move_to(
    fresh: dict[GpuBuffer, GpuBuffer],
    rests: dict[GpuBuffer, list[Step]],
    overwrite: Overwrite,
    device: Gpu,
) -> None:
    """Copy into new memory what a kernel has not stored there, and have buffers take it over."""
    for buffer, rest in rests.items():
        buffer.filled = None
        for copy in rest:
            launch.start(
                copy, {copies.SOURCE: (buffer, 0), copies.TARGET: (fresh[buffer], 0)}, device
            )
    overwrite.apply(lambda: list(map(type(buffer).take_over, fresh, fresh.values())))


@lru_cache(maxsize=1024)
def _overlaps(step: Step, *addresses: int) -> bool:
    """Tell whether a thread would read what another writes, given where each slot lies."""
    by_slot = dict(zip(step.memory_slots, addresses, strict=True))
    return overlap.halo(step, by_slot.__getitem__) is not None
