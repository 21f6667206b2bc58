"""No signal handler loses, tears or repeats a waiting write."""

import os
import subprocess
import sys
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from core.write_scripts import Script
from support import COMPILED, EVERYTHING_LAZY, N, assert_same, run_python, tuned

import arrayproto as ap
from arrayproto.common import compiled

PACKAGE = os.path.dirname(ap.__file__)

pytestmark = pytest.mark.usefixtures("hidden_gpu")


@pytest.mark.parametrize("kind", [TimeoutError, "a read"])
def test_a_signal_at_any_point_of_a_chain(kind):
    def smoothed(u):
        for _ in range(5):
            u[1:-1] = u[:-2] + u[2:] + 1
        return u

    want = smoothed(np.arange(3000))
    small_tiles = {"CHAIN_BYTES": 0, "WAVE_BYTES": 5000, "WINDOW_BYTES": 10_000}
    with tuned(COMPILED | EVERYTHING_LAZY | small_tiles):
        for point in range(1, 10**4, 7):
            u = smoothed(ap.wrap(np.arange(3000), "cpu"))

            def handler(u=u):
                if kind != "a read":
                    raise kind
                assert_same(u, want)

            is_hit = True
            with suppress(TimeoutError):
                is_hit = at_event(point, handler, lambda u=u: ap.evaluate(u))
            assert_same(u, want)
            if not is_hit:
                break
    assert 100 < point < 9000


PLANNED = "opencl-planned", "cuda-planned"  # Their writes wait, as large ones do.


def at_event(point, handler, action):
    """Run `action`, and `handler` at one of the package's calls, as Python runs a signal's."""
    remaining = [point]

    def trace(frame, event, arg):
        code = frame.f_code
        if code.co_filename.startswith(PACKAGE) and not in_a_finaliser(frame):
            remaining[0] -= 1
            if remaining[0] == 0:
                handler()

    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(None)
    return remaining[0] <= 0


def in_a_finaliser(frame):
    """Tell whether Python would drop what is raised here, as it does in closing a generator."""
    skipped = "__del__", "forget", "__enter__", "__exit__", "<genexpr>"
    return frame is not None and (frame.f_code.co_name in skipped or in_a_finaliser(frame.f_back))


@pytest.mark.parametrize("name", ["cpu-compiled", "cpu-blocks", "distributed", *PLANNED])
@pytest.mark.parametrize("kind", [TimeoutError, SystemExit, "a read"])
def test_a_signal_at_any_point_of_a_commit(name, kind, target):
    wrap, hits = target(name), 0
    for point in range(1, 900, 7 if name.startswith("cpu") else 45):
        script = Script(point % 3, wrap)
        script.run(8)

        def handler(script=script):
            if kind != "a read":
                raise kind
            script.check()

        try:
            hits += at_event(point, handler, lambda script=script: ap.evaluate(script.arrays()))
        except (TimeoutError, SystemExit):
            hits += 1
        script.run(2)
        script.check()
    assert hits >= 3


def test_a_signal_handler_that_needs_dasks_pool_while_a_kernel_is_being_prepared():
    pytest.importorskip("dask")
    program = """
import faulthandler, numpy as np, arrayproto as ap
from arrayproto.runtime.cpu.compiler import Budget
faulthandler.dump_traceback_later(30, exit=True)
x = ap.DistributedNdarray(np.ones(2**21), ap.DistributedConfig(chunks=2**19))
urgency = Budget.urgency
def interrupted(*args):
    Budget.urgency = urgency
    print(np.asarray(np.sort(x * 3) + 0).max())
    return urgency(*args)
Budget.urgency = interrupted
print(np.asarray(ap.evaluate(x + 1)).max())
"""
    assert run_python(program).split() == ["3.0", "2.0"]


@pytest.mark.parametrize("name", ["cpu-compiled", "cpu-blocks"])
def test_a_signal_handler_that_reads_at_any_point_of_a_program(name, target):
    wrap = target(name)
    for point in range(1, 1500, 23):
        script = Script(point % 4, wrap)
        assert at_event(point, partial(ap.evaluate, script.arrays()), partial(script.run, 35))
        script.check()


def test_a_signal_that_raises_leaves_a_stencil_at_a_whole_step():
    assert run_python("""
        import random, signal, numpy as np, arrayproto as ap
        def stop(*_):
            raise SystemExit
        signal.signal(signal.SIGALRM, stop)
        for trial in range(25):
            u, done = ap.wrap(np.zeros((1000, 1000)), "cpu"), 0
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(0.001, 0.01))
                while done < 50:
                    u[1:] = np.maximum(u[1:], u[:-1]) + 1
                    done += 1
                signal.setitimer(signal.ITIMER_REAL, 0)
            except SystemExit:
                pass
            assert np.unique(np.array(u[1:])).tolist() in ([done], [done + 1])
        print("whole")
    """) == "whole\n"  # fmt: skip


@pytest.mark.skipif(not compiled.IS_ON, reason="needs the compiled core")
@pytest.mark.parametrize("finaliser", ["__del__", "_drop_if_unseen"])
def test_a_finaliser_does_not_swallow_a_signal(finaliser):
    x = ap.wrap(np.ones(N), "cpu")
    arrays = [ap.evaluate(x + 1), ap.evaluate(x + 2)]
    arrays[1] += 1

    def interrupt(frame, event, arg):
        if event == "call" and frame.f_code.co_name == finaliser:
            raise KeyboardInterrupt

    def drop_them():
        sys.setprofile(interrupt)
        arrays.clear()
        for _ in range(100):
            pass

    with pytest.raises(KeyboardInterrupt):
        drop_them()


def test_a_signal_at_any_point_of_starting_a_compile_leaves_no_thread_stuck():
    program = """if True:
        import os, sys, threading, time
        from arrayproto.runtime.cpu.compiler import Compilation

        def trace(frame, event, arg):
            global remaining
            remaining -= event in ("call", "return")
            if not remaining:
                raise TimeoutError
            return trace

        Compilation(int).result()  # the first one takes many more calls
        for remaining in range(1, 100):
            sys.settrace(trace)
            try:
                Compilation(int)
            except TimeoutError:
                pass
            sys.settrace(None)
        deadline = time.monotonic() + 10
        while threading.active_count() > 1 and time.monotonic() < deadline:
            time.sleep(0.01)
        print(threading.active_count(), flush=True)
        os._exit(0)  # a stuck thread would hold up the exit
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "1\n"
    assert "KeyError" not in done.stderr


@pytest.mark.parametrize("statement", ["y = x * 2 + 1", "y = x; y += x + 1"])
def test_a_handler_that_keeps_evaluating_other_arrays_does_not_stall_planning(statement):
    x, other, calls = ap.wrap(np.ones(N), "cpu"), ap.wrap(np.ones(N), "cpu"), []

    def interrupt(frame, event, arg):
        if event == "call" and frame.f_code.co_name in ("schedule", "executable_for"):
            calls.append((other * 3)[0])
            assert len(calls) < 10

    names = {"x": x}
    with tuned({}):
        exec(statement, names)
        sys.setprofile(interrupt)
        try:
            assert names["y"][0] == 3
        finally:
            sys.setprofile(None)
    assert calls


@pytest.mark.parametrize("write", ["mask[:] = ~mask", "x += 100", "mask[::2] = False; x[1:] = 0"])
@pytest.mark.parametrize("device", ["cpu", "opencl", "cuda"])
def test_a_handler_that_writes_at_any_point_of_a_gather_does_not_change_it(write, device, target):
    plain, wrap = np.arange(300.0), target(device)
    with tuned(COMPILED | EVERYTHING_LAZY):
        for point in range(1, 10**4):
            x = wrap(plain)
            names = {"x": x, "mask": ap.evaluate(x % 3 == 0)}
            selected = x[names["mask"]]
            handler = partial(exec, f"{write}; x[0]; mask[0]", names)
            is_hit = at_event(point, handler, partial(ap.evaluate, selected))
            assert_same(selected, plain[::3])
            if not is_hit:
                break
    assert 10 < point < 9000


@pytest.mark.parametrize("write", ["y[:] = x + 5", "y += x * 4", "y[1:] = 6; y[0] = 6"])
def test_a_handler_that_reads_at_any_point_of_a_write_to_a_pending_array(write):
    with tuned(COMPILED | EVERYTHING_LAZY):
        for point in range(1, 10**4):
            x = ap.wrap(np.ones(300), "cpu")
            y = x * 2
            is_hit = at_event(
                point, partial(ap.evaluate, y), partial(exec, write, {"x": x, "y": y})
            )
            assert_same(y, np.full(300, 6.0))
            if not is_hit:
                break
    assert 5 < point < 9000


@pytest.mark.parametrize("device", ["opencl", "cuda"])
@pytest.mark.parametrize(
    ("before", "after"),
    [(np.arange(5000) == 7, True), (np.arange(5000) > 7, False), (np.arange(8), 2**40)],
    ids=["more selected", "fewer selected", "out of bounds"],
)
def test_a_handler_that_writes_a_key_on_a_gpu_gives_one_outcome_or_the_other(
    before, after, device, target
):
    def outcome(array, key):
        try:
            return np.asarray(array[key]).tolist()
        except IndexError:
            return IndexError

    def overwrite(key):
        key[:] = after

    plain, wrap = np.arange(5000.0), target(device)
    x, allowed = wrap(plain), [outcome(plain, k) for k in (before, np.full_like(before, after))]
    with ap.config(fallback="allow"):
        for point in range(1, 10**4):
            key, got = wrap(before), []
            action = partial(lambda key, got: got.append(outcome(x, key)), key, got)
            is_hit = at_event(point, partial(overwrite, key), action)
            assert got[0] in allowed
            if not is_hit:
                break
    assert 3 < point < 9000
