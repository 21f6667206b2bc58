"""Write each block from the task that has it, and through the client whatever a task cannot."""

import math
from collections import deque
from functools import partial
from typing import Any, Protocol

from numpy.typing import NDArray

from arrayproto.common import limits
from arrayproto.core.handle import Handle, view_of
from arrayproto.ops.dask.blocks import blocks_of, cluster_of, task
from arrayproto.runtime.dask.grid import Box, Edges, boxes, shape_of

_RELAYED_CHUNKS = 4  # how many of the largest chunks the client holds at once
_MOST_WRITES = 1024  # at once on a cluster, since each may leave a little to the client


class Writer(Protocol):
    """A draft, as tasks and the client write it."""

    def is_in_reach(self) -> bool:
        """Tell whether this process sees the client's draft, and may write to it."""

    def write(self, box: Box, block: NDArray[Any]) -> dict[int, bytes]:
        """Write a block, and return by offset any bytes that only the client may write."""

    def finish(self, rest: dict[int, bytes]) -> None:
        """On the client, write what `write` has left."""


def _attempt(writer: Writer, box: Box, relays: bool, block: NDArray[Any]) -> object:
    if writer.is_in_reach():
        return writer.write(box, block)
    return block.copy() if relays else None


def write_blocks(array: Handle, edges: tuple[Edges, ...], writer: Writer) -> None:
    """Write all of an array, cut at some edges.

    While tasks may hand their blocks to the client, only a few run at a time. Once a round has
    needed no such help many run together, and any that then cannot write is run again.
    """
    engine = cluster_of(array).engine
    blocks = zip(boxes(edges), blocks_of(array, edges).values(), strict=True)
    waiting = deque((box, block) for (_, box), block in blocks)
    largest = max(math.prod(shape_of(box)) for box, _ in waiting) * view_of(array).itemsize
    few = max(min(_RELAYED_CHUNKS * limits.LARGEST_CHUNK_BYTES // largest, _MOST_WRITES), 1)
    many = len(waiting) if engine.client is None else _MOST_WRITES
    relays = engine.client is not None

    def write_some(count: int) -> bool:
        batch = [waiting.popleft() for _ in range(min(count, len(waiting)))]
        tasks = [task("write", partial(_attempt, writer, box, relays), b) for box, b in batch]
        outcomes = engine.gather(tasks)
        for (box, block), outcome in zip(batch, outcomes, strict=True):
            if outcome is None:
                waiting.append((box, block))
            elif isinstance(outcome, dict):
                writer.finish(outcome)
            elif writer.is_in_reach():
                writer.finish(writer.write(box, outcome))
            else:
                raise OSError("the draft of this array was removed while it was being written")
        return not all(isinstance(outcome, dict) for outcome in outcomes)

    while waiting:
        relays = write_some(few if relays else many)
