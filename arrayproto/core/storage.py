"""What an array and all its views hold now.

A storage starts as a pending node or a buffer. Once it has a buffer it keeps that one, and writes
go into it.
"""

import math
import weakref
from collections.abc import Callable, Iterable
from enum import Enum, auto
from functools import partial
from typing import Any, Protocol

from numpy.typing import NDArray

from arrayproto.common import compiled, limits
from arrayproto.common.errors import is_from_the_library
from arrayproto.common.hooks import Cause
from arrayproto.common.locking import LOCK, exclusively, wait_for
from arrayproto.core import batches, evaluation, pending, planning, readers, writes
from arrayproto.jit.ir import nodes
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.ir.layout import Shape, Strides
from arrayproto.jit.ir.nodes import Node, walk
from arrayproto.jit.ir.ops import DType
from arrayproto.runtime.base import Backend

_SIBLING_CANDIDATES = 16


class State(Enum):
    """Where a storage's contents are. Only `PENDING` is never entered again."""

    # `value` is the recipe. There is no `buffer` and no `origin`.
    PENDING = auto()
    # Writes to `buffer` are in the queue. There is no `origin` until it is next materialised.
    WRITE_WAITING = auto()
    # `buffer` is up to date in main memory. A view whose base is `origin` can be read as it is.
    ON_HOST = auto()
    # `buffer` is up to date only outside main memory. `origin` is `NOT_ON_HOST`, no view's base.
    ON_DEVICE = auto()


class Watcher(Protocol):
    """Something that needs a storage's present contents."""

    def detach(self) -> None:
        """Take a copy, because they are about to be overwritten."""


@compiled.observed
@compiled.mirrored
class Storage:
    """The contents of an array and its views. `State` says which attributes hold when.

    Attributes
    ----------
    value : Node or None
        The contents, while they are pending.
    buffer : Buffer
        The contents, once they exist. Until then, reading the attribute is an error.
    cause : Cause or None
        Why the contents were last asked for while they were not up to date.
    version : int
        No write with a higher number has been queued for the buffer.
    origin : ndarray or None
        The buffer's memory, while it is up to date.
    source : weak reference or None
        The node through which pending results read the buffer, for as long as any does.
    write_count : int
        How often the buffer has been opened to a write.
    watchers : set or None
        Weak references to those to tell before the next write.
    """

    __slots__ = (
        *("__weakref__", "_self", "backend", "buffer", "cause", "origin"),
        *("source", "value", "version", "watchers", "write_count"),
    )

    def __init__(self, backend: Backend, contents: Node | Buffer) -> None:
        self.backend = backend
        self.value: Node | None = None
        self.origin: NDArray[Any] | None = None
        self.source: weakref.ref[Node] | None = None
        self.watchers: set[weakref.ref[Watcher]] | None = None
        self.cause: Cause | None = None
        self.version: float = 0
        self.write_count = 0
        self._self: pending.Reference
        self.buffer: Buffer
        if isinstance(contents, Node):
            self.value = contents
            self._self = contents.owner = pending.remember(self)
        else:
            self._self = weakref.ref(self)
            self.buffer, self.origin = contents, contents.memory

    @property
    def is_pending(self) -> bool:
        """Whether the contents are still a recipe."""
        value = self.value
        if value is not None and value.buffer is not None:
            with LOCK:
                if self.value is value:
                    self.buffer, self.source = value.buffer, weakref.ref(value)
                    self.origin, self.value = value.buffer.memory, None
                    pending.forget(self._self)
                    self._count_as_opened()
        return self.value is not None

    @property
    def state(self) -> State:
        """Where the contents are."""
        if self.is_pending:
            return State.PENDING
        if any(self.buffer in batch.targets for batch in batches.QUEUE):
            return State.WRITE_WAITING
        return State.ON_DEVICE if self.buffer.is_on_device else State.ON_HOST

    @property
    def is_shared(self) -> bool:
        """Whether code outside the library can reach the contents."""
        return self.value is None and self.buffer.is_shared

    def is_on_device(self, cause: Cause = Cause.READ) -> bool:
        """Tell whether the contents are outside main memory. Auto-placed ones are materialised."""
        if not self.backend.is_auto_placed:
            return self.backend.is_remote
        return self.materialise(cause).is_on_device

    def watch(self, watcher: Watcher) -> None:
        """Have a watcher told before the next write, for as long as it lives."""
        if self.watchers is None:
            self.watchers = set()
        self.watchers.add(weakref.ref(watcher, self.watchers.discard))

    def notify_watchers(self) -> None:
        """Say that a write is coming."""
        if self.watchers is not None:
            with LOCK:
                watchers, self.watchers = self.watchers, None
                while watchers:
                    if (watcher := watchers.pop()()) is not None:
                        watcher.detach()

    def replace(self, value: Node, at_once: Cause | None) -> bool:
        """Overwrite all of the pending contents. With a cause in `at_once`, compute them too.

        Tell whether they were still pending, which a signal handler may have changed.
        """
        if (previous := self.value) is None:
            return False
        self.value, value.owner, previous.owner = value, self._self, None
        if at_once:
            # Commits keep the old value right only while a storage holds it.
            backup = Storage(self.backend, previous)
            try:
                self.materialise(at_once)
            except BaseException:
                # The new value may read foreign memory, so it cannot stay pending.
                if self.is_pending:
                    self.value, previous.owner = previous, self._self
                    backup.value = None
                raise
        return True

    def view(self, shape: Shape, strides: Strides, offset: int, dtype: DType) -> Node:
        """Return some of the current contents, from a byte offset, for a new result to read."""
        view = nodes.view(self.node(), shape, strides, offset, dtype)
        return batches.versioned(view) if self.origin is None and self.value is None else view

    def node(self) -> Node:
        """Return the pending value, or else the buffer's source."""
        if self.value is not None and self.is_pending:
            return self.value
        source = None if self.source is None else self.source()
        if source is None:
            source = nodes.source(self.buffer)
            source.owner, self.source = self._self, weakref.ref(source)
            self._count_as_opened()
        return source

    def _count_as_opened(self) -> None:
        nodes.METER.count_data(self.buffer.nbytes / self.backend.retained_bytes)

    def materialise(self, cause: Cause = Cause.READ) -> Buffer:
        """Return the buffer, after bringing it into being and up to date."""
        if self.origin is None:
            materialise_together([self], cause)
        return self.buffer

    def move_to_host(self, cause: Cause, to_write: bool = False) -> None:
        """Have auto-placed contents be in main memory, and with `to_write`, nowhere else."""
        with LOCK:
            self.materialise(cause).move_to_host(to_write)
            self.origin = self.buffer.memory

    def prepare_for_writing(self, cause: Cause = Cause.READ) -> None:
        """Make the buffer ready for a write from outside the kernels."""
        with LOCK:
            self.detach_readers(cause)
            if self.backend.is_auto_placed:
                self.move_to_host(cause, to_write=True)

    def detach_readers(self, cause: Cause = Cause.READ) -> None:
        """Materialise, and leave no pending result that reads the buffer."""
        self.notify_watchers()
        with LOCK:
            if not self._try_to_detach(cause):
                exclusively(self._try_to_detach, cause)
            self.write_count += 1

    def _try_to_detach(self, cause: Cause) -> bool:
        """Tell whether no other thread has come to use the buffer by the end."""
        buffer = self.materialise(cause)
        if self.source and self.source():
            writes.commit(math.inf, lambda: {buffer}, Cause.WRITE_AFTER_WRITE)
            readers.release(self.backend, (batches.whole_of(buffer),), None)
        return not wait_for([buffer]) and self.origin is not None

    @compiled.hook("store")
    def store(self, store: Node, offset: int, at_once: Cause | None) -> None:
        """Queue a `STORE` node at a byte offset. With a cause in `at_once`, do not let it wait."""
        self.write_count += 1
        # The version is infinite until the write has its number.
        self.origin, self.version = None, math.inf
        batch = batches.enqueue(self, self.backend, self.node(), offset, store, at_once is not None)
        self.origin, self.version = None, batch.writes[-1].number
        if at_once:
            writes.commit_now(batch, at_once)
        elif len(batch.writes) == 1:
            writes.commit_early()


class _Audit:
    """Keeps pending results from holding on to inputs that the program has let go of."""

    def __init__(self) -> None:
        self._pending_before: set[pending.Reference] = set()

    def run(self) -> None:
        """Evaluate results that are smaller than their dead inputs, if those have added up."""
        # The newer ones are likely to be parts of an expression that is still being written.
        now, queue = set(pending.STORAGES.copy()), batches.QUEUE.copy()
        lingering = [reference() for reference in self._pending_before & now]
        nodes.METER.opened, self._pending_before = 0.0, now
        if not lingering and not queue:
            return
        waiting = [write for batch in queue for write in batch.writes]
        held = walk(node for write in waiting for node in (write.store, write.source))
        if queue and evaluation.orphaned_bytes(held) > queue[0].backend.retained_bytes:
            writes.commit(math.inf, set, Cause.PENDING_CAP)
        values = {s: s.value for s in lingering if s and s.is_pending and s.value is not None}
        allowed = min((storage.backend.retained_bytes for storage in values), default=0)
        if evaluation.orphaned_bytes(walk(values.values())) > allowed:
            for storage, value in values.items():
                if evaluation.orphaned_bytes(walk([value])) > value.nbytes:
                    _materialise_early(storage)


_audit = _Audit()

# Trying these again would only slow down other work, for as long as they live.
_failed_early = weakref.WeakSet[pending.Holder]()


def _materialise_early(storage: pending.Holder) -> None:
    """Evaluate what nobody has asked for yet. If that fails, the error waits for whoever does."""
    if storage in _failed_early:
        return
    try:
        storage.materialise(Cause.PENDING_CAP)
    except Exception as error:
        if not storage.is_pending or not is_from_the_library(error):
            raise
        _failed_early.add(storage)


def limit_pending() -> None:
    """Evaluate old pending results if there are too many, or they keep too much memory alive."""
    if nodes.METER.opened > 1:
        _audit.run()
    storages = pending.STORAGES
    if len(storages) >= limits.MAX_PENDING:
        reference = next(iter(storages.copy()))
        # The oldest moves to the back, so that one which fails does not hold up the others.
        storages[reference] = storages.pop(reference, None)
        storage = reference()
        if storage is not None and storage.is_pending:
            _materialise_early(storage)
        if storage is None or not storage.is_pending:
            pending.forget(reference)


def with_siblings(roots: list[Node]) -> list[Node]:
    """Add the recent pending results that are best computed together with `roots`."""
    if len(pending.STORAGES) <= len(roots):
        return roots
    ready = [v for v in pending.values(_SIBLING_CANDIDATES) if v.version < batches.first_waiting()]
    return roots + planning.siblings(roots, ready)


@compiled.hook("materialise")
def materialise_together(storages: Iterable[Storage], cause: Cause = Cause.READ) -> None:
    """Materialise several storages, with as few passes over their inputs as possible."""
    with LOCK:
        asked = list(dict.fromkeys(storages))
        materialise: Callable[[list[Storage], Cause], None] = _materialise
        while waiting := [storage for storage in asked if storage.origin is None]:
            materialise(waiting, cause)
            # If another thread has written meanwhile, it could do so for ever unless it is stopped.
            materialise = partial(exclusively, _materialise)


def materialise_all(cause: Cause) -> None:
    """Commit every write, compute every pending result, and wait for their devices."""
    with LOCK:
        used = [(batch.backend, list(batch.targets)) for batch in batches.QUEUE]
        alive = (reference() for reference in pending.STORAGES.copy())
        storages = [storage for storage in alive if isinstance(storage, Storage)]
        materialise_together(storages, cause)
        if batches.QUEUE:
            writes.commit(math.inf, set, cause)
    for backend, buffers in (*used, *((s.backend, [s.buffer]) for s in storages)):
        backend.synchronize(buffers)


def _materialise(storages: list[Storage], cause: Cause) -> None:
    """Bring storages up to date, except for writes that come in the meantime."""
    for storage in storages:
        storage.cause = cause
    written = {storage: storage.version for storage in storages if storage.value is None}
    if batches.QUEUE and written:
        commit_for([s.value for s in storages if s.value is not None], list(written), cause)
    for storage, version in written.items():
        if storage.version == version:
            storage.origin = storage.buffer.memory
    while storages := [storage for storage in storages if storage.is_pending]:
        backend = storages[0].backend
        roots = [s.value for s in storages if s.backend is backend and s.value is not None]
        if batches.first_waiting() <= max([root.version for root in roots], default=0):
            commit_for(roots, [], cause)
        _realize_with_siblings(backend, roots, cause)


def latest_version(values: list[Node], written: list[Storage]) -> float:
    """Return the number of the latest write that some pending values or storages depend on."""
    return max([0, *(value.version for value in values), *(s.version for s in written)])


def commit_for(values: list[Node], written: list[Storage], cause: Cause) -> None:
    """Commit the writes that some pending values depend on, and those to some storages."""

    def wanted() -> set[Buffer]:
        return nodes.buffers_under(values) | {storage.buffer for storage in written}

    writes.commit(
        latest_version(values, written), wanted, cause if written else Cause.READ_AFTER_WRITE
    )


def _realize_with_siblings(backend: Backend, roots: list[Node], cause: Cause) -> None:
    together = with_siblings(roots)
    try:
        evaluation.realize(backend, together, cause)
    except Exception as error:
        unfinished = [root for root in roots if root.buffer is None]
        if len(together) == len(roots) or not unfinished or not is_from_the_library(error):
            raise
        evaluation.realize(backend, unfinished, cause)  # the fault may be a sibling's
