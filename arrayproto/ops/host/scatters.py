"""``ufunc.reduceat`` on all cores, and ``ufunc.at`` for a table too large for a scatter's kernel.

NumPy is quick only for one index into a vector. So a kernel turns any other key of integer arrays
into offsets, and NumPy applies the values in their order.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from arrayproto.common.locking import LOCK
from arrayproto.core.handle import Handle, backend_of, view_of
from arrayproto.core.recording import geometry
from arrayproto.core.registry import register
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import DTYPES
from arrayproto.ops.arguments import decline_if, is_array, on_device
from arrayproto.ops.fused import gathers
from arrayproto.ops.host.pieces import large_geometry, quiet_or_declining, thread_count
from arrayproto.runtime import views
from arrayproto.runtime.base import Scope
from arrayproto.runtime.cpu.buffer import side_by_side

# With more elements for each index, the offsets would take far more memory than the operands.
_MOST_PER_INDEX = 8


def _at(ufunc: np.ufunc, prototype: Handle, /, target: Any, key: Any, value: Any = None) -> None:
    decline_if(not isinstance(target, Handle) or backend_of(target).is_remote)
    data = view_of(target)
    decline_if(data.ndim < 2 or not views.is_writeable(data))
    decline_if(not (np.isscalar(value) or is_array(value)))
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


def _reduceat(
    ufunc: np.ufunc, prototype: Handle, /, array: Any, indices: Any, axis: Any = 0
) -> Any:
    data, starts = large_geometry(array), geometry(indices)
    decline_if(type(axis) is not int or axis not in (0, -data.ndim) or not data.flags.c_contiguous)
    decline_if(type(starts) is not np.ndarray or starts.ndim != 1 or starts.dtype.kind != "i")
    threads = thread_count(prototype)
    decline_if(threads < 2 or starts.size < 2)
    data, starts = array._read(), indices._read() if isinstance(indices, Handle) else starts
    decline_if(starts[0] < 0 or starts[-1] >= len(data) or (starts[1:] <= starts[:-1]).any())
    even = np.linspace(0, len(data), threads, endpoint=False)
    pieces = np.split(starts, np.unique(np.searchsorted(starts[:-1], even[1:])))
    pieces = [piece for piece in pieces if piece.size]

    def of_piece(piece: NDArray[Any], stop: int) -> NDArray[Any]:
        return ufunc.reduceat(data[:stop], piece)

    with quiet_or_declining():
        parts = side_by_side(of_piece, pieces, [*(piece[0] for piece in pieces[1:]), len(data)])
    return prototype._adopted(np.concatenate(parts))


for _ufunc in (np.add, np.subtract, np.multiply, np.minimum, np.maximum):
    register(Scope.PIECES, _ufunc.at)(partial(_at, _ufunc))
    register(Scope.PIECES, _ufunc.reduceat)(partial(_reduceat, _ufunc))
