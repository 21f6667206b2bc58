"""What the scheduler hands to a backend.

A `Kernel` is plain data, which compares and hashes by value. A `Step` adds sizes. It compares by
identity and carries a mutable cache for backends, which is left out when it is pickled.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from arrayproto.common.caching import cached_attribute
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.ops import (
    GATHER,
    INDEX,
    LOAD,
    REDUCE,
    SCALAR,
    SCAN,
    SCATTER,
    DType,
    Op,
    is_float_sum,
    keeps_order,
    traits,
)

NO_MEMORY = -1  # the slot of an index, which has strides but no data


class Instruction(NamedTuple):
    """One value in a kernel's body.

    `args` are earlier instructions. `param` is the operand of a load, a gather or an index, the
    position of a scalar, the ufunc of a reduction, a scan or a scatter, or which of a ufunc's
    outputs this is.
    """

    op: Op
    dtype: DType
    args: tuple[int, ...]
    param: Any

    @property
    def name(self) -> str:
        """What people call the operation."""
        if self.op is SCATTER:
            return f"{self.param.__name__}.at"
        if self.op in (REDUCE, SCAN):
            return f"{self.param.__name__}.{self.op}"
        return str(self.op) if isinstance(self.op, str) else self.op.__name__


class Operand(NamedTuple):
    """An array that a kernel reads or writes: the loops along which it moves, and wraps around."""

    dtype: DType
    moves: tuple[bool, ...]
    wraps: tuple[bool, ...]


class Store(NamedTuple):
    """The value of an instruction, written to an operand."""

    value: int
    operand: int


class Kernel(NamedTuple):
    """A nest of loops and its body, free of sizes, addresses and scalar values.

    Attributes
    ----------
    reduced : tuple of bool
        For each loop, in the order of memory, whether reductions and scans run along it. One pass
        over those loops is a row. The body may use a reduction's result anywhere in the same row.
    splittable : bool
        Whether reductions are only stored, so that a row can be reduced in parts.
    """

    reduced: tuple[bool, ...]
    splittable: bool
    operands: tuple[Operand, ...]
    body: tuple[Instruction, ...]
    stores: tuple[Store, ...]

    @property
    def cost(self) -> int:
        """Time for one element, in additions."""
        return sum(traits(instruction.op).cost for instruction in self.body) + len(self.stores)

    @property
    def widest_itemsize(self) -> int:
        """The bytes in an element of the widest value."""
        return max(instruction.dtype.itemsize for instruction in self.body)

    @property
    def keeps_order(self) -> bool:
        """Whether each row must be reduced in sequence."""
        return any(i.op is REDUCE and keeps_order(i.param, i.dtype) for i in self.body)

    @property
    def scans(self) -> list[int]:
        """The instructions that are scans."""
        return [value for value, instruction in enumerate(self.body) if instruction.op is SCAN]

    @property
    def scatters(self) -> list[Store]:
        """The stores of scatters. They update tables, which have to start as the identity."""
        return [store for store in self.stores if self.body[store.value].op is SCATTER]

    @property
    def scatters_in_order(self) -> bool:
        """Whether it adds floats into a table. Only NumPy's order gives NumPy's bits."""
        return any(i.op is SCATTER and is_float_sum(i.param, i.dtype) for i in self.body)

    @property
    def description(self) -> str:
        """A list of what it computes."""
        names = Counter(i.name for i in self.body if i.op not in (LOAD, SCALAR, INDEX))
        listed = (name if count == 1 else f"{name} x{count}" for name, count in names.items())
        return ", ".join(listed) or "a copy"

    @property
    def loaded(self) -> list[int]:
        """The operands that are read from memory."""
        return [i.param for i in self.body if i.op in (LOAD, GATHER)]

    @property
    def phases(self) -> list[int]:
        """For each value, how many passes over the row must finish before it can be computed."""
        phases: list[int] = []
        for op, _, args, _ in self.body:
            ends_pass = op in (REDUCE, SCATTER)
            phases.append(max((phases[arg] for arg in args), default=0) + ends_pass)
        return phases

    def needed(self, goals: Iterable[int], available: Iterable[int]) -> list[int]:
        """Return, in order, the instructions to run for `goals` given those `available`."""
        have = set(available)
        found: set[int] = set()
        stack = list(goals)
        while stack:
            value = stack.pop()
            if value not in have and value not in found:
                found.add(value)
                stack += self.body[value].args
        return sorted(found)

    def moves_in_row(self, operand: int) -> bool:
        """Tell whether an operand moves along any reduced loop."""
        return any(m and r for m, r in zip(self.operands[operand].moves, self.reduced, strict=True))


class Access(NamedTuple):
    """Where the elements of an operand are, counted in elements from the start of a slot.

    Along a loop with a period, iteration ``i`` uses position ``(i + shift) % period``. The table
    of a gather or a scatter does not move, and has a `reach`: its lowest and highest offset.
    """

    slot: int
    offset: int
    strides: tuple[int, ...]
    shifts: tuple[int, ...]
    periods: tuple[int, ...]
    reach: tuple[int, int] | None = None

    def shape(self, extents: tuple[int, ...]) -> tuple[int, ...]:
        """Return how many distinct positions each loop can reach."""
        along = zip(extents, self.strides, self.periods, strict=True)
        return tuple((period or extent) if stride else 1 for extent, stride, period in along)


@dataclass(frozen=True, eq=False)
class Step:
    """One launch of a kernel. Slots are positions in the captured program.

    Attributes
    ----------
    accesses : tuple of Access
        One for each of the kernel's operands.
    scalars : tuple of int
        The slots of its scalar arguments.
    reasons : dict
        For each slot that it writes, why that value goes to memory.
    suspects : tuple
        The operations to blame for floating-point errors, as `signals.report` takes them.
    prepared : dict
        Whatever a backend has worked out for this step and wants to keep.
    """

    kernel: Kernel
    extents: tuple[int, ...]
    accesses: tuple[Access, ...]
    scalars: tuple[int, ...]
    reasons: dict[int, str]
    suspects: tuple[tuple[str, int, int], ...]
    prepared: dict[object, Any] = field(default_factory=dict)

    @cached_attribute
    def size(self) -> int:
        """Iterations of the whole nest."""
        return math.prod(self.extents)

    @cached_attribute
    def row_size(self) -> int:
        """Iterations of the reduced loops."""
        return math.prod(n for n, r in zip(self.extents, self.kernel.reduced, strict=True) if r)

    @cached_attribute
    def memory_slots(self) -> tuple[int, ...]:
        """The slots that it reads or writes."""
        return tuple({access.slot for access in self.accesses} - {NO_MEMORY})

    @cached_attribute
    def starts(self) -> list[tuple[int, int]]:
        """For each operand, its slot and the bytes to its first element, or an index's value."""
        pairs = zip(self.accesses, self.kernel.operands, strict=True)
        return [
            (a.slot, a.offset * (1 if a.slot == NO_MEMORY else o.dtype.itemsize)) for a, o in pairs
        ]

    @cached_attribute
    def spans(self) -> list[tuple[int, int, int]]:
        """For each operand, in bytes from its slot: its first element, its lowest, and its end."""
        spans = []
        for access, operand in zip(self.accesses, self.kernel.operands, strict=True):
            low, high = access.reach or layout.reach(access.shape(self.extents), access.strides)
            first, size = access.offset, operand.dtype.itemsize
            spans.append((first * size, (first + low) * size, (first + high + 1) * size))
        return spans

    def operand_bytes(self, operand: int) -> int:
        """Return the bytes of the distinct elements of an operand."""
        access = self.accesses[operand]
        elements = math.prod(access.shape(self.extents))
        if access.reach:
            elements = access.reach[1] - access.reach[0] + 1
            elements = min(elements, self.size) if operand in self.kernel.loaded else elements
        return elements * self.kernel.operands[operand].dtype.itemsize

    def traffic(self, buffers: Mapping[int, object]) -> tuple[int, int]:
        """Return the bytes read and written. Shifted views of one buffer come from the cache."""
        loaded = ((self.accesses[k], k) for k in self.kernel.loaded)
        reads = {(buffers.get(access.slot, access.slot), access.strides): k for access, k in loaded}
        written = sum(self.operand_bytes(store.operand) for store in self.kernel.stores)
        return sum(map(self.operand_bytes, reads.values())), written

    def __reduce__(self) -> tuple[object, ...]:
        fields = self.kernel, self.extents, self.accesses, self.scalars, self.reasons, self.suspects
        return Step, fields
