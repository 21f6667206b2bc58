"""The commonest operation, recorded in as few steps as Python allows.

That is a ufunc with one result, whose operands are Python numbers and arrays that only we can
reach. On a GPU, recording an expression can take as long as running it. `elementwise` handles
every case, and must agree with this one.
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
from arrayproto.functions.recording import WEAK_SCALARS, Form, is_pending
from arrayproto.handle import Handle
from arrayproto.ir import nodes
from arrayproto.ir.layout import Shape, Strides
from arrayproto.ir.nodes import Node
from arrayproto.ir.ops import DType, is_numpys
from arrayproto.ir.signals import wanted_warnings
from arrayproto.storage import LOCK, Storage, make_room


class _Recipe(NamedTuple):
    """The shape, strides and dtype of each operand and of the result, and more about the latter."""

    operands: tuple[tuple[Shape, Strides, DType], ...]
    shape: Shape
    strides: Strides
    dtype: DType
    size: int
    phantom: NDArray[Any]


@lru_cache(maxsize=4096)
def _recipe(ufunc: np.ufunc, backend: Backend, *forms: Form) -> _Recipe | None:
    is_plain = is_numpys(ufunc) and ufunc.nout == 1 and ufunc is not np.power
    loop = resolve(ufunc, forms) if is_plain else None
    if loop is None or not loop.shape or 0 in loop.shape:
        return None
    operands = []
    for (shape, strides, kind), dtype in zip(forms, loop.inputs, strict=True):
        in_elements = views.divided(strides, dtype.itemsize)
        if in_elements is None or (kind not in WEAK_SCALARS and kind != dtype):
            return None
        operands.append((shape, in_elements, dtype))
    if not backend.can_compute(ufunc, loop.inputs):
        return None
    result = loop.shape, loop.strides, loop.outputs[0]
    return _Recipe(tuple(operands), *result, math.prod(loop.shape), views.phantom(*result))


def record(like: Handle, ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Any:
    """Return the result of a ufunc without options, or None if this is not the common case."""
    backend = like._backend
    forms: list[Form] = []
    for operand in inputs:
        kind = type(operand)
        if kind is float or kind is int:
            forms.append(((), (), kind))
        elif kind is type(like) and operand._backend is backend and operand._storage is not None:
            data = operand._data
            forms.append((data.shape, data.strides, data.dtype))
        else:
            return None
    recipe = _recipe(ufunc, backend, *forms)
    if recipe is None:
        return None
    operands, shape, strides, dtype, size, phantom = recipe
    warns = wanted_warnings(not backend.is_remote)
    if warns is None or size < backend.sizes.LAZY_SIZE:
        return None
    with LOCK:
        make_room()
        args = []
        for operand, (own_shape, own_strides, own_dtype) in zip(inputs, operands):  # noqa: B905
            if type(operand) in WEAK_SCALARS:
                try:
                    node = nodes.scalar(operand, own_dtype)
                except (OverflowError, ValueError):
                    return None
            else:
                node = operand._storage.value
                if (
                    node is None
                    or node.shape != own_shape
                    or node.strides != own_strides
                    or node.buffer
                ):
                    node = _view_of(operand, own_shape, own_strides, own_dtype)
                    if node is None:
                        return None
            args.append(node)
        node = Node(ufunc, tuple(args), shape, strides, dtype, 0, warns)
        storage = Storage(backend, node)
        if is_overgrown(node, backend):
            storage.settle()
        return like._sibling(phantom.view(), storage)


def _view_of(array: Any, shape: Shape, strides: Strides, dtype: DType) -> Any:
    """Return the node for an array that is not all of a pending value, or None if it is unusual."""
    data, storage = array._data, array._storage
    if storage.is_pending:
        if not is_pending(array):
            return None
    elif storage.buffer.is_shared or not data.flags.aligned:
        return None
    return nodes.view(storage.node(), shape, strides, views.offset(data), dtype)
