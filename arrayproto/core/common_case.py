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

from arrayproto.common.locking import LOCK
from arrayproto.core.evaluation import is_overgrown
from arrayproto.core.handle import Handle
from arrayproto.core.recording import is_pending, resolve
from arrayproto.core.storage import Storage, make_room
from arrayproto.jit.ir import nodes
from arrayproto.jit.ir.layout import Shape, Strides
from arrayproto.jit.ir.nodes import Node
from arrayproto.jit.ir.ops import DType, is_numpys
from arrayproto.jit.ir.signals import wanted_warnings
from arrayproto.runtime import views
from arrayproto.runtime.base import Backend

_NEVER_COMMON = frozenset([np.power, np.matmul])


class _Form:
    """An array's shape, strides and dtype, as one object that is quick to look up."""

    __slots__ = ("dtype", "in_bytes", "layout", "shape", "strides")

    def __init__(self, shape: Shape, in_bytes: Strides, dtype: DType) -> None:
        self.shape, self.in_bytes, self.dtype = shape, in_bytes, dtype
        self.strides: Any = views.divided(in_bytes, dtype.itemsize or 1)
        self.layout: Any = shape, self.strides, dtype


_form = lru_cache(maxsize=4096)(_Form)


class _Recipe(NamedTuple):
    """All that follows from a ufunc and the forms of its operands.

    `number` is the position and dtype of the operand that is a Python number, if one is.
    """

    number: tuple[int, DType] | None
    form: _Form
    size: int
    phantom: NDArray[Any]


@lru_cache(maxsize=4096)
def _recipe(ufunc: np.ufunc, backend: Backend, *forms: Any) -> _Recipe | None:
    if not is_numpys(ufunc) or ufunc.nout > 1 or ufunc.nin > 2:
        return None
    given = [(f.shape, f.in_bytes, f.dtype) if type(f) is _Form else ((), (), f) for f in forms]
    loop = resolve(ufunc, tuple(given))
    if loop is None or not loop.shape or 0 in loop.shape:
        return None
    number = None
    for position, (form, dtype) in enumerate(zip(forms, loop.inputs, strict=True)):
        if type(form) is not _Form:
            number = position, dtype
        elif form.dtype != dtype:
            return None
    if not backend.can_compute(ufunc, loop.inputs):
        return None
    phantom = views.phantom(loop.shape, loop.strides, loop.outputs[0])
    form = _form(phantom.shape, phantom.strides, phantom.dtype)
    return _Recipe(number, form, math.prod(loop.shape), phantom)


def record(like: Handle, ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Any:
    """Return the result of a ufunc without options, or None if this is not the common case."""
    if ufunc in _NEVER_COMMON:
        return None
    backend, array_type = like._backend, type(like)
    forms: list[Any] = []
    args: list[Any] = []
    form: Any
    with LOCK:
        make_room()
        for operand in inputs:
            kind = type(operand)
            if kind is not array_type:
                node, form = operand, kind if kind is float or kind is int else None
            elif (storage := operand._storage) is None or operand._backend is not backend:
                return None
            elif operand._view is storage.whole and (node := storage.value):
                form = storage.form
            else:
                node, form = _node_and_form(operand, storage)
            if form is None:
                return None
            forms.append(form)
            args.append(node)
        recipe = _recipe(ufunc, backend, *forms)
        warns = wanted_warnings(not backend.is_remote)
        if recipe is None or warns is None:
            return None
        number, form, size, phantom = recipe
        if size < backend.sizes.LAZY_SIZE:
            return None
        if number:
            position, dtype = number
            args[position] = node = nodes.plain_scalar(args[position], dtype)
            if node is None:
                return None
        node = Node(ufunc, tuple(args), form.shape, form.strides, form.dtype, 0, warns)
        storage = Storage(backend, node)
        storage.whole, storage.form = phantom.view(), form
        if is_overgrown(node, backend):
            storage.settle()
        return like._sibling(storage.whole, storage)


def _node_and_form(array: Handle, storage: Storage) -> tuple[Any, Any]:
    """Describe an array that may be a view or evaluated. The form is None if it is unusual."""
    data = array._view
    is_whole = data is storage.whole
    form = storage.form if is_whole else _form(data.shape, data.strides, data.dtype)
    if storage.value is not None and storage.is_pending:
        node = storage.value
        if node.shape == form.shape and node.strides == form.strides:
            return node, form
        if not is_pending(array):
            return None, None
    elif storage.buffer.is_shared:
        return None, None
    elif is_whole:
        # All the uses of an input can then be one node, instead of a view each.
        node = storage.node(form.layout)
        if (node.shape, node.strides, node.dtype) == form.layout:
            return node, form
    elif form.strides is None or not data.flags.aligned:
        return None, None
    elif array._base is None and not views.offset(data):
        storage.whole, storage.form = data, form
        return _node_and_form(array, storage)
    base = storage.node()
    return nodes.view(base, form.shape, form.strides, views.offset(data), form.dtype), form
