"""Reductions and scans."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from arrayproto.autodiff.primitives import HANDLERS, Primitive, handles, primitive
from arrayproto.autodiff.tracks import value_of
from arrayproto.core.registry import Function

_PARAMETERS = ["a", "axes", "keepdims"]


def _kept(array: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    """Return the result of a reduction, or its gradient, with the reduced axes as ones."""
    ndim = array.ndim + len(axes)
    key = tuple(None if axis in axes else slice(None) for axis in range(ndim))
    return array if keepdims or not key else array[key]


def _count(shape: tuple[int, ...], axes: tuple[int, ...]) -> int:
    return math.prod(shape[axis] for axis in axes)


def _of_sum(g: Any, shape: Any, axes: Any, keepdims: Any) -> Any:
    return np.broadcast_to(_kept(g, axes, keepdims), shape)


def _of_mean(g: Any, shape: Any, axes: Any, keepdims: Any) -> Any:
    return np.broadcast_to(_kept(g, axes, keepdims) / _count(shape, axes), shape)


def _of_extreme(g: Any, a: Any, out: Any, axes: Any, keepdims: Any) -> Any:
    """Share the gradient among the elements that tie. If the result is NaN, so is the gradient."""
    wins = value_of(a) == _kept(value_of(out), axes, keepdims)
    return wins * (_kept(g, axes, keepdims) / wins.sum(axes, g.dtype, keepdims=True))


def _of_logaddexp(g: Any, a: Any, out: Any, axes: Any, keepdims: Any) -> Any:
    return _kept(g, axes, keepdims) * np.exp(a - _kept(out, axes, keepdims))


def _products_before(a: Any) -> Any:
    """Return for each element the product of those before it along the last axis."""
    return np.concatenate([np.ones_like(a[..., :1]), np.cumprod(a[..., :-1], -1)], -1)


def products_of_others(a: Any) -> Any:
    """Return for each element the product of all others along the last axis, without dividing."""
    return _products_before(a) * _products_before(a[..., ::-1])[..., ::-1]


def _of_prod(g: Any, a: Any, axes: Any, keepdims: Any) -> Any:
    last = range(-len(axes), 0)
    moved = np.moveaxis(a, axes, last)
    rows = moved.reshape(*moved.shape[: a.ndim - len(axes)], _count(a.shape, axes))
    others = np.moveaxis(products_of_others(rows).reshape(moved.shape), last, axes)
    return _kept(g, axes, keepdims) * others.conj()


def _axes(a: Any, axis: Any) -> tuple[int, ...]:
    return (
        tuple(range(a.ndim)) if axis is None or not a.ndim else normalize_axis_tuple(axis, a.ndim)
    )


def _reduction(function: Function, derivative: Function, default_axis: int | None) -> Function:
    ufunc: Any = getattr(function, "__self__", None)

    def forward(a: Any, axes: Any, keepdims: Any, **options: Any) -> Any:
        return function(a, axes, keepdims=keepdims, **options)

    apply = Primitive(function.__name__, forward, _PARAMETERS, {"a": derivative})

    def handler(
        a: Any,
        axis: Any = default_axis,
        dtype: Any = None,
        out: None = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        axes, options = _axes(a, axis), {} if dtype is None else {"dtype": dtype}
        if where is not True and ufunc is None:  # a mean
            count = np.broadcast_to(where, a.shape).sum(axes, a.dtype, keepdims=keepdims)
            return np.sum(a, axes, dtype, keepdims=keepdims, where=where) / count
        if where is not True:
            if ufunc.identity is None and initial is None:
                raise ValueError(f"{ufunc.__name__} has no identity, so where= needs initial=")
            a = np.where(where, a, value_of(initial) if ufunc.identity is None else ufunc.identity)
        result = apply(a, axes, bool(keepdims), **options)
        return result if initial is None else ufunc(result, initial)

    return handler


def _without_dtype(handler: Function) -> Function:
    return lambda a, axis=None, *args, **options: handler(a, axis, None, *args, **options)


_FOLDS: dict[Any, Function] = {
    np.add: _of_sum,
    np.multiply: _of_prod,
    np.logaddexp: _of_logaddexp,
    **dict.fromkeys([np.maximum, np.minimum, np.fmax, np.fmin], _of_extreme),
}
for _ufunc, _derivative in _FOLDS.items():
    HANDLERS[_ufunc.reduce] = _reduction(_ufunc.reduce, _derivative, 0)
HANDLERS[np.sum] = _reduction(np.add.reduce, _of_sum, None)
HANDLERS[np.prod] = _reduction(np.multiply.reduce, _of_prod, None)
HANDLERS[np.mean] = _reduction(np.mean, _of_mean, None)
handles(np.max, np.amax)(_without_dtype(HANDLERS[np.maximum.reduce]))
handles(np.min, np.amin)(_without_dtype(HANDLERS[np.minimum.reduce]))
handles(np.nanmax)(_without_dtype(HANDLERS[np.fmax.reduce]))
handles(np.nanmin)(_without_dtype(HANDLERS[np.fmin.reduce]))


def _of_variance(g: Any, a: Any, axes: Any, keepdims: Any, ddof: Any) -> Any:
    scale = _kept(g, axes, keepdims) * (2 / (_count(a.shape, axes) - ddof))
    return scale * (a - a.mean(axes, keepdims=True))


@primitive(a=_of_variance)
def _variance(a: Any, axes: Any, keepdims: Any, ddof: Any) -> Any:
    return a.var(axes, ddof=ddof, keepdims=keepdims)


@handles(np.var)
def _var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    correction: Any = 0,
) -> Any:
    a = a if dtype is None else a.astype(dtype, copy=False)
    return _variance(a, _axes(a, axis), bool(keepdims), ddof or correction)


@handles(np.std)
def _std(*args: Any, **options: Any) -> Any:
    return np.sqrt(np.var(*args, **options))


@handles(np.ptp)
def _ptp(a: Any, axis: Any = None, out: None = None, keepdims: Any = False) -> Any:
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


@primitive(a=lambda g, axis: np.flip(np.cumsum(np.flip(g, axis), axis), axis))
def _running_sum(a: Any, axis: int, dtype: Any) -> Any:
    return np.cumsum(a, axis, dtype)


def _of_cumprod(g: Any, a: Any, axis: int) -> Any:
    """Solve ``r[i] = g[i] + a[i + 1] * r[i + 1]`` by doubling, which needs no division."""
    g, a = (np.moveaxis(x, axis, -1) for x in (g, a.conj()))
    length, reach = a.shape[-1], 1
    factors = a[..., 1:]
    while reach < length:
        reached = g[..., :-reach] + factors * g[..., reach:]
        g = np.concatenate([reached, g[..., -reach:]], -1)
        factors, reach = factors[..., :-reach] * factors[..., reach:], 2 * reach
    return np.moveaxis(g * _products_before(a), -1, axis)


@primitive(a=_of_cumprod)
def _running_product(a: Any, axis: int, dtype: Any) -> Any:
    return np.cumprod(a, axis, dtype)


def _scan(
    apply: Function, default_axis: int | None, a: Any, axis: Any = ..., dtype: Any = None
) -> Any:
    axis = default_axis if axis is ... else axis
    a, axis = (a.ravel(), 0) if axis is None or not a.ndim else (a, axis)
    return apply(a, normalize_axis_index(axis, a.ndim), dtype)


for _function, _ufunc, _apply in (
    (np.cumsum, np.add, _running_sum),
    (np.cumprod, np.multiply, _running_product),
):
    HANDLERS[_function] = partial(_scan, _apply, None)
    HANDLERS[_ufunc.accumulate] = partial(_scan, _apply, 0)


def _running_extreme(ufunc: np.ufunc, a: Any, axis: int = 0) -> Any:
    values, steps = np.moveaxis(a, axis, -1), np.arange(a.shape[axis])
    is_record = value_of(values) == ufunc.accumulate(value_of(values), -1)
    places = np.maximum.accumulate(np.where(is_record | np.isnan(value_of(values)), steps, 0), -1)
    return np.moveaxis(np.take_along_axis(values, places, -1), -1, axis)


HANDLERS.update({f.accumulate: partial(_running_extreme, f) for f in (np.maximum, np.minimum)})
