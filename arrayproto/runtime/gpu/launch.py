"""A step bound to a compiled kernel: its grid, its argument, and its partial results."""

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from operator import and_
from typing import Any

from arrayproto.jit.ir.ops import REDUCE, SCALAR
from arrayproto.jit.kernel import NO_MEMORY, Step
from arrayproto.jit.render.gpu import sweeps
from arrayproto.jit.render.gpu.language import WORD_BYTES, Rendering
from arrayproto.jit.render.gpu.tiling import kept_loops
from arrayproto.runtime import copies
from arrayproto.runtime.base import Arguments
from arrayproto.runtime.gpu import tiles
from arrayproto.runtime.gpu.gpu import Call, Gpu

_misalignment = partial(and_, tiles.ALIGNMENT - 1)


@lru_cache(maxsize=4096)
def load(
    device: Gpu, render: Callable[..., Rendering], form: Any, memories: tuple[int, ...]
) -> tuple[Any, tuple[str, ...]]:
    """Return the kernel that `render` writes for a tiling or the like, and its fields."""
    source, fields = render(form, memories, device.language)
    return device.compile(source), fields


def packed(fields: Sequence[str], known: Mapping[str, int]) -> bytes:
    """Return the end of a kernel's argument."""
    return struct.pack(f"{len(fields)}q", *(known[name] for name in fields))


def _divisor(value: int, loop: int) -> dict[str, int]:
    """Return a number with the multiplier and shift that divide by it (Granlund and Montgomery)."""
    shift = (value - 1).bit_length()
    multiplier = (((1 << shift) - value) << 32) // value + 1
    return {f"count{loop}": value, f"multiplier{loop}": multiplier, f"shift{loop}": shift}


class Launch:
    """Everything about running a step that depends on no more of its data than where it lies.

    Attributes
    ----------
    parts : int
        How many partial results each reduction has.
    results : int
        The elements that each reduction stores.
    """

    def __init__(
        self, step: Step, device: Gpu, misalignments: Sequence[int], memories: tuple[int, ...]
    ) -> None:
        tiling = tiles.choose(step, misalignments, device.capacity)
        self._kernel, fields = load(device, sweeps.render, tiling, memories)
        rows, items = tiles.rows_and_items(step, tiling)
        span = tiles.span(step, tiling)
        device.check_turns(self._kernel, tiles.ceiling(span, tiling.team * tiling.depth))
        parts = tiles.ceiling(items, span)
        row_blocks = tiles.ceiling(rows * tiling.team, tiling.block)
        self.parts, self.results = parts if tiling.is_split else 1, step.size // step.row_size
        self._grid = (row_blocks, parts) if kept_loops(step.kernel) else (parts,)
        self._block, self._device = tiling.block, device

        known = {"rows": rows, "items": items, "span": span, "results": self.results}
        for loop, count in enumerate(tiles.counts(step, tiling)):
            known |= {f"extent{loop}": step.extents[loop], **_divisor(count, loop)}
        for number, access in enumerate(step.accesses):
            for name in ("stride", "shift", "period"):
                along = getattr(access, name + "s")
                known |= {f"{name}{number}_{loop}": value for loop, value in enumerate(along)}
        self._fields = packed(fields, known)

        scalars = (i.dtype.itemsize for i in step.kernel.body if i.op is SCALAR)
        padded = "".join(f"{max(size, WORD_BYTES)}s" for size in scalars)
        self._layout = struct.Struct(f"{len(step.accesses)}q{padded}{len(self._fields)}s")

    def call(self, starts: list[int], scalars: list[bytes], memories: Sequence[Any]) -> Call:
        """Return what starts the kernel."""
        argument = self._layout.pack(*starts, *scalars, self._fields)
        return self._device.call(self._kernel, self._grid, self._block, argument, memories)


def _memories(step: Step, arguments: Arguments) -> tuple[tuple[int, ...], list[Any]]:
    """Return the number of each operand's memory, and those. Each store has one of its own."""
    stored = [store.operand for store in step.kernel.stores]
    numbers: dict[Any, int] = {}
    of_operands = tuple(
        0
        if slot == NO_MEMORY
        else numbers.setdefault((arguments[slot][0], n in stored and n + 1), len(numbers))
        for n, (slot, _) in enumerate(step.starts)
    )
    return of_operands, [buffer for buffer, _ in numbers]


def prepare(step: Step, arguments: Arguments, device: Gpu) -> tuple[Call, list[Any]]:
    """Return what starts a step, and the steps that must follow it, with their arguments."""
    starts = []
    for slot, start in step.starts:
        if slot != NO_MEMORY:
            buffer, offset = arguments[slot]
            start += buffer.start + offset
        starts.append(start)
    numbers, memories = (
        ((0,) * len(starts), []) if device.has_addresses else _memories(step, arguments)
    )
    key = device, tuple(map(_misalignment, starts)), numbers
    launch = step.prepared.get(key)
    if launch is None:
        launch = step.prepared[key] = Launch(step, *key)
    folds = []
    for value, operand in step.kernel.stores if launch.parts > 1 else ():
        op, dtype, _, ufunc = step.kernel.body[value]
        if op is REDUCE:
            target = arguments[step.accesses[operand].slot]
            parts = target[0].sibling(launch.parts * launch.results * dtype.itemsize)
            fold = copies.fold_of_parts(ufunc, dtype, launch.parts, launch.results)
            folds.append((fold, {copies.SOURCE: (parts, 0), copies.TARGET: target}))
            starts[operand] = parts.start
            if memories:
                memories[numbers[operand]] = parts
    scalars = [arguments[slot].tobytes() for slot in step.scalars]
    return launch.call(starts, scalars, memories), folds


def start(step: Step, arguments: Arguments, device: Gpu) -> None:
    """Start a step. No store may overlap a load of other elements."""
    (function, args), folds = prepare(step, arguments, device)
    function(*args)
    for fold, places in folds:
        start(fold, places, device)
