"""Memory layouts as NumPy chooses them. Strides count elements, and orders list outermost first."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache

Shape = tuple[int, ...]
Strides = tuple[int, ...]


def dense_strides(shape: Shape, order: Iterable[int] | None = None) -> Strides:
    """Return the strides of a gapless array whose axes lie in `order`, by default C order."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(list(range(len(shape)) if order is None else order)):
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


@lru_cache(maxsize=1024)
def dense_like(shape: Shape, strides: Strides) -> Strides:
    """Return the strides of a gapless array whose axes lie in the same order."""
    return dense_strides(shape, stride_order(strides))


def stride_order(strides: Sequence[int]) -> list[int]:
    """Return the axes from the longest stride to the shortest."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def broadcast_strides(shape: Shape, strides: Strides, ndim: int) -> Strides:
    """Return `strides` padded to `ndim` axes, with zero wherever the array would be repeated."""
    own = (stride if extent > 1 else 0 for extent, stride in zip(shape, strides, strict=True))
    return (0,) * (ndim - len(shape)) + tuple(own)


def iteration_order(ndim: int, operands: Iterable[tuple[Shape, Strides]]) -> list[int]:
    """Return the order in which NumPy's iterator visits the axes of broadcast operands.

    An axis moves inside another when every operand that has both takes shorter steps along it.
    """
    all_strides = [broadcast_strides(shape, strides, ndim) for shape, strides in operands]
    inner_first: list[int] = []
    for axis in reversed(range(ndim)):
        place = len(inner_first)
        for position, other in reversed(list(enumerate(inner_first))):
            votes = [abs(s[axis]) < abs(s[other]) for s in all_strides if s[axis] and s[other]]
            if not all(votes):
                break
            if votes:
                place = position
        inner_first.insert(place, axis)
    return inner_first[::-1]


@lru_cache(maxsize=4096)
def elementwise_layout(operands: tuple[tuple[Shape, Strides], ...]) -> tuple[Shape, Strides] | None:
    """Return the shape and strides of a ufunc's result, or None if the shapes do not broadcast."""
    shape = broadcast_shape([shape for shape, _ in operands])
    if shape is None:
        return None
    return shape, dense_strides(shape, iteration_order(len(shape), operands))


@lru_cache(maxsize=1024)
def reduced_layout(shape: Shape, strides: Strides, axes: tuple[int, ...]) -> tuple[Shape, Strides]:
    """Return the shape and strides of a reduction's result, which lacks `axes`."""
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    order = iteration_order(len(shape), [(shape, strides)])
    result = tuple(shape[axis] for axis in kept)
    return result, dense_strides(result, [kept.index(axis) for axis in order if axis in kept])


@lru_cache(maxsize=1024)
def expanded(shape: Shape, strides: Strides, axes: tuple[int, ...]) -> tuple[Shape, Strides]:
    """Return a layout with axes of length one at the given positions of the result."""
    extents, steps = list(shape), list(strides)
    for axis in sorted(axes):
        extents.insert(axis, 1)
        steps.insert(axis, steps[axis] * extents[axis + 1] if axis < len(steps) else 1)
    return tuple(extents), tuple(steps)


@lru_cache(maxsize=1024)
def count_along(shape: Shape, axes: tuple[int, ...]) -> int:
    """Return how many elements a reduction over `axes` combines into one."""
    return math.prod(shape[axis] for axis in axes)


def broadcast_shape(shapes: Iterable[Shape]) -> Shape | None:
    """Return the shape that all of `shapes` broadcast to, or None if there is none."""
    result: Shape = ()
    for shape in shapes:
        if shape == result or not shape:
            continue
        longer, shorter = (shape, result) if len(shape) > len(result) else (result, shape)
        merged = list(longer)
        for axis, extent in enumerate(shorter, len(longer) - len(shorter)):
            if merged[axis] == 1:
                merged[axis] = extent
            elif extent not in (1, merged[axis]):
                return None
        result = tuple(merged)
    return result


def reach(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """Return the lowest and highest offset of any element from the first."""
    low = high = 0
    for extent, stride in zip(shape, strides, strict=True):
        if stride < 0:
            low += (extent - 1) * stride
        else:
            high += (extent - 1) * stride
    return low, high


@lru_cache(maxsize=1024)
def repeats_elements(shape: Shape, strides: Strides) -> bool:
    """Tell whether two indices might name the same element."""
    covered = 0
    for stride, extent in sorted(zip(map(abs, strides), shape, strict=True)):
        if extent > 1 and stride <= covered:
            return True
        covered += (extent - 1) * stride
    return False
