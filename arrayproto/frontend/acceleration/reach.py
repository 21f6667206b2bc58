"""The arrays that a call can get at: among its arguments, in their attributes, and by name."""

import gc
from collections import deque
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from types import FunctionType, MappingProxyType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.core.handle import Handle, Proxy, Slots, view_of
from arrayproto.frontend.acceleration.variables import Fields, Variables, cells_of
from arrayproto.frontend.boundary.callees import needs_ndarrays
from arrayproto.frontend.ownership import is_sole_owner
from arrayproto.frontend.source.functions import is_users
from arrayproto.frontend.substitution import Places, Substitution, places_in_container

# An object may lead to all of a program's data, so the search behind it stops at these.
_MOST_OBJECTS = 1000
_LONGEST_CONTAINER = 128

_RECORDS = "SimpleNamespace", "Namespace", "UserDict", "UserList", "ChainMap"
_HOLD_NO_ARRAY = type, ModuleType, FunctionType, np.ufunc, np.generic, np.dtype, Slots, np.ndarray


@lru_cache(maxsize=1024)
def _slots_of(kind: type) -> list[Any] | None:
    """Return the slots of one of the user's classes or Python's records, and None for any other."""
    if not (is_users(kind) or kind.__name__ in _RECORDS):
        return None
    members = (x for base in kind.__mro__ if "__slots__" in vars(base) for x in vars(base).values())
    return [member for member in members if type(member) is MemberDescriptorType]


def places_in(value: Any) -> list[Places]:
    """Return the places in a container, in one of the user's objects, or in what has both."""
    kind: Any = type(value)
    if kind is MethodType or kind is MappingProxyType:
        return [(inner := gc.get_referents(value), range(len(inner)))]
    if kind is FunctionType:
        return cells_of(value) if is_users(value) else []
    if issubclass(kind, set | frozenset):
        return places_in_container(list(value))
    places = places_in_container(value)
    if not issubclass(kind, _HOLD_NO_ARRAY) and (slots := _slots_of(kind)) is not None:
        places += places_in_container(vars(value)) if kind.__dictoffset__ else []
        places += [(Fields(value), slots)] if slots else []
    return places


class Reach:
    """A survey, which changes nothing, of what some arguments and variables lead to.

    Attributes
    ----------
    given, attributes : dict
        By id, the ndarrays among the arguments and their containers, and those behind an object.
    others : list
        The memory that has a name which cannot be given to a wrapper, such as a global.
    wrapped : dict
        By id, the arrays that are wrapped already, each with the number of the stage that found it.
    objects : list
        Whatever else the arguments lead to, apart from lists and dicts.
    opened : dict
        The containers and objects that it has looked into, in the form of `Substitution.done`.
    has_blind_spot : bool
        Whether there are any that it has not.
    """

    GIVEN, ATTRIBUTES, VARIABLES = range(3)

    def __init__(self, arguments: object) -> None:
        self.given: dict[int, NDArray[Any]] = {}
        self.attributes: dict[int, NDArray[Any]] = {}
        self.others: list[NDArray[Any]] = []
        self.wrapped: dict[int, tuple[object, int]] = {}
        self.objects: list[Any] = []
        self.has_blind_spot = False
        self._sole_owners: set[int] = set()
        self.opened: dict[int, tuple[object, object]] = {}
        self._unopened: dict[int, tuple[Any, int]] = {}
        self._closed_to_wrappers: list[Places] = []

        self._stage = self.GIVEN
        Substitution(self._note, self._open_container)(arguments)
        self._stage = self.ATTRIBUTES
        self._survey([(behind := self.objects.copy(), range(len(behind)))] if self.objects else [])

    def add_variables(self, variables: Variables) -> None:
        """Go on to what a function reaches by name, which may be a second name for an argument."""
        self._stage = self.VARIABLES
        self._survey([*variables.places, *self._closed_to_wrappers])

    def may_have_unseen_name(self, array: NDArray[Any]) -> bool:
        """Tell whether something that the survey could not look into may share an attribute."""
        return self.has_blind_spot and id(array) not in self._sole_owners

    def places_to_lend(self, value: Any, names: set[str] | None) -> list[Places]:
        """Return where wrappers may go inside a value: with `names`, only into those attributes."""
        if id(value) not in self.opened:
            return []
        places = places_in(value)
        if names is None or isinstance(value, list | dict | deque) or not is_users(type(value)):
            return places
        return [(holder, [k for k in keys if _name(k) in names]) for holder, keys in places]

    def places_to_clean(self, value: Any) -> list[Places]:
        """Return where a call may have left wrappers inside a value."""
        if id(value) not in self._unopened:
            return places_in(value)
        if not isinstance(value, list | dict | deque):
            return []
        keys = value if isinstance(value, dict) else range(len(value))
        if (added := len(value) - self._unopened[id(value)][1]) > 0:
            return [(value, list(islice(reversed(keys), added)))]
        items = value.values() if isinstance(value, dict) else value
        has_wrapper = any(issubclass(kind, Slots) for kind in set(map(type, items)))
        return [(value, list(keys))] if has_wrapper else []

    def _survey(self, places: Iterable[Places]) -> None:
        walk = Substitution(self._note, self._open)
        walk.done.update(self.opened)
        walk.go_through(places)

    def _note(self, value: Any) -> object:
        kind = type(value)
        if issubclass(kind, np.ndarray):
            if kind is not np.ndarray or self._stage == self.VARIABLES:
                self.others.append(value)
            elif id(value) not in self.given:
                (self.given if self._stage == self.GIVEN else self.attributes)[id(value)] = value
        elif issubclass(kind, Slots):
            self.wrapped.setdefault(id(value), (value, self._stage))
            self.others += _memory_of(value)
        elif self._stage != self.VARIABLES and kind not in (list, dict):
            self.objects.append(value)
        return value

    def _open_container(self, value: object) -> list[Places]:
        if type(value) not in (list, dict):
            return []
        self.opened[id(value)] = value, value
        return places_in_container(value)

    def _open(self, value: Any) -> list[Places]:
        kind: Any = type(value)
        if kind is FunctionType and self._stage == self.VARIABLES:
            return places_in(value)
        if issubclass(kind, _HOLD_NO_ARRAY) or kind is tuple:
            return []
        is_container = issubclass(kind, list | dict | deque | set | frozenset)
        length = len(value) if is_container else 0
        if length > _LONGEST_CONTAINER or len(self.opened) > _MOST_OBJECTS:
            self._unopened[id(value)], self.has_blind_spot = (value, length), True
            # Its ends show whether the caller keeps wrapped arrays of its own there.
            items = value.values() if isinstance(value, dict) else value
            is_ordered = length and not isinstance(value, set | frozenset)
            for item in (next(iter(items)), next(reversed(items))) if is_ordered else ():
                if isinstance(item, Slots):
                    self._note(item)
            return []
        if not is_container and kind not in (MethodType, MappingProxyType):
            if _slots_of(kind) is None:
                self.has_blind_spot = True
                attributes = getattr(value, "__dict__", {}).values()
                self.others += (memory for item in attributes for memory in _memory_of(item))
                return []
            if self._stage != self.VARIABLES and _is_read_by_a_library(kind):
                self._closed_to_wrappers += places_in(value)
                return []
        self.opened[id(value)], places = (value, value), places_in(value)
        for holder, keys in places:
            self._sole_owners.update(_sole_owners_in(holder, keys))
        return places


# The methods that such a class inherits would find wrapped arrays in its attributes.
_is_read_by_a_library = lru_cache(maxsize=1024)(needs_ndarrays)


def _name(key: Any) -> object:
    return getattr(key, "__name__", key)


def _sole_owners_in(holder: Any, keys: Iterable[Any]) -> Iterable[int]:
    for key in keys:
        try:
            if type(holder[key]) is np.ndarray and is_sole_owner(holder, key):
                yield id(holder[key])
        except LookupError:
            continue


def _memory_of(value: object) -> list[NDArray[Any]]:
    """Return the ndarray that lies where an array's values do, or none for anything else."""
    held = value._held if isinstance(value, Proxy) else value
    if isinstance(held, Handle):
        return [view_of(held)]
    return [held] if isinstance(held, np.ndarray) else []
