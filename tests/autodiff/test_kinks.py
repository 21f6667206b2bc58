"""The derivative at each kink, jump and singular point, beside PyTorch's.

A row has an expression, a point, the gradient of the expression's sum, and PyTorch's spelling if it
is not the same. Where we differ on purpose, `DIFFERENT` has PyTorch's gradient and the reason.
"""

import math
from math import inf, nan

import numpy as np
import pytest
import torch
from autodiff.expressions import each
from numpy.testing import assert_allclose
from scipy import special
from support import N

import arrayproto as ap
from arrayproto.autodiff.dispatch import SPECIAL
from arrayproto.autodiff.rules import ufuncs

ZEROS, ONES, TIED = [0, 0, 0], [1, 1, 1], [2, 1, 2]
NO_MATRIX, EYE = [[0, 0], [0, 0]], [[1, 0], [0, 1]]
NORMS = "None 2 1 3 1.5 0.5 -1 -2 inf -inf".split()

CASES = [
    # The tips of cones.
    ("absolute(x)", 0, 0),
    ("fabs(x)", 0, 0, "abs(x)"),
    ("abs(x * (1 + 1j))", 0, 0),
    ("copysign(x, 0 * x - 1)", 0, 0),
    ("hypot(x[0], x[1])", [0, 0], [0, 0]),
    *((f"linalg.norm(x, {order})", ZEROS, ZEROS) for order in NORMS),
    ("linalg.norm(x, 3)", [0, 2, 0], [0, 1, 0]),
    ("linalg.norm(x, 0.5)", [0, 2, 0], [0, 1, 0]),
    ("linalg.norm(x, -1)", [0, 2, 3], ZEROS),
    ("linalg.norm(x * 1j, 3)", ZEROS, ZEROS),
    ("linalg.norm(x, 2, (1,))", [[0, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
    ("linalg.vector_norm(x, ord=3)", NO_MATRIX, NO_MATRIX),
    ("linalg.matrix_norm(x)", NO_MATRIX, NO_MATRIX),
    *((f"linalg.norm(x, {order})", NO_MATRIX, NO_MATRIX) for order in "'fro' 1 -1 inf".split()),
    *((f"linalg.matrix_norm(x, ord={o})", NO_MATRIX, NO_MATRIX) for o in "'nuc' 2 -2".split()),
    ("std(x, ddof=1)", ONES, ZEROS, "std(x)"),
    ("std(x, 1, ddof=1)", [[1, 1], [0, 2]], [[0, 0], [-(0.5**0.5), 0.5**0.5]], "std(x, 1)"),
    ("nanstd(x)", [1, nan, 1], ZEROS, "std(x[::2])"),
    ("((x - x.mean()) / (x.std() + 1e-5))[0]", [1, 1], [5e4, -5e4]),
    # No direction.
    ("arctan2(x[0], x[1])", [0, 0], [0, 0]),
    ("angle(x[0] + 1j * x[1])", [0, 0], [0, 0]),
    ("angle(x)", 0, 0),
    ("sign(x[0] + 1j * x[1]).real", [0, 0], [0, 0], "sgn(x[0] + 1j * x[1]).real"),
    # Ties.
    *((f"{f}(x[0], x[1])", [1, 1], [0.5, 0.5]) for f in "maximum minimum fmax fmin".split()),
    ("fmax(x[0], x[1])", [nan, 1], [0, 1]),
    ("max(x)", TIED, [0.5, 0, 0.5]),
    ("min(-x)", TIED, [-0.5, 0, -0.5]),
    ("nanmax(x)", [2, nan, 2], [0.5, 0, 0.5], "max(x[::2])"),
    ("linalg.norm(x, inf)", [2, 1, -2], [0.5, 0, -0.5]),
    ("ptp(x)", ONES, ZEROS, "max(x) - min(x)"),
    ("scattered(x)", [2, 2, 2, 1], [1 / 3] * 3 + [0]),
    ("maximum.reduceat(x, [0])", TIED, [0.5, 0, 0.5], "amax(x)"),
    ("clip(x, 0, 1)", [0, 1], [1, 1]),
    ("clip(x[0], x[1], x[2])", [1, 1, 2], [1, 0, 0]),
    ("logaddexp(x[0], x[1])", [-inf, -inf], [0.5, 0.5]),
    ("logaddexp2(x[0], x[1])", [-inf, -inf], [0.5, 0.5]),
    ("logaddexp.reduce(x)", [-inf, -inf], [0.5, 0.5], "logsumexp(x, 0)"),
    ("logaddexp(x[0], x[1])", [inf, 1], [1, 0]),
    ("logaddexp(x[0], x[1])", [-inf, 1], [0, 1]),
    ("logaddexp(float32(1), x)", 1, 0.5, "logaddexp(ones(()), x)"),
    ("logaddexp(x[0], x[1])", [1e17, 1e17], [0.5, 0.5]),
    # Ties that go by position.
    ("sort(x)[1]", TIED, [1, 0, 0], "sort(x, stable=True)[0][1]"),
    ("partition(x, 1)[1:]", TIED, [1, 0, 1], "topk(x, 2)[0]"),
    ("median(x)", [1, 2, 2, 3], [0, 0.5, 0.5, 0], "quantile(x, 0.5)"),
    ("quantile(x, 0.5)", [3, 1, 2], [0, 0, 1]),
    ("nanquantile(x, 0.5)", [2, nan, 1, 2], [1, 0, 0, 0]),
    ("maximum.accumulate(x)", TIED, [2, 0, 1], "cummax(x, 0)[0]"),
    # Jumps.
    *((f"{f}(x) + x", 1, 1) for f in "floor ceil trunc".split()),
    ("rint(x) + x", 0.5, 1, "round(x) + x"),
    ("sign(x) + x", 0, 1),
    ("heaviside(x[0], x[1])", [0, 1], [0, 1], "where(x[0] == 0, x[1], 0)"),
    ("remainder(x[0], x[1])", [4, 2], [1, -2]),
    ("fmod(x[0], x[1])", [-4, 2], [1, 2]),
    ("modf(x)[0]", 1, 1, "frac(x)"),
    ("frexp(x)[0]", 2, 0.25),
    ("where(x > 0, x, 2 * x)", 0, 2),
    ("nan_to_num(x)", [nan, inf, 1], [0, 0, 1]),
    # Slopes that are infinite.
    *((f"{f}(x)", 0, inf) for f in "sqrt log log2 log10".split()),
    ("cbrt(x)", 0, inf, "x ** (1 / 3)"),
    ("log1p(x)", -1, inf),
    ("reciprocal(x)", 0, -inf),
    ("divide(x[0], x[1])", [1, 0], [inf, -inf]),
    *((f"{f}(x)", [-1, 1], [inf, inf]) for f in ("arcsin", "arctanh")),
    ("arccos(x)", [-1, 1], [-inf, -inf]),
    ("arccosh(x)", 1, inf),
    ("x**0.5", 0, inf),
    ("float_power(x, 0.5)", 0, inf),
    ("special.logit(x)", [0, 1], [inf, inf]),
    ("special.erfinv(x)", [-1, 1], [inf, inf]),
    ("special.erfcinv(x)", [0, 2], [-inf, -inf], "erfinv(1 - x)"),
    ("special.ndtri(x)", [0, 1], [inf, inf]),
    *((f"special.{f}(0.5, x)", 0, inf, "sqrt(x)") for f in ("jv", "iv")),  # their leading term
    ("special.entr(x)", 0, inf),
    ("special.gammaln(x)", 0, -inf),
    ("special.gamma(x)", 0, -inf, "lgamma(x).exp()"),
    ("special.psi(x)", 0, inf),
    ("special._ufuncs._zeta(2, x)", 0, -inf, "special.zeta(2, x)"),
    ("special.betaln(x, 1)", 0, -inf, "lgamma(x) - lgamma(x + 1)"),
    ("special.beta(x, 1)", 0, -inf, "1 / x"),
    ("special.xlogy(x[0], x[1])", [0, 0], [-inf, 0]),
    ("special.xlog1py(x[0], x[1])", [0, -1], [-inf, 0]),
    ("special.rel_entr(x[0], x[1])", [0, 1], [-inf, 0], "-special.entr(x[0]) - xlogy(*x)"),
    # Smooth points, where the usual formula has 0 / 0 or 0 * inf.
    ("x**0 + x**1 + x**2", 0, 1),
    ("power(x[0], x[1])", [0, 2], [0, 0], "pow(x[0], x[1])"),
    ("power(x[0], x[1])", [0, 1], [1, 0], "pow(x[0], x[1])"),
    ("power(x[0], x[1])", [0, 0], [0, 0], "pow(x[0], x[1])"),
    ("0**x", 2, 0),
    ("sinc(x)", 0, 0),
    ("i0(x)", 0, 0),
    ("prod(x)", [2, 0, 3], [0, 6, 0]),
    ("prod(x)", [0, 0, 3], ZEROS),
    ("cumprod(x, 0)", [2, 0, 3], [1, 8, 0]),
    ("multiply.reduceat(x, [0])", [2, 0, 3], [0, 6, 0], "prod(x)"),
    ("linalg.det(x)", [[1, 1], [1, 1]], [[1, -1], [-1, 1]]),
    ("linalg.eigvalsh(x)", EYE, EYE),
    ("linalg.svdvals(x)", EYE, EYE),
    ("linalg.pinv(x)", [[2, 0], [0, 0]], [[-0.25, 0.25], [0.25, 0]]),
    ("special.xlogy(0, x)", 0, 0),
    ("special.gammainc(1 + 0 * x.detach(), x)", 0, 1),
    ("special.rgamma(x)", [0, -1, -2], [1, -1, 2], "lgamma(1 - x).exp() * sin(pi * x) / pi"),
    ("special.i1(x)", 0, 0.5),
]

# By expression and point: PyTorch's gradient, and why ours is another.
_NO_NAN = "a kink must not put NaN into a whole gradient"
_TIP = "every norm has the gradient 0 at zero, and the singular vectors there are arbitrary"
_EXACT = "ours is the true slope"
DIFFERENT = {
    "hypot(x[0], x[1]) at [0, 0]": ([nan, nan], _NO_NAN),
    "logaddexp(x[0], x[1]) at [-inf, -inf]": ([nan, nan], _NO_NAN),
    "logaddexp2(x[0], x[1]) at [-inf, -inf]": ([nan, nan], _NO_NAN),
    "logaddexp.reduce(x) at [-inf, -inf]": ([nan, nan], _NO_NAN),
    f"linalg.matrix_norm(x, ord='nuc') at {NO_MATRIX}": (EYE, _TIP),
    f"linalg.matrix_norm(x, ord=2) at {NO_MATRIX}": (np.eye(2) / 2, _TIP),
    f"linalg.matrix_norm(x, ord=-2) at {NO_MATRIX}": (np.eye(2) / 2, _TIP),
    "fmax(x[0], x[1]) at [1, 1]": ([1, 0], "a tie is shared, as in maximum"),
    "fmin(x[0], x[1]) at [1, 1]": ([1, 0], "a tie is shared, as in minimum"),
    "linalg.det(x) at [[1, 1], [1, 1]]": (NO_MATRIX, _EXACT),
    "special.xlogy(x[0], x[1]) at [0, 0]": ([0, nan], _EXACT),
    "special.xlog1py(x[0], x[1]) at [0, -1]": ([0, nan], _EXACT),
    "special.xlogy(0, x) at 0": (nan, _EXACT),
    "special.gammainc(1 + 0 * x.detach(), x) at 0": (nan, _EXACT),
}


def scattered(x):
    if isinstance(x, torch.Tensor):
        return x[:1].scatter_reduce(0, torch.zeros(3, dtype=int), x[1:], "amax")
    result = x[:1].copy()
    np.maximum.at(result, [0, 0, 0], x[1:])
    return result


def summed(text, module, functions):
    names = vars(module) | {"special": functions, "scattered": scattered, "inf": inf}
    return lambda x: eval(text, names | {"x": x}).sum()


def parametrized(cases):
    rows = [(text, point, want, (*spelling, text)[0]) for text, point, want, *spelling in cases]
    names = [f"{text} at {point}" for text, point, *_ in rows]
    return pytest.mark.parametrize(("text", "point", "want", "spelling"), rows, ids=names)


@parametrized(CASES)
def test_the_gradient_is_the_conventional_one(text, point, want, spelling):
    x, function = np.array(point, float), summed(text, np, special)
    # Only an infinite slope or an infinite value may come with a warning.
    with np.errstate(all="ignore"):
        value = function(ap.wrap(x))
    is_quiet = np.isfinite(want).all() and not text.endswith(("-1)", "-2)"))
    with np.errstate(all=None if is_quiet else "ignore"):
        got, gradient = ap.value_and_grad(function)(x)
        assert_allclose(got, value, 1e-15)
        assert_allclose(gradient, want, 1e-14, 1e-15)
        if np.isfinite(want).all():
            assert_allclose(ap.jacobian(function, mode="forward")(x), want, 1e-14, 1e-15)


@parametrized(CASES)
def test_pytorch_agrees(text, point, want, spelling):
    x = torch.tensor(point, dtype=torch.float64, requires_grad=True)
    (theirs,) = torch.autograd.grad(summed(spelling, torch, torch.special)(x), x)
    assert_allclose(theirs, DIFFERENT.get(f"{text} at {point}", [want])[0], 1e-14, 1e-15)


def test_each_elementwise_rule_is_smooth_or_has_a_case():
    smooth = """positive; negative; add; subtract; multiply; square; exp; exp2; exp10; expm1; sin
        cos; tan; arctan; sinh; cosh; tanh; arcsinh; deg2rad; radians; rad2deg; degrees; nextafter
        ldexp; erf; erfc; erfcx; dawsn; ndtr; log_ndtr; expit; log_expit; j0; j1"""
    checked = " ".join(case[0] for case in CASES)
    names = {*SPECIAL, *(ufunc.__name__ for ufunc in ufuncs._RULES)} - set(each(smooth, ""))
    assert [name for name in names if f"{name}(" not in checked] == []


@pytest.mark.parametrize("text", ["linalg.eigh(x)[1][0, 1]", "linalg.svd(x)[0][0, 1]"])
def test_the_vectors_of_a_repeated_value_have_no_finite_gradient_in_either(text):
    x = torch.eye(2, requires_grad=True)
    (theirs,) = torch.autograd.grad(summed(text, torch, None)(x), x)
    with np.errstate(all="ignore"):
        ours = ap.grad(summed(text, np, None))(np.eye(2))
    assert (np.isfinite(ours).all(), theirs.isfinite().all()) == (False, False)


def test_interpolation_takes_the_slope_to_the_right_of_a_knot_but_the_last():
    slopes = ap.grad(lambda x: np.interp(x, [0, 1, 2], [0, 1, 4]).sum())(np.arange(-1.0, 4))
    assert slopes.tolist() == [0, 1, 3, 3, 0]


@pytest.mark.parametrize(
    ("function", "point", "want"),
    [
        (np.sinc, 0.0, -(math.pi**2) / 3),
        (np.sinc, 1e-9, -(math.pi**2) / 3),
        (np.i0, 0.0, 0.5),
        (special.rgamma, 0.0, 2 * np.euler_gamma),
        (lambda x: np.logaddexp(0, x), 0.0, 0.25),
        (lambda x: np.hypot(x, 2 * x), 0.0, 0),
        (lambda x: np.arctan2(x, 2 * x), 0.0, 0),
        (lambda x: np.std(x * np.arange(3)), 0.0, 0),
        (lambda x: np.linalg.norm(x * np.ones(3)), 0.0, 0),
        (lambda x: np.linalg.norm(x * np.ones(3), 1.5), 0.0, 0),
    ],
)
def test_second_derivatives(function, point, want):
    assert_allclose(ap.hessian(function)(point), want, 1e-14)


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_in_fused_kernels(dtype, on_cpu):
    def loss(x):
        rows = x.reshape(-1, 4)
        normal = (rows - rows.mean(1, keepdims=True)) / (rows.std(1, keepdims=True) + 0.5)
        cones = np.hypot(x, x).sum() + np.arctan2(x, x).sum() + np.linalg.norm(rows, 3, 1).sum()
        return normal[:, 0].sum() + cones + np.linalg.norm(rows, "fro") + np.logaddexp(0, x).sum()

    got = np.asarray(ap.grad(loss)(on_cpu(np.zeros(N, dtype))))
    assert_allclose(got, np.tile(np.array([2, 0, 0, 0], dtype), N // 4), 0, 0, strict=True)
