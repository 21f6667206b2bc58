"""Matrix products, and all that can be written with them."""

from functools import partial
from typing import Any

import numpy as np

from arrayproto.autodiff.primitives import HANDLERS, Operation, handles, primitive
from arrayproto.autodiff.tracks import as_array
from arrayproto.common.errors import DeclinedError, GradientError
from arrayproto.core.handle import Duck
from arrayproto.ops.composed import algebra, einstein


def adjoint(matrices: Duck) -> Duck:
    """Return the conjugate transposes."""
    return (matrices.conj() if matrices.dtype.kind == "c" else matrices).mT


def _of_right(g: Duck, a: Duck, shape: tuple[int, ...]) -> Duck:
    if len(shape) == 2 < a.ndim:  # one large product, instead of a stack of them and its sum
        a, g = a.reshape(-1, a.shape[-1]), g.reshape(-1, g.shape[-1])
    return adjoint(a) @ g


@primitive(a=lambda g, b: g @ adjoint(b), b=_of_right)
def _matrix_product(a: Duck, b: Duck) -> Duck:
    return a @ b


@primitive(a=lambda g, b: g * b.conj(), b=lambda g, a: g * a.conj())
def _dot_product(a: Duck, b: Duck) -> Duck:
    return a @ b


def _arrays(*values: Any) -> list[Duck]:
    return [x if hasattr(x, "ndim") else np.asarray(x) for x in values]


@handles(np.matmul, np.linalg.matmul)
def _matmul(a: Duck, b: Duck) -> Any:
    a, b = _arrays(a, b)
    if a.ndim == b.ndim == 1:
        return _dot_product(a, b)
    product = _matrix_product(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    return product[..., 0, :] if a.ndim == 1 else product[..., 0] if b.ndim == 1 else product


@handles(np.dot)
def _dot(a: Duck, b: Duck) -> Duck:
    a, b = _arrays(a, b)
    if not (a.ndim and b.ndim):
        return a * b
    return _matmul(a, b) if b.ndim <= 2 else np.tensordot(a, b, (-1, -2))


@handles(np.inner)
def _inner(a: Duck, b: Duck) -> Duck:
    a, b = _arrays(a, b)
    return np.tensordot(a, b, (-1, -1))[()] if a.ndim and b.ndim else a * b


@handles(np.vdot)
def _vdot(a: Duck, b: Duck) -> object:
    return _matmul(np.ravel(a).conj(), np.ravel(b))


@handles(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Duck, x2: Duck, *, axis: int = -1) -> Any:
    x1, x2 = (np.moveaxis(x, axis, -1) for x in _arrays(x1, x2))
    if x1.shape[-1] != x2.shape[-1]:
        raise ValueError(f"vecdot: vectors of {x1.shape[-1]} and {x2.shape[-1]} elements")
    return (x1.conj() * x2).sum(-1)


if hasattr(np, "matvec"):
    HANDLERS[np.matvec] = lambda a, v: (a @ v[..., None])[..., 0]
    HANDLERS[np.vecmat] = lambda v, a: (v.conj()[..., None, :] @ a)[..., 0, :]


def _outer(ufunc: np.ufunc, a: Duck, b: Duck) -> Any:
    a, b = _arrays(a, b)
    return ufunc(a[(..., *[None] * b.ndim)], b)


for _ufunc in (f for f in vars(np).values() if isinstance(f, np.ufunc) and f.nin == 2):
    HANDLERS[_ufunc.outer] = partial(_outer, _ufunc)
HANDLERS[np.outer] = lambda a, b: _outer(np.multiply, np.ravel(a), np.ravel(b))


@handles(np.trace)
def _trace(a: Duck, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return a.diagonal(offset, axis1, axis2).sum(-1, dtype)


@handles(np.einsum)
def _einsum(*args: object, optimize: object = False) -> Any:
    subscripts, operands = einstein.as_subscripts(args)
    arrays = [as_array(operand, operands) for operand in operands]
    # NumPy checks the subscripts.
    model = np.einsum(subscripts, *(np.ones((1,) * x.ndim, x.dtype) for x in arrays))
    labels = einstein.parsed(subscripts, [x.ndim for x in arrays])
    try:
        result = einstein.contract([x.astype(model.dtype, copy=False) for x in arrays], *labels)
    except DeclinedError:
        shapes = ", ".join(str(x.shape) for x in arrays)
        raise ValueError(f"operands of shapes {shapes} do not fit {subscripts!r}") from None
    return result if result.ndim else result[()]


def _sliding(function: Operation, default_mode: str, a: Duck, v: Duck, mode: object = None) -> Duck:
    signals = [np.atleast_1d(as_array(x, [a, v])) for x in (a, v)]
    try:
        return function(*signals, mode or default_mode)
    except DeclinedError:
        raise GradientError("a convolution has no derivative in this mode or dtype") from None


HANDLERS[np.convolve] = partial(_sliding, algebra.convolved, "full")
HANDLERS[np.correlate] = partial(_sliding, algebra.correlated, "valid")
