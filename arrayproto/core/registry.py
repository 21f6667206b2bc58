"""The table of functions that have something better than the fallback."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, TypeVar

from arrayproto.common.errors import DeclinedError
from arrayproto.common.locking import LOCK

Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)


class Rule(NamedTuple):
    """An implementation and its kind: ``"fused"``, ``"view"`` or ``"native"``.

    It takes the array that the call was dispatched on, and then the function's own arguments. It
    may return NotImplemented, and does for any bad argument: NumPy then raises its own error.
    `grows` says that small arguments can have a large result.
    """

    implementation: Function
    kind: str
    grows: bool = False


RULES: dict[Function, Rule] = {}


class Unread(NamedTuple):
    """Results with no axes, which become scalars once the lock is free: reading them may wait."""

    arrays: tuple[Any, ...]

    def read(self) -> Any:
        """Return the scalar, or a tuple of them."""
        scalars = tuple(array._read()[()] for array in self.arrays)
        return scalars if scalars[1:] else scalars[0]


def rule(*functions: Function, kind: str = "fused", grows: bool = False) -> Callable[[_F], _F]:
    """Return a decorator that registers an implementation of `functions`."""

    def register(implementation: _F) -> _F:
        RULES.update(dict.fromkeys(functions, Rule(implementation, kind, grows)))
        return implementation

    return register


def records(function: _F) -> _F:
    """Make a function hold the graph's lock, and return NotImplemented for an `DeclinedError`."""

    @wraps(function)
    def locked(*args: Any, **kwargs: Any) -> Any:
        with LOCK:
            try:
                result = function(*args, **kwargs)
            except DeclinedError:
                return NotImplemented
        return result.read() if type(result) is Unread else result

    return locked  # type: ignore[return-value]
