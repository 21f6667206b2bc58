"""Where a worker keeps its chunks, and the backend that runs kernels on them there."""

import math
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.jit.ir import layout
from arrayproto.jit.ir.layout import Shape
from arrayproto.jit.ir.ops import DType
from arrayproto.jit.kernel import Step
from arrayproto.runtime.base import Arguments, Backend, Place
from arrayproto.runtime.cpu.backend import CpuBackend, JITConfig
from arrayproto.runtime.cpu.buffer import HostBuffer
from arrayproto.runtime.gpu.cuda.backend import CudaBackend
from arrayproto.runtime.gpu.cuda.buffer import DeviceBuffer
from arrayproto.runtime.gpu.cuda.runtime import cupy, device_count

_COMPILING = threading.RLock()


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
    """The CPU for many tasks at once, each of which has one thread."""

    def _prepared(self, step: Step, kind: Any) -> Any:
        with _COMPILING:
            return super()._prepared(step, kind)


class Memory:
    """Main memory."""

    def __init__(self) -> None:
        self.backend: Backend = _TaskCpu(JITConfig(threads=1))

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

    def place(self, array: Any) -> Place:
        low, high = layout.reach(array.shape, array.strides)
        return DeviceBuffer(self.backend.pool, high - low + array.itemsize, array.data + low), -low

    def run(self, step: Step, arguments: Arguments) -> int:
        with _COMPILING:
            return super().run(step, arguments)


@cache
def memory(device: str) -> Memory:
    """Return this process's memory for a `chunk_device`."""
    return {"cpu": Memory, "cuda": _GpuMemory}[device]()
