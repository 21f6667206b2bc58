"""Views as ndarrays, so that NumPy itself works out every slice, transpose and reshape.

A view lies over an origin: a flat array of bytes that is its ``base``. While the data does not
exist yet, or is on a device, the origin is a phantom: address space that reads as zeros and takes
no memory.
"""

import ctypes
import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import compiled
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.layout import Shape, Strides
from arrayproto.jit.ir.ops import DTYPES, DType
from arrayproto.runtime.zeros import map_zeros

# The data pointer is the first field of an ndarray, in NumPy's stable ABI.
_DATA_POINTER = object.__basicsize__
_WRITEABLE = 0x400
_word_at = ctypes.c_size_t.from_address


@compiled.hook("address")
def address(array: NDArray[Any]) -> int:
    """Return ``array.ctypes.data``, several times faster."""
    return _word_at(id(array) + _DATA_POINTER).value


@compiled.hook("offset")
def offset(view: NDArray[Any]) -> int:
    """Return the bytes from a view's origin to its first element."""
    return _word_at(id(view) + _DATA_POINTER).value - _word_at(id(view.base) + _DATA_POINTER).value


def byte_range(array: NDArray[Any]) -> tuple[int, int]:
    """Return the first address that a non-empty array touches, and the one after the last."""
    low, high = layout.reach(array.shape, array.strides)
    return address(array) + low, address(array) + high + array.itemsize


def span(view: NDArray[Any]) -> tuple[int, int]:
    """Return `byte_range` as offsets into a view's origin."""
    low, high = layout.reach(view.shape, view.strides)
    return offset(view) + low, offset(view) + high + view.itemsize


def distinct(array: NDArray[Any]) -> NDArray[Any]:
    """Return a view without the repeats that broadcasting has made."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def compacted(array: NDArray[Any]) -> NDArray[Any]:
    """Return an aligned copy with no gaps. Broadcast axes keep their zero strides."""
    copied = distinct(array).copy(order="K")
    return copied if copied.shape == array.shape else np.broadcast_to(copied, array.shape)


def without_gaps(array: NDArray[Any]) -> NDArray[Any]:
    """Return the array, or `compacted` if it has gaps or is unaligned."""
    return array if array.flags.forc and array.flags.aligned else compacted(array)


def is_writeable(array: NDArray[Any]) -> bool:
    """Return ``array.flags.writeable``, which warns for the results of ``broadcast_arrays``."""
    return bool(array.flags.num & _WRITEABLE)


def element_strides(array: NDArray[Any]) -> Strides | None:
    """Return strides in elements, or None unless the elements are aligned and evenly placed."""
    return divided(array.strides, array.itemsize) if array.flags.aligned else None


@lru_cache(maxsize=1024)
def divided(strides: Strides, itemsize: int) -> Strides | None:
    """Return strides in bytes as strides in elements, or None if they do not divide."""
    return None if any(s % itemsize for s in strides) else tuple(s // itemsize for s in strides)


def lay_out(
    origin: NDArray[Any], shape: Shape, strides: Strides, dtype: DType, start: int = 0
) -> NDArray[Any]:
    """Return a view from byte `start` of an origin, with strides given in elements."""
    itemsize = dtype.itemsize
    return np.ndarray(shape, dtype, origin, start, [stride * itemsize for stride in strides])


def moved(view: NDArray[Any], origin: NDArray[Any], start: int) -> NDArray[Any]:
    """Return a view like `view` from byte `start` of an origin."""
    result = np.ndarray(view.shape, view.dtype, origin, start if view.size else 0, view.strides)
    if not is_writeable(view):
        result.flags.writeable = False
    return result


class Bytes:
    """Memory that NumPy can take as an origin, and whatever keeps it alive."""

    __slots__ = ("address", "keeper", "nbytes", "writeable")

    def __init__(self, address: int, nbytes: int, keeper: Any, writeable: bool = True) -> None:
        self.address = address
        self.nbytes = nbytes
        self.keeper = keeper
        self.writeable = writeable

    @property
    def __array_interface__(self) -> dict[str, object]:
        data = self.address, not self.writeable
        return {"version": 3, "shape": (self.nbytes,), "typestr": "|u1", "data": data}


class Elements:
    """Bytes as an array of some dtype. SciPy copies a view whose base has many more elements."""

    __slots__ = ("base", "dtype")

    def __init__(self, base: Bytes, dtype: DType) -> None:
        self.base = base
        self.dtype = (
            dtype if dtype in DTYPES and not base.nbytes % dtype.itemsize else np.dtype(np.uint8)
        )

    @property
    def __array_interface__(self) -> dict[str, object]:
        shape = (self.base.nbytes // self.dtype.itemsize,)
        return self.base.__array_interface__ | {"shape": shape, "typestr": self.dtype.str}


def at_address(array: NDArray[Any], address: int) -> NDArray[Any]:
    """Return an ndarray with an array's layout at any address. It must never be read."""
    low, high = layout.reach(array.shape, array.strides) if math.prod(array.shape) else (0, 0)
    origin = np.asarray(Bytes(address + low, high - low + array.dtype.itemsize, None))
    return np.ndarray(array.shape, array.dtype, origin, -low, array.strides)


_phantom: NDArray[Any] = np.empty(0, np.uint8)


def over_phantom(view: NDArray[Any], start: int, nbytes: int) -> NDArray[Any]:
    """Return a view like `view` from byte `start` of a phantom with room for `nbytes`."""
    return moved(view, _phantom_origin(nbytes), start)


def phantom(shape: Shape, strides: Strides, dtype: DType) -> NDArray[Any]:
    """Return a gapless view that is never written, for data that does not exist yet."""
    return _shared_phantom(shape, strides, dtype).view()


@lru_cache(maxsize=256, typed=True)  # `long` and `longlong` are equal, but have their own scalars
def _shared_phantom(shape: Shape, strides: Strides, dtype: DType) -> NDArray[Any]:
    return lay_out(_phantom_origin(math.prod(shape) * dtype.itemsize), shape, strides, dtype)


def _phantom_origin(nbytes: int) -> NDArray[Any]:
    global _phantom
    if _phantom.nbytes < nbytes:
        size = 1 << max(nbytes - 1, 2**24).bit_length()
        try:
            start, keeper = map_zeros(size)
        except (OSError, OverflowError):
            raise MemoryError(f"Unable to allocate {nbytes} bytes for an array") from None
        _phantom = np.asarray(Bytes(start, size, keeper))
    return _phantom


compiled.link(phantom_origin=_phantom_origin)
