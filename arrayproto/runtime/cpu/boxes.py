"""Cut a step's loops into boxes. The cuts depend on sizes alone, so results repeat exactly."""

from collections.abc import Iterator
from itertools import pairwise, product

from arrayproto.jit.kernel import Step

Box = tuple[tuple[int, int], ...]  # a start and a stop for each loop

_GRAIN = 64  # long loops are cut at multiples of this, which keeps stores aligned
_SHORTEST_PART = 64  # elements of a row, below which partial results cost more than they save


def cut(extent: int, pieces: int) -> list[tuple[int, int]]:
    """Return about `pieces` nearly equal ranges that cover `extent`."""
    grain = _GRAIN if extent >= 4 * _GRAIN * pieces else 1
    edges = [extent * piece // pieces // grain * grain for piece in range(pieces)]
    return list(pairwise(dict.fromkeys([*edges, extent])))


def split(step: Step, count: int) -> list[list[tuple[int, int]]]:
    """Return the ranges of each loop that give about `count` boxes, cutting outer loops first."""
    kernel = step.kernel
    can_cut_rows = kernel.splittable and not kernel.keeps_order
    parts_left = max(step.row_size // _SHORTEST_PART, 1) if can_cut_rows else 1
    ranges = []
    for loop, (extent, reduced) in enumerate(zip(step.extents, kernel.reduced, strict=True)):
        pieces = min(count, extent, parts_left if reduced else count)
        if loop == len(step.extents) - 1:  # keep runs of memory long
            pieces = min(pieces, max(extent // (4 * _GRAIN), 1))
        ranges.append(cut(extent, pieces))
        count = -(-count // pieces)
        parts_left //= pieces if reduced else 1
    return ranges


def boxes(step: Step, count: int) -> Iterator[tuple[int, Box]]:
    """Yield about `count` boxes, each with the number of the part of the rows that it holds."""
    parts: dict[Box, int] = {}
    for box in product(*split(step, count)):
        part = tuple(span for span, r in zip(box, step.kernel.reduced, strict=True) if r)
        yield parts.setdefault(part, len(parts)), box
