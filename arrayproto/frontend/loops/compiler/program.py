"""Follow the types of variables through a graph, and write each node for those that reach it."""

import ast
from collections.abc import Iterator
from typing import Any, NamedTuple

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops import graph as g
from arrayproto.frontend.loops import syntax
from arrayproto.frontend.loops.compiler.access import (
    INITIAL,
    Access,
    Environment,
    UnboundError,
    UnknownError,
)
from arrayproto.frontend.loops.compiler.statements import WRITERS, Edges, Statements
from arrayproto.frontend.loops.compiler.variables import Variable, Variables
from arrayproto.frontend.loops.compiler.writer import Writer
from arrayproto.frontend.loops.types import Absent, Instance, Type

# The types that the interpreter has given to each name that a node assigns, by the node's key.
Observations = dict[tuple[object, int], set[Type]]

_MOST_PASSES = 30

# What the interpreter takes for an operation on its own numbers, on NumPy's, and on an array.
_PYTHON_COST, _NUMPY_COST, _ARRAY_COST = 0.5, 1.5, 10
_OPERATIONS = ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript, ast.Call, ast.AugAssign


class Written(NamedTuple):
    """A node's code for some types.

    Attributes
    ----------
    reason : str or None
        Why the interpreter always runs it, if it does.
    cost : float
        About how many operations of the interpreter's it stands for.
    helpers : int
        How many helpers it calls, which count their own cost.
    written : set
        The variables into whose arrays it stores.
    """

    lines: list[Any]
    reads: Environment
    edges: Edges
    reason: str | None
    cost: float
    helpers: int
    written: set[Variable]


def operations_in(node: g.Node) -> int:
    """Return how many operators, subscripts and calls a node has."""
    parts = syntax.walk([node.tree]) if isinstance(node, g.Statement | g.Branch | g.Start) else ()
    return sum(isinstance(part, _OPERATIONS) for part in parts)


def _successors(node: g.Node) -> list[g.Node]:
    """Return where the interpreter may go from a node."""
    edges = ("otherwise",) if isinstance(node, g.Enter) else ("next", "otherwise")
    jumps = node.jumps if isinstance(node, g.Statement) else ()
    return [getattr(node, x) for x in edges if hasattr(node, x)] + [*map(node.target_of, jumps)]


def _joined(first: Environment | None, second: Environment) -> Environment:
    if first is None:
        return second
    joined = {variable: kinds | second.get(variable, INITIAL) for variable, kinds in first.items()}
    return joined | {x: kinds | INITIAL for x, kinds in second.items() if x not in first}


class Program:
    """A graph with the code for each node that can be reached from `start`.

    Attributes
    ----------
    before : dict
        The types of the variables before each of those nodes.
    lacks_types : bool
        Whether any node is left to the interpreter only because nobody has seen its operands.
    """

    def __init__(
        self, graph: g.Graph, start: g.Node, variables: Variables, seen: Observations
    ) -> None:
        self.graph, self.variables, self._seen = graph, variables, seen
        self.writer = Writer()
        self.nodes: dict[g.Node, Written] = {}
        self.before: dict[g.Node, Environment] = {}
        self._latest: dict[g.Node, Written] = {}
        self._has_guessed = self._has_met_unknown = False
        carried: dict[g.Node, Environment] = {}
        for _ in range(_MOST_PASSES):
            if not self._go_through(start, carried):
                self.lacks_types = self._has_guessed and self._has_met_unknown
                return
        raise g.RefusedError("the types of its variables do not settle", start.line)

    def _go_through(self, start: g.Node, carried: dict[g.Node, Environment]) -> bool:
        """Pass over the nodes in order, and tell whether a loop has carried back new types."""
        self.before, self.nodes, has_changed = {start: {}}, {}, False
        for node in self.graph.nodes[start.number :]:
            if node in carried and node in self.before:
                self.before[node] = _joined(self.before[node], carried[node])
            if node not in self.before:
                continue
            before = self.before[node]
            self.nodes[node] = written = self._written(node, before)
            for target, writes in written.edges:
                after = before | writes if writes else before
                joined = _joined(self.before.get(target), after)
                if target.number > node.number:
                    self.before[target] = joined
                elif joined != self.before[target]:
                    carried[target], has_changed = _joined(carried.get(target), after), True
        return has_changed

    def _written(self, node: g.Node, before: Environment) -> Written:
        latest = self._latest.get(node)
        if latest is None or any(
            before.get(x, INITIAL) != kinds for x, kinds in latest.reads.items()
        ):
            latest = self._latest[node] = self._write(node, before)
        return latest

    def _write(self, node: g.Node, before: Environment) -> Written:
        w = self.writer
        lines, access = w.begin(node.number), Access(w, self.variables, before)
        try:
            if node.obstacle:
                raise UnsupportedError(node.obstacle)
            edges = WRITERS[type(node)](Statements(w, access, node.scope), node)
        except UnboundError:
            return Written([], access.reads, [], None, 0, 0, set())
        except UnsupportedError as error:
            self._has_met_unknown |= isinstance(error, UnknownError)
            results = dict(self._results(node, access))
            edges = [(target, results) for target in _successors(node)]
            if isinstance(node, g.Advance):
                edges[1] = node.otherwise, {}
            return Written([], access.reads, edges, str(error), 0, 0, set())
        each = _NUMPY_COST if w.has_read or w.has_scalars else _PYTHON_COST
        cost = (1 + operations_in(node)) * each
        return Written(lines, access.reads, edges, None, cost, w.attempts, w.written)

    def _results(self, node: g.Node, access: Access) -> Iterator[tuple[Variable, frozenset[Type]]]:
        """Yield the variables that the interpreter assigns in a node, with their likely types."""
        for position, name in enumerate(node.assigned):
            variable = access.named(node.scope, name)
            kinds = set(self._seen.get((node.key, position), ()))
            if isinstance(node, g.Start | g.Advance) and position == 1:
                kinds = {int}
            elif isinstance(node, g.End):
                kinds = {Absent.UNBOUND}
            elif not kinds or Absent.OTHER in kinds:
                present = self.variables.present_type(variable)
                self._has_guessed |= present is Absent.UNBOUND and not kinds
                kinds.add(Absent.OTHER if present is Absent.UNBOUND else present)
                kinds -= (
                    {Absent.OTHER} if len(kinds) > 1 and isinstance(present, Instance) else set()
                )
            for kind in sorted(kinds, key=repr):
                try:
                    self.variables.admit(variable, kind)
                except UnsupportedError:
                    kinds = kinds - {kind} | {Absent.OTHER}
            yield variable, frozenset(kinds)

    def cost_of(self, loop: g.Loop) -> int:
        """Return the cost of one iteration of a loop, without the loops that count themselves."""
        total = 0.0
        for node in self.graph.nodes[loop.nodes.start : loop.nodes.stop]:
            inner: Any = node.loop
            if node in self.nodes and (inner is loop or (inner.turns and inner.outer is loop)):
                total += self.nodes[node].cost * node.share * (1 if inner is loop else inner.turns)
        return max(round(total), 1)

    def savings_of(self, loop: g.Loop) -> float:
        """Return about how much fuel one iteration of a loop uses, if its arrays are small."""
        own = (written for node, written in self.nodes.items() if node.loop is loop)
        on_arrays = sum(_ARRAY_COST * (x.cost + x.helpers) for x in own if x.helpers)
        return self.cost_of(loop) + on_arrays

    def resume_points(self) -> list[g.Node]:
        """Return the nodes at which the code can be entered."""
        points: set[g.Node] = {
            node for node in self.nodes if isinstance(node, g.Top) and not node.loop.turns
        }
        for written in self.nodes.values():
            points.update(target for target, _ in written.edges if written.reason)
        usable = (x for x in points if x in self.nodes and self.nodes[x].lines)
        return sorted(usable, key=lambda node: node.number)
