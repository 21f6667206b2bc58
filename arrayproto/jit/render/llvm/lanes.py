"""Loads, stores and accumulators for one step of the loop over a tile."""

import math
from collections.abc import Sequence

import numpy as np

from arrayproto.jit.ir.ops import BOOL, DOUBLE, INT32, INT64, DType
from arrayproto.jit.render.cpu.language import Integer, Lanes
from arrayproto.jit.render.cpu.nest import CACHE_LINE
from arrayproto.jit.render.llvm import ops
from arrayproto.jit.render.llvm.builder import LlvmBuilder
from arrayproto.jit.render.llvm.casts import cast
from arrayproto.jit.render.llvm.vectors import Vector, Vectors, parts

_FIRST_LEVEL, _SECOND_LEVEL = 3, 2  # LLVM's names for the caches to prefetch into
_MOST_SEPARATE_LOADS = 16
_BYTE = np.dtype(np.uint8)


def _in_memory(dtype: DType) -> DType:
    return _BYTE if dtype.kind == "b" else dtype


class LlvmLanes(Vectors, Lanes[str, Vector]):
    """The vector that starts `start` elements into a tile.

    With `remaining`, only that many lanes are real. The others repeat the first, so that they
    raise no floating-point error of their own.
    """

    apply = ops.apply

    def __init__(
        self, builder: LlvmBuilder, width: int, start: Integer = 0, remaining: str | None = None
    ) -> None:
        super().__init__(builder, width)
        self.start = start
        self.mask: Vector | None = None
        if remaining is not None:
            limit = self.spread_integer(remaining, INT32)
            self.mask = self.compare("lt", self.lane_numbers(INT32), limit)

    def _offsets(self, stride: Integer) -> Vector:
        """Return `stride` times each lane's distance from the first."""
        numbers = self.lane_numbers(INT64)
        distances = self.binary("mul", numbers, self.spread_integer(stride))
        return distances if self.mask is None else self.select(self.mask, distances, 0)

    def progression(self, first: str, step: Integer, dtype: DType) -> Vector:
        distances = cast(self, self._offsets(step), dtype)
        return self.binary("add", self.spread_integer(first, dtype), distances)

    def load(self, tile: str, dtype: DType, stride: Integer | None = None) -> Vector:
        if isinstance(stride, int) and self.mask is None and self.width > 1:
            return self._load_spaced(self.builder.offset(tile, self.start, stride), dtype, stride)
        if stride is not None and self.mask is None and self.width <= _MOST_SEPARATE_LOADS:
            start = self.builder.offset(tile, self.builder.integer("mul", self.start, stride))
            return self._load_each(start, dtype, stride)
        if stride is not None:
            return self._gather(*self._strided(tile, stride), dtype)
        stored, address = _in_memory(dtype), self.builder.offset(tile, self.start, dtype.itemsize)
        kind = self.type(stored)
        if self.mask is None:
            raw = self.builder.value(f"load {kind}, ptr {address}, align 1")
        else:
            first = self.spread(LlvmLanes(self.builder, 1).load(address, stored))
            args = ("ptr", address), ("i32", 1), self._lane_mask(stored), (kind, first.name)
            raw = self.builder.intrinsic(kind, f"masked.load.{self.suffix(stored)}.p0", *args)
        return self._from_memory(Vector(raw, stored), dtype)

    def prefetch(self, tile: str, dtype: DType, distance: Integer) -> None:
        if self.mask is not None:
            return
        ahead = self.builder.offset(self.builder.offset(tile, distance), self.start, dtype.itemsize)
        # A distance that is not a constant is a whole row, which is far off.
        cache_level = _FIRST_LEVEL if isinstance(distance, int) else _SECOND_LEVEL
        for line in range(0, self.width * dtype.itemsize, CACHE_LINE):
            address = self.builder.offset(ahead, line)
            args = ("ptr", address), ("i32", 0), ("i32", cache_level), ("i32", 1)
            self.builder.intrinsic("void", "prefetch.p0", *args)

    def store(
        self, tile: str, x: Vector, stride: Integer | None = None, streams: str | None = None
    ) -> None:
        if isinstance(stride, int) and self.mask is None and self.width > 1:
            self._store_spaced(self.builder.offset(tile, self.start, stride), x, stride)
            return
        if stride is not None:
            self._scatter(*self._strided(tile, stride), x)
            return
        raw, address = self._to_memory(x), self.builder.offset(tile, self.start, x.dtype.itemsize)
        plain = f"store {self.typed(raw)}, ptr {address}, align "
        if self.mask is not None:
            args = (self.type(raw.dtype), raw.name), ("ptr", address), ("i32", 1)
            name = f"masked.store.{self.suffix(raw.dtype)}.p0"
            self.builder.intrinsic("void", name, *args, self._lane_mask(raw.dtype))
        elif streams is None or self.width * x.dtype.itemsize < CACHE_LINE:
            self.builder.do(plain + "1")
        else:
            streamed = f"{plain}{CACHE_LINE}, !nontemporal !{{i32 1}}"
            self.builder.either(streams, streamed, plain + "1")

    def gather(self, table: str, offsets: Vector, dtype: DType) -> Vector:
        return self._gather(table, self.binary("mul", offsets, dtype.itemsize), dtype)

    def update(self, table: str, offset: Vector, ufunc: np.ufunc, x: Vector) -> None:
        position = self.builder.value(f"extractelement {self.typed(offset)}, i64 0")
        address = self.builder.offset(table, position, x.dtype.itemsize)
        first = LlvmLanes(self.builder, 1)
        first.store(address, self.apply(ufunc, (first.load(address, x.dtype), x), x.dtype))

    def _load_each(self, first: str, dtype: DType, stride: Integer) -> Vector:
        """Load the halves apart, down to single elements. That beats a gather instruction."""
        if self.width == 1:
            return LlvmLanes(self.builder, 1).load(first, dtype)
        half = LlvmLanes(self.builder, self.width // 2)
        second = self.builder.offset(first, self.builder.integer("mul", stride, half.width))
        low, high = (half._load_each(start, dtype, stride) for start in (first, second))
        return Vector(half.shuffle(low, range(self.width * parts(dtype)), high.name), dtype)

    def _load_spaced(self, first: str, dtype: DType, stride: int) -> Vector:
        """Load whole vectors, and keep every few elements. The last ends at the last one kept."""
        width, spacing, stored = self.width, stride // dtype.itemsize, _in_memory(dtype)
        wanted = range(0, width * spacing, spacing)
        result = Vector("poison", stored)
        for start in (*range(0, wanted[-1] + 1 - width, width), wanted[-1] + 1 - width):
            part = LlvmLanes(self.builder, width, start).load(first, stored)
            taken = (
                width + at - start if start <= at < start + width else lane
                for lane, at in enumerate(wanted)
            )
            result = Vector(self.shuffle(result, taken, part.name), stored)
        return self._from_memory(result, dtype)

    def _store_spaced(self, first: str, x: Vector, stride: int) -> None:
        """Store whole vectors under a mask, which leaves the elements in between untouched."""
        raw, spacing = self._to_memory(x), stride // x.dtype.itemsize
        for start in range(0, self.width * spacing, self.width):
            places = range(start, start + self.width)
            part = LlvmLanes(self.builder, self.width, start)
            flags = ", ".join(f"i1 {int(at % spacing == 0)}" for at in places)
            part.mask = Vector(f"<{flags}>", BOOL)
            part.store(
                first, Vector(self.shuffle(raw, (at // spacing for at in places)), raw.dtype)
            )

    def _strided(self, tile: str, stride: Integer) -> tuple[str, Vector]:
        """Return the address of the first lane, and the bytes from there to each."""
        first = self.builder.offset(tile, self.builder.integer("mul", self.start, stride))
        return first, self._offsets(stride)

    def _gather(self, first: str, distances: Vector, dtype: DType) -> Vector:
        stored = _in_memory(dtype)
        kind, count = self.type(stored), self.width * parts(dtype)
        name = f"masked.gather.{self.suffix(stored)}.v{count}p0"
        addresses = self._addresses(first, distances, dtype)
        raw = self.builder.intrinsic(kind, name, *addresses, (kind, "poison"))
        return self._from_memory(Vector(raw, stored), dtype)

    def _scatter(self, first: str, distances: Vector, x: Vector) -> None:
        raw, count = self._to_memory(x), self.width * parts(x.dtype)
        name = f"masked.scatter.{self.suffix(raw.dtype)}.v{count}p0"
        addresses = self._addresses(first, distances, x.dtype)
        self.builder.intrinsic("void", name, (self.type(raw.dtype), raw.name), *addresses)

    def _addresses(self, first: str, distances: Vector, dtype: DType) -> list[tuple[str, Integer]]:
        count = self.width * parts(dtype)
        offsets = f"<{count} x i64> {self.per_lane(distances, dtype)}"
        if parts(dtype) == 2:
            halves = ", ".join([f"i64 0, i64 {dtype.itemsize // 2}"] * self.width)
            offsets = f"<{count} x i64> " + self.builder.value(f"add {offsets}, <{halves}>")
        pointers = self.builder.value(f"getelementptr i8, ptr {first}, {offsets}")
        return [(f"<{count} x ptr>", pointers), ("i32", 1), (f"<{count} x i1>", "splat (i1 1)")]

    def _lane_mask(self, dtype: DType) -> tuple[str, str]:
        assert self.mask is not None
        return f"<{self.width * parts(dtype)} x i1>", self.per_lane(self.mask, dtype)

    def _from_memory(self, raw: Vector, dtype: DType) -> Vector:
        return self.compare("ne", raw, 0) if dtype == BOOL else raw

    def _to_memory(self, x: Vector) -> Vector:
        return self.convert("zext", x, _BYTE) if x.dtype == BOOL else x

    def padded(self, x: Vector, filler: float) -> Vector:
        return x if self.mask is None else self.select(self.mask, x, filler)

    def where_finite(self, test: Vector, terms: Sequence[Vector]) -> list[Vector]:
        v = Vectors(self.builder, self.width * parts(test.dtype))  # complex parts are tested apart
        finite = v.compare("lt", v.call("fabs", Vector(test.name, DOUBLE)), math.inf)
        return [Vector(v.select(finite, Vector(x.name, DOUBLE), 0).name, x.dtype) for x in terms]

    def across_lanes(self, ufunc: np.ufunc, x: Vector, dtype: DType) -> Vector:
        v: Vectors = self
        while v.width > 1:
            half = v.width // 2 * parts(x.dtype)
            halves = [Vector(v.shuffle(x, range(at, at + half)), x.dtype) for at in (0, half)]
            v = Vectors(v.builder, v.width // 2)
            x = ops.apply(v, ufunc, halves, x.dtype)
        return cast(v, x, dtype)
