"""What a GPU without CuPy runs beyond fused kernels: matrix products."""

import math
from functools import partial
from typing import Any, cast

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.common.locking import LOCK
from arrayproto.core.handle import Duck, backend_of, buffer_of, storage_of, view_of
from arrayproto.core.storage import materialise_together
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import DType
from arrayproto.ops.arguments import declining
from arrayproto.ops.composed.products import dot, matmul
from arrayproto.ops.register import in_scope
from arrayproto.runtime import views
from arrayproto.runtime.base import Scope
from arrayproto.runtime.gpu.portable import PortableBackend

_FEW_RESULTS = 256  # a smaller result would leave most of a tile idle
_LONGEST_SUM = 512  # as in BLAS, since the error of one running sum grows with its length


def _stacks(left: Duck, right: Duck, dtype: DType) -> Duck:
    """Return the product of two stacks of one shape."""
    wide = np.dtype(np.float32) if dtype == np.half else dtype
    left, right = (x.astype(wide, copy=False) for x in (left, right.mT))
    rows, columns = left.shape[-2], right.shape[-2]
    if 1 in (rows, columns) or rows * columns <= _FEW_RESULTS:  # as a sum of products it fuses
        result: Duck = (left[..., None, :] * right[..., None, :, :]).sum(-1, wide)
    else:
        # With this length, the parts' results take no more memory than an operand.
        result = _in_parts(left, right, max(_LONGEST_SUM, min(rows, columns)))
    return result.astype(dtype, copy=False)


def _in_parts(left: Duck, right: Duck, length: int) -> Any:
    """Return ``left @ right.mT``, adding up the products over pieces of a long inner axis."""
    count, rest = divmod(left.shape[-1], length)
    if count < 2:
        return _in_tiles(left, right)
    parts = (x[..., rest:].reshape(*x.shape[:-1], count, length) for x in (left, right))
    result = _in_tiles(*(x.swapaxes(-2, -3) for x in parts)).sum(-3, left.dtype)
    return result + _in_tiles(left[..., :rest], right[..., :rest]) if rest else result


def _in_tiles(left: Any, right: Duck) -> Any:
    """Return ``left @ right.mT`` from the tiled kernel."""
    (*stack, rows, inner), columns, dtype = left.shape, right.shape[-2], left.dtype
    factors = [x.reshape(-1, *x.shape[-2:]) for x in (left, right)]
    shape, backend = (*stack, rows, columns), cast("PortableBackend", backend_of(left))
    with LOCK:
        materialise_together(filter(None, map(storage_of, factors)))
        result = left._allocated(shape, layout.dense_strides(shape), dtype)
        places = [
            (buffer_of(x), views.offset(view_of(x)), views.element_strides(view_of(x)) or ())
            for x in factors
        ]
        extents = math.prod(stack), rows, columns, inner
        with declining(UnsupportedError):
            backend.multiply(dtype, extents, places, buffer_of(result))
    return result


in_scope(Scope.PORTABLE, np.matmul)(partial(matmul, _stacks))
in_scope(Scope.PORTABLE, np.dot, np.ndarray.dot)(partial(dot, _stacks))
