"""Interruptions, threads, forks, and a NumPy whose inner loops cannot be reached."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from support import N, assert_same, run_python

import arrayproto as ap
from arrayproto.core.handle import backend_of
from arrayproto.runtime.cpu import launch, ufunc_loops

pytestmark = pytest.mark.usefixtures("hidden_gpu", "records_sooner")

PACKAGE = os.path.dirname(ap.__file__)


def interrupted_at(point, action):
    """Run `action`, raising KeyboardInterrupt at the given call or return in the package."""
    remaining = [point]

    def trace(frame, event, arg):
        if not frame.f_code.co_filename.startswith(PACKAGE) or frame.f_code.co_name in skipped:
            return None
        # Python handles signals on entering a function, and after calling a built-in.
        remaining[0] -= event in ("call", "return")
        if remaining[0] == 0:
            raise KeyboardInterrupt
        return trace

    skipped = ("__del__", "_forget", "give_back", "trim", "_blocks", "setting", "_history")
    skipped += ("<genexpr>", "<listcomp>", "__enter__", "__exit__")
    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


@pytest.mark.parametrize("update", ["x += y * 2", "x[1:] += x[:-1] * 2"])
def test_an_interruption_anywhere_leaves_every_array_right(update, wrap):
    def program(x, y):
        pending = np.abs(x - x.max(axis=0))[:7]
        exec(update, {"x": x, "y": y})
        return x, pending, y + 1

    data = np.arange(70_000).reshape(700, -1) % 7
    want = program(data.copy(), data)
    for _ in range(30):  # until the kernels are compiled, if they ever are
        ap.evaluate(program(wrap(data), wrap(data)))
    for point in (round(1.004**k) + k for k in range(0, 5000, 2)):
        results = program(wrap(data), wrap(data))
        was_interrupted = interrupted_at(point, lambda results=results: ap.evaluate(results))
        assert all(map(np.array_equal, results, want))
        if not was_interrupted:
            break
    assert point > (20 if backend_of(results[0]).launcher else 50)  # which runs less Python


def test_ctrl_c_stops_a_long_kernel():
    output = run_python("""
        import _thread, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        import numpy as np, arrayproto as ap
        x = ap.wrap(np.ones(1_000_000))
        endless = np.sqrt(x[:, None] + x).sum(axis=1)
        threading.Timer(1, _thread.interrupt_main).start()
        try:
            ap.evaluate(endless)
        except KeyboardInterrupt:
            x += 1
            print((x * 2).sum())
    """)
    assert output == "4000000.0\n"


def test_a_result_too_large_for_memory_harms_nothing_else():
    resource = pytest.importorskip("resource", reason="Windows cannot limit the address space")
    x = ap.wrap(np.ones(2_000_000))
    huge = x[:, None] * x
    # A system that overcommits would grant the memory, and kill the process as it fills.
    before, used = resource.getrlimit(resource.RLIMIT_AS), psutil.Process().memory_info().vms
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**36, before[1]))
    try:
        with pytest.raises(MemoryError):
            np.asarray(huge)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    x += 1
    assert x.sum() == 4_000_000


@pytest.mark.usefixtures("compiled")
def test_threads():
    shared = np.exp(ap.wrap(np.zeros(N)))

    def work(seed):
        own = ap.wrap(np.full(N, float(seed)))
        for _ in range(30):
            own += shared * 2
            own[1:] = own[:-1] * 1
        return (own - shared).sum()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(12))) == [N * (seed + 59) for seed in range(12)]


@pytest.mark.usefixtures("compiled")
def test_results_do_not_depend_on_the_number_of_threads(rng):
    data = rng.normal(size=(3000, 700)).astype("f")
    arrays = [ap.JITEnabledArray(data, ap.JITConfig(threads=n)) for n in (1, 2, 7)]
    one, *others = [((x * x).sum(), x.sum(axis=0), x.std(axis=1)) for x in arrays]
    assert_same(others, [one, one])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_children():
    output = run_python("""
        import multiprocessing, threading
        import numpy as np, arrayproto as ap
        x = ap.wrap(np.ones(4_000_000))
        pending = np.exp(x - 1)
        def total(k):
            return float((np.sqrt(pending * k * k) + np.tanh(x - 1)).sum())
        total(1)
        threading.Thread(target=lambda: [total(1) for _ in range(50)]).start()
        with multiprocessing.get_context("fork").Pool(3) as pool:
            print(pool.map(total, [1, 2, 3]))
    """)
    assert output == "[4000000.0, 8000000.0, 12000000.0]\n"


def test_kernels_load_between_large_mappings():
    output = run_python("""
        import mmap, numpy as np, arrayproto as ap
        from arrayproto.common import limits
        limits.COMPILE_SECONDS = limits.LOAD_LLVM_SECONDS = 0
        data = np.linspace(0, 1, 300_000)
        x = ap.wrap(data, "cpu")
        np.asarray(x * x)
        # Fill the gaps in the address space, and then free single pages that are 3 GiB apart.
        reserve = lambda size: mmap.mmap(-1, size, mmap.MAP_PRIVATE, prot=0)
        filling = [reserve(mmap.PAGESIZE) for _ in range(50_000)]
        pairs = [(reserve(3 * 2**30 + 1), reserve(mmap.PAGESIZE)) for _ in range(20)]
        for _, page in pairs:
            page.close()
        print(np.allclose(abs(x) / (x + 3), abs(data) / (data + 3)))
    """)
    assert output == "True\n"


@pytest.mark.usefixtures("compiled")
def test_blocks_take_over_when_numpys_loops_are_out_of_reach(monkeypatch):
    monkeypatch.setattr(ufunc_loops, "_CALL_INFO", b"a layout that NumPy no longer has")
    launch.machine_code.cache_clear()
    data = np.linspace(0, 1, N)
    assert_same(np.exp(ap.wrap(data) * 2) + 1, np.exp(data * 2) + 1)
    assert launch.machine_code.cache_info()[1::2] == (1, 0)  # one attempt, and nothing compiled


def test_importing_and_small_work_load_nothing_heavy():
    output = run_python("""
        import sys, numpy as np, arrayproto as ap
        (ap.wrap(np.ones(50_000)) * 2).sum()
        print({"numba", "llvmlite", "dask", "cupy", "torch", "scipy"} & set(sys.modules))
    """)
    assert output == "set()\n"
