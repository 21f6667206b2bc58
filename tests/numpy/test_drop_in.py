"""`arrayproto.numpy`: NumPy's namespace, whose new arrays are wrapped."""

import copy
import functools
import io
import pickle

import numba
import numpy
import pandas
import pytest
import scipy.optimize
import scipy.sparse
import scipy.stats
from PIL import Image
from support import N, assert_same, elsewhere, kernel_count, run_python

import arrayproto as ap
import arrayproto.numpy as np

TYPES = {"auto": ap.AutoDevice, "cpu": ap.JITEnabledArray, "distributed": ap.DistributedNdarray}

MADE = """
np.zeros(3); np.ones((700, 500), "f", "F"); np.full((2, 3), 7); np.empty(4, int) * 0
np.eye(400, k=1); np.frombuffer(b"ab", "B")
np.identity(3); np.tri(300, 400); np.arange(5); np.arange(0.1, 9e4, 0.3); np.arange(9**6, 0, -2)
np.array([[1, 2], [3, 4]]); np.array(2.5); np.asarray(range(9), "f"); np.array(object=[1], ndmin=2)
np.linspace(0, 1, 7); np.logspace(0, 2, 4); np.meshgrid([1, 2], [3, 4, 5]); np.indices((2, 3))
np.zeros_like([1, 2]); np.diag([1, 2]); np.hanning(9); np.triu_indices(3); np.zeros(shape=(9, 9))
np.mgrid[:3, 0:1:4j]; np.ogrid[:2, :3]; np.r_[1, np.ones(2), 4:6]; np.c_[np.arange(3), [4, 5, 6]]
np.array([np.arange(3), [4, 5, 6]]); np.array([np.ones(N), np.arange(N)]); np.full(3, np.ones(3))
np.fft.fftfreq(8); np.fromiter(range(4), float); np.loadtxt(["1 2", "3 4"])
np.fromfunction(lambda i, j: i * j, (3, 4)); np.ascontiguousarray(np.ones((3, 4)).T); np.ndarray(0)
"""
DRAWN = """
g.random((3, 4)); g.standard_normal(5); g.normal(np.arange(3), 2); g.choice(np.arange(9), 4, False)
g.permutation(np.arange(12).reshape(6, 2)); g.multivariate_normal([0, 1], np.eye(2), 3)
g.poisson(3, N); g.standard_normal((2, N)); g.normal(1, 2.5, N); g.uniform(high=3, size=(N, 2))
g.random(N + 1); g.exponential(2, N); g.standard_exponential(size=[N]); g.normal(3, 0, N)
"""


def each(lines):
    return [text.strip() for text in lines.strip().replace("\n", ";").split(";")]


@pytest.fixture(params=[*TYPES, "cuda"])
def kind(request):
    """Configure each device in turn, and give the type of its arrays."""
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    with ap.config(device=request.param, fallback="allow", threads=3):
        yield TYPES.get(request.param, ap.GPUNdarray)


def test_every_name_is_there_and_most_are_numpys_own():
    for ours, theirs in ((np, numpy), (np.random, numpy.random), (np.fft, numpy.fft)):
        assert ours.__all__ == theirs.__all__
        assert all(hasattr(ours, name) for name in theirs.__all__)
    assert (np.sum, np.add, np.float32, np.linalg) == (
        numpy.sum,
        numpy.add,
        numpy.float32,
        numpy.linalg,
    )
    assert np.__version__ == numpy.__version__
    with pytest.raises(AttributeError, match="float64"):
        _ = np.float_


def test_submodules_can_be_imported():
    run_python("""
        from arrayproto.numpy import *
        from arrayproto.numpy.lib.stride_tricks import sliding_window_view
        from arrayproto.numpy.random import default_rng
        from arrayproto.numpy.typing import NDArray
        import arrayproto.numpy.linalg as la, arrayproto as ap, numpy
        assert la is numpy.linalg and la.__name__ == la.__spec__.name == "numpy.linalg"
        assert isinstance(sliding_window_view(zeros(9), 2) + random.rand(2), ap.Array)
    """)


@pytest.mark.parametrize("text", each(MADE))
def test_new_arrays(text, kind):
    got, want = (eval(text, {"np": module, "N": N}) for module in (np, numpy))
    assert_same(got, want)
    for ours, theirs in zip(got, want, strict=True) if type(want) is tuple else [(got, want)]:
        assert type(ours) is kind
        assert ours.flags.f_contiguous == theirs.flags.f_contiguous


@pytest.mark.parametrize("text", each(DRAWN))
@pytest.mark.parametrize("source", ["default_rng(5)", "RandomState(5)", "seed(5) or np.random"])
def test_the_same_random_numbers(text, source, kind):
    ours, theirs = ({"np": module, "N": N} for module in (np, numpy))
    results = []
    for names in (ours, theirs):
        names["g"] = eval(f"np.random.{source}", names)
        results.append(eval(f"g.bytes(3), {text}, g.bytes(3), g.random()", names)[1:])
    assert type(results[0][0]) is kind
    assert_same(*results)


def test_a_large_draw_runs_on_threads_and_its_formula_fuses():
    with ap.config(threads=2, device="cpu"):
        assert kernel_count(np.random.default_rng(0).normal(1, 2, N)) == 1
        with pytest.raises(ValueError, match="scale"):
            np.random.default_rng(0).normal(1, -2, N)


def test_shuffling_and_drawing_in_place(kind):
    results = []
    for module in (np, numpy):
        module.random.seed(1)
        rng, x, y = module.random.default_rng(2), module.arange(40).reshape(10, 4), module.ones(9)
        module.random.shuffle(x)
        rng.shuffle(x, axis=1)
        rng.shuffle(x=x[0])
        assert rng.random(out=y) is y
        results.append((x, y, rng.permuted(x, axis=0), rng.spawn(1)[0].random(2)))
    assert_same(*results)


def test_another_library_gets_ndarrays_from_our_generator():
    rng = np.random.default_rng(0)
    assert isinstance(rng, numpy.random.Generator)
    assert isinstance(numpy.random.default_rng(), np.random.Generator)
    drawn = scipy.stats.norm.rvs(size=5, random_state=rng)
    assert type(drawn) is numpy.ndarray
    assert_same(drawn, numpy.random.default_rng(0).standard_normal(5))
    assert_same(copy.deepcopy(rng).random(3), rng.random(3))


def test_loading(kind, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(5.0))
    np.savez(tmp_path / "x.npz", a=np.ones(2), names=["p", "q"])
    with np.load(tmp_path / "x.npz") as archive:
        loaded = np.load(tmp_path / "x.npy"), archive["a"], archive["names"]
    assert list(map(type, loaded)) == [kind, kind, numpy.ndarray]
    assert_same(loaded[0], numpy.arange(5.0))
    assert type(np.load(tmp_path / "x.npy", mmap_mode="r")) is numpy.memmap


def test_asarray_copies_nothing(kind):
    x, plain = np.ones(N), numpy.ones(N)
    assert np.asarray(x) is x
    np.asarray(plain)[:2] = 5
    np.array(x)[:2] = np.array(plain)[2] = 7
    assert (plain[:3].tolist(), x[0]) == ([5, 5, 1], 1)


def test_new_arrays_fuse_and_take_a_device():
    with ap.config(device="cpu"):
        assert kernel_count(np.asarray(np.zeros(N) + np.arange(N)) * np.ones(N)) == 1
    assert np.zeros(3, device=elsewhere()).device.startswith(elsewhere())
    assert type(np.asarray(np.ones(3), device="cpu")) is ap.JITEnabledArray
    assert type(np.ones(3, like=ap.wrap([1], "cpu"))) is ap.JITEnabledArray
    with pytest.raises(ValueError, match="unknown device 'gpu'"):
        ap.config(device="gpu")


def test_ndarray_as_a_type():
    class Tagged(np.ndarray):
        def __new__(cls, length):
            return np.ndarray.__new__(cls, length)

    @functools.singledispatch
    def is_array(value):
        return False

    is_array.register(np.ndarray, lambda value: True)
    assert [is_array(x) for x in (np.ones(2), numpy.ones(2), [1])] == [True, True, False]
    assert isinstance(np.ones(2), np.ndarray | None)
    assert Tagged.__mro__[1] is numpy.ndarray
    assert isinstance(Tagged(3), np.ndarray)
    assert not isinstance(numpy.ones(2), Tagged)
    assert type(np.ones(2).view(Tagged)) is Tagged


def test_nditer_writes_into_a_wrapped_array():
    x = np.arange(4)
    for cell in np.nditer(x, op_flags=["readwrite"]):
        cell[...] *= 2
    assert x.tolist() == [0, 2, 4, 6]


def test_numba_compiles_functions_that_use_it():
    @numba.njit
    def noisy_double(x):
        result = np.zeros(len(x))
        result += 2 * x + 0 * np.random.rand()
        return result

    assert noisy_double(np.arange(3.0)).tolist() == [0, 2, 4]
    assert pickle.loads(pickle.dumps(np.zeros))(2).tolist() == [0, 0]


def test_pandas_and_pillow_take_what_it_makes(kind):
    frame = pandas.DataFrame({"a": np.arange(4.0), "b": np.ones(4)}, index=[3, 1, 0, 2])
    mask = np.arange(4) % 2 == 1
    assert frame[mask].index.tolist() == frame.a[mask].index.tolist() == [1, 2]
    frame.loc[mask, "b"] = 5
    assert frame.b.tolist() == [1, 5, 1, 5]
    pixels, stream = np.arange(24, dtype="B").reshape(2, 4, 3)[::-1], io.BytesIO()
    Image.fromarray(pixels).save(stream, "png")
    assert_same(np.asarray(Image.open(stream)), pixels)


def test_assertions_unbound_methods_and_sparse_matrices(kind):
    np.testing.assert_equal({"a": np.arange(3)}, {"a": numpy.arange(3)})
    with pytest.raises(AssertionError):
        np.testing.assert_almost_equal(np.arange(3), np.ones(3))
    assert list(map(np.ndarray.tolist, [np.ones(1), numpy.ones(1)])) == [[1], [1]]
    assert_same(np.eye(3) - scipy.sparse.csr_array(numpy.eye(3)), numpy.zeros((3, 3)))


def test_scipy_takes_wrapped_results_from_a_callback(kind):
    def slope(x):
        return 2 * (x - np.ones(2))

    found = scipy.optimize.minimize(
        lambda x: ((x - 1) ** 2).sum(), np.zeros(2), jac=slope, method="L-BFGS-B"
    )
    assert found.x == pytest.approx([1, 1])


def test_as_strided_sees_the_strides_that_the_array_reports(kind):
    x = np.arange(100.0)[::2]
    assert np.lib.stride_tricks.as_strided(x, (2, 2), x.strides * 2).tolist() == [[0, 2], [2, 4]]


def test_a_small_table_with_many_positions(kind):
    assert np.array([1.0, 2, 3])[np.arange(N) % 3].sum() == 2 * N


def test_drawing_while_python_shuts_down():
    assert (
        run_python("""
        import atexit, arrayproto.numpy as np
        atexit.register(lambda: print(np.random.default_rng(0).normal(size=2**21).size))
    """)
        == "2097152\n"
    )
