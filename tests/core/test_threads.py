"""One thread's kernel or compile holds up only the work that depends on it."""

import _thread
import os
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import count
from operator import itemgetter

import numpy as np
import pytest
from conformance.programs import Program
from support import COMPILED, EVERYTHING_LAZY, N, assert_same, tuned

import arrayproto as ap
from arrayproto.common import compiled
from arrayproto.common.locking import LOCK
from arrayproto.core import batches
from arrayproto.runtime.cpu import blocks, launch

PATIENCE = 30
GLANCE = 0.1  # seconds in which a thread that is not held up would surely have finished


@pytest.fixture(params=["cpu", "auto"])
def wrap(request):
    config = ap.AutoDeviceConfig(["cpu"])
    return ap.JITEnabledArray if request.param == "cpu" else partial(ap.AutoDevice, config=config)


@contextmanager
def stalled_in(owner, name, work):
    """Do some work on another thread, which stays in the first call of a function until the end."""
    original, has_begun, may_go_on = getattr(owner, name), threading.Event(), threading.Event()

    def stall(*args):
        if not has_begun.is_set():
            has_begun.set()
            assert may_go_on.wait(PATIENCE)
        return original(*args)

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(3) as threads:
        patch.setattr(owner, name, stall)
        future = threads.submit(work)
        try:
            assert has_begun.wait(PATIENCE)
            yield threads
        finally:
            may_go_on.set()
        future.result()


def in_a_kernel(work):
    return stalled_in(blocks, "run", work)


@pytest.fixture
def _on_blocks():
    with tuned({"COMPILE_SECONDS": np.inf}):
        yield


def other_work(wrap, shared):
    v = wrap(np.ones(N))
    for _ in range(20):
        v[1:] += shared[:-1]
        v[0] = 5
    return float(v[0] + v[1] + (shared * 2).sum())


@pytest.mark.usefixtures("_on_blocks")
@pytest.mark.parametrize("work", ["(x * 3).sum()", "u += x; u[0]", "u[1:] = u[:-1] + x[1:]; u[0]"])
def test_a_kernel_does_not_stop_other_work(work, wrap):
    names = {"x": wrap(np.ones(N)), "u": wrap(np.ones(N))}
    with in_a_kernel(lambda: exec(work, names)) as threads:
        assert threads.submit(other_work, wrap, names["x"]).result(PATIENCE) == 26 + 2 * N


def test_a_compile_does_not_stop_other_work(wrap):
    x = wrap(np.ones(N))
    with tuned(COMPILED):
        expected = other_work(wrap, x)
        with stalled_in(launch, "nest_for", lambda: np.asarray(x**3 - x / 7)) as threads:
            assert threads.submit(other_work, wrap, x).result(PATIENCE) == expected


def test_a_kernel_that_the_core_launches_does_not_stop_other_work(wrap):
    x, small, is_done = wrap(np.ones(4 * N)), wrap(np.ones(N)), threading.Event()

    def work():
        while not is_done.is_set():
            ap.evaluate(np.sin(np.cos(x)))

    def is_launching(thread):
        return sys._current_frames()[thread.ident].f_code.co_qualname == "Executable.run"

    with tuned(COMPILED), ap.config(threads=1):
        thread = threading.Thread(target=work)
        thread.start()
        try:
            overlaps = 0
            for _ in range(3000):
                was_launching = is_launching(thread) or not compiled.IS_ON
                overlaps += was_launching and LOCK.acquire(blocking=False) and not LOCK.release()
                if overlaps == 5:
                    break
                (small + 1)[0]
        finally:
            is_done.set()
            thread.join()
    assert overlaps == 5


@pytest.mark.usefixtures("_on_blocks")
@pytest.mark.parametrize("write", ["x[5] = 9", "x += 8; x[0]", "np.asarray(x)[5] = 9", "x.sort()"])
def test_a_write_waits_for_a_kernel_that_reads_the_array(write, wrap):
    x = wrap(np.ones(N))
    y = x * 2
    with in_a_kernel(lambda: y[0]) as threads:
        writer = threads.submit(exec, write, {"x": x, "np": np})
        with pytest.raises(TimeoutError):
            writer.result(GLANCE)
    writer.result()
    assert_same(y, np.full(N, 2.0))


@pytest.mark.usefixtures("_on_blocks")
@pytest.mark.parametrize("read", ["u[5]", "(u * 1)[5]", "np.asarray(u)[5]", "u.max()"])
def test_a_read_waits_for_a_write_which_happens_once(read, wrap):
    u = wrap(np.ones(N))
    with in_a_kernel(lambda: u.__iadd__(1)[0]) as threads:
        reader = threads.submit(eval, read, {"u": u, "np": np})
        with pytest.raises(TimeoutError):
            reader.result(GLANCE)
    assert reader.result() == 2
    assert_same(u, np.full(N, 2.0))


@pytest.mark.usefixtures("_on_blocks")
def test_a_result_that_two_threads_ask_for_is_computed_once(wrap):
    y = wrap(np.ones(N)) * 2
    with in_a_kernel(lambda: y[0]) as threads:
        second = threads.submit(y.__getitem__, 1)
        with pytest.raises(TimeoutError):
            second.result(GLANCE)
    assert second.result() == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.usefixtures("_on_blocks")
def test_a_fork_waits_for_a_write(wrap):
    def fork():
        if not (child := os.fork()):
            os._exit(int(u[5]))
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    u = wrap(np.ones(N))
    with in_a_kernel(lambda: u.__iadd__(1)[0]) as threads:
        forked = threads.submit(fork)
        with pytest.raises(TimeoutError):
            forked.result(GLANCE)
    assert forked.result() == 2


def test_the_writes_of_a_thread_that_has_ended_are_not_left_to_pile_up(wrap):
    arrays = [wrap(np.ones(N)) for _ in range(4)]
    for array in arrays[1:]:
        thread = threading.Thread(target=array.__iadd__, args=[1])
        thread.start()
        thread.join()
    arrays[0] += 1
    assert len(batches.QUEUE) == 1
    assert [array[0] for array in arrays] == [2] * 4


def test_nor_are_those_of_a_thread_that_python_did_not_start(wrap):
    first, second, others = wrap(np.ones(N)), wrap(np.ones(N)), _thread._count()
    has_written = threading.Event()
    _thread.start_new_thread(lambda: (first.__iadd__(1), has_written.set()), ())
    assert has_written.wait(PATIENCE)
    while _thread._count() > others:
        time.sleep(0.001)
    time.sleep(GLANCE)  # its state is cleared just after it stops being counted
    second += 1
    assert len(batches.QUEUE) == 1
    assert first[0] == second[0] == 2


def test_the_waiting_write_of_an_idle_thread_does_not_stop_a_chain():
    other, u = ap.wrap(np.ones(N), "cpu"), ap.wrap(np.ones(2**20), "cpu")
    with tuned(COMPILED), ThreadPoolExecutor(1) as thread:
        thread.submit(other.__iadd__, 1).result()
        with ap.profile() as profile:
            for _ in range(10):
                u[1:-1] = u[:-2] + u[2:]
            assert u[100] == 1024
    assert "10 steps of add" in [event.name for event in profile.events]
    assert other[0] == 2


@pytest.mark.usefixtures("_on_blocks")
def test_a_result_that_is_recorded_while_a_write_evaluates_its_readers(wrap):
    u = wrap(np.ones(2 * N))
    earlier = u[:N] * 2
    with in_a_kernel(lambda: u.__setitem__(5, 9)) as threads:
        later = threads.submit(u[:N].__mul__, 3).result(PATIENCE)
    assert (earlier[5], u[5], later[5]) == (2, 9, 3)


@pytest.mark.usefixtures("_on_blocks")
def test_an_array_that_is_exported_while_an_operation_on_it_is_recorded(wrap):
    x, pending = wrap(np.ones(N)), wrap(np.ones(N + 1)) * 2
    with in_a_kernel(lambda: pending[1:].__iadd__(x)) as threads:  # `pending` is computed first
        exported = threads.submit(np.asarray, x).result(PATIENCE)
    exported[:] = 50
    assert pending[1] == 3


@contextmanager
def repeated(work, times=2):
    """Keep some other threads doing some work until the end."""
    is_done = threading.Event()

    def repeat():
        while not is_done.is_set():
            work()

    with ThreadPoolExecutor(times + 1) as threads:
        futures = [threads.submit(repeat) for _ in range(times)]
        try:
            yield threads
        finally:
            is_done.set()
        for future in futures:
            future.result()


def test_readers_do_not_starve_a_write(wrap):
    x = wrap(np.ones(4 * N))

    def write():
        for step in range(10):
            x[5] = step
        return x[5]

    with repeated(lambda: np.sin(x).sum(), 3) as threads:
        assert threads.submit(write).result(PATIENCE) == 9


@pytest.mark.parametrize("thresholds", [COMPILED, {"COMPILE_SECONDS": np.inf}], ids=["c", "b"])
def test_no_thread_sees_half_a_write(thresholds, wrap):
    u = wrap(np.zeros(2 * N))

    def read():
        first, last, first_again = u[0], u[-1], u[0]
        assert first <= last <= first_again

    with tuned(thresholds), repeated(read):
        for _ in range(100):
            u += 1
            ap.evaluate(u)
    assert_same(u, np.full(2 * N, 100.0))


@pytest.mark.usefixtures("_frequent_switches")
def test_a_batch_that_fails_while_threads_ask_for_it_is_done_once(wrap, monkeypatch):
    run, calls = blocks.run, count()

    def run_unless_short_of_memory(*args):
        if next(calls) == 0:
            time.sleep(0.002)
            raise MemoryError
        return run(*args)

    monkeypatch.setattr(blocks, "run", run_unless_short_of_memory)
    with tuned({"COMPILE_SECONDS": np.inf}), ThreadPoolExecutor(2) as threads:
        for _ in range(10):
            u, v, calls = wrap(np.ones(N)), wrap(np.ones(N)), count()
            u += 1
            v += 2
            assert list(threads.map(itemgetter(-1), [u, v])) == [2, 3]
            assert_same((u, v), (np.full(N, 2.0), np.full(N, 3.0)))


@pytest.fixture
def _frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("_frequent_switches")
@pytest.mark.parametrize("thresholds", [COMPILED, {"COMPILE_SECONDS": np.inf}], ids=["c", "b"])
def test_threads_that_work_on_parts_of_one_array(thresholds, wrap):
    def relax(part, source):
        for step in range(40):
            before = part * 1
            part[1:] = part[:-1] + source[1:]
            part[0] = step
            if step % 3:
                part += before - part[::-1]
            if step % 7 == 0:
                part[1] = part.max() % 5
        return before

    plain, source = np.arange(4 * 600).reshape(4, 600), np.arange(600)
    with tuned(thresholds | {"LAZY_SIZE": 64, "LAUNCH_SIZE": 64}), ThreadPoolExecutor(4) as threads:
        whole = wrap(plain)
        got = list(threads.map(relax, whole, [wrap(source) * 1] * 4))
        assert_same(got, [relax(part, source) for part in plain])
        assert_same(whole, plain)


@pytest.mark.usefixtures("_frequent_switches")
@pytest.mark.parametrize("seed", range(0, 24, 4))
def test_random_programs_side_by_side(seed, wrap):
    with (
        tuned(EVERYTHING_LAZY),
        warnings.catch_warnings(action="ignore"),
        ThreadPoolExecutor(4) as threads,
    ):
        programs = [Program(seed + number, wrap) for number in range(4)]
        assert list(threads.map(Program.run, programs, [40] * 4)) == [None] * 4
