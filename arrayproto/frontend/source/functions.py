"""Give sites to functions that Python has already compiled, by compiling their source again."""

import __future__

import ast
import linecache
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any

from arrayproto.common import callers
from arrayproto.common.objects import is_a
from arrayproto.frontend.boundary.sites import ON_FIRST_CALL
from arrayproto.frontend.source.compiling import all_in, linked, original_of, unlinked

_FUTURES = __future__.annotations.compiler_flag

# Where a wrapper keeps the function inside it.
_INNER = "__wrapped__", "__func__", "func", "fget", "fset"


def is_users(value: object) -> bool:
    """Tell whether a value is a function, a class or a module of the user's."""
    if is_a(value, FunctionType):
        return not callers.is_installed(value.__code__.co_filename)
    module = sys.modules.get(value.__module__) if is_a(value, type) else value
    name, file = getattr(module, "__name__", None), getattr(module, "__file__", None)
    return not callers.is_installed(file) if file else name not in sys.stdlib_module_names


def functions_in(value: Any) -> Iterator[FunctionType]:
    """Yield the user's functions that a value is or wraps, as a method or a property does."""
    found = [value]
    for each in found:
        if is_a(each, FunctionType) and is_users(each):
            yield each
        if callable(each) or is_a(each, property | classmethod):
            inner = (_stored(each, name) for name in _INNER)
            found += (x for x in inner if x is not None and all(x is not seen for seen in found))


def _stored(value: object, name: str) -> object:
    """Return an attribute without asking ``__getattr__``, which may make one up."""
    with suppress(AttributeError):
        return object.__getattribute__(value, name)
    return None


def add_sites_to(value: Any) -> None:
    """Rewrite the user's functions in a callable or a class, where their source can be found."""
    classes = filter(is_users, value.__mro__) if is_a(value, type) else ()
    members = value, *(member for kind in classes for member in list(vars(kind).values()))
    waiting = [function for member in members for function in functions_in(member)]
    for function in waiting:
        code, names = function.__code__, function.__globals__
        if original_of(code) is code and (rewritten := _rewritten(function)) is not code:
            function.__code__ = rewritten
            # A call of a function in the same module has no site that could bring us there.
            named = (names.get(name) for part in all_in(code) for name in part.co_names)
            waiting += (x for x in named if type(x) is FunctionType and x.__globals__ is names)


def _source_of(function: FunctionType) -> str:
    filename = function.__code__.co_filename
    if filename == "<string>" and sys.argv[:1] == ["-c"]:
        return sys.orig_argv[-len(sys.argv)]
    return "".join(linecache.getlines(filename, function.__globals__))


def _rewritten(function: FunctionType) -> CodeType:
    """Return the new code of a function, or its own if the source would not give exactly that."""
    code, source = function.__code__, _source_of(function)
    has_asserts = "@pytest_ar" in function.__globals__
    # A notebook compiles each statement alone, which gives slightly other code.
    for line in (None, code.co_firstlineno):
        found = _compiled(source, code.co_filename, code.co_flags & _FUTURES, has_asserts, line)
        if code in found:
            return found[code]
    return code


@lru_cache(maxsize=64)
def _compiled(
    source: str, filename: str, flags: int, has_asserts: bool, line: int | None
) -> dict[CodeType, CodeType]:
    """Return the new code by the old, for a whole module or for its statement at a line."""
    with warnings.catch_warnings(action="ignore"), suppress(SyntaxError, RecursionError):
        tree = ast.parse(source)
        if line is not None:
            tree.body = [each for each in tree.body if line <= (each.end_lineno or 0)][:1]
        if has_asserts:
            sys.modules["_pytest.assertion.rewrite"].rewrite_asserts(
                tree, source.encode(), filename
            )
        options: Any = {"filename": filename, "mode": "exec", "flags": flags, "dont_inherit": True}
        module = linked(unlinked(tree, partial(compile, **options), drop_in=False))
        return {original_of(code): code for code in all_in(module)}
    return {}


ON_FIRST_CALL.append(add_sites_to)
