"""Other views of an array's memory, and its single elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops.compiler.arrays import READ_ONLY
from arrayproto.frontend.loops.compiler.conversions import as_index, checked, converted, is_within
from arrayproto.frontend.loops.compiler.values import Items, Number, Step, View, steps_in_c_order
from arrayproto.frontend.loops.compiler.writer import Condition, Writer
from arrayproto.frontend.loops.types import LARGEST_BOUND, MOST_AXES, NONE
from arrayproto.jit.ir.ops import part_of
from arrayproto.jit.render.cpu.language import Integer

Axis = tuple[Integer, Integer, Step]  # An extent, a stride, and the guess of that stride.

NEW_AXIS: Axis = 1, 0, Step.SAME

_IS_VIEW, _FIRST_SERIAL, _SERIAL_BITS = 8, 16, 0xFFFFF0
_BACKWARDS = {Step.NEXT: Step.PREVIOUS, Step.PREVIOUS: Step.NEXT}


def axes_of(array: View) -> list[Axis]:
    """Return the axes of an array."""
    return list(zip(array.shape, array.strides, array.steps, strict=True))


def with_axes(w: Writer, array: View, axes: Sequence[Axis], offset: Integer = 0) -> View:
    """Return a view that starts `offset` bytes into an array."""
    if len(axes) > MOST_AXES:
        raise UnsupportedError("an array has too many axes")
    owner = w.integer("or", w.integer("and", array.owner, ~_SERIAL_BITS), _IS_VIEW)
    shape, strides, steps = zip(*axes, strict=True) if axes else ((), (), ())
    data = w.offset(array.data, offset)
    return array._replace(owner=owner, data=data, shape=shape, strides=strides, steps=steps)


def identified(w: Writer, value: Any) -> Any:
    """Give a serial number to each new view in a value, so that its copies become one object."""
    if isinstance(value, Items):
        return value._replace(items=tuple(identified(w, item) for item in value.items))
    if not isinstance(value, View):
        return value
    count = w.integer("add", w.get("%views", "i64"), _FIRST_SERIAL)
    w.put("%views", "i64", count)
    is_new = w.test("eq", w.integer("and", value.owner, _SERIAL_BITS | _IS_VIEW), _IS_VIEW)
    serial = w.pick(is_new, w.integer("and", count, _SERIAL_BITS), 0)
    return value._replace(owner=w.integer("or", value.owner, serial))


def size_of(w: Writer, shape: Sequence[Integer]) -> Integer:
    """Return the number of elements in a shape."""
    size: Integer = 1
    for extent in shape:
        size = w.integer("mul", size, extent)
    return size


def wrapped_index(w: Writer, key: Any, extent: Integer) -> tuple[Integer, Condition]:
    """Return an index as counted from the start, and whether the code can use that."""
    index = as_index(w, key)
    if not key.is_counter:
        index = w.pick(w.test("slt", index, 0), w.integer("add", index, extent), index)
    return index, w.test("ult", index, extent)


def _clamped(w: Writer, bound: Any, extent: Integer, low: int, high: Integer) -> Integer:
    index = as_index(w, bound)
    if isinstance(index, int):
        if index >= 0:
            return 0 if index == 0 == low else w.extreme("min", index, high)
        return w.extreme("max", w.integer("add", index, extent), low)
    if bound.is_counter:
        w.require(w.test("sle", 0, index))
        return w.extreme("min", index, high)
    from_end = w.extreme("max", w.integer("add", index, extent), low)
    return w.pick(w.test("slt", index, 0), from_end, w.extreme("min", index, high))


def count_of(w: Writer, distance: Integer, step: Integer) -> Integer:
    """Return how many steps of a positive size start within a distance."""
    rounded_up = w.integer("add", w.extreme("max", distance, 0), w.integer("sub", step, 1))
    return w.integer("udiv", rounded_up, step)  # type: ignore[no-any-return]


def sliced(w: Writer, axis: Axis, key: Items) -> tuple[Integer, Axis]:
    """Return the offset of a slice along an axis, and what is left of that axis."""
    (extent, stride, guess), (start, stop, given_step) = axis, key.items
    step = 1 if given_step is NONE else as_index(w, given_step)
    if start is NONE and stop is NONE and step == 1:
        return 0, axis
    is_backwards = isinstance(step, int) and step < 0
    size = -step if is_backwards else step  # type: ignore[operator]
    w.require(is_within(w, size, 1, LARGEST_BOUND))
    low, high = (-1, w.integer("sub", extent, 1)) if is_backwards else (0, extent)
    ends = (high, low) if is_backwards else (low, high)
    first, last = (
        end if bound is NONE else _clamped(w, bound, extent, low, high)
        for bound, end in zip((start, stop), ends, strict=True)
    )
    length = count_of(
        w, w.integer("sub", *((first, last) if is_backwards else (last, first))), size
    )
    bounds = [getattr(bound, "literal", None) for bound in (start, stop)]
    if None not in bounds and bounds[1] - bounds[0] == 1:  # type: ignore[operator]
        guess = Step.SAME
    elif step != 1 and guess is not Step.SAME:
        guess = _BACKWARDS.get(guess, Step.OTHER) if step == -1 else Step.OTHER
    new_stride = w.pick(
        step == 1 or w.test("eq", length, 0), stride, w.integer("mul", stride, step)
    )
    return w.integer("mul", first, stride), (length, new_stride, guess)


def element_of(w: Writer, cell: View) -> Number:
    """Return the element of a view that has no axes."""
    w.has_read = True
    return Number(cell.kind, w.scalars.load(cell.data, cell.dtype).name)


def set_element(w: Writer, cell: View, x: Number) -> None:
    """Write the element of a view that has no axes."""
    x = checked(w, converted(w, x, cell.dtype))
    w.require(w.test("eq", w.integer("and", cell.owner, READ_ONLY), 0))
    w.scalars.store(cell.data, x.register)
    w.has_effect = True
    w.written |= cell.origins


def transposed(w: Writer, array: View, order: Sequence[int]) -> View:
    """Return a view with the axes in another order."""
    if sorted(order) != list(range(array.ndim)):
        raise UnsupportedError("the axes are not a permutation")
    return with_axes(w, array, [axes_of(array)[axis] for axis in order])


def reshaped(w: Writer, array: View, shape: Sequence[Integer]) -> View:
    """Return a view with another shape. The array has to be contiguous and not empty."""
    stride: Integer = array.dtype.itemsize
    for extent, found, _ in reversed(axes_of(array)):
        is_odd = w.both(w.test("ne", extent, 1), w.test("ne", found, stride))
        w.require(w.negated(is_odd), w.test("slt", 0, extent))
        stride = w.integer("mul", stride, extent)
    size, given = size_of(w, array.shape), [extent for extent in shape if extent != -1]
    if len(given) < len(shape) - 1 or not shape:
        raise UnsupportedError("the shape is not that of an array")
    product: Integer = 1
    for extent in given:  # Each step keeps the product within the size, so it cannot overflow.
        w.require(w.test("slt", 0, extent), w.test("sle", extent, w.integer("udiv", size, product)))
        product = w.integer("mul", product, extent)
    shape = [w.integer("udiv", size, product) if extent == -1 else extent for extent in shape]
    w.require(w.test("eq", size_of(w, shape), size))
    strides = [size_of(w, [array.dtype.itemsize, *shape[at + 1 :]]) for at in range(len(shape))]
    moving = [at for at, extent in enumerate(shape) if extent != 1] or [0]
    steps = dict(zip(moving, steps_in_c_order(len(moving)), strict=True))
    axes = [(shape[at], strides[at], steps.get(at, Step.SAME)) for at in range(len(shape))]
    return with_axes(w, array, axes)


def part_view(w: Writer, array: View, part: int) -> View:
    """Return the real parts of a complex array, or with 1, the imaginary ones."""
    dtype: np.dtype[Any] = part_of(array.dtype)
    axes = [(*axis[:2], axis[2] if axis[2] is Step.SAME else Step.OTHER) for axis in axes_of(array)]
    return with_axes(w, array, axes, part * dtype.itemsize)._replace(kind=dtype.type)
