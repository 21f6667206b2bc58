"""The part of a kernel that works out which elements a thread has, and where they are."""

from collections.abc import Iterator

from arrayproto.jit.render.gpu.language import Language
from arrayproto.jit.render.gpu.tiling import Tiling, is_by_columns, kept_loops, swept_loops


class Positions:
    """Writes the counter of each loop: ``i0`` for a row's, and ``i1[k]`` for an item's."""

    def __init__(self, tiling: Tiling, language: Language) -> None:
        self.tiling, self.language, self.field = tiling, language, language.field
        self.swept, self.kept = swept_loops(tiling.kernel), kept_loops(tiling.kernel)
        self.last = len(tiling.kernel.reduced) - 1
        self.part = language.block_y if self.kept else language.block_x

    def index(self, name: str, value: str) -> str:
        """Return the declaration of an integer."""
        return self.language.variable("Index", name, value)

    def of_row(self) -> Iterator[str]:
        """Yield the statements that place a thread in its team, and the team on its row."""
        tiling, language, field = self.tiling, self.language, self.field
        yield self.index("member", f"{language.thread} / {tiling.spacing} % TEAM")
        yield self.index("begin", f"{self.part} * {field('span')}")
        yield self.index("end", f"least(begin + {field('span')}, {field('items')})")
        if not self.kept:
            yield language.variable("bool", "has_row", "true")
            return
        slot = "% (BLOCK / TEAM)" if is_by_columns(tiling.kernel) else "/ TEAM"
        yield self.index("team", f"{language.thread} {slot}")
        yield self.index("row", f"{language.block_x} * (BLOCK / TEAM) + team")
        yield language.variable("bool", "has_row", f"row < {field('rows')}")
        # Threads with nothing to do repeat the last work without storing it, so none branch.
        yield f"row = least(row, {field('rows')} - 1);"
        yield from (language.array("Index", f"i{loop}") for loop in self.kept)
        yield from self._digits("row", self.kept)

    def of_items(self) -> Iterator[str]:
        """Yield the statements that find a thread's items, given the `first` of them."""
        across, depth = self.tiling.across, self.tiling.depth
        yield from (self.language.array("Index", f"i{loop}", depth) for loop in self.swept)
        yield self.language.array("bool", "exists", depth)
        statements = [
            self.index("item", "first + k * TEAM" if across is None else "first"),
            "exists[k] = item < end;",
            "item = least(item, end - 1);",
            *self._digits("item", self.swept),
        ]
        if across is not None:
            extent = self.field(f"extent{across}")
            statements.append(f"exists[k] = exists[k] && i{across}[k] < {extent};")
            statements.append(f"i{across}[k] = least(i{across}[k], {extent} - 1);")
        yield from self.language.each({"k": depth}, *statements)

    def _digits(self, number: str, loops: list[int]) -> Iterator[str]:
        """Set the counters of some loops to the digits of a number, which has mixed bases."""
        for loop in reversed(loops):
            digit = number
            if loop != loops[0]:
                divisor = [self.field(f"{name}{loop}") for name in ("count", "multiplier", "shift")]
                yield self.index(f"rest{loop}", self.language.quotient(number, *divisor))
                digit, number = f"({number} - rest{loop} * {divisor[0]})", f"rest{loop}"
            if loop == self.last:
                digit += " * WIDTH"
            elif loop == self.tiling.across:
                digit += " * DEPTH + k"
            yield f"{self._counter(loop)} = {digit};"

    def _counter(self, loop: int) -> str:
        return f"i{loop}[k]" if loop in self.swept else f"i{loop}"

    def lanes(self) -> str:
        """Return how many lanes of the current item exist."""
        if not self.tiling.is_ragged:
            return "WIDTH"
        return f"least(WIDTH, {self.field(f'extent{self.last}')} - {self._counter(self.last)})"

    def lane(self) -> str:
        """Return the current lane, or the last that exists."""
        return f"least(lane, {self.lanes()} - 1)" if self.tiling.is_ragged else "lane"

    def offset(self, number: int, of_lane: bool) -> str:
        """Return the elements from an operand's start to the current item, or to its lane."""
        operand, terms = self.tiling.kernel.operands[number], []
        for loop in (loop for loop, moves in enumerate(operand.moves) if moves):
            counter = self._counter(loop)
            if loop == self.last and of_lane:
                counter = f"({counter} + {self.lane()})"
            if loop == self.last and self.tiling.packed[number]:
                terms.append(counter)
                continue
            if operand.wraps[loop]:
                shift, period = (self.field(f"{n}{number}_{loop}") for n in ("shift", "period"))
                counter = f"rolled({counter}, {shift}, {period})"
            terms.append(f"{counter} * {self.field(f'stride{number}_{loop}')}")
        return " + ".join(terms) or "0"
