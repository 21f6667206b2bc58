"""Flat kernels, which the compiled core uses for small statements.

One has no packs, and every operand has a stride along each loop. So it serves all sizes, views and
broadcasts. ``common/native/gpu/flat.c`` describes it, and fills in its argument for each launch.
"""

import re
from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

from arrayproto.jit.ir.ops import GATHER, INDEX, LOAD, SCALAR, SCATTER, DType, Op
from arrayproto.jit.kernel import Instruction, Kernel, Operand, Store
from arrayproto.jit.render.gpu import sweeps
from arrayproto.jit.render.gpu.tiling import Tiling
from arrayproto.runtime.gpu import launch
from arrayproto.runtime.gpu.gpu import Gpu

# An operation, its dtype, room for its arguments, how many it has, and its parameter.
Value = tuple[Op, DType, Sequence[int], int, Any]

_BLOCK = 256
_FIELD_KINDS = "rows", "items", "span", "results", "count", "multiplier", "shift", "stride"
_FIELD = re.compile(r"([a-z]+)(?:(\d+)_)?(\d*)")  # a kind, an operand, and a loop


class Loops(NamedTuple):
    """How many loops there are, and where the inner group starts. With a team, one is reduced."""

    count: int  # type: ignore[assignment]
    first_inner: int
    team: int
    is_by_columns: bool
    is_split: bool


class FlatKernel(NamedTuple):
    """A compiled kernel. `fields` has three bytes for each number that ends its argument."""

    kernel: object
    handle: int
    block: int
    depth: int
    fields: bytes


def _kernel_for(values: Sequence[Value], loops: Loops) -> Kernel:
    is_inner = [loop >= loops.first_inner for loop in range(loops.count)]
    scatters = values[-1][0] is SCATTER
    reduced = tuple(bool(loops.team or scatters) and x != loops.is_by_columns for x in is_inner)
    along_none, operands, scalars, body = (False,) * loops.count, list[Operand](), count(), []
    for op, dtype, args, arity, param in values:
        if op in (LOAD, INDEX, GATHER):
            param = len(operands)
            operands.append(Operand(dtype, (op is not GATHER,) * loops.count, along_none))
        elif op is SCALAR:
            param = next(scalars)
        body.append(Instruction(op, dtype, tuple(args[:arity]), param))
    target = Operand(body[-1].dtype, tuple(not each for each in reduced), along_none)
    store = Store(len(body) - 1, len(operands))
    return Kernel(
        reduced, bool(loops.is_split or scatters), (*operands, target), tuple(body), (store,)
    )


def _coded(field: str) -> tuple[int, int, int]:
    match = _FIELD.fullmatch(field)
    assert match is not None
    return _FIELD_KINDS.index(match[1]), int(match[2] or 0), int(match[3] or 0)


def compile_flat(gpu: Gpu, values: Sequence[Value], loops: Loops) -> FlatKernel | None:
    """Return the kernel that stores the last of some values, or None if no flat one can."""
    kernel = _kernel_for(values, loops)
    if kernel.keeps_order:
        return None
    is_cheap = 8 * kernel.cost <= gpu.capacity.unrolled_cost
    tiling = Tiling(
        kernel,
        width=1,
        depth=(4 if loops.team else 2) if is_cheap else 1,
        block=_BLOCK,
        team=loops.team or _BLOCK,
        packed=(False,) * len(kernel.operands),
        is_ragged=False,
        across=None,
        is_resident=not loops.team,
        is_split=bool(loops.is_split),
        is_wide=False,
    )
    source, fields = launch.rendered(gpu, sweeps.render, tiling, tuple(range(len(tiling.packed))))
    (compiled,) = gpu.kernels([source])
    codes = bytes(byte for field in fields for byte in _coded(field))
    return FlatKernel(compiled, gpu.handle_of(compiled), _BLOCK, tiling.depth, codes)
