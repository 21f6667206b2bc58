"""NumPy's functions in ONNX's operators. NumPy's result for the example gives each its dtype."""

import math
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike, NDArray

from arrayproto.backends.interface.indexing import is_basic
from arrayproto.core.handle import Duck
from arrayproto.core.registry import Function
from arrayproto.nn import _convolution, _operations, _pooling, _windows
from arrayproto.nn._onnx.graph import TRANSLATIONS, ExportError, Graph, Symbol, example
from arrayproto.ops.arguments import Axes
from arrayproto.ops.composed.einstein import as_subscripts
from arrayproto.ops.composed.rebinding import call_rebound

_FAR = 2**62  # past the end of any axis


def _translates(*functions: object) -> Callable[[Function], Function]:
    def register(translation: Function) -> Function:
        TRANSLATIONS.update(dict.fromkeys(functions, translation))
        return translation

    return register


def _integers(values: ArrayLike) -> NDArray[np.int64]:
    return np.array(values, np.int64)


def _refuse(options: Collection[str]) -> None:
    if options:
        raise TypeError(f"{', '.join(options)} is not supported")


def _ufunc(kind: str, ufunc: np.ufunc, graph: Graph, *operands: object, **options: object) -> Any:
    _refuse(options)
    values = example(list(operands))
    given = (type(x) if type(x) in (int, float) else np.asarray(x).dtype for x in values)
    dtypes = ufunc.resolve_dtypes((*given, None))
    if kind in ("And", "Or", "Xor", "Not"):
        dtypes = (np.dtype(bool),) * len(dtypes)
    elif dtypes[0].kind == "b":  # few of ONNX's operators take booleans
        as_numbers = (graph.symbol(x, np.dtype(np.int32)) for x in operands)
        return graph.symbol(ufunc(*as_numbers), dtypes[-1])
    inputs = [graph.symbol(*pair) for pair in zip(operands, dtypes, strict=False)]
    return graph.add(kind, inputs, ufunc(*values))


_UFUNCS = """add:Add subtract:Sub multiply:Mul divide:Div power:Pow negative:Neg absolute:Abs
    exp:Exp log:Log sqrt:Sqrt reciprocal:Reciprocal sin:Sin cos:Cos tan:Tan arcsin:Asin arccos:Acos
    arctan:Atan sinh:Sinh cosh:Cosh tanh:Tanh arcsinh:Asinh arccosh:Acosh arctanh:Atanh floor:Floor
    ceil:Ceil rint:Round sign:Sign maximum:Max minimum:Min positive:Identity conjugate:Identity
    equal:Equal greater:Greater greater_equal:GreaterOrEqual less:Less less_equal:LessOrEqual
    isnan:IsNaN isinf:IsInf logical_and:And logical_or:Or logical_xor:Xor logical_not:Not
    fabs:Abs matmul:MatMul"""
for _name, _kind in (entry.split(":") for entry in _UFUNCS.split()):
    TRANSLATIONS[getattr(np, _name)] = partial(_ufunc, _kind, getattr(np, _name))


def _bitwise(logical: np.ufunc, kind: str, ufunc: np.ufunc, graph: Graph, *operands: object) -> Any:
    are_flags = np.result_type(*example(list(operands))).kind == "b"
    return logical(*operands) if are_flags else _ufunc(kind, ufunc, graph, *operands)


for _name in ("and", "or", "xor", "not"):
    _bits, _flags = getattr(np, f"bitwise_{_name}"), getattr(np, f"logical_{_name}")
    TRANSLATIONS[_bits] = partial(_bitwise, _flags, f"Bitwise{_name.title()}", _bits)


def _erf(graph: Graph, x: Symbol) -> Symbol:
    return graph.add("Erf", [x], np.vectorize(math.erf, [x.dtype])(x.value))


def _spread(x: Symbol, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    count = x.size // x.value.sum(axis).size
    return np.square(x - x.mean(axis, keepdims=True)).sum(axis, keepdims=keepdims) / (count - ddof)


def _dot(a: Duck, b: Duck) -> Duck:
    if not (np.ndim(a) and np.ndim(b)):
        return a * b
    return a @ b if np.ndim(b) < 3 else np.tensordot(a, b, (-1, -2))


def _clip(a: Duck, a_min: ArrayLike | None = None, a_max: ArrayLike | None = None) -> Duck:
    a = a if a_min is None else np.maximum(a, a_min)
    return a if a_max is None else np.minimum(a, a_max)


def _log1p(x: Duck) -> Duck:
    """Make up for the rounding of the sum, as Kahan did."""
    rounded = (1 + x) - 1
    return np.where((rounded == 0) | np.isinf(x), x, np.log(1 + x) * (x / rounded))


def _hypot(x: Duck, y: Duck) -> Any:
    """Square only a ratio, which cannot overflow."""
    large, small = np.maximum(abs(x), abs(y)), np.minimum(abs(x), abs(y))
    return large * np.sqrt(1 + np.square(np.where(large == small, 1, small / large)))


def _logaddexp(x: Duck, y: Duck) -> Duck:
    gap = np.where(x == y, 0, abs(x - y))  # two infinities have no difference
    return np.maximum(x, y) + np.log1p(np.exp(-gap))


def _any(a: Symbol, axis: Axes = None, keepdims: bool = False) -> Any:
    return (a != 0).astype(int).max(axis, keepdims=keepdims) > 0


def _full_like(a: Symbol, fill_value: object, dtype: DTypeLike | None = None) -> Any:
    return np.broadcast_to(a.graph.symbol(fill_value, dtype or a.dtype), a.shape).copy()


def _array(a: Any, dtype: DTypeLike | None = None, **_: object) -> Any:
    whole = a if isinstance(a, Symbol) else np.stack(a)
    return whole.astype(dtype or whole.dtype)


def _swapaxes(a: Symbol, first: int, second: int) -> Any:
    axes = list(range(a.ndim))
    axes[first], axes[second] = axes[second], axes[first]
    return a.transpose(axes)


# These are rewritten as calls of other functions, which have translations.
_DECOMPOSITIONS: dict[object, Function] = {
    np.square: lambda x: x * x,
    np.not_equal: lambda x, y: ~(x == y),
    np.isfinite: lambda x: ~(np.isnan(x) | np.isinf(x)),
    np.log1p: _log1p,
    np.expm1: lambda x: np.tanh(x / 2) * (np.exp(x) + 1),
    np.log2: lambda x: np.log(x) / math.log(2),
    np.log10: lambda x: np.log(x) / math.log(10),
    np.exp2: lambda x: 2.0**x,
    np.hypot: _hypot,
    np.logaddexp: _logaddexp,
    np.add.reduce: lambda array, axis=0, **options: np.sum(array, axis, **options),
    np.dot: _dot,
    np.outer: lambda a, b: np.ravel(a)[:, None] * np.ravel(b),
    np.clip: _clip,
    np.var: _spread,
    np.std: lambda *args, **options: np.sqrt(_spread(*args, **options)),
    np.any: _any,
    np.all: lambda a, axis=None, keepdims=False: ~np.any(a == 0, axis, keepdims=keepdims),
    np.ravel: lambda a, order="C": (a.T if order == "F" else a).reshape(-1),
    np.squeeze: lambda a, axis=None: a.reshape(a.value.squeeze(axis).shape),
    np.swapaxes: _swapaxes,
    np.copy: lambda a: a.copy(),
    np.astype: lambda x, dtype: x.astype(dtype),
    np.real: lambda a: a,
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.result_type: lambda *args: np.result_type(*example(list(args))),
    np.full_like: _full_like,
    np.zeros_like: lambda a, dtype=None: np.full_like(a, 0, dtype),
    np.empty_like: lambda a, dtype=None: np.full_like(a, 0, dtype),
    np.ones_like: lambda a, dtype=None: np.full_like(a, 1, dtype),
    np.asarray: lambda a, dtype=None, **_: a.graph.symbol(a, dtype),
    np.asanyarray: lambda a, dtype=None, **_: a.graph.symbol(a, dtype),
    np.array: _array,
}
for _function, _body in _DECOMPOSITIONS.items():
    TRANSLATIONS[_function] = partial(lambda body, graph, *a, **k: body(*a, **k), _body)


def _trace_numpy_source(function: Function, graph: Graph, *args: object, **options: object) -> Any:
    return call_rebound(function, graph.inputs[0], args, options)


for _function in (
    *(np.moveaxis, np.expand_dims, np.flip, np.matrix_transpose, np.atleast_1d, np.atleast_2d),
    *(np.stack, np.vstack, np.hstack, np.split, np.array_split, np.diff, np.tensordot),
    *(np.linalg.norm, np.polyval),
):
    TRANSLATIONS[_function] = partial(_trace_numpy_source, _function)
for _function in (np.zeros, np.ones, np.empty, np.full, np.arange, np.eye, np.tri):
    TRANSLATIONS[_function] = partial(lambda f, graph, *a, **k: graph.symbol(f(*a, **k)), _function)


def _reduction(
    kind: str, function: Function, graph: Graph, a: Symbol, axis: Axes = None, **options: Any
) -> Symbol:
    _refuse(options.keys() - {"dtype", "keepdims"})
    value = function(a.value, axis, **options)
    axes = _integers(range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim))
    flags = {"keepdims": int(options.get("keepdims", False)), "noop_with_empty_axes": 1}
    return graph.add(kind, [graph.symbol(a, value.dtype), axes], value, **flags)


for _name in ("sum", "mean", "prod", "max", "min", "amax", "amin"):
    _kind = f"Reduce{_name.removeprefix('a').title()}"
    TRANSLATIONS[getattr(np, _name)] = partial(_reduction, _kind, getattr(np, _name))


def _search(
    function: Function, graph: Graph, a: Symbol, axis: Axes = None, *, keepdims: bool = False
) -> Any:
    if axis is None:
        position = function(a.ravel(), 0)
        return position.reshape((1,) * a.ndim) if keepdims else position
    value = function(a.value, axis, keepdims=keepdims)
    kind = "ArgMax" if function is np.argmax else "ArgMin"
    return graph.add(kind, [a], value, axis=axis, keepdims=int(keepdims))


TRANSLATIONS[np.argmax] = partial(_search, np.argmax)
TRANSLATIONS[np.argmin] = partial(_search, np.argmin)


@_translates(np.cumsum)
def _cumsum(graph: Graph, a: Symbol, axis: int | None = None) -> Symbol:
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    value = a.value.cumsum(axis)
    return graph.add("CumSum", [graph.symbol(a, value.dtype), _integers(axis)], value)


@_translates(np.where)
def _where(graph: Graph, condition: Symbol, x: Symbol, y: Symbol) -> Symbol:
    value = np.where(*example([condition, x, y]))
    choices = [graph.symbol(each, value.dtype) for each in (x, y)]
    return graph.add("Where", [graph.symbol(condition, np.dtype(bool)), *choices], value)


@_translates(np.einsum)
def _einsum(graph: Graph, *args: object, optimize: Any = False) -> Symbol:
    subscripts, operands = as_subscripts(args)
    value = np.einsum(subscripts, *example(operands), optimize=optimize)
    inputs = [graph.symbol(x, value.dtype) for x in operands]
    return graph.add("Einsum", inputs, value, equation=subscripts)


@_translates(np.concatenate)
def _concatenate(graph: Graph, arrays: Any, axis: int | None = 0, casting: object = None) -> Symbol:
    if axis is None:
        arrays, axis = [np.ravel(x) for x in arrays], 0
    value = np.concatenate(example(list(arrays)), axis)
    return graph.add("Concat", [graph.symbol(x, value.dtype) for x in arrays], value, axis=axis)


@_translates(np.reshape)
def _reshape(graph: Graph, a: Symbol, shape: Any) -> Symbol:
    shape = a.value.reshape(shape).shape

    def make(x: Symbol) -> Symbol:
        return graph.add("Reshape", [x, _integers(shape)], x.value.reshape(shape))

    return a.viewed(make) if np.may_share_memory(a.value.reshape(shape), a.value) else make(a)


@_translates(np.transpose)
def _transpose(graph: Graph, a: Symbol, axes: Axes = None) -> Symbol:
    order = list(range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim))
    if a.ndim < 2:
        return a
    return a.viewed(lambda x: graph.add("Transpose", [x], x.value.transpose(order), perm=order))


@_translates(np.broadcast_to)
def _broadcast_to(graph: Graph, array: Symbol, shape: tuple[int, ...]) -> Symbol:
    value = np.broadcast_to(array.value, shape)
    return graph.add("Expand", [array, _integers(value.shape)], value)


@_translates(np.pad)
def _pad(
    graph: Graph, array: Symbol, pad_width: Any, mode: Any = "constant", constant_values: float = 0
) -> Symbol:
    if mode not in ("constant", "edge", "reflect", "wrap") or np.ndim(constant_values):
        raise TypeError(f"the mode {mode!r} is not supported")
    fill = {"constant_values": constant_values} if mode == "constant" else {}
    pads = _integers(np.broadcast_to(pad_width, (array.ndim, 2)).T.ravel())
    inputs = [array, pads, np.array(constant_values, array.dtype)]
    return graph.add("Pad", inputs, np.pad(array.value, pad_width, mode, **fill), mode=mode)


@_translates(np.take)
def _take(graph: Graph, a: Any, indices: object, axis: int | None = None) -> Symbol:
    a, axis = (np.ravel(a), 0) if axis is None else (a, normalize_axis_index(axis, np.ndim(a)))
    if np.asarray(example(indices)).dtype.kind not in "iu":
        raise ExportError("ONNX cannot express indexing with a mask here; use np.where")
    value = np.take(example(a), example(indices), axis)
    return graph.add("Gather", [a, graph.symbol(indices, np.dtype(np.int64))], value, axis=axis)


def _bounds(part: slice) -> tuple[int, int, int]:
    step = part.step or 1
    first, beyond = (0, _FAR) if step > 0 else (-1, -_FAR)
    start = first if part.start is None else part.start
    return start, beyond if part.stop is None else part.stop, step


def _sliced(graph: Graph, items: tuple[Any, ...], a: Symbol) -> Symbol:
    value = a.value[items if Ellipsis in items else (*items, ...)]
    real = [x for x in items if x is not None]
    at = real.index(...) if Ellipsis in real else len(real)
    real[at : at + 1] = [slice(None)] * (a.ndim - len(real) + (Ellipsis in real))
    parts = [x if type(x) is slice else slice(x, x + 1 or None) for x in real]
    starts, stops, steps = np.array([_bounds(part) for part in parts]).reshape(-1, 3).T
    bounds = map(_integers, (starts, stops, range(a.ndim), steps))
    cut = graph.add("Slice", [a, *bounds], a.value[tuple(parts)]) if parts else a
    return graph.add("Reshape", [cut, _integers(value.shape)], value)


@_translates(np.ndarray.__getitem__)
def _getitem(graph: Graph, a: Symbol, key: Any) -> Any:
    items = key if type(key) is tuple else (key,)
    if is_basic(key):
        make = partial(_sliced, graph, items)
        return make(a) if np.isscalar(a.value[key]) else a.viewed(make)
    if not all(type(item) is slice and item == slice(None) for item in items[:-1]):
        raise ExportError("ONNX cannot express indexing with more than one array, beside slices")
    return _take(graph, a, items[-1], len(items) - 1)


@_translates(np.ndarray.__setitem__)
def _setitem(graph: Graph, a: Symbol, key: Any, value: Any) -> Any:
    """Return the new value of the symbol that owns the memory."""
    owner, value = a if a._owner is None else a._owner, graph.symbol(value, a.dtype)
    if getattr(key, "dtype", None) == np.bool_ and key.shape == a.shape and not value.ndim:
        key, value = ..., np.where(key, value, a)
    if a is owner and key is Ellipsis:
        return np.broadcast_to(value, a.shape).copy()
    counting = graph.add("Range", list(map(_integers, (0, owner.size, 1))), np.arange(owner.size))
    places = a._remake(counting.reshape(owner.shape))[key]
    updates, places = graph.symbol(np.broadcast_to(value, places.shape).ravel()), places.ravel()
    flat = owner.value.flatten()
    flat[places.value] = updates.value
    return graph.add("ScatterElements", [owner.ravel(), places, updates], flat).reshape(owner.shape)


def _along_window(
    kind: str, function: Function, graph: Graph, x: Symbol, *args: object, **attributes: object
) -> Symbol:
    window = next(arg for arg in args if isinstance(arg, _windows.Window2D))
    value = np.asarray(function(*example([x, *args])))
    attributes.update(kernel_shape=window.size, strides=window.stride, dilations=window.dilation)
    inputs = [graph.symbol(each, value.dtype) for each in (x, *args[: kind == "Conv"])]
    return graph.add(kind, inputs, value, pads=np.ravel(window.padding, "F").tolist(), **attributes)


@_translates(_convolution.convolution)
def _conv(
    graph: Graph, x: Symbol, weight: Symbol, window: object, groups: int, narrow: object
) -> Symbol:
    operands = x, weight, window, groups, None
    return _along_window("Conv", _convolution.convolution, graph, *operands, group=groups)


TRANSLATIONS[_pooling.max_pooling] = partial(_along_window, "MaxPool", _pooling.max_pooling)
TRANSLATIONS[_pooling.average_pooling] = partial(
    _along_window, "AveragePool", _pooling.average_pooling, count_include_pad=1
)
TRANSLATIONS[_operations.normal_cdf] = lambda graph, x: (1 + _erf(graph, x * math.sqrt(0.5))) / 2
TRANSLATIONS[_operations.looked_up] = lambda graph, table, indices: _take(graph, table, indices, 0)
TRANSLATIONS["erf"] = TRANSLATIONS["scipy.special.erf"] = _erf
