"""Evaluate pending nodes: choose what to keep, find the plan, and run its steps."""

from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple
from weakref import WeakSet

from arrayproto.common import limits
from arrayproto.common.errors import UnsupportedError
from arrayproto.common.hooks import LISTENERS, Cause
from arrayproto.core.tracing import traced
from arrayproto.jit.capture import Capture, outline
from arrayproto.jit.ir import signals
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.ir.nodes import METER, Node, walk
from arrayproto.jit.ir.ops import LOAD, REDUCE, SCALAR, SELECT, is_float_sum, traits
from arrayproto.jit.schedule import Plan, schedule
from arrayproto.runtime.base import Arguments, Backend, Overwrite

_REMEMBERED_OUTLINES = 1024
_REMEMBERED_OVERWRITES = 64
_NEGLIGIBLE_SHARE = 8
_SHARED_COST = 8  # less shared work than this is cheaper to repeat than a result is to store


# The `SELECT` nodes that may still be pending. Calling their `param` gives their buffer.
SELECTIONS: WeakSet[Node] = WeakSet()


class _Progress:
    """Lets an evaluation notice what a signal handler has done in the middle of it.

    Attributes
    ----------
    changes : int
        It rises whenever graphs are about to change.
    """

    def __init__(self) -> None:
        self.changes = 0
        self._overwritten: deque[tuple[int, int]] = deque(maxlen=_REMEMBERED_OVERWRITES)

    def note_overwrite(self, buffers: Iterable[Buffer]) -> None:
        self.changes += 1
        self._overwritten.extend([(self.changes, id(buffer)) for buffer in buffers])

    def has_overwritten(self, arguments: Arguments, since: int) -> bool:
        recent = [buffer for changes, buffer in list(self._overwritten) if changes > since]
        inputs = {id(place[0]) for place in arguments.values() if type(place) is tuple}
        return len(recent) == _REMEMBERED_OVERWRITES or not inputs.isdisjoint(recent)


PROGRESS = _Progress()


def gather_selections(backend: Backend, roots: Sequence[Node]) -> list[Node]:
    """Give its buffer to each selection under some roots. Return the roots that still lack one."""
    for node in walk(roots):
        if node.op is SELECT:
            node.fulfil(node.param(backend, node))
            SELECTIONS.discard(node)
    return [root for root in roots if root.buffer is None]


def plan(backend: Backend, roots: Sequence[Node], in_place: int) -> tuple[Capture, Plan]:
    """Return the captured program for `roots`, and its steps. The first `in_place` are stores."""
    graph = walk(roots)
    kept = _worth_keeping(graph, set(roots), backend.fusion.store_cost)
    program = Capture(graph, [*roots, *kept])
    steps = schedule(tuple(program.statements), tuple(program.roots), in_place, backend.fusion)
    return program, steps


class _Binding(NamedTuple):
    """A plan, and for its slots the positions of their nodes in an outline's graph."""

    plan: Plan
    scalars: list[tuple[int, int]]
    loads: list[tuple[int, int]]
    receivers: list[tuple[int, int]]
    computed: list[int]
    roots: list[int]


_bindings: dict[Hashable, _Binding] = {}


def forget_plans() -> None:
    """Drop the plans that have been made, with what backends have prepared for them."""
    _bindings.clear()
    schedule.cache_clear()


def _binding(backend: Backend, roots: Sequence[Node], in_place: int, graph: list[Node]) -> _Binding:
    program, found = plan(backend, roots, in_place)
    position = {node: number for number, node in enumerate(graph)}
    leaves = program.leaves.items()
    return _Binding(
        found,
        [(slot, position[node]) for slot, node in leaves if node.op is SCALAR],
        [(slot, position[node]) for slot, node in leaves if node.op is not SCALAR],
        [(slot, position[program.nodes[slot]]) for step in found.steps for slot in step.reasons],
        [position[node] for node in program.nodes.values()],
        program.roots,
    )


def _bind(
    backend: Backend, roots: Sequence[Node], in_place: int, shape: Hashable, graph: list[Node]
) -> tuple[_Binding, dict[int, Any]]:
    """Return the plan for an outline, and its arguments."""
    binding = _bindings.get(key := (shape, in_place, backend.fusion))
    if binding is None:
        if len(_bindings) >= _REMEMBERED_OUTLINES:
            del _bindings[next(iter(_bindings))]
        changes = PROGRESS.changes
        binding = _binding(backend, roots, in_place, graph)
        if PROGRESS.changes == changes:
            _bindings[key] = binding
    arguments: dict[int, Any] = {slot: graph[at].param for slot, at in binding.scalars}
    for slot, at in binding.loads:
        arguments[slot] = graph[at].place
    return binding, arguments


def prepare(
    backend: Backend, roots: Sequence[Node], overwrite: Overwrite | None
) -> tuple[Backend, Plan, dict[int, Any], dict[int, Node]]:
    """Return who runs a plan, that plan, its arguments, and the nodes that receive its results."""
    (shape, graph), in_place = outline(roots), 0 if overwrite is None else len(roots)
    binding, arguments = _bind(backend, roots, in_place, shape, graph)
    targets = [] if overwrite is None else [buffer for buffer, _ in overwrite.places]
    runner = backend.choose_backend(binding.plan.steps, arguments, targets)
    if in_place > runner.fusion.max_writes:
        raise UnsupportedError(f"its kernels do {runner.fusion.max_writes} writes at most")
    if runner.fusion is not backend.fusion:
        binding, arguments = _bind(runner, roots, in_place, shape, graph)
    for at in binding.computed:
        graph[at].computed = True
    if overwrite is not None:
        arguments.update(zip(binding.roots, overwrite.places, strict=False))
    return runner, binding.plan, arguments, {slot: graph[at] for slot, at in binding.receivers}


def realize(
    backend: Backend,
    roots: Sequence[Node],
    cause: Cause = Cause.READ,
    overwrite: Overwrite | None = None,
) -> None:
    """Give each root its buffer, or with `overwrite`, carry out the `STORE` nodes that they are.

    The writes that they have to load from memory must have been committed. Each step's results go
    to their nodes at once. So inputs are freed as early as possible, and an interruption leaves a
    graph that is whole, only smaller.
    """
    if SELECTIONS:
        gather_selections(backend, roots)
    while not _attempt(backend, roots, cause, overwrite):
        pass


def _attempt(
    backend: Backend, roots: Sequence[Node], cause: Cause, overwrite: Overwrite | None
) -> bool:
    """Do as `realize` does, unless a signal handler changes the graph or its inputs meanwhile."""
    changes = PROGRESS.changes = PROGRESS.changes + 1
    roots = [root for root in roots if root.buffer is None]
    if not roots or (overwrite is not None and overwrite.is_applied):
        return True
    try:
        backend, (steps, releases), arguments, receivers = prepare(backend, roots, overwrite)
    except (AssertionError, LookupError):
        if PROGRESS.changes == changes:
            raise
    if PROGRESS.changes != changes:
        return False
    run = traced(backend, steps, receivers, cause) if LISTENERS else backend.run
    statuses = []
    for step, released in zip(steps, releases, strict=True):
        if overwrite is not None and step is steps[-1]:
            statuses.append(run(step, arguments, overwrite))
            break
        for slot in step.reasons:
            arguments[slot] = backend.allocate_result(receivers[slot]), 0
        statuses.append(run(step, arguments, None))
        if PROGRESS.changes != changes and PROGRESS.has_overwritten(arguments, changes):
            return False
        for slot in step.reasons:
            receivers.pop(slot).fulfil(arguments[slot][0])
        for slot in released:
            del arguments[slot]
    backend.flush()
    for step, status in zip(steps, statuses, strict=True):
        if status:
            signals.report(status, step.suspects)
    return True


def _costs(graph: list[Node], reduction_cost: int, load_cost: int = 1) -> dict[Node, int]:
    """Return the cost of computing one element of each node from data."""
    costs: dict[Node, int] = {}
    for node in graph:
        own_cost = reduction_cost if node.op is REDUCE else traits(node.op).cost
        own_cost = load_cost if node.op is LOAD else own_cost
        costs[node] = min(own_cost + sum(costs[arg] for arg in set(node.args)), 10**6)
    return costs


def siblings(roots: list[Node], candidates: list[Node]) -> list[Node]:
    """Return candidates that feed no other, look like a root, and share costly work with one."""
    shapes = {root.shape for root in roots}
    if not any(value.shape in shapes and value not in roots for value in candidates):
        return []
    costs = _costs(walk(roots), _SHARED_COST)
    sharing: set[Node] = set()
    feeding: set[Node] = set()
    for node in walk(candidates):
        feeding.update(node.args)
        if costs.get(node, 0) > _SHARED_COST or not sharing.isdisjoint(node.args):
            sharing.add(node)
    ends = [value for value in reversed(candidates) if value not in feeding and value not in costs]
    return [value for value in ends if value.shape in shapes and value in sharing]


def _worth_keeping(graph: list[Node], roots: set[Node], store_cost: int) -> list[Node]:
    """Return intermediate values to store because the program may ask for them again.

    Most named temporaries are never used again, so one is stored only when it is computed for the
    second time, or if it is tiny beside its input. Sums beneath it are stored at once, because
    another kernel might round them differently.
    """
    held = {node for node in graph if node.args and node.is_held} - roots
    if not held:
        return []
    costs = _costs(graph, store_cost, store_cost // 3)
    input_bytes: dict[Node, int] = {}
    repeated: set[Node] = set()
    for node in graph:
        inputs = (input_bytes[arg] for arg in node.args)
        input_bytes[node] = node.nbytes if node.is_data else max(inputs, default=0)
        if node.args and (node.computed or any(x in repeated and x not in held for x in node.args)):
            repeated.add(node)
    kept = []
    reached, may_recur = set(roots), set[Node]()
    for node in reversed(graph):
        if node in reached and node in held:
            is_costly_repeat = node in repeated and costs[node] > store_cost
            if is_costly_repeat or node.nbytes * _NEGLIGIBLE_SHARE <= input_bytes[node]:
                kept.append(node)
                continue
        if node in reached:
            reached.update(node.args)
        if node in held or (node in may_recur and node not in roots):
            if node.op is REDUCE and is_float_sum(node.param[0], node.dtype):
                kept.append(node)
            else:
                may_recur.update(node.args)
    return kept


def orphaned_bytes(graph: list[Node]) -> int:
    """Return the bytes of the data in a graph that the program has no array for."""
    return sum(node.buffer.nbytes for node in graph if node.buffer is not None and not node.is_held)


def exceeds_caps(node: Node, backend: Backend) -> bool:
    """Tell whether the graph under a new node has passed one of its caps."""
    if node.depth > limits.MAX_DEPTH:
        return True
    if METER.reading - node.since <= 1:
        return False
    graph = walk([node])
    orphaned = orphaned_bytes(graph)
    # The meter also counts unrelated work, so correct this graph's readings from the real count.
    share = max(len(graph) / limits.MAX_NODES, orphaned / backend.retained_bytes)
    for part in graph:
        part.since = max(part.since, METER.reading - min(share, 0.5))
    return (
        len(graph) > limits.MAX_NODES
        or sum(leaf.buffer is not None for leaf in graph) > limits.MAX_OPERANDS
        or orphaned > max(backend.retained_bytes, 3 * node.nbytes)
    )
