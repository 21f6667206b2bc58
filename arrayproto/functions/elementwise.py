"""Ufuncs, and the functions that act element by element."""

import math
from typing import Any

import numpy as np

from arrayproto.functions.recording import (
    WEAK_SCALARS,
    Recording,
    as_operands,
    geometry,
    is_storable,
    is_worth_recording,
    result_shape,
)
from arrayproto.functions.rules import UnfusableError, records, rule
from arrayproto.handle import Handle
from arrayproto.ir import signals
from arrayproto.ir.nodes import Node
from arrayproto.ir.ops import BOOL, SCALAR, WHERE, DType, is_numpys, loop_dtypes

_OPTIONS = frozenset(["out", "where", "dtype", "casting"])


def call_ufunc(like: Handle, ufunc: np.ufunc, inputs: Any, options: dict[str, Any]) -> Any:
    """Record a call of a ufunc, or return NotImplemented."""
    if ufunc.signature is not None or not _OPTIONS.issuperset(options):
        return NotImplemented
    outputs = options.get("out", ())
    masks = () if options.get("where", True) is True else (options["where"],)
    operands = as_operands((*inputs, *masks, *outputs))
    if operands is None or (masks and not outputs) or len(outputs) > 1:
        return NotImplemented
    shape = result_shape(operands)
    if not is_worth_recording(shape, operands):
        return NotImplemented
    if not is_numpys(ufunc) and signals.scipy_reports_errors():
        return NotImplemented
    if not outputs:
        return _record(like, ufunc, operands, shape, options)
    target = operands.pop()
    if not isinstance(target, Handle):
        if not is_worth_recording(shape, operands, runs_alone=True):
            return NotImplemented
        target = like._adopted(target)
    if not is_storable(target) or target._data.shape != shape:
        return NotImplemented
    return outputs[0] if _record_into(target, ufunc, operands, options) is None else NotImplemented


def _resolve(
    ufunc: np.ufunc, inputs: list[Any], out: DType | None, options: dict[str, Any]
) -> tuple[DType, ...]:
    given = [type(x) if type(x) in WEAK_SCALARS else geometry(x).dtype for x in inputs]
    dtype, casting = options.get("dtype"), options.get("casting", "same_kind")
    try:
        dtype = None if dtype is None else np.dtype(dtype)
        dtypes = loop_dtypes(ufunc, (*given, *[out] * ufunc.nout), dtype, casting)
    except (TypeError, ValueError):
        raise UnfusableError from None
    if dtypes is None:
        raise UnfusableError
    return dtypes


@records
def _record(
    like: Handle, ufunc: np.ufunc, inputs: list[Any], shape: Any, options: dict[str, Any]
) -> Any:
    dtypes = _resolve(ufunc, inputs, None, options)
    recording = Recording(like, math.prod(shape))
    originals = [
        recording.node(x, dtype if type(x) in WEAK_SCALARS else None)
        for x, dtype in zip(inputs, dtypes, strict=False)
    ]
    args = [recording.cast(x, dtype) for x, dtype in zip(originals, dtypes, strict=False)]
    values = _apply(recording, ufunc, args, dtypes[ufunc.nin :])
    if args != originals:  # a cast has a layout of its own, which must not decide the result's
        strides = recording.apply(ufunc, *originals).strides
        for value in values:
            value.strides = strides
    results = recording.results(values)
    return results[0] if ufunc.nout == 1 else tuple(results)


@records
def _record_into(
    target: Handle, ufunc: np.ufunc, operands: list[Any], options: dict[str, Any]
) -> None:
    inputs, masks = operands[: ufunc.nin], operands[ufunc.nin :]
    dtypes = _resolve(ufunc, inputs, target._data.dtype, options)
    recording = Recording(target, target._data.size)
    if masks:
        if getattr(geometry(masks[0]), "dtype", None) != BOOL:
            raise UnfusableError
        recording.warns = 0  # the kernel also computes the elements that the mask leaves out
    pairs = list(zip(inputs, dtypes, strict=False))
    others = [None if x is target else recording.node(x, dtype) for x, dtype in pairs]
    mask = recording.node(masks[0]) if masks else None
    args = [
        recording.before_update(target, dtype) if node is None else node
        for node, (_, dtype) in zip(others, pairs, strict=True)
    ]
    (value,) = _apply(recording, ufunc, args, dtypes[ufunc.nin :])
    if mask is not None:
        before = recording.before_update(target, target._data.dtype)
        value = recording.apply(WHERE, mask, recording.cast(value, before.dtype), before)
    recording.store(target, value)


def _apply(
    recording: Recording, ufunc: np.ufunc, args: list[Node], results: tuple[DType, ...]
) -> list[Node]:
    if ufunc is np.power:
        return [_power(recording, *args)]
    return [
        recording.apply(ufunc, *args, dtype=dtype, output=output)
        for output, dtype in enumerate(results)
    ]


def _power(recording: Recording, base: Node, exponent: Node) -> Node:
    """Return a power, by multiplication for the exponents at which that is as accurate."""
    known = exponent.param if exponent.op is SCALAR else None
    if base.dtype.kind == "i" and (known is None or known < 0):
        raise UnfusableError  # a negative exponent must raise its error on this very line
    if known is not None and base.dtype.char not in "eFD" and base.shape:
        if known == 2:
            return recording.apply(np.square, base)
        if known == 3:
            return recording.apply(np.multiply, recording.apply(np.square, base), base)
        if known == 4:
            return recording.apply(np.square, recording.apply(np.square, base))
    return recording.apply(np.power, base, exponent)


def _common_dtype(operands: list[Any]) -> DType:
    try:
        return np.result_type(*map(geometry, operands))
    except TypeError:
        raise UnfusableError from None


def _recording_for(like: Handle, values: Any) -> tuple[Recording, list[Any]]:
    operands = as_operands(values)
    shape = None if operands is None else result_shape(operands)
    if operands is None or shape is None or not is_worth_recording(shape, operands):
        raise UnfusableError
    return Recording(like, math.prod(shape)), operands


def _laid_out_like(recording: Recording, value: Node, operands: list[Node]) -> Any:
    value.strides = recording.apply(WHERE, *operands).strides
    return recording.result(value)


def _as_nodes(recording: Recording, operands: list[Any], dtype: DType) -> list[Node]:
    return [recording.node(x, dtype if type(x) in WEAK_SCALARS else None) for x in operands]


@rule(np.where)
@records
def _where(like: Handle, /, *args: Any) -> Any:
    if len(args) != 3:
        return NotImplemented
    recording, (condition, *choices) = _recording_for(like, args)
    dtype = _common_dtype(choices)
    originals = [recording.node(condition), *_as_nodes(recording, choices, dtype)]
    dtypes = BOOL, dtype, dtype
    value = recording.apply(WHERE, *map(recording.cast, originals, dtypes))
    return _laid_out_like(recording, value, originals)


@rule(np.ndarray.clip)
@records
def _clip_method(
    like: Handle, /, a: Any, min: Any = None, max: Any = None, *rest: Any, **options: Any
) -> Any:
    bounds = {np.maximum: min, np.minimum: max}
    bounds = {ufunc: bound for ufunc, bound in bounds.items() if bound is not None}
    if rest or any(value is not None for value in options.values()) or not bounds:
        return NotImplemented
    recording, operands = _recording_for(like, [a, *bounds.values()])
    dtype = _common_dtype(operands)
    if dtype.kind == "c" or type(operands[0]) in WEAK_SCALARS:
        return NotImplemented
    originals = _as_nodes(recording, operands, dtype)
    value, *limits = (recording.cast(node, dtype) for node in originals)
    for ufunc, limit in zip(bounds, limits, strict=True):
        value = recording.apply(ufunc, *((limit, value) if len(bounds) == 2 else (value, limit)))
    return _laid_out_like(recording, value, originals)


@rule(np.clip)
def _clip(like: Handle, /, *args: Any, **options: Any) -> Any:
    bounds = [*args[1:], *(options.pop(name) for name in ("a_min", "a_max") if name in options)]
    if not args or len(bounds) not in (0, 2) or (bounds and options.keys() & {"min", "max"}):
        return NotImplemented
    return _clip_method(like, args[0], *bounds, **options)


@rule(np.round, np.around, np.ndarray.round)
def _round(like: Handle, /, a: Any, decimals: Any = 0, out: Any = None) -> Any:
    is_plain_case = a is like and out is None and type(decimals) is int and 0 <= decimals <= 8
    if not is_plain_case or a._data.dtype.char not in "fd" or not a._data.flags.c_contiguous:
        return NotImplemented
    if not is_worth_recording(a._data.shape, [a]):
        return NotImplemented
    return np.rint(a * 10.0**decimals) / 10.0**decimals if decimals else np.rint(a)
