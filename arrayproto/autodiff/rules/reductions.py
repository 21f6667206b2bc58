"""Reductions and scans."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from arrayproto.autodiff.primitives import HANDLERS, Operation, Primitive, handles, primitive
from arrayproto.autodiff.rules.ufuncs import ASSOCIATIVE, EXTREMES, lead_of
from arrayproto.autodiff.tracks import value_of
from arrayproto.core.handle import Duck, Handle
from arrayproto.core.registry import Function
from arrayproto.jit.ir.layout import Shape
from arrayproto.ops.arguments import Axes

_Axes = tuple[int, ...]

# The compiled core records these as methods, but not as functions.
_METHODS: dict[Function, str] = {np.add.reduce: "sum", np.maximum.reduce: "max"}
_METHODS |= {np.minimum.reduce: "min", np.mean: "mean"}


def _expanded(array: Duck, axes: _Axes, keepdims: bool) -> Duck:
    """Return the result of a reduction, or its gradient, with the reduced axes as ones."""
    if keepdims or not axes:
        return array
    return array[tuple([None if n in axes else slice(None) for n in range(array.ndim + len(axes))])]


def _count(shape: Shape, axes: _Axes) -> int:
    return math.prod(shape[axis] for axis in axes)


def _of_sum(g: Duck, shape: Shape, axes: _Axes, keepdims: bool) -> Duck:
    return np.broadcast_to(_expanded(g, axes, keepdims), shape)


def _of_mean(g: Duck, shape: Shape, axes: _Axes, keepdims: bool) -> Duck:
    return np.broadcast_to(_expanded(g, axes, keepdims) / _count(shape, axes), shape)


def _of_extreme(g: Duck, a: Duck, out: Duck, axes: _Axes, keepdims: bool) -> Any:
    """Share the gradient among the elements that tie. If the result is NaN, so is the gradient."""
    wins = value_of(a) == _expanded(value_of(out), axes, keepdims)
    return wins * (_expanded(g, axes, keepdims) / wins.astype(g.dtype).sum(axes, keepdims=True))


def _of_logaddexp(g: Duck, a: Duck, out: Duck, axes: _Axes, keepdims: bool) -> Any:
    shares = np.exp(lead_of(a, _expanded(out, axes, keepdims)))
    # They add up to one already, unless several terms are the same infinity.
    return _expanded(g, axes, keepdims) * (shares / shares.sum(axes, keepdims=True))


def _products_before(a: Duck) -> Duck:
    """Return for each element the product of those before it along the last axis."""
    return np.concatenate([np.ones_like(a[..., :1]), np.cumprod(a[..., :-1], -1)], -1)


def products_of_others(a: Duck) -> Duck:
    """Return for each element the product of all others along the last axis, without dividing."""
    return _products_before(a) * _products_before(a[..., ::-1])[..., ::-1]


def _of_prod(g: Duck, a: Duck, axes: _Axes, keepdims: bool) -> Duck:
    last = range(-len(axes), 0)
    moved = np.moveaxis(a, axes, last)
    rows = moved.reshape(*moved.shape[: a.ndim - len(axes)], _count(a.shape, axes))
    others = np.moveaxis(products_of_others(rows).reshape(moved.shape), last, axes)
    return _expanded(g, axes, keepdims) * others.conj()


def _axes(a: Duck, axis: Axes) -> _Axes:
    if axis is None or not a.ndim:
        return tuple(range(a.ndim))
    if type(axis) is int:
        return (normalize_axis_index(axis, a.ndim),)
    return normalize_axis_tuple(axis, a.ndim)


def _reduction(function: Function, derivative: Function, default_axis: int | None) -> Function:
    ufunc: Any = getattr(function, "__self__", None)

    def forward(a: Duck, axes: _Axes, keepdims: bool, **options: object) -> object:
        if function in _METHODS and isinstance(a, Handle) and not options:
            return getattr(a, _METHODS[function])(axes, keepdims=keepdims)
        return function(a, axes, keepdims=keepdims, **options)

    apply = Primitive(function.__name__, forward, "a axes keepdims", a=derivative)

    def handler(
        a: Duck,
        axis: Axes = default_axis,
        dtype: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: object = None,
        where: Duck | bool = True,
    ) -> object:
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


for _ufunc in EXTREMES:
    HANDLERS[_ufunc.reduce] = _reduction(_ufunc.reduce, _of_extreme, 0)
HANDLERS[np.add.reduce] = _reduction(np.add.reduce, _of_sum, 0)
HANDLERS[np.multiply.reduce] = _reduction(np.multiply.reduce, _of_prod, 0)
HANDLERS[np.logaddexp.reduce] = _reduction(np.logaddexp.reduce, _of_logaddexp, 0)
HANDLERS[np.sum] = _reduction(np.add.reduce, _of_sum, None)
HANDLERS[np.prod] = _reduction(np.multiply.reduce, _of_prod, None)
HANDLERS[np.mean] = _reduction(np.mean, _of_mean, None)
handles(np.max, np.amax)(_without_dtype(HANDLERS[np.maximum.reduce]))
handles(np.min, np.amin)(_without_dtype(HANDLERS[np.minimum.reduce]))
handles(np.nanmax)(_without_dtype(HANDLERS[np.fmax.reduce]))
handles(np.nanmin)(_without_dtype(HANDLERS[np.fmin.reduce]))


def _of_variance(g: Duck, a: Duck, axes: _Axes, keepdims: bool, ddof: float) -> Any:
    scale = _expanded(g, axes, keepdims) * (2 / (_count(a.shape, axes) - ddof))
    return scale * (a - a.mean(axes, keepdims=True))


@primitive(a=_of_variance)
def _variance(a: Duck, axes: _Axes, keepdims: bool, ddof: float) -> Any:
    return a.var(axes, ddof=ddof, keepdims=keepdims)


@handles(np.var)
def _var(
    a: Duck,
    axis: Axes = None,
    dtype: Any = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float = 0,
) -> object:
    a = a if dtype is None else a.astype(dtype, copy=False)
    return _variance(a, _axes(a, axis), bool(keepdims), ddof or correction)


@handles(np.ptp)
def _ptp(a: Duck, axis: Axes = None, out: None = None, keepdims: bool = False) -> Any:
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


def _of_cumsum(g: Duck, axis: int) -> Duck:
    return np.flip(np.cumsum(np.flip(g, axis), axis), axis)


def _of_cumprod(g: Duck, a: Duck, axis: int) -> Duck:
    """Solve ``r[i] = g[i] + a[i + 1] * r[i + 1]`` by doubling, which needs no division."""
    g, a = (np.moveaxis(x, axis, -1) for x in (g, a.conj()))
    length, reach = a.shape[-1], 1
    factors = a[..., 1:]
    while reach < length:
        reached = g[..., :-reach] + factors * g[..., reach:]
        g = np.concatenate([reached, g[..., -reach:]], -1)
        factors, reach = factors[..., :-reach] * factors[..., reach:], 2 * reach
    return np.moveaxis(g * _products_before(a), -1, axis)


def _scan(apply: Operation, a: Duck, axis: int | None = None, dtype: object = None) -> Duck:
    a, axis = (a.ravel(), 0) if axis is None or not a.ndim else (a, axis)
    return apply(a, normalize_axis_index(axis, a.ndim), dtype)


def _accumulate(apply: Operation, a: Duck, axis: int | None = 0, dtype: object = None) -> Duck:
    return _scan(apply, a, axis, dtype)


_running_sum = Primitive("running_sum", np.cumsum, "a axis dtype", a=_of_cumsum)
_running_product = Primitive("running_product", np.cumprod, "a axis dtype", a=_of_cumprod)
HANDLERS[np.cumsum] = partial(_scan, _running_sum)
HANDLERS[np.cumprod] = partial(_scan, _running_product)
HANDLERS[np.add.accumulate] = partial(_accumulate, _running_sum)
HANDLERS[np.multiply.accumulate] = partial(_accumulate, _running_product)


def _running_extreme(ufunc: np.ufunc, a: Duck, axis: int = 0) -> Duck:
    values, steps = np.moveaxis(a, axis, -1), np.arange(a.shape[axis])
    running = ufunc.accumulate(value_of(values), -1)
    is_extreme = (value_of(values) == running) | (np.isnan(value_of(values)) & np.isnan(running))
    places = np.maximum.accumulate(np.where(is_extreme, steps, 0), -1)
    return np.moveaxis(np.take_along_axis(values, places, -1), -1, axis)


def _by_doubling(ufunc: np.ufunc, a: Duck, axis: int = 0) -> Duck:
    """Accumulate in rounds, each of which doubles how far back an element has reached."""
    values, reach = np.moveaxis(a, axis, 0).copy(), 1
    while reach < len(values):
        values = np.concatenate([values[:reach], ufunc(values[:-reach], values[reach:])])
        reach *= 2
    return np.moveaxis(values, 0, axis)


@handles(np.subtract.accumulate)
def _running_difference(a: Duck, axis: int = 0) -> Duck:
    values = np.moveaxis(a, axis, 0)
    return np.moveaxis(np.cumsum(np.concatenate([values[:1], -values[1:]]), 0), 0, axis)


HANDLERS.update({ufunc.accumulate: partial(_running_extreme, ufunc) for ufunc in EXTREMES})
for _ufunc in ASSOCIATIVE:
    HANDLERS.setdefault(_ufunc.accumulate, partial(_by_doubling, _ufunc))
