"""Compile the user's source with sites. Each function also keeps its code as it was written."""

import ast
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

from arrayproto.common.contexts import warning_filters
from arrayproto.frontend.boundary.sites import new_site
from arrayproto.frontend.source import compilers
from arrayproto.frontend.source.loops import Place, add_loop_sites, pickled_trees, place_of
from arrayproto.frontend.source.rewriting import PLACEHOLDER, add_sites, import_drop_in

_ORIGINAL = f"{PLACEHOLDER} original"


def nested_in(code: CodeType) -> list[CodeType]:
    """Return the code of the functions, classes and comprehensions directly inside some code."""
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def all_in(code: CodeType) -> Iterator[CodeType]:
    """Yield some code, and all that is inside it."""
    yield code
    for inner in nested_in(code):
        yield from all_in(inner)


def _note_in(code: CodeType) -> tuple[Any, ...]:
    """Return the last constant of rewritten code: a marker, the original, and the pickled tree."""
    last = code.co_consts[-1] if code.co_consts else None
    is_noted = type(last) is tuple and len(last) > 1 and type(last[0]) is str
    return last if is_noted and last[0] == _ORIGINAL else ()  # type: ignore[index,return-value]


def original_of(code: CodeType) -> CodeType:
    """Return code as Python would have compiled it, which is itself unless it was rewritten."""
    return note[1] if (note := _note_in(code)) else code


def pickled_tree_of(code: CodeType) -> bytes:
    """Return the syntax that rewritten code has kept for the compiler of loops, if any."""
    return b"".join(_note_in(code)[2:])


@contextmanager
def without_syntax_warnings() -> Iterator[None]:
    """Keep the compiler quiet. `catch_warnings` would have earlier warnings shown again."""
    entry = "ignore", None, SyntaxWarning, None, 0
    filters = warning_filters()
    filters.insert(0, entry)
    try:
        yield
    finally:
        filters[:] = [other for other in filters if other is not entry]


def unlinked(
    tree: Any,
    compile_tree: Callable[[Any], CodeType],
    drop_in: bool,
    only: Collection[ast.AST] = (),
) -> CodeType:
    """Rewrite a syntax tree in place, and return code that can be stored but not yet run.

    If `only` has some of its loops, nothing else gets a site.
    """
    original = compile_tree(tree)
    if drop_in:
        import_drop_in(tree)
    trees = pickled_trees(tree)
    if not only:
        add_sites(tree)
    add_loop_sites(tree, only)
    with without_syntax_warnings():  # The first compile has shown them.
        return _with_note(compile_tree(tree), original, trees)


def _with_note(code: CodeType, original: CodeType, trees: dict[Place, bytes]) -> CodeType:
    originals, constants = nested_in(original), []
    for each in code.co_consts:
        if isinstance(each, CodeType):
            # Python drops some unreachable code, which a site after it may have kept.
            place = each.co_qualname, each.co_firstlineno
            at = [i for i, x in enumerate(originals) if (x.co_qualname, x.co_firstlineno) == place]
            each = _with_note(each, originals.pop(at[0]), trees) if at else each
        constants.append(each)
    tree = trees.get(place_of(code), b"")
    return code.replace(co_consts=(*constants, (_ORIGINAL, original, tree)))


def linked(code: CodeType) -> CodeType:
    """Return code with sites in the place of their placeholders."""

    def link(constant: object) -> object:
        if isinstance(constant, CodeType):
            return linked(constant)
        if type(constant) is frozenset and len(constant) == 1:
            marker, *fields = str(*constant).split(" ")
            if marker == PLACEHOLDER:
                role, name, guard, _ = fields
                site = new_site(int(role), name, is_guarded=bool(guard))
                return site.guard if guard == "variables" else site
        return constant

    return code.replace(co_consts=tuple(map(link, code.co_consts)))


compilers.register(original_of)
