"""The products of layers in main memory, through a kernel that reads any view where it lies."""

import math
from typing import Any

import numpy as np

from arrayproto.common import hooks, limits
from arrayproto.core.handle import Duck, Handle, backend_of
from arrayproto.jit.ir import signals
from arrayproto.jit.ir.ops import DType
from arrayproto.ops.arguments import is_array
from arrayproto.ops.host.pieces import allocated, thread_count
from arrayproto.runtime.cpu import contraction


def can_contract(operands: tuple[object, ...], dtype: DType, multiplications: int) -> bool:
    """Tell whether `contracted` serves these operands, and repays compiling its kernels."""
    ours = [x for x in operands if isinstance(x, Handle)]
    return (
        multiplications >= limits.CONTRACTION_SIZE
        and bool(ours)
        and all(map(is_array, operands))
        and all(backend_of(x).computes_on_host for x in ours)
        and signals.wanted_warnings() is not None
        and contraction.has_kernels(dtype)
    )


def contracted(left: Any, term_axes: int, right: Any) -> Duck:
    """Return the product of two stacks of matrices with one dtype, as `contraction.run` takes them.

    The left one may be any view, such as the windows of an image. Its rows keep their axes.
    """
    prototype = left if isinstance(left, Handle) else right
    a, b = (x._read() if isinstance(x, Handle) else x for x in (left, right))
    if b.itemsize not in b.strides[-2:]:
        b = np.array(b, order="C")
    shape = *a.shape[:-term_axes], b.shape[-1]
    parts = contraction.part_count(math.prod(shape), b.shape[-2])
    full_shape = (parts, *shape) if parts > 1 else shape
    result, out = allocated(prototype, full_shape, range(len(full_shape)), a.dtype)
    with hooks.span("kernel", "a product", "cpu", b.nbytes + out.nbytes):
        status = contraction.run(a, term_axes, b, out, thread_count(prototype))
    if status:
        signals.report(status, [("matmul", signals.ALL, signals.wanted_warnings() or 0)])
    total: Duck = result.sum(0, a.dtype) if parts > 1 else result
    return total
