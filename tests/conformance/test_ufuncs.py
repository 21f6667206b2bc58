"""Every ufunc and cast, on the values where implementations tend to differ."""

import operator
import warnings

import numpy as np
import pytest
from scipy import special
from support import N, assert_same, check, own_math_ulps

pytestmark = pytest.mark.usefixtures("_quiet")

UFUNCS = {f.__name__: f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature}
CODES = "?bBhHiIqQefdFD"
SIZE = 66_001
TRANSCENDENTAL = """exp exp2 expm1 log log2 log10 log1p logaddexp logaddexp2 power float_power cbrt
    hypot sin cos tan sinh cosh tanh arcsin arccos arctan arctan2 arcsinh arccosh arctanh""".split()
USE_HYPOT_IF_COMPLEX = "absolute", "sign", "sqrt"
AMPLIFIED = 8  # by the formulas, NumPy's too, for logaddexp and complex powers


@pytest.fixture
def _quiet():
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
        yield


def edge_values(code):
    dtype = np.dtype(code)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        usual = [0, 1, 2, 3, 7, 8, 31, 63, 64, 100, -1, -2, -7, -100]
        return np.array([info.min, info.max, *(v for v in usual if v >= info.min)], dtype)
    info = np.finfo(dtype)
    usual = [0.0, 0.3, 0.5, 1, 1.5, 2.5, 3, 100, np.inf, info.max, info.smallest_subnormal]
    values = np.array([np.nan, *usual, *(-v for v in usual)], info.dtype)
    if dtype.kind == "c":
        values = np.stack([values, np.roll(values, 3)], axis=-1).view(dtype).ravel()
    return values


def all_pairs(*codes):
    grids = np.meshgrid(*map(edge_values, codes))
    return [np.tile(grid.ravel(), SIZE // grid.size + 1)[:SIZE].copy() for grid in grids]


def without_extremes(values):
    """Drop the finite values at which a last bit of a logarithm decides the whole phase."""
    parts = values.view(values.real.dtype) if values.dtype.kind == "c" else np.empty(0)
    parts[np.isfinite(parts) & (parts != 0) & ((abs(parts) > 3) | (abs(parts) < 0.1))] = 2
    return values


@pytest.mark.parametrize("name", UFUNCS)
def test_ufunc(name, wrap):
    ufunc = UFUNCS[name]
    for code in "?bHqQefdD":
        is_rounded = name in TRANSCENDENTAL or (code == "D" and name in USE_HYPOT_IF_COMPLEX)
        ulps = max(2 * (name in ("sin", "cos")), own_math_ulps(wrap) * is_rounded)
        operands = all_pairs(*code * ufunc.nin)
        if ulps and (name.startswith("logaddexp") or (code == "D" and "power" in name)):
            ulps, operands = AMPLIFIED * ulps, map(without_extremes, operands)
        check(ufunc, wrap, *operands, ulps=ulps)


@pytest.mark.parametrize("codes", ["qQ", "bB", "if", "he", "?d", "fD", "Qd", "eF"])
def test_mixed_dtypes(codes, wrap):
    check(lambda a, b: (a + b, a < b, b == a, np.where(a, a, b)), wrap, *all_pairs(*codes))


@pytest.mark.parametrize("before", CODES)
def test_casts(before, wrap):
    values = edge_values(before)
    for after in CODES:
        defined = values
        if values.dtype.kind in "fc" and np.dtype(after).kind in "iu":
            info = np.iinfo(after)
            defined = values[(values.real > info.min - 1) & (values.real.astype("d") < info.max)]
        check(operator.methodcaller("astype", after), wrap, np.resize(defined, SIZE))


def test_casts_that_round_twice_if_done_carelessly(wrap, rng):
    halfway = 1 + 2.0**-11 + np.resize([0, 2.0**-40, -(2.0**-40)], SIZE)
    check(lambda x: x.astype("e"), wrap, halfway * rng.choice([1, -1, 2.0**-14, 2.0**15], SIZE))
    check(lambda x: x.astype("Q"), wrap, rng.uniform(0, 2.0**64, SIZE))
    check(lambda x: (x.astype("f"), x.astype("d")), wrap, rng.integers(0, 2**64, SIZE, "Q"))


def test_signs_of_zeros(wrap):
    def program(x, y):
        results = (
            -x,
            x * y,
            x + y,
            np.sqrt(x),
            np.sin(x),
            np.ceil(x - 0.5),
            np.clip(x, 0, 1),
            abs(x),
        )
        return [np.signbit(result) for result in results]

    check(program, wrap, np.resize([0.0, -0.0], SIZE), np.resize([0.0, 0.0, -0.0, -0.0], SIZE))


@pytest.mark.parametrize("scale", [1e-300, 1e-8, 1, 30, 1e5, 2.0**26, 1e9, 1e22])
def test_sine_and_cosine_are_accurate_at_every_scale(scale, wrap, rng):
    near_zeros = np.rint(rng.uniform(-scale, scale, SIZE)) * (np.pi / 2)
    angles = np.concatenate([rng.uniform(-scale, scale, SIZE), near_zeros])
    check(lambda x: (np.sin(x), np.cos(x)), wrap, angles, ulps=2)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, 5, -1, 0.5, 2.0, 2.5, np.float64(2), True])
@pytest.mark.parametrize("code", "?bqefdD")
def test_powers(code, exponent, wrap):
    def program(x):
        in_place = x.astype(np.result_type(x.dtype, exponent))
        in_place **= exponent
        return x**exponent, np.power(x, exponent), in_place

    check(
        program,
        wrap,
        *all_pairs(code),
        ulps=max(2 * (exponent in (3, 4)), own_math_ulps(wrap) * (AMPLIFIED if code == "D" else 1)),
    )


@pytest.mark.parametrize("scalar", [300, -1, 2**63, 2**70, 0.1, 1e300, 1j, True, np.int64(300)])
@pytest.mark.parametrize("code", "?BqQef")
def test_python_scalars(code, scalar, wrap):
    def assign(x):
        x[1:] = scalar
        return x

    programs = (
        *(lambda x: x + scalar, lambda x: scalar - x, lambda x: x < scalar, lambda x: x == scalar),
        *(lambda x: np.where(x > 1, x, scalar), lambda x: np.clip(x, 0, scalar), assign),
    )
    for program in programs:
        check(program, wrap, np.resize(edge_values(code), N))


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "f"},
        {"dtype": float},
        {"dtype": "b"},
        {"dtype": "b", "casting": "unsafe"},
        {"casting": "no"},
        {"casting": "safe"},
        {"casting": "sometimes"},
        {"order": "F"},
        {"signature": "dd->d"},
        {"subok": False},
    ],
    ids=str,
)
def test_ufunc_options(options, wrap):
    left, right = np.arange(N, dtype="i").reshape(500, -1) % 50, np.ones(N // 500, "f")
    check(lambda a, b: np.add(a, b, **options), wrap, left, right)
    check(lambda a, b: np.add(a, b, out=a, **options), wrap, left, right)


def test_out_and_where(wrap, rng):
    def program(x, out, mask):
        plain = np.zeros(x.shape, "f")
        assert np.multiply(x * 2, x, out=plain, where=mask) is plain
        assert np.add(x[0], 1, out=out) is out
        np.subtract(out, x, out=out, where=mask[0])
        whole, part = np.empty_like(x), np.empty_like(x)
        np.modf(x, out=(part, whole))
        return plain, out, whole, part

    shape = 600, 500
    check(program, wrap, rng.normal(size=shape), np.zeros(shape), rng.random(shape) < 0.5)


def test_ufunc_methods(wrap, rng):
    def program(x):
        np.maximum.at(x, ([0, 0, 5], [1, 1, 2]), 70)
        return (
            np.add.reduce(x + 1),
            np.add.reduce(x, axis=1, initial=5, where=x > 3),
            np.multiply.accumulate(x % 3, axis=1),
            np.add.reduceat(x, [0, 10, 5]),
            np.subtract.outer(x[0], x[:, :2]),
            np.outer(x[0], [[1, 2], [3, 4]] * 50),
        )

    check(program, wrap, rng.integers(0, 50, (300, 400)))


def test_scipy_ufuncs(wrap, rng):
    def program(x):
        return special.erf(x * 2) + special.gammaln(x + 1), special.jv(2, x), *special.sici(x + 1)

    check(program, wrap, rng.random(SIZE), ulps=own_math_ulps(wrap))


def test_a_value_is_the_same_each_time_it_is_computed(wrap, rng):
    x = wrap(rng.normal(size=(200, 300)))
    for value in (np.sin(x) * 3, np.exp(x[::-1, ::2]), x - x.mean(axis=1, keepdims=True)):
        assert_same((value == value.max()).sum(), np.int64(1))


@pytest.mark.parametrize("size", [200, 5000, 300_000])
@pytest.mark.parametrize("dtype", "fdl")
@pytest.mark.parametrize("period", [7, 0.1, -3, 0, 2**62, 1e38, np.inf])
def test_remainders_near_their_range_have_numpys_bits(period, dtype, size, on_cpu, rng):
    def program(x):
        results = x % period, x[::-3] % period, np.remainder(x, period, out=x * 1.0)
        return *results, np.signbit(results[0]) & (results[0] == 0), np.remainder.reduce(x[-3:])

    with np.errstate(all="ignore"):
        edges = np.array([-1, -1e-20, -0.0, 0, 1 - 1e-16, 1, 1.999]) * period
        data = np.resize(np.r_[edges, rng.uniform(-1, 2, 50) * period], size)
        data[[size // 2, size - 9]] = np.nan, 2.0 * period
        check(program, on_cpu, data.astype(dtype))
