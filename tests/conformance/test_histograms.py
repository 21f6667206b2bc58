"""Histograms with equal bins have NumPy's counts, and its sums to the last bit."""

import numpy as np
import pytest
from support import check

import arrayproto as ap

SIZE = 300_000


@pytest.mark.parametrize("has_weights", [False, True])
@pytest.mark.parametrize("limits", [None, (-0.3, 0.7), (2, 2), (0, 1e-300)])
@pytest.mark.parametrize("bins", [1, 10, 999])
def test_values_on_and_beside_the_edges(bins, limits, has_weights):
    rng = np.random.default_rng(0)
    data = rng.normal(size=2 * SIZE)[::2]
    edges = np.histogram_bin_edges(data, bins, limits)
    beside = np.r_[edges, np.nextafter(edges[1:], -np.inf), np.nextafter(edges[:-1], np.inf)]
    data[np.argsort(abs(data))[: len(beside)]] = beside
    if limits:
        data[:2] = np.nan, np.inf
    weights = rng.normal(size=SIZE) if has_weights else None
    got = np.histogram(ap.wrap(data, "cpu", copy=False), bins, limits, weights=weights)
    for ours, theirs in zip(got, np.histogram(data, bins, limits, weights=weights), strict=True):
        np.testing.assert_array_equal(np.asarray(ours), theirs, strict=True)


@pytest.mark.parametrize(
    ("first", "options", "message"),
    [(np.nan, {}, "not finite"), (0, {"bins": 0}, "positive"), (0, {"range": (1, 0)}, "larger")],
)
def test_errors_are_numpys(first, options, message):
    with pytest.raises(ValueError, match=message):
        np.histogram(ap.wrap(np.r_[first, np.ones(SIZE)], "cpu"), **options)


@pytest.mark.parametrize("dtype", "BhlfeQ")
@pytest.mark.parametrize(
    "limits", [None, (0, 200), (0.1, 99.7), (np.float64(0.1), 99.7), (100, 100.001), (-1e38, 1e38)]
)
def test_other_dtypes_on_several_threads(limits, dtype):
    data = (np.random.default_rng(0).integers(0, 2000, 600_000) / 10).astype(dtype)
    with ap.config(threads=3), np.errstate(all="ignore"):
        check(lambda x: np.histogram(x, 100, limits), ap.JITEnabledArray, data)


@pytest.mark.parametrize(
    ("values", "limits", "weights"),
    [
        (np.arange(9) + 17 * 10**17 - 4, (17 * 10**17, 18 * 10**17), None),
        (np.float32([0.6, 0.3]), (np.float64(0), 0.6), None),
        (np.float32([0.7, 0.8]), (0.7, np.float64(1)), None),
        (np.arange(3.0), None, ">f8"),
    ],
)
def test_ends_that_doubles_would_compare_otherwise(values, limits, weights):
    amounts = weights and np.ones(600_000, weights)
    program = lambda x: np.histogram(x, 6, limits, weights=amounts)  # noqa: E731
    check(program, ap.JITEnabledArray, np.resize(values, 600_000))
