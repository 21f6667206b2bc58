"""The array type for a GPU."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from arrayproto.backends.interface.array import checked_config
from arrayproto.backends.mixed_precision import MayNarrow
from arrayproto.common import devices
from arrayproto.common.errors import BackendUnavailableError
from arrayproto.common.locking import LOCK
from arrayproto.common.providers import public
from arrayproto.core import direct
from arrayproto.core.interop.dlpack import DLPACK_CODES, HOST, exported_copy, is_foreign_gpu_array
from arrayproto.ops import portable_gpu  # noqa: F401 (it registers functions)
from arrayproto.ops.cupy import exchange
from arrayproto.runtime.gpu import opencl, webgpu
from arrayproto.runtime.gpu.backend import GpuBackend
from arrayproto.runtime.gpu.cuda import runtime
from arrayproto.runtime.gpu.cuda.backend import CudaBackend
from arrayproto.runtime.gpu.pool import Driver
from arrayproto.runtime.gpu.portable import PortableBackend


class _Target(NamedTuple):
    """A kind of GPU. `device_count` raises `BackendUnavailableError` if there is none."""

    title: str
    device_count: Callable[[], int]
    backend: Callable[["GPUConfig"], GpuBackend]


def _through(driver: Callable[[int], Driver]) -> Callable[["GPUConfig"], GpuBackend]:
    opened = cache(driver)

    def backend(config: "GPUConfig") -> GpuBackend:
        gpu = opened(config.device_id)
        if gpu.memory_bytes is None and config.memory_fraction != GPUConfig.memory_fraction:
            raise ValueError(f"{gpu.name} does not tell its memory; leave memory_fraction out")
        return PortableBackend(config, gpu)

    return backend


def _on_wgpu(kind: str, title: str) -> _Target:
    backend = _through(partial(webgpu.WebGpuDevice, kind))
    return _Target(title, partial(webgpu.device_count, kind), backend)


_TARGETS = {
    "cuda": _Target("CUDA", partial(runtime.device_count, "cuda"), CudaBackend),
    "rocm": _Target("ROCm", partial(runtime.device_count, "rocm"), CudaBackend),
    "opencl": _Target("OpenCL", opencl.device_count, _through(opencl.OpenClDevice)),
    "webgpu": _on_wgpu("webgpu", "WebGPU"),
    "metal": _on_wgpu("metal", "Metal"),
}


@public
@dataclass(frozen=True)
class GPUConfig:
    """Options of a `GPUNdarray`, which the results of its operations inherit.

    Parameters
    ----------
    backend : {"cuda", "rocm", "opencl", "webgpu", "metal"}
        The kind of GPU.
    device_id : int, default 0
        Which of them to use.
    async_ops : bool, default True
        Whether Python carries on while a kernel runs. If False, it waits for each.
    mixed_precision : bool, default False
        If True, the constructor returns floats as a `MixedPrecisionArray` over a `GPUNdarray`.
    memory_fraction : float, default 0.9
        The share of the device's memory that all arrays with this value may take together.
    """

    backend: str = "cuda"
    device_id: int = 0
    async_ops: bool = True
    mixed_precision: bool = False
    memory_fraction: float = 0.9

    def __post_init__(self) -> None:
        if not isinstance(self.backend, str) or self.backend not in _TARGETS:
            names = ", ".join(map(repr, _TARGETS))
            raise BackendUnavailableError(
                f"there is no GPU backend {self.backend!r}; use {names}, or JITConfig for the CPU"
            )
        number, fraction = self.device_id, self.memory_fraction
        if not isinstance(number, Integral) or isinstance(number, bool):
            raise TypeError(f"device_id must be an integer, not {number!r}")
        if number < 0:
            raise BackendUnavailableError(f"there is no GPU {number}; they count from 0")
        for option in ("async_ops", "mixed_precision"):
            if not isinstance(value := getattr(self, option), bool):
                raise TypeError(f"{option} must be True or False, not {value!r}")
        if not isinstance(fraction, Real) or isinstance(fraction, bool) or not 0 < fraction <= 1:
            raise ValueError(f"memory_fraction must be above 0 and at most 1, not {fraction!r}")


@cache
def _backend_for(config: GPUConfig) -> GpuBackend:
    target = _TARGETS[config.backend]
    if config.device_id >= (count := target.device_count()):
        usable = ", ".join(map(str, range(count))) or "none"
        raise BackendUnavailableError(
            f"there is no {target.title} device {config.device_id}; "
            f"the usable values of device_id are: {usable}"
        )
    with LOCK:  # so that two threads do not open one device twice
        backend = target.backend(replace(config, mixed_precision=False))
        direct.attach_launcher(backend)
        return backend


@public
class GPUNdarray(MayNarrow):
    """An array on a GPU whose operations run there, as fused kernels or in a library.

    Parameters
    ----------
    data : array_like
        The values. They may be another library's array on the GPU. A masked array is refused.
    config : GPUConfig, optional
        Options for this array and the results of its operations.
    copy : bool, default True
        If False, share the memory of `data`, which must be on the same GPU. Each operation on
        memory that another library can reach runs at once, so there is less to fuse.

    Raises
    ------
    BackendUnavailableError
        If the backend's package, the driver or the device is missing.
    """

    __slots__ = ()

    _backend: GpuBackend

    def __init__(self, data: object, config: GPUConfig | None = None, *, copy: bool = True) -> None:
        config = checked_config(config, GPUConfig())
        self._backend, self._base = _backend_for(config), None
        if not is_foreign_gpu_array(data):
            self._initialize(self._backend, data, copy)
        elif isinstance(self._backend, CudaBackend):
            self._become(exchange.imported(self, data, copy))
        else:
            self._initialize(self._backend, GPUNdarray(data, copy=False), copy)

    def _sharing_backend(self, error: type[Exception]) -> CudaBackend:
        if not isinstance(self._backend, CudaBackend):
            raise error(f"memory on {self.device} cannot be shared; copy it with np.asarray(x)")
        return self._backend

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """The memory, for other libraries. From then on it counts as shared."""
        self._sharing_backend(AttributeError)
        return exchange.cuda_array_interface(self)

    def _dlpack(self, options: dict[str, Any]) -> object:
        wants_host_copy = options.get("dl_device") == HOST and options.get("copy") is not False
        if wants_host_copy and not isinstance(self._backend, CudaBackend):
            return exported_copy(np.array(self), options)
        self._sharing_backend(BufferError)
        return exchange.dlpack(self, options)

    def __dlpack_device__(self) -> tuple[int, int]:  # type: ignore[override]
        backend = self._sharing_backend(BufferError)
        return DLPACK_CODES[backend.device.partition(":")[0]], backend.gpu.number


def device_names(kind: str) -> list[str]:
    """Return the names of the usable devices of a kind."""
    try:
        return [f"{kind}:{number}" for number in range(_TARGETS[kind].device_count())]
    except BackendUnavailableError:
        return []


def open_device(kind: str, number: int) -> devices.Device:
    """Return a device, or raise `BackendUnavailableError`."""
    config = GPUConfig(kind, number)
    name = _backend_for(config).device
    return devices.Device(name, partial(GPUNdarray, config=config), is_remote=True)
