"""How a kernel maps onto a CPU's vectors, and the layout of its arguments."""

from typing import NamedTuple

import numpy as np

from arrayproto.jit.ir.ops import SCALAR, DType
from arrayproto.jit.kernel import Kernel

# One of NumPy's inner loops: a ufunc, and the dtypes of its inputs and outputs.
Call = tuple[np.ufunc, tuple[DType, ...]]

SCALAR_BYTES = 16
CACHE_LINE = 64


class Nest(NamedTuple):
    """A kernel with the choices that its machine code depends on.

    The `vector` loop advances a tile at a time, and an innermost loop crosses the tile `width`
    elements at a time. If the vector loop is reduced, the lanes share one row. Otherwise each lane
    reduces a row of its own.

    Attributes
    ----------
    order : tuple of int
        The loops from the outermost in. The reduced ones still go inside all the others.
    contiguous : tuple of bool
        For each operand, whether its elements are neighbours along the vector loop.
    spacings : tuple of int
        For each operand, or for none, how many elements lie from one to the next along that loop.
        It is 0 unless they are so few that whole vectors are moved, and shuffled.
    """

    kernel: Kernel
    order: tuple[int, ...]
    vector: int
    width: int
    tile: int
    contiguous: tuple[bool, ...]
    has_fma: bool
    spacings: tuple[int, ...] = ()


class Frame:
    """Positions of the 8-byte words that a kernel takes as its arguments.

    They are an address for each operand, the scalars, whether to stream stores, the bytes in a
    row cache, each operand's strides, shifts and periods, and three pointers for each NumPy loop.
    """

    def __init__(self, kernel: Kernel) -> None:
        self._rank = len(kernel.reduced)
        self.scalars = len(kernel.operands)
        scalar_count = sum(instruction.op is SCALAR for instruction in kernel.body)
        self.streams = self.scalars + scalar_count * SCALAR_BYTES // 8
        self.cache_bytes = self.streams + 1
        self.calls = self.stride(len(kernel.operands), 0)

    def stride(self, operand: int, loop: int) -> int:
        """Return the word with a stride. Its shift and period are the next two."""
        return self.cache_bytes + 1 + 3 * (operand * self._rank + loop)
