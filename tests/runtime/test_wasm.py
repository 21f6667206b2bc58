"""The WebAssembly target: its work is done there, on memory that stays valid, under its options."""

import gc
import operator
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import EVERYTHING_LAZY, N, OnWasm, assert_same, check, fallbacks, run_python, tuned

import arrayproto as ap
from arrayproto.core.executables import forget_plans
from arrayproto.runtime.cpu.launch import machine_code


def forget_kernels():
    forget_plans()
    machine_code.cache_clear()


def stencil(x):
    x[1:-1] = x[:-2] + x[2:]
    return x


def softmax(x):
    e = np.exp2(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


CORE = {
    "arithmetic": lambda x: 2 * x - x / (1 + x * x),
    "functions": lambda x: np.where(x > 2, np.exp(x), np.log1p(x)) + np.sin(x) + x // 2,
    "casts": lambda x: x.astype("b") * x.astype("Q").astype("f") + x.astype("?"),
    "views": lambda x: x[::-1, ::2] + x[:, 1::2] * x[0, :300],
    "transposes": lambda x: x[:600].T + x[:600],
    "rolls": lambda x: np.roll(x, 3, 1) - np.roll(x, -1, 0),
    "stores": lambda x: operator.iadd(x[::2], x[1::2]),
    "overlapping stores": stencil,
    "reductions": lambda x: (x.sum(), x.sum(0), x.max(1), x.argmin(1), (x > 0).all(0)),
    "rows": softmax,
}


@pytest.mark.parametrize("code", "fdi")
@pytest.mark.parametrize("name", CORE)
def test_core_operations_run_in_wasm(name, code, rng):
    before = fallbacks()
    with ap.profile() as profile:
        check(CORE[name], OnWasm, rng.integers(0, 5, (1000, 600)).astype(code))
    assert fallbacks() == before
    assert {event.device for event in profile.events if event.kind == "kernel"} == {"wasm"}


@pytest.mark.parametrize(
    ("code", "instruction"), [("f", "f32x4"), ("d", "f64x2"), ("i", "i32x4"), ("q", "i64x2")]
)
def test_explain_shows_vector_code(code, instruction):
    x = ap.wrap(np.ones(N, code), "wasm")
    text = ap.explain(x * x + x, source=True)
    assert "kernel 1 on wasm" in text
    assert all(part in text for part in ("(module", "(v128.load ", f"({instruction}.mul "))


@pytest.mark.parametrize("code", "?bBhHiIqQfd")
def test_every_way_to_memory_for_every_dtype(code, rng):
    def program(x):
        out = np.zeros_like(x)
        out[::3] = np.maximum(x[::-3], x[:11]) * x[5]
        shifts = (x << 3, x >> 3, x >> 70, x << x) if x.dtype.kind in "iu" else ()
        return out, x + x, x <= x[::-1], x.min(), (x * x).astype("d"), *shifts

    bits = rng.integers(-(2**63), 2**63, 31)
    with tuned(EVERYTHING_LAZY):
        check(program, OnWasm, (bits % 999 if code in "?fd" else bits).astype(code))


@pytest.mark.parametrize("code", "eD")
@pytest.mark.parametrize("program", [np.sqrt, lambda x: x.astype("F"), lambda x: x.sum(0)])
def test_a_missing_dtype_is_counted(program, code):
    before = fallbacks()
    check(program, OnWasm, np.ones((600, 500), code))
    assert fallbacks() > before


def test_explain_says_what_is_missing():
    assert "has no float16" in ap.explain(OnWasm(np.ones(N)).astype("e"), source=True)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda x: 1 / (x - x), "divide by zero"),
        (lambda x: np.tanh(np.sqrt(-x)), "invalid value"),
        (lambda x: np.exp(x * 1000), "overflow"),
        (lambda x: (x * 1e300).astype("q"), "invalid value"),
    ],
)
def test_numpys_warnings(program, message):
    with pytest.warns(RuntimeWarning, match=message):
        ap.evaluate(program(OnWasm(np.ones(N))))


@pytest.mark.parametrize("code", "fd")
def test_nans_are_compared_quietly(code):
    def program(x):
        y = x * 2
        return y > 1, y <= 1, np.fmin(y, 1), np.sign(y), y.max(), y.sum()

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check(program, OnWasm, np.resize(np.array([1, np.inf, np.nan], code), N + 1))
    assert not caught


def test_exported_memory_outlives_the_arrays_and_the_kernels():
    exported = np.asarray(OnWasm(np.arange(N)) * 2)[::2]
    forget_kernels()
    gc.collect()
    ap.evaluate(OnWasm(np.zeros(N, int)) + 1, OnWasm(np.zeros(20 * N)) + 1)
    assert_same(exported, np.arange(0, 2 * N, 4))


def test_kernels_work_on_the_callers_own_memory(tmp_path):
    for plain in (np.ones(N), np.memmap(tmp_path / "data", "d", "w+", shape=N)):
        plain[:] = 1
        x = ap.wrap(plain, "wasm", copy=False)
        x += x * 2
        assert plain[-1] == 3
        assert np.shares_memory(np.asarray(x), plain)


def test_operands_may_span_more_than_32_bits(tmp_path):
    sparse = np.memmap(tmp_path / "data", "B", "w+", shape=(3, 2**31 + 8))[:, :N]
    x = ap.wrap(sparse, "wasm", copy=False)
    x += 2
    assert (x.sum(), sparse[-1, -1]) == (6 * N, 2)


@pytest.mark.parametrize("name", ["wasm", "cranelift"])
def test_names_and_pickles(name):
    x = pickle.loads(pickle.dumps(ap.JITEnabledArray(np.ones(N), ap.JITConfig(name)) + 1))
    assert (type(x), x.device, (x * x).sum()) == (ap.JITEnabledArray, "wasm", 4 * N)
    assert x.to_device("wasm") is x
    assert x.to_device("cpu").device == "cpu"
    with pytest.raises(ap.BackendUnavailableError, match="use 'wasm'"):
        x.to_device("wasm:1")


@pytest.mark.parametrize("size", [3, N])
@pytest.mark.parametrize("code", "deD")
def test_its_arrays_mix_with_the_cpus_and_the_first_one_leads(size, code):
    data = (np.arange(size) % 7).astype(code)
    x, y = ap.wrap(data, "wasm"), ap.wrap(data, "cpu")
    results = x.real.astype("d") * 2 + (y * y).real, y * y + x * 2
    assert [result.device for result in results] == ["wasm", "cpu"]
    assert_same(results, (data.real.astype("d") * 2 + (data * data).real, data * data + data * 2))
    x[1:] = y[:-1] + 1
    assert_same(np.concatenate([x[1:], y]), np.concatenate([data[:-1] + 1, data]))


def test_one_step_serves_both_generators():
    forget_kernels()
    for device, compiles in (("cpu", 1), ("wasm", 2), ("cpu", 2)):
        x = ap.wrap(np.zeros(N), device)
        assert (np.cos(x) * 3 - x).sum() == 3 * N
        assert machine_code.cache_info().misses == compiles


@pytest.mark.parametrize("use_cache", [True, False])
def test_the_disk_cache(use_cache, tmp_path):
    def entries():
        forget_kernels()
        x = ap.JITEnabledArray(np.ones(N), ap.JITConfig("wasm", use_cache=use_cache))
        assert (x + 2).sum() == 3 * N
        return {path: path.stat().st_ino for path in tmp_path.glob("*/*.kernel")}

    with ap.config(cache_dir=tmp_path):
        written = entries()
        assert bool(written) == use_cache
        assert entries() == written


def test_many_callers_at_once():
    def work(k):
        return (np.exp2(OnWasm(np.full(N, float(k)))) + k).sum()

    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(work, range(12))) == [N * (2**k + k) for k in range(12)]


def test_listing_threads_and_fork():
    source = """
        import os, sys, time
        import numpy as np
        from psutil import Process
        import arrayproto as ap

        print("wasm" in ap.devices(), "wasmtime" in sys.modules)
        for threads in (1, 1, 3):
            before = Process().num_threads()
            x = ap.JITEnabledArray(np.ones(2**20), ap.JITConfig("wasm", threads))
            ap.evaluate(x * 2)
            time.sleep(0.2)  # The system lists a thread for a moment after its work has ended.
            print(Process().num_threads() - before)
        if os.fork() == 0:
            x += 1
            os._exit(int(np.exp2(x * 2).sum() != 2**24))
        print(os.wait()[1], (x * 2).max())
    """
    listed, loaded, _, *rest = run_python(source).split()  # wasmtime starts threads of its own
    assert (listed, loaded, *rest) == ("True", "False", "0", "2", "0", "2.0")


def test_without_wasmtime():
    source = """
        import sys
        sys.modules["wasmtime"] = None
        import arrayproto as ap
        from arrayproto.frontend.cli.inventory import info

        assert "wasm" not in ap.devices()
        print(info())
        config = ap.JITConfig("cranelift")
        for make in (lambda: ap.wrap([1], "wasm"), lambda: ap.JITEnabledArray([1], config)):
            try:
                make()
            except ap.BackendUnavailableError as error:
                print(error)
    """
    assert run_python(source).count("or later: pip install 'arrayproto[wasm]'") == 3
