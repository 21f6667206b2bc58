"""Recipes: all the launches of a plan, in a form that the compiled core starts without Python.

One is written by binding the plan's steps as usual, but to stand-ins for their buffers and scalars.
``common/native/gpu/recipes.c`` reads the tuples here by position.
"""

import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from arrayproto.common import limits
from arrayproto.jit.kernel import Step
from arrayproto.jit.render.gpu.language import WORD_BYTES
from arrayproto.runtime.gpu import launch
from arrayproto.runtime.gpu.gpu import Gpu, Launched

_NO_NODE = -1
_FEWEST_IN_A_GRAPH = 3  # Fewer kernels start sooner one by one.
_RUNS_BEFORE_A_GRAPH = 4
_MOST_GRAPHS = 8  # for one recipe, since its buffers may take turns


class Leaf(NamedTuple):
    """Stands for a scalar or for the place of a load. `start` is only its misalignment."""

    source: int
    start: int = 0


class _Result:
    """Stands for a new buffer, and adds itself to a list of them."""

    start = 0

    def __init__(self, results: list["_Result"], nbytes: int, receiver: int = _NO_NODE) -> None:
        self.source, self.nbytes, self.receiver = ~len(results), nbytes, receiver
        self._results = results
        results.append(self)

    def sibling(self, nbytes: int) -> "_Result":
        return _Result(self._results, nbytes)


class _Call(NamedTuple):
    """A launch. Its patches pair a byte of its argument with the `source` of what goes there."""

    kernel: object
    handle: int
    grid_x: int
    grid_y: int
    block: int
    first_byte: int
    nbytes: int
    patches: bytes


class Recipe(NamedTuple):
    """A plan's launches, for one outline and one alignment of its loads.

    Attributes
    ----------
    arguments : bytes
        Those of all the calls, without their addresses and scalars.
    sizes, receivers : tuple of int
        For each new buffer, its bytes, and the position in the graph of the node that gets it.
    computed : tuple of int
        The positions of all that the plan computes.
    replays : dict or None
        By the whole arguments of a run, how often they have been seen, or a graph that has them.
    is_large : bool
        Whether a result is large enough for its download to overlap other kernels.
    """

    arguments: bytes
    calls: tuple[_Call, ...]
    sizes: tuple[int, ...]
    receivers: tuple[int, ...]
    computed: tuple[int, ...]
    replays: dict[bytes, Any] | None
    is_large: bool

    def count_run(self, gpu: Gpu, arguments: bytes) -> None:
        """Note a run, and make a graph for arguments that keep coming back."""
        if (replays := self.replays) is None:
            return
        runs = replays.pop(arguments, 0)
        replays[arguments] = runs + 1 if isinstance(runs, int) else runs
        if runs == _RUNS_BEFORE_A_GRAPH and (graph := gpu.graph_of([*self._launched(arguments)])):
            replays[arguments] = graph
        if len(replays) > _MOST_GRAPHS:
            del replays[next(iter(replays))]

    def _launched(self, arguments: bytes) -> Iterator[Launched]:
        for _, handle, x, y, block, first, nbytes, _ in self.calls:
            yield Launched(handle, (x, y), block, arguments[first : first + nbytes])


def _patches(bound: launch.Bound) -> bytes:
    starts = accumulate(bound.launch.scalar_bytes, initial=WORD_BYTES * len(bound.places))
    words = [
        *((WORD_BYTES * n, buffer) for n, (buffer, _) in enumerate(bound.places)),
        *zip(starts, bound.scalars, strict=False),
    ]
    open_words = ((at, x) for at, x in words if isinstance(x, Leaf | _Result))
    return b"".join(struct.pack("2q", at, stand_in.source) for at, stand_in in open_words)


def write(
    gpu: Gpu,
    steps: Sequence[Step],
    leaves: Mapping[int, object],
    results: Mapping[int, tuple[int, int]],
    computed: Sequence[int],
) -> Recipe:
    """Compile the kernels of some steps together, and return their recipe.

    By slot, `leaves` has the steps' arguments with a `Leaf` for each buffer and scalar, and
    `results` has the bytes and the position of what they store.
    """
    new: list[_Result] = []
    operands = {**leaves, **{slot: (_Result(new, *each), 0) for slot, each in results.items()}}
    launches = [bound for step in steps for bound in launch.bind(step, operands, gpu, merges=False)]
    gpu.kernels([bound.launch.source for bound in launches])
    arguments, calls = b"", []
    for bound in launches:
        scalars = [b"" if isinstance(x, Leaf) else x.tobytes() for x in bound.scalars]
        argument = bound.launch.argument([offset for _, offset in bound.places], scalars)
        kernel, grid, block = bound.launch.kernel, bound.launch.grid, bound.launch.block
        shape, where = (grid[0], math.prod(grid[1:]), block), (len(arguments), len(argument))
        calls.append(_Call(kernel, gpu.handle_of(kernel), *shape, *where, _patches(bound)))
        arguments += argument
    sizes = tuple(result.nbytes for result in new)
    return Recipe(
        arguments,
        tuple(calls),
        sizes,
        tuple(result.receiver for result in new),
        tuple(computed),
        {} if gpu.driver and len(calls) >= _FEWEST_IN_A_GRAPH else None,
        max(sizes) > limits.TRANSFER_BYTES,
    )
