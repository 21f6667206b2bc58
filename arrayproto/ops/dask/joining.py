"""Joining arrays: each chunk of the result is one task, which copies the blocks that lie in it."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.core.handle import Handle
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.layout import Shape
from arrayproto.ops.composed import joining
from arrayproto.ops.dask.blocks import assembled, blocks_of, native, task, unpermuted
from arrayproto.runtime.dask.backend import ClusterBackend
from arrayproto.runtime.dask.buffer import Block
from arrayproto.runtime.dask.grid import Cell, boxes, shape_of

native(np.concatenate)(joining.concatenate)


def _chunk(shape: Shape, axis: int, *blocks: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate(blocks, axis, out=np.empty(shape, blocks[0].dtype))


@joining.joined.register
def _joined(
    backend: ClusterBackend,
    prototype: Handle,
    parts: list[Any],
    axis: int,
    shape: Shape,
    model: NDArray[Any],
) -> Any:
    strides, order = layout.dense_like(shape, model.strides), layout.stride_order(model.strides)
    cuts = backend.edges_for(shape, strides, model.itemsize)
    edges, axis = tuple(cuts[at] for at in order), order.index(axis)
    along, start = edges[axis], 0
    blocks: dict[Cell, list[Block]] = defaultdict(list)
    for given in parts:
        part = given.astype(model.dtype, copy=False).transpose(order)
        stop = start + part.shape[axis]
        first, end = bisect_right(along, start), bisect_left(along, stop)
        own = 0, *(edge - start for edge in along[first:end]), stop - start
        for cell, block in blocks_of(part, (*edges[:axis], own, *edges[axis + 1 :])).items():
            blocks[*cell[:axis], first - 1 + cell[axis], *cell[axis + 1 :]].append(block)
        start = stop
    chunks = {
        cell: task("join", partial(_chunk, shape_of(box), axis), *blocks[cell])
        for cell, box in boxes(edges)
    }
    return unpermuted(assembled(prototype, edges, model.dtype, chunks), order)
