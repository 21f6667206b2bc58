"""Assignment to a slice, as one kernel with whatever computes the value."""

from typing import Any

import numpy as np

from arrayproto.core.handle import Handle, Proxy, storage_of, view_of
from arrayproto.core.recording import (
    Recording,
    as_operands,
    geometry,
    is_storable,
    is_worth_recording,
    records,
)
from arrayproto.jit.ir import layout, nodes
from arrayproto.jit.ir.nodes import Node
from arrayproto.jit.ir.ops import DType
from arrayproto.runtime import views

NUMBERS = int, float, complex, np.number, np.bool_


def is_same_view(target: Handle, value: object) -> bool:
    """Tell whether an assignment changes nothing, as the one that ends ``a[s] += b``."""
    if not isinstance(value, Handle) or storage_of(value) is not storage_of(target):
        return False
    old, new = view_of(target), view_of(value)
    alike = (old.shape, old.strides, old.dtype) == (new.shape, new.strides, new.dtype)
    return alike and old.flags.writeable and views.offset(old) == views.offset(new)


def number(value: Any, dtype: DType, key: slice | list[bool]) -> Node:
    """Return a number as a node, converted as an assignment with this kind of `key` would."""
    cell = np.empty(1, dtype)
    cell[key] = value  # NumPy's own conversion, whose errors depend on the kind of key
    return nodes.scalar(cell[0], dtype)


@records
def assign(target: Handle, value: object) -> Any:
    """Record ``target[...] = value``, or return NotImplemented."""
    data, value = view_of(target), value._wide() if isinstance(value, Proxy) else value
    if not is_worth_recording(target, data.shape, [target, value], runs_alone=True):
        return NotImplemented
    if not is_storable(target) or isinstance(value, list | tuple):
        return NotImplemented
    recording = Recording(target, data.size)
    if isinstance(value, NUMBERS):
        return recording.store(target, number(value, data.dtype, slice(None)))
    if not isinstance(value, Handle) and as_operands([value]) is None:
        return NotImplemented
    shape = geometry(value).shape
    if shape != data.shape and layout.broadcast_shape([data.shape, shape]) != data.shape:
        return NotImplemented
    return recording.store(target, recording.node(value))
