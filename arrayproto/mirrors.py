"""Copies in main memory of arrays on a device, so that NumPy can run a function on them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto import limits, views
from arrayproto.backends.host.buffer import HostBuffer
from arrayproto.errors import FallbackError, FallbackWarning, name_of, warn_user
from arrayproto.handle import Handle
from arrayproto.settings import setting
from arrayproto.storage import LOCK, Storage


class Mirrors:
    """The copies for one call of `function`. Arrays that alias share a copy, and so still alias."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._origins: dict[Storage, tuple[Handle, NDArray[Any]]] = {}
        self._spans_read: set[tuple[Storage, int, int]] = set()
        # What each span that may be written held at first, and its storage's write count then.
        self._before: dict[tuple[Storage, int, int], tuple[NDArray[Any], int]] = {}

    def copy_of(self, array: Handle, is_written: bool) -> NDArray[Any]:
        """Return an ndarray with the values and the layout of an array on a device."""
        data, storage = array._data, array._storage
        assert storage is not None
        if data.size > 1 and setting("fallback") == "raise":
            raise FallbackError(
                f"{self._complaint(array)}, which config(fallback='raise') forbids; "
                "allow it, or move the array yourself with x.to_device('cpu')"
            )
        write_count = storage.write_count
        storage.settle()
        if storage not in self._origins:
            self._origins[storage] = array, HostBuffer.allocate(storage.buffer.nbytes).memory
        origin = self._origins[storage][1]
        if data.size:
            start, stop = views.span(data)
            if (storage, start, stop) not in self._spans_read:
                storage.buffer.read(start, origin[start:stop])
                self._spans_read.add((storage, start, stop))
            if is_written and views.is_writeable(data):
                self._before[storage, start, stop] = origin[start:stop].copy(), write_count
        return views.moved(data, origin, views.offset(data))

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
                is_stale = storage.write_count != write_count or storage.is_shared
                storage.prepare_for_writing()
                if is_stale:  # a thread or a callback has written there in the meantime
                    storage.buffer.read(start, before)
                    after = np.where(changed, after, before)
                storage.buffer.write(start, after)

    def warn_if_large(self) -> None:
        """Issue a warning, which Python shows once for each line of the program."""
        moved = sum(stop - start for _, start, stop in self._spans_read)
        if moved > limits.QUIET_FALLBACK_BYTES and setting("fallback") == "warn":
            array, _ = next(iter(self._origins.values()))
            advice = "config(fallback='allow') silences this"
            warn_user(f"{self._complaint(array)}; {advice}", FallbackWarning)

    def _complaint(self, array: Handle) -> str:
        return (
            f"this call of {name_of(self._function)} cannot run on {array._backend.device}, "
            "so its data has to go to the host"
        )
