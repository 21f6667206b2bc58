"""Scans, transforms and sorting: functions that run along one axis."""

import math
from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike, NDArray

from arrayproto.common.errors import DeclinedError
from arrayproto.core.handle import Duck, Handle
from arrayproto.core.registry import Function
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import DTYPES, IDENTITIES, DType, keeps_order
from arrayproto.ops.arguments import decline_if, into, on_device
from arrayproto.ops.composed.dry_runs import dry_run
from arrayproto.ops.dask.blocks import assembled, blocks_of, edges_of, native, task, unpermuted
from arrayproto.ops.dask.sorting import sort_flat
from arrayproto.ops.fused.scans import is_exact
from arrayproto.runtime import copies
from arrayproto.runtime.dask import tasks
from arrayproto.runtime.dask.jobs import Chunk
from arrayproto.runtime.dask.memories import memory


def _continue(
    ufunc: np.ufunc, axis: int, dtype: DType, block: NDArray[Any], *carry: ArrayLike
) -> object:
    where, length = memory("cpu"), block.shape[axis]
    values = where.empty(block.shape, dtype)
    np.copyto(values, block, "unsafe")
    if carry:
        first = values[(slice(None),) * axis + (slice(1),)]
        ufunc(carry[0], first, out=first)
    if length < 2 or not is_exact(ufunc, dtype):
        return ufunc.accumulate(values, axis, dtype, out=values)
    totals = where.empty(block.shape, dtype)
    before, after = math.prod(block.shape[:axis]), math.prod(block.shape[axis + 1 :])
    step = copies.scan(ufunc, dtype, before, length, after)
    where.run(step, {copies.SOURCE: where.place(values), copies.TARGET: where.place(totals)})
    return totals


def _in_order_of(model: NDArray[Any], array: Duck) -> Duck:
    """Return an array in C order, or a copy with the memory order of NumPy's `model`."""
    order = layout.stride_order(model.strides)
    return array if model.flags.c_contiguous else unpermuted(array.transpose(order).copy(), order)


def _scan(ufunc: np.ufunc, a: Duck, axis: int, model: NDArray[Any]) -> Duck:
    """Scan each block from the total of those before it, which come from a first pass."""
    axis, edges, dtype = normalize_axis_index(axis, a.ndim), edges_of(a), model.dtype
    is_sequential = keeps_order(ufunc, dtype) or dtype == np.half
    scan = partial(_continue, ufunc, axis, dtype)
    total_of = partial(ufunc.reduce, axis=axis, dtype=dtype, keepdims=True)
    results: dict[tuple[int, ...], Chunk] = {}
    carries: dict[tuple[int, ...], list[Chunk]] = {}
    for cell, block in blocks_of(a, edges).items():
        line = cell[:axis] + cell[axis + 1 :]
        carry = carries.get(line, [])
        results[cell] = task("scan", scan, block, *carry)
        if is_sequential:
            last = partial(np.take, indices=[-1], axis=axis)
            carries[line] = [task("carry", last, results[cell])]
        else:
            total = task("total", total_of, block)
            carries[line] = [tasks.combined(ufunc, [*carry, total], "carry")]
    return _in_order_of(model, assembled(a, edges, dtype, results))


def _register_scan(ufunc: np.ufunc, default_axis: int | None, *functions: Function) -> None:
    @native(*functions)
    def scan(
        prototype: Handle, a: Duck, axis: Any = default_axis, dtype: Any = None, out: object = None
    ) -> object:
        a = on_device(prototype, a)
        model = dry_run(functions[0], (a, axis, dtype), {})
        is_one_axis = axis is None or isinstance(axis, Integral)
        decline_if(model.dtype not in DTYPES or not is_one_axis or not a.ndim)
        result = _scan(ufunc, a.ravel() if axis is None else a, int(axis or 0), model)
        return result if out is None else into(out, result)


_register_scan(np.add, None, np.cumsum, np.ndarray.cumsum)
_register_scan(np.multiply, None, np.cumprod, np.ndarray.cumprod)
for _ufunc in IDENTITIES:
    _register_scan(_ufunc, 0, _ufunc.accumulate)


def _lines(function: Function, a: Duck, axis: object, **options: Any) -> Duck:
    """Apply a function that treats each line along an axis by itself."""
    if not isinstance(axis, Integral):
        raise DeclinedError
    model = dry_run(function, (a,), {"axis": axis, **options})
    axis = normalize_axis_index(int(axis), a.ndim)
    edges = edges_of(a, [axis])
    call = partial(function, axis=axis, **options)
    chunks = {cell: task(function.__name__, call, b) for cell, b in blocks_of(a, edges).items()}
    length = _result_length(function, a.shape[axis], options.get("n"))
    decline_if(not length)
    edges = (*edges[:axis], (0, length), *edges[axis + 1 :])
    return _in_order_of(model, assembled(a, edges, model.dtype, chunks))


def _result_length(function: Function, given: int, n: int | None) -> int:
    """Return the length of a line after a transform to `n` points, or after sorting."""
    if function in (np.fft.rfft, np.fft.ihfft):
        return (n or given) // 2 + 1
    return n or (2 * (given - 1) if function in (np.fft.irfft, np.fft.hfft) else given)


def _register_transform(function: Function) -> None:
    @native(function)
    def transform(
        prototype: Handle, a: Duck, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None
    ) -> object:
        result = _lines(function, on_device(prototype, a), axis, n=n, norm=norm)
        return result if out is None else into(out, result)


def _register_several_axes(
    function: Function, last: Function, others: Function, axes: Sequence[int] | None
) -> None:
    @native(function)
    def transform(
        prototype: Handle,
        /,
        a: Duck,
        s: object = None,
        axes: Sequence[int] | None = axes,
        norm: object = None,
        out: object = None,
    ) -> object:
        decline_if(s is not None or out is not None or not (axes is None or len(axes)))
        *leading, final = range(on_device(prototype, a).ndim) if axes is None else axes
        a = last(a, axis=final, norm=norm)
        for axis in reversed(leading):
            a = others(a, axis=axis, norm=norm)
        return a


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    _register_transform(getattr(np.fft, _name))
for _name, _others in (("fft", np.fft.fft), ("ifft", np.fft.ifft), ("rfft", np.fft.fft)):
    _last = getattr(np.fft, _name)
    _register_several_axes(getattr(np.fft, _name + "2"), _last, _others, (-2, -1))
    _register_several_axes(getattr(np.fft, _name + "n"), _last, _others, None)


def _register_ordering(function: Function, *methods: Function) -> None:
    @native(function, *methods)
    def order(
        prototype: Handle, /, a: Duck, axis: Any = -1, kind: Any = None, *rest: Any, **options: Any
    ) -> object:
        decline_if(rest or not on_device(prototype, a).ndim)
        if function is np.sort and (axis is None or a.ndim == 1):
            return sort_flat(a, axis, kind=kind, **options)
        a, axis = (a.ravel(), 0) if axis is None else (a, axis)
        return _lines(function, a, axis, kind=kind, **options)


_register_ordering(np.sort)
_register_ordering(np.argsort, np.ndarray.argsort)
