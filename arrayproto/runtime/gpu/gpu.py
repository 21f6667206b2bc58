"""The interface that each GPU driver implements, for the device and for its buffers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from arrayproto.common.errors import UnsupportedError
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.layout import Shape
from arrayproto.jit.ir.ops import DTYPES, GATHER, SCAN, DType
from arrayproto.jit.kernel import Step
from arrayproto.jit.render.gpu.language import Language, Signature
from arrayproto.runtime import copies, views
from arrayproto.runtime.remote import SpanBuffer

# A deferred launch: a function and its arguments. Ctrl-C cannot interrupt one that is written in C.
Call = tuple[Callable[..., object], tuple[object, ...]]


class Capacity(NamedTuple):
    """The limits that a device puts on a tiling.

    Attributes
    ----------
    largest_block : int
        The most threads in a block, as a power of two.
    pack_bytes : int
        The most bytes that one instruction loads or stores for a thread. It divides 16.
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
        The name that `devices` lists.
    description : str
        The hardware, for people and for the keys of measured speeds.
    has_addresses : bool
        Whether kernels take raw addresses. Otherwise each buffer is bound to the kernel.
    is_software : bool
        Whether it is an imitation that runs on the CPU.
    optional_ops : frozenset
        Those of `OPTIONAL_OPS` that its language has.
    """

    name: str
    description: str
    capacity = Capacity()
    has_addresses = False
    is_software = False
    optional_ops = frozenset([GATHER, SCAN])

    @abstractmethod
    def language(self, signature: Signature) -> Language:
        """Return the code generator for a kernel."""

    @abstractmethod
    def has_loop(self, ufunc: np.ufunc, inputs: tuple[DType, ...]) -> bool:
        """Tell whether its kernels have a ufunc's loop for the given dtypes."""

    @abstractmethod
    def compile(self, source: str) -> Any:
        """Return a compiled kernel, of whatever type the driver's `call` takes."""

    def check_iterations(self, kernel: Any, iterations: int) -> None:  # noqa: B027
        """Raise `UnsupportedError` if a thread cannot run so many iterations of a kernel."""

    @abstractmethod
    def call(
        self, kernel: Any, grid: Shape, block: int, argument: bytes, buffers: Sequence[Any]
    ) -> Call:
        """Return a kernel's launch on a grid of one or two axes, or raise `UnsupportedError`."""

    @abstractmethod
    def wait(self) -> None:
        """Wait for our own work."""


class GpuBuffer(SpanBuffer):
    """Bytes on a GPU.

    Attributes
    ----------
    start : int
        The position of the first byte as kernels see it: its address, or zero.
    """

    __slots__ = ("address", "device", "nbytes", "pool")

    device: Gpu
    start: int

    @abstractmethod
    def sibling(self, nbytes: int) -> Self:
        """Return an uninitialised buffer from the same pool."""

    @abstractmethod
    def take_over(self, other: Self) -> None:
        """Switch to the memory of another buffer of the same size."""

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
