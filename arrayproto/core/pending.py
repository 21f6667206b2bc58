"""The storages whose contents may still be pending."""

import weakref
from itertools import islice
from typing import Protocol

from arrayproto.common import compiled
from arrayproto.common.hooks import Cause
from arrayproto.jit.ir.nodes import Node
from arrayproto.runtime.base import Backend


class Holder(Protocol):
    """A storage, as far as the code that it depends on needs to know it."""

    backend: Backend
    value: Node | None

    @property
    def is_pending(self) -> bool:
        """Whether the contents are still a recipe."""

    def materialise(self, cause: Cause) -> object:
        """Compute the contents."""


Reference = weakref.ref[Holder]
STORAGES: dict[Reference, None] = {}  # the oldest first


def remember(storage: Holder) -> Reference:
    """Add a storage, until it dies or is forgotten. Return the reference that stands for it."""
    reference = weakref.ref(storage, forget)
    STORAGES[reference] = None
    return reference


@compiled.hook("forget")
def forget(reference: Reference, storages: dict[Reference, None] = STORAGES) -> None:
    """Drop a storage that has died or has a buffer. The default argument outlives the module."""
    storages.pop(reference, None)


def values(newest: int | None = None) -> list[Node]:
    """Return the pending values that the program can still ask for, the newest first."""
    storages = (reference() for reference in islice(reversed(STORAGES.copy()), newest))
    return [s.value for s in storages if s is not None and s.is_pending and s.value is not None]


compiled.link(pending=STORAGES, forget=forget)
