"""The decorators that put implementations into the registry's scopes.

Inside any of them, raising `DeclinedError` is the same as returning NotImplemented.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from arrayproto.common.trees import instances_in
from arrayproto.core.handle import Handle, view_of
from arrayproto.core.recording import is_worth_recording
from arrayproto.core.registry import Function, register
from arrayproto.jit.ir import signals
from arrayproto.jit.ir.ops import DTYPES
from arrayproto.runtime.base import Scope

_F = TypeVar("_F", bound=Function)

# For an implementation that adds nodes to the graph itself.
rule = partial(register, Scope.RECORDED, kind="fused")


def _unless_errors_raise(
    implementation: Function, prototype: Handle, /, *args: object, **options: object
) -> object:
    """Decline while floating-point errors have to be raised at once, as only NumPy can."""
    if signals.wanted_warnings(can_warn=False) is None:
        return NotImplemented
    return implementation(prototype, *args, **options)


def _if_large(
    implementation: Function, prototype: Handle, /, *args: object, **options: object
) -> object:
    """Decline unless some array is worth recording, and kernels have all the dtypes."""
    options = {k: v for k, v in options.items() if v is not None or k not in ("dtype", "out")}
    arrays = [prototype, *instances_in((*args, *options.values()), Handle)]
    is_large = any(is_worth_recording(prototype, view_of(x).shape, [x]) for x in arrays)
    if not is_large or any(view_of(x).dtype not in DTYPES for x in arrays):
        return NotImplemented
    return _unless_errors_raise(implementation, prototype, *args, **options)


def in_scope(scope: Scope, *functions: Function) -> Callable[[_F], _F]:
    """Return a decorator that registers an implementation which calls other functions."""

    def add(implementation: _F) -> _F:
        if scope is Scope.FUSED:
            register(scope, *functions, kind="fused")(partial(_if_large, implementation))
        else:
            register(scope, *functions)(partial(_unless_errors_raise, implementation))
        return implementation

    return add


# For those written with other NumPy functions: if they gain from kernels in main memory too, and
# if they only spare a device the transfer.
fused, composed = partial(in_scope, Scope.FUSED), partial(in_scope, Scope.REMOTE)
