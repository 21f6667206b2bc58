"""The base of the backends whose buffers are on one device, outside main memory."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto import limits, views
from arrayproto.backends import copies
from arrayproto.backends.base import Backend, Buffer, Place, RemoteBuffer


class RemoteBackend(Backend):
    """Gets data there by copying."""

    is_remote = True
    sizes = limits.OffHost

    @abstractmethod
    def allocate(self, nbytes: int) -> RemoteBuffer:
        """Return an uninitialised buffer."""

    def duplicate(self, buffer: Buffer) -> RemoteBuffer:
        """Return a copy of a buffer."""
        copy, word = self.allocate(buffer.nbytes), np.dtype("u1" if buffer.nbytes % 4 else "u4")
        step = copies.step(word, (buffer.nbytes // word.itemsize,), (1,), (1,))
        self.run(step, {copies.SOURCE: (buffer, 0), copies.TARGET: (copy, 0)}, None)
        return copy

    def adopt(self, array: NDArray[Any]) -> Place:
        """Return the place of a plain array's first element, in a copy of the bytes it spans."""
        start, stop = views.byte_range(array)
        buffer = self.allocate(stop - start)
        buffer.write(0, np.asarray(views.Bytes(start, stop - start, array)))
        return buffer, views.address(array) - start
