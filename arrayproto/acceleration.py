"""Speed up a function over ndarrays without changing its callers."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from arrayproto import placement
from arrayproto.api import evaluate
from arrayproto.array import Array
from arrayproto.handle import is_fusable, refuse_masked

_P = ParamSpec("_P")
_R = TypeVar("_R")


@overload
def accelerate(function: Callable[_P, _R], /, *, device: str = "auto") -> Callable[_P, _R]: ...
@overload
def accelerate(*, device: str = "auto") -> Callable[[Callable[_P, _R]], Callable[_P, _R]]: ...
def accelerate(function: Any = None, /, *, device: str = "auto") -> Any:
    """Make a function over ndarrays run as fused kernels.

    The ndarrays among its arguments are borrowed without a copy, and what it writes into them is
    there when it returns. The arrays in its result come back as ndarrays. During the call, no other
    code may touch a borrowed array.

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
    array_type = placement.array_type(device)
    if function is None:
        return partial(accelerate, device=device)
    if not callable(function):
        raise TypeError(f"accelerate decorates a function, not {function!r}; name the device=")

    @wraps(function)
    def accelerated(*args: Any, **kwargs: Any) -> Any:
        loan = _Loan(array_type)
        try:
            lent_args, lent_kwargs = _mapped(loan.borrow, (args, kwargs))
            loan.begin(list(_arrays_in_reach(function)))
            result = function(*lent_args, **lent_kwargs)
            # A caller that works with wrapped arrays itself goes on fusing.
            return result if loan.is_nested else _mapped(loan.hand_over, evaluate(result))
        finally:
            loan.end()

    return accelerated


def _mapped(convert: Callable[[Any], Any], value: Any) -> Any:
    """Convert the leaves of nested containers. One that needs no change is not rebuilt."""
    if type(value) is dict:
        items = list(value.values())
    elif type(value) is list or type(value) is tuple or _is_named_tuple(value):
        items = value
    else:
        return convert(value)
    converted = [_mapped(convert, item) for item in items]
    if all(new is old for new, old in zip(converted, items, strict=True)):
        return value
    if type(value) is dict:
        return dict(zip(value, converted, strict=True))
    return getattr(value, "_make", type(value))(converted)


def _is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_make")


def _arrays_in_reach(function: Any) -> Iterator[NDArray[Any]]:
    """Yield the ndarrays that a function names as globals or in its closure."""
    names = getattr(getattr(function, "__code__", None), "co_names", ())
    values = [function.__globals__.get(name) for name in names]
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # not assigned yet
            values.append(cell.cell_contents)
    return (value for value in values if isinstance(value, np.ndarray))


class _Loan:
    """The ndarrays that one call has borrowed, each with its wrapper."""

    def __init__(self, array_type: Any) -> None:
        self.is_nested = False
        self._array_type = array_type
        self._lent: dict[int, tuple[NDArray[Any], Array]] = {}
        self._storages: list[Any] = []

    def borrow(self, value: Any) -> Any:
        refuse_masked(value)
        self.is_nested |= isinstance(value, Array)
        if type(value) not in (np.ndarray, np.memmap):
            return value
        if id(value) not in self._lent:
            self._lent[id(value)] = value, self._array_type(value, copy=False)
        return self._lent[id(value)][1]

    def begin(self, in_reach: list[NDArray[Any]]) -> None:
        """Let work on the borrowed arrays wait, except those that have a second name."""
        lent = [plain for plain, _ in self._lent.values()]
        for plain, wrapped in self._lent.values():
            if is_fusable(plain) and wrapped._storage is not None:
                others = [*in_reach, *(other for other in lent if other is not plain)]
                if not any(np.may_share_memory(plain, other) for other in others):
                    self._storages.append(wrapped._storage)
                    wrapped._storage.buffer.is_borrowed = True

    def hand_over(self, value: Any) -> Any:
        if not isinstance(value, Array):
            return value
        for plain, wrapped in self._lent.values():
            if wrapped is value:
                return plain
        return value.to_numpy()

    def end(self) -> None:
        """Finish all writes to the borrowed arrays, and all work that still reads them."""
        for storage in self._storages:
            storage.buffer.is_borrowed = False
        for storage in self._storages:
            storage.prepare_for_writing()
