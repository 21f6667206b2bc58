"""A step bound to a compiled kernel: its grid, its argument, and its partial results."""

import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache, partial
from operator import and_

from arrayproto.jit.ir.ops import REDUCE, SCALAR, exact_identity
from arrayproto.jit.kernel import NO_MEMORY, Step
from arrayproto.jit.render.gpu import sweeps
from arrayproto.jit.render.gpu.language import WORD_BYTES, Rendering
from arrayproto.jit.render.gpu.tiling import kept_loops
from arrayproto.runtime import copies
from arrayproto.runtime.base import Arguments
from arrayproto.runtime.gpu import tiles
from arrayproto.runtime.gpu.gpu import Call, Gpu, GpuBuffer

_Pending = tuple[Step, Arguments]

_misalignment = partial(and_, tiles.ALIGNMENT - 1)


@lru_cache(maxsize=4096)
def load(
    device: Gpu, render: Callable[..., Rendering], variant: Hashable, memories: tuple[int, ...]
) -> tuple[object, tuple[str, ...]]:
    """Compile what `render` writes for a tiling or a product. Return the kernel and its fields."""
    source, fields = render(variant, memories, device.language)
    return device.compile(source), fields


def packed(fields: Sequence[str], known: Mapping[str, int]) -> bytes:
    """Return the values of a kernel's fields, packed as the last part of its argument."""
    return struct.pack(f"{len(fields)}q", *(known[name] for name in fields))


def _divisor(value: int, loop: int) -> dict[str, int]:
    """Return a number with the multiplier and shift that divide by it (Granlund and Montgomery)."""
    shift = (value - 1).bit_length()
    multiplier = (((1 << shift) - value) << 32) // value + 1
    return {f"count{loop}": value, f"multiplier{loop}": multiplier, f"shift{loop}": shift}


class GpuLaunch:
    """A step's launch, prepared for one alignment and aliasing of its buffers.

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
        device.check_iterations(self._kernel, tiles.ceiling(span, tiling.team * tiling.depth))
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

    def call(self, starts: list[int], scalars: list[bytes], memories: Sequence[GpuBuffer]) -> Call:
        """Return the launch of the kernel on some operands."""
        argument = self._layout.pack(*starts, *scalars, self._fields)
        return self._device.call(self._kernel, self._grid, self._block, argument, memories)


def _memories(step: Step, arguments: Arguments) -> tuple[tuple[int, ...], list[GpuBuffer]]:
    """Return each operand's binding number, and the buffers to bind. No store shares a binding."""
    stored = [store.operand for store in step.kernel.stores]
    numbers: dict[tuple[GpuBuffer, int], int] = {}
    of_operands = [0] * len(step.starts)
    for n, (slot, _) in enumerate(step.starts):
        if slot != NO_MEMORY:
            key = arguments[slot][0], n in stored and n + 1
            of_operands[n] = numbers.setdefault(key, len(numbers))
    return tuple(of_operands), [buffer for buffer, _ in numbers]


def prepare(step: Step, arguments: Arguments, device: Gpu) -> tuple[Call, list[_Pending]]:
    """Return the launch of a step, and the steps that then combine its partial results."""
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
        launch = step.prepared[key] = GpuLaunch(step, *key)
    combines: list[_Pending] = []
    for value, operand in step.kernel.stores if launch.parts > 1 else ():
        op, dtype, _, ufunc = step.kernel.body[value]
        if op is REDUCE:
            target = arguments[step.accesses[operand].slot]
            parts = target[0].sibling(launch.parts * launch.results * dtype.itemsize)
            combine = copies.reduction_of_parts(ufunc, dtype, launch.parts, launch.results)
            combines.append((combine, {copies.SOURCE: (parts, 0), copies.TARGET: target}))
            starts[operand] = parts.start
            if memories:
                memories[numbers[operand]] = parts
    scalars = [arguments[slot].tobytes() for slot in step.scalars]
    return launch.call(starts, scalars, memories), combines


def start(step: Step, arguments: Arguments, device: Gpu) -> None:
    """Start a step. No store may overlap a load of other elements."""
    for value, operand in step.kernel.scatters:
        _, dtype, _, ufunc = step.kernel.body[value]
        filling = copies.fill(dtype, step.operand_bytes(operand) // dtype.itemsize)
        identity = dtype.type(exact_identity(ufunc, dtype))
        table = arguments[step.accesses[operand].slot]
        start(filling, {copies.SOURCE: identity, copies.TARGET: table}, device)
    (function, args), combines = prepare(step, arguments, device)
    function(*args)
    for combine, places in combines:
        start(combine, places, device)
