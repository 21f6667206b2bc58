"""Record one operation: turn its operands into nodes, and its node into a result or a write."""

import math
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import lru_cache, wraps
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import compiled, limits
from arrayproto.common.errors import DeclinedError
from arrayproto.common.hooks import Cause
from arrayproto.common.locking import LOCK
from arrayproto.core import evaluation
from arrayproto.core.executables import PROGRESS
from arrayproto.core.handle import Handle, has_mask
from arrayproto.core.storage import Storage, limit_pending, materialise_together
from arrayproto.jit.ir import layout, nodes, signals
from arrayproto.jit.ir.layout import Shape, Strides
from arrayproto.jit.ir.nodes import Node
from arrayproto.jit.ir.ops import (
    CODES,
    DTYPES,
    LONGDOUBLE_EQUALS_DOUBLE,
    SCALAR,
    VIEW,
    DType,
    Op,
    loop_dtypes,
)
from arrayproto.runtime import views

_F = TypeVar("_F", bound=Callable[..., object])

# Python's own numbers, which take their dtype from the other operands.
WEAK_SCALARS = frozenset([int, float, complex])
_TAKEN_AS_THEY_ARE = WEAK_SCALARS | {np.ndarray, *(np.dtype(code).type for code in CODES)}

# Whether a result with no axes may stay a pending array, instead of becoming a scalar at once.
KEEPS_ARRAYS: ContextVar[bool] = ContextVar("arrayproto_keeps_arrays", default=False)

# All that decides what an operation makes of an operand: its shape, strides, and dtype or type.
OperandLayout = tuple[Shape, Strides, Any]


def as_operands(values: Iterable[Any]) -> list[Any] | None:
    """Return each value as a handle, an ndarray or a number, or None if one is something else."""
    operands = list(values)
    for position, value in enumerate(operands):
        kind = type(value)
        if isinstance(value, Handle) or kind in _TAKEN_AS_THEY_ARE:
            continue
        if kind not in (bool, list, tuple, np.memmap) or has_mask([value]):
            return None
        try:
            operands[position] = np.asarray(value)
        except ValueError:
            return None
    # Caches are keyed by dtype, so they would mix up the answers for the two.
    if LONGDOUBLE_EQUALS_DOUBLE and any(map(_is_longdouble, operands)):
        return None
    return operands


def _is_longdouble(operand: object) -> bool:
    return type(operand) not in WEAK_SCALARS and geometry(operand).dtype.char in "gG"


def own(prototype: Handle, operand: object) -> Any:
    """Return an operand as one of our arrays: itself, or else one like `prototype`."""
    return operand if isinstance(operand, Handle) else prototype._adopted(np.asarray(operand))


def geometry(operand: object) -> Any:
    """Return something with an operand's shape, strides and dtype, or a Python number itself."""
    return operand._view if isinstance(operand, Handle) else operand


def layouts_of(operands: Iterable[Any]) -> tuple[OperandLayout, ...]:
    """Return the layouts of operands."""
    layouts: list[OperandLayout] = []
    for operand in operands:
        if type(operand) in WEAK_SCALARS:
            layouts.append(((), (), type(operand)))
        else:
            data = operand._view if isinstance(operand, Handle) else operand
            layouts.append((data.shape, data.strides, data.dtype))
    return tuple(layouts)


def result_layout(layouts: Iterable[OperandLayout]) -> tuple[Shape, Strides] | None:
    """Return the shape and strides of an elementwise result, or None if there can be none."""
    return layout.elementwise_layout(tuple((shape, strides) for shape, strides, _ in layouts))


class Loop(NamedTuple):
    """The dtypes of an operation's inputs and outputs, and the layout of its result."""

    inputs: tuple[DType, ...]
    outputs: tuple[DType, ...]
    shape: Shape
    strides: Strides


@lru_cache(maxsize=4096)
def resolve(
    ufunc: np.ufunc,
    layouts: tuple[OperandLayout, ...],
    out: DType | None = None,
    dtype: DType | None = None,
    casting: str = "same_kind",
) -> Loop | None:
    """Return the loop for a ufunc's inputs. Further `layouts` only take part in broadcasting."""
    given = [kind for _, _, kind in layouts[: ufunc.nin]]
    try:
        dtypes = loop_dtypes(ufunc, (*given, *[out] * ufunc.nout), dtype, casting)
    except (TypeError, ValueError):
        return None
    found = result_layout(layouts)
    if dtypes is None or found is None or ufunc.signature is not None:
        return None
    return Loop(dtypes[: ufunc.nin], dtypes[ufunc.nin :], *found)


def is_pending(operand: object) -> bool:
    """Tell whether an operand is pending, and is not just a small piece of a larger result."""
    if not isinstance(operand, Handle) or (storage := operand._storage) is None:
        return False
    size, value = operand._view.size, storage.value
    return (
        value is not None
        and storage.is_pending
        and (size >= limits.LAZY_SIZE or size >= value.size)
    )


def is_on_device(operand: object) -> bool:
    """Tell whether NumPy would have to bring an operand back to main memory."""
    return isinstance(operand, Handle) and operand._is_on_device()


def is_worth_recording(
    prototype: Handle, shape: Shape, operands: Iterable[Any], runs_alone: bool = False
) -> bool:
    """Tell whether an operation over `shape` would gain from a kernel on the device of `prototype`.

    `runs_alone` says that no later operation can be fused with it.
    """
    if 0 in shape:
        return False
    size, sizes = math.prod(shape) if shape else KEEPS_ARRAYS.get(), prototype._backend.sizes
    enough = sizes.LAUNCH_SIZE if runs_alone else sizes.LAZY_SIZE
    if size >= enough:
        return True
    return size > 0 and (any(map(is_pending, operands)) or any(map(is_on_device, operands)))


@compiled.hook("scalar")
def read_scalar(array: Handle) -> object:
    """Return the value of an array with no axes."""
    return array._read()[()]


class Unread(NamedTuple):
    """Results with no axes, which become scalars once the lock is free: reading them may wait."""

    arrays: tuple[Handle, ...]

    def read(self) -> object:
        """Return the scalar, or a tuple of them."""
        scalars = tuple(map(read_scalar, self.arrays))
        return scalars if scalars[1:] else scalars[0]


def records(function: _F) -> _F:
    """Make a function hold the graph's lock, and return NotImplemented for a `DeclinedError`."""

    @wraps(function)
    def locked(*args: object, **kwargs: object) -> object:
        with LOCK:
            try:
                result = function(*args, **kwargs)
            except DeclinedError:
                return NotImplemented
        return result.read() if type(result) is Unread else result

    return locked  # type: ignore[return-value]


class Recording:
    """One operation on `size` elements, whose result is an array like `prototype`.

    Attributes
    ----------
    warns : int
        The floating-point errors that the operation should warn of.
    is_eager : bool
        Whether it reads memory that other code can write, and so has to run at once.
    """

    def __init__(self, prototype: Handle, size: int) -> None:
        warns = signals.wanted_warnings(prototype._backend.has_status)
        if warns is None and prototype._backend.is_remote:  # A filter must not gather the data.
            warns = signals.wanted_warnings(can_warn=False)
        if warns is None:
            raise DeclinedError
        self._changes = PROGRESS.changes
        limit_pending()
        self.prototype = prototype
        self.size = size
        self.warns = warns
        self.is_eager = False

    def node(self, operand: Any, dtype: DType | None = None) -> Node:
        """Return an operand's current value, as `dtype` if that is given."""
        if not isinstance(operand, Handle):
            if type(operand) in WEAK_SCALARS:
                return self.scalar(operand, np.result_type(operand) if dtype is None else dtype)
            node = self._foreign(operand)
        else:
            if operand._backend is not self.prototype._backend:
                operand = self.prototype._colocated(operand)
            storage = operand._storage
            node = (
                self._foreign(operand._view) if storage is None else self._stored(operand, storage)
            )
        return node if dtype is None or node.dtype is dtype else self.cast(node, dtype)

    def scalar(self, value: Any, dtype: DType) -> Node:
        """Return a number as `dtype`."""
        if dtype not in DTYPES or (isinstance(value, complex) and dtype.kind not in "cb"):
            raise DeclinedError
        try:
            return nodes.scalar(value, dtype)
        except (OverflowError, ValueError):
            raise DeclinedError from None

    def cast(self, node: Node, dtype: DType) -> Node:
        """Return a node as `dtype`."""
        if node.dtype == dtype:
            return node
        self._check_cast(node.dtype, dtype)
        if node.op is SCALAR:
            return nodes.scalar(node.param.astype(dtype), dtype)
        return nodes.cast(node, dtype, self.warns)

    def copy(self, node: Node, shape: Shape, strides: Strides, dtype: DType) -> Node:
        """Return a new value: a node, broadcast and cast into the given layout."""
        self._check_cast(node.dtype, dtype)
        return nodes.copy(node, shape, strides, dtype, self.warns)

    def apply(self, op: Op, *args: Node, dtype: DType | None = None) -> Node:
        """Return an elementwise operation, whose dtype is by default that of its last argument."""
        dtype = args[-1].dtype if dtype is None else dtype
        return nodes.elementwise(op, args, dtype, self.warns)

    def _notice_sharing(self, node: Node) -> None:
        """Become eager if another thread has exported an input while this one was evaluating."""
        if PROGRESS.changes != self._changes and not self.is_eager:
            sources = (part for part in nodes.walk([node]) if part.is_held)
            self.is_eager = any(part.buffer and part.buffer.is_shared for part in sources)

    def _check_cast(self, before: DType, after: DType) -> None:
        if after not in DTYPES or (before.kind == "c" and after.kind not in "cb"):
            raise DeclinedError

    def _is_cheap_to_copy(self, array: NDArray[Any]) -> bool:
        size = views.distinct(array).size if 0 in array.strides else array.size
        return bool(size < limits.LAZY_SIZE or size * limits.SNAPSHOT_RATIO <= self.size)

    def _stored(self, handle: Handle, storage: Storage) -> Node:
        data, whole = handle._view, storage.value
        strides = views.element_strides(data)
        if whole is not None and whole.buffer is None:
            if whole.shape == data.shape and whole.strides == strides:
                return whole
            if not is_pending(handle):
                storage.materialise(Cause.PARTLY_READ)
        if strides is None or data.dtype not in DTYPES:
            if handle._is_remote:
                raise DeclinedError
            return self._foreign(handle._read())
        if storage.is_shared:
            if self._is_cheap_to_copy(data) and not handle._is_remote:
                return self._foreign(handle._read())
            self.is_eager = True
        return storage.view(data.shape, strides, views.offset(data), data.dtype)

    def _foreign(self, array: NDArray[Any]) -> Node:
        if array.dtype not in DTYPES:
            raise DeclinedError
        if not array.ndim:
            return nodes.scalar(array[()], array.dtype)
        if self.prototype._backend.is_remote:
            array = views.without_gaps(array)
        elif views.element_strides(array) is None or self._is_cheap_to_copy(array):
            array = views.compacted(array)
        else:
            self.is_eager = True
        buffer, offset = self.prototype._backend.adopt(array)
        strides = views.element_strides(array)
        assert strides is not None
        return nodes.view(nodes.source(buffer), array.shape, strides, offset, array.dtype)

    def result(self, node: Node, *others: Node) -> Any:
        """Return what `array` does, but for `records` to turn into scalars if it has no axes."""
        made = self.array(node, *others)
        return made if node.shape or KEEPS_ARRAYS.get() else Unread(made if others else (made,))

    def array(self, node: Node, *others: Node) -> Any:
        """Return a newly made node as an array, or with `others`, a tuple of arrays."""
        if node.op is VIEW:
            strides = layout.dense_like(node.shape, node.strides)
            node = nodes.copy(node, node.shape, strides, node.dtype)
        array = self.prototype._deferred(node)
        arrays = (array, *map(self.prototype._deferred, others)) if others else (array,)
        self._notice_sharing(node)
        is_scalar = not node.shape and not KEEPS_ARRAYS.get()
        if self.is_eager or is_scalar or evaluation.exceeds_caps(node, array._backend):
            cause = Cause.GRAPH_CAP if node.shape else Cause.SCALAR
            storages = [each._storage for each in arrays if each._storage is not None]
            materialise_together(storages, Cause.SHARED_MEMORY if self.is_eager else cause)
        return arrays if others else array

    def store(self, target: Handle, node: Node) -> None:
        """Write a node, broadcast and cast, into an array for which `is_storable` holds."""
        storage, data = target._storage, target._view
        strides = views.element_strides(data)
        assert storage is not None
        assert strides is not None
        storage.notify_watchers()
        value = self.copy(node, data.shape, layout.dense_like(data.shape, strides), data.dtype)
        whole = storage.value if storage.is_pending else None
        if whole is not None and (whole.shape, whole.strides) == (data.shape, strides):
            value.strides = strides  # The old and new strides differ only along axes of length one.
            if storage.replace(value, self._cause_not_to_wait(storage, value)):
                return
        if storage.value is not None:
            storage.materialise(Cause.PARTLY_WRITTEN)
        at_once = self._cause_not_to_wait(storage, value)
        storage.store(nodes.store(value, strides), views.offset(data), at_once)

    def _cause_not_to_wait(self, target: Storage, value: Node) -> Cause | None:
        self._notice_sharing(value)
        if self.is_eager or target.is_shared:
            return Cause.SHARED_MEMORY
        return Cause.GRAPH_CAP if evaluation.exceeds_caps(value, target.backend) else None


def is_storable(target: object) -> bool:
    """Tell whether a kernel can write into an array."""
    if not isinstance(target, Handle) or target._storage is None:
        return False
    data = target._view
    strides = views.element_strides(data) if data.dtype in DTYPES else None
    if strides is None or not views.is_writeable(data):
        return False
    return bool(data.flags.forc or not layout.repeats_elements(data.shape, strides))


def _store(target: Handle, node: Node) -> None:
    Recording(target, node.size).store(target, node)


def _enforce_caps(storage: Storage) -> None:
    if storage.value is not None and evaluation.exceeds_caps(storage.value, storage.backend):
        storage.materialise(Cause.GRAPH_CAP)


compiled.link(store=_store, enforce_caps=_enforce_caps, limit_pending=limit_pending)
