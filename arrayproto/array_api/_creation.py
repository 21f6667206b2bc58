"""The standard's functions that make arrays, or move them to a device."""

from contextlib import suppress
from functools import wraps
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from arrayproto.array_api._adapting import DeviceArg, never_scalar, prototype_on
from arrayproto.backends import api
from arrayproto.backends.interface.array import Array
from arrayproto.core.handle import Handle, Proxy, backend_of
from arrayproto.core.interop.dlpack import HOST, OnHost
from arrayproto.core.registry import Function
from arrayproto.numpy._makers import IN_NUMPY
from arrayproto.ops.arguments import DTypeArg


def _is_on(array: Array, device: DeviceArg) -> bool:
    """Tell whether an array needs no move. An auto-placed one is on the device that it reports."""
    return device is None or device == array.device or prototype_on(device).device == array.device


def _on(array: Array, device: Any) -> Array:
    return array if _is_on(array, device) else array.to_device(device)


def asarray(
    obj: object, /, *, dtype: DTypeArg = None, device: DeviceArg = None, copy: bool | None = None
) -> Any:
    """Return an array with the values of an object, sharing its memory unless `copy` forbids it."""
    if not isinstance(obj, Array):
        prototype = prototype_on(device)
        if copy is False and backend_of(prototype).is_remote:
            raise ValueError(f"this data needs a copy to reach {prototype.device}; drop copy=False")
        result = IN_NUMPY["array"](obj, dtype, copy=copy, device=device)
        result = result if isinstance(result, Array) else prototype._adopted(result)
        return result if result.ndim or not isinstance(result, Handle) else never_scalar(result)
    if copy is False and not _is_on(obj, device):
        raise ValueError(f"an array on {obj.device} needs a copy to reach {device}")
    moved = _on(obj, device)
    return np.array(moved, dtype, copy=copy if moved is obj else None, like=moved)


def astype(x: object, dtype: DTypeLike, /, *, copy: bool = True, device: DeviceArg = None) -> Array:
    """Return an array as another dtype."""
    return _on(asarray(x).astype(dtype, copy=copy), device)


def _is_foreign_and_on_device(x: object) -> bool:
    """Tell whether something is another library's array outside main memory."""
    where = getattr(x, "__dlpack_device__", None)
    return not isinstance(x, Array | Proxy) and where is not None and tuple(where()) != HOST


def from_dlpack(x: object, /, *, device: DeviceArg = None, copy: bool | None = None) -> Any:
    """Return an array that shares the memory of another library's, unless `copy` forbids it."""
    if (
        device is not None
        and _is_foreign_and_on_device(x)
        and not backend_of(prototype_on(device)).is_remote
    ):
        # Its own library can bring it from any device. One that predates the option cannot.
        with suppress(TypeError):
            return asarray(api.from_dlpack(OnHost(x, copy)), device=device, copy=copy and None)
    return asarray(x if isinstance(x, Array) else api.from_dlpack(x), device=device, copy=copy)


def arange(
    start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: DeviceArg = None
) -> Any:
    """Return evenly spaced values from `start` up to `stop`, or from zero up to `start`."""
    ends = (0, start) if stop is None else (start, stop)
    return IN_NUMPY["arange"](*ends, step, dtype=dtype, device=device)


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None
) -> Any:
    """Return a matrix with ones on its diagonal number `k`."""
    return IN_NUMPY["eye"](n_rows, n_cols, k, float if dtype is None else dtype, device=device)


def _shaped_like(function: Function) -> Function:
    @wraps(function, updated=())
    def create(x: object, /, *args: object, device: DeviceArg = None, **options: Any) -> object:
        array = asarray(x)
        if _is_on(array, device):
            return function(array, *args, **options)
        dtype = options.pop("dtype", None) or array.dtype
        make = IN_NUMPY[function.__name__.removesuffix("_like")]
        return make(array.shape, *args, dtype=dtype, device=device, **options)

    return create


MAKERS: dict[str, Function] = {
    **{name: IN_NUMPY[name] for name in ("empty", "zeros", "ones", "full", "linspace")},
    **{f.__name__: _shaped_like(f) for f in (np.empty_like, np.zeros_like, np.ones_like)},
    "full_like": _shaped_like(np.full_like),
}
