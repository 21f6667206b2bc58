"""The one table of the functions, methods and attributes that compile."""

import inspect
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from arrayproto.common.errors import UnsupportedError
from arrayproto.common.settings import setting
from arrayproto.frontend.loops import types
from arrayproto.frontend.loops.compiler import (
    array_functions,
    arrays,
    builtin_functions,
    draws,
    joining,
    lists,
    makers,
)
from arrayproto.frontend.loops.compiler.builtin_functions import Handler
from arrayproto.frontend.loops.compiler.values import Held, Lazy, Number, Value, View, describe
from arrayproto.frontend.loops.compiler.writer import Writer
from arrayproto.frontend.loops.types import Constant
from arrayproto.jit.ir.ops import is_numpys

# They are found by identity, since the user's objects may hash or compare in any way.
_FUNCTIONS = {
    id(f): h
    for f, h in (
        builtin_functions.FUNCTIONS | array_functions.FUNCTIONS | joining.FUNCTIONS
    ).items()
}
_MAKERS = {
    id(function): handler for function, handler in (makers.FUNCTIONS | joining.MAKERS).items()
}

# Calls of methods with these names could not be repeated.
EFFECT_NAMES = {*draws.METHODS, "append"}

METHOD_NAMES = {
    *array_functions.METHODS,
    *array_functions.NUMBER_METHODS,
    *array_functions.UFUNC_METHODS,
    *EFFECT_NAMES,
}


def _behind_drop_in(value: Any) -> object:
    """Return NumPy's function, if a value is the drop-in's stand-in for it."""
    drop_ins = sys.modules.get("arrayproto.numpy._makers")
    return value.__wrapped__ if drop_ins and issubclass(type(value), drop_ins.Maker) else None


def _is_ufunc(value: Any) -> bool:
    return type(value) is np.ufunc and is_numpys(value)


def is_draw(value: object) -> bool:
    """Tell whether an object is a function that draws a random number."""
    return draws.is_draw(_behind_drop_in(value) or value)


def is_compiled(value: object) -> bool:
    """Tell whether calls of an object compile, for some arguments."""
    return (
        id(value) in _FUNCTIONS
        or _is_ufunc(value)
        or is_draw(value)
        or id(_behind_drop_in(value) or value) in _MAKERS
    )


def _drop_in_flags(w: Writer) -> int:
    w.device = setting("device")
    if w.device not in types.DEVICES:
        raise UnsupportedError(f"it makes an array on {w.device}")
    return types.admit(w.device)


def _handler_of(w: Writer, owner: Value, name: str | None) -> tuple[Handler | None, list[Value]]:
    """Return what compiles a function or a method, and the arguments that come before the given."""
    function: Any = owner.value if isinstance(owner, Constant) else None
    if name and _is_ufunc(function) and name in array_functions.UFUNC_METHODS:
        return partial(array_functions.UFUNC_METHODS[name], function), []
    if isinstance(owner, Held):
        generator = types.generator_class(owner.type.kind)
        method = getattr(generator, name, None) if name and name in draws.METHODS else None
        appends = name == "append" and lists.is_list(owner)
        return lists.append if appends else method and partial(draws.draw, method), [owner]
    if is_draw(function) and not name:
        return partial(draws.draw, _behind_drop_in(function) or function), []
    if name:
        tables = {Number: array_functions.NUMBER_METHODS, View: array_functions.METHODS}
        return tables.get(View if isinstance(owner, Lazy) else type(owner), {}).get(name), [owner]
    if id(original := _behind_drop_in(function) or function) in _MAKERS:
        flags = 0 if original is function else _drop_in_flags(w)
        return partial(_MAKERS[id(original)], flags), []
    as_ufunc = partial(array_functions.call_ufunc, function) if _is_ufunc(function) else None
    return _FUNCTIONS.get(id(function), as_ufunc), []


def call(
    w: Writer, owner: Value, name: str | None, args: Sequence[Value], options: dict[str, Value]
) -> Value:
    """Call a function, or with a name, a method."""
    handler, first = _handler_of(w, owner, name)
    if handler is None:
        raise UnsupportedError(
            f"it calls `{name}` of {describe(owner)}" if name else "it calls an object"
        )
    try:
        inspect.signature(handler).bind(w, *first, *args, **options)
    except TypeError:
        raise UnsupportedError(f"`{name or describe(owner)}` has such arguments") from None
    return handler(w, *first, *args, **options)


def attribute(w: Writer, owner: Value, name: str) -> Value:
    """Return an attribute of an array or a number."""
    is_part = isinstance(owner, Number) and name in ("real", "imag")
    if name not in array_functions.ATTRIBUTES or not (is_part or isinstance(owner, View | Lazy)):
        raise UnsupportedError(f"it uses `{name}` of {describe(owner)}")
    return array_functions.ATTRIBUTES[name](w, owner if is_part else arrays.computed(w, owner))  # type: ignore[arg-type]
