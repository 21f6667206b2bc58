"""Events that the library reports as it works, for whoever listens.

Hot paths test `LISTENERS` before anything else, so that they cost one branch when it is empty.
"""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from enum import StrEnum
from functools import wraps
from time import perf_counter
from typing import NamedTuple, ParamSpec, TypeVar

from arrayproto.common.callers import users_line
from arrayproto.common.providers import public

Line = tuple[str, int]
_P = ParamSpec("_P")
_R = TypeVar("_R")

TIMED_KINDS = "kernel", "loop", "library", "compile", "transfer", "fallback"
BRIEF_SECONDS = 1e-4  # NumPy's calls on small arrays take less, and would swamp the record


class Cause(StrEnum):
    """Why pending work is evaluated. An enclosing span's own cause wins over `READ`."""

    READ = "its values are read"
    REQUESTED = "evaluate is called"
    TIMED = "the end of timed code is reached"
    CONVERTED = "it is converted to an ndarray"
    LIBRARY = "it is passed to another library"
    SCALAR = "the result is a scalar"
    INDEXED = "elements are picked out"
    ASSIGNED = "elements are assigned outside a kernel"
    MASKED = "a mask selects elements"
    GATHERED = "the elements under a mask are needed"
    COUNTED = "the count of values that are not NaN is checked"
    SHARED_MEMORY = "an operand is memory that other code can write"
    PARTLY_READ = "a small part of a pending array is used"
    PARTLY_WRITTEN = "part of a pending array is written"
    READ_AFTER_WRITE = "an array that was written is read"
    WRITE_AFTER_READ = "an input is about to be overwritten"
    WRITE_AFTER_WRITE = "another write follows"
    GRAPH_CAP = "the pending graph has reached its cap"
    PENDING_CAP = "too many results are pending, or they keep too much memory alive"


@public
class Event(NamedTuple):
    """Something that the library did.

    Attributes
    ----------
    kind : str
        ``"kernel"``, ``"loop"``, ``"library"``, ``"compile"``, ``"transfer"`` or ``"fallback"``. It
        is ``"break"`` for the reason that fusion ended, and ``"refusal"`` for the reason that a hot
        loop was left to the interpreter.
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
    """An event under way, which is reported at the end of its ``with`` block.

    Attributes
    ----------
    cause : str or None
        What to blame for the evaluations inside it that state no cause of their own.
    least_seconds : float
        If it takes less, there is nothing to report.
    hides_inner : bool
        Whether it stands for all the events inside it.
    device_seconds : float or None
        The time by the device's own clock.
    """

    device_seconds: float | None = None
    hides_inner = False
    _inner_seconds = 0.0

    def __init__(
        self,
        kind: str,
        name: str,
        device: str,
        nbytes: int = 0,
        cause: str | None = None,
        least_seconds: float = 0,
    ) -> None:
        self.kind, self.name, self.device, self.nbytes = kind, name, device, nbytes
        self.cause, self.least_seconds = cause, least_seconds
        self.sources: dict[Line, float] = {}
        self._start = perf_counter()

    def __enter__(self) -> "Span":
        _thread.spans.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        duration, spans = perf_counter() - self._start, _thread.spans
        spans.pop()
        if is_reported := duration >= self.least_seconds:
            self.emit(duration)
        if spans and not spans[-1].hides_inner:
            spent = perf_counter() - self._start if is_reported else self._inner_seconds
            spans[-1]._inner_seconds += spent

    def emit(self, duration: float = 0.0, line: Line | None = None) -> None:
        """Tell the listeners, unless an enclosing span stands for all that is inside it."""
        if any(outer.hides_inner for outer in _thread.spans):
            return
        own = duration - self._inner_seconds if self.device_seconds is None else self.device_seconds
        line = line or users_line()
        what, when = (self.kind, self.name, self.device), (self._start, duration, own)
        sources = self.sources or {line: 1.0}
        event = Event(*what, *when, self.nbytes, *line, sources, threading.get_ident())
        for listener in LISTENERS.copy():
            listener(event)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.spans: list[Span] = []


_thread = _Thread()
_UNHEARD = nullcontext()


def span(kind: str, name: str, device: str, nbytes: int = 0) -> AbstractContextManager[Span | None]:
    """Return a context manager that times its block as an event, if anybody listens."""
    return Span(kind, name, device, nbytes) if LISTENERS else _UNHEARD


def compiling(name: str, device: str) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Return a decorator that reports each call as a compile."""

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        @wraps(function)
        def timed(*args: _P.args, **options: _P.kwargs) -> _R:
            with span("compile", name, device):
                return function(*args, **options)

        return timed

    return decorate


def innermost(kind: str) -> Span | None:
    """Return this thread's innermost span, if it is of a kind."""
    return _thread.spans[-1] if _thread.spans and _thread.spans[-1].kind == kind else None


def report_break(cause: str, device: str, line: Line | None = None) -> None:
    """Tell the listeners why fusion has ended."""
    stated = (outer.cause for outer in reversed(_thread.spans) if outer.cause)
    Span("break", str(next(stated, cause) if cause is Cause.READ else cause), device).emit(0, line)


def report_refusal(reason: str, cause: Line, loop: Line, seconds: float) -> None:
    """Tell the listeners why the interpreter has spent some time on a loop."""
    span = Span("refusal", reason, "cpu")
    span.sources = {loop: 1.0}
    span.emit(seconds, cause)
