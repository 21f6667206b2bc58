"""The reads and writes of variables in one node, given the types that they have before it."""

from collections.abc import Iterator
from typing import NamedTuple

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops.compiler import choices, views
from arrayproto.frontend.loops.compiler import values as v
from arrayproto.frontend.loops.compiler import variables as places
from arrayproto.frontend.loops.compiler.values import Either, Items, Value
from arrayproto.frontend.loops.compiler.variables import GLOBALS, Place, Variable, Variables
from arrayproto.frontend.loops.compiler.writer import Writer
from arrayproto.frontend.loops.graph import Scope
from arrayproto.frontend.loops.types import NONE, Absent, Instance, Type

Types = frozenset[Type]
Environment = dict[Variable, Types]

INITIAL: Types = frozenset([Absent.INITIAL])


class UnboundError(Exception):
    """A node reads a variable that has no value yet, so nothing can follow it."""


class UnknownError(UnsupportedError):
    """A node reads a variable that holds nothing which compiled code can use."""


class TagStore(NamedTuple):
    """A store of a variable's tag, which is left out if it already has only that type."""

    variable: Variable
    kind: Type


def resolved(variable: Variable, kinds: Types) -> Types:
    """Return some types with the one from the way in for `INITIAL`."""
    return kinds - INITIAL | {variable.seed or Absent.OTHER} if Absent.INITIAL in kinds else kinds


def shown(name: str) -> str:
    """Return how a message names a variable."""
    return "an earlier result" if name.startswith(".") else f"`{name}`"


class Access:
    """Writes the loads and stores of variables for one node.

    Attributes
    ----------
    reads, writes : dict
        The types of the variables that it has read, and has assigned.
    """

    def __init__(self, w: Writer, variables: Variables, environment: Environment) -> None:
        self._w, self._variables, self._environment = w, variables, environment
        self.reads: Environment = {}
        self.writes: Environment = {}

    def named(self, scope: Scope, name: str) -> Variable:
        """Return the variable that a name stands for."""
        find = self._variables.find
        if name in scope.cells:
            return find(name, Place.IN_CELL, GLOBALS, scope.cells[name])
        if scope.call is None:
            return find(name, Place.IN_NAMESPACE, GLOBALS, name)
        function = self.instance(self.named(scope, scope.function))
        if name in scope.code.co_freevars:
            getter = places.closure_getter(scope.code.co_freevars.index(name))
            return find(name, Place.DERIVED_FROM, function, getter)
        return find(name, Place.IN_NAMESPACE, self._namespace_of(function), name)

    def attribute(self, owner: Instance, name: str) -> Variable:
        """Return the variable for an object's attribute."""
        found, find = self._variables.object_of(owner), self._variables.find
        if places.is_module(found):
            if name not in vars(found):
                raise UnsupportedError(f"a module has no `{name}` yet")
            return find(name, Place.IN_NAMESPACE, self._namespace_of(owner), name)
        if type(found) is type:
            return self.derived(name, owner, places.class_attribute_getter(name))
        return find(name, Place.IN_ATTRIBUTE, owner, name)

    def derived(self, name: str, owner: Instance, getter: object) -> Variable:
        """Return the variable for what a function finds in an object."""
        return self._variables.find(name, Place.DERIVED_FROM, owner, getter)

    def of_function(self, function: Instance, name: str) -> Value:
        """Read one of a function's own attributes."""
        return self.read(self._variables.find(name, Place.OF_FUNCTION, function, name))

    def _namespace_of(self, owner: Instance) -> Instance:
        return self.instance(self._variables.find("globals", Place.NAMESPACE_OF, owner, None))

    def instance(self, variable: Variable) -> Instance:
        """Read a variable that has to hold one object."""
        if not isinstance(value := self.read(variable), Instance):
            raise UnsupportedError(f"{shown(variable.name)} is not always the same object")
        return value

    def _words(self, variable: Variable, kind: Type) -> Iterator[tuple[int, str]]:
        position = variable.starts[kind]
        for word_type in v.layout_of(kind):
            yield position, word_type
            position += v.words_in(word_type)

    def read(self, variable: Variable) -> Value:
        """Return a variable's value."""
        w = self._w
        kinds = self.reads[variable] = self._environment.get(variable, INITIAL)
        if Absent.INITIAL in kinds and variable.seed is None:
            variable.seed = self._variables.present_type(variable)
            self._variables.admit(variable, variable.seed)
        kinds = resolved(variable, kinds)
        if kinds == {Absent.UNBOUND}:
            raise UnboundError
        cases = {}
        for kind in (kind for kind in variable.starts if kind in kinds - {Absent.UNBOUND}):
            words = (w.read_word(variable, *word) for word in self._words(variable, kind))
            cases[variable.tag_of(kind)] = v.value_from(kind, words, iter(variable.models[kind]))
        if not cases:
            raise UnknownError(
                f"{shown(variable.name)} is no 64-bit number, or array in main memory"
            )
        if len(kinds) == 1:
            return cases.popitem()[1]
        tag = w.read_word(variable, variable.tag_at, "i64")
        absent = (variable.tag_of(kind) for kind in (Absent.OTHER, Absent.UNBOUND) if kind in kinds)
        w.require(*(w.test("ne", tag, other) for other in absent))
        return Either(tag, cases) if len(cases) > 1 else cases.popitem()[1]

    def prepare(self, variable: Variable, value: Value) -> None:
        """Raise an error if a variable cannot take a value, before anything has been written."""
        if variable.place is Place.DERIVED_FROM:
            raise UnsupportedError(f"{shown(variable.name)} belongs to a class")
        self._variables.fetch(variable, to_assign=True)
        for case in value.cases.values() if isinstance(value, Either) else [value]:
            if _has_temporary(case):
                raise UnsupportedError(f"{shown(variable.name)} is a list or an iterator")
            self._variables.admit(variable, v.type_of_value(case), v.arrays_in(case))

    def write(self, variable: Variable, value: Value) -> None:
        """Assign a value that has no work left to do."""
        w = self._w
        self.prepare(variable, value)
        cases = list(value.cases.values()) if isinstance(value, Either) else [value]
        self.writes[variable] = frozenset(map(v.type_of_value, cases))
        variable.is_assigned = True

        def store(case: Value) -> Value:
            kind, case = v.type_of_value(case), views.identified(w, case)
            for (position, _), word in zip(
                self._words(variable, kind), v.words_of(case), strict=True
            ):
                w.write_word(variable, position, *word)
            w.defer(TagStore(variable, kind))
            variable.sources.update(*(array.origins for array in v.arrays_in(case)))
            return NONE

        choices.for_each(w, store, [value])
        w.has_effect = True

    def unbind(self, variable: Variable) -> None:
        """Leave a local variable with no value."""
        self._variables.admit(variable, Absent.UNBOUND)
        self.writes[variable], variable.is_assigned = frozenset([Absent.UNBOUND]), True
        self._w.defer(TagStore(variable, Absent.UNBOUND))


def _has_temporary(value: Value) -> bool:
    return isinstance(value, Items) and (
        value.kind not in (tuple, slice) or any(map(_has_temporary, value.items))
    )
