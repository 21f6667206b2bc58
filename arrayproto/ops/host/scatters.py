"""``ufunc.at`` with any key of integer arrays. NumPy is quick only for one index into a vector.

So a kernel turns the key into offsets, and NumPy applies the values in their order.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from arrayproto.common.locking import LOCK
from arrayproto.core.handle import Handle, backend_of, view_of
from arrayproto.core.registry import register
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import DTYPES
from arrayproto.ops.arguments import decline_if, on_device
from arrayproto.ops.fused import gathers
from arrayproto.runtime import views
from arrayproto.runtime.base import Scope

# With more elements for each index, the offsets would take far more memory than the operands.
_MOST_PER_INDEX = 8


def _at(ufunc: np.ufunc, prototype: Handle, /, target: Any, key: Any, value: Any = None) -> None:
    decline_if(not isinstance(target, Handle) or backend_of(target).is_remote)
    data = view_of(target)
    decline_if(data.ndim < 2 or not views.is_writeable(data))
    decline_if(not (np.isscalar(value) or isinstance(value, Handle) or type(value) is np.ndarray))
    pick = gathers.Pick(data, key)
    strides = views.element_strides(pick.table) or ()
    decline_if(min(strides, default=-1) < 0 or not data.size or data.dtype not in DTYPES)
    decline_if(layout.broadcast_shape([np.shape(value), pick.shape]) != pick.shape)
    decline_if(math.prod(pick.shape) > _MOST_PER_INDEX * math.prod(pick.index_shape))
    offsets = gathers.offsets_of(prototype, pick, strides)
    if np.ndim(value):
        value = np.broadcast_to(on_device(prototype, value), pick.shape).ravel()
    offsets, value = (x._read() if isinstance(x, Handle) else x for x in (offsets.ravel(), value))
    with LOCK:
        table = gathers.Pick(target._write(), key).table
        decline_if(np.may_share_memory(table, value))
        length = layout.reach(table.shape, strides)[1] + 1
        ufunc.at(as_strided(table, (length,), (table.itemsize,)), offsets, value)


for _ufunc in (np.add, np.subtract, np.multiply, np.minimum, np.maximum):
    register(Scope.PIECES, _ufunc.at)(partial(_at, _ufunc))
