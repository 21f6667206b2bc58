"""The transformations, ``backward``, and the promise that no gradient is lost without a word."""

import copy
import math
import pickle
import threading
import tracemalloc
import weakref
from collections import namedtuple

import numpy as np
import pytest
from support import N, assert_same, kernel_count

import arrayproto as ap
import arrayproto.numpy as drop_in
from arrayproto.autodiff.tracks import variable_of

X = np.array([0.5, -1.0, 2.0])


def test_gradients_are_of_the_kind_of_their_arguments(wrap):
    Pair = namedtuple("Pair", "a b")
    tree = {"w": [X.astype("f"), 2.0], "p": Pair(wrap(X), None)}

    def loss(tree, scale, label):
        return scale * (tree["w"][0].sum() * tree["w"][1] + (tree["p"].a ** 2).sum()), label

    (value, label), (got, by_scale) = ap.value_and_grad(loss, (0, 1), has_aux=True)(tree, 3.0, "hi")
    assert (type(value), value, label, by_scale) == (np.float64, 24.75, "hi", 8.25)
    assert [type(x) for x in (*got["w"], *got["p"])] == [np.ndarray, np.float64, wrap, type(None)]
    assert_same([*got["w"], got["p"].a], [np.full(3, 6, "f"), np.float64(4.5), 6 * X])


def test_control_flow_unused_arguments_and_constants():
    def newton(a, unused):
        root = a
        while abs(root * root - a) > 1e-14:
            root = (root + a / root) / 2
        return root if a > 1 else 7.0

    by_a, by_unused = ap.grad(newton, (0, 1))(4.0, X)
    assert (by_a, by_unused.tolist(), ap.grad(newton)(0.5, X)) == (pytest.approx(0.25), [0] * 3, 0)


def test_nesting_keeps_its_perturbations_apart():
    assert ap.grad(lambda x: x * ap.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert ap.grad(lambda x: x * ap.grad(lambda y: x * y)(x))(3.0) == 6
    assert ap.grad(ap.grad(ap.grad(ap.grad(np.sin))))(0.3) == pytest.approx(math.sin(0.3))
    with ap.no_grad():
        assert ap.grad(ap.grad(lambda x: x**3))(2.0) == 12


def test_the_callers_array_is_not_written(wrap):
    def clobber(x):
        view = x[1:]
        x *= x
        return view.sum()

    for x in (np.full(N, 2.0), wrap(np.full(9, 2.0))):
        assert ap.grad(clobber)(x)[:2].tolist() == [0, 4]
        assert x.max() == 2


@pytest.mark.parametrize("size", [3, N])
def test_overwriting_what_the_backward_pass_needs(size, wrap):
    def loss(x, wrapped, plain, index):
        y = np.exp(x)
        total = (y * wrapped * plain)[index].sum()
        y[...], wrapped[:], plain[:], index[:] = 0, 0, 0, 0
        return total

    others = wrap(np.full(size, 2.0)), np.full(size, 3.0), np.array([1, 1, 2])
    assert ap.grad(loss)(wrap(np.zeros(size)), *others)[:3].tolist() == [0, 12, 6]
    x = np.ones(size)
    pullback = ap.vjp(np.square, x)[1]
    x[:] = 9
    assert pullback(np.ones(size))[0][0] == pullback(np.ones(size))[0][-1] == 2


def test_backward_accumulates(wrap):
    x, frozen = wrap(X), wrap(X)
    x.requires_grad = True
    y = x * frozen
    assert [(a.requires_grad, a.is_leaf) for a in (x, y, frozen)] == [(1, 1), (1, 0), (0, 1)]
    assert isinstance(x, ap.Array)
    loss = y.sum()
    assert (loss.shape, loss.item(), f"{loss:.1f}") == ((), 5.25, "5.2")
    loss.backward(retain_graph=True)
    y.backward(np.ones(3))
    assert type(x.grad) is wrap
    assert_same(x.grad, 2 * X)
    assert (y.grad, frozen.grad) == (None, None)
    with pytest.raises(ap.GradientError, match="retain_graph=True"):
        loss.backward()
    with ap.no_grad():
        x -= 0.25 * x.grad
    x.grad = None
    (x * x.detach()).sum().backward()
    assert_same(x.grad, X / 2)
    x.requires_grad = False
    assert type(x) is wrap


def test_backward_can_be_differentiated():
    x = ap.wrap(X).requires_grad_()
    (x**3).sum().backward(create_graph=True)
    first, x.grad = x.grad, None
    first.sum().backward()
    assert_same(x.grad, 6 * X)


def test_leaves_pickle_and_narrow_arrays_can_be_leaves():
    for x in (ap.wrap(X), ap.MixedPrecisionArray(X)):
        x.requires_grad = True
        for twin in (x, copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
            (twin * twin).sum().backward()
            assert_same(twin.grad, 2 * X)
        assert repr(x).endswith(", requires_grad=True)")


@pytest.mark.parametrize(
    "text", ["x", "x * other", "x[[0, 2]] / 3", "np.stack([x, other]) * 0.1", "np.sort(x) @ other"]
)
@pytest.mark.parametrize("other_kind", [np.array, ap.AutoDevice, ap.MixedPrecisionArray])
@pytest.mark.parametrize("kind", [ap.JITEnabledArray, ap.AutoDevice])
def test_a_gradient_takes_no_mixed_precision_from_other_operands(kind, other_kind, text):
    def function(x, other):
        return eval(text).sum()

    x, other, want = kind(X), other_kind(X), ap.grad(function)(X, X)
    gradients = [
        ap.grad(function)(x, other),
        ap.jacobian(function)(x, other),
        ap.vjp(lambda x: function(x, other), x)[1](1.0)[0],
    ]
    function(x.requires_grad_(), other).backward()
    for gradient in *gradients, x.grad:
        assert type(gradient) is kind
        assert_same(gradient, want)


@pytest.mark.parametrize("slope", [1e5, 1e-8])
def test_a_gradient_that_no_narrow_value_enters_is_not_rounded(slope):
    x = ap.MixedPrecisionArray(X.astype(np.float32))
    gradient = ap.grad(lambda x: (x * slope).sum())(x)
    np.testing.assert_allclose(gradient @ gradient, X.size * slope**2, rtol=1e-6)


def test_a_step_along_a_gradient_keeps_the_rounding_of_products():
    x = ap.MixedPrecisionArray(np.ones(1, np.float32))
    stepped = x - 1e-5 * ap.grad(np.sum)(x)
    assert stepped[0] < 1
    assert stepped @ stepped == 1


def test_gradients_flow_back_across_devices():
    x = ap.wrap(X, "cpu").requires_grad_()
    (x.to_device("distributed") ** 2).sum().backward()
    assert (x.grad.device, x.grad.tolist()) == ("cpu", [1, -2, 4])


def test_a_wrapped_array_starts_tracking_when_it_is_written(wrap):
    def loss(x):
        out = wrap(np.zeros(4))
        out[1:] = x * x
        out += x[0]
        return out.sum()

    assert ap.grad(loss)(wrap(X)).tolist() == [5, -2, 4]


def test_the_drop_in_makes_arrays_that_take_tracked_values():
    def loss(x):
        u = drop_in.zeros((2, 3))
        u[1, 1:] += drop_in.array([0.0, x[0] * x[1]])
        return drop_in.asarray(u).sum()

    assert ap.grad(loss)(X).tolist() == [-1, 0.5, 0]


def test_what_escapes_is_a_constant_afterwards():
    log = []
    ap.grad(lambda x: log.append(x * 2) or x.sum())(X)
    assert np.asarray(log[0]).tolist() == (2 * X).tolist()
    assert_same(ap.grad(lambda x: (x * log[0]).sum())(X), 2 * X)


def test_no_grad_is_for_one_thread():
    x, seen = ap.wrap(X).requires_grad_(), []
    with ap.no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        seen.append((x * 2).requires_grad)
    assert seen == [True, False]


LOSSES = {
    "plain[...] = x": "np.zeros_like",
    "plain[0] = x[0]": "np.zeros_like",
    "plain += x": "np.zeros_like",
    "np.add.at(plain, [0], x[0])": "np.zeros_like",
    "np.array([x[0], x[1]])": "np.stack",
    "np.sum([x[0], x[1]])": "np.stack",
    "math.sin(x[0])": "math module",
    "x[0].item()": r"\.item\(\)",
    "ap.wrap(x)": "detach",
    "plain.dot(x)": "detach",
    "pickle.dumps(x)": "pickling",
    "np.unique(x)": "numpy.unique has no derivative",
    "np.linalg.eig(np.diag(x))": "numpy.linalg.eig has no",
    "np.power.reduceat(x, [0])": "numpy.power.reduceat has no",
    "np.histogram(x, weights=x)": "only by its weights",
    "np.maximum.at(plain, [0], x[0])": "np.zeros_like",
    "np.nanquantile(x, x[0])": "detach",
    "np.frompyfunc(abs, 1, 1)(x)": "has no derivative",
    "x.astype(object)": "object",
    "np.var(x, where=True)": "numpy.var has no derivative with these arguments",
    "w = ap.wrap(plain); v = w[1:]; w[...] = x": "has views",
    "ap.wrap(plain)[1:] += x[1:]": "has views",
}


@pytest.mark.parametrize("statement", LOSSES)
def test_no_gradient_is_lost_silently(statement):
    names = {"np": np, "ap": ap, "math": math, "pickle": pickle, "plain": np.zeros(3)}
    with pytest.raises((ap.GradientError, ValueError)) as caught:
        ap.grad(lambda x: exec(statement, names | {"x": x}) or x.sum())(X)
    error = caught.value if caught.type is ap.GradientError else caught.value.__cause__
    with pytest.raises(ap.GradientError, match=LOSSES[statement]):
        raise error


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ap.grad(np.sin)(1), "only floats have gradients, but an argument is 1"),
        (lambda: ap.grad(np.sum)(np.arange(3)), "an array of int64"),
        (
            lambda: ap.grad(np.sin)(X),
            r"real scalar, but numpy.sin returned float64 of shape \(3,\)",
        ),
        (lambda: ap.grad(lambda x: (x, 1))(1.0), "has_aux=True"),
        (lambda: ap.grad(np.sin, 1)(1.0), "argnums=1"),
        (lambda: ap.jvp(np.sin, X, X), "are tuples"),
        (lambda: ap.jvp(np.sin, (X,), (X[:2],)), r"must be numbers of shape \(3,\)"),
        (lambda: ap.vjp(lambda x: [x, x], X)[1](X), "nested as the list"),
        (lambda: ap.wrap([1]).requires_grad_(), "only floats"),
        (lambda: ap.wrap(X).backward(), "no array with requires_grad"),
        (lambda: (ap.wrap(X).requires_grad_() * 2).backward(), "needs a real scalar"),
        (lambda: ap.wrap(X).requires_grad_()[1:].fill(0), "no_grad"),
        (lambda: (ap.wrap(X).requires_grad_() * 2).requires_grad_(False), "detach"),
        (lambda: ap.grad(lambda x: np.linalg.svd(x).U.sum())(np.eye(3, 2) * [1, 2]), "full_matr"),
    ],
)
def test_wrong_calls(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_kinks_ties_and_singular_points():
    assert ap.grad(np.max)(np.array([1.0, 3, 3])).tolist() == [0, 0.5, 0.5]
    assert (ap.grad(abs)(0.0), ap.grad(lambda x: np.maximum(x, 0))(0.0)) == (0, 0.5)
    assert ap.grad(lambda x: (x ** np.arange(3)).sum())(0.0) == 1
    assert_same(ap.grad(np.linalg.det)(np.ones((2, 2))), np.array([[1.0, -1], [-1, 1]]), ulps=8)
    assert_same(ap.grad(lambda m: np.linalg.eigvalsh(m).sum())(np.eye(2)), np.eye(2))


def test_a_declared_derivative():
    @ap.array_function
    def scaled_erf(x, scale):
        return scale * np.vectorize(math.erf)(x)

    with pytest.raises(ap.GradientError):
        ap.grad(lambda x: scaled_erf(x, 2.0).sum())(X)

    @scaled_erf.derivative
    def _(g, result, x, scale):
        return g * scale * np.exp(-x * x) * 2 / math.sqrt(math.pi), g * result / scale

    assert ap.check_grad(scaled_erf, X, 2.0, order=2)
    scaled_erf.derivative(lambda g, result, x, scale: g)
    with pytest.raises(AssertionError, match="away from finite differences"):
        ap.check_grad(lambda x: scaled_erf(x, 2.0), X)
    with pytest.raises(ap.GradientError, match="argument 1"):
        ap.check_grad(scaled_erf, X, 2.0)


def test_a_large_gradient_that_starts_as_a_broadcast_can_be_written():
    assert ap.grad(lambda u: steps(u, 0, 1).sum())(np.ones(N)).min() == 1


def test_the_backward_pass_fuses():
    x = ap.wrap(np.linspace(0, 1, N), "cpu")
    with ap.profile() as p:
        gradient = ap.grad(lambda x: (np.tanh(x * x) * np.exp(-x) + x).sum())(x)
    assert len([event for event in p.events if event.kind == "kernel"]) == 1
    assert kernel_count(gradient) == 0


def test_saved_values_are_freed_as_the_pass_goes():
    alive = []

    @ap.array_function
    def probe(x):
        return x

    probe.derivative(lambda g, *_: alive.append(later() is not None) or g)

    def loss(x):
        nonlocal later
        y = np.exp(probe(x))
        later = weakref.ref(y.detach()._storage)
        return np.sin(y).sum()

    later = None
    ap.grad(loss)(np.zeros(N))
    assert alive == [False]


def steps(u, rate, count):
    for _ in range(count):
        u[1:-1] += rate * np.diff(np.tanh(u), 2)
    return u


def test_the_tapes_named_tuples_hash_as_their_fields_do():
    variable = variable_of(np.sin(ap.wrap(X).requires_grad_()))
    for pair in variable, variable.spec:
        assert hash(pair) == hash((*pair,))


def test_a_checkpoint_gives_the_same_derivatives(wrap):
    def function(u, rate):
        u = u * 1
        segment = ap.checkpoint(lambda v, count: steps(v, rate, count) * v[0])
        return segment(segment(u, 2), count=1) + u

    assert ap.check_grad(function, wrap(np.linspace(0, 1, 5)), 0.3, order=2)


def test_a_checkpoint_saves_memory(hidden_gpu):
    def peak(segment):
        def loss(u):
            for _ in range(12):
                u = segment(u.copy(), 0.2, 12)
            return (u * u).sum()

        tracemalloc.start()
        gradient = ap.grad(loss)(np.linspace(0, 1, 50_000))
        nbytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return gradient, nbytes

    (want, before), (got, after) = peak(steps), peak(ap.checkpoint(steps))
    np.testing.assert_allclose(got, want, 1e-12, 1e-15)
    assert after < before / 3


def test_a_checkpoint_that_does_not_repeat_is_refused(rng):
    with pytest.raises(ap.GradientError, match="random numbers"):
        ap.grad(lambda x: ap.checkpoint(lambda x: x * rng.random(3))(x).sum())(X)


def test_an_argument_that_is_overwritten_under_another_name():
    u = np.ones(N)
    value, gradient = ap.value_and_grad(lambda a: [(a * a).sum(), u.fill(5)][0])(u)
    assert (value, gradient.max()) == (N, 2)


def test_views_of_scalars_leaves_and_under_no_grad():
    def loss(x):
        total, y = x.sum(), x * x
        np.atleast_1d(total)[...] = 0
        with ap.no_grad(), pytest.raises(ValueError, match="read-only"):
            y[:2][...] = 0
        return total + np.linalg.norm(x - X) ** 2

    assert ap.grad(loss)(X).tolist() == [1, 1, 1]
    w = ap.wrap(X).requires_grad_()
    view = w[:2]
    for _ in range(2):
        view.sum().backward()
    assert w.grad.tolist() == [2, 2, 0]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("for s in (1, -1): y = ap.checkpoint(lambda u: s * np.sin(u))(y)", "another result"),
        ("ap.checkpoint(lambda a, b: a.fill(0))(y, y[1:])", "shares memory"),
        ("ap.checkpoint(lambda a: y.fill(0))(x)", "only into its arguments"),
    ],
)
def test_what_a_checkpoint_could_not_repeat(statement, message):
    def loss(x):
        exec(statement, names := {"ap": ap, "np": np, "x": x, "y": x * 1})
        return names["y"].sum()

    with pytest.raises(ap.GradientError, match=message):
        ap.grad(loss)(X)


@pytest.mark.parametrize("ufunc", [np.maximum, np.minimum, np.add])
def test_a_reduction_in_another_dtype(ufunc):
    x = np.array([[1, 4], [3, 2]], "f")
    got = ap.grad(lambda a: ufunc.reduce(a, 0, dtype="d").sum())(x)
    np.testing.assert_array_equal(got, ap.grad(lambda a: ufunc.reduce(a, 0).sum())(x))
