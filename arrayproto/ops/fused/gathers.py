"""Indexing with integer arrays, in the kernel that makes the index and uses the values.

An index error has to come from its own line. So an index is first shown to be within bounds: by its
recipe if possible, and otherwise by a pass that stores nothing.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import NDArray

from arrayproto.common import limits
from arrayproto.common.errors import DeclinedError
from arrayproto.common.hooks import Cause
from arrayproto.core.handle import Duck, Handle, backend_of, storage_of, view_of
from arrayproto.core.recording import Recording, geometry, is_pending, is_worth_recording, records
from arrayproto.core.storage import Storage
from arrayproto.jit.ir import layout, nodes
from arrayproto.jit.ir.bounds import MEASURED, Bounds, bounds_of, of_dtype
from arrayproto.jit.ir.nodes import Node
from arrayproto.jit.ir.ops import BOOL, DTYPES, GATHER, INT64, SELECT, UINT64, VIEW, WHERE, traits
from arrayproto.ops.arguments import as_duck, as_handle, decline_if, declining, is_array
from arrayproto.ops.register import rule
from arrayproto.runtime import views

# NumPy copies longer runs of memory whole, which a kernel would take one element at a time.
_LONGEST_RUN = 64

# A temporary table of over this many times the result is not kept alive for a later gather.
_LARGEST_TABLE = 2

# An index that costs more additions than this is stored, not computed again after its check.
_MOST_REPEATED_COST = 48

_MEASURED_ON_GPU: WeakKeyDictionary[Storage, tuple[object, Bounds]] = WeakKeyDictionary()


def is_index(item: object) -> bool:
    """Tell whether an object is an array of integers, with at least one axis."""
    data = geometry(item)
    return is_array(item) and data.ndim > 0 and data.dtype.kind in "iu" and data.dtype in DTYPES


def _is_position(item: object) -> bool:
    return type(item) is int or (isinstance(item, np.integer) and item.dtype in DTYPES)


def _miniature(data: NDArray[Any]) -> NDArray[Any]:
    """Return zeros with an array's order in memory, and at most two along each axis."""
    corner = data[(slice(2),) * data.ndim]
    distinct = corner[tuple(slice(None if stride else 1) for stride in corner.strides)]
    return np.broadcast_to(np.zeros_like(distinct), corner.shape)


def _one_for_each_axis(key: object, ndim: int) -> list[Any]:
    """Return a key's items, with slices for the axes that it leaves out."""
    items = list(key) if type(key) is tuple else [key]
    gaps = [at for at, item in enumerate(items) if item is Ellipsis] or [len(items)]
    spare = ndim - sum(item is not None and item is not Ellipsis for item in items)
    decline_if(len(gaps) > 1 or spare < 0)
    # An ellipsis for no axes still parts the arrays on its two sides.
    decline_if(spare == 0 and 0 < gaps[0] < len(items) - 1)
    items[gaps[0] : gaps[0] + 1] = [slice(None)] * spare
    return items


class Pick:
    """What a key with integer arrays in it selects.

    Attributes
    ----------
    table : ndarray
        The view of the indexed array under the key's slices.
    indices : dict
        By axis of that view, the array that indexes it.
    index_shape, shape : tuple of int
        What those broadcast to, and the shape of the result.
    before, after : list of int
        The other axes of the view, which in the result lie on either side of the indices' own.
    """

    def __init__(self, data: NDArray[Any], key: object) -> None:
        items = _one_for_each_axis(key, data.ndim)
        self.indices = {at: item for at, item in enumerate(items) if is_index(item)}
        positions = {at: int(item) for at, item in enumerate(items) if _is_position(item)}
        picked = sorted(self.indices | positions)
        others = [at for at in range(len(items)) if at not in picked]
        decline_if(not all(items[at] is None or type(items[at]) is slice for at in others))
        self.index_shape = (
            layout.broadcast_shape(geometry(x).shape for x in self.indices.values()) or ()
        )
        decline_if(not self.index_shape)
        with declining(IndexError, TypeError, ValueError, OverflowError):
            whole = data[tuple(slice(None) if at in picked else x for at, x in enumerate(items))]
            for at, position in positions.items():
                position = range(whole.shape[at])[position]
                whole = whole[(slice(None),) * at + (slice(position, position + 1),)]
        self.table = whole
        first = picked[0] if picked[-1] - picked[0] == len(picked) - 1 else 0
        self.before, self.after = others[:first], others[first:]
        extents = [[whole.shape[at] for at in axes] for axes in (self.before, self.after)]
        self.shape = (*extents[0], *self.index_shape, *extents[1])

    def numpys_strides(self) -> layout.Strides:
        """Return the strides that NumPy would give the result, as a dry run shows."""
        sliced = {*self.before, *self.after}
        if not sliced and all(geometry(x).flags.c_contiguous for x in self.indices.values()):
            return layout.dense_strides(self.shape)
        key: list[Any] = [slice(None) if at in sliced else 0 for at in range(self.table.ndim)]
        for at, index in self.indices.items():
            key[at] = _miniature(geometry(index))
        model = _miniature(self.table)[tuple(key)]
        return layout.dense_strides(self.shape, layout.stride_order(model.strides))


def _prototype_among(prototype: Handle, operands: Sequence[object], shape: layout.Shape) -> Handle:
    """Return the array whose backend is to gather a result of some shape, or decline."""
    ours = [x for x in operands if isinstance(x, Handle)]
    prototype = as_handle(prototype._pick_prototype(ours))
    decline_if(GATHER not in backend_of(prototype).optional_ops)
    decline_if(not is_worth_recording(prototype, shape, ()))
    return prototype


@records
def _bounds_by_recipe(prototype: Handle, index: object) -> tuple[Node, Bounds]:
    node = Recording(prototype, geometry(index).size).node(index)
    return node, bounds_of(node)


@records
def _extremes(prototype: Handle, index: object) -> Any:
    recording = Recording(prototype, geometry(index).size)
    node = recording.node(index)
    axes = tuple(range(len(node.shape)))
    return recording.result(*(nodes.reduce(f, node, axes) for f in (np.minimum, np.maximum)))


def _measured_on_gpu(prototype: Handle, index: Any, wanted: Bounds) -> Bounds | None:
    """Return the exact bounds of an index that a GPU holds. They are kept until it is written."""
    storage = storage_of(index) if isinstance(index, Handle) else None
    if storage is None or not storage.backend.is_gpu or storage.is_shared:
        return None
    data = view_of(index)
    is_short = data.size <= limits.READ_WHOLE_SIZE
    recipe = storage.value if storage.is_pending else None
    if recipe is not None and not (is_short and recipe.op in (GATHER, SELECT)):
        return None  # The recipe may show its range.
    if of_dtype(data.dtype).is_within(wanted):
        return None
    state = storage.write_count, views.offset(data), data.shape, data.strides, data.dtype
    known = _MEASURED_ON_GPU.get(storage)
    if known is None or known[0] != state:
        values = index._read() if is_short else None
        ends = _extremes(prototype, index) if values is None else (values.min(), values.max())
        decline_if(ends is NotImplemented)
        known = _MEASURED_ON_GPU[storage] = state, Bounds(*map(int, ends))
    return known[1]


def bounds_within(prototype: Handle, index: Any, wanted: Bounds) -> Bounds:
    """Return bounds for an index: any that are within those wanted, or else the exact ones."""
    if known := _measured_on_gpu(prototype, index, wanted):
        return known
    found = _bounds_by_recipe(prototype, index)
    decline_if(found is NotImplemented)
    node, bounds = found
    if not bounds.is_within(wanted):
        is_large = is_worth_recording(prototype, node.shape, [index]) and node.size > 1
        if (
            is_pending(index)
            and sum(traits(x.op).cost for x in nodes.walk([node])) > _MOST_REPEATED_COST
        ):
            index._materialised()
        extremes = _extremes(prototype, index) if is_large else (index.min(), index.max())
        decline_if(extremes is NotImplemented)
        bounds = MEASURED[node] = Bounds(*map(int, extremes))
    return bounds


def _checked_bounds(prototype: Handle, index: Any, allowed: Bounds) -> Bounds:
    bounds = bounds_within(prototype, index, allowed)
    decline_if(not bounds.is_within(allowed))
    return bounds


def _stored_table(recording: Recording, table: object) -> Node:
    """Return a node whose strides are those that its elements have in memory, or will have."""
    node = recording.node(table)
    if node.is_data or node.op is not VIEW:
        return node
    return nodes.copy(node, node.shape, layout.dense_like(node.shape, node.strides), node.dtype)


def distance(recording: Recording, index: object, extent: int, step: int, may_wrap: bool) -> Node:
    """Return the elements from the start of an axis to those that an index picks."""
    apply, position = recording.apply, recording.node(index, INT64)
    if may_wrap:
        is_negative = apply(np.less, position, nodes.scalar(0, INT64), dtype=BOOL)
        wrapped = apply(np.add, position, nodes.scalar(extent, INT64))
        position = apply(WHERE, is_negative, wrapped, position)
    # Memory stays safe even if the index is not what was checked, as when another thread writes it.
    position = apply(np.minimum, nodes.cast(position, UINT64), nodes.scalar(extent - 1, UINT64))
    position = nodes.cast(position, INT64)
    return position if step == 1 else apply(np.multiply, position, nodes.scalar(step, INT64))


def _bounds_in(prototype: Handle, pick: Pick) -> dict[int, Bounds]:
    """Return by axis the bounds of a key's arrays, or decline if NumPy would raise an error."""
    extents = pick.table.shape
    return {
        axis: _checked_bounds(prototype, index, Bounds(-extents[axis], extents[axis] - 1))
        for axis, index in pick.indices.items()
    }


def _offsets(
    recording: Recording, pick: Pick, bounds: dict[int, Bounds], strides: layout.Strides
) -> Node:
    """Return the offset of each picked element from the first of a table with some strides."""
    terms = []
    for axis, index in pick.indices.items():
        extent, may_wrap = pick.table.shape[axis], bounds[axis].low < 0
        term = distance(recording, index, extent, strides[axis], may_wrap)
        trailing = range(len(term.shape), len(term.shape) + len(pick.after))
        terms.append(nodes.insert_axes(term, tuple(trailing)) if trailing else term)
    if pick.before or pick.after:
        before, after = ([strides[at] for at in axes] for axes in (pick.before, pick.after))
        between = [0] * (len(pick.shape) - len(before) - len(after))
        terms.append(nodes.index(pick.shape, (*before, *between, *after), INT64))
    return reduce(partial(recording.apply, np.add), terms)


@records
def _record_offsets(
    prototype: Handle, pick: Pick, bounds: dict[int, Bounds], strides: layout.Strides
) -> Any:
    recording = Recording(prototype, math.prod(pick.shape))
    offsets = _offsets(recording, pick, bounds, strides)
    return recording.array(nodes.copy(offsets, pick.shape, layout.dense_strides(pick.shape), INT64))


def offsets_of(prototype: Handle, pick: Pick, strides: layout.Strides) -> Duck:
    """Return those offsets as an array in C's order, or decline."""
    prototype = _prototype_among(prototype, [*pick.indices.values()], pick.shape)
    offsets: Duck = _record_offsets(prototype, pick, _bounds_in(prototype, pick), strides)
    decline_if(offsets is NotImplemented)
    return offsets


@records
def _record(
    prototype: Handle, table: object, pick: Pick, bounds: dict[int, Bounds], strides: layout.Strides
) -> Any:
    recording = Recording(prototype, math.prod(pick.shape))
    memory = _stored_table(recording, table)
    offsets = _offsets(recording, pick, bounds, memory.strides)
    return recording.array(nodes.gather(memory, offsets, strides))


def _gathered(prototype: Handle, array: Any, key: object, is_in_c_order: bool = False) -> Any:
    data = geometry(array)
    decline_if(not is_array(array) or data.dtype not in DTYPES or not data.size)
    pick = Pick(data, key)
    prototype = _prototype_among(prototype, [array, *pick.indices.values()], pick.shape)
    run = math.prod(pick.table.shape[at] for at in pick.after)
    decline_if(run > _LONGEST_RUN and not backend_of(prototype).is_remote)
    low, high = views.byte_range(pick.table)
    result_bytes = math.prod(pick.shape) * data.itemsize
    decline_if(not backend_of(prototype).gathers_from(high - low, result_bytes))
    if is_pending(array) and (storage := storage_of(array)):
        # The table has to be stored anyway. Only then do the caps on the graph's memory count it.
        decline_if(data.size > _LARGEST_TABLE * math.prod(pick.shape))
        storage.materialise(Cause.INDEXED)
    strides = layout.dense_strides(pick.shape) if is_in_c_order else pick.numpys_strides()
    table = array._viewed(pick.table) if isinstance(array, Handle) else pick.table
    return _record(prototype, table, pick, _bounds_in(prototype, pick), strides)


def subscript(array: Handle, key: object) -> Any:
    """Record ``array[key]`` for a key with integer arrays in it, or return NotImplemented."""
    if not any(map(is_index, key if type(key) is tuple else (key,))):
        return NotImplemented
    try:
        return _gathered(array, array, key)
    except DeclinedError:
        return NotImplemented


@records
def looked_up(prototype: Handle, vector: object, positions: Duck) -> Any:
    """Record ``vector[positions]``, for positions that are known to be valid and not negative."""
    recording = Recording(prototype, positions.size)
    memory = _stored_table(recording, vector)
    offsets = distance(recording, positions, memory.size, memory.strides[0], may_wrap=False)
    return recording.array(nodes.gather(memory, offsets, offsets.strides))


@rule(np.take, np.ndarray.take)
def _take(
    prototype: Handle,
    /,
    a: Any,
    indices: Any,
    axis: Any = None,
    out: Any = None,
    mode: Any = "raise",
) -> object:
    decline_if(out is not None or not (is_array(a) and a.ndim and is_index(indices)))
    decline_if(not (axis is None or (type(axis) is int and -a.ndim <= axis < a.ndim)))
    decline_if(type(mode) is not str or not np.can_cast(indices.dtype, np.intp))
    if mode in ("wrap", "clip") and isinstance(indices, Handle) and a.size:
        extent, wide = a.size if axis is None else a.shape[axis], as_duck(indices).astype(np.intp)
        indices = wide % extent if mode == "wrap" else np.minimum(np.maximum(wide, 0), extent - 1)
    else:
        decline_if(mode != "raise")
    if axis is None:
        return _gathered(prototype, a.reshape(-1), indices, is_in_c_order=True)
    key = (slice(None),) * normalize_axis_index(axis, a.ndim) + (indices,)
    return _gathered(prototype, a, key, is_in_c_order=True)


def key_along_axis(shape: layout.Shape, indices: object, axis: int) -> tuple[Any, ...]:
    """Return the key with which ``take_along_axis`` indexes an array of some shape."""
    axis = normalize_axis_index(axis, len(shape))
    grids = np.ix_(*(np.arange(1 if at == axis else n) for at, n in enumerate(shape)))
    return *grids[:axis], indices, *grids[axis + 1 :]


@rule(np.take_along_axis)
def _take_along_axis(prototype: Handle, /, arr: Any, indices: Any, axis: Any = ...) -> object:
    decline_if(not (is_array(arr) and is_index(indices)) or arr.ndim != indices.ndim)
    decline_if(type(axis) is not int or not -arr.ndim <= axis < arr.ndim)
    return _gathered(prototype, arr, key_along_axis(arr.shape, indices, axis))
