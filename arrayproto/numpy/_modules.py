"""Give the drop-in modules whatever NumPy's have and they do not define."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_OUR_OWN = "numpy.fft", "numpy.random", "numpy.testing"


def drop_in_for(module: ModuleType) -> ModuleType:
    """Return our version of one of NumPy's modules, or that module if we have none."""
    is_ours = module.__name__ in ("numpy", *_OUR_OWN)
    return import_module(f"arrayproto.{module.__name__}") if is_ours else module


def forwarding(module: ModuleType) -> tuple[Callable[[str], Any], Callable[[], Any], list[str]]:
    """Return the ``__getattr__``, ``__dir__`` and ``__all__`` of the drop-in for a module."""

    def get(name: str) -> Any:
        if f"{module.__name__}.{name}" in _OUR_OWN:
            return drop_in_for(getattr(module, name))
        value = getattr(module, name)
        if not name.startswith("__"):
            setattr(drop_in_for(module), name, value)  # so that the next look-up is a plain one
        return value

    return get, lambda: dir(module), list(module.__all__)


class _Aliases:
    """Lets ``import arrayproto.numpy.linalg`` and the like give NumPy's own modules."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        original = name.removeprefix("arrayproto.")
        if not name.startswith("arrayproto.numpy.") or original in _OUR_OWN:
            return None
        return ModuleSpec(name, self, origin=original) if find_spec(original) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        sys.modules[module.__name__] = import_module(module.__spec__.origin)


sys.meta_path.insert(0, _Aliases())
