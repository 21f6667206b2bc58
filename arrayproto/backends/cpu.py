"""The array type for the CPU."""

from functools import cache, partial

from arrayproto.backends.interface.array import Array, checked_config
from arrayproto.common import devices
from arrayproto.common.providers import public
from arrayproto.runtime.cpu.backend import CpuBackend
from arrayproto.runtime.cpu.backend import JITConfig as JITConfig  # stored pickles find it here

_DEFAULT_CONFIG = JITConfig()
_CONFIGS = {"cpu": _DEFAULT_CONFIG, "wasm": JITConfig("wasm")}  # by device


@cache
def _backend_for(config: JITConfig) -> CpuBackend:
    if config.backend == "llvm":
        return CpuBackend(config)
    from arrayproto.runtime.wasm.backend import WasmBackend

    return WasmBackend(config)


@public
class JITEnabledArray(Array):
    """An array in main memory whose operations run as fused, compiled, threaded kernels.

    Parameters
    ----------
    data : array_like
        The values. A masked array is refused.
    config : JITConfig, optional
        Options for this array and the results of its operations.
    copy : bool, default True
        If False, share the memory of `data` where possible. As long as other code can reach that
        memory, each operation on it runs at once, so there is less to fuse.

    Examples
    --------
    >>> import numpy as np
    >>> x = JITEnabledArray(np.arange(3.0))
    >>> np.sqrt(x * x + 1) > 2
    JITEnabledArray([False, False,  True])
    """

    __slots__ = ()

    def __init__(self, data: object, config: JITConfig | None = None, *, copy: bool = True) -> None:
        config = checked_config(config, _DEFAULT_CONFIG)
        self._initialize(_backend_for(config), data, copy)


def device_names(kind: str) -> list[str]:
    """Return the names of the usable devices of a kind."""
    from arrayproto.runtime.wasm import runtime

    return [kind] if kind == "cpu" or runtime.is_installed() else []


def open_device(kind: str, number: int) -> devices.Device:
    """Return a device, or raise `BackendUnavailableError`."""
    devices.refuse_number(kind, number)
    config = _backend_for(_CONFIGS[kind]).config
    return devices.Device(kind, partial(JITEnabledArray, config=config), is_remote=False)
