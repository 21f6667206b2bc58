"""Decide which values go to memory, and which kernel computes each of the others.

One pass runs from the results to the inputs. By the time it reaches a value it knows every place
that needs it, and either computes it in each of them or stores it from an earlier kernel.
"""

import math
from typing import NamedTuple

from arrayproto.jit import indexing
from arrayproto.jit.capture import Statement
from arrayproto.jit.indexing import Index
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import (
    GATHER,
    INDEX,
    LOAD,
    REDUCE,
    ROLL,
    SCALAR,
    SCAN,
    SCATTER,
    VIEW,
    is_float_sum,
    keeps_order,
    traits,
)
from arrayproto.jit.kernel import Step
from arrayproto.jit.lower import Computed, lower
from arrayproto.jit.region import Region, Row
from arrayproto.jit.stage import Layouts, Stage

# A use without an index reads the value's memory as a whole.
_Use = tuple[Region, Index | None]

# The reasons for storing a value that are no failure to fuse.
ASKED_FOR = "a result", "assigned in place"

# One thread computes a value for itself unless that costs as much as so many stores.
_SERIAL_STORES = 3


class FusionLimits(NamedTuple):
    """What a backend tells the scheduler about its kernels.

    Attributes
    ----------
    short_row : int
        Reductions of up to this many elements fuse with their consumers along any axes.
    long_row, min_rows : int
        Longer ones fuse if they run along memory, are at most `long_row` long, and there are
        `min_rows` of them to share out.
    store_cost : int
        Writing an element and reading it back, in additions.
    max_stores : int
        Results of one kernel.
    max_writes : int
        Stores into existing memory that one kernel can do.
    merges_loops : bool
        Whether loops that continue each other in memory become one.
    """

    short_row: int
    long_row: int
    min_rows: int
    store_cost: int
    max_stores: int
    max_writes: int = 1
    merges_loops: bool = True


class Plan(NamedTuple):
    """Stages in running order, and after each the slots that no later stage needs.

    It holds for every program that `structure.structure_of` describes alike. So whatever the
    scheduler relies on has to be in that description.
    """

    stages: tuple[Stage, ...]
    releases: tuple[tuple[int, ...], ...]

    def sized(self, layouts: Layouts) -> tuple[Step, ...]:
        """Return the steps for one such program."""
        return tuple([stage.sized(layouts) for stage in self.stages])


def schedule(
    program: list[Statement], roots: tuple[int, ...], in_place: int, fits: FusionLimits
) -> Plan:
    """Plan the kernels for a captured program.

    The first `in_place` roots overwrite existing memory, so only the last kernel stores them.
    """
    stages = _Scheduler(program, roots, in_place, fits).run()
    last_use = {place.slot: stage for stage in stages for place in stage.places}
    releases = (
        tuple(s for s, last in last_use.items() if last is stage and s >= 0) for stage in stages
    )
    return Plan(stages, tuple(releases))


class _Scheduler:
    def __init__(
        self, program: list[Statement], roots: tuple[int, ...], in_place: int, fits: FusionLimits
    ) -> None:
        self.program = program
        self.roots = roots
        self.targets = roots[:in_place]
        self.fits = fits
        self.tables = {statement.args[0] for statement in program if statement.op is GATHER}
        in_order = (s for s in program if s.op is SCATTER and is_float_sum(s.param, s.dtype))
        self.serial_terms = {arg for scatter in in_order for arg in scatter.args}
        self.regions: list[Region] = []
        self.reasons: dict[int, str] = {}
        self.uses: list[dict[_Use, None]] = [{} for _ in program]
        self.computed: list[list[Computed]] = []
        # For each value: the cost of computing it from memory, the most elements in any array
        # that takes, and the rows of the reduction that it merely finishes.
        self.costs: list[int] = []
        self.input_sizes: list[int] = []
        self.rows: list[Row | None] = []
        for statement in program:
            self._measure(statement)

    def run(self) -> tuple[Stage, ...]:
        if self.targets:  # they have one shape
            region = self._new_region(self.targets[0])
            region.stored = dict.fromkeys(self.targets, region.stored[self.targets[0]])
        for slot in reversed(range(len(self.program))):
            self._place(slot)
        merges = self.fits.merges_loops
        return tuple(
            lower(self.program, region, self.computed[region.position][::-1], self.reasons, merges)
            for region in reversed(self.regions)
        )

    def _measure(self, statement: Statement) -> None:
        size = math.prod(statement.shape)
        if statement.op is REDUCE:
            cost, inputs, row = 1, size, self._fusable_row(statement)
        elif statement.op is SCATTER:
            cost, inputs, row = 1, size, None
        else:
            # A gather's table is in memory anyway.
            elementwise = statement.args[statement.op is GATHER :]
            args = set(elementwise)
            cost = min(traits(statement.op).cost + sum(self.costs[arg] for arg in args), 10**6)
            reached = layout.broadcast_strides(statement.shape, statement.strides, 0)
            own = math.prod(n for n, s in zip(statement.shape, reached, strict=True) if s)
            inputs = max((self.input_sizes[arg] for arg in args), default=own)
            alike = (arg for arg in elementwise if math.prod(self.program[arg].shape) == size)
            row = next((self.rows[arg] for arg in alike if self.rows[arg]), None)
        self.costs.append(cost)
        self.input_sizes.append(inputs)
        self.rows.append(row)

    def _row(self, reduction: Statement) -> Row:
        shape = self.program[reduction.args[0]].shape
        extents = tuple(shape[axis] for axis in reduction.param[1] if shape[axis] > 1)
        return Row(extents, math.prod(extents) <= self.fits.short_row)

    def _fusable_row(self, reduction: Statement) -> Row | None:
        row, operand = self._row(reduction), self.program[reduction.args[0]]
        order = layout.iteration_order(len(operand.shape), [(operand.shape, operand.strides)])
        innermost = [axis for axis in order if operand.shape[axis] > 1][-1]
        fits = row.is_short or (
            innermost in reduction.param[1]
            and math.prod(row.extents) <= self.fits.long_row
            and math.prod(reduction.shape) >= self.fits.min_rows
        )
        return row if fits and not keeps_order(reduction.param[0], reduction.dtype) else None

    def _place(self, slot: int) -> None:
        statement, uses = self.program[slot], self.uses[slot]
        if statement.op is LOAD:
            return
        reason = self._reason_to_store(slot)
        if reason is None:
            for region, index in uses:
                assert index is not None
                self._compute(slot, region, index)
            return
        self.reasons[slot] = reason
        region = self.regions[0] if slot in self.targets else self._region_for(slot)
        self._compute(slot, region, region.stored[slot])

    def _reason_to_store(self, slot: int) -> str | None:
        statement = self.program[slot]
        uses = [(region, index) for region, index in self.uses[slot] if index is not None]
        if slot in self.roots:
            return ASKED_FOR[slot in self.targets]
        if len(uses) < len(self.uses[slot]):
            return "a table to gather from" if slot in self.tables else "reshaped across its axes"
        if statement.op in (VIEW, SCALAR, INDEX):
            return None
        if statement.op is SCATTER:
            return "a table that must be complete before it is used"
        if slot in self.serial_terms and self.costs[slot] > _SERIAL_STORES * self.fits.store_cost:
            return "costly, and feeds a scatter that runs on one thread"
        if statement.op is ROLL:
            if any(self._argument_indices(statement, *use) == [None] for use in uses):
                return "rolled under a strided view"
            return None
        if statement.op is SCAN:
            if len(uses) == 1 and self._claim_line(slot, *uses[0]):
                return None
            return "a scan that is needed outside its own line, or has too few lines to share out"
        if len(uses) == 1 and self._claim_row(slot, *uses[0]):
            return None
        if statement.op is REDUCE:
            if self.rows[slot]:
                return "a reduction that is needed outside its own row"
            return "a reduction that must finish before it is used"
        return self._reason_not_to_recompute(slot, uses)

    def _claim_row(self, slot: int, region: Region, index: Index) -> bool:
        row, shape = self.rows[slot], self.program[slot].shape
        return row is not None and not region.splittable and region.claim_row(index, shape, row)

    def _claim_line(self, slot: int, region: Region, index: Index) -> bool:
        """Tell whether a scan can run in a region. With few lines, it would idle the threads."""
        shape, (_, axis) = self.program[slot].shape, self.program[slot].param
        has_enough = math.prod(shape) >= self.fits.min_rows * shape[axis]
        return has_enough and region.claim_line(index, shape, axis)

    def _reason_not_to_recompute(self, slot: int, uses: list[tuple[Region, Index]]) -> str | None:
        size = math.prod(self.program[slot].shape)
        counts = [region.evaluations(index) for region, index in uses]
        repeats = sum(counts) / size - 1
        if self.rows[slot] and repeats > 0:
            return "the end of a reduction, needed outside its own row"
        if max(counts) > size and self.costs[slot] * min(repeats, 2) > self.fits.store_cost:
            return "costly to recompute across a broadcast"
        # Storing an outer product of small inputs is just what fusion is there to avoid.
        if size >= 64 * self.input_sizes[slot] and len(uses) <= 4:
            return None
        if self.costs[slot] * max(repeats, len(uses) / 4 - 1) > self.fits.store_cost:
            return f"costly to recompute for each of {len(uses)} uses"
        return None

    def _region_for(self, slot: int) -> Region:
        """Return the region that will store a value: a fitting one that runs soon enough."""
        latest = max((region.position for region, _ in self.uses[slot]), default=0)
        for region in self.regions[max(latest, bool(self.targets)) :]:
            if len(region.stored) < self.fits.max_stores and self._join(slot, region):
                return region
        return self._new_region(slot)

    def _join(self, slot: int, region: Region) -> bool:
        statement = self.program[slot]
        needed_at = [index for user, index in self.uses[slot] if user is region]
        if statement.op is SCATTER:
            if fits := not needed_at and self._is_sibling(statement, region):
                region.stored[slot] = ()
            return fits
        frame = region.frames.get((statement.shape, statement.strides))
        index = needed_at[0] if needed_at else frame
        if index is None or len(needed_at) > 1:
            return False
        if statement.op is SCAN:
            fits = self._claim_line(slot, region, index)
        elif statement.op is not REDUCE:
            fits = region.can_store(index, statement.shape)
        elif self.rows[slot]:
            fits = self._claim_row(slot, region, index)
        else:
            row = self._row(statement)
            fits = region.splittable and not needed_at and self._is_sibling(statement, region)
            fits = fits and region.claim_row(index, statement.shape, row)
        if fits:
            region.stored[slot] = index
        return fits

    def _is_sibling(self, reduction: Statement, region: Region) -> bool:
        """Tell whether a reduction or a scatter runs just as the first result of `region` does."""

        def geometry(statement: Statement) -> tuple[object, ...]:
            operand = self.program[statement.args[0]]
            kept = statement.shape if statement.op is SCATTER else statement.param[1]
            return operand.shape, operand.strides, kept

        first = self.program[next(iter(region.stored))]
        return first.op is reduction.op and geometry(reduction) == geometry(first)

    def _new_region(self, slot: int) -> Region:
        statement = self.program[slot]
        if statement.op is SCATTER:  # Its loops are those of a reduction to one element.
            statement = statement._replace(shape=(), strides=())
        region = Region(len(self.regions), statement)
        index = region.stored[slot] = region.frames[statement.shape, statement.strides]
        if statement.op is SCATTER:
            extents = tuple(n for n in self.program[statement.args[0]].shape if n > 1)
            region.claim_row((), (), Row(extents, is_short=False))
            region.splittable = True
        elif statement.op is REDUCE:
            region.claim_row(index, statement.shape, self._row(statement))
            region.splittable = self.rows[slot] is None
        elif statement.op is SCAN:
            region.claim_line(index, statement.shape, statement.param[1])
        self.regions.append(region)
        self.computed.append([])
        return region

    def _compute(self, slot: int, region: Region, index: Index) -> None:
        statement = self.program[slot]
        indices = self._argument_indices(statement, region, index)
        self.computed[region.position].append(Computed(slot, index, indices))
        for arg, arg_index in zip(statement.args, indices, strict=True):
            self.uses[arg][region, arg_index] = None

    def _argument_indices(
        self, statement: Statement, region: Region, index: Index
    ) -> list[Index | None]:
        args = [self.program[arg] for arg in statement.args]
        if statement.op is VIEW:
            axis_map = indexing.map_axes(statement, args[0])
            return [None if axis_map is None else indexing.through_view(index, axis_map)]
        if statement.op is ROLL:
            axis, shift = statement.param
            return [indexing.through_roll(index, axis, shift, statement.shape[axis])]
        if statement.op is GATHER:
            return [None, indexing.through_broadcast(index, args[1].shape)]
        if statement.op is SCATTER:
            each = region.enter_row((), tuple(range(len(args[0].shape))), args[0])
            return [each, indexing.through_broadcast(each, args[1].shape)]
        if statement.op is REDUCE:
            return [region.enter_row(index, statement.param[1], args[0])]
        return [indexing.through_broadcast(index, arg.shape) for arg in args]
