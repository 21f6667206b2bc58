"""Accumulators for reductions."""

import math

import numpy as np

from arrayproto.jit.ir.ops import IDENTITIES, DType, is_float_sum
from arrayproto.jit.kernel import Instruction
from arrayproto.jit.render.llvm import ops
from arrayproto.jit.render.llvm.casts import cast
from arrayproto.jit.render.llvm.lanes import Lanes, each_vector
from arrayproto.jit.render.llvm.machine import Machine
from arrayproto.jit.render.llvm.vectors import DOUBLE, Vector, Vectors, parts


class Fold:
    """A reduction along the vector loop: one accumulator a lane, combined when the row ends."""

    def __init__(self, machine: Machine, ufunc: np.ufunc, dtype: DType) -> None:
        template = ops.template(ufunc, (dtype, dtype), dtype, machine.nest.has_fma)
        assert template is not None
        self.combine = template
        self.vectors = Vectors(machine.builder, machine.nest.width)
        self.identity = self.vectors.constant(IDENTITIES[ufunc](dtype), dtype)
        self.total = self.vectors.variable(self.identity)

    def add(self, lanes: Lanes, x: Vector) -> None:
        """Take in one vector."""
        if lanes.mask is not None:
            x = lanes.select(lanes.mask, x, self.identity)
        lanes.put(self.total, self.combine(lanes, lanes.get(self.total), x))

    def end_tile(self) -> None:
        """Finish with the current tile."""

    def result(self) -> Vector | str:
        """Return the row's result, or the address of a tile of rows' results."""
        return self._across_lanes(self.vectors.get(self.total))

    def _across_lanes(self, x: Vector, width: int = 1) -> Vector:
        v = self.vectors
        while v.width > width:
            half = v.width // 2
            low, high = (Vector(v.shuffle(x, range(at, at + half)), x.dtype) for at in (0, half))
            v = Vectors(v.builder, half)
            x = self.combine(v, low, high)
        return x


class FloatSum(Fold):
    """A sum whose tiles are added up without loss, so its error does not grow with its length.

    Complex numbers are added as twice as many real ones.
    """

    def __init__(self, machine: Machine, ufunc: np.ufunc, dtype: DType) -> None:
        super().__init__(machine, ufunc, dtype)
        self.dtype, self.real = dtype, np.finfo(dtype).dtype
        self.vectors = Vectors(machine.builder, machine.nest.width * parts(dtype))
        zero = self.vectors.constant(0, DOUBLE)
        self.high, self.low = self.vectors.variable(zero), self.vectors.variable(zero)

    def end_tile(self) -> None:
        """Move the tile's sum into the wider one: a double for float32, or a pair of doubles."""
        v, total = self.vectors, Vector(self.total.name, self.real)
        before, term = v.get(self.high), cast(v, v.get(total), DOUBLE)
        after = v.binary("fadd", before, term)
        v.put(self.high, after)
        v.put(total, v.constant(0, self.real))
        if self.real == DOUBLE:
            finite = v.compare("lt", v.call("fabs", after), math.inf)
            before, term, after = (v.select(finite, x, 0) for x in (before, term, after))
            absorbed = v.binary("fsub", after, before)  # Knuth's two-sum
            lost_before = v.binary("fsub", before, v.binary("fsub", after, absorbed))
            lost = v.binary("fadd", lost_before, v.binary("fsub", term, absorbed))
            v.put(self.low, v.binary("fadd", v.get(self.low), lost))

    def result(self) -> Vector:
        """Return the row's sum."""
        v, width = self.vectors, parts(self.dtype)
        total = v.get(self.high)
        if self.real == DOUBLE:
            total = v.binary("fadd", total, v.get(self.low))
        total = cast(Vectors(v.builder, width), self._across_lanes(total, width), self.real)
        return Vector(total.name, self.dtype)


class TileFold(Fold):
    """Reductions side by side, one for each element of the tile, accumulated in scratch memory."""

    def __init__(self, machine: Machine, ufunc: np.ufunc, dtype: DType) -> None:
        super().__init__(machine, ufunc, dtype)
        self.tile = machine.new_tile(dtype)
        for lanes in each_vector(machine.builder, machine.nest.width, machine.length):
            lanes.store(self.tile, self.identity)

    def add(self, lanes: Lanes, x: Vector) -> None:
        """Take in one vector."""
        lanes.store(self.tile, self.combine(lanes, lanes.load(self.tile, x.dtype), x))

    def result(self) -> str:
        """Return the address of the tile of results."""
        return self.tile


def start_fold(machine: Machine, reduction: Instruction) -> Fold:
    """Emit the start of a reduction."""
    nest, ufunc, dtype = machine.nest, reduction.param, reduction.dtype
    if not nest.kernel.reduced[nest.vector]:
        return TileFold(machine, ufunc, dtype)
    return (FloatSum if is_float_sum(ufunc, dtype) else Fold)(machine, ufunc, dtype)
