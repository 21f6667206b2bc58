"""Gathering, scattering and sorting."""

from functools import partial
from typing import Any

import numpy as np

from arrayproto.autodiff import writes
from arrayproto.autodiff.gradients import Patch
from arrayproto.autodiff.leaves import accept_write
from arrayproto.autodiff.primitives import HANDLERS, handles, primitive, viewed
from arrayproto.autodiff.tape import IS_RECORDING
from arrayproto.autodiff.tracks import OURS, View, as_array, holder, value_of, variable_of
from arrayproto.backends.interface.indexing import is_basic
from arrayproto.common.errors import GradientError
from arrayproto.core.handle import Tracer


@primitive(a=lambda g, key: Patch(key, g))
def _gathered(a: Any, key: Any) -> Any:
    return a[key]


def getitem(a: Any, key: Any) -> Any:
    """Return ``a[key]``."""
    if not is_basic(key):
        return _gathered(a, key)
    items = key if type(key) is tuple else (key,)
    if len(items) == a.ndim and all(isinstance(item, int | np.integer) for item in items):
        return _gathered(a, key)
    return viewed(a, View("indexing", lambda x: x[key], lambda g, _: Patch(key, g), False))


def _positions_in(a: Any) -> Any:
    return np.arange(a.size, like=holder([a])).reshape(a.shape)


def _rearranged(function: Any, position: int, /, *args: Any, **options: Any) -> Any:
    """Call a function that only moves the elements of one argument, on their positions."""
    a = args[position] if position < len(args) else options.get("a", options.get("arr"))
    places = _positions_in(as_array(a, args))
    args = tuple(places if x is a else value_of(x) for x in args)
    options = {name: places if x is a else value_of(x) for name, x in options.items()}
    return as_array(a, [places]).ravel()[function(*args, **options)]


# By function, the position of that argument.
_MOVERS: dict[Any, int] = {
    np.take: 0,
    np.repeat: 0,
    np.delete: 0,
    np.resize: 0,
    np.compress: 1,
    np.extract: 1,
}
HANDLERS.update({f: partial(_rearranged, f, position) for f, position in _MOVERS.items()})


@handles(np.sort)
def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    return np.take_along_axis(a, np.argsort(a, axis, kind="stable"), axis)


@handles(np.partition)
def _partition(a: Any, kth: Any, axis: Any = -1, kind: Any = None) -> Any:
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    return np.take_along_axis(a, np.argpartition(a, kth, axis), axis)


@handles(np.choose)
def _choose(a: Any, choices: Any) -> Any:
    index, *spread = np.broadcast_arrays(a, *choices)
    if not ((index >= 0) & (index < len(spread))).all():
        raise ValueError("invalid entry in choice array")
    return np.take_along_axis(np.stack(spread), index[None].astype(np.intp), 0)[0]


def _target(array: Any, values: Any) -> Any:
    """Return an array that is about to be written, once it can take some values."""
    if IS_RECORDING.get() and variable_of(values) and not isinstance(array, Tracer):
        if not isinstance(array, OURS):
            np.asarray(values)  # which raises the error for that
        accept_write(array)
    return array


@handles(np.add.at)
def _add_at(a: Any, indices: Any, b: Any) -> None:
    if isinstance(_target(a, b), Tracer):
        writes.add_at(a, indices, b)
    else:
        np.add.at(a, indices, value_of(b))


@handles(np.subtract.at)
def _subtract_at(a: Any, indices: Any, b: Any) -> None:
    _add_at(a, indices, np.negative(b))


@handles(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    return _counted(x, weights, minlength)


@primitive(weights=lambda g, x: g[x])
def _counted(x: Any, weights: Any, minlength: int) -> Any:
    return np.bincount(x, weights, minlength)


@handles(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if hasattr(src, "dtype") and not np.can_cast(src.dtype, dst.dtype, casting):
        raise TypeError(f"cannot cast from {src.dtype} to {dst.dtype} by the rule {casting!r}")
    dst[...] = src if where is True else np.where(where, src, dst)


@handles(np.put)
def _put(a: Any, ind: Any, v: Any) -> None:
    flat, values = np.ravel(ind), np.ravel(as_array(v, [a, v]))
    if flat.size and not (-a.size <= flat.min() and flat.max() < a.size):
        raise IndexError(f"an index is out of bounds for size {a.size}")
    a[np.unravel_index(flat % a.size, a.shape)] = values[np.arange(flat.size) % len(values)]


@handles(np.putmask)
def _putmask(a: Any, mask: Any, values: Any) -> None:
    if np.shape(values) not in ((), a.shape):
        raise GradientError(
            "np.putmask has a derivative only for one value, or one for each element"
        )
    a[...] = np.where(mask, values, a)


@handles(np.place)
def _place(arr: Any, mask: Any, vals: Any) -> None:
    _put(arr, np.flatnonzero(mask), vals)
