"""``matmul`` and ``dot``, for a backend that can multiply two stacks of matrices of one shape."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from arrayproto.core.handle import Handle
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import DType
from arrayproto.ops.arguments import as_owner, decline_if, into, on_device
from arrayproto.ops.composed.dry_runs import dry_run

# Takes two stacks of matrices and the dtype of their product.
Multiply = Callable[[Any, Any, DType], Any]


def matmul(
    multiply: Multiply, prototype: Handle, a: Any, b: Any, /, out: object = None, **options: object
) -> object:
    """Carry out ``np.matmul``."""
    a, b = on_device(prototype, a), on_device(prototype, b)
    dtype = dry_run(np.matmul, (a, b), {}).dtype
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    stack = layout.broadcast_shape([left.shape[:-2], right.shape[:-2]])
    decline_if(options)
    if stack is None or left.shape[-1] != right.shape[-2]:
        raise ValueError(f"matmul: the shapes {a.shape} and {b.shape} do not fit together")
    left, right = (np.broadcast_to(x, stack + x.shape[-2:]) for x in (left, right))
    shape = stack + a.shape[-2:-1] + b.shape[-1:] * (b.ndim > 1)
    result = as_owner(multiply(left, right, dtype).reshape(shape))
    return into(out, result) if out is not None else result if shape else result[()]


def dot(
    multiply: Multiply, prototype: Handle, /, a: ArrayLike, b: ArrayLike, out: object = None
) -> object:
    """Carry out ``np.dot`` on vectors and matrices, where it is the same as ``np.matmul``."""
    decline_if(out is not None or np.ndim(a) not in (1, 2) or np.ndim(b) not in (1, 2))
    return matmul(multiply, prototype, a, b)
