"""Any number of writes may wait. They fuse, and none is lost, torn or repeated."""

import ctypes
import os
import random
import subprocess
import sys
import weakref
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from support import COMPILED, EVERYTHING_LAZY, N, assert_same, kernel_count, run_python, tuned

import arrayproto as ap
from arrayproto.common import compiled
from arrayproto.core import batches
from arrayproto.jit.ir import nodes

PACKAGE = os.path.dirname(ap.__file__)

pytestmark = pytest.mark.usefixtures("hidden_gpu")


def kernels_run(program, *arrays):
    with ap.profile() as profile:
        program(*arrays)
        ap.evaluate(arrays)
    return [event.name for event in profile.events if event.kind == "kernel"]


def test_statements_that_write_fuse_with_each_other():
    def react(u, v):
        growth = u * v * v
        u += 1 - growth
        v += growth * u

    plain = np.linspace(0, 1, N), np.linspace(1, 2, N)
    u, v = (ap.wrap(x, "cpu") for x in plain)
    assert len(kernels_run(react, u, v)) == 1
    react(*plain)
    assert_same((u, v), plain)


def test_a_store_that_is_overwritten_unread_is_dropped():
    def overwrite(x, y):
        x[1:] = np.exp(y[1:])
        x[1:] = y[1:] + 1

    assert kernels_run(overwrite, *(ap.wrap(np.ones(N), "cpu") for _ in "xy")) == ["add"]


def test_a_write_to_an_array_that_dies_frees_its_memory_at_once():
    x = ap.evaluate(ap.wrap(np.ones(N), "cpu") * 2)
    memory = weakref.ref(x._storage.buffer.memory)
    x += 1
    del x
    assert memory() is None


@pytest.mark.parametrize("key", [slice(None), slice(1, None)])
def test_results_keep_the_writes_of_an_array_that_dies(key):
    x, other = ap.evaluate(*(ap.wrap(np.ones(N), "cpu") * k for k in (2, 5)))
    other *= 2
    x += other
    doubled = x[key] * 2
    del x, other
    assert_same(doubled, np.full(N, 24.0)[key])


@pytest.mark.parametrize("key", [..., slice(1, None)])
@pytest.mark.parametrize("size", [1000, 100_000, N])
def test_nothing_waits_on_an_array_whose_address_was_taken(size, key):
    x = ap.wrap(np.ones(size))
    element = ctypes.c_double.from_address(x[key].ctypes.data)
    for _ in range(300):
        x[:] = 1
        result = x * 2 + 1
        assert element.value == 1
        element.value = 5
        assert result[key][0] == 3
    memory = weakref.ref(np.asarray(x).base if size == N else x._view)
    del x, result
    assert memory() is None


def test_named_temporaries_of_a_loop_are_never_stored():
    def diffuse(u):
        for _ in range(6):
            curvature = u[:-2] - 2 * u[1:-1] + u[2:]
            u[1:-1] += 0.1 * curvature

    assert len(kernels_run(diffuse, ap.wrap(np.ones(N, "f"), "cpu"))) == 6


STENCILS = [
    "u[1:-1] = u[:-2] - u[2:] + step",
    "u[2:-2] += u[:-4] - u[4:] + c[2:-2]",
    "u[1:-1, 1:-1] = u[:-2, :-2] - u[2:, 2:] + u[1:-1, :-2] * step",
    "u[1:-1, 1:] -= u[2:, :-1]; kept = u[5:9] + 1 if step == 4 else kept",
    "u[::-1][1:] = u[::-1][:-1] * 3 + c[1:]",
    "u[1:] = u[1:] * 3 + u[:-1]",
    "u[1:] = u[:-1] + u[0]",
    "v = u * 3; u[2:] = v[1:-1] + v[0]; del v",
    "u[200:-100, 2:] = u[198:-102, :-2] + u[201:-99, 2:] - u[7, 2:]",
    "u[-2:0:-1, -2:0:-1] = u[:1:-1, -2:0:-1] - u[-3::-1, :1:-1]",
    "u[1:] = u[:-1] + (c[1:] if step % 3 else np.roll(u[1:], 1, 1))",
]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("steps", [2, 7, 40])
@pytest.mark.parametrize("stencil", STENCILS)
def test_steps_of_a_stencil_that_run_tile_by_tile(stencil, steps, threads, rng):
    data = rng.integers(0, 99, (2, 1201, 19))
    sides = []
    small_tiles = {"CHAIN_BYTES": 0, "WAVE_BYTES": 500, "WINDOW_BYTES": 500}
    with tuned(COMPILED | EVERYTHING_LAZY | small_tiles), ap.config(threads=threads):
        for convert in (np.array, ap.JITEnabledArray, ap.AutoDevice):
            names = {"np": np, "u": convert(data[0]), "c": convert(data[1]), "kept": 0}
            exec(f"for step in range({steps}): {stencil}", names)
            sides.append((names["u"], names["kept"]))
        assert_same(sides[1:], [sides[0]] * 2)


@pytest.mark.parametrize("use", ["", "c[:] = kept; del kept"])
def test_a_chain_does_not_overwrite_what_a_reader_was_forwarded(use):
    program = f"""if True:
        u[1:-1] = c + 1
        kept = u[1:-1] * 2
        for _ in range(3):
            u[1:-1] = u[:-2] + u[2:]
        {use}
    """
    sides = []
    with tuned(COMPILED | EVERYTHING_LAZY | {"CHAIN_BYTES": 0}):
        for convert in (np.array, ap.JITEnabledArray):
            names = {"u": convert(np.arange(3000)), "c": convert(np.arange(2998) ** 2)}
            exec(program, names)
            sides.append([np.array(names[name]) for name in ("u", "c" if use else "kept")])
    assert_same(sides[1], sides[0])


def test_writes_do_not_keep_dead_arrays_alive():
    memories = []
    with tuned({"MAX_RETAINED_BYTES": N}):
        for _ in range(6):
            plain = np.ones(N)
            memories.append(weakref.ref(plain))
            x = ap.wrap(plain, "cpu", copy=False)
            del plain
            x[1:] = 3
    assert [memory() is None for memory in memories] == [True] * 5 + [False]
    assert x[1] == 3


@pytest.mark.usefixtures("compiled")
def test_a_stencil_on_a_large_array_makes_one_pass_for_several_steps():
    def smooth(u):
        for _ in range(10):
            u[1:-1] = u[:-2] + u[2:]

    assert kernels_run(smooth, ap.wrap(np.ones(2**20), "cpu")) == ["10 steps of add"]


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


def test_explain_shows_every_waiting_write():
    u = ap.wrap(np.ones(N), "cpu")
    kept = u[:-1] * 2
    u[1:] += kept
    u[:-1] += u[1:]
    assert kernel_count(u) == 2


STATEMENTS = """
    {a} += {b}; {a} *= -1; {a}[...] = {b} + {c}; {a}[...] = {b}; {a} -= {b} - {c}; {a}[...] = 3
    {a}[1:] = {b}[:-1]; {a}[1:-1] += {b}[2:] - {a}[:-2]; {a}[:, 1:] -= {b}[:, :-1]; {a}[::-1] = {b}
    {a}[:3] = {b}[-3:]; {a}[-3:] = {c}[:3] + 1; {a}[::2] += 1; {a}[1::2] = {b}[::2]; {a}[2] = {b}[5]
    {a} -= {b}.max(axis=1, keepdims=True); {a}[...] = np.roll({b}, 1, 0) - {a}; {a}[1, 1] = 7
    {a}[{b} > {c}] = 2; {a}[m] = {a}[m] + 1; m = {a} > {b}; {a}[...], {b}[...] = {b} + 0, {a} + 0
    t = {a} - {b}; t = t + {c}; s = {a}[::-1] + 1; {a} += t; {a}[...] = s - t; t += 1
    s[1:] = t[:-1]; {a} %= 11; {a}[0, 0]; evaluate(t); {a}.sum(); plain += 1; {a} += plain
"""
STATEMENTS = [text.strip() for line in STATEMENTS.strip().split("\n") for text in line.split(";")]


class Script:
    """Random writes into a few arrays, two of which lie in one buffer."""

    def __init__(self, seed, wrap):
        self.random, rng = random.Random(seed), np.random.default_rng(seed)
        data = rng.integers(0, 9, (5, 12, 7), np.int32)
        self.sides = []
        for convert, evaluate in ((np.array, id), (wrap, ap.evaluate)):
            both, u, v = convert(data[:2].reshape(24, 7)), convert(data[2]), convert(data[3])
            names = {"u": u, "v": v, "p": both[:12], "q": both[8:20], "t": u + v, "s": u - v}
            extras = {"np": np, "evaluate": evaluate, "plain": data[4].copy(), "m": u > 4}
            self.sides.append(names | extras)

    def lines(self, count):
        for _ in range(count):
            names = {role: self.random.choice("uuvvpq") for role in "abc"}
            yield self.random.choice(STATEMENTS).format(**names)

    def run(self, count):
        for line in self.lines(count):
            for names in self.sides:
                exec(line, names)

    def arrays(self, side=1):
        return [self.sides[side][name] for name in "uvpqts"]

    def check(self):
        assert_same(self.arrays(), self.arrays(0))


@pytest.mark.parametrize("seed", range(24))
def test_random_writes(wrap, seed):
    script = Script(seed, wrap)
    with tuned({"MAX_WAITING_BATCHES": 2 + seed % 8}):
        script.run(30)
        script.check()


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


@pytest.mark.parametrize("name", ["cpu-compiled", "cpu-blocks", "distributed", "opencl", "cuda"])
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


LIMITED = """
    import resource, warnings, numpy as np, psutil, pytest, arrayproto as ap
    def leave(megabytes):
        used = psutil.Process().memory_info().vms
        resource.setrlimit(resource.RLIMIT_AS, (used + megabytes * 2**20, -1))
"""


def test_writes_go_on_where_there_is_no_room_to_load_llvm():
    program = """
    x = ap.wrap(np.zeros(1_000_000), "cpu")
    leave(100)
    for step in range(1, 101):
        x += 1
        assert x[0] == step
    print("done")
    """
    assert run_python(LIMITED + program) == "done\n"


@pytest.mark.parametrize("is_mended", [True, False])
def test_a_write_that_does_not_fit_holds_up_only_its_own_array(is_mended):
    program = f"""
    big, other = ap.wrap(np.ones(20_000_000), "cpu"), ap.wrap(np.ones(300_000), "cpu")
    ap.evaluate(np.sin(ap.wrap(np.ones(10**6), "cpu")))
    leave(60)
    big[:] = big[::-1] + 1
    for _ in range(40):
        other[1:] += other[:-1] * 0 + 1
    assert other[-1] == 41
    with pytest.raises(MemoryError):
        big[0]
    other += 1
    assert other[-1] == 42
    if {is_mended}:
        leave(1000)
        print(big[0])
    else:
        with pytest.warns(RuntimeWarning, match="again, and is dropped"):
            print(big[0])
    """
    assert run_python(LIMITED + program) == ("2.0\n" if is_mended else "1.0\n")


def test_a_write_that_reads_foreign_memory_does_not_wait():
    with tuned(COMPILED | EVERYTHING_LAZY):
        x, plain = ap.wrap(np.zeros(N), "cpu"), np.ones(N)
        x += 1
        x += plain
        plain[:] = 5
        assert_same(x, np.full(N, 2.0))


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
def test_a_handler_that_writes_at_any_point_of_a_gather_does_not_change_it(write):
    plain = np.arange(300.0)
    with tuned(COMPILED | EVERYTHING_LAZY):
        for point in range(1, 10**4):
            x = ap.wrap(plain, "cpu")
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


def test_writes_to_the_channels_of_an_array_share_one_kernel():
    def program(f):
        for k in range(9):
            f[:, :, k] = np.roll(f[:, :, k], k // 3 - 1, axis=0)
            f[:, :, k] = np.roll(f[:, :, k], k % 3 - 1, axis=1)
        return f

    data = np.random.default_rng(0).random((600, 500, 9))
    ours = program(ap.evaluate(ap.wrap(data, "cpu")))
    assert [len(batch.writes) for batch in batches.QUEUE] == [9]
    assert_same(ours, program(data))


def test_spans_that_are_told_apart_share_no_byte():
    choose, separated = random.Random(0).choice, 0

    def random_view():
        dtype, shape = np.dtype(choose("Bfd")), (choose([1, 2, 5]), choose([1, 3]))
        strides, offset = (
            (choose([-6, 4, 6, 12]), choose([-2, 1, 2, 3])),
            choose(range(200, 240, 4)),
        )
        starts = offset + dtype.itemsize * np.add.outer(
            *map(np.multiply, map(range, shape), strides)
        )
        span = batches.span_of(nodes.index(shape, strides, dtype), offset)
        return span, set(np.add.outer(starts, range(dtype.itemsize)).ravel())

    for _ in range(3000):
        (first, its_bytes), (second, others) = random_view(), random_view()
        if not batches.may_meet(first, second):
            assert its_bytes.isdisjoint(others)
            separated += first[0] < second[0] < first[1]
    assert separated > 50
