"""Pointers to NumPy's compiled code, for kernels to call.

The way to a ufunc's inner loop is experimental in NumPy, so it is tested before it is trusted.
"""

import ctypes
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from arrayproto.common import compiled
from arrayproto.common.errors import UnsupportedError
from arrayproto.jit.render.cpu.nest import Call

_CALL_INFO = b"numpy_1.24_ufunc_call_info"
_GET_FP_ERRORS = 28  # the place of PyUFunc_getfperr in NumPy's table of C functions

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _CallInfo(ctypes.Structure):
    _fields_ = (
        ("function", ctypes.c_ssize_t),
        ("context", ctypes.c_ssize_t),
        ("extra", ctypes.c_ssize_t),
        ("needs_python", ctypes.c_bool),
    )


class InnerLoop(NamedTuple):
    """The function, context and extra data of a loop, and the capsule that keeps them valid."""

    pointers: tuple[int, int, int]
    capsule: object


def _look_up(call: Call) -> InnerLoop | None:
    ufunc: Any = call[0]
    try:
        dtypes, capsule = ufunc._resolve_dtypes_and_context(call[1], signature=call[1])
        ufunc._get_strided_loop(capsule)
        info = _CallInfo.from_address(_capsule_pointer(capsule, _CALL_INFO))
    except (AttributeError, TypeError, ValueError):
        return None
    if dtypes != call[1] or info.needs_python:
        return None
    return InnerLoop((info.function, info.context, info.extra), capsule)


@cache
def _passes_self_test() -> bool:
    data, result = np.linspace(-1, 1, 37), np.zeros(37)
    loop = _look_up((np.exp, (data.dtype, data.dtype)))
    if loop is None:
        return False
    function, context, extra = loop.pointers
    words = ctypes.c_ssize_t * 2
    call = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 5)(function)
    status = call(
        context, words(data.ctypes.data, result.ctypes.data), words(37), words(8, 8), extra
    )
    return bool(status == 0 and np.array_equal(result, np.exp(data)))


def inner_loop(call: Call) -> InnerLoop:
    """Return a ufunc's loop for the given dtypes, or raise `UnsupportedError`."""
    if not _passes_self_test() or (loop := _look_up(call)) is None:
        raise UnsupportedError(f"the loop of {call[0].__name__} is out of reach")
    ufunc, (first, second, *_) = call
    if compiled.IS_ON and (pointers := compiled.native.own_loop(ufunc, first.num, second.num)):
        return InnerLoop(pointers, None)
    return loop


@cache
def status_function() -> int:
    """Return the C function that reads and clears this thread's floating-point status."""
    table = _capsule_pointer(np._core._multiarray_umath._UFUNC_API, None)  # type: ignore[attr-defined]
    return int(ctypes.cast(table, ctypes.POINTER(ctypes.c_ssize_t))[_GET_FP_ERRORS])
