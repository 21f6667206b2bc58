"""Bytes that are in main memory, on one other device, or on both."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.backends.auto.sites import Site
from arrayproto.common.compiled import observed
from arrayproto.jit.ir.buffer import NOT_ON_HOST, Buffer
from arrayproto.jit.ir.nodes import Layout
from arrayproto.runtime import views
from arrayproto.runtime.cpu.buffer import HostBuffer

_BYTE = np.dtype(np.uint8)


def downloaded(copy: Buffer) -> HostBuffer:
    """Return another device's bytes in new memory, so that a failure on the way harms nothing."""
    download = HostBuffer.allocate(copy.nbytes)
    copy.read(0, download.memory)
    return download


class Account:
    """For a group of arrays that are used together, the time that each device would have saved.

    The group moves to a device when that nears the cost of the transfer.

    Attributes
    ----------
    credit : dict
        By site, the seconds that its operations would have saved, less the transfers that they
        would have needed.
    nbytes : int
        The most that one operation has read and written.
    """

    __slots__ = ("credit", "nbytes")

    def __init__(self) -> None:
        self.credit: dict[Site, float] = {}
        self.nbytes = 0

    def charge_download(self, nbytes: int) -> None:
        """Note that the program has needed some bytes in main memory."""
        for site, credit in self.credit.items():
            if credit > 0:
                self.credit[site] = max(credit - site.seconds("download", nbytes), 0)


@observed
class MovableBuffer(Buffer):
    """The buffer of an `AutoDevice`. Reading leaves a copy behind, and writing outdates the other.

    Attributes
    ----------
    host : HostBuffer or None
        The main memory, which stays the same once there is any.
    site, copy
        The other device that has the current values, and its buffer, or None.
    is_on_device : bool
        Whether only that device has them.
    is_seen : bool
        Whether NumPy has had the values since a kernel wrote them. Until then `memory` is
        `NOT_ON_HOST`, so that its first use comes through `move_to_host` and is charged for.
    is_new : bool
        Whether the values came from main memory, and no operation has used them yet.
    """

    host: HostBuffer | None = None
    site: Site | None = None
    copy: Buffer | None = None
    account: Account | None = None
    is_seen = True
    is_new = True
    _has_gaps = False
    _fetching_seconds = 0.0

    def __init__(self, nbytes: int, layout: Layout | None = None) -> None:
        """Make a buffer with no memory yet. A cluster cuts it into chunks by its `layout`."""
        self.nbytes = nbytes
        self.layout = layout or ((nbytes,), (1,), _BYTE)
        self.size = nbytes // self.layout[2].itemsize

    @classmethod
    def adopt(cls, array: NDArray[Any]) -> "MovableBuffer":
        """Return the memory that a non-empty array spans."""
        host, strides = HostBuffer.adopt(array), views.element_strides(array)
        is_dense = strides is not None and array.flags.forc
        buffer = cls(host.nbytes, (array.shape, strides or (), array.dtype) if is_dense else None)
        buffer.host, buffer.size, buffer._has_gaps = host, array.size, not is_dense
        return buffer

    @property
    def is_shared(self) -> bool:
        """Whether code outside the library can reach the bytes."""
        return self.host is not None and self.host.is_shared

    @property
    def is_pinned_to_host(self) -> bool:
        """Whether other code may change the bytes, or those in the gaps, without our knowing."""
        return self._has_gaps or self.is_shared

    @property
    def memory(self) -> NDArray[Any]:
        """The bytes, for views that stay inside the library."""
        return self.on_host().memory if self.is_seen else NOT_ON_HOST

    def export(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Return the bytes for views that leave the library, after `move_to_host` to write."""
        return self.on_host().export(dtype)

    def borrow(self, is_borrowed: bool) -> None:
        """Say whether the owner of adopted memory has promised to leave it alone for now."""
        self.on_host().borrow(is_borrowed)

    def write(self, start: int, data: NDArray[np.uint8]) -> None:
        """Fill a new buffer from main memory."""
        self.on_host().write(start, data)

    def on_host(self) -> HostBuffer:
        """Return the buffer in main memory, up to date."""
        if self.host is None:
            self.host = HostBuffer.allocate(self.nbytes)
        if self.is_on_device and self.copy is not None:
            self.copy.read(0, self.host.memory)
            self.is_on_device, self._fetching_seconds = False, 0.0
        return self.host

    def on(self, site: Site) -> Buffer:
        """Return the buffer on another device, up to date."""
        if self.site is site and self.copy is not None:
            return self.copy
        # Any assignment makes the compiled core wait for the lock before its next write.
        self.is_new = self.is_new
        copy = site.backend.allocate_for(views.phantom(*self.layout))
        copy.write(0, self.on_host().memory)
        if not self.is_pinned_to_host:
            self._keep(site, copy)
        return copy

    def resident_at(self, location: str) -> Buffer | None:
        """Return the buffer on another device, if that is at a location and can be relied on."""
        site = self.site
        is_there = site is not None and site.is_durable and site.backend.location == location
        return self.copy if is_there else None

    def _keep(self, site: Site, copy: Buffer) -> None:
        if self.site is not site:
            self.forget_copy()
            site.residents.add(self)
        self.site, self.copy = site, copy

    def forget_copy(self) -> None:
        """Let go of what the other device has."""
        if self.site is not None:
            self.site.residents.discard(self)
            self.site = self.copy = None

    def written_on(self, site: Site, copy: Buffer) -> None:
        """Note that only a buffer on another device is up to date. A cluster's is downloaded."""
        if not site.is_durable:
            self.saved(site, copy, downloaded(copy))
            return
        self._keep(site, copy)
        self.is_on_device, self.is_seen, self.is_new = True, False, False

    def saved(self, site: Site, copy: Buffer, download: HostBuffer) -> None:
        """Take a buffer on another device, and its download, for the current values."""
        if self.host is None:
            self.host = download
        else:
            np.copyto(self.host.memory, download.memory)
        self._keep(site, copy)
        self.is_on_device, self.is_seen, self.is_new = False, True, False

    def written_on_host(self) -> None:
        """Note that a kernel on the CPU writes the bytes."""
        self.forget_copy()
        self.is_seen, self.is_new = self.account is None, False

    def move_to_host(self, to_write: bool) -> None:
        """Make `memory` the bytes, for NumPy to read or with `to_write` to change."""
        self.on_host()
        if not self.is_seen and self.account is not None:
            self.account.charge_download(self.nbytes)
        self.is_seen = True
        if to_write:
            self.forget_copy()
            self.is_new = True

    def fetch(self, view: NDArray[Any]) -> NDArray[Any]:
        """Return a few elements from the other device, or all once that would have been quicker."""
        if self.is_on_device and self.site is not None and self.copy is not None:
            self._fetching_seconds += self.site.seconds("download", view.nbytes)
            if self._fetching_seconds < self.site.seconds("download", self.nbytes):
                return self.copy.fetch(view)
        return self.on_host().fetch(view)
