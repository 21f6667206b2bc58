"""Warnings come with the evaluation, and errors from the line that causes them."""

import warnings

import numpy as np
import pytest
from scipy import special
from support import N, assert_same

import arrayproto as ap
import arrayproto.numpy as dropin


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("1 / (x - x)", "divide by zero encountered in divide"),
        ("np.sqrt(-x)", "invalid value encountered in sqrt"),
        ("np.exp(x * 1000)", "overflow encountered in .*exp"),
        ("np.tanh(np.log(x - 1))", "divide by zero encountered in log"),
        ("x.astype(int) // 0", "divide by zero encountered in floor_divide"),
        ("(x * 1e308).sum()", "overflow encountered in .*reduce"),
        ("np.sin(x * np.inf)", "invalid value encountered in .*sin"),
    ],
)
def test_warnings(expression, message, on_cpu):
    with pytest.warns(RuntimeWarning, match=message) as caught:
        ap.evaluate(eval(expression, {"np": np, "x": on_cpu(np.ones(N))}))
    assert caught[0].filename in (__file__, "<string>")


def test_a_gpu_does_not_warn_but_the_values_are_the_same(wrap):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = ap.evaluate(1 / wrap(np.zeros(N)))
    assert len(caught) == (result.device in ("cpu", "wasm", "distributed"))
    assert np.isposinf(np.asarray(result)).all()


def test_no_warning_where_numpy_gives_none(wrap):
    x = wrap(np.resize([1.0, np.nan, np.inf, 2], (1001, 301)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ap.evaluate(x > 1, np.maximum(x, 0), x.argmin(1), x.max(0), np.sign(x), np.isfinite(x))
        ap.evaluate(1 / x, x[:, ::4].sum(1), np.sin(1 / x), x.astype("e"), np.clip(x, 0, 1))
        np.divide(1, x - 1, out=x, where=x != 1)
        ap.evaluate(x)
    assert not caught


def test_the_state_when_an_operation_is_written_is_the_one_that_counts(wrap):
    x = wrap(np.zeros(N))
    with np.errstate(all="ignore"):
        silenced = x / x
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        filtered = 1 / x
    with np.errstate(all="raise"):
        assert np.isnan(np.asarray(silenced)).all()
    assert np.isinf(filtered * 2).all()


@pytest.mark.parametrize(
    "statement",
    ["1 / x", "x /= x", "np.exp(x - 1e4)", "(x + 1e308).sum()", "(x + 1e300).astype('f')"],
)
def test_raise(statement, wrap):
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        exec(statement, {"np": np, "x": wrap(np.zeros(N))})


def test_scipys_errstate(wrap):
    with special.errstate(singular="raise"), pytest.raises(special.SpecialFunctionError):
        special.gammaln(wrap(np.zeros(N)))


def test_a_warning_that_is_an_error_comes_from_its_line(on_cpu):
    x = on_cpu(np.zeros(N))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(RuntimeWarning, match="divide by zero"):
            1 / x


def test_dividing_by_a_sign_that_is_never_zero_gives_no_warning(on_cpu):
    assert np.asarray(2 / np.sign(on_cpu(np.array([3.0, -1, 2])))).tolist() == [2, -2, 2]


@pytest.mark.parametrize(
    "call",
    ["arange(N)", "arange(0, 1, 1 / N)", "eye(2, N)", "tri(2, N)", "ones(N)", "linspace(0, 1, N)"],
)
def test_large_arrays_can_be_made_while_errors_raise(call):
    with np.errstate(all="raise"):
        got, want = (eval(f"np.{call}", {"np": module, "N": N}) for module in (dropin, np))
    assert_same(got, want)
