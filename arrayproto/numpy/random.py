"""``numpy.random``: the same values from the same seeds, in wrapped arrays."""

from typing import TYPE_CHECKING

import numpy.random as _random

from arrayproto.numpy import _generators, _modules

if TYPE_CHECKING:
    from numpy.random import *  # noqa: F403
else:
    globals().update(_generators.IN_RANDOM)
    __getattr__, __dir__, __all__ = _modules.forwarding(__name__, _random)
