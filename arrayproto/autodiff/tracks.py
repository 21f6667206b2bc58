"""The state of a tracked array: its values, its place on the tape, and what it is a view of.

The values alias and are written just as without tracking. On the tape nothing changes: a write
gives the array that owns the memory a new variable, and its views derive theirs when next used.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from arrayproto.autodiff.snapshots import Snapshot
from arrayproto.autodiff.tape import IS_RECORDING, NUMBERS, Node, Pull, Variable
from arrayproto.common.trees import instances_in
from arrayproto.core.handle import Handle, Proxy, Tracer, refuse_masked

OURS: Any = Handle, Proxy, Tracer


class View(NamedTuple):
    """A way to make a view of any array.

    Attributes
    ----------
    make : callable
        Returns the view.
    spread : callable
        Takes the view's gradient and the form of the array, and returns the array's gradient.
    is_whole : bool
        Whether the view has every element of the array.
    """

    name: str
    make: Callable[[Any], Any]
    spread: Callable[[Any, Any], Any]
    is_whole: bool


class Track:
    """What a tracked array is. Read `value` and `variable` only after `current`.

    Attributes
    ----------
    value : array
        An array of one of our other types.
    variable : Variable or None
        None for a constant.
    number : int
        Tells when it was made, as a node's does.
    parent, view
        What it is a view of, and how.
    root : Track or None
        For a view, the track that owns the memory.
    version : int
        How often the root has been written, as far as this track has taken note.
    is_lent : bool
        Whether the values are somebody else's, and have to be copied before a write.
    is_scalar : bool
        Whether NumPy would have a scalar here, which ``+=`` replaces instead of changing it.
    is_leaf : bool
        Whether the user has set ``requires_grad``.
    grad : array or None
        What ``backward`` has added up for a leaf.
    """

    parent: "Track | None" = None
    root: "Track | None" = None
    view: Any = None
    version = 0
    is_lent = is_scalar = is_leaf = False
    grad: Any = None

    def __init__(self, value: Any, variable: Variable | None = None) -> None:
        self.value, self.variable, self.number = value, variable, next(NUMBERS)

    def viewed(self, view: View, value: Any) -> "Track":
        """Return the track of a view, whose values are at hand."""
        child = Track(value)
        child.parent, child.root, child.view = self, self.root or self, view
        child._derive()
        return child

    def _derive(self) -> None:
        parent: Any = self.parent
        self.version, self.variable, view = parent.version, None, self.view
        if parent.variable is not None:
            form = parent.variable.form

            def pull(gradients: list[Any], saved: Any, wanted: Any) -> list[Any]:
                return [view.spread(gradients[0].value, form)]

            self.variable = Variable(Node(view.name, pull, [parent.variable], [self.value]), 0)
            self.variable.node.lasts = True  # it saves nothing, and the view may be used again

    def current(self) -> "Track":
        """Catch up with the writes into the same memory, and return this track."""
        if self.root is not None and self.version != self.root.version:
            stale: list[Any] = [self]
            while stale[-1].parent.version != self.root.version:
                stale.append(stale[-1].parent)
            for track in reversed(stale):
                track.value = track.view.make(track.parent.value)
                track._derive()
        return self


def tracked(value: Any, variable: Variable | None = None) -> Any:
    """Return a tracked array."""
    return Tracer.of(Track(value, variable))


def value_of(operand: Any) -> Any:
    """Return an operand without tracking."""
    return operand._track.current().value if isinstance(operand, Tracer) else operand


def variable_of(operand: Any) -> Variable | None:
    """Return an operand's variable, or None if nobody can want its gradient."""
    variable = operand._track.current().variable if isinstance(operand, Tracer) else None
    return variable if variable is not None and variable.is_live else None


def holder(values: Any) -> Any:
    """Return the handle that holds the first of our arrays among some values, or None."""
    array = next(map(value_of, instances_in(values, OURS)), None)
    return array._held if isinstance(array, Proxy) else array


def as_array(value: Any, near: Any) -> Any:
    """Return a value as one of our arrays: itself, or one on the device of those `near` it."""
    if isinstance(value, OURS):
        return value
    refuse_masked(value)
    return holder(near)._adopted(np.asarray(value))


def copied_to(prototype: Any, plain: Any) -> Any:
    """Return a copy of an ndarray that is like one of our arrays."""
    return (
        prototype._copied(plain)
        if prototype._needs_storage(plain)
        else prototype._new_like(plain.copy("K"), None)
    )


def unit(scalar: Any) -> Any:
    """Return the gradient of a tracked scalar by itself. An upload would wait for the device."""
    return np.ones(1, scalar.dtype, like=holder([scalar])).reshape(scalar.shape)


def is_inexact(value: Any) -> bool:
    """Tell whether a value is of floats or complex numbers, and so can carry a gradient."""
    return hasattr(value, "dtype") and value.dtype.kind in "fc"


def lifted(value: Any) -> Any:
    """Return one of our arrays as a constant that tracked values can be written into."""
    can_track = IS_RECORDING.get() and isinstance(value, Handle | Proxy) and is_inexact(value)
    return tracked(value) if can_track else value


class _Kept(NamedTuple):
    """A saved array, with its variable or its position among the results of the same node."""

    snapshot: Snapshot
    source: Variable | int | None


def kept(value: Any, position: int | None = None) -> Any:
    """Return what to save of a value, or of the result at a `position`, for the backward pass."""
    if isinstance(value, (*OURS, np.ndarray)):
        return _Kept(
            Snapshot(value_of(value)), variable_of(value) if position is None else position
        )
    if type(value) in (list, tuple):
        return type(value)(map(kept, value))
    return {name: kept(item) for name, item in value.items()} if type(value) is dict else value


def restored(saved: Any, node: Node) -> Any:
    """Undo `kept`. If the backward pass is being recorded, the arrays are tracked again."""
    if type(saved) is _Kept:
        array, source = saved.snapshot.array, saved.source
        if source is None or not IS_RECORDING.get():
            return array
        return tracked(array, Variable(node, source) if isinstance(source, int) else source)
    if type(saved) in (list, tuple):
        return type(saved)(restored(item, node) for item in saved)
    return {k: restored(v, node) for k, v in saved.items()} if type(saved) is dict else saved


def record(
    name: str, pull: Pull, inputs: Sequence[Any], results: Sequence[Any], save: Callable[[], Any]
) -> list[Any]:
    """Put an operation on the tape, and return its results as the caller should see them.

    `save` returns the values to keep. It is not called if no input is being differentiated.
    """
    if not IS_RECORDING.get():
        return list(results)
    variables, node = list(map(variable_of, inputs)), None
    if any(variables):
        node = Node(name, pull, variables, results)
        node.saved = save()
    seen = []
    for position, result in enumerate(results):
        if is_inexact(result):
            result = tracked(result, None if node is None else Variable(node, position))
            result._track.is_scalar = not result._track.value.ndim
        seen.append(result)
    return seen
