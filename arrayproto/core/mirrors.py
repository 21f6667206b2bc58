"""Copies in main memory of arrays on a device, so that NumPy can print them or run a function."""

import mmap
import sys
import weakref
from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import limits
from arrayproto.common.errors import FallbackError, FallbackWarning, name_of, warn_user
from arrayproto.common.locking import LOCK
from arrayproto.common.settings import setting
from arrayproto.core.handle import Handle
from arrayproto.core.storage import Storage
from arrayproto.runtime import views
from arrayproto.runtime.cpu.buffer import HostBuffer

_LINUX_NORESERVE = 0x4000  # which Python names only from 3.13


def _untouched(nbytes: int) -> NDArray[Any]:
    """Return bytes that take memory only where they are used. A cluster's may not fit."""
    if nbytes <= setting("pool_bytes") or not hasattr(mmap, "MAP_PRIVATE"):
        return HostBuffer.allocate(nbytes).memory
    flags = mmap.MAP_PRIVATE | getattr(
        mmap, "MAP_NORESERVE", _LINUX_NORESERVE * (sys.platform == "linux")
    )
    pages = np.frombuffer(mmap.mmap(-1, nbytes, flags), np.uint8)
    return np.asarray(views.Bytes(views.address(pages), nbytes, pages))


def printable(
    geometry: Any, fetch: Callable[[Any], NDArray[Any]], options: Mapping[str, Any]
) -> NDArray[Any]:
    """Return an ndarray that prints as an array does, having only the elements that are printed.

    `fetch` returns the values under a key. `options` are those of ``np.array2string``.
    """
    given: Any = {**np.get_printoptions(), **{k: v for k, v in options.items() if v is not None}}
    threshold, edge = given["threshold"], given["edgeitems"]
    if geometry.size <= threshold:
        return fetch(...)
    ends = slice(edge), slice(-max(edge, 1), None)
    memory = _untouched(geometry.size * geometry.dtype.itemsize)
    shown: NDArray[Any] = np.ndarray(geometry.shape, geometry.dtype, memory)
    for corner in product(*(ends if n > 2 * edge else [slice(None)] for n in geometry.shape)):
        shown[corner] = fetch(corner)
    return shown


class Mirrors:
    """The copies for one call of `function`. Arrays that alias share a copy, and so still alias.

    Another library's function is given as None. Calling it is no fallback, and cannot be refused.
    """

    def __init__(self, function: object) -> None:
        self._function = function
        self._origins: dict[Storage, tuple[Handle, NDArray[Any]]] = {}
        self._spans: dict[tuple[Storage, int, int], bool] = {}  # whether each may be written
        # Views that are fetched without their gaps, each with the copy that it goes into.
        self._sparse: list[tuple[Handle, NDArray[Any]]] = []
        # What each span that may be written held at first, and its storage's write count then.
        self._before: dict[tuple[Storage, int, int], tuple[NDArray[Any], int]] = {}

    def copy_of(self, array: Handle, is_written: bool) -> NDArray[Any]:
        """Return an ndarray laid out like an array on a device. `fill` gives it the values."""
        data, storage = array._view, array._storage
        assert storage is not None
        if data.size > 1 and self._function is not None and setting("fallback") == "raise":
            raise FallbackError(
                f"{self._complaint(array)}, which config(fallback='raise') forbids; "
                "allow it, or move the array yourself with x.to_device('cpu')"
            )
        if storage not in self._origins:
            contents = storage.value or storage.buffer
            self._origins[storage] = array, _untouched(contents.nbytes)
        origin = self._origins[storage][1]
        start, stop = views.span(data) if data.size else (0, 0)
        if not is_written and 2 * data.nbytes < stop - start:
            self._sparse.append((array, origin))
        elif data.size:
            span = storage, start, stop
            self._spans[span] = self._spans.get(span) or (is_written and views.is_writeable(data))
        return views.moved(data, origin, views.offset(data))

    @property
    def _nbytes(self) -> int:
        spans = sum(stop - start for _, start, stop in self._spans)
        return spans + sum(array._view.nbytes for array, _ in self._sparse)

    def fill(self) -> None:
        """Give the copies their values, unless that would move more than the device allows."""
        for array, _ in self._origins.values():
            if self._nbytes > (limit := array._backend.gather_limit):
                raise FallbackError(
                    f"{self._complaint(array)}: {self._nbytes:,} bytes, over the gather_limit of "
                    f"{limit:,}; raise that in the array's config, or use a slice or map_blocks"
                )
        for array, origin in self._sparse:
            data = array._view
            np.ndarray(data.shape, data.dtype, origin, views.offset(data), data.strides)[...] = (
                array._read()
            )
        for (storage, start, stop), is_written in self._spans.items():
            write_count, copy = storage.write_count, self._origins[storage][1][start:stop]
            storage.materialise().read(start, copy)
            if is_written:
                self._before[storage, start, stop] = copy.copy(), write_count

    def view_for(self, result: NDArray[Any]) -> Handle | None:
        """Return the view on the device that a view of one of the copies stands for."""
        for array, origin in self._origins.values():
            start = views.address(result) - views.address(origin)
            if 0 <= start < origin.nbytes:
                return array._viewed(views.over_phantom(result, start, origin.nbytes))
        return None

    def write_back(self) -> None:
        """Carry to the device whatever the call has changed."""
        for (storage, start, stop), (before, write_count) in self._before.items():
            after = self._origins[storage][1][start:stop]
            changed = after != before
            if not changed.any():
                continue
            with LOCK:
                storage.prepare_for_writing()
                if storage.write_count > write_count + 1 or storage.is_shared:
                    # A thread or a callback has written there in the meantime.
                    storage.buffer.read(start, before)
                    after = np.where(changed, after, before)
                storage.buffer.write(start, after)

    def release(self) -> list[tuple[NDArray[Any], str]]:
        """Let go of the copies. Return those parts that other code has kept, with their devices."""
        kept = {key: weakref.ref(origin) for key, (_, origin) in self._origins.items()}
        self._origins.clear()
        spans = [(kept[storage](), start, stop, storage) for storage, start, stop in self._before]
        return [(x[start:stop], s.backend.device) for x, start, stop, s in spans if x is not None]

    def warn_if_large(self) -> None:
        """Issue a warning, which Python shows once for each line of the program."""
        if self._nbytes > limits.QUIET_FALLBACK_BYTES and setting("fallback") == "warn":
            array, _ = next(iter(self._origins.values()))
            advice = "config(fallback='allow') silences this"
            warn_user(f"{self._complaint(array)}; {advice}", FallbackWarning)

    def _complaint(self, array: Handle) -> str:
        called = "another library" if self._function is None else name_of(self._function)
        return (
            f"this call of {called} cannot run on {array._backend.device}, "
            "so its data has to go to the host"
        )
