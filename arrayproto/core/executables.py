"""Plans that are ready to run, and the two caches that find them.

An outline leads straight to its executable. A new outline usually has the structure of an earlier
one, whose plan then only has to be given its sizes.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

from arrayproto.common import compiled
from arrayproto.common.hooks import LISTENERS, Cause
from arrayproto.common.locking import Claim
from arrayproto.core.planning import plan
from arrayproto.core.tracing import traced
from arrayproto.jit.capture import outline
from arrayproto.jit.ir import signals
from arrayproto.jit.ir.nodes import Node
from arrayproto.jit.ir.ops import SCALAR
from arrayproto.jit.kernel import Step
from arrayproto.jit.schedule import FusionLimits, Plan
from arrayproto.jit.structure import structure_of
from arrayproto.runtime.base import Backend, Overwrite

_T = TypeVar("_T")
_REMEMBERED = 1024


class Progress:
    """Lets an evaluation notice that a signal handler or another thread has come in between.

    Attributes
    ----------
    changes : int
        It rises whenever graphs are about to change.
    """

    changes = 0


PROGRESS = Progress()


def is_unchanged(changes: int, roots: Sequence[Node], key: Hashable, graph: list[Node]) -> bool:
    """Tell whether some roots still have the outline that they had at an earlier count."""
    return PROGRESS.changes == changes or outline(roots) == (key, graph)


class _Binding(NamedTuple):
    """A plan, and where in an outline's graph the nodes of its slots are.

    Attributes
    ----------
    positions : list of int
        The position for each slot.
    leaves : tuple
        The slot and position of each scalar and load.
    computed, roots : list of int
        The positions of all that the plan computes, and the slots of the roots.
    """

    plan: Plan
    positions: list[int]
    leaves: tuple[tuple[int, int], ...]
    computed: list[int]
    roots: list[int]


@compiled.hook("arguments")
def _arguments_from(graph: list[Node], leaves: tuple[tuple[int, int], ...]) -> dict[int, Any]:
    nodes = [(slot, graph[position]) for slot, position in leaves]
    return {slot: node.param if node.op is SCALAR else node.place for slot, node in nodes}


class Executable(NamedTuple):
    """The steps for one outline. Backends keep their machine code and frames with each step."""

    steps: tuple[Step, ...]
    binding: _Binding
    key: Hashable

    def arguments(self, graph: list[Node], overwrite: Overwrite | None = None) -> dict[int, Any]:
        """Return by slot the scalars and places of a graph with this outline."""
        arguments = _arguments_from(graph, self.binding.leaves)
        if overwrite is not None:
            arguments.update(zip(self.binding.roots, overwrite.places, strict=False))
        return arguments

    def run(
        self,
        backend: Backend,
        graph: list[Node],
        arguments: dict[int, Any],
        overwrite: Overwrite | None,
        cause: Cause,
        claim: Claim,
    ) -> bool:
        """Run the steps, unless the claim is spoilt on the way. This empties `graph`.

        Each step's results go to their nodes at once. So inputs are freed as early as possible,
        and an interruption leaves a graph that is whole, only smaller.
        """
        steps, (plan, positions, _, computed, _), _ = self
        for position in computed:
            graph[position].computed = True
        receivers = {slot: graph[positions[slot]] for step in steps for slot in step.reasons}
        graph.clear()
        run = traced(backend, steps, receivers, cause) if LISTENERS else backend.run
        statuses = []
        for step, released in zip(steps, plan.releases, strict=True):
            if overwrite is not None and step is steps[-1]:
                statuses.append(run(step, arguments, overwrite))
                break
            for slot in step.reasons:
                arguments[slot] = backend.allocate_result(receivers[slot]), 0
            statuses.append(run(step, arguments, None))
            if claim.is_spoilt:
                return False
            for slot in step.reasons:
                receivers.pop(slot).fulfil(arguments[slot][0])
            for slot in released:
                del arguments[slot]
        backend.flush()
        for step, status in zip(steps, statuses, strict=True) if any(statuses) else ():
            signals.report(status, step.suspects)
        return True


_executables: dict[Hashable, Executable] = {}
_bindings: dict[Hashable, _Binding] = {}

# Other modules' caches of what follows from a plan.
DEPENDENT_CACHES: list[dict[Any, Any]] = []


def forget_plans() -> None:
    """Drop the plans that have been made, with what backends have prepared for them."""
    _executables.clear()
    _bindings.clear()
    for cache in DEPENDENT_CACHES:
        cache.clear()


def executable_for(
    key: Hashable, graph: list[Node], roots: Sequence[Node], in_place: int, fits: FusionLimits
) -> Executable:
    """Return the executable for an outline. The first `in_place` of its roots are stores."""
    executable = _executables.get((key, in_place, fits))
    if executable is not None:
        return executable
    changes = PROGRESS.changes

    def remember(cache: dict[Hashable, _T], under: Hashable, make: Callable[[], _T]) -> _T:
        made = cache.get(under) or make()
        if is_unchanged(changes, roots, key, graph):
            cache[under] = made
            if len(cache) > _REMEMBERED:
                del cache[next(iter(cache))]
        return made

    structure = structure_of(graph, fits), len(roots), in_place, fits
    binding = remember(_bindings, structure, lambda: _bind(graph, roots, in_place, fits))
    layouts = [graph[position] for position in binding.positions]
    return remember(
        _executables,
        (key, in_place, fits),
        lambda: Executable(binding.plan.sized(layouts), binding, key),
    )


def _bind(graph: list[Node], roots: Sequence[Node], in_place: int, fits: FusionLimits) -> _Binding:
    program, found = plan(roots, in_place, fits)
    position = {node: number for number, node in enumerate(graph)}
    by_slot = program.nodes | program.leaves
    return _Binding(
        found,
        [position[by_slot[slot]] for slot in range(len(program.statements))],
        tuple((slot, position[node]) for slot, node in program.leaves.items()),
        [position[node] for node in program.nodes.values()],
        program.roots,
    )
