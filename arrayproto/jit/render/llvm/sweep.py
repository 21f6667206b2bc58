"""Compute values for one tile: loops over its vectors, with calls of NumPy's loops between them."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from arrayproto.jit.ir.ops import INDEX, LOAD, SCALAR
from arrayproto.jit.render.llvm.casts import cast
from arrayproto.jit.render.llvm.lanes import Lanes, each_vector
from arrayproto.jit.render.llvm.machine import Machine
from arrayproto.jit.render.llvm.nest import Values
from arrayproto.jit.render.llvm.vectors import Vector, Vectors


class Sink(NamedTuple):
    """Something to do with each vector of a value."""

    value: int
    take: Callable[[Lanes, Vector], None]


class Sweep:
    """The computation of some values for the current tile.

    Parameters
    ----------
    uniform : dict
        Values that are the same in every lane, as vectors of width one. The sweep adds to it.
    homes : dict
        The addresses of values whose tile is in memory. The sweep adds to it.
    destinations : dict
        Where to leave the tiles of values that are needed after the sweep.
    """

    def __init__(
        self,
        machine: Machine,
        values: Values,
        uniform: dict[int, Vector],
        homes: dict[int, str],
        destinations: dict[int, str],
    ) -> None:
        self.machine = machine
        self.values = values
        self.body = values.body
        self.uniform = uniform
        self.homes = homes
        self.destinations = destinations
        self._scratch: dict[int, str] = {}
        self._pending: list[int] = []

    def run(self, goals: Iterable[int], sinks: Sequence[Sink]) -> None:
        """Compute `goals` and feed `sinks`."""
        taken = [sink.value for sink in sinks]
        goals = [*goals, *self.destinations, *taken]
        for value in self.values.needed(goals, [*self.uniform, *self.homes]):
            op, _, _, param = self.body[value]
            if not self.values.varies[value]:
                self.uniform[value] = self._compute_uniform(value)
            elif op is LOAD and self.machine.nest.contiguous[param]:
                self.homes[value] = self.machine.address(param)
            else:
                self._pending.append(value)
        while calls := self._ready_calls():
            self._loop([arg for call in calls for arg in self.body[call].args], (), taken)
            for call in calls:
                self._call(call)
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
            elif value in self.values.calls:
                blocked.add(value)
                ready.append(value)
        return ready

    def _still_needed(self, taken: Iterable[int]) -> set[int]:
        return {*taken, *(arg for value in self._pending for arg in self.body[value].args)}

    def _new_home(self, value: int) -> str:
        if value in self.destinations:
            return self.destinations[value]
        self._scratch[value] = self.machine.new_tile(self.body[value].dtype)
        return self._scratch[value]

    def _free_finished(self, taken: Iterable[int]) -> None:
        for value in sorted(self._scratch.keys() - self._still_needed(taken)):
            self.machine.free_tile(self._scratch.pop(value))
            del self.homes[value]

    def _loop(self, goals: Iterable[int], sinks: Sequence[Sink], taken: Iterable[int]) -> None:
        """Emit one loop over the tile, keeping in memory whatever later code needs."""
        machine, width = self.machine, self.machine.nest.width
        computed = self.values.needed(goals, [*self.uniform, *self.homes])
        if not computed and not sinks:
            return
        self._pending = sorted(set(self._pending).difference(computed))
        wanted = self._still_needed(taken).union(self.destinations)
        kept = {value: self._new_home(value) for value in computed if value in wanted}
        inputs = [arg for value in computed for arg in self.body[value].args]
        spread = {
            value: Vectors(machine.builder, width).spread(self.uniform[value])
            for value in dict.fromkeys([*inputs, *(sink.value for sink in sinks)])
            if value in self.uniform
        }
        for lanes in each_vector(machine.builder, width, machine.length):
            registers = dict(spread)
            for value in computed:
                args = [self._fetch(lanes, registers, arg) for arg in self.body[value].args]
                registers[value] = self._compute(lanes, value, args)
                if value in kept:
                    lanes.store(kept[value], registers[value])
            # Every load comes before any store, because the store may replace what was loaded.
            results = [self._fetch(lanes, registers, sink.value) for sink in sinks]
            for sink, result in zip(sinks, results, strict=True):
                sink.take(lanes, result)
        self.homes.update(kept)

    def _fetch(self, lanes: Lanes, registers: dict[int, Vector], value: int) -> Vector:
        if value not in registers:
            op, dtype, _, operand = self.body[value]
            registers[value] = lanes.load(self.homes[value], dtype)
            if op is LOAD and (distance := self.machine.prefetch_distance(operand)):
                lanes.prefetch(self.homes[value], dtype, distance)
        return registers[value]

    def _compute(self, lanes: Lanes, value: int, args: list[Vector]) -> Vector:
        machine = self.machine
        op, dtype, _, param = self.body[value]
        if op is SCALAR:
            return lanes.load(machine.scalar_address(param), dtype)
        if op is LOAD and not self.values.varies[value]:
            return lanes.load(machine.address(param), dtype)
        if op is LOAD:
            return lanes.gather(machine.address(param), machine.stride(param), dtype)
        if op is INDEX:
            b, stride = machine.builder, machine.stride(param)
            first = b.integer("add", machine.word(param), machine.displacement(param))
            first = b.integer("add", first, b.integer("mul", lanes.start, stride))
            distances = cast(lanes, lanes.offsets(stride), dtype)
            return lanes.binary("add", lanes.spread_integer(first, dtype), distances)
        template = self.values.templates[value]
        assert template is not None
        return template(lanes, *args)

    def _compute_uniform(self, value: int) -> Vector:
        single = Lanes(self.machine.builder, 1)
        _, dtype, args, output = self.body[value]
        if value not in self.values.calls:
            return self._compute(single, value, [self.uniform[arg] for arg in args])
        call = self.values.calls[value]
        results = [self._cell() for _ in call[1][len(args) :]]
        inputs = [self._cell(self.uniform[arg]) for arg in args]
        strides = [
            0 if self.body[arg].op is SCALAR else self.body[arg].dtype.itemsize for arg in args
        ]
        strides += [result.itemsize for result in call[1][len(args) :]]
        self.machine.call(call, inputs + results, strides, 1)
        return single.load(results[output], dtype)

    def _cell(self, content: Vector | None = None) -> str:
        """Return the address of room for one element, which lies next to no other."""
        address = self.machine.builder.variable("[4 x double]")
        if content is not None:
            Lanes(self.machine.builder, 1).store(address, content)
        return address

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
        pointers = [self.homes.get(arg) or self._cell(self.uniform[arg]) for arg in args]
        strides = [0 if arg in self.uniform else self.body[arg].dtype.itemsize for arg in args]
        unwanted = []
        for position, dtype in enumerate(call[1][len(args) :]):
            if position in outputs:
                address = self.homes[outputs[position]] = self._new_home(outputs[position])
                self._pending.remove(outputs[position])
            else:
                unwanted.append(address := self.machine.new_tile(dtype))
            pointers.append(address)
            strides.append(dtype.itemsize)
        self.machine.call(call, pointers, strides, self.machine.length)
        for address in unwanted:
            self.machine.free_tile(address)
