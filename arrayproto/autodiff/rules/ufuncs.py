"""Derivatives of the elementwise functions: a row for each, with a rule for each operand.

The gradient of a complex number is that of its real part plus ``1j`` times that of its imaginary
part. For a holomorphic function, that is the real rule at the conjugate.
"""

import math
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from arrayproto.autodiff.dispatch import untracked
from arrayproto.autodiff.primitives import (
    HANDLERS,
    UFUNCS,
    Operation,
    Primitive,
    handles,
    primitive,
)
from arrayproto.autodiff.rules.composites import through_source
from arrayproto.autodiff.tracks import value_of
from arrayproto.common.errors import name_of
from arrayproto.core.handle import Duck
from arrayproto.core.registry import Function

_Rule = Function | None  # None for an operand that gets no gradient

LOG_2, LOG_10, DEGREE = math.log(2), math.log(10), math.pi / 180

# The ufuncs that pick one operand, and the others but `add` whose operands may be grouped at will.
EXTREMES: tuple[np.ufunc, ...] = np.maximum, np.minimum, np.fmax, np.fmin
ASSOCIATIVE: tuple[np.ufunc, ...] = np.multiply, np.hypot, np.logaddexp, np.logaddexp2


def _is_complex(value: object) -> bool:
    return isinstance(value, complex) or (hasattr(value, "dtype") and value.dtype.kind == "c")


def _for_rule(operand: Any, g: Any) -> object:
    """Return an operand conjugated, or as floats if it has integers, which could overflow."""
    if hasattr(operand, "dtype") and operand.dtype.kind in "iu":
        return operand.astype(np.finfo(g.dtype).dtype)
    return operand.conjugate() if _is_complex(operand) else operand


class Holomorphic(Primitive):
    """An elementwise function whose rules are written for real numbers."""

    __slots__ = ()

    def _apply(self, derivative: Function, g: object, *values: object) -> object:
        return derivative(g, *(_for_rule(value, g) for value in values))


def elementwise(ufunc: Function, *rules: _Rule, kind: type[Primitive] = Holomorphic) -> Operation:
    """Return the handler for a ufunc of ``x``, or of ``x`` and ``y``."""
    names = ["x", "y"][: len(rules)]
    derivatives = {name: rule for name, rule in zip(names, rules, strict=True) if rule}
    UFUNCS[ufunc] = kind(name_of(ufunc), ufunc, " ".join(names), **derivatives)
    apply: Operation = UFUNCS[ufunc]

    def handler(
        *operands: object, dtype: Any = None, casting: Any = None, subok: bool = True
    ) -> Duck:
        operands = tuple(np.asarray(x) if type(x) in (list, tuple) else x for x in operands)
        if dtype is None:
            return apply(*operands)
        return apply(*operands, dtype=dtype, casting=casting or "same_kind")

    return handler


def over(x: Duck, length: Duck) -> Any:
    """Return ``x / length``. Where the length is zero, that is zero and so are its derivatives."""
    return x / np.where(length == 0, np.inf, length)


def lead_of(own: Duck, other: Duck) -> Any:
    """Return ``own - other``, which is zero for equal infinities."""
    is_tie = (own == other) & np.isinf(own)
    return np.where(is_tie, 0, own) - np.where(is_tie, 0, other)


def _of_log_sum(exp: Operation) -> tuple[_Rule, _Rule]:
    """Return rules that give each operand its share of the sum, and half to equal infinities."""

    def share(g: Duck, own: Duck, other: Duck) -> object:
        lead = lead_of(own, other)
        is_ahead = lead > 0
        ratio = exp(np.where(is_ahead, -lead, lead))
        return g * (np.where(is_ahead, 1, ratio) / (1 + ratio))

    return lambda g, x, y: share(g, x, y), lambda g, x, y: share(g, y, x)


def _by_base(g: Duck, x: Duck, y: Duck | float) -> object:
    if type(y) in (int, float):
        return g * (y * (x if y == 2 else x ** (y - 1))) if y else None
    return g * y * x ** np.where((y == 0) & (x == 0), 1, y - 1)


def _by_exponent(g: Duck, x: Any, out: Duck) -> object:
    if type(x) in (int, float) and x > 0:
        return g * out * math.log(x)
    return g * out * np.log(np.where(x == 0, 1, x).astype(out.dtype))


def _of_extreme(beats: Operation) -> tuple[_Rule, _Rule]:
    """Return rules that give the gradient to the operand that wins, and half to each in a tie."""
    return (
        lambda g, x, y: np.where(beats(x, y), g, np.where(x == y, 0.5 * g, 0)),
        lambda g, x, y: np.where(beats(y, x), g, np.where(x == y, 0.5 * g, 0)),
    )


def _of_sign(g: Duck, x: Duck, out: Duck) -> object:
    if not _is_complex(x):
        return None
    return over(1j * out * (g * out.conj()).imag, abs(x))


_RULES: dict[Function, tuple[_Rule, ...]] = {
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
    np.hypot: (lambda g, x, out: g * over(x, out), lambda g, y, out: g * over(y, out)),
    np.exp: (lambda g, out: g * out,),
    np.exp2: (lambda g, out: g * out * LOG_2,),
    np.expm1: (lambda g, x: g * np.exp(x),),
    np.log: (lambda g, x: g / x,),
    np.log2: (lambda g, x: g / (x * LOG_2),),
    np.log10: (lambda g, x: g / (x * LOG_10),),
    np.log1p: (lambda g, x: g / (1 + x),),
    np.logaddexp: _of_log_sum(np.exp),
    np.logaddexp2: _of_log_sum(np.exp2),
    np.sin: (lambda g, x: g * np.cos(x),),
    np.cos: (lambda g, x: -g * np.sin(x),),
    np.tan: (lambda g, out: g * (1 + out * out),),
    np.arcsin: (lambda g, x: g / np.sqrt((1 - x) * (1 + x)),),
    np.arccos: (lambda g, x: -g / np.sqrt((1 - x) * (1 + x)),),
    np.arctan: (lambda g, x: g / (1 + x * x),),
    np.arctan2: (
        lambda g, x, y: g * over(y, x * x + y * y),
        lambda g, x, y: -g * over(x, x * x + y * y),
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
    np.heaviside: (None, lambda g, x: np.where(x == 0, g, 0)),
    np.remainder: (lambda g: g, lambda g, x, y: -g * np.floor_divide(x, y)),
    np.fmod: (lambda g: g, lambda g, x, y, out: -g * np.rint((x - out) / y)),
    np.maximum: _of_extreme(lambda own, other: own > other),
    np.minimum: _of_extreme(lambda own, other: own < other),
    np.fmax: _of_extreme(lambda own, other: (own > other) | np.isnan(other)),
    np.fmin: _of_extreme(lambda own, other: (own < other) | np.isnan(other)),
}
_STEPS = np.floor, np.ceil, np.trunc, np.rint, np.floor_divide, np.spacing

HANDLERS.update({ufunc: elementwise(ufunc, *rules) for ufunc, rules in _RULES.items()})
HANDLERS.update({ufunc: partial(untracked, ufunc) for ufunc in _STEPS})

# Its exponent has to stay an integer.
HANDLERS[np.ldexp] = elementwise(np.ldexp, lambda g, y: np.ldexp(g, y), None, kind=Primitive)

# These three are not holomorphic.
HANDLERS[np.absolute] = elementwise(np.absolute, lambda g, x: g * np.sign(x), kind=Primitive)
HANDLERS[np.sign] = elementwise(np.sign, _of_sign, kind=Primitive)
_conjugated: Operation = Primitive("numpy.conjugate", np.conjugate, "x", x=lambda g: g.conjugate())


@handles(np.conjugate)
def _conjugate(x: Duck) -> Duck:
    return _conjugated(x) if _is_complex(x) else +x


# The Taylor series of sinc's derivative by ``y = pi * x``, over ``y``, in powers of ``y * y``.
_SINC_SERIES = [(-1) ** k * 2 * k / math.factorial(2 * k + 1) for k in range(7, 0, -1)]


def _of_sinc(g: Duck, x: Duck) -> object:
    """Use the series near zero, where the formula loses its digits and at last divides by zero."""
    is_near = abs(x) < 0.1
    near, far = np.where(is_near, math.pi * x, 0), np.where(is_near, 1, math.pi * x)
    series = near * reduce(lambda total, term: total * near * near + term, _SINC_SERIES, 0 * near)
    return g * math.pi * np.where(is_near, series, (np.cos(far) - np.sin(far) / far) / far)


_sinc: Operation = Holomorphic("numpy.sinc", np.sinc, "x", x=_of_sinc)
HANDLERS[np.sinc] = lambda x: _sinc(x)


@handles(np.i0)
def _i0(x: Duck) -> object:
    """Use the series at zero, where NumPy's ``abs(x)`` would hide the even derivatives."""
    quarter = np.where(x == 0, x, 0) ** 2 / 4
    series = 1 + quarter * (1 + quarter / 4 * (1 + quarter / 9))
    return np.where(x == 0, series, through_source(np.i0, x))


@handles(np.divmod)
def _divmod(x: Duck, y: Duck) -> tuple[Duck, Duck]:
    return x // y, x % y


@handles(np.modf)
def _modf(x: Duck) -> tuple[Duck, Duck]:
    return np.fmod(x, 1), np.trunc(x)


@handles(np.frexp)
def _frexp(x: Duck) -> tuple[Duck, Duck]:
    exponent = np.frexp(value_of(x))[1]
    return np.ldexp(x, -exponent), exponent


@primitive(
    x=lambda g, condition: np.where(condition, g, 0),
    y=lambda g, condition: np.where(condition, 0, g),
)
def _chosen(condition: Duck, x: Duck, y: Duck) -> Duck:
    return np.where(condition, x, y)


@handles(np.where)
def _where(condition: Duck, *choices: ArrayLike) -> object:
    return _chosen(condition, *choices) if choices else untracked(np.where, condition)


@primitive(
    a=lambda g, a, out: np.where(a == out, g, 0),
    low=lambda g, a, low, high, out: np.where((a != out) & (low == out) & (high != out), g, 0),
    high=lambda g, a, high, out: np.where((a != out) & (high == out), g, 0),
)
def _clipped(a: Duck, low: Duck, high: Duck) -> Duck:
    return np.clip(a, low, high)


@handles(np.clip)
def _clip(
    a: Duck, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    return _clipped(a, -math.inf if low is None else low, math.inf if high is None else high)
