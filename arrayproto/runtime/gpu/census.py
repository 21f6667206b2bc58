"""Counting a mask on a GPU, and finding its true elements."""

from typing import TYPE_CHECKING

import numpy as np

from arrayproto.jit.render.gpu import compaction
from arrayproto.jit.render.gpu.compaction import Pass
from arrayproto.runtime.base import Place
from arrayproto.runtime.gpu.tiles import ceiling

if TYPE_CHECKING:
    from arrayproto.runtime.gpu.backend import GpuBackend

_MOST_SPANS = 2048  # enough to fill a card, and few enough to add up on the host
_ITEMSIZE = 4


class Census:
    """The count of a gapless mask of under 2**31 elements. It holds for any copy of that mask."""

    def __init__(self, backend: "GpuBackend", mask: Place, size: int) -> None:
        span = ceiling(size, _MOST_SPANS * compaction.TILE) * compaction.TILE
        self._backend, self._fields = backend, {"size": size, "span": span}
        self._spans = ceiling(size, span)
        self._counts = backend.allocate(self._spans * _ITEMSIZE), 0
        self._start(Pass.COUNTS, mask, self._counts)
        counts = np.empty(self._spans, np.int32)
        self._counts[0].read(0, counts.view(np.uint8))
        self.count = self._fields["count"] = int(np.add.reduce(counts))

    def _start(self, which: Pass, *places: Place) -> None:
        shape = self._spans, compaction.BLOCK
        self._backend.start_kernel(compaction.render, which, places, self._fields, shape)

    def positions(self, mask: Place) -> Place:
        """Return where the true elements are, as int32."""
        result = self._backend.allocate(self.count * _ITEMSIZE), 0
        self._start(Pass.POSITIONS, mask, self._counts, result)
        return result

    def ranks(self, mask: Place) -> Place:
        """Return how many true elements come before each element, as int32."""
        result = self._backend.allocate(self._fields["size"] * _ITEMSIZE), 0
        self._start(Pass.RANKS, mask, self._counts, result)
        return result
