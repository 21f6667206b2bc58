"""Make NumPy's functions return arrays, where NumPy gives scalars or has no wrapped operand."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from arrayproto import placement
from arrayproto.handle import Handle, Proxy
from arrayproto.library.register import arrays_in, with_results
from arrayproto.settings import setting

Function = Callable[..., Any]


def prototype(device: Any) -> Any:
    """Return an empty array on a device, or on the configured one for None."""
    return placement.prototype(setting("device") if device is None else device)


def adapted(function: Function) -> Function:
    """Return a function whose results are all arrays, on the device of its first operand."""

    @wraps(function, updated=())
    def call(*args: Any, **options: Any) -> Any:
        def as_array(result: Any) -> Any:
            if not isinstance(result, np.generic | np.ndarray | int | float):
                return result
            like = next(iter(arrays_in(args, (Handle, Proxy))), None)
            like = like._held if isinstance(like, Proxy) else like
            return (prototype(None) if like is None else like)._adopted(np.asarray(result))

        return with_results(as_array, function(*args, **options))

    return call


def all_adapted(module: Any, names: str) -> dict[str, Function]:
    """Return `adapted` of some of a module's functions, by name. NumPy 2.0 lacks three."""
    return {name: adapted(getattr(module, name)) for name in names.split() if hasattr(module, name)}
