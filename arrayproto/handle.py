"""An array's state: a view, and the storage that it is a view of."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from arrayproto import limits, views
from arrayproto.backends.base import Backend
from arrayproto.ir.layout import Shape, Strides
from arrayproto.ir.nodes import Node
from arrayproto.ir.ops import DTYPES, DType
from arrayproto.storage import Storage

_new = object.__new__


class Handle:
    """What the library needs of an array, without NumPy's interface.

    Small arrays, and those with a dtype that kernels lack, have no storage. Their `_data` is an
    ordinary ndarray, which the graph treats like any memory that other code can write.

    Attributes
    ----------
    _data : ndarray
        The view. It holds the current values only if its base is the storage's origin.
    _base : Handle or None
        The array that this one is a view of.
    """

    __slots__ = ("__weakref__", "_backend", "_base", "_data", "_storage")

    _backend: Backend
    _base: "Handle | None"
    _data: NDArray[Any]
    _storage: Storage | None

    def _sibling(self, data: NDArray[Any], storage: Storage | None) -> Self:
        """Return a new array of the same type and configuration."""
        result = _new(type(self))
        result._data = data
        result._storage = storage
        result._backend = self._backend
        result._base = None
        return result

    def _viewed(self, data: NDArray[Any]) -> Self:
        """Return a view, given as an ndarray with the same base as `_data`."""
        result = _new(type(self))
        result._data = data
        result._storage = self._storage
        result._backend = self._backend
        result._base = self if self._base is None else self._base
        return result

    def _viewed_if_alias(self, array: NDArray[Any]) -> Self | None:
        """Return `array` as a view of this one, if it lies in the same storage."""
        data = self._data
        origin: Any = data if data.base is None else data.base
        if self._storage is None:
            is_alias = array.base is origin or array.base is data
            return self._viewed(array) if is_alias and not is_fusable(array) else None
        if array.dtype.names:  # its scalars are views too, so it must count as a foreign reference
            return None
        if array.base is origin:
            return self._viewed(array)
        start, (low, high) = views.address(origin), views.byte_range(array)
        if array.size and start <= low and high <= start + origin.nbytes:
            return self._viewed(views.moved(array, origin, views.address(array) - start))
        return None

    def _adopted(self, array: NDArray[Any]) -> Self:
        """Return an array that shares the memory of a plain one."""
        if not is_fusable(array):
            return self._sibling(array, None)
        buffer, start = self._backend.adopt(array)
        storage = Storage(self._backend, buffer)
        return self._sibling(views.moved(array, buffer.memory, start), storage)

    def _allocated(self, shape: Shape, strides: Strides, dtype: DType) -> Self:
        """Return an uninitialised array."""
        buffer = self._backend.allocate(math.prod(shape) * dtype.itemsize)
        data = views.lay_out(buffer.memory, shape, strides, dtype)
        return self._sibling(data, Storage(self._backend, buffer))

    def _deferred(self, node: Node) -> Self:
        """Return an array whose contents are a new pending node."""
        data = views.phantom(node.shape, node.strides, node.dtype)
        return self._sibling(data, Storage(self._backend, node))

    def _geometry(self) -> NDArray[Any]:
        """Return an ndarray that is right in everything but its values."""
        return self._data

    def _read(self) -> NDArray[Any]:
        """Return the current values, for immediate use inside the library."""
        data, storage = self._data, self._storage
        if storage is not None and data.base is not storage.origin:
            storage.settle()
            if data.base is not storage.buffer.memory:
                data = self._data = views.moved(data, storage.buffer.memory, views.offset(data))
        return data

    def _write(self) -> NDArray[Any]:
        """Return the current values, for immediate change inside the library."""
        if self._storage is not None:
            self._storage.prepare_for_writing()
        return self._read()

    def _export(self) -> NDArray[Any]:
        """Return the current values as an ndarray that anybody may keep and change."""
        data = self._write()
        if self._storage is None:
            return data.view()
        return views.moved(data, self._storage.buffer.export(), views.offset(data))


def is_fusable(array: NDArray[Any]) -> bool:
    """Tell whether operations on an array are worth recording."""
    return array.size >= limits.LAZY_SIZE and array.dtype in DTYPES


def refuse_masked(value: object) -> None:
    """Raise an error for a masked array, inside lists and tuples too: its mask would be dropped."""
    if isinstance(value, list | tuple):
        if any(issubclass(kind, list | tuple | np.ndarray) for kind in set(map(type, value))):
            for item in value:
                refuse_masked(item)
        return
    is_subclass = type(value) is not np.ndarray and isinstance(value, np.ndarray)
    if is_subclass and isinstance(value, np.ma.MaskedArray):  # np.ma is imported at first use
        raise TypeError(
            "arrayproto cannot take a masked array, because the mask would be lost; "
            "pass a.filled(np.nan), or a.data and a.mask as two arrays"
        )
