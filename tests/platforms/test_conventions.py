"""Results that differ between platforms must be those of the NumPy that is installed."""

import ctypes
import sys

import numpy as np
import pytest
from support import N, assert_same, check

import arrayproto as ap
from arrayproto.runtime import views

SIZE = 1024  # NumPy's vector loops leave none of these to its loops over single elements.


@pytest.mark.parametrize("before", "efd")
def test_floats_that_do_not_fit_an_integer(before, on_cpu):
    # Beyond these, NumPy warns on some platform that the result is invalid.
    values = np.resize(np.array([-1, -3.5, -300, 300, -0.5, 60_000, -60_000, 7], before), SIZE)
    with np.errstate(invalid="ignore"):
        check(lambda x: [(x * 1).astype(after) for after in "bBhHIQ"], on_cpu, values)


@pytest.mark.parametrize("dtype", "efd")
def test_which_zero_an_extremum_gives(dtype, on_cpu):
    def program(x, y):
        results = np.maximum(x, y), np.minimum(x, y), np.clip(x, 0, 1), np.clip(x, -1, -0.0)
        return [np.signbit(result) for result in results]

    x, y = np.resize([0.0, -0.0], SIZE), np.resize([0.0, 0.0, -0.0, -0.0], SIZE)
    check(program, on_cpu, x.astype(dtype), y.astype(dtype))


def test_an_fft_has_numpys_bits_wherever_its_lines_are_cut(rng):
    with ap.config(threads=2):
        check(np.fft.rfft, ap.JITEnabledArray, rng.normal(size=(130, 97)))


def test_the_parts_of_a_sum_are_added_with_more_than_double_precision(on_cpu):
    assert abs(on_cpu(np.full(2_000_000, 0.1)).sum() - 2e5) <= 2 * np.spacing(2e5)


def _updated(x):
    x[1:] += x[:-1]
    x[::2] = 3
    return x


PROGRAMS = [
    lambda x: x * x + 1,
    lambda x: -x,
    lambda x: (x * 2).sum(),
    lambda x: x.cumsum(),
    lambda x: np.where(x == 2, x, 0),
    lambda x: x[x != 2],
    lambda x: x[np.arange(x.size)[::-1]] + x.dtype.type(2),
    lambda x: (x != 2).astype(x.dtype) + 1,
    lambda x: np.add(x != 2, 1, dtype=x.dtype),
    lambda x: np.zeros_like(x) + x,
    lambda x: x @ x,
    _updated,
]


# Each pair is equal on some platform, although its two scalar types are not.
@pytest.mark.parametrize("pair", ["dg", "DG", "il", "lq"])
@pytest.mark.parametrize(
    ("name", "size"), [("cpu", 10), ("cpu", 20_000), ("cpu", N), ("cpu-compiled", 100)]
)
def test_dtypes_that_are_equal_do_not_upset_each_other(pair, name, size, target):
    wrap = target(name)
    for code in pair + pair[0]:
        data = (np.arange(size) % 5).astype(code)
        for program in PROGRAMS:
            got, want = program(wrap(data)), program(data.copy())
            assert_same(got, want)
            assert got.dtype.type is want.dtype.type or code not in "dgDG"


def test_a_phantom_may_be_far_larger_than_memory():
    phantom = views.phantom((2**36,), (1,), np.dtype("B"))
    assert not phantom[:: 2**30 - 1].any()


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows commits memory that is read-only")
def test_a_phantom_commits_only_one_small_section():
    start = views.address(views.phantom((2**36,), (1,), np.dtype("B")))
    region = (ctypes.c_size_t * 6)()  # The fourth word of a MEMORY_BASIC_INFORMATION is its size.
    assert ctypes.windll.kernel32.VirtualQuery(ctypes.c_void_p(start), region, 48)
    assert region[3] <= 2**36 // 1024
