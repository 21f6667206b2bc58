"""When to compile a loop, when to enter its code, and when to give that up.

Each loop keeps an account in *fuel*, of which one unit is about one operation of the interpreter's.
Compiled code earns what it uses, and each change between it and the interpreter costs some. A loop
whose account runs too far into debt is compiled again if more is known by then, or else left alone.
"""

import ast
import sys
import threading
from collections import Counter
from math import inf
from types import CodeType, FrameType
from typing import Any

from arrayproto.autodiff.tape import ENCLOSING
from arrayproto.common import compiled, hooks, limits
from arrayproto.common.settings import setting
from arrayproto.core.executables import PROGRESS
from arrayproto.frontend.loops import graph as g
from arrayproto.frontend.loops import syntax, types
from arrayproto.frontend.loops.activation import Activation
from arrayproto.frontend.loops.callees import UNKNOWN
from arrayproto.frontend.loops.compiler.program import Observations
from arrayproto.frontend.loops.graph import Position, RefusedError
from arrayproto.frontend.loops.sites import LoopSite
from arrayproto.frontend.loops.versions import Version
from arrayproto.jit.ir.nodes import METER

# The fuel that it costs to enter a loop, to go on after a stop, and to run a node as a fragment.
_ENTRY_COST, _RESUME_COST, _STEP_COST = 300, 50, 20

# A large statement that stops compiled code would rather have fused with its neighbours.
_LARGE_COST = 2**14

_MOST_VERSIONS = 8
_SECONDS_BETWEEN_LOOKS = 2e-4
_FREE_RETRIES = 2
_RESULTS_NOTED = 4  # So many of a node's first results are observed, and any that does not fit.

# The interpreter waits for the compiler once it has spent so many times the usual compile meanwhile.
_PATIENCE = 30


def _is_observed() -> bool:
    """Tell whether a debugger or a coverage tool wants to see each line."""
    monitoring = getattr(sys, "monitoring", None)
    return bool(
        sys.gettrace() or (monitoring and (monitoring.get_tool(0) or monitoring.get_tool(1)))
    )


def _has_overrides() -> bool:
    return bool(getattr(sys.modules.get("arrayproto.protocol"), "OVERRIDES", None))


def _position_of(site: Any) -> Position:
    line, column = site.name.split(":")
    return int(line), int(column)


def _loops_around(position: Position, statements: list[ast.stmt]) -> list[Any]:
    """Return the loop at a position, and then those that it is in with only ``if`` in between."""
    paths: list[tuple[ast.AST, list[Any]]] = [(statement, []) for statement in statements]
    for node, around in paths:
        if isinstance(node, ast.For | ast.While):
            if g.position_of(node) == position:
                return [node, *around]
            paths += [(x, [node, *around]) for x in node.body] + [(x, around) for x in node.orelse]
        elif not isinstance(node, ast.expr):
            paths += [(x, around * isinstance(node, ast.If)) for x in ast.iter_child_nodes(node)]
    return []


class Nest:
    """What the loops inside one outermost loop share."""

    def __init__(self, variables: list[str]) -> None:
        self.variables = variables
        self.versions: list[Version] = []
        self.pending: Version | None = None
        self.seen: Observations = {}
        self.has_news = False
        self.lock = threading.Lock()


def attach(site: Any, code: CodeType) -> None:
    """Give a state to the site of a loop, and to those of the other loops in its nest."""
    tree, is_module = syntax.tree_of(code), code.co_name == "<module>" and not code.co_freevars
    statements = tree if is_module else tree.body if tree else []
    variables = (
        [] if is_module or not tree else [*syntax.local_names(code, tree), *code.co_freevars]
    )
    nests: dict[ast.AST, Nest] = {}
    for other in code.co_consts:
        if type(other) is LoopSite and other.state is None:
            around = _loops_around(_position_of(other), statements or [])
            obstacles = [syntax.obstacle_in([x], is_module) for x in around]
            usable = [x for x, obstacle in zip(around, obstacles, strict=True) if not obstacle]
            nest = nests.setdefault(usable[-1], Nest(variables)) if usable else Nest([])
            other.state = Tier(_position_of(other), code.co_filename, usable, nest)
            if not usable:
                reason, line = obstacles[0] if around else ("its source is unknown", 0)  # type: ignore[misc]
                other.state.refusal = reason, (code.co_filename, line or other.state.line[1])
    if site.state is None:  # The site was called from elsewhere than its own code.
        site.state = Tier(_position_of(site), code.co_filename, [], Nest([]))
        site.state.refusal = "its source is unknown", site.state.line


class Tier:
    """The state of one loop's site.

    Attributes
    ----------
    refusal : tuple or None
        Why it is left to the interpreter for good, with the file and the line of that cause.
    """

    def __init__(self, position: Position, file: str, around: list[Any], nest: Nest) -> None:
        self._position, self._around, self._nest = position, around, nest
        self.line = file, position[0]
        self.refusal: tuple[str, hooks.Line] | None = None
        self.balance = 0
        self.causes: Counter[tuple[str, hooks.Line]] = Counter()
        self._failures = self._compiles = 0
        self._has_entered = False
        self._heat_at_compile = self._idle_heat = self._last_heat = self._reported_heat = 0.0
        self._reading: tuple[int, float] = (-1, 0.0)

    def visit(self, site: Any, frame: FrameType, watcher: Any) -> object:
        """Run the loop as compiled code if that is possible, and say how it has ended."""
        self._idle_heat += site.heat - self._last_heat
        self._last_heat = site.heat
        if self.refusal:
            site.threshold = inf
            self._report(site, *self.refusal)
            return True
        if not setting("compile_loops") or _is_observed() or ENCLOSING.get() or _has_overrides():
            site.threshold = site.heat + limits.HOT_LOOP_SECONDS
            return True
        try:
            return self._try(site, frame, watcher)
        except RefusedError as refusal:
            self.refusal = refusal.args
            return True

    def _try(self, site: Any, frame: FrameType, watcher: Any) -> object:
        nest = self._nest
        if nest.pending:
            self._collect(site, frame.f_code)
        for version in nest.versions:
            loop = version.graph.loops.get(self._position)
            if loop and version.can_resume(loop.top):
                activation = Activation(version.graph, loop, frame, watcher)
                ending = self._run(version, activation)
                if activation.has_begun:
                    self._failures, self._has_entered, site.threshold = 0, True, 0
                    self._settle(site)
                    return ending
        self._failures += 1
        delay = 2 ** min(self._failures, 12) * 1e-5 * (self._failures > _FREE_RETRIES)
        site.threshold = site.heat + min(
            delay, _SECONDS_BETWEEN_LOOKS if nest.pending else limits.LOOP_COMPILE_SECONDS
        )
        is_due = (
            not (self._compiles or nest.versions) or self._idle_heat >= limits.LOOP_COMPILE_SECONDS
        )
        if (
            is_due
            and not nest.pending
            and self._is_free_of_kernels(site)
            and nest.lock.acquire(blocking=False)
        ):
            try:
                return self._compile(site, frame, watcher)
            finally:
                nest.lock.release()
        return True

    def _run(self, version: Version, activation: Activation) -> object:
        account = _Account(self, version, self._nest)
        self.balance -= _ENTRY_COST
        if not hooks.LISTENERS:
            return activation.run(account)
        with hooks.Span("loop", "compiled loop", "cpu") as span:
            span.sources = {self.line: 1.0}
            try:
                return activation.run(account)
            finally:
                span.least_seconds = 0 if activation.has_begun else inf

    def _is_free_of_kernels(self, site: Any) -> bool:
        """Tell whether the latest iteration has recorded no work on large arrays.

        Compiled code would have to stop for each such statement, and they would no longer fuse.
        """
        (ticks, before), self._reading = self._reading, (site.ticks, METER.reading)
        if not 0 <= site.ticks - ticks <= 1 or ticks < 0:
            site.threshold = 0
            return not limits.LOOP_COMPILE_SECONDS
        if before != METER.reading:
            self._reading, site.threshold = (-1, 0.0), 2 * site.heat
            self._report(site, "its large arrays run as fused kernels", self.line)
        return before == METER.reading

    def _compile(self, site: Any, frame: FrameType, watcher: Any) -> object:
        nest = self._nest
        if len(nest.versions) >= _MOST_VERSIONS or self._compiles >= _MOST_VERSIONS:
            raise RefusedError(
                nest.versions[0].misfit if nest.versions else "its types vary", self.line
            )
        if (
            not compiled.native.REACHES_FRAMES
            or frame.f_code.co_name == "<module>"
            and frame.f_locals is not frame.f_globals
            and not frame.f_code.co_freevars
        ):
            raise RefusedError("its variables are out of reach", self.line)
        # If code for the whole nest has not fitted this loop, the next is for this loop alone.
        tree = self._around[0 if self._compiles and not self._has_entered else -1]
        with hooks.span("compile", "typing a loop", "cpu"):
            version = Version(tree, self._position, frame, nest.variables, watcher, nest.seen)
        loop = version.graph.loops[self._position]
        if version.program.lacks_types and not nest.seen:
            nest.seen[None, 0] = set()  # One iteration is watched, and only once.
            activation = Activation(version.graph, loop, frame, watcher)
            site.threshold = 0
            return activation.run(_Account(self, version, nest), walks=True)
        self._compiles, self._has_entered, self._idle_heat = self._compiles + 1, False, 0.0
        _check_worth(version, loop)
        with hooks.span("compile", "typing a loop", "cpu"):
            version.compile()
        nest.pending, nest.has_news, self._heat_at_compile = version, False, site.heat
        site.threshold = 0
        return True

    def _collect(self, site: Any, code: CodeType) -> None:
        nest, version = self._nest, self._nest.pending
        waits = site.heat - self._heat_at_compile >= _PATIENCE * limits.LOOP_COMPILE_SECONDS
        try:
            if version is None or not version.is_ready(waits and bool(self._compiles)):
                return
        except RefusedError:
            nest.pending = None
            raise
        nest.versions, nest.pending = [version, *nest.versions], None
        for other in code.co_consts:
            if type(other) is LoopSite and other.state._nest is nest:
                other.state._welcome(other, version)

    def _welcome(self, site: Any, version: Version) -> None:
        """Enter a new version at the next iteration, if that is worthwhile."""
        loop = version.graph.loops.get(self._position)
        if loop is None or self.refusal:
            return
        try:
            _check_worth(version, loop)
        except RefusedError as refusal:
            self.refusal = refusal.args
        self._failures = self.balance = site.threshold = 0

    @property
    def is_in_debt(self) -> bool:
        """Whether compiled code has lost more than is to be put up with."""
        return self.balance < -limits.MOST_LOOP_DEBT

    def _settle(self, site: Any) -> None:
        self.balance = min(self.balance, limits.MOST_LOOP_DEBT)
        if not self.is_in_debt:
            return
        nest = self._nest
        if nest.has_news and self._compiles < _MOST_VERSIONS:
            nest.versions, self.balance, self._idle_heat = [], 0, inf
        else:
            usual = "it is too short to repay entering it", self.line
            self.refusal = self.causes.most_common(1)[0][0] if self.causes else usual

    def _report(self, site: Any, reason: str, line: hooks.Line) -> None:
        """Tell a profile how long the interpreter has spent on the loop since the last time."""
        seconds, self._reported_heat = site.heat - self._reported_heat, site.heat
        if hooks.LISTENERS:
            hooks.report_refusal(reason, line, self.line, seconds)


def _check_worth(version: Version, loop: g.Loop) -> None:
    """Refuse a loop that would spend more on stops for the interpreter than it saves."""
    program = version.program
    handed = [x for x in program.handed_in(loop) if x.loop is loop and x.share >= 1]
    inner = {x.loop for x in program.nodes if x.number in loop.nodes} - {loop}
    costs = limits.LOOP_COMPILE_SECONDS and len(handed) * (_RESUME_COST + _STEP_COST)
    if loop.turns or not version.program.nodes.get(loop.top):
        raise RefusedError("it is compiled only as part of the loop around it", loop.top.line)
    if costs > program.savings_of(loop) and not any(x and not x.turns for x in inner):
        raise RefusedError(handed[0].reason, handed[0].line)


class _Account:
    """Runs a version's code for an activation, and keeps the loop's account."""

    def __init__(self, tier: Tier, version: Version, nest: Nest) -> None:
        self._tier, self._version, self._nest = tier, version, nest
        self._latest: g.Node | None = None

    def resume(self, activation: Activation, node: g.Node) -> g.Node | None:
        tier, version = self._tier, self._version
        if not version.can_resume(node) or (tier.is_in_debt and activation.has_begun):
            return None
        stop = version.run(activation, node)
        tier.balance -= _RESUME_COST
        if stop is None:
            if activation.has_begun:
                tier.causes[version.misfit, node.line] += 1
                self._observe(activation, self._latest)
            return None
        PROGRESS.loops += 1
        tier.balance += stop.fuel - _LARGE_COST * stop.is_large
        if not isinstance(stop.node, g.Top | g.End):
            unusual = "its large arrays run as fused kernels" if stop.is_large else _UNUSUAL
            tier.causes[stop.node.reason or unusual, stop.node.line] += 1
        return stop.node

    def note(self, activation: Activation, node: g.Node) -> None:
        self._tier.balance -= _STEP_COST
        if node.reason and node.assigned:
            self._latest, node.runs = node, node.runs + 1
            if node.runs <= _RESULTS_NOTED:
                self._observe(activation, node)

    def _observe(self, activation: Activation, node: g.Node | None) -> None:
        """Note the types that the interpreter has given to what a node assigns."""
        for position, name in enumerate(node.assigned if node else ()):
            assert node is not None
            if (value := activation.value_of(node.scope, name)) is not UNKNOWN:
                kinds = self._nest.seen.setdefault((node.key, position), set())
                if (kind := types.type_of(value)) not in kinds and len(kinds) < _RESULTS_NOTED:
                    kinds.add(kind)
                    self._nest.has_news = True


_UNUSUAL = "this often meets an error, an overflow or another rare case"
