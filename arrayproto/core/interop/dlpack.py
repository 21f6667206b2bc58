"""DLPack: where a tensor is, and bfloat16, which NumPy and CuPy carry as relabelled uint16."""

import ctypes
from typing import Any

from arrayproto.core.handle import Handle, Proxy

UNSIGNED, BFLOAT = 1, 4  # DLPack's codes for kinds of number

# By a capsule's name, the bytes before the code in what it points to.
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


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


def is_bfloat16(tensor: object) -> bool:
    """Tell whether an array of any library is of bfloat16."""
    return str(getattr(tensor, "dtype", "")).endswith("bfloat16")


class Bits:
    """Offers another library's array of bfloat16 as uint16."""

    def __init__(self, tensor: Any) -> None:
        self._tensor, self.__dlpack_device__ = tensor, tensor.__dlpack_device__

    def __dlpack__(self, **options: object) -> object:
        return relabelled(self._tensor.__dlpack__(**options), UNSIGNED)
