"""A CUDA or ROCm device, and how our work on it is ordered with that of other libraries."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial

import numpy as np

from arrayproto.common import hooks
from arrayproto.jit.ir.layout import Shape
from arrayproto.jit.ir.ops import OPTIONAL_OPS, DType
from arrayproto.jit.render.c import dialects, ops
from arrayproto.jit.render.c.language import C
from arrayproto.jit.render.gpu.language import ENTRY_POINT, Signature
from arrayproto.runtime.gpu.cuda import compiler
from arrayproto.runtime.gpu.cuda.runtime import cupy
from arrayproto.runtime.gpu.gpu import Call, Capacity, Gpu


class _Callers(threading.local):
    """For each thread, the stack of devices that were current before it entered ours."""

    def __init__(self) -> None:
        self.devices: list[int] = []


@cache
def _as_one_value(nbytes: int) -> DType:
    return np.dtype((np.void, nbytes))


class CudaDevice(Gpu):
    """One GPU, of NVIDIA or of AMD. All our work on it goes to the default stream.

    Attributes
    ----------
    architecture : int or str
        NVIDIA's compute capability, such as 90, or AMD's name, such as ``"gfx90a"``.
    leases : set
        A token for each piece of memory that another library can reach.
    has_foreign_work : bool
        Whether another library may still be using, on a stream of its own, memory that it has
        given back.
    """

    capacity = Capacity(largest_block=1024)
    has_addresses = True

    def __init__(self, number: int) -> None:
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
        self.leases: set[int] = set()
        self.has_foreign_work = False
        self._callers = _Callers()

    def language(self, signature: Signature) -> C:
        """Return the code generator for a kernel."""
        return C(self._dialect, signature)

    def has_loop(self, ufunc: np.ufunc, inputs: tuple[DType, ...]) -> bool:
        """Tell whether its kernels have a ufunc's loop for the given dtypes."""
        return ops.expression(ufunc, inputs) is not None

    def compile(self, source: str) -> object:
        """Return a kernel on the current device."""
        module = cupy().cuda.Module()
        module.load(compiler.compile_source(source, self.architecture))
        return module.get_function(ENTRY_POINT)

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
        """Wait for every stream, if we are about to use memory that they may be using."""
        if is_shared or self.has_foreign_work:
            self.has_foreign_work = False
            self.runtime.deviceSynchronize()

    @contextmanager
    def ordered(self, is_shared: bool) -> Iterator[None]:
        """Make this the current device. With `is_shared`, also synchronise before and after."""
        with self:
            self.wait_for_others(is_shared)
            yield
            if is_shared:
                self.stream.synchronize()


open_device = cache(CudaDevice)
