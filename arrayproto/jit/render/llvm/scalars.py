"""Single numbers in registers, for code that runs on one element at a time."""

import math
import struct
from collections.abc import Iterable
from typing import Any

from arrayproto.jit.ir.ops import BOOL, DType, part_of
from arrayproto.jit.render.llvm.builder import LlvmBuilder
from arrayproto.jit.render.llvm.lanes import LlvmLanes
from arrayproto.jit.render.llvm.vectors import Vector, Vectors, lane_type


class Scalars(LlvmLanes):
    """The tables of operations on plain scalars, which LLVM optimises better than vectors of one.

    A complex number is still a vector of its two parts.
    """

    def __init__(self, builder: LlvmBuilder) -> None:
        super().__init__(builder, 1)

    def lanes_of(self, lane: str, count: int = 1) -> str:
        return lane if count == 1 else super().lanes_of(lane, count)

    def suffix(self, dtype: DType) -> str:
        return super().suffix(dtype).removeprefix("v1")

    def constant(self, value: Any, dtype: DType) -> Vector:
        if dtype.kind == "c":
            parts = (self.typed(self.constant(x, part_of(dtype))) for x in (value.real, value.imag))
            return Vector(f"<{', '.join(parts)}>", dtype)
        if lane_type(dtype) in ("float", "double"):
            return Vector("0x" + struct.pack(">d", float(dtype.type(value))).hex(), dtype)
        return Vector(str(int(dtype.type(value).view("i2") if dtype.kind == "f" else value)), dtype)

    def _compare_quietly(self, relation: str, x: Vector, y: Vector) -> Vector:
        return self.emit(BOOL, f"fcmp o{relation} {self.typed(x)}, {y.name}")

    def select(self, condition: Vector, x: Vector, y: Vector | float) -> Vector:
        other = self.typed(self._lift(y, x))
        return self.emit(x.dtype, f"select i1 {condition.name}, {self.typed(x)}, {other}")

    def shuffle(self, x: Vector, lanes: Iterable[int], other: str = "poison") -> str:
        """Take one part of a complex number, or make one from a real number and a zero."""
        if x.dtype.kind == "c":
            (lane,) = lanes
            return self.builder.value(f"extractelement {self.typed(x)}, i32 {lane}")
        pair = Vectors(self.builder, 2).type(x.dtype)
        return self.builder.value(f"insertelement {pair} {other}, {self.typed(x)}, i32 0")

    def parts(self, x: Vector) -> tuple[Vector, Vector]:
        """Return the real and the imaginary part of a complex number."""
        real, imaginary = (Vector(self.shuffle(x, [lane]), part_of(x.dtype)) for lane in (0, 1))
        return real, imaginary

    def joined(self, real: Vector, imaginary: Vector, dtype: DType) -> Vector:
        """Return a complex number, given its parts."""
        first = f"{self.type(dtype)} {self.shuffle(real, [0, 1])}"
        return self.emit(dtype, f"insertelement {first}, {self.typed(imaginary)}, i32 1")

    def is_finite(self, x: Vector) -> Vector:
        """Return whether a real or a complex number is."""
        if x.dtype.kind == "c":
            return self.binary("and", *map(self.is_finite, self.parts(x)))
        return self._compare_quietly("ne", self.call("fabs", x), self.constant(math.inf, x.dtype))
