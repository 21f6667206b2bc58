"""Replacing arrays wherever they are nested, while each mutable container stays the same object."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from arrayproto.core.fallback import SCALARS

# Something that takes ``holder[key]`` and ``holder[key] = value``, and the keys to look at.
Places = tuple[Any, Iterable[Any]]

LEAVES = SCALARS | {str, bytes, type(None), slice, range}


def places_in_container(value: object) -> list[Places]:
    """Return the places of a list, a deque or a dict, and none for anything else."""
    if isinstance(value, dict):
        return [] if LEAVES.issuperset(map(type, dict.values(value))) else [(value, list(value))]
    if isinstance(value, list | deque) and not LEAVES.issuperset(map(type, value)):
        return [(value, range(len(value)))]
    return []


class Substitution:
    """One pass over some values. Tuples are built again, and all else is changed in place.

    Parameters
    ----------
    convert : callable
        Returns what takes the place of a value, or else that value. It sees each object once.
    places_in : callable
        Returns the places inside a value that has stayed.

    Attributes
    ----------
    done : dict
        By its id, each object met so far, and what has taken its place.
    changed : dict
        By its id, each holder that has been changed, and the keys of those places.
    """

    def __init__(
        self,
        convert: Callable[[Any], object],
        places_in: Callable[[Any], Iterable[Places]] = places_in_container,
    ) -> None:
        self._convert, self._places_in = convert, places_in
        self._waiting: deque[Places] = deque()
        self.done: dict[int, tuple[object, object]] = {}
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
                    old = holder[key]
                except LookupError:
                    continue
                # Converting can take long, and let another thread assign to the place.
                if (new := self._replacement(old)) is not old and holder[key] is old:
                    holder[key] = new
                    self.changed.setdefault(id(holder), (holder, []))[1].append(key)

    def reversed(self) -> dict[int, tuple[object, object]]:
        """Return the `done` with which another pass puts back what this one has replaced."""
        return {id(new): (new, old) for old, new in self.done.values() if new is not old}

    def _replacement(self, value: object) -> object:
        if type(value) in LEAVES:
            return value
        if id(value) not in self.done:
            new = self._rebuilt(value) if isinstance(value, tuple) else self._convert(value)
            if new is value:
                self._waiting.extend(self._places_in(value))
            self.done[id(value)] = value, new
        return self.done[id(value)][1]

    def _rebuilt(self, items: tuple[object, ...]) -> object:
        new = [self._replacement(item) for item in items]
        make = tuple if type(items) is tuple else getattr(items, "_make", None)
        is_same = all(after is before for after, before in zip(new, items, strict=True))
        return items if is_same or make is None else make(new)
