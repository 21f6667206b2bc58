"""Functions that fuse because they are written with other NumPy functions."""

from typing import Any, TypeGuard

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from arrayproto.core.handle import Duck, Handle, view_of
from arrayproto.core.recording import is_pending
from arrayproto.jit.ir.ops import DTYPES
from arrayproto.ops.arguments import Axes, is_recordable
from arrayproto.ops.register import rule


def _is_large(a: object, kinds: str) -> TypeGuard[Duck]:
    """Tell whether a value is an array with axes, worth recording, and of some kind of dtype."""
    is_kind = isinstance(a, Handle) and view_of(a).dtype.kind in kinds and view_of(a).ndim > 0
    return is_kind and is_recordable(a)


@rule(np.ptp)
def _ptp(
    prototype: Handle, /, a: object, axis: Axes = None, out: object = None, keepdims: bool = False
) -> object:
    if out is not None or type(keepdims) is not bool or not _is_large(a, "iuf"):
        return NotImplemented
    return np.subtract(a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims))


@rule(np.count_nonzero)
def _count_nonzero(
    prototype: Handle, /, a: Duck, axis: Axes = None, *, keepdims: bool = False
) -> object:
    is_worth_it = is_pending(a) or prototype._is_remote or prototype._is_on_device()
    if not is_worth_it or a.dtype not in DTYPES:
        return NotImplemented
    count = a.astype(bool, copy=False).sum(axis, np.intp, keepdims=keepdims)
    is_total = axis is None and not keepdims
    # Older versions of NumPy give a Python int for a total.
    return type(np.count_nonzero(0))(count) if is_total else count


@rule(np.nansum)
def _nansum(prototype: Handle, /, a: object, *args: Any, **options: Any) -> object:
    if not _is_large(a, "f"):
        return NotImplemented
    return np.sum(np.where(np.isnan(a), 0, a), *args, **options)


@rule(np.gradient)
def _gradient(
    prototype: Handle, /, f: object, *spacing: float, axis: Axes = None, **options: object
) -> object:
    if options or not _is_large(f, "f") or min(f.shape) < 2:
        return NotImplemented
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    steps = spacing if len(spacing) > 1 else (spacing or (1.0,)) * len(axes)
    if len(steps) != len(axes) or not all(type(step) in (int, float) for step in steps):
        return NotImplemented
    slopes = []
    for one_axis, step in zip(axes, steps, strict=True):
        slopes.append(np.empty_like(f))
        values, slope = np.moveaxis(f, one_axis, 0), np.moveaxis(slopes[-1], one_axis, 0)
        slope[:1], slope[-1:] = (
            (values[1:2] - values[:1]) / step,
            (values[-1:] - values[-2:-1]) / step,
        )
        slope[1:-1] = (values[2:] - values[:-2]) / (2.0 * step)
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@rule(np.linalg.norm)
def _norm(
    prototype: Handle, /, x: object, ord: object = None, axis: Axes = None, keepdims: bool = False
) -> object:
    is_euclidean = ord is None or (type(ord) is int and ord == 2 and type(axis) is int)
    is_simple = is_euclidean and (axis is None or type(axis) is int)
    if not is_simple or not _is_large(x, "f") or x.dtype == np.float16:
        return NotImplemented
    return np.sqrt(np.square(x).sum(axis, keepdims=keepdims))
