"""Device memory, and knowing whether another library can reach it."""

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto import views
from arrayproto.backends import copies
from arrayproto.backends.base import RemoteBuffer
from arrayproto.backends.cuda import launch, transfer
from arrayproto.backends.cuda.pool import Pool
from arrayproto.backends.cuda.runtime import Device, cupy
from arrayproto.backends.host.buffer import HostBuffer
from arrayproto.ir import layout
from arrayproto.ir.ops import DTYPES


class _Lease:
    """Keeps memory alive for another library, which holds on to this for as long as it needs it."""

    def __init__(self, device: Device, pointer: Any) -> None:
        self.device, self.pointer = device, pointer
        device.leases.add(id(self))

    def __del__(self) -> None:
        self.device.has_foreign_work = True
        self.device.leases.discard(id(self))


class DeviceBuffer(RemoteBuffer):
    """Bytes on a GPU.

    Attributes
    ----------
    pointer : cupy.cuda.MemoryPointer
        The first byte, which keeps the memory alive.
    """

    __slots__ = ("_lasting_lease", "_lease", "address", "device", "nbytes", "pointer", "pool")

    def __init__(self, pool: Pool, nbytes: int, pointer: Any = None) -> None:
        self.pool, self.device = pool, pool.device
        self.pointer = pool.allocate(nbytes) if pointer is None else pointer
        self.address: int = self.pointer.ptr
        self.nbytes = nbytes
        self._lease: weakref.ref[_Lease] | None = None
        self._lasting_lease: _Lease | None = None

    @property
    def is_shared(self) -> bool:
        """Whether code outside the library can reach the bytes."""
        return self._lease is not None and self._lease() is not None

    def _leased(self) -> _Lease:
        lease = None if self._lease is None else self._lease()
        if lease is None:
            lease = _Lease(self.device, self.pointer)
            self._lease = weakref.ref(lease)
        return lease

    def lend(self) -> Any:
        """Return a pointer for another library. The buffer is shared for as long as that lives."""
        cuda = cupy().cuda
        memory = cuda.UnownedMemory(self.address, self.nbytes, self._leased(), self.device.number)
        return cuda.MemoryPointer(memory, 0)

    def share_for_good(self) -> None:
        """Count as shared from now on, when there is no telling who else holds the address."""
        self._lasting_lease = self._leased()

    def borrow(self, is_borrowed: bool) -> None:
        """Say whether the library that this memory came from has let go of it."""
        self._lasting_lease = None if is_borrowed else self._leased()

    def take_over(self, other: "DeviceBuffer") -> None:
        """Stand for the memory of another buffer of the same size."""
        self.pointer, self.address = other.pointer, other.address

    def read(self, start: int, into: NDArray[np.uint8]) -> None:
        """Copy bytes to main memory."""
        pointer = self.pointer  # which outlives a `take_over` on another thread
        with self.device:
            self.device.wait_for_others(self.is_shared)
            transfer.download(self.device, pointer.ptr + start, into)

    def write(self, start: int, data: NDArray[np.uint8]) -> None:
        """Copy bytes from main memory."""
        with self.device.turn(self.is_shared):
            transfer.upload(self.device, self.address + start, data)

    def fetch(self, view: NDArray[Any]) -> NDArray[Any]:
        """Return a copy, in main memory, of the elements that a view stands for."""
        if view.size <= 1:
            result = np.empty(view.shape, view.dtype)
            if view.size:
                self.read(views.offset(view), result.reshape(1).view(np.uint8))
            return result
        strides = views.element_strides(view)
        if not view.flags.forc and strides is not None and view.dtype in DTYPES:
            dense = layout.dense_like(view.shape, strides)
            if dense != strides:
                return self._gathered(view, strides, dense)
        start, stop = views.span(view)
        origin = HostBuffer.allocate(stop - start).memory
        self.read(start, origin)
        return np.ndarray(view.shape, view.dtype, origin, views.offset(view) - start, view.strides)

    def _gathered(
        self, view: NDArray[Any], strides: layout.Strides, dense: layout.Strides
    ) -> NDArray[Any]:
        """Close the gaps in a view before it crosses the bus."""
        gathered = DeviceBuffer(self.pool, view.nbytes)
        source = DeviceBuffer(self.pool, self.nbytes, self.pointer)
        places = {copies.SOURCE: (source, views.offset(view)), copies.TARGET: (gathered, 0)}
        with self.device.turn(self.is_shared):
            launch.start(copies.step(view.dtype, view.shape, strides, dense), places, self.pool)
        return gathered.fetch(views.phantom(view.shape, dense, view.dtype))
