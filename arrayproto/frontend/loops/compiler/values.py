"""What an expression evaluates to while its code is being written. Its parts are LLVM's values."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops.types import (
    PYTHON_NUMBERS,
    ArrayType,
    Constant,
    HeldType,
    Instance,
    RangeType,
    SequenceType,
    Type,
)
from arrayproto.jit.ir.ops import DType, Op
from arrayproto.jit.render.cpu.language import Integer
from arrayproto.jit.render.llvm.vectors import Vector, lane_type


class Number(NamedTuple):
    """One of Python's numbers or NumPy's scalars, of the class `kind`.

    Attributes
    ----------
    name : str or int
        Its register, or for one of Python's integers, perhaps the constant itself.
    literal : number or None
        Its value, if the source says that.
    is_unchecked : bool
        Whether it may be the infinity or the NaN from an error that nothing has looked for yet.
    is_counter : bool
        Whether it is an index that is hardly ever negative.
    """

    kind: type
    name: Integer
    literal: Any = None
    is_unchecked: bool = False
    is_counter: bool = False

    @property
    def dtype(self) -> DType:
        """The dtype that holds it."""
        return np.dtype(self.kind)

    @property
    def is_pythons(self) -> bool:
        """Whether it is not NumPy's."""
        return self.kind in PYTHON_NUMBERS

    @property
    def register(self) -> Vector:
        """It as the tables of operations take it."""
        return Vector(str(self.name), self.dtype)


def whole(value: Integer) -> Number:
    """Return one of Python's integers."""
    return Number(int, value, value if isinstance(value, int) else None)


class Step(Enum):
    """A guess of how an array's elements follow each other along an axis. It only affects speed."""

    NEXT = auto()
    PREVIOUS = auto()
    SAME = auto()
    OTHER = auto()


def steps_in_c_order(ndim: int) -> tuple[Step, ...]:
    """Return the guess for an array of which nothing is known."""
    return (Step.OTHER,) * (ndim - 1) + (Step.NEXT,) * (ndim > 0)


class View(NamedTuple):
    """An array in memory. ``native/looping/looping.h`` describes the `owner`.

    Attributes
    ----------
    origins : frozenset
        The variables that it may be a view of.
    """

    kind: type
    owner: Integer
    data: str
    shape: tuple[Integer, ...]
    strides: tuple[Integer, ...]
    steps: tuple[Step, ...]
    origins: frozenset[Any] = frozenset()

    @property
    def dtype(self) -> DType:
        """The dtype of its elements."""
        return np.dtype(self.kind)

    @property
    def ndim(self) -> int:
        """The number of its axes."""
        return len(self.shape)


class Lazy(NamedTuple):
    """An elementwise operation that is yet to run, so that it can fuse with what uses it."""

    op: Op
    args: tuple[Any, ...]
    kind: type
    ndim: int

    @property
    def dtype(self) -> DType:
        """The dtype of its elements."""
        return np.dtype(self.kind)


class Items(NamedTuple):
    """A tuple, a list or a slice. With `zip` as its kind, it is a new iterator."""

    kind: type
    items: tuple[Any, ...]


class Range(NamedTuple):
    """One of Python's ranges."""

    start: Integer
    stop: Integer
    step: Integer
    length: Integer


class Held(NamedTuple):
    """A list or a random generator."""

    type: HeldType
    pointer: str


class Either(NamedTuple):
    """A value whose type is known only when the code runs. `cases` has one for each `tag`."""

    tag: str
    cases: dict[int, Any]


Array = View | Lazy
Operand = Number | View | Lazy
Value = Number | View | Lazy | Items | Range | Constant | Instance | Held | Either

Word = tuple[str, Integer]  # A type of LLVM's, and a value.


def describe(value: Value) -> str:
    """Return how a message names a value."""
    if isinstance(value, View | Lazy):
        return f"a {value.ndim}-d array of {value.dtype}"
    if isinstance(value, Constant):
        return str(getattr(value.value, "__name__", type(value.value).__name__))
    if isinstance(value, Held):
        return value.type.kind.__name__
    names = {Range: "range", Instance: "an object", Either: "several types"}
    return names.get(type(value)) or value.kind.__name__  # type: ignore[union-attr]


def register_type(kind: type) -> str:
    """Return LLVM's type for a number."""
    dtype = np.dtype(kind)
    return f"<2 x {lane_type(dtype)}>" if dtype.kind == "c" else lane_type(dtype)


def type_of_value(value: Value) -> Type:
    """Return the type of a value that a variable can hold."""
    match value:
        case Number():
            return value.kind
        case View():
            return ArrayType(value.kind, value.ndim)
        case Items(kind, items):
            return SequenceType(kind, tuple(map(type_of_value, items)))
        case Range(step=step):
            return RangeType(step if step in (1, -1) else 0)
        case Held():
            return value.type
        case Constant() | Instance():
            return value
    raise UnsupportedError(f"{describe(value)} is kept")


def parts_of(value: Value) -> Iterator[Number | View | Range | Held]:
    """Yield those parts of a value that take memory."""
    if isinstance(value, Items):
        for item in value.items:
            yield from parts_of(item)
    elif isinstance(value, Number | View | Range | Held):
        yield value


def words_of(value: Value) -> Iterator[Word]:
    """Yield the words of a value, in the order that the compiled core expects."""
    for part in parts_of(value):
        if isinstance(part, Number):
            yield register_type(part.kind), part.name
        elif isinstance(part, Held):
            yield "ptr", part.pointer
        elif isinstance(part, Range):
            yield from (("i64", word) for word in part)
        else:
            type_code = ArrayType(part.kind, part.ndim).type_code
            yield from (("i64", part.owner), ("ptr", part.data), ("i64", type_code))
            for extent, stride in zip(part.shape, part.strides, strict=True):
                yield from (("i64", extent), ("i64", stride))


def layout_of(kind: Type) -> list[str]:
    """Return LLVM's types for the words of a type."""
    match kind:
        case type():
            return [register_type(kind)]
        case ArrayType():
            return ["i64", "ptr", *["i64"] * (1 + 2 * kind.ndim)]
        case HeldType():
            return ["ptr"]
        case SequenceType():
            return [word for item in kind.items for word in layout_of(item)]
    return ["i64"] * 4 * isinstance(kind, RangeType)


def value_from(kind: Type, words: Iterator[Any], models: Iterator[View]) -> Value:
    """Return a value, given its words, and the guesses and origins of each array in it."""
    match kind:
        case type():
            return Number(kind, next(words))
        case ArrayType():
            owner, data, _, *axes = (next(words) for _ in layout_of(kind))
            model = next(models)
            return model._replace(
                owner=owner, data=data, shape=tuple(axes[::2]), strides=tuple(axes[1::2])
            )
        case SequenceType(container, items):
            return Items(container, tuple(value_from(item, words, models) for item in items))
        case HeldType():
            return Held(kind, next(words))
        case RangeType(known_step):
            start, stop, step, length = (next(words) for _ in range(4))
            return Range(start, stop, known_step or step, length)
    return kind  # type: ignore[return-value]


def arrays_in(value: Value) -> list[View]:
    """Return the arrays inside a value."""
    return [part for part in parts_of(value) if isinstance(part, View)]


def words_in(word_type: str) -> int:
    """Return how many words of the frame one of LLVM's types takes."""
    return 2 if word_type == "<2 x double>" else 1
