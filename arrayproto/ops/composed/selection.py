"""Indexing with arrays, reduced to picking positions from the leading axes of a view."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike, NDArray

from arrayproto.common.errors import DeclinedError
from arrayproto.core.handle import Duck, Handle, view_of
from arrayproto.core.recording import WEAK_SCALARS, geometry
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import DTYPES, DType
from arrayproto.ops.arguments import (
    Axis,
    as_duck,
    as_handle,
    as_owner,
    decline_if,
    in_order,
    on_device,
)
from arrayproto.ops.fused import assignment
from arrayproto.ops.fused.gathers import Pick, key_along_axis
from arrayproto.ops.register import composed

# Takes a selection, and returns a row for each position.
Gather = Callable[["Selection"], Any]

# Takes a selection, a row of values for each position, and the ufunc that combines them, if any.
Scatter = Callable[["Selection", Duck, np.ufunc | None], None]


def _is_slicing(item: object) -> bool:
    return item is None or item is Ellipsis or type(item) is slice


def _axes_consumed(item: Any) -> int:
    """Return how many axes an item of a key indexes, counting none for an ellipsis."""
    if _is_slicing(item):
        return int(type(item) is slice)
    return int(item.ndim) if item.dtype == bool else 1


def _is_one_position(item: object) -> bool:
    data = geometry(item)
    return isinstance(data, np.ndarray) and not data.ndim and data.dtype.kind in "iu"


def _index_array(prototype: Duck, item: Any) -> Any:
    """Return an index as an array on the device. An empty one stays as it is."""
    if type(item) is list and not item:
        item = as_handle(prototype)._new_like(np.empty(0, np.intp), None)
    is_empty = isinstance(item, Handle) and not view_of(item).size
    index = item if is_empty else on_device(prototype, item)
    decline_if(index.dtype.kind not in "biu" or (index.dtype == bool and not index.ndim))
    return index


def _checked_positions(index: Duck, axis: int, extent: int) -> Duck:
    """Return an index as positions from zero, or raise NumPy's error if one is out of bounds."""
    index = index.astype(np.intp)
    is_outside = (index < -extent) | (index >= extent)
    if index.size and is_outside.any():
        culprit = index.ravel()[np.ravel(is_outside).argmax()]
        raise IndexError(f"index {culprit} is out of bounds for axis {axis} with size {extent}")
    return np.where(index < 0, index + extent, index)


def picked_order(data: NDArray[Any], indices: Iterable[object]) -> list[int]:
    """Return the order in memory that NumPy gives the result of indexing the leading axes."""
    key = tuple(index if np.ndim(index) else 0 for index in map(geometry, indices))
    return layout.stride_order(Pick(data, key).numpys_strides())


class Selection:
    """What a key with arrays in it picks out.

    Attributes
    ----------
    view : array
        The indexed array under the key's slices, with the axes that `indices` select from first.
    indices : list of array
        Valid positions along each of those axes, all in one dimension.
    picked : tuple of int
        The shape that the index arrays broadcast to.
    axes : range
        Where NumPy puts that shape in the result.
    """

    def __init__(self, array: Duck, key: object) -> None:
        array = on_device(array, array)
        given = key if type(key) is tuple else (key,)
        items = [item if _is_slicing(item) else _index_array(array, item) for item in given]
        arrays = [at for at, item in enumerate(items) if not _is_slicing(item)]
        decline_if(not arrays or not any(items[at].ndim for at in arrays))
        slices, selected, indices = self._split(array, items)
        self._indices_as_given = indices
        self.view: Any = np.moveaxis(array[tuple(slices)], selected, range(len(selected)))
        picked = layout.broadcast_shape(index.shape for index in indices)
        if picked is None:
            raise DeclinedError
        self.picked = picked
        self.indices = [np.broadcast_to(index, picked).ravel() for index in indices]
        first = selected[0] if arrays[-1] - arrays[0] == len(arrays) - 1 else 0
        self.axes = range(first, first + len(picked))
        self.rest = self.view.shape[len(indices) :]
        self.is_distinct = len(arrays) == 1 and items[arrays[0]].dtype == bool

    @staticmethod
    def _split(array: Duck, items: list[Any]) -> tuple[list[slice | None], list[int], list[Duck]]:
        """Return a key without its arrays, the axes of that view that they index, and positions."""
        spans = list(map(_axes_consumed, items))
        spare = array.ndim - sum(spans)
        decline_if(spare < 0 or sum(item is Ellipsis for item in items) > 1)
        slices: list[slice | None] = []
        selected: list[int] = []
        indices: list[Duck] = []
        axis = 0
        for item, span in zip(items, spans, strict=True):
            if item is Ellipsis:
                span = spare
            elif not _is_slicing(item):
                selected += range(len(slices), len(slices) + span)
                if item.dtype != bool:
                    indices.append(_checked_positions(item, axis, array.shape[axis]))
                elif item.shape == array.shape[axis : axis + span]:
                    indices += np.nonzero(item)
                else:
                    raise DeclinedError
            slices += [item] if item is None or type(item) is slice else [slice(None)] * span
            axis += span
        return slices, selected, indices

    @property
    def is_empty(self) -> bool:
        """Whether no element is selected."""
        return not math.prod(self.picked + self.rest)

    def numpys_order(self) -> list[int]:
        """Return the order in memory of the axes of NumPy's result."""
        order = picked_order(view_of(self.view), self._indices_as_given)
        places = [*self.axes, *(at for at in range(len(order)) if at not in self.axes)]
        return [places[at] for at in order]

    def as_result(self, gathered: Duck) -> Duck:
        """Return values that have a row for each position, in the shape of NumPy's result."""
        shaped = gathered.reshape(self.picked + self.rest)
        return np.moveaxis(shaped, range(len(self.picked)), self.axes)

    def by_position(self, values: Duck) -> Duck:
        """Return values to assign, with a row for each position."""
        first = self.axes.start
        shape = self.rest[:first] + self.picked + self.rest[first:]
        spread = np.moveaxis(_broadcast(values, shape), self.axes, range(len(self.picked)))
        return spread.reshape((math.prod(self.picked), *self.rest))


def _broadcast(values: Duck, shape: layout.Shape) -> Duck:
    """Broadcast values as an assignment does, which drops surplus leading axes of length one."""
    while values.ndim > len(shape) and len(values) == 1:
        values = values[0, ...]
    decline_if(layout.broadcast_shape([values.shape, shape]) != shape)
    return np.broadcast_to(values, shape)


def _values_for(target: Duck, value: Any, key: slice | list[int]) -> Duck:
    """Return a value on the device, converted to the dtype of `target` as an assignment does."""
    value = as_handle(target)._colocated_or_plain(value)
    decline_if(not target.flags.writeable)
    if isinstance(value, Handle):
        decline_if(view_of(value).dtype not in DTYPES)
        return as_duck(value).astype(target.dtype, copy=False)
    try:
        cell = np.empty((1, *np.shape(value)), target.dtype)
        cell[key] = value
    except (TypeError, ValueError, OverflowError):
        raise DeclinedError from None
    return as_duck(as_handle(target)._adopted(cell[0, ...]))


def get(gather: Gather, prototype: Handle, array: Duck, key: Any) -> object:
    """Return ``array[key]``."""
    items = key if type(key) is tuple else (key,)
    if any(map(_is_one_position, items)) and all(np.ndim(item) == 0 for item in items):
        return array[tuple(int(item) if _is_one_position(item) else item for item in items)].copy()
    selection = Selection(array, key)
    if selection.is_empty:
        nothing = np.empty(selection.picked + selection.rest, array.dtype)
        return prototype._new_like(selection.as_result(nothing), None)
    result = selection.as_result(gather(selection))
    return as_owner(in_order(result, selection.numpys_order()))


def put(scatter: Scatter, prototype: Handle, array: Duck, key: Any, value: Any) -> Any:
    """Carry out ``array[key] = value``."""
    decline_if(not view_of(array).flags.writeable)  # NumPy says so before it looks at the key.
    items = key if type(key) is tuple else (key,)
    if all(_is_slicing(x) or type(x) is int or isinstance(x, np.integer) for x in items):
        return _set_slice(array, view_of(array)[items], value)
    try:
        selection = Selection(array, key)
    except IndexError:  # NumPy looks at the values' shape first.
        if np.ndim(value):
            _broadcast(np.broadcast_to(0, np.shape(value)), Pick(view_of(array), key).shape)
        raise
    values = _values_for(array, value, [0])
    is_mask_alone = selection.is_distinct and len(items) == 1 and not selection.rest
    decline_if(is_mask_alone and values.ndim > 1)
    rows = selection.by_position(values)
    selection.is_distinct |= values.size == 1  # then the order of the writes does not matter
    return None if selection.is_empty else scatter(selection, rows, None)


def _acts_as_if_weak(number: object, dtype: DType) -> bool:
    """Tell whether a number acts alike as `dtype` and at full width, as ``ufunc.at`` takes it."""
    wide = np.result_type(dtype, np.asarray(number))
    if wide == dtype:
        return True
    with np.errstate(all="ignore"):
        is_same_kind = wide.kind == "i" or wide.kind == dtype.kind == "f"
        return is_same_kind and np.asarray(number).astype(dtype).item() == number


def update(
    scatter: Scatter, ufunc: np.ufunc, prototype: Duck, array: Duck, key: object, value: Any
) -> None:
    """Carry out ``ufunc.at(array, key, value)``."""
    operand = value if type(value) in WEAK_SCALARS else on_device(prototype, value)
    decline_if(array is not prototype or np.result_type(array, operand) != array.dtype)
    decline_if(type(value) in WEAK_SCALARS and not _acts_as_if_weak(value, array.dtype))
    selection = Selection(array, key)
    decline_if(np.ndim(operand) > len(selection.picked + selection.rest))
    rows = selection.by_position(_values_for(array, operand, [0]))
    if not selection.is_empty:
        scatter(selection, rows, ufunc)


def _set_slice(array: Duck, view: NDArray[Any], value: object) -> object:
    """Assign values that need converting first: lists, and arrays with surplus axes."""
    decline_if(type(view) is not np.ndarray or view.dtype not in DTYPES)
    target = as_handle(array)._viewed(view)
    values = _broadcast(_values_for(as_duck(target), value, slice(None)), view.shape)
    return assignment.assign(target, values) if view.size else None


def _index_along(axis: Axis, array: Duck, index: Duck | int) -> Duck:
    if axis is None:
        return array.ravel()[index]
    return array[(*[slice(None)] * normalize_axis_index(axis, array.ndim), index)]


@composed(np.take, np.ndarray.take)
def _take(
    prototype: Duck, /, a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise"
) -> object:
    a, indices = on_device(prototype, a), on_device(prototype, indices)
    decline_if(out is not None or mode != "raise" or indices.dtype.kind not in "iu" or not a.ndim)
    return _index_along(axis, a, indices if indices.ndim else int(indices)).copy()


@composed(np.argwhere)
def _argwhere(prototype: Handle, /, a: Duck) -> object:
    decline_if(not on_device(prototype, a).ndim)
    return np.stack(np.nonzero(a)).copy().T


@composed(np.compress)
def _compress(
    prototype: Handle, /, condition: ArrayLike, a: ArrayLike, axis: Axis = None, out: object = None
) -> object:
    condition, a = on_device(prototype, condition), on_device(prototype, a)
    decline_if(out is not None or condition.ndim != 1 or not a.ndim)
    return _index_along(axis, a, np.flatnonzero(condition)).copy()


@composed(np.extract)
def _extract(prototype: Handle, /, condition: ArrayLike, arr: ArrayLike) -> object:
    condition, arr = on_device(prototype, condition).ravel(), on_device(prototype, arr).ravel()
    if condition.shape != arr.shape:
        return _compress(prototype, condition, arr)
    return arr[condition.astype(bool, copy=False)]


@composed(np.delete)
def _delete(prototype: Duck, /, arr: Duck, obj: Any, axis: Axis = None) -> object:
    decline_if(arr is not prototype or not on_device(prototype, arr).ndim)
    decline_if(not arr.flags.c_contiguous)
    extent = arr.size if axis is None else arr.shape[normalize_axis_index(axis, arr.ndim)]
    is_kept = np.ones(extent, bool)
    is_kept[np.asarray(obj) if isinstance(obj, Handle | tuple) else obj] = False
    return _index_along(axis, arr, is_kept).copy()


@composed(np.take_along_axis)
def _take_along_axis(
    prototype: Handle, /, arr: ArrayLike, indices: ArrayLike, axis: Axis = -1
) -> object:
    arr, indices = on_device(prototype, arr), on_device(prototype, indices)
    if axis is None or arr.ndim != indices.ndim or indices.dtype.kind not in "iu":
        raise DeclinedError
    return arr[key_along_axis(arr.shape, indices, axis)]
