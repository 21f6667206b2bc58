"""What the shared code needs of a GPU, and of its memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from arrayproto.common.errors import UnsupportedError
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import DTYPES, DType
from arrayproto.jit.kernel import Step
from arrayproto.jit.render.gpu.language import Language, Signature
from arrayproto.runtime import copies, views
from arrayproto.runtime.remote import SpanBuffer

# A function and its arguments. If it is written in C, Ctrl-C cannot come between its steps.
Call = tuple[Callable[..., object], tuple[Any, ...]]


class Capacity(NamedTuple):
    """What a tiling may ask of a device.

    Attributes
    ----------
    largest_block : int
        Threads, as a power of two.
    pack_bytes : int
        The most that one instruction moves for a thread. It divides 16.
    unrolled_cost : int
        The most work, in additions, that is worth unrolling. More only takes registers.
    """

    largest_block: int = 256
    pack_bytes: int = 16
    unrolled_cost: int = 1024


class Gpu(ABC):
    """One device, on which all our work runs in order.

    Attributes
    ----------
    name : str
        As `devices` lists it.
    description : str
        The hardware, for people and for the keys of measured speeds.
    has_addresses : bool
        Whether a kernel's argument can point anywhere. Otherwise it is given its memories.
    is_software : bool
        Whether it is an imitation that runs on the CPU.
    """

    name: str
    description: str
    capacity = Capacity()
    has_addresses = False
    is_software = False

    @abstractmethod
    def language(self, signature: Signature) -> Language:
        """Return what writes a kernel for it."""

    @abstractmethod
    def has_loop(self, ufunc: np.ufunc, inputs: tuple[DType, ...]) -> bool:
        """Tell whether its kernels have a ufunc's loop for the given dtypes."""

    @abstractmethod
    def compile(self, source: str) -> Any:
        """Return a kernel."""

    def check_turns(self, kernel: Any, turns: int) -> None:  # noqa: B027
        """Raise `UnsupportedError` if a thread cannot go round a kernel's loops so often."""

    @abstractmethod
    def call(
        self,
        kernel: Any,
        grid: tuple[int, ...],
        block: int,
        argument: bytes,
        memories: Sequence[Any],
    ) -> Call:
        """Return what starts a kernel on a grid of one or two axes, or raise `UnsupportedError`."""

    @abstractmethod
    def wait(self) -> None:
        """Wait for our own work."""


class GpuBuffer(SpanBuffer):
    """Bytes on a GPU.

    Attributes
    ----------
    start : int
        What a kernel is told for the first byte: its address, or zero.
    """

    __slots__ = ()

    device: Gpu
    start: int

    @abstractmethod
    def sibling(self, nbytes: int) -> Self:
        """Return an uninitialised buffer from the same pool."""

    @abstractmethod
    def take_over(self, other: Self) -> None:
        """Stand for the memory of another buffer of the same size."""

    @abstractmethod
    def _copy(self, step: Step, offset: int, target: Self) -> None:
        """Start one of the steps of `copies`, from a byte offset into another buffer."""

    def fetch(self, view: NDArray[Any]) -> NDArray[Any]:
        """Return a copy, in main memory, of the elements that a view stands for."""
        strides = None if view.flags.forc else views.element_strides(view)
        if strides is not None and view.dtype in DTYPES:
            dense = layout.dense_like(view.shape, strides)
            if dense != strides:
                with suppress(UnsupportedError):  # close the gaps before it crosses the bus
                    gathered = self.sibling(view.nbytes)
                    step = copies.step(view.dtype, view.shape, strides, dense)
                    self._copy(step, views.offset(view), gathered)
                    return gathered.fetch(views.phantom(view.shape, dense, view.dtype))
        return super().fetch(view)
