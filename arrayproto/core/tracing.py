"""Report an evaluation to the listeners: why it happens, and each kernel with its source lines."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from arrayproto.common import hooks
from arrayproto.jit.ir.nodes import Node
from arrayproto.jit.ir.ops import traits
from arrayproto.jit.kernel import Step
from arrayproto.jit.schedule import ASKED_FOR
from arrayproto.runtime.base import Arguments, Backend, Overwrite


def traced(
    backend: Backend, steps: tuple[Step, ...], receivers: dict[int, Node], cause: hooks.Cause
) -> Callable[[Step, Arguments, Overwrite | None], int]:
    """Report what has ended fusion, and return a `Backend.run` that waits for and times a step."""
    hooks.report_break(cause, backend.device)
    stored = set(receivers.values())
    sources = {step: _shares([receivers[slot] for slot in step.reasons], stored) for step in steps}
    for slot, reason in (item for step in steps for item in step.reasons.items()):
        if reason not in ASKED_FOR:
            hooks.report_break(reason, backend.device, receivers[slot].origin)

    def run(step: Step, arguments: Arguments, overwrite: Overwrite | None) -> int:
        buffers = {slot: arguments[slot][0] for slot in step.memory_slots}
        nbytes = sum(step.traffic(buffers))
        with hooks.Span("kernel", step.kernel.description, backend.kernel_device, nbytes) as span:
            span.sources = sources[step]
            status = backend.run(step, arguments, overwrite)
            backend.flush()
            backend.synchronize(buffers[slot] for slot in step.reasons)
            span.device = backend.kernel_device  # That is now the CPU if another device has failed.
        return status

    return run


@contextmanager
def chain_span(
    backend: Backend, steps: list[Step], stores: list[Node], cause: hooks.Cause
) -> Iterator[None]:
    """Time a chain of steps as one kernel, unless the backend declines it."""
    name, device = f"{len(steps)} steps of {steps[0].kernel.description}", backend.kernel_device
    with hooks.Span("kernel", name, device, sum(steps[0].traffic({})), None, math.inf) as span:
        span.sources = _shares(stores, set())
        yield
        backend.synchronize()
        span.least_seconds = 0
        hooks.report_break(cause, device)


def _shares(results: list[Node], stored: set[Node]) -> dict[hooks.Line, float]:
    """Return each line's share of the work for some results, down to what is `stored`."""
    costs: Counter[hooks.Line] = Counter()
    reached = list(results)
    for node in reached:
        if node.origin:
            costs[node.origin] += traits(node.op).cost
        reached += (a for a in set(node.args) if a.args and a not in stored and a not in reached)
    return {line: cost / costs.total() for line, cost in costs.items() if cost}
