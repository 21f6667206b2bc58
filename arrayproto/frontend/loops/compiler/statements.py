"""Write the code for one node of the graph."""

import ast
from collections.abc import Callable
from typing import Any, NamedTuple

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops import graph as g
from arrayproto.frontend.loops.compiler import (
    arithmetic,
    arrays,
    choices,
    indexing,
    lists,
    sequences,
)
from arrayproto.frontend.loops.compiler import values as v
from arrayproto.frontend.loops.compiler import variables as places
from arrayproto.frontend.loops.compiler.access import Environment
from arrayproto.frontend.loops.compiler.expressions import Expressions, combine, truth
from arrayproto.frontend.loops.compiler.values import Items, Lazy, Value, View
from arrayproto.frontend.loops.compiler.variables import Variable
from arrayproto.frontend.loops.compiler.writer import UNPREDICTABLE, Condition, Writer
from arrayproto.frontend.loops.types import NONE, Constant, Instance

# For each node that can follow, the variables that have been assigned on the way.
Edges = list[tuple[g.Node, Environment]]


class Charge(NamedTuple):
    """The fuel for one iteration of a loop, which is known once all its nodes are written."""

    loop: g.Loop


def _in_place(w: Writer, op: ast.operator, old: Value, operand: Value) -> Value:
    """Return the new value for an augmented assignment. An array's may be yet to be stored."""
    if not isinstance(old, View):
        if getattr(old, "kind", None) is list:
            raise UnsupportedError("a list is changed")
        return combine(w, op, old, operand)
    if isinstance(op, ast.MatMult):
        raise UnsupportedError("`@=` is used")
    return arithmetic.operate(w, arithmetic.OPERATORS[type(op)], [old, operand], old)


def _update(w: Writer, op: ast.operator, old: Value, operand: Value) -> Value:
    """Carry out an augmented assignment to a variable, and return its new value."""
    new: Any = _in_place(w, op, old, operand)
    if not isinstance(old, View):
        return choices.finished(w, new)  # type: ignore[no-any-return]
    arrays.store(w, old, new)
    return old


def _place_in(w: Writer, array: Value, key: Value) -> indexing.Place:
    if not isinstance(array, View | Lazy):
        raise UnsupportedError(f"an item of {v.describe(array)} is assigned")
    return indexing.locate(w, arrays.computed(w, array), key)


def _set_item(w: Writer, value: Value, array: Value, key: Value) -> Value:
    if lists.is_list(array):
        return lists.set_item(w, array, indexing.position_in(w, array, key), value)
    indexing.write(w, _place_in(w, array, key), value)
    return NONE


def _unpacked(w: Writer, items: Value, count: int) -> Value:
    items = choices.finished(w, items)
    w.require(w.test("eq", indexing.length_of(w, items), count))
    return Items(tuple, tuple(indexing.item_at(w, items, position) for position in range(count)))


class Statements(Expressions):
    """Writes the code for nodes in one scope. Each method returns the edges from its node."""

    def _go(
        self, node: g.Node, condition: Condition = True, otherwise: g.Node | None = None
    ) -> Edges:
        w = self.w
        if w.allocates:
            collect = w.helper("collect", "void", ["ptr", "ptr nocapture readonly"])
            with w.unless(w.test("sle", w.get("%run", "i64"), 0)):  # That word is the run's debt.
                w.do(f"call void {collect}(ptr %run, ptr %frame)")
        if isinstance(condition, bool) or otherwise is None:
            targets = [node if condition or otherwise is None else otherwise]
            w.do(f"br label %node{targets[0].number}")
        else:
            targets = [node, otherwise]
            labels = ", ".join(f"label %node{target.number}" for target in targets)
            w.do(f"br i1 {condition}, {labels}{UNPREDICTABLE}")
        return [(target, self.access.writes) for target in targets]

    def _variable(self, target: ast.expr) -> Variable:
        if isinstance(target, ast.Name):
            return self.access.named(self.scope, target.id)
        owner = self.value(target.value) if isinstance(target, ast.Attribute) else NONE
        if not isinstance(owner, Instance):
            raise UnsupportedError("its target is not a variable, an attribute or an element")
        return self.access.attribute(owner, target.attr)  # type: ignore[attr-defined]

    def _write_all(self, variables: list[Variable], values: list[Value]) -> None:
        for variable, value in zip(variables, values, strict=True):
            self.access.write(variable, value)

    def _last(self, tree: ast.expr) -> Value:
        value = self.call(tree, is_last=True) if isinstance(tree, ast.Call) else self.value(tree)
        return choices.finished(self.w, value)  # type: ignore[no-any-return]

    def _assign(self, target: ast.expr, tree: ast.expr) -> None:
        if isinstance(target, ast.Subscript):
            self.each(_set_item, self.value(tree), self.value(target.value), self.key(target.slice))
        elif not isinstance(target, ast.Tuple | ast.List):
            variable = self._variable(target)
            self.access.write(variable, self._last(tree))
        elif isinstance(tree, ast.Tuple) and len(tree.elts) == len(target.elts):
            self._write_all([*map(self._variable, target.elts)], [*map(self.finished, tree.elts)])
        else:
            count = len(target.elts)
            items = self.each(lambda w, x: _unpacked(w, x, count), self.value(tree))
            values = [self.each(indexing.item_at, items, at) for at in range(count)]  # type: ignore[arg-type]
            self._write_all([*map(self._variable, target.elts)], values)

    def _augment(self, tree: ast.AugAssign) -> None:
        target = tree.target
        if not isinstance(target, ast.Subscript):
            variable = self._variable(target)
            old, operand = self.access.read(variable), self.unchecked(tree.value)
            new = self.each(lambda w, x, y: _update(w, tree.op, x, y), old, operand)
            if new is not old:
                self.access.write(variable, new)
            return

        def update_item(w: Writer, array: Value, key: Value, operand: Value) -> Value:
            if lists.is_list(array):
                new = _in_place(w, tree.op, indexing.subscript(w, array, key), operand)
                return _set_item(w, new, array, key)
            place = _place_in(w, array, key)
            new = _in_place(w, tree.op, indexing.read(w, place), operand)
            # Picked elements are a copy, so updating that has had no effect yet.
            w.has_effect &= isinstance(place, View)
            indexing.write(w, place, new)
            return NONE

        self.each(
            update_item, self.value(target.value), self.key(target.slice), self.value(tree.value)
        )

    def statement(self, node: g.Statement) -> Edges:
        """Write an assignment or an expression."""
        match node.tree:
            case ast.Assign([target], value):
                self._assign(target, value)
            case ast.AugAssign():
                self._augment(node.tree)
            case ast.Expr(value):
                self._last(value)
        return self._go(node.next)

    def branch(self, node: g.Branch) -> Edges:
        """Write a test."""
        return self._go(node.next, truth(self.w, self.value(node.tree)), node.otherwise)

    def start(self, node: g.Start) -> Edges:
        """Write the start of a ``for`` loop."""
        items = self.each(sequences.indexable, self.value(node.tree))
        self._write_all(
            [self.access.named(self.scope, x) for x in node.assigned], [items, v.whole(0)]
        )
        return self._go(node.next)

    def top(self, node: g.Top) -> Edges:
        """Write the top of an iteration, where code stops once it is out of fuel."""
        if not node.loop.turns:
            self.w.require(self.w.test("sge", self.w.get("%fuel", "i64"), 0))
            self.w.defer(Charge(node.loop))
        return self._go(node.next)

    def advance(self, node: g.Advance) -> Edges:
        """Write the taking of the next item."""
        w, loop, access = self.w, node.loop, self.access
        target, counter = (access.named(self.scope, name) for name in node.assigned)
        items: Any = access.read(access.named(self.scope, loop.sequences))
        position: Any = access.read(counter)
        length: Any = self.each(lambda w, x: v.whole(sequences.length_of(w, x)), items)
        has_more, body = w.test("slt", position.name, length.name), w.label()
        w.do(f"br i1 {has_more}, label %{body}, label %node{node.otherwise.number}")
        w.place(body)
        item = self.each(lambda w, x: sequences.item_at(w, x, position.name), items)
        self._write_all([target, counter], [item, v.whole(w.integer("add nsw", position.name, 1))])
        return [*self._go(node.next), (node.otherwise, {})]

    def end(self, node: g.End) -> Edges:
        """Write the way out of a loop, where code stops if it was entered in that loop."""
        if node.ended is None or node.ended.outer is None:
            self.w.leave()
            return []
        for name in node.assigned:
            items = self.access.read(self.access.named(self.scope, name))
            cases = items.cases.values() if isinstance(items, v.Either) else [items]
            if any(isinstance(case, Instance) for case in cases):
                raise UnsupportedError("it closes an iterator")  # That can run the user's code.
        if node.scope.call is None and not node.ended.turns:
            self.w.require(self.w.test("ne", "%root", node.ended.top.number))
        return self.leave(node)

    def enter(self, node: g.Enter) -> Edges:
        """Write the passing of arguments, after making sure of which function is called."""
        access, callee, func = self.access, node.callee, node.tree.func
        values = [self.value(func.value)] if node.is_method else []  # type: ignore[attr-defined]
        if not node.is_method:
            function = self.value(func)
        elif isinstance(values[0], Instance):
            getter = places.method_getter(name := func.attr)  # type: ignore[attr-defined]
            function = access.read(access.derived(name, values[0], getter))
        else:
            function = NONE
        if not isinstance(function, Instance):
            raise UnsupportedError("the function that it calls varies")
        code = access.of_function(function, "__code__")
        if not isinstance(code, Constant) or code.value is not callee.code:
            raise UnsupportedError("the function that it calls varies")
        values += map(self.finished, node.arguments)
        if (first := min(node.parameters.values(), default=0)) < 0:
            defaults = access.of_function(function, "__defaults__")
            if not isinstance(defaults, Items) or len(defaults.items) < -first:
                raise UnsupportedError("the defaults of the function that it calls vary")
            values += defaults.items
        variables = [access.named(callee, name) for name in (callee.function, *node.parameters)]
        self._write_all(variables, [function, *(values[at] for at in node.parameters.values())])
        return self._go(node.next)

    def leave(self, node: g.Leave | g.End) -> Edges:
        """Write the end of an inlined call or of a loop, which unbinds some variables."""
        for name in node.assigned:
            self.access.unbind(self.access.named(self.scope, name))
        return self._go(node.next)


WRITERS: dict[type, Callable[[Statements, Any], Edges]] = {
    g.Statement: Statements.statement,
    g.Branch: Statements.branch,
    g.Start: Statements.start,
    g.Top: Statements.top,
    g.Advance: Statements.advance,
    g.End: Statements.end,
    g.Enter: Statements.enter,
    g.Leave: Statements.leave,
}
