"""Typed vectors in registers.

A boolean is one bit, a float16 is its 16 bits as an integer, and a complex number takes two
neighbouring lanes.
"""

import struct
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from arrayproto.jit.ir.ops import BOOL, INT64, DType
from arrayproto.jit.render.llvm.builder import LlvmBuilder

_FLOAT_TYPES = {"f": "float", "d": "double", "F": "float", "D": "double"}
_MANGLED = {"float": "f32", "double": "f64"}


class Vector(NamedTuple):
    """A value in a register."""

    name: str
    dtype: DType


def lane_type(dtype: DType) -> str:
    """Return the LLVM type of one lane."""
    return "i1" if dtype.kind == "b" else _FLOAT_TYPES.get(dtype.char, f"i{8 * dtype.itemsize}")


def parts(dtype: DType) -> int:
    """Return the lanes that one element takes."""
    return 2 if dtype.kind == "c" else 1


def integer_like(dtype: DType) -> DType:
    """Return the signed integer dtype of the same size."""
    return np.dtype(f"i{dtype.itemsize}")


class Vectors:
    """Operations on vectors of `width` elements."""

    def __init__(self, builder: LlvmBuilder, width: int) -> None:
        self.builder = builder
        self.width = width

    def lanes_of(self, lane: str, count: int = 1) -> str:
        """Return the LLVM type of a vector with `count` lanes for each element."""
        return f"<{self.width * count} x {lane}>"

    def type(self, dtype: DType) -> str:
        """Return the LLVM type of a vector."""
        return self.lanes_of(lane_type(dtype), parts(dtype))

    def suffix(self, dtype: DType) -> str:
        """Return the type as the name of an intrinsic spells it."""
        return f"v{self.width * parts(dtype)}{_MANGLED.get(lane_type(dtype), lane_type(dtype))}"

    def typed(self, x: Vector) -> str:
        """Return `x` as an instruction's operand."""
        return f"{self.type(x.dtype)} {x.name}"

    def emit(self, dtype: DType, text: str) -> Vector:
        """Emit an instruction that gives a vector."""
        return Vector(self.builder.value(text), dtype)

    def constant(self, value: float, dtype: DType) -> Vector:
        """Return `value` in every lane."""
        if dtype.kind in "fc":
            text = "0x" + struct.pack(">d", float(dtype.type(value).real)).hex()
        else:
            text = str(int(value))
        return Vector(f"splat ({lane_type(dtype)} {text})", dtype)

    def lane_numbers(self, dtype: DType) -> Vector:
        """Return 0, 1, 2 and so on."""
        return Vector(f"<{', '.join(f'{lane_type(dtype)} {i}' for i in range(self.width))}>", dtype)

    def _lift(self, x: Vector | float, prototype: Vector) -> Vector:
        return x if isinstance(x, Vector) else self.constant(x, prototype.dtype)

    def binary(self, op: str, x: Vector, y: Vector | float) -> Vector:
        """Return the result of a two-operand instruction."""
        return self.emit(x.dtype, f"{op} {self.typed(x)}, {self._lift(y, x).name}")

    def call(self, intrinsic: str, x: Vector, *others: Vector | float) -> Vector:
        """Return the result of an intrinsic whose operands all have one type."""
        kind = self.type(x.dtype)
        args = [(kind, self._lift(arg, x).name) for arg in (x, *others)]
        name = f"{intrinsic}.{self.suffix(x.dtype)}"
        return Vector(self.builder.intrinsic(kind, name, *args), x.dtype)

    def negate(self, x: Vector) -> Vector:
        """Return a float with its sign flipped."""
        return self.emit(x.dtype, f"fneg {self.typed(x)}")

    def compare(self, relation: str, x: Vector, y: Vector | float) -> Vector:
        """Compare by ``eq``, ``ne``, ``lt``, ``le``, ``gt`` or ``ge``."""
        y = self._lift(y, x)
        if x.dtype.kind != "f":
            sign = "" if relation in ("eq", "ne") else "s" if x.dtype.kind == "i" else "u"
            return self.emit(BOOL, f"icmp {sign}{relation} {self.typed(x)}, {y.name}")
        if relation in ("eq", "ne"):
            predicate = "oeq" if relation == "eq" else "une"
            return self.emit(BOOL, f"fcmp {predicate} {self.typed(x)}, {y.name}")
        return self._compare_quietly(relation, x, y)

    def _compare_quietly(self, relation: str, x: Vector, y: Vector) -> Vector:
        """Order floats. A plain fcmp would flag each NaN as invalid, which NumPy does not."""
        if self.width == 1:  # LLVM 20 aborts on a vector of one
            pair = Vectors(self.builder, 2)
            both = pair.compare(relation, pair.spread(x), pair.spread(y))
            return Vector(pair.shuffle(both, [0]), BOOL)
        if self.width < 4:
            return self._compare_registers(relation, x, y)
        # It can also abort where it has to split the comparison itself, if a mask then proves
        # constant. So we compare by halves, and join the masks in the form that registers hold.
        half, masks = Vectors(self.builder, self.width // 2), []
        for lanes in (range(half.width), range(half.width, self.width)):
            operands = (Vector(self.shuffle(whole, lanes), whole.dtype) for whole in (x, y))
            truths = half._compare_registers(relation, *operands)
            masks.append(half.convert("sext", truths, integer_like(x.dtype)))
        both = Vector(half.shuffle(masks[0], range(self.width), masks[1].name), masks[0].dtype)
        return self.compare("lt", both, 0)

    def _compare_registers(self, relation: str, x: Vector, y: Vector) -> Vector:
        result = self.builder.intrinsic(
            self.type(BOOL),
            f"experimental.constrained.fcmp.{self.suffix(x.dtype)}",
            (self.type(x.dtype), x.name),
            (self.type(x.dtype), y.name),
            ("metadata", f'!"o{relation}"'),
            ("metadata", '!"fpexcept.ignore"'),
        )
        return Vector(result, BOOL)

    def is_nan(self, x: Vector) -> Vector:
        """Return where a float is NaN."""
        return self.compare("ne", x, x)

    def select(self, condition: Vector, x: Vector, y: Vector | float) -> Vector:
        """Return `x` where `condition` holds and `y` elsewhere."""
        mask = f"<{self.width * parts(x.dtype)} x i1> {self.per_lane(condition, x.dtype)}"
        return self.emit(x.dtype, f"select {mask}, {self.typed(x)}, {self.typed(self._lift(y, x))}")

    def convert(self, op: str, x: Vector, dtype: DType) -> Vector:
        """Return the result of a conversion instruction."""
        if self.type(x.dtype) == self.type(dtype):
            return Vector(x.name, dtype)
        return self.emit(dtype, f"{op} {self.typed(x)} to {self.type(dtype)}")

    def shuffle(self, x: Vector, lanes: Iterable[int], other: str = "poison") -> str:
        """Return the given lanes of `x`, which continues into `other`."""
        picks = [f"i32 {lane}" for lane in lanes]
        mask = f"<{len(picks)} x i32> <{', '.join(picks)}>"
        return self.builder.value(
            f"shufflevector {self.typed(x)}, {self.type(x.dtype)} {other}, {mask}"
        )

    def per_lane(self, x: Vector, dtype: DType) -> str:
        """Return `x` with each element repeated for every lane of an element of `dtype`."""
        if parts(dtype) == 1:
            return x.name
        return self.shuffle(x, (lane // 2 for lane in range(2 * self.width)))

    def spread(self, single: Vector) -> Vector:
        """Return a vector of width one in every element of a vector of this width."""
        lanes = list(range(parts(single.dtype))) * self.width
        return Vector(Vectors(self.builder, 1).shuffle(single, lanes), single.dtype)

    def spread_integer(self, value: str | int, dtype: DType = INT64) -> Vector:
        """Return an i64 in every lane, truncated to `dtype`."""
        single = Vectors(self.builder, 1)
        whole = single.emit(INT64, f"bitcast i64 {value} to <1 x i64>")
        return self.spread(single.convert("trunc", whole, dtype))

    def any(self, condition: Vector) -> str:
        """Return the i1 that tells whether any lane is true."""
        bits = self.builder.value(f"bitcast {self.typed(condition)} to i{self.width}")
        return self.builder.value(f"icmp ne i{self.width} {bits}, 0")

    def variable(self, initial: Vector) -> Vector:
        """Return the address of a new variable, with the dtype of its contents."""
        return Vector(self.builder.variable(self.type(initial.dtype), initial.name), initial.dtype)

    def get(self, variable: Vector) -> Vector:
        """Read a variable."""
        return self.emit(variable.dtype, f"load {self.type(variable.dtype)}, ptr {variable.name}")

    def put(self, variable: Vector, x: Vector) -> None:
        """Write a variable."""
        self.builder.do(f"store {self.typed(x)}, ptr {variable.name}")
