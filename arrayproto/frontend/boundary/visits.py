"""The arrays of one call into a library: unwrapped on the way in, and wrapped on the way out."""

from operator import is_
from typing import Any

import numpy as np

from arrayproto.common import devices, limits
from arrayproto.common.hooks import Cause
from arrayproto.common.objects import is_a
from arrayproto.common.settings import setting
from arrayproto.common.trees import branches_of, is_argument_container, with_branches
from arrayproto.core.handle import Handle, backend_of, storage_of, view_of
from arrayproto.core.interop.buffers import watch
from arrayproto.core.mirrors import Mirrors
from arrayproto.frontend.boundary.openers import OPENERS, WHOLE_PROGRAM
from arrayproto.frontend.boundary.sites import DEVICE
from arrayproto.frontend.ownership import is_sole_owner, references
from arrayproto.frontend.substitution import Substitution, places_in_container
from arrayproto.jit.ir.ops import DTYPES

_MOST_RESULTS = 64  # A longer list is the library's data, and no set of results.


def handed_over(result: Any, levels: int = 2) -> object:
    """Return a callback's result with ndarrays. Containers are copied, since they may be kept."""
    if is_a(result, Handle):
        return result._export(Cause.LIBRARY)
    if not levels or not is_argument_container(result):
        return result
    parts = [handed_over(part, levels - 1) for part in branches_of(result)]
    is_same = all(map(is_, parts, branches_of(result)))
    return result if is_same else with_branches(result, parts)


class Visit:
    """One call's wrapped arrays, each with the ndarray that stands in for it.

    Attributes
    ----------
    arguments : tuple
        What to pass. Lists and dicts are the caller's own, and hold ndarrays until the end.
    arrays : list
        The wrapped arrays among them.
    """

    def __init__(self, arguments: tuple[object, ...]) -> None:
        self._mirrors: Mirrors | None = None
        self.arrays: list[Handle] = []
        unwrapping = Substitution(self._stand_in)  # Keeping it would make a cycle of references.
        self.arguments: tuple[object, ...] = unwrapping(arguments)
        self._originals, self._changed = unwrapping.reversed(), list(unwrapping.changed.values())
        del unwrapping
        self._counts = self._count_references()
        if self._mirrors is not None:
            self._mirrors.fill()

    def _stand_in(self, value: object) -> object:
        if not is_a(value, Handle):
            return value
        self.arrays.append(value)
        if storage_of(value) is None:
            return view_of(value)
        if not backend_of(value).is_remote:
            return value._export(Cause.LIBRARY)
        self._mirrors = self._mirrors or Mirrors(None)
        return self._mirrors.copy_of(value, is_written=True)

    def _count_references(self) -> list[int]:
        return [references(places, 0) for places in self._changed]

    def end(self, box: list[Any]) -> Any:
        """Take back the library's writes, and return its result.

        That is in `box`, which must be the only reference to it. After an error the box is empty.
        """
        if self._mirrors is not None:
            self._mirrors.write_back()
        if self._changed:
            self._restore_containers(has_failed=not box)
        result = self._result(box, 0) if box else None
        if self._mirrors is not None:
            self.arguments, self._originals, box[:] = (), {}, ()
            for copy, device in self._mirrors.release():
                watch(copy, f"an array on {device}")
        return result

    def _restore_containers(self, has_failed: bool) -> None:
        """Put the wrapped arrays back, unless the library has kept the list and shares them."""
        counts, restoring = (
            self._count_references(),
            Substitution(None, lambda x: (), self._originals),
        )
        for (container, _), before, after in zip(self._changed, self._counts, counts, strict=True):
            if after <= before or has_failed or self._mirrors is not None:
                restoring.go_through(places_in_container(container))

    def _result(self, holder: Any, key: int) -> Any:
        if id(holder[key]) in self._originals:
            return self._originals[id(holder[key])][1]
        if type(holder[key]) is np.ndarray:
            return self._wrapped(holder, key)
        is_sequence = is_argument_container(holder[key]) and type(holder[key]) is not dict
        is_ours = is_sequence and references(holder, key) == 1
        if not is_ours or len(holder[key]) > _MOST_RESULTS:
            return holder[key]
        parts = holder[key]
        return with_branches(parts, [self._result(parts, i) for i in range(len(parts))])

    def _wrapped(self, holder: Any, key: int) -> Any:
        is_new = holder[key].size >= limits.RETURNED_SIZE and is_sole_owner(holder, key)
        array = holder[key]
        if is_new:
            prototype = self._prototype()
            is_wanted = prototype is not None and array.dtype in DTYPES and array.flags.writeable
            return prototype._adopted(array) if is_wanted else array
        if array.base is None or array.dtype not in DTYPES:
            return array
        # A plain view would keep its array shared, or on a device would lose what is written to it.
        in_memory = (x for x in self.arrays if storage_of(x) and not backend_of(x).is_remote)
        for view in (x._viewed_if_alias(array) for x in in_memory):
            if view is not None:
                return view
        view = None if self._mirrors is None else self._mirrors.view_for(array)
        return array if view is None else view

    def _prototype(self) -> Any:
        """Return the prototype for results, or None if this thread wants them plain."""
        device = DEVICE.get() or (setting("device") if WHOLE_PROGRAM in OPENERS else None)
        if device is None:
            return None
        return (
            self.arrays[0]._pick_prototype(self.arrays)
            if self.arrays
            else devices.prototype(device)
        )
