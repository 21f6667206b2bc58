"""Blocks and warning filters mean the same under Python 3.14's flags for context variables."""

import re
import sys
import sysconfig
from pathlib import Path

import pytest
from support import run_interpreter

import arrayproto as ap
from arrayproto.common import compiled
from arrayproto.common.contexts import PREFIX

BLOCKS = """
import asyncio, contextvars, threading
from concurrent.futures import ThreadPoolExecutor
import arrayproto as ap

x, theirs = ap.wrap([1.0]).requires_grad_(), contextvars.ContextVar("theirs", default=0)
ap.config(threads=3)

def state():
    return ap.config().threads, (2 * x).requires_grad

async def in_a_task():
    return state()

with ThreadPoolExecutor(1) as pool:
    theirs.set(1)
    with ap.config(threads=5), ap.no_grad():
        assert pool.submit(state).result() == (3, True)
        assert pool.submit(asyncio.run, in_a_task()).result() == (3, True)
        assert asyncio.run(asyncio.to_thread(state)) == state() == (5, False)
    assert pool.submit(state).result() == (3, True)
    print(pool.submit(theirs.get).result())
with ThreadPoolExecutor(1, "arrayproto-task") as pool:
    assert pool.submit(theirs.get).result() == 0
"""

FILTERS = """
import warnings
import numpy as np
import arrayproto as ap
from arrayproto.frontend.source.compiling import without_syntax_warnings

for size in 10, 20_000, 300_000:
    x = ap.wrap(np.zeros(size), "cpu")
    ap.evaluate(1 / (x + 1))
    with warnings.catch_warnings(action="error"):
        try:
            1 / x
        except RuntimeWarning:
            print("raised")
    with warnings.catch_warnings(action="ignore"):
        quiet = 1 / x
    with warnings.catch_warnings(record=True, action="always") as caught:
        np.asarray(quiet)
        with without_syntax_warnings():
            compile("1 is 1", "", "eval")
        assert not caught, caught[0]
        np.asarray(1 / x)
        assert len(caught) == 1
"""


@pytest.fixture(params=[0, 1])
def flag(request):
    if request.param and sys.version_info < (3, 14):
        pytest.skip("the flag is new in Python 3.14")
    return request.param


def test_a_new_thread_is_outside_our_blocks_and_inherits_the_rest_as_usual(flag):
    done = run_interpreter(f"-Xthread_inherit_context={flag}", "-c", BLOCKS)
    assert done.stdout.split() == [str(flag)], done.stderr
    assert done.returncode == 0, done.stderr


def test_the_filters_of_a_block_count(flag):
    done = run_interpreter(f"-Xcontext_aware_warnings={flag}", "-c", FILTERS)
    assert done.stdout.split() == ["raised"] * 3, done.stderr
    assert done.returncode == 0, done.stderr


def test_each_context_variable_has_the_name_that_keeps_it_from_new_threads():
    source = "".join(path.read_text() for path in Path(ap.__file__).parent.rglob("*.py"))
    names = re.findall(r'ContextVar\(\s*"(\w+)', source)
    assert names
    assert [name for name in names if not name.startswith(PREFIX)] == []


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free threading")
@pytest.mark.parametrize("keeps_it_off", [False, True])
def test_the_compiled_core_runs_only_with_the_gil(keeps_it_off, monkeypatch):
    source = """if True:
        import sys, numpy as np, arrayproto as ap
        from arrayproto.common import compiled
        print((ap.wrap(np.ones(300_000)) * 2).sum(), compiled.IS_ON, sys._is_gil_enabled())
    """
    monkeypatch.delenv("PYTHON_GIL", raising=False)
    done = run_interpreter(*["-Xgil=0"] * keeps_it_off, "-c", source)
    is_on = str(compiled.IS_ON and not keeps_it_off)
    assert done.stdout.split() == ["600000.0", is_on, is_on], done.stderr
