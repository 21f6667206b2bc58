"""Work out when each value of a nest is computed, and which values are worth keeping."""

from collections.abc import Callable, Iterable

import numpy as np

from arrayproto.jit.ir.ops import INDEX, LOAD, REDUCE, SCAN, SCATTER, DType, traits
from arrayproto.jit.kernel import Store
from arrayproto.jit.render.cpu.nest import Call, Nest

# A value that two passes need is kept for the row if it costs more than this.
RECOMPUTE_COST = 8


class Values:
    """What the renderer needs to know about each instruction of a nest.

    Parameters
    ----------
    is_inline : callable
        Tells whether the language computes a ufunc itself, as `Emitter.is_inline` does.
    call_cost : int
        What calling NumPy's loop instead adds to the cost of an operation.

    Attributes
    ----------
    varies : list of bool
        Whether the value differs from lane to lane.
    in_row : list of bool
        Whether it differs within a row.
    phase : list of int
        How many passes over the row must finish before it can be computed.
    cost : list of int
        The cost of computing it again from memory.
    calls : dict
        The NumPy loop for each instruction that is not computed inline.
    passes : range
        The phases, each of which may have a pass over the row.
    caches : dict
        The costly values that several passes need, each with the first of those passes.
    """

    def __init__(
        self,
        nest: Nest,
        is_inline: Callable[[np.ufunc, tuple[DType, ...], bool], bool],
        call_cost: int,
    ) -> None:
        self.kernel, self.body = nest.kernel, nest.kernel.body
        self.varies: list[bool] = []
        self.in_row: list[bool] = []
        self.phase = self.kernel.phases
        self.cost: list[int] = []
        self.calls: dict[int, Call] = {}
        for value, (op, dtype, args, param) in enumerate(self.body):
            varies, in_row = any(self.varies[a] for a in args), any(self.in_row[a] for a in args)
            cost = traits(op).cost + sum(self.cost[a] for a in set(args) if self.in_row[a])
            if op in (LOAD, INDEX):
                varies = self.kernel.operands[param].moves[nest.vector]
                in_row = self.kernel.moves_in_row(param)
            elif op is REDUCE:
                varies, in_row = not self.kernel.reduced[nest.vector], False
            elif op is SCATTER:
                varies = in_row = False
            elif op is SCAN:
                varies = in_row = True
            elif isinstance(op, np.ufunc):
                inputs = tuple(self.body[a].dtype for a in args)
                if not is_inline(op, inputs, self.varies[args[-1]]):
                    several = op.nout > 1 and op.resolve_dtypes(inputs + (None,) * op.nout)
                    self.calls[value] = op, several or (*inputs, dtype)
                    cost += call_cost
            self.varies.append(varies)
            self.in_row.append(in_row)
            self.cost.append(min(cost, 10**6))
        self.passes = range(max(self.phase) + 1)
        self.caches = self._choose_caches()

    def arguments(self, values: Iterable[int]) -> list[int]:
        """Return the values that some instructions take."""
        return [arg for value in values for arg in self.body[value].args]

    def stores(self, phase: int, in_row: bool) -> list[Store]:
        """Return the stores that a pass makes along the row, or those made once before it."""
        stores = (store for store in self.kernel.stores if self.phase[store.value] == phase)
        stores = (store for store in stores if store not in self.kernel.scatters)
        return [store for store in stores if self.kernel.moves_in_row(store.operand) == in_row]

    def reductions(self, phase: int) -> list[int]:
        """Return the reductions that a pass computes."""
        finished = (value for value, own in enumerate(self.phase) if own == phase + 1)
        return [value for value in finished if self.body[value].op is REDUCE]

    def _choose_caches(self) -> dict[int, int]:
        first_pass: dict[int, int] = {}
        cached: dict[int, int] = {}
        outside = [value for value, in_row in enumerate(self.in_row) if not in_row]
        for phase in self.passes:
            goals = self.arguments(self.reductions(phase))
            goals += [store.value for store in self.stores(phase, in_row=True)]
            costly = {v for v in first_pass if self.varies[v] and self.cost[v] > RECOMPUTE_COST}
            computed = self.kernel.needed(goals, [*outside, *costly])
            for value in costly.intersection([*goals, *self.arguments(computed)]):
                cached[value] = first_pass[value]
            first_pass = dict.fromkeys(computed, phase) | first_pass
        return dict(sorted(cached.items()))
