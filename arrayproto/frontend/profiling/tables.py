"""Add up events by operation, by line, and by what broke fusion."""

import linecache
import os
from collections import Counter, defaultdict
from typing import NamedTuple

from arrayproto.common.display import in_units
from arrayproto.common.hooks import TIMED_KINDS, Event, Line

_LONGEST_TEXT = 60


class Table(NamedTuple):
    """A title, and rows whose first is the heading. The leading `numbers` columns are figures."""

    title: str
    rows: list[list[str]]
    numbers: int


def place(line: Line) -> str:
    """Return a file's own name with a line number."""
    return f"{os.path.basename(line[0])}:{line[1]}" if line[0] else "-"


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 3] + "..."


def _source(line: Line) -> list[str]:
    return [place(line), _shortened(linecache.getline(*line).strip())]


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.2f}" if seconds else ""


class Totals:
    """Running sums, which take the same memory however long the program runs."""

    def __init__(self) -> None:
        self.by_kind: defaultdict[str, float] = defaultdict(float)
        self._operations: defaultdict[tuple[str, str, str], list[float]] = defaultdict(list)
        self._lines: defaultdict[Line, defaultdict[str, float]] = defaultdict(
            lambda: defaultdict(float)
        )
        self._breaks: Counter[tuple[Line, str]] = Counter()
        self._plain_work: defaultdict[tuple[Line, str], float] = defaultdict(float)
        self._loops: defaultdict[tuple[Line, str], float] = defaultdict(float)

    def add_plain_work(self, line: Line, seconds: float, cure: str) -> None:
        """Count time that NumPy has spent on large ndarrays which nobody has wrapped."""
        self._plain_work[line, cure] += seconds

    def add(self, event: Event) -> None:
        """Count an event."""
        if event.kind == "break":
            self._breaks[(event.file, event.line), event.name] += 1
            return
        if event.kind in ("loop", "refusal"):
            (loop,), cause = event.sources, (event.file, event.line)
            where = "" if cause == loop else f"{place(cause)}: "
            state = "compiled" if event.kind == "loop" else f"not compiled: {where}{event.name}"
            self._loops[loop, state] += event.duration
            if event.kind == "refusal":
                return
        self.by_kind[event.kind] += event.seconds
        sums = self._operations[event.kind, event.device, event.name]
        seconds, calls, nbytes = sums or (0, 0, 0)
        sums[:] = seconds + event.seconds, calls + 1, nbytes + event.nbytes
        for line, share in event.sources.items():
            self._lines[line][event.kind] += share * event.seconds

    def tables(self, limit: int) -> list[Table]:
        """Return the tables that have any rows, with the `limit` largest of those."""
        operations = sorted(self._operations.items(), key=lambda item: -item[1][0])
        by_operation = [["ms", "calls", "moved", "kind", "device", "operation"]] + [
            [_milliseconds(seconds), str(calls), in_units(int(nbytes)) if nbytes else ""]
            + [kind, device, _shortened(name)]
            for (kind, device, name), (seconds, calls, nbytes) in operations
        ]
        lines = sorted(self._lines.items(), key=lambda item: -sum(item[1].values()))
        kinds = [kind for kind in TIMED_KINDS if kind in self.by_kind]
        by_line = [["ms", *kinds, "line", "source"]] + [
            [_milliseconds(sum(times.values())), *(_milliseconds(times.get(k, 0)) for k in kinds)]
            + _source(line)
            for line, times in lines
        ]
        breaks = [["times", "line", "source", "cause"]] + [
            [str(count), *_source(line), cause]
            for (line, cause), count in self._breaks.most_common()
        ]
        plain = [["ms", "line", "source", "cure"]] + [
            [_milliseconds(seconds), *_source(line), cure]
            for (line, cure), seconds in sorted(self._plain_work.items(), key=lambda item: -item[1])
        ]
        loops = [["ms", "line", "source", "state"]] + [
            [_milliseconds(seconds), *_source(line), state]
            for (line, state), seconds in sorted(self._loops.items(), key=lambda item: -item[1])
        ]
        tables = [
            Table("By operation", by_operation, 3),
            Table("By line", by_line, 1 + len(kinds)),
            Table("Hot loops", loops, 1),
            Table("What ended fusion", breaks, 1),
            Table("Large work on plain ndarrays", plain, 1),
        ]
        return [_cut(table, limit) for table in tables if table.rows[1:]]


def _cut(table: Table, limit: int) -> Table:
    count = len(table.rows) - 1
    title = table.title + f", the first {limit} of {count}" * (count > limit)
    return Table(title, table.rows[: limit + 1], table.numbers)
