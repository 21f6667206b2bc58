"""The CPU backend, with WebAssembly in place of LLVM."""

import numpy as np

from arrayproto.common.errors import ArrayProtoError, UnsupportedError
from arrayproto.jit.ir.ops import DType
from arrayproto.jit.kernel import Step
from arrayproto.jit.render.cpu.nest import Nest
from arrayproto.jit.render.cpu.renderer import render
from arrayproto.jit.render.wasm.emitter import WasmEmitter
from arrayproto.jit.render.wasm.vectors import DTYPES
from arrayproto.runtime.base import Arguments, Overwrite
from arrayproto.runtime.cpu import launch, vectorize
from arrayproto.runtime.cpu.backend import CpuBackend, JITConfig, Prepared
from arrayproto.runtime.cpu.launch import Compiled
from arrayproto.runtime.cpu.ufunc_loops import inner_loop
from arrayproto.runtime.wasm import runtime

_TILE_BYTES = 2**12


def _nest(step: Step, vector: int) -> Nest:
    """Return the nest for a step: two registers wide, so that dependent operations overlap."""
    widest = max(4, step.kernel.widest_itemsize)
    return vectorize.nest(step, vector, 32 // widest, _TILE_BYTES // widest, tiled_sums="d")


def _compile(nest: Nest, use_cache: bool) -> Compiled:
    module = render(WasmEmitter(nest))
    loops = tuple(map(inner_loop, module.calls))
    code, preamble = runtime.runtime(use_cache).load(module.source)
    return Compiled(module, code, loops, preamble)


class WasmBackend(CpuBackend):
    """SIMD kernels that wasmtime runs on this machine's cores, over ordinary main memory."""

    device = "wasm"
    location = CpuBackend.device
    generator, optional_ops = launch.Generator(_nest, _compile), frozenset()

    def __init__(self, config: JITConfig) -> None:
        runtime.package()
        super().__init__(config)

    def can_compute(self, ufunc: np.ufunc, inputs: tuple[DType, ...]) -> bool:
        """Tell whether kernels have a ufunc's loop for the given dtypes."""
        return DTYPES.issuperset(inputs)

    def run(self, step: Step, arguments: Arguments, overwrite: Overwrite | None) -> int:
        """Run a step and return its floating-point status."""
        status = super().run(step, arguments, overwrite)
        if status & runtime.FAILED:
            raise ArrayProtoError("wasmtime could not run a kernel; is this thread's stack tiny?")
        return status

    def _prepared(self, step: Step, kind: type[Prepared]) -> Prepared | None:
        """Compile at first use, since it is quick. What cannot be compiled is counted."""
        try:
            return self._compilation(step, kind).result()
        except UnsupportedError as error:
            self.report_fallback(step, str(error))
            return None

    def source(self, step: Step) -> str:
        """Return the WebAssembly text that a step compiles from."""
        try:
            return render(WasmEmitter(launch.nest_for(step, self.generator)[0])).source
        except UnsupportedError as error:
            return f";; NumPy runs this step: {error}"
