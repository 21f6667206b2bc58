"""Nodes of the pending graph, and the functions that make them."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from arrayproto.common import compiled, limits
from arrayproto.common.callers import users_line
from arrayproto.common.hooks import LISTENERS
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.ir.layout import Shape, Strides
from arrayproto.jit.ir.ops import (
    CAST,
    GATHER,
    INDEX,
    LOAD,
    REDUCE,
    ROLL,
    SCALAR,
    SCAN,
    SCATTER,
    STORE,
    VIEW,
    WHERE,
    DType,
    Op,
)

Layout = tuple[Shape, Strides, DType]

_BYTE = np.dtype(np.uint8)
_NODE_SHARE = 1 / limits.MAX_NODES


@compiled.mirrored
class Meter:
    """Adds up the nodes made and the data opened to graphs, each as a share of its cap.

    A graph cannot have passed a cap unless the reading has risen by one during its life.

    Attributes
    ----------
    opened : float
        The part of the reading that is due to data, since dead inputs were last looked for.
    """

    __slots__ = ("opened", "reading")

    def __init__(self) -> None:
        self.reading = self.opened = 0.0

    def count_data(self, share: float) -> None:
        """Add data that graphs may now read, and keep alive."""
        self.opened += share
        self.reading += share


METER = Meter()


@compiled.mirrored
class Node:
    """An array's value: a recipe at first, and after `fulfil` the buffer that it produced.

    The value that a node stands for never changes.

    Attributes
    ----------
    op, args, param
        The recipe. `param` is a view's offset in bytes, a roll's axis and shift, a reduction's
        or a scan's ufunc and axes, a scatter's ufunc, a scalar's value, or which of a ufunc's
        outputs this is.
    shape, strides, dtype
        The array that NumPy would have made. Strides count elements.
    warns : int
        The floating-point errors that were set to warn when the operation was recorded.
    buffer : Buffer or None
        The data, once it exists.
    owner : weak reference or None
        The storage through which the program can still ask for this value.
    computed : bool
        Whether a kernel has already computed the value without keeping it.
    depth : int
        The longest path beneath this node.
    since : float
        The reading of `METER` when the oldest part of the graph beneath this node was made.
    version, after : int
        The number of the latest waiting write that the value depends on, or zero; and of the latest
        that it has to load from memory.
    origin : tuple or None
        The user's file and line that recorded it, if a profiler was listening.
    """

    __slots__ = (
        "__weakref__",
        "after",
        "args",
        "buffer",
        "computed",
        "depth",
        "dtype",
        "op",
        "origin",
        "owner",
        "param",
        "shape",
        "since",
        "strides",
        "version",
        "warns",
    )

    @compiled.hook("node")
    def __init__(
        self,
        op: Op,
        args: tuple["Node", ...],
        shape: Shape,
        strides: Strides,
        dtype: DType,
        param: Any = 0,
        warns: int = 0,
    ) -> None:
        self.op = op
        self.args = args
        self.shape = shape
        self.strides = strides
        self.dtype = dtype
        self.param = param
        self.warns = warns
        self.buffer: Buffer | None = None
        self.origin = users_line() if LISTENERS and args else None
        self.owner: Callable[[], object] | None = None
        self.computed = False
        depth = version = after = 0
        since = METER.reading = METER.reading + _NODE_SHARE
        for arg in args:
            if arg.depth >= depth:
                depth = arg.depth + 1
            if arg.since < since:
                since = arg.since
            if arg.version:
                version, after = max(version, arg.version), max(after, arg.after)
        self.version: int = version
        self.after: int = after
        self.depth: int = depth
        self.since: float = since

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the value occupies once it is stored."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_held(self) -> bool:
        """Whether the program still has an array with this value."""
        return self.owner is not None and self.owner() is not None

    @property
    def is_data(self) -> bool:
        """Whether the value can be read from a buffer as it stands."""
        return (self.args[0] if self.op is VIEW and self.args else self).buffer is not None

    @property
    def place(self) -> tuple[Buffer, int]:
        """The buffer and the byte offset of a node that `is_data`."""
        buffer, offset = (self.args[0].buffer, self.param) if self.args else (self.buffer, 0)
        assert buffer is not None
        return buffer, offset

    def fulfil(self, buffer: Buffer) -> None:
        """Replace the recipe by its result, letting go of the inputs."""
        if self.buffer is None:  # A signal handler may have computed it in the meantime.
            self.buffer, self.op, self.args, self.after = buffer, LOAD, (), 0
            self.count_as_load(0)

    def count_as_load(self, version: int) -> None:
        """Keep the graph beneath from counting towards the caps of those that use this node."""
        self.version, self.depth, self.since = version, 0, METER.reading


@compiled.hook("walk")
def walk(roots: Iterable[Node], skipped: Iterable[Node] = ()) -> list[Node]:
    """Return every node under `roots` once, each after its arguments. It ends at `skipped` ones."""
    ordered: list[Node] = []
    seen = set(skipped)
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(root.args))]
        while stack:
            node, args = stack[-1]
            for arg in args:
                if arg not in seen:
                    seen.add(arg)
                    if arg.args:
                        stack.append((arg, iter(arg.args)))
                        break
                    ordered.append(arg)
            else:
                ordered.append(node)
                stack.pop()
    return ordered


def buffers_under(roots: Iterable[Node]) -> set[Buffer]:
    """Return the buffers that some graphs read."""
    return {node.buffer for node in walk(roots) if node.buffer is not None}


def source(buffer: Buffer) -> Node:
    """Return a node for a buffer, as bytes. `view` can read it in any other way."""
    node = Node(LOAD, (), (buffer.nbytes,), (1,), _BYTE)
    node.buffer = buffer
    return node


def scalar(value: Any, dtype: DType) -> Node:
    """Return a node for one value. Equal ones share a node, which is how their uses get merged."""
    plain = _plain_scalar(value, dtype) if type(value) in (int, float) else None
    return plain or _scalar_from_bytes(dtype.type(value).tobytes(), dtype)


@lru_cache(maxsize=1024, typed=True)
def _plain_scalar(value: float, dtype: DType) -> Node | None:
    """Return `scalar` quickly, or None for a number that NumPy may complain of."""
    if value == 0 and type(value) is float:  # the cache cannot tell its two signs apart
        return None
    try:
        with np.errstate(all="raise"):
            return _scalar_from_bytes(dtype.type(value).tobytes(), dtype)
    except (ArithmeticError, ValueError):
        return None


@lru_cache(maxsize=1024, typed=True)
def _scalar_from_bytes(data: bytes, dtype: DType) -> Node:
    node = Node(SCALAR, (), (), (), dtype, np.frombuffer(data, dtype)[0])
    node.since = math.inf
    return node


def index(shape: Shape, strides: Strides, dtype: DType) -> Node:
    """Return a node whose elements are the dot product of their index with `strides`."""
    return Node(INDEX, (), shape, strides, dtype)


def view(
    base: Node, shape: Shape, strides: Strides, offset: int = 0, dtype: DType | None = None
) -> Node:
    """Return strided elements of the memory that `base` has, or would have, from byte `offset`."""
    dtype = base.dtype if dtype is None else dtype
    if base.op is not VIEW:
        return Node(VIEW, (base,), shape, strides, dtype, offset)
    node = Node(VIEW, base.args, shape, strides, dtype, base.param + offset)
    node.version, node.after = base.version, base.after
    return node


def insert_axes(node: Node, axes: tuple[int, ...]) -> Node:
    """Return `node` with axes of length one at the given positions of the result."""
    return (
        node if node.op is SCALAR else view(node, *layout.expanded(node.shape, node.strides, axes))
    )


def elementwise(op: Op, args: Sequence[Node], dtype: DType, warns: int = 0) -> Node:
    """Return `op` applied to broadcast arguments, laid out as a ufunc's result is."""
    found = layout.elementwise_layout(tuple([(a.shape, a.strides) for a in args if a.shape]))
    assert found is not None, "callers check that the shapes broadcast"
    return Node(op, tuple(args), found[0], found[1], dtype, 0, warns)


def cast(node: Node, dtype: DType, warns: int = 0) -> Node:
    """Return `node` as `dtype`."""
    return node if node.dtype == dtype else elementwise(CAST, (node,), dtype, warns)


def copy(node: Node, shape: Shape, strides: Strides, dtype: DType, warns: int = 0) -> Node:
    """Return a new value: `node`, broadcast and cast into the given layout."""
    return Node(CAST, (node,), shape, strides, dtype, 0, warns)


def store(value: Node, strides: Strides) -> Node:
    """Return the write of a value into a target of its shape and dtype."""
    return Node(STORE, (value,), value.shape, strides, value.dtype)


def roll(node: Node, axis: int, shift: int, strides: Strides) -> Node:
    """Return `node` with its elements moved `shift` places along `axis`, wrapping around."""
    return Node(ROLL, (node,), node.shape, strides, node.dtype, (axis, shift % node.shape[axis]))


def gather(table: Node, offsets: Node, strides: Strides) -> Node:
    """Return the elements that lie at some offsets from a table's first, under its own strides."""
    return Node(GATHER, (table, offsets), offsets.shape, strides, table.dtype)


def reduce(ufunc: np.ufunc, node: Node, axes: tuple[int, ...], warns: int = 0) -> Node:
    """Return `node` reduced over the sorted `axes`, which the result lacks."""
    shape, strides = layout.reduced_layout(node.shape, node.strides, axes)
    return Node(REDUCE, (node,), shape, strides, node.dtype, (ufunc, axes), warns)


def scan(ufunc: np.ufunc, node: Node, axis: int, strides: Strides, warns: int) -> Node:
    """Return the running totals of `node` along an axis, which has at least two elements."""
    return Node(SCAN, (node,), node.shape, strides, node.dtype, (ufunc, axis), warns)


def scatter(ufunc: np.ufunc, offsets: Node, values: Node, size: int, warns: int) -> Node:
    """Return a table that reduces values by their offsets, to whose shape they broadcast."""
    return Node(SCATTER, (offsets, values), (size,), (1,), values.dtype, ufunc, warns)


compiled.link(meter=METER, node_share=_NODE_SHARE, scalar=_scalar_from_bytes)
compiled.link(cast_op=CAST, load_op=LOAD, scalar_op=SCALAR, view_op=VIEW, where_op=WHERE)
