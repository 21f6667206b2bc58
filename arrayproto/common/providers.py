"""How a lower layer reaches a higher one, which it must not import, and only when it needs it.

It asks for a role. The package's root, which is above all layers, says which module has each.
"""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any, TypeVar

_T = TypeVar("_T")

# By role, the name of the module.
ROLES: dict[str, str] = {}


@cache
def provider(role: str) -> ModuleType:
    """Return the module that has a role, which is imported at first use."""
    return import_module(ROLES[role])


def public(item: _T, module: str = "arrayproto") -> _T:
    """Make a function, or a class and its methods, report a public module. Pickles name that."""
    for part in (item, *(vars(item).values() if isinstance(item, type) else ())):
        if part is item or isinstance(part, FunctionType):
            part.__module__ = module
    return item


def publish(names: dict[str, Any]) -> None:
    """Do as `public` does for all that a public module exports, given its globals."""
    for item in map(names.__getitem__, names["__all__"]):
        if str(getattr(item, "__module__", "")).startswith("arrayproto."):
            public(item, names["__name__"])


class ModuleAliases:
    """A finder for ``sys.meta_path``, through which a module is imported under another name."""

    def __init__(self, original_of: Callable[[str], str | None]) -> None:
        self._original_of = original_of

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        """Return the specification of an alias, or None for any other module."""
        original = self._original_of(name)
        return ModuleSpec(name, self, origin=original) if original else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Leave it to Python to make the placeholder."""

    def exec_module(self, module: Any) -> None:
        """Put the original in the placeholder's place."""
        sys.modules[module.__name__] = import_module(module.__spec__.origin)
