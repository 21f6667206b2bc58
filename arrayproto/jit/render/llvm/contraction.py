"""The kernel of a matrix product, whose left operand is addressed through two tables of offsets.

Element ``(row, k)`` lies at ``rows[row] + terms[k]``. So the windows of an image are a matrix as
they are, with no copy. One call packs a *panel* of the right operand, a few vectors wide, into
scratch memory. It then goes down the rows, with a tile of sums in registers.
"""

from typing import Generic, NamedTuple, TypeVar

from arrayproto.jit.render.cpu.language import Integer
from arrayproto.jit.render.llvm.builder import LlvmBuilder

# A word of four bytes stands for four terms: unsigned on the left, and signed on the right.
BYTES = "i32"
ZERO_POINT = 128  # This is what the left operand's bytes have been raised by.

_Word = TypeVar("_Word", int, str)  # It is a number, or its name in the kernel.
_NAMES = {"float": ("f32", 4), "double": ("f64", 8), BYTES: ("i32", 4)}


class Tile(NamedTuple):
    """What a kernel is compiled for.

    Attributes
    ----------
    element : str
        LLVM's type: ``"float"``, ``"double"`` or `BYTES`.
    rows, vectors, lanes : int
        The sums that stay in registers.
    is_ragged : bool
        Whether the panel ends inside its last vector.
    is_transposed : bool
        Whether the right operand's columns, and not its rows, are runs of memory.
    """

    element: str
    rows: int
    vectors: int
    lanes: int
    is_ragged: bool
    is_transposed: bool


class Frame(NamedTuple, Generic[_Word]):
    """The addresses of the operands and the tables, and two strides in bytes."""

    left: _Word
    right: _Word
    result: _Word
    rows: _Word
    terms: _Word
    right_stride: _Word
    result_stride: _Word


class Box(NamedTuple, Generic[_Word]):
    """One call's work. It has offsets in bytes, and with `adds` goes on from the stored sums."""

    left: _Word
    right: _Word
    result: _Word
    first_row: _Word
    end_row: _Word
    first_term: _Word
    terms: _Word
    columns: _Word
    adds: _Word


class _Writer(LlvmBuilder):
    def __init__(self, tile: Tile) -> None:
        super().__init__()
        name, self.itemsize = _NAMES[tile.element]
        self.tile, self.vector_bytes = tile, tile.lanes * self.itemsize
        self.vector, self.suffix = f"<{tile.lanes} x {tile.element}>", f"v{tile.lanes}{name}"
        addresses = [self.pointer(self.frame, at) for at in range(5)]
        self.given = Frame(*addresses + [self.word(self.frame, at) for at in (5, 6)])
        self.work = Box(*(self.word(self.box, at) for at in range(len(Box._fields))))
        last = self.integer("sub", self.work.columns, (tile.vectors - 1) * tile.lanes)
        self.masks = [*[None] * (tile.vectors - 1), self.first(last) if tile.is_ragged else None]

    def shuffled(self, kind: str, first: str, second: str, picks: list[int]) -> str:
        order = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self.value(f"shufflevector {kind} {first}, {kind} {second}, {order}")

    def splat(self, element: str, value: Integer) -> str:
        kind = f"<{self.tile.lanes} x {element}>"
        single = self.value(f"insertelement {kind} poison, {element} {value}, i32 0")
        return self.shuffled(kind, single, "poison", [0] * self.tile.lanes)

    def first(self, count: Integer) -> str:
        """Return the mask of the first `count` lanes."""
        lanes, limit = self.tile.lanes, self.splat("i32", self.value(f"trunc i64 {count} to i32"))
        numbers = ", ".join(f"i32 {lane}" for lane in range(lanes))
        return self.value(f"icmp slt <{lanes} x i32> <{numbers}>, {limit}")

    def load(self, address: str, mask: str | None = None, idle: str = "zeroinitializer") -> str:
        if mask is None:
            return self.value(f"load {self.vector}, ptr {address}, align 1")
        rest = ("i32", 1), (f"<{self.tile.lanes} x i1>", mask), (self.vector, idle)
        return self.intrinsic(self.vector, f"masked.load.{self.suffix}.p0", ("ptr", address), *rest)

    def store(self, value: str, address: str, mask: str | None = None) -> None:
        if mask is None:
            self.do(f"store {self.vector} {value}, ptr {address}, align 1")
        else:
            rest = ("ptr", address), ("i32", 1), (f"<{self.tile.lanes} x i1>", mask)
            self.intrinsic("void", f"masked.store.{self.suffix}.p0", (self.vector, value), *rest)

    def at(self, start: str, index: Integer, stride: Integer) -> str:
        return self.offset(start, self.integer("mul", index, stride))

    def packed(self, term: Integer, vector: int) -> str:
        row = self.offset(self.scratch, term, self.tile.vectors * self.vector_bytes)
        return self.offset(row, vector, self.vector_bytes)

    def add_product(self, total: str, left: str, right: str) -> None:
        before, kind = (self.vector, self.load(total)), self.vector
        if self.tile.element == BYTES:
            name = f"x86.avx512.vpdpbusd.{8 * self.vector_bytes}"
            after = self.intrinsic(kind, name, before, (kind, left), (kind, right))
        else:
            after = self.intrinsic(kind, f"fma.{self.suffix}", (kind, left), (kind, right), before)
        self.store(after, total)

    def pack_rows(self, right: str) -> None:
        # Unlike a zero, a quiet NaN in an idle lane cannot cause a floating-point error.
        is_float = self.tile.element != BYTES
        idle = self.splat(self.tile.element, "0x7FF8000000000000" if is_float else 0)
        with self.loop(0, self.work.terms) as term:
            row = self.at(right, term.counter, self.given.right_stride)
            for vector, mask in enumerate(self.masks):
                loaded = self.load(self.offset(row, vector, self.vector_bytes), mask, idle)
                self.store(loaded, self.packed(term.counter, vector))

    def transposed(self, square: list[str]) -> list[str]:
        """Transpose some vectors by interleaving their halves, once for each bit of a lane."""
        lanes, half = self.tile.lanes, self.tile.lanes // 2
        low = [lane // 2 + lane % 2 * lanes for lane in range(lanes)]
        high = [pick + half for pick in low]
        for _ in range(half.bit_length()):
            pairs = zip(square[:half], square[half:], strict=True)
            square = [self.shuffled(self.vector, *two, at) for two in pairs for at in (low, high)]
        return square

    def pack_columns(self, right: str) -> None:
        lanes, last = self.tile.lanes, self.integer("sub", self.work.columns, 1)
        with (
            self.loop(0, self.tile.vectors) as vector,
            self.loop(0, self.work.terms, lanes) as term,
        ):
            mask = self.first(self.integer("sub", self.work.terms, term.counter))
            start = self.offset(right, term.counter, self.itemsize)
            first = self.integer("mul", vector.counter, lanes)
            columns = (self.smaller(self.integer("add", first, n), last, "s") for n in range(lanes))
            square = [self.load(self.at(start, n, self.given.right_stride), mask) for n in columns]
            corner = self.offset(self.packed(term.counter, 0), vector.counter, self.vector_bytes)
            for row, values in enumerate(self.transposed(square)):
                self.store(values, self.offset(corner, row, self.tile.vectors * self.vector_bytes))

    def starts(self) -> list[str]:
        """Return what each vector of sums starts from, which takes the zero point out again."""
        if self.tile.element != BYTES:
            return ["zeroinitializer"] * self.tile.vectors
        totals = [self.variable(self.vector, "zeroinitializer") for _ in self.masks]
        points = self.splat(BYTES, int.from_bytes(bytes([ZERO_POINT] * 4), signed=True))
        with self.loop(0, self.work.terms) as term:
            for vector, total in enumerate(totals):
                self.add_product(total, points, self.load(self.packed(term.counter, vector)))
        return [self.value(f"sub {self.vector} zeroinitializer, {self.load(x)}") for x in totals]

    def table(self, address: str, position: Integer) -> str:
        return self.value(f"load i64, ptr {self.offset(address, position, 8)}")

    def multiply(self, first_row: str, starts: list[str]) -> None:
        given, work, element = self.given, self.work, self.tile.element
        # Past the end the last row is repeated, so that it gets the same sums more than once.
        last = self.integer("sub", work.end_row, 1)
        numbers = (self.integer("add", first_row, n) for n in range(self.tile.rows))
        rows = [self.smaller(number, last, "s") for number in numbers]
        sums = [[self.variable(self.vector, start) for start in starts] for _ in rows]
        result = self.offset(given.result, work.result)

        def places() -> list[tuple[str, str, str | None]]:
            targets = [self.at(result, row, given.result_stride) for row in rows]
            return [
                (total, self.offset(target, vector, self.vector_bytes), self.masks[vector])
                for target, totals in zip(targets, sums, strict=True)
                for vector, total in enumerate(totals)
            ]

        with self.when(self.integer("icmp ne", work.adds, 0)):
            add = f"{'add' if element == BYTES else 'fadd'} {self.vector}"
            for total, place, mask in places():
                self.store(self.value(f"{add} {self.load(total)}, {self.load(place, mask)}"), total)
        left = self.offset(given.left, work.left)
        lines = [self.offset(left, self.table(given.rows, row)) for row in rows]
        terms = self.offset(given.terms, work.first_term, 8)
        with self.loop(0, work.terms) as term:
            distance = self.table(terms, term.counter)
            panel = [self.load(self.packed(term.counter, n)) for n in range(self.tile.vectors)]
            for line, totals in zip(lines, sums, strict=True):
                scalar = self.value(f"load {element}, ptr {self.offset(line, distance)}, align 1")
                factor = self.splat(element, scalar)
                for total, vector in zip(totals, panel, strict=True):
                    self.add_product(total, factor, vector)
        for total, place, mask in places():
            self.store(self.load(total), place, mask)


def source(tile: Tile) -> str:
    """Return the module of a kernel. Its scratch memory needs room for whole squares of lanes."""
    writer = _Writer(tile)
    right = writer.offset(writer.given.right, writer.work.right)
    (writer.pack_columns if tile.is_transposed else writer.pack_rows)(right)
    starts = writer.starts()
    with writer.loop(writer.work.first_row, writer.work.end_row, tile.rows) as row:
        writer.multiply(row.counter, starts)
    status = writer.value(f"zext i32 {writer.value('call i32 %take_status()')} to i64")
    writer.do(f"ret i64 {status}")
    return writer.module()
