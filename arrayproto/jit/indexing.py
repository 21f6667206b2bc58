"""Which element of a value each iteration of a kernel needs, as sums of loop counters."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from arrayproto.jit.capture import Statement
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.layout import Shape
from arrayproto.jit.ir.nodes import Node


class Counter(NamedTuple):
    """A loop's counter ``i``, or with a period, ``(i + shift) % period``."""

    loop: int
    shift: int = 0
    period: int = 0


class Position(NamedTuple):
    """A constant plus multiples of counters."""

    constant: int = 0
    terms: tuple[tuple[Counter, int], ...] = ()


Index = tuple[Position, ...]

# For each axis of a view's base: where the view starts, and how far each view axis moves.
AxisMap = list[tuple[int, tuple[int, ...]]]

ORIGIN = Position()


def along(loop: int) -> Position:
    """Return the position that follows one loop."""
    return Position(0, ((Counter(loop), 1),))


def combine(index: Index, weights: Sequence[int], constant: int = 0) -> Position:
    """Return `constant` plus the weighted sum of the positions in `index`."""
    terms: dict[Counter, int] = {}
    for position, weight in zip(index, weights, strict=True):
        constant += position.constant * weight
        for counter, multiple in position.terms:
            terms[counter] = terms.get(counter, 0) + multiple * weight
    return Position(constant, tuple(sorted(term for term in terms.items() if term[1])))


def loops_in(index: Iterable[Position]) -> list[int]:
    """Return the loops that an index depends on, once for each use."""
    return [counter.loop for position in index for counter, _ in position.terms]


def covering_loops(index: Index, shape: Shape, extents: Sequence[int]) -> set[int] | None:
    """Return the loops that visit each element exactly once, or None if `index` does not."""
    loops: set[int] = set()
    for position, extent in zip(index, shape, strict=True):
        if extent > 1:
            loop = position.terms[0][0].loop if position.terms else None
            if loop is None or position != along(loop) or extents[loop] != extent or loop in loops:
                return None
            loops.add(loop)
    return loops


def through_broadcast(index: Index, shape: Shape) -> Index:
    """Return the index into an argument of `shape` that is broadcast to the indexed result."""
    own = zip(index[len(index) - len(shape) :], shape, strict=True)
    return tuple([position if extent > 1 else ORIGIN for position, extent in own])


def through_view(index: Index, axis_map: AxisMap) -> Index:
    """Return the index into a view's base."""
    return tuple(combine(index, steps, start) for start, steps in axis_map)


def through_roll(index: Index, axis: int, shift: int, extent: int) -> Index | None:
    """Return the index into a roll's argument, or None if counters cannot express it."""
    constant, terms = index[axis]
    if not terms:
        rolled = Position((constant - shift) % extent)
    else:
        counter, multiple = terms[0]
        if len(terms) > 1 or multiple != 1 or loops_in(index).count(counter.loop) > 1:
            return None
        if counter.period not in (0, extent):
            return None
        wrapped = Counter(counter.loop, (counter.shift + constant - shift) % extent, extent)
        rolled = Position(0, ((wrapped, 1),))
    return (*index[:axis], rolled, *index[axis + 1 :])


def map_axes(view: Statement | Node, base: Statement | Node) -> AxisMap | None:
    """Describe a view axis by axis, or return None if it runs across axes of its base."""

    def unravel(offset: int) -> list[int]:
        return [offset // stride % n for n, stride in zip(base.shape, base.strides, strict=True)]

    offset = view.param // view.dtype.itemsize
    start = unravel(offset)
    strides = layout.broadcast_strides(view.shape, view.strides, len(view.shape))
    neighbours = [unravel(offset + stride) for stride in strides]
    axis_map = []
    for axis, extent in enumerate(base.shape):
        steps = tuple(neighbour[axis] - start[axis] for neighbour in neighbours)
        low, high = layout.reach(view.shape, steps)
        if start[axis] + low < 0 or start[axis] + high >= extent:
            return None
        axis_map.append((start[axis], steps))
    return axis_map
