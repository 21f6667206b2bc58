"""`jacobian`, `hessian` and `hvp`, by themselves and as SciPy's solvers call them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from support import N, assert_same

import arrayproto as ap

X = np.array([0.5, -1.0, 2.0])
MODES = pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])


@MODES
@pytest.mark.parametrize("result", [(), (2,), (7,), (2, 5), (0,)])
@pytest.mark.parametrize("argument", [(), (3,), (3, 3), (0, 2)])
def test_the_axes_of_the_result_come_first(result, argument, mode, rng):
    weights, x = rng.normal(size=result + argument), rng.normal(size=argument)
    axes = tuple(range(len(result), weights.ndim))
    got = ap.jacobian(lambda x: (weights * np.sin(x)).sum(axes), mode=mode)(x)
    assert (type(got), got.shape) == (np.ndarray, result + argument)
    assert_allclose(got, weights * np.cos(x), 1e-14)


@MODES
def test_nested_values_and_the_types_of_their_arguments(mode):
    def function(tree, label, scale, *, shift):
        return {"y": tree["a"] * tree["b"] + shift, "n": [scale**2, 3, np.ones(2)]}, label

    tree = {"a": X.astype("f"), "b": ap.wrap(X, "cpu")}
    got, label = ap.jacobian(function, (0, 2), has_aux=True, mode=mode)(tree, "hi", 3.0, shift=1)
    (by_tree, by_scale), (square, number, ones) = got["y"], got["n"]
    assert (label, type(by_tree["a"]), type(by_tree["b"])) == ("hi", np.ndarray, ap.JITEnabledArray)
    assert_same([by_tree["a"], by_tree["b"]], [np.diag(X).astype("f"), np.diag(X)])
    assert (by_scale.tolist(), type(square[1]), square[1], number[1]) == ([0] * 3, np.float64, 6, 0)
    assert_same(ones[0]["a"], np.zeros((2, 3), "f"))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_on_each_backend(mode, wrap):
    got = ap.jacobian(lambda x: np.cumsum(x * x), mode=mode)(wrap(X))
    assert type(got) is wrap
    assert_same(got, np.tri(3) * 2 * X)


@MODES
def test_a_function_that_writes_into_its_argument(mode):
    def function(x):
        x[1:] *= x[0]
        return x

    x = X.copy()
    assert ap.jacobian(function, mode=mode)(x).tolist() == [[1, 0, 0], [-1, 0.5, 0], [2, 0, 0.5]]
    assert_same(x, X)


@MODES
def test_it_can_be_differentiated(mode):
    assert ap.check_grad(ap.jacobian(lambda x: np.outer(np.sin(x), x), mode=mode), X, order=2)
    twice = ap.jacobian(ap.jacobian(rosenbrock, mode=mode), mode=mode)
    assert_allclose(twice(X), optimize.rosen_hess(X), 1e-14)


@pytest.mark.parametrize(("inputs", "outputs"), [(5, N), (N, 5)])
def test_the_shorter_side_decides_the_number_of_passes(inputs, outputs, rng):
    passes, weights = [], rng.normal(size=(outputs, inputs))

    @ap.array_function
    def probe(x):
        return x

    probe.derivative(lambda g, *_: passes.append(None) or g)
    x = rng.normal(size=inputs)
    got = ap.jacobian(lambda x: probe(weights @ np.sin(x)))(x)
    assert (type(got), len(passes)) == (np.ndarray, 1 if inputs < outputs else outputs)
    assert_allclose(got, weights * np.cos(x), 1e-14)


def rosenbrock(x, steepness=100):
    return (steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def test_second_derivatives_agree_with_scipys_formulas(rng):
    x, p = rng.normal(size=(2, 20))
    assert_allclose(ap.hessian(rosenbrock)(x), optimize.rosen_hess(x), 1e-13)
    assert_allclose(ap.hvp(rosenbrock)(x, p), optimize.rosen_hess_prod(x, p), 1e-13)
    assert ap.check_grad(ap.hvp(rosenbrock), x, p)
    assert (ap.hessian(lambda x: x**3)(2.0), ap.hvp(lambda x: x**3)(2.0, 2)) == (12, 24)
    assert_same([ap.hessian(np.sum)(X), ap.hvp(np.sum)(X, X)], [np.zeros((3, 3)), np.zeros(3)])


def test_second_derivatives_by_several_arguments():
    blocks, aux = ap.hessian(lambda a, b: (a * a * b, a), (0, 1), has_aux=True)(2.0, 3.0)
    assert (blocks, aux) == (((6, 4), (4, 0)), 2)
    product = ap.hvp(lambda x, *, power: x["a"] ** power * x["b"])
    assert product({"a": 2.0, "b": 3.0}, {"b": 10, "a": 1}, power=2) == {"a": 46, "b": 4}


@pytest.mark.parametrize(
    ("method", "option"),
    [("trust-exact", "hess"), ("Newton-CG", "hessp"), ("trust-constr", "hessp")],
)
def test_minimize(method, option):
    second = {option: {"hess": ap.hessian, "hessp": ap.hvp}[option](rosenbrock)}
    jac = ap.grad(rosenbrock)
    fit = optimize.minimize(rosenbrock, np.zeros(3), (5,), method, jac, **second, tol=1e-9)
    assert_allclose(fit.x, 1, 1e-6)


def decay(t, height, rate):
    return height * np.exp(-rate * t)


@pytest.mark.parametrize("method", ["trf", "lm"])
def test_least_squares_and_curve_fit(method):
    def residuals(p, t, y):
        return decay(t, *p) - y

    t = np.linspace(0, 3, 40)
    y = decay(t, 2, 0.7)
    fit = optimize.least_squares(
        residuals, [1, 1], ap.jacobian(residuals), method=method, args=(t, y)
    )
    assert_allclose(fit.x, [2, 0.7], 1e-7)
    columns = ap.jacobian(decay, (1, 2))
    found, _ = optimize.curve_fit(
        decay, t, y, method=method, jac=lambda *a: np.stack(columns(*a), 1)
    )
    assert_allclose(found, [2, 0.7], 1e-7)


def test_root_of_a_list_of_equations_from_a_guess_of_integers():
    def equations(x):
        return [x[0] ** 2 + x[1] ** 2 - 25, x[0] - x[1] + 1]

    assert_allclose(optimize.root(equations, [1, 2], jac=ap.jacobian(equations)).x, [3, 4])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ap.jacobian(X), "only a function"),
        (lambda: ap.hvp(X), "only a function"),
        (lambda: ap.jacobian(np.sin, mode="rows"), "mode must be"),
        (lambda: ap.jacobian(np.sin, 1)(X), "argnums=1"),
        (lambda: ap.jacobian(np.sin)(X > 0), "only floats"),
        (lambda: ap.jacobian(np.abs)(X * 1j), "an argument of numpy.absolute is of complex128"),
        (lambda: ap.jacobian(np.fft.fft)(X), "a result of numpy.fft.fft is of complex128"),
        (lambda: ap.jacobian(np.sin, has_aux=True)(X), "must return a pair"),
        (lambda: ap.hessian(np.sin)(X), "real scalar"),
        (lambda: ap.hvp(np.sum)(X, X[:2]), r"must be numbers of shape \(3,\)"),
    ],
)
def test_wrong_calls(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
