"""A stage is a step without its sizes, so that one plan serves arrays of many shapes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from arrayproto.jit.capture import Statement
from arrayproto.jit.ir.layout import reach
from arrayproto.jit.ir.nodes import Node
from arrayproto.jit.ir.ops import DType
from arrayproto.jit.kernel import Access, Instruction, Kernel, Operand, Step, Store

# By slot, something with the shape, strides and offset of a statement.
Layouts = Sequence[Statement | Node]


class Loop(NamedTuple):
    """A loop that is as long as an axis of a statement."""

    slot: int
    axis: int
    is_reduced: bool
    may_absorb_outer: bool


ONCE = Loop(-1, 0, is_reduced=False, may_absorb_outer=False)  # for a result with one element


class Place(NamedTuple):
    """An operand: the memory of one slot, laid out as the statement in another says.

    Attributes
    ----------
    constants : tuple
        The axes along which it does not start at zero, each with where it does.
    terms : tuple
        Each is a loop, an axis, and how far one iteration moves along that axis.
    shifts, periods : tuple of int
        As in `Access`, for each loop.
    is_table : bool
        Whether a gather may read, or a scatter update, any of its elements.
    """

    slot: int
    layout_slot: int
    dtype: DType
    is_view: bool
    constants: tuple[tuple[int, int], ...]
    terms: tuple[tuple[int, int, int], ...]
    shifts: tuple[int, ...]
    periods: tuple[int, ...]
    is_table: bool

    def steps_in(self, layouts: Layouts) -> list[int]:
        """Return the stride along each loop."""
        strides, steps = layouts[self.layout_slot].strides, [0] * len(self.periods)
        for loop, axis, multiple in self.terms:
            steps[loop] += strides[axis] * multiple
        return steps

    def access(self, layouts: Layouts, steps: list[int], loops: list[int]) -> Access:
        """Return where the elements are, along those of the loops that are left."""
        layout = layouts[self.layout_slot]
        offset = layout.param // self.dtype.itemsize if self.is_view else 0
        for axis, start in self.constants:
            offset += layout.strides[axis] * start
        shifts = periods = (0,) * len(loops)
        if any(self.periods):
            shifts = tuple([self.shifts[loop] if steps[loop] else 0 for loop in loops])
            periods = tuple([self.periods[loop] if steps[loop] else 0 for loop in loops])
        strides = tuple([steps[loop] for loop in loops])
        extent = reach(layout.shape, layout.strides) if self.is_table else None
        return Access(self.slot, offset, strides, shifts, periods, extent)


@dataclass(frozen=True, eq=False)
class Stage:
    """The attributes that `Kernel` and `Step` describe, with loops and places for their sizes."""

    loops: tuple[Loop, ...]
    places: tuple[Place, ...]
    splittable: bool
    body: tuple[Instruction, ...]
    stores: tuple[Store, ...]
    scalars: tuple[int, ...]
    reasons: dict[int, str]
    suspects: tuple[tuple[str, int, int], ...]
    _kernels: dict[object, Kernel] = field(default_factory=dict)

    def sized(self, layouts: Layouts) -> Step:
        """Return the step for some sizes. An inner loop absorbs an outer one that continues it."""
        steps = [place.steps_in(layouts) for place in self.places]
        kept: list[int] = []
        extents: list[int] = []
        for loop, (slot, axis, _, may_absorb_outer) in enumerate(self.loops):
            extent = layouts[slot].shape[axis] if slot >= 0 else 1
            if may_absorb_outer and all(s[loop - 1] == s[loop] * extent for s in steps):
                kept.pop()
                extent *= extents.pop()
            kept.append(loop)
            extents.append(extent)
        accesses = [p.access(layouts, s, kept) for p, s in zip(self.places, steps, strict=True)]
        kernel = self._kernel(kept, accesses)
        return Step(
            kernel, tuple(extents), tuple(accesses), self.scalars, self.reasons, self.suspects
        )

    def _kernel(self, loops: list[int], accesses: list[Access]) -> Kernel:
        key = *loops, *[stride != 0 for access in accesses for stride in access.strides]
        if key not in self._kernels:
            operands = tuple(
                Operand(place.dtype, tuple(map(bool, at.strides)), tuple(map(bool, at.periods)))
                for place, at in zip(self.places, accesses, strict=True)
            )
            reduced = tuple(self.loops[loop].is_reduced for loop in loops)
            self._kernels[key] = Kernel(reduced, self.splittable, operands, self.body, self.stores)
        return self._kernels[key]
