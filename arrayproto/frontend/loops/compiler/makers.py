"""NumPy's functions that make arrays. `flags` says how the drop-in would wrap the result."""

from functools import partial
from typing import Any

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops.compiler import arrays, indexing, new_arrays, sequences
from arrayproto.frontend.loops.compiler.array_functions import dtype_in, in_memory, shape_in
from arrayproto.frontend.loops.compiler.builtin_functions import Handler, as_number
from arrayproto.frontend.loops.compiler.conversions import is_within, literal
from arrayproto.frontend.loops.compiler.reductions import as_array
from arrayproto.frontend.loops.compiler.values import Items, Value, View
from arrayproto.frontend.loops.compiler.writer import Writer
from arrayproto.frontend.loops.types import NONE
from arrayproto.jit.render.cpu.language import Integer


def _filled(w: Writer, array: View, value: Value | int | None) -> View:
    if value is not None:
        arrays.initialise(
            w, array, literal(w, value) if isinstance(value, int) else as_number(value)
        )
    return array


def _new(value: int | None, flags: int, w: Writer, shape: Value, dtype: Value = NONE) -> View:
    kind = dtype_in(dtype, float).type
    return _filled(w, new_arrays.new_empty(w, kind, shape_in(w, shape), flags), value)


def _full(flags: int, w: Writer, shape: Value, fill_value: Value, dtype: Value = NONE) -> View:
    kind = dtype_in(dtype, as_number(fill_value).dtype).type
    return _filled(w, new_arrays.new_empty(w, kind, shape_in(w, shape), flags), fill_value)


def _flags_like(w: Writer, model: View, flags: int) -> Integer:
    own = w.integer("and", model.owner, arrays.WRAPPER_FLAGS)
    return w.pick(w.test("eq", own, 0), flags, own) if flags else own


def new_like(value: Any, flags: int, w: Writer, a: Value, /, dtype: Value = NONE) -> View:
    """Return an array with the shape and the layout of another, filled unless `value` is None."""
    model = in_memory(w, a)
    result = arrays.blank(dtype_in(dtype, model.dtype).type, arrays.guessed_steps(model))
    result = result._replace(
        owner=_flags_like(w, model, flags), shape=model.shape, strides=model.strides
    )
    made = arrays.call_on(w, "new_empty", [result], after=[("i64", 1)])
    return _filled(w, made._replace(shape=model.shape), value)


def _full_like(flags: int, w: Writer, a: Value, fill_value: Value, dtype: Value = NONE) -> View:
    return new_like(fill_value, flags, w, a, dtype)


def _array(flags: int, w: Writer, object: Value, dtype: Value = NONE) -> View:
    if isinstance(object, Items):
        found = np.result_type(*(x.dtype for x in new_arrays.leaves_of(object)[1]))
        return new_arrays.from_items(w, object, dtype_in(dtype, found), flags)
    model = in_memory(w, object)
    converted = as_array(arrays.as_dtype(w, model, dtype_in(dtype, model.dtype)))
    # NumPy's own function gives an ndarray for a wrapped array.
    owner = _flags_like(w, model, flags) if flags else 0
    if not flags:
        w.require(w.test("eq", w.integer("and", model.owner, arrays.WRAPPER_FLAGS), 0))
    return arrays.copied(w, converted, flags=owner)


def _copy(flags: int, w: Writer, a: Value) -> View:
    model = in_memory(w, a)
    return arrays.copied(w, model, flags=_flags_like(w, model, flags))


def _list_as_array(flags: int, w: Writer, a: Value, dtype: Value = NONE) -> View:
    if not isinstance(a, Items):
        raise UnsupportedError("`asarray` may give its very argument")
    return _array(flags, w, a, dtype)


def arange(flags: int, w: Writer, first: Value, /, *others: Value) -> View:
    """Return ``np.arange`` of Python's integers."""
    if len(others) > 2 or any(getattr(x, "kind", None) is not int for x in (first, *others)):
        raise UnsupportedError("`arange` has other arguments than integers")
    numbers = sequences.new_range(w, first, *others)
    # NumPy finds the length in floating point.
    w.require(*(is_within(w, bound, -(2**50), 2**50) for bound in numbers[:3]))
    result = new_arrays.new_empty(w, np.int64, [numbers.length], flags)
    with (
        w.apart(),
        w.when(w.value(f"icmp ne i64 {numbers.length}, 0")),
        w.loop(0, numbers.length) as loop,
    ):
        number: Any = indexing.item_at(w, numbers, loop.counter)
        w.scalars.store(w.offset(result.data, loop.counter, 8), number.register)
    w.burn(w.integer("lshr", numbers.length, 2))
    return result


FUNCTIONS: dict[Any, Handler] = {
    np.empty: partial(_new, None),
    np.zeros: partial(_new, 0),
    np.ones: partial(_new, 1),
    np.full: _full,
    np.empty_like: partial(new_like, None),
    np.zeros_like: partial(new_like, 0),
    np.ones_like: partial(new_like, 1),
    np.full_like: _full_like,
    np.array: _array,
    np.asarray: _list_as_array,
    np.copy: _copy,
    np.arange: arange,
}
