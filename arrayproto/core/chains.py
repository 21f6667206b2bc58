"""Consecutive writes to the same elements, which a backend may run tile by tile."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from itertools import repeat, takewhile

from arrayproto.common.errors import UnsupportedError
from arrayproto.common.hooks import LISTENERS, Cause
from arrayproto.common.locking import Claim, wait_for
from arrayproto.core import evaluation, pending
from arrayproto.core.batches import QUEUE, Batch
from arrayproto.core.executables import PROGRESS
from arrayproto.core.tracing import chain_span
from arrayproto.jit.ir import signals
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.ir.nodes import Node, buffers_under, walk
from arrayproto.jit.kernel import Step
from arrayproto.runtime.base import Arguments, Overwrite


def continues(first: Batch, later: Batch) -> bool:
    """Tell whether two batches could be in one chain."""
    write, other = first.writes[0], later.writes[0]
    if other.buffer is not write.buffer or not first.backend.runs_chains_in(write.buffer):
        return False
    are_single = len(first.writes) == len(later.writes) == 1 and later.backend is first.backend
    is_fresh = not (first.is_applied or first.has_failed)
    return are_single and is_fresh and write.has_place_of(other.store, other.offset)


def _oldest_load(roots: Iterable[Node], buffer: Buffer, values: set[Node]) -> float:
    """Return the least version of a buffer that some graphs load, or have as one of its values."""
    args = {arg for node in walk(roots) if node.args and not node.is_data for arg in node.args}
    loads = [arg for arg in args if (arg.place[0] is buffer if arg.is_data else arg in values)]
    return min([load.version for load in loads], default=math.inf)


def _starting_at(first: Batch) -> list[Batch]:
    """Return an even number of batches from one on, whose results only the next one reads."""
    earlier = list(takewhile(lambda batch: batch is not first, queue := QUEUE.copy()))
    del queue[: len(earlier)]
    length = len(list(takewhile(lambda batch: continues(queue[0], batch), queue)))
    if length < 2:
        return []
    buffer = queue[0].writes[0].buffer
    values = {write.value for batch in QUEUE for write in batch.writes if write.buffer is buffer}
    last = _oldest_load(pending.values(), buffer, values)  # no later write may be in the chain
    for position, batch in enumerate(queue[1:], 1):
        version = _oldest_load([write.store for write in batch.writes], buffer, values)
        if position >= length or version < queue[position - 1].writes[0].number:
            last = min(last, version)
    chain = [batch for batch in queue[:length] if batch.writes[0].number <= last]
    # An earlier batch has been passed over, so it must be independent of the chain.
    for batch in earlier:
        used = buffers_under([link.writes[0].store for link in chain]) | {buffer}
        if batch.targets & used or buffer in buffers_under([w.store for w in batch.writes]):
            return []
    return chain[: len(chain) // 2 * 2]


class _Chain(Overwrite):
    """The overwrite that stands for several batches. Any one of them can then finish it."""

    def __init__(self, batches: Sequence[Batch]) -> None:
        super().__init__(batches[0].places)
        self._batches = batches

    def apply(self, action: Callable[[], object]) -> None:
        lists = [batch.actions for batch in self._batches]
        # This loop runs in C, so a signal cannot leave only some batches with the action.
        list(map(list.append, lists, repeat(action)))
        if lists[0][0] is not action:  # a signal handler has committed the first meanwhile
            for actions in lists:
                actions.remove(action)
            return
        self._batches[0].finish()


def run_if_any(first: Batch, cause: Cause) -> None:
    """Run the batches from one on together if they are a chain. They stay in the queue, applied."""
    changes = PROGRESS.changes
    batches = _starting_at(first)
    if not batches or evaluation.SELECTIONS:
        return
    chain: list[tuple[Step, Arguments]] = []
    devices = set()
    try:
        while len(chain) < len(batches):
            batch = batches[len(chain)]
            batch.is_open, (write,) = False, batch.writes
            batch.places = [(write.buffer, write.offset)]
            runner, (steps, *_), _, arguments = evaluation.prepare(
                batch.backend, [write.store], batch
            )
            devices.add(runner.kernel_device)
            if len(steps) > 1 or len(devices) > 1:
                return
            if not chain:
                del batches[runner.longest_chain(steps[0], arguments) // 2 * 2 :]
            if not batches:
                return
            chain.append((steps[0], arguments))
    except evaluation.MISMATCHES:
        if PROGRESS.changes == changes:
            raise
    claim = Claim([arguments for _, arguments in chain], batches[0].targets)
    if PROGRESS.changes != changes or wait_for(claim.results, claim.buffers):
        return
    evaluation.note_overwrite(batches[0].targets)
    try:
        steps_of, stores = [s for s, _ in chain], [batch.writes[0].store for batch in batches]
        with chain_span(runner, steps_of, stores, cause) if LISTENERS else nullcontext():
            status = claim.hold_during(runner.run_chain, chain, _Chain(batches))
    except (UnsupportedError, MemoryError):
        return
    if status:
        signals.report(status, [suspect for step, _ in chain for suspect in step.suspects])
