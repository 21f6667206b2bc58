"""Gathering, placing and sorting."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from arrayproto.autodiff.gradients import Patch
from arrayproto.autodiff.primitives import HANDLERS, Primitive, handles, viewed
from arrayproto.autodiff.rules.composites import through_source
from arrayproto.autodiff.tracks import ViewRule, as_array, holder, value_of
from arrayproto.backends.interface.indexing import is_basic
from arrayproto.common.errors import GradientError
from arrayproto.core.handle import Duck
from arrayproto.core.registry import Function
from arrayproto.ops.arguments import Axes

_gathered = Primitive("gathered", operator.getitem, "a key", a=lambda g, key: Patch(key, g))


def getitem(a: Any, key: Any) -> Any:
    """Return ``a[key]``."""
    if not is_basic(key):
        return _gathered(a, key)
    items = key if type(key) is tuple else (key,)
    if len(items) == a.ndim and all(isinstance(item, int | np.integer) for item in items):
        return _gathered(a, key)
    if all(item is None or item is Ellipsis or item == slice(None) for item in items):
        # It only adds axes, so its gradient fuses.
        view = ViewRule("indexing", lambda x: x[key], lambda g, spec: g.reshape(spec.shape), True)
        return viewed(a, view)
    return viewed(a, ViewRule("indexing", lambda x: x[key], lambda g, _: Patch(key, g), False))


def _rearranged(function: Function, position: int, /, *args: object, **options: object) -> object:
    """Call a function that only moves the elements of one argument on their indices, and gather."""
    a = args[position] if position < len(args) else options.get("a", options.get("arr"))
    array = as_array(a, args)
    places = np.arange(array.size, like=holder([array])).reshape(array.shape)
    args = tuple(places if x is a else value_of(x) for x in args)
    options = {name: places if x is a else value_of(x) for name, x in options.items()}
    return as_array(a, [places]).ravel()[function(*args, **options)]


HANDLERS.update({f: partial(_rearranged, f, 0) for f in (np.take, np.repeat, np.delete, np.resize)})
HANDLERS.update({f: partial(_rearranged, f, 1) for f in (np.compress, np.extract)})


@handles(np.take_along_axis)
def _take_along_axis(arr: Duck, indices: Duck, axis: int | None = -1) -> object:
    arr, axis = (arr.ravel(), 0) if axis is None else (arr, axis)  # NumPy would convert `arr.flat`
    return through_source(np.take_along_axis, arr, indices, axis)


@handles(np.sort)
def _sort(a: Duck, axis: int | None = -1, kind: object = None, *, stable: object = None) -> Duck:
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    return np.take_along_axis(a, np.argsort(a, axis, kind="stable"), axis)


@handles(np.partition)
def _partition(a: Duck, kth: int | Duck, axis: int | None = -1, kind: object = None) -> Duck:
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    return np.take_along_axis(a, np.argpartition(a, kth, axis), axis)


def _nan_statistic(function: Function, a: Duck, axis: Axes, keepdims: bool) -> Any:
    """Return quantiles that skip NaN. The same statistic of the ranks tells where each one lies."""
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    kept = tuple(n for at, n in enumerate(a.shape) if at not in axes)
    length = math.prod(a.shape[at] for at in axes)
    lines = np.sort(np.moveaxis(a, axes, range(-len(axes), 0)).reshape(math.prod(kept), length))
    lines = lines if length else np.full((len(lines), 1), np.nan, a.dtype, like=a)
    ranks = np.where(np.asarray(np.isnan(lines)), np.nan, np.arange(lines.shape[1]))
    places = np.nan_to_num(function(ranks, axis=1))
    low, high = (lines[np.arange(len(lines)), f(places).astype(int)] for f in (np.floor, np.ceil))
    weights = (places % 1).astype(a.dtype)
    result = (1 - weights) * low + weights * np.where(weights == 0, 0, high)
    shape = tuple(1 if at in axes else n for at, n in enumerate(a.shape)) if keepdims else kept
    return result.reshape(places.shape[:-1] + shape)[()]


def _nanquantile(
    function: Function,
    a: Duck,
    q: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> object:
    return _nan_statistic(partial(function, q=np.asarray(q), method=method), a, axis, keepdims)


@handles(np.nanmedian)
def _nanmedian(
    a: Duck,
    axis: Axes = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> object:
    return _nan_statistic(np.nanmedian, a, axis, keepdims)


HANDLERS.update({f: partial(_nanquantile, f) for f in (np.nanquantile, np.nanpercentile)})


@handles(np.choose)
def _choose(a: Duck, choices: Sequence[ArrayLike]) -> Any:
    index, *options = np.broadcast_arrays(a, *choices)
    if not ((index >= 0) & (index < len(options))).all():
        raise ValueError("invalid entry in choice array")
    return np.take_along_axis(np.stack(options), index[None].astype(np.intp), 0)[0]


@handles(np.copyto)
def _copyto(dst: Duck, src: Duck, casting: Any = "same_kind", where: ArrayLike = True) -> None:
    if hasattr(src, "dtype") and not np.can_cast(src.dtype, dst.dtype, casting):
        raise TypeError(f"cannot cast from {src.dtype} to {dst.dtype} by the rule {casting!r}")
    dst[...] = src if where is True else np.where(where, src, dst)


@handles(np.put)
def _put(a: Duck, ind: ArrayLike, v: ArrayLike) -> None:
    flat, values = np.ravel(ind), np.ravel(as_array(v, [a, v]))
    if flat.size and not (-a.size <= flat.min() and flat.max() < a.size):
        raise IndexError(f"an index is out of bounds for size {a.size}")
    a[np.unravel_index(flat % a.size, a.shape)] = values[np.arange(flat.size) % len(values)]


@handles(np.putmask)
def _putmask(a: Duck, mask: ArrayLike, values: ArrayLike) -> None:
    if np.shape(values) not in ((), a.shape):
        raise GradientError(
            "np.putmask has a derivative only for one value, or one for each element"
        )
    a[...] = np.where(mask, values, a)


@handles(np.place)
def _place(arr: Duck, mask: ArrayLike, vals: ArrayLike) -> None:
    _put(arr, np.flatnonzero(mask), vals)
