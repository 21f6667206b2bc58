import asyncio
import contextvars
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, run_python

import arrayproto as ap
from arrayproto.common.settings import setting


@pytest.fixture(autouse=True)
def _restore():
    threads = ap.config().threads
    ap.config(threads=3)
    yield
    ap.config(threads=threads)


def threads_elsewhere():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: ap.config().threads).result()


def test_a_call_reaches_every_thread():
    ap.config(threads=5)
    assert ap.config().threads == threads_elsewhere() == 5


def test_a_call_reaches_every_thread_while_its_result_is_kept():
    kept = ap.config(threads=5)
    assert kept.threads == threads_elsewhere() == 5
    ap.config(threads=6)
    del kept
    assert ap.config().threads == threads_elsewhere() == 6


def test_a_kept_result_becomes_private_when_it_is_entered():
    first, second = ap.config(threads=5), ap.config(threads=6)
    for _ in range(2):
        with first:
            with second:
                assert (ap.config().threads, threads_elsewhere()) == (6, 3)
            assert ap.config().threads == 5
        assert ap.config().threads == threads_elsewhere() == 3


def test_entering_a_kept_result_leaves_a_later_call_in_force():
    kept = ap.config(threads=5)
    ap.config(threads=6)
    with kept:
        assert (ap.config().threads, threads_elsewhere()) == (5, 6)
    assert ap.config().threads == 6


def test_a_block_is_never_seen_by_other_threads_even_as_it_begins():
    seen = set()

    def look(*event):
        seen.add(contextvars.Context().run(setting, "threads"))

    sys.setprofile(look)  # which runs between the call and the block too
    try:
        with ap.config(threads=5):
            pass
    finally:
        sys.setprofile(None)
    assert seen == {3}


def test_a_block_is_private_and_nests():
    with ap.config(threads=5):
        with ap.config(threads=6, fallback="raise"), ap.config():
            assert (ap.config().threads, threads_elsewhere()) == (6, 3)
        ap.config(threads=7)
        assert (ap.config().threads, ap.config().fallback) == (7, "warn")
    assert ap.config().threads == 3


def test_tasks_do_not_see_each_others_blocks():
    async def task(threads):
        with ap.config(threads=threads):
            await asyncio.sleep(0)
            return ap.config().threads

    async def both():
        return await asyncio.gather(task(5), task(6))

    assert asyncio.run(both()) == [5, 6]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"treads": 1}, TypeError, "unknown setting 'treads'; the settings are device, fallback"),
        ({"threads": 0}, ValueError, "threads must be a positive integer"),
        ({"threads": 1.5}, ValueError, "threads must be a positive integer"),
        ({"threads": 9, "fallback": "no"}, ValueError, "'allow', 'warn' or 'raise'"),
        ({"use_cache": "no"}, ValueError, "True or False"),
        ({"cache_dir": 3}, ValueError, "path of a folder"),
    ],
)
def test_bad_settings_change_nothing(changes, error, message):
    with pytest.raises(error, match=message):
        ap.config(**changes)
    assert ap.config().threads == 3


def test_bad_array_configs():
    with pytest.raises(ValueError, match="positive integer"):
        ap.JITConfig(threads=-1)
    with pytest.raises(ap.BackendUnavailableError, match="use 'llvm'"):
        ap.JITConfig(backend="gcc")
    with pytest.raises(TypeError, match="must be a JITConfig"):
        ap.JITEnabledArray([1], {"threads": 1})


@pytest.mark.parametrize(
    ("variable", "option", "threads"), [("1", None, 1), ("1", 4, 4), ("3", None, 3)]
)
def test_threads_take_effect(variable, option, threads):
    source = f"""
        import psutil, time, numpy as np, arrayproto as ap
        from arrayproto.common import limits
        limits.COMPILE_SECONDS = limits.LOAD_LLVM_SECONDS = 0
        ap.JITEnabledArray([1])  # which may stop OpenBLAS's threads
        others = psutil.Process().num_threads() - 1
        np.exp(ap.JITEnabledArray(np.ones(8_000_000), ap.JITConfig(threads={option}))).sum()
        time.sleep(0.2)  # for the compiler's thread to end
        print(psutil.Process().num_threads() - others)
    """
    assert int(run_python(source, env=os.environ | {"ARRAYPROTO_THREADS": variable})) == threads


def test_a_bad_variable_is_named():
    command = [sys.executable, "-c", "import arrayproto"]
    environment = os.environ | {"ARRAYPROTO_USE_CACHE": "perhaps"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert "ARRAYPROTO_USE_CACHE must be True or False, not 'perhaps'" in done.stderr


def test_a_pickle_of_format_1_still_loads_with_its_config():
    x = pickle.loads((Path(__file__).parents[1] / "data/format-1.pickle").read_bytes())
    assert type(x) is ap.JITEnabledArray
    assert x._backend.config == ap.JITConfig(threads=1)
    assert_same(x, np.arange(6.0).reshape(2, 3))
