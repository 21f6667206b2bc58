"""FFTs on all cores. NumPy's own code runs, but each of its gufuncs shares out the lines."""

from contextvars import ContextVar
from functools import cache, partial
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import compiled
from arrayproto.core.handle import Handle, backend_of, view_of
from arrayproto.core.registry import Function, register
from arrayproto.jit.ir.ops import DTYPES
from arrayproto.ops.arguments import decline_if
from arrayproto.runtime.base import Backend, Scope

FUNCTIONS = [
    getattr(np.fft, f"{kind}fft{axes}") for kind in ("", "i", "r", "ir") for axes in ("", "2", "n")
]

_backend: ContextVar[Backend] = ContextVar("arrayproto_fft_backend")


@cache
def _are_lines_independent() -> bool:
    """Tell whether a line's bits stay the same wherever the array is cut.

    NumPy takes a few lines at a time, and other code takes those that are left over. On Arm, the
    compiler has fused other multiplications and additions in that code.
    """
    line = np.sqrt(np.arange(2 * 97.0))
    return all(
        np.array_equal(function(np.tile(x, (16, 1)))[0], function(x))
        for function in (np.fft.fft, np.fft.rfft, np.fft.irfft)
        for x in (line, line[:90].astype(np.float32))
    )


def _in_pieces(gufunc: np.ufunc, a: NDArray[Any], scale: Any, axes: Any, out: NDArray[Any]) -> Any:
    """Stand for one of the gufuncs, which map each line along one axis to a line of `out`."""
    dtypes = gufunc.resolve_dtypes((a.dtype, getattr(scale, "dtype", type(scale)), out.dtype))
    if compiled.IS_ON and a.ndim > 1 and DTYPES.issuperset(dtypes) and _are_lines_independent():
        lines = out if out.dtype == dtypes[2] else np.empty_like(out, dtypes[2])
        operands = np.require(a, dtypes[0], "A"), np.array(scale, dtypes[1]), lines
        if compiled.native.map_lines(gufunc, *operands, axes[0][0], _backend.get()):
            if lines is not out:
                out[...] = lines
            return out
    return gufunc(a, scale, axes=axes, out=out)


@cache
def _rebound_functions() -> dict[str, Any]:
    """Return the names in NumPy's module, whose functions then find our stand-ins instead."""
    names = dict(FUNCTIONS[0]._implementation.__globals__)
    for name, value in names.items():
        code = getattr(value, "_implementation", value)
        if type(code) is FunctionType and code.__module__.startswith("numpy.fft"):
            names[name] = FunctionType(code.__code__, names, name, code.__defaults__)
    gufuncs = vars(names.get("pfu", SimpleNamespace())).items()
    names["pfu"] = SimpleNamespace(**{name: partial(_in_pieces, f) for name, f in gufuncs})
    return names


def _transform(function: Function, prototype: Handle, /, *args: Any, **options: Any) -> object:
    decline_if(not args or args[0] is not prototype or args[4:] or "out" in options)
    decline_if(view_of(prototype).ndim < 2 or view_of(prototype).dtype not in DTYPES)
    token = _backend.set(backend_of(prototype))
    try:
        result = _rebound_functions()[function.__name__](
            data := prototype._read(), *args[1:], **options
        )
    finally:
        _backend.reset(token)
    return prototype if result is data else prototype._adopted(result)  # It may have had no axes.


for _function in FUNCTIONS:
    register(Scope.PIECES, _function)(partial(_transform, _function))
