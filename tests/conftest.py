"""Fixtures. A backend joins the conformance suite by adding a row to `TARGETS`."""

import gc
import math
import warnings
import zlib
from collections import defaultdict
from contextlib import ExitStack, contextmanager, nullcontext

import numpy as np
import pytest
from runtime.dask import hosts
from support import (
    BY_RECIPES,
    COMPILED,
    DEVICES_READY,
    EVERYTHING_LAZY,
    MANY_CHUNKS,
    ON_BLOCKS,
    QUICKLY_COMPILED,
    TINY_CHUNKS,
    OnOpenCL,
    OnWasm,
    OnWebGPU,
    Restless,
    moves_at_random,
    require_gpu,
    tuned,
)

import arrayproto as ap
from arrayproto.backends.auto import sites
from arrayproto.common import compiled as compiled_core
from arrayproto.common import limits
from arrayproto.common.hooks import Cause
from arrayproto.core import batches, writes
from arrayproto.runtime.cpu import compiler

# By name: a function that wraps an ndarray, and the thresholds that force it down one path.
TARGETS = {
    "cpu": (ap.JITEnabledArray, {}),
    "cpu-compiled": (ap.JITEnabledArray, COMPILED | EVERYTHING_LAZY | TINY_CHUNKS),
    "cpu-blocks": (ap.JITEnabledArray, ON_BLOCKS | EVERYTHING_LAZY),
    "wasm": (
        OnWasm,
        EVERYTHING_LAZY | {"CHUNK_WORK": 2**14, "SLAB_BYTES": 2**12},
    ),
    "cuda": (ap.GPUNdarray, {}),
    "cuda-planned": (ap.GPUNdarray, BY_RECIPES),
    "opencl": (OnOpenCL, {}),
    "opencl-planned": (OnOpenCL, BY_RECIPES),
    "webgpu": (OnWebGPU, {}),
    "distributed": (ap.DistributedNdarray, MANY_CHUNKS),
    "auto": (ap.AutoDevice, {}),
    "auto-moving": (Restless, QUICKLY_COMPILED | EVERYTHING_LAZY | DEVICES_READY),
}
SETTINGS = {"distributed": {"threads": 3}}  # which few shapes divide evenly

# These take up to half a second for a new kernel, and the suite has thousands. So they get all the
# acceptance cases, but without --exhaustive only one in so many of each other test's.
SAMPLED = {"opencl": 40, "opencl-planned": 80, "webgpu": 12, "auto-moving": 4}

_NEEDS = "native", "packages", "hosts"


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="run every case on every target")
    parser.addoption("--only", action="append", default=[], help="leave out the other targets")
    parser.addoption("--one-in", type=int, default=1, help="run one in so many of a test's cases")
    parser.addoption("--require", action="append", default=[], help=f"a target, or {_NEEDS}")


def pytest_configure(config):
    # From Python 3.14, Hypothesis cannot find what holds its generator after `gc.freeze`.
    config.addinivalue_line("filterwarnings", "ignore:It looks like `register_random`")
    if not hasattr(config, "workerinput"):
        for name in config.getoption("require"):
            if name in TARGETS:
                TARGETS[name][0]([])
            elif name not in _NEEDS:
                raise pytest.UsageError(f"--require takes a target or one of {_NEEDS}, not {name}")
            elif name == "hosts" and hosts.why_not():
                raise pytest.UsageError(f"separate hosts are required, but: {hosts.why_not()}")
            elif name == "native" and not compiled_core.IS_ON:
                why = compiled_core.FAULT or "it is switched off"
                raise pytest.UsageError(f"the compiled core is required, but {why}")


def pytest_collection_modifyitems(config, items):
    cases, left_out = defaultdict(list), set()
    only, is_sampled = config.getoption("only"), not config.getoption("exhaustive")
    one_in = config.getoption("one_in")
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        name = params.get("wrap", params.get("on_cpu"))
        if only and name is not None and name not in only:
            left_out.add(item)
        elif is_sampled and name in SAMPLED and item.path.name != "test_cases.py":
            cases[item.function, name, SAMPLED[name]].append(item)
        elif params and one_in > 1 and item.path.parent.name != "platforms":
            cases[item.function, name, one_in].append(item)
    for (_, _, period), group in cases.items():
        group.sort(key=lambda item: zlib.crc32(item.name.encode()))
        left_out.update(item for number, item in enumerate(group) if number % period)
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    gc.freeze()  # or each collection would go through all the tests and libraries


@pytest.fixture(scope="module", autouse=True)
def _survivors_frozen():
    """Keep later collections from going through the libraries and caches that a file has added."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("cache")
        patch.setenv("ARRAYPROTO_CACHE_DIR", str(folder))
        ap.config(cache_dir=folder)
        yield


@pytest.fixture(autouse=True)
def _no_writes_left_waiting():
    """Keep one test's waiting writes from running in the profile of the next."""
    yield
    if batches.QUEUE:
        with warnings.catch_warnings(action="ignore"):
            writes.commit(math.inf, set, Cause.REQUESTED)


@pytest.fixture(autouse=True)
def _no_sampling(request, monkeypatch):
    """Let tests count events exactly. A sampled frame can keep a temporary alive for a while."""
    if request.path.name != "test_profile.py":
        monkeypatch.setattr("arrayproto.frontend.profiling.sampling.Sampler._sample", lambda *_: 0)


@pytest.fixture(autouse=True)
def _every_compile_succeeds():
    """Fail where NumPy has stood in for a broken kernel, which the values would not show."""
    yield
    if compiler.FAILURES:
        pytest.fail(f"a compile has failed with {compiler.FAILURES.pop()}")


def _on_target(name):
    array_type, thresholds = TARGETS[name]
    try:
        array_type([])
    except ap.BackendUnavailableError as error:
        pytest.skip(str(error))
    with (
        tuned(thresholds),
        ap.config(fallback="allow", **SETTINGS.get(name, {})),
        moves_at_random() if array_type is Restless else nullcontext(),
    ):
        yield array_type


@pytest.fixture(params=TARGETS)
def wrap(request):
    """Wrap an array for each target in turn."""
    yield from _on_target(request.param)


@pytest.fixture
def target():
    """Give a function that turns to one target, by name, and returns its way to wrap."""
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(contextmanager(_on_target)(name))


@pytest.fixture(params=[name for name in TARGETS if name.startswith("cpu")])
def on_cpu(request):
    """Wrap an array for each way of running on the CPU, which alone has floating-point warnings."""
    yield from _on_target(request.param)


@pytest.fixture
def gpu():
    """Wrap an array for the GPU, where it is an error if any work falls back to the host."""
    require_gpu()
    with ap.config(fallback="raise"):
        yield ap.GPUNdarray


@pytest.fixture
def hidden_gpu(monkeypatch):
    """Keep `wrap` on the CPU, for tests that count its compiles and its memory."""
    monkeypatch.setattr(sites._gpus, "is_possible", False)


@pytest.fixture
def compiled():
    """Compile every kernel at its first use."""
    with tuned(COMPILED):
        yield


@pytest.fixture
def records_sooner():
    """Record from 65,536 elements, for tests of the graph that repeat their work very often."""
    with tuned({"LAZY_SIZE": min(limits.LAZY_SIZE, 2**16)}):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)
