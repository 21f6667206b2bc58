"""Derivatives of the transforms along one axis. NumPy writes the others with these."""

from functools import partial
from typing import Any

import numpy as np

from arrayproto.autodiff.primitives import HANDLERS, Primitive
from arrayproto.core.handle import Duck
from arrayproto.core.registry import Function
from arrayproto.jit.ir.layout import Shape

# The adjoint of a transform is its inverse, with the scaling on the other side.
_OTHER_WAY: Any = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


def _resized(array: Duck, length: int, axis: int) -> Duck:
    """Return an array cut off, or padded with zeros, along an axis."""
    last = np.moveaxis(array, axis, -1)[..., :length]
    if last.shape[-1] < length:
        last = np.pad(last, [(0, 0)] * (last.ndim - 1) + [(0, length - last.shape[-1])])
    return np.moveaxis(last, -1, axis)


def _of_complex(inverse: Function, g: Duck, shape: Shape, axis: int, norm: str | None) -> Duck:
    return _resized(inverse(g, None, axis, _OTHER_WAY[norm]), shape[axis], axis)


def _of_rfft(g: Duck, shape: Shape, n: int | None, axis: int, norm: str | None) -> Duck:
    return _resized(np.fft.ifft(g, n or shape[axis], axis, _OTHER_WAY[norm]), shape[axis], axis)


def _of_irfft(g: Duck, shape: Shape, axis: int, norm: str | None) -> Duck:
    spectrum = np.moveaxis(np.fft.rfft(g, None, axis, _OTHER_WAY[norm]), axis, -1)
    frequencies = np.arange(spectrum.shape[-1])
    uses = np.where((frequencies == 0) | (2 * frequencies == g.shape[axis]), 1, 2).astype(g.dtype)
    return _resized(np.moveaxis(spectrum * uses, -1, axis), shape[axis], axis)


def _register(transform: Function, derivative: Function) -> None:
    apply = Primitive(transform.__name__, transform, "a n axis norm", a=derivative)
    HANDLERS[transform] = lambda a, n=None, axis=-1, norm=None: apply(a, n, axis, norm)


_register(np.fft.fft, partial(_of_complex, np.fft.ifft))
_register(np.fft.ifft, partial(_of_complex, np.fft.fft))
_register(np.fft.rfft, _of_rfft)
_register(np.fft.irfft, _of_irfft)
