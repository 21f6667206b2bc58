"""Take an array apart into blocks, call NumPy on them in tasks, and put an array together."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from arrayproto.common.errors import DeclinedError
from arrayproto.common.locking import LOCK
from arrayproto.core.handle import Duck, Handle, backend_of, buffer_of, storage_of, view_of
from arrayproto.core.registry import Function
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import DType
from arrayproto.ops.arguments import as_duck, as_handle, as_owner
from arrayproto.ops.register import in_scope
from arrayproto.runtime import views
from arrayproto.runtime.base import Scope
from arrayproto.runtime.dask import partition
from arrayproto.runtime.dask.buffer import Block, ChunkedBuffer, chunked
from arrayproto.runtime.dask.grid import Box, Cell, Edges, Grid, boxes
from arrayproto.runtime.dask.jobs import Chunk, computed
from arrayproto.runtime.dask.memories import ChunkArray, on_host

if TYPE_CHECKING:
    from arrayproto.runtime.dask.backend import ClusterBackend

native = partial(in_scope, Scope.DASK)


# `backend_of`, for an array that is known to be distributed.
cluster_of = cast("Callable[[Handle | Duck], ClusterBackend]", backend_of)


def _materialised(array: Handle | Duck) -> tuple[NDArray[Any], ChunkedBuffer]:
    return as_handle(array)._materialised(), chunked(buffer_of(array))


def has_chunks(array: Handle) -> bool:
    """Tell whether a distributed array has chunks. One with no axes or no elements has none."""
    return storage_of(array) is not None and view_of(array).ndim > 0 and view_of(array).size > 0


def edges_of(array: Handle | Duck, whole_axes: Sequence[int] | None = None) -> tuple[Edges, ...]:
    """Return the edges of an array's chunks along each of its axes.

    With `whole_axes`, leave those uncut, and cut another axis to keep about as many blocks.
    """
    data, buffer = _materialised(array)
    edges = list(buffer.route_of(data).edges(data.shape) if data.ndim else ())
    if whole_axes is None:
        return tuple(edges)
    merged, shape = math.prod(len(edges[axis]) - 1 for axis in whole_axes), data.shape
    for axis in whole_axes:
        edges[axis] = 0, shape[axis]
    others = [axis for axis in range(data.ndim) if axis not in whole_axes]
    if others and merged > 1:
        longest = max(others, key=shape.__getitem__)
        edges[longest] = partition.even_edges(shape[longest], merged * (len(edges[longest]) - 1))
    if data.nbytes / math.prod(len(along) - 1 for along in edges) > backend_of(array).gather_limit:
        raise DeclinedError  # the fallback then raises the error that explains the limit
    return tuple(edges)


def blocks_of(array: Handle | Duck, edges: tuple[Edges, ...]) -> dict[Cell, Block]:
    """Return an array's present values, cut at any edges."""
    cells = dict(boxes(edges))
    return dict(zip(cells, blocks_in(array, cells.values()), strict=True))


def blocks_in(array: Handle | Duck, regions: Iterable[Box]) -> list[Block]:
    """Return an array's present values in some regions, which may overlap."""
    with LOCK:
        data, buffer = _materialised(array)
        route = buffer.route_of(data)
        return [buffer.block(route, box or ((0, 1),), data.dtype) for box in regions]


def _open_and_call(
    function: Function, openers: list[tuple[Function, int]], *arrays: ChunkArray
) -> Any:
    given = iter(arrays)
    with np.errstate(all="ignore"):
        return function(*(opener(*islice(given, count)) for opener, count in openers))


def derived(function: Function, *inputs: Block | Chunk) -> Block:
    """Return the block that a function makes of others, within whichever task opens it."""
    blocks = [each if isinstance(each, Block) else Block(on_host, [each]) for each in inputs]
    call = partial(_open_and_call, function, [(block.open, len(block.chunks)) for block in blocks])
    return Block(call, [chunk for block in blocks for chunk in block.chunks])


def task(name: str, function: Function, *inputs: Block | Chunk) -> Chunk:
    """Return the chunk that a function of ndarrays will compute from blocks, or other tasks."""
    block = derived(function, *inputs)
    return computed(name, block.open, *block.chunks)


def assembled(
    prototype: Handle | Duck, edges: tuple[Edges, ...], dtype: DType, chunks: Mapping[Cell, Chunk]
) -> Duck:
    """Return the array in C order whose chunks are the results of some tasks."""
    backend = cluster_of(prototype)
    grid = Grid(tuple(tuple(map(int, along)) for along in edges), dtype)
    data = views.phantom(grid.shape, layout.dense_strides(grid.shape), dtype)
    buffer = backend.allocate(data.nbytes)
    buffer.grid, buffer.chunks = grid, dict(chunks)
    with LOCK:
        backend.schedule(list(chunks.values()), data.nbytes)
        backend.flush()
    return as_duck(as_handle(prototype)._placed(data, buffer, 0))


def unpermuted(array: Duck, order: Sequence[int]) -> Duck:
    """Undo ``transpose(order)`` on a temporary array. The result passes for its memory's owner."""
    return as_owner(array.transpose(np.argsort(order)))
