"""A program's memory stays near NumPy's, and other libraries' threads leave our cores alone."""

import ctypes
import gc
import sys

import numpy as np
import pytest
from support import peak_bytes, run_arrayproto, run_python

import arrayproto as ap
from arrayproto.common import compiled, imports
from arrayproto.runtime.cpu.pool import HostPool

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's accounts")


@pytest.mark.parametrize(
    "statement",
    [
        "kept.append((new() * 2).mean(axis=0))",
        "kept.append(np.exp(new())[::100, 0] + 1)",
        "kept.append(np.bincount((new().ravel() * 9).astype(int)))",
        "total = total * 0.5 + new()",
        "state[1:] = state[:-1] + 1; total[state > 3] = 1; total *= 0.5",
        "state = (state * 2)[: len(state) * 7 // 8]; ap.evaluate(state)",
    ],
)
def test_a_loop_keeps_little_more_than_numpy_would(statement):
    def new():
        return ap.wrap(np.full((1000, 1000), 0.5), "cpu", copy=False)

    names = {"np": np, "ap": ap, "new": new, "kept": [], "total": new() * 1, "state": new() * 1}
    loop = f"for _ in range(60): {statement}"
    # That is NumPy's three or four arrays of 8 MB, and as many again.
    assert peak_bytes(lambda: exec(loop, names)) < 72e6


def test_the_pool_frees_idle_blocks_for_another_size_unless_both_are_needed_in_turn():
    pool = HostPool()
    for turn, idle in enumerate([1, 2, 3, 3, 3]):
        pool.give_back(pool.take(2**20 * (1 + turn % 2)))
        assert pool.idle_bytes // 2**20 == idle


def test_the_collector_is_left_as_it_was_after_imports():
    for is_enabled in (False, True):
        (gc.enable if is_enabled else gc.disable)()
        frozen = gc.get_freeze_count()
        with imports.without_collections():
            assert not gc.isenabled()
        assert (gc.isenabled(), gc.get_freeze_count()) == (is_enabled, frozen)


SPINNING = """
import time
import numpy as np
{}
x = np.ones((600, 600))
assert (x @ x)[0, 0] == 600
start = time.process_time()
time.sleep(0.2)
print(time.process_time() - start)
"""


@on_linux
@pytest.mark.skipif(
    "openblas" not in np.show_config("dicts")["Build Dependencies"]["blas"]["name"],
    reason="needs OpenBLAS",
)
@pytest.mark.parametrize("is_numpy_first", [False, True])
def test_blas_threads_sleep_after_a_product(is_numpy_first, monkeypatch):
    monkeypatch.setenv("OPENBLAS_THREAD_TIMEOUT", "28")
    monkeypatch.delenv("OPENBLAS_THREAD_TIMEOUT")  # Or the child would inherit this process's.
    if not is_numpy_first:
        spent = run_arrayproto("run", "-c", SPINNING.format("")).stdout
    elif hasattr(ctypes.PyDLL(np._core._multiarray_umath.__file__), "openblas_read_env"):
        spent = run_python(SPINNING.format("import arrayproto as ap; ap.wrap(np.ones(3))"))
    else:
        pytest.skip("this OpenBLAS, like NumPy 2.5's, reads its settings only as it loads")
    assert float(spent) < 0.03


def test_a_users_own_setting_for_blas_stays(monkeypatch):
    monkeypatch.setenv("OPENBLAS_THREAD_TIMEOUT", "25")
    name = "%OPENBLAS_THREAD_TIMEOUT%" if sys.platform == "win32" else "$OPENBLAS_THREAD_TIMEOUT"
    source = f"import os, numpy as np; np.ones(3); os.system('echo {name}')"
    assert run_arrayproto("run", "-c", source).stdout.split() == ["25"]


@on_linux
def test_temporaries_of_middle_size_are_not_faulted_in_again_and_again(monkeypatch):
    # A `LocalCluster` in an earlier test leaves this set, and malloc then obeys it.
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)
    source = """if True:
        import resource, numpy as np
        x = np.ones(200_000)
        for turn in range(110):
            if turn == 10:
                before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            np.concatenate([np.sort(x), np.cumsum(x), np.sort(x)][:1])
        print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    """
    assert int(run_arrayproto("run", "-c", source).stdout) < 20_000  # An array has 390 pages.


@pytest.mark.skipif(not compiled.IS_ON, reason="needs the compiled core")
def test_a_loop_that_often_lets_go_of_the_gil_does_not_starve_the_compiler():
    source = """
        import sys, threading, numpy as np, arrayproto as ap
        from arrayproto.core import tape
        x, interval = ap.wrap(np.ones(12_000)), sys.getswitchinterval()
        while sum(any(state[:8]) for state in tape.KERNELS.values()) < 3:
            (x * 2 + x).min(), (x / 3 - x * x).min(), (1 - x - x).min()
        for thread in threading.enumerate()[1:]:
            thread.join()
        print(sys.getswitchinterval() == interval)
    """
    assert run_python(source).split() == ["True"]
