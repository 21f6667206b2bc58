"""The driver for OpenCL, on pyopencl."""

import os
import re
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import hooks
from arrayproto.common.errors import BackendUnavailableError, UnsupportedError
from arrayproto.common.locking import unlocked
from arrayproto.jit.ir.layout import Shape
from arrayproto.jit.ir.ops import DType
from arrayproto.jit.render.c import ops
from arrayproto.jit.render.c.dialects import OPENCL, fits_in_parameters
from arrayproto.jit.render.c.language import C
from arrayproto.jit.render.gpu.language import ENTRY_POINT, Signature
from arrayproto.runtime.gpu.gpu import Call, Capacity
from arrayproto.runtime.gpu.pool import Driver, import_driver

if TYPE_CHECKING:
    from pyopencl import Buffer, CommandQueue, Device, Kernel

_BLOCK = 256  # threads in a block, which every tiling assumes that a device allows

_BUILDING = threading.RLock()  # `catch_warnings` is not safe in two threads at once


_cl = cache(partial(import_driver, "pyopencl", "OpenCL needs pyopencl", "opencl"))


@cache
def _starting_process() -> int:
    return os.getpid()


def _refuse_after_a_fork() -> None:
    if os.getpid() != _starting_process():  # the driver's threads are gone, so it would hang
        raise BackendUnavailableError("OpenCL does not work after a fork; use 'spawn'")


@cache
def _devices() -> list["Device"]:
    """Return the devices of all platforms, with real GPUs first."""
    cl = _cl()
    found: dict[int, Device] = {}
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    for platform in platforms:
        with suppress(cl.Error):  # a driver whose hardware is missing
            found |= {device.int_ptr: device for device in platform.get_devices()}
    usable = [d for d in found.values() if d.available and d.max_work_group_size >= _BLOCK]
    if not usable:
        raise BackendUnavailableError(
            "OpenCL finds no usable device; install your GPU's OpenCL driver, or for the CPU, PoCL "
            "(on Debian, pocl-opencl-icd)"
        )
    return sorted(usable, key=lambda device: not device.type & cl.device_type.GPU)


def device_count() -> int:
    """Return the number of devices, or raise an error that says why there are none."""
    _refuse_after_a_fork()
    return len(_devices())


class OpenClDevice(Driver):
    """One device, with one queue."""

    capacity = Capacity(_BLOCK)
    has_direct_path = True

    def __init__(self, number: int) -> None:
        super().__init__()
        cl, device = _cl(), _devices()[number]
        self.name, self.description = f"opencl:{number}", device.name.strip()
        self.is_software = not device.type & cl.device_type.GPU
        self.memory_bytes, self.largest_bytes = device.global_mem_size, device.max_mem_alloc_size
        self._context = cl.Context([device])
        self._own_queue = cl.CommandQueue(self._context)
        flags, single = cl.device_fp_config, device.single_fp_config
        rounds = single & flags.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self._options = "-w -cl-fp32-correctly-rounded-divide-sqrt" if rounds else "-w"
        # The float types that would not give NumPy's results: C's name, and NumPy's type codes.
        self.lacks = {} if "cl_khr_fp64" in device.extensions else {"double": "dD"}
        self.lacks |= {} if single & flags.DENORM else {"float": "efF"}

    @property
    def _queue(self) -> "CommandQueue":
        _refuse_after_a_fork()
        return self._own_queue

    def language(self, signature: Signature) -> C:
        """Return the code generator for a kernel."""
        return C(OPENCL, signature)

    def has_loop(self, ufunc: np.ufunc, inputs: tuple[DType, ...]) -> bool:
        """Tell whether its kernels have a ufunc's loop for the given dtypes."""
        is_lacking = any(dtype.char in codes for dtype in inputs for codes in self.lacks.values())
        return not is_lacking and ops.expression(ufunc, inputs) is not None

    @hooks.compiling("OpenCL", "opencl")
    def compile(self, source: str) -> "Kernel":
        """Return a kernel. The drivers have their own caches on disk."""
        for name in self.lacks:
            if re.search(rf"\b{name}\b", source):
                raise UnsupportedError(f"it has no exact {name}")
        cl = _cl()

        def build() -> object:
            with _BUILDING, warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                return cl.Program(self._queue.context, source).build(self._options, cache_dir=False)

        try:
            program = unlocked(build)
        except cl.Error as error:
            raise self.compile_error(error) from None
        return cl.Kernel(program, ENTRY_POINT)

    def call(
        self, kernel: "Kernel", grid: Shape, block: int, argument: bytes, buffers: Sequence[Any]
    ) -> Call:
        """Return the launch of a kernel."""
        cl, given = _cl(), argument
        if not fits_in_parameters(len(argument), len(buffers)):
            given = cl.Buffer(self._context, cl.mem_flags.COPY_HOST_PTR, hostbuf=argument)
        kernel.set_arg(0, given)
        for position, buffer in enumerate(buffers, 1):
            kernel.set_arg(position, buffer.handle)
        self._last_given = given  # a kernel does not keep its parameters alive
        threads = (grid[0] * block, *grid[1:]), (block, 1)[: len(grid)]
        return cl.enqueue_nd_range_kernel, (self._queue, kernel, *threads)

    def wait(self) -> None:
        """Wait for our own work."""
        self._queue.finish()

    def create(self, nbytes: int) -> "Buffer":
        """Return new memory. Drivers allocate at first use, so we use it now to see a failure."""
        cl = _cl()
        try:
            handle = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes)
            flags = cl.mem_migration_flags.CONTENT_UNDEFINED
            cl.enqueue_migrate_mem_objects(self._queue, [handle], flags)
        except cl.MemoryError as error:
            raise MemoryError from error
        return handle

    def read(self, handle: "Buffer", start: int, into: NDArray[np.uint8]) -> None:
        """Copy bytes to main memory."""
        _cl().enqueue_copy(self._queue, into, handle, src_offset=start)

    def write(self, handle: "Buffer", start: int, data: NDArray[np.uint8]) -> None:
        """Copy bytes from main memory."""
        _cl().enqueue_copy(self._queue, handle, data, dst_offset=start)
