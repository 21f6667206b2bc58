"""Jobs, and the threads that share them out in native code, without the GIL."""

import ctypes
import os
import sys
import threading
from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import accumulate
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

from arrayproto.common import compiled
from arrayproto.jit.render import llvm as renderer
from arrayproto.runtime.cpu import llvm
from arrayproto.runtime.cpu.buffer import HostBuffer
from arrayproto.runtime.cpu.compiler import aside
from arrayproto.runtime.cpu.ufunc_loops import status_function

_STATUS, _CANCELLED = 2, 3  # words of a job, as driver.ll lays it out
_UNLIMITED = -1
_WORK_BETWEEN_SIGNALS = 2**30


def words_address(words: "array[int]") -> int:
    """Return the address of an array of 8-byte words."""
    return words.buffer_info()[0]


class Chunks:
    """Work to share out. A chunk is a list of rows, each the number of a kernel and then a box."""

    def __init__(self, chunks: Sequence[Sequence[Sequence[int]]], work: int) -> None:
        self.count = len(chunks)
        self.allowance = max(_WORK_BETWEEN_SIGNALS * self.count // max(work, 1), 1)
        self._starts = array("q", accumulate(map(len, chunks), initial=0))
        self._rows = array("q", [word for chunk in chunks for row in chunk for word in row])
        tables = words_address(self._starts), words_address(self._rows), len(chunks[0][0])
        self.header = [0, 0, 0, 0, self.count, *tables, status_function(), _yield_function()]


class Job:
    """One run of some chunks.

    Parameters
    ----------
    kernels : iterable
        The code and the frame of each kernel that the chunks name.
    may_raise : bool
        Whether the kernels call code that can set a Python exception.
    """

    def __init__(
        self,
        chunks: Chunks,
        kernels: Iterable[tuple[llvm.Code, "array[int]"]],
        scratch_bytes: int,
        may_raise: bool,
        drive: "Driver",
    ) -> None:
        self._chunks, self._kernels, self._drive = chunks, list(kernels), drive
        self._scratch_bytes = scratch_bytes
        self._words = array("q", chunks.header)
        for code, frame in self._kernels:
            self._words.extend((code.address, words_address(frame)))
        self._errors: list[BaseException] = []
        self._helpers_left = threading.Semaphore(0) if may_raise else None

    @property
    def status(self) -> int:
        """The floating-point errors so far."""
        return self._words[_STATUS]

    def run(self, threads: int, can_cancel: bool) -> int:
        """Return `status` once no thread is working. A second call only finishes what is left."""
        if compiled.IS_ON and self._helpers_left is None:  # the core's threads cannot raise
            allowance = self._chunks.allowance if can_cancel else _UNLIMITED
            addresses = self._drive.address, words_address(self._words)
            compiled.native.run_job(*addresses, self._scratch_bytes, threads, allowance)
            return self.status
        helpers = min(threads, self._chunks.count) - 1
        scratch = _scratch(self._scratch_bytes)
        try:
            helpers = _workers.ask(self._help, helpers)
            while not self._work(scratch, self._chunks.allowance, waits=True):
                pass  # Python gets to handle signals here
        except BaseException:
            self._words[_CANCELLED] = can_cancel
            while not self._work(scratch, _UNLIMITED, waits=True):
                pass
            raise
        if self._helpers_left is not None:
            for _ in range(helpers):
                self._helpers_left.acquire()
            if self._errors:
                error, self._errors = self._errors[0], []
                raise error
        return self.status

    def _work(self, scratch: int, allowance: int, waits: bool) -> bool:
        try:
            return bool(self._drive.function(words_address(self._words), scratch, allowance, waits))
        except SystemError as error:  # what Python makes of an exception set by a ufunc's loop
            self._errors.append(error.__cause__ or error)
            return False

    def _help(self) -> None:
        try:
            self._work(_scratch(self._scratch_bytes), _UNLIMITED, waits=False)
        except MemoryError:
            pass  # with no room for scratch memory, this thread leaves the job to the others
        finally:
            if self._helpers_left is not None:
                self._helpers_left.release()


class Driver(NamedTuple):
    """The native loop that runs a job's chunks."""

    code: llvm.Code
    address: int
    function: Callable[[int, int, int, bool], int]


@cache
def driver(use_cache: bool) -> Driver:
    """Return the driver."""
    source = Path(renderer.__file__).with_name("driver.ll").read_text()
    code = aside(lambda: llvm.toolchain().load(source, use_cache, effort=llvm.Effort.LEAST))
    return Driver(code, code.address, ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)(code.address))


@cache
def _yield_function() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


_per_thread = threading.local()


def _scratch(nbytes: int) -> int:
    buffer: HostBuffer | None = getattr(_per_thread, "scratch", None)
    if buffer is None or buffer.nbytes < nbytes:
        buffer = _per_thread.scratch = HostBuffer.allocate(nbytes)
    return buffer.address


class _Workers:
    """Python threads, which start when they are first needed, and again in a forked child."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._requests: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._count = 0

    def ask(self, task: Callable[[], None], how_many: int) -> int:
        """Have up to `how_many` threads run a task, and return their number."""
        while self._count < how_many:
            try:
                threading.Thread(target=self._serve, name="arrayproto", daemon=True).start()
            except RuntimeError:  # there is no room for another thread
                how_many = self._count
            else:
                self._count += 1
        for _ in range(how_many):
            self._requests.put(task)
        return how_many

    def _serve(self) -> None:
        while True:
            self._requests.get()()


_workers = _Workers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.reset)
