"""Looking at objects without running their code, since a proxy or a mock may claim anything."""

from typing import TYPE_CHECKING, Any

__all__ = ["attributes_of", "is_a"]

if TYPE_CHECKING:
    from builtins import isinstance as is_a
else:

    def is_a(value: object, kinds: Any) -> bool:
        """Do as ``isinstance`` does, by the real type and not by ``__class__``."""
        return issubclass(type(value), kinds)


def attributes_of(value: object) -> dict[str, Any]:
    """Do as ``vars`` does, or return an empty dict for an object that has none."""
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return {}
    return attributes if type(attributes) is dict else {}
