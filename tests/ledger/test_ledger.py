"""Every function that NumPy can hand over is in the ledger, is right, and runs as that says."""

from pathlib import Path

import numpy as np
import pytest
from ledger.calls import call_of, outcome
from support import OnOpenCL, OnWebGPU

import arrayproto as ap
from arrayproto import ledger
from arrayproto.common import limits

FUNCTIONS = ledger.numpys_functions()
BACKENDS = {ap.GPUNdarray: "GPU", ap.DistributedNdarray: "distributed"}
# They index with integers, which for a distributed array pass through the client.
BY_POSITIONS = "diag i0 lexsort nanmedian place put put_along_axis take take_along_axis".split()


def assert_alike(got, want, wrap):
    if isinstance(want, tuple | list):
        assert type(got) is type(want)
        for pair in zip(got, want, strict=True):
            assert_alike(*pair, wrap)
    elif type(want) is np.ndarray or isinstance(want, np.inexact):
        assert isinstance(got, wrap if type(want) is np.ndarray else type(want))
        got = np.asarray(got)
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if want.dtype.kind in "fc":
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            limit = 256 * np.finfo(want.dtype).eps
            np.testing.assert_allclose(got, want, limit, limit * min(scale, 100))
        else:
            np.testing.assert_array_equal(got, want)
    else:
        assert type(got) is type(want)
        assert np.all(got == want)


@pytest.mark.filterwarnings("ignore:numpy.fix is deprecated")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name, wrap, monkeypatch):
    monkeypatch.setattr(limits, "READ_WHOLE_SIZE", 0)  # These small arrays stand for large ones.
    function, backend = FUNCTIONS[name], BACKENDS.get(wrap, "CPU")
    call, kind = call_of(name, function), ledger.kind_of(function, backend)
    if name == "lib.recfunctions.find_duplicates":  # it takes nothing but a masked array
        for convert in (np.asarray, wrap):
            with pytest.raises(AttributeError, match="filled"):
                outcome(call, convert)
        return
    may_fall_back = kind == "fallback" or wrap in (OnOpenCL, OnWebGPU)  # which have no library
    with np.errstate(all="ignore"):
        want, want_arrays, want_bytes = outcome(call, np.asarray)
        with ap.config(fallback="allow" if may_fall_back else "raise"), ap.profile() as p:
            got, arrays, written_bytes = outcome(call, wrap)
        assert_alike(got, want, wrap)
    assert_alike(list(arrays.values()), list(want_arrays.values()), wrap)
    assert written_bytes == want_bytes
    if backend != "CPU" and kind != "fallback" and (backend == "GPU" or name not in BY_POSITIONS):
        assert sum(event.nbytes for event in p.events if event.name == "to the host") < 400


@pytest.mark.parametrize("backend", ledger.LIBRARIES)
def test_no_function_is_unlisted(backend):
    assert len(FUNCTIONS) > 380
    assert [name for name, f in FUNCTIONS.items() if ledger.kind_of(f, backend) is None] == []


def test_a_function_that_nobody_has_considered_is_unlisted():
    assert ledger.kind_of(np.strings.upper, "CPU") is None


def test_what_is_listed_as_left_to_numpy_is():
    for name in " ".join(ledger.LEFT_TO_NUMPY.values()).split():
        assert ledger.kind_of(FUNCTIONS[name], "distributed") == "fallback", name


@pytest.mark.parametrize(("backend", "least"), [("GPU", 260), ("distributed", 200)])
def test_most_functions_stay_on_a_device(backend, least):
    functions = [f for f in FUNCTIONS.values() if not isinstance(f, np.ufunc)]
    lacking = sum(
        name not in FUNCTIONS for name in ["cumulative_prod", "cumulative_sum", "unstack"]
    )
    assert sum(ledger.kind_of(f, backend) != "fallback" for f in functions) >= least - lacking


def test_the_manual_has_each_row():
    page = (Path(__file__).parents[2] / "docs" / "coverage.md").read_text()
    rows = [line for line in ledger.as_markdown().splitlines() if line.startswith(("| `", "- "))]
    assert [row for row in rows if row not in page] == []
