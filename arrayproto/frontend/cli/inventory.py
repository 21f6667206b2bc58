"""What is installed here, and what the kernel cache holds."""

import platform
from contextlib import suppress
from importlib import metadata

from arrayproto.common import VERSION, devices
from arrayproto.common.display import in_units, table_as_text
from arrayproto.common.errors import BackendUnavailableError
from arrayproto.common.settings import config, setting
from arrayproto.jit import cache as disk

# By what it is for: the names that a package goes by, and the extra that installs it.
_PACKAGES = {
    "arrays": ("numpy", ""),
    "CPU kernels": ("llvmlite", ""),
    "your own ufuncs": ("numba", ""),
    "NVIDIA GPUs": ("cupy-cuda13x cupy-cuda12x cupy", "cuda13"),
    "AMD GPUs": ("cupy-rocm-7-0", "rocm"),
    "OpenCL": ("pyopencl", "opencl"),
    "WebGPU and Metal": ("wgpu", "webgpu"),
    "WebAssembly": ("wasmtime", "wasm"),
    "chunks": ("dask", "distributed"),
    "clusters": ("distributed", "distributed"),
    "Zarr files": ("zarr", "distributed"),
    "the PyTorch bridge": ("torch", "torch"),
    "exporting models": ("onnx", "onnx"),
    "bfloat16": ("ml_dtypes", "bfloat16"),
}


def _backend(kind: str) -> list[str]:
    try:
        devices.find(kind)
    except BackendUnavailableError as error:
        return [kind, "unavailable", str(error)]
    return [kind, "ready", ", ".join(devices.names_of(kind))]


def _package(purpose: str, names: str, extra: str) -> list[str]:
    for name in names.split():
        with suppress(metadata.PackageNotFoundError):
            return [name, metadata.version(name), f"for {purpose}"]
    return [names.split()[0], "missing", f"for {purpose}: pip install 'arrayproto[{extra}]'"]


def _compiled_core() -> str:
    from arrayproto.common import compiled

    if compiled.IS_ON:
        return "compiled core: ready"
    if compiled.IS_SWITCHED_OFF:
        return "compiled core: switched off, so small arrays are slow; unset ARRAYPROTO_NATIVE"
    return f"compiled core: missing ({compiled.FAULT}), so small arrays are slow; {compiled.REMEDY}"


def info() -> str:
    """Return the backends, the packages and the settings."""
    backends = [_backend(kind) for kind in devices.all_kinds() if kind != "auto"]
    packages = [_package(purpose, *package) for purpose, package in _PACKAGES.items()]
    return "\n\n".join(
        [
            f"arrayproto {VERSION}, Python {platform.python_version()}, {platform.platform()}",
            _compiled_core(),
            table_as_text([["backend", "state", "devices, or what to do"], *backends], ()),
            table_as_text([["package", "version", ""], *packages], ()),
            repr(config()),
        ]
    )


def cache(action: str) -> str:
    """Show or clear the kernel cache, and return what to say of it."""
    folder = disk.folder()
    entries = disk.entries(folder)
    amount = f"{len(entries)} entries, {in_units(sum(size for _, size, _ in entries))}"
    if action == "clear":
        disk.prune(folder, 0)
        return f"Removed {amount} from {folder}"
    state = "" if setting("use_cache") else "; it is switched off"
    return f"{amount} of at most {in_units(setting('cache_bytes'))}, in {folder}{state}"
