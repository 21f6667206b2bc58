"""`jit.compile`: NumPy's results for what it allows, and a place for all else."""

import inspect
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import N, assert_same, kernel_count

import arrayproto as ap
from arrayproto.jit import compile


def test_it_runs_on_every_backend(wrap, rng):
    a, b, c = rng.normal(size=(3, 50))
    result = compile("a * b + exp(c)")(wrap(a), wrap(b), c=c)
    assert type(result) is wrap
    np.testing.assert_allclose(result, a * b + np.exp(c), 0, 1e-14)


@pytest.mark.parametrize(
    "text",
    [
        "-a ** 2 / 3 + +b // 2 % 3 - 1e-3j",
        "a * (2 ** -1 + pi)",
        "where((a > 0) & ~(b <= 1) | (a != b) ^ (a == 2), np.abs(a), clip(b, 0, np.inf))",
        "(b << 2 >> 1) + (a >= 0) + (a < b)",
        "(a - mean(a, axis=-1, keepdims=True)) / std(b, axis=(0, 1))",
        "sum(a @ b) + max(round(a), axis=None) + argmin(b)",
    ],
)
def test_it_gives_numpys_result(text, rng):
    values = {"a": rng.normal(size=(4, 4)).astype("f"), "b": rng.integers(0, 9, (4, 4), "b")}
    function = compile(text)
    given = {name: values[name] for name in inspect.signature(function).parameters}
    assert_same(function(**given), eval(text, vars(np) | values | {"np": np}))


def test_it_fuses_for_plain_arrays_too_and_has_gradients():
    function, data = compile("  sqrt(x * x\n + é)"), np.ones(N)
    assert kernel_count(function(ap.wrap(data, "cpu"), 3)) == 1
    with ap.profile() as profile:
        result = pickle.loads(pickle.dumps(function))(data, é=3)
    assert (type(result), result[0]) == (np.ndarray, 2)
    assert [event.kind for event in profile.events].count("kernel") == 1
    assert ap.grad(function)(4.0, 9) == pytest.approx(0.8)


def test_a_comparison_of_numbers_is_inverted_as_in_numpy():
    x = np.array([1, 2], "f")
    assert_same(compile("where(~(t > 0), x, -x)")(1.0, x), -x)
    assert_same(compile("~t * 0.5 * x + ~(1 > 2) + ~1")(False, x), 0.5 * x - 1)


def test_its_arguments():
    function = compile("2 * y - x")
    assert function([1, 2], 1).tolist() == [1, 3]
    with pytest.raises(TypeError, match="missing a required argument: 'x'"):
        function(1)
    with pytest.raises(TypeError, match="y must be an array or a number, not str"):
        function("a", 1)
    with pytest.raises(OverflowError, match="1024 bits"):
        compile("n ** n ** n")(9)
    with pytest.raises(TypeError, match="takes a string"):
        compile(b"a")


@pytest.mark.parametrize(
    ("text", "message", "place"),
    [
        ("a + __import__('os')", "no function '__import__'", "__import__"),
        ("é + a.__class__", "attributes", "a.__class__"),
        ("np.load(a)", "no function 'load'", "np.load"),
        ("a.sum()", "methods", "a.sum"),
        ("  1 + sqr(a)", "try sqrt", "sqr"),
        ("exp(a, b)", "takes 1 operand", "exp"),
        ("exp(a, out=b)", "no options", "out"),
        ("sum(a, **b)", "axis and keepdims", "**b"),
        ("sum(a, axis=b)", "an option is", "b)"),
        ("exp(*a)", "only numbers", "*a"),
        ("2 * a[0]", "indexing", "a[0]"),
        ("a and b", "use &", "a and"),
        ("0 < a < 1", "two values at a time", "0 <"),
        ("a + 'text'", "literals", "'text'"),
        ("(lambda: 0) + a", "only numbers", "lambda"),
        ("[a for a in b]", "only numbers", "[a"),
        ("a + 9 ** 9 ** 9", "1024 bits", "9 ** 9 ** 9"),
        ("a + 1 / 0", "division by zero", "1 / 0"),
        ("a +\n* b", "invalid syntax", "* b"),
        ("a # b", "not allowed", "#"),
        ("a; b", "invalid syntax", "; b"),
        (" ", "empty", " "),
        ("a+" * 5000 + "bcd", "10,000 characters", "b"),
        ("-" * 200 + "a", "200 levels", "a"),
        ("-" * 9000 + "a", "200 levels", "-"),
        ("(" * 300 + "a" + ")" * 300, "too many nested", "("),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_refused_is_pointed_at(text, message, place):
    with pytest.raises(SyntaxError, match=message) as caught:
        compile(text)
    assert caught.value.text[caught.value.offset - 1 :].startswith(place)


PIECES = "a 9 1.5 exp sum np . ( ) [ ] , = * ** << < - ~ @ axis not if else : ' \\ \0 é".split()


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*PIECES, " ", "\n"]), max_size=9).map("".join))
def test_any_text_gives_a_function_or_our_error(text):
    try:
        outcome = compile(text)
    except ap.ArrayProtoError as error:
        outcome = error
    assert callable(outcome) or "at character" in str(outcome)
