"""Run any function in NumPy: unwrap its arguments, and rewrap what it returns."""

import inspect
import sys
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto import limits
from arrayproto.handle import Handle, refuse_masked

Function = Callable[..., Any]
Access = Callable[[Handle], NDArray[Any]]

# By function and array type, the calls that ran here for want of anything better.
COUNTS: Counter[tuple[Function, type]] = Counter()

# They write into an argument, or hand one to the caller's code.
_MUTATORS: frozenset[Function] = frozenset(
    [
        *(np.copyto, np.put, np.putmask, np.place, np.put_along_axis, np.fill_diagonal),
        *(np.nan_to_num, np.apply_along_axis, np.apply_over_axes, np.piecewise),
        *(np.ndarray.fill, np.ndarray.sort, np.ndarray.partition, np.ndarray.put),
        *(np.ndarray.getfield, np.ndarray.setfield, np.ndarray.byteswap, np.ndarray.__setitem__),
    ]
)
_WRITTEN_PARAMETERS = ("out", "overwrite_input")
_LEAVES = frozenset([int, float, complex, bool, str, slice, type, type(None), type(Ellipsis)])


class HostCall:
    """One call's wrapped arguments, each with the ndarray that stands in for it."""

    __slots__ = ("like", "originals")

    def __init__(self, like: Handle) -> None:
        self.like = like
        self.originals: list[tuple[NDArray[Any], Any]] = []

    def unwrap(self, value: Any, access: Access) -> Any:
        """Return `value` with its wrapped arrays, in lists and tuples too, as ndarrays."""
        kind = type(value)
        if kind in _LEAVES:
            return value
        if isinstance(value, Handle):
            array = value._data if value._storage is None else access(value)
            self.originals.append((array, value))
            return array
        if kind is tuple or kind is list:
            if len(value) > 16 and _LEAVES.issuperset(map(type, value)):
                return value
            return kind([self.unwrap(item, access) for item in value])
        if kind is not np.ndarray:
            refuse_masked(value)
        elif access is not Handle._read:  # a plain `out` comes back as it is
            self.originals.append((value, value))
        return value

    def rewrap(self, result: Any) -> Any:
        """Return `result` with its ndarrays wrapped, and views of arguments as such."""
        kind = type(result)
        if kind is np.ndarray:
            for array, original in self.originals:
                if result is array:
                    return original
            if result.base is not None:
                for _, original in self.originals:
                    view = (
                        original._viewed_if_alias(result) if isinstance(original, Handle) else None
                    )
                    if view is not None:
                        return view
            return self.like._adopted(result)
        if kind is tuple or kind is list:
            return kind([self.rewrap(item) for item in result])
        if isinstance(result, tuple) and hasattr(result, "_fields"):
            return kind(*map(self.rewrap, result))
        return result

    def run(self, function: Function, args: Any, kwargs: dict[str, Any], access: Access) -> Any:
        """Call `function`, reaching the data of all its wrapped arguments through `access`."""
        args = [self.unwrap(arg, access) for arg in args]
        if kwargs:
            kwargs = {name: self.unwrap(value, access) for name, value in kwargs.items()}
        return self.rewrap(function(*args, **kwargs))


def call_if_all_small(function: Function, like: Handle, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run a function of small arrays of one shape and of simple values, or return NotImplemented.

    This is `call_function` without what such a call has no need of.
    """
    data, plain, is_alone = like._data, [], True
    for arg in args:
        if arg is like:
            plain.append(data)
        elif type(arg) in _LEAVES:
            plain.append(arg)
        elif type(arg) is type(like) and arg._storage is None and arg._data.shape == data.shape:
            plain.append(arg._data)
            is_alone = False
        else:
            return NotImplemented
    if kwargs and not _LEAVES.issuperset(map(type, kwargs.values())):
        return NotImplemented
    result = function(*plain, **kwargs)
    if type(result) is not np.ndarray:
        if isinstance(result, np.generic):
            return result
    elif result.size < limits.LAZY_SIZE and result is not data:
        if result.base is data:
            return like._viewed(result)
        if result.base is None and (is_alone or id(result) not in map(id, plain)):
            return like._sibling(result, None)
    call = HostCall(like)
    call.originals = [pair for pair in zip(plain, args, strict=True) if pair[0] is not pair[1]]
    return call.rewrap(result)


@cache
def _harmless_positions(function: Function) -> int:
    """Return how many positional arguments a function can take and still only read them."""
    module = getattr(function, "__module__", None) or "numpy"
    if function in _MUTATORS or module.partition(".")[0] != "numpy" or "recfunctions" in module:
        return 0
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:
        return 1
    return min((names.index(n) for n in _WRITTEN_PARAMETERS if n in names), default=sys.maxsize)


def call_function(function: Function, like: Handle, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run a function or an ndarray method in NumPy."""
    harmless = _harmless_positions(function)
    writes = not harmless or len(args) > harmless
    if kwargs and not writes:
        writes = any(kwargs.get(name) is not None for name in _WRITTEN_PARAMETERS)
    # Going past NumPy's dispatch ends the recursion on arrays in containers unknown to `unwrap`.
    implementation = getattr(function, "_implementation", function)
    return HostCall(like).run(
        implementation, args, kwargs, Handle._export if writes else Handle._read
    )


def call_ufunc(function: Function, like: Handle, inputs: Any, kwargs: dict[str, Any]) -> Any:
    """Run a ufunc, one of its methods other than ``at``, or an operator in NumPy."""
    call = HostCall(like)
    if "out" in kwargs:
        kwargs = {**kwargs, "out": call.unwrap(kwargs["out"], Handle._write)}
    return call.run(function, inputs, kwargs, Handle._read)
