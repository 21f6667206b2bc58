"""How the stores of an in-place step overlap its loads, and the steps that avoid the overlap."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from arrayproto.jit.ir import layout
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.ir.ops import LOAD
from arrayproto.jit.kernel import Instruction, Kernel, Step, Store
from arrayproto.runtime import copies
from arrayproto.runtime.base import Arguments

# The slot of the memory that holds the first store's results for a while. The others count down.
STAGING = -1000


def halo(step: Step, address_of: Callable[[int], int]) -> int | None:
    """Return how many iterations of the outermost loop lie between a store and its readers.

    None means that no iteration reads what another writes, and ``extents[0]`` that any may.
    `address_of` gives the address of a slot.
    """
    kernel = step.kernel
    # A kernel with one pass loads all the elements of an iteration before it stores any.
    loads_come_first = len(kernel.stores) == 1 or (not any(kernel.reduced) and step.size > 1)
    halos = [
        _rows_between(step, stored, loaded, address_of, loads_come_first)
        for _, stored in kernel.stores
        for loaded in kernel.loaded
    ]
    return max(halos, default=0) or None


def addresses_in(arguments: Arguments) -> Callable[[int], int]:
    """Return the function that gives the address of a slot."""
    return lambda slot: int(arguments[slot][0].address + arguments[slot][1])


def _rows_between(
    step: Step, stored: int, loaded: int, address_of: Callable[[int], int], loads_come_first: bool
) -> int:
    target, access = step.accesses[stored], step.accesses[loaded]
    shift = address_of(access.slot) - address_of(target.slot)
    (first, start, stop), (other_first, other_start, other_stop) = (
        step.spans[stored],
        step.spans[loaded],
    )
    if other_start + shift >= stop or other_stop + shift <= start:
        return 0
    if access[2:] != target[2:] or other_stop - other_start != stop - start:
        return step.extents[0]
    distance = abs(other_first + shift - first)
    if not distance and loads_come_first:
        return 0
    if step.kernel.reduced[0] or not target.strides[0]:
        return step.extents[0]
    low, high = layout.reach(step.extents[1:], target.strides[1:])
    reach = math.ceil(distance / step.kernel.operands[stored].dtype.itemsize) + high - low
    return min(max(reach // abs(target.strides[0]), 1), step.extents[0])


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
