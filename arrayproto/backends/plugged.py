"""The backend and the array type for a device that another package has added."""

import warnings
from collections.abc import Callable, Iterable
from functools import cache, lru_cache, partial
from importlib import metadata
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from arrayproto import plugins
from arrayproto.backends.api import wrap
from arrayproto.backends.interface.array import Array
from arrayproto.common import devices
from arrayproto.common.errors import BackendUnavailableError, UnsupportedError
from arrayproto.common.locking import LOCK
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.kernel import NO_MEMORY, Kernel, Step
from arrayproto.runtime import overlap
from arrayproto.runtime.base import Arguments, Overwrite, Scope
from arrayproto.runtime.gpu import on_host
from arrayproto.runtime.gpu.backend import GpuBackend
from arrayproto.runtime.remote import RemoteBackend, SpanBuffer, made_up_address

_GROUP = "arrayproto.backends"


class _PluggedBuffer(SpanBuffer):
    __slots__ = ("_target", "address", "handle", "nbytes")

    is_shared = False

    def __init__(self, target: plugins.Target, nbytes: int) -> None:
        self._target, self.nbytes, self.address = target, nbytes, made_up_address()
        with LOCK:
            self.handle = target.allocate(nbytes)

    def read(self, start: int, into: NDArray[np.uint8]) -> None:
        with LOCK:
            self._target.read(self.handle, start, into)

    def write(self, start: int, data: NDArray[np.uint8]) -> None:
        with LOCK:
            self._target.write(self.handle, start, data)


class PluggedBackend(RemoteBackend):
    """Kernels on a `plugins.Target`."""

    config = None
    fusion = GpuBackend.fusion._replace(max_writes=1)
    library = (Scope.REMOTE,)

    def __init__(self, name: str, target: plugins.Target) -> None:
        self.device, self._target = name, target
        self._compiled = lru_cache(maxsize=4096)(self._compile)

    def _compile(self, kernel: Kernel) -> Callable[..., None] | UnsupportedError:
        """Return the target's function, or the reason that it has none."""
        if any(any(operand.wraps) for operand in kernel.operands):
            return UnsupportedError("an operand is rolled")
        try:
            function = self._target.compile(_described(kernel))
        except NotImplementedError as error:
            return UnsupportedError(str(error) or "it is not implemented")
        if not callable(function):
            raise TypeError(f"compile, of {self.device!r}, returned {function!r} for a function")
        return function

    def allocate(self, nbytes: int) -> _PluggedBuffer:
        """Return an uninitialised buffer."""
        return _PluggedBuffer(self._target, nbytes)

    def synchronize(self, buffers: Iterable[Buffer] = ()) -> None:
        """Wait for the steps that have been started."""
        with LOCK:
            self._target.wait()

    def run(self, step: Step, arguments: Arguments, overwrite: Overwrite | None) -> int:
        """Start a step. A write goes through new memory, so that a target never sees an overlap."""
        if overwrite is not None:
            into_staging, step = overlap.staged(step)
            arguments = overlap.with_staging(arguments, step, self.allocate)
            self._start(into_staging, arguments, None)
        self._start(step, arguments, overwrite)
        return 0

    def _start(self, step: Step, arguments: Arguments, overwrite: Overwrite | None) -> None:
        with LOCK:
            function = self._compiled(step.kernel)
            if isinstance(function, UnsupportedError):
                on_host.run(self, step, arguments, overwrite, str(function))
                return
            views = [_view(step, operand, arguments) for operand in range(len(step.accesses))]
            start = partial(function, step.extents, views, [arguments[s] for s in step.scalars])
            with np.errstate(all="ignore"):  # a target that calls NumPy would warn, and late
                overwrite.apply(start) if overwrite else start()

    def source(self, step: Step) -> str:
        """Return the values that the target is given."""
        return "\n".join(map(repr, _described(step.kernel).values))


def _described(kernel: Kernel) -> plugins.Kernel:
    values = (plugins.Value(op if callable(op) else str(op), *rest) for op, *rest in kernel.body)  # type: ignore[arg-type]
    return plugins.Kernel(kernel.reduced, tuple(values), tuple((v, at) for v, at in kernel.stores))


def _view(step: Step, operand: int, arguments: Arguments) -> plugins.View:
    access, dtype = step.accesses[operand], step.kernel.operands[operand].dtype
    shape = access.shape(step.extents)
    if access.slot == NO_MEMORY:
        return plugins.View(None, shape, dtype, access.offset, access.strides)
    (buffer, start), size = arguments[access.slot], dtype.itemsize
    strides = tuple(stride * size for stride in access.strides)
    return plugins.View(buffer.handle, shape, dtype, start + access.offset * size, strides)


class PluggedArray(Array):
    """An array on a device that another package has added. `wrap` makes one."""

    __slots__ = ()

    def __init__(self, data: object, backend: PluggedBackend, *, copy: bool = True) -> None:
        self._initialize(backend, data, copy)

    def _dlpack(self, options: dict[str, Any]) -> NoReturn:
        raise BufferError(f"memory on {self.device} cannot be shared; copy it with np.asarray(x)")

    def __reduce__(self) -> tuple[Any, ...]:
        return wrap, (np.array(self._read(), order="A"), self.device)


@cache
def _backend_for(entry: metadata.EntryPoint) -> PluggedBackend:
    origin = f"the device {entry.name!r}, from {entry.value},"
    try:
        target = entry.load()()
    except BackendUnavailableError:
        raise
    except (Exception, SystemExit) as error:  # it must not keep the others from being listed
        raise BackendUnavailableError(f"{origin} does not load: {error!r}") from error
    if not isinstance(target, plugins.Target):
        raise BackendUnavailableError(f"{origin} must be an arrayproto.plugins.Target")
    return PluggedBackend(entry.name, target)


def open_device(kind: str, number: int) -> devices.Device:
    """Return a device, or raise `BackendUnavailableError`."""
    devices.refuse_number(kind, number)
    with LOCK:  # so that all threads get the same target
        make = partial(PluggedArray, backend=_backend_for(entry_points()[kind]))
    return devices.Device(kind, make, is_remote=True)


def device_names(kind: str) -> list[str]:
    """Return the names of the usable devices of a kind."""
    try:
        return [open_device(kind, 0).name]
    except BackendUnavailableError:
        return []


@cache
def entry_points() -> dict[str, metadata.EntryPoint]:
    """Return the devices that other packages declare, by name."""
    found: dict[str, metadata.EntryPoint] = {}
    for entry in metadata.entry_points(group=_GROUP):
        if entry.name in devices.KINDS or ":" in entry.name:
            problem = f"{entry.value} is ignored: give its device another name than {entry.name!r}"
            warnings.warn(problem, stacklevel=1)
        else:
            found[entry.name] = entry
    return found
