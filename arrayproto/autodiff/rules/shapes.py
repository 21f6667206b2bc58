"""Views, copies, joins and new arrays."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise, product
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from arrayproto.autodiff import tracks
from arrayproto.autodiff.dispatch import NEED_PROTOTYPE, untracked
from arrayproto.autodiff.gradients import Gradient, Patch
from arrayproto.autodiff.primitives import HANDLERS, Primitive, handles, primitive, viewed
from arrayproto.autodiff.tape import ArraySpec
from arrayproto.autodiff.tracks import OURS, ViewRule, as_array, holder, lifted, value_of
from arrayproto.common.trees import instances_in
from arrayproto.core.handle import Duck, Tracer, backend_of, storage_of, view_of
from arrayproto.core.registry import Function
from arrayproto.jit.ir.layout import Shape
from arrayproto.ops.arguments import Order


@handles(np.transpose)
def transpose(a: Any, axes: Any = None) -> Any:
    """As NumPy's function."""
    axes = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    undo = tuple(sorted(range(len(axes)), key=axes.__getitem__))
    view = ViewRule("transpose", lambda x: x.transpose(axes), lambda g, _: g.transpose(undo), True)
    return viewed(a, view)


@handles(np.swapaxes)
def _swapaxes(a: Duck, axis1: int, axis2: int) -> Any:
    axes = list(range(a.ndim))
    first, second = (normalize_axis_index(axis, a.ndim) for axis in (axis1, axis2))
    axes[first], axes[second] = second, first
    return transpose(a, axes)


@handles(np.matrix_transpose, np.linalg.matrix_transpose)
def _matrix_transpose(x: Duck) -> Any:
    return viewed(x, ViewRule("transpose", lambda a: a.mT, lambda g, _: g.mT, True))


def _is_view_of(view: object, array: object) -> bool:
    new, old = holder([view]), holder([array])
    if storage_of(old) is None:
        return np.may_share_memory(view_of(new), view_of(old))
    return storage_of(new) is storage_of(old)


@primitive(a=lambda g, shape, order: g.reshape(shape, order=order))
def _reshaped_copy(a: Duck, result: Duck, order: str) -> Duck:
    return result


@handles(np.reshape)
def reshape(a: Any, shape: object, order: Order = "C", *, copy: bool | None = None) -> Duck:
    """As NumPy's function."""
    order = ("F" if a.flags.fnc else "C") if order == "A" else order
    value = value_of(a).reshape(shape, order=order, **({} if copy is None else {"copy": copy}))
    if not _is_view_of(value, a):
        result: Duck = _reshaped_copy(a, value, order)
    else:
        make = partial(_reshape_to, value.shape, order)
        view = ViewRule("reshape", make, lambda g, spec: _reshape_to(spec.shape, order, g), True)
        result = viewed(a, view, value)
    if isinstance(result, Tracer):
        tracks.track_of(result).is_scalar = False
    return result


def _reshape_to(shape: Shape, order: Any, array: Duck) -> Duck:
    return array.reshape(shape, order=order)


@handles(np.ravel)
def _ravel(a: Duck, order: Order = "C") -> Duck:
    if order == "K":
        a, order = a.transpose(np.argsort([-abs(step) for step in a.strides], kind="stable")), "C"
    order = ("F" if a.flags.fnc else "C") if order == "A" else order
    return reshape(a if a.flags[order] else a.copy(order), -1, order)


@handles(np.squeeze)
def _squeeze(a: Duck, axis: object = None) -> Duck:
    return reshape(a, value_of(a).squeeze(axis).shape)


@handles(np.broadcast_to)
def _broadcast_to(array: Duck, shape: int | Shape, subok: bool = False) -> Any:
    make = partial(np.broadcast_to, shape=shape)
    return viewed(array, ViewRule("broadcast_to", make, lambda g, _: g, False))


@handles(np.broadcast_arrays)
def _broadcast_arrays(*args: object, subok: bool = False) -> tuple[Duck, ...]:
    arrays = [as_array(arg, args) for arg in args]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return tuple(x if x.shape == shape else np.broadcast_to(x, shape) for x in arrays)


@handles(np.diagonal)
def _diagonal(a: Duck, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    def pullback(g: Duck, spec: ArraySpec) -> Duck:
        total, steps = np.zeros(*spec, like=g), np.arange(g.shape[-1])
        square = np.moveaxis(total, (axis1, axis2), (-2, -1))
        square[..., steps + max(-offset, 0), steps + max(offset, 0)] = g
        return total

    view = ViewRule("diagonal", lambda x: x.diagonal(offset, axis1, axis2), pullback, False)
    return viewed(a, view)


@handles(sliding_window_view)
def _windows(x: Duck, window_shape: Any, axis: int | Shape | None = None) -> Any:
    lengths = tuple(window_shape) if np.iterable(window_shape) else (window_shape,)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)

    def pullback(g: Any, spec: ArraySpec) -> list[Patch]:
        patches = []
        for place in product(*map(range, lengths)):
            starts = [0] * len(spec.shape)
            for one_axis, step in zip(axes, place, strict=True):
                starts[one_axis] += step
            key = tuple(slice(at, at + n) for at, n in zip(starts, g.shape, strict=False))
            patches.append(Patch(key, g[(..., *place)]))
        return patches

    make = partial(sliding_window_view, window_shape=lengths, axis=axis)
    return viewed(x, ViewRule("sliding_window_view", make, pullback, False))


@handles(np.real)
def _real(val: Duck) -> Duck:
    view = ViewRule("real", lambda x: x.real, lambda g, _: g, False)
    return viewed(val, view) if val.dtype.kind == "c" else val


@handles(np.imag)
def _imag(val: Duck) -> Duck:
    view = ViewRule("imag", lambda x: x.imag, lambda g, _: 1j * g, False)
    return viewed(val, view) if val.dtype.kind == "c" else np.zeros_like(val)


@primitive(a=lambda g: g)
def _converted(a: Duck, dtype: DTypeLike, order: Order, casting: Any) -> Duck:
    return a.astype(dtype, order) if casting == "unsafe" else a.astype(dtype, order, casting)


@handles(np.astype)
def astype(
    x: Any,
    dtype: DTypeLike,
    order: Order = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    """As ``ndarray.astype``."""
    if not copy and np.dtype(dtype) == x.dtype and (order in "KA" or x.flags[order]):
        return x
    if np.dtype(dtype).kind not in "biufc":
        x._refuse_leaving(f"converting to {np.dtype(dtype)}")
    result = _converted(x, dtype, order, casting)
    if isinstance(result, Tracer):
        tracks.track_of(result).is_scalar = tracks.track_of(x).is_scalar
    return result


@handles(np.copy)
def _copy(a: Duck, order: Order = "K", subok: bool = False) -> Any:
    return astype(a, a.dtype, order)


@primitive(a=lambda g, source: g.to_device(source))
def _moved(a: Duck, moved: Duck, source: str) -> Duck:
    return moved


def to_device(a: Tracer, device: str, stream: None) -> object:
    """As `Array.to_device`."""
    moved = value_of(a).to_device(device, stream=stream)
    return a if moved is value_of(a) else _moved(a, moved, backend_of(holder([a])).device)


def _of_roll(g: Duck, shift: int | Shape, axis: int | Shape | None) -> Duck:
    return np.roll(g, np.negative(shift), axis)


_rolled = Primitive("rolled", np.roll, "a shift axis", a=_of_roll)
HANDLERS[np.roll] = lambda a, shift, axis=None: _rolled(a, shift, axis)


def _pull_parts(gradients: list[Gradient], keys: list[object], wanted: list[bool]) -> list[Duck]:
    return [gradients[0].value[key] for key in keys]


@handles(np.concatenate)
def _concatenate(
    arrays: Sequence[Any], axis: int | None = 0, *, dtype: object = None, casting: str = "same_kind"
) -> Duck:
    parts = [x if isinstance(x, OURS) else np.asarray(x, like=holder([arrays])) for x in arrays]
    parts, axis = ([x.ravel() for x in parts], 0) if axis is None else (parts, axis)
    options: dict[str, Any] = {} if dtype is None else {"dtype": dtype, "casting": casting}
    result = np.concatenate(list(map(value_of, parts)), axis, **options)
    before = (slice(None),) * normalize_axis_index(axis, result.ndim)
    edges = accumulate((part.shape[axis] for part in parts), initial=0)
    keys = [(*before, slice(*pair)) for pair in pairwise(edges)]
    return tracks.record("concatenate", _pull_parts, parts, [result], lambda: keys)[0]


def _nested(prototype: Tracer, items: Any) -> Any:
    if isinstance(items, OURS) or not instances_in(items, Tracer):
        return items if isinstance(items, OURS) else np.array(items, like=holder([prototype]))
    return np.stack([_nested(prototype, item) for item in items])


@handles(np.array)
def _array(
    prototype: Tracer,
    /,
    object: Any,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: Order | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    if not instances_in(object, Tracer):
        options = {"copy": copy, "order": order, "ndmin": ndmin, "like": holder([prototype])}
        made = np.array(object, dtype, **options)
        return lifted(made) if copy or type(object) in (list, tuple) else made
    array = _nested(prototype, object)
    dtype, is_new = array.dtype if dtype is None else dtype, array is not object
    array = array.astype(dtype, order or "K", copy=bool(copy) and not is_new)
    if isinstance(array, Tracer) and copy:
        tracks.track_of(array).is_scalar = False
    return array[(None,) * (ndmin - array.ndim)] if ndmin > array.ndim else array


@handles(np.asarray, np.asanyarray)
def _asarray(
    prototype: Tracer, /, a: object, dtype: Any = None, order: Any = None, *, copy: Any = None
) -> object:
    return _array(prototype, a, dtype, copy=copy, order=order)


def _contiguous(order: Order, prototype: Tracer, /, a: object, dtype: Any = None) -> object:
    return _array(prototype, a, dtype, copy=None, order=order, ndmin=1)


HANDLERS[np.ascontiguousarray] = partial(_contiguous, "C")
HANDLERS[np.asfortranarray] = partial(_contiguous, "F")


def _made(function: Function, prototype: Tracer, /, *args: object, **options: object) -> object:
    return lifted(function(*args, **options, like=holder([prototype])))


@handles(np.full)
def _full(
    prototype: Tracer,
    /,
    shape: int | Shape,
    fill_value: Duck,
    dtype: DTypeLike | None = None,
    order: Order = "C",
    device: None = None,
) -> object:
    if not isinstance(fill_value, Tracer):
        return _made(np.full, prototype, shape, fill_value, dtype, order)
    return np.broadcast_to(fill_value, shape).astype(dtype or fill_value.dtype, order)


@handles(np.full_like)
def _full_like(a: Duck, fill_value: object, *args: object, **options: object) -> object:
    if not isinstance(fill_value, Tracer):
        return untracked(np.full_like, a, fill_value, *args, **options)
    result = untracked(np.empty_like, as_array(a, [fill_value]), *args, **options)
    result[...] = fill_value
    return result


_MAKERS = np.empty, np.zeros, np.ones, np.arange, np.eye, np.identity, np.tri
HANDLERS.update({function: partial(_made, function) for function in _MAKERS})
NEED_PROTOTYPE.update(_MAKERS, [np.full, np.array, np.asarray, np.asanyarray])
NEED_PROTOTYPE.update([np.ascontiguousarray, np.asfortranarray])
