"""The standard's inspection API."""

from typing import Any

import numpy as np

from arrayproto.array_api._adapting import DeviceArg, prototype_on
from arrayproto.common import devices
from arrayproto.jit.ir.ops import DType

DTYPES = {
    name: np.dtype(name)
    for name in """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64
    complex64 complex128""".split()
}


class __array_namespace_info__:
    """What the namespace can do, and its devices and dtypes."""

    def capabilities(self) -> dict[str, bool | int]:
        """Return which of the standard's optional features are there: all of them."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        """Return the device that a new array starts on."""
        return str(prototype_on(None).device)

    def devices(self) -> tuple[str, ...]:
        """Return the usable devices."""
        return tuple(devices.devices())

    def default_dtypes(self, *, device: DeviceArg = None) -> dict[str, DType]:
        """Return the default dtypes, which are NumPy's on every device."""
        prototype_on(device)
        kinds = "real floating", "complex floating", "integral", "indexing"
        return dict(zip(kinds, map(np.dtype, (float, complex, np.intp, np.intp)), strict=True))

    def dtypes(self, *, device: DeviceArg = None, kind: Any = None) -> dict[str, DType]:
        """Return by name the standard's dtypes, or those of a kind. Every device has them all."""
        prototype_on(device)
        return {name: t for name, t in DTYPES.items() if kind is None or np.isdtype(t, kind)}
