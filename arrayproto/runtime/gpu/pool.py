"""Memory for a GPU whose driver hands out objects instead of addresses."""

from abc import abstractmethod
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import hooks
from arrayproto.common.errors import ArrayProtoError, BackendUnavailableError, UnsupportedError
from arrayproto.common.locking import LOCK
from arrayproto.jit.kernel import Step
from arrayproto.runtime import copies
from arrayproto.runtime.cpu.buffer import HostBuffer
from arrayproto.runtime.gpu import launch
from arrayproto.runtime.gpu.gpu import Gpu, GpuBuffer
from arrayproto.runtime.remote import made_up_address

_SMALLEST_BYTES = 256
_IDLE_SHARE = 4  # idle memory is trimmed to a quarter of the limit


def import_driver(module: str, complaint: str, extra: str) -> ModuleType:
    """Import a driver's package at first use, or say which extra installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        fix = f"install it with `pip install 'arrayproto[{extra}]'`"
        raise BackendUnavailableError(f"{complaint}; {fix}") from error


class Driver(Gpu):
    """A GPU that also allocates and copies its own memory. Calls to it are never concurrent.

    Attributes
    ----------
    memory_bytes : int or None
        The size of the device's memory, if the driver reports it.
    largest_bytes : int
        The size of the largest buffer that a kernel can use.
    """

    memory_bytes: int | None
    largest_bytes: int

    def compile_error(self, error: Exception) -> ArrayProtoError:
        """Return the error to raise when the driver rejects a kernel's source."""
        return ArrayProtoError(f"{self.description} could not compile a kernel:\n{error}")

    @abstractmethod
    def create(self, nbytes: int) -> object:
        """Return the handle of new memory, which is freed with it, or raise `MemoryError`."""

    @abstractmethod
    def read(self, handle: Any, start: int, into: NDArray[np.uint8]) -> None:
        """Copy bytes to main memory, after all earlier work."""

    @abstractmethod
    def write(self, handle: Any, start: int, data: NDArray[np.uint8]) -> None:
        """Copy bytes from main memory, after all earlier work."""


class DriverPool:
    """The memory of all arrays with one `memory_fraction` on one device.

    Finalisers return memory, and they can run at any point. So they only append to `returned`.
    """

    def __init__(self, device: Driver, fraction: float) -> None:
        self.device, self.fraction = device, fraction
        self.limit = max(int(fraction * (device.memory_bytes or 4 * device.largest_bytes)), 1)
        self.returned: list[tuple[int, object]] = []
        self._idle: dict[int, list[object]] = {}  # by size, least recently used first
        self._held_bytes = self._idle_bytes = 0
        # Keep every handle alive here, or the collector could free one before it is returned.
        self._held: set[object] = set()

    def take(self, nbytes: int) -> tuple[int, object]:
        """Return the size and the handle of memory with room for some bytes."""
        step = max(1 << nbytes.bit_length() >> 4, _SMALLEST_BYTES)  # wastes an eighth at most
        size = min(max(-(-nbytes // step), 1) * step, self.device.largest_bytes)
        with LOCK:
            while self.returned:
                (other, handle), self.returned[-1:] = self.returned[-1], ()  # No handler runs here.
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


pool_for = cache(DriverPool)


class _Allocation:
    """Memory that returns to its pool when this object is finalised."""

    __slots__ = ("handle", "returned", "size")

    def __init__(self, pool: DriverPool, nbytes: int) -> None:
        self.size, self.handle = pool.take(nbytes)
        self.returned = pool.returned

    def __del__(self) -> None:
        if hasattr(self, "returned"):
            self.returned.append((self.size, self.handle))


class PooledBuffer(GpuBuffer):
    """Bytes on a GPU, or in main memory if they exceed the GPU's largest buffer."""

    __slots__ = ("_bytes",)

    device: Driver
    start = 0
    is_shared, lease = False, None

    def __init__(self, pool: DriverPool, nbytes: int) -> None:
        self.pool, self.device, self.nbytes = pool, pool.device, nbytes
        fits = nbytes <= pool.device.largest_bytes
        self._bytes = _Allocation(pool, nbytes) if fits else HostBuffer.allocate(nbytes)
        self.address = made_up_address()

    @property
    def handle(self) -> object:
        """The driver's object."""
        if isinstance(self._bytes, HostBuffer):
            raise UnsupportedError(f"it takes {self.device.largest_bytes:,} bytes in one piece")
        return self._bytes.handle

    def sibling(self, nbytes: int) -> Self:
        """Return an uninitialised buffer from the same pool."""
        return type(self)(self.pool, nbytes)

    def take_over(self, other: Self) -> None:
        """Switch to the memory of another buffer of the same size."""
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
