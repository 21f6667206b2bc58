"""Floating-point errors: which ones the user wants to hear about, and telling them."""

import sys
import warnings
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from arrayproto.errors import warn_user

# The bits of NumPy's floating-point status.
DIVIDE, OVERFLOW, INVALID = 1, 2, 8
ALL = DIVIDE | OVERFLOW | INVALID

_ERRORS = (
    (DIVIDE, "divide", "divide by zero"),
    (OVERFLOW, "over", "overflow"),
    (INVALID, "invalid", "invalid value"),
)


def wanted_warnings() -> int | None:
    """Return the errors that would warn here, or None if one would have to be handled at once."""
    modes = np.geterr()
    wanted = 0
    for bit, name, _ in _ERRORS:
        mode = modes[name]  # type: ignore[literal-required]
        if mode == "warn":
            wanted |= bit
        elif mode != "ignore":
            return None
    if modes["under"] != "ignore":
        return None
    for action, message, category, module, _ in warnings.filters:
        if issubclass(RuntimeWarning, category):
            return 0 if action == "ignore" and message is None and module is None else wanted
    return wanted


def scipy_reports_errors() -> bool:
    """Tell whether ``scipy.special.errstate`` asks for errors, which only a direct call gives."""
    special = sys.modules.get("scipy.special")
    return special is not None and any(mode != "ignore" for mode in _scipy_modes(special.geterr()))


def _scipy_modes(state: dict[str, str]) -> Iterable[str]:
    return (mode for error, mode in state.items() if error != "memory")


class Recorder:
    """Inside a ``with`` block, NumPy's floating-point errors only add to `status`."""

    def __init__(self) -> None:
        self.status = 0

    def __enter__(self) -> Self:
        self._errstate = np.errstate(all="call", under="ignore", call=self._note)
        self._errstate.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._errstate.__exit__(*exception)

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
