"""A CUDA or ROCm device, and how our work on it is ordered with that of other libraries."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

from arrayproto.common import hooks
from arrayproto.jit.ir.layout import Shape
from arrayproto.jit.ir.ops import OPTIONAL_OPS, DType
from arrayproto.jit.render.c import dialects, ops
from arrayproto.jit.render.c.language import C
from arrayproto.jit.render.gpu.language import ENTRY_POINT, Signature
from arrayproto.runtime.gpu.cuda import compiler
from arrayproto.runtime.gpu.cuda.driver import Context
from arrayproto.runtime.gpu.cuda.runtime import cupy
from arrayproto.runtime.gpu.gpu import Call, Capacity, Gpu, GpuBuffer, Launched


class _Callers(threading.local):
    """For each thread, the stack of devices that were current before it entered ours."""

    def __init__(self) -> None:
        self.devices: list[int] = []


@cache
def _as_one_value(nbytes: int) -> DType:
    return np.dtype((np.void, nbytes))


class CudaDevice(Gpu):
    """One GPU, of NVIDIA or of AMD. Our kernels go to the default stream.

    That is also CuPy's and PyTorch's own, so their work is usually in order with ours at no cost.

    Attributes
    ----------
    architecture : int or str
        NVIDIA's compute capability, such as 90, or AMD's name, such as ``"gfx90a"``.
    must_wait : bool
        Whether the host has to wait for work on shared memory. That is so with an old driver, and
        wherever something other than this card's streams may read it: another card, or the host
        once managed memory has been shared.
    """

    capacity = Capacity(largest_block=1024)
    has_addresses = True

    def __init__(self, number: int) -> None:
        super().__init__()
        cuda = cupy().cuda
        self.number, self.runtime, self.stream = number, cuda.runtime, cuda.Stream.null
        properties = self.runtime.getDeviceProperties(number)
        self.description = properties["name"].decode()
        self.architecture: int | str
        if self.runtime.is_hip:
            self.name, self.architecture = f"rocm:{number}", properties["gcnArchName"].decode()
            self._dialect = dialects.HIP._replace(warp=properties["warpSize"])
        else:
            self.name, self._dialect = f"cuda:{number}", dialects.CUDA
            self.architecture = int(cuda.Device(number).compute_capability)
        if self._dialect.has_atomics:
            self.optional_ops = OPTIONAL_OPS
        self._callers, self.must_wait = _Callers(), True
        if not self.runtime.is_hip:
            with self:
                self.runtime.free(0)  # which makes the device's context the current one
                self._context = Context()
            self.driver, self.has_direct_path = self._context.packed(), True
            self.must_wait = not self._context.has_events or self.runtime.getDeviceCount() > 1

    def language(self, signature: Signature) -> C:
        """Return the code generator for a kernel."""
        return C(self._dialect, signature)

    def has_loop(self, ufunc: np.ufunc, inputs: tuple[DType, ...]) -> bool:
        """Tell whether its kernels have a ufunc's loop for the given dtypes."""
        return ops.expression(ufunc, inputs) is not None

    def compile(self, source: str) -> object:
        """Return a kernel."""
        return self.compile_together([source])[0]

    def compile_together(self, sources: Sequence[str]) -> list[Any]:
        """Return several kernels, which are compiled on several threads."""
        return list(map(self._loaded, compiler.compile_all(sources, self.architecture)))

    def _loaded(self, code: bytes) -> object:
        with self:
            module = cupy().cuda.Module()
            module.load(code)
            return module.get_function(ENTRY_POINT)

    def handle_of(self, kernel: Any) -> int:
        """Return a kernel's address in the driver."""
        return int(kernel.ptr)

    def graph_of(self, launches: Sequence[Launched]) -> tuple[int, object] | None:
        """Return the handle of a graph that replays some launches and its keeper, or None."""
        with self:
            graph = self._context.graph_of(launches)
        return None if graph is None else (graph.handle, graph)

    def new_event(self) -> Any:
        """Return an event for our work so far. This has to be the current device."""
        return self.stream.record(cupy().cuda.Event(disable_timing=True))

    def note_filled(self, buffers: Sequence[GpuBuffer]) -> None:
        """Give some buffers an event, so that reading them need not wait for later kernels."""
        with self:
            event = self.new_event()
        for buffer in buffers:
            buffer.filled = event

    def call(
        self, kernel: Callable[..., None], grid: Shape, block: int, argument: bytes, buffers: object
    ) -> Call:
        """Return the launch of a kernel on the current device."""
        value = np.frombuffer(argument, _as_one_value(len(argument)))
        if hooks.LISTENERS and (span := hooks.innermost("kernel")):
            kernel = partial(self._run_timed, span, kernel)
        return kernel, (grid, (block,), (value,), 0, self.stream)

    def _run_timed(self, span: hooks.Span, kernel: Callable[..., None], *args: object) -> None:
        """Run a kernel, and add its time by the device's own clock to a span."""
        cuda = cupy().cuda
        start = self.stream.record(cuda.Event())
        kernel(*args)
        stop = self.stream.record(cuda.Event())
        stop.synchronize()
        span.device_seconds = (span.device_seconds or 0) + cuda.get_elapsed_time(start, stop) / 1e3

    def __enter__(self) -> None:
        """Make this the thread's current device for a while."""
        previous = self.runtime.getDevice()
        self._callers.devices.append(previous)
        if previous != self.number:
            self.runtime.setDevice(self.number)

    def __exit__(self, *exception: object) -> None:
        previous = self._callers.devices.pop()
        if previous != self.number:
            self.runtime.setDevice(previous)

    def wait(self) -> None:
        """Wait for our own work."""
        with self:
            self.stream.synchronize()

    def wait_for_others(self, is_shared: bool) -> None:
        """Have our stream wait for all others, if we are about to use memory that they may use."""
        if is_shared or self.has_foreign_work:
            self.has_foreign_work = False
            event = cupy().cuda.Event(disable_timing=True)
            if self.must_wait or not self._context.record(event.ptr):
                self.runtime.deviceSynchronize()
            else:
                self.stream.wait_event(event)

    def hold_others(self) -> None:
        """Have the later work of all other streams wait for ours so far."""
        event = self.new_event()
        if self.must_wait or not self._context.wait_for(event.ptr):
            event.synchronize()

    @contextmanager
    def ordered(self, is_shared: bool) -> Iterator[None]:
        """Make this the current device. With `is_shared`, order the block with all streams."""
        with self:
            self.wait_for_others(is_shared)
            yield
            if is_shared:
                self.hold_others()


open_device = cache(CudaDevice)
