"""How a kernel's iterations are shared out among threads."""

from typing import NamedTuple

from arrayproto.jit.kernel import Kernel


class Tiling(NamedTuple):
    """All that the source of a kernel depends on.

    The last loop is cut into items of `width` lanes. A team of threads sweeps the items of one row,
    each thread taking `depth` of them at a time. A kernel without reductions is a single row.

    Attributes
    ----------
    block, team : int
        The threads in a block, and those of them that share a row.
    packed : tuple of bool
        For each operand, whether one instruction can move the lanes of an item.
    is_ragged : bool
        Whether the last loop ends in an item with fewer lanes.
    across : int or None
        The outer loop along which a thread's items are neighbours, so that what they have in common
        is fetched once. Otherwise they lie a team apart.
    is_resident : bool
        Whether a team holds its whole part of the row at once. Its values then stay in registers
        from one reduction to the next, instead of being computed again.
    is_split : bool
        Whether several teams share a row. Each stores its own partial reductions.
    is_wide : bool
        Whether indices need 64 bits.
    """

    kernel: Kernel
    width: int
    depth: int
    block: int
    team: int
    packed: tuple[bool, ...]
    is_ragged: bool
    across: int | None
    is_resident: bool
    is_split: bool
    is_wide: bool

    @property
    def spacing(self) -> int:
        """Threads between the members of a team. Neighbours in a warp follow the last loop."""
        return self.block // self.team if is_by_columns(self.kernel) else 1


def swept_loops(kernel: Kernel) -> list[int]:
    """Return the loops that make up a row."""
    loops = range(len(kernel.reduced))
    return [loop for loop in loops if kernel.reduced[loop]] or list(loops)


def kept_loops(kernel: Kernel) -> list[int]:
    """Return the loops that tell rows apart."""
    return [loop for loop in range(len(kernel.reduced)) if loop not in swept_loops(kernel)]


def is_by_columns(kernel: Kernel) -> bool:
    """Tell whether rows run across memory, so that each lane belongs to a row of its own."""
    return any(kernel.reduced) and not kernel.reduced[-1]
