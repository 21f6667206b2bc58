"""The kernels that find a mask's true elements, in two passes.

Each block takes one span of the mask. The first pass counts the true elements of every span. In the
second a block adds up the counts before its own, and so knows the rank of each element that it has.
"""

from collections.abc import Iterator, Sequence
from enum import Enum

from arrayproto.jit.ir.ops import BOOL, INT32
from arrayproto.jit.render.gpu.language import Language, Port, Rendering, Signature, Writer

BLOCK = 256
_RUN = 8  # neighbours that a thread takes at a time
TILE = BLOCK * _RUN
_MASK, _COUNTS, _RESULT = range(3)


class Pass(Enum):
    """What a kernel stores. Its fields are the mask's ``size`` and ``count``, and a ``span``."""

    COUNTS = "for each span, its true elements"
    POSITIONS = "for each true element, where it is"
    RANKS = "for each element, the true ones before it"


def render(which: Pass, memories: Sequence[int], writer: Writer) -> Rendering:
    """Return the source of a kernel on the mask, the counts, and in a second pass, the result."""
    last = len(memories) - 1
    ports = tuple(Port(INT32 if n else BOOL, at, n == last) for n, at in enumerate(memories))
    language = writer(Signature(ports, (), {"BLOCK": BLOCK, "RUN": _RUN}, False))
    language.shared(INT32, "tally", BLOCK)
    return language.rendering(_count(language) if which is Pass.COUNTS else _rank(which, language))


def _over_tiles(language: Language, *statements: str) -> Iterator[str]:
    """Repeat statements for each tile of a block's span. A thread's `run` is the true in it."""
    index, span, size = language.variable, language.field("span"), language.field("size")
    yield index("Index", "begin", f"{language.block_x} * {span}")
    yield index("Index", "end", f"least(begin + {span}, {size})")
    yield f"for ({index('Index', 'tile', 'begin')} tile < end; tile += {TILE}) {{"
    yield index("Index", "first", f"tile + {language.thread} * RUN")
    yield index("Index", "run", "0")
    yield language.array("bool", "is_true", _RUN)
    element = language.load(_MASK, "least(first + k, end - 1)")
    yield from language.each({"k": _RUN}, f"is_true[k] = {element};")
    yield from language.each({"k": _RUN}, "is_true[k] = is_true[k] && first + k < end;")
    yield from language.each({"k": _RUN}, "if (is_true[k]) { run += 1; }")
    yield from (*statements, "}")


def _scan(language: Language, own: str) -> Iterator[str]:
    """Set `upto` to the sum of a number over the threads up to this one, and `total` over all."""
    thread = language.thread
    yield language.variable("Index", "upto", own)
    for gap in (2**level for level in range(BLOCK.bit_length() - 1)):
        yield language.write_shared(INT32, "tally", thread, "upto")
        yield language.barrier
        earlier = language.read_shared(INT32, "tally", f"{thread} - {gap}")
        yield f"if ({thread} >= {gap}) {{ upto += {earlier}; }}"
        yield language.barrier
    yield language.write_shared(INT32, "tally", thread, "upto")
    yield language.barrier
    yield language.variable("Index", "total", language.read_shared(INT32, "tally", "BLOCK - 1"))
    yield language.barrier


def _count(language: Language) -> Iterator[str]:
    yield language.variable("Index", "found", "0")
    yield from _over_tiles(language, "found += run;")
    yield from _scan(language, "found")
    yield f"if ({language.thread} == 0) {{ {language.store(_COUNTS, language.block_x, 'total')} }}"


def _rank(which: Pass, language: Language) -> Iterator[str]:
    yield language.variable("Index", "found", "0")
    start = language.variable("Index", "other", language.thread)
    yield f"for ({start} other < {language.block_x}; other += BLOCK) {{"
    yield from (f"found += {language.load(_COUNTS, 'other')};", "}")
    yield from ("{", *_scan(language, "found"), "found = total;", "}")
    if which is Pass.POSITIONS:
        # The mask may have gained true elements since it was counted.
        fits = f"is_true[k] && rank < {language.field('count')}"
        store = f"if ({fits}) {{ {language.store(_RESULT, 'rank', 'first + k')} }}"
    else:
        store = f"if (first + k < end) {{ {language.store(_RESULT, 'first + k', 'rank')} }}"
    yield from _over_tiles(
        language,
        *_scan(language, "run"),
        language.variable("Index", "rank", "found + upto - run"),
        *language.each({"k": _RUN}, store, "if (is_true[k]) { rank += 1; }"),
        "found += total;",
    )
