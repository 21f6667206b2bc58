import numba
import numpy as np
import pytest
from support import N, assert_same, kernel_count

import arrayproto as ap

pytestmark = pytest.mark.usefixtures("hidden_gpu")


@numba.njit
def add_one(x):
    for i in range(len(x)):
        x[i] += 1
    return x.sum(), x[1:]


@pytest.mark.parametrize("size", [4, N])
def test_njit_takes_a_wrapped_array_without_a_copy(size):
    x = ap.wrap(np.zeros(size)) + 1
    before = x * 1
    total, view = add_one(x[::2])
    assert (total, x[0], x[1], before[0]) == (size, 2, 1, 1)
    assert np.shares_memory(view, np.asarray(x))


def test_njit_lets_go_of_the_array():
    x = ap.wrap(np.zeros(N))
    add_one(x)
    assert kernel_count(x * 2) == 1


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize("signatures", [[["f8(f8, f8)"]], []], ids=["typed", "lazily typed"])
def test_vectorize_fuses(signatures):
    larger = numba.vectorize(*signatures)(lambda a, b: a if a > b else b)
    data = np.linspace(-1, 1, N)
    x = ap.wrap(data)
    larger(x, x)
    result = larger(x * 2, -x) + 1
    assert kernel_count(result) == 1
    assert "multiply" in ap.explain(result)
    assert_same(result, np.maximum(data * 2, -data) + 1)


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize("position", [0, N // 2, -1])
def test_an_exception_inside_a_kernel_reaches_the_caller(position):
    @numba.vectorize(["f8(f8)"])
    def picky(a):
        if a < 0:
            raise ValueError("negative")
        return a

    x = ap.wrap(np.ones(N))
    x[position] = -1
    doomed = picky(x)
    for _ in range(2):
        with pytest.raises(ValueError, match="negative"):
            ap.evaluate(doomed)
        x[position] = 1
    assert (x * 2).max() == 2
    shared = np.exp(x - 1)
    innocent, doomed = shared + 1, picky(-shared)
    assert_same(innocent, np.full(N, 2.0))
    assert [y[0] for y in [x + k for k in range(300)]] == list(range(1, 301))  # too many to wait
    with pytest.raises(ValueError, match="negative"):
        ap.evaluate(doomed)


def test_a_wrapped_array_mixes_with_others_inside_njit():
    first = numba.njit("f8(f8[:])")(lambda x: x[0])

    @numba.njit
    def program(x, y):
        for _ in range(2):
            x, y = y + first(x), x
        return x

    assert_same(program(ap.wrap(np.ones(3)), np.ones(3)), np.full(3, 3.0))
