"""Pieces of a nest as functions of their own, for the interpreter to run.

A fragment has the file, the lines and the name of the code that it is from, and the local variables
of that code are its closure. So its results, errors and warnings are those of the original.
"""

import ast
from functools import partial
from traceback import walk_tb
from types import CodeType
from typing import Any

from arrayproto.frontend.loops import graph as g
from arrayproto.frontend.loops import syntax
from arrayproto.frontend.loops.graph import Jump, Scope
from arrayproto.frontend.source.compiling import (
    linked,
    nested_in,
    unlinked,
    without_syntax_warnings,
)


def _jumping(jump: Jump, value: ast.expr | None = None) -> ast.Return:
    """Return the statement with which a fragment says how it was left."""
    return ast.Return(
        ast.Tuple([ast.Constant(jump.value), value or ast.Constant(None)], ast.Load())
    )


class _Detacher(ast.NodeTransformer):
    """Changes what would mean something else in a function of its own."""

    def __init__(self, statements: list[ast.stmt]) -> None:
        self._jumps: dict[ast.AST, Jump] = dict(syntax.escapes_from(statements))

    def visit(self, node: ast.AST) -> Any:
        if node in self._jumps:
            return ast.copy_location(
                _jumping(self._jumps[node], getattr(node, "value", None)), node
            )
        if isinstance(node, ast.AnnAssign) and node.value:
            return ast.copy_location(ast.Assign([node.target], node.value), node)
        if isinstance(node, ast.Global | ast.Nonlocal | ast.AnnAssign):
            return ast.copy_location(ast.Pass(), node)
        return node if isinstance(node, ast.expr) else self.generic_visit(node)


def _function(name: str, parameters: list[str], body: list[ast.stmt], source: ast.AST) -> Any:
    function: Any = ast.parse("def f(): pass").body[0]
    function.name, function.body = name, body
    function.args.args = [ast.arg(parameter) for parameter in parameters]
    return ast.copy_location(function, source)


def _compiled(scope: Scope, body: list[ast.stmt], source: ast.AST) -> CodeType:
    code = scope.code
    variables = list(dict.fromkeys([*scope.cells, *code.co_freevars]))
    others = [name for name in syntax.bound_names(body) if name not in variables]
    body = [ast.Nonlocal(variables), *([ast.Global(others)] if others else []), *body]
    inner = _function("<fragment>", [], body, source)
    module = ast.Module([_function("<scope>", variables, [inner], source)], [])
    options: Any = {"filename": code.co_filename, "mode": "exec", "dont_inherit": True}
    with without_syntax_warnings():
        whole = unlinked(ast.fix_missing_locations(module), partial(compile, **options), False)
    (fragment,) = nested_in(*nested_in(linked(whole)))
    return fragment.replace(co_name=code.co_name, co_qualname=code.co_qualname)


def of_statement(scope: Scope, tree: ast.stmt) -> CodeType:
    """Return code that gives None, or the number of a `Jump` and what is returned."""
    tree = syntax.copy_of(tree)
    return _compiled(scope, [_Detacher([tree]).visit(tree)], tree)


def of_expression(scope: Scope, tree: ast.expr) -> CodeType:
    """Return code that gives an expression's value."""
    return _compiled(scope, [ast.copy_location(ast.Return(syntax.copy_of(tree)), tree)], tree)


def of_test(scope: Scope, tree: ast.expr) -> CodeType:
    """Return code that gives whether an expression is true."""
    truth = ast.IfExp(tree, ast.Constant(True), ast.Constant(False))
    return of_expression(scope, ast.copy_location(truth, tree))


def of_arguments(node: g.Enter) -> CodeType:
    """Return code that gives the arguments of a call."""
    arguments = ast.Tuple(node.arguments, ast.Load())
    return of_expression(node.scope, ast.copy_location(arguments, node.tree))


def of_remainder(loop: g.Loop) -> CodeType:
    """Return code for the rest of a loop, whose iterator is to be in place of its sequences."""
    tree = syntax.copy_of(loop.tree)
    tree.orelse = []
    tree = _Detacher([tree]).visit(tree)
    tree.orelse = [_jumping(Jump.EXHAUSTION)]
    if isinstance(tree, ast.For):
        tree.iter = ast.Name(loop.sequences, ast.Load())
    return _compiled(loop.scope, [tree], tree)


def of_position(node: g.Node) -> CodeType:
    """Return code that calls its first argument with the others, from a node's position."""
    tree = ast.parse("lambda call, *args: call(*args)", mode="eval")
    for part in ast.walk(tree.body):
        ast.copy_location(part, node.tree.iter if isinstance(node.tree, ast.For) else node.tree)
    code = node.scope.code
    (function,) = nested_in(compile(tree, code.co_filename, "eval"))
    return function.replace(co_name=code.co_name, co_qualname=code.co_qualname)


def as_unbound_local(error: NameError, fragment: CodeType, scope: Scope) -> NameError | None:
    """Return the error that the original code would have raised, if it is not the fragment's."""
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    if frames[-1].f_code is not fragment or "free variable" not in str(error):
        return None
    name = str(error).split("'")[1]
    message = f"cannot access local variable '{name}' where it is not associated with a value"
    local = UnboundLocalError(message).with_traceback(error.__traceback__)
    return local if name in scope.own else None
