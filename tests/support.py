"""Helpers for comparing with NumPy, and for steering work down one path."""

import gc
import math
import random
import subprocess
import sys
import sysconfig
import textwrap
import threading
import tracemalloc
from contextlib import contextmanager, nullcontext
from functools import cache
from unittest import mock

import numpy as np
import pytest

import arrayproto as ap
from arrayproto.backends.auto.model import Estimate
from arrayproto.backends.auto.sites import Site
from arrayproto.common import compiled, limits
from arrayproto.core import planning
from arrayproto.core.executables import forget_plans
from arrayproto.jit.ir.nodes import METER
from arrayproto.runtime.cpu.pool import POOL

N = 300_000  # large enough for every operation to be recorded

# Before 3.12, only a class written in C can have the buffer protocol.
HAS_BUFFERS = compiled.IS_ON or sys.version_info >= (3, 12)

COMPILED = {"COMPILE_SECONDS": 0, "LOAD_LLVM_SECONDS": 0, "OPTIMISED_WORK": 0}
QUICKLY_COMPILED = COMPILED | {"OPTIMISED_WORK": math.inf}
ON_BLOCKS = {"COMPILE_SECONDS": math.inf, "BLOCK_SIZE": 2**11}
EVERYTHING_LAZY = {"LAZY_SIZE": 1, "LAUNCH_SIZE": 1}
TINY_CHUNKS = {"CHUNK_WORK": 2**8, "SLAB_BYTES": 2**5, "STREAM_BYTES": 2**10}
DEVICES_READY = dict.fromkeys(
    ["BRIEF_SECONDS", "GPU_START_SECONDS", "CALIBRATION_SECONDS", "CLUSTER_CALIBRATION_SECONDS"], 0
)
BY_RECIPES = {"DIRECT_SIZE": 1, "DIRECT_WRITE_SIZE": 1}  # Small arrays then run as large ones do.
MANY_CHUNKS = {"SMALLEST_CHUNK_BYTES": 16, "LITERAL_BYTES": 64}


@contextmanager
def tuned(thresholds):
    """Change private thresholds, forgetting the plans that were made under the old ones."""
    forget_plans()
    try:
        with mock.patch.multiple(limits, **thresholds) if thresholds else nullcontext():
            yield
    finally:
        forget_plans()


@cache
def why_no_gpu():
    """Return the reason that no CUDA device can be used, or None if one can."""
    try:
        ap.GPUNdarray([])
    except ap.BackendUnavailableError as error:
        return str(error)
    return None


def require_gpu():
    if why_no_gpu():
        pytest.skip(f"needs a GPU: {why_no_gpu()}")


def elsewhere():
    """Return the best device here other than the CPU."""
    return "distributed" if why_no_gpu() else "cuda"


class OnWasm(ap.JITEnabledArray):
    """Spares the disk thousands of kernels."""

    __slots__ = ()

    def __init__(self, data, config=None, *, copy=True):
        super().__init__(data, config or ap.JITConfig("wasm", 3, use_cache=False), copy=copy)


class OnOpenCL(ap.GPUNdarray):
    __slots__ = ()

    def __init__(self, data, config=None, *, copy=True):
        super().__init__(data, config or ap.GPUConfig("opencl"), copy=copy)


class OnWebGPU(ap.GPUNdarray):
    __slots__ = ()

    def __init__(self, data, config=None, *, copy=True):
        super().__init__(data, config or ap.GPUConfig("webgpu"), copy=copy)


class Restless(ap.AutoDevice):
    """Chooses between the CPU and another device: at random, under `moves_at_random`."""

    __slots__ = ()

    def __init__(self, data, config=None, *, copy=True):
        super().__init__(data, config or ap.AutoDeviceConfig(["cpu", elsewhere()]), copy=copy)


@contextmanager
def moves_at_random():
    """Have dice stand in for the estimates of the cost model. The devices are the real ones."""
    dice = random.Random(0)

    def throw(*args):
        return dice.random()

    with (
        mock.patch.object(Site, "seconds", throw),
        mock.patch.object(Estimate, "total", property(throw)),
    ):
        yield


def is_on_host(wrap):
    """Tell whether a target's arrays can share main memory with ndarrays."""
    return isinstance(wrap([0]), ap.JITEnabledArray | ap.AutoDevice)


def computes_on_host(wrap):
    """Tell whether a target surely runs NumPy's own loops and libraries."""
    array = wrap([0])
    may_move = isinstance(array, Restless) or (type(array) is ap.AutoDevice and not why_no_gpu())
    return is_on_host(wrap) and not may_move


def own_math_ulps(wrap):
    """Return how far a transcendental function may be from NumPy's, whose loops the CPU calls."""
    return 0 if computes_on_host(wrap) else 4


def assert_same(got, want, ulps=0):
    """Check type, dtype, shape and values. Floats may differ by `ulps` of each element."""
    if isinstance(want, tuple | list):
        assert len(got) == len(want)
        for one_got, one_want in zip(got, want, strict=True):
            assert_same(one_got, one_want, ulps)
        return
    if isinstance(want, np.generic):
        assert isinstance(got, np.generic)
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if ulps and want.dtype.kind in "fc":
        info = np.finfo(want.dtype)
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(got, want, ulps * info.eps, ulps * info.smallest_subnormal)
    else:
        np.testing.assert_array_equal(got, want)


def check(program, wrap, *arrays, ulps=0):
    """Check that a program gives NumPy's result, or raises its error, on wrapped arrays."""
    try:
        want = program(*(array.copy(order="K") for array in arrays))
    except Exception as error:
        expected = type(error)
    else:
        assert_same(program(*map(wrap, arrays)), want, ulps)
        return
    try:
        program(*map(wrap, arrays))
    except expected:
        return
    raise AssertionError(f"NumPy raises {expected.__name__}")


def fallbacks():
    return sum(entry.fallbacks for entry in ap.registered_functions())


def steps_for(roots, backend, in_place=0):
    program, plan = planning.plan(roots, in_place, backend.fusion)
    return plan.sized(program.statements)


def kernel_count(*arrays):
    return int(ap.explain(*arrays).split()[0])


def run_interpreter(*args, timeout=120, **options):
    command = [sys.executable, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


def run_arrayproto(*args, **options):
    return run_interpreter("-m", "arrayproto", *args, **options)


def run_python(source, *args, **options):
    """Run code in a new interpreter and return what it prints."""
    done = run_interpreter("-c", textwrap.dedent(source), *args, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def write_files(folder, files):
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(source))


@ap.array_function
def halved(x):
    return x / 2


def our_python_in(function):
    """Return the names of our functions that run during a call."""
    names = []

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(ap.__path__[0]):
            names.append(frame.f_code.co_qualname)

    # Earlier tests must not bring about an audit of memory, or have their garbage finalised here.
    METER.opened = 0.0
    gc.disable()
    sys.setprofile(note)
    try:
        function()
    finally:
        sys.setprofile(None)
        gc.enable()
    return names


def peak_bytes(action):
    gc.collect()  # Earlier tests' pending arrays would otherwise be evaluated on this account.
    POOL.trim(0)
    # In a free-threaded Python, a thread such as the compiler's gets a table of a megabyte or more.
    is_free_threaded = sysconfig.get_config_var("Py_GIL_DISABLED")
    of_a_thread = _traced_peak(_run_a_thread) if is_free_threaded else 0
    return max(_traced_peak(action) - of_a_thread, 0)


def _run_a_thread():
    thread = threading.Thread(target=lambda: type("New", (), {})())
    thread.start()
    thread.join()


def _traced_peak(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
