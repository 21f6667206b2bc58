"""``numpy.testing``, whose assertions take wrapped arrays for ndarrays."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import numpy as _numpy
import numpy.testing as _testing

from arrayproto.common.trees import map_instances as _map_instances
from arrayproto.core.handle import Slots as _Slots
from arrayproto.numpy import _modules


def _on_ndarrays(assertion: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(assertion)
    def check(*args: object, **options: object) -> object:
        args, options = _map_instances(_numpy.array, (args, options), _Slots)
        return assertion(*args, **options)

    return check


if TYPE_CHECKING:
    from numpy.testing import *  # noqa: F403
else:
    # The others convert their arguments themselves.
    assert_equal = _on_ndarrays(_testing.assert_equal)
    assert_almost_equal = _on_ndarrays(_testing.assert_almost_equal)
    __getattr__, __dir__, __all__ = _modules.forwarding(__name__, _testing)
