"""One call of a function with tracked arguments, and the backward passes through it."""

from typing import Any

import numpy as np

from arrayproto.autodiff import interception, tracks
from arrayproto.autodiff.backward import is_wanted_further_out, pull_back
from arrayproto.autodiff.gradients import Gradient
from arrayproto.autodiff.tape import ENCLOSING, IS_RECORDING, Origin, TapeNode, Variable, assigned
from arrayproto.autodiff.tracks import OURS, as_array, track_of, value_of, variable_of
from arrayproto.backends.api import storages_in
from arrayproto.common import devices
from arrayproto.common.errors import GradientError
from arrayproto.common.settings import setting
from arrayproto.common.trees import leaves_of, rebuilt
from arrayproto.core.handle import Duck, Tracer, refuse_masked
from arrayproto.core.registry import Function
from arrayproto.core.storage import materialise_together


def _pass_on(gradients: list[Gradient], saved: object, wanted: list[bool]) -> list[Duck]:
    return [gradients[0].value]


def stand_in_for(array: object, origin: Origin | None = None) -> Duck:
    """Return a tracked stand-in for one of our arrays. Writing into it leaves the array alone."""
    value, source = value_of(array), variable_of(array) if IS_RECORDING.get() else None
    is_dense = value.flags.forc and value.flags.writeable
    node = TapeNode("argument", _pass_on, [source], [value], origin)
    stand_in: Duck = tracks.tracked(value if is_dense else value.copy("K"), Variable(node, 0))
    track_of(stand_in).is_borrowed = is_dense
    return stand_in


class Trace:
    """A context in which a function is differentiated with respect to some arguments.

    Attributes
    ----------
    arguments : object
        The given tree, with a tracked array for each leaf.
    """

    def __init__(self, primals: object) -> None:
        self._primals, self._given = primals, leaves_of(primals)
        self._origin = Origin()
        ours = (leaf for leaf in self._given if isinstance(leaf, OURS))
        self._peers = [next(ours, None)]
        self._is_plain = self._peers[0] is None
        if self._is_plain:
            self._peers = [devices.prototype(setting("device"))]

    def __enter__(self) -> "Trace":
        self._inputs = list(map(self._input_for, self._given))
        self._ends = [variable_of(each) for each in self._inputs]
        self._empties = [value_of(each)[(slice(0),) * each.ndim or None] for each in self._inputs]
        self.arguments = rebuilt(self._primals, self._inputs)
        self._hold: object = interception.hold()
        return self

    def __exit__(self, *exception: object) -> None:
        self._origin.is_open = False
        self._inputs = self.arguments = []
        self._hold = None
        interception.restore_if_idle()

    def _input_for(self, leaf: Any) -> Duck:
        refuse_masked(leaf)
        array = leaf if isinstance(leaf, OURS) else np.asarray(leaf)
        if array.dtype.kind not in "fc":
            what = f"an array of {array.dtype}" if array is leaf else repr(leaf)
            raise GradientError(
                f"only floats have gradients, but an argument is {what}; convert it, as with "
                "float(x) or x.astype(float), or leave it out with argnums="
            )
        if not isinstance(array, OURS):
            array = tracks.copied_to(tracks.holder(self._peers), array)
        stand_in = stand_in_for(array, self._origin)
        track_of(stand_in).is_scalar = isinstance(leaf, float | complex | np.generic)
        return stand_in

    def call(self, function: Function, *args: object, **options: object) -> Any:
        """Call a function with recording on, even under `no_grad`."""
        with assigned(IS_RECORDING, True), assigned(ENCLOSING, (*ENCLOSING.get(), self._origin)):
            return function(*args, **options)

    def variables_of(self, results: list[Any]) -> list[Variable | None]:
        """Return the variables of some results, as they are now."""
        return [track_of(x).current().variable if isinstance(x, Tracer) else None for x in results]

    def gradients(self, variables: list[Any], seeds: list[Any], retains: bool) -> list[Any]:
        """Return a gradient for each leaf of the arguments, given those of some results."""
        pairs = [(v, as_array(g, self._peers)) for v, g in zip(variables, seeds, strict=True) if v]
        records = is_wanted_further_out(pairs, self._origin)
        ends = {end.node for end in self._ends if end}
        found = pull_back(pairs, self._origin, ends.__contains__, records, retains or records)
        with assigned(IS_RECORDING, records):
            return [
                found[end].own() if end in found else np.zeros(*end.spec, like=empty)
                for end, empty in zip(self._ends, self._empties, strict=True)
                if end
            ]

    def as_arguments(self, gradients: list[Any]) -> Any:
        """Return gradients in the structure of the arguments, each as its argument's type."""
        leaves = (
            tracks.as_gradient_of(x, _for_caller(g, not isinstance(x, OURS), np.isscalar(x)))
            for g, x in zip(gradients, self._given, strict=True)
        )
        return rebuilt(self._primals, leaves)

    def as_results(self, tree: object) -> object:
        """Return results as the caller would have had them. Call this once the trace has ended."""
        leaves = leaves_of(tree)
        results = (_for_caller(x, self._is_plain) if isinstance(x, OURS) else x for x in leaves)
        return rebuilt(tree, results)


def _for_caller(array: object, is_plain: bool, is_scalar: bool = True) -> object:
    if variable_of(array) is not None and IS_RECORDING.get():
        return array
    value = value_of(array)
    if is_scalar and not value.ndim:
        return value[()]
    if isinstance(array, Tracer) and track_of(array).owner.is_borrowed:
        value = value.copy("K")
    return np.asarray(value) if is_plain else value


def evaluate_together(*trees: object) -> None:
    """Start the work for some arrays in as few passes as possible, unless it may fuse further."""
    if not ENCLOSING.get():
        materialise_together(storages_in(trees))
