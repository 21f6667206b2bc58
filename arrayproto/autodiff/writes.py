"""Writes into tracked arrays, and through their views."""

import math
from typing import Any

import numpy as np

from arrayproto.autodiff import tracks
from arrayproto.autodiff.gradients import Gradient, is_mask
from arrayproto.autodiff.tape import IS_RECORDING, WRITABLE_FROM, Pullback, TapeNode, Variable
from arrayproto.autodiff.tracks import Track, holder, packed, track_of, value_of, variable_of
from arrayproto.backends.interface.indexing import is_basic
from arrayproto.common.errors import GradientError
from arrayproto.common.trees import instances_in, map_instances
from arrayproto.core.handle import Duck, Tracer, storage_of, view_of
from arrayproto.ops.fused.assignment import is_same_view


def writable(array: Tracer) -> Track:
    """Return an array's track, once its values may be written."""
    track = track_of(array)
    root = track.root or track
    if root.is_leaf and IS_RECORDING.get():
        raise GradientError(
            "an array with requires_grad cannot be written, since its gradient is that of its "
            "present values; write into a .copy(), or to update it, do so under ap.no_grad()"
        )
    if root.number < WRITABLE_FROM.get():
        raise GradientError(
            "a function under checkpoint runs twice, so it may write only into its arguments; "
            "pass this array in"
        )
    if root.is_borrowed:
        root.value, root.is_borrowed = root.value.copy("K"), False
        root.version += 1
    return track.current()


def _last_writers(key: Any, g: Duck) -> Any:
    """Return which of the values assigned under a key are not overwritten by a later one."""
    probe = np.empty(g.shape, np.intp, like=holder([g]))
    shape = probe[key].shape
    numbers = np.arange(math.prod(shape), like=probe).reshape(shape)
    probe[key] = numbers
    return probe[key] == numbers


def _pull_assignment(gradients: list[Gradient], key: Any, wanted: list[bool]) -> list[object]:
    (gradient,), new = gradients, None
    if wanted[1]:
        new = gradient.value[key]
        if not (is_basic(key) or is_mask(key)):
            new = np.where(_last_writers(key, gradient.value), new, 0)
        elif wanted[0] and is_basic(key):
            new = new.copy()
    if wanted[0]:
        gradient.own()[key] = 0
    return [gradient, new]


def _pull_addition(gradients: list[Gradient], key: object, wanted: list[bool]) -> list[object]:
    g = gradients[0].value
    return [g, g[key].copy() if wanted[1] else None]


def _pull_through(gradients: list[Gradient], view: Any, wanted: list[bool]) -> list[object]:
    """Split the gradient of an array between what it was, and a view that has been written."""
    (gradient,) = gradients
    if view.is_whole or not wanted[0]:
        return [None, view.make(gradient.value)]
    part = view.make(gradient.value).copy("K") if wanted[1] else None
    view.make(gradient.own())[...] = 0
    return [gradient, part]


def _record_write(
    track: Track, pull: Pullback, before: Variable | None, new: Variable | None, saved: object
) -> Variable | None:
    """Return an array's variable after a write, given the one before and that of the new values."""
    if before is None and new is None:
        return None
    node = TapeNode("assignment", pull, [before, new], [track.value])
    node.saved = saved
    return Variable(node, 0)


def _rebind(track: Track, variable: Variable | None) -> None:
    """Give an array a new variable, and likewise each array that it is a view of."""
    while track.parent is not None:
        view, track = track.view, track.parent
        before = None if view.is_whole else track.variable
        variable = _record_write(track, _pull_through, before, variable, view)
    track.variable = variable
    track.version += 1


def _is_everything(key: object) -> bool:
    items = key if type(key) is tuple else (key,)
    return all(item is Ellipsis or (type(item) is slice and item == slice(None)) for item in items)


def _is_already_there(track: Track, key: object, value: object) -> bool:
    """Tell whether an assignment is only the one that ends ``a[s] += b``."""
    if not isinstance(value, Tracer) or track_of(value).parent is not track or not is_basic(key):
        return False
    target, source = holder([track.value])[key], holder([value])
    if not isinstance(target, tracks.OURS):
        return False
    if storage_of(target) is not None:
        return is_same_view(target, source)
    return bool(view_of(target).__array_interface__ == view_of(source).__array_interface__)


def as_operand(value: object, prototype: Tracer) -> object:
    """Return nested lists that have tracked arrays in them as one array, and all else as it is."""
    has_tracked = type(value) in (list, tuple) and instances_in(value, Tracer)
    return np.array(value, like=prototype) if has_tracked else value


def assign(array: Tracer, key: object, value: object) -> None:
    """Carry out ``array[key] = value``."""
    track, value = writable(array), as_operand(value, array)
    key = map_instances(value_of, key, Tracer)
    if _is_already_there(track, key, value):
        return
    new, saved = variable_of(value), packed(key) if IS_RECORDING.get() else None
    track.value[key] = value_of(value)
    if IS_RECORDING.get():
        before = None if _is_everything(key) else variable_of(array)
        _rebind(track, _record_write(track, _pull_assignment, before, new, saved))


def add_at(array: Tracer, key: Any, value: object) -> None:
    """Carry out ``np.add.at(array, key, value)``."""
    track = writable(array)
    new, saved = variable_of(value), packed(key) if IS_RECORDING.get() else None
    np.add.at(track.value, key, value_of(value))
    if IS_RECORDING.get():
        _rebind(track, _record_write(track, _pull_addition, variable_of(array), new, saved))
