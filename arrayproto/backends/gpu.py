"""The array type for a GPU."""

from dataclasses import dataclass, replace
from functools import cache, partial
from numbers import Integral, Real
from typing import Any

from arrayproto import placement
from arrayproto.array import checked_config
from arrayproto.backends.cuda import runtime
from arrayproto.backends.cuda.backend import CudaBackend
from arrayproto.backends.mixed_precision import MayNarrow
from arrayproto.cupy_library import LIBRARY, exchange
from arrayproto.errors import BackendUnavailableError


@dataclass(frozen=True)
class GPUConfig:
    """Options of a `GPUNdarray`, which the results of its operations inherit.

    Parameters
    ----------
    backend : {"cuda"}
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
        if self.backend != "cuda":
            raise BackendUnavailableError(f"there is no GPU backend {self.backend!r}; use 'cuda'")
        number, fraction = self.device_id, self.memory_fraction
        if not isinstance(number, Integral) or isinstance(number, bool):
            raise TypeError(f"device_id must be an integer, not {number!r}")
        if number < 0:
            raise BackendUnavailableError(f"there is no CUDA device {number}; they count from 0")
        for option in ("async_ops", "mixed_precision"):
            if not isinstance(value := getattr(self, option), bool):
                raise TypeError(f"{option} must be True or False, not {value!r}")
        if not isinstance(fraction, Real) or isinstance(fraction, bool) or not 0 < fraction <= 1:
            raise ValueError(f"memory_fraction must be above 0 and at most 1, not {fraction!r}")


@cache
def _backend_for(config: GPUConfig) -> CudaBackend:
    return CudaBackend(replace(config, mixed_precision=False), LIBRARY)


class GPUNdarray(MayNarrow):
    """An array on a GPU whose operations run there, as fused kernels or in CuPy's library.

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
        If CuPy, the driver or the device is missing.
    """

    __slots__ = ()

    _backend: CudaBackend

    def __init__(self, data: Any, config: GPUConfig | None = None, *, copy: bool = True) -> None:
        config = checked_config(config, GPUConfig())
        self._backend, self._base = _backend_for(config), None
        if exchange.is_foreign_gpu_array(data):
            self._become(exchange.imported(self, data, copy))
        else:
            self._initialize(self._backend, data, copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """The memory, for other libraries. From then on it counts as shared."""
        return exchange.cuda_array_interface(self)

    def _dlpack(self, options: dict[str, Any]) -> Any:
        return exchange.dlpack(self, options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return exchange.DLPACK_CUDA, self._backend.gpu.number


def _names() -> list[str]:
    try:
        return [f"cuda:{number}" for number in range(runtime.device_count())]
    except BackendUnavailableError:
        return []


def _open(number: int) -> placement.Device:
    config = GPUConfig(device_id=number)
    name = _backend_for(config).device
    return placement.Device(name, partial(GPUNdarray, config=config), is_remote=True)


placement.KINDS["cuda"] = placement.Kind(_names, _open)
