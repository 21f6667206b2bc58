"""What the graph needs from a backend."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from itertools import starmap
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import compiled, limits
from arrayproto.common.errors import FallbackError, FallbackWarning, UnsupportedError, warn_user
from arrayproto.common.settings import setting
from arrayproto.jit.ir.buffer import NOT_ON_HOST, Buffer
from arrayproto.jit.ir.nodes import Node
from arrayproto.jit.ir.ops import REDUCE, DType, Kind
from arrayproto.jit.kernel import Step
from arrayproto.jit.schedule import FusionLimits

# By function, the steps with it that a backend has had to leave to the CPU.
STEP_FALLBACKS: Counter[Callable[..., object]] = Counter()


class Scope(Enum):
    """Which devices an implementation of a NumPy function serves."""

    RECORDED = "all: it adds nodes to the graph"
    FUSED = "all: it calls other functions that do"
    REMOTE = "those outside main memory: it calls other NumPy functions"
    CPU = "main memory"
    PIECES = "main memory: it is the fallback, with NumPy called on pieces"
    CUPY = "CUDA and ROCm"
    PORTABLE = "OpenCL and WebGPU"
    DASK = "distributed chunks"

    __hash__ = object.__hash__  # An enum's own is written in Python, and each call looks one up.


class Sizes(Protocol):
    """The two sizes that `limits` describes, for one backend."""

    LAZY_SIZE: int
    LAUNCH_SIZE: int


class Launches(Protocol):
    """What the compiled core needs to start a GPU's kernels itself."""

    def for_guest(self, allocate: Callable[[int], object]) -> "Launches":
        """Return the same for an auto-placed backend, given its way to a buffer on that GPU."""


class RemoteBuffer(Buffer):
    """Bytes outside main memory. Their views lie over a phantom for good.

    Attributes
    ----------
    address : int
        Where they would be if they were in main memory, for telling whether arrays overlap.
    """

    __slots__ = ()

    is_on_device = True
    memory = NOT_ON_HOST
    address: int

    @abstractmethod
    def read(self, start: int, into: NDArray[np.uint8]) -> None:
        """Copy bytes to main memory."""


# A buffer, and a byte offset into it.
Place = tuple[Buffer, int]

# By slot, a place or a scalar's value.
Arguments = Mapping[int, Any]


class Overwrite:
    """Stores into existing memory, which must happen once, and wholly or not at all.

    Attributes
    ----------
    places : sequence
        Where each store goes.
    actions : list
        Its first item, once there is one, is what changes the memory.
    is_withdrawn : bool
        Whether it has been given up or replaced, and so must not begin.
    """

    is_withdrawn = False

    def __init__(self, places: Sequence[Place] = ()) -> None:
        self.places = places
        self.actions: list[Callable[[], object]] = []

    @property
    def is_applied(self) -> bool:
        """Whether memory may have begun to change, so that only `finish` is left to do."""
        return bool(self.actions)

    @property
    def is_finished(self) -> bool:
        """Whether the action has run to its end."""
        return self.actions[:1] == [_finished]

    def apply(self, action: Callable[[], object]) -> None:
        """Change the memory through `action`. Running that again must only finish what is left."""
        self.actions.append(action)  # a signal handler's may have come first, and then wins
        self.finish()

    def finish(self) -> None:
        """Run the action to its end, even if it is interrupted."""
        action = self.actions[0]
        try:
            action()
        except BaseException:
            action()
            self.actions[0] = _finished
            raise
        self.actions[0] = _finished  # which also lets go of the action's memory


def _finished() -> None:
    return None


def once(
    function: Callable[..., object], calls: Iterable[Sequence[object]], alive: object = None
) -> Callable[[], object]:
    """Return an action that calls a function written in C once with each of some arguments.

    The iterator is consumed in C, so no signal handler runs between the calls. The action keeps
    `alive` from being freed.
    """
    remaining = starmap(function, calls)
    return lambda: (list(remaining), alive)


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
    is_remote : bool
        Whether the buffers are outside main memory.
    has_status : bool
        Whether its kernels report floating-point errors.
    is_gpu : bool
        Whether it is a `GpuBackend`.
    is_auto_placed : bool
        Whether it chooses among devices, so that an operand on an explicit device wins over it.
    is_software : bool
        Whether the device only imitates a GPU on the CPU.
    optional_ops : frozenset
        Those of `OPTIONAL_OPS` that its kernels have.
    kernel_threads : int or None
        The threads of a kernel on the CPU, unless the setting decides.
    sizes : Sizes
        From how many elements operations are recorded, and launched alone.
    gather_limit : float
        The most bytes that a fallback may bring to the host.
    library : tuple of Scope
        Where in the registry to look, in order, for a function that cannot be recorded.
    waiting_steps : float
        The most writes of a chain that should wait for the next.
    launcher, guest_launcher : Launches or None
        The second serves an auto-placed backend's work on data that is already on a GPU.
    """

    device: str
    config: object
    fusion: FusionLimits
    is_remote: ClassVar[bool] = False
    has_status: ClassVar[bool] = True
    is_gpu: ClassVar[bool] = False
    is_auto_placed: ClassVar[bool] = False
    is_software = False
    optional_ops: frozenset[Kind] = frozenset()
    kernel_threads: int | None = None
    sizes: Sizes = limits
    gather_limit: float = math.inf
    library: ClassVar[tuple[Scope, ...]]
    launcher: Launches | None = None
    guest_launcher: Launches | None = None
    waiting_steps: float = math.inf

    @property
    def retained_bytes(self) -> int:
        """The inputs that pending results may keep alive after the program has let go of them.

        The compiled core takes this default for granted, unless the backend is remote.
        """
        return limits.MAX_RETAINED_BYTES

    @property
    def location(self) -> str:
        """Where the buffers are. Only arrays with the same one can be operands together."""
        return self.device

    @property
    def computes_on_host(self) -> bool:
        """Whether all its work is sure to run in main memory."""
        return not self.is_remote

    @property
    def kernel_device(self) -> str:
        """Where `run` runs a step."""
        return self.device

    @property
    def move_hint(self) -> str:
        """An expression that brings an array ``x`` to this location."""
        return f"x.to_device({self.device!r})"

    def is_named(self, device: object) -> bool:
        """Tell whether a ``device=`` argument asks for no move."""
        return bool(device == self.device)

    def can_compute(self, ufunc: np.ufunc, inputs: tuple[DType, ...]) -> bool:
        """Tell whether kernels have a ufunc's loop for the given dtypes."""
        return True

    def gathers_from(self, table_bytes: int, result_bytes: int) -> bool:
        """Tell whether a kernel should gather from a table that is spread over `table_bytes`."""
        return True

    def report_fallback(self, step: Step, reason: str, nbytes: int = 0) -> None:
        """Count a step that is about to be left to the CPU, which moves `nbytes` to the host."""
        complaint = f"a kernel cannot run on {self.device} ({reason}), so its data goes to the host"
        if nbytes and setting("fallback") == "raise":
            raise FallbackError(f"{complaint}, which config(fallback='raise') forbids; allow it")
        ops = (i.param.reduce if i.op is REDUCE else i.op for i in step.kernel.body)
        STEP_FALLBACKS.update({op for op in ops if callable(op)} or [np.copyto])
        if nbytes > limits.QUIET_FALLBACK_BYTES and setting("fallback") == "warn":
            warn_user(f"{complaint}; config(fallback='allow') silences this", FallbackWarning)

    def choose_backend(
        self, steps: Sequence[Step], arguments: Arguments, targets: Sequence[Buffer]
    ) -> "Backend":
        """Return the backend that is to run some steps. The last overwrites `targets`."""
        return self

    def explain_choice(
        self, steps: Sequence[Step], arguments: Arguments, targets: Sequence[Buffer]
    ) -> tuple["Backend", list[str]]:
        """Return what `choose_backend` would, and lines that say why. Nothing is recorded."""
        return self, []

    def runs_chains_in(self, buffer: Buffer) -> bool:
        """Tell whether it pays to collect consecutive writes to a buffer for `run_chain`."""
        return False

    def longest_chain(self, step: Step, arguments: Arguments) -> int:
        """Return the most steps that are worth giving to `run_chain`, if this is the first."""
        return 0

    def run_chain(self, chain: Sequence[tuple[Step, Arguments]], overwrite: Overwrite) -> int:
        """Do as `run` does, for an even number of steps that write the same elements in turn."""
        raise UnsupportedError("it runs one step at a time")

    def flush(self) -> None:  # noqa: B027
        """Start the steps that `run` has only noted."""

    def allocate_for(self, geometry: NDArray[Any]) -> Buffer:
        """Return an uninitialised buffer for a gapless array."""
        return self.allocate(geometry.nbytes)

    def allocate_result(self, node: Node) -> Buffer:
        """Return a buffer for a step to store a node in."""
        return self.allocate(node.nbytes)

    def synchronize(self, buffers: Iterable[Buffer] = ()) -> None:  # noqa: B027
        """Wait for the steps that have been started, or at least those that fill some buffers."""

    @abstractmethod
    def allocate(self, nbytes: int) -> Buffer:
        """Return an uninitialised buffer."""

    @abstractmethod
    def duplicate(self, buffer: Buffer) -> Buffer:
        """Return a copy of a buffer."""

    @abstractmethod
    def adopt(self, array: NDArray[Any]) -> Place:
        """Return the place of a plain array's first element, with the rest at its strides.

        The memory is shared unless the backend is remote.
        """

    @abstractmethod
    def run(self, step: Step, arguments: Arguments, overwrite: Overwrite | None) -> int:
        """Run a step and return its floating-point status.

        With `overwrite`, the step's stores may overlap what it loads.
        """

    @abstractmethod
    def source(self, step: Step) -> str:
        """Return the source code that a step compiles from."""


compiled.link(computes_anything=Backend.can_compute, finished=_finished)
