"""Indexing with integer arrays, searching and interpolating: values, layouts and errors."""

import random
import re

import numpy as np
import pytest
from support import N, assert_same, check, computes_on_host, kernel_count, own_math_ulps

import arrayproto as ap
from arrayproto.jit.ir.ops import CODES


def moving_strides(array):
    return [stride for n, stride in zip(array.shape, array.strides, strict=True) if n > 1]


def random_key(choose, rng, shape):
    """Return a key with at least one array, all of which broadcast together."""
    picked = choose([(5,), (4, 3), (2, 1, 3)])
    key, with_array = [], choose(range(len(shape)))
    for axis, extent in enumerate(shape):
        own = [choose([n, n, n, 1]) for n in picked[choose([0, 0, len(picked) - 1]) :]]
        index = rng.integers(choose([0, -extent]), extent, own).astype(choose("bhilq"))
        index = choose([index, index, np.asfortranarray(index), index[::-1], abs(index + 1) // 2])
        slices = [slice(None), slice(None, None, -2), slice(1, None)]
        key.append(index if axis == with_array else choose([index, index, -1, np.int8(1), *slices]))
        key += [None] * choose([0] * 6 + [1])
    if choose([0, 0, 1]):
        start = choose(range(len(key) + 1))
        key[start : start + choose([0, 1, 2])] = [...]
    return key


@pytest.mark.parametrize("seed", range(40))
def test_random_keys(wrap, seed):
    choose, rng = random.Random(seed).choice, np.random.default_rng(seed)
    for _ in range(4):
        shape = [choose([2, 3, 7]) for _ in range(choose([1, 2, 3, 4]))]
        data = rng.integers(-9, 9, shape).astype(choose("ffdih"), order=choose("CF"))
        made = choose([lambda x: x, lambda x: x + 1, lambda x: x[::-1], lambda x: (x * 2)[::-1]])
        key = random_key(choose, rng, shape)
        ours = [choose([wrap, wrap, np.copy])(x) if type(x) is np.ndarray else x for x in key]
        plain = [np.asarray(x) if hasattr(x, "strides") and x.ndim else x for x in ours]
        try:
            want = made(data)[tuple(plain)]
        except IndexError:
            with pytest.raises(IndexError):
                made(wrap(data))[tuple(ours)]
            continue
        got = made(wrap(data))[tuple(ours)]
        if computes_on_host(wrap):
            assert moving_strides(got) == moving_strides(want)
        assert_same(got, want)


@pytest.mark.parametrize("dtype", CODES)
def test_each_dtype_of_table(wrap, dtype):
    table, index = np.arange(-3, 47).astype(dtype), np.arange(999) * 7 % 100 - 50
    check(lambda t, i: (t[i], t[::-1][i // 2] != t[i]), wrap, table, index)


INDICES = [
    "i", "i + 49", "i + 50", "i - 1", "-i", "i * 3 % 50", "i % 51", "i & 31", "i & 63", "i & -2",
    "i // 2 + 25", "i // -1", "np.minimum(np.maximum(i * 9, 0), 49)", "np.maximum(i * 9, 0)",
    "np.where(i > 0, 49, -50)", "np.where(i > 0, 50, 0)", "(i > 0).astype(int) * 49",
    "i.astype('B')", "i.astype('b') * np.int8(9)", "i.astype('Q')", "(i / 1.01).astype(int)",
    "np.arange(999, like=i) // 20", "np.arange(999, like=i) // 19", "np.roll(i % 50, 3)[::2]",
    "(i % 50).view('b')", "(i % 50 - 1).astype('B')", "i[:0]", "i * 1.0",
]  # fmt: skip


@pytest.mark.parametrize("index", INDICES)
def test_an_index_is_checked_at_its_own_line(wrap, index):
    table, i = np.arange(50.0), np.arange(999) * 7 % 100 - 50
    ours = eval(index, {"np": np, "i": wrap(i)})
    try:
        want = table[eval(index)]
    except IndexError as error:
        message = re.escape(str(error)) if computes_on_host(wrap) else None
        with pytest.raises(IndexError, match=message):
            wrap(table)[ours]
    else:
        assert_same(wrap(table)[ours], want)


WRITES = [
    "x[...] = x[i]", "x[1:] += x[i[1:]]", "x[:10] = x[i[:10]] * 2", "i[...] = i[i]",
    "y = x[i]; x += 1; x[...] = y", "y = x[i]; i[...] = 0; x[...] = y",
    "x += 1; x *= x[i]", "x[:500] = x[500:][i[:500] % 499]",
    "x[1:-1] = x[2:] + x[i[2:]]; x[1:-1] = x[2:] + x[i[2:]]; x[1:-1] = x[:-2] - x[i[2:]]",
    "j = i % 7; y = x[j]; j += 900; x[...] = x[j] + y",
]  # fmt: skip


@pytest.mark.parametrize("statements", WRITES)
def test_writes_to_the_table_or_the_index(wrap, statements):
    def program(x, i):
        exec(statements, {"x": x, "i": i})
        return x, i

    check(program, wrap, np.arange(999.0), np.random.default_rng(0).permutation(999))


def test_an_index_that_was_checked_and_then_changed_is_checked_again(wrap):
    table, index = wrap(np.arange(50.0)), (wrap(np.arange(999.0)) / 20).astype(int)
    ap.evaluate(table[index], index)
    index[7] = 50
    with pytest.raises(IndexError):
        table[index]


@pytest.mark.parametrize("mode", ["raise", "wrap", "clip", "other"])
@pytest.mark.parametrize("axis", [None, 0, -1, 2])
@pytest.mark.parametrize("reach", [6, 60])
def test_take(wrap, reach, axis, mode):
    data = np.arange(42.0).reshape(7, 6).T
    index = np.random.default_rng(0).integers(-reach, reach, (9, 11)).T
    check(lambda x, i: np.take(x, i, axis, mode=mode), wrap, data, index)
    check(lambda i: np.take(data, i, axis, mode=mode), wrap, index)


@pytest.mark.parametrize("axis", [0, 1, -1, 3])
@pytest.mark.parametrize("shape", [(5, 5, 7), (1, 5, 1), (5, 5), (4, 4, 4)])
def test_take_along_axis(wrap, shape, axis):
    rng = np.random.default_rng(0)
    data, index = rng.random((5, 5, 7)), rng.integers(-5, 5, shape)
    check(lambda x, i: np.take_along_axis(x * 2, i, axis), wrap, data, index)


NEEDLES = np.r_[np.arange(-40, 400) / 4, np.nan, np.inf, -np.inf, -0.0].reshape(4, -1).T
TABLES = [
    [3.0],
    [0, 0],
    [-np.inf, 0, 2.5, 2.5, 7, np.inf],
    np.arange(31, dtype=np.int8),
    np.arange(64, dtype=np.float32) / 3,
    np.arange(33.0)[::-1],
]


@pytest.mark.parametrize("dtype", "dfi")
@pytest.mark.parametrize("table", TABLES, ids=range(len(TABLES)))
def test_searching(wrap, table, dtype):
    needles = np.nan_to_num(NEEDLES, posinf=999, neginf=-9) if dtype == "i" else NEEDLES
    for is_right in (False, True):
        side = "right" if is_right else "left"
        check(lambda x, s=side: np.searchsorted(np.sort(table), x, s), wrap, needles.astype(dtype))
        check(lambda x, r=is_right: np.digitize(x, table, r), wrap, needles.astype(dtype))


@pytest.mark.parametrize("table", [[3, 1, 2, 7, 5], [1, 2, np.nan], [np.nan], []])
def test_searching_an_odd_table(on_cpu, table):
    check(lambda x: np.searchsorted(table, x), on_cpu, NEEDLES)
    check(lambda x: np.digitize(x, table), on_cpu, NEEDLES)
    check(lambda x: np.interp(x, table, np.arange(len(table))), on_cpu, NEEDLES)


@pytest.mark.parametrize("ends", [{}, {"left": -1, "right": np.nan}, {"period": 7}])
@pytest.mark.parametrize("table", TABLES[:5], ids=range(5))
def test_interpolating(on_cpu, table, ends):
    values = np.random.default_rng(0).normal(size=len(table))
    with np.errstate(invalid="ignore" if "period" in ends else "warn"):
        check(lambda x: np.interp(x, table, values, **ends), on_cpu, NEEDLES)


def test_interpolating_at_scattered_points(on_cpu):
    knots, values, points = np.random.default_rng(0).normal(size=(3, 999))
    check(lambda x: np.interp(x, np.sort(knots[:200]), values[:200]), on_cpu, points)


def test_interpolating_between_wrapped_knots(wrap):
    knots, values = np.arange(50.0) * 1.7, 5 + np.random.default_rng(0).random(50)
    check(np.interp, wrap, np.arange(999) / 9 - 5, knots, values, ulps=own_math_ulps(wrap))


def test_gathers_share_a_kernel_with_their_index_and_their_use(hidden_gpu):
    x, table = ap.wrap(np.random.default_rng(0).random(N)), ap.wrap(np.arange(101.0))
    cell = (x * 100).astype(int)
    with ap.profile() as profile:
        between = table[cell] * x + table[cell + 1] + np.interp(x, [0, 0.5, 1], [3, 1, 2])
    assert [event.kind for event in profile.events].count("kernel") == 1  # It finds the bounds.
    assert kernel_count(between.reshape(-1, 100).sum(axis=1)) <= 2
    assert kernel_count(between) == 1
