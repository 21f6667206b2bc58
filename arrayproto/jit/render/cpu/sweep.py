"""Compute values for one tile: loops over its vectors, with calls of NumPy's loops between them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic

from arrayproto.jit.ir.ops import GATHER, INDEX, LOAD, SCALAR
from arrayproto.jit.render.cpu.emitter import Emitter
from arrayproto.jit.render.cpu.language import A, Lanes, V
from arrayproto.jit.render.cpu.scans import Scan

# A value, and what to do with each vector of it.
Sink = tuple[int, Callable[[Lanes[A, V], V], None]]


class Sweep(Generic[A, V]):
    """The computation of some values for the current tile.

    Parameters
    ----------
    phase : int
        How many passes over the current row have finished.
    uniform : dict
        Values that are the same in every lane, as vectors of width one. The sweep adds to it.
    tiles : dict
        The addresses of values whose tile is in memory. The sweep adds to it.
    destinations : dict
        Where to leave the tiles of values that are needed after the sweep.
    scans : mapping, optional
        The totals so far. Like one of NumPy's loops, a scan takes a tile and gives one.
    """

    def __init__(
        self,
        emitter: Emitter[A, V],
        phase: int,
        uniform: dict[int, V],
        tiles: dict[int, A],
        destinations: dict[int, A],
        scans: Mapping[int, Scan[A, V]] | None = None,
    ) -> None:
        self.emitter, self.values, self.body = emitter, emitter.values, emitter.kernel.body
        self.phase, self.uniform, self.tiles = phase, uniform, tiles
        self.destinations, self._scans = destinations, scans or {}
        self._scratch: dict[int, A] = {}
        self._pending: list[int] = []

    def run(self, goals: Iterable[int], sinks: Sequence[Sink[A, V]]) -> None:
        """Compute `goals` and feed `sinks`."""
        taken = [value for value, _ in sinks]
        goals = [*goals, *self.destinations, *taken]
        for value in self.emitter.kernel.needed(goals, [*self.uniform, *self.tiles]):
            op, _, _, param = self.body[value]
            if not self.values.varies[value]:
                self.uniform[value] = self._compute_uniform(value)
            elif op is LOAD and self.emitter.nest.contiguous[param]:
                self.tiles[value] = self.emitter.address(param)
            else:
                self._pending.append(value)
        while calls := self._ready_calls():
            self._loop(self.values.arguments(calls), (), taken)
            for call in calls:
                (self._scan if call in self._scans else self._call)(call)
            self._free_finished(taken)
        self._loop(self._pending, sinks, ())
        self._free_finished(())

    def _ready_calls(self) -> list[int]:
        """Return the pending calls that wait for no other call."""
        blocked: set[int] = set()
        ready = []
        for value in self._pending:
            if not blocked.isdisjoint(self.body[value].args):
                blocked.add(value)
            elif value in self.values.calls or value in self._scans:
                blocked.add(value)
                ready.append(value)
        return ready

    def _still_needed(self, taken: Iterable[int]) -> set[int]:
        return {*taken, *self.values.arguments(self._pending)}

    def _tile_for(self, value: int) -> A:
        if value in self.destinations:
            return self.destinations[value]
        self._scratch[value] = self.emitter.new_tile(self.body[value].dtype)
        return self._scratch[value]

    def _free_finished(self, taken: Iterable[int]) -> None:
        for value in sorted(self._scratch.keys() - self._still_needed(taken)):
            self.emitter.free_tile(self._scratch.pop(value))
            del self.tiles[value]

    def _loop(
        self, goals: Iterable[int], sinks: Sequence[Sink[A, V]], taken: Iterable[int]
    ) -> None:
        """Emit one loop over the tile, keeping in memory whatever later code needs."""
        computed = self.emitter.kernel.needed(goals, [*self.uniform, *self.tiles])
        if not computed and not sinks:
            return
        self._pending = sorted(set(self._pending).difference(computed))
        wanted = self._still_needed(taken).union(self.destinations)
        kept = {value: self._tile_for(value) for value in computed if value in wanted}
        inputs = dict.fromkeys([*self.values.arguments(computed), *(value for value, _ in sinks)])
        whole = self.emitter.lanes(self.emitter.nest.width)
        spread = {v: whole.spread(self.uniform[v]) for v in inputs if v in self.uniform}
        for lanes in self.emitter.each_vector():
            registers = dict(spread if lanes.width == whole.width else self.uniform)
            for value in computed:
                args = [self._fetch(lanes, registers, arg) for arg in self.body[value].args]
                registers[value] = self._compute(lanes, value, args)
                if value in kept:
                    lanes.store(kept[value], registers[value])
            # Every load comes before any store, because the store may replace what was loaded.
            for take, x in [(take, self._fetch(lanes, registers, v)) for v, take in sinks]:
                take(lanes, x)
        self.tiles.update(kept)

    def _fetch(self, lanes: Lanes[A, V], registers: dict[int, V], value: int) -> V:
        if value not in registers:
            op, dtype, _, operand = self.body[value]
            registers[value] = lanes.load(self.tiles[value], dtype)
            if op is LOAD and (distance := self.emitter.prefetch_distance(operand, self.phase)):
                lanes.prefetch(self.tiles[value], dtype, distance)
        return registers[value]

    def _compute(self, lanes: Lanes[A, V], value: int, args: list[V]) -> V:
        emitter = self.emitter
        op, dtype, _, param = self.body[value]
        if op is SCALAR:
            return lanes.load(emitter.scalar_address(param), dtype)
        if op is LOAD and not self.values.varies[value]:
            return lanes.load(emitter.address(param), dtype)
        if op is LOAD:
            return lanes.load(emitter.address(param), dtype, emitter.stride(param))
        if op is GATHER:
            return lanes.gather(emitter.address(param), args[0], dtype)
        if op is INDEX:
            b, stride = emitter.builder, emitter.stride(param)
            first = b.integer("add", emitter.argument(param), emitter.displacement(param))
            first = b.integer("add", first, b.integer("mul", lanes.start, stride))
            return lanes.progression(first, stride, dtype)
        return lanes.apply(op, args, dtype)

    def _compute_uniform(self, value: int) -> V:
        single = self.emitter.lanes(1)
        _, dtype, args, output = self.body[value]
        if value not in self.values.calls:
            return self._compute(single, value, [self.uniform[arg] for arg in args])
        call = self.values.calls[value]
        results = [self.emitter.cell() for _ in call[1][len(args) :]]
        inputs = [self._in_memory(arg) for arg in args]
        # NumPy's loops have shortcuts for an operand of stride zero, whose last bits may differ.
        strides = [0 if self.body[a].op is SCALAR else self.body[a].dtype.itemsize for a in args]
        strides += [result.itemsize for result in call[1][len(args) :]]
        self.emitter.call(call, inputs + results, strides, 1)
        return single.load(results[output], dtype)

    def _in_memory(self, value: int) -> A:
        """Return the address of a value's tile, or of a copy of its one element."""
        if value in self.tiles:
            return self.tiles[value]
        cell = self.emitter.cell()
        self.emitter.lanes(1).store(cell, self.uniform[value])
        return cell

    def _scan(self, value: int) -> None:
        (arg,) = self.body[value].args
        self.tiles[value] = self._tile_for(value)
        self._pending.remove(value)
        self._scans[value].add(self.tiles.get(arg), self.uniform.get(arg), self.tiles[value])

    def _call(self, value: int) -> None:
        """Call a NumPy loop once, for all of its outputs that are pending."""
        if value not in self._pending:
            return
        call, args = self.values.calls[value], self.body[value].args
        outputs = {
            self.body[other].param: other
            for other in self._pending
            if self.values.calls.get(other) == call and self.body[other].args == args
        }
        arrays = [self._in_memory(arg) for arg in args]
        strides = [0 if arg in self.uniform else self.body[arg].dtype.itemsize for arg in args]
        unwanted = []
        for position, dtype in enumerate(call[1][len(args) :]):
            if position in outputs:
                address = self.tiles[outputs[position]] = self._tile_for(outputs[position])
                self._pending.remove(outputs[position])
            else:
                unwanted.append(address := self.emitter.new_tile(dtype))
            arrays.append(address)
            strides.append(dtype.itemsize)
        self.emitter.call(call, arrays, strides, self.emitter.length)
        for address in unwanted:
            self.emitter.free_tile(address)
