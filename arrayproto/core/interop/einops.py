"""Lets einops take wrapped arrays. It finds its backends among the subclasses of its own base."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_BACKENDS = "einops._backends"


def _add_backend(backends: Any, array_type: type) -> None:
    def is_appropriate_type(self: object, tensor: object) -> bool:
        return isinstance(tensor, array_type)

    names = {"framework_name": "arrayproto", "is_appropriate_type": is_appropriate_type}
    # The module has to keep it, since a base refers to its subclasses only weakly.
    backends.ArrayProtoBackend = type("ArrayProtoBackend", (backends.NumpyBackend,), names)


class _Watch:
    """Waits among the import system's finders, so that einops is never imported on our account."""

    def __init__(self, array_type: type) -> None:
        self._array_type = array_type

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != _BACKENDS:
            return None
        sys.meta_path.remove(self)
        spec: Any = find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_add(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == _BACKENDS:
                _add_backend(module, self._array_type)

        spec.loader.exec_module = execute_and_add
        return spec  # type: ignore[no-any-return]


def register(array_type: type) -> None:
    """Make einops treat a type as it does ndarrays, now or when it is imported."""
    if _BACKENDS in sys.modules:
        _add_backend(sys.modules[_BACKENDS], array_type)
    else:
        sys.meta_path.insert(0, _Watch(array_type))
