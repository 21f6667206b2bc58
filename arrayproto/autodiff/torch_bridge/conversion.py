"""Convert between our arrays and tensors, without a copy wherever PyTorch allows."""

from typing import Any

import torch

from arrayproto.autodiff.torch_bridge import resident
from arrayproto.backends.api import from_dlpack
from arrayproto.core.handle import Handle, Proxy, Tracer, backend_of, storage_of


def is_shareable(array: Any) -> bool:
    """Tell whether a tensor can stand for an array's own memory."""
    if isinstance(array, Proxy):
        return array._held is array._wide() and is_shareable(array._held)
    has_memory = backend_of(array).device != "distributed"
    return has_memory and array.flags.writeable and min(array.strides, default=0) >= 0


def as_tensor(array: Any) -> torch.Tensor:
    """Return a tensor with an array's values: it shares the memory if that `is_shareable`."""
    if isinstance(array, Tracer):
        array._refuse_leaving("making a tensor of a layer's result")  # type: ignore[attr-defined]
        array = array._held
    array = array._wide() if isinstance(array, Proxy) else array
    if not is_shareable(array):
        array = array.to_device("cpu") if array.device == "distributed" else array.copy("C")
    if backend_of(array).is_remote or array.dtype.kind == "V":
        return torch.from_dlpack(array)
    return torch.from_numpy(array.to_numpy())


def memory_of(tensor: torch.Tensor) -> int:
    """Return the address of a tensor's storage, which is the same for tensors that alias."""
    return int(tensor.untyped_storage().data_ptr()) if tensor.layout == torch.strided else 0


def as_array(tensor: torch.Tensor, prototype: Handle, is_alone: bool) -> Any:
    """Return an array with a tensor's memory, of the type of `prototype` if that can hold it.

    `is_alone` says that no other tensor has that memory, so that work on the array may wait.
    """
    plain = tensor.detach().resolve_conj().resolve_neg()
    if is_alone and plain.is_cuda and (taken := resident.adopted(plain, prototype)) is not None:
        return taken
    is_on_host = not backend_of(prototype).device.startswith("cuda")
    if plain.is_cpu and is_on_host and plain.dtype != torch.bfloat16:
        array: Any = prototype._adopted(plain.numpy())
    else:
        array = from_dlpack(plain)
    storage = storage_of(array._held if isinstance(array, Proxy) else array)
    # PyTorch reuses freed memory in the order of its current stream, and we use the default one.
    is_in_order = plain.is_cpu or not torch.cuda.current_stream(plain.device).cuda_stream
    if is_alone and is_in_order and storage is not None and storage.is_shared:
        storage.buffer.borrow(True)
    return array
