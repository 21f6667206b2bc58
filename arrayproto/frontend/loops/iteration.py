"""What a ``for`` loop runs over, in a form that compiled code can index by a position.

That is a range, an array, a list, a tuple, or ``(zip, ...)`` with several of those. ``enumerate``
is a zip with a range. Any other iterator stands for itself, and only the interpreter advances it.
"""

import gc
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from arrayproto.common.objects import is_a
from arrayproto.core.handle import Handle

ENDLESS = 2**62 - 1  # The stop of the range that stands for the counter of `enumerate`.

_RANGE_ITERATOR = type(iter(range(0)))


def _references_to_parts(iterator: Any) -> list[int]:
    return [sys.getrefcount(part) for part in iterator.__reduce__()[1] if hasattr(part, "__next__")]


# The parts of a zip have this many references if nobody else can see how far they have got.
_UNSHARED = _references_to_parts(zip("", strict=False))[0]


def _sequences(iterator: Any, position: int) -> object:
    kind = type(iterator)
    if kind is _RANGE_ITERATOR:
        _, (items,), taken = iterator.__reduce__()
        return range(items.start + ((taken or 0) - position) * items.step, items.stop, items.step)
    if kind is enumerate or kind is zip:
        if max(_references_to_parts(iterator), default=sys.maxsize) > _UNSHARED:
            return None
        _, parts, *is_strict = iterator.__reduce__()
        counter = [range(parts[1] - position, ENDLESS)] if kind is enumerate else []
        inner = [_sequences(part, position) for part in parts[: 1 if counter else None]]
        is_known = (
            not is_strict
            and all(abs(x.start) < ENDLESS // 2 for x in counter)
            and all(part is not None for part in inner)
        )
        return (zip, *counter, *inner) if is_known else None
    if kind.__name__ not in ("iterator", "tuple_iterator", "list_iterator", "Iterator", "reversed"):
        return None
    for items in gc.get_referents(iterator):
        is_array = type(items) is np.ndarray or is_a(items, Handle)
        if (
            is_array
            or type(items) is list
            or (type(items) is tuple and items and items[0] is not zip)
        ):
            whole = items[::-1] if kind is reversed else items
            return whole if iterator.__length_hint__() == len(items) - position else None
    return None


def sequences_of(holder: list[Any], position: int, other_holders: int) -> Any:
    """Return what the iterator in a list runs over, given how many items have been taken from it.

    The iterator itself is returned if it has more than `other_holders` references beside the list.
    """
    is_known = type(holder[0]).__module__ in ("builtins", "arrayproto.common._native")
    is_private = sys.getrefcount(holder[0]) <= 2 + other_holders
    sequences = _sequences(holder[0], position) if is_known and is_private else None
    return holder[0] if sequences is None else sequences


def is_iterator(sequences: object) -> bool:
    """Tell whether `sequences_of` has returned the iterator itself."""
    return hasattr(type(sequences), "__next__")


def iterator_from(sequences: Any, position: int) -> Iterator[Any]:
    """Return an iterator over the items from a position on."""
    if is_iterator(sequences):
        return sequences  # type: ignore[no-any-return]
    if type(sequences) is tuple and sequences and sequences[0] is zip:
        return zip(*(iterator_from(part, position) for part in sequences[1:]), strict=False)
    if type(sequences) in (range, tuple):
        return iter(sequences[position:])  # type: ignore[no-any-return]
    if type(sequences) is list:  # It may grow or shrink on the way.
        iterator: Any = iter(sequences)
        iterator.__setstate__(position)
        return iterator if position <= len(sequences) else iter(())
    return map(sequences.__getitem__, range(position, len(sequences)))
