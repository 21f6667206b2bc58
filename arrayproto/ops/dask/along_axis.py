"""Scans, transforms, sorting and counting: functions that run along one axis."""

from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from arrayproto.common.errors import DeclinedError
from arrayproto.core.registry import Function
from arrayproto.jit.ir.ops import DTYPES, IDENTITIES, keeps_order
from arrayproto.ops.arguments import into, on_device
from arrayproto.ops.composed.dry_runs import dry_run
from arrayproto.ops.dask.blocks import (
    as_block,
    assembled,
    blocks_of,
    edges_of,
    in_order_of,
    native,
    task,
    with_whole_axes,
)
from arrayproto.runtime.dask import tasks
from arrayproto.runtime.dask.jobs import Chunk, folded


def _continue(ufunc: np.ufunc, axis: int, dtype: Any, block: Any, *carry: Any) -> Any:
    values = block.astype(dtype)
    if carry:
        first = values[(slice(None),) * axis + (slice(1),)]
        ufunc(carry[0], first, out=first)
    return ufunc.accumulate(values, axis, dtype, out=values)


def _total(ufunc: np.ufunc, axis: int, dtype: Any, block: Any) -> Any:
    return ufunc.reduce(block, axis, dtype, keepdims=True)


def _scan(ufunc: np.ufunc, a: Any, axis: int, model: Any) -> Any:
    """Scan each block from the total of those before it, which come from a first pass."""
    axis, edges, dtype = normalize_axis_index(axis, a.ndim), edges_of(a), model.dtype
    is_sequential = keeps_order(ufunc, dtype) or dtype == np.half
    results: dict[Any, Chunk] = {}
    carries: dict[Any, list[Chunk]] = {}
    for cell, block in blocks_of(a, edges).items():
        line = cell[:axis] + cell[axis + 1 :]
        carry = carries.get(line, [])
        scan = partial(_continue, ufunc, axis, dtype)
        results[cell] = task("scan", scan, block, *map(as_block, carry))
        if is_sequential:
            last = partial(np.take, indices=[-1], axis=axis)
            carries[line] = [task("carry", last, as_block(results[cell]))]
        else:
            total = task("total", partial(_total, ufunc, axis, dtype), block)
            carries[line] = [folded("carry", partial(tasks.fold, ufunc), [*carry, total])]
    return in_order_of(model, assembled(a, edges, dtype, results))


def _register_scan(ufunc: np.ufunc, default_axis: int | None, *functions: Function) -> None:
    @native(*functions)
    def scan(
        prototype: Any, /, a: Any, axis: Any = default_axis, dtype: Any = None, out: Any = None
    ) -> Any:
        a = on_device(prototype, a)
        model = dry_run(functions[0], (a, axis, dtype), {})
        if (
            model.dtype not in DTYPES
            or not (axis is None or isinstance(axis, Integral))
            or not a.ndim
        ):
            raise DeclinedError
        result = _scan(ufunc, a.ravel() if axis is None else a, int(axis or 0), model)
        return result if out is None else into(out, result)


_register_scan(np.add, None, np.cumsum, np.ndarray.cumsum)
_register_scan(np.multiply, None, np.cumprod, np.ndarray.cumprod)
for _ufunc in IDENTITIES:
    _register_scan(_ufunc, 0, _ufunc.accumulate)


def _lines(function: Function, a: Any, axis: Any, **options: Any) -> Any:
    """Apply a function that treats each line along an axis by itself."""
    if not isinstance(axis, Integral):
        raise DeclinedError
    model = dry_run(function, (a,), {"axis": axis, **options})
    axis = normalize_axis_index(int(axis), a.ndim)
    edges = with_whole_axes(a, [axis])
    call = partial(function, axis=axis, **options)
    chunks = {cell: task(function.__name__, call, b) for cell, b in blocks_of(a, edges).items()}
    length = _LENGTHS.get(function, _same_length)(a.shape[axis], options.get("n"))
    if not length:
        raise DeclinedError
    edges = (*edges[:axis], (0, length), *edges[axis + 1 :])
    return in_order_of(model, assembled(a, edges, model.dtype, chunks))


def _same_length(given: int, n: int | None) -> int:
    return n or given


_LENGTHS: dict[Function, Function] = {
    **dict.fromkeys([np.fft.rfft, np.fft.ihfft], lambda given, n: (n or given) // 2 + 1),
    **dict.fromkeys([np.fft.irfft, np.fft.hfft], lambda given, n: n or 2 * (given - 1)),
}


def _register_transform(function: Function) -> None:
    @native(function)
    def transform(
        prototype: Any, /, a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None
    ) -> Any:
        result = _lines(function, on_device(prototype, a), axis, n=n, norm=norm)
        return result if out is None else into(out, result)


def _register_several_axes(function: Function, last: Function, others: Function, axes: Any) -> None:
    @native(function)
    def transform(
        prototype: Any,
        /,
        a: Any,
        s: Any = None,
        axes: Any = axes,
        norm: Any = None,
        out: Any = None,
    ) -> Any:
        if s is not None or out is not None or not (axes is None or len(axes)):
            raise DeclinedError
        *leading, final = range(on_device(prototype, a).ndim) if axes is None else axes
        a = last(a, axis=final, norm=norm)
        for axis in reversed(leading):
            a = others(a, axis=axis, norm=norm)
        return a


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    _register_transform(getattr(np.fft, _name))
for _name, _others in (("fft", np.fft.fft), ("ifft", np.fft.ifft), ("rfft", np.fft.fft)):
    for _suffix, _axes in (("2", (-2, -1)), ("n", None)):
        _register_several_axes(
            getattr(np.fft, _name + _suffix), getattr(np.fft, _name), _others, _axes
        )


def _register_ordering(function: Function, *methods: Function) -> None:
    @native(function, *methods)
    def order(
        prototype: Any, /, a: Any, axis: Any = -1, kind: Any = None, *rest: Any, **options: Any
    ) -> Any:
        if rest or not on_device(prototype, a).ndim:
            raise DeclinedError
        a, axis = (a.ravel(), 0) if axis is None else (a, axis)
        return _lines(function, a, axis, kind=kind, **options)


_register_ordering(np.sort)
_register_ordering(np.argsort, np.ndarray.argsort)


@native(np.bincount)
def _bincount(prototype: Any, x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    arrays = [on_device(prototype, array) for array in (x, weights) if array is not None]
    dtype = dry_run(np.bincount, arrays, {"minlength": minlength}).dtype
    if arrays[0].shape != arrays[-1].shape or arrays[0].min() < 0:
        raise DeclinedError
    length, edges = max(int(arrays[0].max()) + 1, minlength), edges_of(arrays[0])
    blocks = zip(*(blocks_of(array, edges).values() for array in arrays), strict=True)
    counts = [task("bincount", partial(np.bincount, minlength=length), *pair) for pair in blocks]
    total = folded("fold", partial(tasks.fold, np.add), counts)
    return assembled(prototype, ((0, length),), dtype, {(0,): total})
