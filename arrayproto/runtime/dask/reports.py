"""Floating-point errors, on their way from a task to the program that waits for its result."""

import sys
from collections import deque
from contextlib import suppress
from typing import Any

from arrayproto.jit.ir import signals

Suspects = tuple[tuple[str, int, int], ...]

_MOST_KEPT = 256
_arrived: deque[tuple[int, Suspects]] = deque(maxlen=_MOST_KEPT)


def is_reported(status: int, suspects: Suspects) -> bool:
    """Tell whether a kernel's status has an error that the program may want to hear of."""
    return any(status & wanted for _, _, wanted in suspects)


def send(topic: str | None, status: int, suspects: Suspects) -> None:
    """In a task, pass on a kernel's status. A cluster's client listens to the topic."""
    if not is_reported(status, suspects):
        return
    if topic is not None and "distributed" in sys.modules:
        with suppress(ValueError):  # There is no worker, so the task runs in the client.
            # This goes the same way as the news that the task is done, and ahead of it.
            sys.modules["distributed"].get_worker().log_event(topic, (status, suspects))
            return
    _arrived.append((status, suspects))


def receive(event: tuple[float, Any]) -> None:
    """Take a worker's event."""
    status, suspects = event[1]
    _arrived.append((status, tuple(map(tuple, suspects))))


def warn() -> None:
    """Warn of all that has arrived, once for each kernel."""
    distinct: dict[tuple[int, Suspects], None] = {}
    with suppress(IndexError):
        while True:
            distinct[_arrived.popleft()] = None
    for status, suspects in distinct:
        signals.report(status, suspects)
