"""Run any function in NumPy: unwrap its arguments, and rewrap what it returns."""

import inspect
import math
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import limits
from arrayproto.common.errors import name_of
from arrayproto.common.hooks import BRIEF_SECONDS, LISTENERS, Cause, Span
from arrayproto.common.trees import is_argument_container, with_branches
from arrayproto.core import registry
from arrayproto.core.handle import Args, Handle, Options
from arrayproto.core.mirrors import Mirrors
from arrayproto.core.registry import Function
from arrayproto.jit.ir.ops import CODES
from arrayproto.runtime.base import Scope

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
SCALARS = frozenset([int, float, complex, bool, *(np.dtype(code).type for code in CODES)])
_ndarray = np.ndarray
_WRITTEN_PARAMETERS = ("out", "overwrite_input")
_LEAVES = frozenset([int, float, complex, bool, str, slice, type, type(None), type(Ellipsis)])
_VIEWING = Handle._geometry, Handle._materialised  # for calls that only make a view

_PIECES = (Scope.PIECES,)


def in_numpy(function: object, is_large: bool = False, cause: Cause | None = None) -> Span:
    """Return the span for a call that NumPy runs. One on small arrays is reported only if slow."""
    name = name_of(function)
    least_seconds = 0 if is_large else BRIEF_SECONDS
    return Span("fallback", name, "cpu", 0, cause or f"{name} runs in NumPy", least_seconds)


class HostCall:
    """One call's wrapped arguments, each with the ndarray that stands in for it.

    `cause` is the function to name if data has to leave a device.
    """

    __slots__ = ("cause", "mirrors", "originals", "prototype")

    def __init__(self, prototype: Handle, cause: object) -> None:
        self.prototype, self.cause = prototype, cause
        self.mirrors: Mirrors | None = None
        self.originals: list[tuple[NDArray[Any], object]] = []

    def unwrap(self, value: Any, access: Access) -> Any:
        """Return `value` with its wrapped arrays, in lists and tuples too, as ndarrays."""
        kind = type(value)
        if kind in _LEAVES:
            return value
        if isinstance(value, Handle):
            if value._backend is not self.prototype._backend:
                self.prototype._check_device(value)
            if value._storage is None:
                array = value._view
            elif not value._backend.is_remote or access in _VIEWING:
                array = access(value)
            else:
                self.mirrors = self.mirrors or Mirrors(self.cause)
                array = self.mirrors.copy_of(value, is_written=access is not Handle._read)
            self.originals.append((array, value))
            return array
        if kind is tuple or kind is list:
            if len(value) > 16 and _LEAVES.issuperset(map(type, value)):
                return value
            return kind([self.unwrap(item, access) for item in value])
        if kind is np.ndarray and access is not Handle._read:  # a plain `out` comes back as it is
            self.originals.append((value, value))
        return value

    def unwrap_now(self, value: object, access: Access) -> Any:
        """Do as `unwrap` does, for a caller that will not go on to `run`."""
        plain = self.unwrap(value, access)
        if self.mirrors is not None:
            self.mirrors.fill()
        return plain

    def rewrap(self, result: Any) -> Any:
        """Return `result` with its ndarrays wrapped, and views of arguments as such."""
        kind = type(result)
        if kind is np.ndarray:
            for array, original in self.originals:
                if result is array:
                    return original
            view = None if result.base is None else self._as_view(result)
            return self.prototype._adopted(result) if view is None else view
        if kind is not dict and is_argument_container(result):
            return with_branches(result, map(self.rewrap, result))
        return result

    def _as_view(self, result: NDArray[Any]) -> Handle | None:
        for _, original in self.originals:
            view = original._viewed_if_alias(result) if isinstance(original, Handle) else None
            if view is not None:
                return view
        return None if self.mirrors is None else self.mirrors.view_for(result)

    def run(self, function: Function, args: Args, kwargs: Options, access: Access) -> Any:
        """Call `function`, reaching the data of all its wrapped arguments through `access`."""
        if LISTENERS and access not in _VIEWING:
            is_large = self.prototype._is_remote or self.prototype._needs_storage(
                self.prototype._view
            )
            with in_numpy(self.cause, is_large):
                return self._run(function, args, kwargs, access)
        return self._run(function, args, kwargs, access)

    def _run(self, function: Function, args: Args, kwargs: Options, access: Access) -> Any:
        args = [self.unwrap(arg, access) for arg in args]
        if kwargs:
            kwargs = {name: self.unwrap(value, access) for name, value in kwargs.items()}
        if self.mirrors is None:
            return self.rewrap(function(*args, **kwargs))
        self.mirrors.fill()
        try:
            result = function(*args, **kwargs)
        finally:
            self.mirrors.write_back()
        self.mirrors.warn_if_large()
        return self.rewrap(result)


def small_data(operand: object) -> Any:
    """Return the plain value of a number or a small, evaluated array, and None for all else."""
    if type(operand) in SCALARS:
        return operand
    if isinstance(operand, Handle):
        data, storage = operand._view, operand._storage
        if storage is not None and data.base is not storage.origin:
            return None
        return data if data.size < operand._backend.sizes.LAZY_SIZE else None
    return operand if type(operand) is _ndarray and operand.size < limits.LAZY_SIZE else None


def call_if_all_small(function: Function, prototype: Handle, args: Args, kwargs: Options) -> Any:
    """Run a function of small arrays that broadcast to no more, or return NotImplemented.

    This is `call_function` without what such a call has no need of.
    """
    if prototype._backend.is_remote:
        return NotImplemented
    data, is_alone = prototype._view, True
    plain: list[Any] = []
    for arg in args:
        if arg is prototype:
            plain.append(data)
        elif type(arg) in _LEAVES:
            plain.append(arg)
        elif (
            type(arg) is type(prototype) and arg._storage is None and arg._view.shape == data.shape
        ):
            plain.append(arg._view)
            is_alone = False
        elif type(arg) is list and all(type(x) is type(prototype) and not x._storage for x in arg):
            plain.append([x._view for x in arg])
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
            return prototype._viewed(result)
        if result.base is None and (is_alone or id(result) not in map(id, plain)):
            return prototype._new_like(result, None)
    call = HostCall(prototype, function)
    call.unwrap(args, Handle._read)
    return call.rewrap(result)


@cache
def harmless_positions(function: Function) -> int:
    """Return how many positional arguments a function can take and still only read them."""
    module = getattr(function, "__module__", None) or "numpy"
    if function in _MUTATORS or module.partition(".")[0] != "numpy" or "recfunctions" in module:
        return 0
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return 1
    names = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
    return min((names.index(n) for n in _WRITTEN_PARAMETERS if n in names), default=sys.maxsize)


def may_write(function: Function, args: Args, kwargs: Options) -> bool:
    """Tell whether a call might change one of its arguments."""
    harmless = harmless_positions(function)
    if not harmless or len(args) > harmless:
        return True
    return bool(kwargs) and any(kwargs.get(name) is not None for name in _WRITTEN_PARAMETERS)


def _on_pieces(function: Function, prototype: Handle, args: Args, kwargs: Options) -> Any:
    """Have NumPy run a call in pieces, if that is the quicker way, or return NotImplemented."""
    if prototype._is_remote or not registry.find(function, _PIECES):
        return NotImplemented
    with in_numpy(function, is_large=True) if LISTENERS else nullcontext() as span:
        result = registry.call(function, _PIECES, prototype, args, kwargs)
        if span and result is NotImplemented:
            span.least_seconds = math.inf
    return result


def call_function(function: Function, prototype: Handle, args: Args, kwargs: Options) -> Any:
    """Run a function or an ndarray method in NumPy."""
    if (result := _on_pieces(function, prototype, args, kwargs)) is not NotImplemented:
        return result
    access = Handle._export if may_write(function, args, kwargs) else Handle._read
    # Going past NumPy's dispatch ends the recursion on arrays in containers unknown to `unwrap`.
    implementation = getattr(function, "_implementation", function)
    return HostCall(prototype, function).run(implementation, args, kwargs, access)


def call_ufunc(
    ufunc: Function, function: Function, prototype: Handle, inputs: Args, kwargs: Options
) -> Any:
    """Run in NumPy the `function` that stands for a ufunc, or for one of its methods."""
    if (result := _on_pieces(ufunc, prototype, inputs, kwargs)) is not NotImplemented:
        return result
    call = HostCall(prototype, ufunc)
    if "out" in kwargs:
        kwargs = {**kwargs, "out": call.unwrap(kwargs["out"], Handle._export)}
    elif ufunc.__name__ == "at":
        inputs = call.unwrap(inputs[0], Handle._export), *inputs[1:]
    return call.run(function, inputs, kwargs, Handle._read)
