"""The rewritten source, which cached files hold."""

import ast
import sysconfig
from importlib.util import cache_from_source
from pathlib import Path

import pytest
from support import run_arrayproto, write_files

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


def test_a_cache_of_an_earlier_format_is_left_alone(tmp_path):
    assert (DATA / "rewritten-1.txt").read_text() != (DATA / "rewritten-2.txt").read_text()
    write_files(
        tmp_path, {"main.py": "import numpy, old\nprint(numpy.size(old.x))", "old.py": "x = 1"}
    )
    cached = Path(cache_from_source(str(tmp_path / "old.py")).replace(".pyc", ".arrayproto-1.pyc"))
    write_files(tmp_path, {cached.relative_to(tmp_path): "outdated"})
    assert run_arrayproto("run", "main.py", cwd=tmp_path).stdout == "1\n"
    assert cached.read_text() == "outdated"
