"""The CPU backend: NumPy on blocks at first, and compiled kernels once they repay compiling."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import compiled, limits, process
from arrayproto.common.errors import BackendUnavailableError, UnsupportedError
from arrayproto.common.locking import unlocked
from arrayproto.common.providers import public
from arrayproto.common.settings import checked, setting
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.ir.ops import OPTIONAL_OPS
from arrayproto.jit.kernel import Step
from arrayproto.jit.render.cpu.renderer import render
from arrayproto.jit.render.llvm.emitter import LlvmEmitter
from arrayproto.jit.schedule import FusionLimits
from arrayproto.runtime import overlap, views
from arrayproto.runtime.base import Arguments, Backend, Overwrite, Place, Scope
from arrayproto.runtime.cpu import blocks, launch, vectorize, wavefront
from arrayproto.runtime.cpu.buffer import HostBuffer
from arrayproto.runtime.cpu.compiler import BUDGET, Compilation, Urgency
from arrayproto.runtime.cpu.launch import Launch
from arrayproto.runtime.cpu.stencil import StagedLaunch

Prepared = Launch | StagedLaunch

process.keep_heap()
process.shorten_blas_spin()


@public
@dataclass(frozen=True)
class JITConfig:
    """Options of a `JITEnabledArray`, which the results of its operations inherit.

    Parameters
    ----------
    backend : {"llvm", "wasm", "cranelift"}
        The code generator. The last two both mean WebAssembly, which wasmtime compiles and runs.
    threads : int, optional
        Threads that run a kernel. The default follows `config`.
    use_cache : bool, optional
        Whether compiled kernels are kept on disk. The default follows `config`.
    """

    backend: str = "llvm"
    threads: int | None = None
    use_cache: bool | None = None

    def __post_init__(self) -> None:
        if self.backend not in ("llvm", "wasm", "cranelift"):
            raise BackendUnavailableError(
                f"there is no backend {self.backend!r}; use 'llvm', 'wasm' or 'cranelift', "
                "or GPUConfig for a GPU"
            )
        for name in ("threads", "use_cache"):
            if getattr(self, name) is not None:
                checked(name, getattr(self, name))


class CpuBackend(Backend):
    """Kernels on this machine's cores."""

    device = "cpu"
    library = (Scope.CPU,)
    generator, optional_ops = launch.LLVM, OPTIONAL_OPS
    fusion = FusionLimits(
        short_row=vectorize.SHORT_ROW,
        long_row=2**16,
        min_rows=8,
        store_cost=12,
        max_stores=8,
        max_writes=12,
    )

    def __init__(self, config: JITConfig) -> None:
        self.config: JITConfig = config
        self.kernel_threads = config.threads

    @property
    def uses_cache(self) -> bool:
        """Whether compiled kernels are kept on disk."""
        return bool(
            setting("use_cache") if self.config.use_cache is None else self.config.use_cache
        )

    def allocate(self, nbytes: int) -> HostBuffer:
        """Return an uninitialised buffer from the pool."""
        return HostBuffer.allocate(nbytes)

    def duplicate(self, buffer: Buffer) -> HostBuffer:
        """Return a copy of a buffer."""
        duplicate = HostBuffer.allocate(buffer.nbytes)
        np.copyto(duplicate.memory, buffer.memory)
        return duplicate

    def adopt(self, array: NDArray[Any]) -> Place:
        """Return the place of a plain array's first element, sharing its memory."""
        buffer = HostBuffer.adopt(array)
        return buffer, views.address(array) - buffer.address

    @compiled.hook("step", None)
    def run(self, step: Step, arguments: Arguments, overwrite: Overwrite | None) -> int:
        """Run a step and return its floating-point status."""
        return unlocked(self._run, step, arguments, overwrite)

    def _run(self, step: Step, arguments: Arguments, overwrite: Overwrite | None) -> int:
        threads = self.kernel_threads or setting("threads")
        halo = None
        if overwrite is not None:
            halo = overlap.halo(step, overlap.addresses_in(arguments))
        prepared = self._prepared(step, Launch if halo is None else StagedLaunch)
        if prepared is None:
            return blocks.run(step, arguments, overwrite)
        if isinstance(prepared, StagedLaunch):
            assert halo is not None
            assert overwrite is not None
            return prepared.run(arguments, halo, threads, overwrite)
        is_warm = prepared.has_run and prepared.compiled.code.is_final
        if is_warm and self.generator not in step.prepared:
            step.prepared[self.generator] = prepared.recipe()
        prepared.has_run = True
        # What has just been loaded is in the cache already, so streaming over it saves nothing.
        streams = overwrite is None or all(
            arguments[step.accesses[operand].slot][0] is not buffer
            for operand in step.kernel.loaded
            for buffer, _ in overwrite.places
        )
        return prepared.run(arguments, threads, overwrite, streams)

    def runs_chains_in(self, buffer: Buffer) -> bool:
        """Tell whether a buffer is too large for the cache of a core."""
        return self.device == "cpu" and buffer.nbytes >= limits.CHAIN_BYTES

    def longest_chain(self, step: Step, arguments: Arguments) -> int:
        """Return the most steps that all threads can share tile by tile."""
        return wavefront.longest_chain(step, arguments, self.kernel_threads or setting("threads"))

    def run_chain(self, chain: Sequence[tuple[Step, Arguments]], overwrite: Overwrite) -> int:
        """Run the steps of a stencil tile by tile, or raise `UnsupportedError`."""
        return unlocked(self._run_chain, chain, overwrite)

    def _run_chain(self, chain: Sequence[tuple[Step, Arguments]], overwrite: Overwrite) -> int:
        halo = wavefront.halo_of(chain)
        prepared = [self._prepared(step, Launch) for step, _ in chain]
        launches = [launch for launch in prepared if isinstance(launch, Launch)]
        if len(launches) < len(chain):
            raise UnsupportedError("the steps are not compiled yet")
        threads = self.kernel_threads or setting("threads")
        return wavefront.run(chain, launches, halo, threads, overwrite)

    def _prepared(self, step: Step, kind: type[Prepared]) -> Prepared | None:
        """Return the compiled form of a step, or None if NumPy should run it."""
        ready: Prepared | None = step.prepared.get((kind, self.generator))
        if ready is not None:
            return ready
        urgency = BUDGET.urgency(step)
        if urgency is Urgency.SOON:
            self._compilation(step, kind)
        if urgency < Urgency.NOW:
            return None
        try:
            if (
                urgency is Urgency.COMPILED
                and (Compilation, kind, self.generator) not in step.prepared
            ):
                ready = kind(step, self.generator, self.uses_cache)
            else:
                ready = self._compilation(step, kind).result()
                BUDGET.note_compiled(step.kernel)
        except UnsupportedError:
            self._compilation(step, kind)  # The compilation remembers its failure.
            return None
        step.prepared[kind, self.generator] = ready
        return ready

    def _compilation(self, step: Step, kind: type[Prepared]) -> Compilation[Prepared]:
        """Return the compilation of a step, which starts at the first call."""
        if (key := (Compilation, kind, self.generator)) not in step.prepared:
            step.prepared[key] = Compilation(partial(kind, step, self.generator, self.uses_cache))
        compilation: Compilation[Prepared] = step.prepared[key]
        return compilation

    def source(self, step: Step) -> str:
        """Return the LLVM module that a step compiles from."""
        return render(LlvmEmitter(launch.nest_for(step, self.generator)[0])).source
