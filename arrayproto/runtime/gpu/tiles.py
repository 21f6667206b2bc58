"""Choose the tiling for a step, from its sizes and the alignment of its operands."""

import math
from collections.abc import Sequence

from arrayproto.common import limits
from arrayproto.jit.ir.ops import INDEX, LOAD, REDUCE
from arrayproto.jit.kernel import NO_MEMORY, Step
from arrayproto.jit.render.gpu.tiling import Tiling, is_by_columns, kept_loops, swept_loops
from arrayproto.runtime.gpu.gpu import Capacity

ALIGNMENT = 16  # bytes, of the widest pack
_SECTOR_BYTES = 32  # the smallest transaction with device memory
_RUN = 32  # threads that should read adjacent elements, whatever the size of a warp
_BLOCK = 256  # threads
_DEPTH = 4
_LOADED_BYTES = 64  # by each thread at a time, to hide the latency of memory
_SWEEPS_PER_PART = 4


def ceiling(numerator: int, denominator: int) -> int:
    """Return a quotient, rounded up."""
    return -(-numerator // denominator)


def _power_of_two(at_least: int, at_most: int) -> int:
    return min(1 << (max(at_least, 1) - 1).bit_length(), at_most)


def counts(step: Step, tiling: Tiling) -> list[int]:
    """Return the positions that threads take along each loop."""
    positions = [*step.extents[:-1], ceiling(step.extents[-1], tiling.width)]
    if tiling.across is not None:
        positions[tiling.across] = ceiling(positions[tiling.across], tiling.depth)
    return positions


def rows_and_items(step: Step, tiling: Tiling) -> tuple[int, int]:
    """Return the number of teams that have a row, and the positions in each row."""
    along, kernel = counts(step, tiling), step.kernel
    rows, items = (math.prod(along[n] for n in f(kernel)) for f in (kept_loops, swept_loops))
    return rows, items


def span(step: Step, tiling: Tiling) -> int:
    """Return the positions in the part of a row that one team takes."""
    rows, items = rows_and_items(step, tiling)
    sweep = tiling.team * (tiling.depth if tiling.across is None else 1)
    if not any(step.kernel.reduced):
        return sweep
    if not step.kernel.splittable or step.kernel.keeps_order:
        return items
    parts = ceiling(limits.BUSY_BLOCKS, ceiling(rows * tiling.team, tiling.block))
    return min(items, sweep * max(ceiling(items, parts * sweep), _SWEEPS_PER_PART))


def misalignments_in_slots(step: Step) -> list[int]:
    """Return the misalignment of each operand, assuming that the step's slots are aligned."""
    return [first % ALIGNMENT for first, _, _ in step.spans]


def choose(step: Step, misalignments: Sequence[int], capacity: Capacity) -> Tiling:
    """Return a tiling, given how many bytes each operand starts past a multiple of 16."""
    kernel = step.kernel
    width, packed = _packs(step, misalignments, capacity.pack_bytes)
    deepest = _power_of_two(capacity.unrolled_cost // (2 * width * kernel.cost), _DEPTH)
    sizes = (operand.dtype.itemsize for operand in kernel.operands)
    reach = max(max(-low, high) // n for (_, low, high), n in zip(step.spans, sizes, strict=True))
    tiling = Tiling(
        kernel,
        width,
        depth=_depth(step, width, deepest),
        block=_BLOCK,
        team=_BLOCK,
        packed=packed,
        is_ragged=step.extents[-1] % width > 0,
        across=None,
        is_resident=True,
        is_split=False,
        is_wide=max(step.size, reach) >= limits.WIDE_INDEX_SIZE,
    )
    if not any(kernel.reduced):
        return _for_elements(step, tiling, deepest)
    rows, items = rows_and_items(step, tiling)
    if kernel.keeps_order or kernel.scans:
        tiling = tiling._replace(team=1, block=_RUN)
    elif is_by_columns(kernel):
        tiling = _for_columns(tiling, rows, items)
    elif not kernel.scatters:  # A second team in a block would repeat a scatter's updates.
        tiling = _for_rows(tiling, rows, items, capacity.largest_block)
    if items <= tiling.team * tiling.depth:
        return tiling._replace(depth=ceiling(items, tiling.team))
    return tiling._replace(is_resident=False, is_split=span(step, tiling) < items)


def _packs(step: Step, misalignments: Sequence[int], nbytes: int) -> tuple[int, tuple[bool, ...]]:
    """Return the lanes in an item, and which operands move them at once."""
    operands, swept = step.kernel.operands, swept_loops(step.kernel)
    streamed = {
        number: operand.dtype.itemsize
        for number, (operand, access) in enumerate(zip(operands, step.accesses, strict=True))
        if operand.moves[-1] and any(operand.moves[n] for n in swept) and access.slot != NO_MEMORY
    }
    width = max(nbytes // max(streamed.values(), default=nbytes), 1)

    def is_packed(number: int) -> bool:
        *outer, last = step.accesses[number].strides
        is_in_step = last == 1 and not any(stride % width for stride in outer)
        is_aligned = misalignments[number] % (width * streamed[number]) == 0
        return is_in_step and is_aligned and not operands[number].wraps[-1]

    packed = set(filter(is_packed, streamed))
    stored = {store.operand for store in step.kernel.stores}
    # Unpacked accesses coalesce only if each thread takes one element.
    if 2 * len(packed) <= len(streamed) or not packed >= stored.intersection(streamed):
        width, packed = 1, set()
    return width, tuple(number in packed for number in range(len(operands)))


def _depth(step: Step, width: int, deepest: int) -> int:
    kernel = step.kernel
    moving = (kernel.operands[number] for number in kernel.loaded)
    loaded = width * sum(operand.dtype.itemsize for operand in moving if operand.moves[-1])
    return _power_of_two(ceiling(_LOADED_BYTES, loaded or ALIGNMENT), deepest)


def _for_elements(step: Step, tiling: Tiling, deepest: int) -> Tiling:
    if len(step.extents) == 1 and all(tiling.packed):
        return tiling._replace(depth=1)  # a pack for each thread is enough, with nothing to share
    if len(step.extents) == 1 or step.extents[-1] < _RUN * tiling.width:
        return tiling
    across, depth = len(step.extents) - 2, deepest
    for access, operand in zip(step.accesses, step.kernel.operands, strict=True):
        steps = list(map(abs, access.strides))
        if steps[-1] > 1 and 1 in steps:  # a transpose, which should use all that it fetches
            across, depth = steps.index(1), min(_SECTOR_BYTES // operand.dtype.itemsize, 8)
    return tiling._replace(across=across, depth=depth) if step.extents[across] >= depth else tiling


def _for_rows(tiling: Tiling, rows: int, items: int, largest: int) -> Tiling:
    if _reads_rows_again(tiling) and items <= largest * _DEPTH:
        team = _power_of_two(ceiling(items, _DEPTH), largest)
        # Small blocks, since all the teams in one wait for each other.
        return tiling._replace(team=team, block=max(team, _BLOCK // 2), depth=_DEPTH)
    if _reads_rows_again(tiling):  # with few rows under way, they stay in the cache
        return tiling._replace(team=largest, block=largest)
    enough = _power_of_two(max(limits.BUSY_BLOCKS * _BLOCK // (2 * rows), _RUN), _BLOCK)
    return tiling._replace(team=_power_of_two(ceiling(items, tiling.depth), enough))


def _for_columns(tiling: Tiling, rows: int, items: int) -> Tiling:
    if items <= 2 * _DEPTH:
        return tiling._replace(team=1, depth=items)
    side_by_side = _power_of_two(rows, _BLOCK if rows >= limits.BUSY_BLOCKS * _RUN else _RUN)
    return tiling._replace(team=_power_of_two(ceiling(items, tiling.depth), _BLOCK // side_by_side))


def _reads_rows_again(tiling: Tiling) -> bool:
    """Tell whether the kernel combines a reduction's result with the elements of its row."""
    kernel, swept = tiling.kernel, swept_loops(tiling.kernel)
    reduced: set[int] = set()
    varying: set[int] = set()
    for number, (op, _, args, param) in enumerate(kernel.body):
        if op is REDUCE or not reduced.isdisjoint(args):
            reduced.add(number)
        if op in (LOAD, INDEX):
            varying.update([number] * any(kernel.operands[param].moves[n] for n in swept))
        elif op is not REDUCE and not varying.isdisjoint(args):
            varying.add(number)
    return not reduced.isdisjoint(varying)
