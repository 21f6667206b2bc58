"""Norms and standard deviations. Each is a cone at zero, and has the gradient 0 at its tip."""

import math
from typing import Any

import numpy as np

from arrayproto.autodiff.primitives import handles, primitive
from arrayproto.autodiff.rules.composites import through_source
from arrayproto.autodiff.rules.ufuncs import over
from arrayproto.core.handle import Duck
from arrayproto.ops.arguments import Axes


@primitive(variance=lambda g, out: over(g, 2 * out))
def _deviation(variance: Duck) -> Any:
    return np.sqrt(variance)


@handles(np.std)
def _std(*args: Any, **options: Any) -> object:
    return _deviation(np.var(*args, **options))


@handles(np.nanstd)
def _nanstd(*args: Any, **options: Any) -> object:
    return _deviation(np.nanvar(*args, **options))


@primitive(x=lambda g, x, out: g * over(x, out))
def _length(x: Duck, ord: Any, axis: Any) -> Any:
    return np.linalg.norm(x, ord, axis, keepdims=True)


def _of_power_norm(g: Duck, x: Duck, ord: float, out: Duck) -> Any:
    is_flat = (x == 0) | (out == 0)
    slopes = np.where(is_flat, 1, over(abs(x), out)) ** (ord - 1)
    return g * np.where(is_flat, 0, np.sign(x) * slopes)


@primitive(x=_of_power_norm)
def _power_norm(x: Duck, ord: float, axis: Any) -> Any:
    return np.linalg.norm(x, ord, axis, keepdims=True)


@handles(np.linalg.norm)
def _norm(x: Duck, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> object:
    is_vector = (x.ndim if axis is None else np.size(axis)) == 1
    if ord in (None, "fro", "f") or (is_vector and ord == 2):
        result = _length(x, ord, axis)
    elif is_vector and ord not in (0, 1, math.inf, -math.inf):
        result = _power_norm(x, ord, axis)
    else:
        result = through_source(np.linalg.norm, x, ord, axis, True)
        if ord in (2, -2, "nuc"):  # A singular value of zero has arbitrary vectors.
            result = np.where(result == 0, 0, result)
    return result if keepdims else result.squeeze(axis)[()]
