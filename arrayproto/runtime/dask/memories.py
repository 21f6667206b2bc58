"""Where a worker keeps its chunks, and the backend that runs kernels on them there."""

import math
import threading
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import limits
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.layout import Shape
from arrayproto.jit.ir.ops import DType
from arrayproto.jit.kernel import Step
from arrayproto.runtime import copies
from arrayproto.runtime.base import Arguments, Backend, Place
from arrayproto.runtime.cpu.backend import CpuBackend, JITConfig
from arrayproto.runtime.cpu.buffer import HostBuffer
from arrayproto.runtime.gpu.cuda.backend import CudaBackend
from arrayproto.runtime.gpu.cuda.buffer import DeviceBuffer
from arrayproto.runtime.gpu.cuda.runtime import cupy, device_count

_COMPILING = threading.RLock()

# How many threads a task's kernels use. It is one where tasks run side by side.
TASK_THREADS = ContextVar("arrayproto_task_threads", default=1)


class OnGpu:
    """A chunk's array on a GPU. It travels between processes as a plain ndarray."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __getitem__(self, key: tuple[slice, ...]) -> "OnGpu":
        return OnGpu(self.array[key])

    def __sizeof__(self) -> int:
        return int(self.array.nbytes)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (on_host(self),)


ChunkArray = NDArray[Any] | OnGpu


def on_host(array: ChunkArray) -> NDArray[Any]:
    """Return a chunk's array in main memory."""
    return array.array.get() if isinstance(array, OnGpu) else array


class _TaskCpu(CpuBackend):
    """The CPU, for tasks that may run at once."""

    def _prepared(self, step: Step, kind: Any) -> Any:
        with _COMPILING:
            return super()._prepared(step, kind)


class Memory:
    """Main memory."""

    def __init__(self, threads: int) -> None:
        self.backend: Backend = _TaskCpu(JITConfig(threads=threads))

    def empty(self, shape: Shape, dtype: DType) -> NDArray[Any]:
        """Return an uninitialised array."""
        origin = HostBuffer.allocate(math.prod(shape) * dtype.itemsize).memory
        return np.ndarray(shape, dtype, origin)

    def take(self, array: ChunkArray) -> NDArray[Any]:
        """Return a chunk's array in this memory, copying it here if need be."""
        return on_host(array)

    def give(self, array: NDArray[Any]) -> ChunkArray:
        """Wrap an array in this memory as the value of a chunk."""
        return array

    def copy(self, source: ChunkArray, target: NDArray[Any]) -> None:
        """Copy a chunk's array into one in this memory. A long run is shared among the threads."""
        array = self.take(source)
        is_one_run = array.flags.c_contiguous and target.flags.c_contiguous
        if is_one_run and TASK_THREADS.get() > 1 and array.nbytes >= limits.SMALLEST_CHUNK_BYTES:
            places = {copies.SOURCE: self.place(array), copies.TARGET: self.place(target)}
            self.run(copies.whole(np.dtype(np.uint8), (array.nbytes,)), places)
        else:
            target[...] = array

    def place(self, array: NDArray[Any]) -> Place:
        """Return where the first element of an array in this memory is."""
        return self.backend.adopt(array)

    def run(self, step: Step, arguments: Arguments) -> int:
        """Run a step, whose stores overlap nothing, and return its floating-point status."""
        return self.backend.run(step, arguments, None)


@dataclass(frozen=True)
class _WorkersGpu:
    device_id: int = 0
    async_ops: bool = False  # another thread or stream may take the result
    memory_fraction: float = 0.9


class _GpuMemory(Memory):
    """The first GPU that the worker can see."""

    def __init__(self) -> None:
        device_count()  # which explains why there is none
        self.backend: CudaBackend = CudaBackend(_WorkersGpu())

    def empty(self, shape: Shape, dtype: DType) -> Any:
        pointer = self.backend.pool.allocate(math.prod(shape) * dtype.itemsize)
        return cupy().ndarray(shape, dtype, pointer)

    def take(self, array: ChunkArray) -> Any:
        return cupy().asarray(array.array if isinstance(array, OnGpu) else array)

    def give(self, array: NDArray[Any]) -> ChunkArray:
        return OnGpu(array)

    def copy(self, source: ChunkArray, target: NDArray[Any]) -> None:
        target[...] = self.take(source)

    def place(self, array: Any) -> Place:
        low, high = layout.reach(array.shape, array.strides)
        return DeviceBuffer(self.backend.pool, high - low + array.itemsize, array.data + low), -low

    def run(self, step: Step, arguments: Arguments) -> int:
        with _COMPILING:
            return super().run(step, arguments)


_main_memory, _gpu_memory = cache(Memory), cache(_GpuMemory)


def memory(device: str) -> Memory:
    """Return this process's memory for a `chunk_device`."""
    return _main_memory(TASK_THREADS.get()) if device == "cpu" else _gpu_memory()
