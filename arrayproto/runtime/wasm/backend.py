"""The CPU backend, with WebAssembly in place of LLVM."""

from functools import lru_cache
from typing import Any

import numpy as np

from arrayproto.common.errors import ArrayProtoError, UnsupportedError
from arrayproto.jit.ir.ops import DType
from arrayproto.jit.kernel import Kernel, Step
from arrayproto.jit.render.llvm.nest import Nest
from arrayproto.jit.render.wasm.folds import is_compensated
from arrayproto.jit.render.wasm.lanes import DTYPES
from arrayproto.jit.render.wasm.renderer import render
from arrayproto.runtime.base import Arguments, Overwrite
from arrayproto.runtime.cpu import launch, vectorize
from arrayproto.runtime.cpu.backend import CpuBackend, JITConfig
from arrayproto.runtime.cpu.launch import Compiled, Launch
from arrayproto.runtime.cpu.stencil import StagedLaunch
from arrayproto.runtime.wasm import runtime

_TILE_BYTES = 2**12
_SUM_TILE_VECTORS = 16  # as in NumPy's pairwise sum, no accumulator takes more terms in sequence


def _nest(step: Step, vector: int) -> Nest:
    """Return the nest for a step: two registers wide, so that dependent operations overlap."""
    kernel = step.kernel
    widest = max(4, *(instruction.dtype.itemsize for instruction in kernel.body))
    width, tile = 32 // widest, _TILE_BYTES // widest
    if not kernel.reduced[vector]:
        tile = vectorize.COLUMN_TILE if kernel.splittable else tile
    elif kernel.keeps_order:
        width = 1
    elif any(map(is_compensated, kernel.body)):
        tile = width * _SUM_TILE_VECTORS
    order = tuple(range(len(step.extents)))
    if transposed := vectorize.transposed_order(step, vector):
        order, tile = transposed, vectorize.TRANSPOSE_TILE
    contiguous = tuple(access.strides[vector] == 1 for access in step.accesses)
    return Nest(kernel, order, vector, width, tile, contiguous, has_fma=False)


def _lack(kernel: Kernel) -> str | None:
    """Return what keeps a kernel from being rendered, if anything does."""
    dtypes = (instruction.dtype for instruction in kernel.body)
    return next((f"WebAssembly has no {dtype}" for dtype in dtypes if dtype not in DTYPES), None)


@lru_cache(maxsize=1024)
def _compiled(nest: Nest, use_cache: bool) -> Compiled:
    if lack := _lack(nest.kernel):
        raise UnsupportedError(lack)
    rendering = render(nest)
    loops = launch.loops_of(rendering)
    code, preamble = runtime.runtime(use_cache).load(rendering.source)
    return Compiled(rendering, code, loops, preamble)


class WasmBackend(CpuBackend):
    """SIMD kernels that wasmtime runs on this machine's cores, over ordinary main memory."""

    device = "wasm"
    location = CpuBackend.device
    generator = launch.Generator(_nest, _compiled)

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

    def _prepared(self, step: Step, kind: type[Launch | StagedLaunch]) -> Any:
        """Compile at first use, since it is quick. What cannot be compiled is counted."""
        compiled = self._compiled(step, kind)
        if isinstance(compiled, str):
            self.report_fallback(step, compiled)
            return None
        return compiled

    def source(self, step: Step) -> str:
        """Return the WebAssembly text that a step compiles from."""
        if lack := _lack(step.kernel):
            return f";; NumPy runs this step: {lack}"
        return render(launch.nest_for(step, self.generator)[0]).source
