"""The vocabulary of the graph: a few structural operations, and any ufunc."""

from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from arrayproto.jit.ir.signals import ALL, INVALID, OVERFLOW

DType = np.dtype[Any]

# Arrays of any other dtype are left to NumPy.
CODES = "?bBhHiIlLqQefdFD"

# On Windows and Apple silicon, longdouble equals float64 and has its hash, but is another type.
LONGDOUBLE_EQUALS_DOUBLE = np.dtype("g") == np.dtype("d")


class _DtypesByCode(frozenset[DType]):
    """A set of dtypes that does not take longdouble for float64."""

    def __contains__(self, dtype: Any) -> bool:
        return super().__contains__(dtype) and dtype.char in CODES

    def issuperset(self, dtypes: Iterable[object], /) -> bool:
        return all(dtype in self for dtype in dtypes)


DTYPES = (_DtypesByCode if LONGDOUBLE_EQUALS_DOUBLE else frozenset)(map(np.dtype, CODES))
BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
UINT64 = np.dtype(np.uint64)
HALF, SINGLE, DOUBLE = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)


class Kind(StrEnum):
    """The operations that are not ufuncs."""

    LOAD = "load"  # data in a buffer
    SCALAR = "scalar"  # one value, passed to the kernel as an argument
    INDEX = "index"  # the offset that each element would have under the node's strides
    VIEW = "view"  # strided elements of another node
    ROLL = "roll"
    CAST = "cast"  # also the plain copy, and the change of layout
    BITCAST = "bitcast"  # the same bits as another dtype
    WHERE = "where"
    GATHER = "gather"  # the elements at some offsets from the first of another node, in its memory
    REDUCE = "reduce"
    SCAN = "accumulate"
    SCATTER = "scatter"  # a table, each element of which reduces the values with its offset
    SELECT = "select"  # the elements under a mask, which are gathered before any kernel is planned
    STORE = "store"  # its argument, written into existing memory


Op = Kind | np.ufunc
LOAD, SCALAR, INDEX, VIEW, ROLL, CAST, BITCAST, WHERE, GATHER = list(Kind)[:9]
REDUCE, SCAN, SCATTER, SELECT, STORE = list(Kind)[9:]

# A backend says which of these its kernels have.
OPTIONAL_OPS = frozenset([GATHER, SCAN, SCATTER])

# For these exponents, an array's ``**`` calls another ufunc than `power` in some version of NumPy.
SPECIAL_EXPONENTS = -1, 0, 0.5, 1, 2


class Traits(NamedTuple):
    """What the scheduler knows about an operation.

    Attributes
    ----------
    cost : int
        Time for one element, in additions.
    signals : int
        The floating-point errors that it can report.
    """

    cost: int
    signals: int = 0


_FREE, _EXACT, _ROUNDING = Traits(0), Traits(1), Traits(1, OVERFLOW | INVALID)
_TRANSCENDENTAL = Traits(16, ALL)

_TRAITS: dict[Op, Traits] = {
    **dict.fromkeys([SCALAR, VIEW, ROLL, BITCAST, STORE], _FREE),
    **dict.fromkeys([LOAD, INDEX, WHERE], _EXACT),
    **dict.fromkeys([CAST, REDUCE, np.add, np.subtract, np.multiply, np.square], _ROUNDING),
    **dict.fromkeys([np.deg2rad, np.radians, np.rad2deg, np.degrees], Traits(1, OVERFLOW)),
    **dict.fromkeys([np.negative, np.positive, np.absolute, np.fabs, np.conjugate], _EXACT),
    **dict.fromkeys([np.sign, np.signbit, np.copysign], _EXACT),
    **dict.fromkeys([np.floor, np.ceil, np.trunc, np.rint], _EXACT),
    **dict.fromkeys([np.minimum, np.maximum, np.fmin, np.fmax], _EXACT),
    **dict.fromkeys([np.less, np.less_equal, np.greater, np.greater_equal], _EXACT),
    **dict.fromkeys([np.equal, np.not_equal, np.isnan, np.isinf, np.isfinite], _EXACT),
    **dict.fromkeys([np.logical_and, np.logical_or, np.logical_xor, np.logical_not], _EXACT),
    **dict.fromkeys([np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert], _EXACT),
    **dict.fromkeys([np.left_shift, np.right_shift], _EXACT),
    **dict.fromkeys([np.divide, np.reciprocal], Traits(8, ALL)),
    **dict.fromkeys([np.exp, np.exp2, np.expm1, np.sinh, np.cosh], Traits(16, OVERFLOW)),
    **dict.fromkeys([np.sin, np.cos, np.tan, np.arcsin, np.arccos], Traits(16, INVALID)),
    **dict.fromkeys([np.tanh, np.arctan, np.arctan2, np.arcsinh, np.cbrt], Traits(16)),
    GATHER: Traits(4),
    SCAN: Traits(8),
    SCATTER: Traits(8),
    np.sqrt: Traits(8, INVALID),
}


def traits(op: Op) -> Traits:
    """Return the traits of an operation. An unlisted ufunc is taken to be costly."""
    return _TRAITS.get(op, _TRANSCENDENTAL)


def part_of(dtype: DType) -> DType:
    """Return the dtype of each part of a complex number, or any other dtype as it is."""
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def _extreme(dtype: DType, highest: bool) -> float:
    if dtype.kind == "b":
        return highest
    if dtype.kind == "f":
        return np.inf if highest else -np.inf
    return np.iinfo(dtype).max if highest else np.iinfo(dtype).min


# The ufuncs that a kernel can reduce with, and the value that leaves each one's result unchanged.
IDENTITIES: dict[np.ufunc, Callable[[DType], float]] = {
    np.add: lambda dtype: 0,
    np.multiply: lambda dtype: 1,
    np.minimum: lambda dtype: _extreme(dtype, highest=True),
    np.maximum: lambda dtype: _extreme(dtype, highest=False),
    np.fmin: lambda dtype: np.nan if dtype.kind == "f" else _extreme(dtype, highest=True),
    np.fmax: lambda dtype: np.nan if dtype.kind == "f" else _extreme(dtype, highest=False),
    np.logical_and: lambda dtype: True,
    np.logical_or: lambda dtype: False,
    np.logical_xor: lambda dtype: False,
    np.bitwise_and: lambda dtype: np.invert(dtype.type(0)),
    np.bitwise_or: lambda dtype: 0,
    np.bitwise_xor: lambda dtype: 0,
}


def exact_identity(ufunc: np.ufunc, dtype: DType) -> float:
    """Return what leaves a first term as it is. Unlike a sum's identity, it keeps a zero's sign."""
    return -0.0 if is_float_sum(ufunc, dtype) else IDENTITIES[ufunc](dtype)


def is_float_sum(ufunc: np.ufunc, dtype: DType) -> bool:
    """Tell whether a reduction's last bits depend on the order of its terms."""
    return ufunc is np.add and dtype.kind in "fc"


def keeps_order(ufunc: np.ufunc, dtype: DType) -> bool:
    """Tell whether a reduction must run in sequence: regrouped products overflow differently."""
    return ufunc is np.multiply and dtype.kind in "fc"


def is_numpys(ufunc: np.ufunc) -> bool:
    """Tell whether a ufunc is one of NumPy's own."""
    return vars(np).get(ufunc.__name__) is ufunc


def wraps_python(ufunc: np.ufunc) -> bool:
    """Tell whether a ufunc comes from ``np.frompyfunc``. Caches must not keep such closures."""
    return ufunc.ntypes == 1 and ufunc.types[0].endswith("O")


def loop_dtypes(
    ufunc: np.ufunc, given: tuple[DType | type | None, ...], dtype: DType | None, casting: str
) -> tuple[DType, ...] | None:
    """Return the dtypes of the loop that NumPy would run, or None if kernels lack one of them.

    `given` has an entry for each input and output: a dtype, the type of a Python scalar, or None.
    """
    options: dict[str, Any] = {"casting": casting}
    if dtype is not None:
        options["signature"] = (None,) * ufunc.nin + (dtype,) * ufunc.nout
    resolved = ufunc.resolve_dtypes(given, **options)
    return resolved if DTYPES.issuperset(resolved) else None
