"""Rechunking, and running the user's own functions on each block."""

import pickle
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from arrayproto.common.errors import DeclinedError, name_of
from arrayproto.core.handle import Duck, Handle, view_of
from arrayproto.core.registry import Function
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.layout import Shape
from arrayproto.jit.ir.ops import DTYPES, DType
from arrayproto.ops.arguments import on_device
from arrayproto.ops.dask.blocks import assembled, blocks_of, cluster_of, edges_of, task, unpermuted
from arrayproto.runtime.dask.buffer import Block
from arrayproto.runtime.dask.engines import required
from arrayproto.runtime.dask.grid import Edges, boxes, shape_of
from arrayproto.runtime.dask.jobs import tree_reduce
from arrayproto.runtime.dask.windows import Key


def _chunked_operand(prototype: Handle, value: object) -> Duck:
    """Return an operand as an array with chunks, or raise an error that says why it has none."""
    with suppress(DeclinedError):
        if (array := on_device(prototype, value)).ndim:
            return array
    raise TypeError(
        "only an array of numbers with at least one axis and one element is held in chunks; "
        "use np.asarray(x) for this one"
    )


def operands(first: Handle, others: Iterable[Any]) -> list[Duck]:
    """Return an array, and others broadcast to its shape."""
    array = _chunked_operand(first, first)
    return [array, *(_chunked_operand(first, np.broadcast_to(x, array.shape)) for x in others)]


def _aligned(
    first: Handle, others: Iterable[Any]
) -> tuple[tuple[Edges, ...], list[tuple[Block, ...]]]:
    """Return the edges of an array, and for each cell its block and those of other arrays."""
    arrays = operands(first, others)
    edges = edges_of(arrays[0])
    blocks = [blocks_of(each, edges).values() for each in arrays]
    return edges, list(zip(*blocks, strict=True))


def _call_pickled(pickled: bytes, *args: object) -> object:
    return pickle.loads(pickled)(*args)


def _snapshot(function: Function) -> Function:
    """Return a snapshot of a function and what it refers to, for tasks that run later."""
    try:
        return partial(_call_pickled, required("cloudpickle").dumps(function))
    except (TypeError, pickle.PicklingError) as error:
        raise TypeError(
            f"{name_of(function)} runs later or elsewhere, so it must pickle, but: {error}"
        ) from None


class MappedCall(NamedTuple):
    """One call of the user's function: what it gets, its shape, and the part of it to keep."""

    inputs: Sequence[Block]
    shape: Shape
    kept: Key = ()


def _checked(
    function: Function,
    name: str,
    method: str,
    shape: Shape,
    kept: Key,
    dtype: DType,
    *blocks: object,
) -> object:
    result = np.asarray(function(*blocks))
    if result.shape != shape:
        raise ValueError(
            f"{name} turned a block of shape {shape} into one of {result.shape}; "
            f"{method} keeps the shape, so use map_reduce"
        )
    if not np.can_cast(result.dtype, dtype):
        raise TypeError(
            f"{name} returned {result.dtype}, which {dtype} cannot hold; "
            f"pass dtype='{result.dtype}' to {method}"
        )
    return np.array(result[kept], dtype, order="C")


def map_blocks(
    array: Handle, function: Function, others: Iterable[object], dtype: DTypeLike | None
) -> Any:
    """Apply a function to the corresponding blocks of some arrays, and assemble the results."""
    edges, blocks = _aligned(array, others)
    shapes = (shape_of(box) for _, box in boxes(edges))
    return mapped(
        "map_blocks", array, function, edges, list(map(MappedCall, blocks, shapes)), dtype
    )


def mapped(
    method: str,
    array: Handle,
    function: Function,
    edges: tuple[Edges, ...],
    calls: list[MappedCall],
    dtype: DTypeLike | None,
) -> Any:
    """Return the array that has a call of the user's function for each of its chunks."""
    dtype = view_of(array).dtype if dtype is None else np.dtype(dtype)
    if dtype not in DTYPES:
        raise TypeError(f"chunks hold numbers in native byte order, not {dtype}")
    engine, name = cluster_of(array).engine, name_of(function)
    used = (chunk for call in calls for block in call.inputs for chunk in block.chunks)
    if engine.client is not None or any(chunk.job.is_streamed for chunk in used):
        function = _snapshot(function)
    chunks = {
        cell: task("map", partial(_checked, function, name, method, shape, kept, dtype), *inputs)
        for (cell, _), (inputs, shape, kept) in zip(boxes(edges), calls, strict=True)
    }
    for chunk in chunks.values():
        chunk.job.runs_user_code = True
    result = assembled(array, edges, dtype, chunks)
    if engine.client is None:  # so that an error comes from this line
        engine.wait([chunk for chunk in chunks.values() if not chunk.job.is_streamed])
    return result


def _combined(combine: Function, *values: object) -> object:
    return reduce(combine, values)


def map_reduce(
    array: Handle, function: Function, combine: Function, others: Iterable[object]
) -> Any:
    """Return the results of a function for each block, combined two at a time in their order."""
    if cluster_of(array).engine.client is not None:
        function, combine = _snapshot(function), _snapshot(combine)
    results = [task("map", function, *inputs) for inputs in _aligned(array, others)[1]]
    total = tree_reduce("reduce", partial(_combined, combine), results)
    return cluster_of(array).engine.gather([total])[0]


def rechunked(array: Any, edges: tuple[Edges, ...]) -> Any:
    """Return a copy with the given edges, and the same order in memory."""
    order = layout.stride_order(array.strides)
    source, edges = array.transpose(order), tuple(edges[axis] for axis in order)
    blocks = blocks_of(source, edges).items()
    chunks = {cell: task("rechunk", np.ascontiguousarray, block) for cell, block in blocks}
    return unpermuted(assembled(array, edges, array.dtype, chunks), order)
