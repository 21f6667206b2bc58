"""Selecting by a mask, for each size of element and each pattern that is read in its own way."""

import numpy as np
import pytest
from support import N

import arrayproto as ap


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999, 1])
@pytest.mark.parametrize("size", [0, 15, 64, 1003, N + 7])
@pytest.mark.parametrize("dtype", ["?", "e", "F", "f", "D"])
def test_selections(dtype, size, share):
    rng = np.random.default_rng(size)
    data = rng.normal(size=size).astype(dtype)
    # Any byte but zero is true.
    mask = ((rng.random(size) < share) * rng.integers(1, 256, size)).astype(np.uint8).view(bool)
    x, m = ap.wrap(data, "cpu", copy=False), ap.wrap(mask, "cpu", copy=False)
    layouts = [
        lambda a: a,
        lambda a: a[::-2],
        lambda a: a[: size // 3 * 3].reshape(size // 3, 3),
        lambda a: a[: size // 3 * 3].reshape(size // 3, 3).T,
    ]
    for laid in layouts:
        for key in (laid(m), laid(mask)):
            got = np.asarray(laid(x)[key])
            np.testing.assert_array_equal(got, laid(data)[laid(mask)], strict=True)


def test_a_mask_of_another_length_raises_numpys_error():
    with pytest.raises(IndexError, match="boolean index did not match"):
        ap.wrap(np.ones(70), "cpu")[np.ones(64, bool)]
