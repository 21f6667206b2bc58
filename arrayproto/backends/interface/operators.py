"""Python's operators, for any operands. The compiled core takes the usual ones first."""

import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from arrayproto.core import fallback
from arrayproto.core.fallback import SCALARS
from arrayproto.core.handle import Handle, view_of
from arrayproto.jit.ir.ops import SPECIAL_EXPONENTS, DType
from arrayproto.protocol import Dispatching, call_ufunc, is_known, override_of

_Binary = Callable[[Any, Any], Any]

# NumPy's ``**`` calls these instead of power, with the dtypes and last bits that follow from it.
_POWER_SHORTCUTS = {(int, 2): np.square, (int, -1): np.reciprocal, (float, 0.5): np.sqrt}


def _operate(
    prototype: Handle, ufunc: np.ufunc, plain: _Binary, left: object, right: Any, out: Handle | None
) -> Any:
    """Apply a binary operator."""
    other = right if left is prototype else left
    options = {} if out is None else {"out": (out,)}
    if isinstance(other, Dispatching):
        prototype = prototype._pick_prototype([other])
    elif type(other) not in SCALARS:
        if _asks_to_go_first(other) and out is None and left is prototype:
            if type(other).__module__.startswith("scipy.sparse"):  # which takes only an ndarray
                return fallback.HostCall(prototype, ufunc).run(
                    plain, (left, right), {}, Handle._read
                )
            return NotImplemented
        if not is_known(type(other), "__array_ufunc__"):
            return ufunc(left, right, **options)

    def in_numpy(first: object, second: object = right, out: object = None) -> object:
        return plain(first, second)

    if (
        ufunc is np.power
        and left is prototype
        and type(right) in SCALARS
        and not override_of(ufunc, type(prototype))
    ):
        dtype = view_of(prototype).dtype
        if right in SPECIAL_EXPONENTS and _promotion_depends_on_version(dtype, right):
            if prototype._is_remote:
                return _power_on_device(prototype, right, out)
            return fallback.call_ufunc(ufunc, in_numpy, prototype, (left,), options)
        if dtype.kind in "fc" and (type(right), right) in _POWER_SHORTCUTS:
            shortcut = _POWER_SHORTCUTS[type(right), right]
            return call_ufunc(prototype, shortcut, (left,), options, in_numpy)
    return call_ufunc(prototype, ufunc, (left, right), options, in_numpy)


def _power_on_device(base: Any, exponent: Any, out: Any) -> Any:
    """Raise an array to a number, in whichever dtype this version of NumPy's ``**`` gives."""
    dtype = (np.ones(1, base.dtype) ** exponent).dtype
    return np.power(base, exponent, out=out, dtype=dtype)


def _asks_to_go_first(other: Any) -> bool:
    if hasattr(type(other), "__array_ufunc__"):
        return type(other).__array_ufunc__ is None
    return bool(getattr(other, "__array_priority__", 0) > 0)  # scipy.sparse, for one


@lru_cache(maxsize=256, typed=True)
def _promotion_depends_on_version(dtype: DType, exponent: complex) -> bool:
    if dtype.kind not in "biufc" or (dtype.kind in "iu" and type(exponent) is float):
        return False
    return bool(np.result_type(dtype, exponent) != dtype)


def _forward(ufunc: np.ufunc, plain: _Binary) -> _Binary:
    return lambda self, other: _operate(self, ufunc, plain, self, other, None)


def _reflected(ufunc: np.ufunc, plain: _Binary) -> _Binary:
    return lambda self, other: _operate(self, ufunc, plain, other, self, None)


def _in_place(ufunc: np.ufunc, plain: _Binary) -> _Binary:
    return lambda self, other: _operate(self, ufunc, plain, self, other, self)


def _all_three(ufunc: np.ufunc, name: str) -> tuple[_Binary, _Binary, _Binary]:
    plain, plain_in_place = (getattr(operator, f"__{prefix}{name}__") for prefix in ("", "i"))
    return _forward(ufunc, plain), _reflected(ufunc, plain), _in_place(ufunc, plain_in_place)


def _unary(ufunc: np.ufunc) -> Callable[[Any], Any]:
    return lambda self: call_ufunc(self, ufunc, (self,), {}, ufunc)


class Operators(Dispatching):
    """ndarray's operators."""

    __slots__ = ()

    __add__, __radd__, __iadd__ = _all_three(np.add, "add")
    __sub__, __rsub__, __isub__ = _all_three(np.subtract, "sub")
    __mul__, __rmul__, __imul__ = _all_three(np.multiply, "mul")
    __truediv__, __rtruediv__, __itruediv__ = _all_three(np.divide, "truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _all_three(np.floor_divide, "floordiv")
    __mod__, __rmod__, __imod__ = _all_three(np.remainder, "mod")
    __pow__, __rpow__, __ipow__ = _all_three(np.power, "pow")
    __matmul__, __rmatmul__, __imatmul__ = _all_three(np.matmul, "matmul")
    __lshift__, __rlshift__, __ilshift__ = _all_three(np.left_shift, "lshift")
    __rshift__, __rrshift__, __irshift__ = _all_three(np.right_shift, "rshift")
    __and__, __rand__, __iand__ = _all_three(np.bitwise_and, "and")
    __or__, __ror__, __ior__ = _all_three(np.bitwise_or, "or")
    __xor__, __rxor__, __ixor__ = _all_three(np.bitwise_xor, "xor")
    __divmod__, __rdivmod__ = _forward(np.divmod, divmod), _reflected(np.divmod, divmod)

    __eq__ = _forward(np.equal, operator.eq)
    __ne__ = _forward(np.not_equal, operator.ne)
    __lt__ = _forward(np.less, operator.lt)
    __le__ = _forward(np.less_equal, operator.le)
    __gt__ = _forward(np.greater, operator.gt)
    __ge__ = _forward(np.greater_equal, operator.ge)
    __hash__ = None  # type: ignore[assignment]

    __neg__ = _unary(np.negative)
    __pos__ = _unary(np.positive)
    __abs__ = _unary(np.absolute)
    __invert__ = _unary(np.invert)
