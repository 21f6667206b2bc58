"""The base of the backends for GPUs, on which every step is a compiled kernel."""

import os
from collections.abc import Iterable
from functools import lru_cache
from typing import Protocol

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.ir.ops import DType
from arrayproto.jit.kernel import Step
from arrayproto.jit.render.gpu import sweeps
from arrayproto.jit.schedule import FusionLimits
from arrayproto.runtime import gpu as all_gpus
from arrayproto.runtime.base import Arguments, Overwrite
from arrayproto.runtime.gpu import in_place, launch, tiles
from arrayproto.runtime.gpu.gpu import Gpu
from arrayproto.runtime.remote import RemoteBackend

_RETAINED_SHARE = 16  # pending results may keep alive a sixteenth of the pool


class GpuOptions(Protocol):
    """The fields of `GPUConfig` that a backend reads."""

    @property
    def device_id(self) -> int:
        """The number of the GPU."""

    @property
    def async_ops(self) -> bool:
        """Whether Python carries on while a kernel runs."""

    @property
    def memory_fraction(self) -> float:
        """The share of the device's memory that the pool may take."""


class _Limited(Protocol):
    limit: int


@lru_cache(maxsize=4096)
def _has_loop(gpu: Gpu, ufunc: np.ufunc, inputs: tuple[DType, ...]) -> bool:
    return gpu.has_loop(ufunc, inputs)


class GpuBackend(RemoteBackend):
    """Kernels on one GPU, under a `GPUConfig`.

    Attributes
    ----------
    pool : object
        The memory pool, whose ``limit`` is in bytes.
    """

    config: GpuOptions

    fusion = FusionLimits(
        short_row=32, long_row=2**16, min_rows=1, store_cost=48, max_stores=8, max_writes=4
    )

    def __init__(self, config: GpuOptions, gpu: Gpu, pool: _Limited) -> None:
        self.config, self.device = config, gpu.name
        self.gpu, self.pool, self.is_software = gpu, pool, gpu.is_software
        self.optional_ops = gpu.optional_ops
        all_gpus.started_by = all_gpus.started_by or os.getpid()

    @property
    def retained_bytes(self) -> int:
        """The inputs that pending results may keep alive after the program has let go of them."""
        return self.pool.limit // _RETAINED_SHARE

    def can_compute(self, ufunc: np.ufunc, inputs: tuple[DType, ...]) -> bool:
        """Tell whether kernels have a ufunc's loop for the given dtypes."""
        return _has_loop(self.gpu, ufunc, inputs)

    def synchronize(self, buffers: Iterable[Buffer] = ()) -> None:
        """Wait for the steps that have been started."""
        self.gpu.wait()

    def _start(self, step: Step, arguments: Arguments, overwrite: Overwrite | None) -> None:
        if overwrite is None:
            launch.start(step, arguments, self.gpu)
        else:
            in_place.start(step, arguments, overwrite, self.gpu)

    def source(self, step: Step) -> str:
        """Return the code that a step compiles from, if its buffers are aligned and distinct."""
        tiling = tiles.choose(step, tiles.misalignments_in_slots(step), self.gpu.capacity)
        try:
            return sweeps.render(tiling, range(len(step.accesses)), self.gpu.language).source
        except UnsupportedError as error:
            return f"// It runs on the host: {error}"
