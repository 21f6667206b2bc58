"""A user's `array_function`, with the derivative that it has declared."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from arrayproto.autodiff.tape import IS_RECORDING, assigned
from arrayproto.autodiff.tracks import as_array, packed, record, value_of, variable_of
from arrayproto.common.errors import GradientError
from arrayproto.common.trees import instances_in, map_instances
from arrayproto.core.handle import Duck, Tracer


def _read_only(array: Tracer) -> Duck:
    view: Duck = value_of(array).view()
    view.setflags(write=False)
    return view


def _pull(function: Any, gradients: list[Any], saved: Any, wanted: list[bool]) -> list[Any]:
    results, args, options, is_single = saved
    pairs = zip(gradients, results, strict=True)
    g = tuple(np.zeros_like(result) if each is None else each.own() for each, result in pairs)
    given = (g[0], results[0]) if is_single else (g, tuple(results))
    terms = function._derivative(*given, *args, **options)
    terms = list(terms) if isinstance(terms, tuple | list) else [terms]
    terms += [None] * (len(args) - len(terms))
    if len(terms) > len(args):
        raise GradientError(f"the derivative of {function!r} gave more gradients than arguments")
    for position, (term, arg) in enumerate(zip(terms, args, strict=True)):
        if wanted[position] and (term is None or not _broadcasts(arg.shape, np.shape(term))):
            got = "none" if term is None else f"one of shape {np.shape(term)}"
            raise GradientError(
                f"argument {position} of {function!r} needs a gradient of shape {arg.shape}, but "
                f"its derivative gave {got}; return one for each argument, as a tuple"
            )
    # The user's code may keep what it returns, and a view is never written by the backward pass.
    return [term[...] if hasattr(term, "base") else term for term in terms]


def _broadcasts(shape: tuple[int, ...], wider: tuple[int, ...]) -> bool:
    pairs = zip(shape[::-1], wider[::-1], strict=False)
    return len(shape) <= len(wider) and all(n in (1, m) for n, m in pairs)


def call(function: Any, args: Sequence[object], options: dict[str, object]) -> object:
    """Differentiate through the function's body, unless it has a derivative of its own."""
    if function._derivative is None:
        return function._implementation(*args, **options)
    nested = [options, *(arg for arg in args if not isinstance(arg, Tracer))]
    if IS_RECORDING.get() and any(map(variable_of, instances_in(nested, Tracer))):
        raise GradientError(f"{function!r} has its own derivative, so pass its arrays by position")
    plain_args, plain_options = map_instances(_read_only, (args, options), Tracer)
    result = function(*plain_args, **plain_options)
    is_single = not isinstance(result, tuple)
    parts = [result] if is_single else result
    if any(map(variable_of, parts)):
        raise GradientError(
            f"{function!r} has its own derivative, but uses a tracked array that is not among its "
            "arguments; pass that in"
        )
    # A result may be a view of an argument, or something that the user's code keeps.
    with assigned(IS_RECORDING, False):
        results = [as_array(value_of(part), args).copy("K") for part in parts]

    def save() -> object:
        outs = [packed(each, position) for position, each in enumerate(results)]
        return outs, packed(args), packed(options), is_single

    seen = record(function.__name__, partial(_pull, function), args, results, save)
    return seen[0] if is_single else getattr(result, "_make", tuple)(seen)
