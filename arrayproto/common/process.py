"""Keeps the C libraries in this process from working against our kernels."""

import ctypes
import mmap
import os
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

# glibc keeps up to twice this much free memory, once it has freed a block of this size.
_HEAP_BLOCK_BYTES = 2**24

# OpenBLAS's idle threads spin for two to this power of cycles. Its own default is 28.
_SPIN_VARIABLE, _SPIN_EXPONENT = "OPENBLAS_THREAD_TIMEOUT", "20"


def keep_heap() -> None:
    """Have malloc keep the memory of temporaries, instead of faulting it in for each new one."""
    # Its pages are never touched. A free-threaded Python's own objects do not come from malloc.
    with suppress(MemoryError):
        import_module("numpy").empty(_HEAP_BLOCK_BYTES, "B")


@cache
def shorten_blas_spin() -> None:
    """Have OpenBLAS's threads sleep soon after a product. They would hold our cores for 0.1 s.

    They read the variable as they start. If NumPy has started some, they are stopped just as
    before a ``fork``, unless another thread might be using them. Its next product starts new ones.
    """
    if _SPIN_VARIABLE in os.environ:
        return
    os.putenv(_SPIN_VARIABLE, _SPIN_EXPONENT)
    if (module := sys.modules.get("numpy._core._multiarray_umath")) is None:
        return
    with suppress(AttributeError, OSError):  # NumPy may have another BLAS.
        numpy = ctypes.PyDLL(module.__file__)
        read_variables, stop_threads = numpy.openblas_read_env, numpy.blas_thread_shutdown_
        if len(sys._current_frames()) == 1:
            read_variables()
            stop_threads()


def page_out_code(library: str) -> None:
    """Let Linux take back the pages of a library's code. Any that is used again is mapped anew."""
    with suppress(OSError):  # Other systems have no such file.
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            addresses, permissions, *_, path = line.split()
            if permissions == b"r-xp" and library.encode() in path:
                start, stop = (int(address, 16) for address in addresses.split(b"-"))
                span = ctypes.c_void_p(start), ctypes.c_size_t(stop - start)
                ctypes.CDLL(None).madvise(*span, mmap.MADV_DONTNEED)
