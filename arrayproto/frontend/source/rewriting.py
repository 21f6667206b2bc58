"""Change a syntax tree so that calls pass through sites, and ``import numpy`` gives the drop-in.

No name, statement or frame is added to a function, and every new node has the position of the one
beside it. So tracebacks, debuggers, coverage, ``locals()`` and ``super()`` see no difference.
"""

import ast
import builtins
from collections import Counter
from collections.abc import Iterator
from typing import Any

from arrayproto.frontend.boundary.sites import Role
from arrayproto.numpy._modules import OUR_OWN

_Guard = list[ast.Name] | None

# A syntax tree cannot hold a site. In its place is a set with one string, which starts with this
# word. Unlike the string alone, the compiler cannot index that and so fold it away.
PLACEHOLDER = "\0arrayproto"

_LITERALS = ast.Constant, ast.JoinedStr
_NESTED_SCOPES = ast.Lambda, ast.GeneratorExp, ast.ListComp, ast.DictComp, ast.SetComp
_NEVER_A_LIBRARY = *_LITERALS, *_NESTED_SCOPES, ast.List, ast.Tuple, ast.Dict, ast.Set

_ARITHMETIC = ast.Name, ast.Constant, ast.BinOp, ast.UnaryOp, ast.Tuple, ast.List

# A builtin needs no site, except `bytearray`, which cannot read an array on a device.
_BUILTINS = vars(builtins).keys() - {"bytearray"}

# A guard costs a little, and gains only where a call crosses.
_RARELY_CROSS = "np", "numpy"

# A program may read annotations as text. The other fields hold no expression.
_PASSED_OVER = frozenset(["annotation", "returns", "ctx", "op", "ops", "id", "attr"])


def add_sites(tree: ast.AST) -> None:
    """Put a site before each call, each index that may hold an array, and each result."""
    # Parents come before their children. A generated expression can be too deep for recursion.
    nodes: list[tuple[ast.AST, frozenset[str]]] = [(tree, frozenset())]
    for node, counters in nodes:
        if isinstance(node, ast.For) and _is_call_of(node.iter, "range"):
            counters |= {getattr(node.target, "id", "")}
        nodes += [(child, counters) for child in _children(node)]
    modules = {_bound_name(node) for node, _ in nodes if isinstance(node, ast.alias)}
    plain_calls = _surely_not_libraries(tree, [node for node, _ in nodes])
    for node, counters in nodes:
        if isinstance(node, ast.Call):
            if getattr(node.func, "id", None) not in plain_calls:
                _add_to_call(node, modules)
        elif isinstance(node, ast.Subscript):
            _add_to_subscript(node, counters)
        elif isinstance(node, ast.Return | ast.Yield) and node.value is not None:
            node.value = _as_result(node.value, node)
        elif isinstance(node, ast.Lambda):
            node.body = _as_result(node.body, node.body)


def _surely_not_libraries(tree: ast.AST, nodes: list[ast.AST]) -> set[str]:
    """Return the builtins and the module's own functions whose names get no other meaning."""
    bindings = Counter(map(_name_bound_by, nodes))
    if "*" in bindings:
        return {"super"}
    statements = tree.body if isinstance(tree, ast.Module) else []
    own = (x.name for x in statements if isinstance(x, ast.FunctionDef) and not x.decorator_list)
    return (_BUILTINS - bindings.keys()) | {name for name in own if bindings[name] == 1}


def _name_bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.alias):
        return _bound_name(node)
    return node.arg if isinstance(node, ast.arg) else getattr(node, "name", None)


def _bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _children(node: ast.AST) -> list[ast.AST]:
    children: list[object] = []
    for name in node._fields:
        if name not in _PASSED_OVER:
            field = getattr(node, name, None)
            children += field if type(field) is list else [field]
    return [child for child in children if isinstance(child, ast.AST)]


def _is_call_of(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) == name


def placeholder(role: Role, name: str, guard: str = "", place: str = "") -> ast.Constant:
    """Return what stands for a site. Equal ones in one function become one site."""
    marker: Any = frozenset([f"{PLACEHOLDER} {role:d} {name} {guard} {place}"])
    return ast.Constant(marker)


def _through_site(
    role: Role, name: str, operand: ast.expr, beside: ast.AST, variables: _Guard = None
) -> ast.expr:
    """Return an expression that applies a new site. It is guarded unless `variables` is None."""
    # The compiler merges equal constants, so the position sets each site apart.
    place = f"{operand.lineno}:{operand.end_lineno}:{operand.end_col_offset}"
    guard = "" if variables is None else "variables" if variables else "constants"
    site = ast.copy_location(placeholder(role, name, guard, place), first_part_of(operand))
    if variables:
        return ast.copy_location(ast.Call(site, [operand, *variables], []), beside)
    return ast.copy_location(ast.Subscript(site, operand, ast.Load()), beside)


def first_part_of(node: ast.AST) -> ast.AST:
    """Return the part of an expression that Python evaluates first."""
    while not isinstance(node, _NESTED_SCOPES):
        parts = [part for part in _children(node) if isinstance(part, ast.expr)]
        if not parts:
            break
        node = parts[0]
    return node


def _add_to_call(call: ast.Call, modules: set[str]) -> None:
    callee = call.func
    is_likely_to_stay = getattr(first_part_of(callee), "id", None) in _RARELY_CROSS
    variables = None if is_likely_to_stay else _variables_in(call)
    if isinstance(callee, _NEVER_A_LIBRARY):
        return
    if not isinstance(callee, ast.Attribute):
        call.func = _through_site(Role.CALLEE, "", callee, callee, variables)
        return
    owner, beside = callee.value, _last_line_of(callee)
    # The compiler may mangle such a name, and has quick ways through `super` and through a module.
    is_direct = _is_call_of(owner, "super") or getattr(first_part_of(owner), "id", "") in modules
    if is_direct or callee.attr.startswith("__"):
        call.func = _through_site(Role.CALLEE, "", callee, beside, variables)
    elif not isinstance(owner, _NEVER_A_LIBRARY):
        callee.value = _through_site(Role.METHOD, callee.attr, owner, beside, variables)


def _variables_in(call: ast.Call) -> _Guard:
    """Return the variables in a call's arguments, or None if those do more than arithmetic."""
    parts = [*call.args, *(keyword.value for keyword in call.keywords)]
    for part in parts:
        if not isinstance(part, _ARITHMETIC) or part.lineno != call.func.end_lineno:
            return None  # A debugger would see another line being visited twice.
        parts += (child for child in _children(part) if isinstance(child, ast.expr))
    first_uses: dict[str, ast.Name] = {}
    for name in (part for part in parts if isinstance(part, ast.Name)):
        first_uses.setdefault(name.id, name)
    return list(first_uses.values())


def _last_line_of(attribute: ast.Attribute) -> ast.AST:
    """Return the position that Python gives the look-up of an attribute."""
    line, end = attribute.end_lineno, attribute.end_col_offset
    if line is None or end is None or line == attribute.lineno:
        return attribute
    start = max(end - len(attribute.attr), 0)
    return ast.Pass(lineno=line, end_lineno=line, col_offset=start, end_col_offset=end)


def _add_to_subscript(node: ast.Subscript, counters: frozenset[str]) -> None:
    is_store = isinstance(node.ctx, ast.Store)
    may_pass_an_array = is_store or not _is_never_an_array(node.slice, counters)
    if may_pass_an_array and not isinstance(node.ctx, ast.Del):
        name = "__setitem__" if is_store else "__getitem__"
        if not isinstance(node.value, _NEVER_A_LIBRARY):
            node.value = _through_site(Role.CONTAINER, name, node.value, node.value)


def _is_never_an_array(key: ast.expr, counters: frozenset[str]) -> bool:
    """Tell whether an index has only slices, literals, and the counters of loops over a range."""
    if isinstance(key, ast.Tuple):
        return all(_is_never_an_array(part, counters) for part in key.elts)
    if isinstance(key, ast.BinOp):
        return _is_never_an_array(key.right, counters) and _is_never_an_array(key.left, counters)
    if isinstance(key, ast.UnaryOp):
        return _is_never_an_array(key.operand, counters)
    return isinstance(key, (*_LITERALS, ast.Slice)) or getattr(key, "id", None) in counters


def _as_result(value: ast.expr, beside: ast.AST) -> ast.expr:
    return value if isinstance(value, _LITERALS) else _through_site(Role.RESULT, "", value, beside)


def import_drop_in(tree: ast.AST) -> None:
    """Follow each import of NumPy with one that binds the same names to the drop-in.

    The first still runs, so that submodules load and errors are Python's own.
    """
    nodes = [tree]
    for node in nodes:
        for name in ("body", "orelse", "finalbody", "handlers", "cases"):
            block: Any = getattr(node, name, None)
            if isinstance(block, list):
                nodes += block
                block[:] = [new for old in block for new in (old, *_drop_in_imports(old))]


def _drop_in_imports(statement: ast.stmt) -> Iterator[ast.stmt]:
    modules = "numpy", *OUR_OWN
    if isinstance(statement, ast.ImportFrom):
        if not statement.level and statement.module in modules:
            again = ast.ImportFrom(f"arrayproto.{statement.module}", statement.names, 0)
            yield ast.copy_location(again, statement)
    elif isinstance(statement, ast.Import):
        for alias in statement.names:
            bound = alias.name if alias.asname else alias.name.partition(".")[0]
            if bound in modules:
                ours = ast.alias(f"arrayproto.{bound}", _bound_name(alias))
                yield ast.copy_location(ast.Import([ast.copy_location(ours, alias)]), statement)
