"""Statistics, written with reductions that fuse."""

from typing import Any

import numpy as np

from arrayproto.common.errors import DeclinedError, warn_user
from arrayproto.common.hooks import Cause
from arrayproto.core.handle import storage_of
from arrayproto.core.registry import Function
from arrayproto.core.storage import materialise_together
from arrayproto.ops.arguments import on_device
from arrayproto.ops.register import composed, fused


def _register_extreme(function: Function, ufunc: np.ufunc) -> None:
    @fused(function)
    def extreme(prototype: Any, /, a: Any, axis: Any = None, *rest: Any, **options: Any) -> Any:
        if rest or options.keys() - {"keepdims"}:
            raise DeclinedError
        result = ufunc.reduce(on_device(prototype, a), axis, **options)
        if np.isnan(result).any():
            warn_user("All-NaN slice encountered", RuntimeWarning)
        return result


_register_extreme(np.nanmax, np.fmax)
_register_extreme(np.nanmin, np.fmin)


def _register_position(function: Function, method: str, worst: float) -> None:
    @fused(function)
    def position(prototype: Any, /, a: Any, axis: Any = None, *rest: Any, **options: Any) -> Any:
        if on_device(prototype, a).dtype.kind == "f":
            if np.isnan(a).all(axis).any():
                raise DeclinedError
            a = np.where(np.isnan(a), worst, a)
        elif a.dtype.kind == "c":
            raise DeclinedError
        return getattr(a, method)(axis, *rest, **options)


_register_position(np.nanargmax, "argmax", -np.inf)
_register_position(np.nanargmin, "argmin", np.inf)


@composed(np.nanmedian)
def _nanmedian(prototype: Any, /, a: Any, axis: Any = None, *rest: Any, **options: Any) -> Any:
    if rest or options or on_device(prototype, a).dtype.char not in "fd" or not a.ndim:
        raise DeclinedError
    if axis is not None and type(axis) is not int:
        raise DeclinedError
    ranked = np.sort(a.ravel() if axis is None else np.moveaxis(a, axis, -1))  # NaN goes last
    count = (~np.isnan(ranked)).sum(axis=-1, keepdims=True)
    if not count.all():
        raise DeclinedError
    low, high = (np.take_along_axis(ranked, at, -1) for at in ((count - 1) // 2, count // 2))
    return np.where(count % 2, low, (low + high) / 2).sum(axis=-1)


def _register_spread(name: str) -> None:
    finish: Function = np.sqrt if name == "std" else np.positive

    @composed(getattr(np, name), getattr(np.ndarray, name))
    def spread(prototype: Any, /, a: Any, axis: Any = None, *rest: Any, **options: Any) -> Any:
        a, dtype = on_device(prototype, a), options.pop("dtype", None)
        if rest or options.keys() - {"ddof", "keepdims"}:
            raise DeclinedError
        if a.dtype.kind == "c" and dtype is None:
            return finish(a.real.var(axis, **options) + a.imag.var(axis, **options))
        if a.dtype.kind == "c" or dtype is None or np.dtype(dtype) != np.float64:
            raise DeclinedError
        return finish(a.astype(dtype).var(axis, **options))

    @fused(getattr(np, f"nan{name}"))
    def nan_spread(prototype: Any, /, a: Any, axis: Any = None, *rest: Any, **options: Any) -> Any:
        a, ddof = on_device(prototype, a), options.pop("ddof", 0)
        if rest or options.keys() - {"keepdims"} or type(ddof) not in (int, float):
            raise DeclinedError
        mean, count = _mean_of_valid(a, axis, max(ddof, 0))
        squares = np.square(np.where(np.isnan(a), 0, a - mean)).sum(axis, keepdims=True)
        return _as_reduced(finish((squares / (count - ddof)).astype(mean.dtype)), axis, **options)


_register_spread("var")
_register_spread("std")


def _mean_of_valid(a: Any, axis: Any, too_few: float) -> tuple[Any, Any]:
    """Return the mean and the count of what is not NaN, from one pass and with all axes."""
    if a.dtype.char in "eFD" or not a.ndim:
        raise DeclinedError
    dtype, is_gap = a.dtype if a.dtype.kind == "f" else float, np.isnan(a)
    total = np.where(is_gap, 0, a).sum(axis, dtype, keepdims=True)
    count = (~is_gap).sum(axis, keepdims=True)
    del is_gap
    materialise_together(filter(None, map(storage_of, (total, count))), Cause.COUNTED)
    if np.any(count <= too_few):  # NumPy has a warning for that
        raise DeclinedError
    return (total / count).astype(dtype), count


def _as_reduced(result: Any, axis: Any, keepdims: Any = False) -> Any:
    squeezed = result if keepdims else result.squeeze(axis)
    return squeezed.copy("K") if squeezed.ndim else squeezed[()]


@fused(np.nanmean)
def _nanmean(prototype: Any, /, a: Any, axis: Any = None, *rest: Any, **options: Any) -> Any:
    if rest or options.keys() - {"keepdims"}:
        raise DeclinedError
    return _as_reduced(_mean_of_valid(on_device(prototype, a), axis, 0)[0], axis, **options)
