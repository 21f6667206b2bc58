"""The acceptance cases, on every target."""

import numpy as np
import pytest
from conformance import numpy_cases
from support import computes_on_host

CASES = {name: case for name, case in vars(numpy_cases).items() if name.startswith("case_")}


def plain(array):
    return array.copy(order="K")


def results(case, wrap):
    result = case(wrap)
    return [np.asarray(part) for part in (result if isinstance(result, tuple) else (result,))]


@pytest.mark.parametrize("name", [name for name in CASES if not name.endswith("_raises")])
def test_case(name, wrap):
    ulps = 8 if computes_on_host(wrap) else 32  # elsewhere, another BLAS adds in another order
    for got, want in zip(results(CASES[name], wrap), results(CASES[name], plain), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind in "fc":
            np.testing.assert_allclose(got, want, rtol=ulps * np.finfo(want.dtype).eps)
        else:
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("name", [name for name in CASES if name.endswith("_raises")])
def test_case_raises(name, wrap):
    with pytest.raises((ValueError, TypeError, OverflowError, IndexError)) as numpys:
        CASES[name](plain)
    with pytest.raises(numpys.type):
        CASES[name](wrap)
