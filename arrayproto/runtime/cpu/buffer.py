"""Host memory, and knowing whether anybody outside the library can reach it."""

import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import compiled, limits
from arrayproto.common.settings import setting
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.runtime import views
from arrayproto.runtime.cpu.pool import ALIGNMENT, POOL


def side_by_side(
    function: Callable[..., Any], *arguments: Sequence[Any], threads: int = sys.maxsize
) -> list[Any]:
    """Do as ``map`` does, on at most `threads` threads, which have the caller's ``np.errstate``."""
    threads = min(threads, len(arguments[0]))
    if threads < 2 or not threading.main_thread().is_alive():
        return list(map(function, *arguments))
    # This import also fails while Python is shutting down.
    from concurrent.futures import ThreadPoolExecutor

    context = copy_context()
    with ThreadPoolExecutor(threads) as workers:
        return list(workers.map(lambda *args: context.copy().run(function, *args), *arguments))


class PooledBytes(views.Bytes):
    """Goes back to the pool when the buffer and every view of it are gone."""

    __slots__ = ()

    @compiled.shielded
    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing() and hasattr(self, "keeper"):  # Ctrl-C can cut __init__ short
            POOL.give_back(self.keeper)


class HostBuffer(Buffer):
    """Bytes in main memory.

    NumPy makes every view refer to the array that it ultimately came from. So foreign views are
    alive exactly while the origin that was exported is, or, for adopted memory, while the array
    that owns it has another reference than ours.
    """

    __slots__ = ("_bytes", "_exported", "_is_borrowed", "_memory", "address", "nbytes")

    def __init__(self, memory: views.Bytes) -> None:
        self.address = memory.address
        self.nbytes = memory.nbytes
        self._is_borrowed = False
        self._bytes = memory
        self._memory: NDArray[Any] | None = None
        self._exported: weakref.ref[NDArray[Any]] | None = None

    @classmethod
    def allocate(cls, nbytes: int) -> "HostBuffer":
        """Return aligned, uninitialised memory from the pool."""
        block = POOL.take(nbytes)
        return cls(PooledBytes(-(-views.address(block) // ALIGNMENT) * ALIGNMENT, nbytes, block))

    @classmethod
    def adopt(cls, array: NDArray[Any]) -> "HostBuffer":
        """Return the memory that a non-empty array spans."""
        start, stop = views.byte_range(array)
        owner = array
        while isinstance(owner.base, np.ndarray) and not owner.flags.owndata:
            owner = owner.base
        return cls(views.Bytes(start, stop - start, owner, views.is_writeable(array)))

    @property
    def is_shared(self) -> bool:
        """Whether code outside the library can reach the bytes."""
        if self._exported is not None and self._exported() is not None:
            return True
        if type(self._bytes) is PooledBytes or self._is_borrowed:
            return False
        return not self._bytes.keeper.flags.owndata or sys.getrefcount(self._bytes.keeper) > 2

    @property
    def memory(self) -> NDArray[Any]:
        """The bytes, for views that stay inside the library."""
        if self._memory is None:
            self._memory = np.asarray(self._bytes)
        return self._memory

    def borrow(self, is_borrowed: bool) -> None:
        """Say whether the owner of adopted memory has promised to leave it alone for now."""
        self._is_borrowed = is_borrowed

    def write(self, start: int, data: NDArray[np.uint8]) -> None:
        """Copy bytes in. Many go on several threads, since one cannot keep the memory busy."""
        target = self.memory[start : start + data.size]
        count = min(setting("threads"), data.size // limits.TRANSFER_BYTES)
        if count < 2:
            np.copyto(target, data)
            return
        side_by_side(np.copyto, np.array_split(target, count), np.array_split(data, count))

    def fetch(self, view: NDArray[Any]) -> NDArray[Any]:
        """Return the elements that a view stands for."""
        return views.moved(view, self.memory, views.offset(view))

    def export(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Return the bytes for views that leave the library. They make the buffer shared."""
        origin = None if self._exported is None else self._exported()
        if origin is None:
            origin = np.asarray(views.Elements(self._bytes, dtype))
            self._exported = weakref.ref(origin)
        return origin
