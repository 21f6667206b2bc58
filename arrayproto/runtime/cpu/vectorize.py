"""Choose how a step uses the processor's vectors.

The choice depends on extents and strides, so one kernel may be compiled for several nests.
"""

import math
from dataclasses import replace

import numpy as np

from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import REDUCE
from arrayproto.jit.kernel import Kernel, Step
from arrayproto.jit.render.cpu.nest import Nest

SHORT_ROW = 32  # rows up to this length are reduced side by side, one to a lane
WIDEST_SPACING = 4
_SHORTEST_VECTOR_LOOP = 8
_REPACK_REUSE = 16  # an operand that is read this often is worth copying into a better order
_SUM_TILE_VECTORS = 16  # as in NumPy's pairwise sum, no accumulator takes more terms in sequence
_TRANSPOSE_TILE = 64
_COLUMN_TILE = 2048  # long runs of each row keep the hardware prefetcher going


def _only_scans(kernel: Kernel) -> bool:
    """Tell whether a kernel has scans and no reductions, and so goes along each row just once."""
    return bool(kernel.scans) and not any(kernel.phases)


def vector_loop(step: Step) -> int:
    """Return the innermost loop that is long enough to fill vectors."""
    kernel, loops = step.kernel, list(range(len(step.extents)))
    if kernel.keeps_order or kernel.scatters_in_order:
        return loops[-1]
    if step.row_size > SHORT_ROW and not kernel.splittable and not _only_scans(kernel):
        loops = [loop for loop in loops if kernel.reduced[loop]]  # only one row fits in the cache
    shortest = [SHORT_ROW + 1 if reduced else _SHORTEST_VECTOR_LOOP for reduced in kernel.reduced]
    long_enough = [loop for loop in loops if step.extents[loop] >= shortest[loop]]
    return long_enough[-1] if long_enough else max(loops, key=step.extents.__getitem__)


def repacked(step: Step, vector: int) -> tuple[Step, list[int]]:
    """Return the step with small, much reused operands made contiguous along `vector`.

    The caller must copy those operands, which are listed too, into their new layout.
    """
    accesses, moved = list(step.accesses), []
    for operand in step.kernel.loaded:
        access = accesses[operand]
        shape = access.shape(step.extents)
        if access.strides[vector] not in (0, 1) and math.prod(shape) * _REPACK_REUSE <= step.size:
            order = sorted(range(len(shape)), key=lambda loop: loop == vector)
            strides = layout.broadcast_strides(shape, layout.dense_strides(shape, order), 0)
            accesses[operand] = access._replace(slot=-2 - operand, offset=0, strides=strides)
            moved.append(operand)
    return replace(step, accesses=tuple(accesses), prepared={}) if moved else step, moved


def spacings(step: Step, vector: int, has_masked_stores: bool) -> tuple[int, ...]:
    """Return `Nest.spacings`, which serve a short last axis and the channels of one."""
    kernel = step.kernel
    stored = [store.operand for store in kernel.stores] if has_masked_stores else []
    return tuple(
        access.strides[vector] * (number in kernel.loaded + stored and operand.dtype.kind != "c")
        if 1 < access.strides[vector] <= WIDEST_SPACING
        else 0
        for number, (access, operand) in enumerate(zip(step.accesses, kernel.operands, strict=True))
    )


def _transposed_order(step: Step, vector: int) -> tuple[int, ...] | None:
    """Return an order that ends with an outer loop along which a strided operand is contiguous.

    Running it inside narrow tiles uses each of that operand's cache lines before it is evicted.
    """
    if not any(step.kernel.reduced):
        for access in step.accesses:
            if abs(access.strides[vector]) > _TRANSPOSE_TILE and 1 in access.strides[:vector]:
                inner = vector, access.strides.index(1)
                return *(loop for loop in range(len(step.extents)) if loop not in inner), *inner
    return None


def nest(
    step: Step, vector: int, width: int, tile: int, tiled_sums: str, has_fma: bool = False
) -> Nest:
    """Return the nest for a step, starting from a language's usual `width` and `tile`.

    `tiled_sums` has the codes of the dtypes whose sums are only accurate in short tiles.
    """
    kernel = step.kernel
    if kernel.reduced[vector]:
        sums = (i.dtype for i in kernel.body if i.op is REDUCE and i.param is np.add)
        if kernel.keeps_order:
            width = 1
        elif any(dtype.char in tiled_sums for dtype in sums):
            tile = width * _SUM_TILE_VECTORS
    elif kernel.splittable or _only_scans(kernel):
        tile = _COLUMN_TILE
    order = tuple(range(len(step.extents)))
    if transposed := _transposed_order(step, vector):
        order, tile = transposed, max(width, _TRANSPOSE_TILE)
    contiguous = tuple(access.strides[vector] == 1 for access in step.accesses)
    return Nest(kernel, order, vector, width, tile, contiguous, has_fma)
