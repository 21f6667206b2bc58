"""Operations on arrays of middle size are deferred, which no program can tell from their values."""

import gc
import platform
import re
import sys
import threading
import warnings
import weakref

import numpy as np
import pytest
from conformance.programs import Program
from support import COMPILED, assert_same, run_python, tuned

import arrayproto as ap
import arrayproto.numpy as anp
from arrayproto.backends.interface import shortcuts
from arrayproto.common import compiled
from arrayproto.core import tape
from arrayproto.core.interop import dlpack
from arrayproto.runtime.cpu.buffer import HostBuffer

pytestmark = pytest.mark.skipif(not compiled.IS_ON, reason="needs the compiled core")

SIZE = 4096
EXPRESSIONS = [
    "0.25 * a[:-2] + 0.5 * a[1:-1] - b[2:] / 3",
    "(t := a * b, t + a, -t)",
    "np.sqrt(abs(a)) * b**2",
    "((a > b) & (a < 3)) | (b == 1)",
    "a[:, 1:-1] * a[0, 1:-1] + b[:, :1] * b[:, 2:]",
    "a[::2, ::-1] - b[1::2] * a.dtype.type(2)",
    "(a * b)[1:] + (a - b)[:-1]",
    "(a.T + b.T * 2, a[None] * b + 1)",
    "(a + 1, a[:32] * b[32:] + 2, 3 - a * b)",
    "np.minimum(a, np.add.outer(a[:, 3], b[2])) * np.maximum(b, 2)",
    "np.multiply.outer(a[:2, :3], b[0]) - np.subtract.outer(a[:2, :3] * 2, b[1])",
    "(a * (b > 3), a + np.arange(67), a[:, :1] / (b + 1), (a > 2.5) + b.astype('f'))",
    "np.where(a > b, a * 2, b) + np.where(a[0] > 3, 1, b[:, :1])",
    "(np.where(a > 4, 1.5, 0), np.where(b > 4, 1, 2), np.where(a > b, a.astype('h'), 2.0))",
    "(np.where(a > 4, np.float32(2), b), np.where(a, b, 1), np.where((a > b).T, a.T, 1))",
    "((a * 2).astype(int) + 1, (a - b).astype(np.float32), a[::2].astype(float), a.T.astype(int))",
    "((a * b).astype(np.int32), (a - 1).astype(bool), a.astype(a.dtype), (a * b).astype(complex))",
    "(a.copy() + 1, np.copy(a * b), a[1:, ::2].copy(), np.copy(a.T), np.copy(a[::-1]))",
    "np.copy(np.broadcast_to(a[:, :1], a.shape)), np.broadcast_to(a[0], a.shape).astype('f')",
    "(np.floor(a / 2) + np.ceil(b / 3) - np.rint(a / 2), np.isnan(a) | np.isfinite(b))",
    "np.roll(a, 1, 0) - np.roll(a * b, -70, axis=1) + np.roll(b, shift=(3, -2), axis=(1, -2))",
    "(np.roll(a[:, 3], np.int8(5)), np.roll(a[::2, 1::3], 64, 0), np.roll(a.T, 1, 0))",
    "np.roll(a, 9)",
    "(np.roll(a[..., None], 2, 1), np.roll(a[:, None], (1, 1), (0, 0)), np.roll(a, 2, (0, 1)))",
    "(np.extract(a > b, a * 2), np.extract(a[0] > 3, b), np.extract(a, b))",
]
STORES = [
    "a[1:] = b[:-1] * 2 + b[1:]",
    "a[1:-1] = a[:-2] + a[2:] * 3",
    "a[:, ::2] = a[:, ::2] * b[:, ::2] + 1",
    "a[:] = a * b[0] + a[3]",
    "a[::-1] = a * 2 + b",
    "a[:] = t = a * b + 1; b += t",
    "t = a * b; a += t * 2; b -= t + a",
    "a[2:] += a[2:] * b[2:]; a[:-2] *= a[2:] + 1",
    "a *= a; a **= 2; b += 1; b[1:] += b[:-1]",
    "t = a * b; t += a * 2; t[1:] = t[:-1] + 1; a[:] = t",
    "t = a + 1; u = a * b; a[:] = t; b[:] = u",
    "np.add(a * b, a, out=b); np.multiply(b, 2, a)",
    "a.T[:] = b.T * 2 + 1; b[:, :64] = a[:, :64].T * 1",
    "a[:, 3:] = b[:, :-3]; b[1:] = b[:-1]",
    "a[:] = (a > b) & (b > 1)",
    "a[a > 3] = 3; a *= 2; b[a == 6] = 1",
    "m = a > b; a[m] = 0; b[m] = np.uint8(7); a[m] = b[m] + 1; b[m[:, 0]] = 2",
    "a[:, ::2][b[:, ::2] > 4] = 1; a[1:][a[:-1] > 4] = 2; b[b > 4] = 2.5",
    "v = a[0]; v[v > 4] = v[: np.count_nonzero(v > 4)]; m = b > 2; b[m] = a[m][::-1]",
    "a[...] = 0; b[1:, ::3] = 7; a[:, 5] = 3; b[::-1, 2:] = 1",
    "a[1:, 1:] = np.where(a[1:, 1:] > 4, b[1:, 1:], 0); b[:, ::2] = a[:, ::2].astype('h')",
    "a[:] = np.roll(a, 1, 1); b[:] = a * 2; a[:] = np.roll(b, 1, 0); b[:, ::2] = a[:, ::2].copy()",
    "a %= 3; b **= 3; a *= b > 9; b[:, ::2] %= 5",
]
SHARED = {"SHARE_SIZE": 64}


def wait_for_compiles():
    for thread in threading.enumerate():
        if thread.name == "arrayproto compiler":
            thread.join()


def kernels_with_code():
    return sum(any(state[:8]) for state in tape.KERNELS.values())


@pytest.mark.parametrize("dtype", "dflhB")
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_loops_and_kernels_give_numpys_bits(expression, dtype, rng):
    a, b = (rng.random((2, 64, 67)) * 9).astype(dtype)
    want = eval(expression, {"np": np, "a": a, "b": b})
    with tuned(COMPILED):
        for _ in range(2):
            got = eval(expression, {"np": np, "a": ap.wrap(a), "b": ap.wrap(b)})
            assert_same(got, want)
            wait_for_compiles()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("rows", [64, 5000], ids=["small", "part of a large one"])
@pytest.mark.parametrize("dtype", "dB")
@pytest.mark.parametrize("statement", STORES)
def test_stores_give_numpys_bits(statement, dtype, rows, threads, rng):
    start = (rng.random((2, rows, 67)) * 9).astype(dtype)
    want = start.copy()
    exec(statement, {"np": np, "a": want[0, :64], "b": want[1, :64]})
    with tuned(COMPILED | SHARED), ap.config(threads=threads):
        for _ in range(2):
            a, b = map(ap.wrap, start)
            a[0, 0], b[0, 0] = start[:, 0, 0]  # a storage has to be opened before a store can wait
            exec(statement, {"np": np, "a": a[:64], "b": b[:64]})
            assert_same((a, b), tuple(want))
            wait_for_compiles()


@pytest.mark.parametrize("dtype", "fdFDlB")
@pytest.mark.parametrize("ufunc", [*shortcuts._STEADY, np.multiply, np.divide, np.abs, np.square])
def test_functions_that_are_not_exact_give_numpys_bits(ufunc, dtype, rng):
    def program(a, b):
        if ufunc.nin == 1:
            return ufunc(a * b) + a, ufunc(a[:, ::2]), ufunc(ufunc(a + 1) * 2)
        results = ufunc(a * 2, b) + 1, ufunc(a + b, 3), ufunc(2, b * 1), ufunc(a, b[:, :1])
        return *results, ufunc(a, b[0]) * 2, ufunc(a[::-1], b), ufunc(a, b > 3)

    data = rng.random((2, 61, 67)) * 9 + 1j * rng.random((2, 61, 67))
    data = (data if dtype in "FD" else data.real).astype(dtype)
    with tuned(COMPILED | SHARED), ap.config(threads=3), np.errstate(all="ignore"):
        try:
            want = program(*data)
        except TypeError:
            with pytest.raises(TypeError):
                program(*map(ap.wrap, data))
            return
        for _ in range(2):
            assert_same(program(*map(ap.wrap, data)), want)
            wait_for_compiles()


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("(x * np.inf).astype(int)", "invalid value encountered in cast"),
        ("(x * 1e300).astype(np.float32)", "overflow encountered in cast"),
        ("(x.astype(int) + 1) % 0", "divide by zero encountered in remainder"),
        ("(x - 1) ** -1.5", "divide by zero encountered in power"),
    ],
)
def test_casts_and_hard_functions_warn_as_in_numpy(expression, message):
    with tuned(COMPILED):
        for _ in range(3):
            with pytest.warns(RuntimeWarning, match=f"^{message}$"):
                ap.evaluate(eval(expression, {"np": np, "x": ap.wrap(np.ones(SIZE))}))
            wait_for_compiles()


@pytest.mark.parametrize(
    "statement",
    [
        "x.astype(int) ** -x.astype(int)",
        "np.roll(x, 1, 1)",
        "np.roll(x, 1, shift=2)",
        "np.roll(x, (1, 2, 3), (0, 0))",
        "x[x > 0] = x[:5]",
        "x[x[1:] > 0] = 1",
        "x.astype('B')[x > 0] = 300",
        "np.where(x > 0, x[1:], 1)",
        "np.broadcast_to(x, x.shape)[x > 0] = 1",
    ],
)
def test_bad_arguments_give_numpys_error(statement):
    with pytest.raises(Exception) as numpys:  # noqa: PT011
        exec(statement, {"np": np, "x": np.ones(SIZE)})
    with pytest.raises(numpys.type, match=re.escape(str(numpys.value))):
        exec(statement, {"np": np, "x": ap.wrap(np.ones(SIZE))})


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("ufunc", [ufunc for ufunc in shortcuts._STEADY if ufunc.nin == 1])
def test_transcendental_functions_give_numpys_bits(ufunc, dtype, rng):
    def program(a):
        a[1:, ::2] = ufunc(a[1:, ::2] * 1)
        return ufunc(a) * a[0], ufunc(a[::-1]), ufunc(a.ravel()[3:] / 7) + 1, ufunc(a, out=a)

    data = (rng.standard_normal((61, 67)) ** 5).astype(dtype)
    with tuned(COMPILED | SHARED), ap.config(threads=3), np.errstate(all="ignore"):
        for _ in range(2):
            assert_same(program(ap.wrap(data)), program(data.copy()))
            wait_for_compiles()


def test_ties_and_nans_in_extremes_are_numpys():
    a, b = np.resize([0.0, -0.0, np.nan, 1], SIZE), np.resize([-0.0, 0.0, np.nan], SIZE)
    with tuned(COMPILED):
        for extreme in (np.maximum, np.minimum) * 2:
            got = -extreme(ap.wrap(a), ap.wrap(b))
            assert got.tobytes() == (-extreme(a, b)).tobytes()
            wait_for_compiles()


@pytest.mark.filterwarnings("ignore:.*accelerated nothing")
def test_a_store_outlives_its_value_and_reaches_borrowed_memory():
    @ap.accelerate
    def update(u):
        u[0] = 0
        u[:SIZE] += u[:SIZE] * 2 + 1

    plain = np.ones(100 * SIZE)
    update(plain)
    assert plain[[0, 1, SIZE]].tolist() == [1, 4, 1]


@pytest.mark.parametrize("threads", [1, 3])
def test_an_update_that_overflows_warns_and_happens_once(threads):
    with tuned(COMPILED | SHARED), ap.config(threads=threads):
        for _ in range(3):
            x = ap.wrap(np.r_[np.ones(SIZE), 1e300])
            with pytest.warns(RuntimeWarning, match="^overflow encountered in multiply"):
                ap.evaluate(x.__iadd__(x * x))
            assert x[[0, -1]].tolist() == [2, np.inf]
            wait_for_compiles()


def test_a_forked_child_starts_workers_of_its_own():
    source = """
        import os, numpy as np, arrayproto as ap
        ap.config(threads=2)
        x = ap.wrap(np.zeros(200_000))
        totals = lambda: {np.exp(x).sum() for _ in range(5)}  # it is worth waking a worker for
        totals()
        if os.fork():
            os.wait()
        else:
            before = len(os.listdir("/proc/self/task"))  # An emulator has threads of its own.
            print(*totals(), len(os.listdir("/proc/self/task")) - before)
    """
    if sys.platform != "linux":
        pytest.skip("needs fork and /proc")
    assert run_python(source).split() == ["200000.0", "1"]


def test_one_kernel_serves_every_size():
    tape.KERNELS.clear()
    with tuned(COMPILED):
        for size in range(SIZE, SIZE + 70):
            x = ap.wrap(np.arange(size * 1.0))
            assert_same(x * x + 7 * x - x, np.arange(size * 1.0) ** 2 + 6 * np.arange(size))
            wait_for_compiles()
    assert kernels_with_code() == len(tape.KERNELS) == 1


@pytest.mark.parametrize("seed", range(60))
def test_random_programs(seed):
    with tuned(COMPILED | {"DEFERRED_SIZE": 1, "SHARE_SIZE": 2 if seed % 2 else 999}):
        for _ in range(2):
            Program(seed, ap.wrap).run(40)
            wait_for_compiles()


WRITES = [
    "x[3] = 9",
    "x[1:] += 1",
    "x.fill(4)",
    "np.add(x, 1, out=x)",
    "x.sort(); x[:] = x[::-1].copy()",
    "x[[1, 2]] = 8",
    "np.asarray(x)[:] = 5",
    "x.reshape(2, -1).T[5] = 1",
    "x.resize(10)",
    "x.requires_grad_().detach()[:] = 0",
]
ESCAPES = [
    "np.asarray(x)",
    "x[1:].to_numpy().base.view('d')",
    "x.flat",
    "x.view(np.ndarray)",
    "dlpack.imported(x)",  # NumPy's own import is read-only before 2.2.5.
    "np.lib.stride_tricks.as_strided(x)",
    "np.asarray(np.broadcast_arrays(x, x)[0])",
    "np.asarray(np.einsum('i->i', x))",
    "np.asarray(x.real.reshape(-1).ravel())",
]
MAKERS = {
    "small": lambda plain: ap.wrap(plain),
    "result": lambda plain: ap.wrap(plain) * 1,
    "part of a large one": lambda plain: ap.wrap(np.resize(plain, 100 * SIZE))[:SIZE],
}


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("write", WRITES)
def test_a_later_write_does_not_change_a_result(write, make):
    x = MAKERS[make](np.arange(SIZE * 1.0))
    y = x[:] * 2 + 1
    exec(write, {"np": np, "x": x if "resize" not in write or x.base is None else x.copy()})
    assert_same(y, np.arange(SIZE) * 2.0 + 1)


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("escape", ESCAPES)
def test_memory_that_other_code_can_reach_is_read_at_once(escape, make):
    x = MAKERS[make](np.arange(SIZE * 1.0))
    view = x[1:]
    assert (view + view)[0] == 2
    alias = eval(escape, {"np": np, "dlpack": dlpack, "x": x})
    results = x * 2, view * 2, x[2:] * 2
    alias[5] = -1
    assert (x[5], results[0][5], results[1][4], results[2][3]) == (-1, 10, 10, 10)
    other = ap.wrap(np.ones(SIZE))
    x[:] = other * 2 + 1
    assert alias[5] == 3
    x += other * 2
    assert alias[5] == 5


def test_a_bound_that_reads_the_array_sees_it_before_the_write():
    x, seen = ap.wrap(np.ones(SIZE)) * 1, []

    class Bound:
        def __index__(self):
            seen.append(x * 2)
            return 3

    x[Bound() :] = 0
    assert (x[5], seen[0][5]) == (0, 2)


def test_memory_that_an_array_of_objects_holds_is_read_at_once():
    x = ap.wrap(np.ones(SIZE)) * 1
    ragged = anp.array([x, x[:5]], dtype=object)
    alias = ragged[0]
    y = x * 2
    alias[5] = -1
    assert (x[5], y[5]) == (-1, 2)


def test_memory_that_another_thread_is_exporting_is_not_taken_for_private(monkeypatch):
    whole = ap.wrap(np.ones(100 * SIZE), "cpu")
    x, export = whole[:SIZE], HostBuffer.export

    def export_late(buffer, dtype):
        thread = threading.Thread(target=lambda: (x * 2)[0])
        thread.start()
        thread.join()
        return export(buffer, dtype)

    monkeypatch.setattr(HostBuffer, "export", export_late)
    alias = np.asarray(whole)
    y = x * 2
    alias[5] = -1
    assert (x[5], y[5]) == (-1, 2)


@pytest.mark.parametrize("product", ["v @ m", "m.T @ v", "m[:, 0] @ m[:, 1:]"])
def test_a_vector_times_a_large_matrix(product, rng):
    m, v = rng.random((700, 500)), rng.random(700)
    assert_same(eval(product, {"m": ap.wrap(m, "cpu"), "v": ap.wrap(v, "cpu")}), eval(product))


def test_a_vector_times_a_pending_matrix(rng):
    # The first product fuses, and adds in its own order. Whole numbers make that exact.
    m, v = rng.random((700, 500)), rng.random(700)
    whole = np.floor(100 * v)
    pending = np.floor(ap.wrap(m, "cpu") * 100)
    assert_same(ap.wrap(whole, "cpu") @ pending, whole @ np.floor(m * 100))
    assert_same(ap.wrap(v, "cpu") @ pending, v @ np.floor(m * 100))


def test_borrowed_memory_is_read_at_once():
    plain = np.ones(SIZE)
    y = ap.wrap(plain, copy=False) * 2
    plain[:] = 5
    assert_same(y, np.full(SIZE, 2.0))


@pytest.mark.parametrize("runs", [1, 3])
def test_warnings_name_their_operation_and_obey_the_state_at_its_line(runs):
    x = ap.wrap(np.zeros(SIZE))
    with tuned(COMPILED):
        for _ in range(runs):
            with pytest.warns(RuntimeWarning, match="^divide by zero encountered in divide$"):
                ap.evaluate(2 * (1 / x) + 1)
            wait_for_compiles()
    with np.errstate(divide="ignore"):
        quiet = 1 / x + 1
    assert quiet[0] == np.inf
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        1 / x


@pytest.mark.parametrize("size", [10, SIZE, 300_000])
@pytest.mark.parametrize("message", ["", "overflow", "overflow encountered in mul"])
def test_a_filter_that_makes_an_error_of_a_warning_raises_at_the_line(size, message):
    x = ap.wrap(np.full(size, 1e300), "cpu")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message)
        with pytest.raises(RuntimeWarning, match="overflow"):
            x * x


def test_a_signal_that_lands_in_the_report_of_a_warning_is_not_lost():
    x = ap.wrap(np.zeros(SIZE))

    def interrupt(*_):
        raise KeyboardInterrupt

    def read():
        (1 / x)[0]
        for _ in range(100):
            pass

    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = interrupt
        with pytest.raises(KeyboardInterrupt):
            read()
    assert_same(x, np.zeros(SIZE))


def test_nothing_is_kept_alive():
    x = ap.wrap(np.ones(SIZE))
    gc.collect()
    before = sys.getrefcount(x), sys.getrefcount(x._backend), sys.getrefcount(x._view)
    for _ in range(200):
        y = x
        for _ in range(70):
            y = y * 1.0 + x[:]
    reference = weakref.ref(y)
    del y
    gc.collect()
    assert reference() is None
    assert (sys.getrefcount(x), sys.getrefcount(x._backend), sys.getrefcount(x._view)) == before


def test_threads_share_the_tape():
    def relax(start, results):
        u = ap.wrap(np.full(SIZE + start, float(start)))
        for _ in range(3000):
            u[1:] = 0.5 * (u[1:] + u[1:]) + 1
        results[start] = float(u[-1])

    results, interval = {}, sys.getswitchinterval()
    threads = [threading.Thread(target=relax, args=(k, results)) for k in range(4)]
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert results == {k: k + 3000 for k in range(4)}


@pytest.mark.skipif(platform.system() != "Linux" or platform.machine() != "x86_64", reason="x86")
def test_workers_round_as_their_caller_does():
    source = """
        import ctypes, numpy as np, arrayproto as ap
        ap.config(threads=2)
        set_rounding, plain = ctypes.CDLL("libm.so.6").fesetround, np.linspace(1, 2, 200_000)
        a = ap.wrap(plain)
        for mode in (0x800, 0):  # upwards, and then to the nearest
            set_rounding(mode)
            print({np.array_equal(a * a / 3 + a, plain * plain / 3 + plain) for _ in range(40)})
    """
    assert run_python(source).split() == ["{True}"] * 2
