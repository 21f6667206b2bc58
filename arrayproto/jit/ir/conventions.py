"""What the installed NumPy does where C leaves the result open.

That depends on the processor and on the compiler that built NumPy, so we ask NumPy itself. Its
vector loops can differ from its loops over single elements. Kernels serve large arrays, and so
follow the former.
"""

import math
from enum import Enum, auto
from functools import cache

import numpy as np

from arrayproto.jit.ir.ops import DType

_REPEATS = 128  # Any vector loop divides this evenly.
_OUT_OF_RANGE = -math.inf, -3e9, -300.0, -1.0, 3e9, 5e9, math.inf
_SATURATING = tuple(map(np.dtype, ("i4", "u4", "i8", "u8")))


class Tie(Enum):
    """Which zero a maximum or a minimum returns, given one of each sign."""

    FIRST = auto()
    SECOND = auto()
    BY_SIGN = auto()  # The negative one counts as smaller.


@cache
def tie_of(ufunc: np.ufunc, dtype: DType) -> Tie:
    """Return how an extremum chooses between two zeros."""
    zeros = np.array([0.0, -0.0], dtype).repeat(_REPEATS)
    one, other = np.signbit(ufunc(zeros, -zeros))[::_REPEATS]
    return Tie.BY_SIGN if one == other else Tie.SECOND if one else Tie.FIRST


@cache
def saturating_dtype(before: DType, after: DType) -> DType | None:
    """Return the integer at whose limits a float stops on its way to `after`, as it does on Arm.

    That is None where nothing saturates, as on x86.
    """
    with np.errstate(all="ignore"):
        floats = np.array(_OUT_OF_RANGE).astype(before)
        wanted = floats.repeat(_REPEATS).astype(after)[::_REPEATS]
    for wide in _SATURATING:
        info = np.iinfo(wide)
        stopped = [int(min(max(x, info.min), info.max)) for x in floats.tolist()]
        if np.array_equal(np.array(stopped, wide).astype(after), wanted):
            return wide
    return None
