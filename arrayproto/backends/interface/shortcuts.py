"""Puts the compiled core in front of `Array`'s methods, and tells it what it needs to know."""

import sys
from enum import IntEnum
from inspect import getattr_static
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import compiled
from arrayproto.core import fallback, registry, tape
from arrayproto.core.handle import Handle
from arrayproto.core.registry import Function
from arrayproto.jit.ir.ops import CODES
from arrayproto.ops.host import fourier
from arrayproto.protocol import OVERRIDES, ArrayFunction

_T = TypeVar("_T", bound=type)

if TYPE_CHECKING or not compiled.IS_ON:

    class Compiled:
        """Stands for the compiled base of `Array` when there is none."""

        __slots__ = ()

else:
    Compiled = compiled.native.Compiled

_COMPARISONS = np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal


class Bits(IntEnum):
    """What the last bits of a ufunc's results depend on, for real numbers."""

    VARYING = 0  # on how the elements are cut into rows, as far as we know
    STEADY = 1  # on whether a row has gaps, by which NumPy's loop chooses its instructions
    EXACT = 2  # on nothing, so that a kernel gives the same


_EXACT: list[np.ufunc] = [
    *(np.add, np.subtract, np.multiply, np.divide, np.sqrt, np.square, np.negative),
    *(np.absolute, np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert),
    *(np.logical_and, np.logical_or, np.logical_not, *_COMPARISONS),
    *(np.floor, np.ceil, np.rint, np.isnan, np.isfinite),
]
# In our kernels a tie between zeros goes to the second operand, as in NumPy on most processors.
if np.signbit(np.maximum([0.0, -0.0], [-0.0, 0.0])).tolist() == [True, False]:
    _EXACT += np.maximum, np.minimum
_STEADY = [
    *(np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10, np.log1p, np.cbrt, np.sin, np.cos),
    *(np.tan, np.arcsin, np.arccos, np.arctan, np.sinh, np.cosh, np.tanh, np.sign, np.conj),
    *(np.reciprocal, np.power, np.hypot, np.arctan2, np.remainder, np.floor_divide),
]
_BITS = dict.fromkeys(_EXACT, Bits.EXACT) | dict.fromkeys(_STEADY, Bits.STEADY)

# Given an ndarray, these do the same as its method, but spend a microsecond in Python first.
_AS_METHODS: dict[Function, Function] = {
    getattr(np, name): getattr(np.ndarray, name.removeprefix("a"))
    for name in ("sum", "prod", "mean", "max", "min", "amax", "amin")
}
_COPIES = np.ndarray.copy, np.ndarray.astype, np.ndarray.flatten


class Action(IntEnum):
    """What a function does with its arguments, which decides the calls that the core may take."""

    COMPUTES = 0  # it is never recorded if they are small
    BROADCASTS = 1  # it is recorded if they broadcast to a large array
    MULTIPLIES = 2  # it is recorded if their outer product is large
    VIEWS = 3  # it reads no element
    RESHAPES = 4  # it reads none of an array in C's order
    UPDATES = 5  # it writes into the first, and keeps no reference to it
    SHARES = 6  # Python shares its lines among threads, even below the graph's size
    REPEATS = 7  # it is recorded if the second makes the first large


_ACTIONS: dict[Function, Action] = {
    np.outer: Action.MULTIPLIES,
    **dict.fromkeys([np.tile, np.repeat, np.ndarray.repeat], Action.REPEATS),
    **dict.fromkeys(fourier.FUNCTIONS, Action.SHARES),
    **dict.fromkeys([np.real, np.imag], Action.COMPUTES),
    **dict.fromkeys([np.reshape, np.ravel, np.ndarray.reshape, np.ndarray.ravel], Action.RESHAPES),
    **dict.fromkeys([np.copyto, np.put, np.putmask, np.place, np.fill_diagonal], Action.UPDATES),
    **dict.fromkeys([np.ndarray.fill, np.ndarray.sort, np.ndarray.put], Action.UPDATES),
}
_ACTIONS_BY_KIND = {"fused": Action.BROADCASTS, "view": Action.VIEWS, "native": Action.COMPUTES}


class Plan(NamedTuple):
    """How the core calls a function on small arrays. ``dispatch.c`` reads it by position."""

    implementation: Function
    method: Function | None
    shortcut: int
    action: Action
    harmless_positions: int
    is_counted: bool


_SHORTCUTS: dict[Function, int] = {
    getattr(np.ndarray if hasattr(np.ndarray, name) else np, name.removeprefix("numpy.")): number
    for number, name in enumerate(compiled.native.SHORTCUTS if compiled.IS_ON else ())
}
_SAME_SHORTCUT: dict[Function, Function] = {
    getattr(np, name): getattr(np.ndarray, name) for name in ("dot", "copy", "any", "all")
}
_plans: dict[Function, Plan | None] = {}


def shortcut_for(function: Function) -> int:
    """Return the number of the core's own version of a function, or -1 if it has none."""
    return _SHORTCUTS.get(_SAME_SHORTCUT.get(function, function), -1)


def _find_plan(function: Function) -> Plan | None:
    """Return a function's plan, or None if even calls on small arrays need the general path."""
    if isinstance(function, ArrayFunction):
        return None
    rule = registry.find(function, registry.RULES)
    if rule is not None and rule.grows and function not in _ACTIONS:
        return _plans.setdefault(function, None)
    usual = Action.COMPUTES if rule is None else _ACTIONS_BY_KIND[rule.kind]
    method = _AS_METHODS.get(function)
    only_reads = function in _COPIES or (rule is not None and rule.kind == "view")
    plan = _plans[function] = Plan(
        getattr(function, "_implementation", function),
        method,
        shortcut_for(method or function),
        _ACTIONS.get(function, usual),
        sys.maxsize if only_reads else fallback.harmless_positions(function),
        is_counted=rule is None,
    )
    return plan


def _find_loop(ufunc: np.ufunc, *kinds: int) -> int:
    """Return the position of the loop that NumPy picks for some kinds of operand, or -1."""
    by_kind: dict[int, Any] = {np.dtype(code).num: np.dtype(code) for code in CODES}
    by_kind.update(enumerate([int, float, complex], compiled.native.KINDS - 3))
    given = [by_kind[kind] for kind in kinds[: ufunc.nin]]
    dtypes = [kind for kind in given if isinstance(kind, np.dtype)]
    if not dtypes:
        return -1
    if ufunc in _COMPARISONS and dtypes[0].kind in "iu":  # an int that does not fit will miss
        given = [dtypes[0] if kind is int else kind for kind in given]
    try:
        codes = "".join(dtype.char for dtype in ufunc.resolve_dtypes((*given, None)))
    except TypeError:
        return -1
    signature, signatures = f"{codes[:-1]}->{codes[-1]}", ufunc.types
    is_usable = set(codes) <= set(CODES) and signature in signatures
    return signatures.index(signature) if is_usable else -1


def _rewrap(prototype: Handle, originals: list[tuple[NDArray[Any], object]], result: object) -> Any:
    call = fallback.HostCall(prototype, None)
    call.originals = originals
    return call.rewrap(result)


def with_compiled_core(array_type: _T) -> _T:
    """Let the compiled base's methods take the place of a class's own, which then serve misses."""
    if not compiled.IS_ON:
        return array_type
    taken = vars(Compiled).keys() - {"__doc__", "__module__"}
    written = [base for base in array_type.__mro__[-2::-1] if base is not Compiled]
    general = {name: item for base in written for name, item in vars(base).items() if name in taken}
    for name in taken & vars(array_type).keys():
        delattr(array_type, name)
    for kind in ("ufunc", "function"):
        name = f"__array_{kind}__"
        setattr(array_type, name, compiled.hooked(kind, getattr_static(array_type, name)))
    ufuncs = {name: item for name, item in vars(np).items() if isinstance(item, np.ufunc)}
    blank = bytes(compiled.native.KINDS**2)
    compiled.link(
        general=general,
        overrides=OVERRIDES,
        counts=fallback.COUNTS,
        ufuncs=ufuncs,
        loops={f: bytearray([*blank, _BITS.get(f, Bits.VARYING)]) for f in ufuncs.values()},
        find_loop=_find_loop,
        plans=_plans,
        find_plan=_find_plan,
        rewrap=_rewrap,
        report=tape.report,
        tape_kernels=tape.KERNELS,
        compile_tape=tape.request,
    )
    return array_type
