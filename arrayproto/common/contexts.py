"""Makes context variables and warning filters mean the same on every Python.

From 3.14, a new thread may start with a copy of its starter's context, and `catch_warnings` may
keep its filters in a context variable. Both are the default in a free-threaded build.
"""

import sys
import threading
import warnings
from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from functools import wraps
from typing import Any

# The name of each of our context variables and threads starts with this.
PREFIX = "arrayproto"

# Where it is set, its value's `_filters` are in force instead of `warnings.filters`.
WARNINGS_CONTEXT: ContextVar[Any] | None = (
    vars(warnings)["_warnings_context"] if getattr(sys.flags, "context_aware_warnings", 0) else None
)


def warning_filters() -> list[Any]:
    """Return the very list of filters that a warning would meet here."""
    context = None if WARNINGS_CONTEXT is None else WARNINGS_CONTEXT.get(None)
    filters: list[Any] = vars(warnings)["filters"] if context is None else context._filters
    return filters


def _heritage(thread: threading.Thread) -> Context:
    """Return what a new thread should inherit. Ours serve many callers, so they get nothing."""
    context = Context()
    if not thread.name.startswith(PREFIX):
        for variable, value in copy_context().items():
            if not variable.name.startswith(PREFIX):
                context.run(variable.set, value)
    return context


def _without_our_blocks(start: Callable[[threading.Thread], None]) -> Callable[..., None]:
    @wraps(start)
    def start_afresh(self: threading.Thread) -> None:
        _heritage(self).run(start, self)

    return start_afresh


def keep_blocks_from_new_threads() -> None:
    """Stop a thread from keeping for life the `no_grad` or `config` block that it was started in.

    Only at its start can that be told from a context that is passed on purpose, as by
    `asyncio.to_thread`, and Python has no hook there.
    """
    if getattr(sys.flags, "thread_inherit_context", 0):
        threading.Thread.start = _without_our_blocks(threading.Thread.start)  # type: ignore[method-assign]
