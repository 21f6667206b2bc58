"""What a running kernel has at hand: arguments, loop counters, scratch memory and NumPy's loops."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from arrayproto.jit.ir.ops import DType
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
from arrayproto.jit.render.wasm.builder import Address, Builder, Integer, i64, integer, pointed_at
from arrayproto.jit.render.wasm.lanes import Lanes

_FRAME, _BOX, _SCRATCH = (pointed_at(f"(local.get ${n})") for n in ("frame", "box", "scratch"))


class Machine:
    """The state of one kernel's rendering.

    Attributes
    ----------
    single : Lanes
        For values that are the same throughout a tile.
    counters : dict
        The counter of each open loop. The vector loop's is where the current tile starts.
    length : str
        The elements in the current tile.
    status : str
        The floating-point errors that were set aside before calls of NumPy's loops.
    calls : list
        The NumPy loops whose pointers the frame must hold.
    reserved : int
        The bytes of scratch memory that are taken after the row caches.
    """

    def __init__(self, nest: Nest, cache_count: int) -> None:
        self.nest, self.builder, self._frame = nest, Builder(), Frame(nest.kernel)
        self.single = Lanes(self.builder, 1)
        self.counters: dict[int, str] = {}
        self.length = integer(1)
        self.status = self.builder.let("i64", integer(0))
        self.calls: list[Call] = []
        self.reserved = 0
        self._words: dict[Address, str] = {}
        self._area = self.builder.let("i64", self._cache(cache_count).base)

    def _word(self, position: int, array: Address = _FRAME) -> str:
        at = array.plus(8 * position)
        if at not in self._words:
            self._words[at] = self.builder.let("i64", f"(i64.load {at})", at_entry=True)
        return self._words[at]

    def _stop(self, loop: int) -> str:
        return self._word(BOX_STARTS + len(self.nest.order) + loop, _BOX)

    def _cache(self, number: int) -> Address:
        return _SCRATCH.step(number, self._word(self._frame.cache_bytes))

    def scalar(self, position: int) -> Address:
        """Return where a scalar argument is."""
        return _FRAME.plus(8 * self._frame.scalars + SCALAR_BYTES * position)

    def stride(self, operand: int) -> str:
        """Return an operand's stride along the vector loop."""
        return self._word(self._frame.stride(operand, self.nest.vector))

    def _position(self, operand: int, loop: int) -> str:
        if not self.nest.kernel.operands[operand].wraps[loop]:
            return self.counters[loop]
        shift, period = (self._word(self._frame.stride(operand, loop) + k) for k in (1, 2))
        shifted = i64("add", self.counters[loop], shift)
        return self.builder.smaller(shifted, i64("sub", shifted, period))

    def first(self, operand: int) -> str:
        """Return the pointer to an operand's current tile, or an index's first value in it."""
        total = self._word(operand)
        for loop in self.counters:
            if self.nest.kernel.operands[operand].moves[loop]:
                stride = self._word(self._frame.stride(operand, loop))
                total = i64("add", total, i64("mul", self._position(operand, loop), stride))
        return self.builder.let("i64", total)

    def address(self, operand: int, is_store: bool = False) -> Address:
        """Return where the current tile of an operand starts."""
        kernel, start = self.nest.kernel, pointed_at(self.first(operand))
        if not (kernel.splittable and moves_in_row(kernel, operand)):
            shift = self._word(BOX_STORE_SHIFT if is_store else BOX_LOAD_SHIFT, _BOX)
            start = start.step(shift, kernel.operands[operand].dtype.itemsize)
        return Address(self.builder.let("i64", start.base))

    @contextmanager
    def loops(self, reduced: bool) -> Iterator[None]:
        """Run the enclosed code inside the loops over a row, or else inside the others."""
        with ExitStack() as stack:
            for loop in self.nest.order:
                if self.nest.kernel.reduced[loop] == reduced:
                    stack.enter_context(self._loop(loop))
            yield

    @contextmanager
    def _loop(self, loop: int) -> Iterator[None]:
        b = self.builder
        counter = self.counters[loop] = b.let("i64", self._word(BOX_STARTS + loop, _BOX))
        with b.repeat(counter, self._stop(loop)):
            step: Integer = 1
            if loop == self.nest.vector:
                step = self.length = self._tile_length()
            yield
            b.put(counter, i64("add", counter, step))
        del self.counters[loop]

    def _tile_length(self) -> str:
        """End a tile where the box does, or where a roll wraps around."""
        b, vector = self.builder, self.nest.vector
        length = b.smaller(i64("sub", self._stop(vector), self.counters[vector]), self.nest.tile)
        for number, operand in enumerate(self.nest.kernel.operands):
            if operand.wraps[vector]:
                period = self._word(self._frame.stride(number, vector) + 2)
                length = b.smaller(length, i64("sub", period, self._position(number, vector)))
        return length

    def across_tile(self) -> Iterator[tuple[Lanes, str]]:
        """Yield in a loop over a tile's whole vectors and in one over the rest, with the index."""
        b = self.builder
        index = b.let("i64", integer(0))
        for width in dict.fromkeys([self.nest.width, 1]):
            with b.repeat(index, b.let("i64", i64("and", self.length, -width))):
                yield Lanes(b, width), index
                b.put(index, i64("add", index, width))

    def reserve(self, nbytes: int) -> Address:
        """Return scratch memory. A gap keeps NumPy's loops from taking two parts to overlap."""
        start = self.reserved
        self.reserved += (nbytes // CACHE_LINE + 2) * CACHE_LINE
        return Address(self._area, start)

    def new_tile(self, dtype: DType) -> Address:
        """Return scratch memory for a tile."""
        return self.reserve(self.nest.tile * dtype.itemsize)

    def cached_tile(self, cache: int, dtype: DType) -> Address:
        """Return where the current tile lies in a cache that holds a value for a whole row."""
        nest = self.nest
        row = [loop for loop in self.counters if nest.kernel.reduced[loop]]
        element = integer(0)
        for loop in sorted(row, key=lambda loop: loop == nest.vector):
            element = i64("add", i64("mul", element, self._stop(loop)), self.counters[loop])
        size = dtype.itemsize * (1 if nest.vector in row else nest.tile)
        return Address(self.builder.let("i64", self._cache(cache).step(element, size).base))

    def call(self, call: Call, arrays: Sequence[tuple[Address, int]], length: Integer) -> None:
        """Run one of NumPy's loops over `length` elements of some arrays, each with its stride."""
        if call not in self.calls:
            self.calls.append(call)
        loop = _FRAME.plus(8 * (self._frame.calls + 3 * self.calls.index(call)))
        words = [length, *(at.pointer for at, _ in arrays), *(stride for _, stride in arrays)]
        table = self.reserve(8 * len(words))
        for position, word in enumerate(words):
            self.builder.do(f"(i64.store {table.plus(8 * position)} {integer(word)})")
        args = loop, table.plus(8), table, table.plus(8 + 8 * len(arrays))
        earlier = f"(call $numpy {' '.join(at.pointer for at in args)})"
        self.builder.put(self.status, i64("or", self.status, earlier))
