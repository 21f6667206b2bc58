"""Derivatives of the common ufuncs of ``scipy.special``, which is imported only by their users."""

import math
from functools import cache, partial
from importlib import import_module
from typing import Any, NoReturn

import numpy as np

from arrayproto.autodiff.dispatch import ADVICE, SPECIAL
from arrayproto.autodiff.primitives import Operation
from arrayproto.autodiff.rules.ufuncs import LOG_2, LOG_10, elementwise
from arrayproto.common.errors import GradientError
from arrayproto.core.handle import Duck
from arrayproto.core.registry import Function

_ERF, _ROOT_2PI = 2 / math.sqrt(math.pi), math.sqrt(2 * math.pi)


class _Special:
    """The ufuncs of ``scipy.special``, imported at first use."""

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module("scipy.special._ufuncs"), name)


sp = _Special()


def _by_order(g: Duck) -> NoReturn:
    raise GradientError(f"this function of scipy.special has no derivative by its order. {ADVICE}")


def _ratio(x: Duck, y: Duck) -> Duck:
    """Return ``x / y``, and zero where both are."""
    return x / np.where((x == 0) & (y == 0), 1, y)


def _of_rgamma(g: Duck, x: Duck, out: Duck) -> object:
    """Reflect at the poles of gamma, where its reciprocal is smooth but psi is infinite."""
    is_pole = (x.real <= 0) & (out == 0)
    pole, other = np.where(is_pole, x, 0), np.where(is_pole, 1, x)
    wave = np.cos(math.pi * pole) - sp.psi(1 - pole) * np.sin(math.pi * pole) / math.pi
    return g * np.where(is_pole, sp.gamma(1 - pole) * wave, -out * sp.psi(other))


_RULES: dict[str, tuple[Function, ...]] = {
    "erf": (lambda g, x: g * _ERF * np.exp(-x * x),),
    "erfc": (lambda g, x: -g * _ERF * np.exp(-x * x),),
    "erfcx": (lambda g, x, out: g * (2 * x * out - _ERF),),
    "erfinv": (lambda g, out: g / _ERF * np.exp(out * out),),
    "erfcinv": (lambda g, out: -g / _ERF * np.exp(out * out),),
    "dawsn": (lambda g, x, out: g * (1 - 2 * x * out),),
    "ndtr": (lambda g, x: g * np.exp(-0.5 * x * x) / _ROOT_2PI,),
    "ndtri": (lambda g, out: g * np.exp(0.5 * out * out) * _ROOT_2PI,),
    "log_ndtr": (lambda g, x, out: g * np.exp(-0.5 * x * x - out) / _ROOT_2PI,),
    "expit": (lambda g, out: g * out * (1 - out),),
    "log_expit": (lambda g, x: g * sp.expit(-x),),
    "logit": (lambda g, x: g / (x * (1 - x)),),
    "gamma": (lambda g, x, out: g * out * sp.psi(x),),
    "rgamma": (_of_rgamma,),
    "gammaln": (lambda g, x: g * sp.psi(x),),
    "psi": (lambda g, x: g * sp._zeta(2.0, x),),
    "_zeta": (_by_order, lambda g, x, y: -g * x * sp._zeta(x + 1, y)),
    "gammainc": (_by_order, lambda g, x, y: g * np.exp(sp.xlogy(x - 1, y) - y - sp.gammaln(x))),
    "betaln": (
        lambda g, x, y: g * (sp.psi(x) - sp.psi(x + y)),
        lambda g, x, y: g * (sp.psi(y) - sp.psi(x + y)),
    ),
    "beta": (
        lambda g, x, y, out: g * out * (sp.psi(x) - sp.psi(x + y)),
        lambda g, x, y, out: g * out * (sp.psi(y) - sp.psi(x + y)),
    ),
    "xlogy": (lambda g, y: g * np.log(y), lambda g, x, y: g * _ratio(x, y)),
    "xlog1py": (lambda g, y: g * np.log1p(y), lambda g, x, y: g * _ratio(x, 1 + y)),
    "entr": (lambda g, x: -g * (1 + np.log(x)),),
    "rel_entr": (lambda g, x, y: g * (1 + np.log(_ratio(x, y))), lambda g, x, y: -g * _ratio(x, y)),
    "expm1": (lambda g, x: g * np.exp(x),),
    "log1p": (lambda g, x: g / (1 + x),),
    "exp2": (lambda g, out: g * out * LOG_2,),
    "exp10": (lambda g, out: g * out * LOG_10,),
    "cbrt": (lambda g, out: g / (3 * out * out),),
    "j0": (lambda g, x: -g * sp.j1(x),),
    "j1": (lambda g, x: g * (sp.j0(x) - sp.jv(2, x)) / 2,),
    "jv": (_by_order, lambda g, x, y: g * (sp.jv(x - 1, y) - sp.jv(x + 1, y)) / 2),
    "i0": (lambda g, x: g * sp.i1(x),),
    "i1": (lambda g, x: g * (sp.i0(x) + sp.iv(2, x)) / 2,),
    "iv": (_by_order, lambda g, x, y: g * (sp.iv(x - 1, y) + sp.iv(x + 1, y)) / 2),
}


@cache
def _handler(name: str) -> Operation:
    return elementwise(getattr(sp, name), *_RULES[name])


def _call(name: str, *operands: object, dtype: object = None) -> Duck:
    return _handler(name)(*operands, dtype=dtype)


SPECIAL.update({name: partial(_call, name) for name in _RULES})
