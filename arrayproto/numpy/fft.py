"""``numpy.fft``, where the frequencies are wrapped arrays."""

from typing import TYPE_CHECKING

import numpy.fft as _fft

from arrayproto.numpy import _makers, _modules

if TYPE_CHECKING:
    from numpy.fft import *  # noqa: F403
else:
    fftfreq, rfftfreq = map(_makers.Maker, [_fft.fftfreq, _fft.rfftfreq])
    __getattr__, __dir__, __all__ = _modules.forwarding(__name__, _fft)
