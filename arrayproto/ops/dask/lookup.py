"""Functions that look each element up in a table which every task has whole."""

from functools import partial

import numpy as np

from arrayproto.common.errors import DeclinedError
from arrayproto.common.trees import instances_in
from arrayproto.core.handle import Duck, Handle
from arrayproto.core.registry import Function
from arrayproto.ops.arguments import decline_if, on_device
from arrayproto.ops.composed.dry_runs import dry_run
from arrayproto.ops.dask.blocks import assembled, blocks_of, edges_of, native, task
from arrayproto.runtime.dask.buffer import Block


def _call(
    function: Function, rest: tuple[object, ...], options: dict[str, object], *blocks: object
) -> object:
    return function(*blocks, *rest, **options)


def _as_one_block(array: Duck) -> Block:
    (block,) = blocks_of(array, edges_of(array, range(array.ndim))).values()
    return block


def _register_lookup(function: Function, operands: int, position: int = 0) -> None:
    """Register a function of some `operands`, which is elementwise in the one at `position`."""

    @native(function)
    def look_up(prototype: Handle, /, *args: object, **options: object) -> Duck:
        arrays, rest = [on_device(prototype, x) for x in args[:operands]], args[operands:]
        has_other_arrays = instances_in((rest, options), Handle)
        decline_if(len(arrays) < operands or has_other_arrays or not all(x.ndim for x in arrays))
        dtype = dry_run(function, (*arrays, *rest), options).dtype
        queries = arrays.pop(position)
        if function is np.digitize:
            function([], np.asarray(arrays[0]))  # which raises unless the bins are in order
        elif len({table.shape for table in arrays}) > 1:
            raise DeclinedError
        tables, edges = list(map(_as_one_block, arrays)), edges_of(queries)
        call = partial(_call, function, rest, options)
        chunks = {
            cell: task(function.__name__, call, *tables[:position], block, *tables[position:])
            for cell, block in blocks_of(queries, edges).items()
        }
        return assembled(prototype, edges, dtype, chunks)


_register_lookup(np.searchsorted, 2, position=1)
_register_lookup(np.ndarray.searchsorted, 2, position=1)
_register_lookup(np.digitize, 2)
_register_lookup(np.isin, 2)
_register_lookup(np.interp, 3)
