"""The loops over a tile, calls of NumPy's loops and control of the caches, in LLVM."""

from collections.abc import Iterator, Sequence

import numpy as np

from arrayproto.jit.ir.ops import DType
from arrayproto.jit.render.cpu.emitter import Emitter
from arrayproto.jit.render.cpu.language import Integer
from arrayproto.jit.render.cpu.nest import CACHE_LINE, Nest
from arrayproto.jit.render.llvm import ops
from arrayproto.jit.render.llvm.builder import LlvmBuilder
from arrayproto.jit.render.llvm.lanes import LlvmLanes
from arrayproto.jit.render.llvm.vectors import Vector

_PREFETCH_BYTES = 1536


class LlvmEmitter(Emitter[str, Vector]):
    """Writes one kernel as an LLVM module."""

    builder: LlvmBuilder

    def __init__(self, nest: Nest) -> None:
        builder = LlvmBuilder()
        self._status = builder.variable("i64", 0)
        super().__init__(nest, builder)

    def is_inline(self, ufunc: np.ufunc, inputs: tuple[DType, ...], last_varies: bool) -> bool:
        return ops.is_inline(ufunc, inputs, self.nest.has_fma)

    def lanes(self, width: int) -> LlvmLanes:
        return LlvmLanes(self.builder, width)

    def each_vector(self) -> Iterator[LlvmLanes]:
        b, width = self.builder, self.nest.width
        whole = b.integer("and", self.length, -width)
        with b.when(b.integer("icmp ne", whole, 0)), b.loop(0, whole, width) as loop:
            yield LlvmLanes(b, width, loop.counter)
        if width > 1:
            remaining = b.integer("sub", self.length, whole)
            with b.when(b.integer("icmp ne", remaining, 0)):
                yield LlvmLanes(b, width, whole, remaining)

    def each_element(self) -> Iterator[LlvmLanes]:
        with self.builder.loop(0, self.length) as loop:
            yield LlvmLanes(self.builder, 1, loop.counter)

    def cell(self) -> str:
        return self.builder.variable("[4 x double]")

    def _call(self, position: int, arrays: list[str], strides: list[int], length: Integer) -> None:
        b = self.builder
        function, context, extra = (b.element(b.frame, position + k, "ptr") for k in range(3))
        tables = []
        for kind, words in (("ptr", arrays), ("i64", [length]), ("i64", strides)):
            tables.append(b.variable(f"[{len(words)} x {kind}]"))
            for number, word in enumerate(words):
                b.do(f"store {kind} {word}, ptr {b.offset(tables[-1], number, 8)}")
        self._collect_status()  # some loops clear the floating-point status
        b.value(f"call i32 {function}({', '.join(f'ptr {p}' for p in (context, *tables, extra))})")

    def _collect_status(self) -> str:
        """Return the floating-point errors of this box so far."""
        b = self.builder
        recent = b.value(f"zext i32 {b.value('call i32 %take_status()')} to i64")
        status = b.integer("or", b.value(f"load i64, ptr {self._status}"), recent)
        b.do(f"store i64 {status}, ptr {self._status}")
        return status

    def finish(self) -> str:
        self.builder.do(f"ret i64 {self._collect_status()}")
        return self.builder.module()

    def prefetch_distance(self, operand: int, phase: int) -> Integer:
        kernel = self.kernel
        moves = kernel.operands[operand].moves
        outer = [loop for loop, reduced in enumerate(kernel.reduced) if not reduced]
        if outer and not any(moves[loop] for loop in outer):
            return 0
        if phase and outer and kernel.reduced[self.nest.vector]:
            # Later passes find the row in the cache, so the second has time to fetch the next.
            return self.argument(self.frame.stride(operand, outer[-1])) if phase == 1 else 0
        if kernel.splittable and not kernel.reduced[self.nest.vector]:
            # What follows a tile of columns is the same tile of the next row.
            inner = max(loop for loop, reduced in enumerate(kernel.reduced) if reduced)
            stride = self.argument(self.frame.stride(operand, inner))
            args = ("i64", stride), ("i64", _PREFETCH_BYTES)
            return self.builder.intrinsic("i64", "umax.i64", *args)
        return _PREFETCH_BYTES

    def _misalignment(self, address: str) -> str:
        b = self.builder
        negated = b.integer("sub", 0, b.value(f"ptrtoint ptr {address} to i64"))
        return b.integer("and", negated, CACHE_LINE - 1)

    def can_stream(self, address: str) -> str:
        gap = self._misalignment(address)
        return self.builder.integer("icmp ult", gap, self.argument(self.frame.streams))

    def _tile_length(self, stored: Sequence[int]) -> str:
        """Also end a tile where the first streamed store reaches the start of a cache line."""
        b, length = self.builder, super()._tile_length(stored)
        operand = next((operand for operand in stored if self.nest.contiguous[operand]), None)
        if operand is None:
            return length
        gap = self._misalignment(self.address(operand, is_store=True))
        gap = b.integer("udiv", gap, self.kernel.operands[operand].dtype.itemsize)
        gap = b.integer("mul", gap, self.argument(self.frame.streams))
        # Zero, which means no limit, becomes the largest unsigned number.
        last = b.smaller(b.integer("sub", length, 1), b.integer("sub", gap, 1), "u")
        return b.integer("add", last, 1)
