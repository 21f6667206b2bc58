"""From graphs to kernels. Its one public name is `compile`, for expressions in strings."""

from typing import Any

from arrayproto.common.providers import provider

__all__ = ["compile"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(provider("expressions"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
