"""Arithmetic and linear algebra that CuPy lacks, or rounds differently."""

from functools import reduce
from typing import Any

import numpy as np

from arrayproto.cupy_library.calls import DeclinedError, native, on_device
from arrayproto.cupy_library.rehearsal import rehearse


@native(np.vecdot, np.linalg.vecdot)
def _vecdot(like: Any, x1: Any, x2: Any, /, **options: Any) -> Any:
    x1, x2 = on_device(like, x1), on_device(like, x2)
    dtype = np.result_type(x1, x2)
    if options or not x1.ndim or x1.shape[-1:] != x2.shape[-1:] or dtype == np.half:
        raise DeclinedError
    return (x1.conj() * x2).sum(-1, dtype)


@native(np.linalg.svdvals)
def _svdvals(like: Any, x: Any, /) -> Any:
    return np.linalg.svd(x, compute_uv=False)


@native(np.linalg.lstsq)
def _lstsq(like: Any, /, a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = on_device(like, a), on_device(like, b)
    model = rehearse(np.linalg.lstsq, (a, b, rcond), {})
    if len(a) != len(b) or not (rcond is None or 0 < rcond < 1):
        raise DeclinedError
    wide = np.result_type(a, b, np.float64)
    columns = b.astype(wide).reshape(len(b), -1)
    u, s, vh = np.linalg.svd(a.astype(wide), full_matrices=False)
    cutoff = np.finfo(model[0].dtype).eps * max(a.shape) if rcond is None else rcond
    rank = int((s > cutoff * s[0]).sum())
    x = vh[:rank].conj().T @ (u[:, :rank].conj().T @ columns / s[:rank, None])
    misfit = (np.abs(columns - a @ x) ** 2).sum(axis=0)
    residuals = misfit if rank == a.shape[1] < len(a) else misfit[:0]
    x = x if b.ndim == 2 else x[:, 0]
    real = model[3].dtype
    return x.astype(model[0].dtype), residuals.astype(real), type(model[2])(rank), s.astype(real)


@native(np.polyval)
def _polyval(like: Any, /, p: Any, x: Any) -> Any:
    if x is not like or np.ndim(p) != 1 or isinstance(p, np.poly1d):
        raise DeclinedError
    return reduce(lambda y, coefficient: y * x + coefficient, np.asarray(p), np.zeros_like(x))


@native(np.round, np.around, np.ndarray.round)
def _round(like: Any, /, a: Any, decimals: Any = 0, out: Any = None) -> Any:
    if a is not like or out is not None or type(decimals) is not int or abs(decimals) > 22:
        raise DeclinedError
    if on_device(like, a).dtype.kind not in "iuf" or not a.ndim:
        raise DeclinedError
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return (np.rint(a / scale) * scale).astype(a.dtype, "A")
    return (np.rint(a * scale) / scale if a.dtype.kind == "f" else a).copy("A")


@native(np.nan_to_num)
def _nan_to_num(
    like: Any, /, x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if copy is not True or on_device(like, x).dtype.kind != "f" or not x.ndim:
        raise DeclinedError
    if any(map(np.ndim, (nan, posinf, neginf))):
        raise DeclinedError
    specials = np.array([np.nan, np.inf, -np.inf], x.dtype)
    nan, high, low = np.nan_to_num(specials, True, nan, posinf, neginf)
    return np.where(np.isnan(x), nan, np.where(np.isinf(x), np.where(x > 0, high, low), x))
