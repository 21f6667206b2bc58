"""Statistics, written with reductions that fuse."""

from typing import Any

import numpy as np

from arrayproto.errors import warn_user
from arrayproto.functions.rules import Function
from arrayproto.library.register import DeclinedError, composed, on_device


def _register_extreme(function: Function, ufunc: np.ufunc) -> None:
    @composed(function)
    def extreme(like: Any, /, a: Any, axis: Any = None, *rest: Any, **options: Any) -> Any:
        if rest or options.keys() - {"keepdims"}:
            raise DeclinedError
        result = ufunc.reduce(on_device(like, a), axis, **options)
        if np.isnan(result).any():
            warn_user("All-NaN slice encountered", RuntimeWarning)
        return result


_register_extreme(np.nanmax, np.fmax)
_register_extreme(np.nanmin, np.fmin)


def _register_position(function: Function, method: str, worst: float) -> None:
    @composed(function)
    def position(like: Any, /, a: Any, axis: Any = None, *rest: Any, **options: Any) -> Any:
        if on_device(like, a).dtype.kind == "f":
            if np.isnan(a).all(axis).any():
                raise DeclinedError
            a = np.where(np.isnan(a), worst, a)
        elif a.dtype.kind == "c":
            raise DeclinedError
        return getattr(a, method)(axis, *rest, **options)


_register_position(np.nanargmax, "argmax", -np.inf)
_register_position(np.nanargmin, "argmin", np.inf)


@composed(np.nanmedian)
def _nanmedian(like: Any, /, a: Any, axis: Any = None, *rest: Any, **options: Any) -> Any:
    if rest or options or on_device(like, a).dtype.char not in "fd" or not a.ndim:
        raise DeclinedError
    if axis is not None and type(axis) is not int:
        raise DeclinedError
    ranked = np.sort(a.ravel() if axis is None else np.moveaxis(a, axis, -1))  # NaN goes last
    count = (~np.isnan(ranked)).sum(axis=-1, keepdims=True)
    if not count.all():
        raise DeclinedError
    low, high = (np.take_along_axis(ranked, at, -1) for at in ((count - 1) // 2, count // 2))
    return np.where(count % 2, low, (low + high) / 2).sum(axis=-1)


@composed(np.average)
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


def _register_spread(name: str) -> None:
    finish: Function = np.sqrt if name == "std" else np.positive

    @composed(getattr(np, name), getattr(np.ndarray, name))
    def spread(like: Any, /, a: Any, axis: Any = None, *rest: Any, **options: Any) -> Any:
        a, dtype = on_device(like, a), options.pop("dtype", None)
        if rest or options.keys() - {"ddof", "keepdims"}:
            raise DeclinedError
        if a.dtype.kind == "c" and dtype is None:
            return finish(a.real.var(axis, **options) + a.imag.var(axis, **options))
        if a.dtype.kind == "c" or dtype is None or np.dtype(dtype) != np.float64:
            raise DeclinedError
        return finish(a.astype(dtype).var(axis, **options))

    @composed(getattr(np, f"nan{name}"))
    def nan_spread(like: Any, /, a: Any, axis: Any = None, *rest: Any, **options: Any) -> Any:
        if rest or options.keys() - {"ddof", "keepdims"}:
            raise DeclinedError
        deviations = on_device(like, a) - np.nanmean(a, axis, keepdims=True)
        squares = np.where(np.isnan(a), 0, deviations * deviations)
        return finish(_mean_of_valid(a, squares, axis, **options))


_register_spread("var")
_register_spread("std")


def _mean_of_valid(a: Any, terms: Any, axis: Any, ddof: Any = 0, keepdims: Any = False) -> Any:
    count = (~np.isnan(a)).sum(axis, keepdims=keepdims) - ddof
    if a.dtype.char in "eFD" or np.any(count <= 0):  # NumPy has a warning for the latter
        raise DeclinedError
    dtype = a.dtype if a.dtype.kind == "f" else float
    return (terms.sum(axis, dtype, keepdims=keepdims) / count).astype(dtype)


@composed(np.nanmean)
def _nanmean(like: Any, /, a: Any, axis: Any = None, *rest: Any, **options: Any) -> Any:
    a = on_device(like, a)
    if rest or options.keys() - {"keepdims"}:
        raise DeclinedError
    return _mean_of_valid(a, np.where(np.isnan(a), 0, a), axis, **options)
