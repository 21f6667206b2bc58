"""The queue of writes that wait, so that they can fuse and their temporaries can die.

Writes are numbered in the program's order, and each gives its buffer a new version. A load names
the version that it saw. Consecutive writes that one kernel can do form a batch.

A signal handler can raise, or use arrays, between any two calls. So each change to the queue is
one assignment.
"""

import math
import threading
import weakref
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from arrayproto.common import compiled, limits
from arrayproto.jit.ir import layout, nodes
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.ir.nodes import Node
from arrayproto.runtime.base import Backend, Overwrite

# The first byte of a view in its buffer, and the one after its last. Then come the bytes by whose
# multiples its elements lie apart, which is 0 if there is only one, and the bytes of an element.
Span = tuple[int, int, int, int]

# Some bytes that are about to change: the number of the write, a buffer, and a span.
Overwritten = tuple[float, Buffer, Span]

_numbers = count(1)


class _Writer:
    """Stands for a thread, for as long as that lives. A `Thread` cannot tell that of all."""


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.writer = _Writer()


_this_thread = _PerThread()


@compiled.hook("span")
def span_of(view: Node, offset: int) -> Span:
    """Return the bytes that a node's layout reaches from an offset."""
    low, high = layout.reach(view.shape, view.strides)
    size, steps = view.dtype.itemsize, zip(view.shape, view.strides, strict=True)
    period = math.gcd(*(stride for extent, stride in steps if extent > 1))
    return offset + low * size, offset + (high + 1) * size, period * size, size


def whole_of(buffer: Buffer) -> Overwritten:
    """Return all of a buffer's bytes, as overwritten after every write that is in the queue."""
    return math.inf, buffer, (0, buffer.nbytes, 1, 1)


def may_meet(first: Span, second: Span) -> bool:
    """Tell whether two spans may share a byte. The channels of an image interleave, and do not."""
    (low, high, period, size), (other_low, other_high, other_period, other_size) = first, second
    if low >= other_high or other_low >= high:
        return False
    period = math.gcd(period, other_period)
    return not (period and size <= (other_low - low) % period <= period - other_size)


class Write(NamedTuple):
    """One statement's store. ``common/native/versions.c`` reads it by position.

    Attributes
    ----------
    number : int
        The version that it gives its buffer.
    store : Node
        The `STORE` node, which has the target's layout.
    value : Node
        What it stores. While its batch is open, a load of the very same elements is this node.
    source : Node
        The node through which the target's buffer is read.
    owner : weakref
        The target's storage.
    """

    number: int
    buffer: Buffer
    span: Span
    store: Node
    value: Node
    offset: int
    source: Node
    owner: weakref.ref[object]

    def has_place_of(self, view: Node, offset: int) -> bool:
        """Tell whether a view from a byte offset of the same buffer has just the same elements."""
        store = self.store
        same_layout = store.shape == view.shape and store.strides == view.strides
        return same_layout and self.offset == offset and store.dtype == view.dtype

    def overlaps(self, buffer: Buffer, span: Span) -> bool:
        """Tell whether some bytes of a buffer may be among those written."""
        return buffer is self.buffer and may_meet(span, self.span)


class Batch(Overwrite):
    """Writes that one kernel does together. All their loads see memory as it was before the first.

    Attributes
    ----------
    writes : tuple of Write
        Those that no later one has replaced. Their targets have one shape, and do not overlap.
    first : int
        The number of the first that joined.
    depth : int
        The depths of all their graphs, added up.
    is_open : bool
        Whether more may join. That ends once something needs the results from memory.
    writer : weak reference
        The thread that made the writes.
    has_failed, is_reported : bool
        Whether committing it has raised an error, and whether the program has been given that.
    """

    writes: tuple[Write, ...]
    has_failed = is_reported = False

    def __init__(self, backend: Backend, write: Write, is_open: bool) -> None:
        super().__init__()
        self.backend, self.writes, self.is_open = backend, (write,), is_open
        self.first, self.depth = write.number, write.store.depth
        self.writer = weakref.ref(_this_thread.writer)

    @property
    def targets(self) -> set[Buffer]:
        """The buffers that it writes."""
        return {write.buffer for write in self.writes}

    @property
    def overwritten(self) -> tuple[Overwritten, ...]:
        """The bytes that it writes."""
        return tuple([write[:3] for write in self.writes])

    @property
    def is_anothers(self) -> bool:
        """Whether another thread has made it, and can be left to commit it."""
        return self.writer() not in (_this_thread.writer, None)

    def join(self, backend: Backend, write: Write) -> bool:
        """Take in a write if it can run in the same kernel, and drop any that it replaces."""
        store, depth = write.store, self.depth + write.store.depth
        if not self.is_open or backend is not self.backend or store.after >= self.first:
            return False
        if self.writer() is not _this_thread.writer:
            return False
        if store.shape != self.writes[0].store.shape or depth > limits.MAX_DEPTH:
            return False
        kept = []
        for earlier in self.writes:
            if not earlier.overlaps(write.buffer, write.span):
                kept.append(earlier)
            elif not earlier.has_place_of(store, write.offset):
                return False
        # A signal handler may have closed the batch.
        if len(kept) >= backend.fusion.max_writes or not self.is_open:
            return False
        self.writes, self.depth = (*kept, write), depth
        return True

    def split(self) -> None:
        """Give each write a batch of its own in the queue."""
        singles = [Batch(self.backend, write, is_open=False) for write in self.writes]
        singles[0].first = self.first
        for single in singles:
            single.writer = self.writer
        QUEUE[:] = [part for batch in QUEUE for part in (singles if batch is self else [batch])]
        self.is_withdrawn = True

    def leave_queue(self) -> None:
        """Stop waiting, once the writes are done or given up. Their values become loads."""
        for number, _, _, store, value, offset, source, _ in self.writes:
            load = nodes.view(source, store.shape, store.strides, offset, store.dtype)
            load.version = number
            # Once the batch has left the queue, later writes may have been committed.
            if value.buffer is None and self in QUEUE:
                value.args, value.warns, value.computed = (load,), 0, False
        self.is_withdrawn = True
        with suppress(ValueError):
            QUEUE.remove(self)


QUEUE: list[Batch] = []  # the oldest first


def first_waiting() -> float:
    """Return the least version that some buffer may not have reached."""
    return QUEUE[0].first if QUEUE else math.inf


def versioned(load: Node) -> Node:
    """Return a new view of a buffer with its version, or else the value that a write has for it."""
    buffer, offset = load.place
    span = span_of(load, offset)
    for batch in QUEUE[::-1]:
        for write in reversed(batch.writes):
            if write.overlaps(buffer, span):
                if batch.is_open and write.has_place_of(load, offset):
                    return write.value
                batch.is_open = False
                load.version = load.after = write.number
                return load
    return load


@compiled.shielded
def _drop_if_unseen(_: object, queue: list[Batch] = QUEUE) -> None:
    """Drop the open batch once its targets have died. Nothing has loaded what it would write."""
    for batch in queue[-1:]:
        writes = batch.writes
        is_unseen = all(write.owner() is None for write in writes)
        if is_unseen and batch.is_open and batch.writes is writes:
            batch.is_open = False
            queue.remove(batch)


def enqueue(
    storage: object, backend: Backend, source: Node, offset: int, store: Node, is_alone: bool
) -> Batch:
    """Have a `STORE` node wait, and return its batch. With `is_alone`, that has no other."""
    value, number = store.args[0], next(_numbers)
    owner = weakref.ref(storage, _drop_if_unseen)
    span = span_of(store, offset)
    write = Write(number, source.place[0], span, store, value, offset, source, owner)
    value.count_as_load(number)
    for last in QUEUE[-1:]:
        if not is_alone and last.join(backend, write):
            return last
        last.is_open = False
    QUEUE.append(batch := Batch(backend, write, is_open=not is_alone))
    return batch


compiled.link(queue=QUEUE, batch_type=Batch)
