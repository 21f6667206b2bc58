"""The statements of a reduction: within a thread, and then across its team."""

from collections.abc import Iterator

import numpy as np

from arrayproto.jit.ir.ops import BOOL, IDENTITIES, is_float_sum, keeps_order
from arrayproto.jit.kernel import Instruction
from arrayproto.jit.render.gpu.positions import Positions

_MOST_POSTED_TERMS = 16  # that a thread reads between two barriers, unless whole warps post them


class TeamReduction:
    """A reduction into the variable `name`, followed by `lane` if each lane has its own."""

    def __init__(self, positions: Positions, reduction: Instruction, name: str, lane: str) -> None:
        tiling, language = positions.tiling, positions.language
        _, dtype, _, ufunc = reduction
        self.tiling, self.language, self.ufunc, self.dtype = tiling, language, ufunc, dtype
        self.kind, self.identity = language.type_of(dtype), f"{name}_identity"
        self.value, self.error = name + lane, f"{name}_error{lane}"
        self._name, self._lanes = name, {"lane": tiling.width} if lane else {}
        self._is_compensated = is_float_sum(ufunc, dtype) and not tiling.is_resident

    def _applied(self, ufunc: np.ufunc, x: str, y: str) -> str:
        return self.language.apply(ufunc, [x, y], [self.dtype] * 2, self.dtype)

    def _into(self, target: str, term: str) -> str:
        return f"{target} = {self._applied(self.ufunc, target, term)};"

    def for_each_lane(self, *statements: str) -> list[str]:
        """Return statements in a scope of their own, for each of its results."""
        return self.language.each(self._lanes or {"once": 1}, *statements)

    def begin(self) -> Iterator[str]:
        """Yield the statements that come before any term."""
        language, identity = self.language, IDENTITIES[self.ufunc](self.dtype)
        yield language.variable(self.kind, self.identity, language.literal(identity, self.dtype))
        names = [self._name, f"{self._name}_error"] if self._is_compensated else [self._name]
        yield from (language.array(self.kind, name, *self._lanes.values()) for name in names)
        values = [self.value, self.error][: len(names)]
        yield from self.for_each_lane(*(f"{value} = {self.identity};" for value in values))

    def take_in(self, counts: dict[str, int], term: str, exists: str) -> list[str]:
        """Return statements that take in a thread's terms.

        Unless their order matters they are taken pairwise, which keeps rounding errors small.
        """
        if keeps_order(self.ufunc, self.dtype):
            step = f"if ({exists}) {{ {self._into(self.value, term)} }}"
            return self.for_each_lane(*self.language.each(counts, step))
        count, place = counts["k"], "k"
        if "lane" in counts:
            count, place = count * counts["lane"], "k * WIDTH + lane"
        term = self.language.choice(exists, term, self.identity, self.dtype)
        add = self._compensated() if self._is_compensated else [self._into(self.value, "terms[0]")]
        return self.for_each_lane(
            self.language.array(self.kind, "terms", count),
            *self.language.each(counts, f"terms[{place}] = {term};"),
            *self._of_terms(count),
            *add,
        )

    def _of_terms(self, count: int) -> Iterator[str]:
        """Reduce an array into its first element."""
        for gap in (2**level for level in range((count - 1).bit_length())):
            first = f"pair * {2 * gap}"
            step = self._into(f"terms[{first}]", f"terms[{first} + {gap}]")
            yield from self.language.each({"pair": (count + gap - 1) // (2 * gap)}, step)

    def _compensated(self) -> Iterator[str]:
        """Add a term, and carry the rounding error along (Knuth's two-sum)."""
        for name, ufunc, x, y in [
            ("total", np.add, self.value, "terms[0]"),
            ("of_term", np.subtract, "total", self.value),
            ("of_value", np.subtract, "total", "of_term"),
            ("value_lost", np.subtract, self.value, "of_value"),
            ("term_lost", np.subtract, "terms[0]", "of_term"),
            ("lost", np.add, "value_lost", "term_lost"),
        ]:
            yield self.language.variable(self.kind, name, self._applied(ufunc, x, y))
        yield self._into(self.error, "lost")
        yield f"{self.value} = total;"

    def end(self) -> list[str]:
        """Return the statements after which each member of the team has the result."""
        statements = []
        if self._is_compensated:
            is_finite = self.language.apply(np.isfinite, [self.error], [self.dtype], BOOL)
            statements.append(f"if ({is_finite}) {{ {self._into(self.value, self.error)} }}")
        return self.for_each_lane(*statements, *self._across_the_team())

    def _across_the_team(self) -> Iterator[str]:
        language, gap = self.language, self.tiling.spacing
        span = gap * self.tiling.team
        while gap < min(span, language.warp):
            partner = language.from_partner(self.value, self.dtype, gap)
            yield language.variable(self.kind, f"partner{gap}", partner)
            yield self._into(self.value, f"partner{gap}")
            gap *= 2
        while gap < span:
            count = min(span // gap, max(_MOST_POSTED_TERMS, language.warp))
            yield from ("{", *self._through_shared_memory(gap, count), "}")
            gap *= count

    def _through_shared_memory(self, gap: int, count: int) -> Iterator[str]:
        language, thread, posted = self.language, self.language.thread, f"posted_{self.dtype}"
        language.shared(self.dtype, posted, self.tiling.block)
        yield language.write_shared(self.dtype, posted, thread, self.value)
        yield language.barrier
        yield language.array(self.kind, "terms", count)
        first = f"{thread} / {gap * count} * {gap * count} + {thread} % {gap}"
        term = language.read_shared(self.dtype, posted, f"{first} + n * {gap}")
        yield from language.each({"n": count}, f"terms[n] = {term};")
        yield language.barrier
        yield from self._of_terms(count)
        yield f"{self.value} = terms[0];"
