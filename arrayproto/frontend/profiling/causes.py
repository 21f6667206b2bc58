"""Why pending work is being evaluated, read from the calls that have led there."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from arrayproto.common.callers import OUR_FOLDER
from arrayproto.common.errors import name_of

_OVERGROWN = "the pending graph has reached its cap"
_SHARED = "an operand is memory that other code can write"
_WRITE_IS_READ = "an array that was written is read"


def _of_a_result(names: dict[str, Any]) -> str:
    if names["self"].is_eager:
        return _SHARED
    return _OVERGROWN if names["node"].shape else "the result is a scalar"


def _of_a_store(names: dict[str, Any]) -> str:
    if not names["at_once"]:
        return "part of a pending array is written"
    return _SHARED if names["self"].is_eager or names["storage"].is_shared else _OVERGROWN


# By the name of a function of ours, the cause, or how to tell it from that function's variables.
_CAUSES: dict[str, str | Callable[[dict[str, Any]], str]] = {
    "evaluate": "evaluate is called",
    "limit_pending": "too many results are pending, or they keep too much memory alive",
    "record": _OVERGROWN,
    "select": "a mask selects elements",
    "_gather": "the elements under a mask are needed",
    "commit_waiting_write": "another write follows",
    "_mean_of_valid": "the count of values that are not NaN is checked",
    "Storage.node": _WRITE_IS_READ,
    "Storage._release_readers": "an input is about to be overwritten",
    "Recording.array": _of_a_result,
    "Recording.store": _of_a_store,
    "Recording._stored": "a small part of a pending array is used",
    "Indexing.__getitem__": "elements are picked out",
    "Indexing.__setitem__": "elements are assigned outside a kernel",
    "Dispatching.__array__": "it is converted to an ndarray",
    "HostCall.run": lambda names: f"{name_of(names['self'].cause)} runs in NumPy",
    "call_library": lambda names: f"{name_of(names['function'])} reads it",
}


def cause_of_evaluation() -> str:
    """Return the reason that the caller has for evaluating."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(OUR_FOLDER):
        cause = _CAUSES.get(frame.f_code.co_qualname)
        if cause is not None:
            return cause if isinstance(cause, str) else cause(frame.f_locals)
        frame = frame.f_back
    return "its values are read"
