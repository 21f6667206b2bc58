"""Choosing the types, bad input, memory, and fitting in with the rest of the library."""

import copy
import pickle
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from backends.mixed.oracle import mixed, rounded
from scipy import sparse
from support import N, assert_same, halved, kernel_count, run_python

import arrayproto as ap
from arrayproto import MixedPrecisionArray as Mixed
from arrayproto import MixedPrecisionConfig as Config


@pytest.mark.parametrize(
    ("given", "config", "storage", "compute"),
    [
        ("d", Config(), "float32", "d"),
        (">f8", Config(), "float32", "d"),
        ("f", Config(), "float16", "f"),
        ("e", Config(), "float16", "f"),
        (ml_dtypes.bfloat16, Config(), "bfloat16", "f"),
        ("f", Config("float64"), "float64", "d"),
        ("d", Config(np.float16, np.dtype("f")), "float16", "f"),
        ("d", Config(ml_dtypes.bfloat16), "bfloat16", "d"),
        ("d", Config(compute="float16"), "float16", "e"),
    ],
)
def test_the_two_types(given, config, storage, compute):
    x = Mixed(np.array([1.5, -2], given), config)
    assert (x.storage_dtype.name, x.dtype, x.tolist()) == (storage, compute, [1.5, -2])
    assert isinstance(x, ap.Array)


@pytest.mark.parametrize(
    ("scale", "rtol", "storage"),
    [
        *((1, None, "float16"), (1e6, None, "float32"), (1e-9, None, "float32")),
        *((1e6, 1e-2, "bfloat16"), (1, 1e-6, "float32"), (1, 1e-9, "float64")),
        *((1e300, 0.1, "float64"), (0, 0, "float16")),
    ],
)
def test_auto_storage_keeps_the_data_within_rtol(wrap, scale, rtol, storage, rng):
    data = (1 + rng.random(5000)) * scale
    data[:3] = 0, np.nan, -np.inf
    x = Mixed(wrap(data), Config("auto", rtol=rtol))
    assert (x.storage_dtype.name, x.dtype) == (storage, data.dtype)
    np.testing.assert_allclose(np.asarray(x), data, rtol=1e-3 if rtol is None else rtol)


def test_auto_storage_leaves_small_arrays_alone():
    assert Mixed(np.ones(4095), Config("auto")).storage_dtype == np.float64
    assert Mixed(np.ones(3), Config("auto", "float32")).storage_dtype == np.float32
    assert Mixed(np.ones(3)).at_precision("auto").storage_dtype == np.float32


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Mixed([1, 2]), TypeError, "int64.*float16, bfloat16, float32, float64"),
        (lambda: Mixed(ap.wrap([1j])), TypeError, "complex128"),
        (lambda: Mixed(np.ma.ones(2)), TypeError, "masked"),
        (lambda: Mixed([1.0], "float16"), TypeError, "MixedPrecisionConfig"),
        (
            lambda: Config("float8"),
            ValueError,
            "'float16', 'bfloat16', 'float32', 'float64', 'auto'",
        ),
        (lambda: Config(int), ValueError, "the choices are"),
        (lambda: Config(compute="auto"), ValueError, "the choices are"),
        (lambda: Config("float64", "float32"), ValueError, "narrower.*choices are 'float64'"),
        (lambda: Config("bfloat16", "float16"), ValueError, "narrower.*'float32', 'float64'"),
        (lambda: Config("float16", rtol=0.1), ValueError, "no effect"),
        (lambda: Config("auto", rtol=np.nan), ValueError, "at least 0"),
        (lambda: Config("auto", rtol="1"), TypeError, "a number"),
        (lambda: Mixed([1.0]).to_device("gpus"), ValueError, "unknown device"),
        (lambda: ap.wrap(Mixed([1.0]), copy=False), ValueError, "held as float32"),
        (lambda: Mixed([1.0]).view("i8"), TypeError, "held as float32"),
        (lambda: np.asarray(Mixed([1.0]), copy=False), ValueError, "held as float32"),
        (lambda: np.add(1, 2, out=np.broadcast_to(Mixed([1.0]), 3)), ValueError, "read-only"),
        (lambda: np.diag(Mixed(np.eye(2))).fill(2), ValueError, "read-only"),
    ],
)
def test_bad_input(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_bfloat16_names_the_package_that_it_needs():
    source = """
        import sys
        sys.modules["ml_dtypes"] = None
        import numpy as np, arrayproto as ap
        config = ap.MixedPrecisionConfig("auto", rtol=0.1)
        print(ap.MixedPrecisionArray(np.full(5000, 1e9), config).storage_dtype)
        try:
            ap.MixedPrecisionConfig("bfloat16")
        except ap.BackendUnavailableError as error:
            print(error)
    """
    chosen, message = run_python(source).splitlines()
    assert chosen == "float32"
    assert "arrayproto[bfloat16]" in message


def test_at_precision_and_to_device(wrap, rng):
    data = rng.random(100)
    x = mixed(wrap, data, "float32")
    half = x.at_precision("float16", "float32")
    assert_same(half, data.astype("f").astype("e").astype("f"))
    assert_same(half.at_precision("float64"), np.asarray(half, "d"))
    moved = half.to_device("distributed")
    assert (moved.device, moved.storage_dtype) == ("distributed", np.float16)
    assert_same((moved, wrap(half)), (np.asarray(half),) * 2)


@pytest.mark.parametrize("storage", ["float16", "bfloat16"])
def test_no_wide_temporary(storage, compiled, hidden_gpu):
    data, vector = np.ones((4096, 2048), "f"), np.ones((2048, 1), "f")
    with ap.config(pool_bytes=0):
        mixed(ap.JITEnabledArray, data[:300], storage).sum()  # which loads LLVM
        tracemalloc.start()
        x = Mixed(data, Config(storage))
        wrapping = tracemalloc.get_traced_memory()[1]
        x = x.to_device("cpu")
        tracemalloc.reset_peak()
        x *= 3
        x += data
        x[1:] = x[1:] / 2
        assert x.var() > 0
        ap.evaluate(x @ vector[:, 0], np.exp(x).max(axis=1), x.item(5), x.take([1], 0))
        ap.evaluate(x @ np.arange(2048))
        working = tracemalloc.get_traced_memory()[1]
        ap.evaluate(x @ vector)
        multiplying = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert max(wrapping, working) < 1.1 * x.nbytes
    assert multiplying - x.nbytes < 0.6 * data.nbytes


def test_conversion_is_part_of_the_kernel():
    x = mixed(ap.JITEnabledArray, np.ones((1000, 500), "f"), "bfloat16")
    assert "1 kernel, moving 1.0 MB" in ap.explain(y := (x * x).sum(axis=1))
    assert kernel_count(ap.evaluate(y)) == 0


def test_the_flag_of_auto_device():
    config, data = ap.AutoDeviceConfig(["cpu"], mixed_precision=True), np.full(N, 0.1)
    assert_same(ap.AutoDevice(data, config), rounded(data, "float32"))
    assert ap.AutoDevice(data, config=config).nbytes == data.nbytes // 2
    assert_same(ap.AutoDevice(data), data)
    tenths = ap.AutoDevice([1], config) / 10
    assert_same(pickle.loads(pickle.dumps(tenths)), [0.1])
    with pytest.raises(ValueError, match="drop copy=False"):
        ap.AutoDevice(data, config, copy=False)


def test_copies_and_pickles_keep_both_types(wrap, rng):
    x = mixed(wrap, rng.random((9, 9), "f"), "bfloat16")
    for array in (x, x / 3):
        for twin in (copy.copy(array), copy.deepcopy(array), pickle.loads(pickle.dumps(array))):
            assert twin.storage_dtype == array.storage_dtype
            assert_same((twin, twin @ twin), (array, array @ array), ulps=8)
            assert not np.shares_memory(twin, array)


def test_the_first_format_of_pickles_loads():
    x = pickle.loads(Path(__file__).with_name("version_1.pickle").read_bytes())
    assert (x.storage_dtype.name, x.dtype, x.tolist()) == ("bfloat16", "f", [1.5, -0.25])


def test_other_arrays_and_extensions(wrap):
    x, plain, target = mixed(wrap, np.full(N, 0.1), "float16"), np.zeros(N), wrap(np.zeros(N))
    want = rounded(np.full(N, 0.1), "float16")
    plain += x
    target[...] = x
    target += x
    assert_same((plain, target, target - x, halved(x)), (want, 2 * want, want, want / 2))
    assert type(np.zeros(3, like=x)) is type(target - x) is Mixed
    assert x[1:][::2].base is x
    assert repr(x[:1]) == "MixedPrecisionArray([0.09997559], dtype=float64, storage=float16)"


def test_overrides():
    class Angles(Mixed):
        pass

    ap.implements(np.mean, Angles)(lambda a: "mean")
    ap.implements(np.power, Angles)(lambda a, b: "power")
    x = Angles([1.0])
    assert (np.mean(x), x.mean(), x**2, Mixed([1.0]).mean()) == ("mean", "mean", "power", 1)


def test_each_argument_keeps_its_own_type():
    x = Mixed(np.ones(2, "f"), Config("bfloat16"))
    assert_same(np.atleast_2d(x, [1.5], [2]), (np.ones((1, 2), "f"), [[1.5]], [[2]]))
    assert np.array(np.broadcast_to(x, (3, 2))).flags.writeable
    assert_same((x == "a", x @ sparse.eye(2, dtype="f")), ([False, False], np.ones(2, "f")))


def test_a_result_is_rounded_to_a_type_that_suits_all_its_operands():
    half, single = Mixed(np.zeros(3), Config("float16")), Mixed(np.full(3, 1e5))
    assert (half + single) @ np.ones(3) == (single + half) @ np.ones(3) == 3e5


def test_a_product_rounds_however_it_is_spelled(wrap):
    x, third = mixed(wrap, np.ones(3, "f"), "float16"), np.full(3, 1 / 3, "f")
    spellings = np.dot(x, b=third), wrap(third).dot(x), x @ third.astype(">f4")
    assert set(spellings) == {np.convolve(x, v=third)[2]} == {3 * float(np.float16(1 / 3))}
    assert_same(wrap(third).cumsum(out=x), rounded(third.cumsum(), "float16"))


def test_a_callback_may_write_into_the_array():
    x = Mixed(np.ones((2, 2)))
    np.apply_along_axis(lambda row: x.fill(5), 0, x)
    assert x.min() == 5
