"""The devices that arrays can live on, and how to make an array on each.

The module for a kind of device has two functions. ``device_names(kind)`` lists the usable ones, and
``open_device(kind, number)`` returns a `Device` or raises `BackendUnavailableError`.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from arrayproto.common.errors import BackendUnavailableError
from arrayproto.common.imports import without_collections
from arrayproto.common.locking import LOCK
from arrayproto.common.providers import provider, public


class Device(NamedTuple):
    """A usable device: its full name, and `make(data, copy=True)`, which puts an array there."""

    name: str
    make: Callable[..., Any]
    is_remote: bool


# By built-in kind of device, the name of its module. The package's root fills it in.
KINDS: dict[str, str] = {}


def all_kinds() -> dict[str, str]:
    """Return `KINDS` with other packages' kinds, which are slow to find. The CPU comes first."""
    plugins = provider("plugins")
    with LOCK:  # so that only one thread searches, and warns
        kinds = KINDS | dict.fromkeys(plugins.entry_points(), plugins.__name__)
    return dict(sorted(kinds.items(), key=lambda item: (item[0] != "cpu", item[0])))


def names_of(kind: str) -> list[str]:
    """Return the names of the usable devices of one kind."""
    return list(import_module(all_kinds()[kind]).device_names(kind))


@public
def devices() -> list[str]:
    """Return the names of the devices that can be used here.

    Examples
    --------
    >>> devices()[0]
    'cpu'
    """
    return [name for kind in all_kinds() for name in names_of(kind)]


def find(device: str) -> Device:
    """Return the device with a name."""
    if not isinstance(device, str):
        raise TypeError(f"a device is named by a string such as 'cpu', not by {device!r}")
    kind, colon, number = device.partition(":")
    module = KINDS.get(kind) or all_kinds().get(kind)
    if module and (not colon or (number.isascii() and number.isdecimal())):
        return _opener(module)(kind, int(number or 0))
    choices = ", ".join(repr(usable) for usable in [*devices(), "auto"])
    raise ValueError(f"unknown device {device!r}; use {choices}")


@cache
def _opener(module: str) -> Callable[[str, int], Device]:
    with without_collections():
        return import_module(module).open_device  # type: ignore[no-any-return]


def refuse_number(kind: str, number: int) -> None:
    """Raise an error unless a number is that of the only device of its kind."""
    if number:
        raise BackendUnavailableError(f"there is no '{kind}:{number}'; use {kind!r}")


PROTOTYPES: dict[str, Any] = {}


def prototype(device: str) -> Any:
    """Return an empty array on a device, for making others like it."""
    empty = PROTOTYPES.get(device) if type(device) is str else None
    if empty is None:
        target = find(device)
        empty = target.make(())
        if target.name != "distributed":  # a cluster may come or go
            PROTOTYPES[device] = empty
    return empty
