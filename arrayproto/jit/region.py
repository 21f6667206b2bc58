"""A region: the loops of one future kernel, and the values that it will store."""

import math
from typing import NamedTuple

from arrayproto.jit import indexing
from arrayproto.jit.capture import Statement
from arrayproto.jit.indexing import ORIGIN, Index, along
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.layout import Shape, Strides


class Row(NamedTuple):
    """The extents that a reduction runs over, and whether they are short enough to lie anywhere."""

    extents: tuple[int, ...]
    is_short: bool


class Region:
    """The loops of one kernel. They start as the axes of its last result, and can gain a row.

    Attributes
    ----------
    position : int
        Regions run from the highest position to the lowest.
    extents : list of int
        The length of each loop.
    order : list of int
        The loops as their data lies in memory, outermost first.
    row : tuple of int
        The loops that reductions run along.
    splittable : bool
        Whether reductions here are too long or too few to be used before the kernel ends.
    frames : dict
        By shape and strides, an index under which the loops visit each element once.
    stored : dict
        By slot, the index at which a value is written.
    """

    def __init__(self, position: int, result: Statement) -> None:
        self.position = position
        self.extents: list[int] = []
        self.row: tuple[int, ...] = ()
        self.splittable = False
        self.stored: dict[int, Index] = {}
        index = tuple(along(self._add_loop(n)) if n > 1 else ORIGIN for n in result.shape)
        self.frames: dict[tuple[Shape, Strides], Index] = {(result.shape, result.strides): index}
        self.order = indexing.loops_in(index[a] for a in layout.stride_order(result.strides))

    def _add_loop(self, extent: int) -> int:
        self.extents.append(extent)
        return len(self.extents) - 1

    def _other_loops(self, index: Index, shape: Shape) -> tuple[int, ...] | None:
        covering = indexing.covering_loops(index, shape, self.extents)
        if covering is None:
            return None
        return tuple(loop for loop in range(len(self.extents)) if loop not in covering)

    def evaluations(self, index: Index) -> int:
        """Return how often the kernel would compute a value that it needs at `index`."""
        skipped = self.row if set(self.row).isdisjoint(indexing.loops_in(index)) else ()
        return math.prod(n for loop, n in enumerate(self.extents) if loop not in skipped)

    def can_store(self, index: Index, shape: Shape) -> bool:
        """Tell whether a value at `index` is computed once for each element, or for each row."""
        others = self._other_loops(index, shape)
        return others == () or (others == self.row and not self.splittable)

    def claim_row(self, index: Index, shape: Shape, row: Row) -> bool:
        """Make the value at `index` a once-a-row value, if the loops allow rows like `row`."""
        others = self._other_loops(index, shape)
        if others is None or (self.row and others != self.row):
            return False
        if not others:
            others = tuple(self._add_loop(extent) for extent in row.extents)
            self.order += others
        else:
            runs_along_memory = bool(self.row) or row.is_short or self.order[-1] in others
            if tuple(self.extents[loop] for loop in others) != row.extents or not runs_along_memory:
                return False
        self.row = others
        return True

    def claim_line(self, index: Index, shape: Shape, axis: int) -> bool:
        """Make an axis of the value at `index` the row, if the loops visit it once and in order."""
        if self.splittable or self._other_loops(index, shape) != ():
            return False
        line = tuple(indexing.loops_in([index[axis]]))
        if self.row in ((), line):
            self.row = line
        return self.row == line

    def enter_row(self, index: Index, axes: tuple[int, ...], operand: Statement) -> Index:
        """Return the index into the operand of a reduction over `axes` that stands at `index`."""
        kept, reduced = iter(index), iter(self.row)
        inner = tuple(
            next(kept) if axis not in axes else along(next(reduced)) if extent > 1 else ORIGIN
            for axis, extent in enumerate(operand.shape)
        )
        order = layout.iteration_order(len(inner), [(operand.shape, operand.strides)])
        self.order = indexing.loops_in(inner[axis] for axis in order)
        self.frames.setdefault((operand.shape, operand.strides), inner)
        return inner
