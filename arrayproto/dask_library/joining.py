"""Joining arrays: each part is assigned to its place in a new one."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from arrayproto.dask_library.blocks import native
from arrayproto.ir import layout
from arrayproto.library.register import DeclinedError, on_device
from arrayproto.library.rehearsal import rehearse


def _parts(like: Any, arrays: Any, rest: Any, options: dict[str, Any]) -> list[Any]:
    if rest or options or type(arrays) not in (list, tuple) or not all(map(np.ndim, arrays)):
        raise DeclinedError
    return [on_device(like, array) for array in arrays]


def _without_empty(arrays: Any, axis: Any) -> Any:
    """Drop the parts that add nothing: no elements, no wider dtype, and no mismatch of shapes."""
    if (
        axis != 0
        or type(arrays) not in (list, tuple)
        or not all(hasattr(x, "size") for x in arrays)
    ):
        return arrays
    are_alike = len({(x.ndim, x.shape[1:], x.dtype) for x in arrays}) == 1
    return (are_alike and [x for x in arrays if x.size]) or arrays


@native(np.concatenate)
def _concatenate(like: Any, arrays: Any, /, axis: Any = 0, *rest: Any, **options: Any) -> Any:
    parts = _parts(like, _without_empty(arrays, axis), rest, options)
    if axis is None:
        parts, axis = [part.ravel() for part in parts], 0
    model = rehearse(np.concatenate, (parts, axis), {})
    axis %= model.ndim
    if len({part.shape[:axis] + part.shape[axis + 1 :] for part in parts}) > 1:
        raise DeclinedError
    edges = list(accumulate((part.shape[axis] for part in parts), initial=0))
    shape = (*parts[0].shape[:axis], edges[-1], *parts[0].shape[axis + 1 :])
    result = like._allocated(shape, layout.dense_like(shape, model.strides), model.dtype)
    for part, (start, stop) in zip(parts, pairwise(edges), strict=True):
        result[(slice(None),) * axis + (slice(start, stop),)] = part
    return result


@native(np.stack)
def _stack(like: Any, /, arrays: Any, axis: Any = 0, *rest: Any, **options: Any) -> Any:
    parts = _parts(like, arrays, rest, options)
    if len({part.shape for part in parts}) > 1:
        raise DeclinedError
    return _concatenate(like, [np.expand_dims(part, axis) for part in parts], axis)


@native(np.vstack)
def _vstack(like: Any, /, tup: Any, **options: Any) -> Any:
    return _concatenate(like, list(map(np.atleast_2d, _parts(like, tup, (), options))))


@native(np.hstack)
def _hstack(like: Any, /, tup: Any, **options: Any) -> Any:
    parts = _parts(like, tup, (), options)
    return _concatenate(like, parts, int(parts[0].ndim > 1))


@native(np.dstack)
def _dstack(like: Any, /, tup: Any) -> Any:
    return _concatenate(like, list(map(np.atleast_3d, _parts(like, tup, (), {}))), 2)


@native(np.column_stack)
def _column_stack(like: Any, /, tup: Any) -> Any:
    parts = _parts(like, tup, (), {})
    return _concatenate(like, [x[:, None] if x.ndim == 1 else x for x in parts], 1)
