"""Run on the CPU a step that a device cannot, on copies of the bytes that it touches."""

from typing import Any

from arrayproto.common import hooks
from arrayproto.jit.kernel import NO_MEMORY, Step
from arrayproto.runtime.base import Arguments, Backend, Overwrite
from arrayproto.runtime.cpu.backend import CpuBackend, JITConfig

_CPU = CpuBackend(JITConfig())


def run(
    backend: Backend, step: Step, arguments: Arguments, overwrite: Overwrite | None, reason: str
) -> None:
    """Run a step whose buffers are all remote, as a counted fallback."""
    with hooks.span("fallback", step.kernel.description, "cpu"):
        _run(backend, step, arguments, overwrite, reason)


def _run(
    backend: Backend, step: Step, arguments: Arguments, overwrite: Overwrite | None, reason: str
) -> None:
    stored = {store.operand for store in step.kernel.stores}
    reads, writes = set(), []
    for operand, (access, (_, low, high)) in enumerate(zip(step.accesses, step.spans, strict=True)):
        if access.slot != NO_MEMORY:
            buffer, offset = arguments[access.slot]
            if operand in stored:
                writes.append((buffer, offset + low, offset + high))
            if operand not in stored or overwrite is not None:  # a target can have gaps
                reads.add((buffer, offset + low, offset + high))
    backend.report_fallback(step, reason, sum(stop - start for _, start, stop in [*reads, *writes]))

    copies = {buffer: _CPU.allocate(buffer.nbytes) for buffer, _, _ in [*reads, *writes]}
    for buffer, start, stop in reads:
        buffer.read(start, copies[buffer].memory[start:stop])
    places: dict[int, Any] = dict(arguments)
    places |= {slot: (copies[arguments[slot][0]], arguments[slot][1]) for slot in step.memory_slots}
    _CPU.run(
        step, places, overwrite and Overwrite((copies[overwrite.place[0]], overwrite.place[1]))
    )

    def write_back() -> None:
        for buffer, start, stop in writes:
            buffer.write(start, copies[buffer].memory[start:stop])

    overwrite.apply(write_back) if overwrite else write_back()
