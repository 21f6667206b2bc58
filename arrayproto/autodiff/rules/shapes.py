"""Views, copies, joins and new arrays."""

from functools import partial
from itertools import accumulate, pairwise, product
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from arrayproto.autodiff.dispatch import WANT_LIKE, untracked
from arrayproto.autodiff.gradients import Patch
from arrayproto.autodiff.primitives import HANDLERS, handles, primitive, viewed
from arrayproto.autodiff.tracks import OURS, View, as_array, holder, lifted, record, value_of
from arrayproto.common.trees import instances_in
from arrayproto.core.handle import Tracer, backend_of, storage_of, view_of


@handles(np.transpose)
def transpose(a: Any, axes: Any = None) -> Any:
    """As NumPy's function."""
    axes = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    undo = sorted(range(len(axes)), key=axes.__getitem__)
    view = View("transpose", lambda x: x.transpose(axes), lambda g, _: g.transpose(undo), True)
    return viewed(a, view)


@handles(np.swapaxes)
def _swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    axes = list(range(a.ndim))
    first, second = (normalize_axis_index(axis, a.ndim) for axis in (axis1, axis2))
    axes[first], axes[second] = second, first
    return transpose(a, axes)


def _is_view_of(view: Any, array: Any) -> bool:
    new, old = holder([view]), holder([array])
    if storage_of(old) is None:
        return np.may_share_memory(view_of(new), view_of(old))
    return storage_of(new) is storage_of(old)


@primitive(a=lambda g, shape, order: g.reshape(shape, order=order))
def _reshaped_copy(a: Any, result: Any, order: str) -> Any:
    return result


@handles(np.reshape)
def reshape(a: Any, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Any:
    """As NumPy's function."""
    order = ("F" if a.flags.fnc else "C") if order == "A" else order
    value = value_of(a).reshape(shape, order=order, **({} if copy is None else {"copy": copy}))
    if not _is_view_of(value, a):
        result = _reshaped_copy(a, value, order)
    else:
        make = partial(_reshape_to, value.shape, order)
        view = View("reshape", make, lambda g, form: _reshape_to(form.shape, order, g), True)
        result = viewed(a, view, value)
    if isinstance(result, Tracer):
        result._track.is_scalar = False
    return result


def _reshape_to(shape: Any, order: str, array: Any) -> Any:
    return array.reshape(shape, order=order)


@handles(np.ravel)
def _ravel(a: Any, order: Any = "C") -> Any:
    if order == "K":
        a, order = a.transpose(np.argsort([-abs(step) for step in a.strides], kind="stable")), "C"
    order = ("F" if a.flags.fnc else "C") if order == "A" else order
    return reshape(a if a.flags[order] else a.copy(order), -1, order)


@handles(np.squeeze)
def _squeeze(a: Any, axis: Any = None) -> Any:
    return reshape(a, value_of(a).squeeze(axis).shape)


@handles(np.broadcast_to)
def _broadcast_to(array: Any, shape: Any, subok: Any = False) -> Any:
    make = partial(np.broadcast_to, shape=shape)
    return viewed(array, View("broadcast_to", make, lambda g, _: g, False))


@handles(np.broadcast_arrays)
def _broadcast_arrays(*args: Any, subok: Any = False) -> Any:
    arrays = [as_array(arg, args) for arg in args]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return tuple(x if x.shape == shape else np.broadcast_to(x, shape) for x in arrays)


@handles(np.diagonal)
def _diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    def spread(g: Any, form: Any) -> Any:
        total, steps = np.zeros(*form, like=g), np.arange(g.shape[-1])
        square = np.moveaxis(total, (axis1, axis2), (-2, -1))
        square[..., steps + max(-offset, 0), steps + max(offset, 0)] = g
        return total

    return viewed(a, View("diagonal", lambda x: x.diagonal(offset, axis1, axis2), spread, False))


@handles(sliding_window_view)
def _windows(x: Any, window_shape: Any, axis: Any = None) -> Any:
    lengths = tuple(window_shape) if np.iterable(window_shape) else (window_shape,)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)

    def spread(g: Any, form: Any) -> list[Patch]:
        patches = []
        for place in product(*map(range, lengths)):
            starts = [0] * len(form.shape)
            for one_axis, step in zip(axes, place, strict=True):
                starts[one_axis] += step
            key = tuple(slice(at, at + n) for at, n in zip(starts, g.shape, strict=False))
            patches.append(Patch(key, g[(..., *place)]))
        return patches

    make = partial(sliding_window_view, window_shape=lengths, axis=axis)
    return viewed(x, View("sliding_window_view", make, spread, False))


@handles(np.real)
def _real(val: Any) -> Any:
    view = View("real", lambda x: x.real, lambda g, _: g, False)
    return viewed(val, view) if val.dtype.kind == "c" else val


@handles(np.imag)
def _imag(val: Any) -> Any:
    view = View("imag", lambda x: x.imag, lambda g, _: 1j * g, False)
    return viewed(val, view) if val.dtype.kind == "c" else np.zeros_like(val)


@primitive(a=lambda g: g)
def _converted(a: Any, dtype: Any, order: Any, casting: Any) -> Any:
    return a.astype(dtype, order, casting)


@handles(np.astype)
def astype(
    x: Any,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: Any = True,
    copy: Any = True,
) -> Any:
    """As ``ndarray.astype``."""
    if not copy and np.dtype(dtype) == x.dtype and (order in "KA" or x.flags[order]):
        return x
    if np.dtype(dtype).kind not in "biufc":
        x._refuse_leaving(f"converting to {np.dtype(dtype)}")
    result = _converted(x, dtype, order, casting)
    if isinstance(result, Tracer):
        result._track.is_scalar = x._track.is_scalar
    return result


@handles(np.copy)
def _copy(a: Any, order: Any = "K", subok: Any = False) -> Any:
    return astype(a, a.dtype, order)


@primitive(a=lambda g, home: g.to_device(home))
def _moved(a: Any, moved: Any, home: str) -> Any:
    return moved


def to_device(a: Any, device: str, stream: None) -> Any:
    """As `Array.to_device`."""
    moved = value_of(a).to_device(device, stream=stream)
    return a if moved is value_of(a) else _moved(a, moved, backend_of(holder([a])).device)


@primitive(a=lambda g, shift, axis: np.roll(g, np.negative(shift), axis))
def _rolled(a: Any, shift: Any, axis: Any) -> Any:
    return np.roll(a, shift, axis)


@handles(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    return _rolled(a, shift, axis)


def _pull_parts(gradients: list[Any], keys: list[Any], wanted: list[bool]) -> list[Any]:
    return [gradients[0].value[key] for key in keys]


@handles(np.concatenate)
def _concatenate(
    arrays: Any, axis: Any = 0, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    parts = [x if isinstance(x, OURS) else np.asarray(x, like=holder([arrays])) for x in arrays]
    parts = [x if np.ndim(x) else np.ravel(x) for x in parts] if axis is None else parts
    parts, axis = ([x.ravel() for x in parts], 0) if axis is None else (parts, axis)
    options = {} if dtype is None else {"dtype": dtype, "casting": casting}
    result = np.concatenate(list(map(value_of, parts)), axis, **options)
    before = (slice(None),) * normalize_axis_index(axis, result.ndim)
    edges = accumulate((part.shape[axis] for part in parts), initial=0)
    keys = [(*before, slice(*pair)) for pair in pairwise(edges)]
    return record("concatenate", _pull_parts, parts, [result], lambda: keys)[0]


def _nested(prototype: Any, items: Any) -> Any:
    if isinstance(items, OURS) or not instances_in(items, Tracer):
        return items if isinstance(items, OURS) else np.array(items, like=holder([prototype]))
    return np.stack([_nested(prototype, item) for item in items])


@handles(np.array)
def _array(
    prototype: Any,
    /,
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: Any = False,
    ndmin: int = 0,
) -> Any:
    if not instances_in(object, Tracer):
        options = {"copy": copy, "order": order, "ndmin": ndmin, "like": holder([prototype])}
        made = np.array(object, dtype, **options)
        return lifted(made) if copy or type(object) in (list, tuple) else made
    array = _nested(prototype, object)
    dtype, is_new = array.dtype if dtype is None else dtype, array is not object
    array = array.astype(dtype, order or "K", copy=bool(copy) and not is_new)
    if isinstance(array, Tracer) and array._track.is_scalar and copy:
        array._track.is_scalar = False
    return array[(None,) * (ndmin - array.ndim)] if ndmin > array.ndim else array


@handles(np.asarray, np.asanyarray)
def _asarray(
    prototype: Any, /, a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None
) -> Any:
    return _array(prototype, a, dtype, copy=copy, order=order)


@handles(np.ascontiguousarray)
def _ascontiguousarray(prototype: Any, /, a: Any, dtype: Any = None) -> Any:
    return _array(prototype, a, dtype, copy=None, order="C", ndmin=1)


@handles(np.asfortranarray)
def _asfortranarray(prototype: Any, /, a: Any, dtype: Any = None) -> Any:
    return _array(prototype, a, dtype, copy=None, order="F", ndmin=1)


def _made(function: Any, prototype: Any, /, *args: Any, **options: Any) -> Any:
    return lifted(function(*args, **options, like=holder([prototype])))


@handles(np.full)
def _full(
    prototype: Any,
    /,
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "C",
    device: None = None,
) -> Any:
    if not isinstance(fill_value, Tracer.concrete):
        return _made(np.full, prototype, shape, fill_value, dtype, order)
    return np.broadcast_to(fill_value, shape).astype(dtype or fill_value.dtype, order)


@handles(np.full_like)
def _full_like(a: Any, fill_value: Any, *args: Any, **options: Any) -> Any:
    if not isinstance(fill_value, Tracer):
        return untracked(np.full_like, a, fill_value, *args, **options)
    result = untracked(np.empty_like, as_array(a, [fill_value]), *args, **options)
    result[...] = fill_value
    return result


_MAKERS = np.empty, np.zeros, np.ones, np.arange, np.eye, np.identity, np.tri
HANDLERS.update({function: partial(_made, function) for function in _MAKERS})
WANT_LIKE.update(_MAKERS, [np.full, np.array, np.asarray, np.asanyarray])
WANT_LIKE.update([np.ascontiguousarray, np.asfortranarray])
