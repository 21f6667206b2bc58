"""Functions that treat each line along an axis by itself: sorts and statistics.

NumPy runs them on blocks of lines, which stay in the cache, and so the results are NumPy's.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arrayproto.common.trees import instances_in
from arrayproto.core.handle import Handle
from arrayproto.core.registry import Function, register
from arrayproto.jit.ir import layout
from arrayproto.ops.arguments import decline_if
from arrayproto.ops.host import sorting
from arrayproto.ops.host.pieces import allocated, large_geometry, quiet_or_declining, thread_count
from arrayproto.runtime.base import Scope
from arrayproto.runtime.cpu.buffer import side_by_side

_FEWEST_LINES = 4
_BLOCK_SIZE = 2**17

# This many lines that run across memory use all of each cache line that they load.
_FEWEST_STRIDED_LINES = 64


class _Kind(NamedTuple):
    """How a function treats its lines.

    Attributes
    ----------
    parameters : str
        The names of those after the array that it may be given, in their order. An underscore
        stands for one that it may not.
    axis : int or None
        The default. None stands for the whole array.
    ranks : bool
        Whether it only picks ranks, and drops the axis. NumPy does that far sooner in sorted lines.
    """

    parameters: str
    axis: int | None
    ranks: bool = False


_SORT = _Kind("axis kind order stable", -1)
_KINDS: dict[Function, _Kind] = {
    **dict.fromkeys([np.sort, np.argsort, np.ndarray.argsort], _SORT),
    **dict.fromkeys([np.partition, np.argpartition], _Kind("kth axis kind", -1)),
    **dict.fromkeys([np.percentile, np.quantile], _Kind("q axis _ _ method keepdims", None, True)),
    np.median: _Kind("axis _ _ keepdims", None, True),
}


def _named(kind: _Kind, args: tuple[object, ...], options: dict[str, Any]) -> dict[str, Any]:
    """Return a call's arguments by name, or decline if it has any that a block could not take."""
    names = kind.parameters.split()
    named = dict(zip(names, args, strict=False))
    decline_if(len(named) < len(args) or named.keys() & options.keys())
    named |= options
    decline_if(named.keys() - names or "_" in named or instances_in(named, Handle))
    return named


def _on_sorted(function: Function, block: NDArray[Any], **named: Any) -> Any:
    return function(np.sort(block, named["axis"]), **named)


def _by_lines(
    function: Function, kind: _Kind, prototype: Handle, /, *args: Any, **options: Any
) -> object:
    decline_if(not args)
    data, named = large_geometry(array := args[0]), _named(kind, args[1:], options)
    axis = named.pop("axis", kind.axis)
    decline_if(axis is not None and (type(axis) is not int or not -data.ndim <= axis < data.ndim))
    decline_if(kind.ranks and data.dtype.kind not in "iuf")
    if axis is None or data.ndim == 1:
        return sorting.of_whole(function, kind.ranks, array, axis, named)
    axis %= data.ndim
    across = max((at for at in range(data.ndim) if at != axis), key=data.shape.__getitem__)
    threads, extent = thread_count(prototype), data.shape[across]
    decline_if(extent < _FEWEST_LINES or (threads == 1 and not kind.ranks))
    compute = partial(_on_sorted, function) if kind.ranks else function
    compute = partial(compute, axis=axis, **named)
    step = max(_BLOCK_SIZE * extent // data.size, 1)
    if abs(data.strides[across]) < abs(data.strides[axis]):
        step = max(step, _FEWEST_STRIDED_LINES)
    step = max(min(step, extent // 2), 2)
    drops_axis = kind.ranks and not named.get("keepdims")
    from_end = data.ndim - 1 - across - (drops_axis and across < axis)
    return _in_blocks(compute, array, across, from_end, step, threads)


def _in_blocks(
    compute: Callable[..., Any], array: Handle, across: int, from_end: int, step: int, threads: int
) -> object:
    """Compute blocks of `step` along an axis. In the result, `from_end` axes come after it."""
    data = array._read()

    def of_block(start: int) -> Any:
        return compute(data[(slice(None),) * across + (slice(start, start + step),)])

    def fill(start: int, block: Any = None) -> None:
        place = (..., slice(start, start + step), *[slice(None)] * from_end)
        target[place] = of_block(start) if block is None else block

    with quiet_or_declining():
        first = of_block(0)
        shape = list(first.shape)
        shape[-1 - from_end] = data.shape[across]
        result, target = allocated(
            array, tuple(shape), layout.stride_order(first.strides), first.dtype
        )
        fill(0, first)
        side_by_side(fill, range(step, data.shape[across], step), threads=threads)
    return result


for _function, _kind in _KINDS.items():
    register(Scope.PIECES, _function)(partial(_by_lines, _function, _kind))
