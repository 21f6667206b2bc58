"""Copies between main memory and a device.

The driver moves pageable memory slowly, on one thread. So several threads each carry chunks
through a block of pinned memory, and one's copy on the host overlaps another's on the bus.
"""

import ctypes
import threading
from collections.abc import Callable
from concurrent import futures
from functools import cache

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import hooks, limits
from arrayproto.common.settings import setting
from arrayproto.runtime import views
from arrayproto.runtime.gpu.cuda.device import CudaDevice

_MOST_WORKERS = 8  # more only compete for the bus
_PORTABLE = 1  # CUDA's flag for memory that every device takes as pinned

_worker = threading.local()


@cache
def _workers() -> futures.Executor:
    return futures.ThreadPoolExecutor(_MOST_WORKERS, "arrayproto-transfer")


def _pinned_block(device: CudaDevice) -> int:
    """Return the address of this worker's block, which is never freed."""
    if not hasattr(_worker, "block"):
        _worker.block = device.runtime.hostAlloc(limits.TRANSFER_BYTES, _PORTABLE)
    return int(_worker.block)


def _in_chunks(device: CudaDevice, nbytes: int, carry: Callable[[int, int, int], None]) -> None:
    """Call `carry` with a pinned block, an offset and a length for each chunk."""
    starts = iter(range(0, nbytes, limits.TRANSFER_BYTES))

    def work() -> None:
        with device:
            for start in starts:
                carry(_pinned_block(device), start, min(limits.TRANSFER_BYTES, nbytes - start))

    count = min(max(setting("threads"), 2), _MOST_WORKERS, -(-nbytes // limits.TRANSFER_BYTES))
    jobs = [_workers().submit(work) for _ in range(count)]
    try:
        futures.wait(jobs)
    finally:
        futures.wait(jobs)  # after Ctrl-C too, since the caller's memory must outlive the workers
    for job in jobs:
        job.result()


def upload(device: CudaDevice, target: int, data: NDArray[np.uint8]) -> None:
    """Copy contiguous bytes to an address on the current device."""
    source, runtime = views.address(data), device.runtime

    def carry(block: int, start: int, length: int) -> None:
        ctypes.memmove(block, source + start, length)
        runtime.memcpy(target + start, block, length, runtime.memcpyHostToDevice)

    with hooks.span("transfer", "to the device", device.name, data.size):
        if data.size > limits.TRANSFER_BYTES:
            _in_chunks(device, data.size, carry)
        else:
            runtime.memcpy(target, source, data.size, runtime.memcpyHostToDevice)


def download(device: CudaDevice, source: int, into: NDArray[np.uint8]) -> None:
    """Fill contiguous bytes from an address on the current device."""
    target, runtime = views.address(into), device.runtime

    def carry(block: int, start: int, length: int) -> None:
        runtime.memcpy(block, source + start, length, runtime.memcpyDeviceToHost)
        ctypes.memmove(target + start, block, length)

    with hooks.span("transfer", "to the host", device.name, into.size):
        if into.size > limits.TRANSFER_BYTES:
            _in_chunks(device, into.size, carry)
        else:
            runtime.memcpy(target, source, into.size, runtime.memcpyDeviceToHost)
