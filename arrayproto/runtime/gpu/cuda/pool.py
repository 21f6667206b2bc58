"""Device memory for reuse, up to a share of the device."""

from functools import cache
from typing import TYPE_CHECKING

from arrayproto.runtime.gpu import ON_SHORTAGE
from arrayproto.runtime.gpu.cuda.device import CudaDevice
from arrayproto.runtime.gpu.cuda.runtime import cupy

if TYPE_CHECKING:
    from cupy.cuda import MemoryPointer

_POOLS: list["CudaPool"] = []


class CudaPool:
    """The memory of all arrays with one `memory_fraction` on one device."""

    def __init__(self, device: CudaDevice, fraction: float) -> None:
        self.device, self.fraction = device, fraction
        self.blocks = cupy().cuda.MemoryPool()
        with device:
            self.limit = max(int(fraction * device.runtime.memGetInfo()[1]), 1)
            self.blocks.set_limit(size=self.limit)
        _POOLS.append(self)

    def allocate(self, nbytes: int) -> "MemoryPointer":
        """Return a CuPy pointer to new memory."""
        if self.device.runtime.getDevice() != self.device.number:
            with self.device:
                return self.allocate(nbytes)
        try:
            return self.blocks.malloc(nbytes)
        except MemoryError:
            for release in ON_SHORTAGE:
                release()
            for pool in _POOLS:
                pool.blocks.free_all_blocks()
            cupy().get_default_memory_pool().free_all_blocks()
        try:
            return self.blocks.malloc(nbytes)
        except MemoryError:
            free, total = self.device.runtime.memGetInfo()
            raise MemoryError(
                f"Unable to allocate {nbytes:,} bytes on {self.device.name}: arrays hold "
                f"{self.blocks.used_bytes():,} of the {self.limit:,} that memory_fraction="
                f"{self.fraction} allows, and the device has {free:,} free of {total:,}. "
                "Delete arrays, move some with to_device('cpu'), or raise memory_fraction"
            ) from None


pool_for = cache(CudaPool)
