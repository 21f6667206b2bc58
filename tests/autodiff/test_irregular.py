"""Gathers, scatters, bins and order statistics, with repeated indices and awkward arguments."""

import numpy as np
import pytest
from autodiff.expressions import each, function_of, point
from numpy.testing import assert_allclose
from support import N, assert_same

import arrayproto as ap
from arrayproto.autodiff.primitives import HANDLERS
from arrayproto.common.trees import leaves_of

CALLS = """
x[[0, 0, -1], [1, 1, 2]]; x[:, [True, False, True]]; x[x > 0.5]; x[[[0], [3]], 1:]; x[[]]
cube[[1, 1], :, [0, 2]]; x.take([5, -9, 14], mode="wrap"); np.take(x, [7, 0], 0, mode="clip")
np.take_along_axis(x, np.array([3, 3, 0]), None); x.ravel()[np.searchsorted(np.sort(y), x)]
y[np.digitize(x, [0.3, 0.6])] * x; y[np.sort(y).searchsorted(0.2)]; np.bincount([4, 4, 1], y, 7)
np.histogram(np.arange(12).reshape(4, 3), [1, 2, 7, 10], density=True, weights=x)[0]
np.histogram([0, 1, 1], 3, weights=z[0])[0]; np.histogramdd([[0, 1, 2], [2, 0, 0]], 2, weights=y)[0]
np.histogramdd(np.arange(3.0), 2, density=True, weights=y)[0]; np.cumsum(x[::-1].T, 1)
np.interp(x, [0.5], y[:1]); np.interp(x, [0.3, 0.5, 0.7], y, y[0] ** 2, m[0, 0])
np.interp([-np.inf, 0.5, 1, np.inf], [0, 1, 1], y); np.interp(x, [0, 0.4, 1], z[0]); np.sort(z[0])
np.sort(gaps, 0)[:3]; np.partition(x, [1, 2], 0); np.median(cube, (0, 2), keepdims=True)
np.quantile(x, y); np.quantile(x, [0, 1], 1, method="nearest"); np.nanmedian(gaps)
np.quantile(y, 0.5, method="inverted_cdf", weights=[1, 2, 4]); np.nanmedian(cube, (2, 0))
np.nanquantile(gaps, [[0, 0.45]], 0, method="lower"); np.nanpercentile(gaps, 30, keepdims=True)
np.fft.fftn(cube, (3, 2), (2, 0), "ortho"); np.fft.irfft2(z, (3, 5)); np.fft.hfft(z, 5, 0)
np.fft.rfftn(x, (6, 2), (0, 1)); np.add.reduceat(y, []); np.add.reduceat(x, [2, 2, 0], -1)
"""


def agrees_with_numpy_and_with_differences(function, *args):
    got, want = leaves_of(ap.vjp(function, *args)[0]), leaves_of(function(*args))
    for ours, theirs in zip(got, want, strict=True):
        assert_allclose(ours, theirs, 1e-14, 1e-15, strict=True)
    return ap.check_grad(function, *args, order=2)


@pytest.mark.parametrize("text", each(CALLS, ""))
def test_calls(text):
    assert agrees_with_numpy_and_with_differences(function_of(text), *point())


def ufuncs_with(method):
    ufuncs = (f.__self__ for f in HANDLERS if f.__name__ == method)
    return pytest.mark.parametrize("ufunc", list(ufuncs), ids=lambda ufunc: ufunc.__name__)


@ufuncs_with("at")
def test_at_with_repeated_indices(ufunc):
    def function(x, y):
        x = x + (ufunc is np.arccosh) * 4
        operands = [[1, -2, 3] if ufunc is np.ldexp else y] * (ufunc.nin - 1)
        ufunc.at(x, ([2, 0, 2], [1, 1, -2]), *operands)
        return x

    x, y, _ = point()
    x[2, 1] = 0.55  # It stays in the domain of each function when that is applied twice.
    if ufunc in (np.log, np.log2, np.log10):
        x += 3
    assert agrees_with_numpy_and_with_differences(function, x, y)


@ufuncs_with("reduceat")
def test_reduceat(ufunc):
    def function(x):
        return ufunc.reduceat(x.ravel(), [0, 7, 7, 9, 2])

    assert agrees_with_numpy_and_with_differences(function, point()[0])


@pytest.mark.parametrize("ufunc", [np.add, np.multiply, np.maximum, np.logaddexp])
def test_many_values_into_few_places(ufunc, rng):
    def scattered(values):
        totals = ap.wrap(np.ones(5))
        ufunc.at(totals, groups, values)
        return totals.sum()

    def reduced(values):
        return sum(ufunc.reduce(values[groups == at], initial=1.0) for at in range(5))

    groups, values = rng.integers(5, size=N), 1 + rng.normal(size=N) / 1000
    assert_allclose(ap.grad(scattered)(values), ap.grad(reduced)(values), 1e-9)


def test_at_updates_a_leaf_under_no_grad():
    w = ap.wrap([1.0, 2.0]).requires_grad_()
    with ap.no_grad():
        np.multiply.at(w, [1, 1], 3)
    assert w.tolist() == [1, 18]
    with pytest.raises(ap.GradientError, match="no_grad"):
        np.multiply.at(w, [1, 1], 3)


def test_a_large_weighted_histogram(rng):
    samples, weights, scores = rng.normal(size=N), rng.random(N), rng.normal(size=20)
    got = ap.grad(lambda w: np.histogram(samples, 20, (-2, 2), weights=w)[0] @ scores)(weights)
    assert_same(got, np.pad(scores, 1)[np.digitize(samples, np.linspace(-2, 2, 21))])


def test_a_line_of_nothing_but_nan_leaves_the_others_alone():
    x = np.array([[np.nan] * 3, [3, np.nan, 1]])
    with pytest.warns(RuntimeWarning, match="All-NaN"):
        value, pullback = ap.vjp(lambda x: np.nanmedian(x, 1), x)
    assert_same(value, np.array([np.nan, 2]))
    assert pullback(np.array([0.0, 1]))[0].tolist() == [[0, 0, 0], [0.5, 0, 0.5]]


@pytest.mark.parametrize(("dtype", "values"), [("B", [200, 100]), ("h", [-30000, 30000])])
def test_interpolating_small_integers(dtype, values):
    found = ap.value_and_grad(np.interp)(0.5, [0, 1], np.array(values, dtype))
    assert found == (sum(values) / 2, values[1] - values[0])


def test_a_knot_beside_an_infinity_keeps_its_value():
    assert ap.vjp(lambda fp: np.interp(1.0, [0, 1, 2], fp), np.array([1, 2, np.inf]))[0] == 2


@pytest.mark.parametrize("ufunc", [np.arctan2, np.hypot, np.power, np.logaddexp, np.divide])
@pytest.mark.parametrize("dtype", "bB")
def test_integer_operands_act_as_floats(ufunc, dtype):
    integers = np.array([100, 127, 1], dtype)
    for function in ufunc, lambda x, y: ufunc(y, x):
        gradient = ap.grad(lambda x, y, function=function: function(x, y).sum())
        np.testing.assert_allclose(gradient(0.9, integers), gradient(0.9, integers * 1.0), 1e-12)


@pytest.mark.parametrize(
    ("terms", "shares"), [([-65000, -40000], [0, 1]), ([np.inf, np.inf], [0.5, 0.5])]
)
def test_extreme_terms_of_a_log_sum(terms, shares):
    for function in np.logaddexp.reduce, lambda x: np.logaddexp(*x):
        assert ap.grad(function)(np.array(terms, "e")).tolist() == shares


def test_adding_a_longer_polynomial_of_integers():
    add = np.polynomial.polynomial.polyadd
    assert ap.grad(lambda c: add([1, 2, 3], c).sum())(np.ones(2)).tolist() == [1, 1]
