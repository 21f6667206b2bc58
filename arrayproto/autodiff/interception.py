"""Gives derivatives to other libraries' Python functions that have no way to be overridden.

Such a function converts its arguments to ndarrays at once. The program may have imported it under
any name, so it is no use to replace it in its module. Instead the function object gets other code,
which looks for tracked arguments. It has its own code back once nothing is being differentiated.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType
from typing import Any

from arrayproto.autodiff.tracks import has_variable
from arrayproto.common.locking import LOCK
from arrayproto.core.registry import Function


class Hold:
    """The functions are intercepted for as long as an instance of this class is alive."""


class _Interception:
    """One function, with its own code and attributes and those that stand in for them."""

    def __init__(self, function: FunctionType, handler: Function) -> None:
        self.function, self._handler = function, handler
        code, closure = function.__code__, function.__closure__
        self._original = FunctionType(
            code, function.__globals__, None, function.__defaults__, closure
        )
        self._original.__kwdefaults__ = function.__kwdefaults__
        self.own = code, vars(function)
        # With `__wrapped__`, `help` and `inspect` still find the signature and the source.
        self.diverted = self._code_like(code), {"__wrapped__": self._original} | vars(function)

    def _code_like(self, code: CodeType) -> CodeType:
        """Return code that calls `call`. It has to name as many free variables as the original."""
        free = ", ".join(code.co_freevars)
        source = f"lambda {free}: lambda *args, **kw: 'self'.call(args, kw) if 1 else [{free}]"
        made: CodeType = eval(compile(source, code.co_filename, "eval"))(*code.co_freevars).__code__
        return made.replace(
            co_consts=tuple(self if each == "self" else each for each in made.co_consts),
            co_name=code.co_name,
            co_qualname=code.co_qualname,
            co_firstlineno=code.co_firstlineno,
        )

    def call(self, args: tuple[object, ...], options: dict[str, object]) -> object:
        if _current() is None:
            restore_if_idle()  # The last array with `requires_grad` has died since the last call.
        elif has_variable((args, options)):
            return self._handler(self._original, *args, **options)
        return self._original(*args, **options)


_INTERCEPTIONS: list[_Interception] = []
_diverted: list[_Interception] = []
_current: Callable[[], Hold | None] = weakref.ref(Hold())


def _divert() -> None:
    for each in _INTERCEPTIONS[len(_diverted) :]:
        each.function.__code__, each.function.__dict__ = each.diverted
        _diverted.append(each)


def intercept(function: Any, handler: Function) -> None:
    """Have calls with tracked arguments go to a handler, which first gets the original function.

    A function that is missing, or is no longer written in Python, refuses tracked arrays as usual.
    """
    if isinstance(function, FunctionType):
        with LOCK:
            _INTERCEPTIONS.append(_Interception(function, handler))
            if _current() is not None:
                _divert()


def hold() -> Hold:
    """Intercept the functions. To end that, drop the result and call `restore_if_idle`."""
    global _current
    with LOCK:
        held = _current() or Hold()
        _current = weakref.ref(held)
        _divert()
    return held


def restore_if_idle() -> None:
    """Give the functions their own code back, unless a `Hold` is alive."""
    if _diverted:
        with LOCK:
            while _diverted and _current() is None:
                each = _diverted.pop()
                each.function.__code__, each.function.__dict__ = each.own


@contextmanager
def holding() -> Iterator[None]:
    """Intercept the functions for a while."""
    held = hold()
    try:
        yield
    finally:
        del held
        restore_if_idle()
