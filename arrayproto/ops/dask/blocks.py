"""Take an array apart into blocks, call NumPy on them in tasks, and put an array together."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from arrayproto.common.errors import DeclinedError
from arrayproto.common.locking import LOCK
from arrayproto.core.handle import backend_of, buffer_of
from arrayproto.core.registry import Function
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import DType
from arrayproto.ops.composed.joining import concatenate
from arrayproto.ops.register import in_scope
from arrayproto.runtime import views
from arrayproto.runtime.base import Scope
from arrayproto.runtime.dask.buffer import Block
from arrayproto.runtime.dask.grid import Cell, Edges, Grid, boxes, even_edges
from arrayproto.runtime.dask.jobs import Chunk, computed
from arrayproto.runtime.dask.memories import on_host

native = partial(in_scope, Scope.DASK)
native(np.concatenate)(concatenate)


def edges_of(array: Any) -> tuple[Edges, ...]:
    """Return the edges of an array's chunks along each of its axes."""
    data = array._materialised()
    return tuple(buffer_of(array).route_of(data).edges(data.shape)) if data.ndim else ()


def with_whole_axes(array: Any, axes: Sequence[int]) -> tuple[Edges, ...]:
    """Return edges that leave some axes uncut, and give about as many blocks as it has chunks."""
    edges = list(edges_of(array))
    merged = math.prod(len(edges[axis]) - 1 for axis in axes)
    for axis in axes:
        edges[axis] = 0, array.shape[axis]
    others = [axis for axis in range(array.ndim) if axis not in axes]
    if others and merged > 1:
        longest = max(others, key=array.shape.__getitem__)
        edges[longest] = even_edges(array.shape[longest], merged * (len(edges[longest]) - 1))
    if array.nbytes / math.prod(len(along) - 1 for along in edges) > backend_of(array).gather_limit:
        raise DeclinedError  # for the fallback to refuse
    return tuple(edges)


def blocks_of(array: Any, edges: tuple[Edges, ...]) -> dict[Cell, Block]:
    """Return an array's present values, cut at any edges."""
    with LOCK:
        data, buffer = array._materialised(), buffer_of(array)
        route = buffer.route_of(data)
        return {
            cell: buffer.block(route, box or ((0, 1),), data.dtype) for cell, box in boxes(edges)
        }


def whole(array: Any) -> Block:
    """Return all of an array as one block."""
    (block,) = blocks_of(array, with_whole_axes(array, range(array.ndim))).values()
    return block


def as_block(chunk: Chunk) -> Block:
    """Return the result of a task, as an input for another."""
    return Block(on_host, [chunk])


def _open_and_call(function: Function, openers: list[tuple[Function, int]], *arrays: Any) -> Any:
    given = iter(arrays)
    with np.errstate(all="ignore"):
        return function(*(opener(*islice(given, count)) for opener, count in openers))


def task(name: str, function: Function, *blocks: Block) -> Chunk:
    """Return what a function of ndarrays will make of some blocks."""
    call = partial(_open_and_call, function, [(block.open, len(block.chunks)) for block in blocks])
    return computed(name, call, *(chunk for block in blocks for chunk in block.chunks))


def gather(prototype: Any, chunks: Sequence[Chunk]) -> list[Any]:
    """Return the results of some tasks."""
    return list(backend_of(prototype).engine.gather(chunks))


def assembled(
    prototype: Any, edges: tuple[Edges, ...], dtype: DType, chunks: Mapping[Cell, Chunk]
) -> Any:
    """Return the array in C order whose chunks are the results of some tasks."""
    backend, grid = (
        backend_of(prototype),
        Grid(tuple(tuple(map(int, along)) for along in edges), dtype),
    )
    data = views.phantom(grid.shape, layout.dense_strides(grid.shape), dtype)
    buffer = backend.allocate(data.nbytes)
    buffer.grid, buffer.chunks = grid, dict(chunks)
    with LOCK:
        backend.admit(list(chunks.values()), data.nbytes)
        backend.flush()
    return prototype._placed(data, buffer, 0)


def in_order_of(model: Any, array: Any) -> Any:
    """Return an array in C order, or a copy with the memory order of NumPy's `model`."""
    if model.flags.c_contiguous:
        return array
    order = layout.stride_order(model.strides)
    result = array.transpose(order).copy().transpose(np.argsort(order))
    result._clear_base()
    return result


def lengths_of(edges: tuple[Edges, ...]) -> tuple[tuple[int, ...], ...]:
    """Return the lengths of chunks, as Dask describes them."""
    return tuple(tuple(np.diff(along).tolist()) for along in edges)
