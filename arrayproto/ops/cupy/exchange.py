"""Sharing device memory with other libraries, by DLPack and ``__cuda_array_interface__``."""

from typing import Any

from arrayproto.common.errors import DeviceMismatchError
from arrayproto.common.locking import LOCK
from arrayproto.core.handle import Handle, storage_of, view_of
from arrayproto.core.interop.dlpack import is_on_gpu, marked_as_copy
from arrayproto.jit.ir.ops import DTYPES
from arrayproto.ops.cupy.bridge import as_cupy, cuda_backend_of, device_buffer_of, from_cupy
from arrayproto.runtime import views
from arrayproto.runtime.gpu.cuda.buffer import DeviceBuffer
from arrayproto.runtime.gpu.cuda.runtime import cupy

_ON_DEVICE = 2  # CUDA's type for memory that the host cannot read


def imported(prototype: Handle, data: object, copy: bool) -> Any:
    """Return an array with the memory of another library's, or with a copy of it."""
    backend = cuda_backend_of(prototype)
    with backend.gpu, backend.gpu.stream:
        theirs = cupy().from_dlpack(data) if is_on_gpu(data) else cupy().asarray(data)
    if theirs.dtype not in DTYPES:
        raise TypeError(
            f"a GPU array of {theirs.dtype} cannot be taken; convert it to float32 first"
        )
    if theirs.device.id != backend.gpu.number:
        raise DeviceMismatchError(
            f"the data is on GPU {theirs.device.id}, not on {backend.device!r}; "
            "wrap it there, and move it with to_device"
        )
    if theirs.size and backend.gpu.runtime.pointerGetAttributes(theirs.data.ptr).type != _ON_DEVICE:
        backend.gpu.must_wait = True
    array = from_cupy(prototype, theirs)
    if storage_of(array) is not None:
        device_buffer_of(array).share_permanently()
        array.setflags(write=not _is_read_only(data))
    return array.copy("K") if copy else array


def _is_read_only(data: Any) -> bool:
    try:
        return bool(data.__cuda_array_interface__["data"][1])
    except (AttributeError, RuntimeError, TypeError):  # they refuse it in several ways
        return False


def _prepared_for_sharing(array: Handle) -> DeviceBuffer:
    """Return an array's buffer, ready for another library to read and write."""
    if (storage := storage_of(array)) is not None:
        storage.prepare_for_writing()
    return device_buffer_of(array)


def dlpack(array: Any, options: dict[str, object]) -> object:
    """Return a DLPack capsule, and make the consumer's stream wait for ours."""
    if options.get("copy") and options.get("dl_device") in (None, array.__dlpack_device__()):
        return marked_as_copy(dlpack(array.copy("K"), {**options, "copy": None}))
    if view_of(array).dtype not in DTYPES:
        raise BufferError(f"DLPack cannot carry {view_of(array).dtype}")
    if not views.is_writeable(view_of(array)):
        raise BufferError("a read-only array cannot be shared by DLPack; share a copy of it")
    gpu = cuda_backend_of(array).gpu
    with LOCK, gpu, gpu.stream:
        if storage_of(array) is None:
            return marked_as_copy(cupy().asarray(view_of(array)).__dlpack__(**options))
        return as_cupy(array, _prepared_for_sharing(array).export_pointer()).__dlpack__(**options)


def cuda_array_interface(array: Handle) -> dict[str, Any]:
    """Return the description of an array, whose values are by then complete for any stream."""
    data, address = view_of(array), 0
    if data.size and (storage_of(array) is None or data.dtype not in DTYPES):
        raise AttributeError(f"this array of {data.dtype} is not held on the GPU")
    if data.size:
        with LOCK:
            buffer = _prepared_for_sharing(array)
            buffer.share_permanently()
        # We could name our stream instead of waiting, but PyTorch ignores it.
        cuda_backend_of(array).synchronize()
        address = buffer.address + views.offset(data)
    return {
        "version": 3,
        "shape": data.shape,
        "typestr": data.dtype.str,
        "strides": None if data.flags.c_contiguous else data.strides,
        "data": (address, not views.is_writeable(data)),
        "stream": None,
    }
