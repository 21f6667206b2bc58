"""Derivatives of the transforms along one axis. NumPy writes the others with these."""

from functools import partial
from typing import Any

import numpy as np

from arrayproto.autodiff.primitives import HANDLERS, Primitive

# The adjoint of a transform is its inverse, with the scaling on the other side.
_OTHER_WAY: Any = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


def _resized(array: Any, length: int, axis: int) -> Any:
    """Return an array cut off, or padded with zeros, along an axis."""
    last = np.moveaxis(array, axis, -1)[..., :length]
    if last.shape[-1] < length:
        last = np.pad(last, [(0, 0)] * (last.ndim - 1) + [(0, length - last.shape[-1])])
    return np.moveaxis(last, -1, axis)


def _of_complex(inverse: Any, g: Any, shape: Any, axis: int, norm: Any) -> Any:
    return _resized(inverse(g, None, axis, _OTHER_WAY[norm]), shape[axis], axis)


def _of_rfft(g: Any, shape: Any, n: Any, axis: int, norm: Any) -> Any:
    return _resized(np.fft.ifft(g, n or shape[axis], axis, _OTHER_WAY[norm]), shape[axis], axis)


def _of_irfft(g: Any, shape: Any, axis: int, norm: Any) -> Any:
    spectrum = np.moveaxis(np.fft.rfft(g, None, axis, _OTHER_WAY[norm]), axis, -1)
    frequencies = np.arange(spectrum.shape[-1])
    uses = np.where((frequencies == 0) | (2 * frequencies == g.shape[axis]), 1, 2).astype(g.dtype)
    return _resized(np.moveaxis(spectrum * uses, -1, axis), shape[axis], axis)


def _transform(apply: Primitive, a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    return apply(a, n, axis, norm)


_DERIVATIVES: dict[Any, Any] = {
    np.fft.fft: partial(_of_complex, np.fft.ifft),
    np.fft.ifft: partial(_of_complex, np.fft.fft),
    np.fft.rfft: _of_rfft,
    np.fft.irfft: _of_irfft,
}
for _function, _derivative in _DERIVATIVES.items():
    _apply = Primitive(
        _function.__name__, _function, ["a", "n", "axis", "norm"], {"a": _derivative}
    )
    HANDLERS[_function] = partial(_transform, _apply)
