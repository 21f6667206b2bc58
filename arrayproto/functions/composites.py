"""Functions that fuse because they are written with other NumPy functions."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from arrayproto.functions.recording import is_worth_recording
from arrayproto.functions.rules import rule
from arrayproto.handle import Handle


def _is_large(a: Any, kinds: str) -> bool:
    is_kind = isinstance(a, Handle) and a._data.dtype.kind in kinds
    return is_kind and is_worth_recording(a._data.shape, [a])


@rule(np.ptp)
def _ptp(like: Handle, /, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    if out is not None or not _is_large(a, "iuf"):
        return NotImplemented
    return np.subtract(a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims))


@rule(np.diff)
def _diff(like: Handle, /, a: Any, n: Any = 1, axis: Any = -1, *ends: Any, **named: Any) -> Any:
    if ends or named or type(n) is not int or n < 1 or not _is_large(a, "biufc"):
        return NotImplemented
    before = (slice(None),) * normalize_axis_index(axis, a.ndim)
    difference = np.not_equal if a.dtype == bool else np.subtract
    for _ in range(n):
        a = difference(a[(*before, slice(1, None))], a[(*before, slice(-1))])
    return a


@rule(np.linalg.norm)
def _norm(like: Handle, /, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    is_euclidean = ord is None or (type(ord) is int and ord == 2 and type(axis) is int)
    if not (is_euclidean and _is_large(x, "f") and (axis is None or type(axis) is int)):
        return NotImplemented
    if x.dtype == np.float16:
        return NotImplemented
    return np.sqrt(np.square(x).sum(axis, keepdims=keepdims))
