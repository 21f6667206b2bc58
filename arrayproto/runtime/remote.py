"""The base of the backends whose buffers are on one device, outside main memory."""

from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import limits
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.runtime import copies, views
from arrayproto.runtime.base import Backend, Place, RemoteBuffer
from arrayproto.runtime.cpu.buffer import HostBuffer

_serial_numbers = count()
_ADDRESS_BITS = 44


def made_up_address() -> int:
    """Return an address for memory that has none, too far from the others to overlap them."""
    return (2**18 + next(_serial_numbers) % 2**18) << _ADDRESS_BITS  # which stays under 2**63


class SpanBuffer(RemoteBuffer):
    """A remote buffer that fetches a view by reading the whole range of bytes that it spans."""

    __slots__ = ()

    def fetch(self, view: NDArray[Any]) -> NDArray[Any]:
        """Return a copy, in main memory, of the elements that a view stands for."""
        if view.size <= 1:
            result = np.empty(view.shape, view.dtype)
            if view.size:
                self.read(views.offset(view), result.reshape(1).view(np.uint8))
            return result
        start, stop = views.span(view)
        origin = HostBuffer.allocate(stop - start).memory
        self.read(start, origin)
        first = views.offset(view) - start
        result = np.ndarray(view.shape, view.dtype, origin, first, view.strides)
        return result.copy("K") if first or result.nbytes != stop - start else result


class RemoteBackend(Backend):
    """A backend that adopts an array by copying it to the device."""

    is_remote, has_status = True, False
    sizes = limits.OffHost

    def duplicate(self, buffer: Buffer) -> Buffer:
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
