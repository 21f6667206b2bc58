"""Find large work on plain ndarrays, which never reaches the library and so reports no event.

NumPy releases the GIL for such work. A thread then looks at what the others are doing.
"""

import ast
import sys
import threading
from collections.abc import Callable
from time import perf_counter
from types import CodeType, FrameType, ModuleType

import numpy as np

from arrayproto.common import callers
from arrayproto.common.hooks import Line
from arrayproto.frontend.profiling import operands

_INTERVAL_SECONDS = 2e-4

# Reading a frame's variables keeps their values alive for a while, so it is done only so often.
_MOST_LOOKS = 8


class Sampler:
    """Calls `report` with a line, some seconds that it has spent on ndarrays, and the cure."""

    def __init__(self, report: Callable[[Line, float, str], object]) -> None:
        self._report, self._is_done = report, threading.Event()
        self._cures: dict[tuple[CodeType, int], tuple[str | None, int]] = {}
        self._thread = threading.Thread(target=self._run, name="arrayproto profiler", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """End the sampling."""
        self._is_done.set()
        self._thread.join()

    def _run(self) -> None:
        before = perf_counter()
        while not self._is_done.wait(_INTERVAL_SECONDS):
            # A longer wait was for the GIL, and so was time in Python.
            self._sample(min(perf_counter() - before, 5 * _INTERVAL_SECONDS))
            before = perf_counter()

    def _sample(self, seconds: float) -> None:
        for frame in filter(None, map(_users_frame, sys._current_frames().values())):
            line, place = (frame.f_code.co_filename, frame.f_lineno), (frame.f_code, frame.f_lasti)
            cure, looks = self._cures.get(place, (None, 0))
            if cure is None and looks < _MOST_LOOKS:
                cure = _cure(frame, place[1])
                self._cures[place] = cure, looks + 1
            if cure is not None:
                self._report(line, seconds, cure)


def _users_frame(frame: FrameType) -> FrameType | None:
    """Return a thread's frame of the user's code, if only NumPy's are inside it."""
    while callers.package_of(frame) == "numpy" and frame.f_back is not None:
        frame = frame.f_back
    return None if callers.is_installed(frame.f_code.co_filename) else frame


def _cure(frame: FrameType, offset: int) -> str | None:
    node = operands.operation_at(frame.f_code, frame.f_code.co_filename, max(offset, 0))
    if node is None or (isinstance(node, ast.Call) and not _calls_numpy(node.func, frame)):
        return None
    arrays = list(operands.arrays_in(node, frame))
    plain = [name for name, value in arrays if operands.is_large_and_plain(value)]
    is_all_plain = all(type(value) is np.ndarray for _, value in arrays)
    return operands.cure_for_plain(plain) if plain and is_all_plain else None


def _calls_numpy(callee: ast.expr, frame: FrameType) -> bool:
    """Tell whether a function is NumPy's, or else may be a method of an ndarray."""
    value = operands.value_of(callee, frame)
    if isinstance(value, np.ufunc) or str(getattr(value, "__module__", "")).startswith("numpy"):
        return True
    if not isinstance(callee, ast.Attribute) or not hasattr(np.ndarray, callee.attr):
        return False
    return not isinstance(operands.value_of(callee.value, frame), ModuleType)
