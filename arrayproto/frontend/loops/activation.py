"""One run of a compiled nest, from the top of an iteration until the interpreter takes over again.

Compiled code stops before a node that it cannot do, or that is about to do something unusual. That
node runs as a fragment, and so do those after it, until compiled code can go on.
"""

import ast
from collections.abc import Callable
from functools import partial
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, Protocol

from arrayproto.common import compiled
from arrayproto.frontend.loops import fragments, iteration
from arrayproto.frontend.loops import graph as g
from arrayproto.frontend.loops.callees import UNKNOWN, contents_of
from arrayproto.frontend.loops.graph import Graph, Jump, Loop, Node, Scope

# An inner loop whose types do not fit at this many tops in a row is finished by the interpreter.
_MOST_MISFITS = 2

_EXHAUSTED = object()


class Runner(Protocol):
    """The side of an activation that has the compiled code, and learns from what happens."""

    def resume(self, activation: "Activation", node: Node) -> Node | None:
        """Run compiled code from a node, and return where it has stopped, or None if it cannot."""

    def note(self, activation: "Activation", node: Node) -> None:
        """Note that the interpreter has just run a node."""


class Activation:
    """The variables of a running nest.

    Parameters
    ----------
    loop : Loop
        The loop that is entered. The activation ends when that does.
    watcher : object or None
        What a ``for`` loop takes its items from.
    cells : list, optional
        The variables, if the compiled core has begun the run.

    Attributes
    ----------
    has_begun : bool
        Whether anything has run.
    """

    def __init__(
        self, graph: Graph, loop: Loop, frame: FrameType, watcher: Any, cells: Any = None
    ) -> None:
        self.graph, self.loop, self._frame, self._watcher = graph, loop, frame, watcher
        self.cells = cells or compiled.native.read_locals(frame, graph.locals, graph.cell_count)
        self.namespace, self.has_begun = frame.f_globals, False
        self._misfits: dict[Loop, int] = {}
        self._functions: dict[object, Callable[[], Any]] = {}
        if watcher is not None and cells is None:
            if watcher.sequences is None:
                watcher.sequences = iteration.sequences_of([watcher.iterator], watcher.position, 1)
            self._bind(graph.root, loop.sequences, watcher.sequences)
            self._bind(graph.root, loop.position, watcher.position)

    def value_of(self, scope: Scope, name: str) -> Any:
        """Return the value of a local or a global variable, or `UNKNOWN` if it is unbound."""
        if name in scope.cells:
            return contents_of(self.cells[scope.cells[name]])
        return self._globals_of(scope).get(name, UNKNOWN)

    def _globals_of(self, scope: Scope) -> dict[str, Any]:
        return self.value_of(scope, scope.function).__globals__ if scope.call else self.namespace

    def _bind(self, scope: Scope, name: str, value: object) -> None:
        if name in scope.cells:
            self.cells[scope.cells[name]].cell_contents = value
        else:
            self._globals_of(scope)[name] = value

    def run(self, runner: Runner, walks: bool = False) -> object:
        """Run the loop, and return True if the interpreter is to go on, or else how it has ended.

        With `walks`, the first iteration runs even if compiled code cannot.
        """
        node: Node = self.loop.top
        try:
            while not self._is_end(node):
                stop = runner.resume(self, node)
                if stop is None and node is self.loop.top and (self.has_begun or not walks):
                    return self._rewind()
                self.has_begun = True
                if stop is None and self._is_hopeless(node):
                    node = self._finish(node.loop)  # type: ignore[arg-type]
                elif stop is not None and (isinstance(stop, g.Top) or self._is_end(stop)):
                    node = stop  # It stops at a top only to let signals and other threads in.
                else:
                    # The frame would keep the old values of its variables alive.
                    compiled.native.write_locals(self._frame, self.graph.locals, self.cells)
                    node = _STEPS[type(stop := stop or node)](self, stop)
                    runner.note(self, stop)
        finally:
            compiled.native.write_locals(self._frame, self.graph.locals, self.cells)
        assert isinstance(node, g.End)
        if node.jump is Jump.RETURN:
            return (self.value_of(self.graph.root, self.graph.root.result),)
        return None if node.jump is Jump.BREAK and self.loop.tree.orelse else False

    def _is_end(self, node: Node) -> bool:
        return type(node) is g.End and (node.ended is self.loop or node.ended is None)

    def _is_hopeless(self, node: Node) -> bool:
        """Count a node at which compiled code could not go on."""
        if not isinstance(node, g.Top) or node.loop.turns or node.loop is self.loop:
            return False
        self._misfits[node.loop] = self._misfits.get(node.loop, 0) + 1
        return self._misfits[node.loop] > _MOST_MISFITS

    def _remaining(self, loop: Loop) -> Any:
        sequences, position = (
            self.value_of(loop.scope, x) for x in (loop.sequences, loop.position)
        )
        return iteration.iterator_from(sequences, position)

    def _rewind(self) -> bool:
        if self.has_begun and self._watcher is not None:
            self._watcher.iterator = self._remaining(self.loop)
            self._watcher.position = self.value_of(self.graph.root, self.loop.position)
        return True

    def _call(self, node: Node, make: Callable[..., CodeType], *parts: Any) -> Any:
        """Run a fragment in a node's scope, which is made from some parts on its first use."""
        scope = node.scope
        key = node, make, scope.call and self.value_of(scope, scope.function)
        function = self._functions.get(key)
        if function is None:
            if make not in node.fragments:
                node.fragments[make] = make(*parts)
            function = self._functions[key] = self._bound(node, node.fragments[make])
        try:
            return function()
        except NameError as error:
            unbound = fragments.as_unbound_local(error, node.fragments[make], node.scope)
            if unbound is None:
                raise
        raise unbound

    def _bound(self, node: Node, code: CodeType) -> Callable[[], Any]:
        scope, cells = node.scope, {}
        if scope.call:
            closure = self.value_of(scope, scope.function).__closure__ or ()
            cells = dict(zip(scope.code.co_freevars, closure, strict=True))
        cells |= {name: self.cells[number] for name, number in scope.cells.items()}
        closure = tuple(cells[name] for name in code.co_freevars)
        return self._from_callers(
            scope, FunctionType(code, self._globals_of(scope), closure=closure)
        )

    def _from_callers(self, scope: Scope, function: Callable[[], Any]) -> Callable[[], Any]:
        """Put a frame for each inlined call between the loop and a function."""
        while scope.call:
            function = partial(self._at(scope.call), function)
            scope = scope.call.scope
        return function

    def _at(self, node: Node) -> Callable[..., Any]:
        if fragments.of_position not in node.fragments:
            node.fragments[fragments.of_position] = fragments.of_position(node)
        return FunctionType(node.fragments[fragments.of_position], self._globals_of(node.scope))

    def _after(self, node: Node, outcome: tuple[int, object]) -> Node:
        """Return where a fragment's jump leads."""
        jump = Jump(outcome[0])
        if jump is Jump.RETURN:
            self._bind(node.scope, node.scope.result, outcome[1])
        return node.target_of(jump)

    def _finish(self, loop: Loop) -> Node:
        """Leave the rest of an inner loop to the interpreter."""
        del self._misfits[loop]
        if loop.sequences:
            self._bind(loop.scope, loop.sequences, self._remaining(loop))
        outcome = self._call(loop.top, fragments.of_remainder, loop)
        return self._after(loop.top, outcome) if outcome else loop.broken

    def _statement(self, node: g.Statement) -> Node:
        outcome = self._call(node, fragments.of_statement, node.scope, node.tree)
        return node.next if outcome is None else self._after(node, outcome)

    def _branch(self, node: g.Branch) -> Node:
        holds = self._call(node, fragments.of_test, node.scope, node.tree)
        return node.next if holds else node.otherwise

    def _start(self, node: g.Start) -> Node:
        items = [self._call(node, fragments.of_expression, node.scope, node.tree)]
        items[0] = self._from_callers(node.scope, partial(self._at(node), iter, items[0]))()
        self._bind(node.scope, node.started.sequences, iteration.sequences_of(items, 0, 0))
        self._bind(node.scope, node.started.position, 0)
        self._misfits.pop(node.started, None)
        return node.next

    def _advance(self, node: g.Advance) -> Node:
        scope, (name, position) = node.scope, node.assigned
        take = partial(self._at(node), next, self._remaining(node.loop), _EXHAUSTED)
        if (item := self._from_callers(scope, take)()) is _EXHAUSTED:
            return node.otherwise
        self._bind(scope, position, self.value_of(scope, position) + 1)
        self._bind(scope, name, item)
        return node.next

    def _enter(self, node: g.Enter) -> Node:
        scope, (result,) = node.callee, node.assigned
        callee = self._call(node, fragments.of_expression, node.scope, node.tree.func)
        is_method = type(callee) is MethodType
        function = callee.__func__ if is_method else callee
        is_expected = type(function) is FunctionType and function.__code__ is scope.code
        defaults = (function.__defaults__ or ()) if is_expected else ()
        fits = is_expected and min([0, *node.parameters.values()]) >= -len(defaults)
        if not fits or is_method != node.is_method or node.reason:
            target = ast.copy_location(ast.Name(result, ast.Store()), node.tree)
            call = ast.copy_location(ast.Assign([target], node.tree), node.tree)
            self._call(node, fragments.of_statement, node.scope, call)
            return node.otherwise
        values = [callee.__self__] if is_method else []
        values += (*self._call(node, fragments.of_arguments, node), *defaults)
        self._bind(scope, scope.function, function)
        for name, position in node.parameters.items():
            self._bind(scope, name, values[position])
        return node.next

    def _leave(self, node: g.Leave | g.End) -> Node:
        for name in node.assigned:
            del self.cells[node.scope.cells[name]].cell_contents
        return node.next

    def _pass(self, node: Node) -> Node:
        return node.next


_STEPS: dict[type, Callable[[Activation, Any], Node]] = {
    g.Statement: Activation._statement,
    g.Branch: Activation._branch,
    g.Start: Activation._start,
    g.Advance: Activation._advance,
    g.Enter: Activation._enter,
    g.Leave: Activation._leave,
    g.Top: Activation._pass,
    g.End: Activation._leave,
}
