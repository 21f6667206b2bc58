"""Functions that act element by element, written with ufuncs so that they fuse."""

from functools import reduce
from typing import Any

import numpy as np

from arrayproto.library.register import DeclinedError, composed, on_device


def _real_operand(like: Any, x: Any) -> Any:
    x = on_device(like, x)
    if x.dtype.kind == "c" or not x.ndim:
        raise DeclinedError
    return x


@composed(np.polyval)
def _polyval(like: Any, /, p: Any, x: Any) -> Any:
    if x is not like or np.ndim(p) != 1 or isinstance(p, np.poly1d):
        raise DeclinedError
    return reduce(lambda y, coefficient: y * x + coefficient, np.asarray(p), np.zeros_like(x))


@composed(np.round, np.around, np.ndarray.round)
def _round(like: Any, /, a: Any, decimals: Any = 0, out: Any = None) -> Any:
    if a is not like or out is not None or type(decimals) is not int or abs(decimals) > 22:
        raise DeclinedError
    if on_device(like, a).dtype.kind not in "iuf" or not a.ndim:
        raise DeclinedError
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return (np.rint(a / scale) * scale).astype(a.dtype, "A")
    return (np.rint(a * scale) / scale if a.dtype.kind == "f" else a).copy("A")


@composed(np.nan_to_num)
def _nan_to_num(
    like: Any, /, x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if copy is not True or on_device(like, x).dtype.kind != "f" or not x.ndim:
        raise DeclinedError
    if any(map(np.ndim, (nan, posinf, neginf))):
        raise DeclinedError
    specials = np.array([np.nan, np.inf, -np.inf], x.dtype)
    nan, high, low = np.nan_to_num(specials, True, nan, posinf, neginf)
    return np.where(np.isnan(x), nan, np.where(np.isinf(x), np.where(x > 0, high, low), x))


@composed(np.isclose)
def _isclose(
    like: Any, /, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False
) -> Any:
    if not all(type(limit) in (int, float) and np.isfinite(limit) for limit in (rtol, atol)):
        raise DeclinedError
    x, y = (v if type(v) in (int, float, complex) else on_device(like, v) for v in (a, b))
    y = y.astype(np.result_type(y, 1.0), copy=False) if hasattr(y, "dtype") else y + 0.0
    is_close = (abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y) | (x == y)
    return is_close | np.isnan(x) & np.isnan(y) if equal_nan else is_close


@composed(np.allclose)
def _allclose(like: Any, /, *args: Any, **options: Any) -> bool:
    return bool(_isclose(like, *args, **options).all())


@composed(np.sinc)
def _sinc(like: Any, /, x: Any) -> Any:
    angle = np.pi * _real_operand(like, x)
    return np.where(angle == 0, 1, np.sin(angle) / angle)


@composed(np.angle)
def _angle(like: Any, /, z: Any, deg: Any = False) -> Any:
    z = on_device(like, z)
    angle = np.arctan2(z.imag, z.real) if z.dtype.kind == "c" else np.arctan2(0, z)
    return angle * (180 / np.pi) if deg else angle


def _register_infinity(function: Any, infinity: float) -> None:
    @composed(function)
    def is_infinity(like: Any, /, x: Any, out: Any = None) -> Any:
        return np.equal(_real_operand(like, x), infinity, out=out)


_register_infinity(np.isposinf, np.inf)
_register_infinity(np.isneginf, -np.inf)
