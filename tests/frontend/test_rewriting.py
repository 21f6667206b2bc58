"""The rewritten source, which cached files hold."""

import ast
import sysconfig
from pathlib import Path

import pytest

from arrayproto.frontend.source import compiling, loading, loops, rewriting

DATA = Path(__file__).parent / "data"


def test_the_cache_format_changes_with_the_rewriting():
    """If this fails, raise the version, and store the new text under it."""
    tree = ast.parse((DATA / "source.txt").read_text())
    rewriting.import_drop_in(tree)
    rewriting.add_sites(tree)
    loops.add_loop_sites(tree)
    stored = DATA / f"rewritten-{loading.FORMAT_VERSION}.txt"
    assert ast.dump(ast.parse(ast.unparse(tree))) == ast.dump(ast.parse(stored.read_text()))


@pytest.mark.parametrize("module", ["argparse", "dataclasses", "typing", "asyncio/tasks"])
def test_each_function_keeps_its_original_and_its_names(module):
    path = Path(sysconfig.get_path("stdlib"), f"{module}.py")
    source = path.read_bytes()
    ours = loading.linked(loading.compile_unlinked(source, str(path)))
    pythons = compile(source, str(path), "exec", dont_inherit=True)
    for new, old in zip(compiling.all_in(ours), compiling.all_in(pythons), strict=True):
        assert compiling.original_of(new) == old
        for field in ("co_varnames", "co_names", "co_cellvars", "co_freevars"):
            assert set(getattr(new, field)) == set(getattr(old, field))
        # A jump that the compiler adds has no line, and so gives a debugger no event.
        new_lines, old_lines = ({line for *_, line in x.co_lines()} - {None} for x in (new, old))
        assert new_lines == old_lines
