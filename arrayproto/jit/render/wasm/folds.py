"""Accumulators for reductions."""

import numpy as np

from arrayproto.jit.ir.ops import IDENTITIES, DType, is_float_sum
from arrayproto.jit.kernel import Instruction
from arrayproto.jit.render.wasm import ops
from arrayproto.jit.render.wasm.builder import Address
from arrayproto.jit.render.wasm.casts import DOUBLE, cast
from arrayproto.jit.render.wasm.lanes import Lanes, Vector, constant, lane_bytes, shuffle
from arrayproto.jit.render.wasm.machine import Machine

_FIRST_LANE = {4: "(v128.const i32x4 -1 0 0 0)", 8: "(v128.const i64x2 -1 0)"}
_WITHOUT_NANS: dict[np.ufunc, str] = {
    np.minimum: "({t}.pmin {x} {y})",
    np.maximum: "({t}.pmax {x} {y})",
}


class Fold:
    """A reduction along the vector loop: one accumulator a lane, combined when the row ends."""

    def __init__(self, machine: Machine, ufunc: np.ufunc, dtype: DType) -> None:
        self.ufunc, self.dtype, self.single = ufunc, dtype, machine.single
        self.lanes = Lanes(machine.builder, machine.nest.width)
        held = DOUBLE if is_float_sum(ufunc, dtype) else dtype
        self.identity = IDENTITIES[ufunc](held)
        self.total = self.lanes.filled(self.identity, held)

    def combine(self, v: Lanes, x: Vector, y: Vector) -> Vector:
        """Emit the reduction's operation."""
        return ops.apply(v, self.ufunc, (x, y), x.dtype)

    def add(self, v: Lanes, index: str, x: Vector) -> None:
        """Take in the elements at an index of the tile."""
        x = cast(v, x, self.total.dtype)
        if v.width == 1:
            rest, first = constant(self.identity, x.dtype), _FIRST_LANE[lane_bytes(x.dtype)]
            x = ops.formula(v, f"(v128.bitselect {{x}} {rest} {first})", x)
        self._accumulate(v, x)

    def _accumulate(self, v: Lanes, x: Vector) -> None:
        v.put(self.total, self.combine(v, v.part(self.total), x))

    def end_tile(self) -> None:
        """Finish with the current tile."""

    def result(self) -> Vector | Address:
        """Return the row's result, or the address of a tile of rows' results."""
        v, held = self.single, self.total.dtype
        parts = [Vector((register,), held) for register in self.total.registers]
        while len(parts) > 1:
            parts = [*parts[2:], self.combine(v, *parts[:2])]
        x = parts[0]
        for size in dict.fromkeys([8, lane_bytes(held)]):
            halves = (ops.formula(v, shuffle("{x}", "{x}", [at], size), x) for at in (0, size))
            x = self.combine(v, *halves)
        return cast(v, x, self.dtype)


class DoubleSum(Fold):
    """A sum whose tiles are added up without loss, so its error does not grow with its length."""

    def __init__(self, machine: Machine, ufunc: np.ufunc, dtype: DType) -> None:
        super().__init__(machine, ufunc, dtype)
        self.high, self.low = self.lanes.filled(0, dtype), self.lanes.filled(0, dtype)

    def end_tile(self) -> None:
        """Move the tile's sum into a pair of doubles, by Knuth's two-sum."""
        v = self.lanes

        def minus(x: Vector, y: Vector) -> Vector:
            return ops.apply(v, np.subtract, (x, y), DOUBLE)

        high = self.combine(v, self.high, self.total)
        if_finite = "(v128.and {x} (f64x2.ne (f64x2.abs {y}) {infinity}))"
        terms = self.high, self.total, high
        before, term, after = (ops.formula(v, if_finite, x, high) for x in terms)
        absorbed = minus(after, before)
        lost = self.combine(v, minus(before, minus(after, absorbed)), minus(term, absorbed))
        v.put(self.low, self.combine(v, self.low, lost))
        v.put(self.high, high)
        v.put(self.total, v.filled(0, DOUBLE))

    def result(self) -> Vector | Address:
        """Return the row's sum."""
        self.lanes.put(self.total, self.combine(self.lanes, self.high, self.low))
        return super().result()


class FloatExtremum(Fold):
    """A minimum or maximum that holds NaNs apart, so that each step waits for one instruction."""

    def __init__(self, machine: Machine, ufunc: np.ufunc, dtype: DType) -> None:
        super().__init__(machine, ufunc, dtype)
        self.nans = self.lanes.filled(self.identity, dtype)

    def _accumulate(self, v: Lanes, x: Vector) -> None:
        is_number, rest = "({t}.eq {x} {x})", constant(self.identity, x.dtype)
        numbers = ops.formula(v, f"(v128.bitselect {{x}} {rest} {is_number})", x)
        nans = ops.formula(v, f"(v128.bitselect {{y}} {{x}} {is_number})", x, v.part(self.nans))
        v.put(self.total, ops.formula(v, _WITHOUT_NANS[self.ufunc], numbers, v.part(self.total)))
        v.put(self.nans, nans)

    def result(self) -> Vector | Address:
        """Return the row's extremum."""
        self.lanes.put(self.total, self.combine(self.lanes, self.total, self.nans))
        return super().result()


class TileFold(Fold):
    """Reductions side by side, one for each element of the tile, accumulated in scratch memory."""

    def __init__(self, machine: Machine, ufunc: np.ufunc, dtype: DType) -> None:
        self.ufunc, self.tile = ufunc, machine.new_tile(dtype)
        for v, index in machine.across_tile():
            v.store(
                self.tile.step(index, dtype.itemsize), v.filled(IDENTITIES[ufunc](dtype), dtype)
            )

    def add(self, v: Lanes, index: str, x: Vector) -> None:
        """Take in the elements at an index of the tile."""
        at = self.tile.step(index, x.dtype.itemsize)
        v.store(at, self.combine(v, v.load(at, x.dtype), x))

    def result(self) -> Address:
        """Return the address of the tile of results."""
        return self.tile


def is_compensated(instruction: Instruction) -> bool:
    """Tell whether an instruction is a sum with no wider dtype, which needs short tiles."""
    return instruction.param is np.add and instruction.dtype == DOUBLE


def start_fold(machine: Machine, reduction: Instruction) -> Fold:
    """Emit the start of a reduction."""
    ufunc, dtype = reduction.param, reduction.dtype
    if not machine.nest.kernel.reduced[machine.nest.vector]:
        return TileFold(machine, ufunc, dtype)
    if ufunc in _WITHOUT_NANS and dtype.kind == "f":
        return FloatExtremum(machine, ufunc, dtype)
    return (DoubleSum if is_compensated(reduction) else Fold)(machine, ufunc, dtype)
