"""NVRTC, behind the kernel cache. Compiling needs no GPU."""

from functools import lru_cache
from typing import Any

from arrayproto.backends.cuda.runtime import INSTALL, Device, cupy
from arrayproto.errors import ArrayProtoError, BackendUnavailableError
from arrayproto.jit import cache
from arrayproto.jit.render.cuda.renderer import ENTRY_POINT, prelude, render
from arrayproto.jit.render.cuda.tiling import Tiling
from arrayproto.settings import setting

# CuPy's own way to compile flushes subnormals, and CUDA's default fuses products into sums.
_OPTIONS = "--std=c++17", "--device-as-default-execution-space", "--fmad=false", "--ftz=false"


def _nvrtc() -> Any:
    cupy()
    from cupy.cuda import nvrtc

    try:
        nvrtc.getVersion()
    except (RuntimeError, OSError) as error:
        raise BackendUnavailableError(f"CUDA needs NVRTC ({error}); {INSTALL}") from None
    return nvrtc


def compile_source(source: str, architecture: int) -> bytes:
    """Return the code for a kernel: machine code, or PTX for a device that is newer than NVRTC."""
    nvrtc = _nvrtc()
    known = nvrtc.getSupportedArchs()
    if architecture < min(known):
        raise BackendUnavailableError(
            f"this CUDA is too new for a GPU of compute capability {architecture / 10}; "
            "install 'arrayproto[cuda12]' in its place"
        )
    is_known = architecture in known
    newest = max(other for other in known if other <= architecture)
    options = [*_OPTIONS, f"--gpu-architecture={'sm' if is_known else 'compute'}_{newest}"]
    source = prelude() + source
    key = "\n".join([f"NVRTC {nvrtc.getVersion()}", *options, source])
    code = cache.load(key) if setting("use_cache") else None
    if code is None:
        program = nvrtc.createProgram(source, "fused.cu", [], [])
        try:
            nvrtc.compileProgram(program, options)
            code = bytes((nvrtc.getCUBIN if is_known else nvrtc.getPTX)(program))
        except nvrtc.NVRTCError:
            log = nvrtc.getProgramLog(program)
            raise ArrayProtoError(f"NVRTC could not compile a kernel:\n{log}") from None
        finally:
            nvrtc.destroyProgram(program)
        if setting("use_cache"):
            cache.save(key, code)
    return code


@lru_cache(maxsize=4096)
def load_kernel(tiling: Tiling, device: Device) -> tuple[Any, tuple[str, ...]]:
    """Return a kernel on the current device, and the fields of its argument."""
    source, fields = render(tiling)
    module = cupy().cuda.Module()
    module.load(compile_source(source, device.architecture))
    return module.get_function(ENTRY_POINT), fields
