"""The backward pass."""

import heapq
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

import numpy as np

from arrayproto.autodiff.gradients import Gradient
from arrayproto.autodiff.tape import IS_RECORDING, LEAVES, Origin, TapeNode, Variable, assigned
from arrayproto.autodiff.tracks import as_array, unit, unpacked, value_of, variable_of
from arrayproto.backends.api import storages_in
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
    totals: dict[TapeNode, list[Gradient | None]] = {}
    waiting: list[tuple[int, TapeNode]] = []
    ends: dict[Variable, Gradient] = {}

    def total_of(variable: Variable) -> Gradient:
        node, position = variable
        if node not in totals:
            totals[node] = [None] * len(node.specs)
            heapq.heappush(waiting, (-node.number, node))
        total = totals[node][position] = totals[node][position] or Gradient(variable.spec)
        return total

    def visit(node: TapeNode, gradients: list[Gradient | None]) -> None:
        if node.pullback is None:
            raise GradientError(
                f"the backward pass has been through this {node.name} before, and has freed what "
                "it had saved; pass retain_graph=True the first time, or compute the result again"
            )
        wanted = [each is not None and origin in each.node.origins for each in node.inputs]
        terms = node.pullback(gradients, unpacked(node.saved, node), wanted)
        given = [gradient.value for gradient in gradients if gradient is not None]
        for variable, is_wanted, term in zip(node.inputs, wanted, terms, strict=True):
            if is_wanted and variable is not None and term is not None:
                is_handed_over = type(term) is Gradient
                term = term.own() if is_handed_over else term
                is_own = is_handed_over or not any(term is other for other in given)
                total_of(variable).add(term, given, is_own)
        if not retains:
            node.release()

    with assigned(IS_RECORDING, records), assigned(KEEPS_ARRAYS, True), assigned(ORIGIN, origin):
        for variable, seed in seeds:
            if origin in variable.node.origins:
                total_of(variable).add(seed, [seed])
        while waiting:
            node = heapq.heappop(waiting)[1]
            if is_end(node):
                ends |= {Variable(node, k): g for k, g in enumerate(totals.pop(node)) if g}
            else:
                visit(node, totals.pop(node))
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
            track.grad = term if track.grad is None else as_array(track.grad + term, [term])
            leaves.append(track)
    del ends
    materialise_together(storages_in([result, *(track.grad for track in leaves)]))
