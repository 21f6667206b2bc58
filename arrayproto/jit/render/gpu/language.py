"""What a kernel's shape needs of the language that it is written in.

The rest is common to all of them: assignments, ``if (...) {``, arithmetic on the integer type
``Index``, and two functions of that type. ``least(a, b)`` is the minimum, and
``rolled(i, shift, period)`` is ``(i + shift) % period`` for numbers under the period.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from arrayproto.common.errors import UnsupportedError, name_of
from arrayproto.jit.ir.ops import DType
from arrayproto.jit.render.gpu.ops import Expressions

ENTRY_POINT = "fused"
WORD_BYTES = 8


class Port(NamedTuple):
    """An operand: which of the kernel's memories it lies in, or None for an index."""

    dtype: DType
    memory: int | None
    is_written: bool


class Signature(NamedTuple):
    """What a kernel is given.

    Its argument holds the start of each port, which is in bytes unless that is an index, then each
    scalar, and then the fields that the code asks for. All are padded to whole words.

    Attributes
    ----------
    constants : dict
        Integers that the code uses by name. ``BLOCK`` is the threads in a block.
    is_wide : bool
        Whether ``Index`` needs 64 bits.
    """

    ports: tuple[Port, ...]
    scalars: tuple[DType, ...]
    constants: dict[str, int]
    is_wide: bool


class Rendering(NamedTuple):
    """A kernel's source, and the names of the integers that end its argument."""

    source: str
    fields: tuple[str, ...]


class Language(ABC):
    """Writes the expressions and statements of one kernel. Any method may raise `UnsupportedError`.

    Attributes
    ----------
    thread, block_x, block_y : str
        A thread's number in its block, and the block's place in the grid. The first may be narrower
        than ``Index``, so it meets others only through a `variable` of that type.
    barrier : str
        The statement at which a block's threads wait for each other's writes to `shared` arrays.
    expressions : Expressions
        The table of its ufuncs.
    warp : int
        The threads that can use `from_partner` on each other.
    """

    thread: str
    block_x: str
    block_y: str
    barrier: str
    expressions: Expressions
    warp = 1

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.fields: dict[str, int] = {}

    def field(self, name: str) -> str:
        """Return an ``Index`` that the launch supplies."""
        return self._field(name, self.fields.setdefault(name, len(self.fields)))

    def rendering(self, statements: Iterable[str]) -> Rendering:
        """Return the kernel that has some statements."""
        level, text = 0, []
        for line in self._program(list(statements)):
            level -= line.startswith("}")
            text.append("    " * level + line + "\n")
            level += line.endswith("{")
        return Rendering(self._completed("".join(text)), tuple(self.fields))

    @abstractmethod
    def _field(self, name: str, position: int) -> str: ...

    @abstractmethod
    def _program(self, statements: list[str]) -> list[str]:
        """Return the lines of the kernel's function, and of its declarations."""

    @abstractmethod
    def _completed(self, source: str) -> str:
        """Return a program with the definitions that it uses."""

    @abstractmethod
    def type_of(self, dtype: DType) -> str:
        """Return the type of a variable that holds a dtype."""

    @abstractmethod
    def variable(self, kind: str, name: str, value: str) -> str:
        """Return the declaration of a variable with its first value."""

    @abstractmethod
    def array(self, kind: str, name: str, *extents: int) -> str:
        """Return the declaration of an array of a thread's own, or with no extents, a variable."""

    @abstractmethod
    def shared(self, dtype: DType, name: str, count: int) -> None:
        """Declare an array that a block shares, unless that has been done."""

    @abstractmethod
    def each(self, counts: Mapping[str, int], *statements: str) -> list[str]:
        """Return unrolled loops, one inside another, with a counter of each name."""

    @abstractmethod
    def choice(self, condition: str, if_true: str, if_false: str, dtype: DType) -> str:
        """Return one of two values. Both may be computed."""

    @abstractmethod
    def quotient(self, number: str, divisor: str, multiplier: str, shift: str) -> str:
        """Return a quotient: in 32 bits, ``((number * multiplier >> 32) + number) >> shift``."""

    @abstractmethod
    def literal(self, value: object, dtype: DType) -> str:
        """Return a number, exact for infinities and NaN too."""

    @abstractmethod
    def scalar(self, position: int) -> str:
        """Return one of the scalars."""

    @abstractmethod
    def index(self, port: int, offset: str) -> str:
        """Return the start of an index plus an offset, in its dtype."""

    @abstractmethod
    def load(self, port: int, offset: str) -> str:
        """Return the element that lies `offset` elements from a port's start."""

    @abstractmethod
    def store(self, port: int, offset: str, value: str) -> str:
        """Return the statement that writes such an element."""

    @abstractmethod
    def cast(self, value: str, before: DType, after: DType) -> str:
        """Return a variable as another dtype."""

    @abstractmethod
    def bit_cast(self, value: str, before: DType, after: DType) -> str:
        """Return the bits of a variable as another dtype."""

    @abstractmethod
    def _fill(self, text: str, values: Sequence[str], inputs: Sequence[DType], dtype: DType) -> str:
        """Return an entry of `expressions` with its arguments, as a value of `dtype`."""

    def apply(
        self,
        ufunc: np.ufunc,
        values: Sequence[str],
        inputs: Sequence[DType],
        dtype: DType,
        output: int = 0,
    ) -> str:
        """Return one output of a ufunc's loop, which has `dtype`."""
        text = self.expressions(ufunc, inputs, output)
        if text is None:
            raise UnsupportedError(f"it has no {name_of(ufunc)} for {inputs[0]}")
        return self._fill(text, values, inputs, dtype)

    def multiply_add(self, a: str, b: str, addend: str, dtype: DType) -> str:
        """Return ``a * b + addend``, which may be rounded once or twice."""
        product = self.apply(np.multiply, [a, b], [dtype] * 2, dtype)
        return self.apply(np.add, [product, addend], [dtype] * 2, dtype)

    def read_shared(self, dtype: DType, name: str, place: str) -> str:
        """Return an element of a `shared` array."""
        return f"{name}[{place}]"

    def write_shared(self, dtype: DType, name: str, place: str, value: str) -> str:
        """Return the statement that writes one."""
        return f"{name}[{place}] = {value};"

    def load_pack(self, port: int, offset: str, target: str, width: int) -> list[str]:
        """Return statements that load aligned neighbours. `target` depends on ``lane``."""
        return self.each({"lane": width}, f"{target} = {self.load(port, f'{offset} + lane')};")

    def store_pack(self, port: int, offset: str, value: str, width: int) -> list[str]:
        """Return statements that store aligned neighbours. `value` depends on ``lane``."""
        return self.each({"lane": width}, self.store(port, f"{offset} + lane", value))

    def gather(self, port: int, offset: str) -> str:
        """Do as `load` does, for an offset that is a variable of 64 bits."""
        raise UnsupportedError("it cannot gather")

    def update(self, port: int, offset: str, ufunc: np.ufunc, value: str) -> str:
        """Return a statement that atomically combines a value with the element at an offset."""
        raise UnsupportedError("it cannot scatter")

    def from_partner(self, value: str, dtype: DType, distance: int) -> str:
        """Return a variable of the thread in this warp whose number differs in one bit."""
        raise UnsupportedError("its threads cannot swap values")


Writer = Callable[[Signature], Language]
