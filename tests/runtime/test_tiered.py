"""A kernel's quick first code, the better code that replaces it, and the threads that run them."""

import os
import threading
import time

import numpy as np
import pytest
from support import COMPILED, N, run_python, tuned

import arrayproto as ap
from arrayproto.runtime.cpu import launch, llvm
from arrayproto.runtime.cpu.compiler import Compilation
from arrayproto.runtime.cpu.llvm import Effort


@pytest.fixture
def efforts(monkeypatch):
    """The effort of each kernel that LLVM compiles from now on, with no cache."""
    found, original = [], llvm.Toolchain.compile

    def noting(self, source, effort):
        found.extend([effort] * ("fdiv" in source))
        return original(self, source, effort)

    for thread in threading.enumerate():
        if thread.name == "arrayproto compiler":  # An earlier test's compile must not be counted.
            thread.join()
    monkeypatch.setattr(llvm.Toolchain, "compile", noting)
    launch.machine_code.cache_clear()
    with ap.config(use_cache=False):
        yield found


def normalised(x):
    return np.asarray(x / (x * x + 1).sum(axis=1, keepdims=True))


DATA = np.random.default_rng(0).normal(size=(N // 100, 100))


def test_better_code_takes_over_with_the_same_bits(efforts):
    x, deadline = ap.wrap(DATA, "cpu"), time.monotonic() + 60
    with tuned(COMPILED | {"OPTIMISED_WORK": 100 * N}):
        first = normalised(x)
        assert efforts == [Effort.LEAST]
        while len(efforts) < 2 and time.monotonic() < deadline:
            np.testing.assert_array_equal(normalised(x), first)
        Compilation(int).result()  # This waits for the compile that is under way.
        for _ in range(3):
            np.testing.assert_array_equal(normalised(x), first)
    assert efforts == [Effort.LEAST, Effort.AS_WRITTEN]


def test_a_long_run_waits_for_better_code(efforts):
    with tuned(COMPILED | {"OPTIMISED_WORK": 100}):
        normalised(ap.wrap(DATA, "cpu"))
    assert efforts == [Effort.LEAST, Effort.AS_WRITTEN]


def test_better_code_on_disk_is_used_at_once(efforts, tmp_path):
    for work in (0, 2**60):
        launch.machine_code.cache_clear()
        with (
            tuned(COMPILED | {"OPTIMISED_WORK": work}),
            ap.config(use_cache=True, cache_dir=tmp_path),
        ):
            normalised(ap.wrap(DATA, "cpu"))
    assert efforts == [Effort.AS_WRITTEN]


def test_optional_code_does_not_hold_up_the_exit():
    program = """
        from arrayproto.runtime.cpu.compiler import Compilation
        Compilation(lambda: print("needed")).result()
        Compilation(lambda: print("optional"), lull=1000)
    """
    assert run_python(program) == "needed\n"


def test_a_thread_that_outlives_the_main_one_gets_optional_code():
    program = """
        import threading
        from arrayproto.runtime.cpu.compiler import Compilation

        def work():
            Compilation(int).result()
            compilation = Compilation(lambda: "made", lull=0.3)
            threading.main_thread().join()
            print(compilation.result())

        threading.Thread(target=work).start()
    """
    assert run_python(program) == "made\n"


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_workers_stay_within_the_callers_cores(compiled):
    cores, x = os.sched_getaffinity(0), ap.wrap(DATA, "cpu")
    with ap.config(threads=2):
        for _ in range(3):
            time.sleep(0.01)  # The worker falls asleep.
            normalised(x)
    assert os.sched_getaffinity(threading.get_native_id()) == cores
    assert all(os.sched_getaffinity(int(task)) <= cores for task in os.listdir("/proc/self/task"))
