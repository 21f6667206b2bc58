"""Memory for a GPU whose driver hands out objects instead of addresses."""

from abc import abstractmethod
from contextlib import suppress
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import hooks
from arrayproto.common.errors import UnsupportedError
from arrayproto.common.locking import LOCK
from arrayproto.jit.kernel import Step
from arrayproto.runtime import copies
from arrayproto.runtime.cpu.buffer import HostBuffer
from arrayproto.runtime.gpu import launch
from arrayproto.runtime.gpu.gpu import Gpu, GpuBuffer
from arrayproto.runtime.remote import made_up_address

_SMALLEST_BYTES = 256
_IDLE_SHARE = 4  # of the limit


class Driver(Gpu):
    """A GPU that also makes and copies its own memory. None of its methods is called twice at once.

    Attributes
    ----------
    memory_bytes : int or None
        All that it has, if it tells.
    largest_bytes : int
        The most that a kernel can reach in one piece.
    """

    memory_bytes: int | None
    largest_bytes: int

    @abstractmethod
    def create(self, nbytes: int) -> Any:
        """Return the handle of new memory, which is freed with it, or raise `MemoryError`."""

    @abstractmethod
    def read(self, handle: Any, start: int, into: NDArray[np.uint8]) -> None:
        """Copy bytes to main memory, after all earlier work."""

    @abstractmethod
    def write(self, handle: Any, start: int, data: NDArray[np.uint8]) -> None:
        """Copy bytes from main memory, after all earlier work."""


class Pool:
    """The memory of all arrays with one `memory_fraction` on one device.

    Memory comes back from finalisers, which can run anywhere. So they only append to a list.
    """

    def __init__(self, device: Driver, fraction: float) -> None:
        self.device, self.fraction = device, fraction
        self.limit = max(int(fraction * (device.memory_bytes or 4 * device.largest_bytes)), 1)
        self.returned: list[tuple[int, Any]] = []
        self._idle: dict[int, list[Any]] = {}  # by size, with the one used longest ago first
        self._held_bytes = self._idle_bytes = 0
        # Or one whose loan ends in a cycle of garbage would be finalised before it came back.
        self._held: set[Any] = set()

    def take(self, nbytes: int) -> tuple[int, Any]:
        """Return the size and the handle of memory with room for some bytes."""
        step = max(1 << nbytes.bit_length() >> 4, _SMALLEST_BYTES)  # wastes an eighth at most
        size = min(max(-(-nbytes // step), 1) * step, self.device.largest_bytes)
        with LOCK:
            while self.returned:
                other, handle = self.returned.pop()
                self._idle[other] = [*self._idle.pop(other, ()), handle]
                self._idle_bytes += other
            if self._idle.get(size):
                self._idle_bytes -= size
                return size, self._idle[size].pop()
            for most_idle in (self.limit // _IDLE_SHARE, 0):
                self._trim(most_idle)
                if self.device.memory_bytes is None or self._held_bytes + size <= self.limit:
                    with suppress(MemoryError):
                        handle = self.device.create(size)
                        self._held.add(handle)
                        self._held_bytes += size
                        return size, handle
        raise MemoryError(
            f"Unable to allocate {nbytes:,} bytes on {self.device.name}: arrays hold "
            f"{self._held_bytes:,} under memory_fraction={self.fraction}. Delete arrays, move some "
            "with to_device('cpu'), or raise memory_fraction"
        )

    def _trim(self, most_idle: int) -> None:
        while self._idle_bytes > most_idle:
            size = next(iter(self._idle))
            self._held.difference_update(self._idle[size])
            freed = size * len(self._idle.pop(size))
            self._idle_bytes, self._held_bytes = self._idle_bytes - freed, self._held_bytes - freed


pool_for = cache(Pool)


class _Loan:
    """Memory that goes back to its pool with this object."""

    __slots__ = ("handle", "returned", "size")

    def __init__(self, pool: Pool, nbytes: int) -> None:
        self.size, self.handle = pool.take(nbytes)
        self.returned = pool.returned

    def __del__(self) -> None:
        if hasattr(self, "returned"):
            self.returned.append((self.size, self.handle))


class PooledBuffer(GpuBuffer):
    """Bytes on a GPU, or in main memory if they are more than it takes in one piece."""

    __slots__ = ("_bytes", "address", "device", "nbytes", "pool")

    device: Driver
    start = 0
    is_shared = False

    def __init__(self, pool: Pool, nbytes: int) -> None:
        self.pool, self.device, self.nbytes = pool, pool.device, nbytes
        fits = nbytes <= pool.device.largest_bytes
        self._bytes = _Loan(pool, nbytes) if fits else HostBuffer.allocate(nbytes)
        self.address = made_up_address()

    @property
    def handle(self) -> Any:
        """The driver's object."""
        if isinstance(self._bytes, HostBuffer):
            raise UnsupportedError(f"it takes {self.device.largest_bytes:,} bytes in one piece")
        return self._bytes.handle

    def sibling(self, nbytes: int) -> Self:
        """Return an uninitialised buffer from the same pool."""
        return type(self)(self.pool, nbytes)

    def take_over(self, other: Self) -> None:
        """Stand for the memory of another buffer of the same size."""
        self._bytes = other._bytes

    def read(self, start: int, into: NDArray[np.uint8]) -> None:
        """Copy bytes to main memory."""
        with hooks.span("transfer", "to the host", self.device.name, into.size), LOCK:
            if isinstance(self._bytes, HostBuffer):
                into[...] = self._bytes.memory[start : start + into.size]
            elif into.size:
                self.device.read(self.handle, start, into)

    def write(self, start: int, data: NDArray[np.uint8]) -> None:
        """Copy bytes from main memory."""
        with hooks.span("transfer", "to the device", self.device.name, data.size), LOCK:
            if isinstance(self._bytes, HostBuffer):
                self._bytes.write(start, data)
            elif data.size:
                self.device.write(self.handle, start, data)

    def _copy(self, step: Step, offset: int, target: Self) -> None:
        places = {copies.SOURCE: (self, offset), copies.TARGET: (target, 0)}
        with LOCK:
            launch.start(step, places, self.device)
