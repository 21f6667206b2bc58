"""How NumPy's functions act on tracked arrays: the table, and the ways to add to it."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from arrayproto.autodiff import tracks
from arrayproto.autodiff.tape import IS_RECORDING
from arrayproto.autodiff.tracks import as_array, packed, record, track_of, value_of, variable_of
from arrayproto.core.handle import Duck, Tracer
from arrayproto.core.recording import KEEPS_ARRAYS
from arrayproto.core.registry import Function

_F = TypeVar("_F", bound=Function)

Operation = Callable[..., Duck]  # a function with one array as its result

# By NumPy function, what to call instead when an argument is tracked.
HANDLERS: dict[Function, Function] = {}


def handles(*functions: Function) -> Callable[[_F], _F]:
    """Return a decorator that registers a handler. A handler lists only what it supports."""

    def register(handler: _F) -> _F:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def _parameters(function: Function) -> list[str]:
    return list(inspect.signature(function).parameters)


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

    def __init__(self, name: str, forward: Function, parameters: str, /, **rules: Function) -> None:
        self._name, self._forward, self._parameters = name, forward, parameters.split()
        self._rules = [
            (self._parameters.index(argument), derivative, _parameters(derivative)[1:])
            for argument, derivative in rules.items()
        ]

    def __call__(self, *args: object, **options: object) -> Any:
        """Return the result, which is tracked unless `no_grad` is in force."""
        if not IS_RECORDING.get():
            return self._forward(*map(value_of, args), **options)
        token = KEEPS_ARRAYS.set(True)
        try:
            out = self._forward(*map(value_of, args), **options)
        finally:
            KEEPS_ARRAYS.reset(token)
        is_single = not isinstance(out, tuple)
        results = [as_array(each, args) for each in ([out] if is_single else out)]
        inputs = [args[position] for position, _, _ in self._rules]

        def save() -> object:
            rules = (rule for rule, x in zip(self._rules, inputs, strict=True) if variable_of(x))
            needed = {name for _, _, names in rules for name in names}
            named = zip(self._parameters, args, strict=True)
            saved = {name: packed(arg) for name, arg in named if name in needed}
            if "out" in needed:
                outs = [packed(result, position) for position, result in enumerate(results)]
                saved["out"] = outs[0] if is_single else outs
            return saved, [getattr(x, "shape", ()) for x in inputs] if "shape" in needed else None

        seen = record(self._name, self._pull, inputs, results, save)
        return seen[0] if is_single else getattr(out, "_make", tuple)(seen)

    def _pull(self, gradients: list[Any], saved: Any, wanted: list[bool]) -> list[object]:
        (values, shapes), terms = saved, []
        g = [each and each.value for each in gradients] if gradients[1:] else gradients[0].value
        for number, (_, derivative, names) in enumerate(self._rules):
            values["shape"] = shapes and shapes[number]
            terms.append(self._apply(derivative, g, names, values) if wanted[number] else None)
        return terms

    def _apply(self, derivative: Function, g: object, names: list[str], values: Any) -> object:
        return derivative(g, *[values[name] for name in names])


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
