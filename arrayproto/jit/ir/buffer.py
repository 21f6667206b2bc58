"""What the graph's leaves hold: bytes on some device. Each runtime has its own kind."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Stands for the memory of bytes that are elsewhere. No view lies over it, so none seems up to date.
NOT_ON_HOST: NDArray[Any] = np.empty(0, np.uint8)


class Buffer(ABC):
    """A run of bytes. These are all the methods that the core calls.

    Attributes
    ----------
    is_on_device : bool
        Whether the current values are only outside main memory.
    """

    __slots__ = ()

    nbytes: int
    is_on_device = False

    @property
    @abstractmethod
    def is_shared(self) -> bool:
        """Whether code outside the library can reach the bytes."""

    @property
    @abstractmethod
    def memory(self) -> NDArray[Any]:
        """The bytes, for views that stay inside the library, or `NOT_ON_HOST`."""

    @abstractmethod
    def write(self, start: int, data: NDArray[np.uint8]) -> None:
        """Copy bytes from main memory."""

    @abstractmethod
    def fetch(self, view: NDArray[Any]) -> NDArray[Any]:
        """Return in main memory the elements that a view stands for. A device's are copied."""

    def read(self, start: int, into: NDArray[np.uint8]) -> None:
        """Copy bytes to main memory."""
        into[...] = self.on_host().memory[start : start + into.size]

    def export(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Return `memory` for views that leave the library. They make the buffer shared."""
        raise BufferError("these bytes are not in main memory")

    def borrow(self, is_borrowed: bool) -> None:  # noqa: B027
        """Say whether the owner of adopted memory has promised to leave it alone for now."""

    # The rest matter only to a buffer that moves between devices.

    def on_host(self) -> "Buffer":
        """Return its part in main memory, up to date."""
        return self

    def move_to_host(self, to_write: bool) -> None:  # noqa: B027
        """Make `memory` the bytes, for NumPy to read or with `to_write` to change."""

    def resident_at(self, location: str) -> "Buffer | None":
        """Return its part at a backend's location, if that has the current values."""
        return None
