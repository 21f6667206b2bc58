"""The array type for the CPU."""

from functools import cache, partial
from typing import Any

from arrayproto.backends.interface.array import Array, checked_config
from arrayproto.common import devices
from arrayproto.common.errors import BackendUnavailableError
from arrayproto.ops.fused.products import HOST_LIBRARY
from arrayproto.runtime.cpu.backend import CpuBackend, JITConfig
from arrayproto.runtime.wasm import runtime
from arrayproto.runtime.wasm.backend import WasmBackend

_DEFAULT_CONFIG = JITConfig()
_CONFIGS = {"cpu": _DEFAULT_CONFIG, "wasm": JITConfig("wasm")}  # by device


@cache
def _backend_for(config: JITConfig) -> CpuBackend:
    return (CpuBackend if config.backend == "llvm" else WasmBackend)(config, HOST_LIBRARY)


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

    def __init__(self, data: Any, config: JITConfig | None = None, *, copy: bool = True) -> None:
        config = checked_config(config, _DEFAULT_CONFIG)
        self._initialize(_backend_for(config), data, copy)


def _open(name: str, number: int) -> devices.Device:
    if number:
        raise BackendUnavailableError(f"there is no '{name}:{number}'; use {name!r}")
    config = _backend_for(_CONFIGS[name]).config
    return devices.Device(name, partial(JITEnabledArray, config=config), is_remote=False)


devices.KINDS["cpu"] = devices.Kind(lambda: ["cpu"], partial(_open, "cpu"))
devices.KINDS["wasm"] = devices.Kind(
    lambda: ["wasm"] if runtime.is_installed() else [], partial(_open, "wasm")
)
