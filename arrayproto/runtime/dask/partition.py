"""Where to cut data that has no chunks yet."""

import math
from itertools import accumulate
from numbers import Integral
from typing import Any

import numpy as np

from arrayproto.common import limits
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.layout import Shape, Strides
from arrayproto.runtime.dask.grid import Edges

STRATEGIES = "auto", "rows", "columns", "blocks"

# A length, or for each axis a length, a tuple of lengths, or -1 or None for the whole axis.
_Length = int | np.integer[Any]
ChunkSpec = _Length | tuple[_Length | tuple[_Length, ...] | None, ...]


def even_edges(extent: int, count: int) -> Edges:
    """Return the edges of at most `count` parts of nearly equal length."""
    count = max(min(count, extent), 1)
    return tuple(extent * part // count for part in range(count + 1))


def chunk_count(nbytes: int, threads: int) -> int:
    """Return enough chunks to occupy every thread, each large enough to repay a task's overhead."""
    rounds = math.ceil(nbytes / (threads * limits.LARGEST_CHUNK_BYTES))
    return max(min(rounds * threads, nbytes // limits.SMALLEST_CHUNK_BYTES), 1)


def by_strategy(strategy: str, shape: Shape, strides: Strides, count: int) -> tuple[Edges, ...]:
    """Return the edges of about `count` chunks."""
    axes = {
        "auto": layout.stride_order(strides),  # so that each chunk is one run of memory
        "rows": list(range(len(shape)))[:1],
        "columns": list(range(len(shape)))[-1:],
        "blocks": list(range(len(shape)))[:2],
    }[strategy]
    counts = [1] * len(shape)
    for axis in axes:
        is_shared = strategy == "blocks" and axis < axes[-1]
        counts[axis] = min(math.ceil(math.sqrt(count)) if is_shared else count, shape[axis])
        count = math.ceil(count / counts[axis])
    return tuple(map(even_edges, shape, counts))


def check(chunks: object) -> None:
    """Raise an error unless something describes chunks, for an array of some shape."""

    def is_length(value: object) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0

    def is_axis(entry: object) -> bool:
        is_listed = type(entry) is tuple and len(entry) > 0 and all(map(is_length, entry))
        is_whole = entry is None or (type(entry) is int and entry == -1)
        return is_listed or is_whole or is_length(entry)

    if not (all(map(is_axis, chunks)) if type(chunks) is tuple else is_axis(chunks)):
        raise ValueError(
            "chunks must be a positive length, or a tuple that has for each axis a length, "
            f"a tuple of lengths or -1, not {chunks!r}"
        )


def as_given(chunks: ChunkSpec, shape: Shape) -> tuple[Edges, ...]:
    """Return the edges for a length, or for each axis a length, a tuple of them, or -1 for all."""
    entries = chunks if isinstance(chunks, tuple) else (chunks,) * len(shape)
    if len(entries) != len(shape):
        raise ValueError(f"chunks={chunks} needs an entry for each axis of the shape {shape}")
    edges = []
    for entry, extent in zip(entries, shape, strict=True):
        if not isinstance(entry, tuple):
            length = extent + 1 if entry is None or entry == -1 else entry
            edges.append((*range(0, extent, length), extent))
        elif sum(entry) == extent:
            edges.append(tuple(map(int, accumulate(entry, initial=0))))
        else:
            raise ValueError(f"the chunks {entry} do not add up to an axis of length {extent}")
    return tuple(edges)
