"""The array type that holds floats in fewer bytes than it computes in."""

import operator
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from arrayproto.backends.interface import methods
from arrayproto.backends.interface.array import Array, checked_config
from arrayproto.backends.interface.differentiable import Differentiable
from arrayproto.backends.interface.indexing import FlatIterator, is_basic
from arrayproto.backends.interface.methods import CONVERSION, FUNCTION, OTHER, Method, Methods
from arrayproto.backends.mixed.calls import Widening
from arrayproto.backends.mixed.config import MixedPrecisionConfig, formats_for
from arrayproto.backends.mixed.formats import BFLOAT16, FORMATS, NATIVE, Format
from arrayproto.backends.mixed.stored import Stored, rounded
from arrayproto.common import devices, display
from arrayproto.common.providers import public
from arrayproto.common.trees import map_instances
from arrayproto.core.handle import Duck, Handle, Tracer, refuse_masked, storage_of
from arrayproto.core.interop import buffers
from arrayproto.core.interop.dlpack import BFLOAT, is_foreign_gpu_array, relabelled
from arrayproto.core.interop.quirks import Quirks, disguise
from arrayproto.core.mirrors import printable
from arrayproto.protocol import OVERRIDES, override_of

_REDUCTIONS = frozenset("sum prod mean var std max min argmax argmin any all".split())
_PICKLE_VERSION = 1


def _floats_of(data: Any) -> tuple[Duck, Format]:
    """Return data as an array of one of NumPy's float types, and the type that it came in."""
    refuse_masked(data)
    if isinstance(data, Widening):
        data = data._wide()
    elif is_foreign_gpu_array(data):
        data = devices.find("auto").make(data)
    elif not isinstance(data, Handle):
        data = np.asarray(data)
    given = FORMATS.get(data.dtype.name)
    if given is None:
        raise TypeError(
            f"a MixedPrecisionArray cannot hold {data.dtype} data; convert it with astype to one "
            f"of {', '.join(FORMATS)}"
        )
    return data.astype(given.container if given in NATIVE.values() else "f", copy=False), given


def _attribute(name: str) -> Any:
    """Return a property that the bits share with the values."""
    return property(lambda self: getattr(self._held, name), doc=f"As ``ndarray.{name}``.")


def _rearrangement(name: str) -> Any:
    """Return a property that is a view."""

    def get(self: Widening) -> Any:
        return self._rearranged(getattr(self._held, name))

    def put(self: "MixedPrecisionArray", value: object) -> None:
        self[...] = value

    return property(get, put if name == "real" else None, doc=f"As ``ndarray.{name}``.")


def _memory(name: str) -> Any:
    """Return a property through which the caller can reach the memory."""

    def get(self: "MixedPrecisionArray") -> Any:
        self._refuse_sharing(AttributeError)
        return getattr(self._held, name)

    return property(get, doc=f"As ``ndarray.{name}``.")


def _method(name: str) -> Method:
    plain, function = getattr(np.ndarray, name), methods.function_for(name)

    def run(array: object, /, *args: object, **kwargs: object) -> Any:
        return getattr(array, name)(*args, **kwargs)

    def method(self: Widening, /, *args: object, **kwargs: object) -> Any:
        is_plain = name in _REDUCTIONS and len(args) < 2 and kwargs.keys() <= {"axis", "keepdims"}
        if is_plain and function not in OVERRIDES:  # Nothing else needs widening, or is written.
            return self._result(getattr(self._wide(), name)(*args, **kwargs))
        return self._call(function if function in OVERRIDES else plain, run, (self, *args), kwargs)

    return method


def _conversion(name: str) -> Method:
    """Return a method whose result is not an array."""
    return lambda self, *args, **kwargs: getattr(self._wide(), name)(*args, **kwargs)


def _operator(name: str, ufunc: np.ufunc) -> Method:
    """Return an operator that does more than its ufunc, for numbers, text and sparse matrices."""

    def method(self: Widening, other: object) -> Any:
        is_an_array = hasattr(other, "__array_ufunc__") or isinstance(other, list | tuple)
        if is_an_array or override_of(ufunc, type(self)):
            return getattr(Widening, f"__{name}__")(self, other)
        return self._result(getattr(operator, name)(self._wide(), other))

    return method


@public
@Array.register
@methods.with_methods({FUNCTION: _method, OTHER: _method, CONVERSION: _conversion})
class MixedPrecisionArray(Widening, Methods, Differentiable, Quirks):
    """An array of floats that are held in a narrow type, and computed with in a wider one.

    It acts as an array of the wider type, its `dtype`. Values are rounded to the narrow one at
    three points only: here, when they are written into the array, and as operands of matrix
    products and convolutions. Views and copies stay narrow. All other results are held as they are
    computed.

    Parameters
    ----------
    data : array_like
        Real floats, which are copied. One of the other array types keeps its device, and anything
        else picks its own.
    config : MixedPrecisionConfig, optional
        The two types.

    Warns
    -----
    PrecisionWarning
        Whenever a finite value is too large for the narrow type, and becomes infinite.

    Examples
    --------
    >>> x = MixedPrecisionArray([0.1, 0.25])
    >>> x.dtype, x.storage_dtype, x.nbytes
    (dtype('float64'), dtype('float32'), 8)
    >>> (x * 10).tolist()
    [1.0000000149011612, 2.5]
    """

    __slots__ = ()

    if not TYPE_CHECKING:
        __class__ = disguise

    def __init__(self, data: ArrayLike, config: MixedPrecisionConfig | None = None) -> None:
        config = checked_config(config, MixedPrecisionConfig())
        floats, given = _floats_of(data)
        held_as = data._stored.format if isinstance(data, Widening) else given
        storage, compute = formats_for(floats, given, held_as, config)
        self._stored = rounded(floats, storage, compute.container)
        self._rounding, self._base = storage, None
        if (pending := storage_of(self._held)) is not None:
            pending.materialise()  # Otherwise its graph would keep the wide data alive.

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type that the values are computed in."""
        return self._stored.dtype

    @property
    def storage_dtype(self) -> np.dtype[Any]:
        """The type that the values are held in."""
        return self._stored.format.dtype

    @property
    def nbytes(self) -> int:
        """The bytes that the elements take, in `storage_dtype`."""
        return int(self._held.nbytes)

    def at_precision(self, storage: DTypeLike, compute: DTypeLike | None = None) -> Self:
        """Return a copy that is held in another type, on the same device.

        Parameters
        ----------
        storage : str or dtype
            As in `MixedPrecisionConfig`.
        compute : str or dtype, optional
            The default is `dtype`, or `storage` if that is wider.
        """
        return type(self)(self, MixedPrecisionConfig(storage, compute))

    @property
    def device(self) -> str:
        """The name of the device that holds the data."""
        return str(self._held.device)

    def to_device(self, device: str, /, *, stream: None = None) -> "MixedPrecisionArray":
        """Return the array on a device, in the same types. See `Array.to_device`."""
        moved: MixedPrecisionArray = self._rearranged(self._held.to_device(device, stream=stream))
        return moved

    def to_numpy(self) -> NDArray[Any]:
        """Return the values as an ndarray of `dtype`: a copy, if they are held in another type."""
        return np.asarray(self)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            self._refuse_sharing(ValueError)
        plain = np.array(self._wide(), dtype, copy=copy)
        is_stand_in = self._stored.is_narrow and not copy and plain.dtype == self.dtype
        if is_stand_in and buffers.is_for_a_library(sys._getframe(1)):
            return buffers.watched(plain, "a mixed-precision array")
        return plain

    def __dlpack__(self, **options: object) -> Any:
        """Share the memory as it is held, so as `storage_dtype`."""
        capsule = self._held.__dlpack__(**options)
        return relabelled(capsule, BFLOAT) if self._stored.format is BFLOAT16 else capsule

    def __dlpack_device__(self) -> Any:
        return self._held.__dlpack_device__()

    ndim, size, flags = map(_attribute, ["ndim", "size", "flags"])
    T, mT, real, imag = map(_rearrangement, ["T", "mT", "real", "imag"])
    data, ctypes, getfield = map(_memory, ["data", "ctypes", "getfield"])
    __cuda_array_interface__ = _memory("__cuda_array_interface__")

    @property
    def shape(self) -> tuple[int, ...]:
        """As ``ndarray.shape``."""
        return tuple(self._held.shape)

    @shape.setter
    def shape(self, shape: object) -> None:
        self._held.shape = shape

    @property
    def itemsize(self) -> int:
        """The bytes of an element of `dtype`."""
        return self.dtype.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        """The strides that the array would have if it were held in `dtype`."""
        return tuple(step * self.itemsize // self._held.itemsize for step in self._held.strides)

    @property
    def base(self) -> Any:
        """The array that this one is a view of, or None."""
        return self._base

    @property
    def flat(self) -> Any:
        """As ``ndarray.flat``."""
        return _NarrowFlatIterator(self) if self._stored.is_narrow else self._held.flat

    @flat.setter
    def flat(self, values: object) -> None:
        self.flat[:] = values

    __bytes__, __contains__ = map(_conversion, ["__bytes__", "__contains__"])

    def item(self, *index: object) -> float:
        """As ``ndarray.item``."""
        return float(self._rearranged(self._held.dtype.type(self._held.item(*index))))

    def fill(self, value: Any) -> None:
        """As ``ndarray.fill``."""
        cell = np.empty(())
        cell.fill(value)
        self[...] = cell

    def view(self, *args: object, **kwargs: object) -> Any:
        """As ``ndarray.view``. Narrow memory cannot be viewed as another type."""
        if args or kwargs:
            self._refuse_sharing(TypeError)
            return self._result(self._held.view(*args, **kwargs))
        return self._rearranged(self._held.view())

    def setflags(self, write: object = None, align: object = None, uic: object = None) -> None:
        """As ``ndarray.setflags``."""
        self._held.setflags(write, align, uic)

    def resize(self, *shape: object, refcheck: bool = True) -> None:
        """As `Array.resize`."""
        self._held.resize(*shape, refcheck=refcheck)

    def __getitem__(self, key: object) -> Any:
        return (self._rearranged if is_basic(key) else self._gathered)(self._held[key])

    def __setitem__(self, key: object, value: object) -> None:
        if isinstance(value, Tracer):
            value._assign_to(self, key)
        elif isinstance(value, Widening) and value._stored[1:] == self._stored[1:]:
            self._held[key] = value._held
        else:
            self._stored.assign(key, map_instances(lambda x: x._wide(), value, Widening))

    def __delitem__(self, key: object) -> None:
        del self._held[key]

    def __len__(self) -> int:
        return len(self._held)

    def __iter__(self) -> Iterator[Any]:
        return map(self._rearranged, self._held)

    __eq__, __ne__ = _operator("eq", np.equal), _operator("ne", np.not_equal)
    __pow__, __matmul__ = _operator("pow", np.power), _operator("matmul", np.matmul)

    def _printable(self) -> NDArray[Any]:
        bits, held_as, dtype = self._stored
        return printable(self, lambda key: held_as.widened(bits[key]._peek(), dtype), {})

    __str__, __format__, _repr_html_ = Array.__str__, Array.__format__, display.array_as_html

    def __repr__(self) -> str:
        prefix = f"{type(self).__name__}("
        values = np.array2string(self._printable(), separator=", ", prefix=prefix)
        return f"{prefix}{values}, dtype={self.dtype}, storage={self._stored.format.name})"

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: dict[int, object]) -> Any:
        return self.copy("K")

    def __getstate__(self) -> tuple[Any, ...]:
        bits, held_as, dtype = self._stored
        return _PICKLE_VERSION, bits, held_as.name, dtype.name, self._rounding.name

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if state[0] != _PICKLE_VERSION:
            raise ValueError("this array was pickled by a later arrayproto; upgrade to load it")
        _, bits, held_as, dtype, rounding = state
        self._stored = Stored(bits, FORMATS[held_as], np.dtype(dtype))
        self._rounding, self._base = FORMATS[rounding], None


class _NarrowFlatIterator(FlatIterator):
    """``x.flat`` for a narrow array."""

    def __setitem__(self, key: object, values: object) -> None:
        wide = self.base._wide()
        wide.flat[key] = values
        self.base[...] = wide


class MayNarrow(Array):
    """The base of the types whose config has a ``mixed_precision`` flag."""

    __slots__ = ()

    def __new__(cls, data: Any = None, config: Any = None, *args: Any, **options: Any) -> Any:
        """Return floats as a `MixedPrecisionArray` over this type, if the config asks for that."""
        if getattr(config, "mixed_precision", False) is not True:
            return super().__new__(cls)
        if not options.get("copy", True):
            raise ValueError("mixed_precision=True has to convert the data; drop copy=False")
        make: Any = partial(cls, config=replace(config, mixed_precision=False), **options)
        refuse_masked(data)
        data = make(data) if is_foreign_gpu_array(data) else data
        data = data if isinstance(data, Array) else np.asarray(data)
        if data.dtype.name not in FORMATS:
            return super().__new__(cls)
        # It is narrowed where it is, so that only half the bytes travel.
        is_narrow = isinstance(data, Widening) and data._stored.is_narrow
        mixed = data if is_narrow else MixedPrecisionArray(data)
        return mixed._new_like(mixed._stored._replace(bits=make(mixed._held)))
