"""Choose how a step uses the processor's vectors."""

import math
from dataclasses import replace

from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import REDUCE, is_float_sum
from arrayproto.jit.kernel import Step
from arrayproto.jit.render.llvm.nest import Nest
from arrayproto.runtime.cpu.llvm import Processor

SHORT_ROW = 32  # rows up to this length are folded side by side, one to a lane
_SHORTEST_VECTOR_LOOP = 8
_REPACK_REUSE = 16  # an operand that is read this often is worth copying into a better order
_TILE_VECTORS = 32
_SUM_TILE_VECTORS = 16  # as in NumPy's pairwise sum, no accumulator takes more terms in sequence
TRANSPOSE_TILE = 64
COLUMN_TILE = 2048  # long runs of each row keep the hardware prefetcher going


def vector_loop(step: Step) -> int:
    """Return the innermost loop that is long enough to fill vectors."""
    kernel, loops = step.kernel, list(range(len(step.extents)))
    if kernel.keeps_order:
        return loops[-1]
    if step.row_size > SHORT_ROW and not kernel.splittable:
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
    return replace(step, accesses=tuple(accesses), prepared={}), moved


def transposed_order(step: Step, vector: int) -> tuple[int, ...] | None:
    """Return an order that ends with an outer loop along which a strided operand is contiguous.

    Running it inside narrow tiles uses each of that operand's cache lines before it is evicted.
    """
    if not any(step.kernel.reduced):
        for access in step.accesses:
            if abs(access.strides[vector]) > TRANSPOSE_TILE and 1 in access.strides[:vector]:
                inner = vector, access.strides.index(1)
                return *(loop for loop in range(len(step.extents)) if loop not in inner), *inner
    return None


def nest(step: Step, vector: int, processor: Processor) -> Nest:
    """Return the nest for a step: two registers wide, so that dependent operations overlap."""
    kernel = step.kernel
    widest = max(instruction.dtype.itemsize for instruction in kernel.body)
    width = min(2 * processor.vector_bytes // widest, 64)
    if step.extents[vector] < 2 * width and step.extents[vector] % width:
        width = max(width // 2, 1)
    tile = width * _TILE_VECTORS
    if kernel.reduced[vector]:
        if kernel.keeps_order:
            width = 1
        elif any(i.op is REDUCE and is_float_sum(i.param, i.dtype) for i in kernel.body):
            tile = width * _SUM_TILE_VECTORS
    elif kernel.splittable:
        tile = COLUMN_TILE
    order = tuple(range(len(step.extents)))
    if transposed := transposed_order(step, vector):
        order, tile = transposed, max(width, TRANSPOSE_TILE)
    contiguous = tuple(access.strides[vector] == 1 for access in step.accesses)
    return Nest(kernel, order, vector, width, tile, contiguous, processor.has_fma)
