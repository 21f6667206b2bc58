"""Accumulators for reductions."""

from collections.abc import Iterable
from typing import Generic

import numpy as np

from arrayproto.jit.ir.ops import CAST, IDENTITIES, DType
from arrayproto.jit.render.cpu.language import A, Lanes, V


class Reduction(Generic[A, V]):
    """A reduction along the vector loop: one accumulator a lane, combined when the row ends."""

    def __init__(self, lanes: Lanes[A, V], ufunc: np.ufunc, dtype: DType) -> None:
        self.lanes, self.ufunc, self.dtype = lanes, ufunc, dtype
        self.identity = IDENTITIES[ufunc](dtype)
        self.total = lanes.variable(lanes.constant(self.identity, dtype))

    def add(self, lanes: Lanes[A, V], x: V) -> None:
        """Take in one vector."""
        x = lanes.padded(x, self.identity)
        lanes.put(self.total, lanes.apply(self.ufunc, (lanes.get(self.total), x), self.dtype))

    def end_tile(self) -> None:
        """Finish with the current tile."""

    def result(self) -> V:
        """Return the row's result, as a vector of width one."""
        return self.lanes.across_lanes(self.ufunc, self.lanes.get(self.total), self.dtype)


class FloatSum(Reduction[A, V]):
    """A sum whose tiles are added up without loss, so its error does not grow with its length."""

    def __init__(self, lanes: Lanes[A, V], ufunc: np.ufunc, dtype: DType) -> None:
        super().__init__(lanes, ufunc, dtype)
        self.wide = np.promote_types(dtype, np.float64)
        zero = lanes.constant(0, self.wide)
        self.high, self.low = lanes.variable(zero), lanes.variable(zero)

    def _plus(self, x: V, y: V) -> V:
        return self.lanes.apply(np.add, (x, y), self.wide)

    def _minus(self, x: V, y: V) -> V:
        return self.lanes.apply(np.subtract, (x, y), self.wide)

    def end_tile(self) -> None:
        """Move the tile's sum into the wider one: a double for float32, or a pair of doubles."""
        v = self.lanes
        before, term = v.get(self.high), v.apply(CAST, [v.get(self.total)], self.wide)
        after = self._plus(before, term)
        v.put(self.high, after)
        v.put(self.total, v.constant(0, self.dtype))
        if self.dtype == self.wide:
            before, term, after = v.where_finite(after, (before, term, after))
            absorbed = self._minus(after, before)  # Knuth's two-sum
            lost_before = self._minus(before, self._minus(after, absorbed))
            lost = self._plus(lost_before, self._minus(term, absorbed))
            v.put(self.low, self._plus(v.get(self.low), lost))

    def result(self) -> V:
        """Return the row's sum."""
        total = self.lanes.get(self.high)
        if self.dtype == self.wide:
            total = self._plus(total, self.lanes.get(self.low))
        return self.lanes.across_lanes(np.add, total, self.dtype)


class TileReduction(Reduction[A, V]):
    """Reductions side by side, one for each element of a tile, accumulated in scratch memory."""

    def start(self, tile: A, vectors: Iterable[Lanes[A, V]]) -> None:
        """Fill the tile that will hold the results with the identity."""
        self.tile = tile
        for lanes in vectors:
            lanes.store(tile, lanes.constant(self.identity, self.dtype))

    def add(self, lanes: Lanes[A, V], x: V) -> None:
        """Take in one vector."""
        so_far = lanes.load(self.tile, self.dtype)
        lanes.store(self.tile, lanes.apply(self.ufunc, (so_far, x), self.dtype))
