"""What each installed library needs of an array. This is the only table of their quirks."""

import os
import sys
from collections.abc import Mapping
from enum import IntFlag
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any

from arrayproto.common import callers, compiled


class Needs(IntFlag):
    """What a library needs that a wrapped array is not. ``native.h`` repeats two of them."""

    NOTHING = 0
    # The user's calls pass it real ndarrays, and the user's callbacks return them.
    NDARRAYS = 1
    # A wrapped array that reaches it all the same answers `isinstance` as an ndarray does.
    DISGUISE = 2
    # NumPy's functions give it ndarrays, which it passes on to compiled code.
    PLAIN_RESULTS = 4
    # It must not find `__array_namespace__`.
    NO_NAMESPACE = 8
    # It reads an address from `__array_interface__`, which shares the array for good.
    ADDRESS = 16
    # It must not find the buffer protocol, which it would prefer to what we have registered.
    NO_BUFFER = 32


_USUAL = Needs.NDARRAYS | Needs.DISGUISE
_COMPILED = _USUAL | Needs.PLAIN_RESULTS

_NOT_LIBRARIES = sys.stdlib_module_names | {"__main__"}

# With this switch, SciPy and scikit-learn follow the Array API standard, and keep a duck array.
_SWITCH = "SCIPY_ARRAY_API"

_TENSOR_TYPES = [f"torch.{of}Tensor" for of in ("", *"Bool Byte Double Float Int Long".split())]
_PANDAS_CHECKS = """common.is_bool_indexer dtypes.common.is_array_like_deprecate_non_pandas
    frame.DataFrame._align_for_op frame.DataFrame.set_index generic.NDFrame._where"""

# By the dotted name of a package, a module, a class or a function. The longest match wins, and an
# installed library with no entry has the usual needs.
_NEEDS: dict[str, Needs] = {
    # These keep a duck array. With `__array_namespace__`, xarray would give up pointwise indexing.
    **dict.fromkeys(
        "arrayproto pint einops array_api_compat array_api_extra".split(), Needs.NOTHING
    ),
    "xarray": Needs.NO_NAMESPACE,
    # NumPy dispatches, except in these parts. The methods of an ndarray are among them.
    "numpy": Needs.NOTHING,
    **dict.fromkeys("numpy.ma numpy.polynomial numpy.random".split(), Needs.NDARRAYS),
    **dict.fromkeys("numpy.matlib numpy.ndarray numpy.vectorize".split(), Needs.NDARRAYS),
    "numpy.testing": _USUAL,
    "numpy.ctypeslib": _USUAL | Needs.ADDRESS,
    # These share a GPU's memory. PyTorch's operators take our arrays through `__torch_function__`.
    **dict.fromkeys("cupy cupyx torch".split(), Needs.NOTHING),
    **dict.fromkeys(["torch.from_numpy", "torch.utils", *_TENSOR_TYPES], Needs.NDARRAYS),
    **dict.fromkeys("jax.numpy.from_dlpack jax._src.dlpack".split(), Needs.NOTHING),
    # These know of duck arrays, and would be misled by a disguise. Numba's ufuncs dispatch.
    **dict.fromkeys("dask distributed jax".split(), Needs.NDARRAYS),
    "numba": Needs.NDARRAYS | Needs.NO_BUFFER,
    **dict.fromkeys("numba.cuda numba.np.ufunc.dufunc".split(), Needs.NO_BUFFER),
    **dict.fromkeys("scipy sklearn skimage".split(), _COMPILED),
    # These convert what is no ndarray, and pass on what looks like one. A few checks only refuse.
    **dict.fromkeys(["pandas", "h5py"], Needs.NDARRAYS | Needs.PLAIN_RESULTS),
    **{f"pandas.core.{name}": _COMPILED for name in _PANDAS_CHECKS.split()},
    # Python's own library needs nothing, except for these, which cannot reach a device's memory.
    **dict.fromkeys("ctypes.CDLL builtins.bytearray".split(), Needs.NDARRAYS),
}

# By module, compiled functions that only read their arrays, and refuse anything but an ndarray.
COMPILED_ENTRY_POINTS = {
    "scipy.sparse.linalg": "SuperLU.solve",
    "skimage.transform.hough_transform": "_hough_circle _hough_line _prob_hough_line",
}


@cache
def needs_of(name: str, file: str | None) -> Needs:
    """Return the needs of the code with a dotted name. Built-in code has no file."""
    if file is not None and not callers.is_installed(file):
        return Needs.NDARRAYS if file.endswith(tuple(EXTENSION_SUFFIXES)) else Needs.NOTHING
    if name.startswith(("scipy.", "sklearn.")) and _follows_the_standard():
        return Needs.PLAIN_RESULTS
    is_standard = callers.is_standard(file) if file else name.split(".")[0] in _NOT_LIBRARIES
    while name and name not in _NEEDS:
        name = name.rpartition(".")[0]
    return _NEEDS.get(name, Needs.NOTHING if is_standard else _USUAL)


def _follows_the_standard() -> bool:
    return bool(os.environ.get(_SWITCH))


_BY_FILE: dict[str, Needs] = {}


def needs_in(names: Mapping[str, Any]) -> Needs:
    """Return the needs of the module with some globals."""
    file = names.get("__file__")
    if type(file) is not str:
        return Needs.NOTHING
    if file not in _BY_FILE:
        _BY_FILE[file] = needs_of(str(names.get("__name__")), file)
    return _BY_FILE[file]


compiled.link(needs_by_file=_BY_FILE, needs_in=needs_in)
