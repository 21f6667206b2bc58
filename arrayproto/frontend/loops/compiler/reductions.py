"""Reductions and products. They run NumPy's own loops, or keep its order, and so give its bits."""

from typing import Any

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops.compiler import arithmetic, arrays, views
from arrayproto.frontend.loops.compiler import values as v
from arrayproto.frontend.loops.compiler.conversions import as_index, checked, converted, literal
from arrayproto.frontend.loops.compiler.routines import Trait, is_inline, numpys_loop
from arrayproto.frontend.loops.compiler.values import Array, Items, Lazy, Number, Step, Value, View
from arrayproto.frontend.loops.compiler.writer import Writer
from arrayproto.frontend.loops.types import NONE
from arrayproto.jit.ir.ops import HALF, IDENTITIES, is_float_sum

FALSE = Number(bool, "0", False)


def as_array(value: Value) -> Array:
    """Return a value that has to be an array."""
    if not isinstance(value, View | Lazy):
        raise UnsupportedError(f"{v.describe(value)} is used as an array")
    return value


def known(value: Any) -> Any:
    """Return an option whose value has to be in the source."""
    if getattr(value, "literal", None) is None:
        raise UnsupportedError("an option is not a literal")
    return value.literal


def axes_in(w: Writer, axis: Value, ndim: int) -> list[int]:
    """Return the axes that an argument names, counted from the first."""
    if axis is NONE:
        return list(range(ndim))
    given = axis.items if isinstance(axis, Items) and axis.kind is tuple else [axis]
    axes = [known(v.whole(as_index(w, each))) for each in given]
    if (
        not axes
        or not all(-ndim <= at < ndim for at in axes)
        or len({at % ndim for at in axes}) < len(axes)
    ):
        raise UnsupportedError("the axes do not match the array")
    return [at % ndim for at in axes]


def reduce(w: Writer, ufunc: np.ufunc, x: Array, axes: list[int], keepdims: bool) -> Number | View:
    """Return ``ufunc.reduce`` along some axes."""
    if ufunc not in IDENTITIES or x.dtype == HALF or (x.dtype.kind == "c" and ufunc is not np.add):
        raise UnsupportedError(f"{ufunc.__name__} is reduced over {x.dtype}")
    try:
        dtype = ufunc.reduce(np.ones(1, x.dtype)).dtype
    except TypeError:
        raise UnsupportedError(f"{ufunc.__name__} is reduced over {x.dtype}") from None
    terms: Any = arrays.as_dtype(w, x, dtype)
    guess = arrays.guessed_steps(terms)
    steps = tuple(Step.SAME if at in axes else step for at, step in enumerate(guess))
    found = Trait.PAIRWISE if is_float_sum(ufunc, dtype) else Trait(0)
    found |= Trait.NEEDS_ELEMENTS if ufunc.identity is None else 0
    # Along outer axes NumPy goes one row at a time, which a kernel can do on its way.
    if Step.NEXT in steps and isinstance(terms, Lazy) and is_inline(ufunc, [dtype] * 2):
        routine, inputs = arrays.kernel_for(w, terms, steps, ufunc)
        routine = routine._replace(traits=routine.traits | found)
    else:
        inputs = [arrays.computed(w, terms)]
        routine = numpys_loop(w, ufunc, (dtype,) * 3, found)
    start = w.scalars.constant(dtype.type(IDENTITIES[ufunc](dtype)), dtype)
    total = arrays.in_cell(w, Number(dtype.type, start.name))
    kept = tuple(step for at, step in enumerate(steps) if keepdims or at not in axes)
    if kept and Step.NEXT not in kept and not keepdims:
        kept = v.steps_in_c_order(len(kept))
    mask = sum(1 << at for at in axes) | x.ndim << 8
    result = arrays.blank(dtype.type, kept) if kept else total
    more = ("i64", mask), ("ptr", total.data)
    result = arrays.sweep(w, "sweep_reduce", routine, [result, *inputs], *more)
    return result if kept else views.element_of(w, total)


def _divided(w: Writer, total: Number | View, array: View, axes: list[int], less: int) -> Any:
    """Divide as ``np.mean`` does, by a count that is one of NumPy's integers."""
    count = w.integer("sub", views.size_of(w, [array.shape[at] for at in axes]), less)
    w.require(w.test("slt", 0, count))
    ratio: Any = arithmetic.operate(w, arithmetic.DIVIDE, [total, Number(np.intp, count)])
    if isinstance(ratio, Number):
        return checked(w, converted(w, ratio, total.dtype))
    return arrays.as_dtype(w, ratio, total.dtype)


def _for_statistics(w: Writer, x: Array) -> View:
    is_whole = x.dtype.kind in "biu"
    return arrays.computed(w, arrays.as_dtype(w, x, np.dtype(float)) if is_whole else x)  # type: ignore[arg-type]


def mean(w: Writer, x: Array, axes: list[int], keepdims: bool) -> Any:
    """Return ``np.mean``."""
    array = _for_statistics(w, x)
    return _divided(w, reduce(w, np.add, array, axes, keepdims), array, axes, 0)


def variance(w: Writer, x: Array, axes: list[int], keepdims: bool, ddof: int) -> Any:
    """Return ``np.var``."""
    if x.dtype.kind == "c":
        raise UnsupportedError("the variance is of complex numbers")
    array = _for_statistics(w, x)
    centre = arrays.computed(w, mean(w, array, axes, keepdims=True))
    squares = arrays.apply(w, np.square, [arrays.apply(w, np.subtract, [array, centre])])
    return _divided(w, reduce(w, np.add, squares, axes, keepdims), array, axes, ddof)


def product(w: Writer, left: Value, right: Value, is_dot: bool) -> Number | View:
    """Return ``left @ right``, or ``np.dot`` of them."""
    pair = as_array(left), as_array(right)
    if max(x.ndim for x in pair) > 2:
        raise UnsupportedError("a stack of matrices is multiplied")
    dtype = np.matmul.resolve_dtypes((pair[0].dtype, pair[1].dtype, None))[2]
    # NumPy's own cast for a product gives C's order.
    a, b = (
        arrays.computed(w, x)
        if x.dtype == dtype
        else arrays.copied(w, arrays.as_dtype(w, x, dtype), not is_dot)  # type: ignore[arg-type]
        for x in pair
    )
    a, b = a._replace(kind=dtype.type), b._replace(kind=dtype.type)
    ndim = a.ndim + b.ndim - 2
    cell = arrays.in_cell(w, converted(w, literal(w, 0), dtype, is_operand=True))
    result = arrays.blank(dtype.type, v.steps_in_c_order(ndim)) if ndim else cell
    helper = "multiply_matrices" if ndim else "multiply_vectors"
    result = arrays.call_on(w, helper, [result, a, b], after=[("i64", int(is_dot))])
    return result if ndim else views.element_of(w, cell)


def position_of_extreme(w: Writer, x: Array, is_greatest: bool) -> Number:
    """Return ``np.argmin`` or ``np.argmax`` of all the elements."""
    cell, array = arrays.in_cell(w, Number(np.intp, 0)), arrays.computed(w, x)
    arrays.call_on(w, "find_extreme", [cell, array], after=[("i64", int(is_greatest))])
    return views.element_of(w, cell)
