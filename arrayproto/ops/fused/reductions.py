"""Reductions. The means, variances and arg-reductions are all built from ufunc reductions."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from arrayproto.common import limits
from arrayproto.common.errors import DeclinedError
from arrayproto.core.fallback import call_function
from arrayproto.core.handle import Handle, backend_of, view_of
from arrayproto.core.recording import Recording, is_pending, is_worth_recording, records
from arrayproto.core.registry import Function
from arrayproto.jit.ir import layout, nodes
from arrayproto.jit.ir.nodes import Node
from arrayproto.jit.ir.ops import (
    BOOL,
    DOUBLE,
    DTYPES,
    HALF,
    IDENTITIES,
    SINGLE,
    WHERE,
    DType,
    keeps_order,
)
from arrayproto.ops.arguments import Axes, DTypeArg, decline_if
from arrayproto.ops.fused import masks
from arrayproto.ops.register import rule

# On a whole materialised array, NumPy stops these early or takes one pass where a kernel takes two.
_BEST_IN_NUMPY = np.logical_or.reduce, np.logical_and.reduce, np.argmin, np.argmax

_SAMPLED = 61  # It is a prime, so that few periods in the data line up with it.


class _Reduction:
    """A reduction being recorded, over the `count` elements along `axes` of `operand`."""

    def __init__(self, array: Handle, axes: tuple[int, ...], dtype: DType) -> None:
        self.recording = Recording(array, view_of(array).size)
        self.operand = self.recording.node(array)
        self.axes = axes
        self.dtype = dtype
        self.count = layout.count_along(self.operand.shape, axes)

    def reduce(self, ufunc: np.ufunc, node: Node, dtype: DType) -> Node:
        """Reduce a node of the operand's shape in `dtype`, or in float32 if that is float16."""
        decline_if(dtype.kind == "c" and ufunc is not np.add)
        node = self.recording.cast(node, dtype)
        node = self.recording.cast(node, SINGLE) if dtype == HALF else node
        if self.count == 1:
            if ufunc is np.add:  # Adding zero makes -0.0 positive, as NumPy's sum does.
                node = self.recording.apply(np.add, node, nodes.scalar(0, node.dtype))
            kept = [axis for axis in range(len(node.shape)) if axis not in self.axes]
            shape, strides = (tuple(each[k] for k in kept) for each in (node.shape, node.strides))
            return nodes.view(node, shape, strides)
        axes = self.axes
        if (found := masks.unselected(node)) and not keeps_order(ufunc, node.dtype):
            # The elements that a mask leaves out become the identity, and none is gathered.
            (node, mask), identity = found, nodes.scalar(IDENTITIES[ufunc](node.dtype), node.dtype)
            node = self.recording.apply(WHERE, mask, node, identity)
            axes = tuple(range(len(node.shape)))
        return nodes.reduce(ufunc, node, axes, self.recording.warns)

    def average(self, node: Node, dtype: DType, count: float) -> Node:
        """Return a node's sum over `count`."""
        return self.divided(self.reduce(np.add, node, dtype), count)

    def divided(self, total: Node, count: float) -> Node:
        """Return a sum over `count`, divided in double precision as NumPy does."""
        cast = self.recording.cast
        # Dividing in float32 then gives the same quotient, and some GPUs have nothing wider.
        is_exact = total.dtype == SINGLE and float(np.float32(count)) == count
        wide = SINGLE if is_exact else np.promote_types(total.dtype, DOUBLE)
        divisor = nodes.scalar(count, wide)
        quotient = self.recording.apply(np.divide, cast(total, divisor.dtype), divisor)
        return cast(quotient, total.dtype)

    def with_kept_axes(self, node: Node) -> Node:
        """Return a reduced node with its axes restored, to broadcast against the operand."""
        return nodes.insert_axes(node, self.axes)

    def in_operand_order(self, node: Node) -> Node:
        """Give a new node the operand's order in memory."""
        _, node.strides = layout.reduced_layout(node.shape, self.operand.strides, ())
        return node


_Formula = Callable[[_Reduction], Node]


def _keepdims(out: object = None, keepdims: Any = False, *rest: object, **options: object) -> Any:
    """Return `keepdims` from a reduction's last arguments, or None if any other one is given."""
    return keepdims if out is None and not rest and not options else None


def _reduce(
    function: Function, formula: _Formula, a: object, axis: Axes, keepdims: object, **options: Any
) -> object:
    if not isinstance(a, Handle) or type(keepdims) not in (bool, int):
        return NotImplemented
    data = view_of(a)
    runs_alone = axis is None or data.ndim == 1
    if data.dtype not in DTYPES or not is_worth_recording(a, data.shape, [a], runs_alone):
        return NotImplemented
    if axis is None and function in _BEST_IN_NUMPY and _is_contiguous_on_host(a):
        return call_function(function, a, (a,), {"axis": axis, "keepdims": keepdims, **options})
    is_hashable = (axis is None or type(axis) is int) and options.get("dtype") is None
    dry_run = _cached_dry_run if is_hashable else _dry_run
    axes, dtype = dry_run(function, data.ndim, data.dtype, axis, **options)
    if dtype not in DTYPES or (layout.count_along(data.shape, axes) == 1 and not a._is_remote):
        return NotImplemented
    return _record(formula, a, axes, dtype, bool(keepdims))


def _is_contiguous_on_host(a: Handle) -> bool:
    return view_of(a).flags.forc and not (is_pending(a) or a._is_remote or a._is_on_device())


def _dry_run(
    function: Function, ndim: int, given: DType, axis: Axes, **options: object
) -> tuple[tuple[int, ...], Any]:
    """Return the axes and the dtype. One element is enough for NumPy to check the arguments."""
    sample = function(np.ones((1,) * ndim, given), axis=axis, **options)
    axes = range(ndim) if axis is None or not ndim else normalize_axis_tuple(axis, ndim)
    return tuple(sorted(axes)), getattr(sample, "dtype", None)


_cached_dry_run = lru_cache(maxsize=1024, typed=True)(_dry_run)


@records
def _record(
    formula: _Formula, a: Handle, axes: tuple[int, ...], dtype: DType, keepdims: bool
) -> object:
    reduction = _Reduction(a, axes, dtype)
    value = reduction.recording.cast(formula(reduction), dtype)
    return reduction.recording.result(reduction.with_kept_axes(value) if keepdims else value)


def _total(ufunc: np.ufunc, reduction: _Reduction) -> Node:
    return reduction.reduce(ufunc, reduction.operand, reduction.dtype)


def _mean(given_dtype: object, reduction: _Reduction) -> Node:
    if reduction.dtype.kind not in "fc" or (reduction.dtype == HALF and given_dtype is not None):
        raise DeclinedError
    return reduction.average(reduction.operand, reduction.dtype, reduction.count)


def _variance(ddof: float, takes_root: bool, reduction: _Reduction) -> Node:
    recording, dtype = reduction.recording, reduction.dtype
    decline_if(dtype == HALF or type(ddof) not in (int, float) or not ddof < reduction.count)
    values, sample = recording.cast(reduction.operand, dtype), _sample_of(reduction)
    centre = values if sample is None else recording.cast(sample, dtype)
    mean = reduction.average(centre, dtype, layout.count_along(centre.shape, reduction.axes))
    deviations = recording.apply(np.subtract, values, reduction.with_kept_axes(mean))
    add_up = _sum_of_squares if sample is None else _recentred_squares
    total = add_up(reduction, reduction.in_operand_order(deviations))
    variance = reduction.divided(total, reduction.count - ddof)
    return recording.apply(np.sqrt, variance) if takes_root else variance


def _sum_of_squares(reduction: _Reduction, terms: Node) -> Node:
    return reduction.reduce(np.add, reduction.recording.apply(np.square, terms), reduction.dtype)


def _sample_of(reduction: _Reduction) -> Node | None:
    """Return evenly spaced terms, if a GPU would otherwise have to read all of them twice.

    Their mean then stands in for the true one. The square of its error is at most `_SAMPLED` times
    the variance, so that correcting for it loses six bits at worst, and usually none.
    """
    operand, backend = reduction.operand, backend_of(reduction.recording.prototype)
    if not backend.is_gpu or operand.size <= limits.DIRECT_SIZE or operand.dtype.kind == "c":
        return None
    axis = max(reduction.axes, key=operand.shape.__getitem__)
    innermost = [at for at in layout.stride_order(operand.strides) if operand.shape[at] > 1][-1]
    is_one_pass = innermost in reduction.axes and reduction.count <= backend.fusion.long_row
    if is_one_pass or operand.shape[axis] < 4 * _SAMPLED or masks.unselected(operand):
        return None
    shape, strides = list(operand.shape), list(operand.strides)
    shape[axis], strides[axis] = -(-shape[axis] // _SAMPLED), strides[axis] * _SAMPLED
    return nodes.view(operand, tuple(shape), tuple(strides))


def _recentred_squares(reduction: _Reduction, deviations: Node) -> Node:
    """Return the sum of the squares around the mean, given the deviations from another point."""
    apply, dtype = reduction.recording.apply, reduction.dtype
    eighth, largest = (nodes.scalar(x, dtype) for x in (1 / 8, np.finfo(dtype).max))
    total = reduction.reduce(np.add, deviations, dtype)
    shift = reduction.divided(total, reduction.count)

    def recentred(terms: Node, total: Node, shift: Node) -> Node:
        excess = apply(np.minimum, apply(np.multiply, total, shift), largest)
        return apply(np.subtract, _sum_of_squares(reduction, terms), excess)

    # Squares around the other point overflow sooner, so smaller ones are added up beside them.
    plain = recentred(deviations, total, shift)
    small = recentred(*(apply(np.multiply, x, eighth) for x in (deviations, total, shift)))
    restored = apply(np.multiply, small, nodes.scalar(64, dtype))
    squares = apply(WHERE, apply(np.isfinite, plain, dtype=BOOL), plain, restored)
    # This floor is zero, unless an infinite term makes it NaN as in NumPy.
    return apply(np.maximum, squares, apply(np.subtract, shift, shift))


def _first_extreme(ufunc: np.ufunc, reduction: _Reduction) -> Node:
    """Return the lowest position that holds the extreme value, which is NaN if any is."""
    recording, axes, values = reduction.recording, reduction.axes, reduction.operand
    extreme = reduction.with_kept_axes(reduction.reduce(ufunc, values, values.dtype))
    values = recording.cast(values, extreme.dtype)
    found = recording.apply(np.equal, values, extreme, dtype=BOOL)
    if values.dtype.kind == "f":
        found = recording.apply(np.logical_or, found, recording.apply(np.isnan, values, dtype=BOOL))
    dtype = np.dtype(np.int32 if reduction.count < 2**31 else np.int64)
    shape = tuple(extent if axis in axes else 1 for axis, extent in enumerate(values.shape))
    positions = nodes.index(shape, layout.dense_strides(shape), dtype)
    candidates = recording.apply(WHERE, found, positions, nodes.scalar(reduction.count, dtype))
    first = reduction.reduce(np.minimum, reduction.in_operand_order(candidates), dtype)
    return recording.copy(first, first.shape, layout.dense_strides(first.shape), reduction.dtype)


def reduce_ufunc(
    ufunc: np.ufunc, /, array: object, axis: Axes = 0, dtype: Any = None, *rest: Any, **options: Any
) -> Any:
    """Record ``ufunc.reduce``, or return NotImplemented."""
    if ufunc not in IDENTITIES:
        return NotImplemented
    keepdims = _keepdims(*rest, **options)
    return _reduce(ufunc.reduce, partial(_total, ufunc), array, axis, keepdims, dtype=dtype)


def _register_reduction(name: str, ufunc: np.ufunc, *aliases: Function) -> None:
    takes_dtype = ufunc in (np.add, np.multiply)

    @rule(getattr(np, name), getattr(np.ndarray, name), *aliases)
    def reduce(
        prototype: Handle, /, a: object, axis: Axes = None, *rest: Any, **options: Any
    ) -> object:
        if takes_dtype:
            return reduce_ufunc(ufunc, a, axis, *rest, **options)
        if "dtype" in options:
            return NotImplemented
        return reduce_ufunc(ufunc, a, axis, None, *rest, **options)


def _register_variance(name: str, takes_root: bool) -> None:
    @rule(getattr(np, name), getattr(np.ndarray, name))
    def variance(
        prototype: Handle,
        /,
        a: object,
        axis: Axes = None,
        dtype: DTypeArg = None,
        out: object = None,
        ddof: float = 0,
        keepdims: bool = False,
        **options: object,
    ) -> object:
        if dtype is not None or out is not None or options:
            return NotImplemented
        return _reduce(np.var, partial(_variance, ddof, takes_root), a, axis, keepdims)


def _register_search(name: str, ufunc: np.ufunc) -> None:
    @rule(getattr(np, name), getattr(np.ndarray, name))
    def search(
        prototype: Handle, /, a: object, axis: Axes = None, out: object = None, **options: object
    ) -> object:
        keepdims = _keepdims(out, **options)
        return _reduce(getattr(np, name), partial(_first_extreme, ufunc), a, axis, keepdims)


@rule(np.mean, np.ndarray.mean)
def _mean_rule(
    prototype: Handle, /, a: Any, axis: Axes = None, dtype: Any = None, *rest: Any, **options: Any
) -> object:
    keepdims = _keepdims(*rest, **options)
    return _reduce(np.mean, partial(_mean, dtype), a, axis, keepdims, dtype=dtype)


_register_reduction("sum", np.add)
_register_reduction("prod", np.multiply)
_register_reduction("min", np.minimum, np.amin)
_register_reduction("max", np.maximum, np.amax)
_register_reduction("any", np.logical_or)
_register_reduction("all", np.logical_and)
_register_variance("var", takes_root=False)
_register_variance("std", takes_root=True)
_register_search("argmin", np.minimum)
_register_search("argmax", np.maximum)
