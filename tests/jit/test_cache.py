"""The kernel cache: whatever is wrong with it costs a recompile and nothing more."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import run_python

import arrayproto as ap
from arrayproto.jit import cache

needs_modes = pytest.mark.skipif(os.name != "posix", reason="Windows has no permission bits")

COUNT_COMPILES = """
    import sys, numpy as np, arrayproto as ap
    from arrayproto.common import limits
    from arrayproto.runtime.cpu import llvm
    limits.OPTIMISED_WORK = float("inf")  # A slow process would have time for better code too.
    compiles, compile = [], llvm.Toolchain.compile
    llvm.Toolchain.compile = lambda *args: compiles.append(1) or compile(*args)
    ap.config(cache_dir=sys.argv[1])
    exec(sys.argv[2])
    assert (np.exp(ap.wrap(np.zeros(8_000_000))) * 2).sum() == 16_000_000
    print(len(compiles))
"""


def compiles(folder, setup=""):
    return int(run_python(COUNT_COMPILES, folder, setup))


def entries(folder):
    return sorted(folder.rglob("*.kernel"))


def test_a_second_process_compiles_nothing(tmp_path):
    assert (compiles(tmp_path), compiles(tmp_path)) == (2, 0)


@needs_modes
def test_the_cache_is_private(folder):
    for path in [*entries(folder), entries(folder)[0].parent]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_processes_share_a_folder(tmp_path):
    with ThreadPoolExecutor() as pool:
        list(pool.map(compiles, [tmp_path] * 3))
    assert (len(entries(tmp_path)), compiles(tmp_path)) == (2, 0)


def test_another_version_or_processor_recompiles(tmp_path):
    compiles(tmp_path)
    assert compiles(tmp_path, "import llvmlite; llvmlite.__version__ = '0'") == 2
    other_processor = "import llvmlite.binding as b; b.get_host_cpu_name = lambda: 'generic'"
    assert compiles(tmp_path, other_processor) == 2


def test_an_unusable_folder(tmp_path):
    (tmp_path / "file").touch()
    assert compiles(tmp_path / "file" / "cache") == 2


def test_the_cache_can_be_turned_off(tmp_path):
    compiles(tmp_path, "ap.config(use_cache=False)")
    compiles(tmp_path, "ap.wrap = lambda a: ap.JITEnabledArray(a, ap.JITConfig(use_cache=False))")
    assert not entries(tmp_path)


@pytest.fixture
def folder(tmp_path):
    with ap.config(cache_dir=tmp_path):
        cache.save("key", b"code" * 100)
        yield tmp_path


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"x", lambda b: b"x" + b[1:]]
)
def test_a_damaged_entry_is_ignored_and_replaced(damage, folder):
    (entry,) = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.load("key") is None
    cache.save("key", b"new")
    assert cache.load("key") == b"new"


@needs_modes
def test_a_folder_that_others_can_write_is_not_trusted(folder):
    entries(folder)[0].parent.chmod(0o777)
    assert cache.load("key") is None


def test_the_least_recently_used_entries_go_first(folder):
    with ap.config(cache_bytes=1000):
        cache.save("unused", b"code" * 100)
        for entry in entries(folder):
            os.utime(entry, (0, 0))
        cache.load("key")
        cache.save("third", b"code" * 100)
    assert [cache.load(key) is not None for key in ("key", "unused", "third")] == [
        True,
        False,
        True,
    ]


def test_format_1_still_opens(folder):
    entries(folder)[0].write_bytes(
        (Path(__file__).parents[1] / "data/format-1.kernel").read_bytes()
    )
    assert cache.load("key") == b"machine code"
