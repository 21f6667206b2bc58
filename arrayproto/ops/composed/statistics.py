"""Statistics, written with reductions that fuse."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from arrayproto.common.errors import warn_user
from arrayproto.common.hooks import Cause
from arrayproto.core.handle import Duck, Handle, storage_of
from arrayproto.core.registry import Function
from arrayproto.core.storage import materialise_together
from arrayproto.ops.arguments import Axes, Axis, decline_if, on_device
from arrayproto.ops.register import composed, fused


def _along_axis(implementation: Function, *keywords: str) -> Function:
    """Adapt a function of an array and an axis, so that it declines all but some `keywords`."""

    def call(
        prototype: Handle, /, a: ArrayLike, axis: Axes = None, *rest: Any, **options: Any
    ) -> object:
        decline_if(rest or options.keys() - keywords)
        return implementation(on_device(prototype, a), axis, **options)

    return call


def _extreme(ufunc: np.ufunc, a: Duck, axis: Axes, **options: Any) -> object:
    result = ufunc.reduce(a, axis, **options)
    if np.isnan(result).any():
        warn_user("All-NaN slice encountered", RuntimeWarning)
    return result


def _register_position(function: Function, method: str, worst: float) -> None:
    @fused(function)
    def position(
        prototype: Handle, /, a: Duck, axis: Axis = None, *rest: object, **options: object
    ) -> object:
        if on_device(prototype, a).dtype.kind == "f":
            decline_if(np.isnan(a).all(axis).any())
            a = np.where(np.isnan(a), worst, a)
        decline_if(a.dtype.kind == "c")
        return getattr(a, method)(axis, *rest, **options)


_register_position(np.nanargmax, "argmax", -np.inf)
_register_position(np.nanargmin, "argmin", np.inf)


def _nanmedian(a: Duck, axis: Axes) -> object:
    decline_if(a.dtype.char not in "fd" or not a.ndim)
    decline_if(axis is not None and type(axis) is not int)
    ranked = np.sort(a.ravel() if axis is None else np.moveaxis(a, axis, -1))  # NaN goes last
    count = (~np.isnan(ranked)).sum(axis=-1, keepdims=True)
    decline_if(not count.all())
    low, high = (np.take_along_axis(ranked, at, -1) for at in ((count - 1) // 2, count // 2))
    return np.where(count % 2, low, (low + high) / 2).sum(axis=-1)


def _variance(finish: np.ufunc, a: Duck, axis: Axes, dtype: Any = None, **options: Any) -> object:
    if a.dtype.kind == "c" and dtype is None:
        return finish(a.real.var(axis, **options) + a.imag.var(axis, **options))
    decline_if(a.dtype.kind == "c" or dtype is None or np.dtype(dtype) != np.float64)
    return finish(a.astype(dtype).var(axis, **options))


def _nanvar(finish: np.ufunc, a: Duck, axis: Axes, ddof: float = 0, **options: bool) -> object:
    decline_if(type(ddof) not in (int, float))
    mean, count = _mean_of_valid(a, axis, max(ddof, 0))
    squares = np.square(np.where(np.isnan(a), 0, a - mean)).sum(axis, keepdims=True)
    return _as_reduced(finish((squares / (count - ddof)).astype(mean.dtype)), axis, **options)


def _mean_of_valid(a: Duck, axis: Axes, too_few: float) -> tuple[Duck, Duck]:
    """Return the mean and the count of the values that are not NaN, keeping all axes."""
    decline_if(a.dtype.char in "eFD" or not a.ndim)
    dtype, is_nan = a.dtype if a.dtype.kind == "f" else float, np.isnan(a)
    total = np.where(is_nan, 0, a).sum(axis, dtype, keepdims=True)
    count = (~is_nan).sum(axis, keepdims=True)
    del is_nan
    materialise_together(filter(None, map(storage_of, (total, count))), Cause.COUNTED)
    decline_if(np.any(count <= too_few))  # NumPy has a warning for that
    return (total / count).astype(dtype), count


def _as_reduced(result: Duck, axis: Axes, keepdims: bool = False) -> object:
    squeezed = result if keepdims else result.squeeze(axis)
    return squeezed.copy("K") if squeezed.ndim else squeezed[()]


def _nanmean(a: Duck, axis: Axes, keepdims: bool = False) -> object:
    return _as_reduced(_mean_of_valid(a, axis, 0)[0], axis, keepdims)


fused(np.nanmax)(_along_axis(partial(_extreme, np.fmax), "keepdims"))
fused(np.nanmin)(_along_axis(partial(_extreme, np.fmin), "keepdims"))
fused(np.nanmean)(_along_axis(_nanmean, "keepdims"))
composed(np.nanmedian)(_along_axis(_nanmedian))
for _name, _finish in (("var", np.positive), ("std", np.sqrt)):
    _register = composed(getattr(np, _name), getattr(np.ndarray, _name))
    _register(_along_axis(partial(_variance, _finish), "dtype", "ddof", "keepdims"))
    fused(getattr(np, f"nan{_name}"))(_along_axis(partial(_nanvar, _finish), "ddof", "keepdims"))
