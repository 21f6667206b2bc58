"""The devices that arrays can live on, and the array type for each."""

from typing import Any

from arrayproto.errors import BackendUnavailableError

_ARRAY_TYPES: dict[str, Any] = {}
_KINDS = ("cpu", "cuda", "opencl", "webgpu", "distributed")


def register(device: str, array_type: type) -> None:
    """Make `array_type` the type of the arrays on a device."""
    _ARRAY_TYPES[device] = array_type


def devices() -> list[str]:
    """Return the names of the devices that can be used here.

    Examples
    --------
    >>> "cpu" in devices()
    True
    """
    return list(_ARRAY_TYPES)


def array_type(device: str) -> Any:
    """Return the array type for a device's name, where ``"auto"`` leaves the choice to us."""
    if not isinstance(device, str):
        raise TypeError(f"a device is named by a string such as 'cpu', not by {device!r}")
    name = "cpu" if device == "auto" else device
    if name in _ARRAY_TYPES:
        return _ARRAY_TYPES[name]
    choices = ", ".join(repr(usable) for usable in [*devices(), "auto"])
    if name.partition(":")[0] in _KINDS:
        raise BackendUnavailableError(f"there is no backend for {device!r} here; use {choices}")
    raise ValueError(f"unknown device {device!r}; use {choices}")
