"""`profile`: collect events, and give them as tables, a trace or a log."""

import json
import os
import sys
from html import escape
from time import perf_counter
from typing import Any, Self, TextIO

from arrayproto.common.callers import users_frame
from arrayproto.common.display import in_units, table_as_html, table_as_text
from arrayproto.common.hooks import LISTENERS, Cause, Event
from arrayproto.common.locking import LOCK
from arrayproto.common.providers import public
from arrayproto.frontend.profiling import tables
from arrayproto.frontend.profiling.operands import why_it_cannot_wait
from arrayproto.frontend.profiling.sampling import Sampler

_MOST_EVENTS = 500_000
_USUAL_ROWS = 15


class Profile:
    """What `profile` returns.

    Attributes
    ----------
    events : list
        A record of each event, in the order in which they ended. Only the first 500,000 are kept,
        but the tables count them all.
    """

    def __init__(self, log: TextIO | None) -> None:
        self.events: list[Event] = []
        self._log, self._totals = log, tables.Totals()
        self._origin = self._entered = self._seconds = 0.0

    def __enter__(self) -> Self:
        with LOCK:
            if self._note in LISTENERS:
                raise RuntimeError("this profile is on already; make another to nest them")
            LISTENERS.append(self._note)
        self._sampler = Sampler(self._totals.add_plain_work)
        self._entered = perf_counter()
        self._origin = self._origin or self._entered
        return self

    def __exit__(self, *exception: object) -> None:
        self._seconds += perf_counter() - self._entered
        LISTENERS.remove(self._note)
        self._sampler.stop()

    def _note(self, event: Event) -> None:
        if event.name == Cause.SHARED_MEMORY and (frame := users_frame()):
            event = event._replace(name=why_it_cannot_wait(frame) or event.name)
        if event.kind == "refusal":  # The loop may have begun before this profile did.
            seconds = min(event.seconds, event.start - self._entered)
            event = event._replace(start=event.start - seconds, duration=seconds, seconds=seconds)
        self._totals.add(event)
        if len(self.events) < _MOST_EVENTS:
            self.events.append(event)
        if self._log is not None:
            took = "" if event.kind == "break" else f", {event.seconds * 1e3:.3f} ms"
            moved = f", {in_units(event.nbytes)}" * bool(event.nbytes)
            where = f"{event.start - self._origin:10.6f} {tables.place((event.file, event.line))}"
            what = f"{event.kind} on {event.device}: {event.name}"
            print(f"{where} {what}{took}{moved}", file=self._log, flush=True)

    def _summary(self) -> str:
        is_on = self._note in LISTENERS
        elapsed = self._seconds + (perf_counter() - self._entered) * is_on
        by_kind = sorted(self._totals.by_kind.items(), key=lambda item: -item[1])
        rest = max(elapsed - sum(seconds for _, seconds in by_kind), 0)
        parts = [*by_kind, ("Python, small arrays and other libraries", rest)]
        return f"{elapsed * 1e3:.1f} ms: " + "; ".join(f"{k} {s * 1e3:.1f}" for k, s in parts)

    def _as_text(self, limit: int) -> str:
        parts = (
            f"{table.title}\n{table_as_text(table.rows, range(table.numbers))}"
            for table in self._totals.tables(limit)
        )
        return "\n\n".join([self._summary(), *parts])

    def print_stats(self, limit: int = _USUAL_ROWS, file: TextIO | None = None) -> None:
        """Print the time by operation and by line, hot loops, and what kept work from fusing.

        Parameters
        ----------
        limit : int, default 15
            The most rows in each table.
        file : text stream, optional
            Where to print. The default is standard output.
        """
        if type(limit) is not int or limit < 1:
            raise ValueError(f"limit must be a positive number of rows, not {limit!r}")
        print(self._as_text(limit), file=file)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events as a trace that Perfetto and ``chrome://tracing`` open.

        Parameters
        ----------
        path : path-like
            The JSON file to write.
        """
        records = [self._as_record(event) for event in self.events]
        with open(path, "w", encoding="utf-8") as file:
            json.dump({"traceEvents": records, "displayTimeUnit": "ms"}, file)

    def _as_record(self, event: Event) -> dict[str, Any]:
        details = {
            "device": event.device,
            "line": f"{event.file}:{event.line}",
            "recorded at": ", ".join(map(tables.place, event.sources)),
            "own ms": event.seconds * 1e3,
            "bytes": event.nbytes,
        }
        extent = {"ph": "X", "dur": event.duration * 1e6}
        return {
            "name": event.name,
            "cat": event.kind,
            "ts": (event.start - self._origin) * 1e6,
            "pid": os.getpid(),
            "tid": event.thread % 2**31,
            "args": details,
            **({"ph": "i", "s": "t"} if event.kind == "break" else extent),
        }

    def __repr__(self) -> str:
        return self._as_text(_USUAL_ROWS)

    def _repr_html_(self) -> str:
        parts = (
            f"<p><b>{escape(table.title)}</b></p>{table_as_html(table.rows, range(table.numbers))}"
            for table in self._totals.tables(_USUAL_ROWS)
        )
        return f"<div><p>{escape(self._summary())}</p>{''.join(parts)}</div>"


@public
def profile(*, log: TextIO | bool = False) -> Profile:
    """Return a context manager that records where the time goes, in all threads.

    It sees kernels, loops, library calls, compiles, transfers, fallbacks, and what ends fusion.
    Work that is still pending at the end of the block is not seen, so end it with `evaluate`.

    Parameters
    ----------
    log : bool or text stream, default False
        Where to print each event as it happens. True means standard error.

    Returns
    -------
    context manager
        It has ``events``, ``print_stats()`` and ``export_chrome_trace(path)``.

    Examples
    --------
    >>> import arrayproto as ap
    >>> x = ap.wrap([1.0] * 300_000, "cpu")
    >>> with profile() as p:
    ...     total = (x * x).sum()
    >>> [event.name for event in p.events if event.kind in ("break", "kernel")]
    ['the result is a scalar', 'multiply, add.reduce']
    """
    if isinstance(log, bool):
        return Profile(sys.stderr if log else None)
    if not hasattr(log, "write"):
        raise TypeError(f"log must be True or an open text file, not {log!r}")
    return Profile(log)
