"""How NumPy's functions act on tracked arrays: the table, and the ways to add to it."""

import inspect
from collections.abc import Callable
from itertools import starmap
from typing import Any, NamedTuple, TypeVar

from arrayproto.autodiff import tracks
from arrayproto.autodiff.tape import IS_RECORDING, assigned
from arrayproto.autodiff.tracks import as_array, packed, record, track_of, value_of, variable_of
from arrayproto.common import compiled
from arrayproto.core.handle import Duck, Tracer
from arrayproto.core.recording import KEEPS_ARRAYS
from arrayproto.core.registry import Function

_F = TypeVar("_F", bound=Function)

Operation = Callable[..., Duck]  # a function with one array as its result

# By NumPy function, what to call instead when an argument is tracked.
HANDLERS: dict[Function, Function] = {}

# The primitive behind each ufunc's handler. The compiled core calls it for plain operands.
UFUNCS: dict[Function, "Primitive"] = {}
compiled.link(tracked_ufuncs=UFUNCS)


def handles(*functions: Function) -> Callable[[_F], _F]:
    """Return a decorator that registers a handler. A handler lists only what it supports."""

    def register(handler: _F) -> _F:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def _parameters(function: Function) -> list[str]:
    return list(inspect.signature(function).parameters)


class _Rule(NamedTuple):
    """The derivative for the argument at some position, and the saved values that it takes.

    A node saves a list with a place for each argument, for the result, and for each rule's shape.
    """

    argument: int
    derivative: Function
    sources: tuple[int, ...]


@compiled.mirrored
class Primitive:
    """A function of positional arguments, with a derivative for some of them.

    A derivative returns the gradient of its argument, before any sum over what was broadcast. Its
    parameters say what is saved for it: it takes ``g``, the gradient of the result, and then any of
    the function's own parameters, ``out`` for the result, and ``shape`` for its argument's shape.
    With several results ``g`` and ``out`` are lists, and a result with no gradient has None.

    Parameters
    ----------
    name : str
        What the operation is called in messages.
    forward : callable
        The function, for arrays that are not tracked.
    parameters : str
        The names of its positional parameters, separated by spaces.
    **rules
        The derivatives, by the name of their argument.
    """

    __slots__ = ("_arity", "_forward", "_name", "_pullback", "_rules")

    def __init__(self, name: str, forward: Function, parameters: str, /, **rules: Function) -> None:
        names = parameters.split()
        self._name, self._forward, self._arity = name, forward, len(names)
        self._pullback = self._pull

        def rule_for(number: int, argument: str) -> _Rule:
            places = {name: at for at, name in enumerate([*names, "out"])}
            places["shape"] = len(names) + 1 + number
            sources = tuple(places[name] for name in _parameters(rules[argument])[1:])
            return _Rule(names.index(argument), rules[argument], sources)

        self._rules = tuple(starmap(rule_for, enumerate(rules)))

    @compiled.hook("primitive")
    def __call__(self, *args: object, **options: object) -> Any:
        """Return the result, which is tracked unless `no_grad` is in force."""
        if not IS_RECORDING.get():
            return self._forward(*map(value_of, args), **options)
        with assigned(KEEPS_ARRAYS, True):
            out = self._forward(*map(value_of, args), **options)
        return self._record(args, out)

    def _record(self, args: tuple[object, ...], out: object) -> Any:
        is_single = not isinstance(out, tuple)
        results = [as_array(each, args) for each in (out if isinstance(out, tuple) else [out])]
        inputs = [args[rule.argument] for rule in self._rules]

        def saved_at(place: int) -> object:
            if place < self._arity:
                return packed(args[place])
            if place > self._arity:
                return value_of(inputs[place - self._arity - 1]).shape
            outs = [packed(result, position) for position, result in enumerate(results)]
            return outs[0] if is_single else outs

        def save() -> object:
            rules = (rule for rule, x in zip(self._rules, inputs, strict=True) if variable_of(x))
            needed = {place for rule in rules for place in rule.sources}
            places = range(self._arity + 1 + len(inputs))
            return [saved_at(place) if place in needed else None for place in places]

        seen = record(self._name, self._pullback, inputs, results, save)
        return seen[0] if is_single else getattr(out, "_make", tuple)(seen)

    def _pull(self, gradients: list[Any], saved: list[Any], wanted: list[bool]) -> list[object]:
        g = [each and each.value for each in gradients] if gradients[1:] else gradients[0].value
        return [
            self._apply(derivative, g, *(saved[at] for at in sources)) if is_wanted else None
            for (_, derivative, sources), is_wanted in zip(self._rules, wanted, strict=True)
        ]

    def _apply(self, derivative: Function, g: object, *values: object) -> object:
        return derivative(g, *values)


def primitive(**derivatives: Function) -> Callable[[Function], Function]:
    """Return a decorator that makes a function a `Primitive`, given derivatives by argument."""
    return lambda f: Primitive(f.__name__.strip("_"), f, " ".join(_parameters(f)), **derivatives)


def viewed(array: Any, view: tracks.ViewRule, value: Duck | None = None) -> Any:
    """Return a view of a tracked array, whose `value` may be at hand already."""
    is_tracked = isinstance(array, Tracer)
    if not (is_tracked and IS_RECORDING.get()):
        return view.make(array.detach() if is_tracked else array)
    track = track_of(array).current()
    if track.is_scalar:  # a NumPy scalar has no memory to share
        track, value = tracks.Track(track.value.copy(), track.variable), None
    return Tracer.of(track.viewed(view, view.make(track.value) if value is None else value))
