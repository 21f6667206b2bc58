"""Calls from the user's code into an installed library, here one that the tests install."""

import ctypes
import hashlib
import importlib
import io
import pickle
import sys
import textwrap
import threading
import traceback
import warnings
from collections import namedtuple
from functools import partial

import cloudpickle
import numba
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import integrate, ndimage, sparse
from support import HAS_BUFFERS, N, assert_same, elsewhere, kernel_count, require_gpu

import arrayproto as ap
from arrayproto.common import compiled

pytestmark = pytest.mark.filterwarnings("ignore:.*accelerated nothing")

Pair = namedtuple("Pair", "low high")

LIBRARY = """
import sys, warnings
import numpy as np

kept = []

def types_in(*args, **options):
    def walk(x):
        if isinstance(x, list | tuple | dict):
            return [kind for item in (x.values() if type(x) is dict else x) for kind in walk(item)]
        return [type(x)]
    return set(walk([args, options]))

def add_into(targets, value, fail=False):
    for target in targets:
        target += value
    targets.reverse()
    if fail:
        raise KeyError("failed")

def same(*args):
    return args if args[1:] else args[0]

def are_one(a, b):
    return a is b, np.shares_memory(a, b)

def tail(x):
    return x[1:]

def make(size, keep=False):
    made = np.ones(size)
    kept[:] = [made] * keep
    return made, made.size

def view_of_kept(size):
    kept[:] = [np.ones(size)]
    return kept[0][::-1]

def call(function, x):
    return type(function(x))

def warn(x):
    warnings.warn("from here", stacklevel=2)
    return sys._getframe(1).f_code.co_name

def is_ndarray(x):
    return isinstance(x, np.ndarray), x.__class__ is np.ndarray

def double_in_place(x):
    np.asarray_chkfinite(x)[...] *= 2

class Store:
    def __init__(self, x=None):
        self.seen = [type(x)]
    def __call__(self, x):
        return type(x)
    def method(self, x):
        return type(x)
    @classmethod
    def of(cls, x):
        return type(x)
    def __getitem__(self, key):
        return type(key)
    def __setitem__(self, key, value):
        self.seen += type(key), type(value)
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed") / "site-packages"
    folder.mkdir()
    (folder / "strict_library.py").write_text(textwrap.dedent(LIBRARY))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield importlib.import_module("strict_library")


@pytest.fixture(params=["small", "large", "elsewhere"])
def run(request):
    """Call a function, accelerated, on an array of ones."""
    device = elsewhere() if request.param == "elsewhere" else "cpu"
    size = N if request.param == "large" else 6
    return lambda function: ap.accelerate(function, device=device)(np.ones(size))


def test_a_library_gets_ndarrays_however_it_is_called(library, run):
    class Mine(library.Store):
        def __init__(self):
            self.function, self.__private = library.types_in, library.types_in

        def method(self, x):
            return super().method(x), *self.__private(x)

    def program(x):
        store, mine, y = library.Store(x), Mine(), x * 2
        store[x] = y
        nested = library.types_in(x, [y, (x, {"k": y})], Pair(x, y), *[x], key=[x], **{"z": y})
        kinds = store(y), store.method(y), store.of(y), library.Store.of(y), store[y], mine(y)
        indirect = *mine.function(y), *partial(library.types_in, k=())(y), *mine.method(y)
        return type(y), {*nested, *kinds, *indirect, *store.seen}

    own, seen = run(program)
    assert issubclass(own, ap.Array)
    assert seen == {np.ndarray}


@pytest.mark.parametrize("fail", [False, True])
def test_writes_arrive_and_lists_stay_the_callers(library, run, fail):
    def program(x):
        before, y = x * 3, x + 1
        targets = [x, y[1:]]
        try:
            library.add_into(targets, 10, fail=fail)
        except KeyError:
            assert fail
        return before[0], x[0], y[0], y[1], targets[1] is x, isinstance(targets[0], ap.Array)

    assert run(program) == (3, 11, 2, 12, True, True)


def test_identity_and_views_survive(library, run):
    def program(x):
        y = x * 1
        library.tail(y)[0] = 7
        same = library.same(y) is y, library.same(x, y)[1] is y
        return same, library.are_one(y, y), library.are_one(y, y[1:]), y[1]

    assert run(program) == ((True, True), (True, True), (False, True), 7)


def test_large_results_are_wrapped_unless_the_library_holds_them(library, run):
    def program(x):
        made = library.make(N), library.make(9), library.make(N, keep=True)
        arrays = *(array for array, _ in made), library.view_of_kept(N)
        return [type(array) is type(x) for array in arrays]

    assert run(program) == [True, False, False, False]


def test_arithmetic_after_a_library_call_fuses():
    @ap.accelerate(device="cpu")
    def sharpened(image):
        blurred = ndimage.gaussian_filter(image * 2, 1)
        return kernel_count(image + 3 * (image - blurred), image[1:] - blurred[1:] * 2)

    assert sharpened(np.ones((600, 500))) == 2


def test_an_array_is_free_again_once_the_library_lets_go(library):
    @ap.accelerate(device="cpu")
    def program(x):
        library.types_in(x, [x])
        return kernel_count(x * 2)

    data = np.ones(N)
    count = sys.getrefcount(data)
    assert (program(data), sys.getrefcount(data)) == (1, count)


def test_an_array_that_a_library_keeps_stays_shared():
    @ap.accelerate(device="cpu")
    def program(x):
        y = x * 2
        series = pd.Series(y, copy=False)
        y += 1
        return series.iloc[0]

    assert program(np.ones(N)) == 3


def test_callbacks_return_ndarrays_to_the_library_only(library, run):
    def program(x):
        def scaled(y):
            return y * x

        solution = integrate.solve_ivp(lambda t, y: -y * x[:2], (0, 1), x[:2], rtol=1e-8)
        return library.call(scaled, 2), type(scaled(2)) is type(x), round(solution.y[0, -1], 4)

    assert run(program) == (np.ndarray, True, 0.3679)


def test_a_list_that_a_callback_returns_stays_as_it_is(library, run):
    def program(x):
        state = [x]
        library.call(lambda _: state, 0)
        return state[0] is x

    assert run(program)


def test_a_sparse_matrix_shares_a_large_array():
    @ap.accelerate(device="cpu")
    def program(x):
        data = x * 1
        matrix = sparse.csr_array((data, np.arange(N), np.arange(N + 1)))
        data *= 3
        return matrix.sum()

    assert program(np.ones(N)) == 3 * N


def test_a_late_write_into_a_copy_that_the_library_kept_is_reported():
    @ap.accelerate(device=elsewhere())
    def program(x):
        series = pd.Series(x, copy=False)
        series.iloc[0] = 5

    with pytest.warns(RuntimeWarning, match="written into its copy"):
        program(np.ones(9))


def test_a_site_that_has_been_quiet_still_notices_an_array(library, run):
    def program(x):
        store, seen = library.Store(), []
        for value in [1.0] * 600 + [x]:
            pair = [value]
            seen[:] = store.method(value), store.method(2 * value), *library.types_in(pair)
            seen += library.call(lambda y: x, 1), store.method(pair[0])
        for function in [abs] * 600 + [library.make]:
            made = function(N)
        return set(seen), type(made[0]) is type(x)

    assert run(program) == ({np.ndarray}, True)


def test_duck_libraries_and_numpy_keep_the_wrapped_array(run):
    def program(x):
        return type(xr.DataArray(x).data) is type(x) is type(np.sort(x)), type(np.asarray(x))

    assert run(program) == (True, np.ndarray)


def test_the_methods_of_an_ndarray_take_wrapped_arrays(run):
    def program(x):
        np.eye(2).dot(x[:2] * 3, out=x[2:4])
        plain = np.asarray(x)
        return x[2], np.arange(2).compress(x[:2]).size, type(plain.copy()), type(np.ones(N).copy())

    assert run(program) == (3, 2, np.ndarray, np.ndarray)


def test_helpers_and_threads_cross_too(library, run):
    def helper(x, seen):
        seen.update(library.types_in(x))

    class Model:
        @property
        def seen(self):
            return library.types_in(self.x)

    def program(x):
        model, seen = Model(), set()
        model.x = x
        helper(x, seen)
        thread = threading.Thread(target=helper, args=(x, seen))
        thread.start()
        thread.join()
        return seen | model.seen

    assert run(program) == {np.ndarray}
    helper(ap.wrap([1.0]), outside := set())
    assert outside == {ap.AutoDevice}


@pytest.mark.skipif(not compiled.IS_ON, reason="only the compiled core can call with no frame")
def test_no_frame_comes_between_the_caller_and_the_library(library, run):
    def program(x):
        limit = 1.5
        rows = len(pd.DataFrame({"a": x[:3] * [1, 2, 3]}).query("a > @limit"))
        with warnings.catch_warnings(record=True, action="always") as caught:
            caller = library.warn(x)
        try:
            library.add_into([x], limit, fail=True)
        except KeyError as error:
            names = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
        return rows, caller, caught[0].filename, names

    assert run(program) == (2, "program", __file__, ["program", "add_into"])


def test_locals_lines_and_errors_are_pythons(library):
    def program(x):
        store = library.Store(
            x,
        )
        found = (
            store
            .method(x)
            .__name__
            .upper()
        )  # fmt: skip
        for i in range(2):
            store[i] = [found][0]
        try:
            store.mehtod(x)
        except AttributeError as error:
            failure = error.name, traceback.extract_tb(error.__traceback__)[0].colno
        return (
            sorted(locals()),
            failure,
        )

    def traced(function):
        events = []

        def note(frame, event, argument):
            if frame.f_code.co_name == "program":
                events.append((event, frame.f_lineno))
                return note
            return None

        before = sys.gettrace()
        sys.settrace(note)
        try:
            return function(np.ones(3)), events
        finally:
            sys.settrace(before)

    code, want = program.__code__, traced(program)
    assert traced(ap.accelerate(program)) == want
    assert program.__code__ is not code


def labelled(x):
    return pd.factorize(x)[0]


def test_a_function_in_the_same_module_gets_sites():
    assert ap.accelerate(lambda x: labelled(x * 2))(np.ones(2)).tolist() == [0, 0]


def halve(x):
    total = 0.0
    for i in range(len(x)):
        total += abs(x[i]) / np.sqrt(4.0)
    return total


def test_numba_and_cloudpickle_take_a_function_that_has_sites():
    code = halve.__code__
    assert ap.accelerate(lambda x: halve(x))(np.ones(4)) == 2
    assert halve.__code__ is not code
    typed = numba.njit("f8(f8[::1])")(halve)
    assert ap.accelerate(lambda x: typed(x * 2))(np.ones(4)) == 4

    def local(x):
        return max(x.sum(), 0)

    total, stored = ap.accelerate(local)(np.ones(3)), cloudpickle.dumps(local)
    assert pickle.loads(stored)(np.ones(3)) == total
    assert b"new_site" in stored
    assert b"arrayproto.frontend" not in stored


def test_a_function_whose_file_has_changed_keeps_its_code(tmp_path, monkeypatch):
    (tmp_path / "edited.py").write_text("def scale(x):\n    return abs(x) * 2\n")
    monkeypatch.syspath_prepend(tmp_path)
    scale = importlib.import_module("edited").scale
    (tmp_path / "edited.py").write_text("def scale(x):\n    return abs(x) * 3\n")
    assert ap.accelerate(scale)(np.ones(2)).tolist() == [2, 2]


# What follows is plain `wrap`, with no boundary.


def test_isinstance_answers_a_library_as_for_an_ndarray_and_the_user_as_before(library, wrap):
    x = wrap(np.ones(3))
    assert library.is_ndarray(x) == (True, False)
    assert (isinstance(x, np.ndarray), x.__class__) == (False, type(x))
    np.testing.assert_equal(x, x + 0)
    np.testing.assert_almost_equal(x, x + 1e-9)
    with pytest.raises(AssertionError):
        np.testing.assert_equal(x, x + 1)


@pytest.mark.parametrize("make", [lambda x: ap.wrap(x, elsewhere()), ap.MixedPrecisionArray])
def test_a_write_into_a_copy_is_reported(library, make):
    x = make(np.ones((1000, 5), "f"))
    assert (pd.DataFrame(np.ones(x.shape)) + x).to_numpy().sum() == 10_000
    with warnings.catch_warnings(record=True, action="always") as caught:
        library.tail(np.asarray(x))
        assert ndimage.sum(x) == x.sum()
        assert not caught
        library.double_in_place(x)
    assert [(each.filename, "written into its copy" in str(each.message)) for each in caught] == [
        (__file__, True)
    ]


@pytest.mark.parametrize("size", [6, N])
@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_the_buffer_protocol(size, device):
    plain = np.arange(size, dtype="i2")
    x = ap.wrap(plain, device) + 0
    if not HAS_BUFFERS:
        with pytest.raises(TypeError):
            memoryview(x)
        return
    assert bytearray(x) == plain.tobytes()
    assert hashlib.md5(x).digest() == hashlib.md5(plain).digest()
    before, view = x * 2, memoryview(x)
    view[0] = 9
    x += 1
    assert (before[0], x[0], view[0]) == (0, 10, 10)
    view.release()
    io.BytesIO(plain.tobytes()).readinto(x)
    assert_same(x, plain)
    assert kernel_count(x * 2) == (size == N)


@pytest.mark.skipif(not HAS_BUFFERS, reason="needs the compiled core, or Python 3.12")
def test_an_array_on_a_device_gives_its_bytes_but_no_memory():
    x = ap.wrap(np.arange(4.0), elsewhere())
    assert hashlib.md5(x).digest() == hashlib.md5(np.arange(4.0)).digest()
    for use in (memoryview, bytearray, io.BytesIO(bytes(32)).readinto):
        with pytest.raises(TypeError):
            use(x)
    assert np.asarray(x).flags.writeable


@pytest.mark.parametrize("dtype", ["M8[s]", "U3", "i1,f8", ">f4", np.dtype("f", metadata={"a": 1})])
def test_numpy_gets_the_exact_dtype(dtype):
    plain = np.zeros(3, dtype)
    converted = np.asarray(ap.wrap(plain))
    assert (converted.dtype, converted.dtype.metadata) == (plain.dtype, plain.dtype.metadata)


@pytest.mark.parametrize("size", [6, 5000, N])
def test_an_address_shares_the_memory_for_good(size):
    memset = ctypes.CDLL(None).memset
    memset.argtypes = np.ctypeslib.ndpointer(float), ctypes.c_int, ctypes.c_size_t
    x, y, z = (ap.wrap(np.ones(size)) * 1 for _ in range(3))
    address, cells = x.ctypes.data, np.ctypeslib.as_ctypes(y)
    assert x.__array_interface__["data"][0] == address
    before = x * 2, y * 2, z * 2
    x += 1
    assert ctypes.c_double.from_address(address).value == 2
    ctypes.memset(address, 0, x.nbytes)
    cells[0] = 0
    memset(z, 0, z.nbytes)
    assert [array[0] for array in (*before, x, y, z)] == [2, 2, 2, 0, 0, 0]


def test_comparing_flat_on_a_device():
    x = ap.wrap(np.eye(2), elsewhere())
    assert ((x.flat == 1).tolist(), (x.flat < 1).tolist()) == ([1, 0, 0, 1], [0, 1, 1, 0])


def test_cupy_still_shares_the_memory_of_a_gpu():
    require_gpu()
    import cupy

    @ap.accelerate(device="cuda")
    def program(x):
        y = x * 2
        cupy.from_dlpack(y)[0] = cupy.asarray(y)[1] = 7
        return y[:3], ndimage.gaussian_filter(x, 1).device

    values, device = program(np.ones(N))
    assert (values.tolist(), device) == ([7, 7, 2], "cuda:0")
