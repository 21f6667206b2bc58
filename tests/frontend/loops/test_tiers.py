"""When loops are compiled, what the user sees of that, and how they share the machine."""

import gc
import math
import signal
import sys
import threading
import warnings
import weakref
from pathlib import Path

import numpy as np
import pytest
from frontend.loops.differences import AT_ONCE, OPTIMISED
from support import run_arrayproto, run_interpreter, tuned, write_files

import arrayproto as ap
from arrayproto.frontend.loops import sites


@pytest.fixture
def at_once():
    with tuned(AT_ONCE):
        yield


def events_of(function, *args, device="auto"):
    """Return what a function gives under `accelerate`, and its loops' events."""
    with ap.profile() as profile, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*accelerated nothing")
        result = ap.accelerate(device=device)(function)(*args)
    return result, [event for event in profile.events if event.kind in ("loop", "refusal")]


def test_a_short_loop_is_not_compiled():
    def total(n):
        s = 0
        for i in range(n):
            s += i
        return s

    assert events_of(total, 3) == (3, [])
    result, events = events_of(total, 20_000_000)  # which outlasts a slow compile
    assert (result, {event.kind for event in events}) == (199_999_990_000_000, {"loop"})


def test_the_setting_turns_it_off(at_once):
    def total(n):
        s = 0
        for i in range(n):
            s += i
        return s

    with ap.config(compile_loops=False):
        assert events_of(total, 100) == (4950, [])
    assert events_of(total, 100)[1]
    with ap.config(compile_loops=False):
        assert events_of(total, 100) == (4950, [])


def test_a_debugger_sees_every_line(at_once):
    def total(n):
        s = 0
        for i in range(n):
            s += i
        return s

    lines = []

    def trace(frame, event, _):
        lines.extend([frame.f_lineno] * (event == "line" and frame.f_code.co_name == "total"))
        return trace

    def traced(function):
        lines.clear()
        before = sys.gettrace()
        sys.settrace(trace)
        try:
            function(5)
        finally:
            sys.settrace(before)
        return list(lines)

    expected = traced(total)
    assert events_of(total, 100)[1]
    with warnings.catch_warnings(action="ignore"):  # It says that it has accelerated nothing.
        assert traced(ap.accelerate(total)) == expected


def test_the_profile_gives_the_line_and_the_reason(capsys):
    def parse(n):
        total = 0
        for i in range(n):
            total += len(str(i))
        return total

    with ap.profile() as profile, warnings.catch_warnings(action="ignore"):
        ap.accelerate(parse)(400_000)
    profile.print_stats()
    line = parse.__code__.co_firstlineno + 3
    assert f"not compiled: test_tiers.py:{line}: it calls `str`" in capsys.readouterr().out


def test_a_rare_statement_does_not_spoil_a_loop():
    def run(n, log):
        x = 0.0
        for i in range(n):
            x = 0.5 * x + i
            if i % 100 == 0:
                log.append(x)
        return x

    log, expected = [], []
    result, events = events_of(run, 500_000, log)
    assert (result, log) == (run(500_000, expected), expected)
    assert {event.kind for event in events} == {"loop"}


def test_a_loop_that_keeps_stopping_is_given_up():
    def grow(n):
        x = 1
        for i in range(n):
            x = x * 3 + i
            x = x * 2**40 // 2**41 % 2**61
        return x

    result, events = events_of(grow, 300_000)
    assert result == grow(300_000)
    assert "overflow" in events[-1].name


def test_large_statements_stay_with_the_kernels():
    def smooth(u):
        for _ in range(60):
            u[1:-1] = 0.5 * (u[:-2] + u[2:])
            for i in range(2000):
                u[i] += 1

    u, expected = np.arange(2.0**19), np.arange(2.0**19)
    smooth(expected)
    with ap.profile() as profile:
        ap.accelerate(device="cpu")(smooth)(u)
    np.testing.assert_array_equal(u, expected)
    kinds = [event.kind for event in profile.events]
    assert kinds.count("kernel") == 60
    assert "loop" in kinds


def test_loops_over_any_device_are_right(wrap, at_once):
    def run(a):
        before = a * 2
        for i in range(1, 12):
            a[i] += a[i - 1]
            a[:3] *= 0.5
        return before, a, a[5:] + 1

    got = events_of(run, wrap(np.arange(40.0)))[0]
    for ours, theirs in zip(got, run(np.arange(40.0)), strict=True):
        np.testing.assert_array_equal(np.asarray(ours), theirs)


def test_gradients_pass_through_a_hot_loop(at_once):
    def loss(x):
        out = np.zeros_like(x)
        for i in range(len(x)):
            out[i] = x[i] * i
        return out.sum()

    events_of(loss, np.ones(6))
    np.testing.assert_array_equal(ap.grad(ap.accelerate(loss))(np.ones(6)), np.arange(6.0))


@pytest.mark.parametrize(
    ("kind", "output"),
    [("ap.Array", "500.0 False"), ("type('Other', (ap.AutoDevice,), {})", "1000.0 True")],
)
def test_only_an_override_that_could_apply_holds_loops_back(tmp_path, kind, output):
    program = f"""
        import numpy as np, arrayproto as ap
        from arrayproto.common import limits
        limits.HOT_LOOP_SECONDS = limits.LOOP_COMPILE_SECONDS = 0
        ap.implements(np.sum, {kind})(lambda a: 5.0)
        ap.implements(ap.array_function(lambda a: a), ap.Array)(print)
        x, total = ap.AutoDevice(np.ones(10)), 0
        with ap.profile() as profile:
            for i in range(100):
                total += np.sum(x)
        print(total, any(event.kind == "loop" for event in profile.events))
    """
    write_files(tmp_path, {"program.py": program})
    assert run_arrayproto("run", tmp_path / "program.py").stdout.strip() == output


def test_an_override_applies_to_an_array_that_a_loop_meets_late(tmp_path):
    program = """
        import numpy as np, arrayproto as ap
        from arrayproto.common import limits
        limits.HOT_LOOP_SECONDS = limits.LOOP_COMPILE_SECONDS = 0
        ap.implements(np.sum, ap.Array)(lambda a: np.float64(5))
        wrapped = ap.wrap(np.ones(10), "cpu")
        arrays, total = {False: wrapped.to_numpy().copy(), True: wrapped}, 0.0
        for i in range(100):
            x = arrays.get(i >= 90)
            for j in range(20):
                total += np.sum(x)
        print(total)
    """
    write_files(tmp_path, {"program.py": program})
    assert run_arrayproto("run", tmp_path / "program.py").stdout == "19000.0\n"


def test_threads_do_not_change_the_result(at_once):
    def relax(u):
        for _ in range(5):
            u[1:-1] += np.exp(-u[:-2]) * (u[2:] - u[1:-1])
        return u.sum(axis=0)

    start = np.random.default_rng(0).random((300, 300))
    for threads in (1, 2, 7):
        with ap.config(threads=threads):
            result, events = events_of(relax, start.copy())
        np.testing.assert_array_equal(result, relax(start.copy()))
        assert events


def test_nothing_of_the_users_is_kept_alive(at_once):
    class Box:
        pass

    def run(box, a):
        for i in range(9):
            box.t = a[i] + box.v[:2].sum()

    box, a = Box(), np.ones(9)
    box.v = np.ones(3)
    references = [weakref.ref(x) for x in (box, a, box.v)]
    assert events_of(run, box, a)[1]
    del box, a
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


class Flag:
    is_set = False


def spin(flag):
    count = 0
    while not flag.is_set:
        count += 1
    return count


@pytest.mark.parametrize("tuning", [{}, OPTIMISED], ids=["quick", "full"])
def test_another_thread_runs_and_is_heard(tuning):
    flag = Flag()
    threading.Timer(0.3, setattr, (flag, "is_set", True)).start()
    with tuned(AT_ONCE | tuning):
        assert events_of(spin, flag)[1]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers")
def test_an_interruption_leaves_the_variables_in_step():
    def count(a, out):
        steps = 0
        try:
            while True:
                a[0] += 1
                steps += 1
        finally:
            out += steps, a[0]

    def interrupt(*_):
        raise KeyboardInterrupt

    before, out = signal.signal(signal.SIGALRM, interrupt), []
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    try:
        with pytest.raises(KeyboardInterrupt), tuned(AT_ONCE):
            ap.accelerate(count)(np.zeros(1, int), out)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert out[1] - out[0] in (0, 1)
    assert out[0] > 0


SCRIPT = """
    import numpy as np
    from helper import step
    a, K = np.zeros(7), {}
    for i in range(300_000):
        a[i % 7] = step(a[i % 7], K)
    print(a[0])
"""


def test_the_cache_serves_only_the_same_program(tmp_path):
    def run(constant, expression):
        helper = f"def step(x, k):\n    return {expression}\n"
        write_files(tmp_path, {"main.py": SCRIPT.format(constant), "helper.py": helper})
        ours = run_arrayproto("run", "--log", "main.py", cwd=tmp_path)
        assert ours.stdout == run_interpreter("-B", "main.py", cwd=tmp_path).stdout
        assert "compiled loop" in ours.stderr
        return all("from the cache" in x for x in ours.stderr.splitlines() if ": LLVM" in x)

    assert not run(31, "x + k")
    assert run(31, "x + k")
    assert not run(31.5, "x + k")
    assert not run(31, "x - k * 17")


def test_a_program_with_no_arrays_does_without_numpy(tmp_path):
    files = {
        "main.py": """
            import sys, words
            print(words.count("a b a".split()), "numpy" in sys.modules)
            print(words.count.__code__.co_consts)
        """,
        "words.py": """
            def count(words):
                counts = {}
                for word in words:
                    counts[word] = counts.get(word, 0) + 1
                return counts
        """,
    }
    write_files(tmp_path, files)
    for _ in range(2):  # The second run finds the module's cached code.
        ours = run_arrayproto("run", "main.py", cwd=tmp_path)
        assert ours.stdout == run_interpreter("main.py", cwd=tmp_path).stdout != ""


@pytest.mark.parametrize(
    "way",
    [
        "import maker",
        "if True: import os, maker",
        "maker = __import__('maker')",
        "from pkg import maker",
    ],
)
def test_arrays_behind_any_import_are_wrapped(tmp_path, way):
    maker = "import numpy as np\nmade = np.zeros(3)\n"
    main = f"{way}\nprint(type(maker.made).__name__, hasattr(maker.made, 'to_numpy'))\n"
    files = {"main.py": main, "maker.py": maker, "pkg/__init__.py": "", "pkg/maker.py": maker}
    write_files(tmp_path, files)
    assert run_arrayproto("run", "main.py", cwd=tmp_path).stdout.split()[1] == "True"


def test_plain_arithmetic_is_compiled_with_no_arrays(tmp_path):
    source = (
        "from math import sqrt\ns = 0\nfor i in range(3_000_000):\n    s += sqrt(i)\nprint(s)\n"
    )
    write_files(tmp_path, {"main.py": source})
    ours = run_arrayproto("run", "--log", "main.py", cwd=tmp_path)
    assert ours.stdout == run_interpreter("main.py", cwd=tmp_path).stdout
    assert "compiled loop" in ours.stderr


def test_the_example_prints_what_python_does():
    command = Path(__file__).parents[3] / "examples/molecules.py", "--rows", "6", "--steps", "300"
    ours = run_arrayproto("run", "--log", *command)
    assert ours.stdout == run_interpreter(*command).stdout != ""
    assert "compiled loop" in ours.stderr


def loads_the_compiler(size, statement, share):
    """Tell whether a loop loads the compiler, if that costs a share of its time on this machine."""
    source = f"""if True:
        import sys, time, numpy as np
        from arrayproto.common import limits
        limits.LOOP_COMPILE_SECONDS = float(sys.argv[1])
        x, start = np.ones({size}), time.perf_counter()
        for _ in range({min(20_000_000 // size, 200_000)}):
            x = np.sin(np.cos(x))
            {statement}
        print(time.perf_counter() - start, "arrayproto.frontend.loops.tiers" in sys.modules)
    """
    seconds, _ = run_arrayproto("run", "-c", source, math.inf).stdout.split()
    seconds_to_compile = share * float(seconds) / sites._LOADING_FACTOR
    _, is_loaded = run_arrayproto("run", "-c", source, seconds_to_compile).stdout.split()
    return is_loaded == "True"


def test_a_loop_on_small_arrays_loads_the_compiler():
    assert loads_the_compiler(10, "x[0]", share=0.1)


@pytest.mark.parametrize("statement", ["pass", "x[0]"])  # Reading keeps the work from waiting.
@pytest.mark.parametrize("size", [200_000, 400_000])
def test_a_loop_that_is_fused_already_does_not_load_the_compiler(size, statement):
    assert not loads_the_compiler(size, statement, share=0.7)


def test_a_long_loop_is_compiled_though_it_also_uses_large_arrays():
    source = """if True:
        import sys, numpy as np
        x, total = np.ones(400_000), 0.0
        for step in range(1_000_000):
            x += 1
            total += x[3]
            if "arrayproto.frontend.loops.tiers" in sys.modules:
                break
        print(step < 20_000)
    """
    assert run_arrayproto("run", "-c", source).stdout.split() == ["True"]
