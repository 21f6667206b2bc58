"""Calling CuPy with our arrays, and the decorator for functions that do."""

from functools import partial
from typing import Any

from arrayproto.common.errors import DeclinedError
from arrayproto.common.trees import instances_in, map_instances
from arrayproto.core.handle import Duck, Handle
from arrayproto.core.registry import Function
from arrayproto.ops.cupy import bridge
from arrayproto.ops.register import in_scope
from arrayproto.runtime.base import Scope
from arrayproto.runtime.gpu.cuda.runtime import cupy

native = partial(in_scope, Scope.CUPY)

# How CuPy refuses arguments. A fault of the device is not among them, and so reaches the user.
_OBJECTIONS = (
    *(TypeError, ValueError, LookupError, ArithmeticError),
    *(AttributeError, AssertionError, NotImplementedError),
)


def call_cupy(
    prototype: Handle | Duck, function: Function, *args: object, **options: object
) -> Any:
    """Call a function with CuPy's views in place of our arrays, and return CuPy's result."""
    with bridge.cupy_context(prototype, instances_in((args, options), Handle)):
        args = map_instances(bridge.as_cupy, args, Handle)
        options = options and map_instances(bridge.as_cupy, options, Handle)
        try:
            return function(*args, **options)
        except (*_OBJECTIONS, cupy().cuda.compiler.CompileException):
            raise DeclinedError from None
