"""Copy-on-write snapshots, which take no memory of their own until their array is overwritten."""

from typing import Any

import numpy as np

from arrayproto.autodiff.tape import Variable
from arrayproto.common import compiled
from arrayproto.common.locking import LOCK
from arrayproto.core.handle import Proxy, storage_of, view_of


@compiled.mirrored
class Snapshot:
    """The values that an ndarray or one of our arrays had when this was made.

    Attributes
    ----------
    array : array
        It has those values, and must not be written.
    source : Variable, int or None
        The array's variable, or its position among the results of the node that has saved it.
    """

    __slots__ = ("__weakref__", "array", "source")

    def __init__(self, array: Any, source: Variable | int | None) -> None:
        self.array, self.source = array, source
        held = array._held if isinstance(array, Proxy) else array
        storage = None if isinstance(held, np.ndarray) else storage_of(held)
        with LOCK:
            if storage is None or storage.is_shared:
                self.detach()
            else:
                # Use a new handle, since the program's own may yet turn into a tracked array.
                is_handle = held is array
                self.array = array._new_like(view_of(array), storage) if is_handle else array.view()
                storage.watch(self)

    def detach(self) -> None:
        """Move to a copy, which for a large array is pending."""
        self.array = self.array.copy("K")
