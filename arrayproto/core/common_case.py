"""The commonest operation, recorded in as few steps as Python allows.

That is a ufunc with one result and no casts, on Python numbers and arrays that only we can reach.
It matters because on a GPU, recording an expression can take as long as running it. `elementwise`
handles every case, and must agree with this one.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arrayproto.common.hooks import Cause
from arrayproto.common.locking import LOCK
from arrayproto.core.evaluation import exceeds_caps
from arrayproto.core.handle import Args, Handle, new_array
from arrayproto.core.recording import is_pending, resolve
from arrayproto.core.storage import InternedLayout, Storage, limit_pending
from arrayproto.jit.ir import nodes
from arrayproto.jit.ir.nodes import Node
from arrayproto.jit.ir.ops import DType, is_numpys
from arrayproto.jit.ir.signals import wanted_warnings
from arrayproto.runtime import views
from arrayproto.runtime.base import Backend

_NEVER_COMMON = frozenset([np.power, np.matmul])


_interned = lru_cache(maxsize=4096)(InternedLayout)


class _Recipe(NamedTuple):
    """All that follows from a ufunc and the layouts of its operands.

    `number` is the position and dtype of the operand that is a Python number, if one is.
    """

    number: tuple[int, DType] | None
    layout: InternedLayout
    size: int
    phantom: NDArray[Any]


@lru_cache(maxsize=4096)
def _recipe(ufunc: np.ufunc, backend: Backend, *layouts: Any) -> _Recipe | None:
    if not is_numpys(ufunc) or ufunc.nout > 1 or ufunc.nin > 2:
        return None
    given = [
        (f.shape, f.in_bytes, f.dtype) if type(f) is InternedLayout else ((), (), f)
        for f in layouts
    ]
    loop = resolve(ufunc, tuple(given))
    if loop is None or not loop.shape or 0 in loop.shape:
        return None
    number = None
    for position, (layout, dtype) in enumerate(zip(layouts, loop.inputs, strict=True)):
        if type(layout) is not InternedLayout:
            number = position, dtype
        elif layout.dtype != dtype:
            return None
    if not backend.can_compute(ufunc, loop.inputs):
        return None
    phantom = views.phantom(loop.shape, loop.strides, loop.outputs[0])
    layout = _interned(phantom.shape, phantom.strides, phantom.dtype)
    return _Recipe(number, layout, math.prod(loop.shape), phantom)


def record(prototype: Handle, ufunc: np.ufunc, inputs: Args) -> Any:
    """Return the result of a ufunc without options, or NotImplemented in any but this case."""
    if ufunc in _NEVER_COMMON:
        return NotImplemented
    backend, array_type = prototype._backend, type(prototype)
    layouts: list[Any] = []
    args: list[Any] = []
    layout: Any
    with LOCK:
        limit_pending()
        for operand in inputs:
            kind = type(operand)
            if kind is not array_type:
                node, layout = operand, kind if kind is float or kind is int else None
            elif (storage := operand._storage) is None or operand._backend is not backend:
                return NotImplemented
            elif operand._view is storage.whole and (node := storage.value):
                layout = storage.layout
            else:
                node, layout = _node_and_layout(operand, storage)
            if layout is None:
                return NotImplemented
            layouts.append(layout)
            args.append(node)
        recipe = _recipe(ufunc, backend, *layouts)
        warns = wanted_warnings(not backend.is_remote)
        if recipe is None or warns is None:
            return NotImplemented
        number, layout, size, phantom = recipe
        if size < backend.sizes.LAZY_SIZE:
            return NotImplemented
        if number:
            position, dtype = number
            args[position] = node = nodes.plain_scalar(args[position], dtype)
            if node is None:
                return NotImplemented
        node = Node(ufunc, tuple(args), layout.shape, layout.strides, layout.dtype, 0, warns)
        storage = Storage(backend, node)
        storage.whole, storage.layout = phantom.view(), layout
        if exceeds_caps(node, backend):
            storage.materialise(Cause.GRAPH_CAP)
        return new_array(array_type, backend, storage.whole, storage)


def _node_and_layout(array: Handle, storage: Storage) -> tuple[Any, Any]:
    """Describe an array that may be a view or evaluated. The layout is None if it is unusual."""
    data = array._view
    is_whole = data is storage.whole
    layout = storage.layout if is_whole else _interned(data.shape, data.strides, data.dtype)
    if storage.value is not None and storage.is_pending:
        node = storage.value
        if node.shape == layout.shape and node.strides == layout.strides:
            return node, layout
        if not is_pending(array):
            return None, None
    elif storage.buffer.is_shared:
        return None, None
    elif is_whole and storage.origin is not None:
        # All the uses of an input can then be one node, instead of a view each.
        node = storage.node(layout.as_tuple)
        if (node.shape, node.strides, node.dtype) == layout.as_tuple:
            return node, layout
    elif not layout.is_even or not data.flags.aligned:
        return None, None
    elif not is_whole and array._base is None and not views.offset(data):
        storage.whole, storage.layout = data, layout
        return _node_and_layout(array, storage)
    return storage.view(layout.shape, layout.strides, views.offset(data), layout.dtype), layout
