"""The part of a kernel that works out which elements a thread has, and where they are."""

from collections.abc import Iterator

from arrayproto.jit.render.cuda.tiling import Tiling, is_by_columns, kept_loops, swept_loops


class Positions:
    """Writes the counter of each loop: ``i0`` for a row's, and ``i1[k]`` for an item's.

    Attributes
    ----------
    fields : dict
        The C++ type of each argument that the code so far needs, by name.
    """

    def __init__(self, tiling: Tiling) -> None:
        self.tiling = tiling
        self.fields: dict[str, str] = {}
        self.swept, self.kept = swept_loops(tiling.kernel), kept_loops(tiling.kernel)
        self.last = len(tiling.kernel.reduced) - 1
        self.part = "Index(blockIdx.y)" if self.kept else "Index(blockIdx.x)"

    def argument(self, name: str) -> str:
        """Return an integer that the launch supplies."""
        self.fields[name] = "i64"
        return f"Index(a.{name})"

    def of_row(self) -> Iterator[str]:
        """Yield the statements that place a thread in its team, and the team on its row."""
        tiling = self.tiling
        yield f"const Index member = threadIdx.x / {tiling.spacing} % TEAM;"
        yield f"const Index begin = {self.part} * {self.argument('span')};"
        yield f"const Index end = least(begin + {self.argument('span')}, {self.argument('items')});"
        if not self.kept:
            yield "const bool has_row = true;"
            return
        slot = "% (BLOCK / TEAM)" if is_by_columns(tiling.kernel) else "/ TEAM"
        yield f"Index row = Index(blockIdx.x) * (BLOCK / TEAM) + threadIdx.x {slot};"
        yield f"const bool has_row = row < {self.argument('rows')};"
        # Threads with nothing to do repeat the last work without storing it, so none branch.
        yield f"row = least(row, {self.argument('rows')} - 1);"
        for loop, digit in self._digits("row", self.kept):
            yield f"const Index i{loop} = {digit};"

    def of_items(self) -> Iterator[str]:
        """Yield the statements that find a thread's items, given the `first` of them."""
        across = self.tiling.across
        yield f"Index {', '.join(f'i{loop}[DEPTH]' for loop in self.swept)};"
        yield "bool active[DEPTH];"
        yield "EACH(k, DEPTH) {"
        yield f"Index item = first{' + k * TEAM' if across is None else ''};"
        yield "active[k] = item < end;"
        yield "item = least(item, end - 1);"
        for loop, digit in self._digits("item", self.swept):
            yield f"i{loop}[k] = {digit};"
        if across is not None:
            extent = self.argument(f"extent{across}")
            yield f"active[k] &= i{across}[k] < {extent};"
            yield f"i{across}[k] = least(i{across}[k], {extent} - 1);"
        yield "}"

    def _digits(self, number: str, loops: list[int]) -> Iterator[tuple[int, str]]:
        for loop in reversed(loops):
            digit = number
            if loop != loops[0]:
                self.fields[f"count{loop}"] = "Divisor"
                digit = f"last_digit({number}, a.count{loop})"
            if loop == self.last:
                digit += " * WIDTH"
            elif loop == self.tiling.across:
                digit += " * DEPTH + k"
            yield loop, digit

    def _counter(self, loop: int) -> str:
        return f"i{loop}[k]" if loop in self.swept else f"i{loop}"

    def lanes(self) -> str:
        """Return how many lanes of the current item exist."""
        if not self.tiling.is_ragged:
            return "WIDTH"
        left = f"{self.argument(f'extent{self.last}')} - {self._counter(self.last)}"
        return f"int(least(Index(WIDTH), {left}))"

    def offset(self, number: int, of_lane: bool) -> str:
        """Return the elements from an operand's start to the current item, or to its lane."""
        operand, terms = self.tiling.kernel.operands[number], []
        for loop, moves in enumerate(operand.moves):
            if not moves:
                continue
            counter = self._counter(loop)
            if loop == self.last and self.tiling.packed[number] and not of_lane:
                terms.append(counter)
                continue
            if loop == self.last:
                counter = f"({counter} + least(lane, {self.lanes()} - 1))"
            if operand.wraps[loop]:
                shift, period = (self.argument(f"{n}{number}_{loop}") for n in ("shift", "period"))
                counter = f"rolled({counter}, {shift}, {period})"
            terms.append(f"{counter} * {self.argument(f'stride{number}_{loop}')}")
        return f"({' + '.join(terms) or 0})"
