"""Turn a scheduled region into a step: a flat kernel, with as few loops as its operands allow."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from arrayproto.jit import indexing
from arrayproto.jit.capture import Statement
from arrayproto.jit.indexing import Counter, Index, Position
from arrayproto.jit.ir.ops import (
    CAST,
    INDEX,
    LOAD,
    REDUCE,
    ROLL,
    SCALAR,
    STORE,
    VIEW,
    DType,
    Op,
    traits,
)
from arrayproto.jit.kernel import NO_MEMORY, Access, Instruction, Kernel, Operand, Step, Store
from arrayproto.jit.region import Region


class Computed(NamedTuple):
    """A statement that a region computes at `at`, and where it needs each argument."""

    slot: int
    at: Index
    args_at: list[Index | None]


class _Place(NamedTuple):
    slot: int
    dtype: DType
    position: Position

    def term(self, loop: int) -> tuple[Counter, int]:
        """Return the counter and the stride along a loop."""
        return next((t for t in self.position.terms if t[0].loop == loop), (Counter(loop), 0))


class _Body:
    """The instructions and operands of a kernel under construction."""

    def __init__(self) -> None:
        self.instructions: dict[Instruction, int] = {}
        self.places: dict[_Place, int] = {}
        self.scalars: list[int] = []

    def add(self, op: Op, dtype: DType, args: Sequence[int] = (), param: object = 0) -> int:
        instruction = Instruction(op, dtype, tuple(args), param)
        return self.instructions.setdefault(instruction, len(self.instructions))

    def operand(self, slot: int, statement: Statement, index: Index) -> int:
        offset = statement.param // statement.dtype.itemsize if statement.op is VIEW else 0
        place = _Place(slot, statement.dtype, indexing.combine(index, statement.strides, offset))
        return self.places.setdefault(place, len(self.places))

    def read(self, op: Op, slot: int, statement: Statement, index: Index) -> int:
        return self.add(op, statement.dtype, param=self.operand(slot, statement, index))


def lower(
    program: list[Statement],
    region: Region,
    computed: list[Computed],
    reasons: dict[int, str],
    merges_loops: bool,
) -> Step:
    """Build the step for a region from what it computes, arguments first."""
    body = _Body()
    values: dict[tuple[int, Index | None], int] = {}
    for slot, index, args_at in computed:
        statement = program[slot]
        op, dtype = statement.op, statement.dtype
        if op is SCALAR:
            values[slot, index] = body.add(SCALAR, dtype, param=len(body.scalars))
            body.scalars.append(slot)
        elif op is INDEX:
            values[slot, index] = body.read(INDEX, NO_MEMORY, statement, index)
        elif args_at == [None]:
            values[slot, index] = body.read(LOAD, statement.args[0], statement, index)
        else:
            args = [
                values[arg, at] if (arg, at) in values else body.read(LOAD, arg, program[arg], at)
                for arg, at in zip(statement.args, args_at, strict=True)
                if at is not None
            ]
            if op in (VIEW, ROLL, CAST, STORE) and program[statement.args[0]].dtype == dtype:
                values[slot, index] = args[0]
            else:
                param = statement.param[0] if op is REDUCE else statement.param
                values[slot, index] = body.add(op, dtype, args, param)
    stored = sorted(region.stored.items())
    stores = tuple(Store(values[s, at], body.operand(s, program[s], at)) for s, at in stored)

    places = list(body.places)
    order, row = region.order, region.row
    if not any(instruction.op is REDUCE for instruction in body.instructions):
        # The row was claimed for a reduction that then went to another kernel.
        written = [indexing.loops_in(at) for _, at in stored]
        order = [loop for loop in order if any(loop in used for used in written)]
        row = tuple(loop for loop in row if not all(loop in used for used in written))
    loops = [(loop, region.extents[loop]) for loop in order]
    loops = (_merge_loops(loops, row, places) if merges_loops else loops) or [(-1, 1)]
    accesses = tuple(_access(place, [loop for loop, _ in loops]) for place in places)
    operands = tuple(
        Operand(place.dtype, tuple(map(bool, access.strides)), tuple(map(bool, access.periods)))
        for place, access in zip(places, accesses, strict=True)
    )
    reduced = tuple(loop in row for loop, _ in loops)
    return Step(
        Kernel(reduced, region.splittable, operands, tuple(body.instructions), stores),
        tuple(extent for _, extent in loops),
        accesses,
        tuple(body.scalars),
        {slot: reasons[slot] for slot, _ in stored},
        tuple(dict.fromkeys(_suspects(program, computed))),
    )


def _merge_loops(
    loops: list[tuple[int, int]], row: tuple[int, ...], places: list[_Place]
) -> list[tuple[int, int]]:
    """Return loops and extents. An inner loop absorbs an outer one that merely continues it."""
    merged: list[tuple[int, int]] = []
    for loop, extent in loops:
        if merged and (merged[-1][0] in row) == (loop in row):
            pairs = [(place.term(merged[-1][0]), place.term(loop)) for place in places]
            if all(
                outer_stride == stride * extent and not outer.period and not inner.period
                for (outer, outer_stride), (inner, stride) in pairs
            ):
                extent *= merged.pop()[1]
        merged.append((loop, extent))
    return merged


def _access(place: _Place, loops: list[int]) -> Access:
    terms = [place.term(loop) for loop in loops]
    return Access(
        place.slot,
        place.position.constant,
        tuple(stride for _, stride in terms),
        tuple(counter.shift for counter, _ in terms),
        tuple(counter.period for counter, _ in terms),
    )


def _suspects(program: list[Statement], computed: list[Computed]) -> Iterator[tuple[str, int, int]]:
    for slot, _, _ in computed:
        statement = program[slot]
        op, signals = statement.op, traits(statement.op).signals
        if op is REDUCE:
            signals = traits(statement.param[0]).signals
        elif op is CAST:
            before = program[statement.args[0]].dtype
            narrows = before.itemsize > statement.dtype.itemsize
            signals *= narrows or (before.kind == "f" and statement.dtype.kind in "iu")
        if signals:
            yield op if isinstance(op, str) else op.__name__, signals, statement.warns
