"""Operations that NumPy lacks, for floats that are stored narrower than they are computed."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from arrayproto.common import compiled
from arrayproto.core.handle import Handle, view_of
from arrayproto.core.recording import Recording, records
from arrayproto.jit.ir import nodes
from arrayproto.jit.ir.nodes import Node
from arrayproto.jit.ir.ops import BITCAST, CAST, SINGLE, DType, Op
from arrayproto.ops.arguments import is_recordable
from arrayproto.ops.fused.creation import strides_like

_UINT32 = np.dtype(np.uint32)
_HALF_A_WORD = nodes.scalar(16, _UINT32)


@compiled.hook("bitcast")
def bitcast(array: Any, dtype: DTypeLike) -> Any:
    """Return the same bits as another dtype of that size. Unlike a view, this fuses."""
    is_ours = isinstance(array, Handle)
    recorded = _record_bitcast(array, np.dtype(dtype)) if is_ours else NotImplemented
    return array.view(dtype) if recorded is NotImplemented else recorded


@records
def _record_bitcast(array: Handle, dtype: DType) -> Any:
    if not is_recordable(array):
        return NotImplemented
    recording = Recording(array, view_of(array).size)
    return recording.array(recording.apply(BITCAST, recording.node(array), dtype=dtype))


@records
def record_widening(bits: object, dtype: DType) -> Any:
    """Record the bits of bfloat16, as uint16, as a wider dtype; or return NotImplemented.

    It records four operations in one call.
    """
    if not is_recordable(bits):
        return NotImplemented
    data = view_of(bits)
    recording, strides = Recording(bits, data.size), strides_like(data, "K") or ()

    def then(op: Op, result: DType, *args: Node) -> Node:
        return Node(op, args, data.shape, strides, result)

    shifted = then(np.left_shift, _UINT32, then(CAST, _UINT32, recording.node(bits)), _HALF_A_WORD)
    return recording.array(then(CAST, dtype, then(BITCAST, SINGLE, shifted)))
