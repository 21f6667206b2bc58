"""Write a tiled kernel, as one sweep over its row for each reduction in a chain.

Each value is an array with an axis for whichever it varies along, of a thread's items ``k`` and
their lanes. Every loop over those is unrolled, so the arrays become registers.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from arrayproto.jit.ir.ops import (
    BITCAST,
    BOOL,
    CAST,
    GATHER,
    INDEX,
    LOAD,
    REDUCE,
    SCALAR,
    SCAN,
    WHERE,
    exact_identity,
)
from arrayproto.jit.kernel import Instruction, Store
from arrayproto.jit.render.gpu.language import Language, Port, Rendering, Signature, Writer
from arrayproto.jit.render.gpu.positions import Positions
from arrayproto.jit.render.gpu.reductions import TeamReduction
from arrayproto.jit.render.gpu.tiling import Tiling, is_by_columns


class _Axes(NamedTuple):
    """What a value varies along, within one thread."""

    items: bool
    lanes: bool

    def __str__(self) -> str:
        return "[k]" * self.items + "[lane]" * self.lanes


def render(tiling: Tiling, memories: Sequence[int], writer: Writer) -> Rendering:
    """Return the source of a kernel. `memories` says which of them each operand lies in."""
    kernel = tiling.kernel
    indices = {i.param for i in kernel.body if i.op is INDEX}
    stored = {store.operand for store in kernel.stores}
    ports = tuple(
        Port(operand.dtype, None if number in indices else memories[number], number in stored)
        for number, operand in enumerate(kernel.operands)
    )
    scalars = tuple(i.dtype for i in kernel.body if i.op is SCALAR)
    names = "block", "team", "depth", "width"
    constants = {name.upper(): getattr(tiling, name) for name in names}
    language = writer(Signature(ports, scalars, constants, tiling.is_wide))
    return language.rendering(_Sweeps(Positions(tiling, language)).statements())


def computed(
    language: Language,
    body: Sequence[Instruction],
    instruction: Instruction,
    name_of: Callable[[int], str],
) -> str:
    """Return the expression for a value that touches no memory."""
    op, dtype, args, param = instruction
    values, inputs = list(map(name_of, args)), [body[arg].dtype for arg in args]
    if op is SCALAR:
        return language.scalar(param)
    if op in (CAST, BITCAST):
        return (language.cast if op is CAST else language.bit_cast)(values[0], inputs[0], dtype)
    if op is WHERE:
        return language.choice(values[0], values[1], values[2], dtype)
    assert isinstance(op, np.ufunc)
    result = language.apply(op, values, inputs, dtype, param)
    if op is np.power and dtype.char in "fd" and body[args[1]].op is SCALAR:
        # NumPy takes this shortcut, which differs at -0 and -inf.
        half = language.literal(0.5, dtype)
        is_root = language.apply(np.equal, [values[1], half], inputs, BOOL)
        root = language.apply(np.sqrt, values[:1], inputs[:1], dtype)
        return language.choice(is_root, root, result, dtype)
    return result


class _Sweeps:
    def __init__(self, positions: Positions) -> None:
        self.positions, self.language, self.tiling = positions, positions.language, positions.tiling
        self.kernel, self.body = self.tiling.kernel, self.tiling.kernel.body
        self.lines: list[str] = []
        self.defined: set[int] = set()
        self.totals: dict[int, str] = {}
        self.axes: list[_Axes] = []
        for instruction in self.body:
            self.axes.append(self._axes_of(instruction))

    def _axes_of(self, instruction: Instruction) -> _Axes:
        if instruction.op in (LOAD, INDEX):
            return self._operand_axes(instruction.param)
        if instruction.op is REDUCE:
            return _Axes(items=False, lanes=is_by_columns(self.kernel))
        if instruction.op is SCAN:
            return _Axes(items=True, lanes=True)
        args = [self.axes[arg] for arg in instruction.args]
        return _Axes(any(axes.items for axes in args), any(axes.lanes for axes in args))

    def _operand_axes(self, operand: int) -> _Axes:
        moves = self.kernel.operands[operand].moves
        return _Axes(any(moves[loop] for loop in self.positions.swept), moves[-1])

    def _counts(self, axes: _Axes) -> dict[str, int]:
        counts = ("k", self.tiling.depth), ("lane", self.tiling.width)
        return dict(count for count, varies in zip(counts, axes, strict=True) if varies)

    def _each(self, axes: _Axes, *statements: str) -> list[str]:
        return self.language.each(self._counts(axes), *statements)

    def _value(self, number: int) -> str:
        return f"v{number}{self.axes[number]}"

    def statements(self) -> list[str]:
        self.lines += self.positions.of_row()
        if self.tiling.is_resident:
            self.lines.append(self.positions.index("first", "begin + member"))
            self.lines += self.positions.of_items()
        swept = [store for store in self.kernel.stores if self._operand_axes(store.operand).items]
        reductions = [number for number, i in enumerate(self.body) if i.op is REDUCE]
        phases, scatters = self.kernel.phases, self.kernel.scatters
        for phase in range(max(phases) + 1):
            self._sweep(
                [number for number in reductions if phases[number] == phase + 1],
                [store for store in swept if phases[store.value] == phase],
                [store for store in scatters if phases[store.value] == phase + 1],
            )
        for store in self.kernel.stores:
            if store not in swept + scatters:
                self._define(self._needed([store.value]))
                self._store(store)
        return self.lines

    def _needed(self, values: Iterable[int]) -> list[int]:
        """Return what has yet to be defined for some values, with the loads first."""
        needed = self.kernel.needed(values, self.defined)
        return sorted(needed, key=lambda number: (self.body[number].op is not LOAD, number))

    def _sweep(self, reductions: list[int], stores: list[Store], scatters: list[Store]) -> None:
        """Write one pass over the row."""
        if not (reductions or stores or scatters):
            return
        terms = [self.body[number].args[0] for number in reductions]
        scattered = [arg for store in scatters for arg in self.body[store.value].args]
        needed = self._needed([*terms, *scattered, *(store.value for store in stores)])
        per_item = [number for number in needed if self.axes[number].items]
        self._define(number for number in needed if number not in per_item)
        accumulators = [
            TeamReduction(self.positions, self.body[number], f"v{number}", str(self.axes[number]))
            for number in reductions
        ]
        self.lines += (line for accumulator in accumulators for line in accumulator.begin())
        self.lines += (line for n in per_item if n in self.kernel.scans for line in self._start(n))
        if not self.tiling.is_resident:
            start = self.positions.index("first", "begin + member")
            self.lines.append(f"for ({start} first < end; first += TEAM * DEPTH) {{")
            self.lines += self.positions.of_items()
        self._define(per_item)
        for accumulator, term in zip(accumulators, terms, strict=True):
            self._take_in(accumulator, term)
        for store in stores:
            self._store(store)
        for store in scatters:
            self._scatter(store)
        if not self.tiling.is_resident:
            self.lines.append("}")
            self.defined.difference_update(per_item)
        self.lines += (line for accumulator in accumulators for line in accumulator.end())
        self.defined.update(reductions)

    def _start(self, scan: int) -> list[str]:
        """Return the statements that start a scan's total. A row then has only one thread."""
        (_, dtype, _, ufunc), language = self.body[scan], self.language
        axes = _Axes(items=False, lanes=is_by_columns(self.kernel))
        name = f"total{scan}_{len(self.lines)}"  # Each pass that needs the scan starts it anew.
        self.totals[scan] = f"{name}{axes}"
        identity = language.literal(exact_identity(ufunc, dtype), dtype)
        declaration = language.array(language.type_of(dtype), name, *self._counts(axes).values())
        return [declaration, *self._each(axes, f"{self.totals[scan]} = {identity};")]

    def _take_in(self, accumulator: TeamReduction, term: int) -> None:
        axes = _Axes(items=True, lanes=not is_by_columns(self.kernel))
        exists = "exists[k]" + axes.lanes * f" && lane < {self.positions.lanes()}"
        self.lines += accumulator.take_in(self._counts(axes), self._value(term), exists)

    def _scatter(self, store: Store) -> None:
        _, _, args, ufunc = self.body[store.value]
        offset, term = map(self._value, args)
        update = self.language.update(store.operand, offset, ufunc, term)
        exists = f"has_row && exists[k] && lane < {self.positions.lanes()}"
        self.lines += self._each(_Axes(items=True, lanes=True), f"if ({exists}) {{ {update} }}")

    def _define(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            instruction, axes, value = self.body[number], self.axes[number], self._value(number)
            self.defined.add(number)
            kind, port = self.language.type_of(instruction.dtype), instruction.param
            self.lines.append(self.language.array(kind, f"v{number}", *self._counts(axes).values()))
            if instruction.op is SCAN:
                self.lines += self._each(axes, *self._scanning(number))
                continue
            statement = f"{value} = {self._expression(instruction)};"
            if instruction.op is LOAD and self.tiling.packed[port]:
                offset = self.positions.offset(port, of_lane=False)
                pack = self.language.load_pack(port, offset, value, self.tiling.width)
                self.lines += self._each(axes._replace(lanes=False), *self._packed(pack, statement))
            else:
                self.lines += self._each(axes, statement)

    def _scanning(self, scan: int) -> list[str]:
        (_, dtype, (term,), ufunc), total = self.body[scan], self.totals[scan]
        following = self.language.apply(ufunc, [total, self._value(term)], [dtype] * 2, dtype)
        return [f"{total} = {following};", f"{self._value(scan)} = {total};"]

    def _packed(self, at_once: list[str], for_a_lane: str) -> list[str]:
        """Return statements that move a whole item at once, and a short one lane by lane."""
        if not self.tiling.is_ragged:
            return ["{", *at_once, "}"]
        by_lanes = self._each(_Axes(items=False, lanes=True), for_a_lane)
        return [f"if ({self.positions.lanes()} == WIDTH) {{", *at_once, "} else {", *by_lanes, "}"]

    def _expression(self, instruction: Instruction) -> str:
        (op, _, args, param), language = instruction, self.language
        if op in (LOAD, INDEX):
            read = language.load if op is LOAD else language.index
            return read(param, self.positions.offset(param, of_lane=True))
        if op is GATHER:
            return language.gather(param, self._value(args[0]))
        return computed(language, self.body, instruction, self._value)

    def _store(self, store: Store) -> None:
        port, value, positions = store.operand, self._value(store.value), self.positions
        axes, part = self._operand_axes(port), ""
        if self.tiling.is_split and not axes.items:
            part = f" + {positions.part} * {self.language.field('results')}"
        statement = self.language.store(port, positions.offset(port, of_lane=True) + part, value)
        if axes.lanes and self.tiling.is_ragged:
            statement = f"if (lane < {positions.lanes()}) {{ {statement} }}"
        if self.tiling.packed[port]:
            offset = positions.offset(port, of_lane=False) + part
            pack = self.language.store_pack(port, offset, value, self.tiling.width)
            statements = self._packed(pack, statement)
        else:
            statements = self._each(axes._replace(items=False), statement)
        condition = "has_row && exists[k]" if axes.items else "has_row && member == 0"
        guarded = f"if ({condition}) {{", *statements, "}"
        self.lines += self._each(axes._replace(lanes=False), *guarded)
