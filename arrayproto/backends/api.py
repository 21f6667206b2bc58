"""The functions that make arrays and evaluate them."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np

from arrayproto.backends.interface.array import Array
from arrayproto.backends.mixed.formats import BFLOAT16
from arrayproto.backends.mixed.stored import Stored
from arrayproto.backends.mixed_precision import MixedPrecisionArray
from arrayproto.common import compiled, devices
from arrayproto.common.hooks import Cause
from arrayproto.common.providers import public
from arrayproto.common.trees import leaves_of
from arrayproto.core.handle import Handle, Proxy, Tracer, backend_of, storage_of
from arrayproto.core.interop.dlpack import DLPACK_BACKENDS, Bits, imported, is_bfloat16
from arrayproto.core.storage import Storage, materialise_together

_HOLDERS = Proxy, Tracer


@public
def wrap(data: object, device: str = "auto", *, copy: bool = True) -> Array:
    """Return an array on which NumPy's functions run as fused kernels.

    Parameters
    ----------
    data : array_like
        The values. A masked array is refused.
    device : str, default "auto"
        One of the names that `devices` lists, or ``"auto"`` to leave the choice to the library.
    copy : bool, default True
        If False, share the memory of `data`, which must be on that device. As long as other code
        can reach that memory, each operation on it runs at once, so there is less to fuse.

    Examples
    --------
    >>> x = wrap([1.0, 2.0, 3.0])
    >>> np.asarray(2 * x + 1)
    array([3., 5., 7.])
    """
    array: Array = devices.find(device).make(data, copy=copy)
    return array


@public
def from_dlpack(tensor: Any, /, *, copy: bool = False) -> Array:
    """Return an array that shares the memory of another library's tensor.

    Parameters
    ----------
    tensor : object
        Anything in main memory or on a CUDA device that has ``__dlpack__``. One of bfloat16
        gives a `MixedPrecisionArray`.
    copy : bool, default False
        If True, copy the values instead, so that operations on them can be fused.
    """
    if not hasattr(tensor, "__dlpack__"):
        raise TypeError(f"{type(tensor).__name__} does not support DLPack; use wrap() instead")
    if isinstance(tensor, Proxy):
        return wrap(tensor, backend_of(tensor._held).device, copy=copy)
    if is_bfloat16(tensor):
        bits = from_dlpack(Bits(tensor), copy=copy)
        return cast(Array, MixedPrecisionArray._of(Stored(bits, BFLOAT16, np.dtype("f")), BFLOAT16))
    kind, number = tensor.__dlpack_device__()
    if kind in DLPACK_BACKENDS:
        return wrap(tensor, f"{DLPACK_BACKENDS[kind]}:{number}", copy=copy)
    return wrap(imported(tensor), "cpu", copy=copy)


def storages_in(values: Iterable[object]) -> list[Storage]:
    """Return the storages of the arrays among `values`, inside lists, tuples and dicts too."""
    storages = []
    for value in leaves_of(list(values)):
        while isinstance(value, _HOLDERS):
            value = value._held
        if isinstance(value, Handle) and (storage := storage_of(value)) is not None:
            storages.append(storage)
    return storages


@public
def evaluate(*arrays: Any) -> Any:
    """Run the pending work of some arrays together, and wait for it.

    Parameters
    ----------
    *arrays
        Arrays, or lists, tuples and dicts of them. Anything else passes through.

    Returns
    -------
    object
        The argument if there is one, and otherwise the tuple of them.
    """
    storages = storages_in(arrays)
    materialise_together(storages, Cause.REQUESTED)
    compiled.run_tape()
    for backend in {storage.backend for storage in storages}:
        backend.synchronize(storage.buffer for storage in storages if storage.backend is backend)
    return arrays[0] if len(arrays) == 1 else arrays
