"""Selecting by a mask, for each size of element and each pattern that is read in its own way."""

import numpy as np
import pytest
from conformance.test_gathers import moving_strides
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


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.97, 1])
@pytest.mark.parametrize("rows", [7, 1003, N // 5])
@pytest.mark.parametrize(
    "statement",
    [
        "r = x[m[:, 0]], x[m[:, 0], :], x[m], x[m, :], x[::2][m[::2, 1]], x.T[m[0, :2] | True]",
        "r = x[..., 0][m], x[..., 1][m] * 2, x[..., 0][m], x[..., :1][m]",
        "r = x[m[:, 0], :, :, :]",
        "x[m] = x[m][::-1] + 1; x[m[:, 1]] = x[m[:, 1]] * 2; x[m[:, 2], :] = 5; r = x",
        "y = x[..., 0].copy(); y[m] = np.arange(m.sum()); y[y > 3] = y[y > 3] ** 2; r = y",
        "y = x[..., 0].copy(); y[y > 0] = y[y < 99][: (y > 0).sum()]; y[~m] = 3; r = y",
        "y = x[..., 0].copy(); y[y > 0] = y[y[::-1] > 0] * 2; r = y",
        "y = x[:, 0, 0]; y[m[:, 0]] = y[: m[:, 0].sum()]; m[m] = False; r = x, m",
        "r = *np.nonzero(m), *m[:, 0].nonzero(), *np.where(x * m[..., None]), *np.nonzero(m.T)",
        "r = np.flatnonzero(m), np.argwhere(m), np.argwhere(m.ravel()), np.argwhere(x > 2)",
        "r = np.extract(m, x[..., 0]), np.extract(x, x), np.extract(m, x), np.extract(m.T, x.T[0])",
        "r = np.compress(m[:, 0], x, 0), x.compress(m[0], 1), np.compress(x.ravel() > 0, x)",
        "r = x[..., 0].copy(); np.place(r, m, np.arange(m.sum() or 1.0)); np.place(r, r < 0, r[0])",
        "r = x[..., 0].copy(); np.place(r, r == r, r.ravel()[::-1])",
    ],
)
def test_everything_under_a_mask(statement, rows, share):
    def program(x, m):
        names = {"np": np, "x": x, "m": m}
        try:
            exec(statement, names)
        except IndexError as error:
            return x, len(str(error))
        results = names["r"] if type(names["r"]) is tuple else (names["r"],)
        return *results, np.array([n for r in results if r.size for n in moving_strides(r)])

    rng = np.random.default_rng(rows)
    data, mask = rng.normal(size=(rows, 6, 2)), rng.random((rows, 6)) < share
    with ap.config(threads=3):
        check(program, ap.JITEnabledArray, data, mask)


def test_selections_under_one_mask_are_gathered_together():
    x, y = ap.wrap(np.arange(float(N)), "cpu"), ap.wrap(np.arange(N, dtype="h"), "cpu")
    mask = x % 3 > 0
    first, second, other = x[mask], y[mask], x[~mask]
    assert first[0] == 1
    assert [each._storage.is_pending for each in (second, other)] == [False, True]
    np.testing.assert_array_equal(second, np.arange(N, dtype="h")[np.arange(N) % 3 > 0])


def test_an_update_under_a_mask_that_is_written_twice_gathers_nothing():
    x = ap.wrap(np.arange(float(N)) - 5, "cpu")
    with ap.profile() as profile:
        x[x > 0] = 1 / x[x > 0]
        assert x[[0, 7]].tolist() == [-5, 0.5]
    assert "numpy.ndarray.__setitem__" not in [event.name for event in profile.events]
