"""Limits on gradients."""

import math
from collections.abc import Iterable

import numpy as np

from arrayproto.autodiff.tracks import value_of
from arrayproto.backends.interface.array import Array


def _with_gradients(parameters: Array | Iterable[Array], limit: float) -> list[Array]:
    if not limit >= 0:
        raise ValueError(f"a limit on gradients cannot be {limit!r}")
    given = [parameters] if isinstance(parameters, Array) else parameters
    return [parameter for parameter in given if parameter.grad is not None]


def squared_norm(parameters: Iterable[Array]) -> float:
    """Return the sum of the squares of all the gradients, in double precision."""
    gradients = (value_of(x.grad) for x in parameters if x.grad is not None)
    return float(sum(np.square(gradient, dtype=float).sum() for gradient in gradients))


def scale_gradients(parameters: Iterable[Array], factor: float) -> None:
    """Multiply the gradients, in whichever kernel next reads them."""
    for parameter in parameters if factor != 1 else ():
        if parameter.grad is not None:
            parameter.grad = parameter.grad * factor


def clipping_factor(norm: float, max_norm: float) -> float:
    """Return the factor that brings a norm down to a limit."""
    return min(max_norm / (norm + 1e-6), 1.0)


def clip_grad_norm_(parameters: Array | Iterable[Array], max_norm: float) -> float:
    """Scale the gradients so that their joint Euclidean norm is at most `max_norm`.

    Returns
    -------
    float
        The norm before.
    """
    parameters = _with_gradients(parameters, max_norm)
    norm = math.sqrt(squared_norm(parameters))
    scale_gradients(parameters, clipping_factor(norm, max_norm))
    return norm


def clip_grad_value_(parameters: Array | Iterable[Array], clip_value: float) -> None:
    """Clip each element of the gradients between `clip_value` and its negative."""
    for parameter in _with_gradients(parameters, clip_value):
        parameter.grad = np.clip(parameter.grad, -clip_value, clip_value)
