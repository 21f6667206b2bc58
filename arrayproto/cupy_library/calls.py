"""The register of functions that run on the GPU, and calling CuPy with our arrays.

Whenever an implementation or CuPy objects, the call is left to the fallback, which raises NumPy's
own error if there is one.
"""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from arrayproto import views
from arrayproto.backends.cuda.runtime import INSTALL, cupy
from arrayproto.cupy_library import bridge
from arrayproto.errors import BackendUnavailableError
from arrayproto.functions.rules import Function
from arrayproto.handle import Handle, refuse_masked
from arrayproto.ir import signals
from arrayproto.ir.ops import DTYPES

_F = TypeVar("_F", bound=Function)

LIBRARY: dict[Any, Function] = {}

# How CuPy refuses arguments. A fault of the device is not among them, and so reaches the user.
_OBJECTIONS = (
    *(TypeError, ValueError, LookupError, ArithmeticError),
    *(AttributeError, AssertionError, NotImplementedError),
)


class DeclinedError(Exception):
    """The call is one for the fallback."""


def native(*functions: Any) -> Callable[[_F], _F]:
    """Return a decorator that registers an implementation, which may raise `DeclinedError`."""

    def register(implementation: _F) -> _F:
        @wraps(implementation)
        def attempt(like: Handle, /, *args: Any, **options: Any) -> Any:
            if signals.wanted_warnings(can_warn=False) is None:
                return NotImplemented
            try:
                return implementation(like, *args, **options)
            except DeclinedError:
                return NotImplemented

        LIBRARY.update(dict.fromkeys(functions, attempt))
        return implementation

    return register


def on_device(like: Handle, value: Any) -> Any:
    """Return an array, a list or a number as a non-empty array that CuPy can view."""
    if isinstance(value, Handle):
        like._check_device(value)
        value = value._data if value._storage is None else value
    if not isinstance(value, Handle):
        refuse_masked(value)
        if hasattr(value, "__array_ufunc__") and not isinstance(value, np.ndarray):
            raise DeclinedError
        try:
            value = like._adopted(np.asarray(value))
        except ValueError:
            raise DeclinedError from None
    data = value._data
    if not data.size or data.dtype not in DTYPES or views.element_strides(data) is None:
        raise DeclinedError
    return value


def call_cupy(like: Handle, function: Function, *args: Any, **options: Any) -> Any:
    """Call a function with CuPy's views in place of our arrays, and return CuPy's result."""
    with bridge.turn(like, arrays_of(args, options)):
        args = with_arrays(bridge.as_cupy, args)
        options = options and with_arrays(bridge.as_cupy, options)
        try:
            return function(*args, **options)
        except ImportError as error:
            raise BackendUnavailableError(f"CuPy lacks a library ({error}); {INSTALL}") from error
        except (*_OBJECTIONS, cupy().cuda.compiler.CompileException):
            raise DeclinedError from None


def _arrays_in(value: Any) -> Iterator[Any]:
    if isinstance(value, Handle):
        yield value
    elif type(value) in (list, tuple):
        for item in value:
            yield from _arrays_in(item)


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


def arrays_of(args: Any, options: dict[str, Any]) -> list[Any]:
    """Return the arrays among the arguments of a call."""
    return list(_arrays_in((*args, *options.values())))
