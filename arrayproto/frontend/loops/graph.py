"""A nest of loops as a graph of steps, each of which happens whole or not at all.

Compiled code can stop before any node, and the interpreter can run any node alone.
"""

import ast
from enum import Enum, auto
from types import CodeType

Position = tuple[int, int]  # A line and a column.


def position_of(tree: ast.stmt | ast.expr) -> Position:
    """Return where a statement or an expression starts."""
    return tree.lineno, tree.col_offset


class RefusedError(Exception):
    """A loop cannot be compiled. The arguments are the reason and the line of its cause."""


class Jump(Enum):
    """How a statement or a loop is left, other than by falling through."""

    BREAK = auto()
    CONTINUE = auto()
    RETURN = auto()
    EXHAUSTION = auto()


class Scope:
    """The code with the nest, or one call of a function that has been inlined in it.

    Attributes
    ----------
    cells : dict
        For each local variable, the number of the cell that holds it. Some are hidden ones of ours.
    own : set
        The local variables that the user has written.
    counters : set
        Those that run over a range which does not seem to go below zero.
    function : str
        For a call, the hidden variable with the function, which has its globals and its closure.
    result : str
        The hidden variable with what is returned.
    end : Node
        Where a ``return`` leads.
    """

    end: "Node"

    def __init__(self, code: CodeType, call: "Enter | None") -> None:
        self.code, self.call = code, call
        self.cells: dict[str, int] = {}
        self.own: set[str] = set()
        self.counters: set[str] = set()
        self.function = self.result = ""


class Loop:
    """A ``for`` or a ``while`` statement.

    Attributes
    ----------
    sequences, position : str
        The hidden variables of a ``for`` loop: what it runs over, and how many items it has taken.
    turns : int
        How often it runs if that is a small constant, or else 0. Such a loop is never entered or
        left at its top, so that it can be unrolled.
    nodes : range
        The numbers of the nodes from its top to its ends.
    """

    top: "Top"
    exhausted: "End"
    broken: "End"
    nodes: range

    def __init__(self, tree: ast.For | ast.While, scope: Scope, outer: "Loop | None") -> None:
        self.tree, self.scope, self.outer = tree, scope, outer
        self.sequences = self.position = ""
        self.turns = 0


class Node:
    """One step. `next` follows it, or for a node that decides, either that or `otherwise`.

    Attributes
    ----------
    loop : Loop or None
        The innermost loop that it is in.
    share : float
        A guess of how often it runs for each iteration of that loop.
    assigned : tuple
        The names that it may bind.
    key : tuple
        What tells it from the other nodes, also in a later graph of the same nest.
    obstacle : str or None
        Why it cannot be compiled for any types, if that is so.
    reason : str or None
        Why the interpreter always runs it, if that is so for the types that it has.
    runs : int
        How often the interpreter has done that.
    """

    next: "Node"
    otherwise: "Node"
    number: int
    scope: Scope
    loop: Loop | None
    share: float
    key: tuple[object, ...]
    assigned: tuple[str, ...] = ()
    obstacle: str | None = None
    reason: str | None = None
    runs = 0

    def __init__(self, tree: ast.stmt | ast.expr) -> None:
        self.tree = tree
        self.fragments: dict[object, CodeType] = {}

    def target_of(self, jump: Jump) -> "Node":
        """Return where a jump from here leads."""
        if jump is Jump.RETURN or self.loop is None:
            return self.scope.end
        ends = {Jump.BREAK: self.loop.broken, Jump.EXHAUSTION: self.loop.exhausted}
        return ends.get(jump, self.loop.top)

    @property
    def line(self) -> tuple[str, int]:
        """The file and the line of its source."""
        return self.scope.code.co_filename, self.tree.lineno


class Statement(Node):
    """A simple statement, or a compound one that only the interpreter runs, such as ``with``."""

    tree: ast.stmt
    jumps: tuple[Jump, ...]  # Only a compound one has any.


class Branch(Node):
    """A test, after which `next` is for true."""

    tree: ast.expr


class Start(Node):
    """The evaluation of what a ``for`` loop is going to run over."""

    tree: ast.expr
    started: Loop


class Top(Node):
    """The top of an iteration, where the interpreter and compiled code can change places."""

    loop: Loop


class Advance(Node):
    """The assignment of a ``for`` loop's next item to one name. `otherwise` is for none."""

    loop: Loop


class End(Node):
    """The way out of a loop, which drops its iterator. A ``return`` has one for them all."""

    def __init__(self, tree: ast.stmt, ended: Loop | None, jump: Jump) -> None:
        super().__init__(tree)
        self.ended, self.jump = ended, jump


class Enter(Node):
    """The start of an inlined call. If another function is called, `otherwise` follows that call.

    Attributes
    ----------
    parameters : dict
        For each, the position of its value among the receiver of a method and the arguments. A
        negative one counts from the end of the function's defaults.
    """

    tree: ast.Call
    callee: Scope
    is_method: bool
    parameters: dict[str, int]

    @property
    def arguments(self) -> list[ast.expr]:
        """The expressions for the arguments, in the order of their evaluation."""
        return [*self.tree.args, *(keyword.value for keyword in self.tree.keywords)]


class Leave(Node):
    """The end of an inlined call, which unbinds its variables."""


class Graph:
    """The nodes of a nest in the order of the source, from the start of its outermost loop.

    Attributes
    ----------
    loops : dict
        By position, the loops of the root scope, at which the interpreter can enter.
    locals : tuple
        For each of the root's variables in the order of their cells: its slot in the frame, and
        whether that holds a cell itself.
    """

    def __init__(self, root: Scope) -> None:
        self.root = root
        self.nodes: list[Node] = []
        self.loops: dict[Position, Loop] = {}
        self.cell_count = 0
        self.locals: tuple[tuple[int, bool], ...] = ()

    def add_cell(self, scope: Scope, name: str) -> str:
        """Give a scope a local variable, and return its name."""
        scope.cells[name] = self.cell_count
        self.cell_count += 1
        return name
