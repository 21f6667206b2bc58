"""Products of float16 or bfloat16 matrices that accumulate in float32, and return it."""

import math
from typing import TYPE_CHECKING

import numpy as np

from arrayproto.common.errors import DeclinedError
from arrayproto.core.handle import Duck, Handle
from arrayproto.ops.arguments import on_device
from arrayproto.ops.cupy.bridge import cuda_backend_of, from_cupy
from arrayproto.ops.cupy.calls import call_cupy, native
from arrayproto.ops.fused.narrow import narrow_product
from arrayproto.runtime.gpu.cuda.runtime import cupy

if TYPE_CHECKING:
    from cupy import ndarray as CupyArray

# By the dtype that holds it, cuBLAS's code for a type and the first architecture that has it.
_TYPES = {np.dtype(np.float16): (2, 50), np.dtype(np.uint16): (14, 80)}
_FLOAT32, _COMPUTE_IN_FLOAT32, _ANY_ALGORITHM = 0, 68, -1
_ONE, _ZERO = np.ones(1, np.float32), np.zeros(1, np.float32)
_MOST = 2**31 - 1  # cuBLAS counts in 32 bits


def _as_stack(array: Duck, batch: tuple[int, ...]) -> Duck:
    """Return matrices along one axis, each with adjacent elements along a row or a column."""
    *between, down, across = (stride // array.itemsize for stride in array.strides)
    rows, columns = array.shape[-2:]
    has_lines = (across == 1 and down >= columns) or (down == 1 and across >= rows)
    if not has_lines or min(between, default=0) < 0 or max(down, across) > _MOST:
        array = array.copy()
    return np.broadcast_to(array, (*batch, rows, columns)).reshape(-1, rows, columns)


def _described(stack: "CupyArray") -> tuple[bool, tuple[int, ...]]:
    """Return whether cuBLAS, which is column-major, must transpose, and where the data is."""
    _, rows, columns = stack.shape
    between, down, across = (stride // stack.itemsize for stride in stack.strides)
    # The stride along a single row or column can be anything.
    across = 1 if columns == 1 else across
    down = (columns if across == 1 else 1) if rows == 1 else down
    is_by_rows = across == 1 and down >= columns
    place = stack.data.ptr, _TYPES[stack.dtype][0], down if is_by_rows else across, between
    return not is_by_rows, place


def _multiplied(left: "CupyArray", right: "CupyArray") -> "CupyArray":
    (count, rows, inner), columns = left.shape, right.shape[2]
    result = cupy().empty((count, rows, columns), np.float32)
    # In cuBLAS's order of elements, the result is the product of the operands the other way round.
    (flips_first, first), (flips_second, second) = _described(right), _described(left)
    cupy().cuda.cublas.gemmStridedBatchedEx(
        cupy().cuda.get_cublas_handle(),
        *(int(flips_first), int(flips_second), columns, rows, inner),
        *(_ONE.ctypes.data, *first, *second, _ZERO.ctypes.data),
        *(result.data.ptr, _FLOAT32, columns, rows * columns),
        *(count, _COMPUTE_IN_FLOAT32, _ANY_ALGORITHM),
    )
    return result


@native(narrow_product)
def _narrow_product(prototype: Handle, left: Duck, right: Duck) -> object:
    left, right = on_device(prototype, left), on_device(prototype, right)
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    is_too_large = max(math.prod(batch), *left.shape, *right.shape) > _MOST
    architecture = cuda_backend_of(prototype).gpu.architecture  # a name, if it is AMD's
    if is_too_large or isinstance(architecture, str) or architecture < _TYPES[left.dtype][1]:
        raise DeclinedError
    result = call_cupy(prototype, _multiplied, _as_stack(left, batch), _as_stack(right, batch))
    return from_cupy(prototype, result.reshape(*batch, *result.shape[1:]))
