"""Write the instructions of a nest's function, one node at a time."""

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops.compiler.values import Word
from arrayproto.jit.render.cpu.language import Integer
from arrayproto.jit.render.llvm.builder import LlvmBuilder
from arrayproto.jit.render.llvm.scalars import Scalars

Condition = str | bool

LIKELY = ', !prof !{!"branch_weights", i32 100000, i32 1}'
UNPREDICTABLE = (
    ", !unpredictable !{}"  # Without it, LLVM turns a choice of values back into a jump.
)
CELL_BYTES = 64

_ON_CONSTANTS: dict[str, Callable[[int, int], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
}
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "or": 0, "sdiv": 1, "udiv": 1}
_RELATIONS = {"eq": operator.eq, "ne": operator.ne, "slt": operator.lt, "sle": operator.le}


class Writer(LlvmBuilder):
    """The function for a nest, with the kernels and the addresses that it needs.

    Attributes
    ----------
    links : dict
        The position, the address and the owner of each entry in the function's table. That keeps
        addresses out of the text, which can then be cached.
    kernels : dict
        The name of each kernel, by its text.
    words : dict
        The variable and the type of each word in the frame that it uses.
    attempts : int
        How many helpers the present node calls.
    has_effect, has_read, allocates, has_scalars : bool
        Whether the present node has changed anything, read an array, made one, or operated on
        NumPy's scalars.
    written : set
        The variables into whose arrays it stores.
    device : str or None
        The default device that the code assumes, if it makes any array through the drop-in.
    """

    def __init__(self) -> None:
        super().__init__()
        self.scalars = Scalars(self)
        self.links: dict[object, tuple[int, int, object]] = {}
        self.kernels: dict[str, str] = {}
        self.helpers: dict[str, str] = {}
        self.device: str | None = None
        self.words: dict[int, tuple[Any, str]] = {}
        self.pack_words = self.number_count = 0
        self._pack: dict[int, str] = {}
        self.begin(0)

    def begin(self, node: int) -> list[Any]:
        """Start on a node, and return the list that gets its lines."""
        self._exit, self._lines = f"%exit{node}", []
        self._known: dict[str, str] = {}
        self.has_effect = self.has_read = self.allocates = self.has_scalars = False
        self.written: set[Any] = set()
        self.attempts = 0
        return self._lines

    def value(self, text: str, at_entry: bool = False) -> str:
        """Emit an instruction, unless this node already has the same one and it cannot differ."""
        if at_entry or (text.startswith(("load", "call")) and "@llvm." not in text):
            return super().value(text, at_entry)
        return self.once(text)

    def once(self, text: str) -> str:
        """Do as `value` does, for a load whose memory does not change during the node."""
        if text not in self._known:
            self._known[text] = super().value(text)
        return self._known[text]

    def defer(self, item: object) -> None:
        """Add something to the lines that only the whole program can turn into text."""
        self._lines.append(item)  # type: ignore[arg-type]

    def mark(self) -> int:
        """Return the point to which `undo` goes back."""
        return len(self._lines)

    def undo(self, mark: int) -> None:
        """Drop the latest lines."""
        del self._lines[mark:]

    def slot(self, kind: str) -> str:
        """Return the address of a new local variable for `put` and `get`."""
        return self.variable(f"{'i8' if kind == 'i1' else kind}, align 8")

    def integer(self, op: str, left: Integer, right: Integer) -> Any:
        """Return the result of an instruction on words, as a constant if it is one."""
        if isinstance(left, int) and isinstance(right, int) and op in _ON_CONSTANTS:
            return (_ON_CONSTANTS[op](left, right) + 2**63) % 2**64 - 2**63
        if right == _NEUTRAL.get(op):
            return left
        if op in ("add", "mul", "or") and left == _NEUTRAL[op]:
            return right
        return (
            0 if op in ("mul", "and") and 0 in (left, right) else super().integer(op, left, right)
        )

    def extreme(self, which: str, left: Integer, right: Integer) -> Integer:
        """Return the ``min`` or the ``max`` of two signed words."""
        if isinstance(left, int) and isinstance(right, int):
            return min(left, right) if which == "min" else max(left, right)
        return self.intrinsic("i64", f"s{which}.i64", ("i64", left), ("i64", right))

    def test(self, relation: str, left: Integer, right: Integer) -> Condition:
        """Compare two words."""
        if isinstance(left, int) and isinstance(right, int) and relation in _RELATIONS:
            return bool(_RELATIONS[relation](left, right))
        return self.value(f"icmp {relation} i64 {left}, {right}")

    def pick(self, condition: Condition, if_true: Integer, if_false: Integer) -> Integer:
        """Choose between two words."""
        if isinstance(condition, bool) or if_true == if_false:
            return if_true if condition else if_false
        return self.value(f"select i1 {condition}, i64 {if_true}, i64 {if_false}")

    def both(self, *conditions: Condition) -> Condition:
        """Return whether all of some conditions hold."""
        unknown = [condition for condition in conditions if condition is not True]
        if False in unknown or not unknown:
            return not unknown
        return reduce(lambda x, y: self.value(f"and i1 {x}, {y}"), unknown)

    def negated(self, condition: Condition) -> Condition:
        """Return the opposite of a condition."""
        return (
            not condition if isinstance(condition, bool) else self.value(f"xor i1 {condition}, 1")
        )

    def offset(self, address: str, amount: Integer, unit: int = 1, at_entry: bool = False) -> str:
        return address if amount == 0 else super().offset(address, amount, unit, at_entry)

    def label(self) -> str:
        """Return the name of a new block."""
        return self._labels(1)[0]

    def place(self, label: str) -> None:
        """Start a block."""
        self._lines.append(f"{label}:")

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Enclose code that does not always run, and whose values later code thus cannot use."""
        known = self._known.copy()
        try:
            yield
        finally:
            self._known = known

    def leave(self) -> None:
        """End a block by leaving the whole node to the interpreter."""
        if self.has_effect:
            raise UnsupportedError("it could fail after it has had an effect")
        self.do(f"br label {self._exit}")

    def require(self, *conditions: Condition) -> None:
        """Leave the whole node to the interpreter, unless some conditions hold."""
        condition = self.both(*conditions)
        if condition is True or f"holds {condition}" in self._known:
            return
        if self.has_effect or condition is False:
            raise UnsupportedError("it always fails, or could after it has had an effect")
        self._known[f"holds {condition}"] = after = self.label()
        self.do(f"br i1 {condition}, label %{after}, label {self._exit}{LIKELY}")
        self.place(after)

    @contextmanager
    def unless(self, condition: Condition) -> Iterator[None]:
        """Enclose code for the rare case that a condition does not hold."""
        with self.apart(), self.when(str(self.negated(condition)).lower(), rarely=True):
            yield

    def helper(self, name: str, result: str, parameters: Iterable[str], traits: str = "") -> str:
        """Return the symbol for one of the compiled core's functions."""
        self.helpers[name] = (
            f"declare {result} @ap_{name}({', '.join(parameters)}) nounwind {traits}"
        )
        return f"@ap_{name}"

    def call(self, name: str, result: str, *args: Word, traits: str = "") -> str:
        """Call one of the compiled core's functions."""
        symbol = self.helper(name, result, (kind for kind, _ in args), traits)
        return self.value(f"call {result} {symbol}({', '.join(f'{t} {x}' for t, x in args)})")

    def attempt(self, name: str, *args: Word) -> None:
        """Call a helper that returns the fuel it has used, or declines."""
        used = self.call(name, "i64", *args)
        self.require(self.test("sge", used, 0))
        self.burn(used)
        self.attempts += 1

    def burn(self, amount: Integer) -> None:
        """Count some work towards the next stop for signals."""
        self.do(
            f"store i64 {self.integer('sub', self.value('load i64, ptr %fuel'), amount)}, ptr %fuel"
        )

    def link(self, key: object, address: int, owner: object) -> str:
        """Return an address from the table. It is valid for as long as its owner lives."""
        position = self.links.setdefault(key, (len(self.links), address, owner))[0]
        return self.once(f"load ptr, ptr {self.offset('%links', position, 8)}")

    def pack(self, position: int) -> str:
        """Return the address of a word in the memory that all calls of helpers share."""
        self.pack_words = max(self.pack_words, position + 2)
        if position not in self._pack:
            self._pack[position] = self.offset("%pack", position, 8, at_entry=True)
        return self._pack[position]

    def put(self, address: str, kind: str, name: Integer) -> None:
        """Store a word. A boolean takes a byte."""
        if kind == "i1":
            kind, name = "i8", self.value(f"zext i1 {name} to i8")
        self.do(f"store {kind} {name}, ptr {address}, align 8")

    def get(self, address: str, kind: str, is_steady: bool = False) -> str:
        """Load a word."""
        load = self.once if is_steady else self.value
        loaded = load(f"load {'i8' if kind == 'i1' else kind}, ptr {address}, align 8")
        return self.value(f"trunc i8 {loaded} to i1") if kind == "i1" else loaded

    def read_word(self, variable: object, position: int, kind: str) -> str:
        """Load one of a variable's words."""
        self.words[position] = variable, "i8" if kind == "i1" else kind
        return self.get(f"%word{position}", kind, is_steady=True)

    def write_word(self, variable: object, position: int, kind: str, name: Integer) -> None:
        """Store one of a variable's words, also in the frame."""
        self.words[position] = variable, "i8" if kind == "i1" else kind
        self.put(f"%word{position}", kind, name)
        self.put(f"%frame{position}", kind, name)

    def number_cell(self, position: int) -> str:
        """Return the address of one of the numbers that a kernel is passed."""
        self.number_count = max(self.number_count, position + 1)
        return self.offset("%numbers", position, 16)

    def kernel(self, module: str) -> str:
        """Return the address of a kernel, which is compiled apart."""
        name = self.kernels.setdefault(module, f"sweep{len(self.kernels)}")
        self._declarations[f"declare i32 @{name}(ptr, ptr, ptr, ptr, ptr)"] = None
        return f"@{name}"

    def declarations(self) -> list[str]:
        return [*super().declarations(), *self.helpers.values()]

    def entry(self) -> list[str]:
        """Return the instructions for the entry block."""
        return self._entry
