"""Convert between our arrays and CuPy's, without copies."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from arrayproto.common.errors import BackendUnavailableError
from arrayproto.common.locking import LOCK
from arrayproto.core.handle import Duck, Handle, backend_of, buffer_of, storage_of, view_of
from arrayproto.core.storage import materialise_together
from arrayproto.jit.ir import layout
from arrayproto.runtime import views
from arrayproto.runtime.gpu.cuda.buffer import DeviceBuffer
from arrayproto.runtime.gpu.cuda.runtime import INSTALL, cupy

if TYPE_CHECKING:
    from cupy import ndarray as CupyArray

    from arrayproto.runtime.gpu.cuda.backend import CudaBackend

# The core's accessors, for an array that is known to be on CUDA or ROCm.
cuda_backend_of = cast("Callable[[Handle | Duck], CudaBackend]", backend_of)
device_buffer_of = cast("Callable[[Handle | Duck], DeviceBuffer]", buffer_of)


@contextmanager
def library_context(prototype: Handle | Duck, arrays: Iterable[Handle | Duck]) -> Iterator[None]:
    """Materialise some arrays, and order the block's work on them with that of all streams."""
    backend = cuda_backend_of(prototype)
    gpu, storages = backend.gpu, list(filter(None, map(storage_of, arrays)))
    with LOCK:
        materialise_together(storages)
        with gpu.ordered(bool(gpu.leases) and any(storage.is_shared for storage in storages)):
            yield
    if not backend.config.async_ops:
        backend.synchronize()


@contextmanager
def cupy_context(prototype: Handle | Duck, arrays: Iterable[Handle | Duck] = ()) -> Iterator[None]:
    """Do as `library_context` does, and make CuPy use our stream and memory pool."""
    backend = cuda_backend_of(prototype)
    pool = cupy().cuda.using_allocator(backend.pool.allocate)
    with library_context(prototype, arrays), backend.gpu.stream, pool:
        try:
            yield
        except ImportError as error:
            raise BackendUnavailableError(f"CuPy lacks a library ({error}); {INSTALL}") from error


def address_of(array: Handle | Duck) -> int:
    """Return where a materialised array's first element is."""
    return device_buffer_of(array).address + views.offset(view_of(array))


def as_cupy(array: Handle | Duck, pointer: Any = None) -> "CupyArray":
    """Return CuPy's view of a materialised array, through `pointer` if that is given."""
    data = view_of(array)
    pointer = device_buffer_of(array).pointer if pointer is None else pointer
    return cupy().ndarray(data.shape, data.dtype, pointer + views.offset(data), data.strides)


def from_cupy(prototype: Handle, array: "CupyArray") -> Any:
    """Return an array over the memory of one of CuPy's, which nothing else must use."""
    if not array.size:
        return prototype._new_like(np.empty(array.shape, array.dtype), None)
    low, high = layout.reach(array.shape, array.strides)
    pool = cuda_backend_of(prototype).pool
    buffer = DeviceBuffer(pool, high - low + array.itemsize, array.data + low)
    return prototype._placed(views.at_address(array, array.data.ptr), buffer, -low)
