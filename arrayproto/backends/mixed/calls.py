"""NumPy's calls on mixed-precision arrays: widen the operands, call again, and round the writes."""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from arrayproto import fallback
from arrayproto.backends.mixed import products
from arrayproto.backends.mixed.formats import NATIVE, Format
from arrayproto.backends.mixed.stored import Stored, borrowed, rounded
from arrayproto.functions import RULES
from arrayproto.functions.rules import Function
from arrayproto.handle import Handle, Proxy, refuse_masked
from arrayproto.library.register import arrays_of, with_arrays
from arrayproto.protocol import OVERRIDES, ArrayFunction, call_overrides, is_known

# They round their two operands.
_MATRIX_PRODUCTS = frozenset([np.matmul, np.linalg.matmul])
_DOT_PRODUCTS = frozenset([np.dot, np.ndarray.dot])
_ROUNDING = _MATRIX_PRODUCTS | _DOT_PRODUCTS | {np.convolve, np.correlate}

# They give a view or a copy of their first argument, which is held as that is.
_REARRANGING = (
    {function for function, rule in RULES.items() if rule.kind == "view"}
    | {np.copy, np.ndarray.copy, np.ndarray.flatten}
) - {np.result_type, np.can_cast, np.common_type}
_ABOUT_MEMORY = frozenset([np.shares_memory, np.may_share_memory])


class Widening(Proxy, NDArrayOperatorsMixin):
    """The state of a mixed-precision array, and the hooks through which NumPy reaches it.

    Attributes
    ----------
    _stored : Stored
        The values. Those of a result are not narrow.
    _rounding : Format
        What it is rounded to as an operand of a product. Results inherit that.
    _base : Widening or None
        The array that this one is a view of.
    """

    __slots__ = ("_base", "_rounding", "_stored")

    _base: "Widening | None"
    _rounding: Format
    _stored: Stored

    @property
    def _held(self) -> Any:
        return self._stored.bits

    def _wide(self) -> Any:
        return self._stored.wide()

    def _sibling(self, stored: Stored, base: "Widening | None" = None) -> Self:
        result = object.__new__(type(self))
        result._stored, result._rounding, result._base = stored, self._rounding, base
        return result

    def _result(self, value: Any) -> Any:
        """Return the result of a computation, with its arrays of floats as ours."""
        is_floats = isinstance(value, Handle) and value._data.dtype in NATIVE
        return self._sibling(Stored.of(value)) if is_floats else value

    def _rearranged(self, value: Any) -> Any:
        """Return what a function has made of the bits, as it would have made it of the values."""
        stored = self._stored
        if value is stored.bits:
            return self
        if isinstance(value, Handle):
            owner = self if self._base is None else self._base
            return self._sibling(
                stored._replace(bits=value), None if value._base is None else owner
            )
        if isinstance(value, np.generic) and stored.is_narrow:
            return stored.format.widened(np.asarray(value), stored.dtype)[()]
        return value

    def _operand(self, value: Any) -> Any:
        """Return an operand of a product, rounded if it is of floats."""
        if isinstance(value, Widening):
            if value._rounding.holds(value._stored.format):
                return value
            return value._operand(value._wide())
        refuse_masked(value)
        array: Any = value if isinstance(value, Handle) else np.asarray(value)
        if array.dtype not in NATIVE:
            return value
        if self._rounding.holds(NATIVE[array.dtype]):
            with borrowed(array) as floats:
                return self._sibling(Stored.of(floats if floats is array else floats.copy("K")))
        return self._sibling(rounded(array, self._rounding, array.dtype))

    def _call(self, function: Function, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Return what a function or a method gives. `run` calls it on arrays of our other types."""
        if function in OVERRIDES:
            result = call_overrides(function, _ours((args, kwargs)) or [self], args, kwargs)
            if result is not NotImplemented:
                return result
        if function in _ABOUT_MEMORY:
            return run(*with_arrays(lambda x: x._held, args, Widening), **kwargs)
        if function in _REARRANGING and args and args[0] is self and not _ours((args[1:], kwargs)):
            return _mapped(self._rearranged, run(self._held, *args[1:], **kwargs))
        if function in _ROUNDING and len(args) > 1 and np.ndim(args[0]) and np.ndim(args[1]):
            args = *map(self._operand, args[:2]), *args[2:]
            if not kwargs and (result := _product(function, *args)) is not NotImplemented:
                return self._result(result)
        return self._call_widened(run, args, kwargs, *_written(function, args, kwargs))

    def _call_widened(
        self, run: Callable[..., Any], args: Any, kwargs: Any, targets: Any, may_write: bool
    ) -> Any:
        """Call a function that writes into some `targets`, and that `may_write` into any array."""
        pairs: dict[int, tuple[Widening, Any]] = {}
        sure = set(map(id, targets))

        def widen(array: Widening) -> Any:
            if id(array) not in pairs:
                pairs[id(array)] = array, (wide := array._wide())
                # A write that we would miss must fail, rather than be lost with the wide copy.
                is_writeable = (may_write or id(array) in sure) and array._held.flags.writeable
                if array._stored.is_narrow and not is_writeable:
                    wide.setflags(write=False)
            return pairs[id(array)][1]

        others = set(map(id, arrays_of(args, kwargs)))
        result = run(*with_arrays(widen, args, Widening), **with_arrays(widen, kwargs, Widening))
        changed = [
            (array._stored, wide)
            for array, wide in pairs.values()
            if array._stored.is_narrow
            and (id(array) in sure or (may_write and array._stored.differs_from(wide)))
        ]
        for stored, wide in changed:
            stored.assign(..., wide)
        originals = {id(wide): array for array, wide in pairs.values()}

        def rewrap(value: Any) -> Any:
            return value if id(value) in others else originals.get(id(value), self._result(value))

        return _mapped(rewrap, result)

    def __array_ufunc__(self, ufunc: Any, method: Any, /, *inputs: Any, **kwargs: Any) -> Any:
        operands = (*inputs, *kwargs.get("out", ()), kwargs.get("where"))
        if not _are_known(map(type, operands), "__array_ufunc__"):
            return NotImplemented
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        if "where" in kwargs and method == "__call__":  # or NumPy would warn of its lack again
            kwargs.setdefault("out", (None,) * ufunc.nout)
        for repeated in ("array", "indices") if method != "__call__" else ():
            kwargs.pop(repeated, None)
        return self._call(function, function, inputs, kwargs)

    def __array_function__(
        self, function: Function, types: Collection[type], args: Any, kwargs: dict[str, Any]
    ) -> Any:
        if not _are_known(types, "__array_function__"):
            return NotImplemented
        if type(function) is ArrayFunction:
            return function._implementation(*args, **kwargs)
        return self._call(function, partial(_dispatch, self._held, function), args, kwargs)


def _dispatch(held: Any, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function past NumPy's dispatch, which for ``like=`` would find none of our arrays."""
    arrays = arrays_of(args, kwargs) or [held]
    return arrays[0].__array_function__(function, set(map(type, arrays)), args, kwargs)


def _are_known(kinds: Iterable[type], hook: str) -> bool:
    return all(issubclass(kind, Widening) or is_known(kind, hook) for kind in kinds)


def _ours(arguments: Any) -> list[Any]:
    found: list[Any] = []
    with_arrays(found.append, arguments, Widening)
    return found


def _mapped(convert: Callable[[Any], Any], result: Any) -> Any:
    if isinstance(result, tuple | list):
        return getattr(result, "_make", type(result))([_mapped(convert, x) for x in result])
    return convert(result)


def _written(function: Function, args: Any, kwargs: dict[str, Any]) -> tuple[list[Any], bool]:
    """Return the arrays that a call surely writes, and whether it may write others."""
    targets, owner = _ours(kwargs.get("out")), getattr(function, "__self__", function)
    if not hasattr(owner, "nout"):
        return targets, not targets and fallback.may_write(function, args, kwargs)
    return (_ours(args[0]) if function.__name__ == "at" else targets), False


def _product(function: Function, left: Any, right: Any, *rest: Any) -> Any:
    if rest or not (isinstance(left, Widening) and isinstance(right, Widening)):
        return NotImplemented
    is_matmul = function in _MATRIX_PRODUCTS or (function in _DOT_PRODUCTS and right._held.ndim < 3)
    return products.matmul(left._stored, right._stored) if is_matmul else NotImplemented
