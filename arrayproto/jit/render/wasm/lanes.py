"""Elements in registers, and moving them to and from memory.

Every dtype takes lanes of 32 or 64 bits, so that values of any two line up. Narrow integers are
extended, and a true boolean has all its bits set.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from arrayproto.jit.ir.ops import DType
from arrayproto.jit.render.wasm.builder import Address, Builder, Integer

REGISTER_BYTES = 16
DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQfd"))
ZERO = "(v128.const i64x2 0 0)"

# By itemsize: four neighbouring integers, extended with the sign `s`.
_NARROW_LOADS = {
    1: "(i32x4.extend_low_i16x8_{s} (i16x8.extend_low_i8x16_{s} (v128.load32_zero {at})))",
    2: "(v128.load16x4_{s} {at})",
}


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
def constant(value: Any, dtype: DType) -> str:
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


class Lanes:
    """Code for `width` elements at a time: one, or a multiple of four."""

    def __init__(self, builder: Builder, width: int) -> None:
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

    def part(self, x: Vector) -> Vector:
        """Return as many of a wider vector's registers as one of ours has."""
        return Vector(x.registers[: self.count(x.dtype)], x.dtype)

    def filled(self, value: Any, dtype: DType) -> Vector:
        """Return new variables with a constant in every position."""
        return self.vector([constant(value, dtype)] * self.count(dtype), dtype)

    def put(self, variables: Vector, x: Vector) -> None:
        """Give new values to as many variables as `x` has registers."""
        for variable, register in zip(variables.registers, x.registers, strict=False):
            self.builder.put(variable, register)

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

    def load(self, at: Address, dtype: DType, stride: Integer | None = None) -> Vector:
        """Read elements that are neighbours, or a stride apart."""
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

    def store(self, at: Address, x: Vector, stride: Integer | None = None) -> None:
        """Write elements as neighbours, or a stride apart."""
        do, size = self.builder.do, x.dtype.itemsize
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
