"""Run on the CPU a step that a device cannot, on copies of the bytes that it touches."""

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
        stored = {store.operand for store in step.kernel.stores}
        reads, writes = set(), []
        for operand, access in enumerate(step.accesses):
            if access.slot != NO_MEMORY:
                (buffer, offset), (_, low, high) = arguments[access.slot], step.spans[operand]
                if operand in stored:
                    writes.append((buffer, offset + low, offset + high))
                if operand not in stored or overwrite is not None:  # a target can have gaps
                    reads.add((buffer, offset + low, offset + high))
        touched = [*reads, *writes]
        backend.report_fallback(step, reason, sum(stop - start for _, start, stop in touched))

        copies = {buffer: _CPU.allocate(buffer.nbytes) for buffer, _, _ in touched}
        for buffer, start, stop in reads:
            buffer.read(start, copies[buffer].memory[start:stop])
        places = {n: (copies[arguments[n][0]], arguments[n][1]) for n in step.memory_slots}
        target = overwrite and Overwrite([(copies[b], offset) for b, offset in overwrite.places])
        _CPU.run(step, {**arguments, **places}, target)

        def write_back() -> None:
            for buffer, start, stop in writes:
                buffer.write(start, copies[buffer].memory[start:stop])

        overwrite.apply(write_back) if overwrite else write_back()
