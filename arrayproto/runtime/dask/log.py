"""Steps that have been noted and not yet made into jobs, so that they can share their tasks."""

import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from operator import call
from typing import Any, NamedTuple

import numpy as np

from arrayproto.common import limits
from arrayproto.common.locking import LOCK
from arrayproto.jit.kernel import Step
from arrayproto.runtime.dask.bands import Entry, Use
from arrayproto.runtime.dask.buffer import ChunkedBuffer
from arrayproto.runtime.dask.grid import Cell
from arrayproto.runtime.dask.jobs import Chunk

# A halo may grow to a band's rows over this. The work that is done twice then has that share.
_HALO_SHARE = 4
_MOST_ORPHANS = 3  # inputs that only the log keeps alive

Chunks = dict[Cell, Chunk]


class Noted(NamedTuple):
    """An entry and its scalars."""

    entry: Entry
    scalars: list[np.generic]


class Source(NamedTuple):
    """The buffer behind a tile, and its chunks before the first step that has the tile."""

    buffer: "weakref.ref[ChunkedBuffer]"
    chunks: Chunks


# It takes the entries, the sources, and the tiles whose contents are wanted, and returns the chunks
# of those tiles. The second result starts the new jobs.
Maker = Callable[
    [Sequence[Noted], Mapping[int, Source], Sequence[int]], tuple[list[Chunks], Callable[[], None]]
]


class StepLog:
    """Steps on buffers with equally many bands. It is sealed when something needs their chunks.

    A signal handler may seal it at any call. So each change is made in C, right after a check.
    """

    def __init__(self, make: Maker) -> None:
        self.noted: list[Noted] = []
        self.sources: dict[int, Source] = {}
        self.is_sealed, self._make = False, make
        self._depths: dict[int, float] = {}  # by each tile that is written
        self._tiles: dict[object, tuple[int, Source]] = {}
        self._numbers, self._edge_count = itertools.count(), 0

    def _tile_for(self, buffer: ChunkedBuffer, use: Use, is_aside: bool) -> int:
        """Return a buffer's tile. Rows that lie far from a band get one of their own."""
        if buffer.log is self and buffer.tile in self._depths:
            return buffer.tile
        chunks = buffer.chunks
        key = id(chunks), (use.rows, use.pace) if is_aside else None
        tile, source = self._tiles.get(key, (0, None))
        if source is None or source.buffer() is not buffer:
            tile, source = next(self._numbers), Source(weakref.ref(buffer), chunks)
            self.sources[tile], self._tiles[key] = source, (tile, source)
        return tile

    @property
    def is_abandoned(self) -> bool:
        """Whether all that its steps write has died, so that it only keeps their inputs alive."""
        sources, written = self.sources, [*self._depths]
        return bool(written) and all(sources[tile].buffer() is None for tile in reversed(written))

    def _is_full(self) -> bool:
        orphans = [x for x in self.sources.copy().values() if x.chunks and x.buffer() is None]
        return len(self.noted) >= limits.MAX_STEPS_IN_A_TASK or len(orphans) > _MOST_ORPHANS

    def add(
        self,
        done: list[None],
        step: Step,
        uses: tuple[Use | None, ...],
        buffers: dict[int, ChunkedBuffer],
        scalars: list[np.generic],
        in_place: bool,
    ) -> bool:
        """Try to note a step, and mark that in `done`. Tell whether the log has room for it."""
        if self.is_sealed:
            return False
        count, stored = len(self.noted), [store.operand for store in step.kernel.stores]
        known = {operand: use for operand, use in enumerate(uses) if use is not None}
        edges = known[stored[0]].grid.edges[0]
        deepest = edges[-1] // (len(edges) - 1) // _HALO_SHARE
        tiles = {n: self._tile_for(buffers[n], u, u.drift > deepest) for n, u in known.items()}
        depths = self._depths
        depth = max(
            (depths[t] + known[n].drift for n, t in tiles.items() if t in depths), default=0
        )
        is_full = self._is_full() or depth > deepest
        if count and (is_full or len(edges) != self._edge_count):
            return False
        self._edge_count = len(edges)
        entry = Entry(step, uses, tuple(tiles.get(n, -1) for n in range(len(uses))), in_place)
        changes: list[tuple[Any, ...]] = [
            (self.noted.append, Noted(entry, scalars)),
            (self._depths.update, {tiles[n]: depth for n in stored}),
        ]
        for n in stored:
            fields = {"log": self, "tile": tiles[n], "grid": known[n].grid}
            changes.append((vars(buffers[n]).update, fields))
        commit = itertools.starmap(call, changes)
        if not (self.is_sealed or done or self.noted[count:]):
            done += commit
        return True

    def seal(self) -> None:
        """Give their chunks to the buffers that the steps have written, if those still exist."""
        with LOCK:
            while not self.is_sealed:
                noted, sources, written = self.noted[:], {**self.sources}, [*self._depths]
                found = ((tile, sources[tile].buffer()) for tile in written)
                buffers = {tile: buffer for tile, buffer in found if buffer is not None}
                chunks, start = self._make(noted, sources, list(buffers))
                ended = {"is_sealed": True, "noted": [], "sources": {}, "_tiles": {}, "_depths": {}}
                changes = [(vars(self).update, ended)]
                for buffer, each in zip(buffers.values(), chunks, strict=True):
                    changes.append((vars(buffer).update, {"log": None, "_chunks": each}))
                commit, count = itertools.starmap(call, changes), len(noted)
                if not (self.is_sealed or self.noted[count:]):
                    list(commit)
                    start()
