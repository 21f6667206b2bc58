"""Calls into SciPy, scikit-image, scikit-learn, pandas and Matplotlib, beside Python."""

import importlib.util
import os
import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from frontend.sweep.inputs import SIDES
from frontend.sweep.outcomes import CALLS, module_source, outcomes, pending
from support import HAS_BUFFERS, elsewhere, run_arrayproto

import arrayproto as ap
from arrayproto.common import limits

TESTS = str(Path(__file__).parents[1])
WAYS = [("small", "auto"), ("large", "auto"), ("small", "elsewhere")]

# In main memory, these are all that plain `wrap` cannot serve. docs/ecosystem.md lists them.
NEED_AN_NDARRAY = (
    "ndi.label(mask, output=",
    "cdist(",
    ".groupby(",
    "pd.factorize(",
    "pd.to_numeric(",
)
NEED_AN_NDARRAY += "pd.unique(", ".shuffle(X)", ".random(out="

UNDER_RUN = """
import pickle, sys, numpy as np, swept
from frontend.sweep.outcomes import outcomes
assert type(swept.np.ones(1)).__module__ == "arrayproto"
with open("outcomes.pickle", "wb") as file:
    pickle.dump(outcomes(swept, sys.argv[1], lambda array: np.array(array).copy()), file)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "swept.py").write_text(module_source())
    return folder


def imported(folder):
    spec = importlib.util.spec_from_file_location("swept", folder / "swept.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@cache
def in_plain_python(folder, size):
    expected = outcomes(imported(folder), size, np.array)
    assert {call: error for call, error in expected.items() if isinstance(error, str)} == {}
    return expected


def differences(got, folder, size):
    want = in_plain_python(folder, size)
    return {call: (got[call], want[call]) for call in CALLS if got[call] != want[call]}


def named(device):
    return elsewhere() if device == "elsewhere" else device


def test_the_sweep_is_wide_and_its_large_arrays_are_recorded():
    assert len(set(CALLS)) >= 400
    assert SIDES["small"] ** 2 < limits.LAZY_SIZE <= SIDES["large"] ** 2


@pytest.mark.parametrize(("size", "device"), WAYS)
def test_no_difference_under_run(size, device, folder):
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([TESTS, os.getenv("PYTHONPATH", "")])}
    command = "run", "--device", named(device), "-c", UNDER_RUN, size
    done = run_arrayproto(*command, cwd=folder, env=variables, timeout=300)
    assert done.returncode == 0, done.stderr
    got = pickle.loads((folder / "outcomes.pickle").read_bytes())
    assert differences(got, folder, size) == {}


@pytest.mark.parametrize(("size", "device"), WAYS)
def test_no_difference_under_accelerate(size, device, folder):
    got = outcomes(imported(folder), size, np.array, ap.accelerate(device=named(device)))
    assert differences(got, folder, size) == {}


@pytest.mark.parametrize(("size", "device"), WAYS)
def test_no_silent_difference_under_wrap(size, device, folder):
    with ap.config(fallback="allow"):
        got = outcomes(imported(folder), size, pending(named(device)))
    found = differences(got, folder, size)
    is_loud = {call: type(got) is str or got[2] != want[2] for call, (got, want) in found.items()}
    assert {call: found[call] for call in found if not is_loud[call]} == {}
    if device == "auto" and HAS_BUFFERS:
        assert [call for call in found if not any(text in call for text in NEED_AN_NDARRAY)] == []
