"""Give the drop-in modules whatever NumPy's have and they do not define."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from arrayproto.common.providers import ModuleAliases

OUR_OWN = "numpy.fft", "numpy.random", "numpy.testing"


def forwarding(
    drop_in: str, module: ModuleType, stand_ins: Callable[[], dict[str, object]] = dict
) -> tuple[Callable[[str], object], Callable[[], list[str]], list[str]]:
    """Return the ``__getattr__``, ``__dir__`` and ``__all__`` of the drop-in for a module.

    `stand_ins` returns the names that are ours. It is called only once the program uses a name.
    After that nothing is imported, which would fail in a finaliser that runs at exit.
    """
    names, stand_ins = vars(sys.modules[drop_in]), cache(stand_ins)

    def get(name: str) -> object:
        value = getattr(module, name)
        if name.startswith("__"):
            return value
        if f"{module.__name__}.{name}" in OUR_OWN:
            return import_module(f"{drop_in}.{name}")
        names[name] = stand_ins().get(name, value)  # so that the next look-up is a plain one
        return names[name]

    return get, lambda: dir(module), list(module.__all__)


def _numpys_own(name: str) -> str | None:
    """Return which of NumPy's modules ``import arrayproto.numpy.linalg`` or the like gives."""
    original = name.removeprefix("arrayproto.")
    is_alias = name.startswith("arrayproto.numpy.") and original not in OUR_OWN
    return original if is_alias and find_spec(original) else None


sys.meta_path.insert(0, ModuleAliases(_numpys_own))
