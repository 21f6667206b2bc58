"""Indexing with arrays, reduced to picking positions from the leading axes of a view."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from arrayproto.common.errors import DeclinedError
from arrayproto.core.handle import Handle, refuse_masked, view_of
from arrayproto.core.recording import WEAK_SCALARS
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import DTYPES, DType
from arrayproto.ops.arguments import on_device
from arrayproto.ops.fused import assignment
from arrayproto.ops.register import composed

# Takes a selection, and returns a row for each position.
Gather = Callable[[Any], Any]

# Takes a selection, a row of values for each position, and the ufunc that combines them, if any.
Scatter = Callable[[Any, Any, np.ufunc | None], None]


def _is_slicing(item: Any) -> bool:
    return item is None or item is Ellipsis or type(item) is slice


def _is_one_position(item: Any) -> bool:
    array: Any = item
    return isinstance(item, Handle | np.ndarray) and not array.ndim and array.dtype.kind in "iu"


def _index_array(prototype: Handle, item: Any) -> Any:
    """Return an index as an array on the device. An empty one stays as it is."""
    if type(item) is list and not item:
        item = prototype._new_like(np.empty(0, np.intp), None)
    is_empty = isinstance(item, Handle) and not view_of(item).size
    index = item if is_empty else on_device(prototype, item)
    if index.dtype.kind not in "biu" or (index.dtype == bool and not index.ndim):
        raise DeclinedError
    return index


def _within(index: Any, axis: int, extent: int) -> Any:
    """Return an index as positions from zero, or raise NumPy's error if one is out of bounds."""
    index = index.astype(np.intp)
    is_outside = (index < -extent) | (index >= extent)
    if index.size and is_outside.any():
        culprit = index.ravel()[np.ravel(is_outside).argmax()]
        raise IndexError(f"index {culprit} is out of bounds for axis {axis} with size {extent}")
    return np.where(index < 0, index + extent, index)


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

    def __init__(self, array: Any, key: Any) -> None:
        array = on_device(array, array)
        given = key if type(key) is tuple else (key,)
        items = [item if _is_slicing(item) else _index_array(array, item) for item in given]
        arrays = [at for at, item in enumerate(items) if not _is_slicing(item)]
        if not arrays or not any(items[at].ndim for at in arrays):
            raise DeclinedError
        slices, selected, indices = self._split(array, items)
        self.view = np.moveaxis(array[tuple(slices)], selected, range(len(selected)))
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
    def _split(array: Any, items: list[Any]) -> tuple[list[Any], list[int], list[Any]]:
        """Return a key without its arrays, the axes of that view that they index, and positions."""
        spans = [
            int(type(item) is slice)
            if _is_slicing(item)
            else item.ndim
            if item.dtype == bool
            else 1
            for item in items
        ]
        spare = array.ndim - sum(spans)
        if spare < 0 or sum(item is Ellipsis for item in items) > 1:
            raise DeclinedError
        slices: list[Any] = []
        selected: list[int] = []
        indices: list[Any] = []
        axis = 0
        for item, span in zip(items, spans, strict=True):
            if item is Ellipsis:
                span = spare
            elif not _is_slicing(item):
                selected += range(len(slices), len(slices) + span)
                if item.dtype != bool:
                    indices.append(_within(item, axis, array.shape[axis]))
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

    def in_place(self, gathered: Any) -> Any:
        """Return values that have a row for each position, in the shape of NumPy's result."""
        shaped = gathered.reshape(self.picked + self.rest)
        return np.moveaxis(shaped, range(len(self.picked)), self.axes)

    def by_position(self, values: Any) -> Any:
        """Return values to assign, with a row for each position."""
        first = self.axes.start
        shape = self.rest[:first] + self.picked + self.rest[first:]
        spread = np.moveaxis(_broadcast(values, shape), self.axes, range(len(self.picked)))
        return spread.reshape((math.prod(self.picked), *self.rest))


def _broadcast(values: Any, shape: layout.Shape) -> Any:
    """Return values in a shape as an assignment spreads them, dropping leading axes of one."""
    while values.ndim > len(shape) and len(values) == 1:
        values = values[0, ...]
    if layout.broadcast_shape([values.shape, shape]) != shape:
        raise DeclinedError
    return np.broadcast_to(values, shape)


def _values_for(target: Any, value: Any, key: Any) -> Any:
    """Return a value on the device, converted to the dtype of `target` as an assignment does."""
    value = target._colocated_or_plain(value)
    if isinstance(value, Handle):
        if view_of(value).dtype not in DTYPES or not target.flags.writeable:
            raise DeclinedError
        return value.astype(target.dtype, copy=False)  # type: ignore[attr-defined]
    try:
        refuse_masked(value)
        cell = np.empty((1, *np.shape(value)), target.dtype)
        cell[key] = value
    except (TypeError, ValueError, OverflowError):
        raise DeclinedError from None
    if not target.flags.writeable:
        raise DeclinedError
    return target._adopted(cell[0, ...])


def get(gather: Gather, prototype: Any, array: Any, key: Any) -> Any:
    """Return ``array[key]``."""
    items = key if type(key) is tuple else (key,)
    if any(map(_is_one_position, items)) and all(np.ndim(item) == 0 for item in items):
        return array[tuple(int(item) if _is_one_position(item) else item for item in items)].copy()
    selection = Selection(array, key)
    if selection.is_empty:
        nothing = np.empty(selection.picked + selection.rest, array.dtype)
        return prototype._new_like(selection.in_place(nothing), None)
    result = selection.in_place(gather(selection))
    result._clear_base()
    return result


def put(scatter: Scatter, prototype: Any, array: Any, key: Any, value: Any) -> Any:
    """Carry out ``array[key] = value``."""
    items = key if type(key) is tuple else (key,)
    if all(
        _is_slicing(item) or type(item) is int or isinstance(item, np.integer) for item in items
    ):
        return _set_slice(array, view_of(array)[items], value)
    selection = Selection(array, key)
    values = _values_for(array, value, [0])
    is_mask_alone = selection.is_distinct and len(items) == 1 and not selection.rest
    if is_mask_alone and values.ndim > 1:
        raise DeclinedError
    rows = selection.by_position(values)
    selection.is_distinct |= values.size == 1  # then it is all the same which write is last
    return None if selection.is_empty else scatter(selection, rows, None)


def _acts_as_if_weak(number: Any, dtype: DType) -> bool:
    """Tell whether it is all the same that ``ufunc.at`` gives a Python number its full width."""
    wide = np.result_type(dtype, np.asarray(number))
    if wide == dtype:
        return True
    with np.errstate(all="ignore"):
        is_same_kind = wide.kind == "i" or wide.kind == dtype.kind == "f"
        return is_same_kind and np.asarray(number).astype(dtype).item() == number


def update(
    scatter: Scatter, ufunc: np.ufunc, prototype: Any, array: Any, key: Any, value: Any
) -> None:
    """Carry out ``ufunc.at(array, key, value)``."""
    operand = value if type(value) in WEAK_SCALARS else on_device(prototype, value)
    if array is not prototype or np.result_type(array, operand) != array.dtype:
        raise DeclinedError
    if type(value) in WEAK_SCALARS and not _acts_as_if_weak(value, array.dtype):
        raise DeclinedError
    selection = Selection(array, key)
    if np.ndim(operand) > len(selection.picked + selection.rest):
        raise DeclinedError
    rows = selection.by_position(_values_for(array, operand, [0]))
    if not selection.is_empty:
        scatter(selection, rows, ufunc)


def _set_slice(array: Any, view: Any, value: Any) -> Any:
    """Assign what kernels do not take as it is: lists, and values with surplus axes."""
    if type(view) is not np.ndarray or view.dtype not in DTYPES:
        raise DeclinedError
    target = array._viewed(view)
    values = _broadcast(_values_for(target, value, slice(None)), target.shape)
    return assignment.assign(target, values) if target.size else None


def _along(axis: Any, array: Any, index: Any) -> Any:
    if axis is None:
        return array.ravel()[index]
    return array[(*[slice(None)] * normalize_axis_index(axis, array.ndim), index)]


@composed(np.take, np.ndarray.take)
def _take(
    prototype: Any, /, a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise"
) -> Any:
    a, indices = on_device(prototype, a), on_device(prototype, indices)
    if out is not None or mode != "raise" or indices.dtype.kind not in "iu" or not a.ndim:
        raise DeclinedError
    return _along(axis, a, indices if indices.ndim else int(indices)).copy()


@composed(np.compress)
def _compress(prototype: Any, /, condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    condition, a = on_device(prototype, condition), on_device(prototype, a)
    if out is not None or condition.ndim != 1 or not a.ndim:
        raise DeclinedError
    return _along(axis, a, np.flatnonzero(condition)).copy()


@composed(np.extract)
def _extract(prototype: Any, /, condition: Any, arr: Any) -> Any:
    condition, arr = on_device(prototype, condition).ravel(), on_device(prototype, arr).ravel()
    is_mask = condition.shape == arr.shape
    return (
        arr[condition.astype(bool, copy=False)] if is_mask else _compress(prototype, condition, arr)
    )


@composed(np.delete)
def _delete(prototype: Any, /, arr: Any, obj: Any, axis: Any = None) -> Any:
    if arr is not prototype or not on_device(prototype, arr).ndim or not arr.flags.c_contiguous:
        raise DeclinedError
    is_kept = np.ones(
        arr.size if axis is None else arr.shape[normalize_axis_index(axis, arr.ndim)], bool
    )
    is_kept[np.asarray(obj) if isinstance(obj, Handle | tuple) else obj] = False
    return _along(axis, arr, is_kept).copy()


@composed(np.take_along_axis)
def _take_along_axis(prototype: Any, /, arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr, indices = on_device(prototype, arr), on_device(prototype, indices)
    if axis is None or arr.ndim != indices.ndim or indices.dtype.kind not in "iu":
        raise DeclinedError
    axis = normalize_axis_index(axis, arr.ndim)
    key = list(np.ix_(*(np.arange(1 if at == axis else n) for at, n in enumerate(arr.shape))))
    key[axis] = indices
    return arr[tuple(key)]
