"""Sorting and sets of a whole array, with no chunk and no transfer as large as the array."""

import numpy as np
import pytest
from support import assert_same, tuned

import arrayproto as ap
from arrayproto.ops.dask import sorting

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

SIZE, CHUNK = 1200, 100
_rng = np.random.default_rng(0)
DATA = {
    "random": _rng.normal(size=SIZE),
    "descending": np.arange(SIZE, dtype="u2")[::-1].copy(),
    "constant": np.ones(SIZE, "f4"),
    "booleans": _rng.random(SIZE) < 0.1,
    "mostly NaN": np.where(_rng.random(SIZE) < 0.8, np.nan, _rng.normal(size=SIZE)).astype("e"),
    "repeats": _rng.integers(-200, 200, SIZE) + 2**62,
}


@pytest.fixture(autouse=True)
def small_chunks():
    with tuned({"SMALLEST_CHUNK_BYTES": 16}), ap.config(fallback="raise", threads=2):
        yield


def wrap(data, client=None, chunks=CHUNK):
    return ap.DistributedNdarray(
        data, ap.DistributedConfig(chunks=chunks, client=client, gather_limit=0)
    )


def check_sort_and_unique(data, client=None):
    x = wrap(data, client)
    results = np.sort(x), np.unique(x), *np.unique(x, return_counts=True)
    wanted = np.sort(data), np.unique(data), *np.unique(data, return_counts=True)
    for got, want in zip(results, wanted, strict=True):
        assert_same(got, want)
        assert max(got.layout[0]) <= 1.5 * CHUNK


@pytest.mark.parametrize("most_parts", [3, 64])
@pytest.mark.parametrize("name", DATA)
def test_buckets_are_bounded(name, most_parts, monkeypatch):
    monkeypatch.setattr(sorting, "_MOST_PARTS", most_parts)
    check_sort_and_unique(DATA[name])


def test_on_a_cluster(client):
    check_sort_and_unique(DATA["mostly NaN"], client)


def test_a_stable_sort_keeps_the_order_of_zeros():
    data = _rng.choice([0.0, -0.0, 1.0], (30, 20))
    got = np.sort(ap.DistributedNdarray(data, ap.DistributedConfig(chunks=10)), None, stable=True)
    assert np.asarray(got).tobytes() == np.sort(data, None, stable=True).tobytes()


def test_several_axes_complex_numbers_and_in_place():
    data = DATA["repeats"].reshape(40, 30)
    assert_same(np.sort(wrap(data, chunks=20).T, None), np.sort(data, None))
    assert_same(np.unique(wrap(data, chunks=20)), np.unique(data))
    data = DATA["mostly NaN"].astype("D")
    data.imag = DATA["mostly NaN"][::-1]
    x = wrap(data)
    x[::2].sort()
    data[::2].sort()
    assert_same(x.view(float), data.view(float))


def test_bad_arguments():
    x = ap.DistributedNdarray(np.arange(9.0))
    with ap.config(fallback="allow"):
        with pytest.raises(np.exceptions.AxisError):
            np.sort(x, 1)
        with pytest.raises(ValueError, match="sort kind"):
            np.sort(x, kind="bubble")
