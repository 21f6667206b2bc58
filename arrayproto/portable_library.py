"""What a GPU without CuPy runs beyond fused kernels: matrix products, and what is composed."""

import math
from functools import partial
from typing import Any

import numpy as np

from arrayproto import views
from arrayproto.ir import layout
from arrayproto.jit.render.gpu.language import UnsupportedError
from arrayproto.library import COMPOSED
from arrayproto.library.products import dot, matmul
from arrayproto.library.register import DeclinedError, Library
from arrayproto.locking import LOCK
from arrayproto.storage import settle_together

LIBRARY = Library(COMPOSED)


def _stacks(left: Any, right: Any, dtype: Any) -> Any:
    """Return the product of two stacks of one shape."""
    wide = np.dtype(np.float32) if dtype == np.half else dtype
    (*stack, rows, inner), columns = left.shape, right.shape[-1]
    left, right = (x.astype(wide, copy=False) for x in (left, right.mT))
    if 1 in (rows, columns):  # it is bound by memory, and as a sum of products it fuses
        return (left[..., None, :] * right[..., None, :, :]).sum(-1, wide).astype(dtype, copy=False)
    factors = [x.reshape(-1, *x.shape[-2:]) for x in (left, right)]
    shape = *stack, rows, columns
    with LOCK:
        settle_together(x._storage for x in factors)
        result = left._allocated(shape, layout.dense_strides(shape), wide)
        places = [
            (x._storage.buffer, views.offset(x._view), views.element_strides(x._view))
            for x in factors
        ]
        extents = math.prod(stack), rows, columns, inner
        try:
            left._backend.multiply(wide, extents, places, result._storage.buffer)
        except UnsupportedError:
            raise DeclinedError from None
    return result.astype(dtype, copy=False)


LIBRARY.register(np.matmul)(partial(matmul, _stacks))
LIBRARY.register(np.dot, np.ndarray.dot)(partial(dot, _stacks))
