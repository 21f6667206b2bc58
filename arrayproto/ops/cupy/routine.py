"""Call a CuPy function so that the outcome is NumPy's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from arrayproto.common.errors import DeclinedError
from arrayproto.common.trees import instances_in, map_instances
from arrayproto.core import fallback
from arrayproto.core.handle import Args, Duck, Handle, Options, view_of
from arrayproto.core.recording import WEAK_SCALARS
from arrayproto.core.registry import Function
from arrayproto.jit.ir.ops import DType
from arrayproto.ops.arguments import decline_if, into, is_understood, on_device
from arrayproto.ops.composed.dry_runs import dry_run
from arrayproto.ops.cupy.bridge import device_buffer_of
from arrayproto.ops.cupy.calls import call_cupy
from arrayproto.ops.cupy.results import conformed

# Takes one array of a call and the dtype that all of them promote to. Returns what CuPy is given.
Preparation = Callable[[Duck, DType], Duck]


def as_given(array: Duck, common: DType) -> Duck:
    """Leave an array alone, for a function that only moves its elements or is not CuPy's own."""
    return array


def promoted(array: Duck, common: DType) -> Duck:
    """Cast an array to the common dtype."""
    return array if view_of(array).dtype == common else array.astype(common)


def in_double(array: Duck, common: DType) -> Duck:
    """Widen floats to double precision."""
    return widened(array, common) if array.dtype.kind in "fc" else array


def widened(array: Duck, common: DType) -> Duck:
    """Widen integers as well as floats to double precision."""
    return promoted(array, np.promote_types(array.dtype, float))


def unflushed(array: Duck, common: DType) -> Duck:
    """Widen an array that has single-precision subnormals, which CuPy's kernels take for zero."""
    if array.dtype.char not in "fF":
        return array
    parts = [array.real, array.imag] if array.dtype.kind == "c" else [array]
    tiny = np.finfo(np.float32).smallest_normal
    is_at_risk = any(((abs(x) < tiny) & (x != 0)).any() for x in parts)
    return in_double(array, common) if is_at_risk else array


def comparable(array: Duck, common: DType) -> Duck:
    """Prepare an array for sorting or searching. CuPy sorts NaN with the sign bit set first."""
    is_rounded = array.dtype.kind in "iu" and array.itemsize == 8 and common.kind in "fc"
    decline_if(is_rounded and max(int(array.max()), -int(array.min())) > 2**53)
    array = unflushed(promoted(array, common), common)
    return np.where(np.isnan(array), np.nan, array) if array.dtype.kind == "f" else array


def _is_finite(value: Duck) -> bool:
    return value.dtype.kind not in "fc" or bool(np.isfinite(value).all())


@dataclass(frozen=True)
class Routine:
    """How to make CuPy's function of the same name give NumPy's result.

    Attributes
    ----------
    operands : int
        How many leading arguments are arrays even if given as lists or numbers.
    prepare : callable
        What is done to each array first.
    needs_finite : bool
        Whether CuPy differs on NaN or infinity, in the operands or the result.
    joins : bool
        Whether the first argument is a sequence of operands.
    ignored : tuple of str
        Keywords that CuPy lacks, and that do not change the result.
    """

    operands: int = 1
    prepare: Preparation = unflushed
    needs_finite: bool = False
    joins: bool = False
    ignored: tuple[str, ...] = ()

    def run(
        self, prototype: Handle, function: Function, theirs: Function, args: Args, options: Options
    ) -> object:
        """Return the result of NumPy's `function`, computed by `theirs`."""
        out = options.pop("out", None)
        if out is not None:
            return into(out, self.run(prototype, function, theirs, args, options))
        if not isinstance(function, np.ufunc) and fallback.may_write(function, args, options):
            raise DeclinedError
        args, options = self._uploaded(prototype, args, options)
        model, arrays = dry_run(function, args, options), instances_in((args, options), Handle)
        decline_if(self.needs_finite and not all(map(_is_finite, arrays)))
        common = np.result_type(*(view_of(array).dtype for array in arrays))
        options = {name: value for name, value in options.items() if name not in self.ignored}
        args, options = map_instances(lambda x: self.prepare(x, common), (args, options), Handle)
        result = call_cupy(prototype, theirs, *args, **options)
        taken = [device_buffer_of(x).pointer.mem for x in instances_in((args, options), Handle)]
        result = conformed(prototype, result, model, taken)
        parts = result if isinstance(result, tuple | list) else [result]
        if self.needs_finite and not all(_is_finite(x) for x in parts if hasattr(x, "dtype")):
            raise DeclinedError
        return result

    def _uploaded(self, prototype: Handle, args: Args, options: Options) -> tuple[Args, Options]:
        upload = partial(on_device, prototype)
        leading = list(map(upload, args[: self.operands]))
        others: list[Any] = list(args[self.operands :])
        if self.joins and others and type(others[0]) in (list, tuple):
            decline_if(any(type(part) in WEAK_SCALARS for part in others[0]))
            others[0] = list(map(upload, others[0]))
        decline_if(not is_understood([*others, *options.values()]))
        others, options = map_instances(upload, (others, options), (Handle, np.ndarray))
        return [*leading, *others], options
