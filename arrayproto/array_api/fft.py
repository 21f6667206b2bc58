"""The standard's extension for Fourier transforms."""

from typing import TYPE_CHECKING, Any

import numpy as _numpy

from arrayproto.array_api import _adapting, _creation
from arrayproto.array_api._adapting import DeviceArg
from arrayproto.common.providers import publish as _publish
from arrayproto.ops.arguments import DTypeArg

_AS_IN_NUMPY = "fft ifft fftn ifftn rfft irfft rfftn irfftn hfft ihfft fftshift ifftshift"

__all__ = ["fftfreq", "rfftfreq", *_AS_IN_NUMPY.split()]
globals().update(_adapting.all_adapted(_numpy.fft, _AS_IN_NUMPY))


def fftfreq(n: int, /, *, d: float = 1.0, dtype: DTypeArg = None, device: DeviceArg = None) -> Any:
    """Return the frequencies in a transform of `n` samples that lie `d` apart."""
    return _creation.asarray(_numpy.fft.fftfreq(n, d), dtype=dtype, device=device)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: DTypeArg = None, device: DeviceArg = None) -> Any:
    """Return the frequencies in a transform of `n` real samples that lie `d` apart."""
    return _creation.asarray(_numpy.fft.rfftfreq(n, d), dtype=dtype, device=device)


_publish(globals())

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
