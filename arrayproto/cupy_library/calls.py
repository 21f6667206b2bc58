"""Call a CuPy function so that the outcome is NumPy's.

NumPy first rehearses the call on miniatures of the arrays. That checks the arguments, and shows the
dtype, the memory order and the Python type of each result. Whenever NumPy or CuPy objects, the call
is left to the fallback, which raises NumPy's own error if there is one.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial, wraps
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from arrayproto import fallback, views
from arrayproto.backends.cuda.runtime import cupy
from arrayproto.cupy_library import bridge
from arrayproto.errors import ArrayProtoError
from arrayproto.functions.recording import Recording
from arrayproto.functions.rules import Function, records
from arrayproto.handle import Handle, refuse_masked
from arrayproto.ir import layout, signals
from arrayproto.ir.ops import DTYPES, DType

_F = TypeVar("_F", bound=Function)

LIBRARY: dict[Any, Function] = {}

_MINIATURE_EXTENT = 3


class DeclinedError(Exception):
    """The call is one for the fallback."""


def native(*functions: Any) -> Callable[[_F], _F]:
    """Return a decorator that registers an implementation, which may raise `DeclinedError`."""

    def register(implementation: _F) -> _F:
        @wraps(implementation)
        def attempt(like: Handle, /, *args: Any, **options: Any) -> Any:
            if signals.wanted_warnings(can_warn=False) is None:
                return NotImplemented
            try:
                return implementation(like, *args, **options)
            except DeclinedError:
                return NotImplemented

        LIBRARY.update(dict.fromkeys(functions, attempt))
        return implementation

    return register


def on_device(like: Handle, value: Any) -> Any:
    """Return an array, a list or a number as a non-empty array that CuPy can view."""
    if isinstance(value, Handle):
        like._check_device(value)
        value = value._data if value._storage is None else value
    if not isinstance(value, Handle):
        refuse_masked(value)
        if hasattr(value, "__array_ufunc__") and not isinstance(value, np.ndarray):
            raise DeclinedError
        try:
            value = like._adopted(np.asarray(value))
        except ValueError:
            raise DeclinedError from None
    data = value._data
    if not data.size or data.dtype not in DTYPES or views.element_strides(data) is None:
        raise DeclinedError
    return value


def call_cupy(like: Handle, function: Function, *args: Any, **options: Any) -> Any:
    """Call a function with CuPy's views in place of our arrays, and return CuPy's result."""
    with bridge.turn(like, _arrays_in((args, tuple(options.values())))):
        args, options = _with_arrays(bridge.as_cupy, (args, options))
        try:
            return function(*args, **options)
        except (MemoryError, ArrayProtoError):
            raise
        except Exception:
            raise DeclinedError from None


def _arrays_in(value: Any) -> Iterator[Any]:
    if isinstance(value, Handle):
        yield value
    elif type(value) in (list, tuple):
        for item in value:
            yield from _arrays_in(item)


def _is_understood(value: Any) -> bool:
    """Tell whether `_arrays_in` finds all the arrays in an argument."""
    if type(value) in (list, tuple):
        return all(map(_is_understood, value))
    return isinstance(value, Handle | np.ndarray | str | type) or not hasattr(value, "__iter__")


def _with_arrays(convert: Function, value: Any, kinds: Any = Handle) -> Any:
    """Return nested lists, tuples and dicts with the arrays in them converted."""
    if isinstance(value, kinds):
        return convert(value)
    if type(value) is dict:
        return {name: _with_arrays(convert, item, kinds) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)([_with_arrays(convert, item, kinds) for item in value])
    return value


@lru_cache(maxsize=256)
def _miniature_like(shape: layout.Shape, order: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    """Return values that few functions object to: rising from 0 to 1, or identity matrices."""
    strides = [stride * dtype.itemsize for stride in layout.dense_strides(shape, order)]
    miniature = np.ndarray(shape, dtype, np.empty(math.prod(shape), dtype), 0, strides)
    ramp = np.linspace(1, 0, miniature.size)[::-1]
    miniature[...] = np.eye(shape[-2], shape[-1]) if len(shape) > 1 else ramp.reshape(shape)
    miniature.flags.writeable = False
    return miniature


def _miniature(array: Handle) -> NDArray[Any]:
    data = array._data
    shape = tuple([min(extent, _MINIATURE_EXTENT) for extent in data.shape])
    return _miniature_like(shape, tuple(layout.stride_order(data.strides)), data.dtype)


def rehearse(function: Function, args: Any, options: dict[str, Any]) -> Any:
    """Return what NumPy makes of a call on miniatures."""
    args, options = _with_arrays(_miniature, (args, options))
    try:
        with np.errstate(all="ignore"):
            model = function(*args, **options)
    except Exception:
        raise DeclinedError from None
    parts = model if isinstance(model, tuple | list) else [model]
    if any(type(part) is np.ndarray and not views.is_writeable(part) for part in parts):
        raise DeclinedError  # it is a view of a miniature, and only the fallback keeps those
    return model


def conformed(like: Any, result: Any, model: Any, taken: list[Any]) -> Any:
    """Return CuPy's result as ours, in the form of NumPy's `model`.

    `taken` lists the allocations that are in use by other arrays, and gains those of the result.
    """
    if isinstance(model, tuple | list):
        if not isinstance(result, tuple | list) or len(result) != len(model):
            raise DeclinedError
        parts = [conformed(like, *pair, taken) for pair in zip(result, model, strict=True)]
        return getattr(model, "_make", type(model))(parts)
    is_cupys = isinstance(result, cupy().ndarray)
    array = bridge.from_cupy(like, result) if is_cupys else like._adopted(np.asarray(result))
    if array.ndim != np.ndim(model) or np.asarray(model).dtype not in DTYPES:
        raise DeclinedError
    if type(model) is not np.ndarray:
        return type(model)(array[()])
    if not array.size:
        return like._sibling(np.empty(array.shape, model.dtype), None)
    strides = layout.dense_strides(array.shape, layout.stride_order(model.strides))
    ours = views.element_strides(array._data) or ()
    if is_cupys:
        is_alone = not any(result.data.mem is other for other in taken)
        taken.append(result.data.mem)
        moving = [axis for axis, extent in enumerate(array.shape) if extent > 1]
        is_in_order = all(ours[axis] == strides[axis] for axis in moving)
        if is_alone and is_in_order and array.dtype == model.dtype:
            return array
    return laid_out(array, strides, model.dtype)


@records
def laid_out(array: Handle, strides: layout.Strides, dtype: DType) -> Any:
    """Return a copy of an array with the given strides and dtype."""
    recording = Recording(array, array._data.size)
    copy = recording.array(recording.copy(recording.node(array), array._data.shape, strides, dtype))
    copy._settled()  # the original may be memory that another storage writes
    return copy


def _parts(array: Any) -> list[Any]:
    return [array.real, array.imag] if array.dtype.kind == "c" else [array]


def _has_subnormals(array: Any) -> bool:
    tiny = np.finfo(np.float32).smallest_normal
    return any(((np.abs(part) < tiny) & (part != 0)).any() for part in _parts(array))


def _is_finite(array: Any) -> bool:
    return array.dtype.kind not in "fc" or bool(np.isfinite(array).all())


def _widened(array: Any) -> Any:
    return array.astype(np.promote_types(array.dtype, np.float64))


@dataclass(frozen=True)
class Routine:
    """How to make CuPy's function of the same name give NumPy's result.

    Attributes
    ----------
    operands : int
        How many leading arguments are arrays even if given as lists or numbers.
    precision : {"guarded", "common", "double", "given"}
        The dtypes that CuPy is given. Its kernels flush float32 subnormals, so "guarded" widens an
        operand that has any. "common" casts all to the dtype of the result, and "double" widens
        all floats.
    needs_finite : bool
        Whether CuPy differs on NaN or infinity, in the operands or the result.
    ignored : tuple of str
        Keywords that CuPy lacks, and that do not change the result.
    """

    operands: int = 1
    precision: str = "guarded"
    needs_finite: bool = False
    ignored: tuple[str, ...] = ()

    def run(
        self, like: Handle, function: Function, theirs: Function, args: Any, options: dict[str, Any]
    ) -> Any:
        """Return the result of NumPy's `function`, computed by `theirs`."""
        out = options.pop("out", None)
        if out is not None:
            return self._into(out, self.run(like, function, theirs, args, options))
        if not isinstance(function, np.ufunc) and fallback.may_write(function, args, options):
            raise DeclinedError
        args = (*(on_device(like, arg) for arg in args[: self.operands]), *args[self.operands :])
        if not all(map(_is_understood, (*args, *options.values()))):
            raise DeclinedError
        upload = partial(on_device, like)
        args, options = _with_arrays(upload, (args, options), (Handle, np.ndarray))
        model = rehearse(function, args, options)
        arrays = list(_arrays_in((args, tuple(options.values()))))
        if self.needs_finite and not all(map(_is_finite, arrays)):
            raise DeclinedError
        options = {name: value for name, value in options.items() if name not in self.ignored}
        args, options = _with_arrays(partial(self._prepared, model), (args, options))
        result = call_cupy(like, theirs, *args, **options)
        taken = [x._storage.buffer.pointer.mem for x in arrays if x._storage.buffer is not None]
        result = conformed(like, result, model, taken)
        if self.needs_finite and not all(map(_is_finite, _results_in(result))):
            raise DeclinedError
        return result

    def _prepared(self, model: Any, array: Any) -> Any:
        if self.precision == "common":
            return array if array._data.dtype == model.dtype else array.astype(model.dtype)
        if self.precision == "double" and array.dtype.char in "efF":
            return _widened(array)
        is_at_risk = self.precision == "guarded" and array.dtype.char in "fF"
        return _widened(array) if is_at_risk and _has_subnormals(array) else array

    def _into(self, out: Any, result: Any) -> Any:
        (out,) = out if type(out) is tuple and len(out) == 1 else (out,)
        if not isinstance(out, Handle | np.ndarray) or isinstance(result, tuple | list):
            raise DeclinedError
        target: Any = out
        if (target.shape, target.dtype) != (result.shape, result.dtype):
            raise DeclinedError
        target[...] = result
        return target


def _results_in(result: Any) -> list[Any]:
    parts = result if isinstance(result, tuple | list) else [result]
    return [part for part in parts if isinstance(part, Handle | np.generic)]
