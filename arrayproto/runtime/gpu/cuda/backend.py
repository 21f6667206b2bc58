"""The backend for CUDA and ROCm."""

from arrayproto.common.caching import cached_attribute
from arrayproto.common.locking import LOCK
from arrayproto.jit.kernel import Step
from arrayproto.runtime.base import Arguments, Overwrite, Scope
from arrayproto.runtime.gpu.backend import GpuBackend, GpuOptions
from arrayproto.runtime.gpu.cuda.buffer import DeviceBuffer
from arrayproto.runtime.gpu.cuda.device import CudaDevice, open_device
from arrayproto.runtime.gpu.cuda.driver import packed_cublas
from arrayproto.runtime.gpu.cuda.pool import CudaPool, pool_for


class CudaBackend(GpuBackend):
    """Kernels on one of CuPy's devices, whose memory other libraries can share."""

    gpu: CudaDevice
    pool: CudaPool
    library = Scope.CUPY, Scope.REMOTE

    def __init__(self, config: GpuOptions) -> None:
        gpu = open_device(config.device_id)
        super().__init__(config, gpu, pool_for(gpu, config.memory_fraction))

    @cached_attribute
    def cublas(self) -> bytes | None:
        """The addresses for the compiled core. The library is loaded at the first product."""
        with LOCK, self.gpu:
            return packed_cublas(self.gpu.number) if self.gpu.driver else None

    def allocate(self, nbytes: int) -> DeviceBuffer:
        """Return an uninitialised buffer from the pool."""
        return DeviceBuffer(self.pool, nbytes)

    def run(self, step: Step, arguments: Arguments, overwrite: Overwrite | None) -> int:
        """Start a step. A GPU keeps no floating-point status, so that is always zero."""
        gpu = self.gpu
        is_shared = bool(gpu.leases) and any(arguments[s][0].is_shared for s in step.memory_slots)
        with gpu:
            gpu.wait_for_others(is_shared)
            self._start(step, arguments, overwrite)
            if is_shared:
                gpu.hold_others()
            if not self.config.async_ops:
                gpu.stream.synchronize()
        return 0
