"""Functions that are written with other NumPy functions, in their less usual forms too."""

import warnings

import numpy as np
import pytest
from support import N, assert_same, check, kernel_count

import arrayproto as ap

# `x` is 12 x 10, `v` has 30 elements, and `gaps` is `x` with NaN in it if its dtype has that.
EXPRESSIONS = """
np.nansum(gaps, 0), np.nanprod(gaps[:3], 0), np.nanmax(gaps, 1, keepdims=True), np.nanmin(gaps)
np.nanmean(gaps, (0, 1)), np.nanvar(gaps, 0, ddof=1), np.nanstd(gaps.T, 1), np.nanargmax(gaps, 0)
np.diff(x, 2, 0), np.diff(v, prepend=1, append=v[:2]), np.diff(x, 0), np.ediff1d(x, 1, [2, 3])
np.gradient(x), np.gradient(v, np.arange(30.0) ** 2, edge_order=2), np.gradient(x, 2, axis=1)
np.pad(x, 2), np.pad(x, ((0, 1), (3, 2)), constant_values=((1, 2), (3, 4))), np.pad(x.T, 1, "edge")
np.pad(v, 70, "reflect"), np.pad(x, 3, "symmetric", reflect_type="odd"), np.pad(v, (41, 2), "wrap")
np.pad(x, 2, "mean"), np.pad(v, 4, "linear_ramp", end_values=9), np.pad(x, 1, "maximum")
np.concatenate([x.T, x.T]), np.concatenate([x, np.ones((1, 10))]), np.concatenate([x, v], None)
np.concatenate([x[:, :0], x], -1), np.concatenate([x, x], dtype="D"), np.concatenate([v] * 20)
np.stack([x, x * 2], -1), np.vstack([x, x[0]]), np.hstack([v, 1, v]), np.column_stack([v[:12], x])
np.block([[x, x], [x[:1], x[:1]]]), np.append(v, [[1, 2]]), np.dstack([v, v]), np.atleast_2d(v, 2)
np.average(x, 0, v[:12] + 1), np.average(x, weights=x + 1, returned=True), np.average(v)
np.linalg.norm(x), np.linalg.norm(x, 1), np.linalg.norm(x, np.inf, 1), np.linalg.norm(v, 3)
np.linalg.norm(x, axis=(1, 0), keepdims=True), np.linalg.vector_norm(x, ord=0), np.trapezoid(x)
np.isclose(x, 2), np.isclose(gaps, gaps, equal_nan=True), np.allclose(2, x, 0, 9)
np.select([x == 1, x > 2], [x, 7.5], -1), np.select([v > 1], [v]), np.choose(v > 1, [v, 2])
np.polyval([1, -2, 3], x), np.polyval(v[:3], 2), np.tril(x, -2), np.triu(x.T, 1), np.tril(v)
np.nan_to_num(gaps, nan=5), np.sinc(x / 7), np.cross(x[:, :3], v[:3]), np.array_equal(x, x.T.T)
np.einsum("ij,kj", x, x), np.einsum("...j,...j->...", x, x), np.einsum("ii", x[:10])
np.einsum("ij,j->ji", x, x[0]), np.einsum(x, [0, 1], v, [2], [2, 0]), np.einsum("ij->", x)
np.einsum("ij,jk,k->i", x, x.T, v[:12], optimize=True), np.einsum("iij->j", x.reshape(2, 2, 30))
np.einsum("bij,bkj->bik", x.reshape(1, 12, 10), np.stack([x, x])), np.einsum("i,i", v, v[:1])
np.lib.stride_tricks.sliding_window_view(x, (3, 2)).max((2, 3)), np.broadcast_arrays(x, x[0], 1)
np.zeros((9, 4), "f", "F", like=x), np.full((3, 30), v, like=x), np.tri(5, 9, 2, int, like=x)
np.arange(7, -90, -3, like=x), np.arange(0.1, 9, 0.3, like=x), np.arange(50, dtype="f", like=x)
np.array([[v, v], [v, v * 2]], like=x), np.array(x.T, "f", ndmin=3, like=x), np.eye(9, k=-1, like=x)
np.convolve(v, [1, np.nan]), np.concatenate([x, x], np.array(-1)), np.vstack(x), v.repeat(2.0)
np.array([x.astype(int) + 2**60 + 1, x], int, like=x), np.signbit((-0.0 * x[:1]).sum(0))
x[:1].sum(0), x[:, :1].var(1), x[:1].argmax(0), x[np.array(2)], x[:, np.array(2)]
x.repeat(v[:12] > 1, 0), np.repeat(x, 2), np.tile(v, (2, 2)), np.kron(x, v[:2]), np.vander(v, 3)
"""
WRONG = """
np.pad(x, -1); np.concatenate([x, v]); np.stack([x, x.T]); np.average(x, weights=v)
np.average(x, weights=x * 0); np.einsum("ij,ij", x, x.T); np.einsum("ij->k", x); np.select([x], [x])
np.gradient(x[:1]); np.linalg.norm(x, "what"); np.diff(x, -1); np.zeros((-1, 4), like=x)
np.arange(0, 5, 0, like=x); np.array(x, "f2,f2,q", copy=False, like=x); np.choose(v > 1, [v])
"""
WRITES = """
x[x > 1] = v[0, ...]; x[x[:, 0] > 1] = x[0] + 1; x[x[:, 1] > 1] = 0
x[x > 1] += 2; m = x < 3; x[m] = x[m] * gaps[m] - 1
m = x > 0; old = x[m]; x[m] = np.where(old > 1, old, -old); v[:5] = old[:5]
m = x > 0; old = x[m]; x += 1; x[m] = old
m = x > 0; old = x[m] * 2; m[...] = m[::-1]; x[m] = old
x[x > 0] = x[::-1][x > 0]; x[x > 0] = x[x > 0][::-1]; x[x > 0] -= x[x > 0].min()
m = x > 0; x[m], gaps[m] = gaps[m], x[m]; x += gaps * 3
m = x > 0; old = x[m]; x += 1; gaps[m] = old; x[...] = gaps
np.copyto(x, x[0], where=x > 1); np.putmask(v, v > 1, v * 3); np.clip(x, 1, 2, out=x)
x.flat[::11] += 1; x.flat[np.array([3, 4])] = v[:2]; x.flat[:7] = v[:2]
"""


def inputs(code):
    rng = np.random.default_rng(0)
    x, v = (rng.integers(0, 4, shape).astype(code) for shape in [(12, 10), 30])
    return x, v, np.where(rng.random(x.shape) < 0.2, np.nan, x).astype(code) if code in "fd" else x


def expression(text):
    return lambda x, v, gaps: eval(f"({text},)", {"np": np, "x": x, "v": v, "gaps": gaps})


def layouts(results):
    if isinstance(results, tuple | list):
        return list(map(layouts, results))
    return (
        [s for s, n in zip(results.strides, results.shape, strict=True) if n > 1]
        if np.ndim(results)
        else []
    )


@pytest.mark.parametrize("code", "ifd")
@pytest.mark.parametrize("line", EXPRESSIONS.strip().splitlines())
def test_values_and_layouts(line, code, wrap):
    program, plain = expression(line), inputs(code)
    got, want = program(*map(wrap, plain)), program(*plain)
    assert_same(got, want, ulps=32)
    assert layouts(got) == layouts(want)


@pytest.mark.parametrize("call", WRONG.strip().replace("\n", ";").split(";"))
def test_errors(call, wrap):
    with pytest.raises((ValueError, TypeError, ZeroDivisionError)) as numpys:
        expression(call)(*inputs("d"))
    with pytest.raises(numpys.type):
        expression(call)(*map(wrap, inputs("d")))


@pytest.mark.parametrize("code", "id")
@pytest.mark.parametrize("line", WRITES.strip().splitlines())
def test_writes(line, code, wrap):
    def program(x, v, gaps):
        exec(line, {"np": np, "x": x, "v": v, "gaps": gaps})
        return x, v

    check(program, wrap, *inputs(code))


@pytest.mark.parametrize("function", [np.nanmean, np.nanmax, np.nanvar])
def test_a_row_of_nan_warns_as_in_numpy(function, wrap):
    gaps = inputs("d")[2]
    gaps[3] = np.nan
    with pytest.warns(RuntimeWarning) as numpys:
        want = function(gaps, 1)
    with pytest.warns(RuntimeWarning) as ours:
        assert_same(function(wrap(gaps), 1), want, ulps=8)
    assert [str(w.message) for w in ours] == [str(w.message) for w in numpys]


# With the work around it, each is this many kernels, and no array is stored but those named.
FUSING = {
    "np.diff(x * 2, 2)": 1,
    "np.isclose(x * 2, 1) | (x < 0)": 1,
    "np.select([x < 0.2, x > 0.8], [x * 2, np.exp(x)], 3) + 1": 1,
    "np.polyval([1, 2, 3], x * 2) + 1": 1,
    "np.tril(x * 2) + np.triu(x, 1)": 1,
    "np.nansum(x * 2, 1) + np.nansum(x, 1)": 1,
    "np.nan_to_num(x / 3) * np.sinc(x)": 1,
    "np.average(x * 2, 1) + np.linalg.norm(x, 1, 1)": 1,
    "np.einsum('ij,ij->i', x, x + 1)": 1,
    "np.lib.stride_tricks.sliding_window_view(x * 2, 3, 1).sum(2)": 1,
    "np.eye(600, 500, like=x) + np.zeros(x.shape, like=x) + x": 1,
}


@pytest.mark.parametrize("text", FUSING)
def test_fusion(text, rng):
    plain = rng.random((600, N // 600))
    result = eval(text, {"np": np, "x": ap.wrap(plain, "cpu")})
    assert kernel_count(result) == FUSING[text]
    assert_same(result, eval(text, {"np": np, "x": plain}), ulps=16)


def test_an_update_under_a_mask_is_one_kernel_and_gathers_nothing(rng):
    plain = rng.standard_normal(N)
    x, y = ap.wrap(plain, "cpu"), ap.wrap(plain + 1, "cpu")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        m = x > 0
        x[m] = np.sqrt(x[m]) * y[m]
        assert "sqrt, multiply" in ap.explain(x)
        assert f"kernel 1 on cpu: {N}," in ap.explain(x)
        assert_same(x, np.where(plain > 0, np.sqrt(abs(plain)) * (plain + 1), plain))
    assert not caught


def test_einsum_takes_the_cheap_order(wrap):
    x = wrap(np.ones((200_000, 3)))
    assert np.einsum("ij,kj,k->i", x, x, x[:, 0], optimize=True)[0] == 600_000


def test_an_error_in_a_users_function_is_not_tried_again(wrap):
    calls = []

    def failing(*args):
        calls.append(args)
        raise ValueError("mine")

    with pytest.raises(ValueError, match="mine"):
        np.pad(wrap(np.ones(N)), 1, failing)
    assert len(calls) == 1
