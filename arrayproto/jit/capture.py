"""Flatten a graph into a program without data, so that its plan can be found again."""

from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from arrayproto.common import compiled
from arrayproto.jit.ir.layout import Shape, Strides
from arrayproto.jit.ir.nodes import Node
from arrayproto.jit.ir.ops import CAST, LOAD, SCALAR, VIEW, DType, Op

_layout_of = attrgetter("shape", "strides", "dtype")
_recipe_of = attrgetter("op", "shape", "strides", "dtype", "param", "warns", "computed")


class Statement(NamedTuple):
    """A node whose arguments are slots: positions of earlier statements in the program."""

    op: Op
    args: tuple[int, ...]
    shape: Shape
    strides: Strides
    dtype: DType
    param: Any
    warns: int


class Capture:
    """A graph as a list of statements, with equal subexpressions merged, and the data it uses.

    Parameters
    ----------
    nodes : sequence of Node
        The graph, each node after its arguments.
    roots : sequence of Node
        The nodes to store.

    Attributes
    ----------
    statements : list of Statement
        The program.
    leaves : dict
        By slot, the node of a scalar or a load.
    nodes : dict
        By slot, the node that should receive the buffer if that value is stored.
    roots : list of int
        The slots of the roots.
    """

    def __init__(self, nodes: Sequence[Node], roots: Sequence[Node]) -> None:
        self.statements: list[Statement] = []
        self.leaves: dict[int, Node] = {}
        self.nodes: dict[int, Node] = {}
        self.roots: list[int] = []
        self._known: dict[tuple[object, ...], int] = {}
        slots: dict[Node, int] = {}
        for node in nodes:
            if node.op is not SCALAR and not node.is_data:
                slots[node] = self._operation(node, slots)
        for root in roots:
            slot = slots[root]
            if slot in self.roots:  # equal values still need a buffer each
                slot = self._append((CAST, (slot,), root.shape, root.strides, root.dtype, 0, 0))
            self.nodes[slot] = root
            self.roots.append(slot)

    @property
    def buffers(self) -> dict[int, Any]:
        """By slot, the buffer of each load."""
        loads = ((slot, node) for slot, node in self.leaves.items() if node.op is not SCALAR)
        return {slot: (node.args[0] if node.args else node).buffer for slot, node in loads}

    def _append(self, statement: tuple[Any, ...]) -> int:
        self.statements.append(Statement(*statement))
        return len(self.statements) - 1

    def _operation(self, node: Node, slots: dict[Node, int]) -> int:
        # Scalars are compared but never merged, or the program would depend on their values.
        args = tuple([slots[arg] if arg in slots else self._leaf(arg, slots) for arg in node.args])
        details = node.shape, node.strides, node.dtype, node.param, node.warns
        slot = self._known.get((node.op, args, details))
        if slot is None:
            pairs = zip(node.args, args, strict=True)
            arg_slots = tuple([self._scalar(arg) if arg.op is SCALAR else s for arg, s in pairs])
            slot = self._known[node.op, args, details] = self._append(
                (node.op, arg_slots, *details)
            )
            self.nodes[slot] = node
        return slot

    def _leaf(self, node: Node, slots: dict[Node, int]) -> int | Node:
        if node.op is SCALAR:
            return node
        place = (node.args[0], node.param) if node.op is VIEW else (node, 0)
        statement = LOAD, (), node.shape, node.strides, node.dtype, 0, 0
        slot = self._known.get((place, statement))
        if slot is None:
            slot = self._known[place, statement] = self._append(statement)
            self.leaves[slot] = node
        slots[node] = slot
        return slot

    def _scalar(self, node: Node) -> int:
        slot = self._append((SCALAR, (), (), (), node.dtype, 0, 0))
        self.leaves[slot] = node
        return slot


@compiled.hook("outline")
def outline(roots: Sequence[Node]) -> tuple[Hashable, list[Node]]:
    """Return all that a plan for some roots depends on, and their graph in a matching order.

    Graphs with the same outline differ only in their data. It is much cheaper than a `Capture`.
    The compiled core gives the same graph, and bytes in the place of the tuple.
    """
    graph = list(roots)
    numbers = {node: number for number, node in enumerate(graph)}
    places: dict[tuple[Node, int], int] = {}
    parts: list[object] = list(range(len(graph)))
    edges: list[Node] = []
    for node in graph:
        args = node.args
        if node.op is SCALAR:
            parts.append(node.dtype)
        elif node.is_data:
            place = (args[0], node.param) if args else (node, 0)
            parts += *_layout_of(node), places.setdefault(place, len(places))
        else:
            parts += *_recipe_of(node), node.is_held
            edges += args
            for arg in args:
                if arg not in numbers:
                    numbers[arg] = len(graph)
                    graph.append(arg)
    parts += map(numbers.__getitem__, edges)
    return tuple(parts), graph
