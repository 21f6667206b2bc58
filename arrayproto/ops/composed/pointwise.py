"""Functions that act element by element, written with ufuncs so that they fuse."""

from typing import Any

import numpy as np

from arrayproto.common.errors import DeclinedError
from arrayproto.ops.arguments import on_device
from arrayproto.ops.register import composed


@composed(np.round, np.around, np.ndarray.round)
def _round(prototype: Any, /, a: Any, decimals: Any = 0, out: Any = None) -> Any:
    if a is not prototype or out is not None or type(decimals) is not int or abs(decimals) > 22:
        raise DeclinedError
    if on_device(prototype, a).dtype.kind not in "iuf" or not a.ndim:
        raise DeclinedError
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return (np.rint(a / scale) * scale).astype(a.dtype, "A")
    return (np.rint(a * scale) / scale if a.dtype.kind == "f" else a).copy("A")
