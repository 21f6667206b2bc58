"""The functions in which the standard differs from NumPy, or from NumPy 2.0."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from arrayproto.array_api._adapting import adapted
from arrayproto.core.handle import Duck
from arrayproto.core.registry import Function
from arrayproto.jit.ir.layout import Shape
from arrayproto.ops.arguments import Axes, DTypeArg


def _dtype_of(value: Any) -> Any:
    return value if isinstance(value, type | np.dtype | str) else value.dtype


def finfo(type: object, /) -> SimpleNamespace:
    """Return the limits of a floating-point dtype, as Python numbers."""
    limits = np.finfo(_dtype_of(type))
    names = "eps max min smallest_normal tiny resolution smallest_subnormal".split()
    numbers = {name: float(getattr(limits, name)) for name in names}
    return SimpleNamespace(bits=limits.bits, dtype=limits.dtype, **numbers)


def iinfo(type: object, /) -> Any:
    """Return the limits of an integer dtype."""
    return np.iinfo(_dtype_of(type))


@adapted
def argsort(x: Duck, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> object:
    """Return the indices that sort an array along an axis."""
    if not descending:
        return np.argsort(x, axis, stable=stable)
    backwards = np.argsort(np.flip(x, axis), axis, stable=stable)  # so that ties keep their order
    return x.shape[axis] - 1 - np.flip(backwards, axis)


@adapted
def sort(x: Duck, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Duck:
    """Return a copy that is sorted along an axis."""
    if not descending:
        return np.sort(x, axis, stable=stable)
    return np.flip(np.sort(np.flip(x, axis), axis, stable=stable), axis).copy()


@adapted
def clip(x: Duck, /, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Duck:
    """Return an array with its elements held between two bounds, in its own dtype."""
    if x.dtype.kind in "iu":  # a bound outside the dtype's range has no effect
        limits = np.iinfo(x.dtype)
        min = None if type(min) is int and min <= limits.min else min
        max = None if type(max) is int and max >= limits.max else max
    if min is None and max is None:
        return x.copy()
    return np.clip(x, min, max).astype(x.dtype, copy=False)


@adapted
def reshape(x: Duck, /, shape: Shape, *, copy: bool | None = None) -> Duck:
    """Return an array in another shape: a view if it can be, unless `copy` says otherwise."""
    reshaped = (x.copy() if copy else x).reshape(shape)
    if copy is False and x.size and not np.may_share_memory(reshaped, x):
        raise ValueError("this shape needs a copy of the data; drop copy=False")
    return reshaped


@adapted
def unique_values(x: Duck, /) -> Duck:
    """Return the distinct elements. They are sorted, which scikit-learn relies on."""
    return np.sort(np.unique_values(x))


def _with_correction(function: Function) -> Function:
    def statistic(
        x: Duck, /, *, axis: Axes = None, correction: float = 0, keepdims: bool = False
    ) -> object:
        """Do as NumPy's function of this name does, with `correction` for its ``ddof``."""
        return function(x, axis, ddof=correction, keepdims=keepdims)

    statistic.__name__ = statistic.__qualname__ = function.__name__
    return adapted(statistic)


def _rounding(function: np.ufunc) -> Function:
    def rounded(x: Duck, /) -> object:
        """Do as NumPy's function of this name does, but keep the dtype of integers."""
        return x.copy() if x.dtype.kind in "iu" else function(x)

    rounded.__name__ = rounded.__qualname__ = function.__name__
    return adapted(rounded)


std, var = map(_with_correction, [np.std, np.var])
ceil, floor, trunc = map(_rounding, [np.ceil, np.floor, np.trunc])


def _accumulated(
    ufunc: np.ufunc, x: Duck, axis: int | None, dtype: DTypeArg, include_initial: bool
) -> object:
    if axis is None and x.ndim > 1:
        raise ValueError("an array with more than one axis needs the argument axis")
    axis = axis or 0
    totals = ufunc.accumulate(np.atleast_1d(x), axis, dtype)
    if not include_initial:
        return totals
    shape = list(totals.shape)
    shape[axis] = 1
    return np.concatenate([np.full_like(totals, ufunc.identity, shape=shape), totals], axis)


@adapted
def cumulative_sum(
    x: Duck, /, *, axis: int | None = None, dtype: DTypeArg = None, include_initial: bool = False
) -> object:
    """Return the running sums along an axis, with a zero first if `include_initial`."""
    return _accumulated(np.add, x, axis, dtype, include_initial)


@adapted
def cumulative_prod(
    x: Duck, /, *, axis: int | None = None, dtype: DTypeArg = None, include_initial: bool = False
) -> object:
    """Return the running products along an axis, with a one first if `include_initial`."""
    return _accumulated(np.multiply, x, axis, dtype, include_initial)


@adapted
def unstack(x: Duck, /, *, axis: int = 0) -> object:
    """Return a tuple of the slices along an axis."""
    return tuple(np.moveaxis(x, axis, 0))


NOT_IN_NUMPY_2_0 = {f.__name__: f for f in (cumulative_sum, cumulative_prod, unstack)}
