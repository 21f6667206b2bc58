"""bfloat16 through DLPack. NumPy and CuPy carry it as uint16, under a changed label."""

import ctypes
from typing import Any

UNSIGNED, BFLOAT = 1, 4  # DLPack's codes for kinds of number

# By a capsule's name, the bytes before the code in what it points to.
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def relabelled(capsule: Any, code: int) -> Any:
    """Return a fresh capsule, after changing the kind of number that it says it holds."""
    name = _name_of(capsule)
    ctypes.c_uint8.from_address(_pointer_of(capsule, name) + _CODE_OFFSETS[name]).value = code
    return capsule


def is_bfloat16(tensor: Any) -> bool:
    """Tell whether an array of any library is of bfloat16."""
    return str(getattr(tensor, "dtype", "")).endswith("bfloat16")


class Bits:
    """Offers another library's array of bfloat16 as uint16."""

    def __init__(self, tensor: Any) -> None:
        self._tensor, self.__dlpack_device__ = tensor, tensor.__dlpack_device__

    def __dlpack__(self, **options: Any) -> Any:
        return relabelled(self._tensor.__dlpack__(**options), UNSIGNED)
