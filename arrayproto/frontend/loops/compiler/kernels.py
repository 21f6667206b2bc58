"""The function that runs a fused expression over two loops of its arrays.

The helper that calls it has picked those loops. Their strides are guessed when it is written. If
the guess is right, it runs on vectors, and whatever is left goes one element at a time.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arrayproto.frontend.loops.compiler.values import Lazy, Number, Operand, Step, View
from arrayproto.jit.ir.ops import CAST, WHERE, DType, traits
from arrayproto.jit.render.llvm import ops
from arrayproto.jit.render.llvm.builder import LlvmBuilder
from arrayproto.jit.render.llvm.lanes import LlvmLanes
from arrayproto.jit.render.llvm.vectors import Vector, Vectors, lane_type, parts

MOST_OPERANDS = 32  # The outer loop's strides come this many places after the inner one's.
NUMBER_BYTES = 16

_SIGNATURE = "i32 @kernel(ptr %context, ptr %data, ptr %counts, ptr %strides, ptr %extra)"
_VECTOR_BYTES = 32
_WIDEST_GATHER = 4


class Expression:
    """The distinct parts of a lazy array, with operands before their uses."""

    def __init__(self, root: Operand) -> None:
        self.root = root
        self.views: list[View] = []
        self.numbers: list[Number] = []
        self.operations: list[Lazy] = []
        self._seen: set[Operand] = set()
        self._add(root)

    def _add(self, part: Operand) -> None:
        if part not in self._seen:
            self._seen.add(part)
            for arg in part.args if isinstance(part, Lazy) else ():
                self._add(arg)
            lists = {Lazy: self.operations, View: self.views, Number: self.numbers}
            lists[type(part)].append(part)  # type: ignore[attr-defined]

    @property
    def cost(self) -> int:
        """The time for one element, in additions."""
        return sum(traits(x.op).cost for x in self.operations) + len(self.views) + 1


def is_constant(x: Number) -> bool:
    """Tell whether a number is in the text, and so need not be passed."""
    return not str(x.name).startswith("%") and x.dtype.kind != "c"


def _may_be_constant(x: Lazy) -> bool:
    """Tell whether LLVM may see a choice of constants, and fold away the errors of its uses."""
    return x.op in (WHERE, np.sign) or (x.op is CAST and x.args[0].dtype.kind in "biu")


class _Stream(NamedTuple):
    """One array's elements in the present row."""

    start: str
    stride: str
    step: Step
    dtype: DType


def _reversed(v: Vectors, x: Vector) -> Vector:
    count = parts(x.dtype)
    lanes = (count * lane + part for lane in reversed(range(v.width)) for part in range(count))
    return Vector(v.shuffle(x, lanes), x.dtype)


def _address(b: LlvmBuilder, stream: _Stream, position: str, width: int) -> str:
    """Return the lowest address of a vector."""
    if width == 1 or stream.step is Step.OTHER:
        return b.offset(stream.start, b.integer("mul", position, stream.stride))
    if stream.step is Step.PREVIOUS:
        position = b.integer("sub", 1 - width, position)
    return b.offset(stream.start, position, stream.dtype.itemsize)


def _gather(b: LlvmBuilder, stream: _Stream, addresses: list[str]) -> Vector:
    if len(addresses) == 1:
        return LlvmLanes(b, 1).load(addresses[0], stream.dtype)
    half = len(addresses) // 2
    low, high = _gather(b, stream, addresses[:half]), _gather(b, stream, addresses[half:])
    lanes = range(len(addresses) * parts(stream.dtype))
    return Vector(Vectors(b, half).shuffle(low, lanes, high.name), stream.dtype)


def _each_address(b: LlvmBuilder, stream: _Stream, position: str, width: int) -> list[str]:
    addresses = [_address(b, stream, position, width)]
    while len(addresses) < width:
        addresses.append(b.offset(addresses[-1], stream.stride))
    return addresses


def _load(v: LlvmLanes, stream: _Stream, position: str) -> Vector:
    b = v.builder
    if v.width > 1 and stream.step is Step.SAME:
        return v.spread(LlvmLanes(b, 1).load(stream.start, stream.dtype))
    if v.width == 1 or stream.step is Step.OTHER:
        return _gather(b, stream, _each_address(b, stream, position, v.width))
    loaded = v.load(_address(b, stream, position, v.width), stream.dtype)
    return _reversed(v, loaded) if stream.step is Step.PREVIOUS else loaded


def _store(v: LlvmLanes, stream: _Stream, position: str, x: Vector) -> None:
    b, count = v.builder, parts(x.dtype)
    if v.width > 1 and stream.step is Step.NEXT:
        v.store(_address(b, stream, position, v.width), x)
        return
    for lane, address in enumerate(
        _each_address(b, stream._replace(step=Step.OTHER), position, v.width)
    ):
        element = v.shuffle(x, range(count * lane, count * (lane + 1)))
        LlvmLanes(b, 1).store(address, Vector(element, x.dtype))


class _Kernel:
    def __init__(
        self, expression: Expression, steps: Sequence[Step], total: np.ufunc | None
    ) -> None:
        self._expression, self._steps, self._total = expression, steps, total
        self._b = b = LlvmBuilder()
        self._dtypes = [x.dtype for x in (*expression.views, expression.root)]
        self._numbers: dict[Operand, Vector] = {}
        passed = 0
        for x in expression.numbers:
            if is_constant(x):
                self._numbers[x] = Vector(f"<{lane_type(x.dtype)} {x.name}>", x.dtype)
            else:
                address = b.offset("%context", passed, NUMBER_BYTES)
                self._numbers[x], passed = LlvmLanes(b, 1).load(address, x.dtype), passed + 1

    def _width(self) -> int:
        expression = self._expression
        widest = max(
            x.dtype.itemsize for x in (*expression.views, *expression.operations, expression.root)
        )
        width = _VECTOR_BYTES // widest
        return min(width, _WIDEST_GATHER) if Step.OTHER in self._steps else width

    def _elements(self, v: LlvmLanes, streams: list[_Stream], position: str) -> None:
        expression = self._expression
        values = {x: v.spread(single) for x, single in self._numbers.items()}
        for view, stream in zip(expression.views, streams, strict=False):
            values[view] = _load(v, stream, position)
        for x in expression.operations:
            values[x] = ops.apply(v, x.op, [values[arg] for arg in x.args], x.dtype)
            if x.dtype.char in "fd" and _may_be_constant(x):
                values[x] = v.call("arithmetic.fence", values[x])
        result = values[expression.root]
        if self._total:
            result = ops.apply(
                v, self._total, [_load(v, streams[-1], position), result], result.dtype
            )
        _store(v, streams[-1], position, result)

    def _sweep(self, start: str | int, stop: str, width: int, streams: list[_Stream]) -> None:
        b = self._b
        with b.when(b.integer("icmp slt", start, stop)), b.loop(start, stop, width) as loop:
            self._elements(LlvmLanes(b, width), streams, loop.counter)

    def module(self) -> str:
        b, width, count = self._b, self._width(), len(self._dtypes)
        length, rows = b.word("%counts", 0), b.word("%counts", 1)
        starts = [b.pointer("%data", at) for at in range(count)]
        strides = [b.word("%strides", at) for at in range(count)]
        row_strides = [b.word("%strides", MOST_OPERANDS + at) for at in range(count)]
        misses: str | int = 0
        for stride, step, dtype in zip(strides, self._steps, self._dtypes, strict=True):
            if step is not Step.OTHER:
                expected = {Step.NEXT: 1, Step.PREVIOUS: -1, Step.SAME: 0}[step] * dtype.itemsize
                misses = b.integer("or", misses, b.integer("xor", stride, expected))
        fits = b.integer("icmp eq", misses, 0)
        whole = b.value(f"select i1 {fits}, i64 {b.integer('and', length, -width)}, i64 0")
        with b.loop(0, rows) as row:
            moved = [b.integer("mul", row.counter, stride) for stride in row_strides]
            streams = list(
                map(_Stream, map(b.offset, starts, moved), strides, self._steps, self._dtypes)
            )
            self._sweep(0, whole, width, streams)
            self._sweep(whole, length, 1, streams)
        b.do("ret i32 0")
        return b.module(_SIGNATURE)


def module_of(expression: Expression, steps: Sequence[Step], total: np.ufunc | None) -> str:
    """Return the text of a kernel.

    `steps` has a guess for each view and then for the result. With `total`, the result is combined
    with what its memory holds.
    """
    return _Kernel(expression, steps, total).module()
