"""Running totals along a row, in NumPy's order."""

from typing import Generic

from arrayproto.jit.ir.ops import exact_identity
from arrayproto.jit.kernel import Instruction
from arrayproto.jit.render.cpu.emitter import Emitter
from arrayproto.jit.render.cpu.language import A, V


class Scan(Generic[A, V]):
    """The total so far, in memory. It is made at the start of a pass over the row.

    If the vector loop runs along the row, there is one total, and a tile goes an element at a time.
    Otherwise each lane has a row and a total of its own.
    """

    def __init__(self, emitter: Emitter[A, V], instruction: Instruction) -> None:
        self._emitter, self._dtype, self._ufunc = emitter, instruction.dtype, instruction.param
        self._is_along_row = emitter.kernel.reduced[emitter.nest.vector]
        identity = exact_identity(self._ufunc, self._dtype)
        if self._is_along_row:
            single = emitter.lanes(1)
            self._total = single.variable(single.constant(identity, self._dtype))
            return
        self._totals = emitter.new_tile(self._dtype)
        for lanes in emitter.each_vector():
            lanes.store(self._totals, lanes.constant(identity, self._dtype))

    def add(self, terms: A | None, uniform: V | None, results: A) -> None:
        """Take in a tile of terms, or one that stands for them all, and store each total."""
        emitter, dtype = self._emitter, self._dtype
        for lanes in emitter.each_element() if self._is_along_row else emitter.each_vector():
            x = lanes.load(terms, dtype) if terms else lanes.spread(uniform)  # type: ignore[arg-type]
            before = (
                lanes.get(self._total) if self._is_along_row else lanes.load(self._totals, dtype)
            )
            total = lanes.apply(self._ufunc, (before, x), dtype)
            if self._is_along_row:
                lanes.put(self._total, total)
            else:
                lanes.store(self._totals, total)
            lanes.store(results, total)
