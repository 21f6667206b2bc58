"""Indexing, assignment and iteration."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from arrayproto.common import compiled, limits
from arrayproto.common.hooks import LISTENERS, Cause
from arrayproto.common.locking import LOCK
from arrayproto.core.fallback import SCALARS, HostCall, in_numpy, small_data
from arrayproto.core.handle import Handle, Tracer, new_array
from arrayproto.ops.fused import assignment, gathers, masks
from arrayproto.protocol import call_function
from arrayproto.runtime import views
from arrayproto.runtime.base import Backend

_ndarray = np.ndarray
_INTEGERS = (np.dtype(code).type for code in np.typecodes["AllInteger"])
# Keys made of these select a view or one element, whatever the array holds.
_BASIC = frozenset([int, slice, type(None), type(Ellipsis), *_INTEGERS])


def is_basic(key: object) -> bool:
    """Tell whether a key surely selects a view or one element."""
    return _BASIC.issuperset(map(type, key)) if type(key) is tuple else type(key) in _BASIC


def _as_view(key: object) -> tuple[Any, ...]:
    """Return a key that gives a view of the one element that `key` selects."""
    return (*key, ...) if type(key) is tuple else (key, ...)


def _is_worth_a_kernel(target: object, value: object) -> bool:
    if type(target) is not _ndarray:
        return False
    return target.size >= limits.LAZY_SIZE or small_data(value) is None


@compiled.hook("subscript")
def _subscript(values: NDArray[Any], key: Any, backend: Backend) -> Any:
    """Index at once. With masks and integer arrays the core is quicker, on a backend's threads."""
    return values[key]


@compiled.hook("assignment")
def _assign(target: NDArray[Any], key: Any, value: object, backend: Backend) -> None:
    """Assign at once, in the same way."""
    target[key] = value


class Indexing(Handle):
    """ndarray's behaviour as a container."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        data, storage = self._view, self._storage
        if type(key) in _BASIC or is_basic(key):
            item = data[key]
            if type(item) is not _ndarray:
                if storage is None or data.base is storage.origin:
                    return item
                if self._is_on_device(Cause.INDEXED):
                    return self._viewed(data[_as_view(key)])._element()
                return self._read(Cause.INDEXED)[key]
            if not data.dtype.hasobject:  # This repeats `_viewed`, to save a call.
                base = self if self._base is None else self._base
                return new_array(type(self), self._backend, item, storage, base)
        if (gathered := gathers.subscript(self, key)) is not NotImplemented:
            return gathered
        has_moved = self._backend.is_auto_placed and self._is_on_device(Cause.INDEXED)
        if storage and not has_moved and (found := masks.select(self, key)) is not NotImplemented:
            return found
        if has_moved or self._is_remote:
            return call_function(self, _ndarray.__getitem__, (self, key), {})
        if not LISTENERS:
            return self._index_at_once(key)
        with in_numpy(_ndarray.__getitem__, cause=Cause.INDEXED):
            return self._index_at_once(key)

    def _index_at_once(self, key: Any) -> Any:
        call = HostCall(self, _ndarray.__getitem__)
        data, key = call.unwrap(self, Handle._read), call.unwrap_now(key, Handle._read)
        item = _subscript(data, key, self._backend)
        if data.dtype.kind == "O" and np.broadcast_to(False, data.shape)[key].ndim == 0:
            is_view = type(item) is _ndarray and np.may_share_memory(item, data)
            return self._viewed(item) if is_view else item  # an element, even if it is an array
        return call.rewrap(item)

    def __setitem__(self, key: Any, value: Any) -> None:
        is_small, is_slicing = self._storage is None, type(key) in _BASIC or is_basic(key)
        if is_small and is_slicing and type(value) in SCALARS:
            self._view[key] = value
        elif isinstance(value, Tracer):
            value._assign_to(self, key)
        elif not is_slicing:
            if is_small or masks.assign_where(self, key, value) is NotImplemented:
                self._assign_at_once(key, value)
        elif is_small or not self._assign_in_kernel(key, value):
            self._assign_at_once(key, value)

    def _assign_in_kernel(self, key: Any, value: object) -> bool:
        if not views.is_writeable(self._view):  # NumPy says so before it looks at the key.
            return False
        target = self._view[key]
        if self._backend.is_remote:
            target = target if type(target) is _ndarray else self._view[_as_view(key)]
        elif not _is_worth_a_kernel(target, value):
            if not self._is_on_device(Cause.ASSIGNED):
                return False
            if type(target) is not _ndarray and type(value) in SCALARS:
                target = self._view[_as_view(key)][None]
            elif type(target) is not _ndarray:
                return False
        view = self._viewed(target)
        return assignment.is_same_view(view, value) or assignment.assign(view, value) is None

    def _assign_at_once(self, key: object, value: object) -> None:
        if self._is_on_device(Cause.ASSIGNED):
            call_function(self, _ndarray.__setitem__, (self, key, value), {})
        elif not LISTENERS:
            self._assign_in_numpy(key, value)
        else:
            with in_numpy(_ndarray.__setitem__, cause=Cause.ASSIGNED):
                self._assign_in_numpy(key, value)

    def _assign_in_numpy(self, key: Any, value: object) -> None:
        plain = small_data(value)
        if plain is None or not is_basic(key) or self._view.dtype.hasobject:
            # An array of objects may keep the very value that it is given.
            access = Handle._export if self._view.dtype.hasobject else Handle._read
            key, plain = HostCall(self, _ndarray.__setitem__).unwrap_now((key, value), access)
        if self._storage is None:
            self._view[key] = plain
            return
        with LOCK:
            _assign(self._write(), key, plain, self._backend)

    def __delitem__(self, key: object) -> None:
        raise ValueError("cannot delete array elements")

    def __len__(self) -> int:
        return len(self._view)

    def __iter__(self) -> Iterator[Any]:
        if not self._view.ndim:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(len(self._view)))

    def __contains__(self, value: object) -> bool:
        return bool(np.any(self == value))


def _comparison(name: str) -> Any:
    return lambda self, other: getattr(self.base.reshape(-1), f"__{name}__")(other)


class FlatIterator:
    """``x.flat`` for an array on a device, where a copy's iterator would lose writes."""

    def __init__(self, base: Any) -> None:
        self.base = base
        self._values: Iterator[Any] | None = None

    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(_comparison, "eq ne lt le gt ge".split())

    def copy(self) -> Any:
        """Return the elements in one dimension."""
        return self.base.flatten()

    def __getitem__(self, key: Any) -> Any:
        return self.base.reshape(-1)[key].copy()

    def __setitem__(self, key: Any, values: ArrayLike) -> None:
        def assign(array: NDArray[Any], key: Any, values: ArrayLike) -> None:
            array.flat[key] = values

        is_positions = getattr(key, "dtype", None) == np.intp and key.ndim == 1
        if self.base.flags.c_contiguous and (is_positions or type(key) is slice):
            shape = key.shape if is_positions else (len(range(len(self))[key]),)
            # Values of any other shape are repeated, which indexing does not do.
            if np.shape(values) in ((), shape):
                self.base.reshape(-1)[key] = values
                return
        call = HostCall(self.base, np.flatiter.__setitem__)
        call.run(assign, (call.unwrap(self.base, Handle._export), key, values), {}, Handle._read)

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if self._values is None:
            self._values = np.asarray(self.base).flat
        return next(self._values)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.base, dtype).ravel()
