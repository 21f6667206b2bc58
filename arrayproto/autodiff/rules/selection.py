"""Gathering, scattering and sorting."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from arrayproto.autodiff import writes
from arrayproto.autodiff.gradients import Patch
from arrayproto.autodiff.leaves import accept_write
from arrayproto.autodiff.primitives import HANDLERS, Primitive, handles, viewed
from arrayproto.autodiff.tape import IS_RECORDING
from arrayproto.autodiff.tracks import OURS, ViewRule, as_array, holder, value_of, variable_of
from arrayproto.backends.interface.indexing import is_basic
from arrayproto.common.errors import GradientError
from arrayproto.core.handle import Duck, Tracer
from arrayproto.core.registry import Function

_gathered = Primitive("gathered", operator.getitem, "a key", a=lambda g, key: Patch(key, g))


def getitem(a: Any, key: Any) -> Any:
    """Return ``a[key]``."""
    if not is_basic(key):
        return _gathered(a, key)
    items = key if type(key) is tuple else (key,)
    if len(items) == a.ndim and all(isinstance(item, int | np.integer) for item in items):
        return _gathered(a, key)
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


@handles(np.sort)
def _sort(a: Duck, axis: int | None = -1, kind: object = None, *, stable: object = None) -> Duck:
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    return np.take_along_axis(a, np.argsort(a, axis, kind="stable"), axis)


@handles(np.partition)
def _partition(a: Duck, kth: int | Duck, axis: int | None = -1, kind: object = None) -> Duck:
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    return np.take_along_axis(a, np.argpartition(a, kth, axis), axis)


@handles(np.choose)
def _choose(a: Duck, choices: Sequence[ArrayLike]) -> Any:
    index, *options = np.broadcast_arrays(a, *choices)
    if not ((index >= 0) & (index < len(options))).all():
        raise ValueError("invalid entry in choice array")
    return np.take_along_axis(np.stack(options), index[None].astype(np.intp), 0)[0]


@handles(np.add.at)
def _add_at(a: Duck, indices: Any, b: Duck) -> None:
    if IS_RECORDING.get() and variable_of(b) and not isinstance(a, Tracer):
        if not isinstance(a, OURS):
            np.asarray(b)  # raises the error for writing tracked values into an ndarray
        accept_write(a)
    if isinstance(a, Tracer):
        writes.add_at(a, indices, b)
    else:
        np.add.at(a, indices, value_of(b))


@handles(np.subtract.at)
def _subtract_at(a: Duck, indices: object, b: Duck) -> None:
    _add_at(a, indices, np.negative(b))


_counted = Primitive("counted", np.bincount, "x weights minlength", weights=lambda g, x: g[x])
HANDLERS[np.bincount] = lambda x, weights=None, minlength=0: _counted(x, weights, minlength)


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
