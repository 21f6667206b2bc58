"""Render a nest: for each row, the passes over it that its reductions call for."""

import numpy as np

from arrayproto.jit.ir.ops import LOAD, REDUCE
from arrayproto.jit.kernel import Store
from arrayproto.jit.render.llvm.nest import Call, Nest, Values, moves_in_row
from arrayproto.jit.render.llvm.renderer import Rendering
from arrayproto.jit.render.wasm import ops
from arrayproto.jit.render.wasm.builder import Address, integer
from arrayproto.jit.render.wasm.folds import start_fold
from arrayproto.jit.render.wasm.lanes import Vector
from arrayproto.jit.render.wasm.machine import Machine
from arrayproto.jit.render.wasm.sweep import Known, Sink, Sweep


def render(nest: Nest) -> Rendering:
    """Return the WebAssembly module for a nest."""
    return _Renderer(nest).render()


def _calls(values: Values) -> dict[int, Call]:
    """Return the NumPy loop of each value that is not computed inline."""
    calls = {}
    for value, (op, dtype, args, _) in enumerate(values.body):
        inputs = tuple(values.body[arg].dtype for arg in args)
        if isinstance(op, np.ufunc) and not ops.is_inline(op, inputs, values.varies[args[-1]]):
            several = op.nout > 1 and op.resolve_dtypes(inputs + (None,) * op.nout)
            calls[value] = op, several or (*inputs, dtype)
    return calls


class _Renderer:
    def __init__(self, nest: Nest) -> None:
        self.nest, self.body, self.values = nest, nest.kernel.body, Values(nest)
        self.calls = _calls(self.values)
        self.phases = range(max(self.values.phase) + 1)
        self.caches = self._choose_caches()
        self.machine = Machine(nest, len(self.caches))
        self.known: Known = {}  # for the current row, or tile of rows

    def render(self) -> Rendering:
        machine = self.machine
        with machine.loops(reduced=False):
            for phase in self.phases:
                self._between_passes(phase)
                if self._goals(phase):
                    self._pass_over_row(phase)
        source = machine.builder.module(machine.status)
        return Rendering(source, tuple(machine.calls), machine.reserved, len(self.caches))

    def _stores(self, phase: int, in_row: bool) -> list[Store]:
        kernel = self.nest.kernel
        stores = (store for store in kernel.stores if self.values.phase[store.value] == phase)
        return [store for store in stores if moves_in_row(kernel, store.operand) == in_row]

    def _reductions(self, phase: int) -> list[int]:
        ending = (value for value, own in enumerate(self.values.phase) if own == phase + 1)
        return [value for value in ending if self.body[value].op is REDUCE]

    def _goals(self, phase: int) -> list[int]:
        """Return the values that a pass over the row folds or stores."""
        folded = [self.body[value].args[0] for value in self._reductions(phase)]
        return folded + [store.value for store in self._stores(phase, in_row=True)]

    def _choose_caches(self) -> dict[int, int]:
        """Return the results of calls that several passes need, with the pass that comes first."""
        values = self.values
        outside = [value for value, in_row in enumerate(values.in_row) if not in_row]
        called: dict[int, int] = {}
        cached: dict[int, int] = {}
        for phase in self.phases:
            goals = self._goals(phase)
            computed = values.needed(goals, [*outside, *called])
            used = [*goals, *(arg for value in computed for arg in self.body[value].args)]
            cached |= {value: called[value] for value in used if value in called}
            called |= {v: phase for v in computed if v in self.calls and values.varies[v]}
        return cached

    def _sweep(self, known: Known, kept: dict[int, Address]) -> Sweep:
        return Sweep(self.machine, self.values, self.calls, known, kept)

    def _between_passes(self, phase: int) -> None:
        """Compute and store the once-a-row values that the passes so far have made possible."""
        values, machine = self.values, self.machine
        ready = {v for v, own in enumerate(values.phase) if own == phase and not values.in_row[v]}
        later = {a for v, (_, _, args, _) in enumerate(self.body) if v not in ready for a in args}
        later.update(self._goals(phase))
        kept = {
            value: machine.new_tile(self.body[value].dtype)
            for value in sorted(ready & later - self.known.keys())
            if values.varies[value] and not self._is_in_memory(value)
        }
        sinks = [self._sink(store) for store in self._stores(phase, in_row=False)]
        if self.nest.vector in machine.counters:
            self._sweep(self.known, kept).run(ready, sinks)
            return
        self._sweep(self.known, kept).run(ready, ())
        for value, take in sinks:
            result = self.known[value]
            assert isinstance(result, Vector)
            take(machine.single, integer(0), result)

    def _is_in_memory(self, value: int) -> bool:
        op, _, _, operand = self.body[value]
        return op is LOAD and self.nest.contiguous[operand]

    def _pass_over_row(self, phase: int) -> None:
        machine, body = self.machine, self.body
        folds = {value: start_fold(machine, body[value]) for value in self._reductions(phase)}
        with machine.loops(reduced=True):
            known, kept = dict(self.known), {}
            for number, (value, first_pass) in enumerate(self.caches.items()):
                if first_pass < phase:
                    known[value] = machine.cached_tile(number, body[value].dtype)
                elif first_pass == phase:
                    kept[value] = machine.cached_tile(number, body[value].dtype)
            sinks: list[Sink] = [(body[value].args[0], fold.add) for value, fold in folds.items()]
            sinks += map(self._sink, self._stores(phase, in_row=True))
            self._sweep(known, kept).run((), sinks)
            for fold in folds.values():
                fold.end_tile()
        self.known.update((value, fold.result()) for value, fold in folds.items())

    def _sink(self, store: Store) -> Sink:
        start = self.machine.address(store.operand, is_store=True)
        if self.nest.contiguous[store.operand]:
            return store.value, lambda v, index, x: v.store(start.step(index, x.dtype.itemsize), x)
        stride = self.machine.stride(store.operand)
        return store.value, lambda v, index, x: v.store(start.step(index, stride), x, stride)
