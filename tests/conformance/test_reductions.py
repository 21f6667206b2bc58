"""Reductions over every kind of axis, and how accurate they are."""

import math

import numpy as np
import pytest
from support import N, check

EXACT = ["sum", "prod", "min", "max", "any", "all", "argmin", "argmax", "ptp", "mean"]
LAYOUTS = [
    ((N,), None),
    ((300, 200), 0),
    ((300, 200), 1),
    ((20_000, 3), 0),
    ((20_000, 3), -1),
    ((3, 70_000), 1),
    ((3, 20_000), 0),
    ((40, 50, 33), 1),
    ((40, 50, 33), None),
]


@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
@pytest.mark.parametrize("name", EXACT)
def test_fused_with_a_producer(name, shape, axis, wrap, rng):
    def program(x):
        reduce = getattr(np, name)
        return reduce(x - 1, axis=axis), reduce(x.T, axis=axis, keepdims=True)

    check(program, wrap, rng.integers(-1, 40, shape).astype("h"))


@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
@pytest.mark.parametrize("name", ["min", "max", "argmin", "argmax"])
def test_nan_infinity_and_ties(name, shape, axis, wrap, rng):
    values = rng.choice([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan], shape, p=[0.166] * 6 + [0.004])
    check(lambda x: getattr(x * 2, name)(axis=axis), wrap, values.astype("f"))


@pytest.mark.parametrize("axis", [(0, 2), (1, 2), (0, 1), (), (0, 1, 2), (-1, 0)])
def test_several_axes(axis, wrap, rng):
    def program(x):
        return x.sum(axis), x.max(axis, keepdims=True), x - x.min(axis, keepdims=True)

    check(program, wrap, rng.integers(0, 9, (40, 50, 33)).astype("d"))


@pytest.mark.parametrize("code", "?bBiQefdD")
def test_result_dtypes(code, wrap, rng):
    def program(x):
        totals = x.sum(1), x.prod(1), x.mean(1), x.max(1), x.argmax(1), x.all(1)
        return *totals, x.sum(1, dtype="D"), x.mean(1, dtype="D"), x.real.sum(1, dtype="b")

    check(program, wrap, rng.integers(0, 3, (5000, 8)).astype(code))


@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
@pytest.mark.parametrize("code", "fd")
def test_no_less_accurate_than_numpy(code, shape, axis, wrap, rng):
    if np.finfo(np.longdouble).eps == np.finfo(code).eps:
        pytest.skip("needs a float wider than float64 for the exact result")
    data = (1000 + rng.normal(size=shape)).astype(code)
    for function in (np.sum, np.mean, np.var, np.std):
        exact = function(data.astype(np.longdouble), axis=axis)
        numpys, ours = (
            float(np.sqrt(np.mean((np.asarray(function(x, axis=axis)) / exact - 1) ** 2)))
            for x in (data, wrap(data))
        )
        assert ours <= 1.5 * numpys + np.finfo(code).eps


def test_a_long_sum_does_not_drift(wrap):
    data = np.full(5_000_000, 0.1)
    assert abs(wrap(data).sum() - math.fsum(data)) <= 2 * np.spacing(5e5)


def test_sums_of_infinities(wrap):
    data = np.ones((9, 40_000))
    data[0, 5] = data[1, 7] = np.inf
    data[2, 9] = -np.inf
    check(lambda x: (x.sum(1), x[:2].sum()), wrap, data)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_product_is_taken_in_order(axis, wrap):
    seesaw = np.where(np.indices((600, 601)).sum(axis=0) % 2, 2.0**100, 2.0**-100)
    check(lambda x: (x * 1).prod(axis), wrap, seesaw)


def test_variance_options(wrap, rng):
    def program(x):
        return x.var(1, ddof=1), np.std(x, 1, keepdims=True), np.var(x, 1, correction=2)

    check(program, wrap, rng.integers(0, 100, (300, 200)), ulps=4)


@pytest.mark.parametrize("axis", [2, -3, (0, 0), 1.0, [0], "x"], ids=str)
def test_bad_axes(axis, wrap):
    for name in ("sum", "mean", "argmax", "std"):
        check(lambda x, name=name: getattr(x + 1, name)(axis=axis), wrap, np.ones((600, 500)))


@pytest.mark.parametrize("shape", [(300, 200), (20_000, 3), (2000, 20), (9, 70_000), (50, 30, 40)])
@pytest.mark.parametrize("axis", [0, -1])
def test_row_chains(shape, axis, wrap, rng):
    def program(x):
        e = np.exp2(x - x.max(axis, keepdims=True))
        return e / e.sum(axis, keepdims=True)

    check(program, wrap, rng.integers(0, 5, shape).astype("f"))


@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
@pytest.mark.parametrize("code", "FD")
def test_complex_numbers(code, shape, axis, wrap, rng):
    def program(x):
        return (x * 1j).sum(axis), x.mean(axis), x.any(axis), x.max(axis), x.argmin(axis)

    values = rng.integers(0, 9, shape) + 1j * rng.integers(0, 9, shape)
    check(program, wrap, values.astype(code))
    exact = values.astype(np.clongdouble).var(axis)
    numpys, ours = (
        np.asarray(x.var(axis)) for x in (values.astype(code), wrap(values.astype(code)))
    )
    assert ours.dtype == numpys.dtype
    assert np.abs(ours - exact).max() <= 1.5 * np.abs(numpys - exact).max() + np.spacing(
        numpys.max()
    )
