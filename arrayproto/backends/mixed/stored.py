"""An array's bits in one format, and the dtype in which they are read and written."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, cast

import numpy as np

from arrayproto.backends.mixed.formats import NATIVE, Format, warn_of_overflow
from arrayproto.common import devices
from arrayproto.core.handle import Duck, Handle, backend_of, has_mask, storage_of
from arrayproto.jit.ir.ops import DType


class Stored(NamedTuple):
    """Floats, as the `bits` of a `format` in an array of another of our types."""

    bits: Any
    format: Format
    dtype: DType

    @classmethod
    def of(cls, array: Any) -> "Stored":
        """Return an array of one of NumPy's float types, as it is."""
        return cls(array, NATIVE[array.dtype], array.dtype)

    @property
    def is_narrow(self) -> bool:
        """Whether reading converts."""
        return self.format.container != self.dtype

    def wide(self) -> Duck:
        """Return the values. If they are narrow this is a new array, pending if it is large."""
        return self.format.widened(self.bits, self.dtype) if self.is_narrow else self.bits

    def part(self, key: object) -> "Stored":
        """Return some of the elements."""
        return self._replace(bits=self.bits[key])

    def assign(self, key: object, value: object) -> None:
        """Write as into an ndarray of `dtype`, and round what is written."""
        if not self.is_narrow:
            self.bits[key] = value
            return
        with borrowed(self._as_floats(value), self.bits) as floats:
            warn_of_overflow(floats, self.format)
            with np.errstate(over="ignore"):
                bits = self.format.narrowed(floats.astype(self.dtype, copy=False))
            del floats
        self.bits[key] = bits if bits.ndim else bits[()]

    def _as_floats(self, value: Any) -> Duck:
        value = np.asarray(value) if has_mask([value]) else value  # NumPy assigns only the data.
        if isinstance(value, Handle | np.ndarray | np.floating):
            array = as_duck(value)
            return array if array.dtype in NATIVE else array.astype(self.dtype)
        floats = np.empty(np.shape(value))
        floats[...] = value
        return floats


def as_duck(value: Any) -> Duck:
    """Return one of our arrays as it is, and anything else as an ndarray."""
    return cast(Duck, value) if isinstance(value, Handle) else np.asarray(value)


@contextmanager
def borrowed(values: Duck, prototype: Handle | None = None) -> Iterator[Duck]:
    """Yield a plain array as one of ours, whose work fuses and is done by the end of the block.

    It has the type of `prototype` if that can share its memory, and otherwise picks its device.
    """
    if isinstance(values, Handle):
        array: Any = values
    elif prototype is not None and not backend_of(prototype).is_remote:
        array = prototype._adopted(values)
    else:
        array = devices.find("auto").make(values, copy=False)
    storage = None if array is values else storage_of(array)
    if storage is not None:
        storage.buffer.borrow(True)
    try:
        yield array
    finally:
        if storage is not None:
            storage.detach_readers()


def rounded(values: Duck, target: Format, dtype: DType) -> Stored:
    """Return a copy of an array of floats, in a format."""
    with borrowed(values) as floats:
        warn_of_overflow(floats, target)
        return Stored(target.narrowed(floats), target, dtype)
