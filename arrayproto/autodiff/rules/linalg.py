"""Derivatives in linear algebra, for stacks of matrices too.

`cholesky` and `eigh` read one triangle of their argument, so the other has no gradient.
"""

from typing import Any

import numpy as np

from arrayproto.autodiff.dispatch import ADVICE
from arrayproto.autodiff.primitives import HANDLERS, Operation, Primitive, handles, primitive
from arrayproto.autodiff.rules.products import adjoint
from arrayproto.autodiff.rules.reductions import products_of_others
from arrayproto.autodiff.tracks import as_array, value_of, variable_of
from arrayproto.common.errors import GradientError
from arrayproto.core.handle import Duck

_solve, _inv = np.linalg.solve, np.linalg.inv


def _real(name: str, a: Duck) -> Duck:
    if a.dtype.kind == "c" and variable_of(a):
        raise GradientError(f"numpy.linalg.{name} has no derivative for complex numbers. {ADVICE}")
    return a


def _of_matrix(g: Duck, a: Duck, out: Duck) -> Duck:
    return -_solve(adjoint(a), g) @ adjoint(out)


_solved = Primitive("solved", _solve, "a b", a=_of_matrix, b=lambda g, a: _solve(adjoint(a), g))


@handles(np.linalg.solve)
def _solve_handler(a: Duck, b: Duck) -> Any:
    a, b = as_array(a, [a, b]), as_array(b, [a, b])
    return _solved(a, b[:, None])[..., 0] if b.ndim == 1 else _solved(a, b)


HANDLERS[_inv] = Primitive("inverse", _inv, "a", a=lambda g, out: -adjoint(out) @ g @ adjoint(out))


def _of_det(g: Duck, a: Duck, out: Duck) -> Any:
    if np.all(value_of(out) != 0):
        return (g * out.conj())[..., None, None] * adjoint(_inv(a))
    u, s, vh = np.linalg.svd(a)  # the cofactors of a singular matrix
    sign = np.linalg.det(value_of(u) @ value_of(vh)).conj()
    return (g * sign)[..., None, None] * ((u * products_of_others(s)[..., None, :]) @ vh)


HANDLERS[np.linalg.det] = Primitive("determinant", np.linalg.det, "a", a=_of_det)


@primitive(a=lambda g, a: None if g[1] is None else g[1][..., None, None] * adjoint(_inv(a)))
def _log_determinant(a: Duck) -> object:
    return np.linalg.slogdet(a)


@handles(np.linalg.slogdet)
def _slogdet(a: Duck) -> object:
    return _log_determinant(_real("slogdet", a))


def lower_triangles(matrices: Duck, diagonal: float) -> Any:
    """Return the lower triangles, with the diagonal scaled."""
    n = matrices.shape[-1]
    return matrices * (np.tri(n, k=-1) + diagonal * np.eye(n)).astype(matrices.dtype)


def _onto_triangle(gradient: Duck) -> Any:
    """Return the gradient of a symmetric matrix as that of the lower triangle it was read from."""
    return lower_triangles(gradient + gradient.mT, 0.5)


def _of_cholesky(g: Duck, out: Duck) -> object:
    inner = _solve(out.mT, lower_triangles(out.mT @ g, 0.5))
    return _onto_triangle(_solve(out.mT, inner.mT))


_factor: Operation = Primitive("factor", np.linalg.cholesky, "a", a=_of_cholesky)


@handles(np.linalg.cholesky)
def _cholesky(a: Duck, *, upper: bool = False) -> Duck:
    return _factor(_real("cholesky", a).mT).mT if upper else _factor(_real("cholesky", a))


def _over_gaps(terms: Duck, values: Duck) -> Duck:
    """Return ``terms[i, j] / (values[j] - values[i])``, and zero on the diagonal.

    Equal values give an infinity, unless there is nothing to divide.
    """
    gaps = values[..., None, :] - values[..., None]
    on_diagonal = np.eye(terms.shape[-1], dtype=bool)
    is_zero = on_diagonal | ((gaps == 0) & (terms == 0))
    return np.where(on_diagonal, 0, terms / np.where(is_zero, 1, gaps))


def _as_diagonal(values: Duck) -> Any:
    return values[..., None] * np.eye(values.shape[-1], dtype=values.dtype)


def _of_eigh(g: list[Duck | None], out: list[Duck]) -> object:
    (of_values, of_vectors), (values, vectors) = g, out
    inner = 0 if of_values is None else _as_diagonal(of_values)
    if of_vectors is not None:
        inner = inner + _over_gaps(vectors.mT @ of_vectors, values)
    return _onto_triangle(vectors @ inner @ vectors.mT)


_eigensystem = Primitive("eigensystem", np.linalg.eigh, "a", a=_of_eigh)


@handles(np.linalg.eigh)
def _eigh(a: Duck, UPLO: str = "L") -> Any:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return _eigensystem(_real("eigh", a) if UPLO.upper() == "L" else _real("eigh", a).mT)


@handles(np.linalg.eigvalsh)
def _eigvalsh(a: Duck, UPLO: str = "L") -> Any:
    return _eigh(a, UPLO).eigenvalues


def _of_qr(g: list[Duck | None], out: list[Duck]) -> Duck:
    q, r = out
    of_q, of_r = (np.zeros_like(x) if gx is None else gx for gx, x in zip(g, out, strict=True))
    mixing = lower_triangles(r @ of_r.mT - of_q.mT @ q, 0.5)
    return _solve(r, (of_q + q @ (mixing + mixing.mT)).mT).mT


_tall_qr = Primitive("tall_qr", np.linalg.qr, "a", a=_of_qr)


@handles(np.linalg.qr)
def _qr(a: Duck, mode: str = "reduced") -> object:
    rows, columns = _real("qr", a).shape[-2:]
    if mode not in ("reduced", "r") and not (mode == "complete" and rows <= columns):
        raise GradientError(f"numpy.linalg.qr has no derivative in mode {mode!r}; use 'reduced'")
    result = _tall_qr(a[..., :rows])
    if rows < columns:
        result = result._replace(R=np.concatenate([result.R, result.Q.mT @ a[..., rows:]], -1))
    return result.R if mode == "r" else result


def _first_columns(gradient: Duck | None, count: int) -> Duck | None:
    if gradient is not None and np.any(gradient[..., count:] != 0):
        raise GradientError(
            "the singular vectors past the smaller side are arbitrary, and have no derivative; "
            "call numpy.linalg.svd with full_matrices=False"
        )
    return None if gradient is None else gradient[..., :count]


def _of_svd(g: list[Duck | None], out: list[Duck]) -> Duck:
    (of_u, of_s, of_vh), s = g, out[1]
    count, rows, columns = s.shape[-1], s[..., None], s[..., None, :]
    u, v = out[0][..., :count], out[2].mT[..., :count]
    of_u = _first_columns(of_u, count)
    of_v = _first_columns(None if of_vh is None else of_vh.mT, count)
    inner, outside = (0 if of_s is None else _as_diagonal(of_s)), 0
    if of_u is not None:
        along = u.mT @ of_u
        inner = inner + _over_gaps(along - along.mT, s * s) * columns
        outside = (of_u - u @ along) / columns @ v.mT if u.shape[-2] > count else 0
    if of_v is not None:
        along = v.mT @ of_v
        inner = inner + rows * _over_gaps(along - along.mT, s * s)
        outside = u @ ((of_v - v @ along) / columns).mT if v.shape[-2] > count else outside
    return u @ inner @ v.mT + outside


_singular_system = Primitive("singular_system", np.linalg.svd, "a full_matrices", a=_of_svd)


@handles(np.linalg.svd)
def _svd(a: Duck, full_matrices: bool = True, compute_uv: bool = True) -> object:
    result = _singular_system(_real("svd", a), full_matrices and compute_uv)
    return result if compute_uv else result.S


@handles(np.linalg.svdvals)
def _svdvals(x: Duck) -> object:
    return _svd(x, compute_uv=False)


def _of_pinv(g: Duck, a: Duck, out: Duck) -> Any:
    """Return the gradient at a constant rank (Golub and Pereyra)."""
    p, gh = adjoint(out), adjoint(g)
    left, right = gh @ out @ p, p @ out @ gh
    return left - a @ (out @ left) + right - (right @ out) @ a - p @ g @ p


_pseudoinverse = Primitive("pseudoinverse", np.linalg.pinv, "a", a=_of_pinv)


@handles(np.linalg.pinv)
def _pinv(a: Duck, rcond: object = None, **options: object) -> object:
    return _pseudoinverse(a, rcond=rcond, **options)


@handles(np.linalg.lstsq)
def _lstsq(a: Duck, b: Duck, rcond: float | None = None) -> tuple[Duck, Duck, np.int32, Duck]:
    a, b = as_array(a, [a, b]), as_array(b, [a, b])
    cutoff = np.finfo(np.result_type(a, 0.0)).eps * max(a.shape) if rcond is None else rcond
    x, s = np.linalg.pinv(a, cutoff) @ b, np.linalg.svdvals(a)
    rank = np.int32(np.count_nonzero(s > cutoff * s[0]))
    misfit = np.atleast_1d((abs(b - a @ x) ** 2).sum(0))
    return x, misfit if rank == a.shape[1] < len(a) else misfit[:0], rank, s
