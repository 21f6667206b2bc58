"""Write one LLVM function as text: values, variables and control flow."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from arrayproto.jit.render.cpu.language import Builder, Integer, Loop

_SIGNATURE = "i64 @kernel(ptr %frame, ptr %box, ptr %scratch, ptr %take_status)"


class LlvmBuilder(Builder[str]):
    """The body of a function, which starts with an entry block that can be added to later."""

    frame, box, scratch = "%frame", "%box", "%scratch"

    def __init__(self) -> None:
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, None] = {}
        self._numbers = count()

    def value(self, text: str, at_entry: bool = False) -> str:
        """Emit an instruction and return the name of its result."""
        name = f"%v{next(self._numbers)}"
        (self._entry if at_entry else self._lines).append(f"  {name} = {text}")
        return name

    def do(self, text: str) -> None:
        """Emit an instruction that has no result."""
        self._lines.append(f"  {text}")

    def intrinsic(self, result: str, name: str, *args: tuple[str, Integer]) -> str:
        """Call ``llvm.<name>`` with arguments given as type and value."""
        types = ", ".join(kind for kind, _ in args)
        self._declarations[f"declare {result} @llvm.{name}({types})"] = None
        call = f"call {result} @llvm.{name}({', '.join(f'{t} {v}' for t, v in args)})"
        if result != "void":
            return self.value(call)
        self.do(call)
        return ""

    def integer(self, op: str, left: Integer, right: Integer) -> str:
        """Return the result of any i64 instruction with two operands."""
        return self.value(f"{op} i64 {left}, {right}")

    def smaller(self, left: Integer, right: Integer, sign: str) -> str:
        return self.intrinsic("i64", f"{sign}min.i64", ("i64", left), ("i64", right))

    def offset(self, address: str, amount: Integer, unit: int = 1, at_entry: bool = False) -> str:
        return self.value(f"getelementptr [{unit} x i8], ptr {address}, i64 {amount}", at_entry)

    def element(self, array: str, position: int, kind: str, at_entry: bool = False) -> str:
        """Load the 8-byte word at `position` of an array."""
        return self.value(f"load {kind}, ptr {self.offset(array, position, 8, at_entry)}", at_entry)

    def word(self, array: str, position: int) -> str:
        return self.element(array, position, "i64", at_entry=True)

    def pointer(self, array: str, position: int) -> str:
        return self.element(array, position, "ptr", at_entry=True)

    def variable(self, kind: str, initial: Integer | None = None) -> str:
        """Return the address of a new local variable."""
        address = self.value(f"alloca {kind}", at_entry=True)
        if initial is not None:
            self.do(f"store {kind} {initial}, ptr {address}")
        return address

    def _labels(self, how_many: int) -> list[str]:
        return [f"b{next(self._numbers)}" for _ in range(how_many)]

    @contextmanager
    def when(self, condition: str, rarely: bool = False) -> Iterator[None]:
        """Run the enclosed code only if `condition` holds."""
        then, after = self._labels(2)
        weights = ', !prof !{!"branch_weights", i32 1, i32 10000}' if rarely else ""
        self.do(f"br i1 {condition}, label %{then}, label %{after}{weights}\n{then}:")
        yield
        self.do(f"br label %{after}\n{after}:")

    def either(self, condition: str, if_true: str, if_false: str) -> None:
        """Emit a choice between two instructions that have no result."""
        yes, no, after = self._labels(3)
        self.do(f"br i1 {condition}, label %{yes}, label %{no}")
        for label, instruction in ((yes, if_true), (no, if_false)):
            self._lines.append(f"{label}:\n  {instruction}\n  br label %{after}")
        self._lines.append(f"{after}:")

    @contextmanager
    def loop(self, start: Integer, stop: Integer, step: Integer = 1) -> Iterator[Loop]:
        """Run the enclosed code from `start` up to `stop`, and at least once."""
        body, after = self._labels(2)
        counter = self.variable("i64", start)
        self.do(f"br label %{body}\n{body}:")
        loop = Loop(self.value(f"load i64, ptr {counter}"), step)
        yield loop
        following = self.integer("add nsw", loop.counter, loop.step)
        # This call costs nothing, and hides the counter from LLVM's strength reduction. That would
        # take two thirds of the compile, and the addresses are as simple as they can be already.
        following = self.intrinsic("i64", "expect.i64", ("i64", following), ("i64", 0))
        self.do(f"store i64 {following}, ptr {counter}")
        again = self.integer("icmp slt", following, stop)
        self.do(f"br i1 {again}, label %{body}, label %{after}\n{after}:")

    def declarations(self) -> list[str]:
        """Return the declarations of the functions that it calls."""
        return list(self._declarations)

    def module(self, signature: str = _SIGNATURE) -> str:
        """Return a module that defines the function."""
        opening = f'define {signature} nounwind "min-legal-vector-width"="512" {{'
        return "\n".join([*self.declarations(), opening, *self._entry, *self._lines, "}\n"])
