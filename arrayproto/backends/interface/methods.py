"""The one table of ndarray's methods. Each array type says how it carries out each kind."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

Method = Callable[..., Any]
_T = TypeVar("_T", bound=type)


class MethodKind:
    """A kind of method. An array type that has no way to carry it out lacks those methods."""

    if TYPE_CHECKING:

        def __get__(self, array: object, owner: type) -> Method: ...


FUNCTION = MethodKind()  # NumPy has a function of that name, with the same arguments
OTHER = MethodKind()  # it has no such function, and may return an array or change this one
CONVERSION = MethodKind()  # its result is a Python object that holds no view


class Methods:
    """The names, in a class body so that editors and type checkers see them."""

    __slots__ = ()

    all = any = max = min = sum = prod = mean = var = std = argmax = argmin = FUNCTION
    cumsum = cumprod = trace = dot = clip = round = nonzero = repeat = take = FUNCTION
    argsort = argpartition = searchsorted = FUNCTION
    ravel = squeeze = swapaxes = diagonal = conj = conjugate = FUNCTION
    astype = copy = flatten = reshape = transpose = choose = compress = put = OTHER
    fill = sort = partition = byteswap = getfield = setfield = OTHER
    item = tolist = tobytes = tofile = dump = dumps = CONVERSION
    __bool__ = __int__ = __float__ = __complex__ = CONVERSION


_KINDS = {name: kind for name, kind in vars(Methods).items() if isinstance(kind, MethodKind)}
for _name in _KINDS:  # so that a type which lacks a method does not inherit the mere name
    delattr(Methods, _name)


def function_for(name: str) -> Any:
    """Return the NumPy function whose overrides a method obeys, if one takes its arguments."""
    return getattr(np, name) if _KINDS.get(name) is FUNCTION else None


def described(method: Method, name: str) -> Method:
    """Give a method the name and the description of one of ndarray's."""
    method.__name__, method.__qualname__ = name, f"Array.{name}"
    method.__doc__ = f"As ``ndarray.{name}``."
    return method


def with_methods(makers: Mapping[MethodKind, Callable[[str], Method]]) -> Callable[[_T], _T]:
    """Return a class decorator that makes each method that the class does not define itself."""

    def add(array_type: _T) -> _T:
        for name, kind in _KINDS.items():
            if kind in makers and name not in vars(array_type):
                setattr(array_type, name, described(makers[kind](name), name))
        return array_type

    return add
