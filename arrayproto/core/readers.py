"""Before bytes are overwritten, the graphs that still load them are evaluated or given a copy."""

from itertools import takewhile

from arrayproto.common import compiled
from arrayproto.common.errors import is_from_the_library
from arrayproto.common.hooks import Cause
from arrayproto.core import evaluation, pending
from arrayproto.core.batches import QUEUE, Batch, Overwritten, first_waiting, may_meet, span_of
from arrayproto.jit.ir import nodes
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.ir.nodes import Node, walk
from arrayproto.runtime.base import Backend

_MOST_READERS = 16  # more than these are given a copy, rather than evaluated


@compiled.hook("is_stale")
def _is_stale(load: Node, overwritten: tuple[Overwritten, ...]) -> bool:
    """Tell whether a load is of some bytes as they were before they are overwritten."""
    buffer, offset = load.place
    span = span_of(load, offset)
    return any(
        target is buffer and number > load.version and may_meet(span, written)
        for number, target, written in overwritten
    )


def _waiting_values() -> set[Node]:
    """Return the values of waiting writes. They are to become loads, so their users are safe."""
    return {write.value for batch in QUEUE for write in batch.writes}


def tainted_under(roots: list[Node], overwritten: tuple[Overwritten, ...]) -> set[Node]:
    """Return the stale loads under some roots, and all that is computed from them."""
    if not roots:
        return set()
    safe, tainted, spreading = _waiting_values(), set[Node](), set[Node]()
    for node in walk(roots, safe.difference(roots)):
        if _is_stale(node, overwritten) if node.is_data else not spreading.isdisjoint(node.args):
            tainted.add(node)
            if node not in safe:
                spreading.add(node)
    return tainted


def _readers(
    overwritten: tuple[Overwritten, ...], batch: Batch | None
) -> tuple[list[Node], set[Node]]:
    """Return the values outside a batch that have stale loads, and what `tainted_under` does."""
    waiting = (write.value for other in QUEUE if other is not batch for write in other.writes)
    roots = [*pending.values(), *(value for value in waiting if value.buffer is None)]
    tainted = tainted_under(roots, overwritten)
    return [root for root in roots if root in tainted], tainted


def release(backend: Backend, overwritten: tuple[Overwritten, ...], batch: Batch | None) -> None:
    """Leave no stale load of some bytes, except in the batch that is about to write them.

    With no batch, the caller must try again if it then finds that a write to the buffer waits.
    """
    buffers = {buffer for _, buffer, _ in overwritten}
    evaluation.note_overwrite(buffers)
    readers, tainted = _readers(overwritten, batch)
    if not readers:
        return
    work = max(sum(reader.nbytes for reader in readers), *(node.size for node in tainted))
    is_cheap = work <= sum(buffer.nbytes for buffer in buffers) and len(readers) <= _MOST_READERS
    del tainted
    if is_cheap and all(reader.after < first_waiting() for reader in readers):
        try:
            evaluation.realize(backend, readers, Cause.WRITE_AFTER_READ)
        except Exception as error:  # a reader that fails is left to fail when it is asked for
            if not is_from_the_library(error):
                raise
        # Other threads may have added readers meanwhile, and writes, which a copy would lack.
        earlier = takewhile(lambda other: other is not batch, QUEUE.copy())
        if any(not buffers.isdisjoint(other.targets) for other in earlier):
            return
        readers, _ = _readers(overwritten, batch)
    _move_to_copies(backend, readers, overwritten)


def _move_to_copies(
    backend: Backend, readers: list[Node], overwritten: tuple[Overwritten, ...]
) -> None:
    copies: dict[Buffer, Node] = {}
    moved: dict[Node, Node] = {}
    for node in walk(readers, _waiting_values().difference(readers)):
        for load in () if node.is_data else node.args:
            if load not in moved and load.is_data and _is_stale(load, overwritten):
                buffer, offset = load.place
                if buffer not in copies:
                    copies[buffer] = nodes.source(backend.duplicate(buffer))
                    nodes.METER.count_data(buffer.nbytes / backend.retained_bytes)
                moved[load] = nodes.view(
                    copies[buffer], load.shape, load.strides, offset, load.dtype
                )
        if not node.is_data:
            node.args = tuple([moved.get(arg, arg) for arg in node.args])
