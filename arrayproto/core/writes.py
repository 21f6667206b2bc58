"""Commit the writes that wait, so that none is lost, torn or repeated.

A commit that an exception has cut short is finished by the next one. A batch that fails stays in
the queue, where it holds up only the arrays that depend on it.
"""

from collections.abc import Callable, Sequence

from arrayproto.common import limits
from arrayproto.common.errors import (
    FallbackError,
    FallbackWarning,
    is_from_the_library,
    warn_user,
)
from arrayproto.common.hooks import Cause
from arrayproto.common.locking import wait_for
from arrayproto.core import chains, evaluation, pending, readers
from arrayproto.core.batches import QUEUE, Batch
from arrayproto.core.executables import PROGRESS
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.ir.nodes import Node, buffers_under


def commit(version: float, wanted: Callable[[], set[Buffer]], cause: Cause) -> None:
    """Carry out the writes up to a version.

    Those that fail, and those of other threads, are passed over unless `wanted` buffers need them.
    """
    while QUEUE and QUEUE[0].first <= version:
        batches = [batch for batch in QUEUE if batch.first <= version]
        if any(batch.has_failed for batch in batches):
            batches = _needed(batches, wanted())
        elif len(own := [batch for batch in batches if not batch.is_anothers]) < len(batches):
            batches = _needed(batches, wanted().union(*(batch.targets for batch in own)))
        if not batches:
            return
        batch = batches[0]
        try:
            _commit(batch, cause)
        except Exception as error:
            if not is_from_the_library(error) or batch.is_finished:
                raise
            if wait_for(batch.targets) or batch not in QUEUE:  # another thread has taken it on
                continue
            batch.has_failed = True
            if len(batch.writes) > 1 and not batch.is_applied:
                batch.split()  # Some of its writes may succeed alone.
            elif batch in _needed(batches, wanted()) and not _gives_up(batch, error):
                raise


def _needed(batches: Sequence[Batch], buffers: set[Buffer]) -> list[Batch]:
    """Return the batches that the contents of some buffers depend on."""
    needed: list[Batch] = []
    for batch in reversed(batches):
        if not buffers.isdisjoint(batch.targets):
            needed.insert(0, batch)
            buffers = buffers | batch.targets | buffers_under(w.store for w in batch.writes)
    return needed


def _gives_up(batch: Batch, error: Exception) -> bool:
    """Drop a batch whose error the program has had before. In NumPy its line would have failed."""
    if not batch.is_reported or isinstance(error, FallbackError | FallbackWarning):
        batch.is_reported = True
        return False
    batch.leave_queue()
    warn_user(f"a write has raised {error!r} again, and is dropped", RuntimeWarning)
    return True


def _commit(batch: Batch, cause: Cause) -> None:
    """Carry out a batch, or else wait for a thread that is in the way."""
    batch.is_open, targets = False, batch.targets
    if wait_for(targets):
        return
    try:
        if not batch.is_applied and batch.backend.runs_chains_in(batch.writes[0].buffer):
            chains.run_if_any(batch, cause)
        if not batch.is_applied and batch in QUEUE:
            readers.release(batch.backend, batch.overwritten, batch)
        if not batch.is_applied and batch in QUEUE:
            batch.places = [(write.buffer, write.offset) for write in batch.writes]
            evaluation.realize(batch.backend, [write.store for write in batch.writes], cause, batch)
        if batch.is_applied and not batch.is_finished and not wait_for(targets):
            batch.finish()
    finally:
        if batch.is_finished:
            PROGRESS.changes += 1
            batch.leave_queue()


def commit_now(batch: Batch, cause: Cause) -> None:
    """Commit a batch that cannot wait, since it reads foreign memory. If that fails, drop it."""
    try:
        commit(batch.first, lambda: batch.targets, cause)
    except BaseException:
        if not batch.is_applied:
            batch.leave_queue()
        raise


def commit_early() -> None:
    """Commit the closed batches that gain nothing from waiting, or have waited long enough."""
    while QUEUE[1:] and (own := [batch for batch in QUEUE if not batch.is_anothers])[1:]:
        oldest, newest = own[0], own[-1]
        is_overdue = len(own) > limits.MAX_WAITING_BATCHES
        if any(batch.has_failed for batch in QUEUE):
            if is_overdue:
                commit(newest.first, newest.targets.copy, Cause.WRITE_AFTER_WRITE)
            return
        if not is_overdue and not oldest.is_applied and _gains_from_waiting(oldest, own[1:]):
            return
        commit(oldest.first, set, Cause.WRITE_AFTER_WRITE)


def _held_readers(batch: Batch) -> set[Node]:
    """Return the program's pending results that read bytes as they were before a batch."""
    held = pending.values()
    return readers.tainted_under(held, batch.overwritten).intersection(held)


def _gains_from_waiting(oldest: Batch, later: list[Batch]) -> bool:
    # A result that reads versions two writes apart would need a copy of each that has waited.
    rewrites = [batch for batch in later if batch.targets & oldest.targets][-3:]
    if rewrites[2:] and any(x.version >= rewrites[1].first for x in _held_readers(rewrites[0])):
        return False
    # Any other that reads the old bytes is a named temporary, and is likely to be rebound soon.
    is_linked = len(later) < oldest.backend.waiting_steps and chains.continues(oldest, later[-1])
    return is_linked or bool(_held_readers(oldest))
