"""What a running kernel has at hand: arguments, loop counters, scratch memory and NumPy's loops."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Generic

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.jit.ir.ops import DType, is_float_sum
from arrayproto.jit.render.cpu.language import A, Builder, Integer, Lanes, V
from arrayproto.jit.render.cpu.nest import CACHE_LINE, SCALAR_BYTES, Call, Frame, Nest
from arrayproto.jit.render.cpu.reductions import FloatSum, Reduction
from arrayproto.jit.render.cpu.values import Values

# A box is the part of the loops that one call of a kernel covers. These are its words; a start
# for each loop follows, and then a stop for each. Shifts move every load or store, in elements;
# in a splittable kernel, only the partial results.
_BOX_LOAD_SHIFT, _BOX_STORE_SHIFT, _BOX_STARTS = range(3)


class Emitter(ABC, Generic[A, V]):
    """The state of one kernel's rendering. A language supplies the abstract methods.

    Attributes
    ----------
    call_cost : int
        What calling one of NumPy's loops adds to the cost of an operation.
    counters : dict
        The counter of each open loop. The vector loop's is where the current tile starts.
    length : Integer
        The elements in the current tile.
    calls : list
        The NumPy loops whose pointers the frame must hold.
    tile_bytes : int
        The scratch memory taken by tiles. It follows the row caches.
    """

    call_cost = 0

    def __init__(self, nest: Nest, builder: Builder[A]) -> None:
        self.nest, self.kernel, self.builder = nest, nest.kernel, builder
        self.frame, self.values = Frame(nest.kernel), Values(nest, self.is_inline, self.call_cost)
        self.counters: dict[int, str] = {}
        self.length: Integer = 1
        self.calls: list[Call] = []
        self.tile_bytes = 0
        self._word, self._pointer = cache(builder.word), cache(builder.pointer)
        self._free_tiles: dict[int, list[int]] = defaultdict(list)
        self._tiles: dict[A, tuple[int, int]] = {}
        cache_bytes, cache_count = self.argument(self.frame.cache_bytes), len(self.values.caches)
        self._tile_area = builder.offset(builder.scratch, cache_bytes, cache_count, at_entry=True)

    @abstractmethod
    def is_inline(self, ufunc: np.ufunc, inputs: tuple[DType, ...], last_varies: bool) -> bool:
        """Tell whether `Lanes.apply` has a ufunc, given whether its last input differs by lane."""

    @abstractmethod
    def lanes(self, width: int) -> Lanes[A, V]:
        """Return the writer for the first `width` elements of a tile."""

    @abstractmethod
    def each_vector(self) -> Iterator[Lanes[A, V]]:
        """Yield inside a loop over the tile's whole vectors, and then inside the code for the rest.

        The rest is either one masked vector, or a loop of width one.
        """

    def each_element(self) -> Iterator[Lanes[A, V]]:
        """Yield inside a loop over the tile's elements, if the language has that."""
        raise UnsupportedError("it cannot scan or scatter")

    @abstractmethod
    def cell(self) -> A:
        """Return the address of room for one element, which lies next to no other."""

    @abstractmethod
    def _call(self, position: int, arrays: list[A], strides: list[int], length: Integer) -> None:
        """Call the NumPy loop whose three pointers are at a position of the frame."""

    @abstractmethod
    def finish(self) -> str:
        """End the function, and return the source of its module."""

    def can_stream(self, address: A) -> str | None:
        """Return the condition for writing past the cache from `address`, if the language can."""
        return None

    def prefetch_distance(self, operand: int, phase: int) -> Integer:
        """Return how many bytes ahead of a contiguous operand to prefetch, or zero for none."""
        return 0

    def row_reduction(self, ufunc: np.ufunc, dtype: DType) -> Reduction[A, V]:
        """Start a reduction along the vector loop."""
        kind = FloatSum if is_float_sum(ufunc, dtype) else Reduction
        return kind(self.lanes(self.nest.width), ufunc, dtype)

    def argument(self, position: int) -> str:
        """Return a word of the frame, which is loaded once."""
        return self._word(self.builder.frame, position)

    def _bounds(self, loop: int) -> tuple[str, str]:
        """Return where a loop starts and stops in this box."""
        box, start = self.builder.box, _BOX_STARTS + loop
        return self._word(box, start), self._word(box, start + len(self.kernel.reduced))

    def scalar_address(self, position: int) -> A:
        """Return where a scalar argument is."""
        b = self.builder
        return b.offset(b.frame, 8 * self.frame.scalars + SCALAR_BYTES * position)

    def stride(self, operand: int) -> Integer:
        """Return an operand's stride along the vector loop."""
        if self.nest.spacings and (spacing := self.nest.spacings[operand]):
            return spacing * self.kernel.operands[operand].dtype.itemsize
        return self.argument(self.frame.stride(operand, self.nest.vector))

    def _position(self, operand: int, loop: int) -> str:
        b, counter = self.builder, self.counters[loop]
        if not self.kernel.operands[operand].wraps[loop]:
            return counter
        shift, period = (self.argument(self.frame.stride(operand, loop) + k) for k in (1, 2))
        shifted = b.integer("add", counter, shift)
        return b.smaller(shifted, b.integer("sub", shifted, period), "u")

    def displacement(self, operand: int) -> Integer:
        """Return the sum of an operand's strides times the counters."""
        total: Integer = 0
        for loop in self.counters:
            if self.kernel.operands[operand].moves[loop]:
                stride = self.argument(self.frame.stride(operand, loop))
                step = self.builder.integer("mul", self._position(operand, loop), stride)
                total = self.builder.integer("add", total, step) if total else step
        return total

    def address(self, operand: int, is_store: bool = False) -> A:
        """Return where the current tile of an operand starts."""
        b, kernel = self.builder, self.kernel
        start = self._pointer(b.frame, operand)
        if not (kernel.splittable and kernel.moves_in_row(operand)):
            shift = self._word(b.box, _BOX_STORE_SHIFT if is_store else _BOX_LOAD_SHIFT)
            start = b.offset(start, shift, kernel.operands[operand].dtype.itemsize, at_entry=True)
        return b.offset(start, self.displacement(operand))

    @contextmanager
    def loops(self, reduced: bool, stored: Sequence[int]) -> Iterator[None]:
        """Open the reduced loops, or the others. The enclosed code writes the operands `stored`."""
        loops = [loop for loop in self.nest.order if self.kernel.reduced[loop] == reduced]
        with ExitStack() as stack:
            for loop in loops:
                running = stack.enter_context(self.builder.loop(*self._bounds(loop)))
                self.counters[loop] = running.counter
                if loop == self.nest.vector:
                    self.length = self._tile_length(stored if loop == loops[-1] else ())
                    running.step = self.length
            yield
        for loop in loops:
            del self.counters[loop]

    def _tile_length(self, stored: Sequence[int]) -> str:
        """Return the length of the current tile, which ends where the box does or a roll wraps.

        A language may shorten it, to align the stores to the operands `stored`.
        """
        b, vector = self.builder, self.nest.vector
        length = b.integer("sub", self._bounds(vector)[1], self.counters[vector])
        length = b.smaller(length, self.nest.tile, "s")
        for number, operand in enumerate(self.kernel.operands):
            if operand.wraps[vector]:
                period = self.argument(self.frame.stride(number, vector) + 2)
                until_wrap = b.integer("sub", period, self._position(number, vector))
                length = b.smaller(length, until_wrap, "s")
        return length

    def _allocate(self, nbytes: int) -> A:
        # The gap keeps NumPy's loops from taking neighbouring tiles to overlap.
        size = nbytes + CACHE_LINE
        if not self._free_tiles[size]:
            self._free_tiles[size].append(self.tile_bytes)
            self.tile_bytes += size
        start = self._free_tiles[size].pop()
        address = self.builder.offset(self._tile_area, start)
        self._tiles[address] = size, start
        return address

    def new_tile(self, dtype: DType) -> A:
        """Return the address of an unused tile of scratch memory."""
        return self._allocate(self.nest.tile * dtype.itemsize)

    def free_tile(self, address: A) -> None:
        """Make a tile available again."""
        size, start = self._tiles.pop(address)
        self._free_tiles[size].append(start)

    def cache_address(self, number: int, dtype: DType) -> A:
        """Return where the current tile lies in a cache that holds a value for a whole row."""
        b, nest = self.builder, self.nest
        row = [loop for loop in self.counters if self.kernel.reduced[loop]]
        element: Integer = 0
        for loop in sorted(row, key=lambda loop: loop == nest.vector):
            scaled = b.integer("mul", element, self._bounds(loop)[1])
            element = b.integer("add", scaled, self.counters[loop])
        if nest.vector not in row:
            element = b.integer("mul", element, nest.tile)
        start = b.offset(b.scratch, self.argument(self.frame.cache_bytes), number)
        return b.offset(start, element, dtype.itemsize)

    def call(self, call: Call, arrays: list[A], strides: list[int], length: Integer) -> None:
        """Run one of NumPy's loops over `length` elements."""
        if call not in self.calls:
            self.calls.append(call)
        self._call(self.frame.calls + 3 * self.calls.index(call), arrays, strides, length)
