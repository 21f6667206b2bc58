"""The register of functions that run on the GPU, and calling CuPy with our arrays."""

from typing import Any

from arrayproto.common.errors import BackendUnavailableError, DeclinedError
from arrayproto.core.handle import Handle
from arrayproto.core.registry import Function
from arrayproto.ops.composed import COMPOSED
from arrayproto.ops.composed.register import Library, arrays_of, with_arrays
from arrayproto.ops.cupy import bridge
from arrayproto.runtime.gpu.cuda.runtime import INSTALL, cupy

LIBRARY = Library(COMPOSED)
native = LIBRARY.register

# How CuPy refuses arguments. A fault of the device is not among them, and so reaches the user.
_OBJECTIONS = (
    *(TypeError, ValueError, LookupError, ArithmeticError),
    *(AttributeError, AssertionError, NotImplementedError),
)


def call_cupy(prototype: Handle, function: Function, *args: Any, **options: Any) -> Any:
    """Call a function with CuPy's views in place of our arrays, and return CuPy's result."""
    with bridge.turn(prototype, arrays_of(args, options)):
        args = with_arrays(bridge.as_cupy, args)
        options = options and with_arrays(bridge.as_cupy, options)
        try:
            return function(*args, **options)
        except ImportError as error:
            raise BackendUnavailableError(f"CuPy lacks a library ({error}); {INSTALL}") from error
        except (*_OBJECTIONS, cupy().cuda.compiler.CompileException):
            raise DeclinedError from None
