"""Arrays with ``requires_grad``, and how an array starts and stops tracking in place."""

import sys
import weakref
from typing import Any

from arrayproto.autodiff import interception
from arrayproto.autodiff.tape import LEAVES, TapeNode, Variable
from arrayproto.autodiff.tracks import Track, holder, is_inexact, track_of, value_of, variable_of
from arrayproto.common.errors import GradientError
from arrayproto.core.handle import Slots, Tracer, become, storage_of, twin_of, view_of


class _LeafReference(weakref.ref[Track]):
    """What a leaf's node saves. While it lives, some array may carry a gradient into a library."""

    def __init__(self, track: Track) -> None:
        self._hold = interception.hold()


def _transplant(source: Slots, target: Slots) -> None:
    """Give the `target` array the type and the state of the `source`."""
    try:
        become(target, source)
    except TypeError:
        raise GradientError(
            f"a {type(target).__name__} cannot start tracking; give its class __slots__ = ()"
        ) from None


def start_tracking(array: Any) -> None:
    """Turn one of our other arrays into a tracked constant, in place."""
    if not is_inexact(array):
        raise GradientError(f"only floats have gradients, not {array.dtype}; use .astype(float)")
    _transplant(Tracer.of(Track(twin_of(array))), array)


def replace_value(array: Any, value: Any) -> None:
    """Give an array other memory, of any device, shape or dtype, and keep it the same object."""
    is_leaf = array.requires_grad
    if value is not value_of(array):
        _transplant(value, array)
        array.requires_grad = is_leaf


def accept_write(array: Any) -> None:
    """Track an array that is about to receive tracked values, unless a view would miss that."""
    held = holder([array])
    # Do not count the array's own reference, the argument of `getrefcount`, or our `storage`.
    if (storage := storage_of(held)) is None:
        others, is_shared = sys.getrefcount(view_of(held)) - 2, view_of(held).base is not None
    else:
        storage.notify_watchers()  # they have handles of their own
        others, is_shared = sys.getrefcount(storage_of(held)) - 3, storage.is_shared
    if array.base is not None or others > 0 or is_shared:
        raise GradientError(
            "tracked values cannot be written into an array that is not tracked and has views, or "
            "is one; make it with np.zeros_like(x) or like=x, where x is tracked"
        )
    start_tracking(array)


def set_requires_grad(array: Any, wanted: bool) -> None:
    """Make a tracked array a leaf, or a leaf an ordinary array."""
    track = track_of(array)
    is_result = variable_of(array) is not None and not track.is_leaf
    if is_result and not wanted:
        raise GradientError("this array is a tracked result; use x.detach() for one that is not")
    if not wanted:
        track.variable, track.is_leaf, track.version = None, False, track.version + 1
        _transplant(track.value, array)
    elif not (is_result or track.is_leaf):
        track = array._track = Track(value_of(array))
        node = TapeNode("leaf", None, (), [track.value], LEAVES)
        track.variable, track.is_leaf, node.saved = Variable(node, 0), True, _LeafReference(track)
