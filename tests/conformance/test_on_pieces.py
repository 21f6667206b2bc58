"""What NumPy does on pieces of a large array, on several threads, is what it does on the whole."""

import random
from unittest import mock

import numpy as np
import pytest
from conformance.test_gathers import moving_strides, random_key
from support import EVERYTHING_LAZY, N, assert_same, check, peak_bytes, tuned

import arrayproto as ap
from arrayproto.core import registry
from arrayproto.ops.host import fourier
from arrayproto.runtime.base import Scope


def as_numpy_does(expression, data, is_ours=True):
    """Check a call's values and layout for any number of threads, and who has done the work."""
    want = eval(expression, {"np": np, "x": data})
    for threads in (2, 5):
        taken, call = [], registry.call

        def noting(function, scopes, *args, taken=taken, call=call):
            result = call(function, scopes, *args)
            taken.append(Scope.PIECES in scopes and result is not NotImplemented)
            return result

        with ap.config(threads=threads), mock.patch.object(registry, "call", noting):
            got = eval(expression, {"np": np, "x": ap.wrap(data, "cpu")})
        assert_same(got, want)
        if isinstance(want, np.ndarray):
            assert moving_strides(got) == moving_strides(want)
        assert any(taken) == is_ours


BY_LINES = [
    "np.sort(x, {})", "np.argsort(x, axis={})", "x.argsort({}, kind='stable')",
    "np.partition(x, 3, {})", "np.argpartition(x, [1, -2], axis={})", "np.median(x, {})",
    "np.median(x, axis={}, keepdims=True)", "np.percentile(x, [[5, 50], [60, 99]], {})",
    "np.quantile(x, 0.3, axis={}, method='nearest')", "np.fft.fft(x, axis={})",
    "np.fft.rfft(x, 40, {}, 'ortho')", "np.fft.irfft(x, axis={})",
]  # fmt: skip


@pytest.mark.parametrize(
    ("shape", "order", "axis", "dtype"),
    [((1201, 251), "C", -1, "d"), ((601, 503), "C", 0, "f"), ((7, 1103, 41), "F", 1, "i")],
)
@pytest.mark.parametrize("expression", BY_LINES)
def test_by_lines(expression, shape, order, axis, dtype):
    data = (np.random.default_rng(0).normal(size=shape) * 999).round().astype(dtype, order)
    if dtype == "d":
        data[5, 7] = np.nan
    as_numpy_does(expression.format(axis), data)


@pytest.mark.parametrize(
    "expression",
    [
        "np.sort(x, 2)", "np.sort(x, kind='other')", "np.partition(x, 9999)",
        "np.sort(x, 0, axis=0)",
        "np.percentile(x, 101, 1)", "np.fft.fft(x, 0)", "np.median(x, (0, 1))", "np.sort(x, None)",
        "np.median(x, 1, np.empty(600))", "np.median(x, 1, None, False, True)",
    ],
)  # fmt: skip
def test_unusual_arguments(expression):
    data = np.random.default_rng(0).random((600, 500))
    check(lambda x: eval(expression, {"np": np, "x": x}), ap.JITEnabledArray, data)


def test_an_error_in_a_late_block_is_reported_once():
    data = np.ones((2000, 500))
    data[-1] = 1e308
    with pytest.warns(RuntimeWarning, match="overflow encountered in reduce") as caught:
        assert np.median(ap.wrap(data, "cpu"), axis=1)[-1] == np.inf
    assert len(caught) == 1


def _vectors():
    rng = np.random.default_rng(0)
    normal = rng.normal(size=N + 1)
    return {
        "normal": normal,
        "reversed": np.sort(normal)[::-1],
        "clustered": np.r_[1 + rng.permutation(N // 50) * 2.0**-50, -np.inf, np.inf, normal],
        "huge integers": rng.integers(-(2**63), 2**63 - 1, N),
        "unsigned": rng.integers(0, 2**64 - 1, N, np.uint64),
        "a permutation": rng.permutation(N).astype(np.int32) - 7,
        "one tie": np.r_[normal, normal[5]],
        "both zeros": np.r_[0.0, normal, -0.0],
        "many ties": normal.round(2).astype(np.float32),
        "a NaN": np.r_[np.nan, normal, np.nan],
    }


VECTORS = _vectors()
WITHOUT_TIES = list(VECTORS)[:6]


@pytest.mark.parametrize("name", VECTORS)
def test_one_long_vector(name):
    data, has_nan = VECTORS[name], name == "a NaN"
    as_numpy_does("np.sort(x)", data)
    as_numpy_does("np.argsort(x)", data, name in WITHOUT_TIES)
    as_numpy_does("x.argsort(kind='stable')", data, not has_nan and name != "reversed")
    as_numpy_does("np.unique(x, return_counts=True)", data, not has_nan)
    as_numpy_does("np.median(x[: 300_000].reshape(3, -1).T)", data)
    as_numpy_does("np.quantile(x, [0.1, 0.5], keepdims=True)", data)


def test_a_stable_sort_keeps_the_order_of_zeros():
    data = np.where(np.random.default_rng(0).random(N) < 0.5, 0.0, -0.0)
    assert_same(np.signbit(np.sort(ap.wrap(data, "cpu"), stable=True)), np.signbit(data))


@pytest.mark.parametrize("seed", range(60))
def test_updates_at_random_keys(seed):
    choose, rng = random.Random(seed).choice, np.random.default_rng(seed)
    shape = [choose([2, 3, 7]) for _ in range(choose([2, 3, 4]))]
    data = (9 * rng.normal(size=shape)).astype(choose("fdi"), order=choose("CF"))
    key = tuple(random_key(choose, rng, shape))
    ufunc = choose([np.add, np.add, np.subtract, np.multiply, np.maximum])

    def program(x):
        values = np.random.default_rng(seed).normal(size=data[key].shape[seed % 2 :]) * 3
        target = x[::-1] if seed % 7 == 0 else x
        ufunc.at(target, key, 0.1 if seed % 5 == 0 else values.astype(x.dtype))
        return x

    with tuned(EVERYTHING_LAZY):
        check(program, ap.JITEnabledArray, data)


@pytest.mark.parametrize(
    ("statement", "most_bytes"),
    [
        ("np.add.at(x.reshape(-1, 1000), i[:20_000], np.ones(1000))", 2**22),
        ("np.asarray(x.reshape(-1, 4, 4) @ np.asarray(x).reshape(-1, 4, 4))", 2**26),
        ("np.asarray(sum((x * k)[i] for k in range(12)))", 2**27),
    ],
)
def test_memory_stays_near_numpys(statement, most_bytes):
    names = {
        "np": np,
        "x": ap.wrap(np.ones(4_000_000), "cpu"),
        "i": ap.wrap(np.ones(N, int), "cpu"),
    }
    assert peak_bytes(lambda: exec(statement, names)) < most_bytes


def test_integers_that_floats_cannot_tell_apart():
    large, x = np.arange(N) % 12 + 2**60, np.zeros(N)
    check(lambda i: np.digitize(i, [2**60 + 9, 2**60 + 1]), ap.JITEnabledArray, large)
    bins = [2**60 + np.arange(0, 13, 4), [-9, 9]]
    check(lambda i, y: np.histogram2d(i, y, bins)[0], ap.JITEnabledArray, large, x)
    check(lambda i: i.reshape(-1, 2)[i % 2, np.timedelta64(1)], ap.JITEnabledArray, large)


def test_an_update_with_a_bad_index_changes_nothing():
    grid, rows = ap.wrap(np.zeros((4, 4)), "cpu"), ap.wrap(np.r_[np.ones(N, int), 4], "cpu")
    with pytest.raises(IndexError, match="index 4 is out of bounds for axis 1"):
        np.add.at(grid, (rows % 4, rows), 1)
    assert not grid.any()
    np.add.at(grid, (rows % 4, rows - 1), grid[1, 0] + 1)
    assert (grid[1, 0], grid[0, 3], grid.sum()) == (N, 1, N + 1)


@pytest.mark.parametrize("limits", [None, [[-1, 1], [0, 2]]])
@pytest.mark.parametrize("bins", [7, [3, [-1, 0, 0.25, 9]]], ids=["equal", "given"])
@pytest.mark.parametrize("has_weights", [False, True])
def test_histograms_of_several_axes(has_weights, bins, limits):
    x, y, weights = np.random.default_rng(0).normal(size=(3, N)).round(2)
    options = {"weights": weights if has_weights else None, "range": limits}
    check(lambda a, b: np.histogram2d(a, b, bins, **options), ap.JITEnabledArray, x, y)
    check(lambda a: np.histogramdd(a, bins, **options), ap.JITEnabledArray, np.c_[x, y])


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize(
    "shapes",
    [((N, 2, 2), (N, 2, 2)), ((N // 4, 3, 3), (3, 3)), ((4, 4), (N, 4, 1)), ((N, 2, 3), (N, 2, 3))],
)
def test_stacks_of_tiny_matrices(shapes, dtype):
    left, right = (np.random.default_rng(0).integers(-9, 9, s).astype(dtype) for s in shapes)
    check(lambda a, b: a @ b, ap.JITEnabledArray, left, right)
    check(lambda a, b: b.mT @ a.mT, ap.JITEnabledArray, left, right)


@pytest.mark.parametrize(
    ("shape", "order"), [((130, 97), "C"), ((3, 40, 90), "F"), ((2, 5, 9, 3001), "C")]
)
@pytest.mark.parametrize("dtype", "fdD?")
@pytest.mark.parametrize("function", fourier.FUNCTIONS, ids=lambda function: function.__name__)
def test_ffts_of_any_rank(function, dtype, shape, order):
    data = np.random.default_rng(0).normal(size=shape).round().astype(dtype, order)
    if dtype == "D" and function.__name__.startswith("r"):
        check(function, ap.JITEnabledArray, data)  # NumPy raises an error.
        return
    is_whole, n = function.__name__[-1] != "t", len(data) + 10
    for arguments in "", f"(11, {n}), (1, 0), 'ortho'" if is_whole else f"{n}, 0, 'forward'":
        as_numpy_does(f"np.fft.{function.__name__}(x, {arguments})", data)


def test_an_fft_that_overflows_warns_once():
    data = np.ones((400, 400))
    data[-1] = 1e308
    with pytest.warns(RuntimeWarning, match="encountered in rfft") as caught:
        np.fft.rfft(ap.wrap(data, "cpu"))
    assert sum("overflow" in str(warning.message) for warning in caught) == 1


@pytest.mark.parametrize("ufunc", ["add", "maximum", "subtract"])
def test_segments(ufunc):
    data = np.random.default_rng(0).normal(size=(N, 2))
    for array in data, data[:, 0].copy():
        as_numpy_does(f"np.{ufunc}.reduceat(x, np.arange(3, 540) ** 2)", array)


@pytest.mark.parametrize("kind", ["even", "odd", "ties", "sorted", "hidden NaN", "misleading"])
def test_a_median_from_the_values_that_a_sample_brackets(kind):
    data = np.random.default_rng(0).normal(size=2**19 + (kind == "odd")).astype("f")
    data = {"ties": data.round().astype(int), "sorted": np.sort(data)}.get(kind, data)
    if kind == "hidden NaN":
        data[1] = np.nan
    if kind == "misleading":
        data[::64] += 9
    as_numpy_does("np.median(x)", data)


@pytest.mark.parametrize("dtype", "ld")
def test_the_inverse_of_a_few_distinct_values(dtype):
    data = np.random.default_rng(0).integers(-50, 50, N).astype(dtype)
    as_numpy_does("np.unique(x, return_inverse=True, return_counts=True)", data)
    as_numpy_does("np.unique(x + np.arange(len(x)), return_inverse=True)", data, is_ours=False)


@pytest.mark.parametrize("dtypes", ["dd", "ff", "Bd", "fl", "ll"])
@pytest.mark.parametrize(
    "shapes",
    [
        ((N, 3), (3,)),
        ((N // 99, 99, 2), (2, 4)),
        ((N, 3), (3, 1)),
        ((N, 3), (2, 3)),
        ((300, 99, 3, 3),) * 2,
    ],
)
def test_short_rows_times_a_tiny_matrix(shapes, dtypes):
    rng = np.random.default_rng(0)
    left, right = (rng.integers(0, 9, s).astype(t) for s, t in zip(shapes, dtypes, strict=True))
    for product in (np.matmul, np.dot) if right.ndim < 3 else (np.matmul,):
        check(lambda a, b, f=product: f(a, b).ravel("K"), ap.JITEnabledArray, left, right)
