"""The description of a task, which is pickled once however often it is sent."""

import pickle
from functools import lru_cache
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")
_unpickled = lru_cache(maxsize=1024)(pickle.loads)


class Parcel(Generic[_T]):
    """A value that never changes. The scheduler passes it on unopened, and a worker keeps it."""

    def __init__(self, value: _T | None, pickled: bytes = b"") -> None:
        self._value, self._pickled = value, pickled

    def open(self) -> _T:
        """Return the value."""
        value: _T = _unpickled(self._pickled) if self._value is None else self._value
        return value

    def run(self, *args: object) -> Any:
        """Call the value's method of this name."""
        return self.open().run(*args)  # type: ignore[attr-defined]

    def __reduce__(self) -> tuple[Any, ...]:
        self._pickled = self._pickled or pickle.dumps(self._value)
        return Parcel, (None, self._pickled)
