"""Turn a scheduled region into a stage: a flat list of instructions, its loops and its operands."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from arrayproto.jit import indexing
from arrayproto.jit.capture import Statement
from arrayproto.jit.indexing import Index
from arrayproto.jit.ir.ops import (
    CAST,
    GATHER,
    INDEX,
    LOAD,
    REDUCE,
    ROLL,
    SCALAR,
    SCAN,
    SCATTER,
    STORE,
    VIEW,
    DType,
    Op,
    traits,
)
from arrayproto.jit.kernel import NO_MEMORY, Instruction, Store
from arrayproto.jit.region import Region
from arrayproto.jit.stage import ONCE, Loop, Place, Stage


class Computed(NamedTuple):
    """A statement that a region computes at `at`, and where it needs each argument."""

    slot: int
    at: Index
    args_at: list[Index | None]


class _Body:
    """The instructions and operands of a kernel under construction."""

    def __init__(self) -> None:
        self.instructions: dict[Instruction, int] = {}
        self.places: dict[tuple[int, int, Index | None], int] = {}
        self.scalars: list[int] = []

    def add(self, op: Op, dtype: DType, args: Sequence[int] = (), param: object = 0) -> int:
        instruction = Instruction(op, dtype, tuple(args), param)
        return self.instructions.setdefault(instruction, len(self.instructions))

    def operand(self, slot: int, layout_slot: int, index: Index | None) -> int:
        """Return the number of an operand. One with no index is a table."""
        return self.places.setdefault((slot, layout_slot, index), len(self.places))

    def read(self, op: Op, dtype: DType, slot: int, layout_slot: int, index: Index) -> int:
        return self.add(op, dtype, param=self.operand(slot, layout_slot, index))


def lower(
    program: list[Statement],
    region: Region,
    computed: list[Computed],
    reasons: dict[int, str],
    merges_loops: bool,
) -> Stage:
    """Build the stage for a region from what it computes, arguments first."""
    body = _Body()
    values: dict[tuple[int, Index | None], int] = {}
    for slot, index, args_at in computed:
        statement = program[slot]
        op, dtype = statement.op, statement.dtype
        if op is SCALAR:
            values[slot, index] = body.add(SCALAR, dtype, param=len(body.scalars))
            body.scalars.append(slot)
        elif op is INDEX:
            values[slot, index] = body.read(INDEX, dtype, NO_MEMORY, slot, index)
        elif args_at == [None]:
            values[slot, index] = body.read(LOAD, dtype, statement.args[0], slot, index)
        else:
            args = [
                values[arg, at]
                if (arg, at) in values
                else body.read(LOAD, program[arg].dtype, arg, arg, at)
                for arg, at in zip(statement.args, args_at, strict=True)
                if at is not None
            ]
            if op in (VIEW, ROLL, CAST, STORE) and program[statement.args[0]].dtype == dtype:
                values[slot, index] = args[0]
            elif op is GATHER:
                table = body.operand(statement.args[0], statement.args[0], None)
                values[slot, index] = body.add(op, dtype, args, table)
            else:
                param = statement.param[0] if op in (REDUCE, SCAN) else statement.param
                values[slot, index] = body.add(op, dtype, args, param)
    stored = sorted(region.stored.items())
    stores = tuple(
        Store(values[s, at], body.operand(s, s, None if program[s].op is SCATTER else at))
        for s, at in stored
    )

    order, row = region.order, region.row
    if not any(instruction.op in (REDUCE, SCAN, SCATTER) for instruction in body.instructions):
        # The row was claimed for a reduction that then went to another kernel.
        written = [indexing.loops_in(at) for _, at in stored]
        order = [loop for loop in order if any(loop in used for used in written)]
        row = tuple(loop for loop in row if not all(loop in used for used in written))
    places = tuple(_place(*operand, program[operand[1]], order) for operand in body.places)
    # Any axis of the same length can stand for a loop, since the key of a plan keeps them equal.
    axes = {n: (slot, axis) for slot, s in enumerate(program) for axis, n in enumerate(s.shape)}
    loops = []
    for at, loop in enumerate(order):
        wraps = any(place.periods[at] or place.periods[at - 1] for place in places)
        is_alike = at > 0 and (order[at - 1] in row) == (loop in row) and not wraps
        loops.append(Loop(*axes[region.extents[loop]], loop in row, merges_loops and is_alike))
    return Stage(
        tuple(loops) or (ONCE,),
        places,
        region.splittable,
        tuple(body.instructions),
        stores,
        tuple(body.scalars),
        {slot: reasons[slot] for slot, _ in stored},
        tuple(dict.fromkeys(_suspects(program, computed))),
    )


def _place(
    slot: int, layout_slot: int, index: Index | None, layout: Statement, order: list[int]
) -> Place:
    is_table, index = index is None, index or ()
    terms, shifts, periods = [], [0] * (len(order) or 1), [0] * (len(order) or 1)
    for axis, position in enumerate(index):
        for counter, multiple in position.terms:
            at = order.index(counter.loop)
            terms.append((at, axis, multiple))
            shifts[at], periods[at] = counter.shift, counter.period
    constants = tuple((axis, at.constant) for axis, at in enumerate(index) if at.constant)
    details = constants, tuple(terms), tuple(shifts), tuple(periods)
    return Place(slot, layout_slot, layout.dtype, layout.op is VIEW, *details, is_table)


def _suspects(program: list[Statement], computed: list[Computed]) -> Iterator[tuple[str, int, int]]:
    for slot, _, _ in computed:
        statement = program[slot]
        op, signals = statement.op, traits(statement.op).signals
        if op in (REDUCE, SCAN):
            signals = traits(statement.param[0]).signals
        elif op is SCATTER:
            # `np.bincount` never warns, and must not silence what makes its weights.
            op, signals = statement.param, traits(statement.param).signals & statement.warns
        elif op is CAST:
            before = program[statement.args[0]].dtype
            narrows = before.itemsize > statement.dtype.itemsize
            signals *= narrows or (before.kind == "f" and statement.dtype.kind in "iu")
        if signals:
            yield op if isinstance(op, str) else op.__name__, signals, statement.warns
