"""A progress bar, for long computations in a terminal."""

import sys
import time
from typing import Self

_QUIET_SECONDS, _REDRAW_SECONDS, _WIDTH = 2.0, 0.1, 30


def _draw(line: str) -> None:
    print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)


class Progress:
    """Inside a ``with`` block, shows how many of `total` tasks are done."""

    def __init__(self, total: int) -> None:
        self._total, self._is_shown = total, False
        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._next_draw = time.monotonic() + _QUIET_SECONDS if is_terminal else float("inf")

    def __enter__(self) -> Self:
        return self

    def show(self, done: int, what: str = "tasks") -> None:
        """Redraw the bar, if it is time to."""
        if time.monotonic() >= self._next_draw:
            self._next_draw, self._is_shown = time.monotonic() + _REDRAW_SECONDS, True
            bar = "#" * (_WIDTH * done // self._total)
            _draw(f"[{bar:{_WIDTH}}] {done} of {self._total} {what}")

    def __exit__(self, *exception: object) -> None:
        if self._is_shown:
            _draw("")
