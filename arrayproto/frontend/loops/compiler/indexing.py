"""Subscripts of arrays, tuples and ranges."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops.compiler import arrays, choices, lists, new_arrays, views
from arrayproto.frontend.loops.compiler import values as v
from arrayproto.frontend.loops.compiler.conversions import as_index
from arrayproto.frontend.loops.compiler.routines import Trait, own_loop
from arrayproto.frontend.loops.compiler.values import Items, Lazy, Number, Range, Step, Value, View
from arrayproto.frontend.loops.compiler.views import NEW_AXIS, Axis, axes_of, with_axes
from arrayproto.frontend.loops.compiler.writer import Condition, Writer
from arrayproto.frontend.loops.types import KINDS, NONE, Constant
from arrayproto.jit.render.cpu.language import Integer

_WHOLE = Items(slice, (NONE, NONE, NONE))


class Selection(NamedTuple):
    """The elements that arrays of indices pick. NumPy lays them out with the picked axes first.

    Attributes
    ----------
    offsets : View
        Where each lies, with an axis of one element for each axis of `rest`.
    rest : View
        The axes that were sliced, from which the offsets count.
    position : int
        How many of those come before the picked axes in the result.
    """

    offsets: View
    rest: View
    position: int

    @property
    def order(self) -> list[int]:
        """For each axis of the result, its place in that layout."""
        picked = self.offsets.ndim - self.rest.ndim
        sliced = list(range(picked, self.offsets.ndim))
        return [*sliced[: self.position], *range(picked), *sliced[self.position :]]


class Masked(NamedTuple):
    """The elements under a mask that covers all of an array's axes."""

    mask: View
    rest: View


Place = View | Selection | Masked


def _is_array(part: Value) -> bool:
    return isinstance(part, View | Lazy)


def _axes_taken(part: Any) -> int:
    if _is_array(part) and part.dtype.kind == "b":
        return part.ndim  # type: ignore[no-any-return]
    return not isinstance(part, Constant)


def _expanded(key: Value, ndim: int) -> list[Any]:
    """Return the parts of a key, with whole slices for the axes that it leaves out."""
    parts = list(key.items) if isinstance(key, Items) and key.kind is tuple else [key]
    missing, gaps = (
        ndim - sum(map(_axes_taken, parts)),
        [getattr(x, "value", None) is ... for x in parts],
    )
    if missing < 0 or sum(gaps) > 1 or (any(gaps) and not missing):
        raise UnsupportedError("the index does not match the array's axes")
    at = gaps.index(True) if any(gaps) else len(parts)
    return [*parts[:at], *[_WHOLE] * missing, *parts[at + 1 :]]


def _offsets(w: Writer, index: View, axes: Sequence[Axis], array: View) -> View:
    if index.dtype.kind == "b":
        result = arrays.blank(np.int64, (Step.NEXT,))
        return arrays.call_on(w, "offsets_of_mask", [result, index, with_axes(w, array, axes)])
    if index.dtype.kind not in "iu":
        raise UnsupportedError(f"{v.describe(index)} is used as an index")
    ((extent, stride, _),) = axes
    w.put(w.number_cell(0), "i64", extent)
    w.put(w.offset(w.number_cell(0), 8), "i64", stride)
    routine = own_loop(w, "offsets_of_indices", KINDS[index.kind], Trait(0), "%numbers")
    result = arrays.blank(np.int64, arrays.guessed_steps(index))
    return arrays.sweep(w, "sweep_new", routine, [result, index])


def locate(w: Writer, array: View, key: Value) -> Place:
    """Return the elements under a key. A single one is a view with no axes."""
    if isinstance(key, View | Lazy) and key.dtype.kind == "b" and key.ndim == array.ndim:
        return Masked(arrays.computed(w, key), array)
    parts, remaining, kept = _expanded(key, array.ndim), axes_of(array), []
    offset: Integer = 0
    in_range: list[Condition] = []
    picks: list[tuple[View, list[Axis]]] = []
    places = []
    for part in parts:
        axes, remaining = remaining[: _axes_taken(part)], remaining[_axes_taken(part) :]
        if part is NONE:
            kept.append(NEW_AXIS)
        elif isinstance(part, Items) and part.kind is slice:
            start, axis = views.sliced(w, axes[0], part)
            offset, kept = w.integer("add", offset, start), [*kept, axis]
        elif _is_array(part):
            picks.append((arrays.computed(w, part), axes))
            places.append(len(kept))
        else:
            index, fits = views.wrapped_index(w, part, axes[0][0])
            offset = w.integer("add", offset, w.integer("mul", index, axes[0][1]))
            in_range.append(fits)
            places.append(len(kept))
    w.require(*in_range)
    if not picks and not kept:
        return array._replace(data=w.offset(array.data, offset), shape=(), strides=(), steps=())
    rest = with_axes(w, array, kept, offset)
    if not picks:
        return rest
    offsets, *others = (_offsets(w, index, axes, array) for index, axes in picks)
    total: Any = offsets
    for other in others:
        total = arrays.apply(w, np.add, [total, other])
    # A plain array gives a plain result, whatever its indices are.
    offsets = arrays.computed(w, total)._replace(owner=0)
    offsets = with_axes(w, offsets, axes_of(offsets) + [NEW_AXIS] * len(kept))
    return Selection(offsets, rest, places[0] if len(set(places)) == 1 else 0)


def read(w: Writer, place: Place) -> Number | View:
    """Return the elements that `locate` has found."""
    if isinstance(place, View):
        return place if place.ndim else views.element_of(w, place)
    if isinstance(place, Masked):
        return arrays.call_on(
            w, "select_elements", [arrays.blank(place.rest.kind, (Step.NEXT,)), *place]
        )
    offsets, rest, position = place
    result = arrays.blank(rest.kind, v.steps_in_c_order(offsets.ndim))
    routine = own_loop(w, "gather_elements", rest.dtype.itemsize, Trait(0))
    picked = arrays.sweep(w, "sweep_new", routine, [result, offsets, rest])
    return views.transposed(w, picked, place.order) if position else picked


def write(w: Writer, place: Place, x: Value) -> None:
    """Assign to the elements that `locate` has found."""
    if isinstance(x, Items) and x.kind is not slice:
        x = new_arrays.from_items(w, x, (place if isinstance(place, View) else place.rest).dtype)
    is_element = isinstance(place, View) and not place.ndim
    if not isinstance(x, Number if is_element else Number | View | Lazy):
        raise UnsupportedError(f"{v.describe(x)} is stored in an array")
    if isinstance(place, Selection):
        _scatter(w, place, x)
    elif isinstance(place, Masked):
        _place(w, place, x)
    elif isinstance(x, Number) and is_element:
        views.set_element(w, place, x)
    else:
        arrays.store(w, place, x)


def _apart(w: Writer, x: v.Operand, dtype: np.dtype[Any], most_axes: int) -> View:
    """Return values in memory that no variable can reach, so that a store cannot change them."""
    x = arrays.as_dtype(w, x, dtype)
    if isinstance(x, Number):
        return arrays.in_cell(w, x)
    if x.ndim > most_axes:
        raise UnsupportedError("the value has more axes than its target")
    return x if isinstance(x, View) and not x.origins else arrays.copied(w, x)


def _place(w: Writer, place: Masked, x: v.Operand) -> None:
    mask, array = place
    source = _apart(w, x, array.dtype, 1)
    if array.dtype == mask.dtype:
        mask = _apart(w, mask, mask.dtype, mask.ndim)
    arrays.call_on(
        w, "place_elements", [with_axes(w, source, axes_of(source) or [NEW_AXIS]), mask, array]
    )
    w.has_effect = True
    w.written |= array.origins


def _scatter(w: Writer, place: Selection, x: v.Operand) -> None:
    offsets, rest, _ = place
    source = _apart(w, x, rest.dtype, offsets.ndim)
    if source.ndim:
        axes = [NEW_AXIS] * (offsets.ndim - source.ndim) + axes_of(source)
        source = with_axes(w, source, [axes[place.order.index(at)] for at in range(offsets.ndim)])
    picked = [(extent, 0, Step.SAME) for extent in offsets.shape[: offsets.ndim - rest.ndim]]
    target = with_axes(w, rest, picked + axes_of(rest))
    routine = own_loop(w, "scatter_elements", rest.dtype.itemsize, Trait.IN_SEQUENCE)
    arrays.sweep(w, "sweep_into", routine, [target, offsets, source])
    w.has_effect = True
    w.written |= rest.origins


def length_of(w: Writer, items: Value) -> Integer:
    """Return the length of a sequence."""
    if isinstance(items, Range):
        return items.length
    if lists.is_list(items):
        return lists.length_of(w, items)
    if isinstance(items, View | Lazy):
        return arrays.computed(w, items).shape[0]
    if not isinstance(items, Items) or items.kind not in (tuple, list):
        raise UnsupportedError(f"{v.describe(items)} is used as a sequence")
    return len(items.items)


def item_at(w: Writer, items: Any, position: Integer) -> Value:
    """Return an item of a sequence, at a position that is known to be in range."""
    if lists.is_list(items):
        return lists.item_at(w, items, position)
    if isinstance(items, Range):
        return v.whole(w.integer("add", items.start, w.integer("mul", position, items.step)))
    if isinstance(items, Items):
        return choices.switch(
            w, position, {at: partial(lambda x: x, x) for at, x in enumerate(items.items)}
        )
    offset, others = w.integer("mul", position, items.strides[0]), axes_of(items)[1:]
    return read(w, with_axes(w, items, others, offset))


def subscript(w: Writer, container: Value, key: Value) -> Value:
    """Return ``container[key]``."""
    if isinstance(container, View | Lazy):
        array = arrays.computed(w, container)
        if isinstance(key, View | Lazy) and key.dtype.kind in "iu" and array.ndim == key.ndim == 1:
            result = arrays.blank(array.kind, (Step.NEXT,))
            return arrays.call_on(w, "take_elements", [result, array, arrays.computed(w, key)])
        return read(w, locate(w, array, key))
    if isinstance(container, Items) and isinstance(key, Items) and key.kind is slice:
        bounds: list[Any] = [None if bound is NONE else as_index(w, bound) for bound in key.items]
        if any(isinstance(bound, str) for bound in bounds) or bounds[2] == 0:
            raise UnsupportedError("a tuple is sliced at varying places")
        return container._replace(items=container.items[slice(*bounds)])
    return item_at(w, container, position_in(w, container, key))


def position_in(w: Writer, items: Value, key: Value) -> Integer:
    """Return where an index is in a sequence, as counted from the start."""
    length = length_of(w, items)
    position, fits = views.wrapped_index(w, key, length)
    w.require(fits, length != 0)
    return position
