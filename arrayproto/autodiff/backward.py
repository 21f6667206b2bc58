"""The backward pass."""

import heapq
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

from arrayproto.autodiff.gradients import Gradient
from arrayproto.autodiff.tape import IS_RECORDING, Node, Origin, Variable, assigned
from arrayproto.autodiff.tracks import restored, variable_of
from arrayproto.common.errors import GradientError
from arrayproto.core.recording import KEEPS_ARRAYS

Seed = tuple[Variable, Any]

# The origin of the backward pass that is under way.
PASSING: ContextVar[Origin] = ContextVar("arrayproto_passing")


def is_wanted_further_out(seeds: Iterable[Seed], origin: Origin) -> bool:
    """Tell whether the gradients for one origin depend on another that is open."""
    variables = (each for variable, seed in seeds for each in (variable, variable_of(seed)) if each)
    others = (other for variable in variables for other in variable.node.origins)
    return IS_RECORDING.get() and any(other.is_open and other is not origin for other in others)


def pull_back(
    seeds: list[Seed],
    origin: Origin,
    is_end: Callable[[Node], bool],
    records: bool,
    retains: bool,
) -> dict[Variable, Gradient]:
    """Return the gradients of the variables where the pass ends, given those of some results.

    Parameters
    ----------
    seeds : list
        Variables, each with its gradient.
    origin : Origin
        Only what depends on it is visited.
    is_end : callable
        Tells the nodes at which to stop.
    records : bool
        Whether the pass goes on the tape itself.
    retains : bool
        Whether the nodes keep their saved values. Otherwise each lets go of them once it is passed.
    """
    totals: dict[Node, list[Any]] = {}
    waiting: list[tuple[int, Node]] = []
    ends: dict[Variable, Gradient] = {}

    def total_of(variable: Variable) -> Gradient:
        node, position = variable
        if node not in totals:
            totals[node] = [None] * len(node.forms)
            heapq.heappush(waiting, (-node.number, node))
        if totals[node][position] is None:
            totals[node][position] = Gradient(variable.form)
        return totals[node][position]  # type: ignore[no-any-return]

    def visit(node: Node, gradients: list[Any]) -> None:
        if node.pull is None:
            raise GradientError(
                f"the backward pass has been through this {node.name} before, and has freed what "
                "it had saved; pass retain_graph=True the first time, or compute the result again"
            )
        wanted = [each is not None and origin in each.node.origins for each in node.inputs]
        terms = node.pull(gradients, restored(node.saved, node), wanted)
        given = [gradient.value for gradient in gradients if gradient is not None]
        for variable, is_wanted, term in zip(node.inputs, wanted, terms, strict=True):
            if is_wanted and variable is not None and term is not None:
                is_handed_over = type(term) is Gradient
                term = term.own() if is_handed_over else term
                is_own = is_handed_over or not any(term is other for other in given)
                total_of(variable).add(term, given, is_own)
        if not retains:
            node.release()

    with assigned(IS_RECORDING, records), assigned(KEEPS_ARRAYS, True), assigned(PASSING, origin):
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
