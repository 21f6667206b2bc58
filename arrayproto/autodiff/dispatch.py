"""Find the handler for a call that has a tracked argument, or say why there is none."""

import inspect
import sys
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from arrayproto.autodiff import custom
from arrayproto.autodiff.primitives import HANDLERS
from arrayproto.autodiff.tape import IS_RECORDING
from arrayproto.autodiff.tracks import lifted, value_of, variable_of
from arrayproto.autodiff.writes import as_operand
from arrayproto.common.errors import GradientError, name_of
from arrayproto.common.trees import instances_in, map_instances, map_results
from arrayproto.core.fallback import may_write
from arrayproto.core.handle import Duck, Tracer
from arrayproto.core.registry import Function
from arrayproto.jit.ir.ops import DTYPES
from arrayproto.protocol import NOT_GIVEN, ArrayFunction

ADVICE = (
    "Write it with other NumPy functions, give it a derivative with @ap.array_function, or use "
    "x.detach() if no gradient should flow"
)

# By name, the handlers for the ufuncs of ``scipy.special``, which may not be imported.
SPECIAL: dict[str, Function] = {}

# The functions that dispatch on ``like=``. Their handlers take that array as the first argument.
NEED_PROTOTYPE: set[Function] = set()


def untracked(function: Function, /, *args: object, **options: object) -> Any:
    """Call a function whose results do not change under a small change of its arguments."""
    values = [map_instances(value_of, arg, Tracer) for arg in args]
    options = options and map_instances(value_of, options, Tracer)
    return map_results(lifted, function(*values, **options))


def _handler_of(function: Function) -> Function | None:
    handler = HANDLERS.get(function)
    if handler is None and type(function) is np.ufunc:
        special = sys.modules.get("scipy.special._ufuncs")
        if getattr(special, name := function.__name__, None) is function:
            return SPECIAL.get(name)
    return handler


@lru_cache
def has_no_float_result(function: object) -> bool:
    """Tell whether a function is a ufunc that only ever gives booleans or integers."""
    if not isinstance(function, np.ufunc):
        return False
    results = (types.partition(">")[2] for types in function.types if "O" not in types)
    return bool(function.types[1:]) and not any(set(codes) & set("efdgFDG") for codes in results)


def _without_rule(function: Function, args: Sequence[Any], options: dict[str, Any]) -> object:
    if has_no_float_result(function):
        return untracked(function, *args, **options)
    arrays = instances_in((args, options), Tracer)
    if IS_RECORDING.get() and any(map(variable_of, arrays)):
        raise GradientError(f"{name_of(function)} has no derivative here. {ADVICE}")
    is_pure = isinstance(function, np.ufunc) or not may_write(function, args, options)
    for array in () if is_pure else arrays:
        array._own()
    return untracked(function, *args, **options)


def _stored(out: Duck, result: Duck, where: Duck | bool) -> Duck:
    if np.broadcast_shapes(out.shape, np.shape(result)) != out.shape:
        raise ValueError(f"a result of shape {np.shape(result)} does not fit out={out.shape}")
    out[...] = result if where is True else np.where(where, result, out)
    return out


def call(prototype: Tracer, function: Function, args: Any, options: dict[str, Any]) -> Any:
    """Return the result of a function, a ufunc or one of its methods."""
    if type(function) is ArrayFunction:
        return custom.call(function, args, options)
    if options:
        options = {name: value for name, value in options.items() if value is not NOT_GIVEN}
        out = options.pop("out", None)
        outs = [each for each in (out if type(out) is tuple else [out]) if each is not None]
        if outs:
            return _call_into(prototype, function, args, options, outs)
    handler = _handler_of(function)
    if handler is None:
        return _without_rule(function, args, options)
    if function in NEED_PROTOTYPE:
        handler = partial(handler, prototype)
    elif type(function) is np.ufunc:
        args = [as_operand(arg, prototype) for arg in args]
    try:
        return handler(*args, **options)
    except TypeError:
        check_arguments(name_of(function), handler, args, options)
        raise


def _call_into(prototype: Tracer, function: Function, args: Any, options: Any, outs: Any) -> object:
    is_ufunc = isinstance(function, np.ufunc)
    where = options.pop("where", True) if is_ufunc else True
    casting: Any = options.pop("casting", "same_kind") if is_ufunc else "same_kind"
    if where is not True:  # masked-out elements must make no NaN, here or in the gradient
        args = [np.where(where, x, 1) if variable_of(x) else x for x in args]
    with np.errstate(all=None if where is True else "ignore"):
        result = call(prototype, function, args, options)
    results = list(result) if isinstance(result, tuple) else [result]
    for each, out in zip(results, outs, strict=True):
        if out.dtype in DTYPES and not np.can_cast(each.dtype, out.dtype, casting):
            raise TypeError(f"cannot cast the result of {name_of(function)} to {out.dtype}")
    stored = tuple(_stored(out, each, where) for each, out in zip(results, outs, strict=True))
    return stored if stored[1:] else stored[0]


def check_arguments(name: str, handler: Function, args: Any, options: Any) -> None:
    """Raise an error if the handler of the function with some name does not take the arguments."""
    try:
        inspect.signature(handler).bind(*args, **options)
    except TypeError as error:
        message = f"{name} has no derivative with these arguments ({error}). {ADVICE}"
        raise GradientError(message) from None
