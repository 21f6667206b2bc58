"""DLPack: where a tensor is, and what NumPy leaves undone.

NumPy and CuPy carry bfloat16 as relabelled uint16. NumPy 2.0 takes none of the protocol's options,
and before 2.2.5 all that it imports is read-only.
"""

import ctypes
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayproto.core.handle import Handle, Proxy

UNSIGNED, BFLOAT = 1, 4  # DLPack's codes for kinds of number

# By a capsule's name, the bytes before the code in what it points to.
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_FLAGS_OFFSET = 24  # Only a versioned capsule has flags.
_READ_ONLY, _IS_COPIED = 1, 2

# A capsule with no flags cannot forbid writes. These packages never give one for read-only memory.
_EXPORTS_ONLY_WRITABLE = frozenset(["arrayproto", "numpy", "torch"])

_NUMPY_TAKES_OPTIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


HOST = 1, 0  # DLPack's device for main memory

# DLPack's code for each backend, and the backend for each code. The last is managed memory.
DLPACK_CODES = {"cuda": 2, "rocm": 10}
DLPACK_BACKENDS = {2: "cuda", 10: "rocm", 13: "cuda"}


def is_on_gpu(data: Any) -> bool:
    """Tell whether something says through DLPack that it is on a GPU."""
    return hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] in DLPACK_BACKENDS


def is_foreign_gpu_array(data: object) -> bool:
    """Tell whether something is another library's array on a GPU."""
    if isinstance(data, Handle | Proxy):
        return False
    return is_on_gpu(data) or hasattr(data, "__cuda_array_interface__")


def relabelled(capsule: object, code: int) -> object:
    """Return a fresh capsule, after changing the kind of number that it says it holds."""
    name = _name_of(capsule)
    ctypes.c_uint8.from_address(_pointer_of(capsule, name) + _CODE_OFFSETS[name]).value = code
    return capsule


def _flags_of(capsule: object) -> ctypes.c_uint64 | None:
    name = _name_of(capsule)
    if name != b"dltensor_versioned":
        return None
    return ctypes.c_uint64.from_address(_pointer_of(capsule, name) + _FLAGS_OFFSET)


def marked_as_copy(capsule: object) -> object:
    """Return a fresh capsule, after having it say that its consumer alone holds the memory."""
    if (flags := _flags_of(capsule)) is not None:
        flags.value |= _IS_COPIED
    return capsule


def exported(data: NDArray[Any], options: dict[str, Any]) -> object:
    """Return a capsule for an ndarray, given the options of ``__dlpack__``."""
    if is_bfloat16(data):
        return relabelled(exported(data.view(np.uint16), options), BFLOAT)
    if _NUMPY_TAKES_OPTIONS:
        return data.__dlpack__(**options)
    if options.get("dl_device", HOST) != HOST:
        raise BufferError("unsupported device requested")
    data = data.copy("K") if options.get("copy") else data
    return data.__dlpack__(stream=options.get("stream"))


def exported_copy(copy: NDArray[Any], options: dict[str, Any]) -> object:
    """Return a capsule for an ndarray that was made for it, and so needs no second copy."""
    return marked_as_copy(exported(copy, {**options, "copy": not copy.flags.writeable}))


def is_bfloat16(tensor: object) -> bool:
    """Tell whether an array of any library is of bfloat16."""
    return str(getattr(tensor, "dtype", "")).endswith("bfloat16")


class Bits:
    """Offers another library's array of bfloat16 as uint16."""

    def __init__(self, tensor: Any) -> None:
        self.tensor, self.__dlpack_device__ = tensor, tensor.__dlpack_device__

    def __dlpack__(self, **options: object) -> object:
        return relabelled(self.tensor.__dlpack__(**options), UNSIGNED)


class OnHost:
    """Offers an array on another device in main memory, where its own library has to put it."""

    def __init__(self, tensor: Any, copy: bool | None) -> None:
        self._tensor, self._copy, self.dtype = tensor, copy, getattr(tensor, "dtype", None)

    def __dlpack__(self, **options: object) -> object:
        return self._tensor.__dlpack__(**{**options, "dl_device": HOST, "copy": self._copy})

    def __dlpack_device__(self) -> tuple[int, int]:
        return HOST


def _may_be_written(tensor: Any) -> bool:
    with suppress(TypeError):  # from a library that does not know the option
        capsule = tensor.__dlpack__(max_version=(1, 0))
        if (flags := _flags_of(capsule)) is not None:
            return not flags.value & _READ_ONLY
    source = tensor.tensor if isinstance(tensor, Bits) else tensor
    packages = (kind.__module__.partition(".")[0] for kind in type(source).__mro__)
    return not isinstance(source, OnHost) and not _EXPORTS_ONLY_WRITABLE.isdisjoint(packages)


class _Writable:
    """Offers the memory of a read-only ndarray for writing, and keeps it alive."""

    def __init__(self, data: NDArray[Any]) -> None:
        self._data, interface = data, data.__array_interface__
        self.__array_interface__ = {**interface, "data": (interface["data"][0], False)}


def imported(tensor: Any) -> NDArray[Any]:
    """Return an ndarray over a tensor in main memory, which is writable if the tensor is."""
    data = np.from_dlpack(tensor)
    if data.flags.writeable or not _may_be_written(tensor):
        return data
    return np.asarray(_Writable(data))
