"""Functions that rearrange elements or only query shapes and dtypes, and so evaluate nothing."""

from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike, NDArray

from arrayproto.core.fallback import HostCall
from arrayproto.core.handle import Duck, Handle, storage_of, view_of
from arrayproto.core.recording import Recording, as_operands, geometry, own, records
from arrayproto.core.registry import Function
from arrayproto.jit.ir import nodes
from arrayproto.ops.arguments import Axes, Order, is_recordable
from arrayproto.ops.fused.creation import copy_of, strides_like
from arrayproto.ops.register import rule

# They return views of their first argument.
_VIEWS = """transpose matrix_transpose swapaxes moveaxis rollaxis squeeze expand_dims flip fliplr
    flipud rot90 broadcast_to diagonal atleast_1d atleast_2d atleast_3d split array_split hsplit
    vsplit dsplit unstack"""
_VIEW_METHODS = "transpose swapaxes squeeze diagonal"
_QUERIES = "shape ndim size result_type can_cast common_type iscomplexobj isrealobj einsum_path"

OF_EACH_ARGUMENT = frozenset([np.atleast_1d, np.atleast_2d, np.atleast_3d])

_CAN_REFUSE_COPY = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


def _view(function: Function, prototype: Handle, /, *args: object, **options: object) -> object:
    if function in OF_EACH_ARGUMENT and args[1:]:
        return tuple(function(own(prototype, arg)) for arg in args)
    if not args or args[0] is not prototype:
        return NotImplemented
    ndim = view_of(prototype).ndim
    gives_scalars = ndim == 1 and function.__name__ == "unstack"
    if gives_scalars or not (ndim or function in OF_EACH_ARGUMENT):
        return NotImplemented
    call = HostCall(prototype, function)
    first = call.unwrap(prototype, Handle._geometry)
    others = call.unwrap(args[1:], Handle._read)
    return call.run(function, [first, *others], options, Handle._read)


def _query(function: Function, prototype: Handle, /, *args: object, **options: object) -> object:
    return function(*map(geometry, args), **{k: geometry(v) for k, v in options.items()})


for _function in (
    *(getattr(np, name) for name in _VIEWS.split() if hasattr(np, name)),
    *(getattr(np.ndarray, name) for name in _VIEW_METHODS.split()),
    np.linalg.matrix_transpose,
    np.linalg.diagonal,
    np.lib.stride_tricks.sliding_window_view,
):
    rule(_function, kind="view")(partial(_view, _function))

for _function in (getattr(np, name) for name in _QUERIES.split()):
    rule(_function, kind="view")(partial(_query, _function))


@rule(np.broadcast_arrays)
def _broadcast_arrays(prototype: Handle, /, *args: object, subok: bool = False) -> object:
    operands = as_operands(args)
    if operands is None:
        return NotImplemented
    arrays = [own(prototype, operand) for operand in operands]
    return tuple(map(_as_view_of, arrays, np.broadcast_arrays(*map(view_of, arrays))))


def _as_view_of(array: Handle, view: NDArray[Any]) -> object:
    call = HostCall(array, np.broadcast_arrays)
    call.unwrap(array, Handle._geometry)
    return call.rewrap(view)


@rule(np.real, kind="view")
def _real(prototype: Duck, /, val: ArrayLike) -> object:
    return prototype.real


@rule(np.imag, kind="view")
def _imag(prototype: Duck, /, val: ArrayLike) -> object:
    return prototype.imag


def _reshaped_view(data: NDArray[Any], shape: Any, order: Literal["C", "F"]) -> NDArray[Any] | None:
    """Return the reshaped view, or None if that needs a copy or `shape` is wrong."""
    if data.flags.c_contiguous if order == "C" else data.flags.f_contiguous:
        return data.reshape(shape, order=order)
    try:
        if _CAN_REFUSE_COPY:
            return data.reshape(shape, order=order, copy=False)
        view = data.reshape(shape, order=order)
    except ValueError:
        return None
    return view if view.base is data.base else None


@rule(np.ndarray.reshape, kind="view")
def _reshape_method(
    prototype: Handle, a: object, /, *shape: Any, order: Order = "C", **options: object
) -> object:
    is_stored = a is prototype and storage_of(prototype) is not None
    if not is_stored or options or not shape or order not in ("C", "F"):
        return NotImplemented
    shape = shape[0] if len(shape) == 1 else shape
    view = _reshaped_view(view_of(prototype), shape, order)
    if view is not None:
        return prototype._viewed(view)
    copy = copy_of(a, order)
    return copy if copy is NotImplemented else copy.reshape(shape, order=order)


@rule(np.reshape, kind="view")
def _reshape(prototype: Handle, /, *args: Any, **options: Any) -> object:
    if len(args) == 1 and "shape" in options:
        args += (options.pop("shape"),)
    return _reshape_method(prototype, *args, **options) if len(args) == 2 else NotImplemented


@rule(np.ndarray.flatten)
def _flatten(prototype: Handle, /, a: object, order: Order = "C") -> object:
    copy = copy_of(a, order) if order in ("C", "F") else NotImplemented
    return copy if copy is NotImplemented else copy.reshape(-1, order=order)


@rule(np.ravel, np.ndarray.ravel, kind="view")
def _ravel(prototype: Handle, /, a: object, order: Order = "C") -> Any:
    if a is prototype:
        data = view_of(prototype)
        if order in ("K", "A") and data.flags.forc:
            order = "C" if data.flags.c_contiguous else "F"
        if order in ("C", "F") and data.flags[order]:
            return prototype._viewed(data.ravel(order))
    return _flatten(prototype, a, order)


@rule(np.roll)
def _roll(prototype: Handle, /, a: object, shift: Any, axis: Axes = None) -> object:
    if a is not prototype or not is_recordable(a):
        return NotImplemented
    if axis is None:
        flat = _ravel(prototype, a)
        return flat if flat is NotImplemented else np.roll(flat, shift, 0).reshape(view_of(a).shape)
    pairs: list[tuple[Any, Any]] = [(shift, axis)]
    if type(shift) is not int or type(axis) is not int or abs(shift) >= 2**63:
        shifts, axes = np.broadcast_arrays(np.asarray(shift), np.asarray(axis))
        if shifts.ndim > 1 or not shifts.size or shifts.dtype.kind + axes.dtype.kind != "ii":
            return NotImplemented
        pairs = list(zip(shifts.ravel().tolist(), axes.ravel().tolist(), strict=True))
    totals = [0] * view_of(a).ndim
    for amount, one_axis in pairs:
        totals[normalize_axis_index(one_axis, len(totals))] += amount
    return _record_roll(a, totals)


@records
def _record_roll(a: Handle, shifts: list[int]) -> object:
    data = view_of(a)
    recording, strides = Recording(a, data.size), strides_like(data, "K")
    assert strides is not None
    value = recording.node(a)
    for axis, shift in enumerate(shifts):
        if shift % data.shape[axis]:
            value = nodes.roll(value, axis, shift, strides)
    return recording.array(recording.copy(value, data.shape, strides, data.dtype))
