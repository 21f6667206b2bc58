"""Between our arrays and CuPy's, without copies."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from arrayproto.common.locking import LOCK
from arrayproto.core.handle import Handle, backend_of, buffer_of, storage_of, view_of
from arrayproto.core.storage import materialise_together
from arrayproto.jit.ir import layout
from arrayproto.runtime import views
from arrayproto.runtime.gpu.cuda.buffer import DeviceBuffer
from arrayproto.runtime.gpu.cuda.runtime import cupy


@contextmanager
def turn(prototype: Any, arrays: Iterable[Handle] = ()) -> Iterator[None]:
    """Evaluate some arrays, and let CuPy work with our device, stream and memory."""
    backend = backend_of(prototype)
    storages = [storage_of(array) for array in arrays if storage_of(array) is not None]
    with LOCK:
        materialise_together(storages)
        with (
            backend.gpu.turn(any(storage.is_shared for storage in storages)),
            backend.gpu.stream,
            cupy().cuda.using_allocator(backend.pool.allocate),
        ):
            yield
    if not backend.config.async_ops:
        backend.synchronize()


def as_cupy(array: Any, pointer: Any = None) -> Any:
    """Return CuPy's view of an evaluated array, through a given `pointer` to its buffer if any."""
    data = view_of(array)
    pointer = buffer_of(array).pointer if pointer is None else pointer
    return cupy().ndarray(data.shape, data.dtype, pointer + views.offset(data), data.strides)


def from_cupy(prototype: Any, array: Any) -> Any:
    """Return an array over the memory of one of CuPy's, which nothing else must use."""
    if not array.size:
        return prototype._new_like(np.empty(array.shape, array.dtype), None)
    low, high = layout.reach(array.shape, array.strides)
    buffer = DeviceBuffer(backend_of(prototype).pool, high - low + array.itemsize, array.data + low)
    return prototype._placed(views.at_address(array, array.data.ptr), buffer, -low)
