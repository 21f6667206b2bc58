"""NumPy's functions that make arrays, with their results wrapped."""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from functools import update_wrapper
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from arrayproto.autodiff.tape import ENCLOSING
from arrayproto.autodiff.tracks import lifted
from arrayproto.common import compiled, devices
from arrayproto.common.errors import name_of
from arrayproto.common.hooks import BRIEF_SECONDS, LISTENERS, Span
from arrayproto.common.providers import public
from arrayproto.common.settings import setting
from arrayproto.common.trees import instances_in, map_results
from arrayproto.core import registry
from arrayproto.core.fallback import HostCall
from arrayproto.core.handle import Handle, Slots, Tracer, backend_of
from arrayproto.jit.ir.ops import DTYPES
from arrayproto.ops import fused  # noqa: F401 (it registers functions)


def _first_of_ours(values: Iterable[Any]) -> Slots | None:
    """Return one of our arrays that is among some values, or starts a nested list there."""
    for value in values:
        while type(value) in (list, tuple) and value:
            value = value[0]
        if isinstance(value, Slots):
            return value
    return None


def wrapped(result: object, prototype: Handle | None = None) -> Any:
    """Return a new ndarray of numbers, or those in a tuple or list, on the configured device."""
    if type(result) is np.ndarray:
        prototype = devices.prototype(setting("device")) if prototype is None else prototype
        return prototype._adopted(result) if result.dtype in DTYPES else result
    if isinstance(result, tuple | list):
        return map_results(lambda part: wrapped(part, prototype), result)
    if type(result) is NpzFile:
        result.__class__ = _Archive
    return result


class _Archive(NpzFile):
    def __getitem__(self, key: str) -> Any:
        return wrapped(super().__getitem__(key))


class Sizing(IntEnum):
    """How the compiled core can tell from a maker's arguments that only NumPy would serve them."""

    NEVER_RECORDED = 0
    SHAPE = 1  # the first argument is one
    SQUARE = 2
    RANGE = 3
    ANY_SHAPE = 4  # any argument may be one
    UNKNOWN = 5


class _FromOurs(IntEnum):
    """What the compiled core does for a maker that is given one of our arrays."""

    IN_PYTHON = 0
    DISPATCHES = 1
    CONVERTS = 2
    KEEPS = 3  # as the last, but an array alone comes back as it is


_FROM_OURS = {
    **dict.fromkeys(["array", "ascontiguousarray", "asfortranarray"], _FromOurs.CONVERTS),
    **dict.fromkeys(["asarray", "asanyarray"], _FromOurs.KEEPS),
}
_SIZINGS = {
    **dict.fromkeys(["empty", "zeros", "ones", "full"], Sizing.SHAPE),
    **dict.fromkeys(["eye", "tri", "identity"], Sizing.SQUARE),
    "arange": Sizing.RANGE,
}


@public
class Maker:
    """Stands for a NumPy function, and wraps the arrays that it makes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function, updated=())
        self._function = function
        is_dispatched = hasattr(function, "_implementation")
        self._has_rule = not is_dispatched and bool(registry.find(function, registry.RULES))
        from_ours = _FromOurs.DISPATCHES if is_dispatched else _FromOurs.IN_PYTHON
        if self._has_rule:
            from_ours = _FROM_OURS.get(function.__name__, from_ours)
        self._plan = function, self._sizing(), from_ours  # for the compiled core

    def _sizing(self) -> Sizing:
        """Say when `_make` only calls the function and wraps its result. Override them together."""
        if not self._has_rule:
            return Sizing.NEVER_RECORDED
        return _SIZINGS.get(self._function.__name__, Sizing.UNKNOWN)

    def _call(self, /, *args: object, **options: Any) -> Any:
        if options.get("like") is not None:
            return self._function(*args, **options)
        options.pop("like", None)
        device = options.pop("device", None)
        ours = _first_of_ours((*args, *options.values()) if options else args)
        if ours is None:
            if ENCLOSING.get() and self._has_rule and instances_in(args, Tracer):
                return self._function(*args, **options, like=instances_in(args, Tracer)[0])
            prototype = devices.prototype(device or setting("device"))
            if LISTENERS:
                with Span("library", name_of(self._function), "cpu", least_seconds=BRIEF_SECONDS):
                    made = self._make(prototype, args, options)
            else:
                made = self._make(prototype, args, options)
            # Under `grad`, the program may go on to write tracked values through any view of it.
            is_new = ENCLOSING.get() and type(self) is not _Conversion
            return map_results(lifted, made) if is_new else made
        result = self._from_ours(ours, args, options)
        return result if device is None else map_results(lambda x: x.to_device(device), result)

    __call__ = compiled.hooked("maker", _call, ENCLOSING, devices.PROTOTYPES, wrapped)

    def _make(self, prototype: Handle, args: Sequence[Any], options: dict[str, Any]) -> object:
        if self._has_rule and args:
            result = registry.call(self._function, registry.RULES, prototype, args, options)
            if result is not NotImplemented:
                return result
        result = self._function(*args, **options)
        return result if options and result is options.get("out") else wrapped(result, prototype)

    def _from_ours(self, ours: Slots, args: Sequence[object], options: dict[str, Any]) -> object:
        if self._has_rule:
            return self._function(*args, **options, like=ours)
        if hasattr(self._function, "_implementation") or not isinstance(ours, Handle):
            return wrapped(self._function(*args, **options))
        access = Handle._read if options.get("out") is None else Handle._export
        return HostCall(ours, self._function).run(self._function, args, options, access)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._function, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._function,)

    def __repr__(self) -> str:
        return repr(self._function)

    @property
    def _numba_type_(self) -> object:
        """Makes a function that Numba compiles call NumPy's own."""
        from arrayproto.core.interop.numba import type_of_global

        return type_of_global(self._function)


@public
class _Conversion(Maker):
    """A maker whose result may share its argument's memory. It then is not copied to a device."""

    def _sizing(self) -> Sizing:
        return Sizing.NEVER_RECORDED

    def _make(self, prototype: Handle, args: Sequence[Any], options: dict[str, Any]) -> object:
        result = self._function(*args, **options)
        is_remote = backend_of(prototype).is_remote
        if is_remote and type(result) is np.ndarray and result.flags.writeable:
            source = args[0] if args else next(iter(options.values()))
            is_buffer = result.base is not None and type(source) not in (list, tuple)
            if result is source or is_buffer:
                return result
        return wrapped(result, prototype)


@public
class _Indexer:
    """Stands for an object that makes arrays when it is indexed."""

    def __init__(self, indexer: Any) -> None:
        self._maker, self.__doc__ = Maker(indexer.__getitem__), indexer.__doc__

    def __getitem__(self, key: object) -> Any:
        return self._maker(key)


_MAKERS = """
    empty zeros ones full empty_like zeros_like ones_like full_like eye identity tri
    arange linspace logspace geomspace meshgrid indices fromfunction copy
    diag diagflat tril triu vander diag_indices tril_indices triu_indices mask_indices
    bartlett blackman hamming hanning kaiser
    load loadtxt genfromtxt fromfile fromiter fromstring fromregex
"""
_CONVERSIONS = """array asarray asanyarray ascontiguousarray asfortranarray asarray_chkfinite
    require frombuffer from_dlpack"""

_KINDS = (Maker, _MAKERS), (_Conversion, _CONVERSIONS), (_Indexer, "r_ c_ mgrid ogrid")

IN_NUMPY: dict[str, Any] = {
    name: kind(getattr(np, name)) for kind, names in _KINDS for name in names.split()
}
