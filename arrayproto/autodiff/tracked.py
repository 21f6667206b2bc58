"""The array type that tracks gradients."""

import operator
import sys
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray

from arrayproto.autodiff import dispatch, leaves, writes
from arrayproto.autodiff.backward import add_to_leaves
from arrayproto.autodiff.refusals import lost_gradient
from arrayproto.autodiff.rules import selection, shapes, sparse
from arrayproto.autodiff.tape import IS_RECORDING, LEAVES
from arrayproto.autodiff.tracks import OURS, Track, track_of, value_of, variable_of
from arrayproto.backends.interface.array import Array
from arrayproto.backends.interface.differentiable import Differentiable
from arrayproto.backends.interface.indexing import FlatIterator
from arrayproto.backends.interface.methods import FUNCTION, Method, Methods, described, with_methods
from arrayproto.common import compiled, display
from arrayproto.core.handle import Duck, Tracer
from arrayproto.core.interop.quirks import Quirks
from arrayproto.core.registry import Function
from arrayproto.ops.arguments import Order
from arrayproto.protocol import is_known


def _attribute(name: str) -> Any:
    return property(operator.attrgetter(f"_track.value.{name}"), doc=f"As ``ndarray.{name}``.")


def _method(name: str) -> Method:
    """Return a method that is NumPy's function of the same name."""
    function = getattr(np, name)
    return described(lambda *args, **options: dispatch.call(args[0], function, args, options), name)


def _part(name: str) -> Any:
    get = _method(name)
    return property(get, lambda self, values: get(self).__setitem__(..., values))


def _in_place_method(name: str) -> Method:
    def method(self: Duck, *args: object, **options: object) -> None:
        self[...] = getattr(np, name)(self, *args, **options)

    return described(method, name)


def _reading(name: str) -> Method:
    """Return a method whose result could carry no gradient."""
    return described(lambda self, *args, **kw: getattr(value_of(self), name)(*args, **kw), name)


def _conversion(name: str, what: str, is_explicit: bool = False) -> Method:
    """Return a method that takes the values out. If `is_explicit`, only `grad` refuses it."""

    def method(self: "TrackedArray", *args: object, **options: object) -> object:
        self._refuse_leaving(what, is_explicit)
        return getattr(value_of(self), name)(*args, **options)

    return described(method, name)


def _operators(name: str, ufunc: np.ufunc) -> tuple[Method, Method, Method]:
    """Return an operator in its three forms, which go straight to the handler if they can."""

    def forward(self: "TrackedArray", other: object) -> object:
        if isinstance(other, (*OURS, int, float)):
            return dispatch.call(self, ufunc, (self, other), {})
        if hasattr(other, "__torch_function__"):
            return NotImplemented
        if sparse.is_sparse(other):
            return sparse.operate(ufunc, self, other)
        return getattr(NDArrayOperatorsMixin, f"__{name}__")(self, other)

    def reflected(self: "TrackedArray", other: object) -> object:
        return sparse.operate(ufunc, other, self) if sparse.is_sparse(other) else ufunc(other, self)

    def in_place(self: "TrackedArray", other: object) -> object:
        return ufunc(self, other) if self._track.is_scalar else ufunc(self, other, out=self)

    quick = partial(compiled.hooked, "tracked_operator")
    return quick(forward, ufunc, False), quick(reflected, ufunc, True), in_place


@Array.register
@with_methods({FUNCTION: _method})
class TrackedArray(Tracer, NDArrayOperatorsMixin, Methods, Differentiable, Quirks):
    """An array whose operations are recorded, so that gradients can flow back through them.

    The arguments of a function under `grad` have this type, as has an array with ``requires_grad``.
    It holds an array of one of the other types, which does the work.
    """

    __slots__ = ()

    _track: Track

    @property
    def _held(self) -> Any:
        return value_of(self)

    _own = writes.writable
    _take_over = staticmethod(leaves.start_tracking)

    def _assign_to(self, target: Any, key: object) -> None:
        if IS_RECORDING.get() and variable_of(self) and target.dtype.kind in "fc":
            leaves.accept_write(target)
            target[key] = self
        else:
            target[key] = value_of(self)

    @compiled.hook("tracked_ufunc")
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        for operand in (*inputs, *options.get("out", ())):
            if not isinstance(operand, OURS) and not is_known(type(operand), "__array_ufunc__"):
                return NotImplemented
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return dispatch.call(self, function, inputs, options)

    def __array_function__(
        self, function: Function, types: Collection[type], args: Any, options: dict[str, Any]
    ) -> Any:
        if not all(issubclass(t, OURS) or is_known(t, "__array_function__") for t in types):
            return NotImplemented
        return dispatch.call(self, function, args, options)

    @property
    def requires_grad(self) -> bool:
        """Whether a gradient can flow back through the array."""
        return variable_of(self) is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        leaves.set_requires_grad(self, wanted)

    @property
    def is_leaf(self) -> bool:
        """Whether the array is not the result of a tracked operation."""
        return self._track.is_leaf or not self.requires_grad

    @property
    def grad(self) -> Any:
        """The sum of the gradients that `backward` has found, or None. Set it to None to reset."""
        return self._track.grad

    @grad.setter
    def grad(self, gradient: Any) -> None:
        if gradient is not None and np.shape(gradient) != self.shape:
            raise ValueError(f"the gradient has the shape {np.shape(gradient)}, not {self.shape}")
        self._track.grad = gradient

    def backward(
        self, gradient: object = None, retain_graph: bool | None = None, create_graph: bool = False
    ) -> None:
        """Add this result's gradient to the `grad` of each array with ``requires_grad``."""
        retains = create_graph if retain_graph is None else retain_graph
        add_to_leaves(self, gradient, retains, create_graph)

    def detach(self) -> Any:
        """Return an array with the same memory, through which no gradient flows."""
        view = value_of(self).view()
        root = self._track.owner
        if root.variable is not None and not root.is_leaf:  # the tape would not know of a write
            view.setflags(write=False)
        return view

    def _refuse_leaving(self, what: str, is_explicit: bool = False) -> None:
        variable = variable_of(self) if IS_RECORDING.get() else None
        if variable is None or (variable.node.pullback is None and not self._track.is_leaf):
            return
        if not is_explicit or any(o.is_open and o is not LEAVES for o in variable.node.origins):
            raise lost_gradient(what)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if (stand_in := sparse.stand_in(value_of(self), sys._getframe(1))) is not None:
            return stand_in
        self._refuse_leaving("converting to an ndarray, as np.asarray and plain[...] = x do,")
        if copy is False:
            raise ValueError("a tracked array does not share its memory; use x.detach()")
        values = np.array(value_of(self), dtype)
        values.flags.writeable = bool(copy)  # or a write meant for this array would be lost
        return values

    def to_numpy(self) -> NDArray[Any]:
        """Return the values as an ndarray, unless that would lose a gradient."""
        return np.asarray(self)

    def to_device(self, device: str, /, *, stream: None = None) -> Any:
        """Return the array on a device. Gradients flow back to where it was."""
        return shapes.to_device(self, device, stream)

    __float__ = _conversion("__float__", "float(), as in the math module and plain[i] = x,")
    __complex__ = _conversion("__complex__", "complex()")
    __dlpack__ = _conversion("__dlpack__", "DLPack")
    item, tolist = (_conversion(name, f".{name}()", True) for name in ("item", "tolist"))
    tobytes, tofile, __bool__ = map(_reading, ["tobytes", "tofile", "__bool__"])
    __int__, __format__, __str__ = map(_reading, ["__int__", "__format__", "__str__"])
    __contains__, __dlpack_device__ = map(_reading, ["__contains__", "__dlpack_device__"])
    __len__ = _reading("__len__")

    def _reshape_in_place(self, shape: object) -> None:
        track = track_of(self.reshape(shape))
        if track.parent is not self._track or self._track.is_leaf:
            raise AttributeError("this array cannot take that shape in place; use .reshape()")
        self._track = track

    shape = _attribute("shape").setter(_reshape_in_place)
    dtype, ndim, size = map(_attribute, ["dtype", "ndim", "size"])
    strides, itemsize, nbytes = map(_attribute, ["strides", "itemsize", "nbytes"])
    flags, device, storage_dtype = map(_attribute, ["flags", "device", "storage_dtype"])

    @property
    def base(self) -> Any:
        """The array that this one is a view of, or None."""
        return self._track.root and Tracer.of(self._track.root)

    T, mT = (property(_method(name)) for name in ("transpose", "matrix_transpose"))
    real, imag = map(_part, ["real", "imag"])
    flat = property(lambda self: _Flat(self), lambda self, new: self.flat.__setitem__(..., new))

    put = _method("put")
    sort, partition = map(_in_place_method, ["sort", "partition"])
    astype = shapes.astype

    def copy(self, order: Order = "C") -> Any:
        """As ``ndarray.copy``."""
        return self.astype(self.dtype, order)

    def flatten(self, order: Order = "C") -> Any:
        """As ``ndarray.flatten``."""
        return self.ravel(order).copy()

    def reshape(self, *shape: Any, **options: Any) -> Duck:
        """As ``ndarray.reshape``."""
        return shapes.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Any:
        """As ``ndarray.transpose``."""
        return shapes.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def view(self) -> Any:
        """As ``ndarray.view``, with the same dtype."""
        return self[...]

    def compress(self, condition: Any, axis: int | None = None) -> Duck:
        """As ``ndarray.compress``."""
        return np.compress(condition, self, axis)

    def fill(self, value: object) -> None:
        """As ``ndarray.fill``."""
        self[...] = value

    def setflags(self, write: bool | None = None) -> None:
        """As ``ndarray.setflags``."""
        value_of(self).setflags(write=write)

    __getitem__, __setitem__ = selection.getitem, writes.assign

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    __add__, __radd__, __iadd__ = _operators("add", np.add)
    __sub__, __rsub__, __isub__ = _operators("sub", np.subtract)
    __mul__, __rmul__, __imul__ = _operators("mul", np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators("truediv", np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floordiv", np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators("mod", np.remainder)
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul", np.matmul)
    _power, __rpow__, __ipow__ = _operators("pow", np.power)

    def __pow__(self, exponent: object) -> Any:
        is_square = type(exponent) is int and exponent == 2
        return np.square(self) if is_square else self._power(exponent)

    def __round__(self, decimals: int | None = None) -> Any:
        if decimals is None:
            return operator.index(round(value_of(self)[()]))
        return self.round(decimals)

    def __repr__(self) -> str:
        opening = repr(value_of(self)).removesuffix(")")
        return f"{opening}, requires_grad=True)" if self.requires_grad else f"{opening})"

    _repr_html_ = display.array_as_html

    def __copy__(self) -> object:
        return self.copy("K")

    def __deepcopy__(self, memo: dict[int, object]) -> object:
        return value_of(self).copy("K").requires_grad_() if self._track.is_leaf else self.copy("K")

    def __reduce__(self) -> tuple[Any, ...]:
        self._refuse_leaving("pickling", is_explicit=True)
        # The pickle refers to public names only.
        return operator.methodcaller("requires_grad_", self._track.is_leaf), (value_of(self),)


compiled.link(tracked_type=TrackedArray)


class _Flat(FlatIterator):
    """``x.flat`` for a tracked array."""

    def __setitem__(self, key: object, values: object) -> None:
        positions = np.atleast_1d(np.arange(len(self))[value_of(key)]).ravel()
        self.base.put(positions, values)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))
