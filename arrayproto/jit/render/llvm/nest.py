"""How a kernel maps onto a CPU's vectors, and the layout of its arguments."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from arrayproto.jit.ir.ops import INDEX, LOAD, REDUCE, DType, Kind, loop_dtypes, traits
from arrayproto.jit.kernel import Kernel
from arrayproto.jit.render.llvm import ops

Call = tuple[np.ufunc, tuple[DType, ...]]

# A box is the part of the loops that one call of a kernel covers. These are its words; a start
# for each loop follows, and then a stop for each. Shifts move every load or store, in elements;
# in a splittable kernel, only the partial results.
BOX_LOAD_SHIFT, BOX_STORE_SHIFT, BOX_STARTS = range(3)

SCALAR_BYTES = 16


class Nest(NamedTuple):
    """A kernel with the choices that its machine code depends on.

    The `vector` loop advances a tile at a time, and an innermost loop crosses the tile `width`
    elements at a time. If the vector loop is reduced, each row is folded across its lanes.
    Otherwise each lane folds a row of its own.

    Attributes
    ----------
    order : tuple of int
        The loops from the outermost in. The reduced ones still go inside all the others.
    contiguous : tuple of bool
        For each operand, whether its elements are neighbours along the vector loop.
    """

    kernel: Kernel
    order: tuple[int, ...]
    vector: int
    width: int
    tile: int
    contiguous: tuple[bool, ...]
    has_fma: bool


class Frame:
    """Positions of the 8-byte words that a kernel takes as its arguments.

    They are an address for each operand, the scalars, whether to stream stores, the bytes in a
    row cache, each operand's strides, shifts and periods, and three pointers for each NumPy loop.
    """

    def __init__(self, kernel: Kernel) -> None:
        self._rank = len(kernel.reduced)
        self.scalars = len(kernel.operands)
        scalar_count = sum(instruction.op is Kind.SCALAR for instruction in kernel.body)
        self.streams = self.scalars + scalar_count * SCALAR_BYTES // 8
        self.cache_bytes = self.streams + 1
        self.calls = self.stride(len(kernel.operands), 0)

    def stride(self, operand: int, loop: int) -> int:
        """Return the word with a stride. Its shift and period are the next two."""
        return self.cache_bytes + 1 + 3 * (operand * self._rank + loop)


class Values:
    """What the renderer needs to know about each instruction of a nest.

    Attributes
    ----------
    varies : list of bool
        Whether the value differs from lane to lane.
    in_row : list of bool
        Whether it differs within a row.
    phase : list of int
        How many passes over the row must finish before it can be computed.
    cost : list of int
        The cost of computing it again from memory.
    templates : list
        The function that emits it inline, if there is one.
    calls : dict
        The NumPy loop for each instruction that has no template.
    """

    def __init__(self, nest: Nest) -> None:
        kernel = nest.kernel
        self.body = kernel.body
        self.varies: list[bool] = []
        self.in_row: list[bool] = []
        self.phase: list[int] = []
        self.cost: list[int] = []
        self.templates: list[ops.Template | None] = []
        self.calls: dict[int, Call] = {}
        for position, (op, dtype, args, param) in enumerate(kernel.body):
            varies, in_row = any(self.varies[a] for a in args), any(self.in_row[a] for a in args)
            phase = max((self.phase[a] for a in args), default=0)
            cost = traits(op).cost + sum(self.cost[a] for a in set(args) if self.in_row[a])
            template = None
            if op in (LOAD, INDEX):
                varies = kernel.operands[param].moves[nest.vector]
                in_row = moves_in_row(kernel, param)
            elif op is REDUCE:
                varies, in_row, phase = not kernel.reduced[nest.vector], False, phase + 1
            elif args:
                inputs = tuple(kernel.body[a].dtype for a in args)
                template = ops.template(op, inputs, dtype, nest.has_fma)
                if template is None:
                    assert isinstance(op, np.ufunc)
                    self.calls[position] = op, _signature(op, inputs, dtype)
            self.varies.append(varies)
            self.in_row.append(in_row)
            self.phase.append(phase)
            self.cost.append(min(cost, 10**6))
            self.templates.append(template)

    def needed(self, goals: Iterable[int], available: Iterable[int]) -> list[int]:
        """Return, in order, the instructions to run for `goals` given those `available`."""
        have = set(available)
        found: set[int] = set()
        stack = list(goals)
        while stack:
            value = stack.pop()
            if value not in have and value not in found:
                found.add(value)
                stack += self.body[value].args
        return sorted(found)


def moves_in_row(kernel: Kernel, operand: int) -> bool:
    """Tell whether an operand moves along any reduced loop."""
    return any(m and r for m, r in zip(kernel.operands[operand].moves, kernel.reduced, strict=True))


def _signature(ufunc: np.ufunc, inputs: tuple[DType, ...], result: DType) -> tuple[DType, ...]:
    if ufunc.nout == 1:
        return (*inputs, result)
    resolved = loop_dtypes(ufunc, inputs + (None,) * ufunc.nout, None, "same_kind")
    assert resolved is not None
    return resolved
