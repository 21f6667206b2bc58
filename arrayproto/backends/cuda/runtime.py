"""Finding CuPy and a device, and working on that device in order."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from arrayproto.errors import BackendUnavailableError

INSTALL = (
    "install it with `pip install 'arrayproto[cuda13]'`, "
    "or 'arrayproto[cuda12]' if nvidia-smi reports CUDA 12"
)


@cache
def cupy() -> Any:
    """Return CuPy, which is imported at first use."""
    try:
        import cupy as module
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else "does not load"
        raise BackendUnavailableError(f"CUDA needs CuPy, which {cause}; {INSTALL}") from error
    return module


def has_driver() -> bool:
    """Tell whether NVIDIA's driver is installed, without the second that importing CuPy takes."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def device_count() -> int:
    """Return the number of devices, or raise an error that says why there are none."""
    runtime = cupy().cuda.runtime
    try:
        return int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        raise BackendUnavailableError(
            f"CUDA finds no usable GPU and driver ({error}). Check that nvidia-smi runs. "
            f"If it does, CuPy may not match the driver: {INSTALL}"
        ) from None


class _Callers(threading.local):
    """The devices that a thread has stepped away from."""

    def __init__(self) -> None:
        self.devices: list[int] = []


class Device:
    """One GPU. All our work on it goes to CUDA's default stream, and so runs in order.

    Attributes
    ----------
    architecture : int
        The compute capability, such as 90.
    leases : set
        A token for each piece of memory that another library can reach.
    has_foreign_work : bool
        Whether another library may still be using, on a stream of its own, memory that it has
        given back.
    """

    def __init__(self, number: int) -> None:
        count = device_count()
        if number >= count:
            usable = ", ".join(str(other) for other in range(count)) or "none"
            raise BackendUnavailableError(
                f"there is no CUDA device {number}; the usable values of device_id are: {usable}"
            )
        cuda = cupy().cuda
        self.number = number
        self.runtime = cuda.runtime
        self.stream = cuda.Stream.null
        self.architecture = int(cuda.Device(number).compute_capability)
        self.leases: set[int] = set()
        self.has_foreign_work = False
        self._callers = _Callers()

    def __enter__(self) -> None:
        """Make this the thread's current device for a while."""
        previous = self.runtime.getDevice()
        self._callers.devices.append(previous)
        if previous != self.number:
            self.runtime.setDevice(self.number)

    def __exit__(self, *exception: object) -> None:
        previous = self._callers.devices.pop()
        if previous != self.number:
            self.runtime.setDevice(previous)

    def wait(self) -> None:
        """Wait for our own work."""
        with self:
            self.stream.synchronize()

    def wait_for_others(self, is_shared: bool) -> None:
        """Wait for every stream, if we are about to use memory that they may be using."""
        if is_shared or self.has_foreign_work:
            self.has_foreign_work = False
            self.runtime.deviceSynchronize()

    @contextmanager
    def turn(self, is_shared: bool) -> Iterator[None]:
        """Use this device. With `is_shared`, do so between whatever other libraries do on it."""
        with self:
            self.wait_for_others(is_shared)
            yield
            if is_shared:
                self.stream.synchronize()


def is_started() -> bool:
    """Tell whether any device has been opened."""
    return open_device.cache_info().currsize > 0


@cache
def open_device(number: int) -> Device:
    """Return a device, or raise `BackendUnavailableError`."""
    return Device(number)
