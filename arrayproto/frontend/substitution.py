"""Replacing arrays wherever they are nested, while each mutable container stays the same object."""

from collections import deque
from collections.abc import Callable, Iterable
from operator import is_
from typing import Any

from arrayproto.common.objects import attributes_of, is_a
from arrayproto.core.fallback import SCALARS

# Something that takes ``holder[key]`` and ``holder[key] = value``, and the keys to look at.
Places = tuple[Any, Iterable[Any]]

# By its id, an object and what takes its place.
Replacements = dict[int, tuple[object, object]]

_EMPTY = object()
_DEEPEST_TUPLE = 32  # A linked list of them could exhaust the stack.

LEAVES = SCALARS | {str, bytes, type(None), slice, range}


def places_in_container(value: object) -> list[Places]:
    """Return the places of a list, a deque or a dict, and none for anything else."""
    if is_a(value, dict):
        return [] if LEAVES.issuperset(map(type, dict.values(value))) else [(value, list(value))]
    if is_a(value, list | deque) and not LEAVES.issuperset(map(type, value)):
        return [(value, range(len(value)))]
    return []


def item_in(holder: Any, key: object) -> object:
    """Return what a place holds, or raise LookupError. A container's subclass has no say in it."""
    if not is_a(holder, dict):
        return list.__getitem__(holder, key) if is_a(holder, list) else holder[key]  # type: ignore[call-overload]
    if (item := dict.get(holder, key, _EMPTY)) is _EMPTY:
        raise KeyError(key)
    return item


def _put(holder: Any, key: object, item: object) -> None:
    kind: Any = dict if is_a(holder, dict) else list if is_a(holder, list) else type(holder)
    kind.__setitem__(holder, key, item)


class Substitution:
    """One pass over some values. Tuples are built again, and all else is changed in place.

    Parameters
    ----------
    convert : callable, optional
        Returns what takes the place of a value, or else that value. It sees each object once.
    places_in : callable
        Returns the places inside a value that has stayed.
    known : dict, optional
        Replacements that are decided already. The pass does not look into those objects.

    Attributes
    ----------
    done : dict
        The replacement of each object met so far.
    changed : dict
        By its id, each holder that has been changed, and the keys of those places.
    """

    def __init__(
        self,
        convert: Callable[[Any], object] | None = None,
        places_in: Callable[[Any], Iterable[Places]] = places_in_container,
        known: Replacements | None = None,
    ) -> None:
        self._convert, self._places_in = convert, places_in
        self._waiting: deque[Places] = deque()
        self._depth = 0
        self.done: Replacements = dict(known or ())
        self.changed: dict[int, tuple[Any, list[Any]]] = {}

    def __call__(self, value: object) -> Any:
        """Return what takes the place of a value, after going through all that it holds."""
        result = self._replacement(value)
        self.go_through(())
        return result

    def go_through(self, places: Iterable[Places]) -> None:
        """Replace what is in some places, and in all that those hold."""
        self._waiting.extend(places)
        while self._waiting:
            holder, keys = self._waiting.popleft()
            for key in keys:
                try:
                    old = item_in(holder, key)
                except LookupError:
                    continue
                # Converting can take long, and let another thread assign to the place.
                if (new := self._replacement(old)) is not old and item_in(holder, key) is old:
                    _put(holder, key, new)
                    self.changed.setdefault(id(holder), (holder, []))[1].append(key)

    def reversed(self) -> Replacements:
        """Return the replacements that undo this pass."""
        return {id(new): (new, old) for old, new in self.done.values() if new is not old}

    def _replacement(self, value: object) -> object:
        if type(value) in LEAVES:
            return value
        if id(value) not in self.done:
            if is_a(value, tuple):
                new = self._rebuilt(value)
            else:
                new = value if self._convert is None else self._convert(value)
            if new is value and type(value) is not tuple:
                self._waiting.extend(self._places_in(value))
            self.done[id(value)] = value, new
        return self.done[id(value)][1]

    def _rebuilt(self, items: tuple[object, ...]) -> object:
        if self._depth >= _DEEPEST_TUPLE:
            return items
        old, kind = list(tuple.__iter__(items)), type(items)
        self._depth += 1
        new = list(map(self._replacement, old))
        self._depth -= 1
        if all(map(is_, new, old)):
            return items
        try:
            rebuilt = tuple.__new__(kind, new)
        except TypeError:  # An extension's tuple cannot be made this way.
            return items
        attributes_of(rebuilt).update(attributes_of(items))
        return rebuilt
