"""Several steps of a stencil in one kernel.

A block loads a tile of the array into shared memory, and does all the steps there. Each step spoils
a little more of the tile's rim, so the tiles overlap and only their middles are stored.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from arrayproto.jit.ir.ops import LOAD, SCALAR
from arrayproto.jit.kernel import Kernel
from arrayproto.jit.render.gpu import sweeps
from arrayproto.jit.render.gpu.language import Language, Port, Rendering, Signature, Writer

BLOCK = 256
_RUN = 16  # cells of a tile that a thread has, one above another
Shift = tuple[int, int]  # in rows and columns


class Stencil(NamedTuple):
    """All that the source depends on. A kernel with one loop has only rows, and one column.

    Its ports are the kernel's operands, and then the array before the first step. The fields are
    ``steps``; the target's ``rows`` and ``columns``; the ``lowest`` and ``highest`` offset that may
    be read; ``tiles``, across the columns; and each port's ``down`` and ``across`` strides.

    Attributes
    ----------
    shifts : tuple
        For each operand, where it lies from the target, or None if it is in another array.
    """

    kernel: Kernel
    shifts: tuple[Shift | None, ...]

    @property
    def tile(self) -> Shift:
        """The rows and the columns of a tile."""
        columns = 64 if len(self.kernel.reduced) == 2 else 1
        return BLOCK * _RUN // columns, columns

    @property
    def radius(self) -> Shift:
        """How far a step reads, in rows and in columns."""
        rows, columns = zip(*filter(None, self.shifts), (0, 0), strict=True)
        return max(map(abs, rows)), max(map(abs, columns))


def render(stencil: Stencil, memories: Sequence[int], writer: Writer) -> Rendering:
    """Return the source of a kernel."""
    kernel = stencil.kernel
    ((_, target),) = kernel.stores
    dtypes = [*(operand.dtype for operand in kernel.operands), kernel.operands[target].dtype]
    ports = tuple(Port(dtype, memories[n], n == target) for n, dtype in enumerate(dtypes))
    scalars = tuple(i.dtype for i in kernel.body if i.op is SCALAR)
    constants = {"BLOCK": BLOCK, "TALL": stencil.tile[0], "WIDE": stencil.tile[1]}
    language = writer(Signature(ports, scalars, constants, False))
    return language.rendering(_Steps(stencil, language).statements())


class _Steps:
    def __init__(self, stencil: Stencil, language: Language) -> None:
        self.stencil, self.language, self.field = stencil, language, language.field
        ((self.value, self.target),) = stencil.kernel.stores
        self.dtype = stencil.kernel.operands[self.target].dtype
        # With one column, neighbours in a warp take neighbours in memory, and a run has gaps.
        self.spacing = 1 if stencil.tile[1] > 1 else BLOCK

    def _index(self, name: str, value: str) -> str:
        return self.language.variable("Index", name, value)

    def _for_each_cell(self, *statements: str) -> list[str]:
        own, row = (
            self._index("own", f"top + k * {self.spacing}"),
            self._index("row", "first + own"),
        )
        return self.language.each({"k": _RUN}, own, row, *statements)

    def _offset(self, port: int, row: str, column: str) -> str:
        return f"{row} * {self.field(f'down{port}')} + {column} * {self.field(f'across{port}')}"

    def statements(self) -> Iterator[str]:
        language, field, (down, across) = self.language, self.field, self.stencil.radius
        kind, thread, block = language.type_of(self.dtype), language.thread, language.block_x
        # The rim of the tile reads past its ends, into a margin. What it gets there is never used.
        margin = down * self.stencil.tile[1] + across
        language.shared(self.dtype, "tile", BLOCK * _RUN + 2 * margin)
        places = {
            "rim": f"{down} * {field('steps')}",
            "side": f"{across} * {field('steps')}",
            "top": f"{thread} / WIDE * {_RUN}" if self.spacing == 1 else thread,
            "lane": f"{thread} % WIDE",
            "first": f"{block} / {field('tiles')} * (TALL - 2 * rim) - rim",
            "column": f"{block} % {field('tiles')} * (WIDE - 2 * side) - side + lane",
            "inner_column": f"least({_positive('column')}, {field('columns')} - 1)",
        }
        yield from (self._index(*place) for place in places.items())
        yield language.array(kind, "cell", _RUN)
        before = len(self.stencil.kernel.operands)
        offset = self._index("at", self._offset(self.target, "row", "column"))
        lowest = field("lowest")
        within = f"least({_positive(f'at - {lowest}')} + {lowest}, {field('highest')})"
        yield from self._for_each_cell(offset, f"cell[k] = {language.load(before, within)};")
        place = f"{margin} + own * WIDE + lane"
        is_inside = f"row >= 0 && row < {field('rows')} && column == inner_column"
        yield f"for ({self._index('done', '0')} done < {field('steps')}; done += 1) {{"
        yield from self._for_each_cell(language.write_shared(self.dtype, "tile", place, "cell[k]"))
        yield from (language.barrier, language.array(kind, "following", _RUN))
        yield from language.each({"k": _RUN}, "following[k] = cell[k];")
        for k in range(_RUN):
            own = self._index("own", f"top + {k * self.spacing}")
            yield from ("{", own, self._index("row", "first + own"), *self._body(k, place))
            yield from (f"if ({is_inside}) {{ following[{k}] = v{self.value}; }}", "}")
        yield from language.each({"k": _RUN}, "cell[k] = following[k];")
        yield from (language.barrier, "}")
        is_kept = "own >= rim && own < TALL - rim && lane >= side && lane < WIDE - side"
        store = language.store(self.target, self._offset(self.target, "row", "column"), "cell[k]")
        yield from self._for_each_cell(f"if ({is_inside} && {is_kept}) {{ {store} }}")

    def _body(self, k: int, place: str) -> Iterator[str]:
        language, body = self.language, self.stencil.kernel.body
        for number, instruction in enumerate(body):
            if instruction.op is LOAD:
                text = self._load(instruction.param, k, place)
            else:
                text = sweeps.computed(language, body, instruction, "v{}".format)
            yield language.variable(language.type_of(instruction.dtype), f"v{number}", text)

    def _load(self, port: int, k: int, place: str) -> str:
        shift = self.stencil.shifts[port]
        if shift is None:
            row = f"least({_positive('row')}, {self.field('rows')} - 1)"
            return self.language.load(port, self._offset(port, row, "inner_column"))
        down, across = shift
        if not across and (not down or (self.spacing == 1 and 0 <= k + down < _RUN)):
            return f"cell[{k + down}]"
        return self.language.read_shared(self.dtype, "tile", f"{place} + {down} * WIDE + {across}")


def _positive(number: str) -> str:
    """Return the greater of an ``Index`` and zero."""
    return f"(0 - least(0, 0 - ({number})))"
