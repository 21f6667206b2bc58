"""Rounding to integers with a scale, which is symmetric about zero."""

from typing import Any

import numpy as np

from arrayproto.nn._operations import differentiable


def codes_and_scale(x: Any, dtype: Any, axis: int | None) -> tuple[Any, Any]:
    """Return whole floats, and their scale: one for each index along `axis`, or one for all."""
    others = tuple(other for other in range(x.ndim) if other != axis)
    largest = abs(x).max(others, keepdims=True)
    scale = np.where(largest > 0, largest / int(np.iinfo(dtype).max), 1)
    return np.rint(x / scale), scale


@differentiable(x=lambda g: g)
def as_if_quantized(x: Any, dtype: Any, axis: int | None) -> Any:
    """Return what is left of an array after quantising. The gradient passes straight through."""
    codes, scale = codes_and_scale(x, dtype, axis)
    return codes * scale
