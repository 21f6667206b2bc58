"""When a kernel is compiled, and the thread that compiles it while the program goes on.

Signal handlers run only on the main thread, so none can interrupt LLVM halfway through a module.
"""

import _thread
import contextvars
import os
import sys
import threading
import time
import warnings
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from typing import Any, Generic, TypeVar

from arrayproto.common import limits
from arrayproto.common.errors import UnsupportedError, is_from_the_library
from arrayproto.common.hooks import LISTENERS
from arrayproto.common.locking import LOCK, acquire_for_fork, hold_across_fork
from arrayproto.jit.ir.ops import GATHER, SCATTER, WHERE
from arrayproto.jit.kernel import Kernel, Step
from arrayproto.jit.render.llvm.ops import OWN_LOOPS

_T = TypeVar("_T")

# What NumPy takes on blocks: for a unit of work, an element of an operand, and an instruction.
_SECONDS_PER_WORK, _SECONDS_PER_MOVE, _SECONDS_PER_INSTRUCTION = 0.3e-9, 0.3e-9, 4e-6
_SECONDS_PER_PICK = 2e-9  # NumPy has no vector loops for these.
_REMEMBERED_KERNELS = 4096
_EAGER_SWITCH_SECONDS = 2e-5
_THREAD_NAME = "arrayproto compiler"


class Urgency(IntEnum):
    """How much a step needs its machine code."""

    NONE = 0
    SOON = 1  # compiling should start
    NOW = 2  # NumPy has spent as long on it as compiling takes, so it is worth waiting for
    COMPILED = 3  # the kernel has been compiled for other sizes


class Budget:
    """The time that NumPy has spent, or is about to spend, on each kernel.

    These are estimates, not readings of a clock, so a program's sums round alike on every run.
    """

    def __init__(self) -> None:
        self._seconds: OrderedDict[Kernel, float] = OrderedDict()
        self._compiled: set[Kernel] = set()
        self._total, self.has_llvm = 0.0, False

    def note_compiled(self, kernel: Kernel) -> None:
        """Note that a kernel has machine code, which is likely to serve its other steps too."""
        self._compiled.add(kernel)

    def urgency(self, step: Step) -> Urgency:
        """Count a run of a step, and return what follows."""
        kernel = step.kernel
        moves = len(kernel.operands) * _SECONDS_PER_MOVE
        picks = sum(i.op in (WHERE, GATHER, SCATTER) for i in kernel.body) * _SECONDS_PER_PICK
        seconds = step.size * (kernel.cost * _SECONDS_PER_WORK + moves + picks)
        seconds += len(kernel.body) * _SECONDS_PER_INSTRUCTION
        self._total += seconds
        spent = self._seconds[kernel] = self._seconds.pop(kernel, 0.0) + seconds
        if len(self._seconds) > _REMEMBERED_KERNELS:
            self._compiled.discard(self._seconds.popitem(last=False)[0])

        def repays(share: float) -> bool:
            has_llvm = self.has_llvm or self._total >= share * limits.LOAD_LLVM_SECONDS
            return has_llvm and spent >= share * limits.COMPILE_SECONDS * (
                1 + len(kernel.body) / 50
            )

        # One value may be computed by several kernels, which must agree to the last bit.
        if repays(1) or any((i.op, i.dtype) in OWN_LOOPS for i in kernel.body):
            self.has_llvm = True
            return Urgency.COMPILED if kernel in self._compiled else Urgency.NOW
        return Urgency.SOON if repays(0.5) else Urgency.NONE


BUDGET = Budget()

_one_at_a_time = threading.RLock()
# A child must not inherit LLVM in the middle of a module. The library's lock is named again so that
# it is taken first, since its holder may wait for a compile.
hold_across_fork(_one_at_a_time.acquire, _one_at_a_time.release)
hold_across_fork(acquire_for_fork, LOCK.release)


def _start(thread: threading.Thread) -> None:
    """Start a thread if there is room for it, and Python is not shutting down.

    A signal handler that raises inside `Thread.start` can leave the new thread stuck for good.
    So a bare thread makes that call.
    """
    has_tried = threading.Lock()
    has_tried.acquire()

    def start() -> None:
        try:
            with suppress(RuntimeError):
                thread.start()
        finally:
            has_tried.release()

    with suppress(RuntimeError):
        _thread.start_new_thread(start, ())
        has_tried.acquire()


class _Switching:
    """Has Python switch threads often, for as long as any thread has asked for that."""

    def __init__(self) -> None:
        self._askers: set[threading.Thread] = set()
        self._before = self._ours = 0.0

    def begin(self, asker: threading.Thread) -> None:
        self._askers.add(asker)
        if (interval := sys.getswitchinterval()) != self._ours:
            self._before = interval
            sys.setswitchinterval(min(interval, _EAGER_SWITCH_SECONDS))
            self._ours = sys.getswitchinterval()

    def end(self, asker: threading.Thread | None = None) -> None:
        """Drop one thread, or all."""
        self._askers -= {asker} if asker else self._askers.copy()
        # If the interval is not ours, the program has set its own.
        if not self._askers and sys.getswitchinterval() == self._ours:
            self._ours = 0.0
            sys.setswitchinterval(self._before + 1e-9)  # Python rounds it down to microseconds.


_switching = _Switching()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_switching.end)


def _threads_of_the_program() -> list[threading.Thread]:
    """Return the threads that keep the process from exiting, other than those that compile."""
    alive = (thread for thread in threading.enumerate() if thread.is_alive())
    return [thread for thread in alive if not thread.daemon and thread.name != _THREAD_NAME]


# This holds what stopped a compile for the first time, if anything has.
FAILURES: list[str] = []


def _report(error: Exception) -> None:
    """Warn of the first failure. The program goes on even if it has made warnings into errors."""
    if not FAILURES:
        FAILURES.append(repr(error))
        message = f"arrayproto could not compile, so that work runs in NumPy: {error!r}"
        with suppress(RuntimeWarning):
            warnings.warn(message, RuntimeWarning, stacklevel=1)


class Compilation(Generic[_T]):
    """A call that makes machine code, on a thread of its own.

    With `is_eager`, the program holds the GIL meanwhile. It would keep that for 5 ms after each
    call into LLVM, or for good if it often lets go for an instant. So Python switches sooner.

    With a `lull`, the code is optional. It waits until none that is needed has been made for so
    many seconds, since those come in bursts, and it fails if the program ends first.
    """

    _latest_needed = 0.0  # This is when a compile that is not optional last ended.

    def __init__(self, make: Callable[[], _T], is_eager: bool = False, lull: float = 0) -> None:
        self._make, self._lull = make, lull
        self._outcomes = list[_T | UnsupportedError]()
        run = contextvars.copy_context().run
        self._thread = threading.Thread(target=run, args=[self._run_aside], name=_THREAD_NAME)
        if LISTENERS:  # A profile shows a compile at the line that needs it.
            return
        try:
            if is_eager:
                _switching.begin(self._thread)
            _start(self._thread)
        finally:
            if not self._thread.is_alive():
                _switching.end(self._thread)

    @property
    def is_running(self) -> bool:
        """Whether `result` would wait for another thread."""
        return not self._outcomes and self._thread.is_alive()

    def _run_aside(self) -> None:
        try:
            if self._lull:
                self._run_in_lull()
            else:
                self._run()
        finally:
            _switching.end(self._thread)

    def _run_in_lull(self) -> None:
        while True:
            with _one_at_a_time:
                if not (program := _threads_of_the_program()):
                    self._outcomes.append(UnsupportedError("the program has ended"))
                    return
                if (left := Compilation._latest_needed + self._lull - time.monotonic()) <= 0:
                    self._run()
                    return
            program[0].join(left)

    def _run(self) -> None:
        with _one_at_a_time:
            try:
                if not self._outcomes:  # an interrupted `join` can return early the next time
                    self._outcomes.append(self._make())
            except Exception as error:
                is_refusal = isinstance(error, UnsupportedError)
                is_aside = threading.current_thread() is self._thread
                if not (is_refusal or is_aside or is_from_the_library(error)):
                    raise  # It comes from a signal handler.
                if not is_refusal:
                    _report(error)
                # A new one has no traceback, which would keep arrays alive.
                self._outcomes.append(UnsupportedError(str(error) or repr(error)))
            if not self._lull:
                Compilation._latest_needed = time.monotonic()

    def result(self) -> _T:
        """Wait for the code. Raise `UnsupportedError` if there can be none, as with no LLVM."""
        if not self._outcomes and self._thread.ident is not None:
            self._thread.join()
        if not self._outcomes:  # there was no thread, or it stayed behind in a parent process
            self._run()
        outcome = self._outcomes[0]
        if isinstance(outcome, UnsupportedError):
            raise UnsupportedError(*outcome.args)
        return outcome


def aside(make: Callable[[], _T]) -> _T:
    """Wait for a call that makes machine code, out of the reach of signal handlers."""
    lock: Any = _one_at_a_time
    return make() if lock._is_owned() else Compilation(make).result()
