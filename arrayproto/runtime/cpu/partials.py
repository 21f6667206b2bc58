"""Combine the partial results of a reduction, without losing what each part has kept."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.jit.ir.ops import LONGDOUBLE_EQUALS_DOUBLE, DType, is_float_sum

_WIDER = {"f": np.float64, "d": np.longdouble, "F": np.complex128, "D": np.clongdouble}


def partial_dtype(ufunc: np.ufunc, dtype: DType) -> DType:
    """Return the dtype in which the parts of a row are combined."""
    return np.dtype(_WIDER[dtype.char]) if is_float_sum(ufunc, dtype) else dtype


def is_compensated(ufunc: np.ufunc, dtype: DType) -> bool:
    """Tell whether a sum has no wider dtype on this platform, and so keeps its errors apart."""
    return LONGDOUBLE_EQUALS_DOUBLE and dtype.char in "dD" and is_float_sum(ufunc, dtype)


def rounding_error(x: NDArray[Any], y: NDArray[Any], total: NDArray[Any]) -> NDArray[Any]:
    """Return exactly what the `total` of `x` and `y` lacks, or zero where it is not finite."""
    with np.errstate(all="ignore"):
        of_y = total - x
        error = (x - (total - of_y)) + (y - of_y)
    return np.where(np.isfinite(error), error, 0)


def combined(ufunc: np.ufunc, parts: NDArray[Any]) -> Any:
    """Reduce along the first axis. The result may have a wider dtype."""
    if not is_compensated(ufunc, parts.dtype):
        return ufunc.reduce(parts, 0, partial_dtype(ufunc, parts.dtype))
    totals = np.add.accumulate(parts)
    return totals[-1] + rounding_error(totals[:-1], parts[1:], totals[1:]).sum(0)
