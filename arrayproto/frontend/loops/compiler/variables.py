"""The variables of a nest: where the interpreter keeps each, and its words in the frame.

A variable has a tag, and words of its own for each type that it can have. Code works on local
copies of those, and also stores each new value in the frame. So it can stop anywhere with nothing
to save.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from arrayproto.common import compiled
from arrayproto.common.errors import UnsupportedError
from arrayproto.common.objects import is_a
from arrayproto.core.handle import Slots
from arrayproto.frontend.loops import types
from arrayproto.frontend.loops.compiler import library
from arrayproto.frontend.loops.compiler import values as v
from arrayproto.frontend.loops.compiler.values import Step, View
from arrayproto.frontend.loops.types import Absent, Instance, Type

_MOST_OBJECTS, _MOST_TYPES = 64, 12

GLOBALS = Instance(0)


class Place(IntEnum):
    """How a variable's value is found from its parent object and its key."""

    IN_CELL = 0
    IN_NAMESPACE = 1
    IN_ATTRIBUTE = 2
    NAMESPACE_OF = 3
    OF_FUNCTION = 4  # The key names its code or its defaults.
    DERIVED_FROM = 5  # The key is a function, which returns NotImplemented if there is no value.


class Variable:
    """A local or global variable, an attribute, or something that code must check.

    Attributes
    ----------
    object_number : int
        The number by which the code knows the object that this holds on the way in, or 0 for none.
    starts : dict
        Where its words start, for each of its types. Their tags count from one in that order.
    models : dict
        For each type, the arrays in such a value, for their guesses.
    seed : Type or None
        Its type on the way in, if any code reads that value.
    sources : set
        The variables that it may be a view of.
    """

    def __init__(self, name: str, place: Place, parent: int, key: Any, tag_at: int) -> None:
        self.name, self.place, self.parent, self.key, self.tag_at = name, place, parent, key, tag_at
        self.object_number, self.is_assigned = 0, False
        self.starts: dict[Type, int] = {}
        self.models: dict[Type, list[View]] = {}
        self.seed: Type | None = None
        self.sources: set[Variable] = set()

    def tag_of(self, kind: Type) -> int:
        """Return the tag for a type, which is zero for any that code never reads."""
        return list(self.starts).index(kind) + 1 if kind in self.starts else 0


def _steps_of(array: Any) -> tuple[Step, ...]:
    known = {array.itemsize: Step.NEXT, -array.itemsize: Step.PREVIOUS, 0: Step.SAME}
    strides = (
        0 if n == 1 and array.ndim > 1 else s
        for n, s in zip(array.shape, array.strides, strict=True)
    )
    steps = tuple(known.get(stride, Step.OTHER) for stride in strides)
    return steps if array.size else v.steps_in_c_order(array.ndim)


def _models(kind: Type, value: Any) -> list[View]:
    """Return a model for each array in a type, from a value if that has the type."""
    if isinstance(kind, types.SequenceType):
        fits = type(value) is tuple and len(value) == len(kind.items)
        items = zip(kind.items, value if fits else kind.items, strict=True)
        return [model for item, part in items for model in _models(item, part)]
    if not isinstance(kind, types.ArrayType):
        return []
    fits = types.type_of(value) == kind
    steps = _steps_of(types.ndarray_of(value)) if fits else v.steps_in_c_order(kind.ndim)
    return [View(kind.kind, 0, "", (), (), steps)]


class Variables:
    """All the variables of a nest, found with the help of their present values."""

    def __init__(self, cells: list[Any], namespace: dict[str, Any]) -> None:
        self._cells, self._objects = cells, list[Any]([namespace])
        self.all: dict[tuple[Place, int, Any], Variable] = {}
        self.frame_words = 0

    def find(self, name: str, place: Place, parent: Instance, key: Any) -> Variable:
        """Return the variable at a place."""
        identity = place, parent.number, key
        if identity not in self.all:
            self.all[identity] = Variable(name, *identity, self._take_words(1))
        return self.all[identity]

    def _take_words(self, count: int) -> int:
        self.frame_words += count
        return self.frame_words - count

    def forget_values(self) -> None:
        """Let go of the user's objects."""
        self._cells, self._objects = [], []

    def object_of(self, instance: Instance) -> Any:
        """Return the object that has a number now."""
        return self._objects[instance.number]

    def fetch(self, variable: Variable, to_assign: bool = False) -> tuple[Any, ...]:
        """Return a variable's present value in a tuple, which is empty if it is unbound."""
        parent = self._cells if variable.place is Place.IN_CELL else self._objects[variable.parent]
        found = compiled.native.fetch_variable(variable.place, parent, variable.key, to_assign)
        if found is None:
            raise UnsupportedError(f"`{variable.name}` is not a plain attribute")
        return found

    def present_type(self, variable: Variable) -> Type:
        """Return the type of a variable's present value."""
        found = self.fetch(variable)
        if not found:
            return Absent.UNBOUND
        (value,) = found
        kind = types.type_of(value)
        if kind is not Absent.OTHER or type(value) in (int, tuple, range, slice):
            return kind
        if type(value) is CodeType or library.is_compiled(value):
            return types.constant(value)
        if is_a(value, np.ndarray | np.generic | Slots):
            return kind
        numbers = [number for number, other in enumerate(self._objects) if other is value]
        if not numbers and len(self._objects) < _MOST_OBJECTS:
            variable.object_number = len(self._objects)
            self._objects.append(value)
            return Instance(variable.object_number)
        return Instance(numbers[0]) if numbers else kind

    def admit(self, variable: Variable, kind: Type, models: list[View] | None = None) -> None:
        """Give a variable words for a type, if it has none yet."""
        if kind in variable.starts or kind is Absent.OTHER:
            return
        if len(variable.starts) == _MOST_TYPES:
            raise UnsupportedError(f"`{variable.name}` has too many types")
        if models is None:
            models = _models(kind, next(iter(self.fetch(variable)), None))
        variable.starts[kind] = self._take_words(sum(map(v.words_in, v.layout_of(kind))))
        variable.models[kind] = [model._replace(origins=frozenset([variable])) for model in models]


# These find what is `DERIVED_FROM` an object. None of them runs any of the user's code.


@cache
def closure_getter(position: int) -> Callable[[Any], object]:
    """Return what gives the value in one cell of a function's closure."""

    def get(function: Any) -> object:
        cells = (function.__closure__ or ()) if type(function) is FunctionType else ()
        try:
            return cells[position].cell_contents
        except (IndexError, ValueError):
            return NotImplemented

    return get


def _inherited(kind: type, name: str) -> object:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), NotImplemented)


@cache
def method_getter(name: str) -> Callable[[Any], object]:
    """Return what gives the function behind an object's method."""

    def get(owner: Any) -> object:
        kind = type(owner)
        is_plain = kind.__getattribute__ is object.__getattribute__  # type: ignore[comparison-overlap]
        is_hidden = is_plain and kind.__dictoffset__ and name in vars(owner)
        return _inherited(kind, name) if is_plain and not is_hidden else NotImplemented

    return get


@cache
def class_attribute_getter(name: str) -> Callable[[Any], object]:
    """Return what gives a plain value or a static method from a class."""

    def get(kind: Any) -> object:
        found = _inherited(kind, name) if type(kind) is type else NotImplemented
        if type(found) is staticmethod:
            return found.__func__
        return NotImplemented if hasattr(type(found), "__get__") else found

    return get


def is_module(value: object) -> bool:
    """Tell whether an object's attributes are the globals of a module."""
    return type(value) is ModuleType
