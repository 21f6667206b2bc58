"""The types that compiled code can hold, and which of them a value has.

The type of a number is its class. An array's says nothing of its shape or its strides.
"""

import sys
from enum import Enum, IntEnum, auto
from typing import Any, NamedTuple

import numpy as np

from arrayproto.common import compiled, devices
from arrayproto.common.objects import is_a
from arrayproto.core.handle import Handle, backend_of, view_of
from arrayproto.jit.ir.ops import CODES

MOST_AXES = 8
LARGEST_BOUND = 2**62  # A range within this cannot overflow.
_LONGEST_TUPLE, _DEEPEST = 32, 4

PYTHON_NUMBERS = int, float, complex, bool

# The compiled core's number for each class of numbers.
KINDS: dict[type, int] = {np.dtype(code).type: np.dtype(code).num for code in CODES}
_FIRST_OF_PYTHONS = compiled.native.KINDS - 3 if compiled.IS_ON else 0
KINDS |= {kind: number for number, kind in enumerate(PYTHON_NUMBERS, _FIRST_OF_PYTHONS)}

# A result takes its type and backend from one of these: an empty array on "auto", and one on "cpu".
DEVICES = "auto", "cpu"
PROTOTYPES: list[Any] = [None, None]


class ArrayType(NamedTuple):
    """An ndarray or a wrapped array in main memory, with elements of a class."""

    kind: type
    ndim: int

    @property
    def type_code(self) -> int:
        """The dtype and the rank in one word, as the compiled core holds them."""
        return KINDS[self.kind] | np.dtype(self.kind).itemsize << 8 | self.ndim << 16


class SequenceType(NamedTuple):
    """A tuple, a slice, or a list that is only part of an expression."""

    kind: type
    items: tuple["Type", ...]


class RangeType(NamedTuple):
    """A range, whose `step` is zero if it may be any."""

    step: int
    kind: type = range


class Constant(NamedTuple):
    """One object for good, such as None, a dtype or a library's function. It is a value too."""

    identity: int
    value: Any

    def __hash__(self) -> int:
        return self.identity


class Instance(NamedTuple):
    """Any other object, of which only the attributes are used. It is a value too.

    Which object has a number is decided on each way in. Two numbers never share one.
    """

    number: int


class HeldType(NamedTuple):
    """A list or a random generator, which compiled code holds by its address.

    Attributes
    ----------
    item : Type
        What a list's items are likely to be. Any list has this type all the same.
    """

    kind: type
    item: "Type"
    is_held: bool = True


class Absent(Enum):
    """What a variable holds if it is nothing that compiled code can read."""

    OTHER = auto()
    UNBOUND = auto()
    INITIAL = auto()  # It is whatever the variable had on the way in.


Type = type | ArrayType | SequenceType | RangeType | Constant | Instance | HeldType | Absent


NONE = Constant(id(None), None)


def constant(value: object) -> Constant:
    """Return the type and value for one object."""
    value = sys.intern(value) if type(value) is str else value
    return NONE if value is None else Constant(id(value), value)


def admit(device: str) -> int:
    """Let compiled code make arrays on one of `DEVICES`, and return the flags that those have."""
    is_explicit = DEVICES.index(device)
    PROTOTYPES[is_explicit] = devices.prototype(device)
    return 3 if is_explicit else 1


def ndarray_of(value: Any) -> Any:
    """Return an ndarray with the geometry of an array that compiled code can use, or else None."""
    if is_a(value, Handle) and not backend_of(value).is_remote:
        device = DEVICES[not backend_of(value).is_auto_placed]
        admit(device)
        prototype = devices.prototype(device)
        if type(value) is type(prototype) and backend_of(value) is backend_of(prototype):
            value = view_of(value)
    if type(value) is not np.ndarray or not 0 < value.ndim <= MOST_AXES:
        return None
    dtype = value.dtype
    is_plain = dtype.type in KINDS and dtype.isnative and not dtype.metadata
    return value if is_plain and value.flags.aligned else None


def generator_class(kind: type) -> Any:
    """Return NumPy's class of random generators, if a class is that or the drop-in's for it."""
    is_drop_in = type(kind).__name__ == "StandIn" and kind.__module__ == "arrayproto.numpy.random"
    original, random = kind.__base__ if is_drop_in else kind, sys.modules.get("numpy.random")
    return original if random and original in (random.Generator, random.RandomState) else None


def _is_plain(kind: Type) -> bool:
    """Tell whether a type is that of numbers, alone or in tuples and lists."""
    if isinstance(kind, SequenceType):
        return all(map(_is_plain, kind.items))
    return isinstance(kind, type) or (isinstance(kind, HeldType) and kind.kind is list)


def is_boxable(kind: Type) -> bool:
    """Tell whether a helper can make the object for a type in the middle of a run."""
    if isinstance(kind, SequenceType):
        return kind.kind is tuple and all(map(is_boxable, kind.items))
    return not isinstance(kind, Instance)


def type_of(value: Any, depth: int = 0) -> Type:
    """Return the type of some data, and `OTHER` for any other object."""
    kind = type(value)
    if kind in KINDS:
        return Absent.OTHER if kind is int and not -(2**63) <= value < 2**63 else kind
    if (array := ndarray_of(value)) is not None:
        return ArrayType(array.dtype.type, array.ndim)
    if kind is range:
        fits = max(map(abs, (value.start, value.stop, value.step))) < LARGEST_BOUND
        return RangeType(value.step if abs(value.step) == 1 else 0) if fits else Absent.OTHER
    if kind is slice or (kind is tuple and len(value) <= _LONGEST_TUPLE and depth < _DEEPEST):
        parts = (value.start, value.stop, value.step) if kind is slice else value
        items = tuple(type_of(part, depth + 1) for part in parts)
        return Absent.OTHER if Absent.OTHER in items else SequenceType(kind, items)
    if kind is list or generator_class(kind):
        item = (
            type_of(value[-1], depth + 1)
            if kind is list and value and depth < _DEEPEST
            else Absent.OTHER
        )
        return HeldType(kind, item if _is_plain(item) else Absent.OTHER)
    is_known_class = kind is type and (value in KINDS or value is zip)
    if value is None or value is ... or kind is str or is_known_class or is_a(value, np.dtype):
        return constant(value)
    return Absent.OTHER


class _Layout(IntEnum):
    NUMBER = 0
    ARRAY = 1
    TUPLE = 2
    SLICE = 3
    RANGE = 4
    CONSTANT = 5
    INSTANCE = 6
    UNBOUND = 7
    HELD = 8


def encoded(kind: Type) -> tuple[int, object]:
    """Return a type as ``native/looping/boxing.c`` reads it."""
    match kind:
        case ArrayType():
            return _Layout.ARRAY, kind.type_code
        case SequenceType(container, items):
            layout = _Layout.TUPLE if container is tuple else _Layout.SLICE
            return layout, tuple(map(encoded, items))
        case RangeType(step):
            return _Layout.RANGE, step
        case Constant(value=value):
            return _Layout.CONSTANT, value
        case Instance(number):
            return _Layout.INSTANCE, number
        case HeldType(held):
            return _Layout.HELD, held
        case Absent():
            return _Layout.UNBOUND, None
    return _Layout.NUMBER, KINDS[kind]
