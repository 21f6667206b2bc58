"""Products. Outer ones fuse, as do some with a vector. BLAS writes others into pooled memory."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from arrayproto.common import limits
from arrayproto.core.handle import Duck, Handle, Options, backend_of, storage_of, view_of
from arrayproto.core.recording import as_operands, geometry, is_pending, own
from arrayproto.core.registry import register
from arrayproto.jit.ir import layout, signals
from arrayproto.jit.ir.ops import DTYPES
from arrayproto.ops.arguments import as_duck, is_array
from arrayproto.ops.register import rule
from arrayproto.runtime.base import Scope

_PRODUCTS = np.matmul, np.dot, np.ndarray.dot
_TINY_PRODUCT = 64  # This many multiplications in all make one product of a stack tiny.
_SHORT_ROW = 4


def _as_arrays(prototype: Handle, values: Iterable[object]) -> list[Duck] | None:
    operands = as_operands(values)
    if operands is None or not all(hasattr(geometry(x), "flags") for x in operands):
        return None
    return [own(prototype, operand) for operand in operands]


def outer_ufunc(
    prototype: Handle, ufunc: np.ufunc, inputs: Iterable[object], options: Options
) -> Any:
    """Record ``ufunc.outer`` as a broadcast, or return NotImplemented."""
    operands, smallest = _as_arrays(prototype, inputs), backend_of(prototype).sizes.LAZY_SIZE
    if operands is None or operands[0].size * operands[1].size < smallest:
        return NotImplemented
    left, right = operands
    return ufunc(left[(..., *[None] * right.ndim)], right, **options)


@rule(np.outer, grows=True)
def _outer(prototype: Handle, /, a: ArrayLike, b: ArrayLike, out: object = None) -> object:
    operands = _as_arrays(prototype, (a, b))
    if operands is None:
        return NotImplemented
    options = {} if out is None else {"out": out}
    return outer_ufunc(prototype, np.multiply, [operand.ravel() for operand in operands], options)


def _is_on_host(value: object) -> bool:
    if isinstance(value, Handle):
        return not backend_of(value).is_remote
    return type(value) is np.ndarray


def _is_long_dot_product(operands: Iterable[object]) -> bool:
    left, right = map(geometry, operands)
    are_vectors = left.ndim == 1 and (left.shape, left.dtype) == (right.shape, right.dtype)
    return are_vectors and left.dtype.char in "fd" and left.size >= limits.LAUNCH_SIZE


def _is_pending_matrix_for(matrix: Handle, vector: object, axis: int) -> bool:
    """Tell whether a matrix has never been computed, and a vector runs along one of its axes."""
    data, along = view_of(matrix), geometry(vector)
    fits = data.ndim == 2 and (along.shape, along.dtype) == ((data.shape[axis],), data.dtype)
    if not fits or data.dtype.char not in "fd" or data.size < limits.LAUNCH_SIZE:
        return False
    # One that is used again, as in an iterative solver, is stored.
    value = storage.value if (storage := storage_of(matrix)) and is_pending(matrix) else None
    return value is not None and not value.computed


def _can_wait(operand: object) -> bool:
    """Tell whether an operand is small enough to copy, or out of other code's reach."""
    storage = storage_of(operand) if isinstance(operand, Handle) else None
    return geometry(operand).size < limits.LAZY_SIZE or (
        storage is not None and not storage.is_shared
    )


def _of_tiny_matrices(prototype: Handle, a: object, b: object) -> object:
    """Record the products of many tiny matrices, for which a call of BLAS is mostly overhead."""
    left, right = geometry(a), geometry(b)
    if min(left.ndim, right.ndim) < 2 or left.shape[-1] != right.shape[-2]:
        return NotImplemented
    stack = layout.broadcast_shape([left.shape[:-2], right.shape[:-2]])
    rows, inner, columns = left.shape[-2], left.shape[-1], right.shape[-1]
    is_tiny = inner > 1 and rows * inner * columns <= _TINY_PRODUCT
    if not stack or not is_tiny or left.dtype != right.dtype or left.dtype.char not in "fd":
        return NotImplemented
    if math.prod(stack) * rows * columns < limits.LAUNCH_SIZE:
        return NotImplemented
    if len(stack) > 1 and not (left.flags.c_contiguous and right.flags.c_contiguous):
        return NotImplemented  # NumPy would keep the order of the stack's axes.
    if not (_can_wait(a) and _can_wait(b)):  # All the terms would be stored before their sums.
        return NotImplemented
    a, b = own(prototype, a), own(prototype, b)
    return (a[..., None] * b[..., None, :, :]).sum(axis=-2).copy("C")


def _of_short_rows(a: Handle, b: object) -> object:
    """Record a product of short rows, such as points or pixels, with a tiny matrix or vector."""
    left, right = view_of(a), geometry(b)
    is_short = right.ndim in (1, 2) and 1 < len(right) <= _SHORT_ROW and right.size <= _SHORT_ROW**2
    if not is_short or left.ndim < 2 or left.shape[-1] != len(right) or not right.size:
        return NotImplemented
    fits = DTYPES.issuperset((left.dtype, right.dtype)) and np.result_type(left, right).char in "fd"
    if (
        not fits
        or left.size < limits.LAUNCH_SIZE
        or not left.flags.c_contiguous
        or not _can_wait(a)
    ):
        return NotImplemented
    terms = as_duck(a)[(..., *[None] * (right.ndim - 1))] * b
    return terms.sum(axis=left.ndim - 1).astype(terms.dtype, "C", copy=False)


@rule(np.matmul, kind="native")
def _matmul(prototype: Handle, /, *args: Any, **options: object) -> object:
    result = _matrix_product(prototype, *args, **options)
    if result is NotImplemented and _can_fuse(args, options):
        return _of_tiny_matrices(prototype, *args)
    return result


def _can_fuse(args: tuple[object, ...], options: Options) -> bool:
    are_arrays = all(map(is_array, args))
    return len(args) == 2 and are_arrays and not options and signals.wanted_warnings() is not None


@rule(np.dot, np.ndarray.dot, kind="native")
def _matrix_product(prototype: Handle, /, *args: Any, **options: object) -> object:
    are_two_arrays = len(args) == 2 and all(isinstance(x, Handle) for x in args)
    if are_two_arrays and not options and _is_long_dot_product(args):
        return (args[0] * args[1]).sum()
    if not _can_fuse(args, options):
        return NotImplemented
    # BLAS would need such a matrix in memory, and the product reads it only once.
    left, right = args
    if isinstance(left, Handle) and _is_pending_matrix_for(left, right, 1):
        return (left * right).sum(axis=1)
    is_column = geometry(right).shape[1:] == (1,)
    if is_column and isinstance(left, Handle) and _is_pending_matrix_for(left, right[:, 0], 1):
        return (left * right[:, 0]).sum(axis=1, keepdims=True)
    if isinstance(right, Handle) and _is_pending_matrix_for(right, left, 0):
        return (left[:, None] * right).sum(axis=0)
    return _of_short_rows(left, right) if isinstance(left, Handle) else NotImplemented


@register(Scope.CPU, *_PRODUCTS)
def _in_blas(prototype: Handle, /, *args: Any, **options: object) -> object:
    if options or len(args) != 2 or not all(map(_is_on_host, args)):
        return NotImplemented
    left, right = (x._read() if isinstance(x, Handle) else x for x in args)
    if left.dtype != right.dtype or left.dtype.char not in "fdFD" or not left.dtype.isnative:
        return NotImplemented
    if left.ndim != 2 or right.ndim != 2 or left.shape[1] != right.shape[0]:
        return NotImplemented
    rows, columns = left.shape[0], right.shape[1]
    if rows * columns < limits.LAZY_SIZE:
        return NotImplemented
    result = prototype._allocated((rows, columns), (columns, 1), left.dtype)
    np.matmul(left, right, out=view_of(result))
    return result
