"""Render a nest: for each row, the passes over it that its reductions call for."""

from typing import NamedTuple

from arrayproto.jit.ir.ops import LOAD, REDUCE
from arrayproto.jit.kernel import Store
from arrayproto.jit.render.llvm.folds import start_fold
from arrayproto.jit.render.llvm.lanes import Lanes
from arrayproto.jit.render.llvm.machine import SIGNATURE, Machine
from arrayproto.jit.render.llvm.nest import Call, Nest, Values, moves_in_row
from arrayproto.jit.render.llvm.sweep import Sink, Sweep
from arrayproto.jit.render.llvm.vectors import Vector

# A value that two passes need is kept for the row if it costs more than this.
_RECOMPUTE_COST = 8


class Rendering(NamedTuple):
    """A kernel's source, the NumPy loops that it calls, and the scratch memory that it needs."""

    source: str
    calls: tuple[Call, ...]
    tile_bytes: int
    cache_count: int


def render(nest: Nest) -> Rendering:
    """Return the LLVM module for a nest."""
    return _Renderer(nest).render()


class _Renderer:
    def __init__(self, nest: Nest) -> None:
        self.nest, self.kernel, self.values = nest, nest.kernel, Values(nest)
        self.phases = range(max(self.values.phase) + 1)
        self.caches = self._choose_caches()
        self.machine = Machine(nest, len(self.caches))
        # The values of the current row, or tile of rows, that are known so far.
        self.uniform: dict[int, Vector] = {}
        self.homes: dict[int, str] = {}

    def render(self) -> Rendering:
        machine = self.machine
        once_a_row = [s.operand for phase in self.phases for s in self._stores(phase, False)]
        with machine.loops(self._loops(reduced=False), once_a_row):
            for phase in self.phases:
                machine.phase = phase
                self._between_passes(phase)
                self._pass_over_row(phase)
        machine.builder.do(f"ret i64 {machine.collect_status()}")
        source = machine.builder.module(SIGNATURE)
        return Rendering(source, tuple(machine.calls), machine.tile_bytes, len(self.caches))

    def _loops(self, reduced: bool) -> list[int]:
        return [loop for loop in self.nest.order if self.kernel.reduced[loop] == reduced]

    def _stores(self, phase: int, in_row: bool) -> list[Store]:
        return [
            store
            for store in self.kernel.stores
            if self.values.phase[store.value] == phase
            and moves_in_row(self.kernel, store.operand) == in_row
        ]

    def _reductions(self, phase: int) -> list[int]:
        body, phases = self.kernel.body, self.values.phase
        return [v for v in range(len(body)) if body[v].op is REDUCE and phases[v] == phase + 1]

    def _choose_caches(self) -> dict[int, int]:
        """Return the costly values that several passes need, with the pass that comes first."""
        values, body = self.values, self.kernel.body
        first_pass: dict[int, int] = {}
        cached: dict[int, int] = {}
        outside = [v for v in range(len(body)) if not values.in_row[v]]
        for phase in self.phases:
            goals = [body[reduction].args[0] for reduction in self._reductions(phase)]
            goals += [store.value for store in self._stores(phase, True)]
            worthy = {
                v for v in first_pass if values.varies[v] and values.cost[v] > _RECOMPUTE_COST
            }
            computed = values.needed(goals, [*outside, *worthy])
            for value in worthy.intersection(
                [*goals, *(a for v in computed for a in body[v].args)]
            ):
                cached[value] = first_pass[value]
            first_pass = dict.fromkeys(computed, phase) | first_pass
        return dict(sorted(cached.items()))

    def _between_passes(self, phase: int) -> None:
        """Compute and store the once-a-row values that the passes so far have made possible."""
        values, body = self.values, self.kernel.body
        ready = [
            v
            for v in range(len(body))
            if values.phase[v] == phase and not values.in_row[v] and body[v].op is not REDUCE
        ]
        used_later = {arg for v in set(range(len(body))).difference(ready) for arg in body[v].args}
        used_later.update(store.value for store in self._stores(phase, True))
        destinations = {
            v: self.machine.new_tile(body[v].dtype)
            for v in ready
            if values.varies[v] and v in used_later
            if not (body[v].op is LOAD and self.nest.contiguous[body[v].param])
        }
        stores = self._stores(phase, False)
        in_tiles = self.nest.vector in self.machine.counters
        sinks = [self._store_sink(store) for store in stores if in_tiles]
        Sweep(self.machine, values, self.uniform, self.homes, destinations).run(ready, sinks)
        for store in () if in_tiles else stores:
            address = self.machine.address(store.operand, is_store=True)
            Lanes(self.machine.builder, 1).store(address, self.uniform[store.value])

    def _pass_over_row(self, phase: int) -> None:
        machine, body = self.machine, self.kernel.body
        stores = self._stores(phase, True)
        folds = {value: start_fold(machine, body[value]) for value in self._reductions(phase)}
        if not stores and not folds:
            return
        with machine.loops(self._loops(reduced=True), [store.operand for store in stores]):
            homes, destinations = dict(self.homes), dict[int, str]()
            for cache, (value, first_pass) in enumerate(self.caches.items()):
                if first_pass <= phase:
                    known_in = homes if first_pass < phase else destinations
                    known_in[value] = machine.cache_address(cache, body[value].dtype)
            sinks = [Sink(body[value].args[0], fold.add) for value, fold in folds.items()]
            sinks += [self._store_sink(store) for store in stores]
            Sweep(machine, self.values, dict(self.uniform), homes, destinations).run((), sinks)
            for fold in folds.values():
                fold.end_tile()
        for value, fold in folds.items():
            result = fold.result()
            if isinstance(result, Vector):
                self.uniform[value] = result
            else:
                self.homes[value] = result

    def _store_sink(self, store: Store) -> Sink:
        address = self.machine.address(store.operand, is_store=True)
        if self.nest.contiguous[store.operand]:
            streams = self.machine.can_stream(address)
            return Sink(store.value, lambda lanes, x: lanes.store(address, x, streams))
        stride = self.machine.stride(store.operand)
        return Sink(store.value, lambda lanes, x: lanes.scatter(address, stride, x))
