"""Products of strided operands on all cores, in floats or in bytes. Nothing is copied first."""

import math
from array import array
from functools import cache, lru_cache
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arrayproto.common.errors import UnsupportedError
from arrayproto.common.settings import setting
from arrayproto.jit.ir import signals
from arrayproto.jit.ir.layout import Shape, Strides
from arrayproto.jit.ir.ops import DType
from arrayproto.jit.render.llvm import contraction as renderer
from arrayproto.jit.render.llvm.contraction import BYTES, ZERO_POINT, Box, Frame, Tile
from arrayproto.runtime import views
from arrayproto.runtime.cpu import llvm
from arrayproto.runtime.cpu.compiler import aside
from arrayproto.runtime.cpu.threads import Chunks, Job, driver

WORDS = np.dtype(np.int32)  # Each holds four terms of a product of bytes.
_ELEMENTS: dict[DType, str] = {np.dtype("f"): "float", np.dtype("d"): "double", WORDS: BYTES}

# By the bytes of a vector, the rows of a tile that is one vector wide, or two, and so on.
_TILE_ROWS = {64: (8, 8, 8, 6), 32: (8, 6)}

# A panel stays in the second level of the cache.
_PANEL_BYTES = 2**17

# A chunk's rows are many enough to repay packing a panel, and few enough to stay in the cache.
_FEWEST_ROWS, _MOST_ROWS = 96, 1536

# A small result with many terms is summed in parts, which the threads can share.
_PART_TERMS, _MOST_PARTS, _MOST_PARTIAL_SUMS = 2048, 64, 2**19

# A longer table would hold much memory, and is quick to make beside its product.
_MOST_KEPT_OFFSETS = 2**14


class Axes(NamedTuple):
    """Some axes of an array, which count as one. The strides are in bytes."""

    shape: Shape
    strides: Strides

    def offsets(self) -> NDArray[np.int64]:
        """Return the bytes to each position, in C's order."""
        return (_kept_offsets if self.size <= _MOST_KEPT_OFFSETS else _offsets)(self)

    @property
    def size(self) -> int:
        """How many positions there are."""
        return math.prod(self.shape)


def _offsets(axes: Axes) -> NDArray[np.int64]:
    offsets = np.zeros(1, np.int64)
    for extent, stride in zip(axes.shape[::-1], axes.strides[::-1], strict=True):
        offsets = np.add.outer(np.arange(extent) * stride, offsets).ravel()
    return offsets


_kept_offsets = lru_cache(maxsize=128)(_offsets)


@cache
def _processor() -> llvm.Processor | None:
    try:
        return aside(llvm.toolchain).processor
    except UnsupportedError:
        return None


def has_kernels(dtype: DType) -> bool:
    """Tell whether this processor has the instructions for a dtype. That loads LLVM."""
    processor = _processor() if dtype in _ELEMENTS else None
    if processor is None or processor.vector_bytes not in _TILE_ROWS:
        return False
    return processor.has_byte_products if dtype == WORDS else processor.has_fma


@cache
def _code(tile: Tile, use_cache: bool) -> llvm.Code | None:
    """Return a tile's kernel, or None if it or the driver cannot be compiled."""
    try:
        driver(use_cache)
        return aside(lambda: llvm.toolchain().load(renderer.source(tile), use_cache))
    except UnsupportedError:
        return None


def part_count(results: int, terms: int) -> int:
    """Return in how many parts the terms are summed. It depends on sizes alone, so sums repeat."""
    return max(min(terms // _PART_TERMS, _MOST_PARTS, _MOST_PARTIAL_SUMS // results), 1)


def _cut(start: int, stop: int, count: int, multiple: int = 1) -> list[tuple[int, int]]:
    step = -(-(stop - start) // (count * multiple)) * multiple
    return list(pairwise([*range(start, stop, step), stop]))


@lru_cache(maxsize=128)
def _plan(
    dtype: DType, left: tuple[Axes, ...], right: Axes, threads: int, vector_bytes: int
) -> tuple[list[Tile], Chunks]:
    stack, rows, terms = left[0].offsets().tolist(), left[1].size, left[2].size
    rights = Axes(right.shape[:-2], right.strides[:-2]).offsets().tolist()
    (term_stride, column_stride), columns = right.strides[-2:], right.shape[-1]
    size, tile_rows = dtype.itemsize, _TILE_ROWS[vector_bytes]
    lanes, widest = vector_bytes // size, len(tile_rows) * vector_bytes // size
    tiles: dict[Tile, int] = {}
    panels = []
    for start in range(0, columns, widest):
        width = min(columns - start, widest)
        vectors, is_ragged = -(-width // lanes), width % lanes > 0
        shape = tile_rows[vectors - 1], vectors, lanes
        tile = Tile(_ELEMENTS[dtype], *shape, is_ragged, column_stride != size)
        panels.append((tiles.setdefault(tile, len(tiles)), start, width))
    parts = part_count(len(stack) * rows * columns, terms)
    # Rows are cut as late as possible, since each block of them packs the panels again.
    wanted = -(-4 * threads // (parts * len(stack) * len(panels))) if threads > 1 else 1
    blocks = max(min(wanted, rows // _FEWEST_ROWS), -(-rows // _MOST_ROWS))
    row_blocks = _cut(0, rows, blocks, math.lcm(*(tile.rows for tile in tiles)))
    most_terms, chunks = _PANEL_BYTES // (widest * size), []
    for part, matrix in product(range(parts), range(len(stack))):
        first, end = (terms * at // parts for at in (part, part + 1))
        spans = _cut(first, end, -(-(end - first) // most_terms), lanes)
        result = (part * len(stack) + matrix) * rows * columns
        for block, (kernel, start, width) in product(row_blocks, panels):
            corner, target = rights[matrix] + start * column_stride, (result + start) * size
            places = [(stack[matrix], corner + a * term_stride, target) for a, _ in spans]
            work = [(*block, a, b - a, width, a > first) for a, b in spans]
            chunks.append([(kernel, *Box(*p, *w)) for p, w in zip(places, work, strict=True)])
    multiplications = len(stack) * rows * terms * columns
    return list(tiles), Chunks(chunks, multiplications // lanes)


def run(left: NDArray[Any], term_axes: int, right: NDArray[Any], out: Any, threads: int) -> int:
    """Multiply two stacks of matrices, none of them empty, and return the floating-point status.

    Parameters
    ----------
    left : ndarray
        It has the stack's axes, then any number for the rows, and then `term_axes` for the terms.
    right : ndarray
        It has the stack's axes and two more, along one of which its elements are adjacent.
    out : ndarray
        It is dense, and holds a result for each of the `part_count` parts.
    """
    processor, use_cache = llvm.toolchain().processor, setting("use_cache")
    edges = pairwise((0, right.ndim - 2, left.ndim - term_axes, left.ndim))
    axes = tuple(Axes(left.shape[a:b], left.strides[a:b]) for a, b in edges)
    tiles, chunks = _plan(
        left.dtype, axes, Axes(right.shape, right.strides), threads, processor.vector_bytes
    )
    stride = right.strides[-1 if tiles[0].is_transposed else -2]
    operands = left, right, out, axes[1].offsets(), axes[2].offsets()
    words = [*map(views.address, operands), stride, out.shape[-1] * out.itemsize]
    frame = array("q", Frame(*words))
    kernels = [(code, frame) for tile in tiles if (code := _code(tile, use_cache))]
    if len(kernels) < len(tiles):
        return _run_in_numpy(left, right, out)
    return Job(chunks, kernels, _PANEL_BYTES, False, driver(use_cache)).run(threads, True)


def _run_in_numpy(left: NDArray[Any], right: NDArray[Any], out: NDArray[Any]) -> int:
    """Put the whole product in the first part of `out`, and return the status."""
    left = left.reshape(*right.shape[:-2], -1, right.shape[-2])
    if left.dtype == WORDS:  # Doubles hold these sums exactly, and BLAS has no integers.
        left = np.ascontiguousarray(left).view(np.uint8) - float(ZERO_POINT)
        right = np.ascontiguousarray(right.mT).view(np.int8).mT.astype(float)
    parts = out.reshape(-1, *left.shape[:-1], right.shape[-1])
    with signals.Recorder() as recorder:
        parts[0], parts[1:] = left @ right, 0
    return recorder.status
