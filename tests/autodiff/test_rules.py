"""Every derivative agrees with finite differences, and with itself on every backend."""

import numpy as np
import pytest
from autodiff.expressions import EXPRESSIONS, WRITES, function_of, point
from support import assert_same

import arrayproto as ap
from arrayproto import ledger
from arrayproto.autodiff import dispatch
from arrayproto.autodiff.primitives import HANDLERS
from arrayproto.autodiff.rules.composites import PIECEWISE_CONSTANT, WITHOUT_DERIVATIVE
from arrayproto.common.trees import leaves_of, rebuilt

CASES = {text: function_of(text) for text in EXPRESSIONS}
CASES |= {text: function_of(text, is_statement=True) for text in WRITES.strip().splitlines()}

# These came after NumPy 2.0.
MISSING = [
    f for f in "cumulative_prod cumulative_sum matvec unstack vecmat".split() if not hasattr(np, f)
]
TEXTS = [
    pytest.param(text, marks=pytest.mark.skip(reason="this NumPy lacks the function"))
    if any(f"np.{name}(" in text for name in MISSING)
    else text
    for text in CASES
]


@pytest.mark.parametrize("text", TEXTS)
def test_against_finite_differences_to_second_order(text):
    function, args = CASES[text], point()
    assert_same(leaves_of(ap.vjp(function, *args)[0]), leaves_of(function(*args)), ulps=64)
    assert ap.check_grad(function, *args, order=2)


def derivatives(function, args):
    """Return a gradient, and its derivative in some direction."""

    def loss(*args):
        return sum(
            (np.cos(np.arange(x.size)) * abs(np.ravel(x) + 3)).sum()
            for x in leaves_of(function(*args))
        )

    direction = rebuilt(args, map(np.sin, point()))
    return leaves_of(ap.jvp(ap.grad(loss, (0, 1, 2)), args, direction))


@pytest.fixture(params=["cpu-compiled", "distributed", "cuda", "mixed"])
def elsewhere(request):
    """Give a way to wrap, and the tolerance for it."""
    if request.param == "mixed":
        return ap.MixedPrecisionArray, 1e-4
    return request.getfixturevalue("target")(request.param), 1e-10


@pytest.mark.parametrize("text", TEXTS)
def test_on_other_backends(text, elsewhere):
    (wrap, tolerance), function = elsewhere, CASES[text]
    got, want = derivatives(function, tuple(map(wrap, point()))), derivatives(function, point())
    for ours, theirs in zip(got, want, strict=True):
        assert isinstance(ours, ap.Array)
        np.testing.assert_allclose(
            np.asarray(ours), theirs, tolerance, tolerance * (1 + abs(theirs).max())
        )


def test_each_function_has_a_rule_or_a_stated_exemption():
    exempt = " ".join(WITHOUT_DERIVATIVE.values()).split()
    for name, function in ledger.numpys_functions().items():
        is_covered = function in HANDLERS or dispatch.has_no_float_result(function)
        assert is_covered != (name in exempt or name.startswith("lib.recfunctions")), name


def test_each_rule_is_checked():
    makers = "empty zeros ones arange eye identity tri".split()
    checked = " ".join(CASES)
    for function in HANDLERS:
        name = ledger.short_name(function)
        is_checked_elsewhere = name.endswith((".at", ".reduceat")) or name.startswith("polynomial.")
        is_trivial = name in (*PIECEWISE_CONSTANT.split(), *makers) or name.endswith(".outer")
        if not (is_trivial or is_checked_elsewhere):
            assert f"np.{name}(" in checked, name
    assert all(f"{name}(" in checked for name in dispatch.SPECIAL)
