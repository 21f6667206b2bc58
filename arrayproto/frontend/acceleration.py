"""Speed up a function over ndarrays without changing its callers."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, wraps
from types import CodeType, FunctionType, ModuleType
from typing import Any, ParamSpec, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from arrayproto.backends.api import evaluate
from arrayproto.backends.interface.array import Array
from arrayproto.common import devices
from arrayproto.common.providers import public
from arrayproto.common.trees import branches_of, map_shared, with_branches
from arrayproto.core.fallback import SCALARS
from arrayproto.core.handle import Handle, Proxy, refuse_masked, storage_of, view_of
from arrayproto.core.storage import Storage
from arrayproto.jit.ir.ops import DTYPES
from arrayproto.runtime.views import is_writeable

_P = ParamSpec("_P")
_R = TypeVar("_R")

_FLAT = SCALARS | {np.ndarray}


@overload
def accelerate(function: Callable[_P, _R], /, *, device: str = "auto") -> Callable[_P, _R]: ...
@overload
def accelerate(*, device: str = "auto") -> Callable[[Callable[_P, _R]], Callable[_P, _R]]: ...
@public
def accelerate(function: Any = None, /, *, device: str = "auto") -> Any:
    """Make a function over ndarrays run as fused kernels.

    The ndarrays among its arguments are borrowed without a copy, and what it writes into them is
    there when it returns. The arrays in its result come back as ndarrays. During the call, no other
    code may touch a borrowed array. For a GPU they are copied there, and back if they were written.

    Parameters
    ----------
    function : callable
        The function, when used as ``@accelerate``.
    device : str, default "auto"
        Where to run it, as for `wrap`.

    Examples
    --------
    >>> @accelerate
    ... def distance(x, y):
    ...     return np.sqrt(x * x + y * y)
    >>> distance(np.array([3.0]), np.array([4.0]))
    array([5.])
    """
    target = devices.find(device)
    if function is None:
        return partial(accelerate, device=device)
    if not callable(function):
        raise TypeError(f"accelerate decorates a function, not {function!r}; name the device=")

    @wraps(function)
    def accelerated(*args: object, **kwargs: object) -> Any:
        arguments = _CopiedArguments(target) if target.is_remote else _BorrowedArguments(target)
        try:
            wrapped_args, wrapped_kwargs = arguments.wrap(args, kwargs)
            arguments.begin(function)
            return arguments.unwrap_result(function(*wrapped_args, **wrapped_kwargs))
        except ValueError as error:
            arguments.explain(error)
            raise
        finally:
            arguments.end()

    return accelerated


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _values_in_reach(function: object) -> Iterator[Any]:
    """Yield what a function names or captures, and so on for the functions of its module."""
    functions = [getattr(function, "__func__", function)]
    yield getattr(function, "__self__", None)
    for current in functions:
        if not isinstance(current, FunctionType):
            continue
        values = [current.__globals__.get(name) for name in _names_in(current.__code__)]
        values += [*(current.__defaults__ or ()), *(current.__kwdefaults__ or {}).values()]
        for cell in current.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                values.append(cell.cell_contents)
        for value in values:
            is_neighbour = (
                isinstance(value, FunctionType) and value.__module__ == current.__module__
            )
            if is_neighbour and value not in functions:
                functions.append(value)
            yield value


def _memory_in(value: object) -> Iterator[NDArray[Any]]:
    """Yield the arrays that a value is, or that an instance has as attributes."""
    is_instance = not isinstance(value, type | ModuleType)
    for item in (value, *(getattr(value, "__dict__", {}).values() if is_instance else ())):
        held = item._held if isinstance(item, Proxy) else item
        if isinstance(held, np.ndarray | Handle):
            yield view_of(held) if isinstance(held, Handle) else held


class _BorrowedArguments:
    """The ndarrays that one call has borrowed, each with its wrapper."""

    def __init__(self, device: devices.Device) -> None:
        self._device = device
        self._wrappers: dict[int, tuple[NDArray[Any], Array]] = {}
        self._containers: dict[int, tuple[Any, Any]] = {}
        self._other_arguments: list[Any] = []
        self._storages: list[Storage] = []

    def wrap(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        if not kwargs and _FLAT.issuperset(map(type, args)):
            return [self._borrow(value) for value in args], kwargs
        return map_shared(self._borrow, (args, kwargs), self._containers)

    def _borrow(self, value: Any) -> Any:
        if type(value) in SCALARS:
            return value
        if type(value) is not np.ndarray:
            refuse_masked(value)
        if type(value) not in (np.ndarray, np.memmap):
            self._other_arguments.append(value)
            return value
        if id(value) not in self._wrappers:
            self._wrappers[id(value)] = value, self._wrapped(value)
        return self._wrappers[id(value)][1]

    def _wrapped(self, plain: NDArray[Any]) -> Any:
        return devices.prototype(self._device.name)._adopted(np.asarray(plain).view())

    def begin(self, function: object) -> None:
        """Let work on the borrowed arrays wait, except those that have a second name."""
        large = [(plain, x) for plain, x in self._wrappers.values() if storage_of(x) is not None]
        if not large:
            return
        borrowed = [plain for plain, _ in self._wrappers.values()]
        values = (*self._other_arguments, *_values_in_reach(function))
        in_reach = [array for value in values for array in _memory_in(value)]
        for plain, wrapped in large:
            others = [*in_reach, *(other for other in borrowed if other is not plain)]
            self._take(wrapped, any(np.may_share_memory(plain, other) for other in others))

    def _take(self, wrapped: Array, has_second_name: bool) -> None:
        if not has_second_name and (storage := storage_of(wrapped)):
            self._storages.append(storage)
            storage.buffer.borrow(True)

    def explain(self, error: ValueError) -> None:
        """Add a note to an error from the function, if the wrapping may have caused it."""

    def unwrap_result(self, result: object) -> Any:
        """Return a result with ndarrays, unless the caller works with wrapped arrays itself."""
        if self._other_arguments and any(isinstance(x, Array) for x in self._other_arguments):
            return result
        if type(result) in SCALARS or (isinstance(result, Handle) and storage_of(result) is None):
            return self._unwrap(result)
        arrays: list[Any] = []
        map_shared(arrays.append, result, {})
        evaluate(arrays)
        return map_shared(self._unwrap, result, self._originals())

    def _originals(self) -> dict[int, tuple[Any, Any]]:
        """Return for `map_shared` the rebuilt containers, and those that they stand for."""
        pairs = self._containers.values()
        return {id(wrapped): (wrapped, given) for given, wrapped in pairs if wrapped is not given}

    def _unwrap(self, value: object) -> object:
        for plain, wrapped in self._wrappers.values():
            if wrapped is value:
                return plain
        if not isinstance(value, Array) or id(value) in map(id, self._other_arguments):
            return value
        return value.to_numpy()

    def end(self) -> None:
        """Pass on all writes, to arrays and to containers, and finish what reads the arrays."""
        self._return_arrays()
        if not self._containers:
            return
        originals = self._originals()
        for wrapped, given in list(originals.values()):
            if not isinstance(given, tuple):
                items = [map_shared(self._unwrap, item, originals) for item in branches_of(wrapped)]
                _refill(given, with_branches(wrapped, items))

    def _return_arrays(self) -> None:
        for storage in self._storages:
            storage.buffer.borrow(False)
        for storage in self._storages:
            storage.prepare_for_writing()


class _CopiedArguments(_BorrowedArguments):
    """The arguments of a call on a device, which works on copies of them."""

    _has_aliases = False

    def _wrapped(self, plain: NDArray[Any]) -> Any:
        wrapped = self._device.make(plain, copy=bool(plain.size) and plain.dtype in DTYPES)
        wrapped.setflags(write=is_writeable(plain))
        return wrapped

    def _take(self, wrapped: Array, has_second_name: bool) -> None:
        if has_second_name:  # the other name would not see a write into the copy
            wrapped.setflags(write=False)
            self._has_aliases = True

    def explain(self, error: ValueError) -> None:
        if self._has_aliases and "read-only" in str(error):
            error.add_note(
                f"On {self._device.name}, an argument whose memory has a second name is read-only. "
                "Pass a copy, or pass one array and slice it inside the function."
            )

    def _return_arrays(self) -> None:
        for plain, wrapped in self._wrappers.values():
            if (storage := storage_of(wrapped)) and storage.write_count and is_writeable(plain):
                np.copyto(plain, wrapped._read())


def _refill(container: Any, contents: Any) -> None:
    if type(container) is list:
        container[:] = contents
        return
    for key in container.keys() - contents.keys():
        del container[key]
    container.update(contents)
