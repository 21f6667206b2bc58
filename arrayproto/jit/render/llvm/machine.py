"""What a running kernel has at hand: arguments, loop counters, scratch memory and NumPy's loops."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from arrayproto.jit.ir.ops import DType
from arrayproto.jit.render.llvm.builder import Builder, Integer
from arrayproto.jit.render.llvm.lanes import CACHE_LINE
from arrayproto.jit.render.llvm.nest import (
    BOX_LOAD_SHIFT,
    BOX_STARTS,
    BOX_STORE_SHIFT,
    SCALAR_BYTES,
    Call,
    Frame,
    Nest,
    moves_in_row,
)

SIGNATURE = "i64 @kernel(ptr %frame, ptr %box, ptr %scratch, ptr %take_status)"
_PREFETCH_BYTES = 1536


class Machine:
    """The state of one kernel's rendering.

    Attributes
    ----------
    counters : dict
        The counter of each open loop. The vector loop's is where the current tile starts.
    length : Integer
        The elements in the current tile.
    phase : int
        How many passes over the current row have finished.
    calls : list
        The NumPy loops whose pointers the frame must hold.
    tile_bytes : int
        The scratch memory taken by tiles. It follows the row caches.
    """

    def __init__(self, nest: Nest, cache_count: int) -> None:
        self.nest = nest
        self.builder = Builder()
        self.frame = Frame(nest.kernel)
        self.counters: dict[int, str] = {}
        self.length: Integer = 1
        self.phase = 0
        self.calls: list[Call] = []
        self.tile_bytes = 0
        self._words: dict[tuple[str, int], str] = {}
        self._free_tiles: dict[int, list[int]] = defaultdict(list)
        self._tiles: dict[str, tuple[int, int]] = {}
        self._status = self.builder.variable("i64", 0)
        cache_bytes = self.word(self.frame.cache_bytes)
        self._tile_area = self.builder.offset("%scratch", cache_bytes, cache_count, at_entry=True)

    def word(self, position: int, kind: str = "i64", array: str = "%frame") -> str:
        """Return an argument, loaded once."""
        if (array, position) not in self._words:
            self._words[array, position] = self.builder.word(array, position, kind, at_entry=True)
        return self._words[array, position]

    def bounds(self, loop: int) -> tuple[str, str]:
        """Return where a loop starts and stops in this box."""
        rank = len(self.nest.kernel.reduced)
        start, stop = (self.word(BOX_STARTS + at + loop, array="%box") for at in (0, rank))
        return start, stop

    def scalar_address(self, position: int) -> str:
        """Return where a scalar argument is."""
        return self.builder.offset("%frame", 8 * self.frame.scalars + SCALAR_BYTES * position)

    def stride(self, operand: int) -> str:
        """Return an operand's stride along the vector loop."""
        return self.word(self.frame.stride(operand, self.nest.vector))

    def prefetch_distance(self, operand: int) -> Integer:
        """Return how many bytes ahead of a contiguous operand to prefetch, or zero for none.

        Later passes over a row find it in the cache, and have time to fetch the next row.
        """
        kernel = self.nest.kernel
        moves = kernel.operands[operand].moves
        outer = [loop for loop, reduced in enumerate(kernel.reduced) if not reduced]
        if outer and not any(moves[loop] for loop in outer):
            return 0
        if self.phase and outer and kernel.reduced[self.nest.vector]:
            return self.word(self.frame.stride(operand, outer[-1])) if self.phase == 1 else 0
        if kernel.splittable and not kernel.reduced[self.nest.vector]:
            # What follows a tile of columns is the same tile of the next row.
            inner = max(loop for loop, reduced in enumerate(kernel.reduced) if reduced)
            args = ("i64", self.word(self.frame.stride(operand, inner))), ("i64", _PREFETCH_BYTES)
            return self.builder.intrinsic("i64", "umax.i64", *args)
        return _PREFETCH_BYTES

    def _position(self, operand: int, loop: int) -> str:
        b, counter = self.builder, self.counters[loop]
        if not self.nest.kernel.operands[operand].wraps[loop]:
            return counter
        shift, period = (self.word(self.frame.stride(operand, loop) + k) for k in (1, 2))
        shifted = b.integer("add", counter, shift)
        wrapped = b.integer("sub", shifted, period)
        return b.intrinsic("i64", "umin.i64", ("i64", shifted), ("i64", wrapped))

    def displacement(self, operand: int) -> Integer:
        """Return the sum of an operand's strides times the counters."""
        total: Integer = 0
        for loop in self.counters:
            if self.nest.kernel.operands[operand].moves[loop]:
                stride = self.word(self.frame.stride(operand, loop))
                step = self.builder.integer("mul", self._position(operand, loop), stride)
                total = self.builder.integer("add", total, step) if total else step
        return total

    def address(self, operand: int, is_store: bool = False) -> str:
        """Return where the current tile of an operand starts."""
        kernel, start = self.nest.kernel, self.word(operand, "ptr")
        if not (kernel.splittable and moves_in_row(kernel, operand)):
            shift = self.word(BOX_STORE_SHIFT if is_store else BOX_LOAD_SHIFT, array="%box")
            itemsize = kernel.operands[operand].dtype.itemsize
            start = self.builder.offset(start, shift, itemsize, at_entry=True)
        return self.builder.offset(start, self.displacement(operand))

    def _misalignment(self, address: str) -> str:
        negated = self.builder.integer(
            "sub", 0, self.builder.value(f"ptrtoint ptr {address} to i64")
        )
        return self.builder.integer("and", negated, CACHE_LINE - 1)

    def can_stream(self, address: str) -> str:
        """Return the i1 that tells whether to write past the cache from `address` on."""
        b = self.builder
        return b.integer("icmp ult", self._misalignment(address), self.word(self.frame.streams))

    @contextmanager
    def loops(self, loops: Sequence[int], stored: Iterable[int]) -> Iterator[None]:
        """Run the enclosed code inside `loops`, where it writes the operands `stored`."""
        with ExitStack() as stack:
            for loop in loops:
                running = stack.enter_context(self.builder.loop(*self.bounds(loop)))
                self.counters[loop] = running.counter
                if loop == self.nest.vector:
                    aligned = [operand for operand in stored if self.nest.contiguous[operand]]
                    self.length = self._tile_length(aligned[:1] if loop == loops[-1] else [])
                    running.step = self.length
            yield
        for loop in loops:
            del self.counters[loop]

    def _tile_length(self, aligned: list[int]) -> str:
        """End a tile where a roll wraps around, and where a streamed store meets a cache line."""
        b, vector, operands = self.builder, self.nest.vector, self.nest.kernel.operands
        length = b.integer("sub", self.bounds(vector)[1], self.counters[vector])
        length = b.smaller(length, self.nest.tile)
        for position, operand in enumerate(operands):
            if operand.wraps[vector]:
                period = self.word(self.frame.stride(position, vector) + 2)
                length = b.smaller(
                    length, b.integer("sub", period, self._position(position, vector))
                )
        for position in aligned:
            gap = self._misalignment(self.address(position, is_store=True))
            gap = b.integer("udiv", gap, operands[position].dtype.itemsize)
            gap = b.integer("mul", gap, self.word(self.frame.streams))
            # Zero, which means no limit, becomes the largest unsigned number.
            args = ("i64", b.integer("sub", length, 1)), ("i64", b.integer("sub", gap, 1))
            length = b.integer("add", b.intrinsic("i64", "umin.i64", *args), 1)
        return length

    def new_tile(self, dtype: DType) -> str:
        """Return the address of an unused tile of scratch memory."""
        # The gap keeps NumPy's loops from taking neighbouring tiles to overlap.
        size = self.nest.tile * dtype.itemsize + CACHE_LINE
        if not self._free_tiles[size]:
            self._free_tiles[size].append(self.tile_bytes)
            self.tile_bytes += size
        start = self._free_tiles[size].pop()
        address = self.builder.offset(self._tile_area, start)
        self._tiles[address] = size, start
        return address

    def free_tile(self, address: str) -> None:
        """Make a tile available again."""
        size, start = self._tiles.pop(address)
        self._free_tiles[size].append(start)

    def cache_address(self, cache: int, dtype: DType) -> str:
        """Return where the current tile lies in a cache that holds a value for a whole row."""
        b, nest = self.builder, self.nest
        row = [loop for loop in self.counters if nest.kernel.reduced[loop]]
        element: Integer = 0
        for loop in sorted(row, key=lambda loop: loop == nest.vector):
            scaled = b.integer("mul", element, self.bounds(loop)[1])
            element = b.integer("add", scaled, self.counters[loop])
        if nest.vector not in row:
            element = b.integer("mul", element, nest.tile)
        start = b.offset("%scratch", self.word(self.frame.cache_bytes), cache)
        return b.offset(start, element, dtype.itemsize)

    def call(self, call: Call, pointers: list[str], strides: list[int], length: Integer) -> None:
        """Run one of NumPy's loops over `length` elements."""
        b = self.builder
        if call not in self.calls:
            self.calls.append(call)
        first = self.frame.calls + 3 * self.calls.index(call)
        function, context, extra = (b.word("%frame", first + k, "ptr") for k in range(3))
        arrays = []
        for kind, words in (("ptr", pointers), ("i64", [length]), ("i64", strides)):
            arrays.append(b.variable(f"[{len(words)} x {kind}]"))
            for position, word in enumerate(words):
                b.do(f"store {kind} {word}, ptr {b.offset(arrays[-1], position, 8)}")
        self.collect_status()  # some loops clear the floating-point status
        b.value(f"call i32 {function}({', '.join(f'ptr {p}' for p in (context, *arrays, extra))})")

    def collect_status(self) -> str:
        """Return the floating-point errors of this box so far."""
        b = self.builder
        recent = b.value(f"zext i32 {b.value('call i32 %take_status()')} to i64")
        status = b.integer("or", b.value(f"load i64, ptr {self._status}"), recent)
        b.do(f"store i64 {status}, ptr {self._status}")
        return status
