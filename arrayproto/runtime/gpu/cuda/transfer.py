"""Copies between main memory and a device.

The driver moves pageable memory slowly, on one thread. So several threads each carry chunks
through a block of pinned memory, and one's copy on the host overlaps another's on the bus. Each
has a stream of its own, so that kernels run meanwhile.
"""

import ctypes
import threading
from collections.abc import Callable
from concurrent import futures
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import hooks, limits
from arrayproto.common.settings import setting
from arrayproto.runtime import views
from arrayproto.runtime.gpu import ON_SHORTAGE
from arrayproto.runtime.gpu.cuda.device import CudaDevice
from arrayproto.runtime.gpu.cuda.runtime import cupy

_MOST_WORKERS = 8  # more only compete for the bus
_PORTABLE = 1  # CUDA's flag for memory that every device takes as pinned

# By device, memory for an upload to wait in, and the event after which it is free again.
_landings: dict[CudaDevice, tuple[Any, Any]] = {}
ON_SHORTAGE.append(_landings.clear)


class _Worker(threading.local):
    """A thread's block of pinned memory, which is never freed, and its stream on each device."""

    def __init__(self) -> None:
        self.block = 0
        self._streams: dict[CudaDevice, Any] = {}

    def begin(self, device: CudaDevice) -> None:
        self.block = self.block or device.runtime.hostAlloc(limits.TRANSFER_BYTES, _PORTABLE)
        if device not in self._streams:
            self._streams[device] = cupy().cuda.Stream(non_blocking=True)

    def copy(self, device: CudaDevice, target: int, source: int, nbytes: int) -> None:
        runtime, stream = device.runtime, self._streams[device]
        runtime.memcpyAsync(target, source, nbytes, runtime.memcpyDefault, stream.ptr)
        stream.synchronize()


_worker = _Worker()


@cache
def _workers() -> futures.Executor:
    return futures.ThreadPoolExecutor(_MOST_WORKERS, "arrayproto-transfer")


def _in_chunks(device: CudaDevice, nbytes: int, carry: Callable[[int, int], None]) -> None:
    """Call `carry` with an offset and a length for each chunk."""
    starts = iter(range(0, nbytes, limits.TRANSFER_BYTES))

    def work() -> None:
        with device:
            _worker.begin(device)
            for start in starts:
                carry(start, min(limits.TRANSFER_BYTES, nbytes - start))

    count = min(max(setting("threads"), 2), _MOST_WORKERS, -(-nbytes // limits.TRANSFER_BYTES))
    jobs = [_workers().submit(work) for _ in range(count)]
    try:
        futures.wait(jobs)
    finally:
        futures.wait(jobs)  # after Ctrl-C too, since the caller's memory must outlive the workers
    for job in jobs:
        job.result()


def _take_landing(device: CudaDevice, nbytes: int) -> Any:
    """Return memory that no kernel uses, or None if there is no room for it."""
    memory, is_free = _landings.pop(device, (None, None))
    if memory is not None and memory.size >= nbytes:
        is_free.synchronize()
        return memory
    has_room = nbytes <= min(limits.LANDING_BYTES, device.runtime.memGetInfo()[0] // 4)
    return cupy().cuda.Memory(nbytes) if has_room else None


def _upload_in_chunks(device: CudaDevice, target: int, source: int, nbytes: int) -> None:
    # Kernels that are still running may use the target, even if the pool has handed it out again.
    # So the bytes land elsewhere meanwhile, and our stream then moves them at the card's speed.
    landing = None if device.stream.done else _take_landing(device, nbytes)
    if landing is None:
        device.stream.synchronize()
    first = target if landing is None else landing.ptr

    def carry(start: int, length: int) -> None:
        ctypes.memmove(_worker.block, source + start, length)
        _worker.copy(device, first + start, _worker.block, length)

    _in_chunks(device, nbytes, carry)
    if landing is not None:
        runtime = device.runtime
        runtime.memcpyAsync(target, first, nbytes, runtime.memcpyDeviceToDevice, device.stream.ptr)
        _landings[device] = landing, device.new_event()


def upload(device: CudaDevice, target: int, data: NDArray[np.uint8]) -> None:
    """Copy contiguous bytes to an address on the current device."""
    source, runtime = views.address(data), device.runtime
    with hooks.span("transfer", "to the device", device.name, data.size):
        if data.size > limits.TRANSFER_BYTES:
            _upload_in_chunks(device, target, source, data.size)
        else:
            runtime.memcpy(target, source, data.size, runtime.memcpyHostToDevice)


def download(device: CudaDevice, source: int, into: NDArray[np.uint8], ready: Any) -> None:
    """Fill contiguous bytes from an address on the current device, once an event or stream is."""
    target, runtime = views.address(into), device.runtime

    def carry(start: int, length: int) -> None:
        _worker.copy(device, _worker.block, source + start, length)
        ctypes.memmove(target + start, _worker.block, length)

    with hooks.span("transfer", "to the host", device.name, into.size):
        if into.size > limits.TRANSFER_BYTES:
            ready.synchronize()
            _in_chunks(device, into.size, carry)
        else:
            runtime.memcpy(target, source, into.size, runtime.memcpyDeviceToHost)
