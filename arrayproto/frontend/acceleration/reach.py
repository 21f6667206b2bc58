"""The arrays that a call can get at: among its arguments, in their attributes, and by name."""

import gc
from collections import deque
from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache
from itertools import islice
from types import FunctionType, MappingProxyType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common.objects import attributes_of, is_a
from arrayproto.core.handle import Handle, Proxy, Slots, view_of
from arrayproto.frontend.acceleration.variables import Fields, Variables, cells_of
from arrayproto.frontend.boundary.callees import needs_ndarrays
from arrayproto.frontend.ownership import is_sole_owner
from arrayproto.frontend.source.functions import is_users
from arrayproto.frontend.substitution import (
    Places,
    Replacements,
    Substitution,
    item_in,
    places_in_container,
)

# An object may lead to all of a program's data, so the search behind it stops at these.
_MOST_OBJECTS = 1000
_LONGEST_CONTAINER = 128

_RECORDS = "SimpleNamespace", "Namespace", "UserDict", "UserList", "ChainMap"
_HOLD_NO_ARRAY = type, ModuleType, FunctionType, np.ufunc, np.generic, np.dtype, Slots, np.ndarray


class Stage(Enum):
    """How a survey has come to an array."""

    GIVEN = auto()  # among the arguments, or in their lists, tuples and dicts
    ATTRIBUTES = auto()  # through an object among those
    VARIABLES = auto()  # by name


@lru_cache(maxsize=1024)
def _is_open(kind: type) -> bool:
    """Tell whether a class is one of the user's, or one of Python's records."""
    return is_users(kind) or kind.__name__ in _RECORDS


@lru_cache(maxsize=1024)
def slots_of(kind: type) -> list[Any]:
    """Return the descriptors of a class's slots."""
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
    if not issubclass(kind, _HOLD_NO_ARRAY) and _is_open(kind):
        places += places_in_container(attributes_of(value))
        places += [(Fields(value), slots_of(kind))] if slots_of(kind) else []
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
        By id, the arrays that are wrapped already, each with the stage that found it.
    objects : list
        Whatever else the arguments lead to, apart from lists and dicts.
    opened : dict
        The containers and objects that it has looked into, each as its own replacement.
    has_blind_spot : bool
        Whether there are any that it has not.
    """

    def __init__(self, arguments: object) -> None:
        self.given: dict[int, NDArray[Any]] = {}
        self.attributes: dict[int, NDArray[Any]] = {}
        self.others: list[NDArray[Any]] = []
        self.wrapped: dict[int, tuple[object, Stage]] = {}
        self.objects: list[Any] = []
        self.has_blind_spot = False
        self._sole_owners: set[int] = set()
        self.opened: Replacements = {}
        self._unopened: dict[int, tuple[Any, int]] = {}
        self._closed_to_wrappers: list[Places] = []

        self._stage = Stage.GIVEN
        Substitution(self._note, self._open_container)(arguments)
        self._given_containers, self._stage = set(self.opened), Stage.ATTRIBUTES
        self._survey([(behind := self.objects.copy(), range(len(behind)))] if self.objects else [])
        self._lendable = set(self.opened)

    def add_variables(self, variables: Variables) -> None:
        """Go on to what a function reaches by name, which may be a second name for an argument."""
        self._stage = Stage.VARIABLES
        self._survey([*variables.places, *self._closed_to_wrappers])

    def leave_objects_alone(self) -> None:
        """Borrow no attribute."""
        self.others += self.attributes.values()
        self.attributes.clear()
        self._lendable = self._given_containers

    def may_have_second_name(self, array: NDArray[Any]) -> bool:
        """Tell whether an array's memory can be reached by a name that gets no wrapper."""
        # The caller has promised not to touch an argument, but knows of no such rule for the rest.
        may_be_hidden = id(array) in self.attributes and id(array) not in self._sole_owners
        if may_be_hidden and self.has_blind_spot:
            return True
        return any(np.may_share_memory(array, other) for other in self.others)

    def places_to_lend(self, value: Any, names: set[str] | None) -> list[Places]:
        """Return where wrappers may go inside a value: with `names`, only into those attributes."""
        if id(value) not in self._lendable:
            return []
        places = places_in(value)
        if names is None or is_a(value, list | dict | deque) or not is_users(type(value)):
            return places
        return [(holder, [k for k in keys if _name(k) in names]) for holder, keys in places]

    def places_to_clean(self, value: Any) -> list[Places]:
        """Return where a call is likely to leave wrappers. In a long container, that is the end."""
        if id(value) not in self._unopened:
            return places_in(value)
        if not is_a(value, list | dict | deque):
            return []
        keys = value if is_a(value, dict) else range(len(value))
        added = len(value) - self._unopened[id(value)][1]
        return [(value, list(islice(reversed(keys), max(added, 1))))]

    def _survey(self, places: Iterable[Places]) -> None:
        Substitution(self._note, self._open, self.opened).go_through(places)

    def _note(self, value: Any) -> object:
        kind = type(value)
        if kind is memoryview:
            self.others += [value.obj] * is_a(value.obj, np.ndarray)
        elif issubclass(kind, np.ndarray):
            if kind is not np.ndarray or self._stage is Stage.VARIABLES:
                self.others.append(value)
            elif id(value) not in self.given:
                (self.given if self._stage is Stage.GIVEN else self.attributes)[id(value)] = value
        elif issubclass(kind, Slots):
            self.wrapped.setdefault(id(value), (value, self._stage))
            self.others += _memory_of(value)
        elif self._stage is not Stage.VARIABLES and kind not in (list, dict):
            self.objects.append(value)
        return value

    def _open_container(self, value: object) -> list[Places]:
        if type(value) not in (list, dict):
            return []
        self.opened[id(value)] = value, value
        return places_in_container(value)

    def _open(self, value: Any) -> list[Places]:
        kind: Any = type(value)
        if kind is FunctionType and self._stage is Stage.VARIABLES:
            return places_in(value)
        if issubclass(kind, _HOLD_NO_ARRAY):
            return []
        is_container = issubclass(kind, list | dict | deque | set | frozenset)
        length = len(value) if is_container else 0
        if length > _LONGEST_CONTAINER or len(self.opened) > _MOST_OBJECTS:
            self._unopened[id(value)], self.has_blind_spot = (value, length), True
            # Its ends show whether the caller keeps wrapped arrays of its own there.
            items = value.values() if is_a(value, dict) else value
            is_ordered = length and not is_a(value, set | frozenset)
            for item in (next(iter(items)), next(reversed(items))) if is_ordered else ():
                if is_a(item, Slots):
                    self._note(item)
            return []
        if not is_container and kind not in (MethodType, MappingProxyType):
            if not _is_open(kind):
                self.has_blind_spot = True
                attributes = attributes_of(value).values()
                self.others += (memory for item in attributes for memory in _memory_of(item))
                return []
            if self._stage is not Stage.VARIABLES and _is_read_by_a_library(kind):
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
            if type(item_in(holder, key)) is np.ndarray and is_sole_owner(holder, key):
                yield id(item_in(holder, key))
        except LookupError:
            continue


def _memory_of(value: object) -> list[NDArray[Any]]:
    """Return the ndarray that lies where an array's values do, or none for anything else."""
    held = value._held if is_a(value, Proxy) else value
    if is_a(held, Handle):
        return [view_of(held)]
    return [held] if is_a(held, np.ndarray) else []
