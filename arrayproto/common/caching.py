"""An attribute that is computed at first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


class cached_attribute(Generic[_T]):
    """A ``functools.cached_property`` that takes no lock, and whose first value stays for good.

    In Python 3.11 that holds one lock for all instances, on which a signal handler can deadlock.
    Later ones let a second thread replace the value, while machine code may have its address.
    """

    def __init__(self, compute: Callable[[Any], _T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> _T:
        if instance is None:
            return self  # type: ignore[return-value]
        first: _T = instance.__dict__.setdefault(self._compute.__name__, self._compute(instance))
        return first
