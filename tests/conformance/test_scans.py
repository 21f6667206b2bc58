"""Scans have NumPy's bits along any axis, and fuse with the work around them."""

import numpy as np
import pytest
from conformance.test_gathers import moving_strides
from support import N, assert_same, check, computes_on_host, kernel_count

import arrayproto as ap
from arrayproto.jit.ir.ops import CODES, IDENTITIES

# Each has enough lines for a GPU's kernel, and the first two have rows of several tiles.
LAYOUTS = [((1030, 603), 1), ((37, 2100), 0), ((1100, 3), -1), ((2, 5, 531), 1), ((2, 1025), 0)]


def numbers(shape, dtype="d"):
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("shape", "axis"), [*LAYOUTS, ((5001,), 0), ((3, 999), None)])
def test_sums_have_numpys_bits(wrap, shape, axis, order):
    data = numbers(shape, "f").copy(order)
    has_kernel = isinstance(wrap([0]), ap.GPUNdarray) and (shape, axis) in LAYOUTS
    if not computes_on_host(wrap) and not has_kernel:
        data = data.round()  # CuPy and Dask add in an order of their own.
    want, got = np.cumsum(data, axis), np.cumsum(wrap(data), axis)
    assert_same(got, want)
    assert moving_strides(got) == moving_strides(want) or not computes_on_host(wrap)


@pytest.mark.parametrize("dtype", CODES)
@pytest.mark.parametrize("ufunc", IDENTITIES, ids=lambda ufunc: ufunc.__name__)
def test_each_ufunc_and_dtype(on_cpu, ufunc, dtype):
    data = (numbers((40, 70)) + 1).clip(0).astype(dtype)
    if data.dtype.kind in "fc":
        data[3, 9], data[20, 40] = np.nan, np.inf
    with np.errstate(all="ignore"):
        check(lambda x: (ufunc.accumulate(x), ufunc.accumulate(x, 1)), on_cpu, data)


PROGRAMS = [
    "np.cumsum(x * 2 + 1, A) * x", "np.cumsum(np.cumsum(x, A), A)", "np.cumsum(x, 0).cumsum(1)",
    "(np.maximum.accumulate(c := x.cumsum(A), A) - c).max(A)", "x.cumsum(A).sum()",
    "(c := x.cumsum(A)) - c.max(A, keepdims=True)", "(x - x.max(A, keepdims=True)).cumsum(A)",
    "x.cumsum(A)[1:] - x.cumsum(A)[:-1]", "x.cumsum(A)[::-1, ::-1] + 1", "x.cumsum(A).T * 2",
    "np.roll(x.cumsum(A), 1, A)", "np.roll(x, 2, A).cumsum(A)", "np.ones_like(x).cumsum(A)",
    "np.broadcast_to(x[:1, :1], x.shape).cumsum(A)", "(x > 0).cumsum(A)", "x.cumsum(A).min(1 - A)",
    "x.cumsum(A)[:, None] + x[:2]", "(x.cumsum(0), x.cumsum(1), x.max(A))", "x.cumsum(A, 'i')",
    "x.__setitem__(..., x.cumsum(A))", "x.__setitem__(slice(1, None), x[:-1].cumsum(A))",
    "x.__iadd__(x[::-1].cumsum(A))", "x.cumsum(2)", "x.cumsum(A, out=x)", "x[:, :1].cumsum(1)",
]  # fmt: skip


@pytest.mark.parametrize(("shape", "axis"), [((1030, 43), 1), ((35, 1030), 0), ((1030, 5), 1)])
@pytest.mark.parametrize("expression", PROGRAMS)
def test_with_other_work(wrap, expression, shape, axis):
    def program(x):
        return eval(expression, {"np": np, "x": x, "A": axis}), x

    check(lambda x: [y for y in program(x) if y is not None], wrap, numbers(shape, "f").round())


def test_a_sum_keeps_a_first_negative_zero(on_cpu):
    assert np.signbit(np.cumsum(on_cpu(np.full((9, 70), -0.0)), 1)).all()


def test_an_overflow_is_reported(on_cpu):
    with pytest.warns(RuntimeWarning, match="overflow encountered in accumulate"):
        assert np.cumsum(on_cpu(np.full((1000, 300), 1e306)), 1)[-1, -1] == np.inf


@pytest.mark.parametrize("axis", [0, 1])
def test_scans_share_a_kernel_with_their_input_and_their_use(hidden_gpu, axis):
    x = ap.wrap(numbers((600, 500)))
    level = np.exp(np.cumsum(x / 99, axis))
    assert kernel_count(level / np.maximum.accumulate(level, axis)) == 1
    assert kernel_count(np.cumsum(ap.wrap(numbers(N)) * 2 + 1)) == 1
