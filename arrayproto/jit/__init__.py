"""From graphs to kernels. Its one public name is `compile`, for expressions in strings."""

from importlib import import_module
from typing import Any

__all__ = ["compile"]


def __getattr__(name: str) -> Any:
    # It needs the whole library, which in turn needs this package.
    if name in __all__:
        return getattr(import_module("arrayproto.frontend.expressions"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
