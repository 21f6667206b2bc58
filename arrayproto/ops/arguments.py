"""Types, checks and conversions for the arguments that implementations are given.

An implementation gets the user's arguments as they are. Its parameters are annotated with what
NumPy documents, or with `object` where it tests the type itself.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeGuard, cast

import numpy as np
from numpy.typing import DTypeLike

from arrayproto.common.errors import DeclinedError
from arrayproto.core.handle import Duck, Handle, view_of
from arrayproto.core.recording import is_worth_recording
from arrayproto.jit.ir.ops import DTYPES
from arrayproto.runtime import views

Axis = int | None
Axes = int | tuple[int, ...] | None
DTypeArg = DTypeLike | None
Order = Literal["K", "A", "C", "F"]


def as_duck(array: Handle) -> Duck:
    """Return one of our arrays unchanged, typed for use through NumPy's interface."""
    return cast(Duck, array)


def as_handle(array: Handle | Duck) -> Handle:
    """Return one of our arrays unchanged, typed for use through the library's interface."""
    return cast(Handle, array)


def as_owner(array: Duck) -> Duck:
    """Return a view of a new array, which nothing else holds, as if it owned the memory."""
    as_handle(array)._clear_base()
    return array


def in_order(array: Duck, order: list[int]) -> Duck:
    """Return an array with its axes in some order in memory. It is copied only if need be."""
    laid = array.transpose(order)
    return laid.astype(laid.dtype, "C", copy=False).transpose(np.argsort(order))


def decline_if(condition: object) -> None:
    """Pass the call on to the next implementation if a condition holds."""
    if condition:
        raise DeclinedError


@contextmanager
def declining(*errors: type[Exception]) -> Iterator[None]:
    """Pass the call on to the next implementation if the block raises one of some errors."""
    try:
        yield
    except errors:
        raise DeclinedError from None


def is_array(value: object) -> bool:
    """Tell whether a value is one of our arrays, or an ndarray that is not of a subclass."""
    return isinstance(value, Handle) or type(value) is np.ndarray


def is_recordable(value: object) -> TypeGuard[Handle]:
    """Tell whether a value is one of our arrays, and an operation on it is worth a kernel."""
    return isinstance(value, Handle) and is_worth_recording(value, view_of(value).shape, [value])


def on_device(prototype: Handle | Duck, value: object) -> Duck:
    """Return an array, a list or a number as a non-empty array on the device of `prototype`."""
    prototype = as_handle(prototype)
    value = prototype._colocated_or_plain(value)
    if not isinstance(value, Handle):
        decline_if(hasattr(value, "__array_ufunc__") and not isinstance(value, np.ndarray))
        with declining(ValueError):
            value = prototype._adopted(np.asarray(value))
    data = view_of(value)
    decline_if(not data.size or data.dtype not in DTYPES or views.element_strides(data) is None)
    return as_duck(value)


def is_understood(value: object) -> bool:
    """Tell whether `instances_in` finds all the arrays in an argument."""
    if type(value) is list or type(value) is tuple:
        return all(map(is_understood, value))
    return isinstance(value, Handle | np.ndarray | str | type) or not hasattr(value, "__iter__")


def into(out: Any, result: Any) -> object:
    """Store a result in the `out` argument of a call, and return that."""
    target = out[0] if type(out) is tuple and len(out) == 1 else out
    decline_if(not hasattr(target, "__setitem__") or not hasattr(result, "dtype"))
    decline_if((np.shape(target), getattr(target, "dtype", None)) != (result.shape, result.dtype))
    target[...] = result
    return target
