"""When to compile a loop, when to enter its code, and when to give that up.

Whichever loop grows hot first has its whole nest compiled, on another thread. Each loop of that
nest then enters the code at its next iteration. A loop whose types do not fit gets another version.
One that runs into debt is compiled again if more is known by then, and is otherwise left alone.
"""

import ast
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from math import inf
from threading import Lock, get_ident
from types import CodeType, FrameType
from typing import Any

from arrayproto.common import compiled, hooks, limits
from arrayproto.common.errors import UnsupportedError, is_from_the_library, warn_user
from arrayproto.common.settings import setting
from arrayproto.frontend.loops import accounts, syntax, types
from arrayproto.frontend.loops.accounts import Account, Cause, Lessons
from arrayproto.frontend.loops.activation import Activation
from arrayproto.frontend.loops.flattening import flatten
from arrayproto.frontend.loops.graph import Position, RefusedError
from arrayproto.frontend.loops.sites import HotLoops, LoopSite, first_run_of, forecast, gain_share
from arrayproto.frontend.loops.versions import Outcome, Version
from arrayproto.jit.ir.nodes import METER
from arrayproto.runtime.cpu.compiler import BUDGET
from arrayproto.runtime.cpu.threads import driver

_MOST_VERSIONS = 8
_SECONDS_BETWEEN_LOOKS = 3e-4
_FREE_RETRIES = 2
_WATCHED = "a debugger, `grad` or an override has to see each step"

# The interpreter waits for the compiler once it has run for this many times the usual compile.
_PATIENCE = 200


class Nest:
    """What the loops inside one outermost loop share. `cost` is the seconds of a compile."""

    def __init__(self, variables: list[str]) -> None:
        self.variables, self.lessons, self.lock = variables, Lessons(), Lock()
        self.versions: list[Version] = []
        self.pending: Version | None = None
        self.cost = 0.0


@cache
def load_llvm() -> None:
    """Set up LLVM, if it is there, with the driver that any kernel needs."""
    with suppress(UnsupportedError):
        driver(setting("use_cache"))
        BUDGET.has_llvm = True


@contextmanager
def _refusing(line: hooks.Line) -> Iterator[None]:
    """Leave a loop to the interpreter if the compiler fails on it. A signal's exception passes."""
    try:
        yield
    except RefusedError:
        raise
    except (RecursionError, MemoryError):
        raise RefusedError("it is too deep or too long", line) from None
    except Exception as error:
        if not is_from_the_library(error):
            raise
        reason = f"the compiler has failed with {error!r}"
        warn_user(
            f"a loop runs in the interpreter, since {reason}; please report it", RuntimeWarning
        )
        raise RefusedError(reason, line) from None


def _sites_in(code: CodeType) -> Iterator[Any]:
    return (constant for constant in code.co_consts if type(constant) is LoopSite)


def attach(site: Any, code: CodeType) -> None:
    """Give a state to the site of a loop, and to the others in its code."""
    tree, is_module = syntax.tree_of(code), not code.co_flags & syntax.IS_FUNCTION
    statements = (tree if is_module else tree.body) if tree else []
    variables = (
        [*syntax.local_names(code, tree), *code.co_freevars] if tree and not is_module else []
    )
    for device in types.DEVICES:  # The compiled core looks for overrides of their types.
        types.admit(device)
    nests: dict[ast.AST | None, Nest] = {}
    for other in (x for x in (site, *_sites_in(code)) if x.state is None):
        line, column = map(int, other.name.split(":"))
        around = syntax.loops_around((line, column), statements)
        obstacles = [syntax.obstacle_in([loop], is_module) for loop in around]
        usable = [loop for loop, obstacle in zip(around, obstacles, strict=True) if not obstacle]
        nest = nests.setdefault(usable[-1] if usable else None, Nest(variables))
        other.state = Tier((line, column), code.co_filename, usable, nest)
        if not usable:
            reason, line = obstacles[0] if around else ("its source is unknown", line)  # type: ignore[misc]
            other.state.refusal = reason, (code.co_filename, line)


class Tier:
    """The state of one loop's site.

    Parameters
    ----------
    around : list
        The syntax of the loop, and of those around it that can be compiled with it.

    Attributes
    ----------
    refusal : tuple or None
        Why it is left to the interpreter for good, with the file and the line of that cause.
    """

    def __init__(self, position: Position, file: str, around: list[Any], nest: Nest) -> None:
        self._position, self.around, self.nest = position, around, nest
        self._line = file, position[0]
        self.refusal: Cause | None = None
        self._causes: Counter[Cause] = Counter()
        self._failures = self._compiles = 0
        self._has_entered, self._threads = False, list[int]()
        self._heat_at_compile = self._reported_heat = 0.0
        self._reading: tuple[int, float] | None = None

    def visit(self, site: Any, frame: FrameType, watcher: Any, begun: Any) -> object:
        """Run the loop as compiled code if that is possible, and say how it has ended."""
        if begun:
            shortcut, cells, outcome = begun
            graph = shortcut.version.graph
            activation = Activation(graph, graph.loops[self._position], frame, watcher, cells)
            return self._run(site, shortcut.version, activation, outcome)
        if self.refusal:
            site.threshold, site.shortcut = inf, None
            self._report(site, self.refusal)
            return True
        if not compiled.native.may_enter_loops():
            site.threshold = site.heat + limits.HOT_LOOP_SECONDS
            if setting("compile_loops"):
                self._report(site, (_WATCHED, self._line))
            return True
        try:
            return self._try(site, frame, watcher)
        except RefusedError as refusal:
            self.refusal, site.threshold = refusal.args, 0
            return True

    def _try(self, site: Any, frame: FrameType, watcher: Any) -> object:
        nest = self.nest
        if nest.pending:
            self._collect(site, frame.f_code)
        for version in nest.versions if not self.refusal else ():
            loop = version.graph.loops.get(self._position)
            if loop and version.can_resume(loop.top):
                activation = Activation(version.graph, loop, frame, watcher)
                ending = self._run(site, version, activation)
                if activation.has_begun:
                    return ending
        self._failures += 1
        delay = 2 ** min(self._failures, 12) * 1e-5 * (self._failures > _FREE_RETRIES)
        longest = _SECONDS_BETWEEN_LOOKS if nest.pending else inf
        site.threshold = site.heat + min(delay, longest, limits.LOOP_COMPILE_SECONDS)
        HotLoops.visits += bool(nest.pending)
        has_waited = site.heat - self._heat_at_compile >= limits.LOOP_COMPILE_SECONDS
        is_due = (has_waited or not (self._compiles or nest.versions)) and not self.refusal
        if (
            is_due
            and not nest.pending
            and self._would_repay(site, frame, watcher)
            and self._has_seen_no_kernel(site)
            and nest.lock.acquire(False)
        ):
            try:
                return self._compile(site, frame, watcher)
            finally:
                nest.lock.release()
        return True

    def _run(
        self, site: Any, version: Version, activation: Activation, first: Outcome | None = None
    ) -> object:
        account = Account(site, version, self.nest.lessons, self._causes, first)
        if get_ident() in self._threads:
            # Each level would take several frames, and reach Python's limit too soon.
            self.refusal, site.balance = ("its function calls itself", self._line), -(2**62)
        self._threads.append(get_ident())
        with hooks.span("loop", "compiled loop", "cpu") as span:
            try:
                return activation.run(account)
            finally:
                self._threads.remove(get_ident())
                if span:
                    span.sources = {self._line: 1.0}
                    span.least_seconds = 0 if activation.has_begun else inf
                if activation.has_begun:
                    self._after_run(site, version, activation)

    def _after_run(self, site: Any, version: Version, activation: Activation) -> None:
        self._failures, self._has_entered, site.threshold = 0, True, 0
        HotLoops.visits += 1
        if not accounts.is_in_debt(site):
            site.shortcut = version.shortcut(activation.loop) if version.code.is_final else None
            return
        site.shortcut = None
        if self.refusal:
            return
        if self.nest.lessons.has_news and self._compiles < _MOST_VERSIONS:
            self.nest.versions, site.balance, self._heat_at_compile = [], 0, -inf
        else:
            usual = "it is too short to repay entering it", self._line
            self.refusal = self._causes.most_common(1)[0][0] if self._causes else usual

    def _would_repay(self, site: Any, frame: FrameType, watcher: Any) -> bool:
        """Tell whether this loop, or one around it, takes as long as compiling their nest."""
        # The first of a site's `around` is its own loop.
        outer = (x for x in _sites_in(frame.f_code) if set(x.state.around[:1]) & set(self.around))
        seconds = max(forecast(site, watcher), *map(first_run_of, outer), 0)
        return seconds * gain_share(site) >= self.nest.cost

    def _has_seen_no_kernel(self, site: Any) -> bool:
        """Tell whether an iteration has passed with no work on large arrays. If not, look again.

        Compiled code would have to stop for each such statement, and they would no longer fuse.
        """
        previous, self._reading = self._reading, (site.ticks, METER.reading)
        if previous is None or site.ticks - previous[0] > 1:
            site.threshold = 0  # The next iteration is the one to judge.
            return not limits.LOOP_COMPILE_SECONDS
        if previous[1] != METER.reading:
            self._reading, site.threshold = None, 2 * site.heat
            self._report(site, (accounts.LARGE, self._line))
        return previous[1] == METER.reading

    def _compile(self, site: Any, frame: FrameType, watcher: Any) -> object:
        nest = self.nest
        if max(len(nest.versions), self._compiles) >= _MOST_VERSIONS:
            usual = "its types keep changing", self._line
            raise RefusedError(*(self._causes.most_common(1)[0][0] if self._causes else usual))
        with hooks.span("compile", "typing a loop", "cpu"), _refusing(self._line):
            # If code for the whole nest has not fitted this loop, the next is for this loop alone.
            tree = self.around[0 if self._compiles and not self._has_entered else -1]
            graph = flatten(tree, frame, nest.variables)
            if self._position not in graph.loops:
                raise RefusedError("no path through its nest reaches it", self._line)
            nest.cost = accounts.seconds_to_compile(graph)
            if not self._would_repay(site, frame, watcher):
                return True
            activation = Activation(graph, graph.loops[self._position], frame, watcher)
            version, site.threshold = Version(activation, nest.lessons.seen), 0
            if nest.lessons.has_walked or not version.program.lacks_types:
                self._compiles, self._has_entered = self._compiles + 1, False
                accounts.check_worth(version, activation.loop)
                version.compile(site)
                nest.pending, nest.lessons.has_news = version, False
                self._heat_at_compile = site.heat
                HotLoops.visits += 1
                return True
        # One iteration runs a node at a time, to see what the interpreter's statements give.
        nest.lessons.has_walked = True
        return activation.run(Account(site, version, nest.lessons, Counter(), None), walks=True)

    def _collect(self, site: Any, code: CodeType) -> None:
        """Put the pending version to use, if it is ready."""
        nest, version = self.nest, self.nest.pending
        waited = site.heat - self._heat_at_compile if self._compiles else 0
        try:
            with _refusing(self._line):
                if version is None or not version.is_ready(
                    waited >= _PATIENCE * limits.LOOP_COMPILE_SECONDS
                ):
                    return
        except RefusedError:
            nest.pending = None
            raise
        nest.versions, nest.pending = [version, *nest.versions], None
        for other in _sites_in(code):
            if other.state.nest is nest:
                other.state.welcome(other, version)

    def welcome(self, site: Any, version: Version) -> None:
        """Enter a new version at the next iteration, if that is worthwhile."""
        loop = version.graph.loops.get(self._position)
        if loop is None or self.refusal:
            return
        try:
            accounts.check_worth(version, loop)
        except RefusedError as refusal:
            self.refusal = refusal.args
        self._failures = site.balance = site.threshold = 0
        self._heat_at_compile, site.shortcut = site.heat, None

    def _report(self, site: Any, cause: Cause) -> None:
        """Tell a profile how long the interpreter has spent on the loop since the last time."""
        if hooks.LISTENERS:
            seconds = site.heat - self._reported_heat
            self._reported_heat = site.heat
            hooks.report_refusal(*cause, self._line, seconds)
