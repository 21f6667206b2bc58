"""Matrix products of narrow operands, which never widen a large one all at once."""

from typing import Any

import numpy as np

from arrayproto import limits
from arrayproto.backends.mixed.stored import Stored
from arrayproto.functions.narrow import narrow_product
from arrayproto.protocol import call_library

_WHOLE = slice(None)


def matmul(left: Stored, right: Stored) -> Any:
    """Return the product, or NotImplemented if plain widening is as good or the shapes are bad."""
    a, b, dtype = left.bits, right.bits, np.result_type(left.dtype, right.dtype)
    if not (a.size and b.size and (left.is_narrow or right.is_narrow)) or dtype == np.half:
        return NotImplemented
    batches = zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)
    if a.shape[-1] != b.shape[-2:][0] or any(1 != m != n != 1 for m, n in batches):
        return NotImplemented
    left, right, like = left._replace(dtype=dtype), right._replace(dtype=dtype), a._leader([b])
    size = max(a.size, b.size)
    if min(a.ndim, b.ndim) == 1:
        return (
            _with_vector(left, right) if size >= like._backend.sizes.LAZY_SIZE else NotImplemented
        )
    if left.format is right.format and a.itemsize == 2 and dtype == np.single:
        result = call_library(like, narrow_product, (a, b), {})
        if result is not NotImplemented:
            return result
    most = limits.REMOTE_PANEL_SIZE if like._backend.is_remote else limits.PANEL_SIZE
    return _by_panels(like, left, right, most) if size > most else NotImplemented


def _with_vector(left: Stored, right: Stored) -> Any:
    if right.bits.ndim == 1:
        return (left.wide() * right.wide()).sum(axis=-1)
    return (left.wide()[:, None] * right.wide()).sum(axis=-2)


def _by_panels(like: Any, left: Stored, right: Stored, most: int) -> Any:
    ndim = max(left.bits.ndim, right.bits.ndim)
    left, right = (x.part((None,) * (ndim - x.bits.ndim)) for x in (left, right))
    batch = np.broadcast_shapes(left.bits.shape[:-2], right.bits.shape[:-2])
    result = np.empty((*batch, left.bits.shape[-2], right.bits.shape[-1]), left.dtype, like=like)
    _fill(result, left, right, most, adds=False)
    return result


def _fill(result: Any, left: Stored, right: Stored, most: int, adds: bool) -> None:
    """Store or add a product, halving the larger operand until both have `most` elements."""
    larger = max(left.bits, right.bits, key=lambda bits: bits.size)
    if larger.size <= most:
        product = left.wide() @ right.wide()
        result[...] = result + product if adds else product
        return
    # Each has the axes of the batch, then two of the rows, the inner axis and the columns.
    *batch, rows, inner, columns = range(result.ndim + 1)
    of_left, of_right = [*batch, rows, inner], [*batch, inner, columns]
    axis = (of_left if larger is left.bits else of_right)[int(np.argmax(larger.shape))]
    middle = max(larger.shape) // 2
    for half in (slice(middle), slice(middle, None)):
        _fill(
            result[_key(result, [*batch, rows, columns], axis, half)],
            left.part(_key(left.bits, of_left, axis, half)),
            right.part(_key(right.bits, of_right, axis, half)),
            most,
            adds or (axis == inner and half.start is not None),
        )


def _key(array: Any, axes: list[int], axis: int, half: slice) -> tuple[slice, ...]:
    pairs = zip(axes, array.shape, strict=True)
    return tuple(half if each == axis and extent > 1 else _WHOLE for each, extent in pairs)
