"""Adopt CuPy's results, with the types, dtypes and layouts that NumPy would give."""

from typing import Any

import numpy as np

from arrayproto.common.errors import DeclinedError
from arrayproto.common.trees import with_branches
from arrayproto.core.handle import Handle, view_of
from arrayproto.core.recording import Recording, records
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import DTYPES, DType
from arrayproto.ops.arguments import decline_if
from arrayproto.ops.cupy.bridge import from_cupy
from arrayproto.runtime import views
from arrayproto.runtime.gpu.cuda.runtime import cupy


def conformed(prototype: Handle, result: Any, model: Any, taken: list[object]) -> Any:
    """Return CuPy's result as ours, with the types and layouts of NumPy's `model`.

    `taken` lists the allocations that are in use by other arrays, and gains those of the result.
    """
    if isinstance(model, tuple | list):
        if not isinstance(result, tuple | list) or len(result) != len(model):
            raise DeclinedError
        parts = [conformed(prototype, *pair, taken) for pair in zip(result, model, strict=True)]
        return with_branches(model, parts)
    is_cupys = isinstance(result, cupy().ndarray)
    array: Any = (
        from_cupy(prototype, result) if is_cupys else prototype._adopted(np.asarray(result))
    )
    decline_if(array.ndim != np.ndim(model) or np.asarray(model).dtype not in DTYPES)
    if type(model) is not np.ndarray:
        return type(model)(array[()])
    if not array.size:
        return prototype._new_like(np.empty(array.shape, model.dtype), None)
    strides = layout.dense_strides(array.shape, layout.stride_order(model.strides))
    ours = views.element_strides(view_of(array)) or ()
    if is_cupys:
        is_alone = not any(result.data.mem is other for other in taken)
        taken.append(result.data.mem)
        moving = [axis for axis, extent in enumerate(array.shape) if extent > 1]
        is_in_order = all(ours[axis] == strides[axis] for axis in moving)
        if is_alone and is_in_order and array.dtype == model.dtype:
            return array
    return _laid_out(array, strides, model.dtype)


@records
def _laid_out(array: Handle, strides: layout.Strides, dtype: DType) -> object:
    """Return a copy of an array with the given strides and dtype."""
    recording = Recording(array, view_of(array).size)
    node = recording.copy(recording.node(array), view_of(array).shape, strides, dtype)
    copy = recording.array(node)
    copy._materialised()  # the original may be memory that another storage writes
    return copy
