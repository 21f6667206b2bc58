"""The backend of `AutoDevice`: it records as the CPU does, and each evaluation picks its device."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from time import perf_counter
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from arrayproto.backends.auto import model, sites
from arrayproto.backends.auto.buffer import MovableBuffer, downloaded
from arrayproto.backends.auto.kernels import StepTiming, operands_of, work_of
from arrayproto.backends.auto.model import Choice, Chooser
from arrayproto.backends.auto.sites import Site
from arrayproto.common import compiled, limits
from arrayproto.common.hooks import LISTENERS
from arrayproto.common.locking import LOCK
from arrayproto.common.settings import config
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.ir.nodes import Node
from arrayproto.jit.kernel import Step
from arrayproto.runtime import views
from arrayproto.runtime.base import Arguments, Backend, Overwrite, Place
from arrayproto.runtime.cpu.backend import CpuBackend


class _Relayed(Overwrite):
    """An overwrite of one copy of each buffer, which outdates the other copy as it begins."""

    def __init__(
        self, original: Overwrite, copies: Mapping[Any, Buffer], site: Site | None
    ) -> None:
        super().__init__([(copies[buffer], offset) for buffer, offset in original.places])
        self._original, self._copies, self._site = original, copies, site

    def apply(self, action: Callable[[], object]) -> None:
        self._original.apply(partial(self._outdate_and_run, action))

    def _outdate_and_run(self, action: Callable[[], object]) -> None:
        with LOCK:
            for buffer, _ in cast("list[tuple[MovableBuffer, int]]", self._original.places):
                if self._site is None:
                    buffer.written_on_host()
                else:
                    buffer.written_on(self._site, self._copies[buffer])
        action()


def _on_host(step: Step, arguments: Arguments) -> Arguments:
    places = {s: (arguments[s][0].on_host(), arguments[s][1]) for s in step.memory_slots}
    return {**arguments, **places}


def _with_copies(step: Step, arguments: Arguments, copies: Mapping[Any, Buffer]) -> Arguments:
    places = {s: (copies[arguments[s][0]], arguments[s][1]) for s in step.memory_slots}
    return {**arguments, **places}


def _allocated_on(site: Any, nbytes: int) -> MovableBuffer:
    if site.trouble:
        raise MemoryError  # This error leaves the work to the cost model.
    buffer = MovableBuffer(nbytes)
    buffer.written_on(site, site.backend.allocate(nbytes))
    return buffer


class AutoBackend(Backend):
    """Buffers that move, under an `AutoDeviceConfig`. Itself, it runs steps on the CPU."""

    device = "auto"
    is_auto_placed, optional_ops = True, CpuBackend.optional_ops
    config: Any
    fusion, library, generator = CpuBackend.fusion, CpuBackend.library, CpuBackend.generator
    kernel_device = "cpu"

    def __init__(self, config: Any) -> None:
        self.config = config
        self.chooser = Chooser(config)
        self.cpu = sites.host().backend
        # A cluster may be there later, but a GPU is there or not.
        names = config.devices or (sites.ANY_GPU, "distributed")
        low = [
            at
            for name in names
            if name != "cpu" and (at := self.chooser.threshold(name)) is not None
            if at < limits.LAUNCH_SIZE
            if name == "distributed" or (sites.may_exist([name]) and sites.find(name))
        ]
        if low:  # Otherwise NumPy would take work that a device is to have.
            least = max(min(low), 1)
            self.sizes = SimpleNamespace(LAZY_SIZE=min(least, limits.LAZY_SIZE), LAUNCH_SIZE=least)

    @property
    def computes_on_host(self) -> bool:
        """Whether there is no other device to choose."""
        return not sites.may_exist(self.config.devices)

    def is_named(self, device: object) -> bool:
        """Tell whether a name is one that an array's ``.device`` can have had."""
        return device in ("auto", "cpu", "distributed") or device in sites.opened_gpus()

    def allocate(self, nbytes: int) -> MovableBuffer:
        """Return a buffer that takes memory where it is first written."""
        return MovableBuffer(nbytes)

    def allocate_for(self, geometry: NDArray[Any]) -> MovableBuffer:
        """Return a buffer for a gapless array."""
        strides: Any = views.divided(geometry.strides, geometry.itemsize)
        return MovableBuffer(geometry.nbytes, (geometry.shape, strides, geometry.dtype))

    def allocate_result(self, node: Node) -> MovableBuffer:
        """Return a buffer for a step to store a node in."""
        return MovableBuffer(node.nbytes, (node.shape, node.strides, node.dtype))

    def adopt(self, array: NDArray[Any]) -> Place:
        """Return the place of a plain array's first element, sharing its memory."""
        buffer = MovableBuffer.adopt(array)
        return buffer, views.address(array) - buffer.on_host().address

    def duplicate(self, buffer: Any) -> MovableBuffer:
        """Return a copy of a buffer, where that is."""
        twin = MovableBuffer(buffer.nbytes, buffer.layout)
        twin.account = buffer.account
        if buffer.is_on_device:
            try:
                twin.written_on(buffer.site, buffer.site.backend.duplicate(buffer.copy))
                return twin
            except MemoryError as error:
                buffer.site.failed(error)
        np.copyto(twin.on_host().memory, buffer.on_host().memory)
        return twin

    def synchronize(self, buffers: Iterable[Any] = ()) -> None:
        """Wait for the devices that some buffers are on."""
        for buffer in buffers:
            if buffer.is_on_device:
                buffer.site.backend.synchronize([buffer.copy])

    def choose_backend(
        self, steps: Sequence[Step], arguments: Arguments, targets: Sequence[Any]
    ) -> Backend:
        """Return the backend that is to run some steps. The last overwrites `targets`."""
        work, operands = work_of(steps, arguments), operands_of(steps, arguments, targets)
        choice = self.chooser.choose(work, operands)
        model.record(choice, work, operands)
        self.invite(choice.site)
        return self if choice.site is None and choice.account is None else _Placed(self, choice)

    def invite(self, site: Site | None) -> None:
        """Let the compiled core carry on with data that is only on a GPU, without an estimate."""
        launcher = site and site.backend.launcher
        if launcher and self.guest_launcher is None and self.chooser.has_free_choice:
            self.guest_launcher = launcher.for_guest(partial(_allocated_on, site))

    def explain_choice(
        self, steps: Sequence[Step], arguments: Arguments, targets: Sequence[Any]
    ) -> tuple[Backend, list[str]]:
        """Return what `choose_backend` would, and lines that say why. Nothing is recorded."""
        work, operands = work_of(steps, arguments), operands_of(steps, arguments, targets)
        choice = self.chooser.choose(work, operands)
        lines = model.describe(choice, work, operands)
        alone = [] if lines[1:] else ["there is no GPU or cluster to choose instead"]
        return _Placed(self, choice), lines + alone

    @compiled.hook("step", StepTiming)
    def run(self, step: Step, arguments: Arguments, overwrite: Overwrite | None) -> int:
        """Run a step on the CPU, and return its floating-point status."""
        places = _on_host(step, arguments)
        results = [arguments[slot][0] for slot in step.reasons]
        if overwrite is not None:
            overwrite = _Relayed(overwrite, {buffer: buffer.host for buffer in results}, None)
        for buffer in () if overwrite else results:
            buffer.written_on_host()
        start = perf_counter()
        status = self.cpu.run(step, places, overwrite)
        if timing := step.prepared.get(StepTiming):  # there is one if another device may exist
            timing.note(perf_counter() - start)
        return status

    def runs_chains_in(self, buffer: Buffer) -> bool:
        """Do as the device with a buffer does."""
        site = cast(MovableBuffer, buffer).site if buffer.is_on_device else None
        return (self.cpu if site is None else site.backend).runs_chains_in(buffer)

    def longest_chain(self, step: Step, arguments: Arguments) -> int:
        """Do as the CPU does."""
        return self.cpu.longest_chain(step, _on_host(step, arguments))

    def run_chain(self, chain: Sequence[tuple[Step, Arguments]], overwrite: Overwrite) -> int:
        """Run a chain on the CPU."""
        on_host = [(step, _on_host(step, arguments)) for step, arguments in chain]
        copies = {buffer: buffer.on_host() for buffer, _ in overwrite.places}
        return self.cpu.run_chain(on_host, _Relayed(overwrite, copies, None))

    def source(self, step: Step) -> str:
        """Return the LLVM module that a step compiles from."""
        return self.cpu.source(step)


class _Placed(AutoBackend):
    """The backend for one evaluation, whose device has been chosen."""

    def __init__(self, backend: AutoBackend, choice: Choice) -> None:
        self.cpu, self.site, self.account = backend.cpu, choice.site, choice.account
        self.chosen = self.cpu if choice.site is None else choice.site.backend
        self.device, self.fusion = self.chosen.device, self.chosen.fusion

    @property
    def kernel_device(self) -> str:  # type: ignore[override]
        return "cpu" if self.site is None else self.site.name

    def allocate_result(self, node: Node) -> MovableBuffer:
        buffer = super().allocate_result(node)
        buffer.account = self.account
        return buffer

    def run(self, step: Step, arguments: Arguments, overwrite: Overwrite | None) -> int:
        if self.site is not None:
            try:
                # What a device would leave to the host is best moved there for good.
                with config(fallback="raise") if self.site.may_fall_back else nullcontext():
                    return self._run_on(self.site, step, arguments, overwrite)
            except self.site.faults as error:
                if overwrite is not None and overwrite.is_applied:
                    raise
                self.site.failed(error)
                self.site = None
        return super().run(step, arguments, overwrite)

    def _run_on(
        self, site: Site, step: Step, arguments: Arguments, overwrite: Overwrite | None
    ) -> int:
        results = set() if overwrite else {arguments[slot][0] for slot in step.reasons}
        copies = {
            buffer: site.backend.allocate(buffer.nbytes) if buffer in results else buffer.on(site)
            for buffer in {arguments[slot][0] for slot in step.memory_slots}
        }
        places = _with_copies(step, arguments, copies)
        if overwrite is None:
            site.backend.run(step, places, None)
            # A profile must not count a cluster's work as part of the download that follows.
            if LISTENERS:
                site.backend.flush()
                site.backend.synchronize(copies[buffer] for buffer in results)
            for buffer in results:
                buffer.written_on(site, copies[buffer])
        elif site.is_durable:
            site.backend.run(step, places, _Relayed(overwrite, copies, site))
        else:  # the write happens only once it has reached main memory
            (slot,) = step.reasons
            target = arguments[slot][0]
            target.forget_copy()
            site.backend.run(step, places, Overwrite([places[slot]]))
            download = downloaded(copies[target])
            overwrite.apply(partial(target.saved, site, copies[target], download))
        return 0

    def longest_chain(self, step: Step, arguments: Arguments) -> int:
        if self.site is None:
            return super().longest_chain(step, arguments)
        return self.site.backend.longest_chain(step, arguments)

    def run_chain(self, chain: Sequence[tuple[Step, Arguments]], overwrite: Overwrite) -> int:
        if (site := self.site) is None:
            return super().run_chain(chain, overwrite)
        buffers = {arguments[slot][0] for step, arguments in chain for slot in step.memory_slots}
        copies = {buffer: buffer.on(site) for buffer in buffers}
        moved = [(step, _with_copies(step, arguments, copies)) for step, arguments in chain]
        return site.backend.run_chain(moved, _Relayed(overwrite, copies, site))

    def flush(self) -> None:
        if self.site is not None:
            self.site.backend.flush()

    def source(self, step: Step) -> str:
        return self.chosen.source(step)
