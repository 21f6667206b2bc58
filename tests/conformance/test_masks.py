"""Selecting by a mask, for each size of element and each pattern that is read in its own way."""

import numpy as np
import pytest
from support import N, check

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


@pytest.mark.parametrize("dtype", "?bifD")
@pytest.mark.parametrize("method", ["sum", "mean", "min", "max", "any", "all", "prod", "var"])
def test_reductions_of_a_selection(on_cpu, method, dtype):
    data = np.random.default_rng(0).integers(-1, 3, (40, 64)).astype(dtype)
    mask = np.arange(data.size).reshape(data.shape) % 5 > 0
    if data.dtype.kind in "fc":
        data[0, 0] = np.nan  # The mask leaves it out.
    with np.errstate(all="ignore"):
        program = lambda x, m: getattr(x.T[m.T], method)(keepdims=True)  # noqa: E731
        check(program, on_cpu, data, mask, ulps=64 * (method == "var"))


def test_a_reduction_gathers_nothing(hidden_gpu):
    x = ap.wrap(np.arange(float(N)))
    with ap.profile() as profile:
        assert (x * 2)[x % 2 == 0].mean() == N - 2
    assert not any("under a mask" in event.name for event in profile.events)
