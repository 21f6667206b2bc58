"""Write a tiled kernel as CUDA C++.

Each value is an array with an axis for whichever it varies along, of a thread's items ``k`` and
their lanes. Every loop over those is unrolled, so the arrays become registers.
"""

from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from arrayproto.ir.ops import (
    BITCAST,
    CAST,
    IDENTITIES,
    INDEX,
    LOAD,
    REDUCE,
    SCALAR,
    WHERE,
    DType,
    is_float_sum,
    keeps_order,
)
from arrayproto.jit.kernel import Instruction, Store
from arrayproto.jit.render.cuda import ops
from arrayproto.jit.render.cuda.ops import held_type_name, type_name
from arrayproto.jit.render.cuda.positions import Positions
from arrayproto.jit.render.cuda.tiling import Tiling, is_by_columns

ENTRY_POINT = "fused"
WORD_BYTES = 8


class Rendering(NamedTuple):
    """A kernel's source, to follow `prelude`.

    Its argument holds the start of each operand, each scalar, and then the `fields`, all of them
    padded to whole words.
    """

    source: str
    fields: tuple[str, ...]


class _Axes(NamedTuple):
    """What a value varies along, within one thread."""

    items: bool
    lanes: bool

    def __str__(self) -> str:
        return "[k]" * self.items + "[lane]" * self.lanes

    @property
    def shape(self) -> str:
        return "[DEPTH]" * self.items + "[WIDTH]" * self.lanes

    @property
    def loops(self) -> str:
        return "EACH(k, DEPTH) " * self.items + "EACH(lane, WIDTH) " * self.lanes


@cache
def prelude() -> str:
    """Return the definitions that kernels use."""
    parts = (files(__package__) / f"{name}.cuh" for name in ("types", "tiles", "real", "complex"))
    return "\n".join(part.read_text() for part in parts)


def render(tiling: Tiling) -> Rendering:
    """Return the source of a kernel."""
    return _Renderer(tiling).render()


class _Renderer:
    def __init__(self, tiling: Tiling) -> None:
        self.tiling, self.kernel, self.body = tiling, tiling.kernel, tiling.kernel.body
        self.positions = Positions(tiling)
        self.lines: list[str] = []
        self.defined: set[int] = set()
        self.axes: list[_Axes] = []
        self.phases: list[int] = []  # how many reductions in a chain each value waits for
        for instruction in self.body:
            self.axes.append(self._axes_of(instruction))
            waits = max((self.phases[arg] for arg in instruction.args), default=0)
            self.phases.append(waits + (instruction.op is REDUCE))

    def _axes_of(self, instruction: Instruction) -> _Axes:
        if instruction.op in (LOAD, INDEX):
            return self._operand_axes(instruction.param)
        if instruction.op is REDUCE:
            return _Axes(items=False, lanes=is_by_columns(self.kernel))
        args = [self.axes[arg] for arg in instruction.args]
        return _Axes(any(axes.items for axes in args), any(axes.lanes for axes in args))

    def _operand_axes(self, operand: int) -> _Axes:
        moves = self.kernel.operands[operand].moves
        return _Axes(any(moves[loop] for loop in self.positions.swept), moves[-1])

    def _value(self, number: int) -> str:
        return f"v{number}{self.axes[number]}"

    def render(self) -> Rendering:
        self.lines += self.positions.of_row()
        if self.tiling.is_resident:
            self.lines += ["const Index first = begin + member;", *self.positions.of_items()]
        swept = [store for store in self.kernel.stores if self._operand_axes(store.operand).items]
        for phase in range(max(self.phases) + 1):
            folds = [n for n, i in enumerate(self.body) if i.op is REDUCE]
            self._sweep(
                [number for number in folds if self.phases[number] == phase + 1],
                [store for store in swept if self.phases[store.value] == phase],
            )
        for store in self.kernel.stores:
            if store not in swept:
                self._define(self._needed([store.value]))
                self._store(store)
        return Rendering(_indented(self._function()), tuple(self.positions.fields))

    def _function(self) -> list[str]:
        tiling = self.tiling
        indices = {i.param for i in self.body if i.op is INDEX}
        scalars = sorted((i.param, type_name(i.dtype)) for i in self.body if i.op is SCALAR)
        return [
            f"typedef {'i64' if tiling.is_wide else 'i32'} Index;",
            f"constexpr int BLOCK = {tiling.block}, TEAM = {tiling.team};",
            f"constexpr int DEPTH = {tiling.depth}, WIDTH = {tiling.width};",
            "struct Arguments {",
            *(
                f"{'i64' if n in indices else held_type_name(operand.dtype) + '*'} start{n};"
                for n, operand in enumerate(self.kernel.operands)
            ),
            *(f"alignas({WORD_BYTES}) {kind} scalar{position};" for position, kind in scalars),
            *(f"{kind} {name};" for name, kind in self.positions.fields.items()),
            "};",
            'extern "C" __global__ __launch_bounds__(BLOCK)',
            f"void {ENTRY_POINT}(const Arguments a) {{",
            *self.lines,
            "}",
        ]

    def _needed(self, values: Iterable[int]) -> list[int]:
        """Return what has yet to be defined for some values, with the loads first."""
        needed = set(values) - self.defined
        for number in reversed(range(len(self.body))):
            if number in needed:
                needed.update(set(self.body[number].args) - self.defined)
        return sorted(needed, key=lambda number: (self.body[number].op is not LOAD, number))

    def _sweep(self, folds: list[int], stores: list[Store]) -> None:
        """Write one pass over the row."""
        if not folds and not stores:
            return
        needed = self._needed([*(self.body[n].args[0] for n in folds), *(s.value for s in stores)])
        per_item = [number for number in needed if self.axes[number].items]
        self._define(number for number in needed if number not in per_item)
        for number in folds:
            self._begin_fold(number)
        if not self.tiling.is_resident:
            self.lines.append(
                "for (Index first = begin + member; first < end; first += TEAM * DEPTH) {"
            )
            self.lines += self.positions.of_items()
        self._define(per_item)
        for number in folds:
            self._fold_items(number)
        for store in stores:
            self._store(store)
        if not self.tiling.is_resident:
            self.lines.append("}")
            self.defined.difference_update(per_item)
        for number in folds:
            self._end_fold(number)

    def _define(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            instruction, axes = self.body[number], self.axes[number]
            self.defined.add(number)
            self.lines.append(f"{type_name(instruction.dtype)} v{number}{axes.shape};")
            if instruction.op is LOAD and self.tiling.packed[instruction.param]:
                item, start = axes._replace(lanes=False), self._address(instruction.param, False)
                load = f"load_pack(v{number}{item}, {start}, {self.positions.lanes()});"
                self.lines.append(item.loops + load)
            else:
                self.lines.append(f"{axes.loops}v{number}{axes} = {self._expression(instruction)};")

    def _address(self, operand: int, of_lane: bool) -> str:
        return f"a.start{operand} + {self.positions.offset(operand, of_lane)}"

    def _expression(self, instruction: Instruction) -> str:
        op, dtype, args, param = instruction
        values, kind = [self._value(arg) for arg in args], type_name(dtype)
        if op is LOAD:
            return f"*({self._address(param, True)})"
        if op is INDEX:
            return f"{kind}({self._address(param, True)})"
        if op is SCALAR:
            return f"a.scalar{param}"
        if op is CAST:
            return f"cast<{kind}>({values[0]})"
        if op is BITCAST:
            return f"bit_cast<{kind}>({values[0]})"
        if op is WHERE:
            return "{} ? {} : {}".format(*values)
        assert isinstance(op, np.ufunc)
        inputs = [self.body[arg].dtype for arg in args]
        text = ops.expression(op, inputs, param)
        if op is np.power and dtype.char in "fd" and self.body[args[1]].op is SCALAR:
            text = ops.POWER_OF_SCALAR
        return _applied(text, values, inputs, dtype)

    def _is_compensated(self, number: int) -> bool:
        _, dtype, _, ufunc = self.body[number]
        return is_float_sum(ufunc, dtype) and not self.tiling.is_resident

    def _begin_fold(self, number: int) -> None:
        (_, dtype, _, ufunc), axes = self.body[number], self.axes[number]
        kind = type_name(dtype)
        folded = _applied(ops.expression(ufunc, [dtype] * 2), ["x", "y"], [dtype] * 2, dtype)
        self.lines += [
            f"const auto fold{number} = []({kind} x, {kind} y) {{ return {folded}; }};",
            f"const {kind} identity{number} = {ops.literal(IDENTITIES[ufunc](dtype), dtype)};",
            f"{kind} v{number}{axes.shape};",
            f"Sum<{kind}> sum{number}{axes.shape};"
            if self._is_compensated(number)
            else f"{axes.loops}v{number}{axes} = identity{number};",
        ]

    def _fold_items(self, number: int) -> None:
        (_, dtype, (arg,), ufunc), axes = self.body[number], self.axes[number]
        value, terms = self._value(number), _Axes(items=True, lanes=not axes.lanes)
        exists = "active[k]" + terms.lanes * f" && lane < {self.positions.lanes()}"
        if keeps_order(ufunc, dtype):
            step = f"{value} = fold{number}({value}, {self._value(arg)});"
            self.lines.append(f"{axes.loops}{terms.loops}if ({exists}) {step}")
            return
        count, place = ("DEPTH * WIDTH", "k * WIDTH + lane") if terms.lanes else ("DEPTH", "k")
        folded = f"fold_all<{count}>(terms, fold{number})"
        self.lines += [
            axes.loops + "{",
            f"{type_name(dtype)} terms[{count}];",
            f"{terms.loops}terms[{place}] = {exists} ? {self._value(arg)} : identity{number};",
            f"sum{number}{axes}.add({folded});"
            if self._is_compensated(number)
            else f"{value} = fold{number}({value}, {folded});",
            "}",
        ]

    def _end_fold(self, number: int) -> None:
        axes, value = self.axes[number], self._value(number)
        own = f"sum{number}{axes}.total()" if self._is_compensated(number) else value
        team = f"fold_team<BLOCK, TEAM, {self.tiling.spacing}>({own}, fold{number})"
        self.lines.append(f"{axes.loops}{value} = {team};")
        self.defined.add(number)

    def _store(self, store: Store) -> None:
        axes, value = self._operand_axes(store.operand), self._value(store.value)
        condition = "has_row && active[k]" if axes.items else "has_row && member == 0"
        is_packed, lanes = self.tiling.packed[store.operand], self.positions.lanes()
        address = self._address(store.operand, of_lane=not is_packed)
        if self.tiling.is_split and not axes.items:
            address += f" + {self.positions.part} * {self.positions.argument('results')}"
        if not is_packed:
            condition += axes.lanes * f" && lane < {lanes}"
            self.lines.append(f"{axes.loops}if ({condition}) *({address}) = {value};")
            return
        self.lines += [
            f"{axes._replace(lanes=False).loops}if ({condition}) {{",
            f"Pack<{held_type_name(self.body[store.value].dtype)}, WIDTH> pack;",
            f"EACH(lane, WIDTH) pack.lane[lane] = {value};",
            f"store_pack({address}, pack, {lanes});",
            "}",
        ]


def _applied(text: str | None, values: list[str], inputs: list[DType], output: DType) -> str:
    assert text is not None, "only loops that the backend can compute are recorded"
    args = [f"widen({v})" if t == np.half else v for v, t in zip(values, inputs, strict=True)]
    kind = "float" if inputs[0] == np.half else type_name(inputs[0])
    return f"cast<{type_name(output)}>({text.format(*args, T=kind)})"


def _indented(lines: list[str]) -> str:
    level, text = 0, []
    for line in lines:
        level -= line.startswith("}")
        text.append("    " * level + line + "\n")
        level += line.endswith("{")
    return "".join(text)
