"""What CuPy does not offer of NVIDIA's driver, and what the compiled core calls itself."""

import ctypes
import struct
import weakref
from collections.abc import Sequence
from ctypes import byref, c_uint, c_void_p
from functools import cache

from arrayproto.runtime.gpu.cuda.runtime import driver_library, nvidia_library
from arrayproto.runtime.gpu.gpu import Launched

# These follow the context in `Driver` of common/native/gpu/driver.c.
_FOR_THE_CORE = """cuCtxGetCurrent cuCtxPushCurrent_v2 cuCtxPopCurrent_v2 cuLaunchKernel
    cuGraphLaunch cuMemcpyDtoH_v2"""


class _KernelNode(ctypes.Structure):
    _fields_ = (
        ("kernel", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("parameters", c_void_p),
        ("extra", c_void_p),
    )


class Graph:
    """A CUDA graph that is ready to start. It lives for as long as this object does."""

    def __init__(self, library: ctypes.CDLL, handle: int) -> None:
        self.handle = handle
        weakref.finalize(self, library.cuGraphExecDestroy, c_void_p(handle)).atexit = False


class Context:
    """The context of a device, which has to be the current one when this is made or used.

    Attributes
    ----------
    has_events : bool
        Whether an event can stand for all its streams, as from CUDA 12.5.
    """

    def __init__(self) -> None:
        self._library, self._handle = driver_library(), c_void_p()
        self._library.cuCtxGetCurrent(byref(self._handle))
        self.has_events = hasattr(self._library, "cuCtxRecordEvent")

    def packed(self) -> bytes:
        """Return the addresses that the compiled core needs."""
        functions = (getattr(self._library, name) for name in _FOR_THE_CORE.split())
        addresses = [self._handle.value, *(ctypes.cast(f, c_void_p).value for f in functions)]
        return struct.pack(f"{len(addresses)}P", *addresses)

    def record(self, event: int) -> bool:
        """Have an event stand for the work of all streams so far. Tell whether it does."""
        return self.has_events and not self._library.cuCtxRecordEvent(self._handle, c_void_p(event))

    def wait_for(self, event: int) -> bool:
        """Have the later work of all streams wait for an event. Tell whether it will."""
        return self.has_events and not self._library.cuCtxWaitEvent(self._handle, c_void_p(event))

    def graph_of(self, launches: Sequence[Launched]) -> Graph | None:
        """Return a graph of launches that follow each other, or None if the driver refuses it.

        It is built node by node, since capturing a stream would disturb other libraries' threads.
        """
        library, graph, ready, last = self._library, c_void_p(), c_void_p(), c_void_p()
        if library.cuGraphCreate(byref(graph), 0):
            return None
        try:
            for handle, grid, block, argument in launches:
                parameters = (ctypes.c_char_p * 1)(argument)
                kernel = _KernelNode(handle, (*grid, 1), (block, 1, 1), 0)
                kernel.parameters = ctypes.addressof(parameters)
                before = (
                    (byref(c_void_p(last.value)) if last else None),
                    ctypes.c_size_t(bool(last)),
                )
                if library.cuGraphAddKernelNode(byref(last), graph, *before, byref(kernel)):
                    return None
            library.cuGraphInstantiateWithFlags(byref(ready), graph, ctypes.c_ulonglong(0))
        finally:
            library.cuGraphDestroy(graph)
        return Graph(library, ready.value) if ready.value else None


@cache
def packed_cublas(device: int) -> bytes | None:
    """Return a handle of cuBLAS for the current device, and the address of its product."""
    library, handle = nvidia_library("cublas"), c_void_p()
    if library is None or library.cublasCreate_v2(byref(handle)):
        return None
    product = ctypes.cast(library.cublasGemmStridedBatchedEx, c_void_p)
    return struct.pack("2P", handle.value, product.value)
