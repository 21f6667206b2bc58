"""Attributes that one library needs of an array, and that would mislead another.

Each looks at who is asking, and exists only for those that it helps.
"""

import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from arrayproto.common.callers import package_of
from arrayproto.common.providers import provider
from arrayproto.core.handle import Args, Handle, Options
from arrayproto.runtime import views

# They pass what NumPy's functions return on to compiled code.
_COUNT_ON_NDARRAYS = frozenset(["scipy", "sklearn", "pandas", "h5py"])

_PANDAS_KEY_CHECKS = "is_bool_indexer", "is_array_like_deprecate_non_pandas"


def counts_on_ndarrays(module: object) -> bool:
    """Tell whether the code in a module, given by name, needs ndarrays from NumPy's functions."""
    return str(module).partition(".")[0] in _COUNT_ON_NDARRAYS


def for_caller(result: object, caller: FrameType) -> object:
    """Return the result of a NumPy function, as an ndarray if the caller counts on one."""
    is_wanted = isinstance(result, Handle) and counts_on_ndarrays(caller.f_globals.get("__name__"))
    return np.asarray(result) if is_wanted else result


def is_asked_by(package: str) -> bool:
    """Tell whether the nearest caller outside this library is in a package."""
    frame = sys._getframe()
    while package_of(frame) == "arrayproto" and frame.f_back is not None:
        frame = frame.f_back
    return package_of(frame) == package


class _ForSome:
    """An attribute whose getter also takes the caller's frame, and returns None to hide it."""

    def __init__(self, get: Callable[[Any, FrameType], Any]) -> None:
        self._get, self.__doc__ = get, get.__doc__

    def __get__(self, array: object, kind: type) -> Any:
        value = self._get(array, sys._getframe(1))
        if value is None:
            raise AttributeError(self._get.__name__)
        return value


def _namespace(*, api_version: str | None = None) -> ModuleType:
    namespace = provider("array_api")
    if api_version is not None and api_version not in namespace._VERSIONS:
        versions = ", ".join(namespace._VERSIONS)
        raise ValueError(f"version {api_version!r} of the standard is unknown; use {versions}")
    return namespace


@_ForSome
def __array_namespace__(array: object, caller: FrameType) -> object:
    """Not for xarray, which would give up pointwise indexing and most of NumPy's functions."""
    return None if package_of(caller) == "xarray" else _namespace


@_ForSome
def __array_interface__(array: Any, caller: FrameType) -> object:
    """For code that names it, as Pillow does. NumPy would prefer it to ``__array__``."""
    is_named = "__array_interface__" in caller.f_code.co_names and package_of(caller) != "numpy"
    if array is None or not is_named:
        return None
    plain = array.to_numpy()
    if plain.dtype.kind not in "biufc" or not plain.size:
        return None
    low, high = views.byte_range(plain)
    # Whoever keeps this memory keeps the array exported, which an address would not.
    memory = np.asarray(views.Bytes(low, high - low, plain, plain.flags.writeable))
    place = {"data": memory, "offset": views.address(plain) - low, "strides": plain.strides}
    return plain.__array_interface__ | place


@_ForSome
def _typ(array: object, caller: FrameType) -> str | None:
    """Make pandas take a mask for one, where it would look up its elements as labels."""
    for _ in range(2):  # the question comes through two functions of an abstract class
        caller = caller.f_back or caller
    is_asked = caller.f_code.co_name in _PANDAS_KEY_CHECKS and package_of(caller) == "pandas"
    return "extension" if is_asked else None


class Quirks:
    """The base that gives arrays these attributes, and PyTorch's hook."""

    __slots__ = ()

    __array_namespace__, __array_interface__, _typ = __array_namespace__, __array_interface__, _typ

    @classmethod
    def __torch_function__(
        cls, function: object, types: object, args: Args = (), kwargs: Options | None = None
    ) -> Any:
        return provider("torch").call(function, args, kwargs or {})
