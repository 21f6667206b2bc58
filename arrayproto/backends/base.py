"""What the graph needs from a backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from numpy.typing import NDArray

from arrayproto.jit.kernel import Step
from arrayproto.jit.schedule import FusionLimits


class Buffer(ABC):
    """A run of bytes on a device."""

    __slots__ = ()

    nbytes: int

    @property
    @abstractmethod
    def is_shared(self) -> bool:
        """Whether code outside the library can reach the bytes."""

    @property
    @abstractmethod
    def memory(self) -> NDArray[Any]:
        """The bytes, for views that stay inside the library."""

    @abstractmethod
    def export(self) -> NDArray[Any]:
        """Return the bytes for views that leave the library. They make the buffer shared."""


# A buffer, and a byte offset into it.
Place = tuple[Buffer, int]

# By slot, a place or a scalar's value.
Arguments = Mapping[int, Any]


class Overwrite:
    """A store into existing memory, which must happen wholly or not at all."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.happened = False

    def carry_out(self, action: Callable[[], object]) -> None:
        """Run `action` to its end even if interrupted. Running it twice must do no harm."""
        try:
            self.happened = True
            action()
        except KeyboardInterrupt:
            action()
            raise


class Backend(ABC):
    """A device's memory and kernels, under one configuration.

    Attributes
    ----------
    device : str
        The name of the device.
    config : object
        The options that arrays on this backend were created with.
    fusion : FusionLimits
        What the scheduler may fuse.
    """

    device: str
    config: Any
    fusion: ClassVar[FusionLimits]

    @abstractmethod
    def allocate(self, nbytes: int) -> Buffer:
        """Return an uninitialised buffer."""

    @abstractmethod
    def duplicate(self, buffer: Buffer) -> Buffer:
        """Return a copy of a buffer."""

    @abstractmethod
    def adopt(self, array: NDArray[Any]) -> Place:
        """Return the place of a plain array's first element, without copying if possible."""

    @abstractmethod
    def run(self, step: Step, arguments: Arguments, overwrite: Overwrite | None) -> int:
        """Run a step and return its floating-point status.

        With `overwrite`, the step has one store, which may overlap what it loads.
        """

    @abstractmethod
    def source(self, step: Step) -> str:
        """Return the source code that a step compiles from."""
