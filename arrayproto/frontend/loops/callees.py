"""What each call in a nest is going to reach, as far as the present values of the variables tell.

These are only guesses for the shape of the graph. Compiled code checks them all.
"""

import ast
import builtins
import inspect
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from arrayproto.common.objects import is_a
from arrayproto.frontend.loops import syntax
from arrayproto.frontend.loops.compiler import library
from arrayproto.frontend.loops.types import generator_class

UNKNOWN: Any = object()

_MOST_DEPTH, _LONGEST_QUOTE = 6, 30
_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_COMPILED: tuple[type, ...] = ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call
_COMPILED += ast.Name, ast.Constant, ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple, ast.List


class Inlining(NamedTuple):
    """A call of one of the user's functions, whose statements are to join the graph."""

    function: FunctionType
    body: list[ast.stmt]
    variables: list[str]
    parameters: dict[str, int]
    is_method: bool
    callees: "Callees"


def _attribute(owner: object, name: str) -> object:
    if is_a(owner, ModuleType):
        is_lazy = str(vars(owner).get("__name__")).startswith(("numpy", "arrayproto.numpy"))
        return getattr(owner, name, UNKNOWN) if is_lazy else vars(owner).get(name, UNKNOWN)
    if owner is UNKNOWN or is_a(owner, np.ufunc):
        return getattr(owner, name, UNKNOWN)
    found = inspect.getattr_static(owner, name, UNKNOWN)
    if is_a(found, staticmethod):
        return found.__func__
    is_inherited = found is inspect.getattr_static(type(owner), name, None)
    if is_a(found, FunctionType) and is_inherited:
        return MethodType(found, owner)
    return found.__get__(owner) if is_inherited and inspect.ismemberdescriptor(found) else found


def _positions(function: FunctionType, call: ast.Call, is_method: bool) -> dict[str, int] | None:
    """Return where each parameter comes from, or None if the call is not that simple."""
    code, given = function.__code__, is_method + len(call.args)
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if given > code.co_argcount:
        return None
    positions = dict(zip(names, range(given), strict=False))
    for position, keyword in enumerate(call.keywords, given):
        if keyword.arg in positions or keyword.arg not in names[code.co_posonlyargcount :]:
            return None
        positions[keyword.arg] = position
    for position in range(-len(function.__defaults__ or ()), 0):
        positions.setdefault(names[code.co_argcount + position], position)
    return positions if len(positions) == len(names) else None


class Callees:
    """Classifies the calls in one scope.

    Parameters
    ----------
    known : dict
        The scope's local and free variables, with `UNKNOWN` for those that have no value yet.
    rebound : set
        The names that the nest binds, which a closure would not see change.
    callers : tuple
        The code of the calls that the scope is inside.
    """

    def __init__(
        self,
        known: dict[str, object],
        namespace: dict[str, object],
        rebound: set[str],
        callers: tuple[object, ...],
    ) -> None:
        self._known, self._namespace = known, namespace
        self._rebound, self._callers = rebound, callers
        self._surveys: dict[ast.AST, tuple[str | None, bool]] = {}
        self._inlinings: dict[ast.Call, Inlining | None] = {}

    def value_of(self, expression: ast.expr) -> object:
        """Return what a dotted name refers to, or `UNKNOWN`."""
        if isinstance(expression, ast.Attribute):
            try:
                return _attribute(self.value_of(expression.value), expression.attr)
            except AttributeError:
                return UNKNOWN
        name = getattr(expression, "id", "")
        scopes = self._known, self._namespace, vars(builtins)
        return next((scope[name] for scope in scopes if name in scope), UNKNOWN)

    def _survey(self, tree: ast.AST) -> tuple[str | None, bool]:
        if tree not in self._surveys:
            obstacle, has_call = None, False
            for part in syntax.walk([tree]):
                if isinstance(part, ast.Call):
                    is_spread = any(keyword.arg is None for keyword in part.keywords)
                    if is_spread or not (self._is_compiled(part) or self.inlining(part)):
                        obstacle = obstacle or f"it calls `{ast.unparse(part.func)}`"
                    has_call = has_call or self.is_step(part)
                elif isinstance(part, ast.expr) and not isinstance(part, _COMPILED):
                    obstacle = obstacle or f"it has `{ast.unparse(part)[:_LONGEST_QUOTE]}`"
            self._surveys[tree] = obstacle, has_call
        return self._surveys[tree]

    def obstacle_in(self, tree: ast.AST) -> str | None:
        """Return why an expression or a simple statement cannot be compiled, if that is so."""
        return self._survey(tree)[0]

    def has_step(self, tree: ast.AST) -> bool:
        """Tell whether there is a call that needs a step of its own in some syntax."""
        return self._survey(tree)[1]

    def is_step(self, call: ast.Call) -> bool:
        """Tell whether a call needs a step of its own, since it could not be repeated."""
        is_named = getattr(call.func, "attr", None) in library.EFFECT_NAMES
        return is_named or library.is_draw(self.value_of(call.func)) or bool(self.inlining(call))

    def _is_compiled(self, call: ast.Call) -> bool:
        is_method = getattr(call.func, "attr", None) in library.METHOD_NAMES
        if is_method and not is_a(self.value_of(call.func.value), ModuleType):  # type: ignore[attr-defined]
            method: Any = self.value_of(call.func)
            return not is_a(method, MethodType) or bool(generator_class(type(method.__self__)))
        return library.is_compiled(self.value_of(call.func))

    def inlining(self, call: ast.Call) -> Inlining | None:
        """Return how to inline a call, if that is possible and seems worthwhile."""
        if call not in self._inlinings:
            self._inlinings[call] = self._find_inlining(call)
        return self._inlinings[call]

    def _find_inlining(self, call: ast.Call) -> Inlining | None:
        callee: Any = self.value_of(call.func)
        is_method = type(callee) is MethodType and isinstance(call.func, ast.Attribute)
        function = callee.__func__ if is_method else callee
        if type(function) is not FunctionType or len(self._callers) > _MOST_DEPTH:
            return None
        code = function.__code__
        if code.co_flags & (_VARIADIC | _RESUMABLE) or code in self._callers:
            return None
        tree, parameters = syntax.tree_of(code), _positions(function, call, is_method)
        if tree is None or parameters is None or not self._rebound.isdisjoint(code.co_freevars):
            return None
        is_lambda = isinstance(tree, ast.Lambda)
        body = [ast.copy_location(ast.Return(tree.body), tree.body)] if is_lambda else tree.body
        variables = syntax.local_names(code, tree)
        rebinds_closure = not set(syntax.bound_names(body)).isdisjoint(code.co_freevars)
        # All calls share one set of cells, which a closure would see change.
        if rebinds_closure or syntax.makes_closure(body) or syntax.obstacle_in(body, False):
            return None

        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        values = [callee.__self__] if is_method else []
        values += (*map(self.value_of, given), *(function.__defaults__ or ()))
        known = dict.fromkeys(variables, UNKNOWN) | {n: values[at] for n, at in parameters.items()}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            known[name] = contents_of(cell)
        callees = Callees(known, function.__globals__, self._rebound, (*self._callers, code))
        # One call in the interpreter costs less than handing it most of the statements.
        simple = [s for s in syntax.walk(body) if isinstance(s, ast.Assign | ast.Expr | ast.Return)]
        if 2 * sum(bool(callees.obstacle_in(s)) for s in simple) > len(simple):
            return None
        return Inlining(function, body, variables, parameters, is_method, callees)


def contents_of(cell: Any) -> object:
    """Return the value in a cell, or `UNKNOWN` if it is empty."""
    try:
        return cell.cell_contents
    except ValueError:
        return UNKNOWN
