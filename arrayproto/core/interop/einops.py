"""Lets einops take wrapped arrays. It finds its backends among the subclasses of its own base."""

from typing import Any

from arrayproto.common.imports import when_imported


def register(array_type: type) -> None:
    """Make einops treat a type as it does ndarrays, now or when it is imported."""

    def is_appropriate_type(self: object, tensor: object) -> bool:
        return isinstance(tensor, array_type)

    def add_backend(backends: Any) -> None:
        names = {"framework_name": "arrayproto", "is_appropriate_type": is_appropriate_type}
        # The module has to keep it, since a base refers to its subclasses only weakly.
        backends.ArrayProtoBackend = type("ArrayProtoBackend", (backends.NumpyBackend,), names)

    when_imported("einops._backends", add_backend)
