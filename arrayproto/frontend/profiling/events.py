"""Events, and the nested spans of time that become them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any, NamedTuple

from arrayproto.common.callers import users_line

Line = tuple[str, int]

TIMED_KINDS = "kernel", "library", "compile", "transfer", "fallback"


class Event(NamedTuple):
    """Something that the library did.

    Attributes
    ----------
    kind : str
        ``"kernel"``, ``"library"``, ``"compile"``, ``"transfer"``, ``"fallback"``, or ``"break"``
        for the reason that fusion ended.
    name : str
        The operations of a kernel, the function, the compiler, the direction, or the reason.
    device : str
        Where it ran.
    start, duration : float
        When it began, by ``time.perf_counter``, and how many seconds passed until it ended.
    seconds : float
        Its own time, without the events inside it. A GPU's kernel is timed by the GPU.
    nbytes : int
        What a kernel read and wrote, or a transfer moved.
    file : str
    line : int
        The user's line that was running.
    sources : dict
        By file and line, the share of the time that each is responsible for. A kernel's are the
        lines that recorded its operations.
    thread : int
        The identifier of the thread.
    """

    kind: str
    name: str
    device: str
    start: float
    duration: float
    seconds: float
    nbytes: int
    file: str
    line: int
    sources: dict[Line, float]
    thread: int


LISTENERS: list[Callable[[Event], None]] = []


class Span:
    """An event under way, whose attributes a probe may still change.

    Attributes
    ----------
    is_dropped : bool
        Whether there turned out to be nothing to report.
    device_seconds : float or None
        The time by the device's own clock.
    """

    def __init__(self, kind: str, name: str, device: str, nbytes: int = 0) -> None:
        self.kind, self.name, self.device, self.nbytes = kind, name, device, nbytes
        self.sources: dict[Line, float] = {}
        self.device_seconds: float | None = None
        self.inner_seconds = 0.0
        self.is_dropped = self.hides_inner = False
        self.start = perf_counter()

    def emit(self, duration: float = 0.0, line: Line | None = None) -> None:
        """Tell the listeners, unless an enclosing span stands for all that is inside it."""
        if any(outer.hides_inner for outer in THREAD.spans):
            return
        own = duration - self.inner_seconds if self.device_seconds is None else self.device_seconds
        line = line or users_line()
        what, when = (self.kind, self.name, self.device), (self.start, duration, own)
        sources = self.sources or {line: 1.0}
        event = Event(*what, *when, self.nbytes, *line, sources, threading.get_ident())
        for listener in LISTENERS.copy():
            listener(event)


class _Thread(threading.local):
    """What one thread is in the middle of: spans, and for each step to run, its `sources`."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self.steps: dict[Any, dict[Line, float]] = {}


THREAD = _Thread()


@contextmanager
def span(kind: str, name: str, device: str, nbytes: int = 0) -> Iterator[Span]:
    """Time the enclosed code as an event."""
    current = Span(kind, name, device, nbytes)
    THREAD.spans.append(current)
    try:
        yield current
    finally:
        duration = perf_counter() - current.start
        THREAD.spans.pop()
        if not current.is_dropped:
            current.emit(duration)
        if THREAD.spans and not THREAD.spans[-1].hides_inner:
            spent = perf_counter() - current.start
            THREAD.spans[-1].inner_seconds += current.inner_seconds if current.is_dropped else spent
