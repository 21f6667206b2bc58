"""The loops over a tile, calls of NumPy's loops and choice of accumulators, in WebAssembly."""

from collections.abc import Iterator

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.jit.ir.ops import DType
from arrayproto.jit.render.cpu.emitter import Emitter
from arrayproto.jit.render.cpu.language import Integer
from arrayproto.jit.render.cpu.nest import CACHE_LINE, Nest
from arrayproto.jit.render.cpu.reductions import Reduction
from arrayproto.jit.render.cpu.values import RECOMPUTE_COST
from arrayproto.jit.render.wasm import ops, reductions
from arrayproto.jit.render.wasm.builder import Address, WasmBuilder, i64, integer
from arrayproto.jit.render.wasm.lanes import WasmLanes
from arrayproto.jit.render.wasm.vectors import DTYPES, Vector


class WasmEmitter(Emitter[Address, Vector]):
    """Writes one kernel as a WebAssembly module, or raises `UnsupportedError`."""

    builder: WasmBuilder
    call_cost = RECOMPUTE_COST  # a call leaves the sandbox, so it is never worth repeating

    def __init__(self, nest: Nest) -> None:
        for instruction in nest.kernel.body:
            if instruction.dtype not in DTYPES:
                raise UnsupportedError(f"WebAssembly has no {instruction.dtype}")
        super().__init__(nest, WasmBuilder())
        # The floating-point errors that were set aside before calls of NumPy's loops.
        self._status = self.builder.let("i64", integer(0))

    def is_inline(self, ufunc: np.ufunc, inputs: tuple[DType, ...], last_varies: bool) -> bool:
        return ops.is_inline(ufunc, inputs, last_varies)

    def lanes(self, width: int) -> WasmLanes:
        return WasmLanes(self.builder, width)

    def each_vector(self) -> Iterator[WasmLanes]:
        start: Integer = 0
        for width in dict.fromkeys([self.nest.width, 1]):
            with self.builder.loop(start, i64("and", self.length, -width), width) as loop:
                yield WasmLanes(self.builder, width, loop.counter)
            start = loop.counter

    def cell(self) -> Address:
        return self._allocate(CACHE_LINE)

    def _call(
        self, position: int, arrays: list[Address], strides: list[int], length: Integer
    ) -> None:
        b, table = self.builder, self._allocate(CACHE_LINE * len(arrays))
        for number, word in enumerate([length, *(at.pointer for at in arrays), *strides]):
            b.do(f"(i64.store {table.plus(8 * number)} {integer(word)})")
        args = b.frame.plus(8 * position), table.plus(8), table, table.plus(8 + 8 * len(arrays))
        earlier = f"(call $numpy {' '.join(at.pointer for at in args)})"
        b.put(self._status, i64("or", self._status, earlier))

    def finish(self) -> str:
        return self.builder.module(self._status)

    def row_reduction(self, ufunc: np.ufunc, dtype: DType) -> Reduction[Address, Vector]:
        if ufunc is np.add and dtype == np.float32:
            return reductions.SingleSum(self.lanes(self.nest.width))
        if ufunc in reductions.WITHOUT_NANS and dtype.kind == "f":
            return reductions.FloatExtremum(self.lanes(self.nest.width), ufunc, dtype)
        return super().row_reduction(ufunc, dtype)
