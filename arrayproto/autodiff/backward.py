"""The backward pass."""

import heapq
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

import numpy as np

from arrayproto.autodiff.gradients import Gradient
from arrayproto.autodiff.tape import IS_RECORDING, LEAVES, Origin, TapeNode, Variable, assigned
from arrayproto.autodiff.tracks import (
    as_array,
    as_gradient_of,
    unit,
    unpacked,
    value_of,
    variable_of,
)
from arrayproto.backends.api import storages_in
from arrayproto.common import compiled
from arrayproto.common.errors import GradientError
from arrayproto.core.handle import Duck
from arrayproto.core.recording import KEEPS_ARRAYS
from arrayproto.core.storage import materialise_together

# A result of the forward pass, and its gradient.
Seed = tuple[Variable, Duck]

# The origin of the backward pass that is under way.
ORIGIN: ContextVar[Origin] = ContextVar("arrayproto_backward_origin")


def is_wanted_further_out(seeds: Iterable[Seed], origin: Origin) -> bool:
    """Tell whether the gradients for one origin depend on another origin that is still open."""
    variables = (each for variable, seed in seeds for each in (variable, variable_of(seed)) if each)
    others = (other for variable in variables for other in variable.node.origins)
    return IS_RECORDING.get() and any(other.is_open and other is not origin for other in others)


@compiled.mirrored
class BackwardPass:
    """The gradients that have reached nodes which are yet to be visited.

    Attributes
    ----------
    totals : dict
        By node, a `Gradient` or None for each of its results.
    waiting : list
        A heap of those nodes, with the latest on top.
    """

    __slots__ = ("origin", "retains", "totals", "waiting")

    def __init__(self, origin: Origin, retains: bool) -> None:
        self.origin, self.retains = origin, bool(retains)
        self.totals: dict[TapeNode, list[Gradient | None]] = {}
        self.waiting: list[tuple[int, TapeNode]] = []

    def total_of(self, variable: Variable) -> Gradient:
        """Return what has reached a variable so far."""
        node, position = variable
        if node not in self.totals:
            self.totals[node] = [None] * len(node.specs)
            heapq.heappush(self.waiting, (-node.number, node))
        totals = self.totals[node]
        total = totals[position] = totals[position] or Gradient(variable.spec)
        return total

    def add(self, variable: Variable, term: Any, gradients: list[Gradient | None]) -> None:
        """Add a term that a node has made of the `gradients` of its results."""
        given = [gradient.value for gradient in gradients if gradient is not None]
        is_own = type(term) is Gradient or id(term) not in map(id, given)
        self.total_of(variable).add(term.own() if type(term) is Gradient else term, given, is_own)

    @compiled.hook("visit")
    def visit(self, node: TapeNode, gradients: list[Gradient | None]) -> None:
        """Pass the gradients of a node's results on to its inputs."""
        if node.pullback is None:
            raise GradientError(
                f"the backward pass has been through this {node.name} before, and has freed what "
                "it had saved; pass retain_graph=True the first time, or compute the result again"
            )
        wanted = [each is not None and self.origin in each.node.origins for each in node.inputs]
        terms = node.pullback(gradients, unpacked(node.saved, node), wanted)
        for variable, is_wanted, term in zip(node.inputs, wanted, terms, strict=True):
            if is_wanted and variable is not None and term is not None:
                self.add(variable, term, gradients)
        if not self.retains:
            node.release()


compiled.link(heappush=heapq.heappush)


def pull_back(
    seeds: list[Seed],
    origin: Origin,
    is_end: Callable[[TapeNode], bool],
    records: bool,
    retains: bool,
) -> dict[Variable, Gradient]:
    """Return the gradients of the variables where the pass ends, given those of some results.

    Parameters
    ----------
    seeds : list
        Variables, each with its gradient.
    origin : Origin
        Only the nodes that depend on it are visited.
    is_end : callable
        Tells whether to stop at a node.
    records : bool
        Whether the pass is itself recorded on the tape.
    retains : bool
        Whether the nodes keep their saved values. Otherwise each drops them once it is visited.
    """
    backward = BackwardPass(origin, retains)
    ends: dict[Variable, Gradient] = {}
    with assigned(IS_RECORDING, records), assigned(KEEPS_ARRAYS, True), assigned(ORIGIN, origin):
        for variable, seed in seeds:
            if origin in variable.node.origins:
                backward.total_of(variable).add(seed, [seed])
        while backward.waiting:
            node = heapq.heappop(backward.waiting)[1]
            if is_end(node):
                ends |= {Variable(node, k): g for k, g in enumerate(backward.totals.pop(node)) if g}
            else:
                backward.visit(node, backward.totals.pop(node))
    return ends


def add_to_leaves(result: Any, gradient: Any, retains: bool, create_graph: bool) -> None:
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
    ends = pull_back([(variable, seed)], LEAVES, lambda n: n.name == "leaf", create_graph, retains)
    leaves = []
    for end, total in ends.items():
        track = end.node.saved()
        if track is not None and track.variable == end:
            term = total.own() if create_graph else value_of(total.own())
            term = term if track.grad is None else as_array(track.grad + term, [term])
            track.grad = as_gradient_of(track.value, term)
            leaves.append(track)
    del ends
    materialise_together(storages_in([*(track.grad for track in leaves), result]))
