"""The usual product of matrices, which goes to cuBLAS with no dry run and no adopted result."""

from typing import Any

import numpy as np

from arrayproto.common import limits
from arrayproto.core.handle import Duck, Handle, backend_of, storage_of, view_of
from arrayproto.jit.ir import layout
from arrayproto.ops.cupy import bridge, stacks

_BLAS_DTYPES = frozenset(map(np.dtype, "efdFD"))


def plain_product(prototype: Handle, args: tuple[Any, ...], takes_stacks: bool) -> object:
    """Return the product of two matrices, or of stacks in C's order; or else NotImplemented."""
    kind, backend = type(prototype), backend_of(prototype)
    if len(args) != 2 or not all(type(x) is kind and backend_of(x) is backend for x in args):
        return NotImplemented
    left, right = map(view_of, args)
    are_usable = all(x.size and x.ndim > 1 and x.flags.aligned for x in (left, right))
    if not (are_usable and left.dtype is right.dtype and left.shape[-1] == right.shape[-2]):
        return NotImplemented
    if right.ndim == 2 and left.dtype in _BLAS_DTYPES and all(map(storage_of, args)):
        return multiply(*args) if left.ndim == 2 or left.flags.c_contiguous else NotImplemented
    are_in_order = all(x.flags.c_contiguous or x.mT.flags.c_contiguous for x in (left, right))
    are_alike = left.dtype.char in "fd" and left.shape[:-2] == right.shape[:-2]
    if (
        takes_stacks
        and are_in_order
        and are_alike
        and not bridge.cuda_backend_of(prototype).gpu.runtime.is_hip
    ):
        return stacks.multiply(prototype, *args)
    return NotImplemented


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
