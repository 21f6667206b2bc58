"""An array's state: a view, and the storage that it is a view of.

Only this package and an array's own methods touch that state. All other code makes arrays through
`new_array` and the methods built on it, and reads them through the accessors below.
"""

import sys
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import compiled
from arrayproto.common.errors import DeviceMismatchError
from arrayproto.common.hooks import Cause
from arrayproto.common.locking import LOCK
from arrayproto.common.providers import provider
from arrayproto.core.storage import Storage
from arrayproto.jit.ir.buffer import NOT_ON_HOST, Buffer
from arrayproto.jit.ir.layout import Shape, Strides
from arrayproto.jit.ir.nodes import Node
from arrayproto.jit.ir.ops import DTYPES, DType
from arrayproto.runtime import views
from arrayproto.runtime.base import Backend

# The positional and the named arguments of a call.
Args = Sequence[Any]
Options = dict[str, Any]

_new = object.__new__
_A = TypeVar("_A", bound="Handle")
_S = TypeVar("_S", bound="Slots")

_UNMASKED = frozenset([int, float, bool, str, slice, type, type(None), np.ndarray, np.float64])

_STATE = "_backend", "_base", "_rounding", "_storage", "_stored", "_track", "_view"

if TYPE_CHECKING or not compiled.IS_ON:

    class Slots:
        """The fields of all our array types. They share them so that `become` can change a type."""

        __slots__ = ("__weakref__", *_STATE)

else:
    Slots = compiled.native.Slots


class Handle(Slots):
    """What the library needs of an array, without NumPy's interface.

    Arrays that are small for their backend, empty, or of a dtype that kernels lack have no storage.
    Their `_view` is an ordinary ndarray, which the graph treats like any memory that other code can
    write.

    Attributes
    ----------
    _view : ndarray
        The view. It holds the current values only if its base is the storage's origin.
    _base : Handle or None
        The array that this one is a view of.
    """

    __slots__ = ()

    _backend: Backend
    _base: "Handle | None"
    _view: NDArray[Any]
    _storage: Storage | None

    def _new_like(self, data: NDArray[Any], storage: Storage | None) -> Self:
        """Return a new array of the same type and configuration."""
        return new_array(type(self), self._backend, data, storage)

    def _viewed(self, data: NDArray[Any]) -> Self:
        """Return a view, given as an ndarray with the same base as `_view`."""
        base = self if self._base is None else self._base
        return new_array(type(self), self._backend, data, self._storage, base)

    def _clear_base(self) -> None:
        """Pass for the owner of the memory, as a view of a temporary array should."""
        self._base = None

    def _viewed_if_alias(self, array: NDArray[Any]) -> Self | None:
        """Return `array` as a view of this one, if it lies in the same storage."""
        data = self._view
        origin: Any = data if data.base is None else data.base
        if self._storage is None:
            is_alias = array.base is origin or array.base is data
            can_adopt = self._needs_storage(array) and not self._backend.is_remote
            return self._viewed(array) if is_alias and not can_adopt else None
        if array.dtype.names and not self._backend.is_remote:
            return None  # its scalars are views too, so it must count as a foreign reference
        if array.base is origin:
            return self._viewed(array)
        start, (low, high) = views.address(origin), views.byte_range(array)
        if array.size and start <= low and high <= start + origin.nbytes:
            return self._viewed(views.moved(array, origin, views.address(array) - start))
        return None

    def _needs_storage(self, array: NDArray[Any]) -> bool:
        """Tell whether operations on an array would be worth recording."""
        return array.size >= (self._backend.sizes.LAZY_SIZE or 1) and array.dtype in DTYPES

    def _adopted(self, array: NDArray[Any]) -> Self:
        """Return an array that shares the memory of a plain one, or on a device has a copy."""
        assert isinstance(array, np.ndarray), "its address is about to be read"
        if not self._needs_storage(array):
            return self._new_like(array, None)
        if self._backend.is_remote:
            array = views.without_gaps(array)
        return self._placed(array, *self._backend.adopt(array))

    def _placed(self, geometry: NDArray[Any], buffer: Buffer, start: int) -> Self:
        """Return an array laid out like `geometry`, from byte `start` of a new buffer."""
        if buffer.memory is NOT_ON_HOST:
            data = views.over_phantom(geometry, start, buffer.nbytes)
        else:
            data = views.moved(geometry, buffer.memory, start)
        return self._new_like(data, Storage(self._backend, buffer))

    def _allocated(self, shape: Shape, strides: Strides, dtype: DType) -> Self:
        """Return an uninitialised array."""
        geometry = views.phantom(shape, strides, dtype)
        return self._placed(geometry, self._backend.allocate_for(geometry), 0)

    def _deferred(self, node: Node) -> Self:
        """Return an array whose contents are a new pending node."""
        data = views.phantom(node.shape, node.strides, node.dtype)
        return self._new_like(data, Storage(self._backend, node))

    def _geometry(self) -> NDArray[Any]:
        """Return an ndarray that is right in everything but its values."""
        return self._view

    @property
    def _is_remote(self) -> bool:
        """Whether the values live on a device that has its own memory."""
        return self._storage is not None and self._backend.is_remote

    def _is_on_device(self, cause: Cause = Cause.READ) -> bool:
        """Do as `_is_remote` does, for an `AutoDevice` too, which this has to materialise."""
        return self._storage is not None and self._storage.is_on_device(cause)

    def _pick_prototype(self, operands: Iterable[object]) -> Any:
        """Pick the operand whose backend runs an operation. An explicit device wins over "auto"."""
        for operand in operands if self._backend.is_auto_placed else ():
            if isinstance(operand, Handle) and not operand._backend.is_auto_placed:
                return operand
        return self

    def _colocated(self, other: "Handle") -> "Handle":
        """Return another operand, for reading now, as an array at this one's location."""
        if self._backend.location == other._backend.location:
            return other
        self._check_device(other)
        storage, data = other._storage, other._view
        if storage is not None and other._backend.is_auto_placed:
            resident = storage.materialise().resident_at(self._backend.location)
            # A copy of the whole buffer pays only if the view covers a good part of it.
            if resident is not None and 4 * data.nbytes >= resident.nbytes:
                return self._placed(data, self._backend.duplicate(resident), views.offset(data))
        return self._new_like(other._read(), None)

    def _colocated_or_plain(self, other: object) -> Any:
        """Do as `_colocated` does, but give an ndarray for an array with no storage."""
        if not isinstance(other, Handle):
            return other
        admitted = self._colocated(other)
        return admitted._view if admitted._storage is None else admitted

    def _check_device(self, other: "Handle") -> None:
        """Raise an error if another operand is on another device, and neither is auto-placed."""
        ours, theirs = self._backend.location, other._backend.location
        if ours != theirs and not (self._backend.is_auto_placed or other._backend.is_auto_placed):
            raise DeviceMismatchError(
                f"one operand is on {ours!r} and another on {theirs!r}; "
                f"move one of them, as with {self._backend.move_hint}"
            )

    def _materialised(self) -> NDArray[Any]:
        """Return the geometry once the values exist, as a view with another dtype requires."""
        if self._storage is not None:
            self._storage.materialise()
        return self._view if self._backend.is_remote or self._is_on_device() else self._read()

    def _read(self, cause: Cause = Cause.READ) -> NDArray[Any]:
        """Return the current values, for immediate use in the library. A device's are copied."""
        data, storage = self._view, self._storage
        if storage is not None and data.base is not storage.origin:
            buffer = storage.materialise(cause)
            if storage.backend.is_remote:
                return buffer.fetch(data)
            if storage.backend.is_auto_placed:
                storage.move_to_host(cause)
            if data.base is not buffer.memory:
                data = self._view = views.moved(data, buffer.memory, views.offset(data))
        return data

    def _peek(self, cause: Cause = Cause.READ) -> NDArray[Any]:
        """Do as `_read` does, without moving any element that is outside the view."""
        if self._is_remote:
            return self._read(cause)
        with LOCK:
            return (
                buffer_of(self).fetch(self._view)
                if self._is_on_device(cause)
                else self._read(cause)
            )

    def _element(self) -> Any:
        """Return the one element of a view as a scalar."""
        cell = self._peek(Cause.INDEXED)
        if self._is_remote:
            cell.flags.writeable = False  # a record would take writes, and lose them
        return cell[()]

    def _write(self, cause: Cause = Cause.READ) -> NDArray[Any]:
        """Return the current values, to change while `LOCK` keeps them from moving."""
        assert not self._is_remote
        if self._storage is not None:
            self._storage.prepare_for_writing(cause)
        return self._read()

    def _export(self, cause: Cause = Cause.READ) -> NDArray[Any]:
        """Return the current values as an ndarray that anybody may keep and change."""
        if self._is_remote:
            return self._read(cause)
        if self._storage is None:
            return self._view.view()
        with LOCK:
            data = self._write(cause)
            return views.moved(data, self._storage.buffer.export(data.dtype), views.offset(data))


def new_array(
    kind: type[_A],
    backend: Backend,
    view: NDArray[Any],
    storage: Storage | None,
    base: Handle | None = None,
    /,
) -> _A:
    """Return an array of one of our types. It is the only constructor of results and views."""
    array = _new(kind)
    array._backend = backend
    array._view = view
    array._storage = storage
    array._base = base
    return array


if not TYPE_CHECKING and compiled.IS_ON:
    new_array = compiled.native.new_array

# One of our arrays, in code that also uses it as NumPy does, and so is type-checked as an ndarray.
Duck = NDArray[Any]

# The accessors. They are written in C, and so cost little more than the attributes themselves.
view_of: Callable[[Handle | Duck], NDArray[Any]] = attrgetter("_view")
storage_of: Callable[[Handle | Duck], Storage | None] = attrgetter("_storage")
base_of: Callable[[Slots], object] = attrgetter("_base")
backend_of: Callable[[Handle | Duck], Backend] = attrgetter("_backend")
buffer_of: Callable[[Handle | Duck], Buffer] = attrgetter("_storage.buffer")  # once materialised


def become(array: Slots, model: Slots) -> None:
    """Give an array object the type and the state of another. Raise TypeError if it cannot."""
    state = {name: getattr(model, name) for name in _STATE if hasattr(model, name)}
    array.__class__ = type(model)
    for name, value in state.items():
        setattr(array, name, value)
    for name in _STATE:
        if name not in state and hasattr(array, name):
            delattr(array, name)


def twin_of(array: _S) -> _S:
    """Return a second object with an array's very state, for when that is to `become` another."""
    twin = _new(type(array))
    become(twin, array)
    return twin


class Proxy(Slots):
    """An array whose values are a pending function of what a `Handle` holds.

    It does not derive from ``ABC``, which would slow down each ``isinstance``.
    """

    __slots__ = ()

    _stored: object
    _rounding: object
    _base: "Proxy | None"

    @classmethod
    def _of(cls, stored: object, rounding: object, base: Self | None = None) -> Self:
        """Return the array with some state. It is the only constructor of results and views."""
        array = _new(cls)
        array._stored, array._rounding, array._base = stored, rounding, base
        return array

    @property
    @abstractmethod
    def _held(self) -> Any:
        """The array that takes the memory."""

    @abstractmethod
    def _wide(self) -> Any:
        """Return an array with the values."""

    @abstractmethod
    def _refuse_sharing(self, error: type[Exception]) -> None:
        """Raise an error if that array would be a copy."""

    @abstractmethod
    def __array_function__(
        self, function: Callable[..., Any], types: Collection[type], args: Args, kwargs: Options
    ) -> Any: ...


class Tracer(Slots):
    """An array that tracks gradients. Unlike a `Proxy`, it must not give up its values freely."""

    __slots__ = ()

    @staticmethod
    @cache
    def concrete() -> Any:
        """Return the one subclass."""
        return provider("tracking").TrackedArray

    @classmethod
    def of(cls, track: object) -> Any:
        """Return the array with some state. It is the only constructor."""
        array = _new(cls.concrete())
        array._track = track
        return array

    @property
    @abstractmethod
    def _held(self) -> Any:
        """The array with the values."""

    @abstractmethod
    def _assign_to(self, target: Any, key: object) -> None:
        """Carry out ``target[key] = self``, for one of our other arrays."""

    @abstractmethod
    def __array_function__(
        self, function: Callable[..., Any], types: Collection[type], args: Args, kwargs: Options
    ) -> Any: ...


def has_mask(values: Collection[Any]) -> bool:
    """Tell whether there is a masked array among some values, inside lists and tuples too."""
    for value in values:
        kind = type(value)
        if kind in _UNMASKED or isinstance(value, Slots):
            continue
        if issubclass(kind, (list, tuple)):
            if not _UNMASKED.issuperset(map(type, value)) and has_mask(value):
                return True
        elif issubclass(kind, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
            return True  # NumPy imports that module lazily.
    return False


def refuse_masked(value: object) -> None:
    """Raise an error for data that is to become one of our arrays, if it has a mask."""
    if has_mask([value]):
        raise TypeError(
            "arrayproto cannot take a masked array, because the mask would be lost; "
            "pass a.filled(np.nan), or a.data and a.mask as two arrays"
        )
