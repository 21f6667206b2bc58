"""Products and linear algebra, written with sums and the singular value decomposition."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from arrayproto.common.errors import DeclinedError
from arrayproto.ops.arguments import on_device
from arrayproto.ops.composed.dry_runs import dry_run
from arrayproto.ops.register import composed


@composed(np.vecdot, np.linalg.vecdot)
def _vecdot(prototype: Any, x1: Any, x2: Any, /, **options: Any) -> Any:
    x1, x2 = on_device(prototype, x1), on_device(prototype, x2)
    dtype = np.result_type(x1, x2)
    if options or not x1.ndim or x1.shape[-1:] != x2.shape[-1:] or dtype == np.half:
        raise DeclinedError
    return (x1.conj() * x2).sum(-1, dtype)


@composed(np.linalg.svdvals)
def _svdvals(prototype: Any, x: Any, /) -> Any:
    return np.linalg.svd(x, compute_uv=False)


@composed(np.linalg.lstsq)
def _lstsq(prototype: Any, /, a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = on_device(prototype, a), on_device(prototype, b)
    model = dry_run(np.linalg.lstsq, (a, b, rcond), {})
    if len(a) != len(b) or not (rcond is None or 0 < rcond < 1):
        raise DeclinedError
    wide = np.result_type(a, b, np.float64)
    columns = b.astype(wide).reshape(len(b), -1)
    u, s, vh = np.linalg.svd(a.astype(wide), full_matrices=False)
    cutoff = np.finfo(wide).eps * max(a.shape) if rcond is None else rcond
    rank = int((s > cutoff * s[0]).sum())
    x = vh[:rank].conj().T @ (u[:, :rank].conj().T @ columns / s[:rank, None])
    misfit = (np.abs(columns - a @ x) ** 2).sum(axis=0)
    residuals = misfit if rank == a.shape[1] < len(a) else misfit[:0]
    x = x if b.ndim == 2 else x[:, 0]
    real = model[3].dtype
    return x.astype(model[0].dtype), residuals.astype(real), type(model[2])(rank), s.astype(real)


@composed(np.linalg.matrix_rank)
def _matrix_rank(prototype: Any, /, A: Any, *rest: Any, **options: Any) -> Any:
    if rest or options or on_device(prototype, A).ndim < 2:
        raise DeclinedError
    s = np.linalg.svdvals(A)
    cutoff = s.max(axis=-1, keepdims=True) * (max(A.shape[-2:]) * np.finfo(s.dtype).eps)
    return np.count_nonzero(s > cutoff, axis=-1)


def _slide(a: Any, v: Any, mode: Any) -> Any:
    """Return the products of `v` with windows of `a`. An FFT would smear errors and NaN."""
    dtype, overhang = np.result_type(a, v), len(v) - 1
    half = len(v) // 2
    pads = {"valid": (0, 0), "same": (half, overhang - half), "full": (overhang, overhang)}
    if mode not in pads or dtype == np.half:
        raise DeclinedError
    padded = a if mode == "valid" else np.pad(a, pads[mode])
    return (sliding_window_view(padded, len(v)) * v).sum(axis=1, dtype=dtype)


def _signals(prototype: Any, a: Any, v: Any) -> tuple[Any, Any]:
    signals = on_device(prototype, a), on_device(prototype, v)
    # The zeros that pad the longer one would make NaN of an infinity in the other.
    if any(x.ndim != 1 for x in signals) or not np.isfinite(min(signals[::-1], key=len)).all():
        raise DeclinedError
    return signals


def convolved(a: Any, v: Any, mode: Any) -> Any:
    """Return the convolution of two vectors."""
    longer, shorter = sorted([a, v], key=len, reverse=True)
    return _slide(longer, shorter[::-1], mode)


def correlated(a: Any, v: Any, mode: Any) -> Any:
    """Return the correlation of two vectors."""
    return _slide(a, v.conj(), mode) if len(a) >= len(v) else _slide(v.conj(), a, mode)[::-1].copy()


@composed(np.convolve)
def _convolve(prototype: Any, /, a: Any, v: Any, mode: Any = "full") -> Any:
    return convolved(*_signals(prototype, a, v), mode)


@composed(np.correlate)
def _correlate(prototype: Any, /, a: Any, v: Any, mode: Any = "valid") -> Any:
    return correlated(*_signals(prototype, a, v), mode)


@composed(np.fft.irfftn)
def _irfftn(
    prototype: Any, /, a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None
) -> Any:
    if out is not None or (s is not None and (axes is None or len(s) != len(axes) or -1 in s)):
        raise DeclinedError
    axes = range(a.ndim) if axes is None else axes
    lengths = [None] * len(axes) if s is None else s
    for n, axis in zip(lengths[:-1], axes[:-1], strict=True):
        a = np.fft.ifft(a, n, axis, norm)
    return np.fft.irfft(a, lengths[-1], axes[-1], norm)


@composed(np.fft.irfft2)
def _irfft2(
    prototype: Any, /, a: Any, s: Any = None, axes: Any = (-2, -1), *rest: Any, **options: Any
) -> Any:
    return _irfftn(prototype, a, s, axes, *rest, **options)


@composed(np.trace, np.ndarray.trace)
def _trace(
    prototype: Any,
    /,
    a: Any,
    offset: Any = 0,
    axis1: Any = 0,
    axis2: Any = 1,
    *rest: Any,
    **options: Any,
) -> Any:
    return on_device(prototype, a).diagonal(offset, axis1, axis2).sum(-1, *rest, **options)


@composed(np.inner)
def _inner(prototype: Any, a: Any, b: Any, /) -> Any:
    a, b = on_device(prototype, a), on_device(prototype, b)
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-1]:
        raise DeclinedError
    product = np.tensordot(a, b, (-1, -1))
    return product if product.ndim else product[()]


@composed(np.vdot)
def _vdot(prototype: Any, a: Any, b: Any, /) -> Any:
    return _vecdot(prototype, on_device(prototype, a).ravel(), on_device(prototype, b).ravel())


def _matvec(prototype: Any, matrix: Any, vector: Any, /, **options: Any) -> Any:
    if options or np.ndim(matrix) < 2 or not np.ndim(vector):
        raise DeclinedError
    return (on_device(prototype, matrix) @ on_device(prototype, vector)[..., None])[..., 0].copy(
        "K"
    )


def _vecmat(prototype: Any, vector: Any, matrix: Any, /, **options: Any) -> Any:
    if np.ndim(matrix) < 2:
        raise DeclinedError
    return _matvec(
        prototype, on_device(prototype, matrix).mT, on_device(prototype, vector).conj(), **options
    )


if hasattr(np, "matvec"):
    composed(np.matvec)(_matvec)
    composed(np.vecmat)(_vecmat)
