"""Questions about a syntax tree that do not depend on any value."""

import ast
import pickle
import sys
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any

from arrayproto.frontend.loops.graph import Jump, Position, position_of
from arrayproto.frontend.source.compiling import pickled_tree_of

_PASSED_OVER, _LEAVES = {"ctx", "op", "ops"}, {ast.Name, ast.Constant}

IS_FUNCTION = 1  # This is `inspect.CO_OPTIMIZED`.

_NAMING = ast.stmt, ast.ExceptHandler, ast.pattern  # Some of these bind their `name` or `rest`.

# A statement with one of these needs the very frame that it was written in.
_NEED_THE_FRAME: dict[type, str] = {
    **dict.fromkeys([ast.Yield, ast.YieldFrom], "it yields"),
    **dict.fromkeys([ast.Await, ast.AsyncFor, ast.AsyncWith], "it awaits"),
    **dict.fromkeys([ast.FunctionDef, ast.AsyncFunctionDef], "it defines a function"),
    ast.ClassDef: "it defines a class",
}
_SEE_THE_FRAME = frozenset(
    "locals vars dir eval exec super breakpoint set_trace settrace _getframe currentframe "
    "UnboundLocalError NameError".split()
)

# These are done with a generator or a key function when they return.
_CONSUMERS = frozenset("sum min max any all list tuple set dict sorted join fsum sort".split())


def tree_of(code: CodeType) -> Any:
    """Return a function's definition, or a list of a module's outermost loops, or else None."""
    pickled = pickled_tree_of(code)
    return pickle.loads(pickled) if pickled else None


def copy_of(tree: Any) -> Any:
    """Return a deep copy of some syntax."""
    return pickle.loads(pickle.dumps(tree))


def children_of(node: ast.AST) -> list[Any]:
    """Return a node's children, without operators and contexts. `ast`'s own way is far slower."""
    children = []
    for name in node._fields:
        if name not in _PASSED_OVER:
            if type(field := getattr(node, name, None)) is list:
                children += [item for item in field if isinstance(item, ast.AST)]
            elif isinstance(field, ast.AST):
                children.append(field)
    return children


def walk(trees: Iterable[ast.AST]) -> list[ast.AST]:
    """Return all such nodes in several trees, with parents before their children."""
    nodes = list(trees)
    for node in nodes:
        if type(node) not in _LEAVES:
            nodes += children_of(node)
    return nodes


def loops_around(position: Position, statements: list[ast.stmt]) -> list[Any]:
    """Return the loop at a position, and then those that it is in with only ``if`` in between."""
    paths: list[tuple[ast.AST, list[Any]]] = [(statement, []) for statement in statements]
    for node, around in paths:
        if isinstance(node, ast.For | ast.While):
            if position_of(node) == position:
                return [node, *around]
            paths += [(x, [node, *around]) for x in node.body] + [(x, around) for x in node.orelse]
        elif not isinstance(node, ast.expr):
            kept = around if isinstance(node, ast.If) else []
            paths += [(x, kept) for x in ast.iter_child_nodes(node)]
    return []


def bound_names(trees: Iterable[ast.AST]) -> list[str]:
    """Return the names that some statements may bind or unbind in their own scope."""
    nodes, names = list(trees), dict[str, None]()
    for node in nodes:
        if isinstance(node, ast.Name):
            names.update({} if isinstance(node.ctx, ast.Load) else {node.id: None})
        elif isinstance(node, ast.alias):
            names[node.asname or node.name.partition(".")[0]] = None
        elif isinstance(node, ast.comprehension):
            nodes += (node.iter, *node.ifs)
        elif not isinstance(node, ast.Lambda | ast.Constant):
            if isinstance(node, _NAMING) and (
                name := getattr(node, "name", None) or getattr(node, "rest", None)
            ):
                names[name] = None
            nodes += children_of(node)
    return list(names)


def local_names(code: CodeType, tree: ast.AST) -> list[str]:
    """Return a function's own variables. From Python 3.12, its code lists a comprehension's too."""
    variables = list(dict.fromkeys(code.co_varnames + code.co_cellvars))
    if sys.version_info < (3, 12):
        return variables
    bound = {node.arg for node in walk([tree]) if isinstance(node, ast.arg)}.union(
        bound_names([tree])
    )
    return [name for name in variables if name in bound]


def _obstacle(node: ast.AST, is_module: bool) -> str | None:
    name = getattr(node, "id", None) or getattr(node, "attr", "")
    if name in _SEE_THE_FRAME:
        return f"it uses `{name}`"
    if name.startswith("__") and not name.endswith("__"):
        return f"`{name}` may be private to a class"
    if isinstance(node, ast.AnnAssign) and is_module:
        return "it annotates a global"
    if isinstance(node, ast.alias) and node.name == "*":
        return "it imports `*`"
    return _NEED_THE_FRAME.get(type(node))


def obstacle_in(trees: Iterable[ast.AST], is_module: bool) -> tuple[str, int] | None:
    """Return why and at which line some statements cannot run outside their own frame, if so."""
    for node in walk(trees):
        if reason := _obstacle(node, is_module):
            return reason, node.lineno  # type: ignore[attr-defined]
    return None


def counter_of(loop: ast.For) -> list[str]:
    """Return a loop's variable, if it counts through a range with no minus at its low end."""
    name, bounds = (
        getattr(getattr(loop.iter, "func", None), "id", None),
        getattr(loop.iter, "args", []),
    )
    if name == "enumerate" and isinstance(loop.target, ast.Tuple):
        return bound_names(loop.target.elts[:1])
    lows = bounds[:1] if len(bounds) > 1 else []
    if len(bounds) == 3 and ast.unparse(bounds[1]) != "-1":  # It may count down to its stop.
        lows.append(bounds[1])
    is_natural = name == "range" and not any(isinstance(node, ast.USub) for node in walk(lows))
    return bound_names([loop.target]) if is_natural else []


def makes_closure(trees: Iterable[ast.AST]) -> bool:
    """Tell whether some statements make a function or a generator that may outlive them."""
    consumed: set[ast.AST] = set()
    for node in walk(trees):
        if isinstance(node, ast.Call):
            if getattr(node.func, "id", getattr(node.func, "attr", None)) in _CONSUMERS:
                consumed.update(node.args, (keyword.value for keyword in node.keywords))
        elif isinstance(node, ast.Lambda | ast.GeneratorExp) and node not in consumed:
            return True
    return False


_JUMPS = {ast.Break: Jump.BREAK, ast.Continue: Jump.CONTINUE, ast.Return: Jump.RETURN}


def escapes_from(statements: Iterable[ast.AST]) -> Iterator[tuple[ast.stmt, Jump]]:
    """Yield each ``break``, ``continue`` and ``return`` that leaves some statements."""
    for node in statements:
        if isinstance(node, ast.Break | ast.Continue | ast.Return):
            yield node, _JUMPS[type(node)]
        elif isinstance(node, ast.For | ast.While):
            yield from (each for each in escapes_from(node.body) if each[1] is Jump.RETURN)
            yield from escapes_from(node.orelse)
        elif not isinstance(node, ast.expr):
            yield from escapes_from(ast.iter_child_nodes(node))
