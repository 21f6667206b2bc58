"""Freed memory is kept for the next result: touching fresh pages costs more than a kernel."""

from collections import deque
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from arrayproto.common import compiled
from arrayproto.common.settings import setting

ALIGNMENT = 64
_SMALLEST_POOLED = 2**16  # malloc reuses smaller blocks well enough
_MOST_BLOCKS = 64


def _fits(size: int, nbytes: int) -> bool:
    return nbytes <= size <= nbytes + nbytes // 8


class HostPool:
    """Idle blocks, oldest first.

    Blocks come back from finalisers, which can run anywhere. So there is no lock: a block belongs
    to whoever manages to pop it.
    """

    def __init__(self) -> None:
        self._idle: dict[int, NDArray[np.uint8]] = {}
        self._freed_sizes: deque[int] = deque(maxlen=_MOST_BLOCKS)

    @property
    def idle_bytes(self) -> int:
        """The bytes held for reuse."""
        return sum(block.nbytes for block in self._blocks())

    def _blocks(self) -> list[NDArray[np.uint8]]:
        return list(self._idle.copy().values())

    @compiled.hook("take", ALIGNMENT, _SMALLEST_POOLED, _MOST_BLOCKS)
    def take(self, nbytes: int) -> NDArray[np.uint8]:
        """Return a block with room for `nbytes` from its first aligned address."""
        nbytes += ALIGNMENT
        if nbytes >= _SMALLEST_POOLED:
            for block in reversed(self._blocks()):  # the latest is the likeliest to be in cache
                if _fits(block.nbytes, nbytes) and self._idle.pop(id(block), None) is not None:
                    return block
            self._make_room(nbytes)
        try:
            return np.empty(nbytes, np.uint8)
        except MemoryError:
            self.trim(0)
            return np.empty(nbytes, np.uint8)

    def _make_room(self, nbytes: int) -> None:
        """Free as much as is about to be allocated, so that idle blocks do not add to the peak.

        If a block that would have served was freed in this way, the program needs both in turn.
        """
        for size in self._freed_sizes.copy():
            if _fits(size, nbytes):
                with suppress(ValueError):
                    self._freed_sizes.remove(size)
                return
        for block in self._blocks():
            if nbytes > 0 and self._idle.pop(id(block), None) is not None:
                self._freed_sizes.append(block.nbytes)
                nbytes -= block.nbytes

    @compiled.hook("give_back", ALIGNMENT, _SMALLEST_POOLED, _MOST_BLOCKS)
    def give_back(self, block: NDArray[np.uint8]) -> None:
        """Keep a block for reuse, as far as the cap allows."""
        if block.nbytes >= _SMALLEST_POOLED:
            cap = setting("pool_bytes")
            if block.nbytes <= cap:
                self._idle[id(block)] = block
            self.trim(cap)

    def trim(self, cap: int) -> None:
        """Free the oldest blocks until at most `cap` bytes are idle."""
        blocks = self._blocks()
        idle_bytes = sum([block.nbytes for block in blocks])
        for position, block in enumerate(blocks):
            if idle_bytes <= cap and len(blocks) - position <= _MOST_BLOCKS:
                break
            self._idle.pop(id(block), None)
            idle_bytes -= block.nbytes


POOL = HostPool()
