"""Whether a compiled loop pays its way, and what is learned when it does not.

A loop's account is kept in *fuel*, of which one unit is about one operation of the interpreter's.
Compiled code earns what it uses, and each change between it and the interpreter costs some.
"""

from collections import Counter
from typing import Any

from arrayproto.common import limits
from arrayproto.common.hooks import Line
from arrayproto.frontend.loops import graph as g
from arrayproto.frontend.loops import types
from arrayproto.frontend.loops.activation import Activation
from arrayproto.frontend.loops.callees import UNKNOWN
from arrayproto.frontend.loops.compiler.program import Observations, operations_in
from arrayproto.frontend.loops.versions import Outcome, Version

Cause = tuple[str, Line]

LARGE = "its large arrays run as fused kernels"
_UNUSUAL = "this often meets an error, an overflow or another rare case"

# What it costs to enter a loop from Python, to go on after a stop, and to run a node as a fragment.
_ENTRY_COST, _RESUME_COST, _STEP_COST = 300, 130, 50

# A large statement that stops compiled code would rather have fused with its neighbours.
_LARGE_COST = 2**14

# This many operations in a nest take as long to compile as an empty nest does.
_SIZE_PER_COMPILE = 24

_RESULTS_NOTED = 4  # This many of a node's first results are observed, and any that does not fit.


class Lessons:
    """The types that the interpreter has given to the variables of a nest.

    Attributes
    ----------
    has_news : bool
        Whether any has been seen since the nest was last compiled.
    """

    def __init__(self) -> None:
        self.seen: Observations = {}
        self.has_news = self.has_walked = False

    def observe(self, activation: Activation, node: g.Node) -> None:
        """Note the types of what a node has just assigned."""
        for position, name in enumerate(node.assigned):
            if (value := activation.value_of(node.scope, name)) is not UNKNOWN:
                kinds = self.seen.setdefault((node.key, position), set())
                if (kind := types.type_of(value)) not in kinds and len(kinds) < _RESULTS_NOTED:
                    kinds.add(kind)
                    self.has_news = True


def is_in_debt(site: Any) -> bool:
    """Tell whether a loop's compiled code has lost more than is to be put up with."""
    return bool(site.balance < -limits.MOST_LOOP_DEBT)


def seconds_to_compile(graph: g.Graph) -> float:
    """Return about how long it takes to type a nest and make its first code."""
    size = sum(map(operations_in, graph.nodes)) + 2 * len(graph.nodes)
    return limits.LOOP_COMPILE_SECONDS * (1 + size / _SIZE_PER_COMPILE)


def check_worth(version: Version, loop: g.Loop) -> None:
    """Refuse a loop that would spend more on stops for the interpreter than it saves."""
    program = version.program
    if loop.turns or loop.top not in program.nodes:
        raise g.RefusedError("it is compiled only as part of the loop around it", loop.top.line)
    nodes = [node for node in program.nodes if node.number in loop.nodes]
    handed = [node for node in nodes if node.reason and node.loop is loop and node.share >= 1]
    has_inner = any(node.loop and node.loop is not loop and not node.loop.turns for node in nodes)
    costs = len(handed) * (_RESUME_COST + _STEP_COST)
    if costs > program.savings_of(loop) and not has_inner and limits.LOOP_COMPILE_SECONDS:
        raise g.RefusedError(handed[0].reason, handed[0].line)


class Account:
    """Runs a version's code for one activation, and books that to the loop's site.

    Parameters
    ----------
    causes : Counter
        It gets the reason for each stop.
    first : tuple or None
        The outcome of the first stay in compiled code, if that is over already.
    """

    def __init__(
        self,
        site: Any,
        version: Version,
        lessons: Lessons,
        causes: Counter[Cause],
        first: Outcome | None,
    ) -> None:
        self._site, self._version, self._lessons, self._causes = site, version, lessons, causes
        self._first = first
        self._latest: g.Node | None = None
        site.balance -= _ENTRY_COST

    def resume(self, activation: Activation, node: g.Node) -> g.Node | None:
        """Run compiled code from a node, and return where it has stopped, or None if it cannot."""
        site, version = self._site, self._version
        outcome, self._first = self._first, None
        if outcome is None:
            if not version.can_resume(node) or (activation.has_begun and is_in_debt(site)):
                return None
            outcome = version.run(activation, node)
        site.balance -= _RESUME_COST
        if len(outcome) == 2:
            self._causes[version.explain(outcome), node.line] += 1
            if self._latest:
                self._lessons.observe(activation, self._latest)
            return None
        number, fuel, is_large = outcome
        version.code.count(fuel)
        site.balance = min(site.balance + fuel - _LARGE_COST * is_large, limits.MOST_LOOP_DEBT)
        stop = version.graph.nodes[number]
        if not isinstance(stop, g.Top | g.End):
            self._causes[stop.reason or (LARGE if is_large else _UNUSUAL), stop.line] += 1
        return stop

    def note(self, activation: Activation, node: g.Node) -> None:
        """Note that the interpreter has just run a node."""
        self._site.balance -= _STEP_COST
        if node.reason and node.assigned:
            self._latest, node.runs = node, node.runs + 1
            if node.runs <= _RESULTS_NOTED:
                self._lessons.observe(activation, node)
