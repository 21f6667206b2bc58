"""Which calls cross into a library that needs real ndarrays."""

import builtins
import sys
import types
from functools import partial
from typing import Any

from arrayproto.common.libraries import Needs, needs_of

_DESCRIPTORS = types.MethodDescriptorType, types.WrapperDescriptorType

# An extension's types often claim to be from "builtins" too.
_PYTHONS_OWN = {x for x in (*vars(builtins).values(), *vars(types).values()) if type(x) is type}


def subject_of(callee: Any) -> Any:
    """Return the function or the class that decides for something callable."""
    kind = type(callee)
    if kind is types.FunctionType or issubclass(kind, type):
        return callee
    if kind is types.MethodType:
        return subject_of(callee.__func__)
    if kind in _DESCRIPTORS:
        return callee.__objclass__
    if issubclass(kind, types.BuiltinFunctionType):
        owner = callee.__self__
        if owner is None or isinstance(owner, types.ModuleType):
            return callee
        return owner if isinstance(owner, type) else type(owner)
    if kind is partial:
        return subject_of(callee.func)
    return callee if is_function_type(kind) else kind


def is_function_type(kind: object) -> bool:
    """Tell whether a class is Cython's for functions, which many libraries share."""
    return isinstance(kind, type) and "cython_function" in kind.__name__


def needs_ndarrays(subject: Any) -> bool:
    """Tell whether a function needs real ndarrays, or a class or any of its bases does."""
    parts = subject.__mro__ if isinstance(subject, type) else [subject]
    return any(_needs(part) & Needs.NDARRAYS for part in parts)


def _needs(subject: Any) -> Needs:
    # A decorator copies the module's name, so a wrapper counts as the function inside it.
    module = str(getattr(subject, "__module__", None))
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    if file is None and isinstance(subject, types.FunctionType):
        file = subject.__code__.co_filename
    elif file is None and isinstance(subject, type):
        if any(isinstance(member, types.FunctionType) for member in vars(subject).values()):
            return Needs.NOTHING  # It was typed at a prompt, or in a notebook.
        if module == "builtins" and subject not in _PYTHONS_OWN:
            return Needs.NDARRAYS
    return needs_of(f"{module}.{subject.__name__}", file)
