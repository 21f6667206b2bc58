"""Tensors for arrays on a GPU, while PyTorch works on the default stream as we do.

Nothing then needs ordering. So a tensor that does not outlive its operator need not count as
sharing the memory, and can be kept for the next one.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from arrayproto.core.handle import Handle, storage_of, view_of
from arrayproto.core.storage import Storage
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import CODES
from arrayproto.ops.cupy import bridge
from arrayproto.runtime import views
from arrayproto.runtime.gpu.cuda.backend import CudaBackend
from arrayproto.runtime.gpu.cuda.buffer import DeviceBuffer, pointer_to

# The public way to a stream takes longer than all that is done here. Other builds lack this one.
current_stream: Callable[[int], int] = getattr(torch._C, "_cuda_getCurrentRawStream", lambda _: 1)

_DTYPES = {getattr(torch, name): np.dtype(name) for name in {np.dtype(code).name for code in CODES}}


def _is_in_order(backend: Any) -> bool:
    """Tell whether a backend's work and PyTorch's are on one stream."""
    gpu = backend.gpu
    return bool(backend.launcher) and not (gpu.has_foreign_work or current_stream(gpu.number))


def borrowed(array: Any) -> torch.Tensor | None:
    """Return a tensor for an array on a GPU, or None if its memory has to be shared.

    The tensor must not be kept, and `give_back` must follow in case it has been written.
    """
    storage: Any = storage_of(array)
    if (
        storage is None
        or type(storage.backend) is not CudaBackend
        or not _is_in_order(storage.backend)
    ):
        return None
    if storage.origin is None or storage.watchers or (storage.source and storage.source()):
        storage.prepare_for_writing()
    buffer, data = storage.buffer, view_of(array)
    if (buffer.lease and buffer.is_shared) or not data.flags.writeable:
        return None
    view, tensor = buffer.stand_in
    return tensor if view is data else _new_tensor(array, buffer)


def _new_tensor(array: Handle, buffer: DeviceBuffer) -> torch.Tensor | None:
    data = view_of(array)
    if not data.size or min(data.strides, default=0) < 0 or data.dtype not in _DTYPES.values():
        return None
    pointer = pointer_to(buffer.start, buffer.nbytes, buffer.pointer, buffer.device)
    with buffer.device, buffer.device.stream:
        tensor = torch.from_dlpack(bridge.as_cupy(array, pointer))
    if not tensor.is_inference():  # Such a one cannot be written later.
        buffer.stand_in = data, tensor
    return tensor


def give_back(array: Any) -> range:
    """Count an array as written, and return the addresses of its buffer."""
    storage: Any = storage_of(array)
    storage.write_count, storage.buffer.filled = storage.write_count + 1, None
    return range(storage.buffer.start, storage.buffer.start + storage.buffer.nbytes)


def adopted(tensor: torch.Tensor, prototype: Handle) -> Any:
    """Return an array that takes over a tensor's memory, or None if DLPack has to carry it."""
    cuda, dtype, size = bridge.cuda_backend_of(prototype), _DTYPES.get(tensor.dtype), tensor.numel()
    if dtype is None or not size or type(cuda) is not CudaBackend or not _is_in_order(cuda):
        return None
    shape, strides = tuple(tensor.shape), tensor.stride()
    is_gapless = layout.reach(shape, strides)[1] + 1 == size and 0 not in strides
    is_as_stored = not (tensor.is_conj() or tensor.is_neg() or tensor.requires_grad)
    if not (
        tensor.is_cuda and tensor.get_device() == cuda.gpu.number and is_gapless and is_as_stored
    ):
        return None
    pointer = pointer_to(tensor.data_ptr(), size * dtype.itemsize, tensor, cuda.gpu)
    buffer = DeviceBuffer(cuda.pool, size * dtype.itemsize, pointer)
    array = prototype._new_like(views.phantom(shape, strides, dtype), Storage(cuda, buffer))
    if not tensor.is_inference():
        buffer.stand_in = view_of(array), tensor
    return array
