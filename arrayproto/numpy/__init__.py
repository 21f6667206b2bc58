"""All of NumPy's namespace, where new arrays are wrapped and on the configured device.

>>> import arrayproto.numpy as np
>>> np.linspace(0, 1, 3) + np.ones(3)
AutoDevice([1. , 1.5, 2. ])

Every name that does not make an array is NumPy's own object.
"""

from typing import TYPE_CHECKING

import numpy as _numpy

from arrayproto.common import imports as _imports
from arrayproto.numpy import _modules


def _stand_ins() -> dict[str, object]:
    with _imports.without_collections():
        from arrayproto.numpy import _makers, _types

    return _makers.IN_NUMPY | {"ndarray": _types.ndarray, "nditer": _types.nditer}


if TYPE_CHECKING:
    from numpy import *  # noqa: F403
else:
    __getattr__, __dir__, __all__ = _modules.forwarding(__name__, _numpy, _stand_ins)
