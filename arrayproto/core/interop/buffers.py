"""The buffer protocol, and noticing a write into a copy that a library took for the array."""

import sys
import threading
import warnings
import weakref
from types import CodeType, FrameType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common.callers import is_installed, package_of, users_line
from arrayproto.common.hooks import Cause
from arrayproto.common.libraries import Needs, needs_in
from arrayproto.core.handle import Handle
from arrayproto.runtime import views

# Python's flags. The last is what `memoryview` asks for, and through it NumPy, which tries this
# protocol before `__array__`. It does not say whether the caller will write.
_WRITABLE, _FORMAT, _ANY_LAYOUT = 0x1, 0x4, 0x11C

_CHECKSUM_COLUMNS = 1021


class NoBufferError(BufferError, TypeError):
    """Code that tests for the buffer protocol catches either of these."""


class _Thread(threading.local):
    """The last request that failed, with the instruction that made it."""

    failure: tuple[CodeType, int, BaseException] | None = None


_thread = _Thread()


def raise_swallowed(caller: FrameType) -> None:
    """Raise what NumPy has just dropped, such as a Ctrl-C, when it asked for a buffer."""
    failure, _thread.failure = _thread.failure, None
    if failure is not None and failure[:2] == (caller.f_code, caller.f_lasti):
        raise failure[2]


class Buffers(Handle):
    """Lets an array serve wherever Python takes a bytes-like object."""

    __slots__ = ()

    def _as_buffer(self, flags: int, depth: int = 1) -> NDArray[Any]:
        """Return the ndarray that answers a request. The caller is `depth` frames up."""
        caller, dtype = sys._getframe(depth), self._view.dtype
        if self._is_remote and flags & (_WRITABLE | _FORMAT):  # Only plain bytes can be a copy.
            raise NoBufferError(
                f"an array on {self._backend.device} has no main memory to share; "
                "np.asarray(x) gives a copy"
            )
        # NumPy would build such a dtype from the buffer's format, which says less.
        is_lossy = flags == _ANY_LAYOUT and (dtype.kind not in "biufc" or dtype.metadata)
        if is_lossy or needs_in(caller.f_globals) & Needs.NO_BUFFER:
            raise NoBufferError(f"this wrapped array of {dtype} gives no buffer; use np.asarray(x)")
        try:
            plain = self._export(Cause.CONVERTED)
        except BaseException as error:
            _thread.failure = caller.f_code, caller.f_lasti, error
            raise
        if self._is_remote:
            plain.flags.writeable = False
        return plain

    def __buffer__(self, flags: int, /) -> memoryview:
        return self._as_buffer(flags, depth=2).data


def is_for_a_library(caller: FrameType) -> bool:
    """Tell whether a library asks for an ndarray. A compiled one has no frame of its own."""
    if not is_installed(caller.f_code.co_filename):
        return not any(name.endswith(("array", "array__")) for name in caller.f_code.co_names)
    while package_of(caller) == "numpy" and not needs_in(caller.f_globals) and caller.f_back:
        caller = caller.f_back  # It is a helper such as `asarray_chkfinite`.
    return Needs.NDARRAYS in needs_in(caller.f_globals)


def watched(copy: NDArray[Any], original: str) -> NDArray[Any]:
    """Return a copy that warns, once it is freed, if it has been written."""
    if not copy.size or not views.is_writeable(copy):
        return copy
    low, high = views.byte_range(copy)
    origin = np.asarray(views.Bytes(low, high - low, copy))
    watch(origin[:], original)
    return views.moved(copy, origin, views.address(copy) - low)


def watch(part: NDArray[np.uint8], original: str) -> None:
    """Warn when the origin of some bytes is freed, if they have been written."""
    origin: Any = part.base
    memory = views.Bytes(views.address(part), part.nbytes, origin.base)
    weakref.finalize(origin, _warn_if_written, memory, _checksum(memory), original, users_line())


def _checksum(memory: views.Bytes) -> bytes:
    """Add up words by column, which notices a permutation too, and runs at the memory's speed."""
    data = np.asarray(memory)
    whole = data.size - data.size % (8 * _CHECKSUM_COLUMNS)
    sums = data[:whole].view(np.uint64).reshape(-1, _CHECKSUM_COLUMNS).sum(axis=0)
    return bytes(sums.tobytes() + data[whole:].tobytes())


def _warn_if_written(
    memory: views.Bytes, checksum: bytes, original: str, line: tuple[str, int]
) -> None:
    if _checksum(memory) != checksum:
        message = (
            f"a library has written into its copy of {original}, which has not changed. "
            "If it should, pass an ndarray instead, and copy the result back"
        )
        warnings.warn_explicit(message, RuntimeWarning, *line)
