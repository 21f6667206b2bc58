"""Turn a nest of loops into a graph, in which no node has more than one effect.

A call of the user's own function becomes that function's statements. Whatever an expression
evaluates before such a call goes into a hidden variable first, so the order stays Python's.
"""

import ast
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, TypeVar

from arrayproto.common import compiled
from arrayproto.frontend.loops import graph as g
from arrayproto.frontend.loops import syntax
from arrayproto.frontend.loops.callees import UNKNOWN, Callees, Inlining, contents_of
from arrayproto.frontend.loops.graph import Graph, Jump, Loop, Node, RefusedError, Scope

_N = TypeVar("_N", bound=Node)
_E = TypeVar("_E", bound=ast.expr)
_T = TypeVar("_T", bound=ast.AST)

# The edges that are waiting for a node to lead to, each as a node and the name of its field.
_Ends = list[tuple[Node, str]]

_MOST_NODES = 2000
_MOST_TURNS = 8

# A fragment can hold a loop that is compiled in its turn, so no two graphs share a hidden name.
_hidden_numbers = itertools.count()


def flatten(tree: ast.For | ast.While, frame: FrameType, variables: list[str]) -> Graph:
    """Return the graph of a loop in a frame's code, which has some local and free `variables`."""
    code = frame.f_code
    is_plain = code.co_flags & syntax.IS_FUNCTION or frame.f_locals is frame.f_globals
    if not (is_plain and type(frame.f_globals) is dict and compiled.native.REACHES_FRAMES):
        raise RefusedError("its variables are out of reach", (code.co_filename, tree.lineno))
    graph = Graph(Scope(code, None))
    graph.root.own = set(variables).difference(code.co_freevars)
    for name in variables:
        graph.add_cell(graph.root, name)
    in_cells = code.co_cellvars + code.co_freevars
    slots = [*dict.fromkeys(code.co_varnames + code.co_cellvars), *code.co_freevars]
    last_slot = {name: slot for slot, name in enumerate(slots)}
    graph.locals = tuple((last_slot[name], name in in_cells) for name in variables)
    cells = compiled.native.read_locals(frame, graph.locals, graph.cell_count)
    known = dict(zip(variables, map(contents_of, cells), strict=True))
    rebound = set(syntax.bound_names([tree])).intersection(variables)
    _Flattener(graph, graph.root, Callees(known, frame.f_globals, rebound, (code,))).nest(tree)
    return graph


def _at(tree: _T, source: ast.AST) -> _T:
    return ast.copy_location(tree, source)


def _name(name: str, source: ast.AST, context: Any = ast.Load) -> ast.Name:
    return _at(ast.Name(name, context()), source)


def _with(tree: _T, **fields: object) -> _T:
    """Return a shallow copy of some syntax with other fields."""
    return _at(type(tree)(**dict(ast.iter_fields(tree)) | fields), tree)


class _Flattener:
    """Adds the statements of one scope to a graph."""

    def __init__(self, graph: Graph, scope: Scope, callees: Callees) -> None:
        self._graph, self._scope, self._callees = graph, scope, callees
        self._ends: _Ends = []
        self._jumps: dict[Jump, _Ends] = {jump: [] for jump in Jump}
        self._loop: Loop | None = None
        self._share = 1.0

    def nest(self, tree: ast.For | ast.While) -> None:
        self._scope.result = self._hidden()
        self._loop_statement(tree)
        self._ends = self._jumps[Jump.RETURN]
        self._scope.end = self._add(g.End(tree, None, Jump.RETURN))

    def _hidden(self) -> str:
        return self._graph.add_cell(self._scope, f".{next(_hidden_numbers)}")

    def _add(self, node: _N, *assigned: str) -> _N:
        nodes, call = self._graph.nodes, self._scope.call
        node.number, node.scope, node.loop = len(nodes), self._scope, self._loop
        node.share, node.assigned = self._share, assigned
        node.key = call and call.key, type(node), g.position_of(node.tree), node.tree.end_col_offset
        if len(nodes) == _MOST_NODES:
            raise RefusedError("it is too long", node.line)
        nodes.append(node)
        self._lead_to(node)
        self._ends = [(node, "next")]
        return node

    def _lead_to(self, node: Node) -> None:
        for source, edge in self._ends:
            setattr(source, edge, node)

    @contextmanager
    def _sometimes(self, ends: _Ends, share: float = 0.5) -> Iterator[None]:
        """Go on from some edges, with code that runs only for a share of the iterations."""
        before, self._ends, self._share = self._share, ends, self._share * share
        yield
        self._share = before

    def _block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            if self._ends:  # Otherwise it cannot be reached.
                self._statement(statement)

    def _statement(self, tree: ast.stmt) -> None:
        match tree:
            case ast.Pass() | ast.Global() | ast.Nonlocal() | ast.Expr(ast.Constant()):
                pass
            case ast.For() | ast.While():
                self._loop_statement(tree)
            case ast.If(test, body, orelse):
                self._either(test, lambda: self._block(body), lambda: self._block(orelse))
            case ast.Assert(test):
                if __debug__:
                    holds, fails = self._condition(test)
                    with self._sometimes(fails, 0):
                        self._whole(_with(tree, test=_at(ast.Constant(False), test)), "it fails")
                    self._ends = holds
            case ast.Break() | ast.Continue() | ast.Return():
                if isinstance(tree, ast.Return):
                    self._bind(self._scope.result, tree.value or _at(ast.Constant(None), tree))
                ((_, jump),) = syntax.escapes_from([tree])
                self._jumps[jump] += self._ends
                self._ends = []
            case ast.AnnAssign(ast.Name() as target, value=value):
                self._block([_at(ast.Assign([target], value), tree)] if value else [])
            case ast.Assign() | ast.AugAssign() | ast.Expr():
                if obstacle := self._callees.obstacle_in(tree):
                    self._whole(tree, obstacle)
                else:
                    self._simple(tree)
            case _:
                self._whole(tree, f"it is a `{ast.unparse(tree).split()[0].strip(':')}` statement")

    def _whole(self, tree: ast.stmt, obstacle: str | None = None) -> None:
        """Add a statement as it is."""
        jumps = dict.fromkeys(jump for _, jump in syntax.escapes_from([tree]))
        results = [self._scope.result] * (Jump.RETURN in jumps)
        node = self._add(g.Statement(tree), *syntax.bound_names([tree]), *results)
        node.jumps, node.obstacle = tuple(jumps), obstacle
        if isinstance(tree, ast.Raise):
            self._ends, node.share = [], 0

    def _either(self, test: ast.expr, if_true: Any, if_false: Any) -> None:
        holds, fails = self._condition(test)
        with self._sometimes(holds):
            if_true()
        after = self._ends
        with self._sometimes(fails):
            if_false()
        self._ends += after

    def _condition(self, test: ast.expr) -> tuple[_Ends, _Ends]:
        """Add a test, and return the edges for true and for false."""
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            fails, holds = self._condition(test.operand)
        elif isinstance(test, ast.BoolOp):
            goes_on, decided = isinstance(test.op, ast.Or), _Ends()
            for operand in test.values:
                edges = self._condition(operand)
                self._ends, decided = edges[goes_on], decided + edges[not goes_on]
            holds, fails = (decided, self._ends) if goes_on else (self._ends, decided)
        else:
            node = self._add_expression(g.Branch, test)
            holds, fails = [(node, "next")], [(node, "otherwise")]
        return holds, fails

    def _loop_statement(self, tree: ast.For | ast.While) -> None:
        loop = Loop(tree, self._scope, self._loop)
        if isinstance(tree, ast.For):
            loop.sequences, loop.position = self._hidden(), self._hidden()
            loop.turns = self._constant_turns(tree)
            self._scope.counters.update(syntax.counter_of(tree))
            items = tree.iter
            if isinstance(items, ast.List):  # Nothing else can reach the list.
                items = _at(ast.Tuple(items.elts, ast.Load()), items)
            self._add_expression(g.Start, items, loop.sequences, loop.position).started = loop
        outer = self._share, self._jumps
        self._loop, self._share = loop, 1.0
        self._jumps = self._jumps | {Jump.BREAK: [], Jump.CONTINUE: []}
        loop.top = self._add(g.Top(tree))
        self._ends, done = (
            self._advance(tree, loop) if isinstance(tree, ast.For) else self._condition(tree.test)
        )
        self._block(tree.body)
        self._ends += self._jumps[Jump.CONTINUE]
        self._lead_to(loop.top)
        self._ends = self._jumps[Jump.BREAK]
        iterators = [loop.sequences] if loop.sequences else []
        loop.broken = self._add(g.End(tree, loop, Jump.BREAK), *iterators)
        self._ends = done
        loop.exhausted = self._add(g.End(tree, loop, Jump.EXHAUSTION), *iterators)
        loop.nodes = range(loop.top.number, len(self._graph.nodes))
        self._loop, (self._share, self._jumps) = loop.outer, outer
        if self._scope.call is None:
            self._graph.loops[g.position_of(tree)] = loop
        self._block(tree.orelse if loop.outer else [])  # The outermost has its own in the frame.
        self._ends.append((loop.broken, "next"))

    def _constant_turns(self, tree: ast.For) -> int:
        bounds = [getattr(bound, "value", None) for bound in getattr(tree.iter, "args", ())]
        is_range = (
            isinstance(tree.iter, ast.Call) and self._callees.value_of(tree.iter.func) is range
        )
        if not is_range or not 0 < len(bounds) < 3 or {type(bound) for bound in bounds} != {int}:
            return 0
        has_loops = any(isinstance(node, ast.For | ast.While) for node in syntax.walk(tree.body))
        turns = max(bounds[-1] - sum(bounds[:-1]), 0)  # type: ignore[operator,arg-type]
        return turns if self._loop and not has_loops and turns <= _MOST_TURNS else 0

    def _advance(self, tree: ast.For, loop: Loop) -> tuple[_Ends, _Ends]:
        item = tree.target.id if isinstance(tree.target, ast.Name) else self._hidden()
        node = self._add(g.Advance(tree), item, loop.position)
        if not isinstance(tree.target, ast.Name):
            self._statement(_at(ast.Assign([tree.target], _name(item, tree.target)), tree.target))
        return self._ends, [(node, "otherwise")]

    def _simple(self, tree: ast.Assign | ast.AugAssign | ast.Expr) -> None:
        """Add a statement that may compile, in as many steps as it has effects."""
        targets = getattr(tree, "targets", [])
        has_one_store = not targets[1:] and not any(
            isinstance(x, ast.Tuple | ast.List) for x in targets
        )
        if has_one_store and not self._callees.has_step(tree):
            self._whole(tree)
        elif isinstance(tree, ast.Expr):
            if not isinstance(value := self._hoisted(tree.value, is_last=True), ast.Name):
                self._whole(_with(tree, value=value))
        elif isinstance(tree, ast.AugAssign):
            self._augmented(tree)
        elif len(tree.targets) > 1:
            value = self._held(tree.value)
            for target in tree.targets:
                self._simple(_at(ast.Assign([target], value), target))
        elif isinstance(target := tree.targets[0], ast.Tuple | ast.List):
            self._unpacking(tree, target.elts)
        elif self._callees.has_step(target):
            value = self._held(tree.value)
            self._whole(_with(tree, targets=[self._hoisted(target)], value=value))
        else:
            value = self._hoisted(tree.value, is_last=isinstance(target, ast.Name))
            self._whole(_with(tree, value=value))

    def _unpacking(self, tree: ast.Assign, targets: list[ast.expr]) -> None:
        are_names = all(isinstance(target, ast.Name) for target in targets)
        names = [target.id if are_names else self._hidden() for target in targets]  # type: ignore[attr-defined]
        stored = [
            _name(name, target, ast.Store) for name, target in zip(names, targets, strict=True)
        ]
        value = self._hoisted(tree.value)
        self._whole(_with(tree, targets=[_with(tree.targets[0], elts=stored)], value=value))
        for name, target in zip(names, [] if are_names else targets, strict=False):
            self._simple(_at(ast.Assign([target], _name(name, target)), target))

    def _augmented(self, tree: ast.AugAssign) -> None:
        target = tree.target
        if not isinstance(target, ast.Name):
            target = self._with_parts(target, [self._held(x) for x in self._parts(target)])
        old = self._held(_with(target, ctx=ast.Load()))
        value = self._hoisted(tree.value)
        self._whole(_with(tree, target=_with(old, ctx=ast.Store()), value=value))
        self._whole(_at(ast.Assign([target], old), target))

    def _bind(self, name: str, value: ast.expr) -> None:
        self._statement(_at(ast.Assign([_name(name, value, ast.Store)], value), value))

    def _held(self, value: ast.expr) -> ast.expr:
        """Evaluate an expression now, and return one that gives the same value later."""
        parts = self._parts(value)
        is_key = isinstance(value, ast.Tuple) and any(isinstance(x, ast.Slice) for x in parts)
        if is_key or isinstance(value, ast.Slice):  # A slice is no expression on its own.
            return self._with_parts(value, list(map(self._held, parts)))
        if isinstance(value, ast.Constant):
            return value
        self._bind(name := self._hidden(), value)
        return _name(name, value)

    def _parts(self, tree: ast.expr) -> list[ast.expr]:
        """Return the operands of an expression, in the order of their evaluation."""
        if not isinstance(tree, ast.Call):
            return [part for part in ast.iter_child_nodes(tree) if isinstance(part, ast.expr)]
        is_named = self._callees.value_of(tree.func) is not UNKNOWN
        owner = [] if is_named else self._parts(tree.func)
        return [*owner, *tree.args, *(keyword.value for keyword in tree.keywords)]

    def _with_parts(self, tree: _E, parts: list[ast.expr]) -> _E:
        replacements: dict[ast.AST, ast.expr] = dict(zip(self._parts(tree), parts, strict=True))

        def replaced(field: Any) -> Any:
            if isinstance(field, list):
                return list(map(replaced, field))
            if isinstance(field, ast.keyword | ast.Attribute) and field not in replacements:
                return _with(field, value=replaced(field.value))
            return replacements.get(field, field) if isinstance(field, ast.AST) else field

        return _with(tree, **{name: replaced(field) for name, field in ast.iter_fields(tree)})

    def _add_expression(self, kind: type[_N], tree: ast.expr, *assigned: str) -> _N:
        obstacle = self._callees.obstacle_in(tree)
        node = kind(tree if obstacle else self._hoisted(tree))
        node.obstacle = obstacle
        return self._add(node, *assigned, *syntax.bound_names([tree]))

    def _hoisted(self, tree: ast.expr, is_last: bool = False) -> ast.expr:
        """Add the calls in an expression that need steps of their own, and return what is left.

        With `is_last`, nothing that could fail follows the expression in its statement.
        """
        if not self._callees.has_step(tree):
            return tree
        if isinstance(tree, ast.IfExp | ast.BoolOp) or len(getattr(tree, "ops", ())) > 1:
            return self._short_circuit(tree)
        parts = self._parts(tree)
        last = max(
            (at for at, part in enumerate(parts) if self._callees.has_step(part)),
            default=-1,
        )
        if last >= 0:
            parts[: last + 1] = [*map(self._held, parts[:last]), self._hoisted(parts[last])]
        if isinstance(tree, ast.Call) and (inlining := self._callees.inlining(tree)):
            return self._inline(self._with_parts(tree, parts), inlining)
        rest = self._with_parts(tree, parts)
        is_step = isinstance(tree, ast.Call) and self._callees.is_step(tree)
        return self._held(rest) if is_step and not is_last else rest

    def _short_circuit(self, tree: ast.expr) -> ast.expr:
        name = self._hidden()
        result = _name(name, tree)
        if isinstance(tree, ast.IfExp):
            test, yes, no = tree.test, tree.body, tree.orelse
            self._either(test, lambda: self._bind(name, yes), lambda: self._bind(name, no))
        elif isinstance(tree, ast.BoolOp):
            first, *others = tree.values
            rest = _with(tree, values=others) if others[1:] else others[0]
            self._bind(name, first)
            if isinstance(tree.op, ast.And):
                self._either(result, lambda: self._bind(name, rest), lambda: None)
            else:
                self._either(result, lambda: None, lambda: self._bind(name, rest))
        else:
            chain = ast.Assign([_name(name, tree, ast.Store)], tree)
            self._whole(_at(chain, tree), "it has a call in a chain of comparisons")
        return result

    def _inline(self, call: ast.Call, inlining: Inlining) -> ast.expr:
        result = self._hidden()
        enter = self._add(g.Enter(call), result)
        scope = enter.callee = Scope(inlining.function.__code__, enter)
        enter.is_method, enter.parameters = inlining.is_method, inlining.parameters
        inner = _Flattener(self._graph, scope, inlining.callees)
        inner._ends, inner._loop, inner._share = self._ends, self._loop, self._share
        scope.own = {self._graph.add_cell(scope, name) for name in inlining.variables}
        scope.function, scope.result = inner._hidden(), result
        scope.cells[result] = self._scope.cells[result]
        inner._block([*inlining.body, _at(ast.Return(None), inlining.body[-1])])
        inner._ends = inner._jumps[Jump.RETURN]
        variables = (name for name in scope.cells if name not in (scope.function, result))
        scope.end = inner._add(g.Leave(inlining.body[-1]), *variables)
        self._ends = [(scope.end, "next"), (enter, "otherwise")]
        return _name(result, call)
