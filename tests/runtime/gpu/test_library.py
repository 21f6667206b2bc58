"""Functions that run in CuPy's library, or are built from it, give NumPy's outcome."""

import ast
import warnings

import numpy as np
import pytest
from support import assert_same, check

import arrayproto as ap

# `x` is 40 x 30, `v` has 200 elements, `m` is a well-conditioned 12 x 12 matrix, `i` holds
# indices, and `odd` has NaN, infinities, both zeros and subnormals. None of these may fall back.
FOR_EVERY_DTYPE = """
x @ x.T, x.T @ x, x @ x[0], x[:, 0] @ x, x[::2, ::-1] @ x.T, x.dot(x.T), np.dot(x, 2)
x.reshape(4, 10, 30) @ x.T, x.reshape(4, 10, 30) @ x.reshape(4, 30, 10), x @ np.ones((30, 2), "f")
np.vdot(v, v), np.inner(x, x), np.tensordot(x, x, (0, 0)), np.kron(x[:3, :2], x[:2]), v @ v
np.einsum("ij,kj->ik", x, x), np.einsum("ij,ij->i", x, x), np.einsum("ij->", x)
np.sort(x), np.sort(x, 0), np.sort(x.T, None), np.argsort(x, kind="stable"), x.argsort(0, "stable")
np.unique(v), np.unique(x, True, True, True), np.unique_counts(v), np.unique_all(v)
np.cumsum(v), x.cumsum(0), np.cumsum(x.T, 1), x[:4].cumprod(0), np.add.accumulate(x), np.trace(x)
np.nonzero(x), np.flatnonzero(v), np.argwhere(x), np.where(v), np.count_nonzero(x, 0)
np.isin(x, [1, 2]), np.intersect1d(v, x), np.union1d(v, [1]), np.setdiff1d(v, v[:3])
np.concatenate([x.T, x.T]), np.concatenate((x, np.ones((1, 30)))), np.concatenate([x, x], None)
np.stack([x, x], -1), np.vstack([v, v]), np.hstack([x, x]), np.dstack([x, x]), np.append(x, [1])
np.tile(x, (2, 1)), x.repeat(3, 1), np.tril(x, -1), np.triu(x), np.diag(v), np.diag(x, 2)
np.pad(x, 2), np.pad(x, ((1, 0), (2, 3)), "reflect"), np.pad(v, 3, "wrap"), np.resize(v, (7, 9))
np.meshgrid(v, v[:5]), np.broadcast_arrays(x, x[0]), np.select([x == 1], [x], x[0, 0])
np.array_equal(x, x), np.array_equal(x, x[::-1]), np.allclose(x, x), np.isclose(x, 1)
x[i], x[:, i], x[i, i], x[i[:, None], i], x[..., i, None], x[[1, -1], 3], x[x == 1], x[x != x]
x[x[:, 0] == 1], x[1:, x[0] == 1], x.reshape(4, 10, 30)[[0, 3], :, [1, 2]], x.T[i.astype("B")]
x.reshape(4, 10, 30)[1, :, i], x.reshape(4, 10, 30)[:, 2, i], x[None, i, 2:9:3]
x.take(i), np.take(x, i, 1), x.take(3), np.compress([1, 0, 1], x, 0), np.take_along_axis(v, i, 0)
x[:1].sum(0), x[:, :1].max(1), x[:1].argmin(0), x.max(), x.argmax(1), x.prod(1)[:0], np.vecdot(i, i)
np.shares_memory(x, x[1:]), np.shares_memory(x[0], x[1]), np.may_share_memory(x, v), x.flat[3]
np.convolve(v, v[:4]), np.convolve(v[:6], v, "same"), np.convolve(v, v[:5], "valid")
np.correlate(v, v[:4], "same"), np.correlate(v[:4], v, "same"), np.correlate(v[:5], v, "full")
np.delete(x, i, 1), np.delete(x, slice(2, 9, 3), 0), np.extract(x == 1, x), np.convolve(v, v[:1])
np.delete(v, 3)
"""
FOR_REAL_NUMBERS = """
np.histogram(v), np.histogram(x, 7, (0.5, 3)), np.histogram(v, [0, 1, 2.5, 3], density=True)
np.histogram(v, 3, weights=v * 0.5), np.histogram2d(v, v[::-1], (3, 4)), np.digitize(v, [1, 2])
np.searchsorted(np.sort(v), v), np.sort(v).searchsorted(2.5, "right"), np.lexsort((v, v[::-1]))
np.median(x), np.median(x, 0), np.percentile(v, 30), np.quantile(x, [0.1, 0.5], axis=1)
np.partition(v, 7)[7], v[np.argpartition(v, -3)[-3]], np.average(x, 1, x[0] + 1), np.average(v)
np.cov(x[:2, :3], fweights=[5, 1, 1])
np.cov(x), np.corrcoef(x), np.interp(v, [0, 2, 9], [1, 5, 0]), np.polyval([1, -2, 3], v)
np.gradient(v), np.trapezoid(x), np.diff(v, prepend=v[:1]), np.ediff1d(v), np.var(x, dtype="d")
np.nanmax(x, 0), np.nanmin(v), np.nanmean(x, 1), np.nanstd(x), np.nansum(x), np.nancumsum(v)
np.bincount(v.astype("B")), np.bincount(i, v[:9], 40), np.packbits(v > 1), np.sinc(v / 3)
np.round(x.T / 7, 2), np.around(v * 7, -1), np.cross(x[:, :3], x[0, :3]), np.angle(v * 1j)
np.histogramdd(x[:, :3], (2, 3, 4)), np.histogram(v, range=(v[0, ...] * 0, 4))
np.angle(v - 2, True)
np.nanargmax(x, 1), np.nanargmin(v), np.nanmedian(x * 1.0, 0), np.nanmedian(v * 1.0), np.isposinf(v)
np.interp(v - 1, [0, 2], np.array([20, 10], "I"), left=0.5), np.linalg.matrix_rank(x)
np.percentile(v, np.array([10, 90])), np.isclose(v.astype("e") / 10, 0.1), np.isclose(2, v, 0, 1)
"""
FOR_FLOATS = """
np.linalg.inv(m), np.linalg.solve(m, m[0]), np.linalg.solve(m, m.T), np.linalg.pinv(x)
np.linalg.det(m), np.linalg.slogdet(m), np.linalg.cholesky(m @ m.conj().T), np.linalg.norm(x, 1)
np.linalg.eigvalsh(m + m.conj().T), np.linalg.eigh(m + m.conj().T).eigenvalues, np.linalg.norm(x)
np.linalg.svd(x).S, np.linalg.svdvals(x), from_svd(x), np.linalg.matrix_power(m, 3)
abs(np.linalg.qr(x).R), np.matmul(*np.linalg.qr(x)), np.linalg.lstsq(x, x[:, 0] + 1)
np.linalg.inv(np.stack([m, m.T])), np.linalg.lstsq(x.T, x.T[:, :2]), np.linalg.norm(m, "nuc")
np.fft.fft(v), np.fft.ifft(x, axis=0), np.fft.fft2(x), np.fft.ifftn(x)
np.fft.rfft(x.real), np.fft.irfft(v), np.fft.rfft2(x.real), np.fft.irfft2(x), np.fft.fftshift(x)
np.fft.fft(v, 64, norm="ortho"), x[i[:2, None], ::-1]
np.fft.irfft(v, 64), np.fft.irfft(v[:33]), np.fft.irfft(v, 63), np.fft.hfft(x, axis=0)
np.fft.irfftn(x, (16, 32), (0, 1)), np.fft.fftn(x, (8, 50), (0, 1)), np.fft.ihfft(v.real)
x.var(0), x.std(), np.vecdot(x, x), np.matmul(x, x.T, out=np.empty_like(x @ x.T))
"""
ODD_VALUES = """
np.sort(odd), np.argsort(odd, kind="stable"), np.unique(odd), np.nonzero(odd), odd[i], odd[odd > 0]
np.searchsorted(np.sort(odd), odd), np.isin(odd, odd[:5]), np.nan_to_num(odd), np.nanmax(odd)
np.concatenate([odd, [0.0]]), np.cumsum(odd[5:8]), np.array_equal(odd[5:7], odd[6:8] * 0)
np.intersect1d(odd, odd[1:8]), np.union1d(odd, v), np.lexsort((odd, odd[::-1])), np.unique_all(odd)
np.sort(np.tile(odd, (2, 1))), np.digitize(odd, [0, 1]), np.isclose(odd, odd[::-1])
np.isnan(np.sinc(odd)), np.angle(odd) > 1, np.isneginf(odd), np.nanargmax(odd), np.nanmedian(odd)
np.isclose(odd, odd, equal_nan=True), np.convolve(odd, odd[8:10])
np.histogram(odd, 4, (0, 1)), np.nanmean(odd[5:]), np.tril(odd * np.ones((3, 1), odd.dtype))
"""
# These may go to the host.
ERRORS_AND_CORNERS = """
np.linalg.inv(m * 0)
np.linalg.solve(np.ones_like(m), m)
np.linalg.inv(np.stack([m, m * 0]))
np.linalg.cholesky(-m)
np.linalg.svd(m * np.nan)
np.linalg.inv(m.astype("e"))
np.linalg.eigvals(m), np.median(odd), np.percentile(odd, 50), np.unique(x, axis=0)
x @ x
x[:, :1] @ x
np.vdot(v, x)
np.einsum("ij,ij", x, m)
np.sort(x, 2)
np.sort(x, kind="slow")
np.partition(v, 200)
np.percentile(v, 101)
np.bincount(i - 5)
np.digitize(v, [1, 3, 2])
np.histogram(odd)
np.histogram(v, [2, 1])
np.concatenate([x, m])
x.repeat(i)
x.repeat(-1)
x[i + 40]
x[:, -i - 30]
x[i, i[:2]]
x[i, i, i]
x[i * 1.0]
x[v > 1]
x.take(1200)
np.take_along_axis(v, i + 200, 0)
np.fft.fft(v, 0)
np.percentile(v, np.array([10, 200]))
np.nanargmax(v * np.nan)
np.add.at(v, i, v[None, :9])
np.pad(v[:3], (1, 4), "wrap")
np.pad(v[:3], (1, 8), "reflect")
np.fft.fft2(x, (-1, -1)), np.concatenate([v.astype("f"), 1.0], None)
np.isin(i.astype("Q") + 2**60, [2**60 + 1]), np.setdiff1d(i + 2**60, [0.5])
np.linalg.lstsq(np.stack([v / 7, v / 7 * 3], 1).astype("f"), v.astype("f"))[2]
np.average(v, weights=v * 0)
x[[]], x[True], x[[True] * 40], np.einsum("ii->i", m), np.cumsum(x[:0]), np.sort(x.astype("M8[s]"))
(x * 2**40).astype("q") @ (x.T + 2**20).astype("q"), (x * 2**50).astype("q")[None] @ x.T.astype("q")
"""
WRITES = """
x[i] = 7
x[i % 3] = x[:9]
x[:, i % 4] = np.arange(9)
x[i % 2, i % 3] += v[:9]
x[x > 1] = v[0]; x[x == 1] = x[x == 1] * 5
x[x[:, 0] > 1, 2:] = x[0, 2:]
x.reshape(4, 10, 30)[[0, 3, 0], :, [1, 2, 1]] = x[:3, :10]
x[2] = [1] * 30; x[3, 4] = 9; x[5:7] = x[None, :2]; x[0, 0] = x[1, 1, ...]
v[i[::-1]] = v[:9]; v[v < 0] = 1
x.sort(0); v.fill(3); np.fill_diagonal(x, 8); np.copyto(x[:2], v[:30])
np.add.at(v, i % 3, 2); np.add.at(x, (i % 2, i), v[:9])
np.copyto(x, 5, where=x > 2); np.putmask(v, v < 1, 9); np.putmask(x, x == 1, x * 7); v.put(i, v[:9])
np.cumsum(v, out=v); np.sum(x, 1, out=v[:40])
"""


def from_svd(x):
    u, s, vh = np.linalg.svd(x, full_matrices=False)
    return u * s @ vh


def variables(code):
    rng = np.random.default_rng(0)
    x, v, m = (rng.integers(0, 4, shape).astype(code) for shape in [(40, 30), 200, (12, 12)])
    if np.dtype(code).kind == "c":
        x, v, m = (array + 1j * rng.integers(0, 2, array.shape).astype(code) for array in (x, v, m))
    names = {"x": x, "v": v, "m": m + 30 * np.eye(12, dtype=code), "i": rng.integers(0, 30, 9)}
    if np.dtype(code).kind == "f":
        tiny = np.finfo(code).smallest_subnormal
        odd = [np.nan, -np.nan, np.inf, -np.inf, -0.0, tiny, 3 * tiny, 2 * tiny, 0, 1, np.nan]
        names["odd"] = np.array(odd * 3, code)
    return names


def cases(text, codes):
    """Return each expression of each line, with each dtype."""
    parsed = (ast.parse(line, mode="eval").body for line in text.strip().splitlines())
    parts = [part for line in parsed for part in getattr(line, "elts", [line])]
    return [(ast.unparse(part), code) for part in parts for code in codes]


def assert_alike(got, want, is_exact):
    """Check types too. A sum of products is as accurate as its largest result allows."""
    if isinstance(want, tuple | list):
        assert type(got) is type(want)
        for one_got, one_want in zip(got, want, strict=True):
            assert_alike(one_got, one_want, is_exact)
        return
    assert type(got) is (ap.GPUNdarray if isinstance(want, np.ndarray) else type(want))
    got, want = np.asarray(got), np.asarray(want)
    if is_exact or want.dtype.kind not in "fc":
        assert_same(got, want)
    else:
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        scale = np.abs(want).max(initial=1)
        np.testing.assert_allclose(got, want, 0, 64 * float(np.finfo(want.dtype).eps) * scale)


def compare(expression, code, gpu, is_exact):
    plain = variables(code)
    wrapped = {name: gpu(array) for name, array in plain.items()}
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            want = eval(expression, globals(), plain)
        except (TypeError, ValueError, IndexError, ZeroDivisionError) as error:
            with ap.config(fallback="allow"), pytest.raises(type(error)):
                eval(expression, globals(), wrapped)
        else:
            assert_alike(eval(expression, globals(), wrapped), want, is_exact)


@pytest.mark.parametrize(
    ("expression", "code"),
    cases(FOR_EVERY_DTYPE, "?bQfD") + cases(ODD_VALUES, "fd"),
)
def test_exact(expression, code, gpu):
    compare(expression, code, gpu, is_exact=True)


@pytest.mark.parametrize(
    ("expression", "code"), cases(FOR_REAL_NUMBERS, "ifd") + cases(FOR_FLOATS, "fdD")
)
def test_rounded(expression, code, gpu):
    compare(expression, code, gpu, is_exact=False)


@pytest.mark.parametrize(("expression", "code"), cases(ERRORS_AND_CORNERS, "d"))
def test_errors_and_corners(expression, code, gpu):
    with ap.config(fallback="allow"):
        compare(expression, code, gpu, is_exact=True)


@pytest.mark.parametrize("code", "qfd")
@pytest.mark.parametrize("statement", WRITES.strip().splitlines())
def test_writes(statement, code, gpu):
    def program(names):
        before = names["x"] + 1, names["v"] * 2
        exec(statement, {"np": np}, names)
        return names["x"], names["v"], *before

    wrapped = {name: gpu(array) for name, array in variables(code).items()}
    assert_same(program(wrapped), program(variables(code)))


def test_the_largest_value_at_each_index(gpu):
    def program(bins, i):
        np.maximum.at(bins, i % 7, i)
        np.minimum.at(bins[7:], i % 7, -i)
        return bins

    check(program, gpu, np.zeros(14, int), np.arange(1000))


def test_an_index_out_of_bounds_writes_nothing(gpu):
    x = gpu(np.zeros(5))
    with pytest.raises(IndexError, match="index -6 is out of bounds for axis 0 with size 5"):
        x[gpu([0, -6])] = 1
    assert not x.any()


def test_results_keep_numpys_memory_order(gpu):
    def strides(x):
        results = np.sort(x.T), x.T.cumsum(0), np.concatenate([x.T, x.T]), x[:, [1, 2, 3]]
        return [result.strides for result in results]

    assert strides(gpu(np.ones((40, 30)))) == strides(np.ones((40, 30)))
