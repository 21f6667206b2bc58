"""One call of a function with tracked arguments, and the backward passes through it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from arrayproto.autodiff.backward import is_wanted_further_out, pull_back
from arrayproto.autodiff.tape import ENCLOSING, IS_RECORDING, Node, Origin, Variable, assigned
from arrayproto.autodiff.tracks import (
    OURS,
    as_array,
    copied_to,
    holder,
    tracked,
    value_of,
    variable_of,
)
from arrayproto.backends.api import storages_in
from arrayproto.common import devices
from arrayproto.common.errors import GradientError
from arrayproto.common.settings import setting
from arrayproto.common.trees import leaves_of, rebuilt
from arrayproto.core.handle import Tracer, refuse_masked
from arrayproto.core.storage import materialise_together


def _pass_on(gradients: list[Any], saved: Any, wanted: list[bool]) -> list[Any]:
    return [gradients[0].value]


def lent(array: Any, origin: Origin | None = None) -> Any:
    """Return a tracked stand-in for one of our arrays. A write into it leaves that as it is."""
    value, source = value_of(array), variable_of(array) if IS_RECORDING.get() else None
    is_dense = value.flags.forc and value.flags.writeable
    node = Node("argument", _pass_on, [source], [value], origin)
    stand_in = tracked(value if is_dense else value.copy("K"), Variable(node, 0))
    stand_in._track.is_lent = is_dense
    return stand_in


class Trace:
    """A context in which a function is differentiated with respect to some arguments.

    Attributes
    ----------
    arguments : object
        The given tree, with a tracked array for each leaf.
    """

    def __init__(self, primals: Any) -> None:
        self._primals, self._given = primals, leaves_of(primals)
        self._origin = Origin()
        ours = (leaf for leaf in self._given if isinstance(leaf, OURS))
        self._near = [next(ours, None)]
        self._is_plain = self._near[0] is None
        if self._is_plain:
            self._near = [devices.prototype(setting("device"))]

    def __enter__(self) -> "Trace":
        self._inputs = list(map(self._input_for, self._given))
        self._ends = [variable_of(each) for each in self._inputs]
        self._empties = [value_of(each)[(slice(0),) * each.ndim or None] for each in self._inputs]
        self.arguments = rebuilt(self._primals, self._inputs)
        return self

    def __exit__(self, *exception: object) -> None:
        self._origin.is_open = False
        self._inputs = self.arguments = []

    def _input_for(self, leaf: Any) -> Any:
        refuse_masked(leaf)
        array = leaf if isinstance(leaf, OURS) else np.asarray(leaf)
        if array.dtype.kind not in "fc":
            what = f"an array of {array.dtype}" if array is leaf else repr(leaf)
            raise GradientError(
                f"only floats have gradients, but an argument is {what}; convert it, as with "
                "float(x) or x.astype(float), or leave it out with argnums="
            )
        if not isinstance(array, OURS):
            array = copied_to(holder(self._near), array)
        stand_in = lent(array, self._origin)
        stand_in._track.is_scalar = isinstance(leaf, float | complex | np.generic)
        return stand_in

    def call(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """Call a function, also under `no_grad`."""
        with assigned(IS_RECORDING, True), assigned(ENCLOSING, (*ENCLOSING.get(), self._origin)):
            return function(*args, **options)

    def variables_of(self, results: list[Any]) -> list[Variable | None]:
        """Return the variables of some results, as they are now."""
        return [x._track.current().variable if isinstance(x, Tracer) else None for x in results]

    def gradients(self, variables: list[Any], seeds: list[Any], retains: bool) -> list[Any]:
        """Return a gradient for each leaf of the arguments, given those of some results."""
        pairs = [(v, as_array(g, self._near)) for v, g in zip(variables, seeds, strict=True) if v]
        records = is_wanted_further_out(pairs, self._origin)
        ends = {end.node for end in self._ends if end}
        found = pull_back(pairs, self._origin, ends.__contains__, records, retains or records)
        with assigned(IS_RECORDING, records):
            return [
                found[end].own() if end in found else np.zeros(*end.form, like=empty)
                for end, empty in zip(self._ends, self._empties, strict=True)
                if end
            ]

    def as_arguments(self, gradients: list[Any]) -> Any:
        """Return gradients in the structure of the arguments, and each of its argument's kind."""
        pairs = zip(gradients, self._given, strict=True)
        leaves = (_seen(g, not isinstance(x, OURS), np.isscalar(x)) for g, x in pairs)
        return rebuilt(self._primals, leaves)

    def as_results(self, tree: Any) -> Any:
        """Return what the function gave, as its caller would have had it. Call it after the end."""
        leaves = leaves_of(tree)
        return rebuilt(
            tree, (_seen(x, self._is_plain, True) if isinstance(x, OURS) else x for x in leaves)
        )


def _seen(array: Any, is_plain: bool, is_scalar: bool) -> Any:
    if variable_of(array) is not None and IS_RECORDING.get():
        return array
    value = value_of(array)
    if is_scalar and not value.ndim:
        return value[()]
    if isinstance(array, Tracer) and (array._track.root or array._track).is_lent:
        value = value.copy("K")
    return np.asarray(value) if is_plain else value


def evaluate_together(*trees: Any) -> None:
    """Start the work for some arrays in as few passes as possible, unless it may fuse further."""
    if not ENCLOSING.get():
        materialise_together(storages_in(trees))
