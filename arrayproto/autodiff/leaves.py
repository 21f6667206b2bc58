"""Arrays with ``requires_grad``, whose gradients `backward` adds up."""

import sys
import weakref
from typing import Any

import numpy as np

from arrayproto.autodiff.backward import pull_back
from arrayproto.autodiff.tape import LEAVES, Node, Variable
from arrayproto.autodiff.tracks import (
    Track,
    as_array,
    holder,
    is_inexact,
    unit,
    value_of,
    variable_of,
)
from arrayproto.backends.api import storages_in
from arrayproto.common.errors import GradientError
from arrayproto.core.handle import Slots, Tracer, become, storage_of, twin_of, view_of
from arrayproto.core.storage import materialise_together


def _transplant(source: Slots, target: Slots) -> None:
    """Make one array object be what another is."""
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
    is_small = storage_of(held) is None
    if not is_small:
        storage_of(held).notify_watchers()  # they have handles of their own
    # One reference is the array's own, and one the argument.
    others = sys.getrefcount(view_of(held) if is_small else storage_of(held)) - 2
    is_shared = view_of(held).base is not None if is_small else storage_of(held).is_shared
    if array.base is not None or others > 0 or is_shared:
        raise GradientError(
            "tracked values cannot be written into an array that is not tracked and has views, or "
            "is one; make it with np.zeros_like(x) or like=x, where x is tracked"
        )
    start_tracking(array)


def set_requires_grad(array: Any, wanted: bool) -> None:
    """Make a tracked array a leaf, or a leaf an ordinary array."""
    track = array._track
    if variable_of(array) is not None and not track.is_leaf:
        if not wanted:
            raise GradientError(
                "this array is a tracked result; use x.detach() for one that is not"
            )
    elif not wanted:
        track.variable, track.is_leaf, track.version = None, False, track.version + 1
        _transplant(track.value, array)
    elif not track.is_leaf:
        track = array._track = Track(value_of(array))
        node = Node("leaf", None, (), [track.value], LEAVES)
        track.variable, track.is_leaf, node.saved = Variable(node, 0), True, weakref.ref(track)


def backward(result: Any, gradient: Any, retain_graph: bool | None, create_graph: bool) -> None:
    """Add to the ``grad`` of each leaf that a result depends on."""
    variable = variable_of(result)
    if variable is None or LEAVES not in variable.node.origins:
        raise GradientError("this result depends on no array with requires_grad = True")
    if gradient is None and (result.size != 1 or result.dtype.kind != "f"):
        raise GradientError(
            f"backward() needs a real scalar, not {result.dtype} of shape {result.shape}; "
            "reduce it, as with .sum(), or pass its gradient"
        )
    if gradient is not None and np.shape(gradient) != result.shape:
        raise ValueError(f"the gradient has the shape {np.shape(gradient)}, not {result.shape}")
    seed = unit(result) if gradient is None else gradient
    seed = as_array(np.array(seed) if isinstance(seed, np.ndarray) else seed, [result])
    retains = create_graph if retain_graph is None else retain_graph
    ends = pull_back([(variable, seed)], LEAVES, lambda n: n.name == "leaf", create_graph, retains)
    leaves = []
    for end, total in ends.items():
        track = end.node.saved()
        if track is not None and track.variable == end:
            term = total.own() if create_graph else value_of(total.own())
            track.grad = term if track.grad is None else as_array(track.grad + term, [term])
            leaves.append(track)
    del ends
    materialise_together(storages_in([result, *(track.grad for track in leaves)]))
