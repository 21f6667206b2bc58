"""Arrays that stand for the values of an ONNX graph, and add to it as NumPy is called on them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

from arrayproto.autodiff.tracks import value_of
from arrayproto.common.errors import ArrayProtoError, name_of
from arrayproto.common.providers import public
from arrayproto.common.trees import map_instances
from arrayproto.core.handle import Slots
from arrayproto.core.registry import Function
from arrayproto.protocol import NOT_GIVEN, ArrayFunction

# Each NumPy function's translation, which takes the graph and the function's own arguments.
TRANSLATIONS: dict[object, Function] = {}


@public
class ExportError(ArrayProtoError, NotImplementedError):
    """ONNX cannot express something."""


class Operator(NamedTuple):
    """A node of the graph. Its result has the name of its position."""

    kind: str
    inputs: list[str]
    attributes: dict[str, Any]


def _is_given(option: str, value: object) -> bool:
    """Tell whether an option was given. For an axis, None is not always the default."""
    return value is not NOT_GIVEN and (value is not None or option == "axis")


class Graph:
    """The graph of operators and constants that one run of a function records."""

    def __init__(self) -> None:
        self.operators: list[Operator] = []
        self.constants: dict[str, Any] = {}
        self.inputs: list[Symbol] = []
        self.outputs: list[Symbol] = []

    def symbol(self, value: object, dtype: DTypeLike | None = None) -> "Symbol":
        """Return any operand as a symbol, of `dtype` if that is given."""
        if isinstance(value, Symbol):
            if dtype is None or value.dtype == dtype:
                return value
            return self.add("Cast", [value], value.value.astype(dtype), to=dtype)
        name = f"constant_{len(self.constants)}"
        self.constants[name] = np.array(value_of(value), dtype)
        return Symbol(self, name, self.constants[name])

    def add(
        self, kind: str, inputs: Sequence[object], value: Any, /, **attributes: Any
    ) -> "Symbol":
        """Add an operator, given its result for the example. An input may be None."""
        if np.asarray(value).dtype.kind not in "biuf":
            raise ExportError(f"ONNX cannot compute with {np.asarray(value).dtype}")
        names = ["" if x is None else self.symbol(x).name for x in inputs]
        self.operators.append(Operator(kind, names, attributes))
        return Symbol(self, f"value_{len(self.operators) - 1}", value)

    def call(self, function: Function, args: Sequence[object], options: dict[str, Any]) -> Any:
        """Return the result of a NumPy function."""
        options = {k: v for k, v in options.items() if _is_given(k, v)}
        if function not in TRANSLATIONS and type(function) is ArrayFunction:
            return function._implementation(*args, **options)
        translate = TRANSLATIONS.get(function) or TRANSLATIONS.get(name_of(function))
        if translate is None:
            raise ExportError(f"ONNX cannot express {name_of(function)}; write it in another way")
        out = options.pop("out", None)
        try:
            result = translate(self, *args, **options)
        except TypeError as error:
            call = f"this call of {name_of(function)}"
            raise ExportError(f"ONNX cannot express {call}: {error}") from error
        if out is None:
            return result
        target = out[0] if type(out) is tuple else out
        target[...] = result
        return target


def example(value: object) -> Any:
    """Return nested arguments with each of our arrays as an ndarray."""

    def plain(x: object) -> object:
        return x.value if isinstance(x, Symbol) else np.asarray(value_of(x))

    return map_instances(plain, value, Slots)


def _method(name: str) -> Function:
    return lambda self, *args, **options: getattr(np, name)(self, *args, **options)


def _refusal(what: str) -> Function:
    def refuse(self: object, *args: object, **options: object) -> NoReturn:
        raise ExportError(f"ONNX cannot express {what}, since that needs the values of the inputs")

    return refuse


class Symbol(Slots, NDArrayOperatorsMixin):
    """A value in the graph, with an example of it.

    A view remembers how it was made from the symbol that owns the memory. After a write it is made
    again, and a write into it becomes a scatter into the owner.
    """

    __slots__ = ("_example", "_name", "_owner", "_remake", "_version", "graph")

    def __init__(self, graph: Graph, name: str, value: ArrayLike) -> None:
        self.graph, self._name, self._example = graph, name, np.asarray(value)
        self._owner: Symbol | None = None  # None if this symbol owns its memory
        self._remake: Callable[[Symbol], Symbol] = lambda x: x
        self._version = 0

    def viewed(self, make: Callable[["Symbol"], "Symbol"]) -> "Symbol":
        """Return what a function makes of this symbol, as a view of it."""
        view, earlier = make(Symbol(self.graph, self.name, self.value)), self._remake
        view._owner = self if self._owner is None else self._owner
        view._remake, view._version = lambda x: make(earlier(x)), view._owner._version
        return view

    def _current(self) -> "Symbol":
        if self._owner is not None and self._version != self._owner._version:
            again, self._version = self._remake(self._owner), self._owner._version
            self._name, self._example = again._name, again._example
        return self

    name = property(lambda self: self._current()._name)
    value = property(lambda self: self._current()._example)
    shape = property(lambda self: self._example.shape)
    dtype = property(lambda self: self._example.dtype)
    ndim = property(lambda self: self._example.ndim)
    size = property(lambda self: self._example.size)
    T, mT, real = (property(_method(name)) for name in ("transpose", "matrix_transpose", "real"))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        is_scalar = not self.ndim and self._owner is None
        if is_scalar and options.get("out", [None])[0] is self is inputs[0]:
            del options["out"]  # `+=` makes a new scalar, and leaves other names for it alone
        return self.graph.call(function, inputs, options)

    def __array_function__(self, function: Function, types: object, args: Any, options: Any) -> Any:
        return self.graph.call(function, args, options)

    def __getitem__(self, key: object) -> Any:
        return self.graph.call(np.ndarray.__getitem__, (self, key), {})

    def __setitem__(self, key: object, value: object) -> None:
        owner = self if self._owner is None else self._owner
        new = self.graph.call(np.ndarray.__setitem__, (self, key, value), {})
        owner._name, owner._example, owner._version = new.name, new.value, owner._version + 1

    def __len__(self) -> int:
        return len(self._example)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not callable(getattr(np.ndarray, name, None)):
            raise AttributeError(name)
        if name in ("sort", "item", "tolist") or not hasattr(np, name):
            raise ExportError(f"ONNX cannot express ndarray.{name}")
        return _method(name).__get__(self)

    def copy(self, order: object = None) -> "Symbol":
        """As ``ndarray.copy``."""
        return self.graph.add("Identity", [self], self.value.copy())

    def astype(self, dtype: DTypeLike, *args: object, **options: object) -> "Symbol":
        """As ``ndarray.astype``."""
        return self.graph.symbol(self, np.dtype(dtype)).copy()

    def reshape(self, *shape: object, **options: object) -> Any:
        """As ``ndarray.reshape``."""
        return self.graph.call(np.reshape, (self, shape[0] if len(shape) == 1 else shape), options)

    def transpose(self, *axes: object) -> Any:
        """As ``ndarray.transpose``."""
        order = axes[0] if len(axes) == 1 else axes or None
        return self.graph.call(np.transpose, (self, order), {})

    def flatten(self) -> Any:
        """As ``ndarray.flatten``."""
        return self.reshape(-1).copy()

    __bool__, __array__ = _refusal("a branch"), _refusal("a conversion to an ndarray")
    __float__ = __int__ = __index__ = _refusal("a conversion to a number")
