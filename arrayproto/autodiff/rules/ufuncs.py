"""Derivatives of the elementwise functions: a row for each, with a rule for each operand.

The gradient of a complex number is that of its real part plus ``1j`` times that of its imaginary
part. For a holomorphic function, that is the real rule at the conjugate.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from arrayproto.autodiff.dispatch import untracked
from arrayproto.autodiff.primitives import HANDLERS, Primitive, handles, primitive
from arrayproto.autodiff.tracks import value_of
from arrayproto.common.errors import name_of
from arrayproto.core.registry import Function

LOG_2, LOG_10, DEGREE = math.log(2), math.log(10), math.pi / 180


def _is_complex(value: Any) -> bool:
    return isinstance(value, complex) or (hasattr(value, "dtype") and value.dtype.kind == "c")


class Holomorphic(Primitive):
    """An elementwise function whose rules are written for real numbers."""

    def _apply(self, derivative: Function, g: Any, names: list[str], values: Any) -> Any:
        operands = (values[name] for name in names)
        return derivative(g, *(x.conjugate() if _is_complex(x) else x for x in operands))


def elementwise(ufunc: Any, *rules: Function | None, kind: type[Primitive] = Holomorphic) -> Any:
    """Return the handler for a ufunc of ``x``, or of ``x`` and ``y``."""
    names = ["x", "y"][: len(rules)]
    derivatives = {name: rule for name, rule in zip(names, rules, strict=True) if rule}
    apply = kind(name_of(ufunc), ufunc, names, derivatives)

    def handler(*operands: Any, dtype: Any = None, casting: Any = None, subok: Any = None) -> Any:
        operands = tuple(np.asarray(x) if type(x) in (list, tuple) else x for x in operands)
        if dtype is None:
            return apply(*operands)
        return apply(*operands, dtype=dtype, casting=casting or "same_kind")

    return handler


def _by_base(g: Any, x: Any, y: Any) -> Any:
    if type(y) in (int, float):
        return g * (y * (x if y == 2 else x ** (y - 1))) if y else None
    return g * y * x ** np.where((y == 0) & (x == 0), 1, y - 1)


def _by_exponent(g: Any, x: Any, out: Any) -> Any:
    if type(x) in (int, float) and x > 0:
        return g * out * math.log(x)
    return g * out * np.log(np.where(x == 0, 1, x).astype(out.dtype))


def _share(g: Any, wins: Any, x: Any, y: Any) -> Any:
    """Return `g` where one operand wins, and half of it in a tie."""
    return np.where(wins, g, np.where(x == y, 0.5 * g, 0))


def _signum(g: Any, x: Any, out: Any) -> Any:
    if not _is_complex(x):
        return None
    return 1j * out * (g * out.conj()).imag / np.where(x == 0, np.inf, abs(x))


_RULES: dict[Any, tuple[Function | None, ...]] = {
    np.positive: (lambda g: g,),
    np.negative: (lambda g: -g,),
    np.add: (lambda g: g, lambda g: g),
    np.subtract: (lambda g: g, lambda g: -g),
    np.multiply: (lambda g, y: g * y, lambda g, x: g * x),
    np.divide: (lambda g, y: g / y, lambda g, y, out: -(g / y) * out),
    np.reciprocal: (lambda g, out: -g * out * out,),
    np.square: (lambda g, x: g * (2 * x),),
    np.sqrt: (lambda g, out: g / (2 * out),),
    np.cbrt: (lambda g, out: g / (3 * out * out),),
    np.power: (_by_base, _by_exponent),
    np.float_power: (_by_base, _by_exponent),
    np.hypot: (lambda g, x, out: g * x / out, lambda g, y, out: g * y / out),
    np.exp: (lambda g, out: g * out,),
    np.exp2: (lambda g, out: g * out * LOG_2,),
    np.expm1: (lambda g, x: g * np.exp(x),),
    np.log: (lambda g, x: g / x,),
    np.log2: (lambda g, x: g / (x * LOG_2),),
    np.log10: (lambda g, x: g / (x * LOG_10),),
    np.log1p: (lambda g, x: g / (1 + x),),
    np.logaddexp: (lambda g, x, out: g * np.exp(x - out), lambda g, y, out: g * np.exp(y - out)),
    np.logaddexp2: (lambda g, x, out: g * np.exp2(x - out), lambda g, y, out: g * np.exp2(y - out)),
    np.sin: (lambda g, x: g * np.cos(x),),
    np.cos: (lambda g, x: -g * np.sin(x),),
    np.tan: (lambda g, out: g * (1 + out * out),),
    np.arcsin: (lambda g, x: g / np.sqrt((1 - x) * (1 + x)),),
    np.arccos: (lambda g, x: -g / np.sqrt((1 - x) * (1 + x)),),
    np.arctan: (lambda g, x: g / (1 + x * x),),
    np.arctan2: (
        lambda g, x, y: g * y / (x * x + y * y),
        lambda g, x, y: -g * x / (x * x + y * y),
    ),
    np.sinh: (lambda g, x: g * np.cosh(x),),
    np.cosh: (lambda g, x: g * np.sinh(x),),
    np.tanh: (lambda g, out: g * ((1 - out) * (1 + out)),),
    np.arcsinh: (lambda g, out: g / np.cosh(out),),
    np.arccosh: (lambda g, x: g / (np.sqrt(x - 1) * np.sqrt(x + 1)),),
    np.arctanh: (lambda g, x: g / ((1 - x) * (1 + x)),),
    **dict.fromkeys([np.deg2rad, np.radians], (lambda g: g * DEGREE,)),
    **dict.fromkeys([np.rad2deg, np.degrees], (lambda g: g / DEGREE,)),
    np.fabs: (lambda g, x: g * np.sign(x),),
    np.copysign: (lambda g, x, out: g * np.sign(x) * np.sign(out), None),
    np.nextafter: (lambda g: g, None),
    np.ldexp: (lambda g, y: np.ldexp(g, y), None),
    np.heaviside: (None, lambda g, x: np.where(x == 0, g, 0)),
    np.remainder: (lambda g: g, lambda g, x, y: -g * np.floor_divide(x, y)),
    np.fmod: (lambda g: g, lambda g, x, y, out: -g * np.rint((x - out) / y)),
    np.maximum: (lambda g, x, y: _share(g, x > y, x, y), lambda g, x, y: _share(g, y > x, x, y)),
    np.minimum: (lambda g, x, y: _share(g, x < y, x, y), lambda g, x, y: _share(g, y < x, x, y)),
    np.fmax: (
        lambda g, x, y: _share(g, (x > y) | np.isnan(y), x, y),
        lambda g, x, y: _share(g, (y > x) | np.isnan(x), x, y),
    ),
    np.fmin: (
        lambda g, x, y: _share(g, (x < y) | np.isnan(y), x, y),
        lambda g, x, y: _share(g, (y < x) | np.isnan(x), x, y),
    ),
}
_NOT_HOLOMORPHIC: dict[Any, Function] = {
    np.absolute: lambda g, x: g * np.sign(x),
    np.sign: _signum,
}
_STEPS = np.floor, np.ceil, np.trunc, np.rint, np.floor_divide, np.spacing

HANDLERS.update({ufunc: elementwise(ufunc, *rules) for ufunc, rules in _RULES.items()})
HANDLERS.update({f: elementwise(f, rule, kind=Primitive) for f, rule in _NOT_HOLOMORPHIC.items()})
HANDLERS.update({ufunc: partial(untracked, ufunc) for ufunc in _STEPS})
_conjugated = elementwise(np.conjugate, lambda g: g.conjugate(), kind=Primitive)


@handles(np.conjugate)
def _conjugate(x: Any) -> Any:
    return _conjugated(x) if _is_complex(x) else +x


@handles(np.divmod)
def _divmod(x: Any, y: Any) -> Any:
    return x // y, x % y


@handles(np.modf)
def _modf(x: Any) -> Any:
    return np.fmod(x, 1), np.trunc(x)


@handles(np.frexp)
def _frexp(x: Any) -> Any:
    exponent = np.frexp(value_of(x))[1]
    return np.ldexp(x, -exponent), exponent


@primitive(
    x=lambda g, condition: np.where(condition, g, 0),
    y=lambda g, condition: np.where(condition, 0, g),
)
def _chosen(condition: Any, x: Any, y: Any) -> Any:
    return np.where(condition, x, y)


@handles(np.where)
def _where(condition: Any, *choices: Any) -> Any:
    return _chosen(condition, *choices) if choices else untracked(np.where, condition)


@primitive(
    a=lambda g, a, out: np.where(a == out, g, 0),
    low=lambda g, a, low, high, out: np.where((a != out) & (low == out) & (high != out), g, 0),
    high=lambda g, a, high, out: np.where((a != out) & (high == out), g, 0),
)
def _clipped(a: Any, low: Any, high: Any) -> Any:
    return np.clip(a, low, high)


@handles(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    return _clipped(a, -math.inf if low is None else low, math.inf if high is None else high)
