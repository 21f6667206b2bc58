"""Functions written with other NumPy functions, where CuPy lacks them or gives other results."""

from functools import reduce
from typing import Any

import numpy as np

from arrayproto import views
from arrayproto.cupy_library.bridge import at_address
from arrayproto.cupy_library.calls import DeclinedError, native, on_device, rehearse
from arrayproto.errors import warn_user
from arrayproto.fallback import HostCall
from arrayproto.functions.rules import Function
from arrayproto.handle import Handle

# Changing an array


@native(np.ndarray.fill)
def _fill(like: Any, /, a: Any, value: Any) -> None:
    cell = np.empty((), a.dtype)
    cell.fill(value)
    on_device(like, a)[...] = cell


@native(np.ndarray.sort)
def _sort(like: Any, /, a: Any, axis: Any = -1, *rest: Any, **options: Any) -> None:
    if axis is None or not on_device(like, a).flags.writeable:
        raise DeclinedError
    a[...] = np.sort(a, axis, *rest, **options)


@native(np.copyto)
def _copyto(
    like: Any, /, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True
) -> None:
    if dst is not like or where is not True or not isinstance(src, Handle | np.ndarray):
        raise DeclinedError
    values = on_device(like, src)
    if not np.can_cast(values.dtype, on_device(like, dst).dtype, casting):
        raise DeclinedError
    dst[...] = values


@native(np.fill_diagonal)
def _fill_diagonal(like: Any, /, a: Any, val: Any, wrap: Any = False) -> None:
    if a is not like or a.ndim != 2 or wrap or np.ndim(val):
        raise DeclinedError
    positions = np.arange(min(a.shape))
    a[positions, positions] = val


# Views, and questions about them


@native(np.diag)
def _diag(like: Any, /, v: Any, k: Any = 0) -> Any:
    if v.ndim not in (1, 2):
        raise DeclinedError
    return np.diagonal(v, k) if v.ndim == 2 else np.diagflat(v, k)


@native(np.broadcast_arrays)
def _broadcast_arrays(like: Any, /, *args: Any, **options: Any) -> Any:
    arrays = [on_device(like, arg) for arg in args]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return tuple(x if x.shape == shape else np.broadcast_to(x, shape) for x in arrays)


def _register_overlap(function: Function) -> None:
    @native(function)
    def overlap(like: Any, /, *args: Any, **options: Any) -> Any:
        def placed(x: Any) -> Any:
            if not isinstance(x, Handle) or x._storage is None:
                return x._data if isinstance(x, Handle) else x
            data = x._settled()
            return at_address(data, x._storage.buffer.address + views.offset(data))

        return function(*map(placed, args), **options)


_register_overlap(np.shares_memory)
_register_overlap(np.may_share_memory)


# Reductions and products


def _register_extreme(function: Function, ufunc: np.ufunc) -> None:
    @native(function)
    def extreme(like: Any, /, a: Any, axis: Any = None, *rest: Any, **options: Any) -> Any:
        if rest or options.keys() - {"keepdims"}:
            raise DeclinedError
        result = ufunc.reduce(on_device(like, a), axis, **options)
        if np.isnan(result).any():
            warn_user("All-NaN slice encountered", RuntimeWarning)
        return result


_register_extreme(np.nanmax, np.fmax)
_register_extreme(np.nanmin, np.fmin)


@native(np.average)
def _average(
    like: Any, /, a: Any, axis: Any = None, weights: Any = None, *rest: Any, **options: Any
) -> Any:
    a = on_device(like, a)
    if rest or options.keys() - {"keepdims"}:
        raise DeclinedError
    if weights is None:
        return a.mean(axis, **options)
    weights = on_device(like, weights)
    if weights.shape != a.shape and type(axis) is int and -a.ndim <= axis < a.ndim:
        if weights.shape != (a.shape[axis],):
            raise DeclinedError
        weights = np.moveaxis(weights.reshape((-1,) + (1,) * (a.ndim - 1)), 0, axis)
    elif weights.shape != a.shape:
        raise DeclinedError
    dtype = np.result_type(a, weights, *[np.float64] * (a.dtype.kind in "biu"))
    total = weights.sum(axis, dtype, **options)
    if np.any(total == 0):
        raise DeclinedError
    return np.multiply(a, weights, dtype=dtype).sum(axis, **options) / total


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


# Sorting and counting


def _register_partition(function: Function, complete: Function) -> None:
    @native(function)
    def partition(
        like: Any, /, a: Any, kth: Any, axis: Any = -1, *rest: Any, **options: Any
    ) -> Any:
        if rest or options or type(axis) is not int or not -a.ndim <= axis < a.ndim:
            raise DeclinedError
        function(np.empty(a.shape[axis], bool), np.asarray(kth))  # raises if `kth` is wrong
        return complete(on_device(like, a), axis)


_register_partition(np.partition, np.sort)
_register_partition(np.argpartition, np.argsort)


def _extremes(values: Any) -> Any:
    """Return the two values from which NumPy would choose the edges of bins."""
    if values.dtype.kind not in "iuf":
        raise DeclinedError
    return np.array([values.min(), values.max()])


def _counts(like: Any, samples: list[Any], edges: list[Any], weights: Any) -> Any:
    """Count, or add up the weights of, the points in each cell. The last edge is inside."""
    cell: Any = 0
    for values, borders in zip(samples, edges, strict=True):
        slot = np.searchsorted(on_device(like, borders), values, "right") - (values == borders[-1])
        cell = cell * (len(borders) + 1) + np.where(np.isnan(values), 0, slot)
    shape = [len(borders) + 1 for borders in edges]
    counts = np.bincount(cell, weights, int(np.prod(shape))).reshape(shape)
    return counts[(slice(1, -1),) * len(shape)]


def _weights_for(values: Any, weights: Any) -> Any:
    if weights is None:
        return None
    weights = on_device(values, weights)
    if weights.shape != values.shape or weights.dtype.kind != "f":
        raise DeclinedError
    return weights.ravel()


@native(np.histogram)
def _histogram(
    like: Any,
    /,
    a: Any,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Any = None,
) -> Any:
    a = on_device(like, a)
    if isinstance(bins, str):
        raise DeclinedError
    weights, values = _weights_for(a, weights), a.ravel()
    plain_bins = np.asarray(bins) if isinstance(bins, Handle) else bins
    edges = np.histogram_bin_edges(_extremes(values), plain_bins, range)
    if len(edges) < 2 or edges[-1] == edges[-2]:
        raise DeclinedError
    counts = _counts(like, [values], [edges], weights)
    counts = counts.astype(np.intp if weights is None else weights.dtype)
    if density:
        counts = counts / np.diff(edges).astype(float) / counts.sum()
    return counts, like._adopted(edges)


@native(np.histogram2d)
def _histogram2d(
    like: Any,
    /,
    x: Any,
    y: Any,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Any = None,
) -> Any:
    x, y = on_device(like, x), on_device(like, y)
    if density or x.ndim != 1 or x.shape != y.shape:
        raise DeclinedError
    plain_bins = HostCall(like, np.histogram2d).unwrap(bins, Handle._read)
    _, *edges = np.histogram2d(_extremes(x), _extremes(y), plain_bins, range)
    counts = _counts(like, [x, y], edges, _weights_for(x, weights))
    return counts.astype(float), *map(like._adopted, edges)
