"""``numpy.testing``, whose assertions take wrapped arrays for ndarrays."""

from typing import TYPE_CHECKING

import numpy as _numpy
import numpy.testing as _testing

from arrayproto.common.trees import with_converted_arguments as _converting
from arrayproto.core.handle import Slots as _Slots
from arrayproto.numpy import _modules

if TYPE_CHECKING:
    from numpy.testing import *  # noqa: F403
else:
    # The others convert their arguments themselves.
    assert_equal = _converting(_testing.assert_equal, _numpy.array, _Slots)
    assert_almost_equal = _converting(_testing.assert_almost_equal, _numpy.array, _Slots)
    __getattr__, __dir__, __all__ = _modules.forwarding(__name__, _testing)
