"""``repeat`` and ``tile``, as broadcasts. Along an axis of one element they fuse completely."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from arrayproto.core.handle import Handle, backend_of, view_of
from arrayproto.core.recording import Recording, is_pending, is_worth_recording, records
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import DTYPES
from arrayproto.ops.arguments import as_duck, as_owner, decline_if
from arrayproto.ops.register import rule

_SHORTEST_RUN = 8
_LARGEST, _MOST_AXES = 2**48, 32


@records
def _record_broadcast(array: Handle, shape: layout.Shape) -> Any:
    recording = Recording(array, math.prod(shape))
    value = recording.node(array)
    return recording.array(recording.copy(value, shape, layout.dense_strides(shape), value.dtype))


def _repeated(array: Handle, counts: Sequence[Any], is_tiled: bool) -> object:
    """Repeat an array along each of its axes: whole if it `is_tiled`, or else each element."""
    data = view_of(array)
    decline_if(not all(isinstance(n, int | np.integer) and n > 0 for n in counts))
    pairs = [(extent, int(count)) for extent, count in zip(data.shape, counts, strict=True)]
    shape = tuple(extent * count for extent, count in pairs)
    decline_if(data.dtype not in DTYPES or not is_worth_recording(array, shape, [array]))
    decline_if(math.prod(shape) > _LARGEST or 2 * len(shape) > _MOST_AXES)
    key: list[slice | None] = []
    split: list[int] = []
    for extent, count in pairs:
        parts = [(None, count), (slice(None), extent)][:: 1 if is_tiled else -1]
        if 1 in (extent, count):
            parts = [(slice(None), extent * count)]
        key += (item for item, _ in parts)
        split += (length for _, length in parts)
    # NumPy doubles the elements of a stored array sooner than a kernel with so short a loop.
    is_stored = not (is_pending(array) or backend_of(array).is_remote)
    decline_if(is_stored and key[-1] is None and split[-1] < _SHORTEST_RUN)
    result = _record_broadcast(as_duck(array)[tuple(key)], tuple(split))  # type: ignore[arg-type]
    decline_if(result is NotImplemented)
    return result if len(split) == len(shape) else as_owner(result.reshape(shape))


@rule(np.repeat, np.ndarray.repeat, grows=True)
def _repeat(prototype: Any, /, a: Any, repeats: object, axis: object = None) -> object:
    decline_if(a is not prototype or not prototype.size or type(repeats) is bool)
    if axis is None:
        return _repeated(prototype.reshape(-1), [repeats], is_tiled=False)
    ndim = prototype.ndim
    decline_if(type(axis) is not int or not -ndim <= axis < ndim)
    counts = [repeats if axis in (at, at - ndim) else 1 for at in range(ndim)]
    return _repeated(prototype, counts, is_tiled=False)


@rule(np.tile, grows=True)
def _tile(prototype: Any, /, A: Any, reps: Any) -> object:
    counts = tuple(reps) if type(reps) in (tuple, list) else (reps,)
    # With nothing to repeat, NumPy makes a copy in the array's own order.
    decline_if(
        A is not prototype
        or not prototype.size
        or not any(type(n) is int and n > 1 for n in counts)
    )
    padding = len(counts) - prototype.ndim
    array = prototype[(None,) * padding] if padding > 0 else prototype
    return _repeated(array, (1,) * -padding + counts, is_tiled=True)
