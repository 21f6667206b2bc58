"""Where NumPy's calls enter (NEP 13, 18 and 35), and who gets to answer them.

A call goes to a user's override, else to a rule that records it, else to the library of the array's
device, and at last to NumPy itself.
"""

import math
import sys
from collections.abc import Callable, Collection, Iterable
from functools import update_wrapper
from inspect import signature
from types import MethodType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from arrayproto.common import compiled
from arrayproto.common.errors import name_of
from arrayproto.common.hooks import LISTENERS, Cause, Span
from arrayproto.common.providers import public
from arrayproto.common.trees import flattened, instances_in
from arrayproto.core import fallback, recording, registry
from arrayproto.core.handle import (
    Args,
    Handle,
    Options,
    Proxy,
    Tracer,
    backend_of,
    storage_of,
    view_of,
)
from arrayproto.core.interop import buffers, dlpack, quirks
from arrayproto.core.registry import RULES, Function
from arrayproto.jit.ir.ops import wraps_python
from arrayproto.ops import composed, host  # noqa: F401 (they register functions)
from arrayproto.ops.fused import elementwise, products, reductions
from arrayproto.runtime import views

_F = TypeVar("_F", bound=Function)

# What users have registered, by function and then by type.
OVERRIDES: dict[Function, dict[type, Function]] = {}

# The types for which any of NumPy's own functions is among those.
OVERRIDDEN_TYPES: list[type] = []

_ndarray = np.ndarray
NOT_GIVEN = signature(np.sum).parameters["keepdims"].default


def is_known(kind: type, hook: str) -> bool:
    """Tell whether we answer for operands of a type, or leave the call to its own `hook`."""
    own = getattr(_ndarray, hook)
    if issubclass(kind, Handle) or getattr(kind, hook, own) is own:
        return True
    # pandas would decline us in turn, but does take the ndarrays that the fallback hands it.
    return "pandas" in sys.modules and kind.__module__.partition(".")[0] == "pandas"


def override_of(function: Function, kind: type) -> Function | None:
    """Return what a user has registered for a function and a type, if anything."""
    registered = OVERRIDES.get(function)
    if registered is None:
        return None
    bases = (*kind.__mro__, *(base for base in registered if issubclass(kind, base)))
    return next((registered[base] for base in bases if base in registered), None)


def call_overrides(function: Function, operands: Iterable[Any], args: Args, kwargs: Options) -> Any:
    """Return the first answer from an override for an operand's type, or NotImplemented."""
    for kind in _subclasses_first(map(type, operands)):
        implementation = override_of(function, kind)
        result = NotImplemented if implementation is None else implementation(*args, **kwargs)
        if result is not NotImplemented:
            return result
    return NotImplemented


def _subclasses_first(kinds: Iterable[type]) -> list[type]:
    ordered: list[type] = []
    for kind in dict.fromkeys(kinds):
        bases = (at for at, other in enumerate(ordered) if issubclass(kind, other))
        ordered.insert(next(bases, len(ordered)), kind)
    return ordered


def call_library(prototype: Any, function: Function, args: Args, kwargs: Options) -> Any:
    """Run a function in the library of an array's device, or return NotImplemented."""
    if not LISTENERS:
        return prototype._call_library(function, args, kwargs)
    name = name_of(function)
    with Span("library", name, prototype.device, cause=f"{name} reads it") as span:
        result = prototype._call_library(function, args, kwargs)
        if result is NotImplemented:
            span.least_seconds = math.inf
            return result
        arrays = instances_in(result, Handle) or [prototype]
        storages = filter(None, map(storage_of, arrays))
        backend_of(prototype).synchronize(s.buffer for s in storages if not s.is_pending)
        span.device = arrays[0].device
    return result


def _count_fallback(prototype: Handle, function: Function, is_fused: bool) -> None:
    """Count a call that NumPy runs, unless it is one that was too small for its kernel."""
    if not is_fused or view_of(prototype).size >= backend_of(prototype).sizes.LAUNCH_SIZE:
        fallback.COUNTS[function, type(prototype)] += 1


def call_function(prototype: Handle, function: Function, args: Args, kwargs: Options) -> Any:
    """Run a NumPy function or an ndarray method by its rule, or a library, or else in NumPy."""
    rule = registry.find(function, RULES)
    if rule is not None:
        result = NotImplemented
        if storage_of(prototype) is None and not rule.grows:
            result = fallback.call_if_all_small(function, prototype, args, kwargs)
        if result is NotImplemented:
            kwargs = kwargs and {name: v for name, v in kwargs.items() if v is not NOT_GIVEN}
            result = registry.call(function, RULES, prototype, args, kwargs)
        if result is not NotImplemented:
            return result
    for argument in (*args[1:], *kwargs.values()):  # NumPy does not dispatch on those of a method
        if isinstance(argument, Tracer):
            return getattr(np, function.__name__)(*args, **kwargs)
        if isinstance(argument, Proxy):
            return argument.__array_function__(function, (), args, kwargs)
    result = call_library(prototype, function, args, kwargs)
    if result is not NotImplemented:
        return result
    if rule is None or rule.kind == "fused" or backend_of(prototype).is_remote:
        _count_fallback(prototype, function, is_fused=rule is not None)
    return fallback.call_function(function, prototype, args, kwargs)


def call_ufunc(
    prototype: Handle, ufunc: np.ufunc, inputs: Args, kwargs: Options, in_numpy: Function
) -> Any:
    """Call a ufunc by an override or a kernel, or else call `in_numpy` on plain arrays."""
    if ufunc in OVERRIDES:
        result = call_overrides(ufunc, (*inputs, *kwargs.get("out", ())), inputs, kwargs)
        if result is not NotImplemented:
            return result
    if has_rule := registry.find(ufunc, RULES):
        result = registry.call(ufunc, RULES, prototype, inputs, kwargs)
    else:
        result = elementwise.call_ufunc(prototype, ufunc, inputs, kwargs)
    if result is NotImplemented:
        result = call_library(prototype, ufunc, inputs, kwargs)
    if result is not NotImplemented:
        return result
    if not has_rule or backend_of(prototype).is_remote:
        _count_fallback(prototype, np.frompyfunc if wraps_python(ufunc) else ufunc, is_fused=True)
    if "where" in kwargs:  # NumPy drops an `out=None` on the way here, and would warn of its lack
        kwargs.setdefault("out", (None,) * ufunc.nout)
    return fallback.call_ufunc(ufunc, in_numpy, prototype, inputs, kwargs)


@compiled.hook("key")
def _without_lists(key: object) -> object:
    """Return a key, in which the core turns long lists of integers into arrays."""
    return key


def _call_ufunc_method(
    prototype: Handle, ufunc: np.ufunc, method: str, inputs: Args, kwargs: Options
) -> Any:
    # NumPy passes these among the inputs, and once more if they were given by name.
    kwargs = {name: value for name, value in kwargs.items() if name not in ("array", "indices")}
    function, result = getattr(ufunc, method), NotImplemented
    if method == "at":
        inputs = (inputs[0], *map(_without_lists, inputs[1:2]), *inputs[2:])
    if method == "reduce":
        result = reductions.reduce_ufunc(ufunc, *inputs, **kwargs)
    elif method != "outer":
        result = registry.call(function, RULES, prototype, inputs, kwargs)
    else:
        result = products.outer_ufunc(prototype, ufunc, inputs, kwargs)
    if result is NotImplemented:
        result = call_library(prototype, function, inputs, kwargs)
    if result is not NotImplemented:
        return result
    counted = np.frompyfunc if wraps_python(ufunc) else function
    _count_fallback(prototype, counted, is_fused=method in ("reduce", "accumulate", "outer"))
    return fallback.call_ufunc(function, function, prototype, inputs, kwargs)


def _call_ufunc_like(
    prototype: Handle, ufunc_like: Any, method: str, inputs: Args, kwargs: Options
) -> Any:
    """Call something that acts like a ufunc. Numba's hold a real one, and add loops on demand."""
    ufunc = getattr(ufunc_like, "ufunc", None)
    is_simple = method == "__call__" and not kwargs and isinstance(ufunc, np.ufunc)
    if is_simple and ufunc is not None and ufunc.signature is None and len(inputs) == ufunc.nin:
        plain = map(recording.geometry, inputs)
        ufunc_like(*(np.empty(0, x.dtype) if isinstance(x, _ndarray) else x for x in plain))
        return call_ufunc(prototype, ufunc, inputs, kwargs, ufunc_like)
    call = fallback.HostCall(prototype, ufunc_like)
    return call.run(getattr(ufunc_like, method), inputs, kwargs, Handle._export)


class Dispatching(buffers.Buffers):
    """The hooks through which NumPy and other libraries reach an array."""

    __slots__ = ()

    if not TYPE_CHECKING:
        __class__ = quirks.disguise

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
        if not isinstance(ufunc, np.ufunc):
            return _call_ufunc_like(self, ufunc, method, inputs, kwargs)
        operands = (*inputs, *kwargs.get("out", ()), kwargs.get("where")) if kwargs else inputs
        for operand in operands:
            if type(operand) is not type(self) and not is_known(type(operand), "__array_ufunc__"):
                return NotImplemented
        if method == "__call__":
            return call_ufunc(self._pick_prototype(operands), ufunc, inputs, kwargs, ufunc)
        return _call_ufunc_method(self._pick_prototype(operands), ufunc, method, inputs, kwargs)

    def _call_library(self, function: Function, args: Args, kwargs: Options) -> Any:
        return registry.call(function, self._backend.library, self, args, kwargs)

    def __array_function__(
        self, func: Function, types: Collection[type], args: Args, kwargs: Options
    ) -> Any:
        if func in OVERRIDES and (implementation := override_of(func, type(self))):
            result = implementation(*args, **kwargs)
            if result is not NotImplemented:
                return result
        if len(types) > 1 and not all(is_known(kind, "__array_function__") for kind in types):
            return NotImplemented
        if type(func) is ArrayFunction:
            return func._implementation(*args, **kwargs)
        if "device" in kwargs and self._backend.is_named(kwargs["device"]):
            kwargs = {name: value for name, value in kwargs.items() if name != "device"}
        prototype = (
            self._pick_prototype(flattened((*args, *kwargs.values()))) if len(types) > 1 else self
        )
        result = call_function(prototype, func, args, kwargs)
        return quirks.for_caller(result, sys._getframe(1))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        caller = sys._getframe(1)
        buffers.raise_swallowed(caller)
        if self._is_remote:
            if copy is False:
                raise ValueError(f"an array on {self._backend.device} needs a copy to reach NumPy")
            if caller.f_code.co_name == "as_strided":
                return self._with_its_surroundings()
            plain = self._read(Cause.CONVERTED)
            may_pass_for_it = not copy and (dtype is None or plain.dtype == dtype)
            if may_pass_for_it and buffers.is_for_a_library(caller):
                return buffers.watched(plain, f"an array on {self._backend.device}")
            return np.asarray(plain, dtype)
        if copy or (dtype is not None and np.dtype(dtype) != self._view.dtype):
            return np.array(self._read(Cause.CONVERTED), dtype, copy=True if copy is None else copy)
        return self._export(Cause.CONVERTED)

    def _with_its_surroundings(self) -> NDArray[Any]:
        """Return a copy with the same strides, for a caller that may step anywhere around it."""
        assert self._storage is not None
        buffer = self._storage.materialise(Cause.CONVERTED)
        memory = np.empty(buffer.nbytes, np.uint8)
        buffer.read(0, memory)
        memory.flags.writeable = False  # Otherwise a write through the caller's view would be lost.
        return views.moved(self._view, memory, views.offset(self._view))

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        given = {"stream": stream, "max_version": max_version, "dl_device": dl_device, "copy": copy}
        if min(self._view.strides, default=0) < 0 and quirks.is_asked_by("torch"):
            raise BufferError("PyTorch would crash on negative strides; give it x.copy()")
        return self._dlpack({name: value for name, value in given.items() if value is not None})

    def _dlpack(self, options: Options) -> Any:
        return dlpack.exported(self._export(), options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._view.__dlpack_device__()


class ArrayFunction:
    """A function that its arguments' types can override. `array_function` makes one."""

    def __init__(self, implementation: Function) -> None:
        update_wrapper(self, implementation)
        self._implementation = implementation  # the name that ndarray's own hook looks for
        self._derivative: Function | None = None

    def derivative(self, rule: _F) -> _F:
        """Declare the derivative, so that the function's body is not differentiated.

        Parameters
        ----------
        rule : callable
            Takes the gradient of the result, the result, and the function's arguments. Returns the
            gradient of the first argument, or a tuple with one or None for each of the first few.
        """
        if not callable(rule):
            raise TypeError(f"derivative decorates a function, not {type(rule).__name__}")
        self._derivative = rule
        return rule

    def register(self, array_type: type) -> Callable[[_F], _F]:
        """Return a decorator that adds an implementation for a type and its subclasses."""
        return implements(self, array_type)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Give each argument's type its turn, subclasses first and otherwise from left to right."""
        first_of: dict[type, Any] = {}
        for value in flattened((*args, *kwargs.values())):
            first_of.setdefault(type(value), value)
        types = tuple(kind for kind in first_of if hasattr(kind, "__array_function__"))
        for value in first_of.values():  # before an override, which would not track
            if isinstance(value, Tracer):
                result = value.__array_function__(self, types, args, kwargs)
                if result is not NotImplemented:
                    return result
        declined = False
        for kind in _subclasses_first(first_of):
            result = NotImplemented
            if not issubclass(kind, Handle):  # ours look for their override themselves
                result = call_overrides(self, [first_of[kind]], args, kwargs)
            hook = getattr(kind, "__array_function__", _ndarray.__array_function__)
            if result is NotImplemented and hook is not _ndarray.__array_function__:
                is_ours = issubclass(kind, Handle)
                if not is_ours or override_of(self, kind) is not None:
                    result = hook(first_of[kind], self, types, args, kwargs)
                declined |= not is_ours
            if result is not NotImplemented:
                return result
        if declined:
            names = ", ".join(kind.__name__ for kind in types)
            raise TypeError(f"{self!r} has no implementation for ({names}); add one with .register")
        return self._implementation(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        return self._implementation.__qualname__

    def __repr__(self) -> str:
        return f"<array function {name_of(self._implementation)}>"


@public
def array_function(function: Function) -> ArrayFunction:
    """Make a function dispatch on its arguments' types, as NumPy's own functions do.

    Every argument takes part, also inside lists and tuples. A type answers through an
    implementation added with ``@function.register(Type)``, or through its ``__array_function__``.
    For plain and wrapped arrays that have neither, the function's own body runs.

    Parameters
    ----------
    function : callable
        The default implementation.

    Returns
    -------
    callable
        The dispatching function, with the methods ``register`` and ``derivative``.
    """
    if not callable(function):
        raise TypeError(f"array_function decorates a function, not {type(function).__name__}")
    return ArrayFunction(function)


@public
def implements(function: Function, array_type: type) -> Callable[[_F], _F]:
    """Return a decorator that overrides a NumPy function or ufunc for an array type.

    The override also serves the type's subclasses, and the operator or method that stands for the
    function. It takes the function's arguments, and can return NotImplemented to decline a call.

    Parameters
    ----------
    function : callable
        A ufunc, a NumPy function that dispatches, or a function made by `array_function`.
    array_type : type
        `Array` or a subclass. For a function made by `array_function`, any type.
    """
    is_users = isinstance(function, ArrayFunction)
    if not isinstance(array_type, type) or not (is_users or issubclass(array_type, Handle | Proxy)):
        expected = "a type" if is_users else "arrayproto.Array or a subclass"
        raise TypeError(f"array_type must be {expected}, not {array_type!r}")
    is_dispatched = isinstance(function, np.ufunc) or hasattr(function, "_implementation")
    if not is_dispatched and "like : " not in (getattr(function, "__doc__", None) or ""):
        raise TypeError(
            f"{name_of(function)} does not dispatch on its arguments, so an override would never "
            "run; decorate a function of your own with @array_function first"
        )

    def register(implementation: _F) -> _F:
        OVERRIDES.setdefault(function, {})[array_type] = implementation
        if not is_users and array_type not in OVERRIDDEN_TYPES:
            OVERRIDDEN_TYPES.append(array_type)
        return implementation

    return register
