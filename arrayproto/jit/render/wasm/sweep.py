"""Compute values for one tile: loops over its vectors, with calls of NumPy's loops between them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from arrayproto.jit.ir.ops import INDEX, LOAD, SCALAR
from arrayproto.jit.render.llvm.nest import Call, Values
from arrayproto.jit.render.wasm import ops
from arrayproto.jit.render.wasm.builder import Address, i64
from arrayproto.jit.render.wasm.casts import INT64, cast
from arrayproto.jit.render.wasm.lanes import Lanes, Vector
from arrayproto.jit.render.wasm.machine import Machine

# What is known of a value: the one element that fills its tile, or where that tile is.
Known = dict[int, Vector | Address]

# A value, and what to do with its elements at each index of the tile.
Sink = tuple[int, Callable[[Lanes, str, Vector], None]]


class Sweep:
    """The computation of some values for the current tile.

    Parameters
    ----------
    calls : mapping
        The NumPy loop of each value that is not computed inline.
    known : dict
        The values so far. The sweep adds to it.
    kept : mapping
        Where to leave the tiles of values that are needed after the sweep.
    """

    def __init__(
        self,
        machine: Machine,
        values: Values,
        calls: Mapping[int, Call],
        known: Known,
        kept: Mapping[int, Address],
    ) -> None:
        self.machine, self.values, self.body = machine, values, values.body
        self.calls, self.known, self.kept = calls, known, kept
        self._pending: list[int] = []

    def run(self, goals: Iterable[int], sinks: Sequence[Sink]) -> None:
        """Compute `goals` and feed `sinks`."""
        machine, taken = self.machine, [value for value, _ in sinks]
        for value in self.values.needed([*goals, *self.kept, *taken], self.known):
            op, _, _, operand = self.body[value]
            if not self.values.varies[value]:
                self.known[value] = self._uniform(value)
            elif op is LOAD and machine.nest.contiguous[operand]:
                self.known[value] = machine.address(operand)
            else:
                self._pending.append(value)
        for value in [value for value in self._pending if value in self.calls]:
            self._loop(self.body[value].args, (), taken)
            self._pending.remove(value)
            self.known[value] = self._call(value)
        self._loop(self._pending, sinks, ())

    def _home(self, value: int) -> Address:
        return self.kept.get(value) or self.machine.new_tile(self.body[value].dtype)

    def _loop(self, goals: Iterable[int], sinks: Sequence[Sink], taken: Iterable[int]) -> None:
        """Emit one pass over the tile, keeping in memory whatever later code needs."""
        computed = self.values.needed(goals, self.known)
        if not computed and not sinks:
            return
        self._pending = [value for value in self._pending if value not in computed]
        later = {*taken, *self.kept, *(a for value in self._pending for a in self.body[value].args)}
        homes = {value: self._home(value) for value in computed if value in later}
        emitters = {value: self._emitter(value) for value in computed}
        for v, index in self.machine.across_tile():
            held: dict[int, Vector] = {}
            fetch = partial(self._fetch, v, index, held)
            for value, emit in emitters.items():
                x = held[value] = emit(v, index, *map(fetch, self.body[value].args))
                if value in homes:
                    v.store(homes[value].step(index, x.dtype.itemsize), x)
            # Every load comes before any store, because the store may replace what was loaded.
            for take, x in [(take, fetch(value)) for value, take in sinks]:
                take(v, index, x)
        self.known.update(homes)

    def _fetch(self, v: Lanes, index: str, held: dict[int, Vector], value: int) -> Vector:
        if value not in held:
            known, dtype = self.known[value], self.body[value].dtype
            if isinstance(known, Vector):
                return v.spread(known)
            held[value] = v.load(known.step(index, dtype.itemsize), dtype)
        return held[value]

    def _emitter(self, value: int) -> Callable[..., Vector]:
        """Return what computes a value, given lanes, an index in the tile and its arguments."""
        machine = self.machine
        op, dtype, _, param = self.body[value]
        if op is SCALAR:
            return lambda v, _: v.load(machine.scalar(param), dtype)
        if op is LOAD:
            start, stride = machine.address(param), machine.stride(param)
            return lambda v, index: v.load(start.step(index, stride), dtype, stride)
        if op is INDEX:
            first, stride = machine.first(param), machine.stride(param)
            return lambda v, index: cast(v, _progression(v, first, index, stride), dtype)
        return lambda v, _, *args: ops.apply(v, op, args, dtype)

    def _uniform(self, value: int) -> Vector:
        single, (_, dtype, args, _) = self.machine.single, self.body[value]
        if value in self.calls:
            return single.load(self._call(value), dtype)
        return self._emitter(value)(single, 0, *(self.known[arg] for arg in args))

    def _call(self, value: int) -> Address:
        """Call a NumPy loop on the tile, or on one element. Return where the result is."""
        machine, varies = self.machine, self.values.varies[value]
        call, (_, _, args, output) = self.calls[value], self.body[value]
        arrays: list[tuple[Address, int]] = []
        for arg in args:
            known, size = self.known[arg], self.body[arg].dtype.itemsize
            if isinstance(known, Vector):
                machine.single.store(cell := machine.reserve(size), known)
                # Loops have shortcuts for a scalar operand, whose last bits may differ.
                known, size = cell, 0 if varies or self.body[arg].op is SCALAR else size
            arrays.append((known, size))
        for position, dtype in enumerate(call[1][len(args) :]):
            home = self._home(value) if position == output else machine.new_tile(dtype)
            arrays.append((home, dtype.itemsize))
        machine.call(call, arrays, machine.length if varies else 1)
        return arrays[len(args) + int(output)][0]


def _progression(v: Lanes, first: str, index: str, stride: str) -> Vector:
    start = f"(i64x2.splat {i64('add', first, i64('mul', index, stride))})"
    if v.width == 1:
        return v.vector([start], INT64)
    lanes = (f"(v128.const i64x2 {lane} {lane + 1})" for lane in range(0, v.width, 2))
    steps = (f"(i64x2.mul (i64x2.splat {stride}) {pair})" for pair in lanes)
    return v.vector((f"(i64x2.add {start} {step})" for step in steps), INT64)
