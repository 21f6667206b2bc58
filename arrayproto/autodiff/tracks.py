"""The state of a tracked array: its values, its place on the tape, and what it is a view of.

The values alias and are written just as they are without tracking. The tape is never modified: a
write gives the array that owns the memory a new variable, and its views derive theirs at next use.
"""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arrayproto.autodiff.snapshots import Snapshot
from arrayproto.autodiff.tape import IS_RECORDING, NUMBERS, ArraySpec, Pullback, TapeNode, Variable
from arrayproto.common import compiled
from arrayproto.common.trees import instances_in
from arrayproto.core.handle import Duck, Handle, Proxy, Tracer, refuse_masked

# Typed loosely, because code that has tested for these goes on to use the array as NumPy's.
OURS: Any = Handle, Proxy, Tracer


class ViewRule(NamedTuple):
    """How to make a view of any array, and how to take the view's gradient back to that array.

    Attributes
    ----------
    make : callable
        Returns the view.
    pullback : callable
        Takes the view's gradient and the array's shape and dtype, and returns the array's gradient.
    is_whole : bool
        Whether the view has every element of the array.
    """

    name: str
    make: Callable[[Duck], Duck]
    pullback: Callable[[Duck, ArraySpec], object]
    is_whole: bool


@compiled.mirrored
class Track:
    """The state of a tracked array. Read `value` and `variable` only after `current`.

    Attributes
    ----------
    value : array
        An array of one of our other types.
    variable : Variable or None
        None for a constant.
    number : int
        Tells when the track was made, on the same scale as a node's number.
    parent, view
        For a view, the track that it was made from, and the `ViewRule` that made it.
    root : Track or None
        For a view, the track that owns the memory.
    version : int
        How many writes into the root this track has caught up with.
    is_borrowed : bool
        Whether the values belong to the caller, and have to be copied before a write.
    is_scalar : bool
        Whether NumPy would have a scalar here, which ``+=`` replaces instead of changing it.
    is_leaf : bool
        Whether the user has set ``requires_grad``.
    grad : array or None
        What ``backward`` has added up for a leaf.
    """

    __slots__ = (
        *("__weakref__", "grad", "is_borrowed", "is_leaf", "is_scalar", "number", "parent"),
        *("root", "value", "variable", "version", "view"),
    )

    def __init__(self, value: Any, variable: Variable | None = None) -> None:
        self.value, self.variable, self.number = value, variable, next(NUMBERS)
        self.parent: Track | None = None
        self.root: Track | None = None
        self.view: Any = None
        self.grad: Duck | None = None
        self.version = 0
        self.is_borrowed = self.is_scalar = self.is_leaf = False

    @property
    def owner(self) -> "Track":
        """The track that owns the memory: the root of a view, or else this one."""
        return self.root or self

    def viewed(self, view: ViewRule, value: Duck) -> "Track":
        """Return the track of a view, whose values are at hand."""
        child = Track(value)
        child.parent, child.root, child.view = self, self.root or self, view
        child._derive()
        return child

    def _derive(self) -> None:
        parent: Any = self.parent
        self.version, self.variable, view = parent.version, None, self.view
        if parent.variable is not None:
            spec = parent.variable.spec

            def pull(gradients: list[Any], saved: object, wanted: list[bool]) -> list[object]:
                return [view.pullback(gradients[0].value, spec)]

            self.variable = Variable(TapeNode(view.name, pull, [parent.variable], [self.value]), 0)
            self.variable.node.is_reusable = True  # it saves nothing, and the view may be reused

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


# The state of a tracked array. The slot has no type in core, which cannot import `Track`.
track_of: Callable[[Tracer | Duck], Track] = attrgetter("_track")


def tracked(value: object, variable: Variable | None = None) -> Any:
    """Return a tracked array."""
    return Tracer.of(Track(value, variable))


@compiled.hook("value_of")
def value_of(operand: object) -> Any:
    """Return an operand without tracking."""
    return track_of(operand).current().value if isinstance(operand, Tracer) else operand


@compiled.hook("variable_of")
def variable_of(operand: object) -> Variable | None:
    """Return an operand's variable, or None if nobody can want its gradient."""
    variable = track_of(operand).current().variable if isinstance(operand, Tracer) else None
    return variable if variable is not None and variable.is_live else None


def has_variable(values: object) -> bool:
    """Tell whether recording is on, and a gradient may be wanted for one of some nested values."""
    return IS_RECORDING.get() and any(map(variable_of, instances_in(values, Tracer)))


def holder(values: Any) -> Any:
    """Return the handle that holds the first of our arrays among some values, or None."""
    is_first = type(values) in (list, tuple) and values and isinstance(values[0], OURS)
    array = value_of(values[0] if is_first else next(iter(instances_in(values, OURS)), None))
    return array._held if isinstance(array, Proxy) else array


def as_array(value: object, peers: object) -> Any:
    """Return a value as one of our arrays: itself, or one on the device of its `peers`."""
    if isinstance(value, OURS):
        return value
    refuse_masked(value)
    return holder(peers)._adopted(np.asarray(value))


def as_gradient_of(array: object, gradient: Any) -> Any:
    """Return a gradient with the same values, in mixed precision only if its array is.

    Otherwise a step along it would put the array into mixed precision too.
    """
    if isinstance(gradient, Proxy) and not isinstance(value_of(array), Proxy):
        return gradient._wide()
    return gradient


def copied_to(prototype: Any, plain: NDArray[Any]) -> Any:
    """Return a copy of an ndarray, with the type and the device of one of our arrays."""
    if prototype._needs_storage(plain):
        return prototype._copied(plain)
    return prototype._new_like(plain.copy("K"), None)


def unit(scalar: Duck) -> Duck:
    """Return 1, the gradient of a scalar by itself. It is made on the device: an upload waits."""
    return np.ones(1, scalar.dtype, like=holder([scalar])).reshape(scalar.shape)


def is_inexact(value: object) -> bool:
    """Tell whether a value is of floats or complex numbers, and so can carry a gradient."""
    return hasattr(value, "dtype") and value.dtype.kind in "fc"


def lifted(value: object) -> Any:
    """Return one of our arrays as a constant that tracked values can be written into."""
    can_track = IS_RECORDING.get() and isinstance(value, Handle | Proxy) and is_inexact(value)
    return tracked(value) if can_track else value


def packed(value: object, position: int | None = None) -> Any:
    """Return what to save of a value, or of the result at a `position`, for the backward pass."""
    if isinstance(value, (*OURS, np.ndarray)):
        source = variable_of(value) if position is None else position
        return Snapshot(value_of(value), source)
    if type(value) is list or type(value) is tuple:
        return type(value)(map(packed, value))
    return {name: packed(item) for name, item in value.items()} if type(value) is dict else value


def unpacked(saved: Any, node: Any) -> Any:
    """Undo `packed`. If the backward pass is being recorded, the arrays are tracked again."""
    if type(saved) is Snapshot:
        array, source = saved.array, saved.source
        if source is None or not IS_RECORDING.get():
            return array
        return tracked(array, Variable(node, source) if isinstance(source, int) else source)
    if type(saved) in (list, tuple):
        return type(saved)(unpacked(item, node) for item in saved)
    return {k: unpacked(v, node) for k, v in saved.items()} if type(saved) is dict else saved


def record(
    name: str, pull: Pullback, inputs: Sequence[object], results: list[Any], save: Callable[[], Any]
) -> list[Duck]:
    """Put an operation on the tape, and return its results as the caller should see them.

    `save` returns the values to keep. It is not called if no input is being differentiated.
    """
    if not IS_RECORDING.get():
        return list(results)
    variables, node = list(map(variable_of, inputs)), None
    if any(variables):
        node = TapeNode(name, pull, variables, results)
        node.saved = save()
    seen = []
    for position, result in enumerate(results):
        if is_inexact(result):
            result = tracked(result, None if node is None else Variable(node, position))
            track = track_of(result)
            track.is_scalar = not track.value.ndim
        seen.append(result)
    return seen


compiled.link(packed=packed, unpacked=unpacked)
