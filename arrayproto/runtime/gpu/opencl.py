"""The driver for OpenCL, on pyopencl."""

import os
import re
import warnings
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import hooks
from arrayproto.common.errors import ArrayProtoError, BackendUnavailableError, UnsupportedError
from arrayproto.jit.ir.ops import DType
from arrayproto.jit.render.c import ops
from arrayproto.jit.render.c.dialects import OPENCL, fits_in_parameters
from arrayproto.jit.render.c.language import C
from arrayproto.jit.render.gpu.language import ENTRY_POINT, Signature
from arrayproto.runtime.gpu.gpu import Call, Capacity
from arrayproto.runtime.gpu.pool import Driver

_BLOCK = 256  # the threads that the tilings begin with


@cache
def _cl() -> Any:
    try:
        import pyopencl
    except ImportError as error:
        raise BackendUnavailableError(
            "OpenCL needs pyopencl; install it with `pip install 'arrayproto[opencl]'`"
        ) from error
    return pyopencl


@cache
def _starting_process() -> int:
    return os.getpid()


def _refuse_after_a_fork() -> None:
    if os.getpid() != _starting_process():  # the driver's threads are gone, so it would hang
        raise BackendUnavailableError("OpenCL does not work after a fork; use 'spawn'")


@cache
def _devices() -> list[Any]:
    """Return the devices of all platforms, with real GPUs first."""
    cl = _cl()
    found: dict[int, Any] = {}
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    for platform in platforms:
        try:
            found |= {device.int_ptr: device for device in platform.get_devices()}
        except cl.Error:  # a driver whose hardware is missing
            continue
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

    def __init__(self, number: int) -> None:
        cl, device = _cl(), _devices()[number]
        self.name, self.description = f"opencl:{number}", device.name.strip()
        self.is_software = not device.type & cl.device_type.GPU
        self.memory_bytes, self.largest_bytes = device.global_mem_size, device.max_mem_alloc_size
        self._context = cl.Context([device])
        self._own_queue = cl.CommandQueue(self._context)
        flags, single = cl.device_fp_config, device.single_fp_config
        rounds = single & flags.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self._options = "-w -cl-fp32-correctly-rounded-divide-sqrt" if rounds else "-w"
        # By C's name and NumPy's codes, the floats that it cannot compute with as NumPy does.
        self.lacks = {} if "cl_khr_fp64" in device.extensions else {"double": "dD"}
        self.lacks |= {} if single & flags.DENORM else {"float": "efF"}
        self.has_loop = lru_cache(maxsize=4096)(self.has_loop)  # type: ignore[method-assign]

    @property
    def _queue(self) -> Any:
        _refuse_after_a_fork()
        return self._own_queue

    def language(self, signature: Signature) -> C:
        """Return what writes a kernel for it."""
        return C(OPENCL, signature)

    def has_loop(self, ufunc: np.ufunc, inputs: tuple[DType, ...]) -> bool:
        """Tell whether its kernels have a ufunc's loop for the given dtypes."""
        is_lacking = any(dtype.char in codes for dtype in inputs for codes in self.lacks.values())
        return not is_lacking and ops.expression(ufunc, inputs) is not None

    @hooks.compiling("OpenCL", "opencl")
    def compile(self, source: str) -> Any:
        """Return a kernel. The drivers keep those on disk themselves."""
        for name in self.lacks:
            if re.search(rf"\b{name}\b", source):
                raise UnsupportedError(f"it has no exact {name}")
        cl = _cl()
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                program = cl.Program(self._queue.context, source).build(
                    self._options, cache_dir=False
                )
        except cl.Error as error:
            raise ArrayProtoError(
                f"{self.description} could not compile a kernel:\n{error}"
            ) from None
        return cl.Kernel(program, ENTRY_POINT)

    def call(
        self,
        kernel: Any,
        grid: tuple[int, ...],
        block: int,
        argument: bytes,
        memories: Sequence[Any],
    ) -> Call:
        """Return what starts a kernel."""
        cl, given = _cl(), argument
        if not fits_in_parameters(len(argument), len(memories)):
            given = cl.Buffer(self._context, cl.mem_flags.COPY_HOST_PTR, hostbuf=argument)
        kernel.set_arg(0, given)
        for position, memory in enumerate(memories, 1):
            kernel.set_arg(position, memory.handle)
        self._last_given = given  # a kernel does not keep its parameters alive
        threads = (grid[0] * block, *grid[1:]), (block, 1)[: len(grid)]
        return cl.enqueue_nd_range_kernel, (self._queue, kernel, *threads)

    def wait(self) -> None:
        """Wait for our own work."""
        self._queue.finish()

    def create(self, nbytes: int) -> Any:
        """Return new memory. Drivers put that off until its first use, so it is used at once."""
        cl = _cl()
        try:
            handle = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes)
            cl.enqueue_migrate_mem_objects(
                self._queue, [handle], cl.mem_migration_flags.CONTENT_UNDEFINED
            )
        except cl.MemoryError as error:
            raise MemoryError from error
        return handle

    def read(self, handle: Any, start: int, into: NDArray[np.uint8]) -> None:
        """Copy bytes to main memory."""
        _cl().enqueue_copy(self._queue, into, handle, src_offset=start)

    def write(self, handle: Any, start: int, data: NDArray[np.uint8]) -> None:
        """Copy bytes from main memory."""
        _cl().enqueue_copy(self._queue, handle, data, dst_offset=start)
