"""The types that floats can be held in, and conversions that fuse with the work around them."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from arrayproto.common.errors import BackendUnavailableError, PrecisionWarning, warn_user
from arrayproto.core.handle import Duck, Handle, backend_of
from arrayproto.jit.ir.ops import DType
from arrayproto.ops.fused.narrow import bitcast, record_widening
from arrayproto.runtime import views


class Format:
    """One of NumPy's float types.

    Attributes
    ----------
    container : dtype
        The dtype of the array that holds the bits.
    digits, exponent : int
        The binary digits of a number, and the power of two that all numbers are under.
    """

    def __init__(self, name: str, container: DTypeLike, digits: int, exponent: int) -> None:
        self.name = name
        self.container: DType = np.dtype(container)
        self.digits, self.exponent = digits, exponent
        self.largest = float(2**exponent - 2 ** (exponent - digits))
        self._overflows_from: int = 2**exponent - 2 ** (exponent - digits - 1)

    @property
    def dtype(self) -> DType:
        """The type, as users know it."""
        return self.container

    @property
    def is_available(self) -> bool:
        """Whether it can be used here."""
        return True

    def require(self) -> None:
        """Raise an error unless it is available."""
        if not self.is_available:
            raise BackendUnavailableError(
                f"{self.name} needs ml_dtypes; install it with `pip install 'arrayproto[bfloat16]'`"
            )

    def holds(self, other: "Format") -> bool:
        """Tell whether every number of another type is one of this type."""
        return self.digits >= other.digits and self.exponent >= other.exponent

    def has_room_for(self, magnitude: float) -> bool:
        """Tell whether a number stays finite when it is rounded."""
        return magnitude < self._overflows_from

    def narrowed(self, values: Duck) -> Duck:
        """Return the bits of the nearest numbers, with no warning of overflow."""
        with np.errstate(all="ignore"):
            return self._encoded(values) if values.ndim else self._encoded(values[None]).reshape(())

    def widened(self, bits: Duck, dtype: DType) -> Duck:
        """Return a new array of the numbers that some bits stand for."""
        if not bits.ndim:
            return self._decoded(bits[None], dtype).reshape(())
        if 0 not in bits.strides or not bits.size:
            return self._decoded(bits, dtype)
        wide = self._decoded(views.distinct(bits), dtype)
        return wide if wide.shape == bits.shape else np.broadcast_to(wide, bits.shape)

    def _encoded(self, values: Duck) -> Duck:
        return values.astype(self.container)

    def _decoded(self, bits: Duck, dtype: DType) -> Duck:
        return bits.astype(dtype)


class _Bfloat16(Format):
    """The upper half of a float32. Kernels need no more than integers to convert it."""

    @property
    def dtype(self) -> DType:
        self.require()
        dtype: DType = np.dtype(import_module("ml_dtypes").bfloat16)
        return dtype

    @property
    def is_available(self) -> bool:
        return find_spec("ml_dtypes") is not None

    def _encoded(self, values: Duck) -> Duck:
        single = values.astype(np.float32)
        bits: Duck = bitcast(single, np.uint32)
        if values.itemsize > single.itemsize:  # rounding to odd first makes two roundings one
            bits = (bits - (abs(single) > abs(values))) | (single != values)
        nearest_even = bits + 0x7FFF + (bits >> 16 & 1)
        return (np.where(np.isnan(single), bits | 0x400000, nearest_even) >> 16).astype(np.uint16)

    def _decoded(self, bits: Duck, dtype: DType) -> Any:
        is_quick = isinstance(bits, Handle) and backend_of(bits).launcher  # The core records each.
        if not is_quick and (recorded := record_widening(bits, dtype)) is not NotImplemented:
            return recorded
        single = bitcast(bits.astype(np.uint32) << 16, np.float32)
        return single if single.dtype == dtype else single.astype(dtype)


FLOAT16 = Format("float16", np.float16, 11, 16)
BFLOAT16 = _Bfloat16("bfloat16", np.uint16, 8, 128)
FLOAT32 = Format("float32", np.float32, 24, 128)
FLOAT64 = Format("float64", np.float64, 53, 1024)

FORMATS = {each.name: each for each in (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)}  # narrowest first
NATIVE = {each.container: each for each in (FLOAT16, FLOAT32, FLOAT64)}
ONE_STEP_NARROWER = {FLOAT64: FLOAT32, FLOAT32: FLOAT16, FLOAT16: FLOAT16, BFLOAT16: BFLOAT16}


def holding(some: list[Format]) -> Format:
    """Return the narrowest type that has all the numbers of some others."""
    return next(each for each in FORMATS.values() if all(map(each.holds, some)))


def warn_of_overflow(values: Duck, target: Format) -> None:
    """Issue a `PrecisionWarning` if rounding would make some of an array's floats infinite."""
    if target.holds(NATIVE[values.dtype]):
        return
    if not values.size or target.has_room_for(peak := float(abs(_finite(values)).max())):
        return
    fitting = [f"{name!r}" for name, each in FORMATS.items() if each.has_room_for(peak)]
    low, high = _finite(values, np.inf).min(), _finite(values, -np.inf).max()
    warn_user(
        f"values from {low:.6g} to {high:.6g} do not fit in {target.name}, which ends at "
        f"±{target.largest:.6g}, so some become infinite; use storage={' or '.join(fitting[:2])}",
        PrecisionWarning,
    )


def _finite(values: Duck, otherwise: float = 0) -> Duck:
    return np.where(np.isfinite(values), values, otherwise)


def narrowest_for(values: Duck, rtol: float, widest: Format) -> Format:
    """Return the first type, up to `widest`, that keeps each element within a relative error."""
    for each in FORMATS.values():
        is_narrower = each is not widest and widest.holds(each) and each.is_available
        if is_narrower and not _has_error_over(rtol, values, each):
            return each
    return widest


def _has_error_over(rtol: float, values: Duck, candidate: Format) -> bool:
    with np.errstate(all="ignore"):
        rounded = candidate.widened(candidate.narrowed(values), values.dtype)
        return bool((abs((rounded - values) / values) > rtol).any())
