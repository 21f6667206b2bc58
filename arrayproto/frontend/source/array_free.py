"""Recognise a program that cannot meet an array, and so needs neither sites nor NumPy.

Such a program imports only Python's own library, and modules of the user's that do the same. Only
its loops of plain arithmetic are watched, since nothing else in it could be compiled.
"""

import ast
import re
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from arrayproto.common import callers

# This also matches in comments and strings, which can only make a program seem to need arrays.
_IMPORT = re.compile(
    rb"(?:\bfrom\s+([\w.]+)\s+import\b|\bimport\s+((?:[\w.]+(?:\s+as\s+\w+)?[\s\\]*,[\s\\]*)*[\w.]+(?:\s+as\s+\w+)?))"
)

# These load code or data that the source does not name.
_LOADERS = frozenset("importlib runpy pkgutil pickle shelve unittest doctest pdb code".split())
_DYNAMIC = re.compile(rb"\b(__import__|exec|eval)\s*\(")

_MOST_FILES = 500

_NUMERIC_BUILTINS = frozenset("range abs min max int float complex bool round pow divmod".split())
_NUMERIC_STATEMENTS = (
    ast.Assign,
    ast.AugAssign,
    ast.Return,
    ast.Break,
    ast.Continue,
    ast.Pass,
    ast.Global,
)
_NUMERIC_EXPRESSIONS = (
    ast.BinOp,
    ast.UnaryOp,
    ast.BoolOp,
    ast.Compare,
    ast.IfExp,
    ast.Tuple,
    ast.Name,
)


def _imported_by(source: bytes, skips_unused: bool) -> Iterator[str]:
    for match in _IMPORT.finditer(source):
        for clause in (match[1] or match[2]).split(b","):
            words = clause.strip(b"\\ \t\r\n").split()
            module, bound = words[0], words[-1]
            uses = len(re.findall(rb"\b%s\b" % re.escape(bound), source))
            if not (skips_unused and match[2] and module == b"numpy" and uses == 1):
                yield module.decode().partition(".")[0]


def is_array_free(source: bytes) -> bool:
    """Tell whether a script is such a program, given the present ``sys.path``."""
    sources, seen = [source], {""}  # A relative import stays in a package that is read whole.
    for text in sources:
        if _DYNAMIC.search(text) or len(sources) > _MOST_FILES:
            return False
        for name in set(_imported_by(text, skips_unused=text is source)) - seen:
            seen.add(name)
            spec = None if name in sys.builtin_module_names else PathFinder.find_spec(name)
            origin = spec.origin if spec and spec.origin else ""
            if name in sys.stdlib_module_names and (not origin or callers.is_installed(origin)):
                if name in _LOADERS:
                    return False
            elif not origin.endswith(".py") or callers.is_installed(origin):
                return False
            else:
                path = Path(origin)
                files = path.parent.rglob("*.py") if path.name == "__init__.py" else [path]
                sources += map(Path.read_bytes, files)
    return True


class _Arithmetic:
    """Tells whether the statements of one module do nothing but arithmetic on numbers."""

    def __init__(self, tree: ast.Module) -> None:
        self._functions = {x.name: x for x in tree.body if isinstance(x, ast.FunctionDef)}
        self._from_math = {
            alias.asname or alias.name
            for node in tree.body
            if isinstance(node, ast.ImportFrom) and node.module == "math"
            for alias in node.names
        }
        self._verdicts: dict[str, bool] = {}

    def holds_for(self, node: ast.AST) -> bool:
        """Tell that of some syntax. What only an ``if`` reaches may be anything."""
        match node:
            case ast.If(test):
                return self.holds_for(test)
            case ast.For(_, ast.Call() as items, body):
                return all(map(self.holds_for, [items, *body]))
            case ast.While(test, body):
                return all(map(self.holds_for, [test, *body]))
            case ast.Call(function, args, []):
                return self._may_call(function) and all(map(self.holds_for, args))
            case ast.Constant(value):
                return isinstance(value, int | float | complex)
            case ast.Attribute(ast.Name("math")) | ast.Expr(ast.Constant()):
                return True
        parts = (part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr))
        is_membership = any(isinstance(op, ast.In | ast.NotIn) for op in getattr(node, "ops", ()))
        is_numeric = isinstance(node, _NUMERIC_STATEMENTS + _NUMERIC_EXPRESSIONS)
        return is_numeric and not is_membership and all(map(self.holds_for, parts))

    def _may_call(self, function: ast.expr) -> bool:
        name = getattr(function, "id", None)
        if name not in self._functions:
            return name in _NUMERIC_BUILTINS | self._from_math or (
                not name and self.holds_for(function)
            )
        if name not in self._verdicts:
            self._verdicts[name] = False  # A recursive call is not compiled.
            body = self._functions[name].body
            calls = (x.func for x in ast.walk(self._functions[name]) if isinstance(x, ast.Call))
            is_recursive = any(getattr(callee, "id", None) == name for callee in calls)
            self._verdicts[name] = not is_recursive and all(map(self.holds_for, body))
        return self._verdicts[name]


def arithmetic_loops(tree: Any) -> set[ast.AST]:
    """Return the loops in a module that do nothing but arithmetic."""
    nodes: list[ast.AST] = [tree]
    for node in nodes:
        nodes += (x for x in ast.iter_child_nodes(node) if not isinstance(x, ast.expr))
    arithmetic = _Arithmetic(tree)
    loops = (node for node in nodes if isinstance(node, ast.For | ast.While))
    return {loop for loop in loops if arithmetic.holds_for(loop)}
