"""All of NumPy's namespace, where new arrays are wrapped and on the configured device.

>>> import arrayproto.numpy as np
>>> np.linspace(0, 1, 3) + np.ones(3)
AutoDevice([1. , 1.5, 2. ])

Every name that does not make an array is NumPy's own object.
"""

from typing import TYPE_CHECKING

import numpy as _numpy

from arrayproto.numpy import _makers, _modules, _types

if TYPE_CHECKING:
    from numpy import *  # noqa: F403
else:
    globals().update(_makers.IN_NUMPY)
    ndarray, nditer = _types.ndarray, _types.nditer
    __getattr__, __dir__, __all__ = _modules.forwarding(_numpy)
