"""Products, which round their operands, and never widen a large one all at once."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from arrayproto.backends.mixed.stored import Stored, as_duck
from arrayproto.common import limits
from arrayproto.core.handle import Duck, Handle, Proxy, backend_of
from arrayproto.core.registry import Function
from arrayproto.ops.keys import narrow_product
from arrayproto.protocol import call_library

Args = Sequence[Any]
Kwargs = dict[str, Any]

# The functions that round their two operands, with the keywords that those can be passed by.
ROUNDING: dict[object, tuple[str, ...]] = {
    **{getattr(np, name): () for name in ("matmul", "matvec", "vecmat") if hasattr(np, name)},
    **{np.linalg.matmul: (), np.dot: ("a", "b"), np.ndarray.dot: ("self", "b")},
    **dict.fromkeys([np.convolve, np.correlate], ("a", "v")),
}
_MATRIX_PRODUCTS = frozenset([np.matmul, np.linalg.matmul])
_DOT_PRODUCTS = frozenset([np.dot, np.ndarray.dot])


def with_rounded_operands(function: Function, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    """Return the arguments of a call from `ROUNDING`, rounded if an operand is one of ours."""
    named = [name for name in ROUNDING[function][len(args) :] if name in kwargs]
    operands = [*args[:2], *(kwargs[name] for name in named)]
    ours: list[Any] = [operand for operand in operands if isinstance(operand, Proxy)]
    if not ours or len(operands) < 2 or not all(map(np.ndim, operands)):
        return args, kwargs
    options = {name: value for name, value in kwargs.items() if name not in named}
    return (*map(ours[0]._operand, operands), *args[2:]), options


def product(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """Return a matrix product that widens little at a time, or NotImplemented."""
    ours: list[Any] = [x for x in args if isinstance(x, Proxy)]
    has_options = kwargs and (function is not np.matmul or kwargs.keys() != {"out"})
    if not ours or len(args) != 2 or has_options or not all(map(np.ndim, args)):
        return NotImplemented
    if not (function in _MATRIX_PRODUCTS or (function in _DOT_PRODUCTS and np.ndim(args[1]) < 3)):
        return NotImplemented
    left, right = (_as_stored(x, ours[0]) for x in args)
    result = NotImplemented if left is None or right is None else _matmul(left, right)
    if result is NotImplemented or not kwargs:
        return ours[0]._result(result, ours)
    (out,) = kwargs["out"]
    return np.positive(result, out=out) if np.shape(out) == result.shape else NotImplemented


def _as_stored(operand: object, other: Any) -> Stored | None:
    """Return an operand as floats, or None unless it is mixed-precision or of integers."""
    if isinstance(operand, Proxy):
        return cast(Stored, operand._stored)
    array = as_duck(operand)
    if array.dtype.kind not in "biu":
        return None
    floats = array.astype(np.result_type(array.dtype, other.dtype))
    return Stored.of(floats if isinstance(floats, Handle) else other._held._adopted(floats))


def _matmul(left: Stored, right: Stored) -> Any:
    """Return the product, or NotImplemented if plain widening is as good or the shapes are bad."""
    a, b, dtype = left.bits, right.bits, np.result_type(left.dtype, right.dtype)
    if not (a.size and b.size and (left.is_narrow or right.is_narrow)) or dtype == np.half:
        return NotImplemented
    batches = zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)
    if a.shape[-1] != b.shape[-2:][0] or any(1 != m != n != 1 for m, n in batches):
        return NotImplemented
    left, right = left._replace(dtype=dtype), right._replace(dtype=dtype)
    prototype, size = a._pick_prototype([b]), max(a.size, b.size)
    backend = backend_of(prototype)
    if min(a.ndim, b.ndim) == 1:
        return _with_vector(left, right) if size >= backend.sizes.LAZY_SIZE else NotImplemented
    if left.format is right.format and a.itemsize == 2 and dtype == np.single:
        result = call_library(prototype, narrow_product, (a, b), {})
        if result is not NotImplemented:
            return result
    most = limits.REMOTE_PANEL_SIZE if backend.is_remote else limits.PANEL_SIZE
    return _by_panels(prototype, left, right, most) if size > most else NotImplemented


def _with_vector(left: Stored, right: Stored) -> Any:
    if right.bits.ndim == 1:
        return (left.wide() * right.wide()).sum(axis=-1)
    return (left.wide()[:, None] * right.wide()).sum(axis=-2)


def _by_panels(prototype: Duck, left: Stored, right: Stored, most: int) -> Duck:
    ndim = max(left.bits.ndim, right.bits.ndim)
    left, right = (x.part((None,) * (ndim - x.bits.ndim)) for x in (left, right))
    batch = np.broadcast_shapes(left.bits.shape[:-2], right.bits.shape[:-2])
    shape = *batch, left.bits.shape[-2], right.bits.shape[-1]
    result = np.empty(shape, left.dtype, like=prototype)
    _fill(result, left, right, most, adds=False)
    return result


def _fill(result: Duck, left: Stored, right: Stored, most: int, adds: bool) -> None:
    """Store or add a product, halving the larger operand until both have `most` elements."""
    larger = max(left.bits, right.bits, key=lambda bits: bits.size)
    if larger.size <= most:
        product = left.wide() @ right.wide()
        result[...] = result + product if adds else product
        return
    # Each array has the batch axes, and then two of these three: rows, inner and columns.
    *batch, rows, inner, columns = range(result.ndim + 1)
    of_left, of_right = [*batch, rows, inner], [*batch, inner, columns]
    axis = (of_left if larger is left.bits else of_right)[int(np.argmax(larger.shape))]
    middle = max(larger.shape) // 2
    for half in (slice(middle), slice(middle, None)):
        target = result[_key(result, [*batch, rows, columns], axis, half)]
        a = left.part(_key(left.bits, of_left, axis, half))
        b = right.part(_key(right.bits, of_right, axis, half))
        _fill(target, a, b, most, adds or (axis == inner and half.start is not None))


def _key(array: Duck, axes: list[int], axis: int, half: slice) -> tuple[slice, ...]:
    pairs = zip(axes, array.shape, strict=True)
    return tuple(half if each == axis and extent > 1 else slice(None) for each, extent in pairs)
