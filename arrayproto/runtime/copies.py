"""Steps that a backend makes for itself: copies, fills, scans, and combining partial reductions."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from arrayproto.jit.ir import layout
from arrayproto.jit.ir.layout import Shape, Strides
from arrayproto.jit.ir.ops import LOAD, REDUCE, SCALAR, SCAN, DType
from arrayproto.jit.kernel import Access, Instruction, Kernel, Operand, Step, Store

SOURCE, TARGET = 0, 1  # their slots


def _between(
    body: tuple[Instruction, ...], extents: Shape, source: Strides, target: Strides, offset: int = 0
) -> Step:
    """Return a step from `SOURCE` to `TARGET`. It reduces where the target's stride is zero."""
    zeros, no_wraps = (0,) * len(extents), (False,) * len(extents)
    dtype = body[0].dtype
    load = Access(SOURCE, offset, source, zeros, zeros)
    store = Access(TARGET, offset, target, zeros, zeros)
    operands = tuple(Operand(dtype, tuple(map(bool, s)), no_wraps) for s in (source, target))
    reduced = tuple(not stride for stride in target)
    kernel = Kernel(reduced, any(reduced), operands, body, (Store(len(body) - 1, TARGET),))
    return Step(kernel, extents, (load, store), (), {}, ())


@lru_cache(maxsize=256)
def step(dtype: DType, shape: Shape, source: Strides, target: Strides, offset: int = 0) -> Step:
    """Return the step that copies elements, from `offset` elements into both slots."""
    axes = [axis for axis in layout.stride_order(target) if shape[axis] > 1]
    extents, source, target = (tuple(t[a] for a in axes) or (1,) for t in (shape, source, target))
    return _between((Instruction(LOAD, dtype, (), SOURCE),), extents, source, target, offset)


@lru_cache(maxsize=64)
def whole(dtype: DType, shape: Shape) -> Step:
    """Return the step that copies a dense array, with a loop for each of its axes."""
    strides = layout.dense_strides(shape)
    return _between((Instruction(LOAD, dtype, (), SOURCE),), shape, strides, strides)


@lru_cache(maxsize=256)
def reduction_of_parts(ufunc: np.ufunc, dtype: DType, parts: int, results: int) -> Step:
    """Return the step that reduces a dense array of `parts` by `results` into the results."""
    body = Instruction(LOAD, dtype, (), SOURCE), Instruction(REDUCE, dtype, (0,), ufunc)
    if results == 1:
        return _between(body, (parts,), (1,), (0,))
    return _between(body, (parts, results), (results, 1), (0, 1))


@lru_cache(maxsize=256)
def scan(ufunc: np.ufunc, dtype: DType, before: int, length: int, after: int) -> Step:
    """Return the step that scans a dense array of three axes along the middle one."""
    body = Instruction(LOAD, dtype, (), SOURCE), Instruction(SCAN, dtype, (0,), ufunc)
    extents = (before,) * (before > 1) + (length,) + (after,) * (after > 1)
    strides = layout.dense_strides(extents)
    copy = _between(body, extents, strides, strides)
    reduced = tuple(loop == (before > 1) for loop in range(len(extents)))
    return replace(copy, kernel=copy.kernel._replace(reduced=reduced))


@lru_cache(maxsize=256)
def fill(dtype: DType, size: int) -> Step:
    """Return the step that sets all of a vector to the scalar in `SOURCE`."""
    body, target = (Instruction(SCALAR, dtype, (), 0),), Operand(dtype, (True,), (False,))
    kernel = Kernel((False,), False, (target,), body, (Store(0, 0),))
    return Step(kernel, (size,), (Access(TARGET, 0, (1,), (0,), (0,)),), (SOURCE,), {}, ())


def around(
    dtype: DType, size: int, first: int, shape: Shape, strides: Strides
) -> list[Step] | None:
    """Return steps that copy all of `size` elements but those of a view from element `first`.

    None means that the view is not a box of whole runs.
    """
    loops = sorted((abs(stride), n) for stride, n in zip(strides, shape, strict=True) if n > 1)
    start, covered = first + layout.reach(shape, strides)[0], 1
    gaps = []
    for level, (stride, extent) in enumerate(loops):
        if stride < covered or (stride > 1 and not level):
            return None
        # Between the iterations of this loop, inside each iteration of the outer ones.
        outer = [(1, stride - covered), (stride, extent - 1), *loops[level + 1 :]]
        gaps.append((start + covered, outer))
        covered += (extent - 1) * stride
    stop = start + covered
    if start == size - stop:  # the usual case for a stencil, and one launch fewer
        gaps.append((0, [(1, start), (stop, 2)]))
    else:
        gaps += [(0, [(1, start)]), (stop, [(1, size - stop)])]
    steps = []
    for offset, box in gaps:
        gap_strides, gap_shape = zip(*box, strict=True)
        if 0 not in gap_shape:
            steps.append(step(dtype, gap_shape, gap_strides, gap_strides, offset))
    return steps
