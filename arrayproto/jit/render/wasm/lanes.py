"""Loads, stores and accumulators for one step of the loop over a tile."""

from collections.abc import Sequence

import numpy as np

from arrayproto.jit.ir.ops import INT64, DType
from arrayproto.jit.render.cpu.language import Integer, Lanes
from arrayproto.jit.render.wasm import ops
from arrayproto.jit.render.wasm.builder import Address, WasmBuilder
from arrayproto.jit.render.wasm.casts import cast
from arrayproto.jit.render.wasm.vectors import (
    REGISTER_BYTES,
    ZERO,
    Vector,
    Vectors,
    constant,
    extended,
    lane_bytes,
    shuffle,
    signedness,
)

# By itemsize: four neighbouring integers, extended with the sign `s`.
_NARROW_LOADS = {
    1: "(i32x4.extend_low_i16x8_{s} (i16x8.extend_low_i8x16_{s} (v128.load32_zero {at})))",
    2: "(v128.load16x4_{s} {at})",
}

_FIRST_LANE = {4: "(v128.const i32x4 -1 0 0 0)", 8: "(v128.const i64x2 -1 0)"}


class WasmLanes(Vectors, Lanes[Address, Vector]):
    """The vector that starts `start` elements into a tile."""

    apply = ops.apply

    def __init__(self, builder: WasmBuilder, width: int, start: Integer = 0) -> None:
        super().__init__(builder, width)
        self.start = start

    def progression(self, first: str, step: Integer, dtype: DType) -> Vector:
        registers = [f"(i64x2.splat {first})"]
        if self.width > 1:
            lanes = (f"(v128.const i64x2 {lane} {lane + 1})" for lane in range(0, self.width, 2))
            distances = (f"(i64x2.mul (i64x2.splat {step}) {pair})" for pair in lanes)
            registers = [f"(i64x2.add (i64x2.splat {first}) {pair})" for pair in distances]
        return cast(self, self.vector(registers, INT64), dtype)

    def _elements(self, at: Address, stride: Integer, dtype: DType) -> list[list[str]]:
        """Return for each register the lane and the address of each of its elements."""
        held = min(self.width, REGISTER_BYTES // lane_bytes(dtype))
        apart = lane_bytes(dtype) // dtype.itemsize
        places = [at, *(at.step(element, stride) for element in range(1, self.width))]
        return [
            [f"offset={p.offset} {lane * apart} {p.base}" for lane, p in enumerate(group)]
            for group in (places[first : first + held] for first in range(0, self.width, held))
        ]

    def _registers(self, at: Address, dtype: DType) -> list[Address]:
        """Return where each register's elements start, if they are neighbours."""
        size = dtype.itemsize * REGISTER_BYTES // lane_bytes(dtype)
        return [at.plus(register * size) for register in range(self.count(dtype))]

    def load(self, tile: Address, dtype: DType, stride: Integer | None = None) -> Vector:
        at = tile.step(self.start, stride or dtype.itemsize)
        bits, stored = 8 * dtype.itemsize, np.dtype("B") if dtype.kind == "b" else dtype
        if self.width == 1:
            registers = [extended(f"(v128.load{bits}_splat {at})", stored)]
        elif stride is None:
            text = _NARROW_LOADS.get(dtype.itemsize, "(v128.load {at})")
            registers = [text.format(s=signedness(dtype), at=a) for a in self._registers(at, dtype)]
        else:
            registers = []
            for elements in self._elements(at, stride, dtype):
                text = ZERO
                for element in elements:
                    text = f"(v128.load{bits}_lane {element} {text})"
                registers.append(extended(text, stored))
        if dtype.kind == "b":
            registers = [f"(i32x4.ne {register} {ZERO})" for register in registers]
        return self.vector(registers, dtype)

    def store(
        self, tile: Address, x: Vector, stride: Integer | None = None, streams: str | None = None
    ) -> None:
        do, size = self.builder.do, x.dtype.itemsize
        at = tile.step(self.start, stride or size)
        if x.dtype.kind == "b":
            x = self.vector((f"(i32x4.neg {register})" for register in x.registers), x.dtype)
        if self.width == 1 or stride is not None:
            places = self._elements(at, stride or 0, x.dtype)
            for register, elements in zip(x.registers, places, strict=True):
                for element in elements:
                    do(f"(v128.store{8 * size}_lane {element} {register})")
            return
        for register, place in zip(x.registers, self._registers(at, x.dtype), strict=True):
            if size >= 4:
                do(f"(v128.store {place} {register})")
            else:
                packed = shuffle(register, register, range(0, REGISTER_BYTES, 4), size)
                do(f"(v128.store{32 * size}_lane offset={place.offset} 0 {place.base} {packed})")

    def padded(self, x: Vector, filler: float) -> Vector:
        if self.width > 1:
            return x
        rest, first = constant(filler, x.dtype), _FIRST_LANE[lane_bytes(x.dtype)]
        return ops.formula(self, f"(v128.bitselect {{x}} {rest} {first})", x)

    def where_finite(self, test: Vector, terms: Sequence[Vector]) -> list[Vector]:
        if_finite = "(v128.and {x} (f64x2.ne (f64x2.abs {y}) {infinity}))"
        return [ops.formula(self, if_finite, x, test) for x in terms]

    def across_lanes(self, ufunc: np.ufunc, x: Vector, dtype: DType) -> Vector:
        v, parts = Vectors(self.builder, 1), [Vector((r,), x.dtype) for r in x.registers]
        while len(parts) > 1:
            parts = [*parts[2:], ops.apply(v, ufunc, parts[:2], x.dtype)]
        x = parts[0]
        for size in dict.fromkeys([8, lane_bytes(x.dtype)]):
            halves = [ops.formula(v, shuffle("{x}", "{x}", [at], size), x) for at in (0, size)]
            x = ops.apply(v, ufunc, halves, x.dtype)
        return cast(v, x, dtype)
