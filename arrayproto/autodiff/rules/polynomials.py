"""Derivatives of ``numpy.polynomial``, through NumPy's own source. Its classes call its functions.

NumPy drops leading coefficients that are zero. Tracked ones have gradients, and so are kept.
"""

from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from arrayproto.autodiff.interception import intercept
from arrayproto.autodiff.primitives import HANDLERS, handles
from arrayproto.autodiff.rules.composites import through_source
from arrayproto.autodiff.tracks import has_variable, is_inexact
from arrayproto.common.imports import when_imported
from arrayproto.common.trees import instances_in
from arrayproto.core.handle import Duck, Tracer
from arrayproto.core.interop.quirks import is_asked_by
from arrayproto.core.registry import Function

# By module, what the names of its functions start with.
_PREFIXES = {
    "polynomial": "poly",
    "chebyshev": "cheb",
    "legendre": "leg",
    "laguerre": "lag",
    "hermite": "herm",
    "hermite_e": "herme",
}


def _as_series(function: Function, alist: Any, trim: bool = True) -> object:
    """Make all the series tracked, because NumPy goes on to add one into another."""
    prototype = instances_in(alist, Tracer)[0]
    arrays = (np.array(each, like=prototype) for each in alist)
    floats = [x if is_inexact(x) else np.array(x, float, like=prototype) for x in arrays]
    return through_source(function, floats, trim)


def _raising_degree(function: Function, /, c: Any, *args: Any, **options: Any) -> object:
    """Integrate, or multiply by x. NumPy would skip the work for a constant that is zero."""
    axis = args[4] if args[4:] else options.get("axis", 0)
    c = np.array(c, ndmin=1, like=instances_in((c, args, options), Tracer)[0])
    if c.shape[axis] != 1:
        return through_source(function, c, *args, **options)
    padded: Any = np.concatenate([c, np.zeros_like(c)], axis)
    return np.delete(through_source(function, padded, *args, **options), -1, axis)


# By the end of a name. The modules' other functions get by with these, or refuse tracked arrays.
_IN_EACH_BASIS: dict[str, Function] = {
    **dict.fromkeys("val valfromroots vander der mul pow".split(), through_source),
    **dict.fromkeys(["int", "mulx"], _raising_degree),
}
_UTILITIES: dict[str, Function] = {
    **dict.fromkeys("mapdomain _valnd _vander_nd _fit".split(), through_source),
    "as_series": _as_series,
    "trimseq": lambda function, seq: seq,
}


def _register(package: ModuleType) -> None:
    for name, handler in _UTILITIES.items():
        intercept(getattr(package.polyutils, name, None), handler)
    for basis, prefix in _PREFIXES.items():
        module = getattr(package, basis)
        for ending, handler in _IN_EACH_BASIS.items():
            intercept(getattr(module, prefix + ending, None), handler)
        for function in (getattr(module, name) for name in module.__all__):
            if hasattr(function, "_implementation"):  # A few of them dispatch.
                HANDLERS[function] = partial(through_source, function)


when_imported("numpy.polynomial", _register)


@handles(np.trim_zeros)
def _trim_zeros(filt: Duck, *args: object, **options: object) -> object:
    """Keep the zeros of coefficients, which are what NumPy's own code trims in ``poly1d``."""
    if has_variable(filt) and is_asked_by("numpy"):
        return filt
    return through_source(np.trim_zeros, filt, *args, **options)
