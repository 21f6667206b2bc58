"""How the store of an in-place step overlaps its loads, and the step that avoids the overlap."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import LOAD
from arrayproto.jit.kernel import Instruction, Kernel, Step, Store

STAGING = -1000  # the slot of the memory that holds results until they can be stored


def halo(step: Step, address_of: Callable[[int], int]) -> int | None:
    """Return how many iterations of the outermost loop lie between a store and its readers.

    None means that no iteration reads what another writes, and ``extents[0]`` that any may.
    `address_of` gives the address of a slot.
    """

    def span(operand: int) -> tuple[int, int, int]:
        address = address_of(step.accesses[operand].slot)
        first, start, stop = step.spans[operand]
        return address + first, address + start, address + stop

    stored = step.kernel.stores[0].operand
    target, itemsize = step.accesses[stored], step.kernel.operands[stored].dtype.itemsize
    first, start, stop = span(stored)
    distances = []
    for operand in step.kernel.loaded:
        other_first, other_start, other_stop = span(operand)
        if other_start >= stop or other_stop <= start:
            continue
        access = step.accesses[operand]
        alike = access[2:] == target[2:] and other_stop - other_start == stop - start
        if not alike:
            return step.extents[0]
        if other_first != first:
            distances.append(abs(other_first - first))
    if not distances:
        return None
    if step.kernel.reduced[0] or not target.strides[0]:
        return step.extents[0]
    low, high = layout.reach(step.extents[1:], target.strides[1:])
    reach = math.ceil(max(distances) / itemsize) + high - low
    return min(max(reach // abs(target.strides[0]), 1), step.extents[0])


@lru_cache(maxsize=256)
def staged(step: Step) -> tuple[Step, Step]:
    """Split an in-place step in two: one that stores to `STAGING`, and one that copies back."""
    kernel = step.kernel
    stored = kernel.stores[0].operand
    target, operand = step.accesses[stored], kernel.operands[stored]
    shape = target.shape(step.extents)
    strides = layout.broadcast_strides(shape, layout.dense_strides(shape), 0)
    staging = target._replace(slot=STAGING, offset=0, strides=strides)
    accesses = (*step.accesses[:stored], staging, *step.accesses[stored + 1 :])
    body = (Instruction(LOAD, operand.dtype, (), 0),)
    no_rows = (False,) * len(shape)
    copy = Kernel(no_rows, False, (operand, operand), body, (Store(0, 1),))
    copy_back = Step(copy, shape, (staging, target), (), {}, ())
    return replace(step, accesses=accesses, prepared={}), copy_back
