"""Functions that change an array or view it."""

from typing import Any

import numpy as np

from arrayproto.common.errors import DeclinedError
from arrayproto.core.handle import Handle, buffer_of, storage_of, view_of
from arrayproto.core.recording import WEAK_SCALARS
from arrayproto.core.registry import Function
from arrayproto.ops.arguments import on_device
from arrayproto.ops.register import composed, fused
from arrayproto.runtime import views


@composed(np.ndarray.fill)
def _fill(prototype: Any, /, a: Any, value: Any) -> None:
    cell = np.empty((), a.dtype)
    cell.fill(value)
    on_device(prototype, a)[...] = cell


@composed(np.ndarray.sort)
def _sort(prototype: Any, /, a: Any, axis: Any = -1, *rest: Any, **options: Any) -> None:
    if axis is None or not on_device(prototype, a).flags.writeable:
        raise DeclinedError
    a[...] = np.sort(a, axis, *rest, **options)


@composed(np.ndarray.partition)
def _partition(prototype: Any, /, a: Any, *args: Any, **options: Any) -> None:
    if not on_device(prototype, a).flags.writeable or None in (*args[1:2], options.get("axis", 0)):
        raise DeclinedError
    a[...] = np.partition(a, *args, **options)


@fused(np.copyto)
def _copyto(
    prototype: Any, /, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True
) -> None:
    if dst is not prototype:
        raise DeclinedError
    if type(src) in WEAK_SCALARS:
        number, src = src, np.empty((), dst.dtype)
        np.copyto(src, number, casting)
    values = on_device(prototype, src)
    if not np.can_cast(values.dtype, on_device(prototype, dst).dtype, casting):
        raise DeclinedError
    if where is not True:
        mask = on_device(prototype, where)
        if mask.dtype != bool or mask.ndim > dst.ndim:
            raise DeclinedError
        values = np.where(mask, values.astype(dst.dtype, copy=False), dst)
    dst[...] = values


@fused(np.putmask)
def _putmask(prototype: Any, a: Any, /, mask: Any, values: Any) -> None:
    if a is not prototype or np.shape(mask) != a.shape or np.shape(values) not in ((), a.shape):
        raise DeclinedError
    casting = "same_kind" if type(values) in WEAK_SCALARS else "safe"
    try:
        _copyto(prototype, a, values, casting, on_device(prototype, mask).astype(bool, copy=False))
    except TypeError:
        raise DeclinedError from None


@composed(np.put, np.ndarray.put)
def _put(
    prototype: Any, /, a: Any, ind: Any = None, v: Any = None, *rest: Any, **options: Any
) -> None:
    if a is not prototype or rest or options or v is None or not a.flags.c_contiguous:
        raise DeclinedError
    positions = on_device(prototype, ind)
    if positions.dtype.kind not in "iu" or np.shape(v) not in ((), positions.shape):
        raise DeclinedError
    a.reshape(-1)[positions] = v


@composed(np.fill_diagonal)
def _fill_diagonal(prototype: Any, /, a: Any, val: Any, wrap: Any = False) -> None:
    if a is not prototype or a.ndim != 2 or wrap or np.ndim(val):
        raise DeclinedError
    positions = np.arange(min(a.shape))
    a[positions, positions] = val


@composed(np.diag)
def _diag(prototype: Any, /, v: Any, k: Any = 0) -> Any:
    if v.ndim not in (1, 2):
        raise DeclinedError
    return np.diagonal(v, k) if v.ndim == 2 else np.diagflat(v, k)


def _register_overlap(function: Function) -> None:
    @composed(function)
    def overlap(prototype: Any, /, *args: Any, **options: Any) -> Any:
        def placed(x: Any) -> Any:
            if not isinstance(x, Handle) or storage_of(x) is None:
                return view_of(x) if isinstance(x, Handle) else x
            data = x._materialised()
            return views.at_address(data, buffer_of(x).address + views.offset(data))

        return function(*map(placed, args), **options)


_register_overlap(np.shares_memory)
_register_overlap(np.may_share_memory)
