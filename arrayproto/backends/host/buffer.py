"""Host memory, and knowing whether anybody outside the library can reach it."""

import sys
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto import views
from arrayproto.backends.base import Buffer
from arrayproto.backends.host.pool import ALIGNMENT, POOL


class _PooledBytes(views.Bytes):
    """Goes back to the pool when the buffer and every view of it are gone."""

    __slots__ = ()

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing() and hasattr(self, "keeper"):  # Ctrl-C can cut __init__ short
            POOL.give_back(self.keeper)


class HostBuffer(Buffer):
    """Bytes in main memory.

    NumPy makes every view refer to the array that it ultimately came from. So foreign views are
    alive exactly while the origin that was exported is, or, for adopted memory, while the array
    that owns it has another reference than ours.

    Attributes
    ----------
    is_borrowed : bool
        Whether the owner of adopted memory has promised to leave it alone for now.
    """

    __slots__ = ("_bytes", "_exported", "_memory", "address", "is_borrowed", "nbytes")

    def __init__(self, memory: views.Bytes) -> None:
        self.address = memory.address
        self.nbytes = memory.nbytes
        self.is_borrowed = False
        self._bytes = memory
        self._memory: NDArray[Any] | None = None
        self._exported: weakref.ref[NDArray[Any]] | None = None

    @classmethod
    def allocate(cls, nbytes: int) -> "HostBuffer":
        """Return aligned, uninitialised memory from the pool."""
        block = POOL.take(nbytes)
        return cls(_PooledBytes(-(-views.address(block) // ALIGNMENT) * ALIGNMENT, nbytes, block))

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
        if type(self._bytes) is _PooledBytes or self.is_borrowed:
            return False
        return not self._bytes.keeper.flags.owndata or sys.getrefcount(self._bytes.keeper) > 2

    @property
    def memory(self) -> NDArray[Any]:
        """The bytes, for views that stay inside the library."""
        if self._memory is None:
            self._memory = np.asarray(self._bytes)
        return self._memory

    def export(self) -> NDArray[Any]:
        """Return the bytes for views that leave the library. They make the buffer shared."""
        origin = None if self._exported is None else self._exported()
        if origin is None:
            origin = np.asarray(self._bytes)
            self._exported = weakref.ref(origin)
        return origin
