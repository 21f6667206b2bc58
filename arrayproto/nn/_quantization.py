"""`quantize`: arrays and models that hold integers with a scale."""

import copy
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from arrayproto.autodiff.tracks import value_of
from arrayproto.backends.api import evaluate
from arrayproto.backends.interface.array import Array
from arrayproto.common.providers import public
from arrayproto.common.trees import map_instances
from arrayproto.core.handle import Duck
from arrayproto.core.registry import Function
from arrayproto.nn._integers import Quantizable, codes_and_scale
from arrayproto.nn._module import Module, placed


@public
class QuantizedArray(NDArrayOperatorsMixin):
    """Read-only floats that are held as integers. NumPy's functions convert them in their kernels.

    Attributes
    ----------
    codes : array
        The integers.
    scale : array
        What they are multiplied by. It broadcasts against them.
    """

    def __init__(self, codes: Duck, scale: Duck) -> None:
        self.codes, self.scale = codes, scale

    def dequantize(self) -> Any:
        """Return the floats. A large array of them takes no memory until it is needed."""
        return self.codes.astype(self.scale.dtype) * self.scale

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the floats."""
        return self.scale.dtype

    @property
    def storage_dtype(self) -> np.dtype[Any]:
        """The dtype of the integers."""
        return self.codes.dtype

    @property
    def nbytes(self) -> int:
        """The bytes of the integers and the scale."""
        return int(self.codes.nbytes + self.scale.nbytes)

    @property
    def T(self) -> "QuantizedArray":
        """As ``ndarray.T``."""
        return QuantizedArray(self.codes.T, self.scale.T)

    def _values(self) -> Any:
        values = self.dequantize()
        values.setflags(write=False)  # a write must fail, rather than be lost with them
        return values

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("codes", "scale"):
            raise AttributeError(name)
        is_about_layout = name in ("shape", "ndim", "size", "device")
        return getattr(self.codes if is_about_layout else self._values(), name)

    def __getitem__(self, key: Any) -> Any:
        return self.codes[key].astype(self.dtype) * np.broadcast_to(self.scale, self.shape)[key]

    def __len__(self) -> int:
        return len(self.codes)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Duck:
        if copy is False:
            raise ValueError("a quantised array has no floats in memory to share")
        return np.asarray(self.dequantize(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        inputs, options = map_instances(QuantizedArray._values, (inputs, options), QuantizedArray)
        ranks = [np.ndim(x) for x in inputs] if ufunc is np.matmul and not options else []
        if ranks in ([2, 1], [1, 2]) and inputs[0].shape[-1] == len(inputs[1]):
            left, right = inputs  # as a sum of products it fuses, where BLAS would need the floats
            return (left * right).sum(1) if ranks[0] == 2 else (left[:, None] * right).sum(0)
        return getattr(ufunc, method)(*inputs, **options)

    def __array_function__(self, function: Function, types: object, args: Any, options: Any) -> Any:
        args, options = map_instances(QuantizedArray._values, (args, options), QuantizedArray)
        return function(*args, **options)

    def __repr__(self) -> str:
        facts = f"shape={self.shape}, dtype={self.dtype}, storage={self.storage_dtype}"
        return f"QuantizedArray({facts})"


def _quantized_array(data: object, dtype: str, axis: int | None) -> QuantizedArray:
    array = value_of(data) if isinstance(data, Array) else placed(data)
    if array.dtype.kind != "f" or not array.size or not array.ndim:
        raise TypeError(f"only floats can be quantised, not {array.dtype} of shape {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError("NaN and infinities cannot be quantised; see np.nan_to_num")
    own = None if axis is None else normalize_axis_index(axis, array.ndim)
    floats = array.astype(np.result_type(array, np.float32), copy=False)
    codes, scale = codes_and_scale(floats, dtype, tuple(n for n in range(array.ndim) if n != own))
    limit = np.iinfo(dtype).max
    return QuantizedArray(*evaluate(np.clip(codes, -limit, limit).astype(dtype), scale))


def _quantized_model(model: Module, dtype: str, aware: bool) -> Module:
    clone = copy.deepcopy(model)
    layers = [layer for layer in clone.modules() if isinstance(layer, Quantizable)]
    if not layers or any(layer._weight_name not in vars(layer) for layer in layers):
        raise ValueError("the model needs layers with weights that are not quantised already")
    for layer in layers:
        layer.quantized, name = dtype, layer._weight_name
        if not aware:
            weight = _quantized_array(vars(layer).pop(name), dtype, 0)
            layer.register_buffer(f"{name}_codes", weight.codes)
            layer.register_buffer(f"{name}_scale", weight.scale)
    return clone if aware else clone.eval()


@public
def quantize(
    obj: object, dtype: DTypeLike = "int8", axis: int | None = None, *, aware: bool = False
) -> Any:
    """Return a copy of an array or a model that holds integers, with a scale that keeps zero exact.

    Parameters
    ----------
    obj : array_like or Module
        Finite floats; or a model, whose `Linear`, `Conv2D` and `MultiHeadAttention` layers get a
        scale for each output channel, and round each vector or image of their input as it comes.
    dtype : {"int8", "int16"}
        The integers.
    axis : int, optional
        For an array, the axis along which each index has its own scale. By default all share one.
    aware : bool, default False
        For a model: keep the floats, but compute as if they were rounded, so that training can
        adapt to that. Quantise the result when it is trained.

    Returns
    -------
    array or Module
        An array has ``codes``, ``scale`` and ``dequantize()``, and NumPy's functions take it.

    Examples
    --------
    >>> q = quantize([0.5, -1.27])
    >>> q.codes.tolist(), float(np.abs(q).sum())
    ([50, -127], 1.77)
    """
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    if name not in ("int8", "int16"):
        raise ValueError(f"dtype must be 'int8' or 'int16', not {dtype!r}")
    if isinstance(obj, Module):
        if axis is not None:
            raise TypeError("a model has a scale for each output channel; leave axis out")
        return _quantized_model(obj, name, aware)
    if aware:
        raise TypeError("aware=True is for a model")
    return _quantized_array(obj, name, axis)
