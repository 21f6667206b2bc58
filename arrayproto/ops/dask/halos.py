"""Running the user's filter on each block together with a halo of its neighbours' elements."""

from collections.abc import Iterable
from functools import partial
from itertools import accumulate, product
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from arrayproto.core.handle import Handle
from arrayproto.core.registry import Function
from arrayproto.ops.dask.blocks import blocks_in, derived, edges_of
from arrayproto.ops.dask.mapping import MappedCall, mapped, operands
from arrayproto.runtime.dask.grid import Edges, boxes, shape_of, slices_of

_BOUNDARIES = "none", "periodic"


def _for_each_axis(name: str, value: Any, ndim: int) -> list[Any]:
    values = list(value) if isinstance(value, tuple | list | np.ndarray) else [value] * ndim
    if len(values) != ndim:
        raise ValueError(f"{name} needs one value, or one for each of {ndim} axes, not {value!r}")
    return values


def _spans(start: int, stop: int, extent: int) -> list[tuple[int, int]]:
    """Return the ranges of an axis that make up one which may wrap around, even several times."""
    turns = range(start // extent * extent, stop, extent)
    return [(max(start - turn, 0), min(stop - turn, extent)) for turn in turns]


def _tiled(edges: tuple[Edges, ...], *tiles: NDArray[Any]) -> NDArray[Any]:
    if len(tiles) == 1:
        return tiles[0]
    block = np.empty([along[-1] for along in edges], tiles[0].dtype)
    for (_, box), tile in zip(boxes(edges), tiles, strict=True):
        block[slices_of(box)] = tile
    block.flags.writeable = False
    return block


def map_overlap(
    array: Handle,
    function: Function,
    others: Iterable[object],
    depth: object,
    boundary: object,
    dtype: DTypeLike | None,
) -> Any:
    """Apply a function to the blocks of some arrays and their halos, and assemble the results."""
    arrays = operands(array, others)
    shape, edges = arrays[0].shape, edges_of(arrays[0])
    depths = _for_each_axis("depth", depth, len(shape))
    boundaries = _for_each_axis("boundary", boundary, len(shape))
    if not all(isinstance(each, Integral) and not isinstance(each, bool) for each in depths):
        raise TypeError(f"depth must be an integer, or one for each axis, not {depth!r}")
    if min(depths) < 0:
        raise ValueError(f"depth must not be negative, but is {depth!r}")
    if not all(isinstance(each, str) and each in _BOUNDARIES for each in boundaries):
        raise ValueError(f"boundary must be one of {_BOUNDARIES}, not {boundary!r}")

    def widened(axis: int, start: int, stop: int) -> tuple[int, int]:
        start, stop = start - int(depths[axis]), stop + int(depths[axis])
        is_periodic = boundaries[axis] == "periodic"
        return (start, stop) if is_periodic else (max(start, 0), min(stop, shape[axis]))

    calls = []
    for _, box in boxes(edges):
        wide = tuple(widened(axis, *span) for axis, span in enumerate(box))
        spans = [_spans(*span, extent) for span, extent in zip(wide, shape, strict=True)]
        seams = tuple(tuple(accumulate(shape_of(tuple(along)), initial=0)) for along in spans)
        inputs = [derived(partial(_tiled, seams), *blocks_in(x, product(*spans))) for x in arrays]
        calls.append(MappedCall(inputs, shape_of(wide), slices_of(box, wide)))
    return mapped("map_overlap", array, function, edges, calls, dtype)
