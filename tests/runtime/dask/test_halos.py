"""`map_overlap` gives what the filter does on the whole array."""

from functools import partial

import numpy as np
import pytest
from scipy import ndimage
from support import assert_same

import arrayproto as ap

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

IMAGE = np.random.default_rng(0).normal(size=(13, 10))


@pytest.fixture(params=["threads", "cluster"])
def where(request):
    return request.getfixturevalue("client") if request.param == "cluster" else None


def wrap(data, chunks, client=None):
    return ap.DistributedNdarray(data, ap.DistributedConfig(chunks=chunks, client=client))


@pytest.mark.parametrize("depth", [2, (5, 0), (1, 23)], ids=str)
@pytest.mark.parametrize(
    ("boundary", "mode"),
    [("none", "reflect"), ("periodic", "wrap"), (("none", "periodic"), ("constant", "wrap"))],
)
def test_a_blur(depth, boundary, mode, where):
    blur = partial(ndimage.gaussian_filter, sigma=3, radius=depth, mode=mode)
    x = wrap(IMAGE, (4, 6), where)
    got = x.map_overlap(blur, depth=depth, boundary=boundary)
    assert_same(got, blur(IMAGE))
    assert got.layout == x.layout


def test_views_other_arrays_and_dtypes():
    def is_peak(values, floor):
        return (ndimage.maximum_filter(values, 3) == values) & (values > floor)

    got = wrap(IMAGE, 4).T[::-1].map_overlap(is_peak, IMAGE[:, 0], depth=1, dtype=bool)
    assert_same(got, is_peak(IMAGE.T[::-1], IMAGE[:, 0]))


def test_only_halos_leave_their_chunks(client):
    x = wrap(np.ones((400, 100)), (100, -1), client).persist()
    with pytest.importorskip("distributed").get_task_stream(client) as stream:
        assert x.map_overlap(np.negative, depth=(2, 0)).sum() == -x.size
    sizes = [task["nbytes"] for task in stream.data if task["key"].startswith("halo")]
    assert len(sizes) == 6
    assert max(sizes) < 2 * (2 * 100 * 8)


@pytest.mark.parametrize(
    ("function", "options", "error", "message"),
    [
        (abs, {"depth": -1}, ValueError, "depth must not be negative"),
        (abs, {"depth": 1.5}, TypeError, "depth must be an integer"),
        (abs, {"depth": (1,)}, ValueError, "one for each of 2 axes"),
        (abs, {"depth": 1, "boundary": "mirror"}, ValueError, "boundary must be one of"),
        (np.diff, {"depth": 1}, ValueError, "map_overlap keeps the shape"),
        (abs, {"depth": 1, "dtype": int}, TypeError, "pass dtype='float64' to map_overlap"),
        (
            lambda block: block.fill(0),
            {"depth": 1, "boundary": "periodic"},
            ValueError,
            "read-only",
        ),
    ],
)
def test_errors(function, options, error, message):
    with pytest.raises(error, match=message):
        wrap(IMAGE, 7).map_overlap(function, **options)
