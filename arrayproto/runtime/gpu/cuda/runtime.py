"""Finding CuPy, and its devices."""

import ctypes
import os
import sys
from functools import cache
from importlib import import_module
from typing import Any

from arrayproto.common.errors import BackendUnavailableError

INSTALL = (
    "install it with `pip install 'arrayproto[cuda13]'`, "
    "or 'arrayproto[cuda12]' if nvidia-smi reports CUDA 12"
)

# By backend: its name, how to install it, and the command that shows its devices.
_BUILDS = {
    "cuda": ("CUDA", INSTALL, "nvidia-smi"),
    "rocm": ("ROCm", "install it with `pip install 'arrayproto[rocm]'`", "rocminfo"),
}


@cache
def cupy() -> Any:
    """Return CuPy, which is imported at first use."""
    try:
        import cupy as module
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else "does not load"
        raise BackendUnavailableError(f"CUDA needs CuPy, which {cause}; {INSTALL}") from error
    return module


@cache
def driver_library() -> ctypes.CDLL:
    """Return NVIDIA's driver, or raise `OSError`."""
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@cache
def nvidia_library(name: str) -> ctypes.CDLL | None:
    """Return one of NVIDIA's libraries from where CuPy would load it, or None if it is missing."""
    finder = import_module("cuda.pathfinder")
    try:
        return ctypes.CDLL(finder.load_nvidia_dynamic_lib(name).abs_path)
    except (RuntimeError, ValueError):  # The second is from a finder too old to know the name.
        return None


def has_driver(backend: str) -> bool:
    """Tell whether a driver is installed, without the second that importing CuPy takes."""
    if backend == "rocm":
        return os.path.exists("/dev/kfd")
    try:
        driver_library()
    except OSError:
        return False
    return True


def device_count(backend: str = "cuda") -> int:
    """Return the number of devices for CUDA or ROCm, or raise an error that says why it is none."""
    name, fix, tool = _BUILDS[backend]
    try:
        runtime = cupy().cuda.runtime
    except BackendUnavailableError as error:
        if backend == "cuda":
            raise
        raise BackendUnavailableError(f"{name} needs CuPy; {fix}") from error
    if runtime.is_hip != (backend == "rocm"):
        raise BackendUnavailableError(f"this CuPy is not built for {name}; uninstall it, and {fix}")
    try:
        return int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        raise BackendUnavailableError(
            f"{name} finds no usable GPU and driver ({error}). Check that {tool} runs. "
            f"If it does, CuPy may not match the driver: {fix}"
        ) from None
