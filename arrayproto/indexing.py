"""Indexing, assignment and iteration."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from arrayproto import limits
from arrayproto.fallback import HostCall
from arrayproto.functions import assignment
from arrayproto.handle import Handle
from arrayproto.protocol import SCALARS, small_data

_ndarray = np.ndarray
_INTEGERS = (np.dtype(code).type for code in np.typecodes["AllInteger"])
# Keys made of these select a view or one element, whatever the array holds.
_BASIC = frozenset([int, slice, type(None), type(Ellipsis), *_INTEGERS])


def _is_basic(key: Any) -> bool:
    return _BASIC.issuperset(map(type, key)) if type(key) is tuple else type(key) in _BASIC


def _is_worth_a_kernel(target: Any, value: Any) -> bool:
    if type(target) is not _ndarray:
        return False
    return target.size >= limits.LAZY_SIZE or small_data(value) is None


class Indexing(Handle):
    """ndarray's behaviour as a container."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        data, storage = self._data, self._storage
        if type(key) in _BASIC or _is_basic(key):
            item = data[key]
            if type(item) is not _ndarray:
                return item if storage is None or data.base is storage.origin else self._read()[key]
            if not data.dtype.hasobject:
                return self._viewed(item)
        call = HostCall(self)
        data, key = call.unwrap(self, Handle._read), call.unwrap(key, Handle._read)
        item = data[key]
        if data.dtype.kind == "O" and np.broadcast_to(False, data.shape)[key].ndim == 0:
            is_view = type(item) is _ndarray and np.may_share_memory(item, data)
            return self._viewed(item) if is_view else item  # an element, even if it is an array
        return call.rewrap(item)

    def __setitem__(self, key: Any, value: Any) -> None:
        data, storage = self._data, self._storage
        if not (type(key) in _BASIC or _is_basic(key)):
            if storage is None or assignment.assign_where(self, key, value) is NotImplemented:
                self._assign_in_numpy(key, value)
        elif storage is None and type(value) in SCALARS:
            data[key] = value
        elif storage is None or not _is_worth_a_kernel(target := data[key], value):
            self._assign_in_numpy(key, value)
        else:
            view = self._viewed(target)
            is_done = assignment.is_same_view(view, value)
            if not is_done and assignment.assign(view, value) is NotImplemented:
                self._assign_in_numpy(key, value)

    def _assign_in_numpy(self, key: Any, value: Any) -> None:
        plain = small_data(value)
        if plain is None or not _is_basic(key) or self._data.dtype.hasobject:
            # An array of objects may keep the very value that it is given.
            access = Handle._export if self._data.dtype.hasobject else Handle._read
            key, plain = HostCall(self).unwrap((key, value), access)
        self._write()[key] = plain

    def __delitem__(self, key: Any) -> None:
        raise ValueError("cannot delete array elements")

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[Any]:
        if not self._data.ndim:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(len(self._data)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))
