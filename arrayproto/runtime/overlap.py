"""How the stores of an in-place step overlap its loads, and the steps that avoid the overlap."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from arrayproto.jit.ir import layout
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.ir.ops import LOAD
from arrayproto.jit.kernel import NO_MEMORY, Instruction, Kernel, Step, Store
from arrayproto.runtime import copies
from arrayproto.runtime.base import Arguments

# The slot of the memory that holds the first store's results for a while. The others count down.
STAGING = -1000


class Hazard(NamedTuple):
    """A stored and a loaded operand.

    They overlap if the load's first element is between `low` and `high` bytes after the store's.
    With `may_coincide`, it does no harm if they have just the same elements.
    """

    stored: int
    loaded: int
    low: int
    high: int
    may_coincide: bool


def hazards(step: Step) -> list[Hazard]:
    """Return all pairs of a store and a load."""
    if Hazard not in step.prepared:
        kernel, pairs = step.kernel, []
        # A kernel with one pass loads all the elements of an iteration before it stores any.
        loads_come_first = len(kernel.stores) == 1 or (not any(kernel.reduced) and step.size > 1)
        for (_, stored), loaded in product(kernel.stores, kernel.loaded):
            first, start, stop = step.spans[stored]
            other_first, other_start, other_stop = step.spans[loaded]
            low = (start - first) - (other_stop - other_first)
            high = (stop - first) - (other_start - other_first)
            may_coincide = loads_come_first and _move_alike(step, stored, loaded)
            pairs.append(Hazard(stored, loaded, low, high, may_coincide))
        step.prepared[Hazard] = pairs
    found: list[Hazard] = step.prepared[Hazard]
    return found


def _move_alike(step: Step, stored: int, loaded: int) -> bool:
    itemsizes = {step.kernel.operands[operand].dtype.itemsize for operand in (stored, loaded)}
    return step.accesses[stored][2:] == step.accesses[loaded][2:] and len(itemsizes) == 1


def halo(step: Step, address_of: Callable[[int], int]) -> int | None:
    """Return how many iterations of the outermost loop lie between a store and its readers.

    None means that no iteration reads what another writes, and ``extents[0]`` that any may.
    `address_of` gives the address of a slot.
    """
    firsts = [address_of(slot) + start if slot != NO_MEMORY else 0 for slot, start in step.starts]
    rows = 0
    for stored, loaded, low, high, may_coincide in hazards(step):
        distance = firsts[loaded] - firsts[stored]
        if low < distance < high and (distance or not may_coincide):
            rows = max(rows, _rows_between(step, stored, loaded, abs(distance)))
    return rows or None


def addresses_in(arguments: Arguments) -> Callable[[int], int]:
    """Return the function that gives the address of a slot."""
    return lambda slot: int(arguments[slot][0].address + arguments[slot][1])


@lru_cache(maxsize=256)
def _rows_between(step: Step, stored: int, loaded: int, distance: int) -> int:
    strides = step.accesses[stored].strides
    if not _move_alike(step, stored, loaded) or step.kernel.reduced[0] or not strides[0]:
        return step.extents[0]
    low, high = layout.reach(step.extents[1:], strides[1:])
    reach = math.ceil(distance / step.kernel.operands[stored].dtype.itemsize) + high - low
    return min(max(reach // abs(strides[0]), 1), step.extents[0])


@lru_cache(maxsize=256)
def staged(step: Step) -> tuple[Step, Step]:
    """Split an in-place step in two: one that stores to `STAGING`, and one that copies back."""
    stored = [operand for _, operand in step.kernel.stores]
    targets, operands = (
        [step.accesses[k] for k in stored],
        [step.kernel.operands[k] for k in stored],
    )
    shape, count = targets[0].shape(step.extents), len(stored)
    strides = layout.broadcast_strides(shape, layout.dense_strides(shape), 0)
    areas = [t._replace(slot=STAGING - n, offset=0, strides=strides) for n, t in enumerate(targets)]
    accesses = tuple(
        (dict(enumerate(step.accesses)) | dict(zip(stored, areas, strict=True))).values()
    )
    body = tuple(Instruction(LOAD, operand.dtype, (), n) for n, operand in enumerate(operands))
    stores = tuple(Store(n, count + n) for n in range(count))
    copy = Kernel((False,) * len(shape), False, (*operands, *operands), body, stores)
    copy_back = Step(copy, shape, (*areas, *targets), (), {}, ())
    return replace(step, accesses=accesses, prepared={}), copy_back


def with_staging(
    arguments: Arguments, copy_back: Step, allocate: Callable[[int], Buffer], size: int = 0
) -> Arguments:
    """Add the staging areas for the steps of `staged`: whole ones, or of `size` elements each."""
    body = enumerate(copy_back.kernel.body)
    areas = {
        STAGING - n: (allocate((size or copy_back.size) * load.dtype.itemsize), 0)
        for n, load in body
    }
    return {**arguments, **areas}


@lru_cache(maxsize=256)
def copies_of_the_rest(step: Step, stored: int, offset: int, nbytes: int) -> list[Step] | None:
    """Return the steps that complete a new buffer around the store, if that beats copying back."""
    access, dtype = step.accesses[stored], step.kernel.operands[stored].dtype
    is_aligned = nbytes % dtype.itemsize == offset % dtype.itemsize == 0
    if not is_aligned or 2 * step.operand_bytes(stored) < nbytes:
        return None
    size, first = nbytes // dtype.itemsize, offset // dtype.itemsize + access.offset
    return copies.around(dtype, size, first, access.shape(step.extents), access.strides)
