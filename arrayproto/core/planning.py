"""Choose what an evaluation computes and keeps, and have its kernels scheduled."""

from collections.abc import Sequence

from arrayproto.jit.capture import Capture
from arrayproto.jit.ir.nodes import Node, walk
from arrayproto.jit.ir.ops import LOAD, REDUCE, SCATTER, is_float_sum, traits
from arrayproto.jit.schedule import FusionLimits, Plan, schedule

_NEGLIGIBLE_SHARE = 8
_SHARED_COST = 8  # less shared work than this is cheaper to repeat than a result is to store


def plan(roots: Sequence[Node], in_place: int, fits: FusionLimits) -> tuple[Capture, Plan]:
    """Return the captured program for `roots`, and its plan. The first `in_place` are stores."""
    graph = walk(roots)
    program = Capture(graph, [*roots, *_worth_keeping(graph, set(roots), fits.store_cost)])
    return program, schedule(program.statements, tuple(program.roots), in_place, fits)


def _costs(graph: list[Node], reduction_cost: int, load_cost: int = 1) -> dict[Node, int]:
    """Return the cost of computing one element of each node from data."""
    costs: dict[Node, int] = {}
    for node in graph:
        own_cost = reduction_cost if node.op in (REDUCE, SCATTER) else traits(node.op).cost
        own_cost = load_cost if node.op is LOAD else own_cost
        costs[node] = min(own_cost + sum(costs[arg] for arg in set(node.args)), 10**6)
    return costs


def siblings(roots: list[Node], candidates: list[Node]) -> list[Node]:
    """Return candidates that feed no other, look like a root, and share costly work with one."""
    shapes, graph = {root.shape for root in roots}, walk(roots)
    if not any(value.shape in shapes for value in set(candidates).difference(graph)):
        return []
    costs = _costs(graph, _SHARED_COST)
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
