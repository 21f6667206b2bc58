"""NumPy's functions on arrays, and the methods and attributes of arrays.

Each has the parameters that are compiled, so a call with any other is left to the interpreter.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops.compiler import arithmetic, arrays, indexing, reductions, views
from arrayproto.frontend.loops.compiler import values as v
from arrayproto.frontend.loops.compiler.builtin_functions import Handler, as_number
from arrayproto.frontend.loops.compiler.conversions import as_index, checked, converted, literal
from arrayproto.frontend.loops.compiler.reductions import FALSE, as_array, axes_in, known
from arrayproto.frontend.loops.compiler.values import Items, Lazy, Number, Value, View, whole
from arrayproto.frontend.loops.compiler.writer import Writer
from arrayproto.frontend.loops.types import KINDS, NONE, Constant, constant
from arrayproto.jit.ir.ops import BOOL, WHERE, DType, part_of
from arrayproto.jit.render.cpu.language import Integer

_ZERO, _ALL, _BACKWARDS = whole(0), Items(slice, (NONE,) * 3), Items(slice, (NONE, NONE, whole(-1)))


def in_memory(w: Writer, value: Value) -> View:
    """Return a value that has to be an array, with its elements computed."""
    return arrays.computed(w, as_array(value))


def dtype_in(value: Value, default: Any) -> DType:
    """Return the dtype that an argument names."""
    given: Any = value.value if isinstance(value, Constant) else ...
    try:
        dtype: DType = np.dtype(default if given is None else given)
    except TypeError:
        raise UnsupportedError(f"{v.describe(value)} is used as a dtype") from None
    if dtype.type not in KINDS or not dtype.isnative or dtype.metadata:
        raise UnsupportedError(f"an array has the dtype {dtype}")
    return dtype


def shape_in(w: Writer, value: Value) -> list[Integer]:
    """Return the extents that an argument names."""
    is_several = isinstance(value, Items) and value.kind in (tuple, list)
    return [as_index(w, extent) for extent in (value.items if is_several else [value])]  # type: ignore[union-attr]


def call_ufunc(ufunc: np.ufunc, w: Writer, *args: Value, out: Value = NONE) -> Value:
    """Call a ufunc, perhaps with an array for its result."""
    # NumPy warns of a third argument for these two, since it is likely a mistake.
    if len(args) == ufunc.nin + 1 and out is NONE and ufunc not in (np.minimum, np.maximum):
        *args, out = args  # type: ignore[assignment]
    if out is NONE:
        return arithmetic.call_ufunc(w, ufunc, args)  # type: ignore[no-any-return]
    target = in_memory(w, out)
    arrays.store(w, target, as_array(arithmetic.call_ufunc(w, ufunc, args, target)))
    return target


def _reduce(
    ufunc: np.ufunc, w: Writer, a: Value, axis: Value = NONE, *, keepdims: Value = FALSE
) -> Value:
    array = as_array(a)
    return reductions.reduce(w, ufunc, array, axes_in(w, axis, array.ndim), known(keepdims))


def _reduce_first_axis(ufunc: np.ufunc, w: Writer, array: Value, axis: Value = _ZERO) -> Value:
    return _reduce(ufunc, w, array, axis)


def _mean(w: Writer, a: Value, axis: Value = NONE, *, keepdims: Value = FALSE) -> Any:
    array = as_array(a)
    return reductions.mean(w, array, axes_in(w, axis, array.ndim), known(keepdims))


def _var(
    w: Writer, a: Value, axis: Value = NONE, *, ddof: Value = _ZERO, keepdims: Value = FALSE
) -> Any:
    array, less = as_array(a), known(whole(as_index(w, ddof)))
    return reductions.variance(w, array, axes_in(w, axis, array.ndim), known(keepdims), less)


def _std(
    w: Writer, a: Value, axis: Value = NONE, *, ddof: Value = _ZERO, keepdims: Value = FALSE
) -> Any:
    return arithmetic.call_ufunc(w, np.sqrt, [_var(w, a, axis, ddof=ddof, keepdims=keepdims)])


def _count_nonzero(w: Writer, a: Value) -> Value:
    count: Any = _reduce(np.add, w, arrays.as_dtype(w, as_array(a), BOOL))
    return count._replace(kind=type(np.count_nonzero(np.ones(1))))  # type: ignore[no-any-return]


def _norm(w: Writer, x: Value, *, axis: Value = NONE, keepdims: Value = FALSE) -> Any:
    array = in_memory(w, x)
    axes = axes_in(w, axis, array.ndim)
    if array.dtype.kind != "f" or len(axes) > 1 or (axis is NONE and known(keepdims)):
        raise UnsupportedError("the norm is not that of real vectors")
    if axis is NONE:  # NumPy makes the vector contiguous, and gives it to BLAS.
        whole_vector = array if array.steps == (v.Step.NEXT,) else arrays.copied(w, array)
        total: Value = reductions.product(w, whole_vector, whole_vector, is_dot=True)
    else:
        total = _reduce(np.add, w, arrays.apply(w, np.square, [array]), axis, keepdims=keepdims)
    return arithmetic.call_ufunc(w, np.sqrt, [total])


def _outer(ufunc: np.ufunc, w: Writer, a: Value, b: Value, /) -> Value:
    left, right = in_memory(w, a), in_memory(w, b)
    column = views.with_axes(w, left, views.axes_of(left) + [views.NEW_AXIS] * right.ndim)
    return arrays.apply(w, ufunc, [column, right])


def _outer_product(w: Writer, a: Value, b: Value) -> Value:
    if as_array(a).ndim + as_array(b).ndim > 2:
        raise UnsupportedError("`outer` flattens its operands")
    return _outer(np.multiply, w, a, b)


def _dot(w: Writer, a: Value, b: Value) -> Value:
    return reductions.product(w, a, b, is_dot=True)


def where(w: Writer, condition: Value, x: Value, y: Value, /) -> Value:
    """Return ``np.where``."""
    test, *choices = arithmetic.operands([as_array(condition), x, y], "where")
    dtype = np.result_type(*(x.kind(0) if isinstance(x, Number) else x.dtype for x in choices))
    args = [arrays.as_dtype(w, test, BOOL), *(arrays.as_dtype(w, x, dtype) for x in choices)]
    return arrays.fused(w, WHERE, args, dtype.type)


def _clip(w: Writer, a: Value, low: Value, high: Value, /) -> Any:
    if isinstance(a, Number):  # NumPy makes an array of it first.
        a = converted(w, a, a.dtype)
    if low is NONE or high is NONE:
        return arithmetic.call_ufunc(
            w, *((np.minimum, [a, high]) if low is NONE else (np.maximum, [a, low]))
        )
    return arithmetic.call_ufunc(w, np._core.umath.clip, [a, low, high])  # type: ignore[attr-defined]


def _flip(w: Writer, m: Value, axis: Value = NONE) -> Value:
    array = in_memory(w, m)
    flipped = axes_in(w, axis, array.ndim)
    key = tuple(_BACKWARDS if at in flipped else _ALL for at in range(array.ndim))
    return indexing.subscript(w, array, Items(tuple, key))


def _transpose(w: Writer, a: Value, axes: Value = NONE) -> Value:
    array = in_memory(w, a)
    order = axes_in(w, axes, array.ndim)
    return views.transposed(w, array, order[::-1] if axes is NONE else order)


def _reshape(w: Writer, a: Value, shape: Value, /) -> Value:
    return views.reshaped(w, in_memory(w, a), shape_in(w, shape))


def _astype(w: Writer, a: Value, dtype: Value) -> Value:
    return arrays.copied(w, as_array(arrays.as_dtype(w, as_array(a), dtype_in(dtype, float))))


def _part(position: int, w: Writer, val: Value) -> Value:
    x = val if isinstance(val, Number) else in_memory(w, val)
    if x.dtype.kind != "c":
        if position or x.kind is bool:
            raise UnsupportedError("the parts of a real number are taken")
        return x
    if isinstance(x, View):
        return views.part_view(w, x, position)
    kind = float if x.is_pythons else part_of(x.dtype).type
    return Number(kind, w.scalars.parts(x.register)[position].name)


def _conjugate(w: Writer, x: Value) -> Any:
    if x.dtype.kind != "c" if isinstance(x, Number | View | Lazy) else True:
        raise UnsupportedError("a real number is conjugated")
    if not isinstance(x, Number):
        return arithmetic.call_ufunc(w, np.conjugate, [x])
    real, imaginary = w.scalars.parts(x.register)
    return Number(x.kind, w.scalars.joined(real, w.scalars.negate(imaginary), x.dtype).name)


def _item(w: Writer, x: Value) -> Value:
    number = as_number(x)
    if number.is_pythons:
        raise UnsupportedError("one of Python's numbers has no `item`")
    kind = type(number.kind(0).item())
    return Number(kind, checked(w, converted(w, number, np.dtype(kind))).name)


def _fill(w: Writer, a: Value, value: Value, /) -> Value:
    arrays.store(w, in_memory(w, a), as_number(value))
    return NONE


def _of_several(handler: Callable[[Writer, Value, Value], Value]) -> Handler:
    """Return a method that takes a tuple or its items."""
    return lambda w, a, *given: handler(
        w, a, Items(tuple, given) if given[1:] else (*given, NONE)[0]
    )


_REDUCTIONS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
_REDUCTIONS |= {"any": np.logical_or, "all": np.logical_and}

# These are methods and NumPy's functions alike.
_SHARED: dict[str, Handler] = {
    **{name: partial(_reduce, ufunc) for name, ufunc in _REDUCTIONS.items()},
    "mean": _mean,
    "var": _var,
    "std": _std,
    "argmin": lambda w, a: reductions.position_of_extreme(w, as_array(a), is_greatest=False),
    "argmax": lambda w, a: reductions.position_of_extreme(w, as_array(a), is_greatest=True),
    "dot": _dot,
    "clip": _clip,
    "ravel": lambda w, a: _reshape(w, a, whole(-1)),
}

FUNCTIONS: dict[Any, Handler] = {
    **{getattr(np, name): handler for name, handler in _SHARED.items()},
    np.amin: _SHARED["min"],
    np.amax: _SHARED["max"],
    np.count_nonzero: _count_nonzero,
    np.linalg.norm: _norm,
    np.matmul: lambda w, a, b, /: reductions.product(w, a, b, is_dot=False),
    np.outer: _outer_product,
    np.where: where,
    np.flip: _flip,
    np.transpose: _transpose,
    np.reshape: _reshape,
    np.real: partial(_part, 0),
    np.imag: partial(_part, 1),
}

METHODS: dict[str, Handler] = {
    **_SHARED,
    "copy": lambda w, a: arrays.copied(w, as_array(a), in_c_order=True),
    "flatten": lambda w, a: _reshape(w, arrays.copied(w, as_array(a), in_c_order=True), whole(-1)),
    "astype": _astype,
    "fill": _fill,
    "reshape": _of_several(_reshape),
    "transpose": _of_several(_transpose),
}
NUMBER_METHODS: dict[str, Handler] = {"conjugate": _conjugate, "item": _item}
METHODS |= dict.fromkeys(["conj", "conjugate"], _conjugate)

UFUNC_METHODS: dict[str, Callable[..., Value]] = {
    "outer": _outer,
    "reduce": _reduce_first_axis,
}

ATTRIBUTES: dict[str, Callable[[Writer, Any], Value]] = {
    "shape": lambda w, a: Items(tuple, tuple(map(whole, a.shape))),
    "ndim": lambda w, a: literal(w, a.ndim),
    "size": lambda w, a: whole(views.size_of(w, a.shape)),
    "dtype": lambda w, a: constant(a.dtype),
    "T": _transpose,
    "real": partial(_part, 0),
    "imag": partial(_part, 1),
}
