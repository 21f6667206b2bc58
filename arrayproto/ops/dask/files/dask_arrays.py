"""Convert from and to ``dask.array``, without computing anything."""

import operator
import sys
import uuid
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from arrayproto.core.handle import Handle, refuse_masked, view_of
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.layout import Shape
from arrayproto.jit.ir.ops import DType
from arrayproto.ops.dask.blocks import assembled, blocks_of, cluster_of, edges_of, has_chunks, task
from arrayproto.runtime.dask import partition
from arrayproto.runtime.dask.engines import TaskGraph, required
from arrayproto.runtime.dask.grid import boxes, lengths_of, shape_of
from arrayproto.runtime.dask.jobs import computed

if TYPE_CHECKING:
    import dask.array


def _dask_block(shape: Shape, dtype: DType, block: ArrayLike) -> NDArray[Any]:
    refuse_masked(block)
    if np.shape(block) != shape:
        raise ValueError(
            f"a dask array that declares a chunk of {shape} made one of {np.shape(block)}"
        )
    return np.ascontiguousarray(block, dtype)


def from_dask(prototype: Handle, data: "dask.array.Array") -> Any:
    """Return an array whose chunks are computed by a dask array's tasks when they are needed."""
    futures = sys.modules["distributed"].futures_of(data) if "distributed" in sys.modules else []
    config = cluster_of(prototype).config
    if config.chunks is not None or config.strategy != "auto" or any(0 in n for n in data.chunks):
        strides = layout.dense_strides(data.shape)
        wanted = cluster_of(prototype).edges_for(data.shape, strides, data.itemsize)
        data = data.rechunk(lengths_of(wanted))
    (data,) = required("dask").optimize(data)
    edges, graph = partition.as_given(data.chunks, data.shape), dict(data.__dask_graph__())
    # Optimising leaves only the keys of persisted chunks, which would not keep them alive.
    graph |= {future.key: future for future in futures}
    chunks = {}
    for cell, box in boxes(edges):
        check = partial(_dask_block, shape_of(box), data.dtype)
        chunks[cell] = computed("read", check, is_source=True)
        chunks[cell].job.foreign = graph, (data.name, *cell)
        chunks[cell].job.runs_user_code = True
    return assembled(prototype, edges, data.dtype, chunks)


def to_dask(array: Handle) -> "dask.array.Array":
    """Return a dask array with the present values."""
    module, spec = required("dask.array"), required("dask.task_spec")
    if not has_chunks(array):
        return module.from_array(np.array(array))
    edges, name = edges_of(array), f"arrayproto-{uuid.uuid4().hex}"
    chunks = {cell: task("block", np.array, b) for cell, b in blocks_of(array, edges).items()}
    graph = TaskGraph([chunk.job for chunk in chunks.values()])
    for cell, chunk in chunks.items():
        key = name, *cell
        graph.tasks[key] = spec.Task(key, operator.getitem, graph.references[chunk.job], 0)
    return module.Array(graph.tasks, name, lengths_of(edges), view_of(array).dtype)
