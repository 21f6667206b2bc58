"""Products of stacks of matrices, and of narrow dtypes, which we hand to cuBLAS ourselves.

CuPy would copy a transposed stack, and has no products that are wider than their operands.
"""

import math
from typing import NamedTuple

import numpy as np

from arrayproto.core.handle import Duck, Handle, view_of
from arrayproto.jit.ir import layout
from arrayproto.ops.arguments import decline_if, declining, on_device
from arrayproto.ops.cupy.bridge import address_of, cuda_backend_of, cupy_context
from arrayproto.ops.cupy.calls import native
from arrayproto.ops.keys import narrow_product
from arrayproto.runtime.gpu.cuda.runtime import cupy


class _Product(NamedTuple):
    """cuBLAS's codes for the operands and the sums, and the first architecture that has them.

    `factors` holds a one and a zero, in the dtype of the result.
    """

    operands: int
    sums: int
    architecture: int
    factors: Duck


_SINGLES = np.array([1, 0], np.float32)
_PRODUCTS = {
    np.dtype(np.float32): _Product(0, 68, 50, _SINGLES),
    np.dtype(np.float64): _Product(1, 70, 50, _SINGLES.astype(np.float64)),
    np.dtype(np.float16): _Product(2, 68, 50, _SINGLES),
    np.dtype(np.uint16): _Product(14, 68, 80, _SINGLES),
    np.dtype(np.int8): _Product(3, 72, 61, _SINGLES.astype(np.int32)),
}
_RESULTS = {"f": 0, "d": 1, "i": 10}
_ANY_ALGORITHM = -1
_MOST = 2**31 - 1  # cuBLAS counts in 32 bits


def _as_stack(array: Duck, batch: tuple[int, ...]) -> Duck:
    """Return matrices along one axis, each with adjacent elements along a row or a column."""
    data = view_of(array)
    *between, down, across = (stride // data.itemsize for stride in data.strides)
    rows, columns = data.shape[-2:]
    has_lines = (across == 1 and down >= columns) or (down == 1 and across >= rows)
    if not has_lines or min(between, default=0) < 0 or max(down, across) > _MOST:
        array = array.copy("C")
    if data.shape[:-2] != batch:
        array = np.broadcast_to(array, (*batch, rows, columns))
    return array.reshape(-1, rows, columns)


def _described(stack: Duck) -> tuple[int, tuple[int, ...]]:
    """Return whether cuBLAS, which is column-major, must transpose, and where the data is."""
    data = view_of(stack)
    _, rows, columns = data.shape
    between, down, across = (stride // data.itemsize for stride in data.strides)
    # The stride along a single row or column can be anything.
    across = 1 if columns == 1 else across
    down = (columns if across == 1 else 1) if rows == 1 else down
    is_by_rows = across == 1 and down >= columns
    place = address_of(stack), _PRODUCTS[data.dtype].operands, down if is_by_rows else across
    return int(not is_by_rows), (*place, between)


@native(narrow_product)
def multiply(prototype: Handle, left: Duck, right: Duck) -> object:
    """Return the product of two stacks that have one dtype and fit each other, in C's order."""
    left, right = on_device(prototype, left), on_device(prototype, right)
    product, (rows, inner), columns = _PRODUCTS[left.dtype], left.shape[-2:], right.shape[-1]
    batch = left.shape[:-2]
    batch = batch if batch == right.shape[:-2] else np.broadcast_shapes(batch, right.shape[:-2])
    architecture = cuda_backend_of(prototype).gpu.architecture  # a name, if it is AMD's
    decline_if(isinstance(architecture, str) or architecture < product.architecture)
    decline_if(max(math.prod(batch), rows, inner, columns) > _MOST)
    left, right = _as_stack(left, batch), _as_stack(right, batch)
    shape, factors, cuda = (*batch, rows, columns), product.factors, cupy().cuda
    with cupy_context(prototype, (left, right)), declining(cuda.cublas.CUBLASError):
        result = prototype._allocated(shape, layout.dense_strides(shape), factors.dtype)
        # In cuBLAS's order of elements, the result is the product the other way round.
        (flips_first, first), (flips_second, second) = _described(right), _described(left)
        one = factors.ctypes.data
        cuda.cublas.gemmStridedBatchedEx(
            cuda.get_cublas_handle(),
            *(flips_first, flips_second, columns, rows, inner),
            *(one, *first, *second, one + factors.itemsize),
            *(address_of(result), _RESULTS[factors.dtype.char], columns, rows * columns),
            *(len(left), product.sums, _ANY_ALGORITHM),
        )
    return result
