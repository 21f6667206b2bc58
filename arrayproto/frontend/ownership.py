"""Telling from reference counts whether other code can reach an ndarray's memory."""

import sys
from typing import Any

import numpy as np

from arrayproto.frontend.substitution import item_in
from arrayproto.runtime import views
from arrayproto.runtime.cpu.buffer import PooledBytes


def _count(holder: Any, key: object) -> int:
    return sys.getrefcount(item_in(holder, key))


# The count includes the interpreter's own references, which depend on its version.
_COUNT_OF_ONE = _count([object()], 0) - 1


def references(holder: Any, key: object) -> int:
    """Return how many references there are to ``holder[key]``, counting the holder's own."""
    return _count(holder, key) - _COUNT_OF_ONE


def is_sole_owner(holder: Any, key: object) -> bool:
    """Tell whether the memory of the ndarray in a place can be reached only through that place."""
    if references(holder, key) > 1:
        return False
    link: list[Any] = [item_in(holder, key)]
    while type(link[0]) is views.Elements or (
        type(link[0]) is np.ndarray and not link[0].flags.owndata
    ):
        owner, link[0] = link[0], link[0].base
        if link[0] is None or references(link, 0) > 2:  # The list has one, and `owner` the other.
            return False
        del owner
    return type(link[0]) in (np.ndarray, PooledBytes)
