"""Masks and integer indexing.

A mask is applied where its blocks are. Integer positions come to the client, which works out the
blocks that each part of the result needs.
"""

import math
import operator
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from arrayproto.common.errors import DeclinedError
from arrayproto.core.handle import backend_of
from arrayproto.core.registry import Function
from arrayproto.ops.arguments import on_device
from arrayproto.ops.composed.selection import Selection, get, put, update
from arrayproto.ops.dask.blocks import (
    as_block,
    assembled,
    blocks_of,
    gather,
    native,
    task,
    with_whole_axes,
)
from arrayproto.runtime.dask import partition
from arrayproto.runtime.dask.grid import Edges, boxes, even_edges


def _by_rows(array: Any) -> tuple[Edges, ...]:
    return with_whole_axes(array, range(1, array.ndim))


def _where_true(mask: Any, rows: Edges, rest: tuple[int, ...], dtype: Any, recipe: Function) -> Any:
    """Return an array with a row for each true element. `recipe` gives the task for a block."""
    masks = list(blocks_of(mask, (rows, *((0, n) for n in mask.shape[1:]))).values())
    counts = gather(mask, [task("count", np.count_nonzero, block) for block in masks])
    found = [number for number, count in enumerate(counts) if count]
    if not found:
        return mask._new_like(np.empty((0, *rest), dtype), None)
    edges = tuple(accumulate((int(counts[number]) for number in found), initial=0))
    chunks = {(at, *[0] * len(rest)): recipe(n, masks[n]) for at, n in enumerate(found)}
    return assembled(mask, (edges, *((0, n) for n in rest)), dtype, chunks)


def _positions(start: int, mask: Any) -> Any:
    return np.flatnonzero(mask) + start


@native(np.flatnonzero)
def _flatnonzero(prototype: Any, /, a: Any) -> Any:
    a = np.atleast_1d(on_device(prototype, a))
    rows, width = _by_rows(a)[0], a.size // len(a)

    def recipe(number: int, block: Any) -> Any:
        return task("nonzero", partial(_positions, rows[number] * width), block)

    return _where_true(a, rows, (), np.dtype(np.intp), recipe)


@native(np.nonzero, np.ndarray.nonzero, np.where)
def _nonzero(prototype: Any, /, a: Any, *others: Any) -> Any:
    if others or not on_device(prototype, a).ndim:
        raise DeclinedError
    flat, strides = _flatnonzero(prototype, a), np.cumprod((1, *a.shape[:0:-1]))[::-1].tolist()
    return tuple(flat // stride % n for stride, n in zip(strides, a.shape, strict=True))


@native(np.argwhere)
def _argwhere(prototype: Any, /, a: Any) -> Any:
    return np.stack(_nonzero(prototype, a)).T


def _host_positions(selection: Selection) -> tuple[tuple[Edges, ...], list[Any], Any]:
    """Return the view's edges, each index on the host, and the block that each position is in."""
    if sum(index.nbytes for index in selection.indices) > backend_of(selection.view).gather_limit:
        raise DeclinedError
    edges, indices = _by_rows(selection.view), list(map(np.asarray, selection.indices))
    owners = np.searchsorted(edges[0], indices[0], "right") - 1
    indices[0] = indices[0] - np.take(edges[0], owners)
    return edges, indices, owners


def _pick(key: Any, block: Any) -> Any:
    return block[key]


def _interleave(order: Any, *pieces: Any) -> Any:
    joined = np.concatenate(pieces)
    result = np.empty_like(joined, order="C")
    result[order] = joined
    return result


def _gather(selection: Selection) -> Any:
    view, rest = selection.view, selection.rest
    edges, indices, owners = _host_positions(selection)
    blocks = list(blocks_of(view, edges).values())
    nbytes = len(owners) * math.prod(rest) * view.itemsize
    count = partition.chunk_count(nbytes, backend_of(view).engine.threads)
    result_edges = even_edges(len(owners), count), *((0, n) for n in rest)
    chunks = {}
    for cell, ((start, stop), *_) in boxes(result_edges):
        order = np.argsort(owners[start:stop], kind="stable")
        sources, firsts = np.unique(owners[start:stop][order], return_index=True)
        pieces = [
            task(
                "pick",
                partial(_pick, tuple(index[start + at] for index in indices)),
                blocks[source],
            )
            for source, at in zip(sources, np.split(order, firsts[1:]), strict=True)
        ]
        chunks[cell] = task("merge", partial(_interleave, order), *map(as_block, pieces))
    return assembled(view, result_edges, view.dtype, chunks)


def _changed(ufunc: np.ufunc | None, key: Any, block: Any, rows: Any) -> Any:
    result = block.copy()
    (operator.setitem if ufunc is None else ufunc.at)(result, key, rows)
    return result


def _scatter(selection: Selection, rows: Any, ufunc: np.ufunc | None) -> None:
    view = selection.view
    edges, indices, owners = _host_positions(selection)
    order = np.argsort(owners, kind="stable")  # which keeps the last write the last
    targets, firsts = np.unique(owners[order], return_index=True)
    blocks, whole_rows = list(blocks_of(view, edges).values()), edges[1:]
    row_edges = (*firsts.tolist(), len(order)), *((0, n) for n in selection.rest)
    values = blocks_of(rows[order], row_edges).values()
    for target, at, given in zip(targets, np.split(order, firsts[1:]), values, strict=True):
        change = partial(_changed, ufunc, tuple(index[at] for index in indices))
        chunk = task("assign", change, blocks[target], given)
        start, stop = edges[0][target : target + 2]
        view[start:stop] = assembled(
            view, ((0, stop - start), *whole_rows), view.dtype, {(0,) * view.ndim: chunk}
        )


@native(np.ndarray.__getitem__)
def _get(prototype: Any, array: Any, key: Any) -> Any:
    is_mask = (
        getattr(key, "dtype", None) == np.bool_
        and key.ndim
        and key.shape == array.shape[: key.ndim]
    )
    if not is_mask:
        return get(_gather, prototype, array, key)
    edges = _by_rows(on_device(prototype, array))
    blocks = list(blocks_of(array, edges).values())

    def recipe(number: int, mask: Any) -> Any:
        return task("select", operator.getitem, blocks[number], mask)

    return _where_true(
        on_device(prototype, key), edges[0], array.shape[key.ndim :], array.dtype, recipe
    )


native(np.ndarray.__setitem__)(partial(put, _scatter))
for _ufunc in (np.add, np.multiply, np.maximum, np.minimum):
    native(_ufunc.at)(partial(update, _scatter, _ufunc))
