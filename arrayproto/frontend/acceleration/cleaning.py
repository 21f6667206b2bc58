"""Take the wrappers out of all that the caller of an accelerated function can reach.

A wrapper on loan turns back into its ndarray, and a new one is converted. Those that the caller had
before the call stay as they are, and so do those on loan to another thread.
"""

import gc
from collections.abc import Callable
from types import (
    AsyncGeneratorType,
    CellType,
    CodeType,
    CoroutineType,
    FrameType,
    FunctionType,
    GeneratorType,
    ModuleType,
    TracebackType,
)
from typing import Any

import numpy as np

from arrayproto.backends.api import evaluate
from arrayproto.common.objects import attributes_of, is_a
from arrayproto.core import batches, pending
from arrayproto.core.handle import Slots
from arrayproto.frontend.acceleration.reach import Reach, places_in, slots_of
from arrayproto.frontend.acceleration.variables import ClassAttributes, Fields, cells_of
from arrayproto.frontend.source.functions import is_users
from arrayproto.frontend.substitution import Places, Replacements, Substitution

Convert = Callable[[Any], object]

# They lead to the whole program, or have variables that cannot be assigned.
_DEAD_ENDS = (
    ModuleType,
    CodeType,
    FrameType,
    TracebackType,
    GeneratorType,
    CoroutineType,
    AsyncGeneratorType,
)


class Cleaning:
    """The end of one call.

    Parameters
    ----------
    reach : Reach
        What the call could reach when it began.
    originals : dict
        What has been put in the place of the caller's ndarrays and tuples, and those themselves.
    unwrap : callable
        Converts a new wrapper, and returns anything else as it is.
    """

    def __init__(self, reach: Reach, originals: Replacements, unwrap: Convert) -> None:
        self._reach, self._originals, self._unwrap = reach, originals, unwrap
        self._known = originals | reach.opened

    def evaluate_together(self, places: list[Places]) -> None:
        """Compute the new wrappers in some places at once, so that they share their kernels."""
        if pending.STORAGES or batches.QUEUE:
            walk = Substitution(places_in=self._reach.places_to_clean)
            walk.go_through(places)
            found = (value for value, _ in walk.done.values() if is_a(value, Slots))
            evaluate([array for array in found if id(array) not in self._reach.wrapped])

    def clean(self, places: list[Places], on_loan: set[int]) -> None:
        """Convert the wrappers in some places, and in all that those hold."""

        def convert(value: object) -> object:
            stays = id(value) in self._reach.wrapped or id(value) in on_loan
            return value if stays else self._unwrap(value)

        walk = Substitution(convert, self._reach.places_to_clean, self._originals)
        walk.go_through(places)
        # The result may hold the caller's own wrapped arrays, and must not pass them over.
        self._known |= {
            key: pair
            for key, pair in walk.done.items()
            if pair[0] is not pair[1] or not is_a(pair[0], Slots)
        }

    def restore(self, places: list[Places]) -> None:
        """Only put back the caller's ndarrays, wherever the call has moved their wrappers."""
        Substitution(None, self._reach.places_to_clean, self._originals).go_through(places)

    def result(self, value: object, convert_other: Convert) -> Any:
        """Return a result with no wrapper. One that `clean` has met becomes the same ndarray."""
        return Substitution(lambda x: convert_other(self._unwrap(x)), places_in, self._known)(value)


def clean_everywhere(
    places: list[Places], originals: Replacements, unwrap: Convert, since: int
) -> bool:
    """Search with no limit for the arrays whose serial numbers are above `since`.

    That goes into other libraries' objects too. Tell whether anything was found.
    """

    def convert(value: Any) -> object:
        return unwrap(value) if is_a(value, Slots) and value._serial > since else value  # type: ignore[attr-defined]

    walk = Substitution(convert, _all_places_in, originals)
    walk.go_through(places)
    return bool(walk.changed)


def _all_places_in(value: Any) -> list[Places]:
    kind: Any = type(value)
    if issubclass(kind, _DEAD_ENDS) or kind.__module__.startswith("arrayproto"):
        return []
    if issubclass(kind, BaseException):
        return [(Fields(value), [BaseException.args]), *places_in(vars(value))]
    if issubclass(kind, type):
        return [(ClassAttributes(value), list(vars(value)))] if is_users(value) else []
    if kind is FunctionType:
        return [*cells_of(value), *places_in(vars(value))] if is_users(value) else []
    if kind is CellType:
        return [(Fields(value), [CellType.cell_contents])]
    if issubclass(kind, np.ndarray):
        return [(value, list(np.ndindex(value.shape)))] if value.dtype == object else []
    if kind in (list, dict):
        return places_in(value)
    places = [*places_in(value), (Fields(value), slots_of(kind))]
    places += places_in(attributes_of(value))
    # What only the collector can see cannot be assigned, but may be a list or a dict that can.
    inner = [part for part in gc.get_referents(value) if not is_a(part, Slots)]
    return [*places, (inner, range(len(inner)))]
