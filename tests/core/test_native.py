"""The compiled core beside NumPy, bit for bit, and beside the Python methods that it stands for."""

import itertools
import operator
import random
import warnings

import numpy as np
import pytest
from support import run_python

import arrayproto as ap
from arrayproto.backends.interface.indexing import Indexing
from arrayproto.backends.interface.operators import Operators
from arrayproto.common import compiled

pytestmark = pytest.mark.skipif(not compiled.IS_ON, reason="needs the compiled core")

DTYPES = [*"?bBhHiIlLqQefdFD", ">f8"]
NUMBERS = [
    *(True, 0, 1, 2, -1, 3, 200, -200, 2**31, 2**53 + 1, 2**63, 2**70),
    *(0.0, -0.0, 0.5, 2.0, -1.0, 0.1, 1e-42, 1e39, np.inf, np.nan, 1.5 - 2j),
    *(np.bool_(True), np.int8(-3), np.uint8(200), np.int64(2), np.uint64(2**63), np.float16(0.1)),
    *(np.float32(0.1), np.float64(0.1), np.float64(1e300), np.complex64(1j), np.complex128(2 + 1j)),
]
ARITHMETIC = "add sub mul truediv floordiv mod pow lshift rshift and or xor".split()
BINARY = [getattr(operator, f"__{name}__") for name in (*ARITHMETIC, *"lt le eq ne gt ge".split())]
IN_PLACE = [getattr(operator, f"__i{name}__") for name in ARITHMETIC]
UFUNCS = sorted(
    {f for f in vars(np).values() if isinstance(f, np.ufunc) and f.signature is None},
    key=lambda ufunc: ufunc.__name__,
)

# Each takes an array of the shape (6, 8, 10).
LAYOUTS = [
    *(lambda x: x[0, 0], lambda x: x[0, 1, ::-1], lambda x: x.reshape(-1)[3:23:2]),
    *(lambda x: x[0, 0, 1:], lambda x: x[0, 0, :-1], lambda x: x[0, :, 0], lambda x: x[0, 0, :1]),
    *(lambda x: x[0], lambda x: x[1], lambda x: x[:, 0], lambda x: x[0].T, lambda x: x[1].T),
    *(
        lambda x: x[0, 1:, 1:],
        lambda x: x[0, :-1, :-1],
        lambda x: x[0, ::-1],
        lambda x: x[0, :, :1],
    ),
    *(lambda x: x[0, :1], lambda x: x[0, :1, :1], lambda x: x[0, 0, 0, ...], lambda x: x[0, 0, :0]),
    *(lambda x: x, lambda x: x[:, :1], lambda x: x[::2, :, ::-1], lambda x: x.transpose(1, 0, 2)),
    *(lambda x: x[:, None, 0], lambda x: np.broadcast_to(x[0, 0], (8, 10))),
]


def sample(dtype, shape=(6, 8, 10), seed=0, is_wild=True):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    values = rng.normal(size=shape) * 5
    if dtype.kind in "fc" and is_wild:
        values.flat[1:10:2] = [0.0, -0.0, np.inf, np.nan, np.finfo(dtype).max][: values.size // 2]
    if dtype.kind == "c":
        return (values + 1j * rng.normal(size=shape)).astype(dtype)
    return (values if dtype.kind == "f" else values.astype(int)).astype(dtype)


def described(value):
    """Return all that a program can see of a result. NaNs count as one value."""
    if isinstance(value, tuple | list):
        return type(value), [described(part) for part in value]
    if not isinstance(value, np.ndarray | np.generic | ap.Array):
        return repr(value)
    plain = np.array(value)
    if plain.dtype.kind in "fc":
        parts = plain.astype(complex).reshape(-1).view(float)
        plain = np.where(np.isnan(parts), np.nan, parts)
    flags = value.flags.c_contiguous, value.flags.f_contiguous, value.flags.num & 0x500
    layout = value.shape, value.strides, flags
    return isinstance(value, np.generic), value.dtype.char, value.dtype, layout, plain.tobytes()


def outcome(program, *operands):
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="warn"):
        warnings.simplefilter("always")
        try:
            result = program(*operands)
        except Exception as error:
            result = type(error), str(error)
    parts = result if isinstance(result, tuple | list) else [result]
    are_arrays = [isinstance(part, np.ndarray) for part in parts]
    said = [(warning.category, str(warning.message)) for warning in caught]
    return (described(result), said, described(operands)), any(are_arrays)


def check(program, *arrays, note=None):
    """Run a program on ndarrays and on ours. Results, errors, warnings and writes must agree."""
    expected, _ = outcome(program, *(array.copy() for array in arrays))
    actual, has_ndarrays = outcome(program, *map(ap.wrap, arrays))
    assert actual == expected, note
    assert not has_ndarrays, note


@pytest.mark.parametrize("dtype", DTYPES)
def test_operators_with_numbers(dtype):
    data = sample(dtype, (11,))
    for op, number in itertools.product([*BINARY, divmod], NUMBERS):
        check(lambda x, op=op, n=number: op(x, n), data, note=(op, number))
        if not isinstance(number, np.generic) or op is not operator.pow:
            check(lambda x, op=op, n=number: op(n, x), data, note=(number, op))
    for op, number in itertools.product(IN_PLACE, NUMBERS):
        check(lambda x, op=op, n=number: op(x, n), data, note=(op, number))


@pytest.mark.parametrize("dtype", DTYPES)
def test_operators_on_pairs_of_dtypes(dtype):
    left = sample(dtype, (11,))
    for other in DTYPES:
        right = sample(other, (11,), seed=1)
        for op in (*BINARY, *IN_PLACE, divmod, operator.matmul, np.dot):
            # After a negative power of integers has failed, NumPy writes back a stale buffer.
            operand = right & 3 if op is operator.ipow and right.dtype.kind == "i" else right
            check(op, left, operand, note=(op, other))
    for op in (operator.neg, operator.pos, operator.abs, operator.invert):
        check(op, left)
        check(lambda x, op=op: op(x[3, ...]), left)


@pytest.mark.parametrize("dtype", "fdDl")
@pytest.mark.parametrize(
    "op",
    [
        *(operator.add, operator.mul, operator.lt, operator.isub, operator.imul, operator.matmul),
        *(np.maximum, np.arctan2, np.dot, lambda a, b: np.multiply(a, 3, out=b)),
        *(lambda a, b: np.exp(a, out=b), lambda a, b: operator.setitem(a, ..., b)),
    ],
)
def test_pairs_of_layouts_that_may_overlap(op, dtype):
    data = sample(dtype, is_wild=False)
    for (i, first), (j, second) in itertools.product(enumerate(LAYOUTS), repeat=2):
        check(lambda x, f=first, g=second: op(f(x), g(x)), data, note=(i, j))


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_every_ufunc(ufunc):
    for dtype in "?bIlefdD":
        data = sample(dtype)
        for number, view in enumerate(LAYOUTS[:3] + LAYOUTS[6:19:4]):
            check(lambda x, v=view: ufunc(*[v(x), v(x[::-1])][: ufunc.nin]), data, note=number)
        for value in (2, 0.3, np.float32(2)) if ufunc.nin == 2 else ():
            check(lambda x, n=value: (ufunc(x, n), ufunc(n, x)), data[0, 0], note=(dtype, value))


CALLS = """
    x.sum(); x.mean(); x.max(); x.min(); np.sum(x); np.mean(x); np.amax(x); np.min(x, 0); x.copy()
    np.sum(x, axis=-1, keepdims=True); np.prod(x, dtype=float); x.std(); x.any(); x.argmax(); x.T
    x.reshape(-1); x.reshape(2, -1); x.reshape((1, -1, 1)); x.reshape(x.shape); x.reshape(7, 3)
    x.reshape(-1, -1); x.reshape(()); x.ravel(); x.astype("f"); x.tolist(); x.item(); np.flip(x)
    np.concatenate([x, x[::-1]]); np.concatenate((x,)); np.concatenate([x, [1]]); np.split(x, 2)
    np.where(x > 0, x, 0); np.where(x > 0, 0.1, x); np.where(x > 0, x, x[::-1]); np.where(x)
    np.where(x > 0, x, 2**40); np.where(x, x, x); np.outer(x[..., :2], x); np.cumsum(x); x.sort()
    np.add.reduce(x); np.add.accumulate(x); np.add.at(x, [0, 0], 1); np.add.outer(x[..., :1], x)
    np.add(x, 1, out=x, where=x > 0); np.add(x, x, dtype="D"); np.copyto(x, 1); x.fill(3)
    x[x > 0]; x[[0, 0]]; x[..., np.array([0])]; x.__setitem__(x > 0, 1); x.__setitem__([0], x[-1])
    x[np.array([-1, 0, 9])]; x[np.array([0, 10])]; x[np.array([-11])]; x.base is None
    bool(x); int(x); float(x); complex(x); [0][x]; len(x); list(x); (x.size, x.ndim, x.nbytes)
"""


@pytest.mark.parametrize("call", [c.strip() for c in CALLS.strip().replace("\n", ";").split(";")])
def test_functions_and_methods(call):
    function = eval(f"lambda x: {call}")
    for dtype, is_wild in [
        *itertools.product("fd", (True, False)),
        *((code, False) for code in "?ilD"),
    ]:
        data = sample(dtype, is_wild=is_wild)
        for number, view in enumerate(LAYOUTS):
            check(lambda x, v=view: function(v(x)), data, note=(dtype, number))


@pytest.mark.parametrize("dtype", "fd")
def test_sums_and_products_round_as_numpys_do_at_every_length(dtype):
    data = sample(dtype, (40_000,), is_wild=False)
    for length, step in itertools.product((2, 7, 8, 9, 127, 129, 1000, 8192, 8193), (1, 3, -1)):

        def program(x, length=length, step=step):
            a, b = x[::step][:length], x[-length:]
            return a.sum(), a.mean(), a.max(), a @ b, np.dot(a, b), b.dot(a), np.exp(a), a * b

        check(program, data)
    for zeros in ([-0.0] * 9, [-0.0, 0.0] * 9, [0.0, -0.0] * 9, [1e-45, 0, 0]):
        check(lambda x: (x.sum(), x.mean(), x.max(), x.min(), x @ x), np.array(zeros, dtype))


def random_key(dice):
    def bound():
        return dice.choice(
            [None, None, dice.randint(-12, 12), np.int16(dice.randint(-9, 9)), 2**70]
        )

    def item():
        step = dice.choice([None, None, 1, 2, -1, -3, 50, 0, -(2**63)])
        common = [dice.randint(-7, 7), slice(bound(), bound(), step)] * 6
        return dice.choice([*common, np.uint8(2), None, None, ..., ..., True, 1.0, 2**64])

    return item() if dice.random() < 0.2 else tuple(item() for _ in range(dice.randint(0, 4)))


@pytest.mark.parametrize("dtype", ["d", "b", ">f8", "U3", "M8[s]"])
def test_random_keys(dtype):
    dice, data = random.Random(0), sample("l").astype(dtype)
    for _ in range(1500):
        view, key = dice.choice(LAYOUTS), random_key(dice)
        check(lambda x, v=view, k=key: v(x)[k], data, note=key)
        value = dice.choice([3, 2.5, [1], data[0, 0], data[0, 0, 0, ...]])
        check(lambda x, v=view, k=key, n=value: v(x).__setitem__(k, n), data, note=(key, value))


@pytest.mark.parametrize("dtype", DTYPES)
def test_numbers_are_stored_as_numpy_converts_them(dtype):
    for number, key in itertools.product([*NUMBERS, "1", None], (1, slice(2), ...)):
        check(lambda x, n=number, k=key: x.__setitem__(k, n), sample(dtype, (4,)), note=number)


def test_views_of_a_large_array_match_those_that_python_makes():
    dice, large = random.Random(1), ap.wrap(sample("d", (50, 40, 50)))
    for array in (large, large[1:], large + 1):
        for key in (random_key(dice) for _ in range(60)):
            assert outcome(lambda: array[key]) == outcome(lambda: Indexing.__getitem__(array, key))  # noqa: B023
        assert array[1][2:].base is Indexing.__getitem__(array[1], slice(2, None)).base


@pytest.mark.parametrize("name", ARITHMETIC)
def test_operators_match_the_python_methods(name):
    for dtype, form, other in itertools.product("lf", ("", "r", "i"), (2, 0.5, np.arange(11))):
        method, data = f"__{form}{name}__", sample(dtype, (11,))
        ours, general = getattr(ap.Array, method), getattr(Operators, method)
        assert outcome(ours, ap.wrap(data), other) == outcome(general, ap.wrap(data), other)


def test_errstate_is_obeyed_and_warnings_point_at_the_users_line():
    x, calls = ap.wrap([1.0, 0.0]), []
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError, match="in divide"):
        1 / x
    with np.errstate(all="call", call=lambda kind, flag: calls.append(kind)):
        x / x
    with np.errstate(all="ignore"):
        np.log(x)
    x + x  # the flag that was ignored is not reported here
    with pytest.warns(RuntimeWarning, match="divide by zero") as caught:
        x /= 0.0 * x + [0, 1]
    assert (calls, caught[0].filename) == (["invalid value"], __file__)


def test_a_mask_that_another_thread_keeps_changing_overruns_no_result():
    # Only the core promises this. NumPy itself can crash in such a race.
    source = """
        import threading, numpy as np, arrayproto as ap
        flags = np.zeros(2**21, bool)
        mask, x, done = ap.wrap(flags, "cpu", copy=False), ap.wrap(np.ones(2**21), "cpu"), []

        def flip():
            while not done:
                flags[:] = True
                flags[:] = False

        # NumPy gets the masks with no true element, and early versions' `nonzero` would crash.
        has_safe_nonzero = np.lib.NumpyVersion(np.__version__) >= "2.3.0"
        threading.Thread(target=flip).start()
        for _ in range(60):
            for select in [np.flatnonzero] * has_safe_nonzero + [x.__getitem__]:
                try:
                    assert len(select(mask)) <= len(flags)
                except RuntimeError:  # NumPy has noticed that the count has changed.
                    pass
        done.append(print("survived"))
    """
    assert run_python(source) == "survived\n"
