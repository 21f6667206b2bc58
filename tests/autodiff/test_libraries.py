"""Gradients through SciPy and ``numpy.polynomial``, and the error where they stop."""

import inspect
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from autodiff.expressions import each, point
from numpy import polynomial
from numpy.testing import assert_allclose
from scipy import linalg, sparse, special
from scipy.linalg import solve
from support import N, run_arrayproto, run_interpreter, run_python

import arrayproto as ap
from arrayproto.common.trees import leaves_of

X, Y, M = point()


def agrees(function, *args):
    """Compare the value with the library's own, and both modes with differences to second order."""
    got, want = leaves_of(ap.vjp(function, *args)[0]), leaves_of(function(*args))
    for ours, theirs in zip(got, want, strict=True):
        assert_allclose(ours, theirs, 1e-12, 1e-14, strict=True)
    return ap.check_grad(function, *args, order=2)


def evaluating(text, **names):
    return lambda x, y, m: eval(text, names | {"np": np, "x": x, "y": y, "m": m})


DENSE = np.array([[1.0, 0, 2], [0, 0, -3], [0, 4, 0], [5, 0, 0]])


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", "csr csc coo bsr dia lil dok".split())
def test_sparse_products(layout, kind):
    a = getattr(sparse, f"{layout}_{kind}")(DENSE)
    text = "a @ y**2, a @ x.T, a.dot(y), a.dot(x.T), m[0] @ a, m @ a, a.T @ x[:, :1]"
    assert agrees(evaluating(text, a=a), X, Y, M)


@pytest.mark.parametrize(
    ("a", "text"),
    [
        (sparse.csr_matrix(DENSE), "a * y**2, m * a"),
        (sparse.csr_array(DENSE.astype(int)), "a @ y**2"),
        (sparse.csr_array(DENSE * (1 + 2j)), "a @ y**2, (1j * m) @ a"),
        (sparse.coo_array(DENSE[0]), "a @ y**2, x @ a, a @ x.T"),
    ],
)
def test_other_sparse_operands(a, text):
    assert agrees(evaluating(text, a=a), X, Y, M)


def test_a_large_sparse_product_and_a_leaf(rng):
    a, x = sparse.diags_array([1.0, -2.0], offsets=[0, 3], shape=(N, N)), rng.normal(size=N)
    leaf = ap.wrap(x).requires_grad_()
    ((a @ leaf) ** 2).sum().backward()
    assert_allclose(np.asarray(leaf.grad), 2 * (a.T @ (a @ x)))
    with ap.no_grad():
        assert_allclose(np.asarray(a @ leaf), a @ x)


def test_a_sparse_matrix_may_be_overwritten_between_products():
    def loss(y):
        a, total = sparse.csr_array(DENSE), 0
        for _ in range(3):
            total += (a @ y).sum()
            a.data *= 2
        return total

    assert_allclose(ap.grad(loss)(Y), 7 * DENSE.sum(0))


@pytest.mark.parametrize(
    ("text", "message"),
    [("a + x", "toarray"), ("x * a", "toarray"), ("a @ x", "mismatch"), ("a @ x[None]", "axes")],
)
def test_sparse_operations_that_are_refused(text, message):
    with pytest.raises((ap.GradientError, ValueError), match=message):
        ap.vjp(evaluating(text, a=sparse.csr_array(DENSE)), X, Y, M)


LINALG = """
solve(m, x); solve(M, b=x[:, 0]); solve(m, X, transposed=True); solve(np.stack([m, m.T]), x[:, 0])
solve(m + 1j * m.T, x); solve([[y[0], 1], [2, y[1]]], [y[2], 1]); solve(y[0], y)
solve(m + 0, x + 0, False, True, True, False); solve(m + 0.1j * m.T, x, assume_a="her")
solve(m + 1j * m.T, x, True, assume_a="sym"); solve_triangular(m, x)
solve_triangular(m, x[:, 0], "T", True, True); solve_triangular(m + 1j * m.T, x, 2); cholesky(m)
cholesky(np.stack([m, m.T]), lower=True); cholesky(m + 0.1j * m.T); cho_solve(cho_factor(m), x)
cho_solve(cho_factor(m + 0.1j * m.T, True), x[:, 0]); cho_solve(cho_factor(M), x)
cho_solve((cholesky(m, True), True), X); cho_solve((m, False), x); expm(m / 4); expm(y[:1])
expm(1j * x[:3]); expm(np.stack([x[:3], x[1:]])); expm(y[0] * M / 4) @ x
"""
STRUCTURES = "gen,sym,pos,diagonal,tridiagonal,banded,upper triangular,lower triangular".split(",")
SOLVES = [f"solve(m, x, {lower}, assume_a={s!r})" for s in STRUCTURES for lower in (False, True)]


@pytest.mark.parametrize("text", each(LINALG, "") + SOLVES)
def test_scipy_linalg(text):
    assert agrees(evaluating(text, **vars(linalg), M=M, X=X), X, Y, M)


def test_scipy_linalg_on_each_backend(wrap):
    def loss(m):
        return (linalg.cho_solve(linalg.cho_factor(m), X) * solve(linalg.expm(m / 9), X)).sum()

    got = ap.grad(loss)(wrap(M))
    assert type(got) is wrap
    assert_allclose(np.asarray(got), ap.grad(loss)(M), 1e-11)


def test_a_matrix_that_happens_to_have_a_structure_has_a_full_gradient():
    assert ap.check_grad(lambda m: solve(m, X), np.diag([1.0, 2, 3, 4]), order=2)
    assert ap.check_grad(linalg.expm, np.zeros((3, 3)), order=2)


def test_the_exponentials_derivatives_do_not_depend_on_the_scale_of_the_loss():
    def second(scale):
        return ap.hvp(lambda m: scale * linalg.expm(m).sum())(M / 4, M) / scale

    assert_allclose([second(1e30), second(1e-30)], [second(1.0)] * 2, 1e-12)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("solve(0 * m, x)", linalg.LinAlgError, "ingular"),
        ("cho_factor(-m)", linalg.LinAlgError, "not positive definite|potrf"),
        ("solve(m * np.inf, x)", ValueError, "infs or NaNs"),
        ("solve(x, x)", ValueError, "square"),
        ("solve(m, x, assume_a='round')", ValueError, "not a recognized"),
        ("solve_triangular(m, x, trans=3)", ValueError, "trans must be"),
        ("solve(m, x, fast=True)", ap.GradientError, "scipy.linalg.solve has no derivative with"),
    ],
)
def test_wrong_calls_of_scipy_linalg(text, error, message):
    with pytest.raises(error, match=message):
        ap.vjp(evaluating(text, **vars(linalg)), X, Y, M)


BASES = {
    "poly": (polynomial.polynomial, polynomial.Polynomial),
    "cheb": (polynomial.chebyshev, polynomial.Chebyshev),
    "leg": (polynomial.legendre, polynomial.Legendre),
    "lag": (polynomial.laguerre, polynomial.Laguerre),
    "herm": (polynomial.hermite, polynomial.Hermite),
    "herme": (polynomial.hermite_e, polynomial.HermiteE),
}
SERIES = [
    "val(x, y), val(x, Y), val(X, c=y), val(0.3, [y[0], 1, y[1]]), val(y, x), val(y, x, False)",
    "val2d(y, y, x), grid2d(Y, y, X), val3d(y, Y, y, m.reshape(2, 2, 4)), vander(x, 3)",
    "Kind(y)(x), Kind(Y, [0, 3])(x), Kind(y, [0, 3])(X), Kind(Y, y[:2])(0.5), Kind(y).deriv()(X)",
    "(2 * Kind(y) ** 2 - Kind(m[0]) + Kind(Y))(y), Kind(y).integ(2, [1, 2])(0.5)",
    "Kind.fit(np.arange(4.0), m[0], 2)(0.5), vander2d(y, Y, [1, 2])",
]


def series(text, prefix):
    module, kind = BASES[prefix]
    names = {name.removeprefix(prefix): getattr(module, name) for name in module.__all__}
    return evaluating(text, **names, Kind=kind, X=X, Y=Y)


@pytest.mark.parametrize("text", SERIES)
@pytest.mark.parametrize("prefix", BASES)
def test_polynomials(prefix, text):
    assert agrees(series(text, prefix), X, Y, M)


@pytest.mark.parametrize("prefix", BASES)
def test_coefficients_that_are_zero_keep_their_gradient(prefix):
    text = "(2 * Kind(y) + 1)(X), (Kind(y) * Kind(Y))(X), Kind(y[:1]).integ()(X)"
    assert agrees(series(text, prefix), X, np.zeros(3), M)


def test_the_older_polynomials_and_roots():
    text = "np.poly1d(y)(x), np.polyval(y, X), np.poly1d(Y)(x), fromroots(x, y)"
    function = evaluating(text, X=X, Y=Y, fromroots=polynomial.polynomial.polyvalfromroots)
    assert agrees(function, X, Y * [0, 1, 1], M)
    leaf = ap.wrap([0.0, 1]).requires_grad_()
    with ap.no_grad():
        assert np.poly1d(leaf).order == 0
    assert (np.poly1d(leaf).order, len(np.trim_zeros(leaf))) == (1, 1)


def test_a_polynomial_at_many_points(rng):
    x = rng.uniform(-1, 1, N)
    got = ap.jacobian(lambda c: polynomial.Chebyshev(c)(x))(Y)
    assert_allclose(got, polynomial.chebyshev.chebvander(x, 2), 0, 1e-15)


PROGRAM = """
    import numpy as np
    from scipy import sparse
    from scipy.linalg import cho_factor, cho_solve, expm, solve
    import arrayproto as ap

    def loss(p):
        m = np.eye(3) * 3 + np.outer(p, p)
        x = solve(m, np.ones(3)) + cho_solve(cho_factor(m), p) + expm(m / 9) @ p
        a, t = sparse.eye_array(50_000, 3, format="csr"), np.linspace(0, 1, 50_000)
        y = np.polynomial.Chebyshev(x)(t) + np.polynomial.legendre.legval(a @ x, p) + a.dot(p)
        return (y @ a).sum() + y.mean()

    p = np.array([0.1, 0.2, 0.3])
    gradients = ap.grad(loss), ap.grad(ap.accelerate(loss)), ap.accelerate(ap.grad(loss))
    for gradient in gradients:
        print(*gradient(p))
    print(*((loss(p + step) - loss(p - step)) / 2e-6 for step in 1e-6 * np.eye(3)))
"""


@pytest.mark.parametrize("is_run", [False, True], ids=["python", "arrayproto run"])
def test_a_whole_program(is_run, tmp_path):
    (script := tmp_path / "model.py").write_text(inspect.cleandoc(PROGRAM))
    done = run_arrayproto("run", script) if is_run else run_interpreter(script)
    assert done.returncode == 0, done.stderr
    *gradients, differences = np.loadtxt(done.stdout.splitlines())
    assert_allclose(gradients, [differences] * 3, 1e-7)


def test_libraries_are_neither_imported_nor_left_changed():
    source = """
        import gc, inspect, sys
        import numpy as np, arrayproto as ap
        ap.hessian(np.sin)(1.0)
        assert not {"scipy", "numpy.polynomial"} & set(sys.modules)

        def loss(m):
            from scipy.linalg import expm  # for the first time
            return expm(m).sum()

        assert ap.grad(loss)(np.zeros((1, 1))) == 1
        from scipy.linalg import expm
        own = lambda: expm.__code__.co_varnames[0] == "A" and not vars(expm)
        assert own()
        try:
            ap.grad(lambda m: 1 / 0)(1.0)
        except ZeroDivisionError:
            assert own()
        pullback = ap.vjp(ap.checkpoint(loss), np.zeros((1, 1)))[1]
        assert pullback(3.0)[0] == 3 and own()
        result = 2 * ap.wrap([[0.0]]).requires_grad_()
        ap.grad(loss)(np.zeros((1, 1)))
        assert expm(result).requires_grad and str(inspect.signature(expm)) == "(A)"
        del result
        gc.collect()
        print(expm(np.zeros((1, 1))).item(), own())
    """
    assert run_python(source).split() == ["1.0", "True"]


def test_threads_differentiate_while_others_start_and_finish():
    gradient = ap.grad(lambda m: solve(m, X).sum())
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda m: (gradient(m), solve(m, X)), [M] * 60))
    assert_allclose([each[0] for each in found], [gradient(M)] * 60, 1e-14)
    assert_allclose([each[1] for each in found], [solve(M, X)] * 60, 1e-14)


def test_the_error_names_the_call_and_its_advice_works():
    def loss(m):
        return 2 * linalg.sqrtm(m).trace()

    with pytest.raises(ap.GradientError) as caught:
        ap.grad(loss)(M)
    place = f"{__file__}:{loss.__code__.co_firstlineno + 1}"
    assert f"stops in linalg.sqrtm, called at {place}:" in str(caught.value)
    advice = inspect.cleandoc(str(caught.value).partition(":\n")[2])
    rule = "linalg.solve_sylvester(result.T, result.T, g)"
    exec(advice.replace("...", rule), names := {"ap": ap, "linalg": linalg})
    assert ap.check_grad(names["with_derivative"], M, modes="reverse")
    assert ap.jacobian(names["with_derivative"], mode="reverse")(M).shape == (4, 4, 4, 4)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("linalg.eigh(m)", "scipy.linalg.eigh"),
        ("special.softmax(y)", "scipy.special.softmax"),
        ("np.polynomial.polynomial.polycompanion(y)", "numpy.polynomial.polynomial.polycompanion"),
    ],
)
def test_the_error_names_the_function_when_there_is_no_source(text, name):
    with pytest.raises(ap.GradientError, match=f" in {re.escape(name)}, called at <string>:1"):
        ap.vjp(evaluating(text, linalg=linalg, special=special), X, Y, M)
