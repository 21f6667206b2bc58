"""NumPy's calls on mixed-precision arrays: widen the operands, call again, and round the writes."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from arrayproto.backends.mixed import products
from arrayproto.backends.mixed.formats import NATIVE, Format, holding
from arrayproto.backends.mixed.products import Args, Kwargs
from arrayproto.backends.mixed.stored import Stored, as_duck, borrowed, rounded
from arrayproto.common.trees import instances_in, map_instances, map_results
from arrayproto.core import fallback, registry
from arrayproto.core.handle import Duck, Handle, Proxy, base_of, has_mask, view_of
from arrayproto.core.registry import Function
from arrayproto.ops.fused.narrow import bitcast
from arrayproto.ops.fused.shapes import OF_EACH_ARGUMENT
from arrayproto.protocol import OVERRIDES, ArrayFunction, call_overrides, is_known

# These return a view or a copy of their first argument, which keeps that argument's format.
_REARRANGING = (
    {function for function, rule in registry.entries(registry.RULES).items() if rule.kind == "view"}
    | {np.copy, np.ndarray.copy, np.ndarray.flatten}
) - {np.result_type, np.can_cast, np.common_type, np.einsum_path}
_GATHERING = frozenset([np.take, np.ndarray.take])
_ABOUT_MEMORY = frozenset([np.shares_memory, np.may_share_memory])
_ORDERING = frozenset([np.ascontiguousarray, np.asfortranarray])
_SPECIAL = {*_ORDERING, *products.ROUNDING, *_REARRANGING, *_GATHERING, *_ABOUT_MEMORY}
_ARRAYS = Handle, Proxy


class Widening(Proxy, NDArrayOperatorsMixin):
    """The state of a mixed-precision array, and the hooks through which NumPy reaches it.

    Attributes
    ----------
    _stored : Stored
        The values. The result of a computation is not narrow.
    _rounding : Format
        The format that it is rounded to as an operand of a product. Results inherit it.
    _base : Widening or None
        The array that this one is a view of.
    """

    __slots__ = ()

    _base: "Widening | None"
    _rounding: Format
    _stored: Stored

    @property
    def _held(self) -> Any:
        return self._stored.bits

    def _wide(self) -> Any:
        return self._stored.wide()

    def _refuse_sharing(self, error: type[Exception]) -> None:
        if self._stored.is_narrow:
            raise error(
                f"this array is held as {self._stored.format.name}, so it has no "
                f"{self._stored.dtype} memory to share; np.array(x) gives a copy"
            )

    def _new_like(self, stored: Stored, base: Self | None = None) -> Self:
        return self._of(stored, self._rounding, base)

    def _result(self, value: object, operands: Iterable["Widening"] = ()) -> Any:
        """Wrap a result computed from this array and other `operands`, if it holds floats."""
        if not (isinstance(value, Handle) and view_of(value).dtype in NATIVE):
            return value
        result = self._new_like(Stored.of(value))
        if others := [x._rounding for x in operands if x._rounding is not self._rounding]:
            result._rounding = holding([self._rounding, *others])
        return result

    def _rearranged(self, value: object) -> Any:
        """Wrap what a function has made of the bits, as if it had been given the values."""
        stored = self._stored
        if value is stored.bits:
            return self
        if isinstance(value, Handle):
            owner = self if self._base is None else self._base
            base = None if base_of(value) is None else owner
            return self._new_like(stored._replace(bits=value), base)
        if isinstance(value, np.generic) and stored.is_narrow:
            return stored.format.widened(np.asarray(value), stored.dtype)[()]
        return value

    def _gathered(self, value: object) -> Any:
        """Do as `_rearranged` does, but widen an array that is no view."""
        item = self._rearranged(value)
        is_new = isinstance(item, Widening) and base_of(item) is None
        return self._result(item._wide()) if is_new else item

    def _operand(self, value: object) -> Any:
        """Return an operand of a product, rounded if it is of floats."""
        if isinstance(value, Widening):
            if value._rounding.holds(value._stored.format):
                return value
            return value._operand(value._wide())
        if has_mask([value]):
            return value
        array = as_duck(value)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        if array.dtype not in NATIVE:
            return value
        if self._rounding.holds(NATIVE[array.dtype]):
            with borrowed(array) as floats:
                return self._new_like(Stored.of(floats if floats is array else floats.copy("K")))
        return self._new_like(rounded(array, self._rounding, array.dtype))

    def _call(self, function: Function, run: Function, args: Args, kwargs: Kwargs) -> Any:
        """Return what a function or a method gives. `run` calls it on arrays of our other types."""
        if function in OVERRIDES:
            result = call_overrides(function, _ours((args, kwargs)) or [self], args, kwargs)
            if result is not NotImplemented:
                return result
        if function in _SPECIAL:
            if function in products.ROUNDING:
                args, kwargs = products.with_rounded_operands(function, args, kwargs)
                result = products.product(function, args, kwargs)
            else:
                result = self._call_on_bits(function, run, args, kwargs)
            if result is not NotImplemented:
                return result
        targets, may_write = _written(function, args, kwargs)
        if targets or may_write:
            return self._call_writing(run, args, kwargs, targets, may_write)
        return self._call_with(Widening._read_only, run, args, kwargs)

    def _read_only(self) -> Duck:
        """Return the values. A write into a wide copy must fail, rather than be lost with it."""
        wide = self._stored.wide()
        if wide is not self._stored.bits:
            wide.setflags(write=False)
        return wide

    def _call_with(self, widen: Function, run: Function, args: Args, kwargs: Kwargs) -> Any:
        """Call a function with what `widen` makes of each of our arrays, and wrap its results."""
        wide: dict[int, object] = {}
        given: dict[int, object] = {}
        ours: list[Widening] = []

        def replace(array: Any) -> object:
            if id(array) not in wide:
                is_ours = isinstance(array, Widening)
                wide[id(array)] = stand_in = widen(array) if is_ours else array
                given[id(stand_in)] = array
                ours.extend([array] * is_ours)
            return wide[id(array)]

        args = map_instances(replace, args, _ARRAYS)
        out = run(*args, **(kwargs and map_instances(replace, kwargs, _ARRAYS)))
        return map_results(lambda x: given[id(x)] if id(x) in given else self._result(x, ours), out)

    def _call_on_bits(self, function: Function, run: Function, args: Args, kwargs: Kwargs) -> Any:
        """Call a function that does not look at the values, or return NotImplemented."""
        if function in _ABOUT_MEMORY:
            return run(*map_instances(lambda x: x._held, args, Widening), **kwargs)
        if function in OF_EACH_ARGUMENT and len(args) > 1:
            return tuple(map(function, args))
        if not args or args[0] is not self or _ours((args[1:], kwargs)):
            return NotImplemented
        if function in _ORDERING and (args[1:] or kwargs):
            return self._result(run(self._wide(), *args[1:], **kwargs))
        if function in _REARRANGING or function in _ORDERING:
            return map_results(self._rearranged, run(self._held, *args[1:], **kwargs))
        if args[3:] or "out" in kwargs:
            return NotImplemented
        return self._gathered(run(self._held, *args[1:], **kwargs))

    def _call_writing(
        self, run: Function, args: Args, kwargs: Kwargs, targets: list["Widening"], may_write: bool
    ) -> Any:
        """Call a function that writes into some `targets`, or that `may_write` into any array."""
        opened: list[tuple[Stored, Duck | None, Duck]] = []

        def widen(array: Widening) -> Duck:
            stored, is_target = array._stored, any(array is target for target in targets)
            if not (stored.is_narrow and stored.bits.flags.writeable and (is_target or may_write)):
                return array._read_only()
            opened.append((stored, None if is_target else stored.wide(), wide := stored.wide()))
            return wide

        result = self._call_with(widen, run, args, kwargs)
        changed = [(s, now) for s, before, now in opened if before is None or _differ(before, now)]
        for stored, wide in changed:
            stored.assign(..., wide)
        return result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
        is_plain = method == "__call__" and not kwargs and not OVERRIDES and ufunc not in _SPECIAL
        if is_plain and all(x is self or type(x) in fallback.SCALARS for x in inputs):
            wide = self._wide()
            return map_results(self._result, ufunc(*[wide if x is self else x for x in inputs]))
        operands = (*inputs, *kwargs.get("out", ()), kwargs.get("where"))
        if not _are_known(map(type, operands), "__array_ufunc__"):
            return NotImplemented
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        if "where" in kwargs and method == "__call__":
            # Otherwise NumPy would repeat its warning.
            kwargs.setdefault("out", (None,) * ufunc.nout)
        for repeated in ("array", "indices") if method != "__call__" else ():
            kwargs.pop(repeated, None)
        targets = kwargs.get("out")
        if not (targets and all(isinstance(x, Widening) and x._stored.is_narrow for x in targets)):
            return self._call(function, function, inputs, kwargs)
        # Wrap plain operands. Otherwise the wide result would be materialised before its rounding.
        with ExitStack() as stack:
            wrap = partial(borrowed, prototype=targets[0]._held)
            args = [stack.enter_context(wrap(x)) if type(x) is np.ndarray else x for x in inputs]
            return self._call(function, function, args, kwargs)

    def __array_function__(self, function: Function, types: Any, args: Args, kwargs: Kwargs) -> Any:
        if not _are_known(types, "__array_function__"):
            return NotImplemented
        if type(function) is ArrayFunction:
            return function._implementation(*args, **kwargs)
        return self._call(function, partial(_dispatch, self._held, function), args, kwargs)


def _dispatch(held: Any, function: Function, /, *args: object, **kwargs: object) -> Any:
    """Call a function past NumPy's dispatch, which for ``like=`` would find none of our arrays."""
    arrays = instances_in((args, kwargs), Handle) or [held]
    return arrays[0].__array_function__(function, set(map(type, arrays)), args, kwargs)


def _are_known(kinds: Iterable[type], hook: str) -> bool:
    return all(issubclass(kind, Widening) or is_known(kind, hook) for kind in kinds)


def _ours(arguments: object) -> list[Widening]:
    return instances_in(arguments, Widening)


def _written(function: Function, args: Args, kwargs: Kwargs) -> tuple[list[Widening], bool]:
    """Return the arrays that a call surely writes, and whether it may write others."""
    targets = _ours(kwargs["out"]) if "out" in kwargs else []
    if not hasattr(getattr(function, "__self__", function), "nout"):
        return targets, not targets and fallback.may_write(function, args, kwargs)
    return (_ours(args[0]) if function.__name__ == "at" else targets), False


def _differ(before: Duck, after: Duck) -> bool:
    unsigned = np.dtype(f"u{before.itemsize}")
    return bool((bitcast(before, unsigned) != bitcast(after, unsigned)).any())
