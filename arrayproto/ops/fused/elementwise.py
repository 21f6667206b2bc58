"""Ufuncs, and the functions that act element by element."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from arrayproto.common.errors import DeclinedError
from arrayproto.core.handle import Duck, Handle, Options, backend_of, view_of
from arrayproto.core.recording import (
    WEAK_SCALARS,
    Loop,
    Recording,
    as_operands,
    geometry,
    is_storable,
    is_worth_recording,
    layouts_of,
    records,
    resolve,
    result_layout,
)
from arrayproto.jit.ir import signals
from arrayproto.jit.ir.conventions import Tie, tie_of
from arrayproto.jit.ir.nodes import Node
from arrayproto.jit.ir.ops import BOOL, DTYPES, SCALAR, WHERE, Op, is_numpys, wraps_python
from arrayproto.ops.arguments import is_recordable
from arrayproto.ops.register import rule

_OPTIONS = frozenset(["out", "where", "dtype", "casting", "subok"])
_CASTINGS = "safe", "same_kind", "unsafe"  # the stricter ones can crash `resolve_dtypes`


def call_ufunc(
    prototype: Handle, ufunc: np.ufunc, inputs: Sequence[object], options: Options
) -> Any:
    """Record a call of a ufunc, or return NotImplemented."""
    if not is_numpys(ufunc) and (wraps_python(ufunc) or signals.scipy_reports_errors()):
        return NotImplemented
    if options:
        return _call_with_options(prototype, ufunc, inputs, options)
    operands = as_operands(inputs)
    loop = None if operands is None else resolve(ufunc, layouts_of(operands))
    if operands is None or loop is None or not is_worth_recording(prototype, loop.shape, operands):
        return NotImplemented
    return _record(prototype, ufunc, operands, loop)


def _is_array(value: object) -> bool:
    return isinstance(value, Handle | np.ndarray)


def _call_with_options(
    prototype: Handle, ufunc: np.ufunc, inputs: Sequence[object], options: Options
) -> object:
    outputs, casting = options.get("out", ()), options.get("casting", "same_kind")
    masks = () if options.get("where", True) is True else (options["where"],)
    operands = as_operands((*inputs, *masks, *outputs))
    if operands is None or not _OPTIONS.issuperset(options) or casting not in _CASTINGS:
        return NotImplemented
    if len(outputs) > 1 or (masks and not outputs) or not all(map(_is_array, outputs)):
        return NotImplemented
    layouts = layouts_of(operands)
    dtype = options.get("dtype")
    is_class_of_dtypes = isinstance(dtype, type) and issubclass(dtype, np.dtype)
    dtype = None if dtype is None else np.dtype(dtype.type if is_class_of_dtypes else dtype)
    if dtype is not None and dtype not in DTYPES:
        return NotImplemented
    loop = resolve(ufunc, layouts, layouts[-1][2] if outputs else None, dtype, casting)
    is_plain_target = bool(outputs) and not isinstance(outputs[0], Handle)
    if loop is None or not is_worth_recording(prototype, loop.shape, operands, is_plain_target):
        return NotImplemented
    if not outputs:
        return _record(prototype, ufunc, operands, loop)
    target = operands.pop()
    target = prototype._adopted(target) if is_plain_target else target
    has_bad_mask = masks and layouts[-2][2] != BOOL
    if has_bad_mask or not is_storable(target) or layouts[-1][0] != loop.shape:
        return NotImplemented
    if _record_into(target, ufunc, operands, loop) is NotImplemented:
        return NotImplemented
    if is_plain_target and target._is_remote:
        np.copyto(outputs[0], target._read())
    return outputs[0]


@records
def _record(prototype: Handle, ufunc: np.ufunc, inputs: list[Any], loop: Loop) -> object:
    if not backend_of(prototype).can_compute(ufunc, loop.inputs):
        return NotImplemented
    recording = Recording(prototype, math.prod(loop.shape))
    if ufunc is np.power:
        _refuse_negative_exponents(inputs[1], loop)
    args = tuple(map(recording.node, inputs, loop.inputs))
    if ufunc.nout == 1:
        return recording.result(_apply(recording, ufunc, args, loop))
    return recording.result(*(_apply(recording, ufunc, args, loop, k) for k in range(ufunc.nout)))


@records
def _record_into(target: Handle, ufunc: np.ufunc, operands: list[Any], loop: Loop) -> Any:
    if not backend_of(target).can_compute(ufunc, loop.inputs):
        return NotImplemented
    inputs, masks = operands[: ufunc.nin], operands[ufunc.nin :]
    recording = Recording(target, view_of(target).size)
    if ufunc is np.power:
        _refuse_negative_exponents(inputs[1], loop)
    if masks:
        recording.warns = 0  # the kernel also computes the elements that the mask leaves out
    args = tuple(map(recording.node, inputs, loop.inputs))
    mask = recording.node(masks[0]) if masks else None
    value = _apply(recording, ufunc, args, loop)
    if mask is not None:
        before = recording.node(target)
        value = recording.apply(WHERE, mask, recording.cast(value, before.dtype), before)
    return recording.store(target, value)


def _refuse_negative_exponents(exponent: Any, loop: Loop) -> None:
    """Decline a negative integer exponent, so that NumPy raises its error at the user's line."""
    dtype = loop.inputs[1]
    if dtype.kind == "i":
        given = exponent if type(exponent) in WEAK_SCALARS else exponent.astype(dtype, copy=False)
        if np.min(given) < 0:
            raise DeclinedError


def _apply(
    recording: Recording, op: Op, args: tuple[Node, ...], loop: Loop, output: int = 0
) -> Node:
    if op is np.power:
        op, args = _cheapest_power(recording, *args)
    return Node(op, args, loop.shape, loop.strides, loop.outputs[output], output, recording.warns)


def _cheapest_power(
    recording: Recording, base: Node, exponent: Node
) -> tuple[Op, tuple[Node, ...]]:
    """Return a power as a product, for the exponents at which that is about as accurate."""
    known = exponent.param if exponent.op is SCALAR else None
    if known not in (2, 3, 4) or base.dtype.char in "eFD":
        return np.power, (base, exponent)
    if known == 2:
        return np.square, (base,)
    square = recording.apply(np.square, base)
    return np.multiply, (square, base if known == 3 else square)


def _promote(
    prototype: Handle, values: Sequence[object], conditions: int
) -> tuple[Recording, list[Node], Loop]:
    """Record operands: the first `conditions` as booleans, and the rest in their common dtype."""
    operands = as_operands(values)
    found = None if operands is None else result_layout(layouts_of(operands))
    if operands is None or found is None or not is_worth_recording(prototype, found[0], operands):
        raise DeclinedError
    try:
        dtype = np.result_type(*map(geometry, operands[conditions:]))
    except TypeError:
        raise DeclinedError from None
    loop = Loop((BOOL,) * conditions + (dtype,) * (len(operands) - conditions), (dtype,), *found)
    recording = Recording(prototype, math.prod(loop.shape))
    return recording, list(map(recording.node, operands, loop.inputs)), loop


@rule(np.where)
@records
def _where(prototype: Handle, /, *args: object) -> object:
    if len(args) != 3:
        return NotImplemented
    recording, nodes, loop = _promote(prototype, args, conditions=1)
    return recording.array(_apply(recording, WHERE, tuple(nodes), loop))


# It does in NumPy 2.0, where the sign of a zero shows it.
_BOUND_WINS_TIES = not np.signbit(np.clip(np.array([-0.0]), 0, 1))[0]


@rule(np.ndarray.clip)
def _clip_method(
    prototype: Handle, /, a: Any, min: Any = None, max: Any = None, out: Any = None, **options: Any
) -> object:
    can_store = out is None or is_storable(out)
    result = _clipped(prototype, a, min, max) if can_store and not options else NotImplemented
    if out is None or result is NotImplemented:
        return result
    if (result.shape, result.dtype) != (out.shape, out.dtype):
        return NotImplemented
    out[...] = result
    return out


@records
def _clipped(prototype: Handle, a: object, min: object, max: object) -> Any:
    bounds = [bound for bound in (min, max) if bound is not None]
    if not bounds or not _is_array(a):
        return NotImplemented
    recording, (value, *limits), loop = _promote(prototype, [a, *bounds], conditions=0)
    if value.dtype.kind == "c":
        return NotImplemented
    if len(limits) == 1:
        ufunc = np.maximum if max is None else np.minimum
        return recording.result(_apply(recording, ufunc, (value, limits[0]), loop))
    op, args = _bounded(recording, np.maximum, limits[0], value)
    op, args = _bounded(recording, np.minimum, limits[1], recording.apply(op, *args))
    return recording.result(_apply(recording, op, args, loop))


def _bounded(
    recording: Recording, extremum: np.ufunc, bound: Node, value: Node
) -> tuple[Op, tuple[Node, ...]]:
    """Return the operation that applies one of two bounds, with NumPy's choice between zeros."""
    loser, winner = (value, bound) if _BOUND_WINS_TIES else (bound, value)
    if value.dtype.kind != "f" or tie_of(extremum, value.dtype) is Tie.SECOND:
        return extremum, (loser, winner)
    result = recording.apply(extremum, loser, winner)
    return WHERE, (recording.apply(np.equal, result, winner, dtype=BOOL), winner, result)


@rule(np.clip)
def _clip(prototype: Handle, /, *args: Any, **options: Any) -> object:
    bounds = [*args[1:], *(options.pop(name) for name in ("a_min", "a_max") if name in options)]
    if not args or len(bounds) not in (0, 2) or (bounds and options.keys() & {"min", "max"}):
        return NotImplemented
    return _clip_method(prototype, args[0], *bounds, **options)


@rule(np.round, np.around, np.ndarray.round)
def _round(prototype: Duck, /, a: Duck, decimals: object = 0, out: object = None) -> object:
    if a is not prototype or out is not None or type(decimals) is not int or not 0 <= decimals <= 8:
        return NotImplemented
    data = view_of(a)
    if data.dtype.char not in "fd" or not data.flags.c_contiguous or not is_recordable(prototype):
        return NotImplemented
    return np.rint(a * 10.0**decimals) / 10.0**decimals if decimals else np.rint(a)
