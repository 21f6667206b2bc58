"""Sets, and functions that look each element up in a table which every task has whole."""

from functools import partial
from typing import Any

import numpy as np

from arrayproto.common.errors import DeclinedError
from arrayproto.common.trees import instances_in
from arrayproto.core.handle import Handle
from arrayproto.core.registry import Function
from arrayproto.ops.arguments import on_device
from arrayproto.ops.composed.dry_runs import dry_run
from arrayproto.ops.dask.blocks import assembled, blocks_of, edges_of, gather, native, task, whole
from arrayproto.runtime.dask.jobs import folded


def _call(function: Function, rest: Any, options: dict[str, Any], *blocks: Any) -> Any:
    return function(*blocks, *rest, **options)


def _register_lookup(function: Function, operands: int, position: int = 0) -> None:
    """Register a function of some `operands`, which is elementwise in the one at `position`."""

    @native(function)
    def look_up(prototype: Any, /, *args: Any, **options: Any) -> Any:
        arrays, rest = [on_device(prototype, x) for x in args[:operands]], args[operands:]
        if (
            len(arrays) < operands
            or instances_in((rest, options), Handle)
            or not all(x.ndim for x in arrays)
        ):
            raise DeclinedError
        dtype = dry_run(function, (*arrays, *rest), options).dtype
        queries = arrays.pop(position)
        if function is np.digitize:
            function([], np.asarray(arrays[0]))  # which raises unless the bins are in order
        elif len({table.shape for table in arrays}) > 1:
            raise DeclinedError
        tables, edges = list(map(whole, arrays)), edges_of(queries)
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


def _merged(*parts: Any) -> Any:
    values, counts = (np.concatenate(each) for each in zip(*parts, strict=True))
    distinct, places = np.unique(values, return_inverse=True)
    totals = np.zeros(len(distinct), np.intp)
    np.add.at(totals, places, counts)
    return distinct, totals


@native(np.unique)
def _unique(
    prototype: Any,
    /,
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    **options: Any,
) -> Any:
    ar = on_device(prototype, ar)
    if return_index or options.get("axis") is not None or not ar.ndim or ar.dtype.kind == "c":
        raise DeclinedError
    if not options.get("equal_nan", True) and np.isnan(ar).any():
        raise DeclinedError
    count = partial(np.unique, return_counts=True)
    parts = [task("unique", count, block) for block in blocks_of(ar, edges_of(ar)).values()]
    values, counts = map(
        prototype._adopted, gather(prototype, [folded("unique", _merged, parts)])[0]
    )
    inverse = [np.searchsorted(values, ar)] if return_inverse else []
    results = values, *inverse, *[counts] * bool(return_counts)
    return results if results[1:] else values
