"""Products and linear algebra, written with sums and the singular value decomposition."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from arrayproto.core.handle import Duck, Handle
from arrayproto.ops.arguments import decline_if, on_device
from arrayproto.ops.composed.dry_runs import dry_run
from arrayproto.ops.register import composed


@composed(np.vecdot, np.linalg.vecdot)
def _vecdot(prototype: Handle, x1: ArrayLike, x2: ArrayLike, /, **options: object) -> object:
    x1, x2 = on_device(prototype, x1), on_device(prototype, x2)
    dtype = np.result_type(x1, x2)
    decline_if(options or not x1.ndim or x1.shape[-1:] != x2.shape[-1:] or dtype == np.half)
    return (x1.conj() * x2).sum(-1, dtype)


@composed(np.linalg.svdvals)
def _svdvals(prototype: Handle, x: Duck, /) -> object:
    return np.linalg.svd(x, compute_uv=False)


@composed(np.linalg.lstsq)
def _lstsq(prototype: Handle, /, a: ArrayLike, b: ArrayLike, rcond: float | None = None) -> object:
    a, b = on_device(prototype, a), on_device(prototype, b)
    model = dry_run(np.linalg.lstsq, (a, b, rcond), {})
    decline_if(len(a) != len(b) or not (rcond is None or 0 < rcond < 1))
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
def _matrix_rank(prototype: Handle, /, A: Duck, *rest: object, **options: object) -> object:
    decline_if(rest or options or on_device(prototype, A).ndim < 2)
    s = np.linalg.svdvals(A)
    cutoff = s.max(axis=-1, keepdims=True) * (max(A.shape[-2:]) * np.finfo(s.dtype).eps)
    return np.count_nonzero(s > cutoff, axis=-1)


def _slide(a: Duck, v: Duck, mode: str) -> Any:
    """Return the products of `v` with windows of `a`. An FFT would smear errors and NaN."""
    dtype, overhang = np.result_type(a, v), len(v) - 1
    half = len(v) // 2
    pads = {"valid": (0, 0), "same": (half, overhang - half), "full": (overhang, overhang)}
    decline_if(mode not in pads or dtype == np.half)
    padded = a if mode == "valid" else np.pad(a, pads[mode])
    return (sliding_window_view(padded, len(v)) * v).sum(axis=1, dtype=dtype)


def _signals(prototype: Handle, a: ArrayLike, v: ArrayLike) -> tuple[Duck, Duck]:
    signals = on_device(prototype, a), on_device(prototype, v)
    decline_if(any(x.ndim != 1 for x in signals))
    # The zeros that pad the longer one would make NaN of an infinity in the other.
    decline_if(not np.isfinite(min(signals[::-1], key=len)).all())
    return signals


def convolved(a: Duck, v: Duck, mode: str) -> Any:
    """Return the convolution of two vectors."""
    longer, shorter = sorted([a, v], key=len, reverse=True)
    return _slide(longer, shorter[::-1], mode)


def correlated(a: Duck, v: Duck, mode: str) -> Any:
    """Return the correlation of two vectors."""
    return _slide(a, v.conj(), mode) if len(a) >= len(v) else _slide(v.conj(), a, mode)[::-1].copy()


@composed(np.convolve)
def _convolve(prototype: Handle, /, a: ArrayLike, v: ArrayLike, mode: str = "full") -> object:
    return convolved(*_signals(prototype, a, v), mode)


@composed(np.correlate)
def _correlate(prototype: Handle, /, a: ArrayLike, v: ArrayLike, mode: str = "valid") -> object:
    return correlated(*_signals(prototype, a, v), mode)


@composed(np.fft.irfftn)
def _irfftn(
    prototype: Duck, /, a: Duck, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None
) -> object:
    decline_if(out is not None)
    decline_if(s is not None and (axes is None or len(s) != len(axes) or -1 in s))
    axes = range(a.ndim) if axes is None else axes
    lengths = [None] * len(axes) if s is None else s
    for n, axis in zip(lengths[:-1], axes[:-1], strict=True):
        a = np.fft.ifft(a, n, axis, norm)
    return np.fft.irfft(a, lengths[-1], axes[-1], norm)


@composed(np.fft.irfft2)
def _irfft2(
    prototype: Duck, /, a: Duck, s: Any = None, axes: Any = (-2, -1), *rest: Any, **options: Any
) -> object:
    return _irfftn(prototype, a, s, axes, *rest, **options)


@composed(np.trace, np.ndarray.trace)
def _trace(
    prototype: Handle,
    /,
    a: ArrayLike,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    *rest: Any,
    **options: Any,
) -> object:
    return on_device(prototype, a).diagonal(offset, axis1, axis2).sum(-1, *rest, **options)


@composed(np.inner)
def _inner(prototype: Handle, a: ArrayLike, b: ArrayLike, /) -> object:
    a, b = on_device(prototype, a), on_device(prototype, b)
    decline_if(not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-1])
    product = np.tensordot(a, b, (-1, -1))
    return product if product.ndim else product[()]


@composed(np.vdot)
def _vdot(prototype: Handle, a: ArrayLike, b: ArrayLike, /) -> object:
    return _vecdot(prototype, on_device(prototype, a).ravel(), on_device(prototype, b).ravel())


def _matvec(prototype: Handle, x1: ArrayLike, x2: ArrayLike, /, **options: object) -> object:
    decline_if(options or np.ndim(x1) < 2 or not np.ndim(x2))
    product = on_device(prototype, x1) @ on_device(prototype, x2)[..., None]
    return product[..., 0].copy("K")


def _vecmat(prototype: Handle, x1: ArrayLike, x2: ArrayLike, /, **options: object) -> object:
    decline_if(np.ndim(x2) < 2)
    matrix, vector = on_device(prototype, x2), on_device(prototype, x1)
    return _matvec(prototype, matrix.mT, vector.conj(), **options)


if hasattr(np, "matvec"):
    composed(np.matvec)(_matvec)
    composed(np.vecmat)(_vecmat)
