"""Make NumPy's functions return arrays, where NumPy gives scalars or has no wrapped operand."""

from functools import cache, wraps
from types import ModuleType
from typing import Any

import numpy as np

from arrayproto.common import devices
from arrayproto.common.settings import setting
from arrayproto.common.trees import instances_in, map_results
from arrayproto.core.handle import Handle, Proxy, base_of, view_of
from arrayproto.core.registry import Function

DeviceArg = str | None  # None stands for the configured device


def prototype_on(device: DeviceArg) -> Any:
    """Return an empty array on a device, or on the configured one for None."""
    return devices.prototype(setting("device") if device is None else device)


def adapted(function: Function) -> Function:
    """Return a function whose results are all arrays, on the device of its first operand."""

    @wraps(function, updated=())
    def call(*args: object, **options: object) -> Any:
        def as_array(result: object) -> object:
            if isinstance(result, Handle) and not view_of(result).ndim and base_of(result) is None:
                return never_scalar(result) if not any(result is arg for arg in args) else result
            if not isinstance(result, np.generic | np.ndarray | int | float):
                return result
            prototype = next(iter(instances_in(args, (Handle, Proxy))), None)
            prototype = prototype._held if isinstance(prototype, Proxy) else prototype
            prototype = prototype_on(None) if prototype is None else prototype
            array = prototype._adopted(np.asarray(result))
            return array if array.ndim else never_scalar(array)

        return map_results(as_array, function(*args, **options))

    if isinstance(function, np.ufunc):  # In early versions of NumPy 2, it has neither name.
        call.__module__, call.__qualname__ = "numpy", function.__name__
    return call


_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor".split()
_OPERATORS = (
    *_ARITHMETIC,
    *(f"r{name}" for name in _ARITHMETIC),
    *"lt le gt ge eq ne neg pos abs invert getitem".split(),
)


@cache
def _standard(kind: Any) -> Any:
    """Return the subclass whose operators, like the standard's, never give scalars."""
    if "_is_standard" in vars(kind):
        return kind

    def reduce(self: object) -> tuple[object, ...]:
        return kind, kind.__reduce__(self)[1]

    operators = {f"__{name}__": adapted(getattr(kind, f"__{name}__")) for name in _OPERATORS}
    names = {"__slots__": (), "__hash__": None, "__reduce__": reduce, "_is_standard": True}
    return type(kind.__name__, (kind,), operators | names)


def never_scalar(array: Any) -> Any:
    """Make a 0-d array's operators return arrays. SciPy refuses to mix ours with NumPy scalars."""
    array.__class__ = _standard(array.__class__)
    return array


def all_adapted(module: ModuleType, names: str) -> dict[str, Function]:
    """Return `adapted` of some of a module's functions, by name, leaving out any that it lacks."""
    return {name: adapted(getattr(module, name)) for name in names.split() if hasattr(module, name)}
