"""A product of stacks of matrices, for a GPU that has no BLAS.

A block makes one square tile of the result, from strips of both operands that it first gathers in
shared memory. Each thread keeps a smaller square in registers.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from arrayproto.jit.ir.ops import DType
from arrayproto.jit.render.gpu.language import Language, Port, Rendering, Signature, Writer

_THREADS = 16  # along each side of a block
_STRIP = 16  # of the inner axis
_RUN = 4  # neighbours that a thread takes, which one instruction can read
_LEFT, _RIGHT, _RESULT = range(3)


class Product(NamedTuple):
    """All that the source depends on.

    Its fields are the extents ``outer0`` (rows), ``outer1`` (columns) and ``inner``; ``tiles0`` and
    ``tiles1``; ``count``, the matrices; and each operand's strides, such as ``outer_stride0``.

    Attributes
    ----------
    side : int
        That of a thread's square.
    runs_inwards : pair of bool
        For each operand, whether its inner axis is the one along memory.
    """

    dtype: DType
    side: int
    runs_inwards: tuple[bool, bool]
    is_wide: bool

    @property
    def block(self) -> int:
        """The threads in a block."""
        return _THREADS**2

    @property
    def tile(self) -> int:
        """The side of a block's square."""
        return _THREADS * self.side


def render(product: Product, memories: Sequence[int], writer: Writer) -> Rendering:
    """Return the source of a kernel whose operands are the two factors and the dense result."""
    ports = tuple(Port(product.dtype, memory, n == _RESULT) for n, memory in enumerate(memories))
    constants = {"BLOCK": product.block, "TILE": product.tile, "PITCH": product.tile + _RUN}
    language = writer(Signature(ports, (), constants, product.is_wide))
    return language.rendering(_statements(product, language))


def _own(operand: int, counter: str) -> str:
    """Return the place in a tile of one of a thread's rows or columns."""
    return f"{counter} / {_RUN} * {_RUN * _THREADS} + own{operand} * {_RUN} + {counter} % {_RUN}"


def _statements(product: Product, language: Language) -> Iterator[str]:
    field, dtype, kind = language.field, product.dtype, language.type_of(product.dtype)
    square = {"i": product.side, "j": product.side}
    places = {
        "layer": f"{language.block_x} / ({field('tiles0')} * {field('tiles1')})",
        "corner0": f"{language.block_x} / {field('tiles1')} % {field('tiles0')} * TILE",
        "corner1": f"{language.block_x} % {field('tiles1')} * TILE",
        "own0": f"{language.thread} / {_THREADS}",
        "own1": f"{language.thread} % {_THREADS}",
    }
    yield from (language.variable("Index", *place) for place in places.items())
    yield language.variable(kind, "zero", language.literal(0, dtype))
    yield language.array(kind, "sums", *square.values())
    yield from language.each(square, "sums[i][j] = zero;")
    start = language.variable("Index", "start", "0")
    yield f"for ({start} start < {field('inner')}; start += {_STRIP}) {{"
    for operand in (_LEFT, _RIGHT):
        yield from language.each({"n": product.side}, *_gather(product, language, operand))
    yield language.barrier
    yield f"for ({language.variable('Index', 'along', '0')} along < {_STRIP}; along += 1) {{"
    for operand in (_LEFT, _RIGHT):
        yield language.array(kind, f"factors{operand}", product.side)
        factor = language.read_shared(
            dtype, f"strip{operand}", f"along * PITCH + {_own(operand, 'i')}"
        )
        yield from language.each({"i": product.side}, f"factors{operand}[i] = {factor};")
    total = language.multiply_add("factors0[i]", "factors1[j]", "sums[i][j]", dtype)
    yield from language.each(square, f"sums[i][j] = {total};")
    yield from ("}", language.barrier, "}")
    rows, columns = field("outer0"), field("outer1")
    store = language.store(_RESULT, f"(layer * {rows} + row) * {columns} + column", "sums[i][j]")
    yield from language.each(
        square,
        language.variable("Index", "row", f"corner0 + {_own(_LEFT, 'i')}"),
        language.variable("Index", "column", f"corner1 + {_own(_RIGHT, 'j')}"),
        f"if (layer < {field('count')} && row < {rows} && column < {columns}) {{ {store} }}",
    )


def _gather(product: Product, language: Language, operand: int) -> Iterator[str]:
    """Bring one element into a strip. Neighbouring threads take neighbours in memory."""
    field, number = language.field, f"({language.thread} + n * BLOCK)"
    language.shared(product.dtype, f"strip{operand}", _STRIP * (product.tile + _RUN))
    is_inwards = product.runs_inwards[operand]
    across, along = (f"/ {_STRIP}", f"% {_STRIP}") if is_inwards else ("% TILE", "/ TILE")
    yield language.variable("Index", "across", f"{number} {across}")
    yield language.variable("Index", "along", f"{number} {along}")
    places = {
        "layer": ("layer", field("count")),
        "outer": (f"corner{operand} + across", field(f"outer{operand}")),
        "inner": ("start + along", field("inner")),
    }
    offset = " + ".join(
        f"least({place}, {extent} - 1) * {field(f'{axis}_stride{operand}')}"
        for axis, (place, extent) in places.items()
    )
    exists, element = f"start + along < {field('inner')}", language.load(operand, offset)
    value = language.choice(exists, element, "zero", product.dtype)
    yield language.write_shared(product.dtype, f"strip{operand}", "along * PITCH + across", value)
