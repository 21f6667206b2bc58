"""The registry: every implementation of a NumPy function, by function and by kind of device.

An implementation takes the array that the call was dispatched on, its *prototype*, and then the
function's own arguments. It declines by returning NotImplemented, and does so for any bad argument.
The next one is then tried, and at last NumPy itself, which raises its own error.

One package fills each scope, and the caller names the scopes to try in their order. So what runs
never depends on the order of imports.
"""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, TypeVar

from arrayproto.common.errors import DeclinedError
from arrayproto.core.handle import Args, Handle, Options, has_mask
from arrayproto.runtime.base import Scope

Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)

# The scopes that serve every device. They come before a backend's own `library`.
RULES = Scope.RECORDED, Scope.FUSED


class Entry(NamedTuple):
    """An implementation, and how it runs. With `grows`, small arguments can give a large result."""

    implementation: Function
    kind: str
    grows: bool


_TABLE: dict[Function, dict[Scope, Entry]] = {}


def register(
    scope: Scope,
    *functions: Function,
    kind: Literal["fused", "view", "native"] = "native",
    grows: bool = False,
) -> Callable[[_F], _F]:
    """Return a decorator that registers an implementation of `functions`."""

    def add(implementation: _F) -> _F:
        for function in functions:
            _TABLE.setdefault(function, {})[scope] = Entry(implementation, kind, grows)
        return implementation

    return add


def find(function: Function, scopes: Iterable[Scope]) -> Entry | None:
    """Return the entry that is tried first, or None if the scopes have none."""
    if by_scope := _TABLE.get(function):
        for scope in scopes:
            if scope in by_scope:
                return by_scope[scope]
    return None


def entries(scopes: Iterable[Scope]) -> dict[Function, Entry]:
    """Return what `find` does for each function that the scopes have."""
    return {function: entry for function in list(_TABLE) if (entry := find(function, scopes))}


def call(
    function: Function, scopes: Iterable[Scope], prototype: Handle, args: Args, kwargs: Options
) -> Any:
    """Return the result of the first implementation that takes a call, or NotImplemented."""
    by_scope = _TABLE.get(function)
    if by_scope and not has_mask((*args, *kwargs.values())):  # Only NumPy knows what a mask does.
        for scope in scopes:
            if scope in by_scope:
                try:
                    result = by_scope[scope].implementation(prototype, *args, **kwargs)
                except DeclinedError:
                    continue
                if result is not NotImplemented:
                    return result
    return NotImplemented
