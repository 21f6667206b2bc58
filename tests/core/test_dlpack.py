"""DLPack's options and flags work alike whichever NumPy is installed."""

import ctypes
import gc
import weakref

import numpy as np
import pytest
from support import N, assert_same

import arrayproto as ap
import arrayproto.array_api as xp

HOST, METAL = (1, 0), (8, 0)
IS_COPIED = 2

needs_flags = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="NumPy 2.0's capsules have no flags"
)


def flags_of(capsule):
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    return ctypes.c_uint64.from_address(address + 24).value


class Asking:
    """Passes on an array, asking for it with some options."""

    def __init__(self, array, **options):
        self.array, self.options = array, options

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options | self.options)

    def __dlpack_device__(self):
        return HOST


class Early(Asking):
    """From a library that predates the options and the flags, and whose arrays may be immutable."""

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class OnMetal:
    """On a device that only its own library can read."""

    def __dlpack__(self, *, dl_device=None, copy=None, **options):
        if dl_device != HOST or copy is False:
            raise BufferError("it needs a copy to leave its device")
        return np.arange(3.0).__dlpack__(**options)

    def __dlpack_device__(self):
        return METAL


@pytest.mark.parametrize("size", [6, N])
@pytest.mark.parametrize("make", [np.array, ap.JITEnabledArray])
def test_writes_go_both_ways(make, size):
    theirs = make(np.ones((size, 2)))
    ours = ap.from_dlpack(theirs[::-2].T)
    ours += 1
    doubled = ours * 2
    assert_same(theirs[-2:], np.array([[1.0, 1.0], [2.0, 2.0]]))
    theirs[...] = 7
    assert (ours[0, 0], doubled[0, 0]) == (7, 4)


def test_the_memory_lives_as_long_as_the_array():
    theirs = np.ones(N)
    ours, alive = ap.from_dlpack(theirs), weakref.ref(theirs)
    del theirs
    gc.collect()
    assert alive() is not None
    del ours
    gc.collect()
    assert alive() is None


@needs_flags
@pytest.mark.parametrize("is_writable", [True, False])
def test_the_flag_decides_whether_an_import_may_be_written(is_writable):
    theirs = np.ones(3)
    theirs.flags.writeable = is_writable
    assert ap.from_dlpack(Asking(theirs)).flags.writeable == is_writable


def test_an_unknown_library_without_flags_is_not_written():
    with pytest.raises(ValueError, match="read-only"):
        ap.from_dlpack(Early(np.ones(3)))[0] = 2


@pytest.mark.parametrize("copy", [None, False, True])
def test_an_export_takes_the_options(copy):
    x = ap.wrap(np.ones(3), "cpu")
    theirs = np.from_dlpack(Asking(x, dl_device=HOST, copy=copy))
    x[0] = 5
    assert theirs[0] == (1 if copy else 5)
    with pytest.raises(BufferError):
        x.__dlpack__(dl_device=METAL, max_version=(1, 0), copy=copy)


@needs_flags
@pytest.mark.parametrize("size", [3, N])
@pytest.mark.parametrize("copy", [None, True])
def test_an_export_says_whether_it_is_a_copy(wrap, copy, size):
    x = wrap(np.ones(size))
    capsule = x.__dlpack__(max_version=(1, 0), dl_device=HOST, copy=copy)
    theirs = np.from_dlpack(Asking(x, dl_device=HOST, copy=copy))
    x[0] = 5
    assert x[0] == 5
    assert flags_of(capsule) == (IS_COPIED if theirs[0] == 1 else 0)


@pytest.mark.parametrize("copy", [None, True])
def test_the_standards_function_asks_the_owner_for_the_device(copy):
    x = xp.from_dlpack(OnMetal(), device="cpu", copy=copy)
    assert x.device == "cpu"
    assert_same(x, np.arange(3.0))


def test_the_standards_function_passes_on_a_ban_on_copies():
    with pytest.raises(BufferError, match="needs a copy"):
        xp.from_dlpack(OnMetal(), device="cpu", copy=False)
