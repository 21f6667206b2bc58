"""The text of one WebAssembly function. Values are nested S-expressions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from arrayproto.jit.render.cpu.language import Builder, Integer, Loop

# The linear memory is the process's own, from this address on: wasmtime refuses a null one.
ORIGIN = 2**16
MEMORY_BYTES = 2**56
_PAGE_BYTES = 2**16


def integer(value: Integer) -> str:
    """Return the expression for a 64-bit integer."""
    return value if isinstance(value, str) else f"(i64.const {value})"


def i64(name: str, *args: Integer) -> str:
    """Return an operation on 64-bit integers."""
    return f"(i64.{name} {' '.join(map(integer, args))})"


class Address(NamedTuple):
    """A place in the linear memory. Those with the same base share one check of its bounds."""

    base: str
    offset: int = 0

    def __str__(self) -> str:
        return f"offset={self.offset} {self.base}"

    def plus(self, offset: int) -> "Address":
        """Return the address a fixed number of bytes on."""
        return Address(self.base, self.offset + offset)

    def step(self, count: Integer, stride: Integer) -> "Address":
        """Return the address some strides on."""
        if isinstance(count, int) and isinstance(stride, int):
            return self.plus(count * stride)
        return Address(i64("add", self.base, i64("mul", count, stride)), self.offset)

    @property
    def pointer(self) -> str:
        """The same place, as native code knows it."""
        return i64("add", self.base, self.offset + ORIGIN)


def _pointed_at(pointer: str) -> Address:
    """Return the place that a native pointer names."""
    return Address(i64("sub", pointer, ORIGIN))


class WasmBuilder(Builder[Address]):
    """A function of a frame, a box and scratch memory, which returns a floating-point status."""

    frame, box, scratch = (_pointed_at(f"(local.get ${n})") for n in ("frame", "box", "scratch"))

    def __init__(self) -> None:
        self._types: list[str] = []
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._indent = "    "

    def do(self, statement: str) -> None:
        """Add a statement."""
        self._lines.append(self._indent + statement)

    def let(self, kind: str, expression: str, at_entry: bool = False) -> str:
        """Return a new variable that starts with a value."""
        name = f"$v{len(self._types)}"
        self._types.append(f"(local {name} {kind})")
        if at_entry:
            self._entry.append(f"    (local.set {name} {expression})")
        else:
            self.do(f"(local.set {name} {expression})")
        return f"(local.get {name})"

    def put(self, variable: str, expression: str) -> None:
        """Give a variable another value."""
        self.do(f"{variable.replace('.get', '.set').removesuffix(')')} {expression})")

    def integer(self, op: str, left: Integer, right: Integer) -> str:
        return i64(op, left, right)

    def smaller(self, left: Integer, right: Integer, sign: str) -> str:
        x, y = (self.let("i64", integer(value)) for value in (left, right))
        return self.let("i64", f"(select {x} {y} {i64(f'lt_{sign}', x, y)})")

    def offset(
        self, address: Address, amount: Integer, unit: int = 1, at_entry: bool = False
    ) -> Address:
        base, offset = address.step(amount, unit)
        return Address(base if base == address.base else self.let("i64", base, at_entry), offset)

    def word(self, array: Address, position: int) -> str:
        return self.let("i64", f"(i64.load {array.plus(8 * position)})", at_entry=True)

    def pointer(self, array: Address, position: int) -> Address:
        return _pointed_at(self.word(array, position))

    @contextmanager
    def loop(self, start: Integer, stop: Integer, step: Integer = 1) -> Iterator[Loop]:
        """Run the enclosed code from `start` up to `stop`, which may be no times at all."""
        loop = Loop(self.let("i64", integer(start)), step)
        goes_on = i64("lt_s", loop.counter, self.let("i64", integer(stop)))
        self.do(f"(if {goes_on} (then (loop")
        self._indent += "  "
        yield loop
        self.put(loop.counter, i64("add", loop.counter, loop.step))
        self.do(f"(br_if 0 {goes_on}))))")
        self._indent = self._indent[:-2]

    def module(self, status: str) -> str:
        """Return the whole module."""
        pages = MEMORY_BYTES // _PAGE_BYTES
        lines = [
            "(module",
            '  (import "numpy" "loop" (func $numpy (param i64 i64 i64 i64) (result i64)))',
            f"  (memory i64 {pages} {pages})",
            '  (func (export "kernel")',
            "    (param $frame i64) (param $box i64) (param $scratch i64) (result i64)",
            "    " + " ".join(self._types),
            *self._entry,
            *self._lines,
            f"    {status}))",
        ]
        return "\n".join(lines)
