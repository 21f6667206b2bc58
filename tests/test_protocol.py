"""NEP 13, 18 and 35, overrides, and other libraries' array types."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from support import N, assert_same, check, halved, kernel_count

import arrayproto as ap


class Foreign:
    """An array type that knows nothing of arrayproto."""

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return f"foreign {ufunc.__name__}"

    def __array_function__(self, function, types, args, kwargs):
        return f"foreign {function.__name__}"


class Aloof:
    def __array_function__(self, function, types, args, kwargs):
        return NotImplemented


class OptsOut:
    __array_ufunc__ = None

    def __radd__(self, other):
        return "reflected"


@pytest.fixture
def subtype():
    """A type of its own for each test, so that overrides do not outlive it."""
    return type("Subtype", (ap.JITEnabledArray,), {})


@pytest.fixture(params=[3, N])
def x(request):
    return ap.wrap(np.ones(request.param))


def test_unknown_types_take_their_turn(x):
    assert np.add(x, Foreign()) == x + Foreign() == "foreign add"
    assert np.negative(x, out=Foreign()) == "foreign negative"
    assert np.concatenate([x, Foreign()]) == "foreign concatenate"
    assert x + OptsOut() == "reflected"
    with pytest.raises(TypeError, match="no implementation found"):
        np.concatenate([x, Aloof()])


def test_sparse_matrices_take_their_turn():
    assert_same(ap.wrap(np.ones((2, 3))) @ scipy.sparse.eye_array(3).tocsr(), np.ones((2, 3)))


@pytest.mark.parametrize(
    ("function", "args"),
    [(np.zeros, [N]), (np.ones, [3]), (np.arange, [N]), (np.array, [[1]]), (np.eye, [2])],
)
def test_like(function, args, x):
    result = function(*args, like=x)
    assert type(result) is type(x)
    assert_same(result, function(*args))


def test_array_hook(x):
    assert np.shares_memory(np.asarray(x), np.asarray(x, copy=False))
    assert not np.shares_memory(np.array(x), x.to_numpy())
    assert np.asarray(x, "f").dtype == np.float32
    with pytest.raises(ValueError, match="avoid copy"):
        np.asarray(x, "f", copy=False)


@ap.array_function
def doubled(x, *rest, scale=2):
    """Multiply."""
    return x * scale


def test_an_array_function_runs_its_body_for_plain_and_wrapped_arrays():
    assert_same(doubled(np.ones(2), scale=3), np.full(2, 3.0))
    assert kernel_count(doubled(ap.wrap(np.ones(N))) + 1) == 1
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Multiply.")


def test_an_array_function_pickles():
    assert pickle.loads(pickle.dumps(halved)) is halved


def test_an_array_function_dispatches(subtype):
    doubled.register(subtype)(lambda *args, **kwargs: "registered")
    grandchild = type("Grandchild", (subtype,), {})
    assert doubled(grandchild([1])) == "registered"
    assert doubled(ap.wrap([1]), [1, (subtype([1]),)]) == "registered"
    assert doubled(np.ones(1), scale=subtype([1])) == "registered"
    assert doubled(ap.wrap([1]), Foreign()) == "foreign doubled"
    with pytest.raises(TypeError, match=r"no implementation for \(Aloof\)"):
        doubled(Aloof())


def test_an_array_function_takes_any_type_and_tries_subclasses_first():
    base = type("Base", (), {})
    derived = type("Derived", (base,), {})
    doubled.register(base)(lambda *args: "base")
    doubled.register(derived)(lambda *args: "derived" if len(args) == 2 else NotImplemented)
    assert (doubled(base(), derived()), doubled(base(), derived(), 1)) == ("derived", "base")


@pytest.mark.parametrize("size", [3, N])
def test_overrides(size, subtype):
    ap.implements(np.sum, subtype)(lambda a, axis=None: "sum" if axis is None else NotImplemented)
    ap.implements(np.hypot, subtype)(lambda a, b: "hypot")
    ap.implements(np.bitwise_xor, subtype)(lambda a, b, out=None: "xor")
    x = subtype(np.ones(size))
    assert (np.sum(x), x.sum(), np.hypot(1, x), x ^ 1, 1 ^ x) == (
        "sum",
        "sum",
        "hypot",
        "xor",
        "xor",
    )
    assert np.sum(x, axis=0) == np.sum(ap.wrap(x.to_numpy())) == size


def test_an_override_that_could_never_run_is_refused():
    with pytest.raises(TypeError, match="does not dispatch"):
        ap.implements(np.isscalar, ap.Array)
    with pytest.raises(TypeError, match="Array or a subclass"):
        ap.implements(np.sum, list)


def test_registered_functions(subtype):
    ap.implements(np.median, subtype)(print)
    for _ in range(2):
        np.sort(subtype([2, 1]))
    entries = {(e.name, e.array_type): (e.kind, e.fallbacks) for e in ap.registered_functions()}
    assert entries["numpy.median", subtype] == ("user", 0)
    assert entries["numpy.sort", subtype] == ("fallback", 2)
    kinds = [entries[f"numpy.{name}", ap.Array][0] for name in ("exp", "sum", "flip", "matmul")]
    assert kinds == ["fused", "fused", "view", "native"]


def test_a_fallback_on_the_cpu_moves_no_data_and_so_is_never_refused(x):
    with ap.config(fallback="raise"):
        assert np.median(x) == 1


def test_a_fallback_that_only_reads_leaves_other_work_pending():
    x = ap.wrap(np.ones(N))
    pending = x * 2
    np.sort(x)
    assert kernel_count(pending) == 1


def test_devices(x):
    assert x.device in ap.devices()
    assert x.to_device("auto") is x
    pinned = x.to_device("cpu")
    assert ap.devices()[0] == pinned.device == "cpu"
    assert pinned.to_device("cpu") is pinned
    assert type(ap.wrap([1], device="cpu")) is ap.JITEnabledArray
    with pytest.raises(ap.BackendUnavailableError, match=r"arrayproto\[rocm\]"):
        ap.wrap([1], device="rocm")
    with pytest.raises(ValueError, match="unknown device 'gpus'"):
        x.to_device("gpus")


def test_an_override_leaves_other_types_as_they_were(wrap):
    ap.implements(np.power, type("Other", (ap.JITEnabledArray,), {}))(print)
    check(lambda x: x**2, wrap, np.ones(N, bool))
    with np.errstate(invalid="ignore"):
        check(lambda x: x**0.5, wrap, np.full(N, -np.inf, np.half))
