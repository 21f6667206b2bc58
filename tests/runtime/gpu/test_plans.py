"""Plans that only a GPU has: stencil steps together, variances in one pass, and masks."""

import numpy as np
import pytest
from support import BY_RECIPES, assert_same, check, tuned

import arrayproto as ap
import arrayproto.numpy as drop_in


@pytest.fixture(params=["opencl", "cuda"])
def device(request, target):
    wrap = target(request.param)
    with ap.config(fallback="raise"):
        yield wrap


@pytest.fixture
def as_if_large():
    with tuned(BY_RECIPES | {"GPU_CHAIN_BYTES": 1}):
        yield


def profiled(function, *args):
    with ap.profile() as profile:
        function(*args)
    return str(profile)


def heat(u, f):
    u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) + f[1:-1, :1]


def upwind(u, f):
    u[2:, 1:] -= 0.25 * (u[2:, 1:] - u[:-2, :-1]) * f[0, 1:]


def along_a_line(u, f):
    u = u.ravel()
    u[2:-1] = np.maximum(u[:-3], u[3:]) * 0.5


def across_the_gap(u, f):
    u = u.ravel()[: u.size // 50 * 50].reshape(-1, 50)
    u[:-1, :-1] = u.ravel()[2 : 2 - 50].reshape(-1, 50)[:, :-1] * 0.5


def transposed(u, f):
    u[:60, :60] = u[:60, :60].T[::-1] + 1


@pytest.mark.parametrize("shape", [(61, 61), (210, 131)])
@pytest.mark.parametrize("step", [heat, upwind, along_a_line, across_the_gap, transposed])
def test_consecutive_stencil_steps(step, shape, device, as_if_large, rng):
    def run(u, f):
        for turn in range(15):
            step(u, f)
            if turn == 9:
                halfway = u * 1
        return u, halfway

    check(run, device, rng.random(shape), rng.random(shape))


def test_they_share_a_kernel_unless_their_scalars_differ(device, as_if_large, rng):
    def run(u, factors):
        for factor in factors:
            u[1:] = u[:-1] * factor
        return ap.evaluate(u)

    data = rng.random(5000)
    alike, differing = (profiled(run, device(data), x) for x in ([0.5] * 4, [0.5, 2, 3, 4]))
    assert "4 steps of multiply" in alike
    assert "steps of multiply" not in differing
    check(lambda u: run(u, [0.5, 2, 3, 4]), device, data)


def hard_columns(rng):
    data = rng.standard_normal((2048, 8))
    data[:, 1] += 1e9
    data[::61, 2] += 1e4  # The sample sees only these.
    data[:, 3] = 0.1
    data[0, 4], data[5, 5], data[5, 6] = 1e12, np.inf, np.nan
    data[:, 7] *= 1e200
    return data


@pytest.mark.parametrize("ddof", [0, 1])
def test_a_variance_in_one_pass_is_as_accurate(ddof, device, as_if_large, rng):
    data = hard_columns(rng)
    with np.errstate(all="ignore"):
        want = (data - np.where(np.isfinite(data[1]), data[1], 0)).var(axis=0, ddof=ddof)
    got = np.asarray(device(data).var(axis=0, ddof=ddof))
    np.testing.assert_allclose(got, want, 128 * np.finfo(float).eps, 1e-45)


@pytest.mark.parametrize("size", [1e-22, 1, 1e17, 5e17, 1e19])
def test_a_variance_in_one_pass_has_numpys_range(size, device, as_if_large):
    data = np.zeros((2048, 8), "f")
    data[::61] = size
    with np.errstate(all="ignore"):
        want = data.var(axis=0)
    np.testing.assert_allclose(np.asarray(device(data).var(axis=0)), want, 1e-4, 2e-45)


def test_a_mean_and_a_deviation_read_their_array_once(device, as_if_large, rng):
    x = device(rng.random((2048, 8)))
    kernels = ap.explain(x.mean(axis=0) / x.std(axis=0))
    assert kernels.count("2048 (reduced) x 8") == 1


def by_the_same_mask(x):
    mask = x > 0.3
    x[mask] = x[mask] ** 2 + 1
    return x


def by_an_equal_mask(x):
    x[x > 0.5] = 1 / x[x > 0.5]
    return x


def after_the_mask_has_changed(x):
    mask = x > 0.3
    first = x[mask]
    mask[0] = ~mask[0]
    x[0] = 2
    return first, x[mask], x[mask].max()


MASKED = {
    "dense": lambda x: x[x > 0.2] * 2,
    "sparse": lambda x: x[x > 0.99],
    "none": lambda x: x[x > 2],
    "all": lambda x: (x + 1)[x >= 0],
    "transposed": lambda x: x.T[x.T[::-1] > 0.5],
    **{f.__name__: f for f in (by_the_same_mask, by_an_equal_mask, after_the_mask_has_changed)},
}


@pytest.mark.parametrize("shape", [(3, 5), (2100, 2049)])
@pytest.mark.parametrize("name", MASKED)
def test_masks_stay_on_the_device(name, shape, device, rng):
    check(MASKED[name], device, rng.random(shape, "f"))


def test_too_few_values_for_a_mask_are_numpys_error(device):
    x = device(np.arange(6.0))
    with (
        ap.config(fallback="allow"),
        pytest.raises(ValueError, match="cannot assign 2 input values"),
    ):
        x[x > 2] = x[:2]
    assert_same(x, np.arange(6.0))


def test_an_index_is_checked_again_after_a_write(device):
    for size in (10, 10_000):
        table, index = device(np.arange(5.0))[::-1], device(np.zeros(size, int))
        assert table[index].sum() == 4 * size
        index[-1] = 5
        with ap.config(fallback="allow"), pytest.raises(IndexError):
            table[index]


def test_a_mask_that_is_a_field_of_records(device):
    records = np.zeros(6, [("flag", "?"), ("value", "f8")])
    records["flag"][:2] = True
    x = device(np.arange(6.0))
    with ap.config(fallback="allow"):
        x[device(records)["flag"]] = x[4:]
    assert_same(x, np.array([4.0, 5, 2, 3, 4, 5]))


@pytest.mark.parametrize(
    "call",
    [
        *("mgrid[0:3, :4]", "mgrid[0.0:3, 0:3]", "mgrid[-2:3, 1:2]", "mgrid[:3, 0:1:4j]"),
        *("ndarray(3, 'S')[:0]", "ndarray((2, 3), dtype='f')[:0]", "tri(5, 7, -1, int)"),
    ],
)
def test_the_drop_ins_makers(call, device):
    with ap.config(device=device([]).device, fallback="allow"):
        got = eval(f"np.{call}", {"np": drop_in})
    assert_same(got, eval(f"np.{call}"))
