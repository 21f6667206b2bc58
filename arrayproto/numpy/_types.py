"""Stand-ins for NumPy's classes, for programs that ask whether something is one of them."""

from typing import Any

import numpy as np

from arrayproto.backends.interface.array import Array
from arrayproto.backends.interface.methods import described
from arrayproto.common.settings import setting
from arrayproto.core.registry import Function
from arrayproto.numpy._makers import IN_NUMPY, wrapped


class StandIn(type):
    """A metaclass for which instances of a class's base, or of its `_accepts`, are instances."""

    _accepts: tuple[type, ...] = ()

    def __new__(
        cls, name: str, bases: tuple[type, ...], names: dict[str, Any], **options: Any
    ) -> Any:
        if not any(isinstance(base, StandIn) for base in bases):
            return super().__new__(cls, name, bases, names, **options)
        real = (base.__bases__[0] if isinstance(base, StandIn) else base for base in bases)
        return type(name, tuple(real), names, **options)  # the program's own subclass

    def __instancecheck__(cls, value: object) -> bool:
        return cls.__subclasscheck__(type(value))

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, (cls.__bases__[0], *cls._accepts))


class ndarray(np.ndarray, metaclass=StandIn):
    """``numpy.ndarray``, of which wrapped arrays are instances too."""

    _accepts = (Array,)

    def __new__(cls, *args: Any, **options: Any) -> Any:
        if cls is not ndarray:  # as in a subclass's ``np.ndarray.__new__(cls, shape)``
            return np.ndarray.__new__(cls, *args, **options)
        is_plain = 1 <= len(args) <= 2 and options.keys() <= {"dtype"}
        dtype = args[1] if args[1:] else options.get("dtype")
        if is_plain and setting("device") != "auto" and np.dtype(dtype).kind in "biufc":
            return IN_NUMPY["empty"](*args, **options)  # which a device need not copy
        result = np.ndarray(*args, **options)
        return wrapped(result) if result.base is None else result


def _for_either(name: str, plain: Function) -> Function:
    def method(array: Any, /, *args: object, **options: object) -> object:
        function = getattr(type(array), name) if isinstance(array, Array) else plain
        return function(array, *args, **options)

    return described(method, name)


for _name, _plain in vars(np.ndarray).items():  # for ``map(np.ndarray.tolist, arrays)``
    if callable(_plain) and not _name.startswith("_"):
        setattr(ndarray, _name, _for_either(_name, _plain))


def nditer(op: Any, *args: Any, **options: Any) -> np.nditer:
    """Return ``numpy.nditer`` over the memory of wrapped arrays. It cannot write on a device."""
    flags = options.get("op_flags", args[1] if args[1:] else None)
    copy = False if "write" in str(flags) else None

    def plain(operand: object) -> Any:
        return np.asarray(operand, copy=copy) if isinstance(operand, Array) else operand

    operands = list(map(plain, op)) if type(op) in (list, tuple) else plain(op)
    return np.nditer(operands, *args, **options)


ndarray.__module__ = nditer.__module__ = "arrayproto.numpy"
