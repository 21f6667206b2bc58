"""Evaluate pending nodes, whatever signal handlers and other threads do meanwhile."""

from collections.abc import Collection, Sequence
from threading import get_ident
from typing import Any
from weakref import WeakSet

from arrayproto.common import limits
from arrayproto.common.errors import UnsupportedError
from arrayproto.common.hooks import Cause
from arrayproto.common.locking import CLAIMS, Claim, wait_for
from arrayproto.core.executables import PROGRESS, Executable, executable_for, is_unchanged
from arrayproto.jit.capture import outline
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.ir.nodes import METER, Node, walk
from arrayproto.jit.ir.ops import SELECT
from arrayproto.runtime.base import Backend, Overwrite

# The `SELECT` nodes that may still be pending. Calling their `param` gives them their buffer.
SELECTIONS: WeakSet[Node] = WeakSet()


# What planning raises if a signal handler changes the graph under it.
MISMATCHES = AssertionError, LookupError, TypeError, ValueError


def note_overwrite(buffers: Collection[Buffer]) -> None:
    """Make an evaluation that a signal handler has interrupted start again, if it reads these."""
    PROGRESS.changes += 1
    for claim, thread in CLAIMS.copy().items():
        if thread == get_ident() and not claim.buffers.isdisjoint(buffers):
            claim.is_spoilt = True


def gather_selections(backend: Backend, roots: Sequence[Node]) -> list[Node]:
    """Give its buffer to each selection under some roots. Return the roots that still lack one."""
    for node in walk(roots):
        if node.op is SELECT:
            node.param(backend, node)
    return [root for root in roots if root.buffer is None]


def prepare(
    backend: Backend, roots: Sequence[Node], overwrite: Overwrite | None
) -> tuple[Backend, Executable, list[Node], dict[int, Any]]:
    """Return who runs an evaluation, its executable, its graph, and its arguments."""
    (key, graph), in_place = outline(roots), 0 if overwrite is None else len(roots)
    executable = executable_for(key, graph, roots, in_place, backend.fusion)
    runner = backend
    if backend.is_auto_placed and not backend.computes_on_host:
        targets = [] if overwrite is None else [buffer for buffer, _ in overwrite.places]
        runner = backend.choose_backend(executable.steps, executable.arguments(graph), targets)
        if runner.fusion is not backend.fusion:
            executable = executable_for(key, graph, roots, in_place, runner.fusion)
    if in_place > runner.fusion.max_writes:
        raise UnsupportedError(f"its kernels do {runner.fusion.max_writes} writes at most")
    return runner, executable, graph, executable.arguments(graph, overwrite)


def realize(
    backend: Backend,
    roots: Sequence[Node],
    cause: Cause = Cause.READ,
    overwrite: Overwrite | None = None,
) -> None:
    """Give each root its buffer, or with `overwrite`, carry out the `STORE` nodes that they are.

    The writes that they have to load from memory must have been committed. The caller holds the
    lock, which other threads may have had by the time that this returns.
    """
    if SELECTIONS:
        gather_selections(backend, roots)
    while not _attempt(backend, roots, cause, overwrite):
        pass


def _attempt(
    backend: Backend, roots: Sequence[Node], cause: Cause, overwrite: Overwrite | None
) -> bool:
    """Do as `realize` does, unless other code changes the graph or its inputs meanwhile."""
    changes = PROGRESS.changes = PROGRESS.changes + 1
    roots = [root for root in roots if root.buffer is None]
    if not roots or (overwrite is not None and (overwrite.is_applied or overwrite.is_withdrawn)):
        return True
    try:
        backend, executable, graph, arguments = prepare(backend, roots, overwrite)
    except MISMATCHES:
        if PROGRESS.changes == changes:
            raise
        return False
    claim = Claim([arguments], roots if overwrite is None else [b for b, _ in overwrite.places])
    if CLAIMS and wait_for(claim.results, [*graph, *claim.buffers]):
        return False
    return claim.hold_during(
        lambda: (
            is_unchanged(changes, roots, executable.key, graph)
            and executable.run(backend, graph, arguments, overwrite, cause, claim)
        )
    )


def orphaned_bytes(graph: list[Node]) -> int:
    """Return the bytes of the data in a graph that the program has no array for."""
    return sum(node.buffer.nbytes for node in graph if node.buffer is not None and not node.is_held)


def exceeds_caps(node: Node, backend: Backend) -> bool:
    """Tell whether the graph under a new node has passed one of its caps."""
    if node.depth > limits.MAX_DEPTH:
        return True
    if METER.reading - node.since <= 1:
        return False
    graph = walk([node])
    orphaned = orphaned_bytes(graph)
    # The meter also counts unrelated work, so correct this graph's readings from the real count.
    share = max(len(graph) / limits.MAX_NODES, orphaned / backend.retained_bytes)
    for part in graph:
        part.since = max(part.since, METER.reading - min(share, 0.5))
    return (
        len(graph) > limits.MAX_NODES
        or sum(leaf.buffer is not None for leaf in graph) > limits.MAX_OPERANDS
        or orphaned > max(backend.retained_bytes, 2 * node.nbytes)
    )
