"""The array type that picks its own device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from numbers import Real
from typing import Any

from numpy.typing import NDArray

from arrayproto.backends.auto.backend import AutoBackend
from arrayproto.backends.auto.calls import DeviceCall, call_library
from arrayproto.backends.auto.sites import GPU_PACKAGES
from arrayproto.backends.interface.array import checked_config
from arrayproto.backends.mixed_precision import MayNarrow
from arrayproto.common import devices
from arrayproto.common.locking import LOCK
from arrayproto.common.providers import public
from arrayproto.core.handle import Args, Handle, Options
from arrayproto.core.interop.dlpack import is_foreign_gpu_array
from arrayproto.core.registry import Function
from arrayproto.jit.ir.nodes import walk

_CHOICES = f"'cpu', {', '.join(map(repr, GPU_PACKAGES))}, those with ':<number>', and 'distributed'"


def _checked_name(name: object) -> str:
    kind, _, number = name.partition(":") if isinstance(name, str) else ("", "", "")
    if name in ("cpu", "distributed", *GPU_PACKAGES):
        return str(name)
    if kind in GPU_PACKAGES and number.isascii() and number.isdecimal():
        return f"{kind}:{int(number)}"
    raise ValueError(f"unknown device {name!r}; the choices are {_CHOICES}")


@public
@dataclass(frozen=True)
class AutoDeviceConfig:
    """Options of an `AutoDevice`, which the results of its operations inherit.

    Parameters
    ----------
    devices : sequence of str, optional
        Those to choose from, such as ``["cpu", "cuda:1"]``. One that is missing here is passed
        over. The CPU takes what no other can, even if it is not listed. The default is the CPU, the
        first real GPU, and the active Dask client's cluster.
    gpu_threshold, distributed_threshold : int, optional
        Instead of the cost model: that device gets the work on this many elements or more, and no
        other. Where both apply, the higher one wins.
    mixed_precision : bool, default False
        If True, the constructor returns floats as a `MixedPrecisionArray` over an `AutoDevice`.
    """

    devices: Sequence[str] | None = None
    gpu_threshold: int | None = None
    distributed_threshold: int | None = None
    mixed_precision: bool = False

    def __post_init__(self) -> None:
        if self.devices is not None:
            names = [self.devices] if isinstance(self.devices, str) else self.devices
            if not isinstance(names, list | tuple) or not names:
                raise ValueError(f"devices must list some of {_CHOICES}, not {names!r}")
            object.__setattr__(self, "devices", tuple(dict.fromkeys(map(_checked_name, names))))
        kinds_by_option = {"gpu": tuple(GPU_PACKAGES), "distributed": ("distributed",)}
        for what, kinds in kinds_by_option.items():
            option = f"{what}_threshold"
            value = getattr(self, option)
            if value is None:
                continue
            if not isinstance(value, Real) or isinstance(value, bool) or not float(value) >= 0:
                raise ValueError(f"{option} must be a number of elements, not {value!r}")
            if self.devices is not None and not any(n.startswith(kinds) for n in self.devices):
                raise ValueError(f"{option} would have no effect; add {kinds[0]!r} to devices")
        if not isinstance(self.mixed_precision, bool):
            raise TypeError(f"mixed_precision must be True or False, not {self.mixed_precision!r}")


_DEFAULT_CONFIG = AutoDeviceConfig()


@cache
def _backend_for(config: AutoDeviceConfig) -> AutoBackend:
    return AutoBackend(replace(config, mixed_precision=False))


@public
class AutoDevice(MayNarrow):
    """An array whose work runs in NumPy, on the CPU's kernels, a GPU or a cluster: the quickest.

    It acts as an array in main memory does, wherever its data is at the moment.

    Parameters
    ----------
    data : array_like
        The values. A masked array is refused.
    config : AutoDeviceConfig, optional
        Options for this array and the results of its operations.
    copy : bool, default True
        If False, share the main memory of `data`. As long as other code can reach that memory, it
        stays there and each operation on it runs at once.

    Examples
    --------
    >>> import numpy as np
    >>> x = AutoDevice(np.arange(3.0))
    >>> x * x, x.device
    (AutoDevice([0., 1., 4.]), 'cpu')
    """

    __slots__ = ()

    _backend: AutoBackend

    def __init__(
        self, data: object, config: AutoDeviceConfig | None = None, *, copy: bool = True
    ) -> None:
        config = checked_config(config, _DEFAULT_CONFIG)
        if is_foreign_gpu_array(data):
            from arrayproto.backends.gpu import GPUNdarray

            data = GPUNdarray(data, copy=False)
        self._initialize(_backend_for(config), data, copy)

    def _call_library(self, function: Function, args: Args, kwargs: Options) -> Any:
        return call_library(self, function, args, kwargs)

    def _copied(self, plain: NDArray[Any]) -> Handle:
        with LOCK:
            site = self._backend.chooser.for_new_data(plain.size, plain.nbytes)
            if site is not None:
                self._backend.invite(site)
                try:
                    copy: Handle = DeviceCall(self, site).take(site.prototype._copied(plain))
                    return copy
                except site.faults as error:
                    site.failed(error)
        return super()._copied(plain)

    @property
    def device(self) -> str:  # type: ignore[override]
        """The name of the device that holds the data now, or of a pending result, most inputs."""
        storage = self._storage
        if storage is None:
            return "cpu"
        with LOCK:
            graph = walk([storage.value]) if storage.is_pending and storage.value else []
            buffers: list[Any] = (
                [node.buffer for node in graph if node.buffer] if graph else [storage.buffer]
            )
        largest = max(buffers, key=lambda buffer: buffer.nbytes, default=None)
        return "cpu" if largest is None or largest.site is None else str(largest.site.name)


def device_names(kind: str) -> list[str]:
    """Return no names, since "auto" stands for the other devices."""
    return []


def open_device(kind: str, number: int) -> devices.Device:
    """Return a device, or raise `BackendUnavailableError`."""
    devices.refuse_number(kind, number)
    return devices.Device(kind, AutoDevice, is_remote=False)
