"""Masks and integer indexing.

A mask is applied where its blocks are. Integer positions come to the client, which works out the
blocks that each part of the result needs.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common.errors import DeclinedError
from arrayproto.core.handle import Duck, Handle
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.layout import Shape
from arrayproto.jit.ir.ops import DTYPES, DType
from arrayproto.ops.arguments import as_duck, as_handle, decline_if, on_device
from arrayproto.ops.composed.selection import Selection, get, put, update
from arrayproto.ops.dask.blocks import (
    assembled,
    blocks_of,
    cluster_of,
    edges_of,
    native,
    task,
    unpermuted,
)
from arrayproto.ops.fused.masks import compact
from arrayproto.runtime.dask import partition
from arrayproto.runtime.dask.buffer import Block
from arrayproto.runtime.dask.grid import Edges, boxes, uncut
from arrayproto.runtime.dask.jobs import Chunk
from arrayproto.runtime.dask.memories import memory

_Positions = NDArray[np.intp]
_Recipe = Callable[[int, Block], Chunk]  # takes the number of a block of the mask, and that block


def _by_rows(array: Duck) -> tuple[Edges, ...]:
    return edges_of(array, range(1, array.ndim))


def _where_true(mask: Duck, rows: Edges, rest: Shape, dtype: DType, recipe: _Recipe) -> Duck:
    """Return an array with a row for each true element. `recipe` gives the task for a block."""
    masks = list(blocks_of(mask, (rows, *uncut(mask.shape[1:]))).values())
    counting = [task("count", np.count_nonzero, block) for block in masks]
    counts = cluster_of(mask).engine.gather(counting)
    found = [number for number, count in enumerate(counts) if count]
    if not found:
        return as_duck(as_handle(mask)._new_like(np.empty((0, *rest), dtype), None))
    edges = tuple(accumulate((int(counts[number]) for number in found), initial=0))
    chunks = {(at, *[0] * len(rest)): recipe(n, masks[n]) for at, n in enumerate(found)}
    return assembled(mask, (edges, *uncut(rest)), dtype, chunks)


def _positions(start: int, mask: NDArray[Any]) -> _Positions:
    return np.flatnonzero(mask) + start


@native(np.flatnonzero)
def _flatnonzero(prototype: Handle, /, a: Duck) -> Duck:
    a = np.atleast_1d(on_device(prototype, a))
    rows, width = _by_rows(a)[0], a.size // len(a)

    def recipe(number: int, block: Block) -> Chunk:
        return task("nonzero", partial(_positions, rows[number] * width), block)

    return _where_true(a, rows, (), np.dtype(np.intp), recipe)


@native(np.nonzero, np.ndarray.nonzero, np.where)
def _nonzero(prototype: Handle, /, a: Duck, *others: object) -> tuple[Duck, ...]:
    decline_if(others or not on_device(prototype, a).ndim)
    flat, strides = _flatnonzero(prototype, a), np.cumprod((1, *a.shape[:0:-1]))[::-1].tolist()
    return tuple(flat // stride % n for stride, n in zip(strides, a.shape, strict=True))


def _host_positions(selection: Selection) -> tuple[tuple[Edges, ...], list[_Positions], _Positions]:
    """Return the view's edges, each index on the host, and the block that each position is in."""
    if sum(index.nbytes for index in selection.indices) > cluster_of(selection.view).gather_limit:
        raise DeclinedError
    edges, indices = _by_rows(selection.view), list(map(np.asarray, selection.indices))
    owners = np.searchsorted(edges[0], indices[0], "right") - 1
    indices[0] = indices[0] - np.take(edges[0], owners)
    return edges, indices, owners


def _interleave(order: _Positions, *pieces: NDArray[Any]) -> NDArray[Any]:
    joined = np.concatenate(pieces)
    result = np.empty_like(joined, order="C")
    result[order] = joined
    return result


def _gather(selection: Selection) -> Duck:
    view, rest = selection.view, selection.rest
    edges, indices, owners = _host_positions(selection)
    blocks = list(blocks_of(view, edges).values())
    nbytes = len(owners) * math.prod(rest) * view.itemsize
    count = partition.chunk_count(nbytes, cluster_of(view).engine.threads)
    result_edges = partition.even_edges(len(owners), count), *uncut(rest)
    chunks = {}
    for cell, ((start, stop), *_) in boxes(result_edges):
        order = np.argsort(owners[start:stop], kind="stable")
        sources, firsts = np.unique(owners[start:stop][order], return_index=True)
        keys = (tuple(index[start + at] for index in indices) for at in np.split(order, firsts[1:]))
        pairs = zip(keys, sources, strict=True)
        pieces = [task("pick", operator.itemgetter(key), blocks[source]) for key, source in pairs]
        chunks[cell] = task("merge", partial(_interleave, order), *pieces)
    return assembled(view, result_edges, view.dtype, chunks)


def _changed(ufunc: np.ufunc | None, key: Any, block: Any, rows: NDArray[Any]) -> object:
    result = block.copy()
    (operator.setitem if ufunc is None else ufunc.at)(result, key, rows)
    return result


def _scatter(selection: Selection, rows: Duck, ufunc: np.ufunc | None) -> None:
    view = selection.view
    edges, indices, owners = _host_positions(selection)
    order = np.argsort(owners, kind="stable")  # which keeps the last write the last
    targets, firsts = np.unique(owners[order], return_index=True)
    blocks, whole_rows = list(blocks_of(view, edges).values()), edges[1:]
    row_edges = (*firsts.tolist(), len(order)), *uncut(selection.rest)
    values = blocks_of(rows[order], row_edges).values()
    for target, at, given in zip(targets, np.split(order, firsts[1:]), values, strict=True):
        change = partial(_changed, ufunc, tuple(index[at] for index in indices))
        chunk = task("assign", change, blocks[target], given)
        start, stop = edges[0][target : target + 2]
        block_edges = (0, stop - start), *whole_rows
        view[start:stop] = assembled(view, block_edges, view.dtype, {(0,) * view.ndim: chunk})


def _selected(block: NDArray[Any], mask: NDArray[Any]) -> NDArray[Any]:
    if block.shape != mask.shape or block.dtype not in DTYPES:
        return np.ascontiguousarray(block[mask])
    where = memory("cpu")
    selected = where.empty((int(np.count_nonzero(mask)),), block.dtype)
    compact(mask, (block,), (selected,), where.backend)
    return selected


@native(np.ndarray.__getitem__)
def _get(prototype: Handle, array: Duck, key: Any) -> object:
    is_mask = getattr(key, "dtype", None) == np.bool_ and key.ndim
    if not is_mask or key.shape != array.shape[: key.ndim]:
        return get(_gather, prototype, array, key)
    # Each row keeps the order that its axes have in memory. Rows follow one another.
    inner = layout.stride_order(array.strides[key.ndim :])
    array = array.transpose(*range(key.ndim), *(key.ndim + axis for axis in inner))
    edges = _by_rows(on_device(prototype, array))
    blocks = list(blocks_of(array, edges).values())

    def recipe(number: int, mask: Block) -> Chunk:
        return task("select", _selected, blocks[number], mask)

    rest = array.shape[key.ndim :]
    rows = _where_true(on_device(prototype, key), edges[0], rest, array.dtype, recipe)
    return unpermuted(rows, [0, *(1 + axis for axis in inner)])


native(np.ndarray.__setitem__)(partial(put, _scatter))
for _ufunc in (np.add, np.multiply, np.maximum, np.minimum):
    native(_ufunc.at)(partial(update, _scatter, _ufunc))
