"""Cumulative sums, products and extremes. Each line goes in sequence, so the bits are NumPy's."""

from functools import partial
from typing import Any

import numpy as np

from arrayproto.common import limits
from arrayproto.core.handle import Handle, backend_of, view_of
from arrayproto.core.recording import Recording, records
from arrayproto.jit.ir import layout, nodes
from arrayproto.jit.ir.ops import DTYPES, HALF, IDENTITIES, SCAN, DType
from arrayproto.ops.arguments import as_duck, decline_if, is_recordable
from arrayproto.ops.composed.dry_runs import dry_run
from arrayproto.ops.register import rule

# Which of two zeros `fmin` and `fmax` return depends on NumPy's build.
_SCANNED = IDENTITIES.keys() - {np.fmin, np.fmax}


@records
def _record(ufunc: np.ufunc, array: Handle, axis: int, dtype: DType) -> object:
    data = view_of(array)
    recording = Recording(array, data.size)
    _, strides = layout.reduced_layout(data.shape, data.strides, ())
    terms = recording.node(array, dtype)
    return recording.array(nodes.scan(ufunc, terms, axis, strides, recording.warns))


def is_exact(ufunc: np.ufunc, dtype: DType) -> bool:
    """Tell whether a kernel's own instructions give NumPy's bits at each step."""
    is_real = dtype.kind != "c"
    return ufunc in _SCANNED and dtype in DTYPES and dtype != HALF and (is_real or ufunc is np.add)


def _accumulate(
    ufunc: np.ufunc,
    prototype: Handle,
    /,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: object = None,
) -> object:
    decline_if(out is not None or not is_recordable(array) or type(axis) is not int)
    data, backend = view_of(array), backend_of(array)
    decline_if(SCAN not in backend.optional_ops or not -data.ndim <= axis < data.ndim)
    decline_if(data.shape[axis] < 2 or (data.dtype.kind == "c" and dtype is not None))
    has_few_lines = data.size < limits.FEWEST_GPU_LINES * data.shape[axis]
    decline_if(has_few_lines and not backend.computes_on_host)
    dtype = dry_run(ufunc.accumulate, (array, axis, dtype), {}).dtype
    decline_if(not is_exact(ufunc, dtype) or not backend.can_compute(ufunc, (dtype, dtype)))
    return _record(ufunc, array, axis % data.ndim, dtype)


def _cumulative(
    ufunc: np.ufunc, prototype: Handle, /, a: Any, axis: Any = None, *rest: Any, **options: Any
) -> object:
    decline_if(not is_recordable(a))
    if axis is None:
        decline_if(not backend_of(a).computes_on_host)
        a, axis = as_duck(a).ravel(), 0
    return _accumulate(ufunc, prototype, a, axis, *rest, **options)


for _ufunc in _SCANNED:
    rule(_ufunc.accumulate)(partial(_accumulate, _ufunc))
rule(np.cumsum, np.ndarray.cumsum)(partial(_cumulative, np.add))
rule(np.cumprod, np.ndarray.cumprod)(partial(_cumulative, np.multiply))
