"""Convolutions through cuDNN, where that is installed. It reads the windows where they lie."""

from functools import lru_cache

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.core.handle import Duck, Handle, view_of
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import SINGLE, DType
from arrayproto.ops.arguments import decline_if, declining, on_device
from arrayproto.ops.cupy.bridge import address_of, cuda_backend_of, library_context
from arrayproto.ops.cupy.calls import native
from arrayproto.ops.keys import Convolution, convolve
from arrayproto.runtime import views
from arrayproto.runtime.gpu.cuda import cudnn
from arrayproto.runtime.gpu.cuda.device import CudaDevice

# There is no float64, for which some of cuDNN 9.19's engines scale the result by garbage.
_DTYPES = {
    np.dtype(np.float32): cudnn.FLOAT,
    np.dtype(np.float16): cudnn.HALF,
    np.dtype(np.uint16): cudnn.BFLOAT16,
    np.dtype(np.int8): cudnn.INT8,
}


@lru_cache(maxsize=1024)
def _plan(
    gpu: CudaDevice, convolution: Convolution, given: DType, result: DType
) -> cudnn.Plan | None:
    wanted, shapes, stride, padding, dilation = convolution
    dtypes = [_DTYPES[result if role == wanted else given] for role in range(len(shapes))]
    if gpu.runtime.is_hip or cudnn.library() is None or min(map(min, padding)) < 0:
        return None
    try:
        with gpu:
            return cudnn.Plan(gpu.number, wanted, shapes, dtypes, stride, padding, dilation)
    except UnsupportedError:
        return None


def _gapless(prototype: Handle, operand: object) -> Duck:
    array = on_device(prototype, operand)
    data = view_of(array)
    is_aligned = views.offset(data) % cudnn.ALIGNMENT == 0
    return array if data.flags.c_contiguous and is_aligned else array.copy("C")


@native(convolve)
def _convolve(prototype: Handle, first: Duck, second: Duck, convolution: Convolution) -> object:
    backend, given = cuda_backend_of(prototype), first.dtype
    decline_if(given != second.dtype or given not in _DTYPES)
    images, filters, _ = convolution.shapes
    decline_if(given == np.int8 and images[-1] != filters[-1])  # XLA has seen wrong groups there.
    dtype, shape = SINGLE if given == np.int8 else given, convolution.shapes[convolution.wanted]
    if (plan := _plan(backend.gpu, convolution, given, dtype)) is None:
        return NotImplemented
    arrays: list[Handle | Duck] = [_gapless(prototype, first), _gapless(prototype, second)]
    with library_context(prototype, arrays):
        result = prototype._allocated(shape, layout.dense_strides(shape), dtype)
        arrays.insert(convolution.wanted, result)
        addresses = list(map(address_of, arrays))
        decline_if(any(x % cudnn.ALIGNMENT for x in addresses))  # as another library's may be
        with declining(MemoryError):  # Copying the windows part by part may still fit.
            workspace = backend.pool.allocate(plan.workspace_bytes)
        plan.run(addresses, workspace.ptr)
    return result
