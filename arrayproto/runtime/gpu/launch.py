"""A step bound to a compiled kernel: its grid, its argument, and its partial results."""

import struct
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from arrayproto.common.caching import cached_attribute
from arrayproto.jit.ir.ops import REDUCE, SCALAR, exact_identity
from arrayproto.jit.kernel import NO_MEMORY, Step
from arrayproto.jit.render.gpu import sweeps
from arrayproto.jit.render.gpu.language import WORD_BYTES, Rendering
from arrayproto.jit.render.gpu.tiling import kept_loops
from arrayproto.runtime import copies
from arrayproto.runtime.base import Arguments
from arrayproto.runtime.gpu import tiles
from arrayproto.runtime.gpu.gpu import Call, Gpu

# For each operand, its buffer and the bytes to its first element. An index has only its value.
Places = list[tuple[Any, int]]


@lru_cache(maxsize=4096)
def rendered(
    device: Gpu, render: Callable[..., Rendering], variant: Hashable, memories: tuple[int, ...]
) -> Rendering:
    """Return what `render` writes for a tiling or a product."""
    return render(variant, memories, device.language)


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
    scalar_bytes : list of int
        The room that each scalar takes in the argument.
    """

    def __init__(
        self, step: Step, device: Gpu, misalignments: Sequence[int], memories: tuple[int, ...]
    ) -> None:
        tiling = tiles.choose(step, misalignments, device.capacity)
        self.source, fields = rendered(device, sweeps.render, tiling, memories)
        rows, items = tiles.rows_and_items(step, tiling)
        span = tiles.span(step, tiling)
        self._iterations = tiles.ceiling(span, tiling.team * tiling.depth)
        parts = tiles.ceiling(items, span)
        row_blocks = tiles.ceiling(rows * tiling.team, tiling.block)
        self.parts, self.results = parts if tiling.is_split else 1, step.size // step.row_size
        self.grid = (row_blocks, parts) if kept_loops(step.kernel) else (parts,)
        self.block, self.device = tiling.block, device

        known = {"rows": rows, "items": items, "span": span, "results": self.results}
        for loop, count in enumerate(tiles.counts(step, tiling)):
            known |= {f"extent{loop}": step.extents[loop], **_divisor(count, loop)}
        for number, access in enumerate(step.accesses):
            for name in ("stride", "shift", "period"):
                along = getattr(access, name + "s")
                known |= {f"{name}{number}_{loop}": value for loop, value in enumerate(along)}
        self._fields = packed(fields, known)

        scalars = (i.dtype.itemsize for i in step.kernel.body if i.op is SCALAR)
        self.scalar_bytes = [max(size, WORD_BYTES) for size in scalars]
        padded = "".join(f"{size}s" for size in self.scalar_bytes)
        self._layout = struct.Struct(f"{len(step.accesses)}q{padded}{len(self._fields)}s")

    @cached_attribute
    def kernel(self) -> object:
        """The compiled kernel."""
        (kernel,) = self.device.kernels([self.source])
        self.device.check_iterations(kernel, self._iterations)
        return kernel

    def argument(self, starts: Sequence[int], scalars: Sequence[bytes]) -> bytes:
        """Return the kernel's argument."""
        return self._layout.pack(*starts, *scalars, self._fields)


class Bound(NamedTuple):
    """A launch with its operands. `memories` are the buffers to bind, where a GPU needs that."""

    launch: GpuLaunch
    places: Places
    scalars: list[np.generic]
    memories: list[Any]

    def call(self) -> Call:
        """Return what starts the kernel."""
        launch, scalars = self.launch, [scalar.tobytes() for scalar in self.scalars]
        argument = launch.argument(_starts(self.places), scalars)
        return launch.device.call(launch.kernel, launch.grid, launch.block, argument, self.memories)


def _starts(places: Places) -> list[int]:
    return [offset if buffer is None else buffer.start + offset for buffer, offset in places]


def _bindings(step: Step, places: Places, merges: bool) -> tuple[tuple[int, ...], list[int]]:
    """Return each operand's binding, and an operand for each binding. No store shares one."""
    stored = [store.operand for store in step.kernel.stores]
    numbers: dict[tuple[object, int], tuple[int, int]] = {}
    of_operands = [0] * len(places)
    for n, (buffer, _) in enumerate(places):
        if buffer is not None:
            key = buffer, (n in stored or not merges) and n + 1
            of_operands[n], _ = numbers.setdefault(key, (len(numbers), n))
    return tuple(of_operands), [operand for _, operand in numbers.values()]


def bind(step: Step, arguments: Arguments, device: Gpu, merges: bool = True) -> Iterator[Bound]:
    """Yield a step's launches: any that fill its tables, its own, and any that combine its parts.

    With `merges`, the loads of one buffer share a binding.
    """
    for value, operand in step.kernel.scatters:
        _, dtype, _, ufunc = step.kernel.body[value]
        filling = copies.fill(dtype, step.operand_bytes(operand) // dtype.itemsize)
        identity = dtype.type(exact_identity(ufunc, dtype))
        table = arguments[step.accesses[operand].slot]
        yield from bind(filling, {copies.SOURCE: identity, copies.TARGET: table}, device, merges)
    places: Places = [
        (None, start) if slot == NO_MEMORY else (arguments[slot][0], arguments[slot][1] + start)
        for slot, start in step.starts
    ]
    numbers, bound = (
        ((0,) * len(places), []) if device.has_addresses else _bindings(step, places, merges)
    )
    key = device, tuple([start % tiles.ALIGNMENT for start in _starts(places)]), numbers
    launch = step.prepared.get(key)
    if launch is None:
        launch = step.prepared[key] = GpuLaunch(step, *key)
    combines = []
    for value, operand in step.kernel.stores if launch.parts > 1 else ():
        op, dtype, _, ufunc = step.kernel.body[value]
        if op is REDUCE:
            target = arguments[step.accesses[operand].slot]
            places[operand] = target[0].sibling(launch.parts * launch.results * dtype.itemsize), 0
            combine = copies.reduction_of_parts(ufunc, dtype, launch.parts, launch.results)
            combines.append((combine, {copies.SOURCE: places[operand], copies.TARGET: target}))
    scalars = [arguments[slot] for slot in step.scalars]
    yield Bound(launch, places, scalars, [places[operand][0] for operand in bound])
    for combine, operands in combines:
        yield from bind(combine, operands, device, merges)


def start(step: Step, arguments: Arguments, device: Gpu) -> None:
    """Start a step. No store may overlap a load of other elements."""
    for bound in bind(step, arguments, device):
        function, args = bound.call()
        function(*args)
