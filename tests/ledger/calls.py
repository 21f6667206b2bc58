"""A call of each function in the ledger. `arguments` makes the arrays that they name."""

import io

import numpy as np

CALLS = """
all(x > 0, 0); allclose(x, x + 1e-12); amax(x, 1); amin(x); angle(z); any(x > 2); append(x, x, 0)
apply_along_axis(np.sum, 1, x); apply_over_axes(np.sum, x, [0]); arange(2, 900, 3, like=x)
argmax(x, 0); argmin(x); argpartition(v, 5)[5]; argsort(x, 0); argwhere(x > 1); around(x, 2)
array([v, v], like=x); array2string(big); array_equal(x, x); array_equiv(x, x[0]); array_repr(big)
array_split(x, 3); array_str(big); asanyarray(x, like=x); asarray(x, "f", like=x)
ascontiguousarray(x.T, like=x); asfortranarray(x, like=x); astype(x, "f"); atleast_1d(v)
atleast_2d(v); atleast_3d(x); average(x, 1, x[0] ** 2); bincount(i); block([[m, m], [m, m]])
broadcast_arrays(x, x[0]); broadcast_to(v, (2, 200)); busday_count(dates, dates[::-1])
busday_offset(dates, 2, "forward"); can_cast(x, "f"); choose(i % 3, [v[:60], 2, -v[:60]])
clip(x, -1, 1); column_stack([v, v]); common_type(x); compress(x[0] > 0, x, 1)
concatenate([x, x], 1); convolve(v, v[:5]); copy(x); copyto(x, x[0], where=x > 0); corrcoef(x)
correlate(v, v[:5]); count_nonzero(x > 0, 1); cov(x); cross(x[:, :3], x[:, 3:6]); cumprod(x, 1)
cumsum(x, 0); cumulative_prod(x, axis=1); cumulative_sum(v, include_initial=True)
datetime_as_string(dates); delete(x, [1, 5], 0); diag(v); diag_indices_from(m); diagflat(v[:9], 1)
diagonal(x, 1); diff(x, 2, 0); digitize(x, [-1, 0, 1]); dot(x, x.T); dsplit(cube, 2)
dstack([x, x]); ediff1d(v, to_begin=[1.0]); einsum("ij,kj->ik", x, x)
einsum_path("ij,kj->ik", x, x); empty((30, 4), like=x).shape; empty_like(x).shape
expand_dims(x, 1); extract(x > 0, x); eye(20, 30, 2, like=x); fill_diagonal(m, 7); fix(x * 3)
flatnonzero(x > 1); flip(x, 1); fliplr(x); flipud(x); frombuffer(bytes(range(80)), "B", like=x)
fromfile(path, "B", like=x); fromfunction(np.add, (9, 8), like=x); fromiter(range(90), int, like=x)
fromstring("1 2 3", sep=" ", like=x); full((9, 20), 2.5, like=x); full_like(x, 3)
genfromtxt(["1 2", "3 4"], like=x); geomspace(abs(v), 9, 5); gradient(x, 0.5); histogram(x, 7)
histogram2d(v, v[::-1], 4); histogram_bin_edges(x, 5); histogramdd(x[:, :3], 2); hsplit(x, 3)
hstack([x, x]); i0(x * 5); identity(15, like=x); imag(z); inner(x, x); insert(x, 3, x[0], 0)
interp(x, [-1, 0, 2], [3, 1, 2]); intersect1d(i, i + 7); is_busday(dates); isclose(x, x[::-1], 1)
iscomplex(z); iscomplexobj(z); isin(i, i[:4]); isneginf(odd); isposinf(odd); isreal(z)
isrealobj(x); ix_(i, i[:5]); kron(m, m[:2]); lexsort((v[:60], i)); linspace(v, v + 1, 4)
loadtxt(["1 2", "3 4"], like=x); logspace(v, 2, 3); matrix_transpose(x); max(x, 0)
may_share_memory(x, x[1:]); mean(x, 1); median(x, 0); meshgrid(v, v[:7]); min(x)
min_scalar_type(x); moveaxis(cube, 0, 2); nan_to_num(odd); nanargmax(gaps, 0); nanargmin(gaps)
nancumprod(gaps, 1); nancumsum(gaps, 0); nanmax(gaps, 1); nanmean(gaps, 0); nanmedian(gaps, 1)
nanmin(gaps); nanpercentile(gaps, 30, 0); nanprod(gaps, 1); nanquantile(gaps, 0.3)
nanstd(gaps, 1); nansum(gaps, 0); nanvar(gaps, ddof=1); ndim(x); nonzero(x > 1)
ones((9, 20), int, like=x); ones_like(x); outer(v, v[:9]); packbits(x > 0); pad(x, ((1, 2), (3, 0)))
partition(v, 5)[5]; percentile(x, [10, 75], 0); piecewise(v, [v < 0], [np.negative, 2])
place(x, x > 0, v[:7]); poly(m[:4, :4]); polyadd(v, v[:9]); polyder(v, 2); polydiv(v[:6], v[:3])
polyfit(v, v**3, 2); polyint(v); polymul(v, v[:4]); polysub(v[:9], v); polyval([2, -1, 3], x)
prod(x, 1); ptp(x, 0); put(x, np.arange(60) * 7, v[:60])
put_along_axis(x, i[:40, None], 5, 1); putmask(x, x > 0, x * 2); quantile(v, 0.3); ravel(x.T)
ravel_multi_index((i, i[::-1]), (30, 40)); real(z); real_if_close(z * 0 + 1); repeat(x, 3, 1)
require(x.T, "f", "C", like=x); reshape(x, (30, 40)); resize(v, (9, 50)); result_type(x, i)
roll(x, 3, 1); rollaxis(cube, 2); roots(v[:4]).prod(); rot90(x); round(x, 1); save(stream, x)
savetxt(stream, x); savez(stream, x); savez_compressed(stream, x); searchsorted(np.sort(v), x)
select([x < -1, x > 1], [x, -x], 9); setdiff1d(i, i[:5]); setxor1d(i, i + 7); shape(x)
shares_memory(x[0], x[1]); sinc(x); size(x); sort(x, 0); sort_complex(v); split(x, 2)
squeeze(x[None]); stack([x, x], 1); std(x, 0); sum(x); swapaxes(cube, 0, 1); take(x, i, 1)
take_along_axis(x, i[:40, None], 1); tensordot(x, x, (0, 0)); tile(x, (2, 3)); trace(x)
transpose(cube); trapezoid(x, dx=0.5); tri(20, 30, -1, like=x); tril(x, 2); tril_indices_from(m)
trim_zeros(v * (np.arange(200) > 9)); triu(x); triu_indices_from(m, 1); union1d(i, i + 7)
unique(i, return_inverse=True, return_counts=True); unique_all(i); unique_counts(i)
unique_inverse(i); unique_values(i).sum(); unpackbits(i.astype("B")); unravel_index(i, (5, 6))
unstack(cube); unwrap(x * 5); vander(v, 4); var(x, 1); vdot(z, z); vsplit(x, 2); vstack([x, x[0]])
where(x > 0, x, 2); zeros((9, 20), like=x); zeros_like(x)
fft.fft(x); fft.fft2(x); fft.fftn(cube); fft.fftshift(x); fft.hfft(z); fft.ifft(z, axis=0)
fft.ifft2(z); fft.ifftn(z); fft.ifftshift(x); fft.ihfft(x); fft.irfft(z); fft.irfft2(z)
fft.irfftn(z); fft.rfft(x); fft.rfft2(x); fft.rfftn(cube)
linalg.cholesky(m); linalg.cond(tall); linalg.cross(x[:, :3], x[:, 3:6]); linalg.det(m)
linalg.diagonal(x); linalg.eig(m).eigenvalues; linalg.eigh(m).eigenvalues; linalg.eigvals(m)
linalg.eigvalsh(m); linalg.inv(m); linalg.lstsq(tall, v[:120]); linalg.matmul(x, x.T)
linalg.matrix_norm(x); linalg.matrix_power(m, 3); linalg.matrix_rank(tall)
linalg.matrix_transpose(x); linalg.multi_dot([x, x.T, x]); linalg.norm(x, 1, 0); linalg.outer(v, v)
linalg.pinv(tall); linalg.qr(tall, "r") ** 2; linalg.slogdet(m); linalg.solve(m, m[0])
linalg.svd(tall, False).S; linalg.svdvals(tall); linalg.tensordot(x, x.T, axes=1)
linalg.tensorinv(m.reshape(12, 3, 4), 1); linalg.tensorsolve(m.reshape(12, 3, 4), m[0])
linalg.trace(cube); linalg.vecdot(x, x); linalg.vector_norm(x, axis=1, ord=3)
lib.scimath.arccos(x); lib.scimath.arcsin(x); lib.scimath.arctanh(x); lib.scimath.log(x)
lib.scimath.log10(x); lib.scimath.log2(x); lib.scimath.logn(3, x); lib.scimath.power(x, 2)
lib.scimath.sqrt(x); lib.stride_tricks.sliding_window_view(v, 5)
lib.recfunctions.append_fields(records, "c", v[:9], usemask=False)
lib.recfunctions.apply_along_fields(np.mean, records); lib.recfunctions.drop_fields(records, "a")
lib.recfunctions.assign_fields_by_name(records, records[::-1].copy())
lib.recfunctions.find_duplicates(records)
lib.recfunctions.rec_join("a", records, records)
lib.recfunctions.join_by("a", records, records, usemask=False)
lib.recfunctions.merge_arrays([records, v[:9]])
lib.recfunctions.rec_append_fields(records, "c", v[:9])
lib.recfunctions.rec_drop_fields(records, "a"); lib.recfunctions.repack_fields(records)
lib.recfunctions.recursive_fill_fields(records[:3].copy()[::-1], records)
lib.recfunctions.rename_fields(records, {"a": "c"})
lib.recfunctions.stack_arrays([records, records], usemask=False)
lib.recfunctions.require_fields(records, [("b", "f")])
lib.recfunctions.structured_to_unstructured(records)
lib.recfunctions.unstructured_to_structured(x[:, :2], names=["p", "q"])
isnat(dates); matmul(x, x.T); matvec(x, x[0]); vecdot(z, z); vecmat(z[:, 0], z)
"""

BY_NAME = {
    call.strip().partition("(")[0]: f"np.{call.strip()}"
    for line in CALLS.strip().splitlines()
    for call in line.split(";")
}


def call_of(name, function):
    """Return the text of a call. An elementwise ufunc takes floats if it can, or else integers."""
    if name in BY_NAME or not isinstance(function, np.ufunc):
        return BY_NAME[name]
    takes_floats = any(types.startswith("d" * function.nin) for types in function.types)
    first = "x" if takes_floats or function is np.ldexp else "i"
    second = ["x[0]" if takes_floats else "i[:30] % 5" if first == "x" else "i % 5"]
    return f"np.{name}({', '.join([first, *second][: function.nin])})"


def arguments():
    rng = np.random.default_rng(0)
    x, m = rng.standard_normal((40, 30)), rng.standard_normal((12, 12))
    return {
        "x": x,
        "z": x + 1j * x[::-1],
        "v": rng.standard_normal(200),
        "i": rng.integers(0, 30, 60),
        "m": m @ m.T + 12 * np.eye(12),
        "tall": x.reshape(120, 10).copy(),
        "cube": x.reshape(6, 10, 20).copy(),
        "big": rng.standard_normal((300, 100)),
        "gaps": np.where(x > 1, np.nan, x),
        "odd": np.select([x > 1.5, x > 1, x < -1], [np.nan, np.inf, -np.inf], x),
        "dates": np.arange("2026-01-01", "2026-02-01", dtype="datetime64[D]"),
        "records": np.array([(k, k / 2) for k in range(9)], [("a", int), ("b", float)]),
    }


def outcome(call, wrap):
    """Return a call's result, and its arguments afterwards."""
    arrays = {name: wrap(x) for name, x in arguments().items() if name in call or name == "x"}
    stream = io.BytesIO()
    result = eval(call, {"np": np, "stream": stream, "path": __file__, **arrays})
    return result, arrays, len(stream.getvalue())
