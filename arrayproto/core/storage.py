"""What an array and all its views hold now, and the order of reads and writes.

A storage starts as a pending node or a buffer. Once it has a buffer it keeps that one, and writes
go into it. Pending results that read the buffer are dealt with before each write.
"""

import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Enum, auto
from itertools import islice
from typing import Any, Protocol

from numpy.typing import NDArray

from arrayproto.common import limits
from arrayproto.common.errors import FallbackError, FallbackWarning
from arrayproto.common.hooks import Cause
from arrayproto.common.locking import LOCK
from arrayproto.core import evaluation
from arrayproto.jit.ir import nodes
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.ir.layout import Shape, Strides
from arrayproto.jit.ir.nodes import Node, walk
from arrayproto.jit.ir.ops import DType
from arrayproto.runtime import views
from arrayproto.runtime.base import Backend, Overwrite, Place

_SIBLING_CANDIDATES = 16
_PASSING_FAULTS = MemoryError, FallbackError, FallbackWarning

_Reference = weakref.ref["Storage"]
_pending: dict[_Reference, None] = {}  # storages that may lack a buffer, oldest first
_writing: list[_Reference] = []  # the one storage that may have a write waiting


class Write(Overwrite):
    """A value to store at a place. The node has the shape and strides of the target."""

    def __init__(self, value: Node, place: Place) -> None:
        super().__init__(place)
        self.value = value


class State(Enum):
    """Where a storage's contents are. Only `PENDING` is never entered again."""

    # `value` is the recipe. There is no `buffer`, no `write` and no `origin`.
    PENDING = auto()
    # `buffer` has the old contents, and `write` the change. There is no `origin`. At most one
    # storage in the process is in this state.
    WRITE_WAITING = auto()
    # `buffer` is up to date in main memory. A view whose base is `origin` can be read as it is.
    ON_HOST = auto()
    # `buffer` is up to date only outside main memory. `origin` is `NOT_ON_HOST`, no view's base.
    ON_DEVICE = auto()


class Watcher(Protocol):
    """Something that needs a storage's present contents."""

    def detach(self) -> None:
        """Take a copy, because they are about to be overwritten."""


class InternedLayout:
    """An array's shape, strides and dtype, as one object that is quick to look up."""

    __slots__ = ("as_tuple", "dtype", "in_bytes", "is_even", "shape", "strides")

    def __init__(self, shape: Shape, in_bytes: Strides, dtype: DType) -> None:
        strides = views.divided(in_bytes, dtype.itemsize or 1)
        self.shape, self.in_bytes, self.dtype = shape, in_bytes, dtype
        self.is_even, self.strides = strides is not None, strides or ()
        self.as_tuple = shape, self.strides, dtype


def _nothing() -> None:
    return None


class Storage:
    """The contents of an array and its views. `State` says which attributes hold when.

    The latest write in the process waits until something needs it, or until the next write. By
    then its temporary operands are gone, so they need not be stored before it overwrites their
    inputs.

    Attributes
    ----------
    value : Node or None
        The contents, while they are pending.
    buffer : Buffer
        The contents, once they exist. Until then, reading the attribute is an error.
    write : Write or None
        A write that has not reached the buffer yet.
    origin : ndarray or None
        The buffer's memory, while it is up to date.
    source : callable
        Returns the node through which pending results read the buffer, or None if none does.
    write_count : int
        How often the buffer has been opened to a write.
    watchers : WeakSet or None
        Those to tell before the next write.
    whole, layout
        The view that stands for all of the contents, if that is known, and its layout.
    """

    buffer: Buffer
    layout: InternedLayout

    # Defaults here, instead of slots that must be filled, make a pending result cheaper.
    value: Node | None = None
    write: Write | None = None
    origin: NDArray[Any] | None = None
    source: Callable[[], Node | None] = staticmethod(_nothing)
    write_count = 0
    watchers: weakref.WeakSet[Watcher] | None = None
    whole: NDArray[Any] | None = None

    def __init__(self, backend: Backend, contents: Node | Buffer) -> None:
        self.backend = backend
        if isinstance(contents, Node):
            self.value = contents
            self._self = contents.owner = reference = weakref.ref(self, _forget)
            _pending[reference] = None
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
                    _forget(self._self)
                    self._count_as_opened()
        return self.value is not None

    @property
    def state(self) -> State:
        """Where the contents are."""
        if self.is_pending:
            return State.PENDING
        if self.write is not None:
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
            self.watchers = weakref.WeakSet()
        self.watchers.add(watcher)

    def notify_watchers(self) -> None:
        """Say that a write is coming."""
        if self.watchers is not None:
            with LOCK:
                watchers, self.watchers = self.watchers, None
                for watcher in list(watchers or ()):
                    watcher.detach()

    def replace(self, value: Node) -> None:
        """Overwrite all of the contents while they are pending."""
        previous, value.owner = self.value, self._self
        self.value = value
        if previous is not None:
            previous.owner = None

    def node(self, layout: nodes.Layout | None = None) -> Node:
        """Return the current contents, for a new result to read. A new source takes `layout`."""
        if self.value is not None and self.is_pending:
            return self.value
        if self.write is not None:
            self.commit(Cause.READ_AFTER_WRITE)
        source: Node | None = self.source()
        if source is None:
            source = nodes.source(self.buffer, layout)
            source.owner, self.source = self._self, weakref.ref(source)
            self._count_as_opened()
        return source

    def _count_as_opened(self) -> None:
        share = self.buffer.nbytes / self.backend.retained_bytes
        _audit.due += share
        nodes.METER.reading += share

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
        self.detach_readers(cause)
        if self.backend.is_auto_placed:
            self.move_to_host(cause, to_write=True)

    def detach_readers(self, cause: Cause = Cause.READ) -> None:
        """Materialise, and leave no pending result that reads the buffer."""
        self.notify_watchers()
        self.materialise(cause)
        self.write_count += 1
        if self.source() is not None:
            with LOCK:
                commit_waiting_write()
                self._release_readers()

    def store(self, value: Node, offset: int, at_once: Cause | None, supersedes: bool) -> None:
        """Write from a byte offset, and with a cause in `at_once`, do not let the write wait.

        `supersedes` says that `value` includes the waiting write.
        """
        if not supersedes:
            self.materialise(at_once or Cause.PARTLY_WRITTEN)
            commit_waiting_write()
        write = Write(value, (self.buffer, offset))
        self.write_count += 1
        _writing[:] = [self._self]
        try:
            self.origin, self.write = None, write
            if at_once:
                self.commit(at_once)
        except BaseException:
            write.is_applied |= not supersedes  # it may read foreign memory, so it cannot wait
            raise

    def commit(self, cause: Cause) -> None:
        """Carry out the waiting write, if there is one."""
        write = self.write
        if write is None:
            return
        if not write.is_applied:
            self._release_readers()
            try:
                evaluation.realize(self.backend, [write.value], cause, write)
            except Exception as error:
                # The program can mend these. After any other, it would only fail again.
                write.is_applied |= not isinstance(error, _PASSING_FAULTS)
                raise
        self.origin, self.write = self.buffer.memory, None

    def _release_readers(self) -> None:
        """Evaluate the pending results that read the buffer, or copy it if that is less work."""
        source = self.source()
        if source is None:
            return
        values = _pending_values()
        if not values:
            return
        tainted = {source}
        for node in walk(values):
            if not tainted.isdisjoint(node.args):
                tainted.add(node)
        readers = [value for value in values if value in tainted]
        widest = max(node.size for node in tainted)
        work = max(sum(reader.nbytes for reader in readers), widest)
        del values, tainted
        if readers and work <= self.buffer.nbytes and len(readers) <= _SIBLING_CANDIDATES:
            # A reader that fails is left to fail when the program asks for it.
            with suppress(Exception):
                evaluation.realize(self.backend, readers, Cause.WRITE_AFTER_READ)
        if any(reader.buffer is None for reader in readers):
            source.buffer, source.owner = self.backend.duplicate(self.buffer), None
            self.source = _nothing


def _forget(reference: _Reference, pending: dict[_Reference, None] = _pending) -> None:
    pending.pop(reference, None)


def _pending_values(newest: int | None = None) -> list[Node]:
    storages = (reference() for reference in islice(reversed(_pending.copy()), newest))
    return [s.value for s in storages if s is not None and s.is_pending and s.value is not None]


def commit_waiting_write() -> None:
    """Carry out the one write in the process that may be waiting."""
    for reference in _writing:
        storage = reference()
        if storage is not None:
            storage.commit(Cause.WRITE_AFTER_WRITE)


class _Audit:
    """Keeps pending results from holding on to inputs that the program has let go of.

    Attributes
    ----------
    due : float
        The data that graphs have begun to read since the last audit, over what may be retained.
    """

    def __init__(self) -> None:
        self.due = 0.0
        self._pending_before: set[_Reference] = set()

    def run(self) -> None:
        """Evaluate results that are smaller than their dead inputs, if those have added up."""
        # The newer ones are likely to be parts of an expression that is still being written.
        lingering = [
            reference() for reference in self._pending_before.intersection(_pending.copy())
        ]
        self.due, self._pending_before = 0.0, set(_pending.copy())
        values = {s: s.value for s in lingering if s and s.is_pending and s.value is not None}
        allowed = min((storage.backend.retained_bytes for storage in values), default=0)
        if evaluation.orphaned_bytes(walk(values.values())) > allowed:
            for storage, value in values.items():
                if evaluation.orphaned_bytes(walk([value])) > value.nbytes:
                    _materialise_early(storage)


_audit = _Audit()


def _materialise_early(storage: Storage) -> None:
    """Evaluate what nobody has asked for yet. If that fails, the error waits for whoever does."""
    try:
        storage.materialise(Cause.PENDING_CAP)
    except Exception:
        if not storage.is_pending:
            raise


def limit_pending() -> None:
    """Evaluate old pending results if there are too many, or they keep too much memory alive."""
    if _audit.due > 1:
        _audit.run()
    if len(_pending) >= limits.MAX_PENDING:
        reference = next(iter(_pending.copy()))
        _pending[reference] = _pending.pop(reference, None)  # to the back, in case it fails
        storage = reference()
        if storage is not None and storage.is_pending:
            _materialise_early(storage)
        if storage is None or not storage.is_pending:
            _forget(reference)


def with_siblings(roots: list[Node]) -> list[Node]:
    """Add the recent pending results that are best computed together with `roots`."""
    if len(_pending) <= len(roots):
        return roots
    return roots + evaluation.siblings(roots, _pending_values(_SIBLING_CANDIDATES))


def materialise_together(storages: Iterable[Storage], cause: Cause = Cause.READ) -> None:
    """Materialise several storages, with as few passes over their inputs as possible."""
    with LOCK:
        waiting = [storage for storage in dict.fromkeys(storages) if storage.origin is None]
        for storage in waiting:
            storage.commit(cause)
        while waiting := [storage for storage in waiting if storage.is_pending]:
            backend = waiting[0].backend
            roots = [s.value for s in waiting if s.backend is backend and s.value is not None]
            _realize_with_siblings(backend, roots, cause)


def _realize_with_siblings(backend: Backend, roots: list[Node], cause: Cause) -> None:
    together = with_siblings(roots)
    try:
        evaluation.realize(backend, together, cause)
    except Exception:
        unfinished = [root for root in roots if root.buffer is None]
        if len(together) == len(roots) or not unfinished:
            raise
        evaluation.realize(backend, unfinished, cause)  # the fault may be a sibling's
