"""Typed vectors in registers.

Every dtype takes lanes of 32 or 64 bits, so that values of any two line up. Narrow integers are
extended, and a true boolean has all its bits set.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from arrayproto.jit.ir.ops import DType
from arrayproto.jit.render.wasm.builder import WasmBuilder

REGISTER_BYTES = 16
DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQfd"))
ZERO = "(v128.const i64x2 0 0)"


class Vector(NamedTuple):
    """Consecutive elements of a value. A single element fills all the lanes of one register."""

    registers: tuple[str, ...]
    dtype: DType


def lane_bytes(dtype: DType) -> int:
    """Return the size of the lane that holds an element."""
    return max(dtype.itemsize, 4)


def shape(dtype: DType) -> str:
    """Return WebAssembly's name for a register of such lanes."""
    size = lane_bytes(dtype)
    return f"{'f' if dtype.kind == 'f' else 'i'}{8 * size}x{REGISTER_BYTES // size}"


def signedness(dtype: DType) -> str:
    """Return the suffix of instructions that depend on an integer's sign."""
    return "s" if dtype.kind == "i" else "u"


@lru_cache(maxsize=256)
def constant(value: float, dtype: DType) -> str:
    """Return a register with a value in every lane."""
    size = lane_bytes(dtype)
    if dtype.kind == "f":
        bits = np.array(value, dtype).view(f"i{size}").item()
    else:
        bits = -int(value) if dtype.kind == "b" else int(value)
    count = REGISTER_BYTES // size
    return f"(v128.const i{8 * size}x{count}{f' {bits}' * count})"


def shuffle(x: str, y: str, starts: Iterable[int], size: int) -> str:
    """Return the runs of `size` bytes at `starts` in two registers, repeated to fill one."""
    picked = [start + byte for start in starts for byte in range(size)]
    picked *= REGISTER_BYTES // len(picked)
    return f"(i8x16.shuffle {' '.join(map(str, picked))} {x} {y})"


def extended(register: str, dtype: DType) -> str:
    """Return lanes whose low bytes hold integers, with the other bytes to match."""
    spare = f"(i32.const {32 - 8 * dtype.itemsize})"
    if dtype.kind not in "iu" or dtype.itemsize >= 4:
        return register
    return f"(i32x4.shr_{signedness(dtype)} (i32x4.shl {register} {spare}) {spare})"


class Vectors:
    """Operations on `width` elements at a time: one, or a multiple of four."""

    def __init__(self, builder: WasmBuilder, width: int) -> None:
        self.builder, self.width = builder, width

    def vector(self, expressions: Iterable[str], dtype: DType) -> Vector:
        """Compute some registers."""
        return Vector(tuple(self.builder.let("v128", text) for text in expressions), dtype)

    def count(self, dtype: DType) -> int:
        """Return the registers in a vector."""
        return max(self.width * lane_bytes(dtype) // REGISTER_BYTES, 1)

    def spread(self, single: Vector) -> Vector:
        """Return one element in every position."""
        return Vector(single.registers[:1] * self.count(single.dtype), single.dtype)

    def constant(self, value: float, dtype: DType) -> Vector:
        """Return a number in every position."""
        return Vector((constant(value, dtype),) * self.count(dtype), dtype)

    def variable(self, initial: Vector) -> Vector:
        """Return a new variable for each register."""
        return self.vector(initial.registers, initial.dtype)

    def get(self, variable: Vector) -> Vector:
        """Return a copy of as many of a variable's registers as one of these vectors has."""
        return self.vector(variable.registers[: self.count(variable.dtype)], variable.dtype)

    def put(self, variable: Vector, x: Vector) -> None:
        """Give new values to as many of a variable's registers as `x` has."""
        for target, register in zip(variable.registers, x.registers, strict=False):
            self.builder.put(target, register)
