"""Reductions by index, assignment through integer arrays, and the functions that repeat."""

import math
import random

import numpy as np
import pytest
from conformance.test_gathers import moving_strides, random_key
from support import EVERYTHING_LAZY, N, assert_same, check, kernel_count, tuned

import arrayproto as ap
from arrayproto.ops.fused import scatters


def whole_numbers(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(0, 9, shape).astype(dtype)


@pytest.mark.parametrize(
    "expression",
    [
        "np.bincount(k)",
        "np.bincount(k, x)",
        "np.bincount(k % 4, weights=x * 2 - 7, minlength=4)",
        "np.bincount(k * 3 + 1, x > 3, minlength=100) / 2",
        "np.bincount(k[::-2], x[::2].astype('f'))",
        "np.bincount(k > 3)",
        "np.bincount(k.astype('B'), -0.0 * x)",
        "(np.bincount(k, x) - np.bincount(k), np.bincount(k // 2, x * x))",
        "np.bincount(k, (x - np.bincount(k, x)[k]) ** 2)",
        "(np.bincount(k, x, 20)[1::2] + x[:10], x.sum() + np.bincount(k).sum())",
        "np.bincount(k, np.where(x > 7, np.inf, np.where(k == 2, np.nan, x)))",
        "np.bincount(k * 100_000)",
        "np.bincount(k - 1)",
        "np.bincount(k, x[1:])",
        "np.bincount(k, x + 1j)",
        "np.bincount(x)",
        "np.bincount(k, minlength=-1)",
        "np.bincount(k.reshape(2, -1))",
        "np.bincount(k.astype('Q'))",
        "np.bincount(k[:0], minlength=3)",
    ],
)
def test_bincount(expression, wrap):
    def program(k, x):
        return eval(expression, {"np": np, "k": k, "x": x})

    check(program, wrap, whole_numbers(3000, int), whole_numbers(3000, float, 1))


@pytest.mark.parametrize("dtype", "dflIh")
@pytest.mark.parametrize("ufunc", [np.add, np.subtract, np.minimum, np.maximum, np.multiply])
@pytest.mark.parametrize(
    "call",
    [
        "at(t, (k, k[::-1] - 9), x)",
        "at(t.T[1:], (k // 2, k), 1)",
        "at(t[2], k[:, None] // 2 + np.arange(3), x[:, None] % 2)",
        "at(t, k, x[:11] % 2)",
        "at(t[:, ::-1], (slice(None), k), x % 2)",
        "at(t[0], k % 3, t[0, 1])",
        "at(t[0], k + 3, 1)",
        "at(t[0], k, x[1:])",
    ],
)
@pytest.mark.parametrize("from_zero", [False, True])
def test_updates(from_zero, call, ufunc, dtype, wrap):
    def program(t, k, x):
        eval(call, {"np": np, "at": ufunc.at, "t": t, "k": k, "x": x})
        return t

    arrays = whole_numbers((9, 11), dtype), whole_numbers(700, int, 1), whole_numbers(700, dtype, 2)
    with np.errstate(all="ignore"):
        check(program, wrap, arrays[0] * (not from_zero), *arrays[1:])


@pytest.mark.parametrize("seed", range(40))
def test_updates_at_random_keys(seed, on_cpu):
    choose, rng = random.Random(seed).choice, np.random.default_rng(seed)
    shape = [choose([2, 3]) for _ in range(choose([1, 2, 3]))]
    data = whole_numbers(shape, choose("fdi")).copy(choose("CF"))
    key, ufunc = tuple(random_key(choose, rng, shape)), choose([np.add, np.subtract, np.minimum])
    values = whole_numbers(data[key].shape[seed % 2 :], data.dtype)
    check(lambda x: (ufunc.at(x, key, values), x)[1], on_cpu, data)


def test_an_update_keeps_the_zeros_and_nans_of_numpy(on_cpu):
    def program(table, k):
        np.add.at(table[:4], k, np.where(k == 1, np.nan, -0.0))
        with np.errstate(invalid="ignore"):
            np.maximum.at(table[4:], k, np.where(k == 1, np.nan, -np.inf))
        return table, np.signbit(table[[0, 3, 4, 7]])

    check(program, on_cpu, np.full(8, -0.0), np.arange(N) % 3)


def test_an_update_that_overflows_warns_and_bincount_does_not():
    table, k = ap.wrap(np.zeros(4), "cpu"), ap.wrap(np.arange(N) % 4, "cpu")
    assert np.isinf(np.bincount(+k, ap.wrap(np.full(N, 1e308), "cpu"))).all()
    with pytest.warns(RuntimeWarning, match="overflow encountered in add"):
        np.add.at(table, k, 1e308), ap.evaluate(table)


def test_the_weights_of_bincount_keep_their_own_warning():
    k = ap.wrap(np.arange(N) % 4, "cpu")
    with pytest.warns(RuntimeWarning, match="invalid value encountered in .*sqrt"):
        ap.evaluate(np.bincount(k, np.sqrt(k * 1.0 - 1)))


@pytest.mark.parametrize("number", [1, np.uint64(1), 2**63, 1.0, np.int8(-1)], ids=repr)
@pytest.mark.parametrize("dtype", "qQ")
def test_an_update_that_numpy_does_in_floats(dtype, number):
    def program(table, k):
        np.add.at(table, k, number)
        return table

    with np.errstate(all="ignore"):
        check(program, ap.JITEnabledArray, np.full(9, 2**60 + 1, dtype), whole_numbers(N, int))


def test_one_kernel_makes_the_index_and_the_values_of_two_tables():
    x = ap.wrap(np.linspace(0, 1, N), "cpu")
    cells = (x * 50).astype(np.uint8)
    with np.errstate(invalid="ignore"):
        assert kernel_count(np.bincount(cells, x * x, 256) / np.bincount(cells, None, 256)) == 2


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize("size", [3, 5000, N])
@pytest.mark.parametrize("threads", [1, 5])
def test_sums_have_numpys_bits(size, threads, rng):
    def program(k, x, grid):
        np.subtract.at(grid, k.reshape(-1, 2), x.reshape(-1, 2).astype(grid.dtype))
        np.add.at(grid, k, x.astype(grid.dtype))
        return np.bincount(k, x * 3), np.bincount(k[::-1], np.sqrt(x) / x / (x + 1) / 7), grid

    arrays = rng.integers(0, size, 2 * N), rng.random(2 * N), np.zeros(size, np.float32)
    with ap.config(threads=threads):
        check(program, ap.JITEnabledArray, *arrays)


def check_fixed_point(sum_by_offset, wrap):
    """Each group has a scale of its own, from subnormal numbers to huge ones."""
    rng = np.random.default_rng(0)
    k = rng.integers(0, 7, N)
    x = rng.normal(size=N) * np.array([1, 1e-300, 1e300, 0, 5e-324, 1e-20, 1])[k]
    x[k == 6] **= 21
    got = np.asarray(sum_by_offset(wrap(k), wrap(x), 9))
    want = np.array([math.fsum(x[k == at]) for at in range(9)])
    assert_same(got, want, ulps=1)
    order = rng.permutation(N)
    assert np.asarray(sum_by_offset(wrap(k[order]), wrap(x[order]), 9)).tobytes() == got.tobytes()


def test_a_sum_in_fixed_point_is_exact_in_any_order():
    check_fixed_point(scatters.sum_in_fixed_point, ap.JITEnabledArray)


def test_a_gpu_adds_up_in_fixed_point(gpu):
    check_fixed_point(np.bincount, gpu)


@pytest.mark.parametrize("dtype", "dfib")
@pytest.mark.parametrize(
    "starts",
    [[0, 5, 6, N // 2, N - 1], [7, 9], [N - 3, N - 2], [3, 3, 1], [0], [-1, 2], [0, N], range(N)],
    ids=lambda starts: str(starts),
)
@pytest.mark.parametrize("ufunc", [np.add, np.maximum])
def test_reduceat(ufunc, starts, dtype, wrap):
    check(ufunc.reduceat, wrap, whole_numbers(N, dtype), np.array(starts))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("rows", [40, 3000, 700_000])
@pytest.mark.parametrize(
    "statement",
    [
        "t[:, 0][k] = x",
        "t[k, k % 3 - 3] = x; t[k // 2, 1] = 7",
        "t[k - len(t)] = x[:, None] * [1, 2, 3]; t[k[:9], :] = 0",
        "t[k.reshape(2, -1), 2] = x.reshape(2, -1); t.T[1, k] = -x",
        "t[k.tolist(), 0] = x; np.add.at(t[:, 1], k.tolist(), 1); t[0] = t[k.tolist()].sum(0)",
        "t[[*k[:50].tolist(), 2.5]] = 1",
        "t[[1] * 39 + [True]] = 1",
        "t[[1] * 39 + [np.uint64(1)]] = 1",
        "t[k, 0] = t[::-1, 0][k]; t[k[:40]] = t[:40]",
        "k[k // 9] = k",
        "t[k + 1, 0] = x",
        "t[k, 3] = x",
        "t[k, 0] = x[1:]",
        "t[k, 0] = 'text'",
    ],
)
def test_the_last_write_wins_and_a_bad_one_changes_nothing(statement, rows, threads, rng):
    def outcome(t, k, x):
        try:
            exec(statement, {"np": np, "t": t, "k": k, "x": x})
        except (IndexError, ValueError) as error:
            return np.array(repr(error)), t, k
        return t, k

    arrays = np.zeros((rows, 3)), np.r_[rng.integers(0, rows, rows - 1), rows - 1], np.arange(rows)
    arrays = *arrays[:2], arrays[2] * 1.0
    with ap.config(threads=threads):
        got = outcome(*(ap.wrap(array, "cpu") for array in arrays))
    for ours, numpys in zip(got, outcome(*arrays), strict=True):
        np.testing.assert_array_equal(np.asarray(ours), numpys)


def test_the_last_write_wins_on_every_target(wrap):
    def program(t, k):
        t[k, k // 3] = np.arange(len(k))
        return t

    check(program, wrap, np.zeros((9, 3)), whole_numbers(5000, int))


@pytest.mark.parametrize(
    "expression",
    [
        "np.repeat(x, 3)", "np.repeat(x.T, 2, 0)", "x.repeat(np.int8(2), axis=-1)",
        "np.repeat(x[:, :1], 5, 1) * 2", "np.repeat(x, 1, 0)", "np.repeat(x, 0, 0)",
        "np.repeat(x, -1)", "np.repeat(x, [2], 1)", "np.repeat(x[:3], [1, 0, 2], 0)",
        "np.repeat(x, 2, 2)", "np.repeat(x[0, 0, ...], 900)", "np.repeat(x, 2.0)",
        "np.choose((x[0] % 4).astype(int), x[:4])", "np.repeat(x * 2, 2, 1)",
        "np.tile(x[0], 2**62)", "np.repeat(x[0], 2**62)", "np.tile(x[0], (1,) * 63 + (3,)).ravel()",
        "np.tile(x, 2)", "np.tile(x[0], (7, 1)) + 1", "np.tile(x.T, [2, 1, 3])",
        "np.tile(x, (1, 1))", "np.tile(x.T, 1)", "np.tile(x, (2, 0))", "np.tile(x, (-1, 2))",
        "np.tile(x, ())", "np.tile(x[0, 0, ...], (30, 30))", "np.tile(x[:0], 3)",
    ],
)  # fmt: skip
def test_repeats(expression, wrap):
    def program(x):
        return eval(expression, {"np": np, "x": x})

    check(program, wrap, np.arange(600.0).reshape(20, 30))


@pytest.mark.parametrize("expression", ["np.repeat(x.T, 2, 0)", "np.tile(x.T, (3, 1))"])
def test_a_repeat_is_a_new_array_in_numpys_order(expression):
    data = np.arange(600.0).reshape(20, 30)
    with tuned(EVERYTHING_LAZY):
        got = eval(expression, {"np": np, "x": (x := ap.wrap(data, "cpu"))})
        got[...] = 0
    assert moving_strides(got) == moving_strides(eval(expression, {"np": np, "x": data}))
    assert_same(x, data)


def test_a_repeated_row_or_column_is_never_stored():
    x = ap.wrap(np.arange(1000.0), "cpu")
    assert kernel_count((np.tile(x, (1000, 1)) - np.repeat(x[:, None], 1000, 1)).sum(1)) == 1


@pytest.mark.parametrize("key", [10**7, [0, 10**7], (0, 0)])
def test_a_read_only_target_is_refused_before_its_key(key, wrap):
    with ap.config(fallback="allow"), pytest.raises(ValueError, match="read-only"):
        wrap(np.ones(300_000)).imag[key] = 1
