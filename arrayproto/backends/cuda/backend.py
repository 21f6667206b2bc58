"""The CUDA backend: every step is a compiled kernel."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto import limits, views
from arrayproto.backends import copies
from arrayproto.backends.base import Arguments, Backend, Buffer, Overwrite, Place
from arrayproto.backends.cuda import in_place, launch, tiles
from arrayproto.backends.cuda.buffer import DeviceBuffer
from arrayproto.backends.cuda.pool import pool_for
from arrayproto.backends.cuda.runtime import open_device
from arrayproto.ir.ops import DType
from arrayproto.jit.kernel import Step
from arrayproto.jit.render.cuda import ops
from arrayproto.jit.render.cuda.renderer import render
from arrayproto.jit.schedule import FusionLimits

_RETAINED_SHARE = 16
_BYTE = np.dtype(np.uint8)


@lru_cache(maxsize=4096)
def _has_loop(ufunc: np.ufunc, inputs: tuple[DType, ...]) -> bool:
    return ops.expression(ufunc, inputs) is not None


class CudaBackend(Backend):
    """Kernels on one GPU, under a `GPUConfig`."""

    fusion = FusionLimits(short_row=32, long_row=2**16, min_rows=1, store_cost=48, max_stores=8)
    is_remote = True
    sizes = limits.OffHost

    def __init__(self, config: Any, library: Mapping[Any, Callable[..., Any]]) -> None:
        self.config, self.library = config, library
        self.gpu = open_device(config.device_id)
        self.pool = pool_for(self.gpu, config.memory_fraction)
        self.device = f"cuda:{config.device_id}"

    @property
    def retained_bytes(self) -> int:
        """The inputs that pending results may keep alive after the program has let go of them."""
        return self.pool.limit // _RETAINED_SHARE

    def can_compute(self, ufunc: np.ufunc, inputs: tuple[DType, ...]) -> bool:
        """Tell whether kernels have a ufunc's loop for the given dtypes."""
        return _has_loop(ufunc, inputs)

    def synchronize(self, buffers: Iterable[Any] = ()) -> None:
        """Wait for the steps that have been started."""
        self.gpu.wait()

    def allocate(self, nbytes: int) -> DeviceBuffer:
        """Return an uninitialised buffer from the pool."""
        return DeviceBuffer(self.pool, nbytes)

    def duplicate(self, buffer: Buffer) -> DeviceBuffer:
        """Return a copy of a buffer."""
        copy = self.allocate(buffer.nbytes)
        step = copies.step(_BYTE, (buffer.nbytes,), (1,), (1,))
        self.run(step, {copies.SOURCE: (buffer, 0), copies.TARGET: (copy, 0)}, None)
        return copy

    def adopt(self, array: NDArray[Any]) -> Place:
        """Return the place of a plain array's first element, in a copy of the bytes it spans."""
        start, stop = views.byte_range(array)
        buffer = self.allocate(stop - start)
        buffer.write(0, np.asarray(views.Bytes(start, stop - start, array)))
        return buffer, views.address(array) - start

    def run(self, step: Step, arguments: Arguments, overwrite: Overwrite | None) -> int:
        """Start a step. A GPU keeps no floating-point status, so that is always zero."""
        gpu = self.gpu
        is_shared = bool(gpu.leases) and any(arguments[s][0].is_shared for s in step.memory_slots)
        with gpu:
            gpu.wait_for_others(is_shared)
            if overwrite is None:
                launch.start(step, arguments, self.pool)
            else:
                in_place.start(step, arguments, overwrite, self.pool)
            if is_shared or not self.config.async_ops:
                gpu.stream.synchronize()
        return 0

    def source(self, step: Step) -> str:
        """Return the CUDA C++ that a step compiles from, if its buffers are aligned."""
        return render(tiles.choose(step, tiles.misalignments_in_slots(step))).source
