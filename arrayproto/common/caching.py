"""An attribute that is computed at first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


class cached_attribute(Generic[_T]):
    """Does as ``functools.cached_property`` does from Python 3.12.

    In 3.11 that holds one lock for all instances. A signal handler that interrupts it, and then
    waits for another thread's kernel, would deadlock.
    """

    def __init__(self, compute: Callable[[Any], _T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> _T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value
