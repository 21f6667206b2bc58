"""Floating-point errors: which ones the user wants to hear about, and telling them."""

import re
import sys
import warnings
from collections.abc import Iterable
from functools import lru_cache
from typing import Self

import numpy as np

from arrayproto.common import compiled
from arrayproto.common.contexts import WARNINGS_CONTEXT, warning_filters
from arrayproto.common.errors import warn_user

# The bits of NumPy's floating-point status.
DIVIDE, OVERFLOW, INVALID = 1, 2, 8
ALL = DIVIDE | OVERFLOW | INVALID

_ERRORS = (
    (DIVIDE, "divide", "divide by zero"),
    (OVERFLOW, "over", "overflow"),
    (INVALID, "invalid", "invalid value"),
)


# NumPy keeps its error state here, and reading it is several times faster than `np.geterr`.
ERROR_STATE = getattr(np._core.umath, "_extobj_contextvar", None)  # type: ignore[attr-defined]


def wanted_warnings(can_warn: bool = True) -> int | None:
    """Return the errors that would warn here, or None if one would have to be handled at once.

    `can_warn` is false for a device that keeps no floating-point status.
    """
    wanted = _warning_errors(object() if ERROR_STATE is None else ERROR_STATE.get())
    if wanted and not can_warn:
        return 0
    for action, message, category, module, _ in warning_filters() if wanted else ():
        if not issubclass(RuntimeWarning, category):
            continue
        if message is None and module is None:
            return None if action == "error" else 0 if action == "ignore" else wanted
        if action != "ignore" and (message is None or may_match_an_error(message)):
            return None if action == "error" else wanted
    return wanted


@lru_cache(maxsize=256)
def may_match_an_error(message: re.Pattern[str]) -> bool:
    """Tell whether a warning filter's pattern matches the text of any floating-point error."""
    names = ["cast", "reduce", *(f.__name__ for f in vars(np).values() if isinstance(f, np.ufunc))]
    texts = (f"{text} encountered in {name}" for _, _, text in _ERRORS for name in names)
    return any(map(message.match, texts))


@lru_cache(maxsize=8)
def _warning_errors(state: object) -> int | None:
    modes = dict(np.geterr())
    if modes["under"] != "ignore" or not {"warn", "ignore"}.issuperset(modes.values()):
        return None
    return sum(bit for bit, name, _ in _ERRORS if modes[name] == "warn")


def scipy_reports_errors() -> bool:
    """Tell whether ``scipy.special.errstate`` asks for errors, which only a direct call gives."""
    special = sys.modules.get("scipy.special")
    modes = {} if special is None else special.geterr()
    return any(mode != "ignore" for error, mode in modes.items() if error != "memory")


class Recorder:
    """Inside a ``with`` block, NumPy's floating-point errors only add to `status`."""

    def __init__(self) -> None:
        self.status = 0

    def __enter__(self) -> Self:
        self._errstate = np.errstate(all="call", under="ignore", call=self._note)
        self._errstate.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._errstate.__exit__(None, None, None)

    def _note(self, _: str, status: int) -> None:
        self.status |= status


def report(status: int, suspects: Iterable[tuple[str, int, int]]) -> None:
    """Warn of the errors in a kernel's `status`.

    Each suspect is an operation's name, the errors that it can cause, and those that it should
    warn of. The status cannot tell them apart, so one silenced suspect silences that error.
    """
    suspects = list(suspects)
    for bit, _, text in _ERRORS:
        causes = [(name, wanted & bit) for name, possible, wanted in suspects if possible & bit]
        if status & bit and causes and all(wanted for _, wanted in causes):
            names = " or ".join(dict.fromkeys(name for name, _ in causes))
            warn_user(f"{text} encountered in {names}", RuntimeWarning)


compiled.link(warnings=warnings, warnings_context=WARNINGS_CONTEXT)
compiled.link(error_state=ERROR_STATE, wanted_warnings=wanted_warnings)
