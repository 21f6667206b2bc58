"""Ranges, and what a ``for`` loop runs over in the form that `iteration` describes."""

from functools import reduce
from typing import Any

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops.compiler import choices, indexing, views
from arrayproto.frontend.loops.compiler.conversions import as_index, is_within
from arrayproto.frontend.loops.compiler.values import Held, Items, Range, Value, whole
from arrayproto.frontend.loops.compiler.writer import Writer
from arrayproto.frontend.loops.iteration import ENDLESS
from arrayproto.frontend.loops.types import LARGEST_BOUND, NONE, Constant, constant
from arrayproto.jit.render.cpu.language import Integer

_ZIP = constant(zip)


def new_range(w: Writer, first: Value, stop: Value = NONE, step: Value = whole(1), /) -> Range:  # noqa: B008
    """Return ``range(...)``."""
    given = (whole(0), first, step) if stop is NONE else (first, stop, step)
    start, end, stride = bounds = [as_index(w, bound) for bound in given]
    fits = (is_within(w, bound, 1 - LARGEST_BOUND, LARGEST_BOUND - 1) for bound in bounds)
    w.require(*fits, w.test("ne", stride, 0))
    is_rising = w.test("slt", 0, stride)
    distance = w.pick(is_rising, w.integer("sub", end, start), w.integer("sub", start, end))
    size = w.pick(is_rising, stride, w.integer("sub", 0, stride))
    return Range(start, end, stride, views.count_of(w, distance, size))


def _parts(items: Value) -> tuple[Any, ...] | None:
    """Return the sequences of a zip."""
    first = items.items[0] if isinstance(items, Items) and items.items else None
    return items.items[1:] if isinstance(first, Constant) and first == _ZIP else None  # type: ignore[union-attr]


def indexable(w: Writer, iterable: Value) -> Value:
    """Return what stands for an iterable."""
    iterable = choices.finished(w, iterable)
    if isinstance(iterable, Items) and iterable.kind is zip:
        return iterable.items[0]  # type: ignore[no-any-return]
    if _parts(iterable) is not None or indexing.length_of(w, iterable) == 0:
        raise UnsupportedError("it runs over nothing")
    return iterable._replace(kind=tuple) if isinstance(iterable, Items) else iterable


def new_zip(w: Writer, first: Value, /, *others: Value) -> Value:
    """Return ``zip(...)``."""
    return Items(zip, (Items(tuple, (_ZIP, *(indexable(w, x) for x in (first, *others)))),))


def new_enumerate(w: Writer, iterable: Value, start: Value = whole(0)) -> Value:  # noqa: B008
    """Return ``enumerate(...)``."""
    w.require(w.test("slt", as_index(w, start), ENDLESS // 2))
    return new_zip(w, new_range(w, start, whole(ENDLESS)), iterable)


def new_reversed(w: Writer, sequence: Value, /) -> Value:
    """Return ``reversed(...)``."""
    sequence = choices.finished(w, sequence)
    if isinstance(sequence, Held):
        raise UnsupportedError("a list is reversed")
    length = indexing.length_of(w, sequence)
    if isinstance(sequence, Range):
        last = indexing.item_at(w, sequence, w.integer("sub", length, 1))
        stop, step = (
            w.integer("sub", sequence.start, sequence.step),
            w.integer("sub", 0, sequence.step),
        )
        backwards: Value = new_range(w, last, whole(stop), whole(step))
    else:
        backwards = indexing.subscript(w, sequence, Items(slice, (NONE, NONE, whole(-1))))
    return Items(zip, (indexable(w, backwards),))


def length_of(w: Writer, items: Value) -> Integer:
    """Return how many items there are in what `indexable` has returned."""
    if (parts := _parts(items)) is None:
        return indexing.length_of(w, items)
    return reduce(lambda x, y: w.extreme("min", x, y), (length_of(w, part) for part in parts))


def item_at(w: Writer, items: Value, position: Integer) -> Value:
    """Return one of those items."""
    if (parts := _parts(items)) is None:
        return indexing.item_at(w, items, position)
    found = [item_at(w, part, position) for part in parts]
    return choices.for_each(w, lambda *known: Items(tuple, known), found)
