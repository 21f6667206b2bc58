"""Tables of the functions that a backend runs without bringing their data to the host.

Whenever an implementation objects, the call is left to the fallback, which raises NumPy's own error
if there is one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from arrayproto.common.errors import DeclinedError
from arrayproto.core.handle import Handle, refuse_masked
from arrayproto.core.recording import is_worth_recording
from arrayproto.core.registry import Function, Rule, rule
from arrayproto.jit.ir import signals
from arrayproto.jit.ir.ops import DTYPES
from arrayproto.ops.fused import RULES
from arrayproto.runtime import views

_F = TypeVar("_F", bound=Function)


def _attempt(
    implementation: Function,
    earlier: Function | None,
    prototype: Handle,
    /,
    *args: Any,
    **options: Any,
) -> Any:
    if signals.wanted_warnings(can_warn=False) is None:
        return NotImplemented
    try:
        return implementation(prototype, *args, **options)
    except DeclinedError:
        return NotImplemented if earlier is None else earlier(prototype, *args, **options)


class Library(dict[Any, Function]):
    """Implementations by NumPy function."""

    def register(self, *functions: Any) -> Callable[[_F], _F]:
        """Return a decorator that registers an implementation, which may raise `DeclinedError`.

        An earlier one for the same function takes the calls that it declines.
        """

        def add(implementation: _F) -> _F:
            for function in functions:
                self[function] = partial(_attempt, implementation, self.get(function))
            return implementation

        return add


# Those that are written with other NumPy functions, and so serve every backend.
COMPOSED = Library()
composed = COMPOSED.register


def _fuse(
    implementation: Function,
    shortcut: Rule | None,
    prototype: Handle,
    /,
    *args: Any,
    **options: Any,
) -> Any:
    if shortcut is not None:
        result = shortcut.implementation(prototype, *args, **options)
        if result is not NotImplemented:
            return result
    options = {k: v for k, v in options.items() if v is not None or k not in ("dtype", "out")}
    arrays = [prototype, *arrays_of(args, options)]
    is_large = any(is_worth_recording(prototype, x._view.shape, [x]) for x in arrays)
    if not is_large or any(x._view.dtype not in DTYPES for x in arrays):
        return NotImplemented
    return _attempt(implementation, None, prototype, *args, **options)


def fused(*functions: Any) -> Callable[[_F], _F]:
    """Do as `composed` does, for large arrays in main memory too. An earlier rule goes first."""

    def add(implementation: _F) -> _F:
        for function in functions:
            rule(function)(partial(_fuse, implementation, RULES.get(function)))
        return implementation

    return add


def on_device(prototype: Handle, value: Any) -> Any:
    """Return an array, a list or a number as a non-empty array on the device of `prototype`."""
    value = prototype._colocated_or_plain(value)
    if not isinstance(value, Handle):
        refuse_masked(value)
        if hasattr(value, "__array_ufunc__") and not isinstance(value, np.ndarray):
            raise DeclinedError
        try:
            value = prototype._adopted(np.asarray(value))
        except ValueError:
            raise DeclinedError from None
    data = value._view
    if not data.size or data.dtype not in DTYPES or views.element_strides(data) is None:
        raise DeclinedError
    return value


def arrays_in(value: Any, kinds: Any = Handle) -> list[Any]:
    """Return the arrays that `with_arrays` would convert."""
    if isinstance(value, kinds):
        return [value]
    items = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
    return [array for item in items for array in arrays_in(item, kinds)]


def is_understood(value: Any) -> bool:
    """Tell whether `arrays_of` finds all the arrays in an argument."""
    if type(value) in (list, tuple):
        return all(map(is_understood, value))
    return isinstance(value, Handle | np.ndarray | str | type) or not hasattr(value, "__iter__")


def with_arrays(convert: Function, value: Any, kinds: Any = Handle) -> Any:
    """Return nested lists, tuples and dicts with the arrays in them converted."""
    if isinstance(value, kinds):
        return convert(value)
    if type(value) is dict:
        return {name: with_arrays(convert, item, kinds) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)([with_arrays(convert, item, kinds) for item in value])
    return value


def with_results(convert: Function, result: Any) -> Any:
    """Return a call's result converted, or each part of it if it is a list or any tuple."""
    if isinstance(result, tuple | list):
        return getattr(result, "_make", type(result))([with_results(convert, x) for x in result])
    return convert(result)


def arrays_of(args: Any, options: dict[str, Any]) -> list[Any]:
    """Return the arrays among the arguments of a call."""
    return arrays_in((*args, *options.values()))


def into(out: Any, result: Any) -> Any:
    """Store a result in the `out` argument of a call, and return that."""
    target = out[0] if type(out) is tuple and len(out) == 1 else out
    if not hasattr(target, "__setitem__") or not hasattr(result, "dtype"):
        raise DeclinedError
    if (np.shape(target), getattr(target, "dtype", None)) != (result.shape, result.dtype):
        raise DeclinedError
    target[...] = result
    return target
