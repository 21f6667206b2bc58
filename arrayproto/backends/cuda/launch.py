"""A step bound to a compiled kernel: its grid, its argument, and its partial results."""

import struct
from collections.abc import Sequence
from functools import partial
from operator import and_
from typing import Any, NamedTuple

import numpy as np

from arrayproto.backends import copies
from arrayproto.backends.base import Arguments
from arrayproto.backends.cuda import tiles
from arrayproto.backends.cuda.compiler import load_kernel
from arrayproto.backends.cuda.pool import Pool
from arrayproto.backends.cuda.runtime import Device
from arrayproto.ir.ops import REDUCE, SCALAR
from arrayproto.jit.kernel import NO_MEMORY, Step
from arrayproto.jit.render.cuda.renderer import WORD_BYTES
from arrayproto.jit.render.cuda.tiling import kept_loops

_misalignment = partial(and_, tiles.PACK_BYTES - 1)


class _Scratch(NamedTuple):
    address: int
    pointer: Any


def _divisor(value: int) -> tuple[int, int, int]:
    """Return a number with the multiplier and shift that divide by it (Granlund and Montgomery)."""
    shift = (value - 1).bit_length()
    return value, (((1 << shift) - value) << 32) // value + 1, shift


class Launch:
    """Everything about running a step that depends on no more of its data than the alignment.

    Attributes
    ----------
    parts : int
        How many partial results each reduction has.
    results : int
        The elements that each reduction stores.
    """

    def __init__(self, step: Step, misalignments: Sequence[int], device: Device) -> None:
        tiling = tiles.choose(step, misalignments)
        self._kernel, fields = load_kernel(tiling, device)
        rows, items = tiles.rows_and_items(step, tiling)
        span = tiles.span(step, tiling)
        parts, row_blocks = (
            tiles.ceiling(items, span),
            tiles.ceiling(rows * tiling.team, tiling.block),
        )
        self.parts, self.results = parts if tiling.is_split else 1, step.size // step.row_size
        self._grid = (row_blocks, parts) if kept_loops(step.kernel) else (parts,)
        self._block, self._stream = (tiling.block,), device.stream

        known = {"rows": rows, "items": items, "span": span, "results": self.results}
        known |= {f"extent{loop}": extent for loop, extent in enumerate(step.extents)}
        for number, access in enumerate(step.accesses):
            for name in ("stride", "shift", "period"):
                along = getattr(access, name + "s")
                known |= {f"{name}{number}_{loop}": value for loop, value in enumerate(along)}
        divisors = {
            f"count{n}": _divisor(count) for n, count in enumerate(tiles.counts(step, tiling))
        }
        words = [word for name in fields for word in divisors.get(name) or [known[name]]]
        self._fields = struct.pack(f"{len(words)}q", *words)

        scalars = (i.dtype.itemsize for i in step.kernel.body if i.op is SCALAR)
        padded = "".join(f"{max(size, WORD_BYTES)}s" for size in scalars)
        self._layout = struct.Struct(f"{len(step.accesses)}q{padded}{len(self._fields)}s")
        self._dtype = np.dtype((np.void, self._layout.size))

    def bound(self, starts: list[int], scalars: list[bytes]) -> tuple[Any, ...]:
        """Return what the `kernel` is called with."""
        argument = np.frombuffer(self._layout.pack(*starts, *scalars, self._fields), self._dtype)
        return self._grid, self._block, (argument,), 0, self._stream

    def kernel(self) -> Any:
        """Return the function that starts the kernel."""
        return self._kernel


def prepare(
    step: Step, arguments: Arguments, device: Device
) -> tuple[Launch, list[int], list[bytes]]:
    """Return a step's launch on the current device, its operands' starts, and its scalars."""
    starts = []
    for slot, start in step.starts:
        if slot != NO_MEMORY:
            buffer, offset = arguments[slot]
            start += buffer.address + offset
        starts.append(start)
    misalignments = tuple(map(_misalignment, starts))
    launch = step.prepared.get(key := (device, misalignments))
    if launch is None:
        launch = step.prepared[key] = Launch(step, misalignments, device)
    return launch, starts, [arguments[slot].tobytes() for slot in step.scalars]


def start(step: Step, arguments: Arguments, pool: Pool) -> None:
    """Start a step on the current device. No store may overlap a load of other elements."""
    launch, starts, scalars = prepare(step, arguments, pool.device)
    folds = []
    for value, operand in step.kernel.stores if launch.parts > 1 else ():
        op, dtype, _, ufunc = step.kernel.body[value]
        if op is REDUCE:
            pointer = pool.allocate(launch.parts * launch.results * dtype.itemsize)
            places = {
                copies.SOURCE: (_Scratch(pointer.ptr, pointer), 0),
                copies.TARGET: arguments[step.accesses[operand].slot],
            }
            folds.append((copies.fold_of_parts(ufunc, dtype, launch.parts, launch.results), places))
            starts[operand] = pointer.ptr
    launch.kernel()(*launch.bound(starts, scalars))
    for fold, places in folds:
        start(fold, places, pool)
