"""Tensors for arrays on a GPU, while PyTorch works on the default stream as we do.

Nothing then needs ordering. So a tensor that does not outlive its operator need not count as
sharing the memory, and can be kept for the next one.
"""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from arrayproto.backends.gpu import GPUNdarray
from arrayproto.core.handle import Handle, backend_of, storage_of, view_of
from arrayproto.core.storage import Storage
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import CODES
from arrayproto.ops.cupy import bridge
from arrayproto.runtime import views
from arrayproto.runtime.gpu.cuda.backend import CudaBackend
from arrayproto.runtime.gpu.cuda.buffer import DeviceBuffer, pointer_to

# The public way to a stream takes longer than all that is done here. Other builds lack this one.
_current_stream: Callable[[int], int] = getattr(torch._C, "_cuda_getCurrentRawStream", lambda _: 1)

_DTYPES = {getattr(torch, name): np.dtype(name) for name in {np.dtype(code).name for code in CODES}}

# By storage, an address and a view, and the tensor for them.
_TENSORS: WeakKeyDictionary[Storage, tuple[int, object, torch.Tensor]] = WeakKeyDictionary()


def is_in_order(backend: object) -> bool:
    """Tell whether a backend's work and PyTorch's are on one stream."""
    return (
        type(backend) is CudaBackend
        and backend.launcher is not None
        and not backend.gpu.has_foreign_work
        and not _current_stream(backend.gpu.number)
    )


def borrowed(array: Any) -> torch.Tensor | None:
    """Return a tensor that may be written but not kept, or None if the array has to be shared."""
    storage, data = storage_of(array), view_of(array)
    if type(array) is not GPUNdarray or storage is None or not is_in_order(storage.backend):
        return None
    if storage.origin is None or storage.watchers or (storage.source and storage.source()):
        storage.prepare_for_writing()
    buffer: Any = storage.buffer
    if buffer.is_shared or not data.flags.writeable:
        return None
    storage.write_count, buffer.filled = storage.write_count + 1, None
    address, view, tensor = _TENSORS.get(storage) or (0, None, None)
    if address != buffer.start or view is not data:
        if not data.size or min(data.strides, default=0) < 0 or data.dtype not in _DTYPES.values():
            return None
        pointer = pointer_to(buffer.start, buffer.nbytes, None, buffer.device)
        with buffer.device, buffer.device.stream:
            tensor = torch.from_dlpack(bridge.as_cupy(array, pointer))
        if not tensor.is_inference():  # Such a one cannot be written later.
            _TENSORS[storage] = buffer.start, data, tensor
    return tensor


def adopted(tensor: torch.Tensor, prototype: Handle) -> Any:
    """Return an array that takes over a tensor's memory, or None if DLPack has to carry it."""
    backend, dtype = backend_of(prototype), _DTYPES.get(tensor.dtype)
    if dtype is None or not tensor.is_cuda or not tensor.numel() or not is_in_order(backend):
        return None
    cuda, shape, strides = bridge.cuda_backend_of(prototype), tuple(tensor.shape), tensor.stride()
    nbytes = tensor.numel() * dtype.itemsize
    is_gapless = layout.reach(shape, strides)[1] + 1 == tensor.numel() and 0 not in strides
    if tensor.get_device() != cuda.gpu.number or not is_gapless:
        return None
    pointer = pointer_to(tensor.data_ptr(), nbytes, tensor, cuda.gpu)
    geometry = views.phantom(shape, strides, dtype)
    array = prototype._placed(geometry, DeviceBuffer(cuda.pool, nbytes, pointer), 0)
    if (storage := storage_of(array)) is not None and not tensor.is_inference():
        _TENSORS[storage] = tensor.data_ptr(), view_of(array), tensor
    return array
