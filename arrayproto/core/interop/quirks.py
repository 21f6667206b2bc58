"""Attributes that one library needs of an array, and that would mislead another.

Each looks at who is asking, and exists only for those that it helps. `common/libraries` says who
needs what.
"""

import sys
from collections.abc import Callable
from opcode import opname
from threading import get_ident
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from arrayproto.common import compiled
from arrayproto.common.callers import is_installed, package_of
from arrayproto.common.libraries import Needs, needs_in, needs_of
from arrayproto.common.providers import provider
from arrayproto.core.handle import Args, Handle, Options
from arrayproto.runtime import views

# The threads in which the user's own code, too, takes wrapped arrays for ndarrays.
DISGUISED_FOR_USERS: list[int] = []
compiled.link(disguised_for_users=DISGUISED_FOR_USERS)


def for_caller(result: object, caller: FrameType) -> object:
    """Return the result of a NumPy function, as an ndarray if the caller needs one."""
    is_wanted = isinstance(result, Handle) and Needs.PLAIN_RESULTS in needs_in(caller.f_globals)
    return np.asarray(result) if is_wanted else result


def _apparent_class(array: object) -> type:
    """Return what ``isinstance`` tries when the array's own type fails the test."""
    caller = sys._getframe(1)
    names, code = caller.f_globals, caller.f_code
    if needs_in(names) & Needs.NDARRAYS:
        needs = needs_of(f"{names.get('__name__')}.{code.co_qualname}", names["__file__"])
        is_disguised = Needs.DISGUISE in needs
    else:
        is_disguised = get_ident() in DISGUISED_FOR_USERS and not is_installed(code.co_filename)
    return np.ndarray if is_disguised and _is_calling(caller) else type(array)


def _is_calling(frame: FrameType) -> bool:
    """Tell a call from code that reads the attribute itself, as to make an instance."""
    return "LOAD" not in opname[frame.f_code.co_code[frame.f_lasti]]


disguise = property(_apparent_class, vars(object)["__class__"].__set__)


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
    """For all but the libraries that would then give up some of NumPy's features."""
    return None if needs_in(caller.f_globals) & Needs.NO_NAMESPACE else _namespace


@_ForSome
def __array_interface__(array: Any, caller: FrameType) -> object:
    """For code that names it, as Pillow does. NumPy would prefer it to ``__array__``."""
    code = caller.f_code
    if array is None or "__array_interface__" not in (*code.co_names, *code.co_consts):
        return None
    wants_address = needs_in(caller.f_globals) & Needs.ADDRESS or not is_installed(code.co_filename)
    if wants_address and isinstance(array, Handle) and hasattr(array, "ctypes"):
        return array.ctypes._arr.__array_interface__
    if package_of(caller) == "numpy":
        return None
    plain = array.to_numpy()
    if plain.dtype.kind not in "biufc" or not plain.size:
        return None
    low, high = views.byte_range(plain)
    # Whoever keeps this memory keeps the array exported, which an address would not.
    memory = np.asarray(views.Bytes(low, high - low, plain, plain.flags.writeable))
    place = {"data": memory, "offset": views.address(plain) - low, "strides": plain.strides}
    return plain.__array_interface__ | place


class Quirks:
    """The base that gives arrays these attributes, and PyTorch's hook."""

    __slots__ = ()

    __array_namespace__, __array_interface__ = __array_namespace__, __array_interface__

    @classmethod
    def __torch_function__(
        cls, function: object, types: object, args: Args = (), kwargs: Options | None = None
    ) -> Any:
        return provider("torch").call(function, args, kwargs or {})
