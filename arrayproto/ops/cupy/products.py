"""The usual product of matrices, which goes to cuBLAS with no dry run and no adopted result."""

from typing import Any

import numpy as np

from arrayproto.common import compiled, limits
from arrayproto.core.handle import Duck, Handle, backend_of, storage_of, view_of
from arrayproto.jit.ir import layout
from arrayproto.ops.cupy import bridge

_BLAS_DTYPES = frozenset(map(np.dtype, "efdFD"))


def is_plain(prototype: Handle, args: tuple[Any, ...]) -> bool:
    """Tell whether some arguments are a matrix or a gapless stack, and a matrix that fits it."""
    kind, backend = type(prototype), backend_of(prototype)
    if len(args) != 2 or not all(type(x) is kind and backend_of(x) is backend for x in args):
        return False
    left, right = map(view_of, args)
    if left.dtype is not right.dtype or left.dtype not in _BLAS_DTYPES or right.ndim != 2:
        return False
    has_rows = left.ndim == 2 or (left.ndim > 2 and left.flags.c_contiguous)
    are_usable = all(x.size and x.flags.aligned for x in (left, right))
    return has_rows and are_usable and left.shape[-1] == len(right) and all(map(storage_of, args))


def multiply(left: Any, right: Any) -> Duck:
    """Return the product. A stack's rows make one tall matrix, which cuBLAS does far better."""
    data = view_of(left)
    shape = (*data.shape[:-1], view_of(right).shape[1])
    with bridge.cupy_context(left, (left, right)):
        result: Duck = left._allocated(shape, layout.dense_strides(shape), data.dtype)
        rows, matrix, into = map(bridge.as_cupy, (left, right, result))
        if data.ndim > 2:
            rows, into = rows.reshape(-1, data.shape[-1]), into.reshape(-1, shape[-1])
        rows.dot(matrix, into)
        if (buffer := bridge.device_buffer_of(result)).nbytes > limits.TRANSFER_BYTES:
            buffer.device.note_filled([buffer])
    return result


compiled.link(multiply_matrices=multiply)
