"""The devices that arrays can live on, and how to make an array on each."""

from collections.abc import Callable
from typing import Any, NamedTuple

from arrayproto.common.locking import LOCK


class Device(NamedTuple):
    """A usable device: its full name, and `make(data, copy=True)`, which puts an array there."""

    name: str
    make: Callable[..., Any]
    is_remote: bool


class Kind(NamedTuple):
    """A kind of device.

    Attributes
    ----------
    names : callable
        Returns the names of the usable ones.
    open : callable
        Returns the device with a number, or raises `BackendUnavailableError`.
    """

    names: Callable[[], list[str]]
    open: Callable[[int], Device]


KINDS: dict[str, Kind] = {}

# Each returns more kinds, and is slow enough to be left until those are needed.
SOURCES: list[Callable[[], dict[str, Kind]]] = []


def all_kinds() -> dict[str, Kind]:
    """Return the kinds by name, with other packages'."""
    with LOCK:
        for source in SOURCES:
            KINDS.update(source())
        SOURCES.clear()
    return dict(sorted(KINDS.items(), key=lambda item: (item[0] != "cpu", item[0])))


def devices() -> list[str]:
    """Return the names of the devices that can be used here.

    Examples
    --------
    >>> devices()[0]
    'cpu'
    """
    return [name for kind in all_kinds().values() for name in kind.names()]


def find(device: str) -> Device:
    """Return the device with a name."""
    if not isinstance(device, str):
        raise TypeError(f"a device is named by a string such as 'cpu', not by {device!r}")
    kind, colon, number = device.partition(":")
    is_known = kind in KINDS or kind in all_kinds()
    if is_known and (not colon or (number.isascii() and number.isdecimal())):
        return KINDS[kind].open(int(number or 0))
    choices = ", ".join(repr(usable) for usable in [*devices(), "auto"])
    raise ValueError(f"unknown device {device!r}; use {choices}")


_prototypes: dict[str, Any] = {}


def prototype(device: str) -> Any:
    """Return an empty array on a device, for making others like it."""
    empty = _prototypes.get(device) if type(device) is str else None
    if empty is None:
        target = find(device)
        empty = target.make(())
        if not target.is_remote:  # a cluster may come or go
            _prototypes[device] = empty
    return empty
