"""Lets plain `wrap` reach compiled functions that test their argument's type in C.

Nothing that an array does can pass such a test, and the libraries do not convert first.
"""

import ctypes
import gc
from functools import partial
from types import ModuleType

import numpy as np

from arrayproto.common.imports import when_imported
from arrayproto.common.libraries import COMPILED_ENTRY_POINTS
from arrayproto.common.trees import with_converted_arguments
from arrayproto.core.handle import Handle


def _convert_at(path: str, module: ModuleType) -> None:
    kind, _, name = path.rpartition(".")
    owner = getattr(module, kind, None) if kind else module
    if not hasattr(owner, name):  # The library has changed, and its own error will be clear.
        return
    converting = with_converted_arguments(getattr(owner, name), np.asarray, Handle)
    converting.__module__ = module.__name__  # A call to it still crosses the boundary.
    if owner is module:
        setattr(module, name, converting)
    else:  # An extension's class refuses `setattr`.
        gc.get_referents(vars(owner))[0][name] = converting
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))


def register() -> None:
    """Have each of those functions convert its arguments, now or when it is imported."""
    for module, paths in COMPILED_ENTRY_POINTS.items():
        for path in paths.split():
            when_imported(module, partial(_convert_at, path))
