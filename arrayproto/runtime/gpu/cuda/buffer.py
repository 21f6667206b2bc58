"""Device memory, and knowing whether another library can reach it."""

import weakref
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from arrayproto.jit.kernel import Step
from arrayproto.runtime import copies
from arrayproto.runtime.gpu import launch
from arrayproto.runtime.gpu.cuda import transfer
from arrayproto.runtime.gpu.cuda.device import CudaDevice
from arrayproto.runtime.gpu.cuda.pool import CudaPool
from arrayproto.runtime.gpu.cuda.runtime import cupy
from arrayproto.runtime.gpu.gpu import GpuBuffer

_NO_STAND_IN = None, None


def pointer_to(address: int, nbytes: int, owner: object, device: CudaDevice) -> Any:
    """Return CuPy's pointer to some memory, which keeps that memory's owner alive."""
    cuda = cupy().cuda
    return cuda.MemoryPointer(cuda.UnownedMemory(address, nbytes, owner, device.number), 0)


class _Lease:
    """Keeps memory alive for another library, which holds on to this for as long as it needs it."""

    def __init__(self, device: CudaDevice, pointer: object) -> None:
        self.device, self.pointer = device, pointer
        device.leases.add(id(self))

    def __del__(self) -> None:
        self.device.has_foreign_work = True
        self.device.leases.discard(id(self))


class DeviceBuffer(GpuBuffer):
    """Bytes on a GPU.

    Attributes
    ----------
    pointer : cupy.cuda.MemoryPointer
        The first byte, which keeps the memory alive.
    lease : weak reference or None
        What another library holds for as long as it can reach the bytes.
    stand_in : pair
        A view, and another library's array for it, which is lent out for one call at a time.
    """

    __slots__ = ("_lasting_lease", "lease", "pointer", "stand_in", "start")

    device: CudaDevice

    def __init__(self, pool: CudaPool, nbytes: int, pointer: Any = None) -> None:
        self.pool, self.device = pool, pool.device
        self.pointer = pool.allocate(nbytes) if pointer is None else pointer
        self.address = self.start = self.pointer.ptr
        self.nbytes, self.filled = nbytes, None
        self.stand_in: tuple[object, Any] = _NO_STAND_IN
        self.lease: weakref.ref[_Lease] | None = None
        self._lasting_lease: _Lease | None = None

    @property
    def is_shared(self) -> bool:
        """Whether code outside the library can reach the bytes."""
        return self.lease is not None and self.lease() is not None

    def _leased(self) -> _Lease:
        lease = None if self.lease is None else self.lease()
        if lease is None:
            lease = _Lease(self.device, self.pointer)
            self.lease, self.filled = weakref.ref(lease), None
        return lease

    def export_pointer(self) -> object:
        """Return a pointer for another library. The buffer is shared for as long as that lives."""
        return pointer_to(self.address, self.nbytes, self._leased(), self.device)

    def share_permanently(self) -> None:
        """Count as shared from now on, when there is no telling who else holds the address."""
        self._lasting_lease = self._leased()

    def borrow(self, is_borrowed: bool) -> None:
        """Say whether the library that this memory came from has let go of it."""
        self._lasting_lease = None if is_borrowed else self._leased()

    def sibling(self, nbytes: int) -> Self:
        """Return an uninitialised buffer from the same pool."""
        return type(self)(self.pool, nbytes)

    def take_over(self, other: Self) -> None:
        """Switch to the memory of another buffer of the same size."""
        self.pointer, self.address, self.start = other.pointer, other.address, other.start
        self.stand_in = _NO_STAND_IN

    def read(self, start: int, into: NDArray[np.uint8]) -> None:
        """Copy bytes to main memory."""
        pointer = self.pointer  # keeps the memory alive if another thread calls `take_over`
        with self.device:
            self.device.wait_for_others(self.is_shared)
            ready = self.filled or self.device.stream
            transfer.download(self.device, pointer.ptr + start, into, ready)

    def write(self, start: int, data: NDArray[np.uint8]) -> None:
        """Copy bytes from main memory."""
        self.filled = None
        with self.device.ordered(self.is_shared):
            transfer.upload(self.device, self.address + start, data)

    def _copy(self, step: Step, offset: int, target: Self) -> None:
        source = DeviceBuffer(self.pool, self.nbytes, self.pointer)  # as in `read`
        places = {copies.SOURCE: (source, offset), copies.TARGET: (target, 0)}
        with self.device.ordered(self.is_shared):
            launch.start(step, places, self.device)
