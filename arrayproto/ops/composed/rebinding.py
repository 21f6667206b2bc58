"""Run NumPy's own Python code on our arrays.

Much of NumPy is written with other NumPy functions, and would run on any device if it did not begin
with ``asarray`` and make its results with ``empty``. A rebound function is the same code under
other global names. So its checks, its corner cases and its errors are those of the installed NumPy.
"""

import builtins
import sys
import warnings
from collections.abc import Iterable
from contextvars import ContextVar
from functools import cache, partial
from inspect import unwrap
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from arrayproto.common.errors import DeclinedError, FallbackError, warn_user
from arrayproto.common.settings import config
from arrayproto.common.trees import Kinds, instances_in, map_results
from arrayproto.core.handle import Handle, Slots, Tracer, backend_of, view_of
from arrayproto.core.registry import Function
from arrayproto.jit.ir.ops import DType
from arrayproto.ops.arguments import decline_if, declining

_prototype: ContextVar[object] = ContextVar("arrayproto_prototype")
_AN_NDARRAY = np.empty(0)

# What NumPy raises for bad arguments, or for an array that is not an ndarray.
_REFUSALS = TypeError, ValueError, LookupError, AttributeError, ArithmeticError, FallbackError


def _made(function: Function, /, *args: object, **options: object) -> object:
    options.pop("device", None)
    return function(*args, **options | {"like": _prototype.get()})


def _converted(function: Function, value: object, /, *args: object, **options: object) -> Any:
    """Convert a value that holds our arrays to one of ours. Others are mostly just parameters."""
    ours = instances_in(value, Tracer) or instances_in(value, Slots)
    return function(value, *args, **options | ({"like": ours[0]} if ours else {}))


def _placeholder(value: Any) -> NDArray[Any]:
    """Return an ndarray that has the shape and dtype of one of our arrays, but no values."""
    return np.broadcast_to(np.empty((), value.dtype), value.shape)


def _isinstance(value: object, kinds: Kinds) -> bool:
    return isinstance(_AN_NDARRAY if isinstance(value, Slots) else value, kinds)


def _warn(message: str, category: type[Warning] = UserWarning, stacklevel: int = 1) -> None:
    warn_user(message, category)


def _broadcast(*values: Any) -> np.broadcast:
    return np.broadcast(*(_placeholder(x) if isinstance(x, Slots) else x for x in values))


def _piecewise(*args: object) -> object:
    """Run ``np.piecewise`` rebound, which is safe here because the callbacks are NumPy's own."""
    return _rebound(np.piecewise)(*args)


class _Converter:
    """Stands for the class with which NumPy converts several arguments, and wraps the result."""

    def __init__(self, *values: ArrayLike) -> None:
        self._values = values
        self._arrays = [_converted(np.asarray, value) for value in values]

    def __getitem__(self, position: int) -> object:
        return self._arrays[position]

    def _with_numbers(self) -> list[Any]:
        pairs = zip(self._values, self._arrays, strict=True)
        return [value if type(value) in (int, float, complex) else array for value, array in pairs]

    def as_arrays(self, subok: bool = True, pyscalars: str = "convert_if_no_array") -> object:
        return tuple(self._arrays if pyscalars == "convert" else self._with_numbers())

    def result_type(self, ensure_inexact: bool = False) -> DType:
        return np.result_type(*self._with_numbers(), *[0.0] * ensure_inexact)

    def wrap(self, result: object, to_scalar: object = None) -> object:
        return result


_MAKERS = "empty zeros ones full arange eye identity tri"
_CONVERSIONS = "array asarray asanyarray ascontiguousarray asfortranarray"
_STAND_INS: dict[object, object] = {
    **{(f := getattr(np, name)): partial(_made, f) for name in _MAKERS.split()},
    **{(f := getattr(np, name)): partial(_converted, f) for name in _CONVERSIONS.split()},
    np.broadcast: _broadcast,
    unwrap(np.concatenate): np.concatenate,  # `np.block` calls this without NumPy's dispatch.
    np.piecewise: _piecewise,
    warnings: SimpleNamespace(warn=_warn, catch_warnings=warnings.catch_warnings),
}
# These are private, so they are found by name. If NumPy renames one, its callers fall back.
_HELPERS = {
    "_array_converter": _Converter,
    "_cond_svdvals": np.linalg.svdvals,
    "_makearray": lambda a: (_converted(np.asarray, a), _Converter().wrap),
}
_BUILTINS = vars(builtins) | {"isinstance": _isinstance}


class _ReboundNames(dict[str, object]):
    """The names in one of NumPy's modules, as globals or as attributes, translated on demand."""

    def __init__(self, module: ModuleType) -> None:
        super().__init__(__name__=module.__name__, __builtins__=_BUILTINS)
        self.update(_HELPERS)
        self._module = module

    def __missing__(self, name: str) -> object:
        if not hasattr(self._module, name):
            raise KeyError(name)
        self[name] = _translated(getattr(self._module, name))
        return self[name]


class _ReboundModule:
    def __init__(self, names: _ReboundNames) -> None:
        self.__names = names

    def __getattr__(self, name: str) -> object:
        try:
            return self.__names[name]
        except KeyError:
            raise AttributeError(name) from None


_names_in = cache(_ReboundNames)


def _translated(value: Any) -> Any:
    if (callable(value) or isinstance(value, ModuleType)) and value in _STAND_INS:
        return _STAND_INS[value]
    if isinstance(value, ModuleType) and value.__name__.partition(".")[0] == "numpy":
        return _ReboundModule(_names_in(value))
    defined_in = value.__globals__["__name__"] if type(value) is FunctionType else ""
    if not defined_in.startswith("numpy."):
        return value
    names = _names_in(sys.modules[defined_in])
    copy = FunctionType(value.__code__, names, None, value.__defaults__, value.__closure__)
    copy.__kwdefaults__ = value.__kwdefaults__
    return copy


@cache
def _rebound(function: Function) -> Any:
    return _translated(getattr(function, "_implementation", function))


def call_rebound(
    function: Function, prototype: object, args: Iterable[object], options: dict[str, Any]
) -> Any:
    """Run the Python code of a NumPy function, whose new arrays are like `prototype`."""
    token = _prototype.set(prototype)
    try:
        return _rebound(function)(*args, **options)
    finally:
        _prototype.reset(token)


def run_rebound(
    function: Function, prototype: Handle, /, *args: object, **options: object
) -> object:
    """Run the Python code of a NumPy function on the device, or raise `DeclinedError`."""
    for value in (*args, *options.values()):
        is_plain = type(value) is np.ndarray or isinstance(value, Handle | np.generic | type)
        decline_if(hasattr(value, "__array__") and not is_plain)  # it would lose its own class
        if callable(value) and not isinstance(value, type):  # a fallback would call it again
            raise DeclinedError
    arrays = [prototype, *instances_in((args, options), Handle)]
    largest = max(arrays, key=lambda array: view_of(array).size)
    prototype = largest if backend_of(largest) is backend_of(prototype) else prototype
    # One fallback for the whole call is cheaper than several.
    with declining(*_REFUSALS), config(fallback="raise"):
        result = call_rebound(function, prototype, args, options)

    given = (*args[1:], options.get("out"))

    def adopt_if_new(part: object) -> object:
        if type(part) is np.ndarray and not any(part is x for x in given):
            return prototype._adopted(part)
        return part

    return map_results(adopt_if_new, result)
