"""Consecutive steps of one stencil on a GPU, which then pass over memory once."""

import math
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING

from arrayproto.common import limits
from arrayproto.common.errors import UnsupportedError
from arrayproto.jit.ir.ops import GATHER, INDEX
from arrayproto.jit.kernel import Step
from arrayproto.jit.render.gpu import stencil
from arrayproto.jit.render.gpu.stencil import Shift, Stencil
from arrayproto.runtime import overlap
from arrayproto.runtime.base import Arguments, Overwrite
from arrayproto.runtime.gpu import in_place
from arrayproto.runtime.gpu.tiles import ceiling

if TYPE_CHECKING:
    from arrayproto.runtime.gpu.backend import GpuBackend

_DEAREST = 48  # A step that costs more additions is not limited by memory.
_RIM_SHARE = 5  # The rims on both sides take at most this part of a tile.


def _shifts(step: Step, arguments: Arguments) -> tuple[Shift | None, ...] | None:
    """Return where each operand lies from the target, or None unless all are shifts or apart."""
    ((_, stored),) = step.kernel.stores
    target, dtype = step.accesses[stored], step.kernel.operands[stored].dtype
    (buffer, origin), pitch = arguments[target.slot], target.strides[0]
    shifts: list[Shift | None] = []
    for access, operand in zip(step.accesses, step.kernel.operands, strict=True):
        other, offset = arguments[access.slot]
        elements, rest = divmod(offset - origin, dtype.itemsize)
        distance = elements + access.offset - target.offset
        down = round(distance / pitch)
        if other is buffer and (rest or (operand.dtype, access.strides) != (dtype, target.strides)):
            return None
        shifts.append((down, distance - down * pitch) if other is buffer else None)
    return tuple(shifts)


@lru_cache(maxsize=256)
def _is_regular(step: Step) -> bool:
    """Tell whether a step is cheap, and goes along the memory of one target on one or two axes."""
    kernel = step.kernel
    if len(kernel.stores) > 1 or any(kernel.reduced) or len(step.extents) > 2:
        return False
    jumps = any(i.op in (GATHER, INDEX) for i in kernel.body)
    wraps = any(any(operand.wraps) for operand in kernel.operands)
    (_, stored), reach = kernel.stores[0], max(high - low for _, low, high in step.spans)
    strides, dtype = step.accesses[stored].strides, kernel.operands[stored].dtype
    fits = kernel.cost <= _DEAREST and dtype.itemsize <= 8 and reach < limits.WIDE_INDEX_SIZE
    return fits and not (jumps or wraps) and strides[-1] == 1 and strides[0] > 0


def stencil_of(step: Step, arguments: Arguments) -> Stencil | None:
    """Return an in-place step as a stencil, or None if it is none."""
    shifts = _shifts(step, arguments) if _is_regular(step) else None
    if shifts is None:
        return None
    found, pitch = (
        Stencil(step.kernel, shifts),
        step.accesses[step.kernel.stores[0].operand].strides[0],
    )
    # A step must not reach across the gap between two rows, into cells that it writes.
    gap, radius = pitch - math.prod(step.extents[1:]), found.radius
    return found if any(radius) and radius[1] <= gap else None


def most_steps(found: Stencil) -> int:
    """Return how many steps one kernel should do."""
    sides = zip(found.tile, found.radius, strict=True)
    return min(side // (2 * _RIM_SHARE * radius) for side, radius in sides if radius)


def start(
    backend: "GpuBackend", chain: Sequence[tuple[Step, Arguments]], overwrite: Overwrite
) -> None:
    """Start some steps as one kernel, or raise `UnsupportedError` unless all are the same."""
    (step, arguments), found = chain[0], stencil_of(*chain[0])

    def given(arguments: Arguments) -> tuple[list[object], list[bytes]]:
        places = [arguments[slot] for slot in step.memory_slots]
        return places, [arguments[slot].tobytes() for slot in step.scalars]

    layout, first = attrgetter("kernel", "extents", "accesses", "scalars"), given(arguments)

    def is_alike(other: Step, operands: Arguments) -> bool:
        return (other is step or layout(other) == layout(step)) and given(operands) == first

    if found is None or not all(is_alike(*link) for link in chain[1:]):
        raise UnsupportedError("its steps differ")
    ((_, stored),) = step.kernel.stores
    places = [(arguments[slot][0], arguments[slot][1] + start) for slot, start in step.starts]
    buffer, offset = arguments[step.accesses[stored].slot]
    rest = overlap.copies_of_the_rest(step, stored, offset, buffer.nbytes)
    is_narrow = buffer.nbytes < limits.WIDE_INDEX_SIZE  # The kernel counts in 32 bits.
    if rest is None or not is_narrow or any(each.is_shared for each, _ in places):
        raise UnsupportedError("its array cannot move to new memory")
    before, fresh = places[stored], buffer.sibling(buffer.nbytes)
    places[stored] = fresh, before[1]
    fields = _fields(step, found, len(chain), before[1], buffer.nbytes)
    blocks = fields["tiles"] * ceiling(fields["rows"], _middle(found, len(chain))[0])
    backend.start_kernel(
        stencil.render,
        found,
        [*places, before],
        fields,
        (blocks, stencil.BLOCK),
        first[1],
    )
    with backend.gpu.ordered(is_shared=False):
        in_place.move_to({buffer: fresh}, {buffer: rest}, overwrite, backend.gpu)


def _middle(found: Stencil, steps: int) -> list[int]:
    return [side - 2 * steps * r for side, r in zip(found.tile, found.radius, strict=True)]


def _fields(step: Step, found: Stencil, steps: int, first: int, nbytes: int) -> dict[str, int]:
    rows, columns, *_ = (*step.extents, 1)
    itemsize = step.kernel.operands[step.kernel.stores[0].operand].dtype.itemsize
    fields = {"steps": steps, "rows": rows, "columns": columns}
    fields |= {"lowest": -(first // itemsize), "highest": (nbytes - first) // itemsize - 1}
    for port, access in enumerate(step.accesses):
        fields[f"down{port}"], fields[f"across{port}"], *_ = (*access.strides, 0)
    return fields | {"tiles": ceiling(columns, _middle(found, steps)[1])}
