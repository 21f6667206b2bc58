"""The steps of a plan, in the terms of the cost model."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from arrayproto.backends.auto.buffer import MovableBuffer
from arrayproto.backends.auto.model import Demand, Operands, Work
from arrayproto.backends.auto.sites import DOUBLE, Site
from arrayproto.common import limits
from arrayproto.jit.ir.ops import INT64, OPTIONAL_OPS, SCATTER
from arrayproto.jit.kernel import Step
from arrayproto.runtime.base import Arguments

_SINGLE = np.dtype(np.float32)


class StepTiming:
    """The least time that the CPU has taken for a step."""

    def __init__(self) -> None:
        self.seconds, self.runs = math.inf, 0

    @classmethod
    def of(cls, step: Step) -> "StepTiming":
        """Return the record for a step."""
        if cls not in step.prepared:
            step.prepared[cls] = cls()
        timing: StepTiming = step.prepared[cls]
        return timing

    def note(self, seconds: float) -> None:
        """Take in one run."""
        self.seconds, self.runs = min(self.seconds, seconds), self.runs + 1


def _demands(step: Step, arguments: Arguments) -> list[Demand]:
    buffers = {slot: arguments[slot][0] for slot in step.memory_slots if slot in arguments}
    is_double = any(i.dtype.char in "dD" for i in step.kernel.body)
    return [
        ("sweep", sum(step.traffic(buffers)), DOUBLE),
        ("arithmetic", step.size * step.kernel.cost, DOUBLE if is_double else _SINGLE),
    ]


def _runs_on(steps: Sequence[Step], site: Site) -> bool:
    lacking = OPTIONAL_OPS - site.backend.optional_ops
    body = [instruction for step in steps for instruction in step.kernel.body]
    # A GPU scatters only 64-bit integers. Any other scatter was recorded for the CPU's kernels.
    if any(i.op in lacking or (i.op is SCATTER and i.dtype != INT64) for i in body):
        return False
    return all(
        site.backend.can_compute(op, tuple(step.kernel.body[arg].dtype for arg in args))
        for step in steps
        for op, _, args, _ in step.kernel.body
        if isinstance(op, np.ufunc)
    )


def work_of(steps: Sequence[Step], arguments: Arguments) -> Work:
    """Return what some steps ask of a device."""
    last = steps[-1]
    if Work not in last.prepared:
        # One thread takes a product or a scan in order, which no rate of a GPU accounts for.
        is_serial = any(
            (s.kernel.keeps_order and s.row_size**2 > s.size)
            or (s.kernel.scans and s.size < limits.FEWEST_GPU_LINES * s.row_size)
            for s in steps
        )
        last.prepared[Work] = Work(
            tuple(step.kernel for step in steps),
            max(step.size for step in steps),
            [_demands(step, arguments) for step in steps],
            sum(last.operand_bytes(store.operand) for store in last.kernel.stores),
            cache(lambda site: not is_serial and _runs_on(steps, site)),
        )
    work: Work = last.prepared[Work]
    timings = list(map(StepTiming.of, steps))
    if all(timing.runs > 1 for timing in timings):  # the first run may have compiled
        work.host_seconds = sum(timing.seconds for timing in timings)
    return work


def operands_of(
    steps: Sequence[Step], arguments: Arguments, targets: Sequence[MovableBuffer]
) -> Operands:
    """Return the buffers that some steps begin with."""
    slots = (slot for step in steps for slot in step.memory_slots if slot in arguments)
    buffers = dict.fromkeys(arguments[slot][0] for slot in slots)
    return Operands(list(buffers | dict.fromkeys(targets)), targets)
