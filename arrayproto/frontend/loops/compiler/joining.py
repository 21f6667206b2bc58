"""NumPy's functions that put the elements of arrays in other places of a new one."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops.compiler import arrays, makers, new_arrays, views
from arrayproto.frontend.loops.compiler.array_functions import in_memory, where
from arrayproto.frontend.loops.compiler.builtin_functions import Handler
from arrayproto.frontend.loops.compiler.conversions import as_index
from arrayproto.frontend.loops.compiler.python_numbers import floor_division
from arrayproto.frontend.loops.compiler.reductions import axes_in
from arrayproto.frontend.loops.compiler.values import Items, Number, Step, Value, View, whole
from arrayproto.frontend.loops.compiler.writer import Writer
from arrayproto.frontend.loops.types import NONE
from arrayproto.jit.render.cpu.language import Integer

_ZERO = whole(0)


def _part(w: Writer, array: View, axis: int, start: Integer, length: Integer) -> View:
    axes = views.axes_of(array)
    axes[axis] = length, *axes[axis][1:]
    return views.with_axes(w, array, axes, w.integer("mul", start, array.strides[axis]))


def _require_c_order(w: Writer, array: View) -> None:
    """Leave an array to NumPy if a result might take another layout from it."""
    axes = views.axes_of(array)
    for at, (extent, stride, _) in enumerate(axes):
        for inner_extent, inner_stride, _ in axes[at + 1 :]:
            sizes = (w.extreme("max", x, w.integer("sub", 0, x)) for x in (stride, inner_stride))
            are_long = w.test("slt", 1, extent), w.test("slt", 1, inner_extent)
            w.require(w.negated(w.both(*are_long, w.test("slt", *sizes))))


def _parts_in(w: Writer, sequence: Value) -> list[View]:
    if not isinstance(sequence, Items) or sequence.kind not in (tuple, list) or not sequence.items:
        raise UnsupportedError("the arrays to join are not listed")
    parts = [in_memory(w, part) for part in sequence.items]
    if len({part.ndim for part in parts}) > 1:
        raise UnsupportedError("the arrays to join have several numbers of axes")
    return parts


def _joined(w: Writer, parts: Sequence[View], axis: int) -> View:
    shape, starts = list(parts[0].shape), [0]
    flags: Integer = 0
    for part in parts:
        _require_c_order(w, part)
        w.require(*(w.test("eq", x, shape[at]) for at, x in enumerate(part.shape) if at != axis))
        flags = w.integer("or", flags, w.integer("and", part.owner, arrays.WRAPPER_FLAGS))
        starts.append(w.integer("add", starts[-1], part.shape[axis]))
    shape[axis] = starts[-1]
    result = new_arrays.new_empty(w, np.result_type(*(x.dtype for x in parts)).type, shape, flags)
    for part, start in zip(parts, starts, strict=False):
        arrays.initialise(w, _part(w, result, axis, start, part.shape[axis]), part)
    return result


def _concatenate(w: Writer, sequence: Value, /, axis: Value = _ZERO) -> View:
    parts = _parts_in(w, sequence)
    return _joined(w, parts, *axes_in(w, whole(as_index(w, axis)), parts[0].ndim))


def _stacked(w: Writer, parts: Sequence[View], axis: int) -> View:
    all_axes = (views.axes_of(part) for part in parts)
    longer = ([*axes[:axis], views.NEW_AXIS, *axes[axis:]] for axes in all_axes)
    return _joined(w, list(map(partial(views.with_axes, w), parts, longer)), axis)


def _hstack(w: Writer, tup: Value) -> View:
    parts = _parts_in(w, tup)
    return _joined(w, parts, int(parts[0].ndim > 1))


def _stack_vectors(axis: int, w: Writer, tup: Value) -> View:
    parts = _parts_in(w, tup)
    return (_stacked if parts[0].ndim == 1 else _joined)(w, parts, axis)


def _roll(w: Writer, a: Value, shift: Value, axis: Value = NONE) -> View:
    array = in_memory(w, a)
    along, *others = axes_in(w, axis, array.ndim)
    if others:
        raise UnsupportedError("an array is rolled along several axes")
    extent = array.shape[along]
    moved = floor_division(w, whole(as_index(w, shift)).register, whole(extent).register)[1].name
    kept, result = w.integer("sub", extent, moved), makers.new_like(None, 0, w, array)
    for source, target, length in ((0, moved, kept), (kept, 0, moved)):
        part = _part(w, array, along, source, length)
        arrays.initialise(w, _part(w, result, along, target, length), part)
    return result


def _triangle(relation: np.ufunc, flags: int, w: Writer, m: Value, k: Value = _ZERO) -> Any:
    array = in_memory(w, m)
    if array.ndim != 2:
        raise UnsupportedError("a triangle is taken of other than a matrix")
    _require_c_order(w, array)
    rows, columns = (makers.arange(flags, w, whole(extent)) for extent in array.shape)
    column = views.with_axes(w, rows, [(*views.axes_of(rows)[0][:2], Step.OTHER), views.NEW_AXIS])
    diagonals = arrays.apply(w, np.subtract, [columns, column])
    is_kept = arrays.apply(w, relation, [diagonals, Number(np.int64, as_index(w, k))])
    return where(w, is_kept, array, Number(bool, "0", False))


FUNCTIONS: dict[Any, Handler] = {
    np.concatenate: _concatenate,
    np.hstack: _hstack,
    np.vstack: partial(_stack_vectors, 0),
    np.column_stack: partial(_stack_vectors, 1),
    np.roll: _roll,
}
MAKERS: dict[Any, Handler] = {
    np.triu: partial(_triangle, np.greater_equal),
    np.tril: partial(_triangle, np.less_equal),
}
