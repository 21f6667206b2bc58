"""Differentiable calls. `x` is 4 x 3, `y` has 3 elements, and `m` is a sound 4 x 4 matrix."""

import numpy as np
from scipy import special

CALLS = """
maximum.accumulate(x); minimum.accumulate(x, 1); linalg.norm(x, 2, 1, True)
positive(x); negative(x); add(x, y); subtract(y, x); multiply(x, y); divide(x, y); reciprocal(x)
square(x); sqrt(x); cbrt(x - 2); power(x, y); power(x, 3); power(2, x); power(x, 0)
float_power(y, x); hypot(x, y); exp(x); exp2(x); expm1(x); log(x); log2(x); log10(x); log1p(x)
logaddexp(x, y); logaddexp2(y, x); sin(x); cos(x); tan(x); arcsin(x); arccos(x); arctan(x)
arctan2(x, -y); sinh(x); cosh(x); tanh(x); arcsinh(x); arccosh(x + 1); arctanh(x); deg2rad(x)
radians(x); rad2deg(x); degrees(x); fabs(x - 0.5); absolute(x - 0.5); copysign(x, y - 0.5)
nextafter(x, y); ldexp(x, [1, -2, 3]); heaviside([0, 1, 0], x); remainder(-9 * x, y)
fmod(-9 * x, y); divmod(5 * x, y); modf(9 * x); frexp(9 * x)[0]; maximum(x, y); minimum(y, x)
fmax(x, y + [0, np.nan, 0]); fmin(x, y); conjugate(x); sign(x) * x; floor(3 * x) * x
ceil(3 * x) * x; trunc(3 * x) * x; rint(3 * x) * x; floor_divide(x, y) * x; spacing(x) + x
where(x > 0.5, x, y * y); clip(x, y / 2, y); clip(x, None, 0.5); add(x, y, dtype=complex); exp(z)
log(z); power(z, y); multiply(z, z[0]); divide(y, z); sqrt(z); tanh(z); absolute(z); conjugate(z)
sign(z); real(z * z); imag(z * z); angle(z); real_if_close(z); var(z, 0); sum(x); sum(x, 0)
sum(x, (0, 1), keepdims=True); mean(x, -1); prod(x, 0); prod(x - x[1, 1], 0)
sum(x, 0, where=x > 0.3, initial=2); mean(x, 0, where=x > 0.3); max(x, 1, initial=0.7); max(x, 1)
amax(x); min(x, 0, keepdims=True); amin(x); ptp(x, 1); var(x, 0, ddof=1); std(x); add.reduce(x)
multiply.reduce(x, 1); maximum.reduce(x); minimum.reduce(x); fmax.reduce(x); fmin.reduce(x)
logaddexp.reduce(x); add.accumulate(x); multiply.accumulate(x, 1); cumsum(x); cumsum(x, 0)
cumprod(x); cumprod(x - x[1, 1], 0); cumulative_sum(x, axis=1)
cumulative_prod(y, include_initial=True); average(x, 1, y); median(x, 0); percentile(x, [20, 70])
quantile(x, 0.4, 0); cov(x); corrcoef(x); nansum(gaps); nanprod(gaps, 0); nanmean(gaps, 1)
nanvar(gaps, 0); nanstd(gaps); nanmax(gaps, 1); nanmin(gaps); nancumsum(gaps); nancumprod(gaps, 1)
nan_to_num(gaps); transpose(x); swapaxes(cube, 0, 2); moveaxis(cube, 0, 2); rollaxis(cube, 2)
reshape(x, (2, 6)); reshape(x.T, -1); reshape(x, (6, 2), order="F"); ravel(x.T); ravel(x.T, "K")
squeeze(x[None]); expand_dims(x, 1); broadcast_to(y, (2, 4, 3)); broadcast_arrays(x, y[:1]); flip(x)
fliplr(x); flipud(x); rot90(x); matrix_transpose(cube); unstack(x); atleast_1d(y[0]); atleast_2d(y)
atleast_3d(x); split(x, 2); array_split(x, 3); hsplit(x, 3); vsplit(x, 2); dsplit(cube, 3)
trim_zeros(y); diagonal(m, 1); diagonal(cube, 0, 2, 0); diag(y, 1); diag(x); diagflat(y); tril(x)
triu(m, 1); trace(m); copy(x); astype(x, complex); roll(x, (1, -1), (0, 1))
lib.stride_tricks.sliding_window_view(x, (2, 2)); concatenate([x, y[None], np.ones((1, 3))])
concatenate([x, y], None); stack([y, y * y], 1); vstack([x, y]); hstack([y, 2.0, y]); dstack([x, x])
column_stack([x, x[:, 0]]); block([[x, x], [y, y]]); append(x, y); insert(y, 1, x[0, 0])
tile(y, (2, 2)); pad(x, 1); pad(y, 4, "reflect"); pad(x, (1, 2), "edge"); pad(y, 2, "wrap")
meshgrid(y, y[:2]); array([[y[0], 1], [2, y[1]]], like=y); asarray(x, like=x); asanyarray(x, like=x)
ascontiguousarray(x.T, like=x); asfortranarray(x, like=x); full((2, 3), y, like=y)
full_like(x, y[0]); take(x, [0, 2, 2], 1); repeat(x, 2, 0); delete(x, 1, 0); resize(y, (2, 4))
compress([1, 0, 1], x, 1); extract(x > 0.5, x); take_along_axis(x, np.array([[0, 0, 3]]), 0)
choose([0, 1, 0], [x, y]); select([x < 0.4, x > 0.6], [x * x, y], 2); sort(x, 0); sort(x, None)
partition(x.ravel(), 5)[5]; piecewise(y, [y > 0.5], [np.sin, np.exp]); bincount([0, 2, 0], y)
diff(x, 2, 0); ediff1d(x); gradient(x); trapezoid(x, y); unwrap(9 * x); interp(x, np.sort(y), y * y)
apply_over_axes(np.sum, x, [0]); sinc(x); i0(x); linspace(y, 2, 4); logspace(y[0], 1, 3)
geomspace(y, 2, 3); vander(y); polyval(y, x); polyadd(y, y[:2]); polysub(y, y[:2]); polyder(y)
polyint(y); polyfit(m[0], m[1], 1); matmul(m, x); matmul(x, y); matmul(y, x.T); matmul(y, y)
matmul(cube, x.T); matmul(x[:2, :2], cube); matmul(z, z.T); dot(x, y); dot(x[:2, :2], cube)
dot(y[0], x); inner(x, x); vdot(z, z * z); vecdot(x, y); matvec(x, y); vecmat(y, x.T); outer(x, y)
multiply.outer(y, y); tensordot(x, x, (0, 0)); kron(x, y); cross(x, y); einsum("ij,kj->ik", x, x)
einsum("ii->i", m); einsum("...j,j,ij", cube, y, x); einsum("ij,jk", big, big.T)
einsum("i,i", y, y); convolve(x.ravel(), y); correlate(y, x.ravel(), "same"); fft.fft(x)
fft.fft(z, 5, 0, "ortho"); fft.ifft(z, 2); fft.rfft(x); fft.rfft(x, 6, 0, "forward"); fft.irfft(z)
fft.irfft(z, 7); fft.irfft(z, 3, 0); fft.hfft(z); fft.ihfft(x); fft.fft2(z); fft.ifft2(z)
fft.rfft2(x); fft.irfft2(z); fft.fftn(cube); fft.ifftn(z); fft.rfftn(cube); fft.irfftn(z)
fft.fftshift(x); fft.ifftshift(x); linalg.solve(m, x); linalg.solve(np.stack([m, m.T]), x[:, 0])
linalg.solve(m + 1j * m.T, z); linalg.inv(m); linalg.det(np.stack([m, m * m]))
linalg.det(m + 1j * m.T); linalg.slogdet(-m[1:, 1:]); linalg.cholesky(m)
linalg.cholesky(np.stack([m, m.T]), upper=True); linalg.qr(x); linalg.qr(x.T); linalg.qr(m, "r")
linalg.eigvalsh(m, "U"); linalg.eigh(m)[1] ** 2; linalg.svdvals(x); linalg.svd(x, False).U ** 2
linalg.svd(x.T, False).Vh ** 2; linalg.svd(m).S; linalg.pinv(x); linalg.svd(x).Vh ** 2
linalg.lstsq(x, m[0])[:2]; linalg.norm(x); linalg.norm(x, 1, 0); linalg.norm(m, 2)
linalg.norm(x, "nuc"); linalg.vector_norm(x, ord=3); linalg.matrix_norm(x); linalg.cond(m)
linalg.matrix_power(m, -2); linalg.multi_dot([m, x, y]); linalg.matmul(m, x)
linalg.tensordot(m, x, axes=1); linalg.tensorinv(m.reshape(4, 2, 2), 1); linalg.outer(y, y)
linalg.tensorsolve(m.reshape(4, 2, 2), x[:, 0]); linalg.cross(x, y); linalg.trace(m)
linalg.diagonal(m); linalg.matrix_transpose(x); linalg.vecdot(x, y)
linalg.norm(z, 3, 0); linalg.norm(x, -1.5, 1); linalg.norm(cube, "fro", (0, 2)); sinc(x / 9)
fmax.accumulate(gaps[1:]); fmin.accumulate(gaps.ravel())
logaddexp.accumulate(x); logaddexp2.accumulate(x, 1); hypot.accumulate(x); subtract.accumulate(x)
add.reduceat(x, [0, 3, 1]); maximum.reduceat(x, [0, 2], 1); nanmedian(gaps, 0)
nanquantile(gaps, [0.3, 1], 1, keepdims=True); nanpercentile(gaps, 40, method="hazen")
interp(3 * x, y, y * y, period=0.9); histogram([3, 0, 9, 1], 2, (0, 3), weights=x[:, 0])
histogram2d([0, 1, 1], [2, 0, 5], 2, density=True, weights=y)[0]
histogramdd(np.eye(4, 3), (2, 1, 2), weights=m[0])[0]
"""

SPECIAL = """
erf(x); erfc(x); erfcx(x); erfinv(x); erfcinv(x); dawsn(x); ndtr(x); ndtri(x); log_ndtr(x); expit(x)
log_expit(x); logit(x); gamma(x); rgamma(x); gammaln(x); psi(x); _ufuncs._zeta(3.0, x)
gammainc(2, x); betaln(x, y); beta(x, y); xlogy(x, y); xlog1py(x, y); entr(x); rel_entr(x, y)
expm1(x); log1p(x); exp2(x); exp10(x); cbrt(x); j0(x); j1(x); jv(2, x); i0(x); i1(x); iv(1.5, x)
"""

# Each leaves its result in `x`.
WRITES = """
x[1] = y * y; x[1:] += x[:-1] ** 2; x.T[0] *= x[:, 1]; x[..., 0] = 2; x[0, 1] = x[2, 2] * y[0]
v = x[1:]; w = v[:, ::2]; w *= w; x[0] = v[0] * y; x = x * x.sum()
x[x > 0.5] *= y[0]; x[x < 0.4] = 0; x[[0, 0, 2]] = np.sin(x[1:]); x[[1, 1], [0, 0]] += y[:2]
np.add.at(x, [0, 0, 3], y * y); np.subtract.at(x, ([1, 1], [2, 2]), y[:2] * x[0, 0])
np.multiply.at(x, [0, 0, 3, 0], y); np.maximum.at(x, ([1, 1, 2], 0), y)
np.exp(x, out=x); np.multiply(x, y, out=x, where=x > 1.6); np.matmul(m, x.copy(), out=x)
x.reshape(-1)[::5] = y; x.ravel()[1] **= 2; x.sort(0); x /= y; x[:] = x[::-1] * x
np.copyto(x, y * y, where=x > 0.5); np.put(x, [0, -1, 0], y); np.putmask(x, x > 0.7, x * x)
np.place(x, x > 0.5, y); np.fill_diagonal(x, y * y)
np.put_along_axis(x, np.array([[0, 1, 1]]), y, 0)
x.flat[::4] = y; x.fill(x.prod()); x[0] = [y[0], 1.0, y[1] * y[2]]
u = np.zeros((4, 3), like=x); u[1:-1] = x[2:] * y; u[:, 0] += x[:, 1]; x = u * u
s = x[0, 0]; t = s; s += y[0]; x = x * s * t
w = z.copy(); w.real[...] *= y; w[0] = x[1]; w.imag[1] = y * y; x = w * w
"""


def each(lines, prefix):
    return [prefix + text.strip() for text in lines.strip().replace("\n", ";").split(";")]


EXPRESSIONS = each(CALLS, "np.") + each(SPECIAL, "special.")


def point():
    """Return `x`, `y` and `m`, which are away from every kink."""
    rng = np.random.default_rng(3)
    values = rng.permutation(np.linspace(0.137, 0.871, 15)).astype("f").astype("d")
    m = (rng.uniform(-1, 1, (4, 4)) + np.diag([3, 4, 6, 9])).astype("f").astype("d")
    return values[:12].reshape(4, 3), values[12:], m


_DERIVED = {
    "z": "x + 1j * y",
    "gaps": "np.where(np.arange(12).reshape(4, 3) % 5 == 1, np.nan, x)",
    "cube": "x.reshape(2, 2, 3)",
    "big": "np.kron(x, x)",
}


def function_of(text, is_statement=False):
    code = compile(text, "<case>", "exec" if is_statement else "eval")

    def function(x, y, m):
        names = {"np": np, "special": special, "x": x.copy() if is_statement else x, "y": y, "m": m}
        names |= {
            name: eval(made, names) for name, made in _DERIVED.items() if name in code.co_names
        }
        result = eval(code, names)
        return names["x"] if is_statement else result

    return function
