"""`Array`: ndarray's attributes and methods."""

import copy as copying
import weakref
from abc import ABCMeta
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from arrayproto.backends.interface.differentiable import Differentiable
from arrayproto.backends.interface.indexing import FlatIterator, Indexing
from arrayproto.backends.interface.methods import (
    CONVERSION,
    FUNCTION,
    OTHER,
    Method,
    Methods,
    function_for,
    with_methods,
)
from arrayproto.backends.interface.operators import Operators
from arrayproto.backends.interface.shortcuts import Compiled, shortcut_for, with_compiled_core
from arrayproto.common import compiled, devices, display
from arrayproto.common.providers import public
from arrayproto.core.fallback import HostCall
from arrayproto.core.handle import (
    Handle,
    Proxy,
    backend_of,
    buffer_of,
    refuse_masked,
    storage_of,
    view_of,
)
from arrayproto.core.interop import einops, entry_points
from arrayproto.core.interop.quirks import Quirks
from arrayproto.core.mirrors import printable
from arrayproto.ops.fused.creation import strides_like
from arrayproto.protocol import OVERRIDES, call_function, call_overrides
from arrayproto.runtime.base import Backend

_Config = TypeVar("_Config")


def checked_config(config: _Config | None, default: _Config) -> _Config:
    """Return the config that a constructor was given, which must be like the `default`, or that."""
    if config is not None and not isinstance(config, type(default)):
        name = type(default).__name__
        article = "an" if name[0] in "AEIOU" else "a"
        raise TypeError(f"config must be {article} {name} or None, not {config!r}")
    return config or default


def _attribute(name: str) -> Any:
    """Return a property that does not depend on the values."""
    return property(lambda self: getattr(self._view, name), doc=f"As ``ndarray.{name}``.")


# An address may be used for as long as its array lives. So one export is kept that long, by the
# array's id, and no work on the array waits.
_addressed: dict[int, NDArray[Any]] = {}


def _exported(name: str) -> Any:
    """Return a property through which the caller can reach the memory."""

    def get(self: "Array") -> Any:
        if self._is_remote:
            raise AttributeError(f"an array on {self.device} has no .{name}; use np.asarray(x)")
        plain, owner = self._export(), self if self._base is None else self._base
        if name == "ctypes" and id(owner) not in _addressed:
            weakref.finalize(owner, _addressed.pop, id(owner), None)
            _addressed[id(owner)] = plain
        return getattr(plain, name)

    return property(get, doc=f"As ``ndarray.{name}``.")


def _part(name: str) -> Any:
    """Return the property for the real or the imaginary part."""

    def get(self: "Array") -> Any:
        if name == "real" and self._view.dtype.kind != "c":
            return self
        return HostCall(self, getattr(np, name)).run(
            getattr, (self, name), {}, Handle._materialised
        )

    def put(self: "Array", value: object) -> None:
        if name == "imag" and self._view.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        get(self)[...] = value

    return property(get, put, doc=f"As ``ndarray.{name}``.")


def _method(name: str) -> Method:
    plain, function = getattr(np.ndarray, name), function_for(name)

    def method(self: "Array", /, *args: object, **kwargs: object) -> Any:
        if function in OVERRIDES:
            result = call_overrides(function, [self], (self, *args), kwargs)
            if result is not NotImplemented:
                return result
        return call_function(
            self._pick_prototype(args) if args else self, plain, (self, *args), kwargs
        )

    return compiled.hooked("method", method, plain, function, shortcut_for(plain))


def _conversion(name: str) -> Method:
    plain = getattr(np.ndarray, name)

    def method(self: "Array", /, *args: object, **kwargs: object) -> Any:
        return plain(self._read(), *args, **kwargs)

    return compiled.hooked("conversion", method, plain)


# NumPy's annotations, and users' own, often ask for an ndarray by name, as for ``out=``.
if TYPE_CHECKING:

    class _AsNdarray(NDArray[Any]):
        def __new__(cls, *args: Any, **options: Any) -> Self: ...

else:
    _AsNdarray = object


@public
@with_compiled_core
@with_methods({FUNCTION: _method, OTHER: _method, CONVERSION: _conversion})
class Array(  # type: ignore[misc]
    Compiled, Operators, Indexing, Methods, Differentiable, Quirks, _AsNdarray, metaclass=ABCMeta
):
    """The base of the array types: an ndarray in all but where and when its work is done.

    Make one with `wrap`. It has ndarray's attributes, methods and operators, and NumPy's functions
    take it. Their results are arrays of the same type, or NumPy scalars where NumPy gives one.
    """

    __slots__ = ()

    def __init__(self) -> None:
        raise TypeError("Array is only a base class; use arrayproto.wrap(data)")

    def _initialize(self, backend: Backend, data: object, copy: bool) -> None:
        """Take on the values of `data`, or with ``copy=False`` its very memory if possible."""
        if compiled.FAULT:
            compiled.warn()
        self._backend, self._base = backend, None
        if not isinstance(data, Handle | np.ndarray) and isinstance(data, Proxy):
            if not copy:
                data._refuse_sharing(ValueError)
            data = data._wide()
        if isinstance(data, Handle) and copy and backend_of(data).is_auto_placed:
            data = self._colocated_or_plain(data)
        if isinstance(data, Handle) and backend_of(data).location == backend.location:
            source = self._new_like(view_of(data).view(), storage_of(data))
            self._become(source.copy("K") if copy else source)
            return
        refuse_masked(data)
        plain = data._read() if isinstance(data, Handle) and copy else np.asarray(data)
        if copy:
            is_large = self._needs_storage(plain)
            self._become(self._copied(plain) if is_large else self._new_like(plain.copy("K"), None))
            return
        leaves_a_device = isinstance(data, Handle) and backend_of(data).is_remote
        if leaves_a_device or (backend.is_remote and self._needs_storage(plain)):
            raise ValueError(f"this data needs a copy to reach {backend.device}; drop copy=False")
        self._become(self._adopted(plain.view()))

    def _copied(self, plain: NDArray[Any]) -> Handle:
        """Return a copy of a plain array that needs a storage."""
        result = self._allocated(plain.shape, strides_like(plain, "K") or (), plain.dtype)
        if plain.flags.forc or self._backend.is_remote:
            dense = plain if plain.flags.forc else plain.copy("K")
            buffer_of(result).write(0, dense.ravel("K").view(np.uint8))
        else:
            np.copyto(view_of(result), plain)
        return result

    def _become(self, other: Handle) -> None:
        self._view, self._storage = view_of(other), storage_of(other)

    @property
    def device(self) -> str:  # type: ignore[override]
        """The name of the device that holds the data."""
        return self._backend.device

    def to_device(self, device: str, /, *, stream: None = None) -> "Array":  # type: ignore[override]
        """Return the array on a device: itself if it is there already, and otherwise a copy.

        Parameters
        ----------
        device : str
            One of the names that `devices` lists, or ``"auto"``. An `AutoDevice` is only ever on
            ``"auto"``, so any other name gives a copy that stays there.
        stream : None
            The Array API standard has it. All our work is on the default stream.
        """
        if stream is not None:
            raise ValueError("all work is on the default stream; leave stream=None")
        target = devices.find(device)
        moved: Array = self if target.name == self._backend.device else target.make(self)
        return moved

    def to_numpy(self) -> NDArray[Any]:
        """Return the values as an ndarray, as ``np.asarray`` does. On the CPU it shares memory."""
        return self._export()

    dtype, ndim, size, strides = map(_attribute, ["dtype", "ndim", "size", "strides"])
    itemsize, nbytes, flags = map(_attribute, ["itemsize", "nbytes", "flags"])
    data, ctypes = map(_exported, ["data", "ctypes"])
    real, imag = map(_part, ["real", "imag"])

    @property
    def shape(self) -> tuple[int, ...]:
        """As ``ndarray.shape``."""
        return self._view.shape

    @shape.setter  # type: ignore[override]
    def shape(self, shape: int | Sequence[int]) -> None:
        reshaped = self.reshape(shape)
        if self.size and reshaped.base is not (self if self._base is None else self._base):
            raise AttributeError("this shape needs a copy of the data; use .reshape()")
        self._view = view_of(reshaped)

    @property
    def flat(self) -> Any:
        """As ``ndarray.flat``."""
        return FlatIterator(self) if self._is_remote else self._export().flat

    @flat.setter
    def flat(self, values: object) -> None:
        HostCall(self, np.ndarray.flat).run(setattr, (self, "flat", values), {}, Handle._export)

    @property
    def base(self) -> Any:
        """The array that this one is a view of, or None."""
        return self._base

    @property
    def T(self) -> Self:
        """As ``ndarray.T``."""
        return self._viewed(self._view.T)

    @property
    def mT(self) -> Self:
        """As ``ndarray.mT``."""
        return self._viewed(self._view.mT)

    def __bytes__(self) -> bytes:
        return self._read().tobytes()

    def __index__(self) -> int:
        # NumPy asks every index for this first, which must not evaluate a large one.
        return (self._view if self._view.ndim else self._read()).__index__()

    def conjugate(self) -> Any:
        """As ``ndarray.conjugate``."""
        return self if self._view.dtype.kind in "biuf" else np.conjugate(self)

    conj = conjugate

    def view(self, *args: Any, **kwargs: Any) -> Any:
        """As ``ndarray.view``."""
        if not args and not kwargs:
            return self._viewed(self._view.view())
        types = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, type)]
        if any(issubclass(kind, np.ndarray) for kind in types):
            if self._is_remote:
                raise TypeError(f"no ndarray can view memory on {self.device}; use np.asarray(x)")
            return self._export().view(*args, **kwargs)
        access = Handle._materialised if self._is_remote else Handle._export
        return HostCall(self, np.ndarray.view).run(np.ndarray.view, (self, *args), kwargs, access)

    def setflags(
        self, write: bool | None = None, align: bool | None = None, uic: bool | None = None
    ) -> None:
        """As ``ndarray.setflags``."""
        self._view.setflags(write=write, align=align, uic=uic)

    def resize(self, *shape: Any, refcheck: bool = True) -> None:
        """As ``ndarray.resize``, except that views keep the old data instead of forbidding it."""
        resized = np.array(self._read(), order="A")
        resized.resize(*shape, refcheck=False)
        if resized.size == self.size and self.flags.c_contiguous:
            self.shape = resized.shape
        elif self.base is not None:
            raise ValueError("cannot resize this array: it does not own its data")
        else:
            self._become(self._adopted(resized))

    def _printable(self) -> NDArray[Any]:
        if not self._is_on_device():
            return self._read()
        return printable(self._view, lambda key: self[key]._peek(), {})

    def __str__(self) -> str:
        return str(self._printable())

    def __format__(self, specification: str) -> str:
        return format(self._printable(), specification)

    def __repr__(self) -> str:
        return display.renamed(repr(self._printable()), type(self).__name__)

    _repr_html_ = display.array_as_html

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:  # type: ignore[override]
        if self._view.dtype.hasobject:
            return self._new_like(copying.deepcopy(self._view, memo), None)
        return self.copy("K")

    def __reduce__(self) -> tuple[Any, ...]:
        # The constructor is public, so whatever has been pickled this way keeps loading.
        return type(self), (np.array(self._read(), order="A"), self._backend.config)

    @property
    def _numba_type_(self) -> Any:
        """What Numba asks of an argument whose type it does not know."""
        if self._is_remote:  # so Numba looks for __cuda_array_interface__ instead
            raise AttributeError("_numba_type_")
        from arrayproto.core.interop.numba import numba_type

        return numba_type(self._view)


einops.register(Array)
entry_points.register()
