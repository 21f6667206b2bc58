"""Evaluate the expressions of one node."""

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from arrayproto.common.errors import UnsupportedError
from arrayproto.frontend.loops.compiler import (
    arithmetic,
    choices,
    indexing,
    library,
    lists,
    reductions,
)
from arrayproto.frontend.loops.compiler.access import Access
from arrayproto.frontend.loops.compiler.conversions import (
    as_index,
    boolean,
    checked,
    is_true,
    literal,
)
from arrayproto.frontend.loops.compiler.values import (
    Either,
    Items,
    Number,
    Range,
    Value,
    describe,
    whole,
)
from arrayproto.frontend.loops.compiler.writer import Condition, Writer
from arrayproto.frontend.loops.graph import Scope
from arrayproto.frontend.loops.types import NONE, PYTHON_NUMBERS, Constant, Instance, constant


def _truth(w: Writer, value: Value) -> Number:
    if isinstance(value, Number):
        return boolean(is_true(w, value))
    if (
        isinstance(value, Range)
        or lists.is_list(value)
        or getattr(value, "kind", None) in (tuple, list)
    ):
        return boolean(w.test("ne", indexing.length_of(w, value), 0))
    if isinstance(value, Constant) and (value is NONE or isinstance(value.value, str | None)):
        return boolean(bool(value.value))
    raise UnsupportedError(f"the truth of {describe(value)} is tested")


def truth(w: Writer, value: Value) -> Condition:
    """Return whether a value is true."""
    answer: Any = choices.for_each(w, partial(_truth, w), [value])
    return is_true(w, answer)


def _is_same(left: Value, right: Value) -> bool:
    """Tell whether two values are one object, where their types decide that."""
    if isinstance(left, Instance) and isinstance(right, Instance):
        return left == right
    if not any(x == NONE for x in (left, right) if isinstance(x, Constant)):
        raise UnsupportedError("identities are compared")
    return type(left) is type(right) and left == right


def _compare(w: Writer, op: ast.cmpop, left: Value, right: Value) -> Value:
    if isinstance(op, ast.Is | ast.IsNot):
        return boolean(_is_same(left, right) == isinstance(op, ast.Is))
    if type(op) not in arithmetic.OPERATORS:
        raise UnsupportedError("`in` is used")
    operator = arithmetic.OPERATORS[type(op)]
    if all(isinstance(x, Constant) and type(x.value) is str for x in (left, right)):
        return boolean(operator.function(left.value, right.value))  # type: ignore[union-attr]
    return arithmetic.operate(w, operator, [left, right])


def combine(w: Writer, op: ast.operator, left: Value, right: Value) -> Value:
    """Apply a binary operator."""
    if isinstance(op, ast.MatMult):
        return reductions.product(w, left, right, is_dot=False)
    if isinstance(op, ast.Add) and all(getattr(x, "kind", None) is tuple for x in (left, right)):
        return Items(tuple, left.items + right.items)  # type: ignore[union-attr]
    return arithmetic.operate(w, arithmetic.OPERATORS[type(op)], [left, right])


class Expressions:
    """Writes the code for expressions in one scope."""

    def __init__(self, w: Writer, access: Access, scope: Scope) -> None:
        self.w, self.access, self.scope = w, access, scope

    def value(self, tree: ast.expr) -> Value:
        """Return an expression's value, which may be a lazy array."""
        value = self.unchecked(tree)
        return checked(self.w, value) if isinstance(value, Number) else value

    def unchecked(self, tree: ast.expr) -> Value:
        """Do as `value` does, for an operand of arithmetic, which looks for errors itself."""
        if type(tree) not in _EVALUATORS:
            raise UnsupportedError(f"it has a {type(tree).__name__} expression")
        return _EVALUATORS[type(tree)](self, tree)

    def finished(self, tree: ast.expr) -> Value:
        """Return an expression's value with no work left to do."""
        return choices.finished(self.w, self.value(tree))  # type: ignore[no-any-return]

    def each(self, function: Callable[..., Value], *values: Value) -> Value:
        """Apply a function of the writer and some values, for whichever types they have."""
        return choices.for_each(self.w, partial(function, self.w), values)

    def key(self, tree: ast.expr | None) -> Value:
        """Return an index. Integers of several types become one, which keeps the code short."""
        if isinstance(tree, ast.Tuple | ast.Slice):
            is_slice = isinstance(tree, ast.Slice)
            parts = [tree.lower, tree.upper, tree.step] if is_slice else tree.elts  # type: ignore[union-attr]
            return self._items(slice if is_slice else tuple, [self.key(part) for part in parts])
        value = NONE if tree is None else self.value(tree)
        cases = value.cases.values() if isinstance(value, Either) else ()
        if cases and all(isinstance(x, Number) and x.dtype.kind in "iu" for x in cases):
            return self.each(lambda w, x: whole(as_index(w, x)), value)
        if isinstance(value, Number) and self._counts(tree):
            return value._replace(is_counter=True)
        return value

    def _counts(self, tree: ast.expr | None) -> bool:
        if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Add | ast.Mult):
            return self._counts(tree.left) and self._counts(tree.right)
        return isinstance(tree, ast.Constant) or getattr(tree, "id", None) in self.scope.counters

    def _items(self, kind: type, items: Sequence[Value]) -> Value:
        return self.each(lambda w, *known: choices.finished(w, Items(kind, known)), *items)

    def _sequence(self, tree: ast.Tuple | ast.List) -> Value:
        kind = tuple if isinstance(tree, ast.Tuple) else list
        return self._items(kind, [self.value(item) for item in tree.elts])

    def _name(self, tree: ast.Name) -> Value:
        return self.access.read(self.access.named(self.scope, tree.id))

    def _constant(self, tree: ast.Constant) -> Value:
        is_number = type(tree.value) in PYTHON_NUMBERS
        return literal(self.w, tree.value) if is_number else constant(tree.value)

    def attribute(self, owner: Value, name: str) -> Value:
        """Return an attribute of a value."""

        def find(w: Writer, known: Value) -> Value:
            if isinstance(known, Instance):
                return self.access.read(self.access.attribute(known, name))
            return library.attribute(w, known, name)

        return self.each(find, owner)

    def _attribute(self, tree: ast.Attribute) -> Value:
        return self.attribute(self.value(tree.value), tree.attr)

    def _subscript(self, tree: ast.Subscript) -> Value:
        return self.each(indexing.subscript, self.value(tree.value), self.key(tree.slice))

    def _binary(self, tree: ast.BinOp) -> Value:
        left, right = self.unchecked(tree.left), self.unchecked(tree.right)
        return self.each(lambda w, x, y: combine(w, tree.op, x, y), left, right)

    def _unary(self, tree: ast.UnaryOp) -> Value:
        if isinstance(tree.op, ast.Not):
            return boolean(self.w.negated(truth(self.w, self.value(tree.operand))))
        operator = arithmetic.OPERATORS[type(tree.op)]
        operand = self.unchecked(tree.operand)
        return self.each(lambda w, x: arithmetic.operate(w, operator, [x]), operand)

    def _comparisons(self, left: Value, pairs: list[tuple[ast.cmpop, ast.expr]]) -> Value:
        (op, operand), *others = pairs
        right = self.value(operand)
        answer = self.each(lambda w, x, y: _compare(w, op, x, y), left, right)
        if not others:
            return answer
        rest = partial(self._comparisons, right, others)
        return choices.branch(self.w, truth(self.w, answer), rest, lambda: answer)

    def _comparison(self, tree: ast.Compare) -> Value:
        pairs = list(zip(tree.ops, tree.comparators, strict=True))
        return self._comparisons(self.value(tree.left), pairs)

    def _logical(self, tree: ast.BoolOp) -> Value:
        first, *others = tree.values
        value, rest = self.value(first), ast.BoolOp(tree.op, others) if others[1:] else others[0]
        arms = [lambda: self.value(rest), lambda: value]
        is_and = isinstance(tree.op, ast.And)
        return choices.branch(self.w, truth(self.w, value), *(arms if is_and else arms[::-1]))

    def _conditional(self, tree: ast.IfExp) -> Value:
        arms = (partial(self.value, arm) for arm in (tree.body, tree.orelse))
        return choices.branch(self.w, truth(self.w, self.value(tree.test)), *arms)

    def call(self, tree: ast.Call, is_last: bool = False) -> Value:
        """Return what a call gives. Only with `is_last` may it have an effect."""
        name = getattr(tree.func, "attr", None)
        owner = self.value(tree.func.value if name else tree.func)  # type: ignore[attr-defined]
        if isinstance(owner, Instance) and name:
            owner, name = self.attribute(owner, name), None
        given = [self.value(arg) for arg in (*tree.args, *(x.value for x in tree.keywords))]
        names: Any = [keyword.arg for keyword in tree.keywords]

        def apply(w: Writer, known: Value, *values: Value) -> Value:
            args, options = (
                values[: len(tree.args)],
                dict(zip(names, values[len(tree.args) :], strict=True)),
            )
            return library.call(w, known, name, args, options)

        result = self.each(apply, owner, *given)
        if self.w.has_effect and not is_last:
            raise UnsupportedError("a call with an effect is part of a longer expression")
        return result


_EVALUATORS: dict[type, Callable[[Expressions, Any], Value]] = {
    ast.Name: Expressions._name,
    ast.Constant: Expressions._constant,
    ast.Attribute: Expressions._attribute,
    ast.Subscript: Expressions._subscript,
    ast.Slice: Expressions.key,
    ast.Tuple: Expressions._sequence,
    ast.List: Expressions._sequence,
    ast.BinOp: Expressions._binary,
    ast.UnaryOp: Expressions._unary,
    ast.Compare: Expressions._comparison,
    ast.BoolOp: Expressions._logical,
    ast.IfExp: Expressions._conditional,
    ast.Call: Expressions.call,
}
