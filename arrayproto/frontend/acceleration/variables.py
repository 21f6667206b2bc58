"""The globals and closure cells that a function can reach, also through the user's other code."""

import dis
from collections.abc import Iterable
from functools import lru_cache
from operator import is_
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from arrayproto.common.objects import is_a
from arrayproto.frontend.source.compiling import all_in
from arrayproto.frontend.source.functions import functions_in, is_users
from arrayproto.frontend.substitution import Places

_MOST_REMEMBERED = 64
# An object is made already, and from Python 3.14 a class keeps its annotations as a function.
_NOT_CALLED = frozenset(["__init__", "__annotate__", "__annotate_func__"])
_STORES = frozenset([dis.opmap["STORE_ATTR"], dis.opmap["STORE_GLOBAL"]])


class Fields:
    """An object's slots, or a cell, as something that is indexed by their descriptors."""

    def __init__(self, owner: object) -> None:
        self._owner = owner

    def __getitem__(self, descriptor: Any) -> object:
        try:
            return descriptor.__get__(self._owner)
        except (AttributeError, ValueError):
            raise KeyError(descriptor) from None

    def __setitem__(self, descriptor: Any, value: object) -> None:
        descriptor.__set__(self._owner, value)


class ClassAttributes:
    """A class's own attributes, as something that is indexed by their names."""

    def __init__(self, kind: type) -> None:
        self._kind = kind

    def __getitem__(self, name: str) -> object:
        return vars(self._kind)[name]

    def __setitem__(self, name: str, value: object) -> None:
        type.__setattr__(self._kind, name, value)


class Variables(NamedTuple):
    """What some code uses.

    Attributes
    ----------
    places : list
        The variables that it reads or assigns, apart from functions, classes and modules.
    callees, callee_places : list
        Those others, and where they were found.
    names : set
        All the names in it. An attribute that it assigns is there once more, followed by "=".
    """

    places: list[Places]
    callees: list[object]
    callee_places: list[Places]
    names: set[str]

    def are_current(self) -> bool:
        """Tell whether the code would still call the same functions."""
        found = _values_in(self.callee_places)
        return len(found) <= len(self.callees) and all(map(is_, found, self.callees))

    def values(self) -> list[object]:
        """Return what the places hold now."""
        return _values_in(self.places)


@lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """Return the `Variables.names` of some code, and the globals that it assigns."""
    parts = list(all_in(code))
    storing = (part for part in parts if not _STORES.isdisjoint(part.co_code[::2]))
    stores = [x for part in storing for x in dis.get_instructions(part) if x.opcode in _STORES]
    names = [name for part in parts for name in part.co_names]
    names += (f"{store.argval}=" for store in stores if store.opname == "STORE_ATTR")
    return frozenset(names), frozenset(x.argval for x in stores if x.opname == "STORE_GLOBAL")


def cells_of(function: FunctionType) -> list[Places]:
    """Return the places of the variables that a function has captured."""
    return [(Fields(cell), [CellType.cell_contents]) for cell in function.__closure__ or ()]


class VariablesFinder:
    """Finds the variables of one function, given the objects among its arguments."""

    def __init__(self, function: object) -> None:
        self._function = function
        self._by_classes: dict[frozenset[type], Variables] = {}

    def __call__(self, objects: list[object], must_be_current: bool = True) -> Variables:
        """Return them. They are remembered, unless a callback brings variables of its own."""
        if not (objects or must_be_current) and frozenset() in self._by_classes:
            return self._by_classes[frozenset()]
        classes = frozenset(each if is_a(each, type) else type(each) for each in objects)
        if callbacks := [each for each in objects if callable(each) and any(functions_in(each))]:
            return _variables_of([self._function, *callbacks], classes)
        variables = self._by_classes.get(classes)
        if variables is None or (must_be_current and not variables.are_current()):
            if len(self._by_classes) >= _MOST_REMEMBERED:
                self._by_classes.clear()
            variables = self._by_classes[classes] = _variables_of([self._function], classes)
        return variables


def _variables_of(callables: Iterable[object], classes: Iterable[type]) -> Variables:
    """Follow some functions, those that they name, and the methods of `classes` that they name."""
    functions = dict.fromkeys(found for each in callables for found in functions_in(each))
    waiting, variables = list(functions), Variables([], [], [], set())
    for function in waiting:
        names, assigned = _names_in(function.__code__)
        used = (names & function.__globals__.keys()) | assigned
        variables.names.update(names)
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        places: list[Places] = [(function.__globals__, used), (defaults, range(len(defaults)))]
        places += cells_of(function)
        places += [
            (vars(owner), names & vars(owner).keys())
            for owner in _values_in(places)
            if _is_namespace(owner)
        ]
        for kind in (*classes, *(value for value in _values_in(places) if is_a(value, type))):
            for base in filter(is_users, kind.__mro__):
                named = [
                    k
                    for k, member in vars(base).items()
                    if k in names or _may_run(k, member, names)
                ]
                places.append((ClassAttributes(base), named))
        for value in _values_in(places):
            waiting += (found for found in functions_in(value) if found not in functions)
            functions.update(dict.fromkeys(waiting))
        for holder, keys in places:
            kept = [key for key in keys if _may_hold_data(holder, key, function)]
            variables.places.extend([(holder, kept)] * bool(kept))
            variables.callee_places.append((holder, [key for key in keys if key not in kept]))
    variables.callees.extend([*_values_in(variables.callee_places), *classes])
    return variables


def _may_run(name: str, member: object, names: frozenset[str]) -> bool:
    """Tell whether code with some names may call a method that it does not name."""
    is_unnamed = name.startswith("__") or "getattr" in names
    return is_unnamed and name not in _NOT_CALLED and is_a(member, FunctionType)


def _is_namespace(value: object) -> bool:
    return type(value) is ModuleType and is_users(value)


def _values_in(places: Iterable[Places]) -> list[Any]:
    values = []
    for holder, keys in places:
        for key in keys:
            try:
                values.append(holder[key])
            except KeyError:
                continue
    return values


def _may_hold_data(holder: Any, key: Any, function: FunctionType) -> bool:
    for value in _values_in([(holder, [key])]):
        is_object = type(value).__module__ != "builtins" and is_users(type(value))
        is_code = callable(value) or is_a(value, ModuleType) or hasattr(type(value), "__get__")
        return is_object or not is_code
    return holder is function.__globals__ or is_a(holder, Fields)  # It is yet to be assigned.
