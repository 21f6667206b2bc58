"""Assignment under a mask, as one kernel with whatever computes the value.

In ``z[m] = z[m] ** 2 + c[m]`` nothing needs to be gathered. So ``z[m]`` is pending, and
an assignment under the same mask computes on all the elements and keeps those selected.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import compiled
from arrayproto.common.errors import DeclinedError
from arrayproto.common.hooks import Cause
from arrayproto.common.locking import Claim, unlocked
from arrayproto.core import evaluation
from arrayproto.core.batches import first_waiting
from arrayproto.core.handle import Handle, backend_of, storage_of, view_of
from arrayproto.core.recording import (
    Recording,
    geometry,
    is_pending,
    is_storable,
    is_worth_recording,
    records,
)
from arrayproto.jit.ir import layout, nodes
from arrayproto.jit.ir.nodes import Node
from arrayproto.jit.ir.ops import BOOL, CAST, DTYPES, SCALAR, SELECT, WHERE, is_numpys
from arrayproto.ops.arguments import decline_if, is_array
from arrayproto.ops.fused import gpu_masks
from arrayproto.ops.fused.assignment import NUMBERS, number
from arrayproto.runtime import views
from arrayproto.runtime.base import Backend, RemoteBuffer

_SPARSEST = 16  # if under one element in this many is selected, gathering is less work

# Selections that share a pass keep all their inputs alive until it ends, which adds to the peak.
_MOST_TOGETHER, _MOST_OTHER_BYTES = 8, 40 * 2**20

_Arrays = tuple[NDArray[Any], ...]


@compiled.hook("compaction")
def compact(mask: NDArray[Any], arrays: _Arrays, results: _Arrays, backend: Backend) -> None:
    """Select from some arrays by one mask. The core does so in one pass, on a backend's threads."""
    for values, result in zip(arrays, results, strict=True):
        result[...] = values[mask]


def _is_mask_for(array: Handle, key: object) -> bool:
    """Tell whether a key is a mask over the leading axes of an array."""
    if not is_array(key):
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
    if array._is_remote:
        return _select_on_gpu(array, *gpu_masks.counted(mask))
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


def _select_on_gpu(array: Handle, mask: Handle, counted: gpu_masks.CountedMask) -> object:
    data = view_of(array)
    if not counted.count:
        return array._new_like(np.empty(0, data.dtype), None)
    recording = Recording(array, data.size)
    args = recording.node(array), recording.node(mask)
    node = Node(SELECT, args, (counted.count,), (1,), data.dtype, counted.gather)
    counted.decline_if_written(mask)
    evaluation.SELECTIONS.add(node)
    selected = recording.array(node)
    counted.decline_if_written(mask)  # From here on, a write would find the result as a reader.
    if counted.count * _SPARSEST < data.size:
        counted.gather(backend_of(array), node)
    return selected


def _in_memory(load: Node) -> NDArray[Any]:
    buffer, start = load.place
    return views.lay_out(buffer.on_host().memory, load.shape, load.strides, load.dtype, start)


def _others_under_its_mask(backend: Backend, node: Node, mask: Node) -> list[Node]:
    """Return the program's other pending selections by a mask, from arrays that are in memory."""
    others, room = [], _MOST_OTHER_BYTES
    for other in list(evaluation.SELECTIONS):
        args, storage = other.args, other.owner() if other.owner else None
        is_ready = args and other.version < first_waiting() and args[0].is_data
        is_alike = is_ready and getattr(storage, "backend", None) is backend
        is_wanted = other is not node and other.nbytes <= room
        if is_alike and is_wanted and _identity(args[1]) == _identity(mask):
            others.append(other)
            room -= other.nbytes
    return others[: _MOST_TOGETHER - 1]


def _gather(backend: Backend, node: Node) -> None:
    """Give a pending selection its buffer, because something reads its values."""

    def stored(arg: Node) -> Node:
        if not arg.is_data:
            arg = nodes.copy(arg, arg.shape, layout.dense_like(arg.shape, arg.strides), arg.dtype)
            evaluation.realize(backend, [arg], Cause.GATHERED)
        return arg

    def is_compacted(*arrays: Any) -> bool:
        if any(each.args is not own for each, own in recipes.items()):
            return False
        try:
            unlocked(compact, *arrays, backend)
        except ValueError:
            if not claim.is_spoilt:  # Otherwise the mask has changed, and with it the count.
                raise
        return not claim.is_spoilt

    # A thread or a signal handler that overwrites an input gives a node other arguments first.
    while args := node.args:
        values, mask = map(stored, args)
        others = {x: x.args for x in _others_under_its_mask(backend, node, args[1]) if x.args}
        recipes, loads = {node: args} | others, [values, *(own[0] for own in others.values())]
        claim = Claim([dict(enumerate(load.place for load in (*loads, mask)))], ())
        buffers = [backend.allocate(each.nbytes) for each in recipes]
        results = tuple(
            buffer.on_host().memory.view(each.dtype)
            for each, buffer in zip(recipes, buffers, strict=True)
        )
        arrays = _in_memory(mask), tuple(map(_in_memory, loads)), results
        if claim.hold_during(is_compacted, *arrays) and not claim.is_spoilt:
            for each, buffer in zip(recipes, buffers, strict=True):
                each.fulfil(buffer)
                evaluation.SELECTIONS.discard(each)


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


def _are_same_mask(first: Node, second: Node) -> bool:
    """Tell whether two masks have one recipe, or as in ``x[x > 0] = f(x[x > 0])``, equal values."""
    if _identity(first) == _identity(second):
        return True
    are_stored = all(x.is_data and x.version < first_waiting() for x in (first, second))
    if not are_stored or isinstance(first.place[0], RemoteBuffer):
        return False
    return np.array_equal(_in_memory(first), _in_memory(second))


def _on_all_elements(value: Node, mask: Node, done: dict[Node, Node]) -> Node:
    """Rewrite an expression on elements selected by `mask` as one on all the elements."""
    if value.op is SCALAR:
        return value
    if value.op is SELECT and _are_same_mask(value.args[1], mask):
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
    if not (isinstance(value, NUMBERS) or is_array(value)):
        return NotImplemented
    if not _is_mask_for(target, mask) or not is_storable(target):
        return NotImplemented
    if not is_worth_recording(target, data.shape, [target, mask]):
        return NotImplemented
    if target._is_remote and isinstance(mask, Handle) and isinstance(value, Handle):
        is_one_each = view_of(mask).ndim == data.ndim and view_of(value).ndim == 1
        if is_one_each and view_of(value).size != 1 and backend_of(mask) is backend_of(target):
            return _assign_on_gpu(target, *gpu_masks.counted(mask), value)
    is_selected = isinstance(value, Handle) and evaluation.SELECTIONS and view_of(value).ndim == 1
    if is_selected and is_pending(mask) and is_pending(value) and not target._is_remote:
        mask._read(Cause.MASKED)  # Only its values can show that it is the selections' mask.
    recording, rest = Recording(target, data.size), data.shape[mask.ndim :]
    chosen = recording.node(mask[(..., *[None] * len(rest))] if rest else mask)
    if isinstance(value, NUMBERS):
        new = number(value, data.dtype, [True])
    elif layout.broadcast_shape([geometry(value).shape, rest]) == rest:
        new = recording.node(value)
    elif is_selected:
        new = _on_all_elements(recording.node(value), chosen, {})
    else:
        return NotImplemented
    return _store_where(recording, target, chosen, new)


def _store_where(recording: Recording, target: Handle, chosen: Node, new: Node) -> Any:
    recording.warns = 0  # the kernel also converts the elements that the mask leaves out
    new, before = recording.cast(new, view_of(target).dtype), recording.node(target)
    return recording.store(target, recording.apply(WHERE, chosen, new, before))


def _assign_on_gpu(
    target: Handle, mask: Handle, counted: gpu_masks.CountedMask, values: Handle
) -> Any:
    """Record an assignment of one value for each true element."""
    decline_if(view_of(values).size != counted.count or view_of(values).dtype.kind not in "biufc")
    if not counted.count:
        return None
    recording = Recording(target, view_of(target).size)
    chosen, given = recording.node(mask), recording.node(values)
    try:
        new = _on_all_elements(given, chosen, {})
    except DeclinedError:
        new = counted.spread(recording, given, chosen)
    counted.decline_if_written(mask)
    return _store_where(recording, target, chosen, new)
