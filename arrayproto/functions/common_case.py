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

from arrayproto import views
from arrayproto.backends.base import Backend
from arrayproto.evaluation import is_overgrown
from arrayproto.functions.elementwise import resolve
from arrayproto.functions.recording import is_pending
from arrayproto.handle import Handle
from arrayproto.ir import nodes
from arrayproto.ir.layout import Shape, Strides
from arrayproto.ir.nodes import Node
from arrayproto.ir.ops import DType, is_numpys
from arrayproto.ir.signals import wanted_warnings
from arrayproto.storage import LOCK, Storage, make_room


class _Form:
    """An array's shape, strides and dtype, as one object that is quick to look up."""

    __slots__ = ("dtype", "in_bytes", "shape", "strides")

    def __init__(self, shape: Shape, in_bytes: Strides, dtype: DType) -> None:
        self.shape, self.in_bytes, self.dtype = shape, in_bytes, dtype
        self.strides: Any = views.divided(in_bytes, dtype.itemsize or 1)


_form = lru_cache(maxsize=4096)(_Form)


class _Recipe(NamedTuple):
    """The dtypes of a ufunc's operands, and the form of its result."""

    inputs: tuple[DType, ...]
    form: _Form
    size: int
    phantom: NDArray[Any]


@lru_cache(maxsize=4096)
def _recipe(ufunc: np.ufunc, backend: Backend, *forms: Any) -> _Recipe | None:
    if not is_numpys(ufunc) or ufunc.nout > 1 or ufunc is np.power:
        return None
    given = [(f.shape, f.in_bytes, f.dtype) if type(f) is _Form else ((), (), f) for f in forms]
    loop = resolve(ufunc, tuple(given))
    if loop is None or not loop.shape or 0 in loop.shape:
        return None
    arrays = (pair for pair in zip(forms, loop.inputs, strict=True) if type(pair[0]) is _Form)
    if any(form.strides is None or form.dtype != dtype for form, dtype in arrays):
        return None
    if not backend.can_compute(ufunc, loop.inputs):
        return None
    phantom = views.phantom(loop.shape, loop.strides, loop.outputs[0])
    form = _form(phantom.shape, phantom.strides, phantom.dtype)
    return _Recipe(loop.inputs, form, math.prod(loop.shape), phantom)


def record(like: Handle, ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Any:
    """Return the result of a ufunc without options, or None if this is not the common case."""
    backend, array_type = like._backend, type(like)
    forms: list[Any] = []
    for operand in inputs:
        kind = type(operand)
        if kind is float or kind is int:
            forms.append(kind)
        elif kind is array_type and operand._backend is backend and (storage := operand._storage):
            data = operand._data
            is_known = data is storage.whole
            forms.append(storage.form if is_known else _form(data.shape, data.strides, data.dtype))
        else:
            return None
    recipe = _recipe(ufunc, backend, *forms)
    if recipe is None:
        return None
    dtypes, form, size, phantom = recipe
    warns = wanted_warnings(not backend.is_remote)
    if warns is None or size < backend.sizes.LAZY_SIZE:
        return None
    with LOCK:
        make_room()
        args: tuple[Node, ...] = ()
        for operand in inputs:
            if type(operand) is not array_type:
                node = nodes.plain_scalar(operand, dtypes[len(args)])
            else:
                own: Any = operand._storage
                node = own.value if operand._data is own.whole else None
                node = node or _node_for(operand, forms[len(args)])
            if node is None:
                return None
            args += (node,)
        node = Node(ufunc, args, form.shape, form.strides, form.dtype, 0, warns)
        storage = Storage(backend, node)
        storage.whole, storage.form = phantom.view(), form
        if is_overgrown(node, backend):
            storage.settle()
        return like._sibling(storage.whole, storage)


def _node_for(array: Any, form: _Form) -> Node | None:
    """Return the node for an array that may be a view or evaluated, or None if it is unusual."""
    data, storage = array._data, array._storage
    if storage.value is not None and storage.is_pending:
        node: Node = storage.value
        if node.shape == form.shape and node.strides == form.strides:
            return node
        if not is_pending(array):
            return None
    elif storage.buffer.is_shared:
        return None
    elif data is storage.whole:
        # All the uses of an input can then be one node, instead of a view each.
        node = storage.node((form.shape, form.strides, form.dtype))
        if node.shape == form.shape and node.strides == form.strides and node.dtype is form.dtype:
            return node
    elif not data.flags.aligned:
        return None
    elif array._base is None and not views.offset(data):
        storage.whole, storage.form = data, form
        return _node_for(array, form)
    return nodes.view(storage.node(), form.shape, form.strides, views.offset(data), form.dtype)
