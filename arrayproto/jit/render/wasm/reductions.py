"""The accumulators that suit WebAssembly better than the common ones do."""

import numpy as np

from arrayproto.jit.ir.ops import CAST, DOUBLE, SINGLE, DType
from arrayproto.jit.render.cpu.language import Lanes
from arrayproto.jit.render.cpu.reductions import Reduction
from arrayproto.jit.render.wasm.builder import Address
from arrayproto.jit.render.wasm.lanes import WasmLanes
from arrayproto.jit.render.wasm.ops import formula
from arrayproto.jit.render.wasm.vectors import Vector, constant

WITHOUT_NANS: dict[np.ufunc, str] = {
    np.minimum: "({t}.pmin {x} {y})",
    np.maximum: "({t}.pmax {x} {y})",
}


class SingleSum(Reduction[Address, Vector]):
    """A float32 sum that widens each term to a double, so that its tiles can be long."""

    def __init__(self, lanes: WasmLanes) -> None:
        super().__init__(lanes, np.add, DOUBLE)

    def add(self, lanes: Lanes[Address, Vector], x: Vector) -> None:
        """Take in one vector."""
        super().add(lanes, lanes.apply(CAST, [x], DOUBLE))

    def result(self) -> Vector:
        """Return the row's sum."""
        return self.lanes.across_lanes(np.add, self.total, SINGLE)


class FloatExtremum(Reduction[Address, Vector]):
    """A minimum or maximum that holds NaNs apart, so that each step waits for one instruction."""

    lanes: WasmLanes

    def __init__(self, lanes: WasmLanes, ufunc: np.ufunc, dtype: DType) -> None:
        super().__init__(lanes, ufunc, dtype)
        self.nans = lanes.variable(self.total)

    def add(self, lanes: Lanes[Address, Vector], x: Vector) -> None:
        """Take in one vector."""
        v, x = self.lanes, lanes.padded(x, self.identity)
        is_number, rest = "({t}.eq {x} {x})", constant(self.identity, x.dtype)
        numbers = formula(v, f"(v128.bitselect {{x}} {rest} {is_number})", x)
        nans = formula(v, f"(v128.bitselect {{y}} {{x}} {is_number})", x, lanes.get(self.nans))
        v.put(self.total, formula(v, WITHOUT_NANS[self.ufunc], numbers, lanes.get(self.total)))
        v.put(self.nans, nans)

    def result(self) -> Vector:
        """Return the row's extremum."""
        both = self.lanes.apply(self.ufunc, (self.total, self.nans), self.dtype)
        return self.lanes.across_lanes(self.ufunc, both, self.dtype)
