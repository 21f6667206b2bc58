"""Describe the kernels that pending work would run."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from arrayproto.backends.api import storages_in
from arrayproto.common.display import Text, in_units
from arrayproto.common.hooks import Cause
from arrayproto.common.locking import LOCK
from arrayproto.common.providers import public
from arrayproto.common.trees import leaves_of
from arrayproto.core import evaluation, planning
from arrayproto.core.batches import QUEUE
from arrayproto.core.handle import Handle, Proxy, Tracer, backend_of, storage_of, view_of
from arrayproto.core.storage import State, commit_for, latest_version, with_siblings
from arrayproto.jit.capture import Capture
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.ir.nodes import Node
from arrayproto.jit.ir.ops import DTYPES
from arrayproto.jit.kernel import Step
from arrayproto.runtime.base import Backend


@public
def explain(*arrays: object, source: bool = False) -> str:
    """Describe the kernels that evaluating some arrays would run, without running them.

    Parameters
    ----------
    *arrays
        What `evaluate` would be given.
    source : bool, default False
        Whether to include each kernel's source code.

    Returns
    -------
    str
        For each kernel its device, loops, operations and the bytes that it moves, and for each
        value that it writes, why that goes to memory. For an `AutoDevice`, also the estimates
        behind its choice of device. If nothing is pending, the reason for each array. The wording
        is for people, and may change.
    """
    with LOCK:
        storages = list(dict.fromkeys(storages_in(arrays)))
        pending = [storage for storage in storages if storage.is_pending]
        values = [storage.value for storage in pending if storage.value is not None]
        written = [storage for storage in storages if storage.state is State.WRITE_WAITING]
        if evaluation.SELECTIONS:  # planning gathers them, for which their inputs must be there
            commit_for(list(evaluation.SELECTIONS), [], Cause.GATHERED)
        version = latest_version(values, written)
        work = [
            (batch.backend, [w.store for w in batch.writes], [w.buffer for w in batch.writes])
            for batch in QUEUE
            if batch.first <= version and not batch.is_applied
        ]
        for backend in dict.fromkeys(storage.backend for storage in pending):
            roots = [s.value for s in pending if s.backend is backend and s.value is not None]
            work.append((backend, with_siblings(roots), []))
        work = [(b, evaluation.gather_selections(b, roots), targets) for b, roots, targets in work]
        plans = [_planned(*each) for each in work if each[1]]
    steps = [(plan, step) for plan in plans for step in plan.steps]
    if not steps:
        reasons = dict.fromkeys(map(_why_not_pending, leaves_of(list(arrays))))
        return Text("\n  ".join(["0 kernels: nothing is pending", *reasons]))
    moved = sum(sum(step.traffic(plan.program.buffers)) for plan, step in steps)
    lines = [f"{len(steps)} kernel{'s' * (len(steps) > 1)}, moving {in_units(moved)}"]
    for number, (plan, step) in enumerate(steps, 1):
        lines += _describe(number, plan.backend, plan.program, step)
        if source:
            lines.append(plan.backend.source(step))
        if plan.reasons and step is plan.steps[-1]:
            lines += [f"{plan.backend.device} was chosen:", *(f"  {r}" for r in plan.reasons)]
    return Text("\n".join(lines))


def _why_not_pending(value: object) -> str:
    while isinstance(value, Proxy | Tracer):
        value = value._held
    if isinstance(value, np.ndarray):
        return "this is a plain ndarray, on which NumPy works at once: wrap what it is made from"
    if not isinstance(value, Handle):
        return f"this {type(value).__name__} is no array, and a scalar is computed at once"
    view, storage = view_of(value), storage_of(value)
    if view.dtype not in DTYPES:
        return f"kernels lack {view.dtype}, so NumPy works on this array at once"
    if storage is None:
        least = backend_of(value).sizes.LAZY_SIZE or 1
        return f"this array is small: it has {view.size:,} elements, and work waits from {least:,}"
    if storage.is_shared:
        return "an ndarray shares this array's memory, so work on it runs at once: free that"
    if storage.cause is None:
        return "this array's values were copied in, or come from a function that does not fuse"
    cure = ": wrap each large plain ndarray" * (storage.cause is Cause.SHARED_MEMORY)
    return f"this array was computed because {storage.cause}{cure}"


class _Planned(NamedTuple):
    """One evaluation: its steps, the backend that would run them, and why that one."""

    program: Capture
    steps: tuple[Step, ...]
    backend: Backend
    reasons: list[str]


def _planned(backend: Backend, roots: list[Node], targets: list[Buffer]) -> _Planned:
    program, plan = planning.plan(roots, len(targets), backend.fusion)
    inputs = {slot: (buffer, 0) for slot, buffer in program.buffers.items()}
    runner, reasons = backend.explain_choice(plan.sized(program.statements), inputs, targets)
    program, plan = planning.plan(roots, len(targets), runner.fusion)
    return _Planned(program, plan.sized(program.statements), runner, reasons)


def _describe(number: int, backend: Backend, program: Capture, step: Step) -> Iterator[str]:
    loops = zip(step.extents, step.kernel.reduced, strict=True)
    nest = " x ".join(
        f"{extent} (reduced)" if reduced else str(extent) for extent, reduced in loops
    )
    read, written = map(in_units, step.traffic(program.buffers))
    yield f"kernel {number} on {backend.device}: {nest}, reads {read}, writes {written}"
    yield f"  computes {step.kernel.description}"
    for slot, reason in step.reasons.items():
        statement = program.statements[slot]
        yield f"  writes {statement.dtype}{list(statement.shape)}: {reason}"
