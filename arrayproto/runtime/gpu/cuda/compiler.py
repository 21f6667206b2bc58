"""NVRTC, or HIPRTC in CuPy's build for ROCm, behind the kernel cache. Neither needs a GPU."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

from arrayproto.common import hooks
from arrayproto.common.errors import ArrayProtoError, BackendUnavailableError
from arrayproto.common.locking import unlocked
from arrayproto.common.settings import setting
from arrayproto.jit import cache
from arrayproto.runtime.gpu.cuda.runtime import INSTALL, cupy

# CuPy's own way to compile flushes subnormals, and both compilers would fuse products into sums.
_OPTIONS = "--std=c++17", "--fmad=false", "--ftz=false"
HIP_OPTIONS = "-std=c++17", "-ffp-contract=off", "-fno-gpu-flush-denormals-to-zero"


def _nvrtc() -> Any:
    cupy()
    from cupy.cuda import nvrtc

    try:
        nvrtc.getVersion()
    except (RuntimeError, OSError) as error:
        raise BackendUnavailableError(f"CUDA needs NVRTC ({error}); {INSTALL}") from None
    return nvrtc


def _target(nvrtc: Any, architecture: int | str) -> tuple[list[str], Callable[[int], bytes]]:
    """Return the options, and the getter for the code. A device newer than NVRTC gets PTX."""
    if isinstance(architecture, str):
        return [*HIP_OPTIONS, f"--offload-arch={architecture}"], nvrtc.getPTX
    known = nvrtc.getSupportedArchs()
    if architecture < min(known):
        raise BackendUnavailableError(
            f"this CUDA is too new for a GPU of compute capability {architecture / 10}; "
            "install 'arrayproto[cuda12]' in its place"
        )
    is_known = architecture in known
    newest = max(other for other in known if other <= architecture)
    options = [*_OPTIONS, f"--gpu-architecture={'sm' if is_known else 'compute'}_{newest}"]
    return options, nvrtc.getCUBIN if is_known else nvrtc.getPTX


@hooks.compiling("NVRTC", "cuda")
def compile_source(source: str, architecture: int | str) -> bytes:
    """Return the code for a kernel."""
    nvrtc = _nvrtc()
    options, get_code = _target(nvrtc, architecture)
    key = "\n".join([f"NVRTC {nvrtc.getVersion()}", *options, source])
    code = cache.load(key) if setting("use_cache") else None
    if code is None:
        program = nvrtc.createProgram(source, "fused.cu", [], [])
        try:
            unlocked(nvrtc.compileProgram, program, options)
            code = bytes(get_code(program))
        except nvrtc.NVRTCError:
            log = nvrtc.getProgramLog(program)
            raise ArrayProtoError(f"NVRTC could not compile a kernel:\n{log}") from None
        finally:
            nvrtc.destroyProgram(program)
        if setting("use_cache"):
            cache.save(key, code)
    return code


def compile_all(sources: Sequence[str], architecture: int | str) -> list[bytes]:
    """Return the code for some kernels. NVRTC releases the GIL, so threads share them out."""
    threads = min(len(sources), setting("threads"))
    if threads < 2 or hooks.LISTENERS:  # a profile times each compile alone
        return [compile_source(source, architecture) for source in sources]
    with ThreadPoolExecutor(threads, "arrayproto-compiler") as pool:
        jobs = [pool.submit(copy_context().run, compile_source, s, architecture) for s in sources]
        return unlocked(lambda: [job.result() for job in jobs])
