"""Functions that act element by element, written with ufuncs so that they fuse."""

import numpy as np

from arrayproto.core.handle import Duck
from arrayproto.ops.arguments import decline_if, on_device
from arrayproto.ops.register import composed


@composed(np.round, np.around, np.ndarray.round)
def _round(prototype: Duck, /, a: Duck, decimals: int = 0, out: object = None) -> object:
    decline_if(a is not prototype or out is not None)
    decline_if(type(decimals) is not int or abs(decimals) > 22)
    decline_if(on_device(prototype, a).dtype.kind not in "iuf" or not a.ndim)
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return (np.rint(a / scale) * scale).astype(a.dtype, "A")
    return (np.rint(a * scale) / scale if a.dtype.kind == "f" else a).copy("A")
