"""Run a step without compiling it: NumPy's ufuncs, on blocks that stay in the cache."""

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import limits
from arrayproto.jit.ir import signals
from arrayproto.jit.ir.ops import (
    BITCAST,
    CAST,
    GATHER,
    IDENTITIES,
    INDEX,
    LOAD,
    REDUCE,
    SCALAR,
    SCAN,
    SCATTER,
    WHERE,
    exact_identity,
    traits,
)
from arrayproto.jit.kernel import Access, Step
from arrayproto.runtime import views
from arrayproto.runtime.base import Arguments, Overwrite, once
from arrayproto.runtime.cpu.boxes import Box, boxes
from arrayproto.runtime.cpu.partials import is_compensated, partial_dtype, rounding_error


def operand_view(step: Step, operand: int, arguments: Arguments) -> NDArray[Any]:
    """Return an operand with an axis for each loop, of length one where it does not move.

    A table is returned as a vector of all that lies within its reach.
    """
    access, dtype = step.accesses[operand], step.kernel.operands[operand].dtype
    buffer, start = arguments[access.slot]
    start += access.offset * dtype.itemsize
    if access.reach:
        low, high = access.reach
        start += low * dtype.itemsize
        return views.lay_out(buffer.memory, (high - low + 1,), (1,), dtype, start)
    return views.lay_out(buffer.memory, access.shape(step.extents), access.strides, dtype, start)


def run(step: Step, arguments: Arguments, overwrite: Overwrite | None) -> int:
    """Run a step and return its floating-point status."""
    with signals.Recorder() as recorder:
        targets = [operand_view(step, store.operand, arguments) for store in step.kernel.stores]
        results = _Blocks(step, arguments).compute(targets, staged=overwrite is not None)
        if overwrite is not None:
            overwrite.apply(
                once(operator.setitem, [(t, ..., r) for t, r in zip(targets, results, strict=True)])
            )
        else:
            for target, result in zip(targets, results, strict=True):
                if result is not target:
                    np.copyto(target, result, casting="same_kind")
    return recorder.status


class _Blocks:
    def __init__(self, step: Step, arguments: Arguments) -> None:
        kernel = step.kernel
        self.step, self.body = step, kernel.body
        self.inputs = {operand: operand_view(step, operand, arguments) for operand in kernel.loaded}
        self.scalars = [arguments[slot] for slot in step.scalars]
        self.row = tuple(loop for loop, reduced in enumerate(kernel.reduced) if reduced)
        self.last_use = {arg: at for at, (_, _, args, _) in enumerate(self.body) for arg in args}
        self.last_use.update((store.value, len(self.body)) for store in kernel.stores)

    def compute(self, targets: list[NDArray[Any]], staged: bool) -> list[NDArray[Any]]:
        """Return each store's values: in its target, unless they are `staged` or added up."""
        step, stores = self.step, self.step.kernel.stores
        if staged and len(self.body) == len(stores) == 1 and self.body[0].op is LOAD:
            ((operand, source),) = self.inputs.items()
            wraps = any(step.accesses[operand].periods)
            if not wraps and not np.may_share_memory(source, targets[0]):
                return [source]  # a plain copy cannot fail halfway, so it needs no staging
        pieces = list(boxes(step, -(-step.size // limits.BLOCK_SIZE)))
        results, reducers = [], []  # a reducer combines the parts of a row that is split
        errors: dict[int, NDArray[Any]] = {}
        for store, target in zip(stores, targets, strict=True):
            op, dtype, _, ufunc = self.body[store.value]
            reducers.append(ufunc if op is REDUCE and pieces[-1][0] > 0 else None)
            if reducers[-1] is not None:
                identity = IDENTITIES[ufunc](dtype)
                target = np.full(target.shape, identity, partial_dtype(ufunc, dtype))
                if is_compensated(ufunc, dtype):
                    errors[store.operand] = np.zeros_like(target)
            elif op is SCATTER:
                target[...] = exact_identity(ufunc, dtype)
            results.append(np.empty_like(target) if staged else target)
        for _, box in pieces:
            values = self._evaluate(box)
            for (value, operand), result, reducer in zip(stores, results, reducers, strict=True):
                if self.body[value].op is SCATTER:
                    self.body[value].param.at(result, *values[value])
                    continue
                block = _block(result, step.accesses[operand], box)
                total = values[value] if reducer is None else reducer(block, values[value])
                if operand in errors:
                    lost = _block(errors[operand], step.accesses[operand], box)
                    lost += rounding_error(block, values[value], total)
                block[...] = total
        for store, result in zip(stores, results, strict=True):
            if store.operand in errors:
                result += errors[store.operand]
        return results

    def _evaluate(self, box: Box) -> dict[int, Any]:
        values: dict[int, Any] = {}
        value: Any
        for position, (op, dtype, args, param) in enumerate(self.body):
            inputs = [values[arg] for arg in args]
            if op is LOAD:
                value = _block(self.inputs[param], self.step.accesses[param], box)
            elif op is GATHER:
                low, _ = self.step.accesses[param].reach or (0, 0)
                value = self.inputs[param].take(inputs[0] - low if low else inputs[0])
            elif op is SCALAR:
                value = self.scalars[param]
            elif op is INDEX:
                value = _indices(self.step.accesses[param], box).astype(dtype)
            elif op is CAST:
                value = inputs[0].astype(dtype)
            elif op is BITCAST:
                value = inputs[0].view(dtype)
            elif op is WHERE:
                value = np.where(*inputs)
            elif op is REDUCE:
                value = param.reduce(_filling(inputs[0], box), self.row, dtype, keepdims=True)
            elif op is SCATTER:
                value = [_filling(block, box).ravel() for block in inputs]
            elif op is SCAN:
                value = param.accumulate(_filling(inputs[0], box), *self.row, dtype)
            else:
                assert isinstance(op, np.ufunc)
                value = _apply(op, inputs, param)
            values[position] = value
            for arg in args:
                if self.last_use[arg] == position:
                    values.pop(arg, None)
        return values


def _filling(block: NDArray[Any], box: Box) -> NDArray[Any]:
    """Return a value with an element for each iteration in a box."""
    shape = tuple(stop - start for start, stop in box)
    fills = block.size == math.prod(shape) and block.ndim == len(shape)
    return block if fills else np.broadcast_to(block, shape)


def _apply(ufunc: np.ufunc, inputs: list[NDArray[Any]], output: int) -> Any:
    if traits(ufunc).cost > traits(np.divide).cost:
        # Strided data can take another loop in NumPy, whose last bit differs from a kernel's.
        inputs = [x if x.flags.forc else x.copy(order="K") for x in inputs]
    result = ufunc(*inputs)
    return result[output] if ufunc.nout > 1 else result


def _positions(access: Access, loop: int, box: Box) -> NDArray[Any]:
    positions = np.arange(*box[loop])
    period = access.periods[loop]
    return (positions + access.shifts[loop]) % period if period else positions


def _block(array: NDArray[Any], access: Access, box: Box) -> NDArray[Any]:
    along = list(zip(box, access.strides, access.periods, strict=True))
    block = array[tuple([slice(*s) if stride and not p else slice(None) for s, stride, p in along])]
    for loop, period in enumerate(access.periods):
        if period:
            block = block[(slice(None),) * loop + (_positions(access, loop, box),)]
    return block


def _indices(access: Access, box: Box) -> NDArray[Any]:
    total = np.full((1,) * len(box), access.offset)
    for loop, stride in enumerate(access.strides):
        if stride:
            shape = [-1 if other == loop else 1 for other in range(len(box))]
            total = total + _positions(access, loop, box).reshape(shape) * stride
    return total
