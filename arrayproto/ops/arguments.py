"""Checks and conversions of the arguments that implementations are given."""

from typing import Any

import numpy as np

from arrayproto.common.errors import DeclinedError
from arrayproto.core.handle import Handle, refuse_masked, view_of
from arrayproto.jit.ir.ops import DTYPES
from arrayproto.runtime import views


def on_device(prototype: Handle, value: Any) -> Any:
    """Return an array, a list or a number as a non-empty array on the device of `prototype`."""
    value = prototype._colocated_or_plain(value)
    if not isinstance(value, Handle):
        refuse_masked(value)
        if hasattr(value, "__array_ufunc__") and not isinstance(value, np.ndarray):
            raise DeclinedError
        try:
            value = prototype._adopted(np.asarray(value))
        except ValueError:
            raise DeclinedError from None
    data = view_of(value)
    if not data.size or data.dtype not in DTYPES or views.element_strides(data) is None:
        raise DeclinedError
    return value


def is_understood(value: Any) -> bool:
    """Tell whether `instances_in` finds all the arrays in an argument."""
    if type(value) in (list, tuple):
        return all(map(is_understood, value))
    return isinstance(value, Handle | np.ndarray | str | type) or not hasattr(value, "__iter__")


def into(out: Any, result: Any) -> Any:
    """Store a result in the `out` argument of a call, and return that."""
    target = out[0] if type(out) is tuple and len(out) == 1 else out
    if not hasattr(target, "__setitem__") or not hasattr(result, "dtype"):
        raise DeclinedError
    if (np.shape(target), getattr(target, "dtype", None)) != (result.shape, result.dtype):
        raise DeclinedError
    target[...] = result
    return target
