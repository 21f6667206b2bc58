"""What another package needs to add a device.

It subclasses `Target`, and names that class in an entry point of the group ``arrayproto.backends``.
The name of the entry point is then that of the device.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

__all__ = ["Kernel", "Target", "Value", "View"]


@dataclass(frozen=True)
class Value:
    """One value in a kernel's body.

    Attributes
    ----------
    op : ufunc or str
        A ufunc, whose loop the arguments have the dtypes of; or ``"load"``, ``"index"``,
        ``"scalar"``, ``"cast"``, ``"bitcast"``, ``"where"`` or ``"reduce"``. Others may be added.
    dtype : dtype
    args : tuple of int
        The positions of earlier values.
    param : object
        The number of the view for a load or an index, and that of a scalar; the ufunc of a
        reduction; or which of a ufunc's outputs this is.
    """

    op: Any
    dtype: np.dtype[Any]
    args: tuple[int, ...]
    param: Any


@dataclass(frozen=True)
class Kernel:
    """A nest of loops and its body, free of sizes and data.

    Attributes
    ----------
    reduced : tuple of bool
        For each loop, whether the reductions run along it. Later values can use their results.
    values : tuple of Value
    stores : tuple
        Pairs of a value's position and the number of the view that it goes to. No such view
        overlaps one that is loaded.
    """

    reduced: tuple[bool, ...]
    values: tuple[Value, ...]
    stores: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class View:
    """An operand, with an axis for each loop. One that it does not move along has length one.

    Attributes
    ----------
    memory : object
        What `Target.allocate` gave. An index has None: its values are its own offsets.
    shape : tuple of int
    dtype : dtype
    offset : int
    strides : tuple of int
        Like the offset, in bytes.
    """

    memory: Any
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int
    strides: tuple[int, ...]


class Target(ABC):
    """A device. Its memory is by default an ndarray of bytes.

    It is made once, with no arguments, and may then raise `BackendUnavailableError` with the fix.
    Its methods are called one at a time, and must take effect in that order.
    """

    @abstractmethod
    def compile(
        self, kernel: Kernel
    ) -> Callable[[Sequence[int], Sequence[View], Sequence[Any]], None]:
        """Return a function that takes the extent of each loop, the views and the scalars.

        Raise ``NotImplementedError`` to leave a kernel to the counted fallback.
        """

    def allocate(self, nbytes: int) -> Any:
        """Return uninitialised memory, which is to be freed with that object."""
        return np.empty(nbytes, np.uint8)

    def read(self, memory: Any, start: int, into: NDArray[np.uint8]) -> None:
        """Copy bytes to main memory."""
        into[...] = memory[start : start + into.size]

    def write(self, memory: Any, start: int, data: NDArray[np.uint8]) -> None:
        """Copy bytes from main memory."""
        memory[start : start + data.size] = data

    def wait(self) -> None:  # noqa: B027
        """Wait for the kernels that have been started."""
