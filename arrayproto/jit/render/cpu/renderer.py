"""Render a nest: for each row, the passes over it that its reductions call for."""

from typing import Generic, NamedTuple

from arrayproto.jit.ir.ops import LOAD, REDUCE, SCATTER
from arrayproto.jit.kernel import Store
from arrayproto.jit.render.cpu.emitter import Emitter
from arrayproto.jit.render.cpu.language import A, V
from arrayproto.jit.render.cpu.nest import Call
from arrayproto.jit.render.cpu.reductions import Reduction, TileReduction
from arrayproto.jit.render.cpu.scans import Scan
from arrayproto.jit.render.cpu.sweep import Sink, Sweep


class Module(NamedTuple):
    """A kernel's source, the NumPy loops that it calls, and the scratch memory that it needs."""

    source: str
    calls: tuple[Call, ...]
    tile_bytes: int
    cache_count: int


def render(emitter: Emitter[A, V]) -> Module:
    """Return the module for an emitter's nest, in its language."""
    values, row = emitter.values, _Row(emitter)
    once_a_row = [s.operand for phase in values.passes for s in values.stores(phase, in_row=False)]
    with emitter.loops(reduced=False, stored=once_a_row):
        for phase in values.passes:
            row.before_pass(phase)
            row.make_pass(phase)
    return Module(emitter.finish(), tuple(emitter.calls), emitter.tile_bytes, len(values.caches))


class _Row(Generic[A, V]):
    """The current row, or tile of rows, with the values that are known of it so far."""

    def __init__(self, emitter: Emitter[A, V]) -> None:
        self.emitter, self.nest = emitter, emitter.nest
        self.values, self.body = emitter.values, emitter.kernel.body
        self.uniform: dict[int, V] = {}
        self.tiles: dict[int, A] = {}

    def before_pass(self, phase: int) -> None:
        """Compute and store the once-a-row values that the passes so far have made possible."""
        emitter, values, body = self.emitter, self.values, self.body
        of_phase = (v for v, own in enumerate(values.phase) if own == phase)
        ready = [
            v for v in of_phase if not values.in_row[v] and body[v].op not in (REDUCE, SCATTER)
        ]
        used_later = set(values.arguments(set(range(len(body))).difference(ready)))
        used_later.update(store.value for store in values.stores(phase, in_row=True))
        destinations = {
            v: emitter.new_tile(body[v].dtype)
            for v in ready
            if values.varies[v] and v in used_later
            if not (body[v].op is LOAD and self.nest.contiguous[body[v].param])
        }
        stores = values.stores(phase, in_row=False)
        in_tiles = self.nest.vector in emitter.counters
        sinks = [self._store_sink(store) for store in stores if in_tiles]
        Sweep(emitter, phase, self.uniform, self.tiles, destinations).run(ready, sinks)
        for store in () if in_tiles else stores:
            address = emitter.address(store.operand, is_store=True)
            emitter.lanes(1).store(address, self.uniform[store.value])

    def make_pass(self, phase: int) -> None:
        """Go once along the row, to reduce and store what the earlier passes have made possible."""
        emitter, values, body = self.emitter, self.values, self.body
        stores = values.stores(phase, in_row=True)
        reductions = {value: self._start_reduction(value) for value in values.reductions(phase)}
        scatters = [s for s in emitter.kernel.scatters if values.phase[s.value] == phase + 1]
        if not (stores or reductions or scatters):
            return
        scans = {
            v: Scan(emitter, body[v]) for v in emitter.kernel.scans if values.phase[v] <= phase
        }
        with emitter.loops(reduced=True, stored=[store.operand for store in stores]):
            tiles, destinations = dict(self.tiles), dict[int, A]()
            for cache, (value, first_pass) in enumerate(values.caches.items()):
                if first_pass <= phase:
                    known_in = tiles if first_pass < phase else destinations
                    known_in[value] = emitter.cache_address(cache, body[value].dtype)
            sinks: list[Sink[A, V]] = [(body[v].args[0], r.add) for v, r in reductions.items()]
            sinks += map(self._store_sink, stores)
            terms = dict.fromkeys(values.arguments(store.value for store in scatters))
            term_tiles = {v: emitter.new_tile(body[v].dtype) for v in terms}
            sinks += (self._tile_sink(*pair) for pair in term_tiles.items())
            Sweep(emitter, phase, dict(self.uniform), tiles, destinations, scans).run((), sinks)
            for reduction in reductions.values():
                reduction.end_tile()
            if scatters:
                self._scatter(scatters, term_tiles)
        for value, reduction in reductions.items():
            if isinstance(reduction, TileReduction):
                self.tiles[value] = reduction.tile
            else:
                self.uniform[value] = reduction.result()

    def _scatter(self, stores: list[Store], tiles: dict[int, A]) -> None:
        """Update the tables an element at a time, since the offsets in a vector may repeat."""
        tables = [self.emitter.address(store.operand, is_store=True) for store in stores]
        for lanes in self.emitter.each_element():
            for store, table in zip(stores, tables, strict=True):
                _, _, args, ufunc = self.body[store.value]
                offset, term = (lanes.load(tiles[arg], self.body[arg].dtype) for arg in args)
                lanes.update(table, offset, ufunc, term)

    def _tile_sink(self, value: int, tile: A) -> Sink[A, V]:
        return value, lambda lanes, x: lanes.store(tile, x)

    def _start_reduction(self, value: int) -> Reduction[A, V]:
        emitter, (_, dtype, _, ufunc) = self.emitter, self.body[value]
        if not self.values.varies[value]:
            return emitter.row_reduction(ufunc, dtype)
        reduction = TileReduction(emitter.lanes(self.nest.width), ufunc, dtype)
        reduction.start(emitter.new_tile(dtype), emitter.each_vector())
        return reduction

    def _store_sink(self, store: Store) -> Sink[A, V]:
        address = self.emitter.address(store.operand, is_store=True)
        if self.nest.contiguous[store.operand]:
            streams = self.emitter.can_stream(address)
            return store.value, lambda lanes, x: lanes.store(address, x, streams=streams)
        stride = self.emitter.stride(store.operand)
        return store.value, lambda lanes, x: lanes.store(address, x, stride)
