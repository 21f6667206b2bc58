"""Derivatives of ``scipy.linalg``, which is imported only by its users.

SciPy computes the values, on the host. ``overwrite_a`` and ``overwrite_b`` only permit a write, and
none is made.
"""

from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from arrayproto.autodiff.dispatch import check_arguments
from arrayproto.autodiff.interception import intercept
from arrayproto.autodiff.primitives import Operation, primitive
from arrayproto.autodiff.rules.linalg import lower_triangles
from arrayproto.autodiff.rules.products import adjoint
from arrayproto.autodiff.tracks import as_array, value_of
from arrayproto.autodiff.writes import as_operand
from arrayproto.common.imports import when_imported
from arrayproto.common.trees import instances_in
from arrayproto.core.handle import Duck, Tracer
from arrayproto.core.registry import Function


def _in_scipy(name: str, *arrays: Duck, **options: object) -> Any:
    function = getattr(import_module("scipy.linalg"), name)
    return as_array(function(*map(np.asarray, arrays), **options), arrays)


def _arrays(*values: object) -> list[Duck]:
    """Return the arguments of a call, some of which are tracked, as our arrays."""
    prototype = instances_in(values, Tracer)[0]
    return [as_array(as_operand(value, prototype), [prototype]) for value in values]


def _triangle(a: Duck, lower: bool, gap: int = 0) -> Duck:
    """Return one triangle of each matrix. With a `gap` of 1 it lacks the diagonal."""
    return np.tril(a, -gap) if lower else np.triu(a, gap)


def _for_columns(solve: Operation, b: Duck) -> Duck:
    return solve(b[:, None])[..., 0] if b.ndim == 1 else solve(b)


def _substituted_back(g: Duck, a: Duck, lower: bool) -> Any:
    return _substituted(adjoint(a), g, not lower, False)


@primitive(
    a=lambda g, a, lower, out: _triangle(-_substituted_back(g, a, lower) @ adjoint(out), lower),
    b=_substituted_back,
)
def _substituted(a: Duck, b: Duck, lower: bool, check_finite: bool) -> Any:
    return _in_scipy("solve_triangular", a, b, lower=lower, check_finite=check_finite)


def _solve_triangular(
    a: Duck,
    b: Duck,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Duck:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    a, b = _arrays(a, b)
    if unit_diagonal:
        a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a)
    if trans not in (0, "N"):
        a, lower = a.mT if trans in (1, "T") else adjoint(a), not lower
    return _for_columns(lambda columns: _substituted(a, columns, lower, check_finite), b)


def _of_cholesky(g: Duck, out: Duck, lower: bool) -> Duck:
    g, factor = (g, out) if lower else (adjoint(g), adjoint(out))
    inner = _substituted_back(lower_triangles(adjoint(factor) @ g, 0.5), factor, True)
    whole = _substituted_back(adjoint(inner), factor, True)
    gradient: Duck = lower_triangles(whole + adjoint(whole), 0.5)
    return gradient if lower else adjoint(gradient)


@primitive(a=_of_cholesky)
def _factored(a: Duck, lower: bool, check_finite: bool) -> Any:
    return _in_scipy("cholesky", a, lower=lower, check_finite=check_finite)


def _cholesky(
    a: Duck, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> object:
    return _factored(np.atleast_2d(*_arrays(a)), lower, check_finite)


def _cho_factor(
    a: Duck, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> object:
    """Give zeros in the other triangle, where SciPy promises nothing."""
    return _cholesky(a, lower, overwrite_a, check_finite), lower


def _cho_solve(
    c_and_lower: tuple[Duck, bool], b: Duck, overwrite_b: bool = False, check_finite: bool = True
) -> Duck:
    factor, lower = c_and_lower
    factor, b = _arrays(factor, b)
    factor = factor if lower else adjoint(factor)

    def solve(columns: Duck) -> Any:
        return _substituted_back(_substituted(factor, columns, True, check_finite), factor, True)

    return _for_columns(solve, b)


def _symmetric(a: Duck, lower: bool) -> Duck:
    return _triangle(a, lower) + _triangle(a, lower, 1).mT


def _hermitian(a: Duck, lower: bool) -> Any:
    half = _triangle(a, lower, 1)
    return half + adjoint(half) + np.where(np.eye(a.shape[-1], dtype=bool), a.real, 0)


# By `assume_a`: the matrix that SciPy takes its argument for, and the structure to tell it of.
_STRUCTURES: dict[str | None, tuple[Operation, str | None]] = {
    **dict.fromkeys([None, "banded"], (lambda a, lower: a, None)),
    **dict.fromkeys(["gen", "general"], (lambda a, lower: a, "gen")),
    **dict.fromkeys(["sym", "symmetric"], (_symmetric, "sym")),
    **dict.fromkeys(["her", "hermitian"], (_hermitian, "her")),
    **dict.fromkeys(["pos", "positive definite"], (_hermitian, "pos")),
    "diagonal": (lambda a, lower: np.triu(np.tril(a)), None),
    "tridiagonal": (lambda a, lower: np.triu(np.tril(a, 1), -1), None),
    "lower triangular": (lambda a, lower: np.tril(a), None),
    "upper triangular": (lambda a, lower: np.triu(a), None),
}


def _solved_back(g: Duck, a: Duck, structure: str | None) -> Any:
    return _solved(adjoint(a), g, structure, False)


@primitive(
    a=lambda g, a, structure, out: -_solved_back(g, a, structure) @ adjoint(out), b=_solved_back
)
def _solved(a: Duck, b: Duck, structure: str | None, check_finite: bool) -> Any:
    options = {"assume_a": structure} if structure else {}
    return _in_scipy("solve", a, b, check_finite=check_finite, **options)


def _solve(
    a: Duck,
    b: Duck,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Duck:
    if assume_a not in _STRUCTURES:
        raise ValueError(f"{assume_a} is not a recognized matrix structure")
    a, b = _arrays(a, b)
    a, b = np.atleast_2d(a), np.atleast_1d(b)
    if a.shape[-1] != a.shape[-2]:
        raise ValueError(f"expected a square matrix, not one of shape {a.shape}")
    read, structure = _STRUCTURES[assume_a]
    a = read(a, lower).mT if transposed else read(a, lower)

    def solve(columns: Duck) -> Any:
        if a.size == 1:  # SciPy divides any number of rows by a single element.
            return _solved(a, np.ones_like(a), structure, check_finite) * columns
        return _solved(a, columns, structure, check_finite)

    return _for_columns(solve, b)


def _of_frechet(g: Duck, a: Duck, direction: Duck) -> Any:
    """Differentiate ``expm([[a, direction], [0, a]])``, whose upper right block is the result."""
    n, zeros = a.shape[-1], np.zeros_like(value_of(g))
    # A large direction would add squarings to the exponential, and their rounding errors.
    scale = abs(value_of(direction)).max((-2, -1), keepdims=True, initial=0)
    scale = np.where(scale == 0, 1, scale)
    joined = np.block([[a, direction / scale], [zeros, a]])
    whole = _frechet(adjoint(joined), np.block([[zeros, g], [zeros, zeros]]))
    return scale * (whole[..., :n, :n] + whole[..., n:, n:])


@primitive(a=_of_frechet, direction=lambda g, a: _frechet(adjoint(a), g))
def _frechet(a: Duck, direction: Duck) -> Any:
    """Return the derivative of the matrix exponential in a direction."""
    frechet = import_module("scipy.linalg").expm_frechet
    matrices, directions = np.asarray(a), np.asarray(direction)
    result = np.empty(a.shape, np.result_type(matrices, directions))
    for at in np.ndindex(a.shape[:-2]) if a.size else ():
        result[at] = frechet(matrices[at], directions[at], compute_expm=False, check_finite=False)
    return as_array(result, [a, direction])


@primitive(a=lambda g, a: _frechet(adjoint(a), g))
def _exponential(a: Duck) -> Any:
    return _in_scipy("expm", a)


def _expm(A: Duck) -> object:
    (a,) = _arrays(A)
    return _exponential(np.atleast_2d(a) if a.size == 1 else a)


_HANDLERS: dict[str, Function] = {
    "solve": _solve,
    "solve_triangular": _solve_triangular,
    "cholesky": _cholesky,
    "cho_factor": _cho_factor,
    "cho_solve": _cho_solve,
    "expm": _expm,
}


def _call(name: str, original: Function, /, *args: object, **options: object) -> object:
    try:
        return _HANDLERS[name](*args, **options)
    except TypeError:
        check_arguments(f"scipy.linalg.{name}", _HANDLERS[name], args, options)
        raise


def _register(module: ModuleType) -> None:
    for name in _HANDLERS:
        intercept(getattr(module, name, None), partial(_call, name))


when_imported("scipy.linalg", _register)
