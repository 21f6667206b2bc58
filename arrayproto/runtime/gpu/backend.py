"""The base of the backends for GPUs, on which every step is a compiled kernel."""

import os
import struct
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Protocol, cast

from arrayproto.common import limits
from arrayproto.common.caching import cached_attribute
from arrayproto.common.errors import UnsupportedError
from arrayproto.common.locking import LOCK
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.kernel import Step
from arrayproto.jit.render.gpu import sweeps
from arrayproto.jit.render.gpu.language import WORD_BYTES, Rendering
from arrayproto.jit.schedule import FusionLimits
from arrayproto.runtime import gpu as all_gpus
from arrayproto.runtime.base import Arguments, Overwrite, Place
from arrayproto.runtime.gpu import in_place, launch, stencils, tiles
from arrayproto.runtime.gpu.census import Census
from arrayproto.runtime.gpu.gpu import Gpu, GpuBuffer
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


class GpuBackend(RemoteBackend):
    """Kernels on one GPU, under a `GPUConfig`.

    Attributes
    ----------
    pool : object
        The memory pool, whose ``limit`` is in bytes.
    cublas : bytes or None
        The addresses through which the compiled core multiplies matrices.
    """

    config: GpuOptions
    is_gpu = True
    cublas: bytes | None = None
    waiting_steps = 6  # The card has nothing to do while more are collected.

    fusion = FusionLimits(
        short_row=32, long_row=2**16, min_rows=1, store_cost=48, max_stores=8, max_writes=4
    )

    def __init__(self, config: GpuOptions, gpu: Gpu, pool: _Limited) -> None:
        self.config, self.device = config, gpu.name
        self.gpu, self.pool, self.is_software = gpu, pool, gpu.is_software
        self.optional_ops = gpu.optional_ops
        all_gpus.started_by = all_gpus.started_by or os.getpid()

    @cached_attribute
    def retained_bytes(self) -> int:
        """The inputs that pending results may keep alive after the program has let go of them."""
        return self.pool.limit // _RETAINED_SHARE

    @cached_attribute
    def can_compute(self) -> Callable[..., bool]:
        """The method as a cache, since the compiled core asks at each operation."""
        return lru_cache(maxsize=4096)(self.gpu.has_loop)

    def runs_chains_in(self, buffer: Buffer) -> bool:
        """Tell whether it pays to collect consecutive writes to a buffer for `run_chain`."""
        return self.gpu.has_direct_path and buffer.nbytes >= limits.GPU_CHAIN_BYTES

    def longest_chain(self, step: Step, arguments: Arguments) -> int:
        """Return the most steps that are worth giving to `run_chain`, if this is the first."""
        found = stencils.stencil_of(step, arguments)
        return stencils.most_steps(found) if found else 0

    def run_chain(self, chain: Sequence[tuple[Step, Arguments]], overwrite: Overwrite) -> int:
        """Start the steps of a stencil as one kernel."""
        stencils.start(self, chain, overwrite)
        return 0

    def census(self, mask: Place, size: int) -> Census:
        """Count the true elements of a gapless mask, or raise `UnsupportedError`."""
        return Census(self, mask, size)

    def start_kernel(
        self,
        render: Callable[..., Rendering],
        variant: Hashable,
        places: Sequence[Place],
        fields: Mapping[str, int],
        threads: tuple[int, int],
        scalars: Sequence[bytes] = (),
        iterations: int = 0,
    ) -> None:
        """Start a kernel that is no step, on memory that is not shared.

        It has a port for each place. `threads` counts the blocks, and the threads in each. One of
        those runs at most `iterations` of its longest loop.
        """
        gpu, buffers = self.gpu, cast("list[GpuBuffer]", [buffer for buffer, _ in places])
        with LOCK, gpu.ordered(is_shared=False):
            source, names = launch.rendered(gpu, render, variant, tuple(range(len(places))))
            (kernel,) = gpu.kernels([source])
            gpu.check_iterations(kernel, iterations)
            starts = [buffer.start + at for buffer, (_, at) in zip(buffers, places, strict=True)]
            words = b"".join(scalar.ljust(WORD_BYTES, b"\0") for scalar in scalars)
            argument = (
                struct.pack(f"{len(starts)}q", *starts) + words + launch.packed(names, fields)
            )
            function, args = gpu.call(kernel, threads[:1], threads[1], argument, buffers)
            function(*args)
            if not self.config.async_ops:
                gpu.wait()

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
