"""What runs on a worker: one step, over one box of its loops."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple, TypeVar

import numpy as np

from arrayproto.jit.ir.layout import Shape, Strides
from arrayproto.jit.ir.ops import DType
from arrayproto.jit.kernel import Access, Kernel, Step
from arrayproto.runtime.cpu import partials
from arrayproto.runtime.dask.jobs import Chunk, tree_reduce
from arrayproto.runtime.dask.memories import ChunkArray, memory, on_host
from arrayproto.runtime.dask.reports import Suspects, send
from arrayproto.runtime.dask.windows import ChunkWindow, Key

_T = TypeVar("_T")


class Reach(NamedTuple):
    """How one part of a task reaches an operand.

    Attributes
    ----------
    window : ChunkWindow or None
        It is None for an index, which counts from `access`.
    sources : tuple
        For each of the window's pieces, one of the task's arrays and the key into it.
    """

    access: Access
    window: ChunkWindow | None
    sources: tuple[tuple[int, Key], ...]


class Part(NamedTuple):
    """Some iterations of a task, chosen so that few of their operands span several chunks."""

    extents: Shape
    reaches: tuple[Reach, ...]


class KernelTask(NamedTuple):
    """A kernel that makes new chunks from others. It holds no data, and can be pickled.

    Attributes
    ----------
    results : tuple
        The shape and dtype of each new chunk. `Reach.sources` counts these first, then the inputs.
    updates : bool
        Whether the one result starts as a copy of the last input.
    """

    kernel: Kernel
    parts: tuple[Part, ...]
    results: tuple[tuple[Shape, DType], ...]
    updates: bool
    device: str
    suspects: Suspects

    def run(
        self, topic: str | None, scalars: list[np.generic], *inputs: ChunkArray
    ) -> tuple[ChunkArray, ...]:
        """Run the kernel."""
        where = memory(self.device)
        results = [where.empty(shape, dtype) for shape, dtype in self.results]
        if self.updates:
            where.copy(inputs[-1], results[0])
        arrays = [*results, *inputs]
        for extents, reaches in self.parts:
            arguments: dict[int, object] = dict(enumerate(scalars, len(reaches)))
            accesses = []
            for slot, (access, window, sources) in enumerate(reaches):
                if window is not None:
                    array = window.assemble(where, [arrays[at][key] for at, key in sources])
                    (buffer, start), (first, strides) = where.place(array), window.locate(array)
                    arguments[slot] = buffer, start + first
                    in_elements = _in_elements(strides, access, self.kernel.operands[slot].dtype)
                    access = access._replace(slot=slot, offset=0, strides=in_elements)
                accesses.append(access)
            step = merged_step(self.kernel, extents, tuple(accesses), len(scalars))
            send(topic, where.run(step, arguments), self.suspects)
        return tuple(map(where.give, results))


def _in_elements(strides: Strides, access: Access, dtype: DType) -> Strides:
    # A loop with one iteration may have lost its stride, but the kernel still moves along it.
    pairs = zip(strides, access.strides, strict=True)
    return tuple(stride // dtype.itemsize or int(bool(whole)) for stride, whole in pairs)


@lru_cache(maxsize=1024)
def merged_step(kernel: Kernel, extents: Shape, accesses: tuple[Access, ...], scalars: int) -> Step:
    """Return a step with as few loops as possible. Keeping it keeps its compiled code."""
    loops, lengths = [0], [extents[0]]
    for loop, extent in enumerate(extents[1:], 1):
        outer = loops[-1]
        if kernel.reduced[outer] == kernel.reduced[loop] and all(
            a.strides[outer] == a.strides[loop] * extent and not a.periods[outer] + a.periods[loop]
            for a in accesses
        ):
            loops.pop()
            extent *= lengths.pop()
        loops.append(loop)
        lengths.append(extent)

    def kept(values: tuple[_T, ...]) -> tuple[_T, ...]:
        return tuple(values[loop] for loop in loops)

    accesses = tuple(
        a._replace(strides=kept(a.strides), shifts=kept(a.shifts), periods=kept(a.periods))
        for a in accesses
    )
    operands = tuple(
        operand._replace(moves=kept(operand.moves), wraps=tuple(map(bool, access.periods)))
        for operand, access in zip(kernel.operands, accesses, strict=True)
    )
    kernel = kernel._replace(reduced=kept(kernel.reduced), operands=operands)
    slots = tuple(range(len(accesses), len(accesses) + scalars))
    written = {accesses[store.operand].slot: "" for store in kernel.stores}
    return Step(kernel, tuple(lengths), accesses, slots, written, ())


def _combine(ufunc: np.ufunc, *parts: ChunkArray) -> object:
    """Return the reduction of some partial results."""
    stacked = np.stack([on_host(part) for part in parts])
    with np.errstate(all="ignore"):
        return partials.combined(ufunc, stacked).astype(stacked.dtype)


def combined(ufunc: np.ufunc, parts: Sequence[Chunk], name: str = "combine") -> Chunk:
    """Return the chunk that reduces some partial results with a ufunc."""
    total = tree_reduce(name, partial(_combine, ufunc), parts)
    total.job.may_inline |= len(parts) > 1
    return total
