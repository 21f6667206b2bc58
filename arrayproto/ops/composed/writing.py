"""Functions that change an array or view it."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from arrayproto.core.handle import Duck, Handle, buffer_of, storage_of, view_of
from arrayproto.core.recording import WEAK_SCALARS
from arrayproto.core.registry import Function
from arrayproto.ops.arguments import Axis, decline_if, declining, on_device
from arrayproto.ops.register import composed, fused
from arrayproto.runtime import views


@composed(np.ndarray.fill)
def _fill(prototype: Handle, /, a: Duck, value: object) -> None:
    cell = np.empty((), a.dtype)
    cell.fill(value)
    on_device(prototype, a)[...] = cell


@composed(np.ndarray.sort)
def _sort(prototype: Handle, /, a: Duck, axis: Axis = -1, *rest: Any, **options: Any) -> None:
    decline_if(axis is None or not on_device(prototype, a).flags.writeable)
    a[...] = np.sort(a, axis, *rest, **options)


@composed(np.ndarray.partition)
def _partition(prototype: Handle, /, a: Duck, *args: Any, **options: Any) -> None:
    decline_if(not on_device(prototype, a).flags.writeable)
    decline_if(None in (*args[1:2], options.get("axis", 0)))
    a[...] = np.partition(a, *args, **options)


@fused(np.copyto)
def _copyto(
    prototype: Duck, /, dst: Duck, src: ArrayLike, casting: Any = "same_kind", where: object = True
) -> None:
    decline_if(dst is not prototype)
    if type(src) in WEAK_SCALARS:
        number, src = src, np.empty((), dst.dtype)
        np.copyto(src, number, casting)
    values = on_device(prototype, src)
    decline_if(not np.can_cast(values.dtype, on_device(prototype, dst).dtype, casting))
    if where is not True:
        mask = on_device(prototype, where)
        decline_if(mask.dtype != bool or mask.ndim > dst.ndim)
        values = np.where(mask, values.astype(dst.dtype, copy=False), dst)
    dst[...] = values


@fused(np.putmask)
def _putmask(prototype: Duck, a: Duck, /, mask: ArrayLike, values: ArrayLike) -> None:
    decline_if(a is not prototype or np.shape(mask) != a.shape)
    decline_if(np.shape(values) not in ((), a.shape))
    casting = "same_kind" if type(values) in WEAK_SCALARS else "safe"
    with declining(TypeError):
        _copyto(prototype, a, values, casting, on_device(prototype, mask).astype(bool, copy=False))


@composed(np.put, np.ndarray.put)
def _put(
    prototype: Duck, /, a: Duck, ind: object = None, v: Any = None, *rest: object, **options: object
) -> None:
    decline_if(a is not prototype or rest or options or v is None or not a.flags.c_contiguous)
    positions = on_device(prototype, ind)
    decline_if(positions.dtype.kind not in "iu" or np.shape(v) not in ((), positions.shape))
    a.reshape(-1)[positions] = v


@composed(np.fill_diagonal)
def _fill_diagonal(prototype: Duck, /, a: Duck, val: ArrayLike, wrap: bool = False) -> None:
    decline_if(a is not prototype or a.ndim != 2 or wrap or np.ndim(val))
    positions = np.arange(min(a.shape))
    a[positions, positions] = val


@composed(np.diag)
def _diag(prototype: Handle, /, v: Duck, k: int = 0) -> object:
    decline_if(v.ndim not in (1, 2))
    return np.diagonal(v, k) if v.ndim == 2 else np.diagflat(v, k)


def _at_true_address(x: object) -> object:
    """Return one of our arrays as an ndarray at its buffer's address, only for comparing those."""
    if not isinstance(x, Handle):
        return x
    if storage_of(x) is None:
        return view_of(x)
    data = x._materialised()
    buffer: Any = buffer_of(x)  # those of devices have an address, which `Buffer` does not declare
    return views.at_address(data, buffer.address + views.offset(data))


def _overlap(function: Function, prototype: Handle, /, *args: object, **options: object) -> object:
    return function(*map(_at_true_address, args), **options)


for _function in (np.shares_memory, np.may_share_memory):
    composed(_function)(partial(_overlap, _function))
