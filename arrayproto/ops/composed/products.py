"""``matmul`` and ``dot``, for a backend that can multiply two stacks of matrices of one shape."""

from collections.abc import Callable
from typing import Any

import numpy as np

from arrayproto.common.errors import DeclinedError
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import DType
from arrayproto.ops.arguments import into, on_device
from arrayproto.ops.composed.dry_runs import dry_run

Multiply = Callable[[Any, Any, DType], Any]


def matmul(
    multiply: Multiply, prototype: Any, a: Any, b: Any, /, out: Any = None, **options: Any
) -> Any:
    """Carry out ``np.matmul``."""
    a, b = on_device(prototype, a), on_device(prototype, b)
    dtype = dry_run(np.matmul, (a, b), {}).dtype
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    stack = layout.broadcast_shape([left.shape[:-2], right.shape[:-2]])
    if options:
        raise DeclinedError
    if stack is None or left.shape[-1] != right.shape[-2]:
        raise ValueError(f"matmul: the shapes {a.shape} and {b.shape} do not fit together")
    left, right = (np.broadcast_to(x, stack + x.shape[-2:]) for x in (left, right))
    shape = stack + a.shape[-2:-1] + b.shape[-1:] * (b.ndim > 1)
    result = multiply(left, right, dtype).reshape(shape)
    result._clear_base()
    return into(out, result) if out is not None else result if shape else result[()]


def dot(multiply: Multiply, prototype: Any, /, a: Any, b: Any, out: Any = None) -> Any:
    """Carry out ``np.dot``, where it is the same."""
    if out is not None or np.ndim(a) not in (1, 2) or np.ndim(b) not in (1, 2):
        raise DeclinedError
    return matmul(multiply, prototype, a, b)
