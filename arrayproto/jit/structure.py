"""The key of a plan: a graph's structure, and those facts about sizes that the scheduler uses."""

from collections.abc import Hashable, Sequence
from functools import lru_cache

from arrayproto.jit import indexing
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.layout import Strides
from arrayproto.jit.ir.nodes import Node
from arrayproto.jit.ir.ops import REDUCE, ROLL, SCALAR, SCAN, VIEW
from arrayproto.jit.schedule import FusionLimits


def structure_of(graph: Sequence[Node], fits: FusionLimits) -> tuple[Hashable, ...]:
    """Describe the graph of an outline, so that one plan is right for all with that description.

    That takes which extents and layouts are equal, how views and rolls map axes, and which limits
    each row of a reduction is within. The rest keeps the plan good: it is the order of the strides,
    and each extent to within a factor of four.
    """
    positions = {node: position for position, node in enumerate(graph)}
    extents: dict[int, int] = {}
    equals: dict[Hashable, int] = {}
    parts: list[Hashable] = []
    for node in graph:
        parts.append(node.dtype)
        if node.op is SCALAR:
            continue
        shape, strides = node.shape, node.strides
        parts += (
            tuple([extents.setdefault(extent, len(extents)) for extent in shape]),
            equals.setdefault((shape, strides), len(equals)),
            _pattern_of(strides),
        )
        if node.is_data:
            place = (node.args[0], node.param) if node.args else (node, 0)
            parts.append(equals.setdefault(place, len(equals)))
            continue
        if node.op is VIEW:  # views are merged if their offsets are equal
            parts.append(equals.setdefault(node.param, len(equals)))
        args = tuple([positions[arg] for arg in node.args])
        parts += node.op, args, node.warns, node.computed, node.is_held, _details_of(node, fits)
    return *parts, *[extent.bit_length() // 2 for extent in extents]


@lru_cache(maxsize=1024)
def _pattern_of(strides: Strides) -> Hashable:
    return *layout.stride_order(strides), strides.count(0)


def _details_of(node: Node, fits: FusionLimits) -> Hashable:
    if node.op is VIEW:
        axis_map = indexing.map_axes(node, node.args[0])
        return None if axis_map is None else tuple(axis_map)
    if node.op is ROLL:
        return node.param, node.shape[node.param[0]]
    if node.op is REDUCE:
        row = layout.count_along(node.args[0].shape, node.param[1])
        return node.param, row <= fits.short_row, row <= fits.long_row, node.size >= fits.min_rows
    if node.op is SCAN:
        return node.param, node.size >= fits.min_rows * node.shape[node.param[1]]
    param: Hashable = node.param
    return param
