"""Operations with hand-written derivatives, which cost less than differentiating their bodies."""

import math
from collections.abc import Callable
from functools import reduce, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from arrayproto.autodiff.primitives import primitive
from arrayproto.backends.interface.array import Array
from arrayproto.backends.mixed.formats import Format
from arrayproto.backends.mixed.stored import Stored
from arrayproto.backends.mixed_precision import MixedPrecisionArray
from arrayproto.common import compiled
from arrayproto.core.handle import Duck, Handle, Tracer, backend_of, view_of
from arrayproto.core.registry import Function
from arrayproto.jit.ir.layout import Shape
from arrayproto.ops.host.contraction import can_contract, contracted
from arrayproto.protocol import array_function

# What the public functions take: an ndarray, or any of our arrays.
Tensor = Duck | Array | MixedPrecisionArray

# Each matrix of a stack has to be planned, so many tiny ones do not add up to a large product.
_MOST_COUNTED_MATRICES = 64

# Abramowitz and Stegun's formula 7.1.26, which is as exact as float32.
_ERF_SCALE = 0.3275911
_ERF_SERIES = 1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592


def differentiable(**derivatives: Function) -> Callable[[Function], Callable[..., Duck]]:
    """Do as `primitive` does, but leave the result untracked if no argument is tracked."""

    def decorate(forward: Function) -> Function:
        tracking = primitive(**derivatives)(forward)

        @wraps(forward)
        def apply(*args: object) -> Any:
            return (tracking if any(isinstance(x, Tracer) for x in args) else forward)(*args)

        return compiled.hooked("if_tracked", apply, tracking)

    return decorate


def _rows(array: Duck) -> Duck:
    return array if array.ndim == 2 else array.reshape(-1, array.shape[-1])


def _right_gradient(g: Duck, a: Duck, shape: Shape, narrow: Format | None) -> Duck:
    return product(a.mT, g, narrow) if shape[2:] else product(_rows(g).T, _rows(a), narrow).T


def uses_kernels(a: Duck, b: Duck, narrow: object, multiplications: int) -> bool:
    """Tell whether a product of floats is one for `contracted`."""
    is_plain = narrow is None and a.dtype == b.dtype and a.dtype.kind == "f"
    return is_plain and can_contract((a, b), a.dtype, multiplications)


@differentiable(a=lambda g, b, narrow: product(g, b.mT, narrow), b=_right_gradient)
def product(a: Duck, b: Duck, narrow: Format | None) -> Any:
    """Return the product of matrices, or of stacks of them, that are first rounded to `narrow`."""
    if b.ndim == 2 < a.ndim:  # one large product is quicker than a stack of them
        return product(_rows(a), b, narrow).reshape(*a.shape[:-1], b.shape[1])
    if narrow is None and isinstance(a, Handle) and backend_of(a).is_remote:
        return a @ b
    do_fit = a.ndim > 1 and (*a.shape[:-2], a.shape[-1]) == b.shape[:-1]
    work = min(a.size, _MOST_COUNTED_MATRICES * math.prod(a.shape[-2:])) * b.shape[-1]
    if do_fit and uses_kernels(a, b, narrow, work):
        return contracted(a, 1, b)
    if narrow is None or not (isinstance(a, Handle) and isinstance(b, Handle)):
        return a @ b
    # An overflow needs no warning: it makes the trainer lower its scale.
    stored = (Stored(narrow.narrowed(x), narrow, view_of(x).dtype) for x in (a, b))
    left, right = (MixedPrecisionArray._of(each, narrow) for each in stored)
    return (left @ right)._wide()


@differentiable(
    x=lambda g, weight, narrow: product(g, weight, narrow),
    weight=lambda g, x, narrow: product(_rows(g).T, _rows(x), narrow),
)
def projected(x: Duck, weight: Duck, narrow: Format | None) -> Any:
    """Return the product with the transpose of a matrix."""
    return product(x, weight.T, narrow)


@differentiable(x=lambda g, out: np.where(out > 0, g, 0))
def rectified(x: Duck) -> Duck:
    """Return the positive part."""
    return np.maximum(x, 0)


@differentiable(x=lambda g, out: g * (out * (1 - out)))
def logistic(x: Duck) -> Any:
    """Return the sigmoid, without overflow."""
    small = np.exp(-abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


@array_function
def normal_cdf(x: Duck) -> Any:
    """Return the distribution function of the standard normal."""
    if x.dtype.itemsize > 4:
        if find_spec("scipy"):
            return import_module("scipy.special").ndtr(x)
        erfc: Function = np.frompyfunc(math.erfc, 1, 1)
        return erfc(x * -math.sqrt(0.5)).astype(x.dtype) / 2
    t = 1 / (1 + _ERF_SCALE * math.sqrt(0.5) * abs(x))
    series = reduce(lambda total, term: (total + term / 2) * t, _ERF_SERIES, 0.0)
    tail = series * _gaussian(x)
    return np.where(x < 0, tail, 1 - tail)


def _gaussian(x: Duck) -> Duck:
    return np.exp(-0.5 * x * x)


normal_cdf.derivative(lambda g, result, x: g * _gaussian(x) / math.sqrt(2 * math.pi))


@differentiable(x=lambda g, x: g * (normal_cdf(x) + x * _gaussian(x) / math.sqrt(2 * math.pi)))
def gaussian_gate(x: Duck) -> Any:
    """Return the exact GELU."""
    return x * normal_cdf(x)


@differentiable(x=lambda g, out, axis: out * (g - (g * out).sum(axis, keepdims=True)))
def softened(x: Duck, axis: int) -> Any:
    """Return the softmax."""
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


@differentiable(x=lambda g, out, axis: g - np.exp(out) * g.sum(axis, keepdims=True))
def log_softened(x: Duck, axis: int) -> Any:
    """Return the logarithm of the softmax."""
    lowered = x - x.max(axis, keepdims=True)
    return lowered - np.log(np.exp(lowered).sum(axis, keepdims=True))


def _standardized_gradient(g: Duck, out: Duck, gain: Duck, axes: Shape) -> Any:
    along = (g * out).mean(axes, keepdims=True)
    return (g - g.mean(axes, keepdims=True) - out * along) * gain


@differentiable(x=_standardized_gradient)
def standardized(x: Duck, mean: Duck, gain: Duck, axes: tuple[int, ...]) -> Any:
    """Return an array less its own mean over some axes, and over its own standard deviation.

    The derivative covers what flows through those two. Only a second derivative needs them tracked.
    """
    return (x - mean) * gain


def by_channel(values: Tensor, ndim: int) -> Any:
    """Return a value for each channel, so as to broadcast along axis 1 of some number of axes."""
    return values.reshape(-1, *[1] * (ndim - 2))


def _channel_totals(g: Duck) -> Any:
    return g.sum((0, *range(2, g.ndim)))


@differentiable(
    x=lambda g, factors: scaled(g, factors.conj()),
    factors=lambda g, x: _channel_totals(g * x.conj()),
)
def scaled(x: Duck, factors: Duck) -> Any:
    """Return an array with a factor on each channel."""
    return x * by_channel(factors, x.ndim)


@differentiable(x=lambda g: g, shifts=_channel_totals)
def shifted(x: Duck, shifts: Duck) -> Any:
    """Return an array with something added to each channel."""
    return x + by_channel(shifts, x.ndim)


def check_range(indices: Duck, count: int, what: str) -> None:
    """Raise an error unless an array holds positions from zero up to `count`."""
    if indices.dtype.kind not in "iu":
        raise TypeError(f"{what} must be integers, not {indices.dtype}")
    if ((indices < 0) | (indices >= count)).any():
        found = f"{indices.min()} to {indices.max()}"
        raise IndexError(f"{what} must be from 0 to {count - 1}, not {found}")


@array_function
def looked_up(table: Duck, indices: Duck) -> Duck:
    """Return some rows of a table."""
    check_range(indices, len(table), "the indices of an embedding")
    return table[indices]
