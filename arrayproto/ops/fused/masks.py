"""Assignment under a mask, as one kernel with whatever computes the value.

In ``z[m] = z[m] ** 2 + c[m]`` nothing needs to be gathered. So in main memory ``z[m]`` is pending,
and an assignment under the same mask computes on all the elements and keeps those selected.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import compiled
from arrayproto.common.hooks import Cause
from arrayproto.common.locking import Claim, unlocked
from arrayproto.core import evaluation
from arrayproto.core.handle import Handle, backend_of, storage_of, view_of
from arrayproto.core.recording import Recording, geometry, is_storable, is_worth_recording, records
from arrayproto.jit.ir import layout, nodes
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.ir.nodes import Node
from arrayproto.jit.ir.ops import BOOL, CAST, DTYPES, SCALAR, SELECT, WHERE, is_numpys
from arrayproto.ops.arguments import decline_if
from arrayproto.ops.fused.assignment import NUMBERS, number
from arrayproto.runtime import views
from arrayproto.runtime.base import Backend

_SPARSEST = 16  # if under one element in this many is selected, gathering is less work


@compiled.hook("selection")
def subscript(values: NDArray[Any], key: Any) -> Any:
    """Return ``values[key]``, which for a mask the compiled core does sooner than NumPy."""
    return values[key]


def _is_mask_for(array: Handle, key: object) -> bool:
    """Tell whether a key is a mask over the leading axes of an array."""
    if not isinstance(key, Handle) and type(key) is not np.ndarray:
        return False
    mask = geometry(key)
    return bool(
        mask.dtype == BOOL and mask.ndim and mask.shape == view_of(array).shape[: mask.ndim]
    )


@records
def select(array: Handle, mask: object) -> object:
    """Record ``array[mask]``, or return NotImplemented."""
    data = view_of(array)
    if not (isinstance(mask, Handle) and _is_mask_for(array, mask)) or data.dtype not in DTYPES:
        return NotImplemented
    is_stored_alike = backend_of(mask) is backend_of(array) and storage_of(mask) is not None
    if not is_stored_alike or view_of(mask).ndim < data.ndim:
        return NotImplemented
    count = int(np.count_nonzero(mask._read(Cause.MASKED)))
    if count * _SPARSEST < data.size or not is_worth_recording(array, data.shape, ()):
        return NotImplemented
    recording = Recording(array, data.size)
    args = recording.node(array), recording.node(mask)
    if recording.is_eager:
        return NotImplemented
    node = Node(SELECT, args, (count,), (1,), data.dtype, _gather)
    evaluation.SELECTIONS.add(node)
    return recording.array(node)


def _gather(backend: Backend, node: Node) -> Buffer:
    """Gather a pending selection into a buffer, because something reads its values."""

    def stored(arg: Node) -> Node:
        if not arg.is_data:
            arg = nodes.copy(arg, arg.shape, layout.dense_like(arg.shape, arg.strides), arg.dtype)
            evaluation.realize(backend, [arg], Cause.GATHERED)
        return arg

    def in_memory(load: Node) -> NDArray[Any]:
        buffer, start = load.place
        return views.lay_out(buffer.on_host().memory, load.shape, load.strides, load.dtype, start)

    def gather_if_current(args: object, values: NDArray[Any], mask: NDArray[Any]) -> Any:
        return unlocked(subscript, values, mask) if node.args is args else None

    # A thread or a signal handler that overwrites an input gives the node other arguments first.
    while args := node.args:
        loads = list(map(stored, args))
        claim = Claim([dict(enumerate(load.place for load in loads))], ())
        gathered = claim.hold_during(gather_if_current, args, *map(in_memory, loads))
        if gathered is not None and not claim.is_spoilt:
            return backend.adopt(gathered)[0]
    return node.place[0]


def unselected(value: Node) -> tuple[Node, Node] | None:
    """Return all the elements and the mask, if a value is a pending selection or a cast of one."""
    if value.op is SELECT and value.args:
        return value.args[0], value.args[1]
    is_exact_cast = value.op is CAST and np.can_cast(value.args[0].dtype, value.dtype)
    found = (
        unselected(value.args[0]) if is_exact_cast and value.args[0].shape == value.shape else None
    )
    return found and (nodes.cast(found[0], value.dtype), found[1])


def _identity(node: Node) -> tuple[object, ...]:
    return node.op, node.args, node.version, node.param, node.shape, node.strides


def _on_all_elements(value: Node, mask: Node, done: dict[Node, Node]) -> Node:
    """Rewrite an expression on elements selected by `mask` as one on all the elements."""
    if value.op is SCALAR:
        return value
    if value.op is SELECT and _identity(value.args[1]) == _identity(mask):
        return value.args[0]
    op = value.op
    if value not in done:
        is_simple = op in (CAST, WHERE) or (type(op) is np.ufunc and op.nout == 1 and is_numpys(op))
        decline_if(not is_simple or all(arg.op is SCALAR for arg in value.args))
        args = [_on_all_elements(arg, mask, done) for arg in value.args]
        done[value] = nodes.elementwise(op, args, value.dtype)
    return done[value]


@records
def assign_where(target: Handle, mask: Any, value: object) -> Any:
    """Record ``target[mask] = value``, or return NotImplemented."""
    data = view_of(target)
    if not (isinstance(value, (*NUMBERS, Handle)) or type(value) is np.ndarray):
        return NotImplemented
    if not _is_mask_for(target, mask) or not is_storable(target):
        return NotImplemented
    if not is_worth_recording(target, data.shape, [target, mask]):
        return NotImplemented
    recording, rest = Recording(target, data.size), data.shape[mask.ndim :]
    chosen = recording.node(mask[(..., *[None] * len(rest))] if rest else mask)
    if isinstance(value, NUMBERS):
        new = number(value, data.dtype, [True])
    elif layout.broadcast_shape([shape := geometry(value).shape, rest]) == rest:
        new = recording.node(value)
    elif isinstance(value, Handle) and evaluation.SELECTIONS and len(shape) == 1:
        new = _on_all_elements(recording.node(value), chosen, {})
    else:
        return NotImplemented
    recording.warns = 0  # the kernel also converts the elements that the mask leaves out
    new, before = recording.cast(new, data.dtype), recording.node(target)
    return recording.store(target, recording.apply(WHERE, chosen, new, before))
