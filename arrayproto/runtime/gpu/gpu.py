"""The interface that each GPU driver implements, for the device and for its buffers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import islice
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

_REMEMBERED = 4096

# A deferred launch: a function and its arguments. Ctrl-C cannot interrupt one that is written in C.
Call = tuple[Callable[..., object], tuple[object, ...]]


class Launched(NamedTuple):
    """A launch as a driver sees it."""

    handle: int
    grid: tuple[int, int]
    block: int
    argument: bytes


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
    has_direct_path : bool
        Whether the compiled core may start its kernels, with a binding for each operand.
    driver : bytes or None
        The addresses through which the core calls the driver. Otherwise it uses `call`.
    leases : set
        A token for each piece of memory that another library can reach.
    has_foreign_work : bool
        Whether another library may still be using, on a stream of its own, memory that it has
        given back.
    """

    name: str
    description: str
    capacity = Capacity()
    has_addresses = False
    is_software = False
    optional_ops = frozenset([GATHER, SCAN])
    has_direct_path = has_foreign_work = False
    driver: bytes | None = None

    def __init__(self) -> None:
        self.leases: set[int] = set()
        self._kernels: dict[str, Any] = {}

    @abstractmethod
    def language(self, signature: Signature) -> Language:
        """Return the code generator for a kernel."""

    @abstractmethod
    def has_loop(self, ufunc: np.ufunc, inputs: tuple[DType, ...]) -> bool:
        """Tell whether its kernels have a ufunc's loop for the given dtypes."""

    @abstractmethod
    def compile(self, source: str) -> Any:
        """Return a compiled kernel, of whatever type the driver's `call` takes."""

    def compile_together(self, sources: Sequence[str]) -> list[Any]:
        """Do as `compile` does, for several kernels."""
        return list(map(self.compile, sources))

    def kernels(self, sources: Sequence[str]) -> list[Any]:
        """Return the kernel for each source, after compiling those that are new."""
        known = self._kernels
        found = {source: known.get(source) for source in sources}
        if new := [source for source, kernel in found.items() if kernel is None]:
            found.update(zip(new, self.compile_together(new), strict=True))
            known.update(found)
            for oldest in list(islice(known, max(len(known) - _REMEMBERED, 0))):
                del known[oldest]
        return [found[source] for source in sources]

    def ordered(self, is_shared: bool) -> AbstractContextManager[None]:
        """Return a context for starting work, which may be on memory that others can reach."""
        return nullcontext()

    def handle_of(self, kernel: Any) -> int:
        """Return a kernel's address in the `driver`."""
        return 0

    def graph_of(self, launches: Sequence[Launched]) -> tuple[int, object] | None:
        """Return the handle of a graph that replays some launches and its keeper, or None."""
        return None

    def note_filled(self, buffers: Sequence["GpuBuffer"]) -> None:  # noqa: B027
        """Say that the kernels which fill some buffers have all been started."""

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
    filled : object
        An event after which the bytes are complete, or None. Every write has to clear it.
    """

    __slots__ = ("address", "device", "filled", "nbytes", "pool")

    device: Gpu
    start: int
    filled: object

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
