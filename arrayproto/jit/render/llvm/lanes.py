"""Loads and stores for one step of the loop over a tile."""

from collections.abc import Iterator

import numpy as np

from arrayproto.jit.ir.ops import BOOL, DType
from arrayproto.jit.render.llvm.builder import Builder, Integer
from arrayproto.jit.render.llvm.vectors import INT32, INT64, Vector, Vectors, parts

CACHE_LINE = 64
_FIRST_LEVEL, _SECOND_LEVEL = 3, 2  # LLVM's names for the caches to prefetch into
_BYTE = np.dtype(np.uint8)


def _in_memory(dtype: DType) -> DType:
    return _BYTE if dtype.kind == "b" else dtype


class Lanes(Vectors):
    """The vector that starts `start` elements into a tile.

    With `remaining`, only that many lanes are real. The others repeat the first, so that they
    raise no floating-point error of their own.
    """

    def __init__(
        self, builder: Builder, width: int, start: Integer = 0, remaining: str | None = None
    ) -> None:
        super().__init__(builder, width)
        self.start = start
        self.mask: Vector | None = None
        if remaining is not None:
            limit = self.spread_integer(remaining, INT32)
            self.mask = self.compare("lt", self.lane_numbers(INT32), limit)

    def offsets(self, stride: Integer) -> Vector:
        """Return `stride` times each lane's distance from the first."""
        numbers = self.lane_numbers(INT64)
        distances = self.binary("mul", numbers, self.spread_integer(stride))
        return distances if self.mask is None else self.select(self.mask, distances, 0)

    def load(self, tile: str, dtype: DType) -> Vector:
        """Read from a contiguous tile."""
        stored, address = _in_memory(dtype), self.builder.offset(tile, self.start, dtype.itemsize)
        kind = self.type(stored)
        if self.mask is None:
            raw = self.builder.value(f"load {kind}, ptr {address}, align 1")
        else:
            first = self.spread(Lanes(self.builder, 1).load(address, stored))
            args = ("ptr", address), ("i32", 1), self._lane_mask(stored), (kind, first.name)
            raw = self.builder.intrinsic(kind, f"masked.load.{self.suffix(stored)}.p0", *args)
        return self._from_memory(Vector(raw, stored), dtype)

    def prefetch(self, tile: str, dtype: DType, distance: Integer) -> None:
        """Ask for the memory `distance` bytes past this vector. A variable distance is far off."""
        if self.mask is not None:
            return
        ahead = self.builder.offset(self.builder.offset(tile, distance), self.start, dtype.itemsize)
        cache_level = _FIRST_LEVEL if isinstance(distance, int) else _SECOND_LEVEL
        for line in range(0, self.width * dtype.itemsize, CACHE_LINE):
            address = self.builder.offset(ahead, line)
            args = ("ptr", address), ("i32", 0), ("i32", cache_level), ("i32", 1)
            self.builder.intrinsic("void", "prefetch.p0", *args)

    def store(self, tile: str, x: Vector, streams: str | None = None) -> None:
        """Write to a contiguous tile, past the cache if the i1 `streams` holds."""
        raw, address = self._to_memory(x), self.builder.offset(tile, self.start, x.dtype.itemsize)
        plain = f"store {self.typed(raw)}, ptr {address}, align "
        if self.mask is not None:
            args = (self.type(raw.dtype), raw.name), ("ptr", address), ("i32", 1)
            name = f"masked.store.{self.suffix(raw.dtype)}.p0"
            self.builder.intrinsic("void", name, *args, self._lane_mask(raw.dtype))
        elif streams is None or self.width * x.dtype.itemsize < CACHE_LINE:
            self.builder.do(plain + "1")
        else:
            self.builder.either(
                streams, f"{plain}{CACHE_LINE}, !nontemporal !{{i32 1}}", plain + "1"
            )

    def gather(self, tile: str, stride: str, dtype: DType) -> Vector:
        """Read elements that lie `stride` bytes apart."""
        stored = _in_memory(dtype)
        kind, count = self.type(stored), self.width * parts(dtype)
        name = f"masked.gather.{self.suffix(stored)}.v{count}p0"
        raw = self.builder.intrinsic(
            kind, name, *self._addresses(tile, stride, dtype), (kind, "poison")
        )
        return self._from_memory(Vector(raw, stored), dtype)

    def scatter(self, tile: str, stride: str, x: Vector) -> None:
        """Write elements `stride` bytes apart."""
        raw, count = self._to_memory(x), self.width * parts(x.dtype)
        name = f"masked.scatter.{self.suffix(raw.dtype)}.v{count}p0"
        addresses = self._addresses(tile, stride, x.dtype)
        self.builder.intrinsic("void", name, (self.type(raw.dtype), raw.name), *addresses)

    def _addresses(self, tile: str, stride: str, dtype: DType) -> list[tuple[str, Integer]]:
        count = self.width * parts(dtype)
        first = self.builder.offset(tile, self.builder.integer("mul", self.start, stride))
        offsets = f"<{count} x i64> {self.per_lane(self.offsets(stride), dtype)}"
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


def each_vector(builder: Builder, width: int, length: Integer) -> Iterator[Lanes]:
    """Emit a loop over the whole vectors of a tile and then its remainder, yielding inside each."""
    whole = builder.integer("and", length, -width)
    with builder.when(builder.integer("icmp ne", whole, 0)), builder.loop(0, whole, width) as loop:
        yield Lanes(builder, width, loop.counter)
    if width > 1:
        remaining = builder.integer("sub", length, whole)
        with builder.when(builder.integer("icmp ne", remaining, 0)):
            yield Lanes(builder, width, whole, remaining)
