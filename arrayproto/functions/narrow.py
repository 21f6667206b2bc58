"""Two operations that NumPy lacks, for floats that are held in fewer bytes than they compute in."""

from typing import Any

import numpy as np

from arrayproto.functions.recording import Recording, is_worth_recording
from arrayproto.functions.rules import records
from arrayproto.handle import Handle
from arrayproto.ir.ops import BITCAST, DType


def bitcast(array: Any, dtype: Any) -> Any:
    """Return the same bits as another dtype of that size. Unlike a view, this fuses."""
    is_ours = isinstance(array, Handle)
    recorded = _record_bitcast(array, np.dtype(dtype)) if is_ours else NotImplemented
    return array.view(dtype) if recorded is NotImplemented else recorded


@records
def _record_bitcast(array: Handle, dtype: DType) -> Any:
    if not is_worth_recording(array, array._data.shape, [array]):
        return NotImplemented
    recording = Recording(array, array._data.size)
    return recording.array(recording.apply(BITCAST, recording.node(array), dtype=dtype))


def narrow_product(left: Any, right: Any) -> Any:
    """Stand, in a backend's library, for a float32 product of matrices of half the width.

    Both are float16, or both are the bits of bfloat16 as uint16.
    """
    return NotImplemented
