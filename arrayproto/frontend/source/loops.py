"""Give each loop a site, and keep the syntax that compiling it will need.

A loop's ``else`` clause learns from the site whether compiled code has met a ``return`` or a
``break``: it starts with ``if -site: return ~site``, and its own statements need ``not ~site``.
"""

import ast
import pickle
from collections.abc import Collection, Iterator
from contextlib import suppress
from types import CodeType
from typing import Any

from arrayproto.frontend.boundary.sites import Role
from arrayproto.frontend.source.rewriting import first_part_of, placeholder

Place = tuple[str, int]  # The name of some code, and its first line.

_MODULE: Place = "<module>", 0
_BLOCKS = "body", "orelse", "finalbody", "handlers", "cases"
_SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef

# A function with no loop is kept only for inlining, which is of no use for a longer one.
_MOST_INLINED_LINES = 120


def place_of(code: CodeType) -> Place:
    """Return the key under which `pickled_trees` has the syntax of some code."""
    return _MODULE if code.co_name == "<module>" else (code.co_name, code.co_firstlineno)


def _statements_in(node: ast.AST) -> list[Any]:
    fields = (getattr(node, name, None) for name in _BLOCKS)
    return [statement for field in fields if type(field) is list for statement in field]


def _own_statements(statements: list[Any]) -> Iterator[Any]:
    """Yield some statements, and all those inside them that are in the same scope."""
    waiting = list(statements)
    for node in waiting:
        yield node
        waiting += [] if isinstance(node, _SCOPES) else _statements_in(node)


def _loops_in(scope: ast.AST) -> list[ast.For | ast.While]:
    return [x for x in _own_statements(_statements_in(scope)) if isinstance(x, ast.For | ast.While)]


def _functions_in(tree: ast.AST) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef]:
    nodes = [tree]
    for node in nodes:
        nodes += _statements_in(node)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield node


def pickled_trees(tree: ast.AST) -> dict[Place, bytes]:
    """Return the syntax of a module's loops, and of its functions and named lambdas."""
    kept: list[tuple[Place, object]] = [(_MODULE, loops)] if (loops := _loops_in(tree)) else []
    for function in _functions_in(tree):
        if (function.end_lineno or 0) - function.lineno < _MOST_INLINED_LINES or _loops_in(
            function
        ):
            line = min(part.lineno for part in (function, *function.decorator_list))
            kept.append(((function.name, line), function))
    scopes = tree, *_functions_in(tree)
    values = (
        getattr(x, "value", None)
        for scope in scopes
        for x in _own_statements(_statements_in(scope))
    )
    if lines := {value.lineno for value in values if isinstance(value, ast.Lambda)}:
        lambdas = (x for x in ast.walk(tree) if isinstance(x, ast.Lambda) and x.lineno in lines)
        kept += ((("<lambda>", function.lineno), function) for function in lambdas)
    trees: dict[Place, bytes] = {}
    for place, syntax in kept:
        with suppress(RecursionError):  # A place that two functions share tells nothing.
            trees[place] = b"" if place in trees else pickle.dumps(syntax)
    return trees


def add_loop_sites(tree: ast.AST, only: Collection[ast.AST] = ()) -> None:
    """Put a site in each loop of a module and of its functions. A class's own loops get none."""
    for scope in (tree, *_functions_in(tree)):
        for loop in _loops_in(scope):
            if not only or loop in only:
                _add_site(loop)


def _breaks(statements: list[Any]) -> bool:
    return any(
        isinstance(x, ast.Break)
        or _breaks(x.orelse if isinstance(x, ast.For | ast.While) else _statements_in(x))
        for x in statements
    )


def _add_site(loop: ast.For | ast.While) -> None:
    head = loop.iter if isinstance(loop, ast.For) else loop.test

    def site(beside: ast.AST) -> ast.expr:
        return ast.copy_location(placeholder(Role.LOOP, f"{loop.lineno}:{loop.col_offset}"), beside)

    def asking(question: ast.unaryop) -> ast.expr:
        return ast.UnaryOp(question, site(head))

    if isinstance(loop, ast.For):
        watched = ast.Subscript(site(first_part_of(head)), head, ast.Load())
        loop.iter = ast.copy_location(watched, head)
    else:
        start = first_part_of(head)
        goes_on = ast.copy_location(ast.UnaryOp(ast.UAdd(), site(start)), start)
        loop.test = ast.copy_location(ast.BoolOp(ast.And(), [goes_on, head]), head)
    returns = [x.value for x in _own_statements(loop.body) if isinstance(x, ast.Return)]
    questions: list[ast.If] = []
    if returns or isinstance(loop, ast.For):
        result = asking(ast.Invert()) if any(returns) else None
        questions.append(
            ast.If(asking(ast.USub()), [ast.Return(result) if returns else ast.Pass()], [])
        )
    may_skip_else = loop.orelse and _breaks(loop.body)
    if may_skip_else:
        questions.append(ast.If(ast.UnaryOp(ast.Not(), asking(ast.Invert())), [], []))
    for part in (part for question in questions for part in ast.walk(question)):
        ast.copy_location(part, head)
    if may_skip_else:
        questions[-1].body, loop.orelse = loop.orelse, []
    loop.orelse = [*questions, *loop.orelse]
