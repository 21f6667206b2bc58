"""Where values are rounded, and where they are not, on every target."""

import warnings
from collections import deque

import ml_dtypes
import numpy as np
import pytest
from backends.mixed.oracle import PAIRS, MixedProgram, mixed, rounded
from conformance.test_ndarray_interface import EXPRESSIONS
from support import N, assert_same, tuned, why_no_gpu

import arrayproto as ap

pairs = pytest.mark.parametrize(("storage", "compute"), PAIRS)


@pytest.mark.parametrize("seed", range(40))
def test_random_programs(wrap, seed):
    MixedProgram(seed, wrap).run(10 + seed)


@pytest.mark.parametrize("seed", range(12))
def test_large_random_programs(seed):
    MixedProgram(seed, ap.wrap, scale=20).run(30)


def hard_cases(storage, dtype):
    """Return every 16-bit pattern, and numbers at and next to the ties between them."""
    narrow = np.dtype(ml_dtypes.bfloat16 if storage == "bfloat16" else storage)
    with np.errstate(all="ignore"):
        exact = np.arange(2**16, dtype="u2").view(narrow).astype("d")
        ties = ((exact[1:] + exact[:-1]) / 2).astype(dtype)
        near = np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)
        return np.concatenate(
            [exact.astype(dtype), ties, *near, [1e38, -3.4e38, 1e-44]], dtype=dtype
        )


@pytest.mark.parametrize("storage", ["float16", "bfloat16"])
@pytest.mark.parametrize("dtype", "fd")
def test_every_number_is_rounded_once_to_nearest_even(wrap, storage, dtype):
    data = hard_cases(storage, dtype)
    with pytest.warns(ap.PrecisionWarning), np.errstate(invalid="ignore"):
        got = np.asarray(mixed(wrap, data, storage))
    want = rounded(data, storage)
    assert_same(got, want)
    assert_same(np.signbit(got) & (got == got), np.signbit(want) & (want == want))


@pairs
@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (2**16 - 1,), (600, 500)])
def test_results_stay_wide_at_every_size(wrap, storage, compute, shape, rng):
    data = np.asarray(rng.random(shape), compute)
    x, plain = mixed(wrap, data, storage), rounded(data, storage)
    assert (x.dtype, x.storage_dtype.name) == (compute, storage)
    assert x.nbytes == x.size * x.storage_dtype.itemsize
    assert_same((x / 3 + 1) * x, (plain / 3 + 1) * plain)
    assert_same(x.sum(), plain.sum(dtype="g").astype(compute), ulps=2)
    if shape:
        assert (x / 3).storage_dtype == compute


WRITES = """
x[...] = x / 3
x[3] = 0.1
x[3, 4] = 0.1
x[:2] = [[0.1], [0.3]]
x[1:] = x[:-1]
x[::2] = y[::2]
x[x > 0.5] = 0.7
x[[1, 5]] += 0.01
x[[1, 5], 0] = [0.1, 0.2]
x[y > 0.5] = y[y > 0.5]
np.matmul(np.eye(300, dtype="f"), y, out=x)
x.T[1:] *= 1.1
x += y
x **= 2
x.real = 1 / 3
x.fill(0.1)
x.flat[::7] = 0.1
x.flat = [0.1, 0.2]
x.put([1, 2], [0.1, 0.2])
x.sort(axis=0)
x.clip(0.2, 0.7, x)
np.add(x[1:], 0.1, out=x[:-1])
np.add(x, 0.1, out=x, where=x > 0.5)
np.modf(x * 3, out=(x, None))
np.add.at(x, ([0, 0], [1, 1]), 0.1)
np.copyto(x[1:], x[:-1] / 3)
np.copyto(x[1:], x[:-1])
np.putmask(x, x > 0.5, 0.1)
np.fill_diagonal(x, 0.1)
np.clip(y, 0.2, 0.7, out=x)
np.max(y, axis=0, out=x[0])
np.apply_along_axis(lambda row: row.fill(0.1), 1, x[:3])
""".strip().splitlines()


@pytest.mark.parametrize("statement", WRITES)
def test_writes_are_rounded_and_seen_through_views(wrap, statement, rng):
    data, y = rng.random((2, 300, 240), "f")
    want, x = rounded(data, "bfloat16"), mixed(wrap, data, "bfloat16")
    before, pending, view = want + 1, x + 1, x[::-1]
    exec(statement, {"np": np, "x": want, "y": y})
    exec(statement, {"np": np, "x": x, "y": y})
    assert_same((view, pending), (rounded(want, "bfloat16")[::-1], before))


@pytest.mark.parametrize("expression", [line for line in EXPRESSIONS if 'view("' not in line])
@pytest.mark.parametrize("storage", ["bfloat16", "float64"])
def test_the_interface_of_ndarray(expression, storage, rng):
    data = rng.integers(0, 9, (280, 240)).astype("d")
    expression = expression.replace("x.nbytes", "x.ndim").replace('x.getfield("i4"), ', "")
    want = eval(expression, {"np": np, "deque": deque, "x": data})
    got = eval(expression, {"np": np, "deque": deque, "x": mixed(ap.wrap, data, storage)})
    assert_same(got, want)
    for one_got, one_want in zip(got, want, strict=True):
        assert isinstance(one_got, ap.Array) == isinstance(one_want, np.ndarray)


def assert_product(got, function, left, right, storage):
    """Check a product of positive numbers to the accuracy of a sum in the compute type."""
    want = function(*(rounded(x, storage).astype("d") for x in (left, right)))
    assert (got.dtype, got.shape) == (left.dtype, want.shape)
    ulps = 64 if why_no_gpu() else max(64, left.shape[-1] // 8)  # tensor cores truncate each sum
    np.testing.assert_allclose(np.asarray(got), want, rtol=ulps * np.finfo(left.dtype).eps)


@pytest.mark.parametrize(("storage", "compute"), PAIRS[:3])
@pytest.mark.parametrize(
    "shapes",
    [
        *(((5, 7), (7, 3)), ((130, 90), (90, 70)), ((3, 2100), (2100, 5)), ((90,), (90,))),
        *(((600, 120), (120,)), ((120,), (2, 120, 300)), ((4, 1, 30, 40), (3, 40, 20))),
    ],
)
def test_products_round_their_operands(wrap, storage, compute, shapes, rng):
    a, b = (rng.random(shape).astype(compute) for shape in shapes)
    x, y = mixed(wrap, a, storage), mixed(wrap, b, storage)
    with tuned({"PANEL_SIZE": 4000, "REMOTE_PANEL_SIZE": 4000}):
        assert_product(x @ y, np.matmul, a, b, storage)
    assert_product(x @ b, np.matmul, a, b, storage)
    assert_product(np.matmul(wrap(a), y), np.matmul, a, b, storage)
    assert_product((x / 3).dot(y), np.dot, rounded(a, storage) / 3, b, storage)


@pytest.mark.parametrize("storage", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    "view", ["x.T", "x[::-1]", "x[:, ::-1]", "x[1:, 3:]", "x[::2, ::3]", "x[:1]", "x[:, :1]"]
)
def test_products_of_views(wrap, storage, view, rng):
    data = rng.random((70, 90), "f")
    x, plain = (eval(view, {"x": each}) for each in (mixed(wrap, data, storage), data))
    assert_product(x @ x.T, np.matmul, plain, plain.T, storage)
    assert_product(x.T @ x, np.matmul, plain.T, plain, storage)


def test_other_rounding_functions(wrap, rng):
    a, b, square = rng.random(500, "f"), rng.random(9, "f"), rng.random((40, 40), "f")
    x, target = mixed(wrap, a, "float16"), mixed(wrap, square, "float16")
    for function in (np.convolve, np.correlate):
        assert_product(function(x, b), function, a, b, "float16")
    assert_same(np.dot(x, 0.1), np.dot(rounded(a, "float16"), 0.1))
    target @= np.eye(40, dtype="f") / 3
    assert_same(target, rounded(rounded(square, "float16") * np.float16(1 / 3), "float16"))
    with pytest.raises(ValueError, match="matmul"):
        x @ b


@pytest.mark.parametrize("size", [5, N])
def test_overflow_is_reported_wherever_it_happens(wrap, size):
    data = np.linspace(-3, 1e5, size, dtype="f")
    message = "from -3 to 100000 do not fit in float16.*65504.*'bfloat16' or 'float32'"
    with pytest.warns(ap.PrecisionWarning, match=message) as caught:
        assert mixed(wrap, data, "float16")[-1] == np.inf
    assert caught[0].filename.endswith("oracle.py")
    x = mixed(wrap, np.ones(size, "f"), "float16")
    for statement in ("x[...] = data", "x[0] = 65520", "x *= 1e5", "x @ (x * 1e5)"):
        with warnings.catch_warnings():
            warnings.simplefilter("error", ap.PrecisionWarning)
            with pytest.raises(ap.PrecisionWarning):
                exec(statement, {"x": x, "data": data})
    assert x.max() == 1  # as an error, it stops the write
    x[:3] = [np.inf, np.nan, 65519]
    assert_same(x[:3], np.array([np.inf, np.nan, 65504], "f"))
