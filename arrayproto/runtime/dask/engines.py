"""Running jobs on Dask's threads. `ClusterEngine` does the same on a cluster."""

import concurrent.futures
import os
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextvars import copy_context
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from arrayproto.common import limits
from arrayproto.common.errors import ArrayProtoError, BackendUnavailableError, is_from_the_library
from arrayproto.common.settings import setting
from arrayproto.runtime.dask import reports, turns
from arrayproto.runtime.dask.jobs import Chunk, ChunkJob, literal
from arrayproto.runtime.dask.progress import Progress

if TYPE_CHECKING:
    from distributed import Client

_RECIPES = threading.RLock()  # keeps a job from finishing while another thread reads it
_DEEPEST_INLINE = 16


def required(module: str) -> ModuleType:
    """Return a module of the extra ``distributed``, which is imported at first use."""
    try:
        return import_module(module)
    except ImportError as error:
        raise BackendUnavailableError(
            f"distributed arrays need {module} ({error}); "
            "install it with `pip install 'arrayproto[distributed]'`"
        ) from None


def _run(function: Callable[..., object], indices: list[int], *values: Sequence[object]) -> object:
    return function(*(value[index] for value, index in zip(values, indices, strict=True)))


class TaskGraph:
    """The Dask tasks for some jobs, and for whichever of their inputs do not exist yet."""

    def __init__(self, jobs: Sequence[ChunkJob]) -> None:
        self.tasks: dict[Hashable, Any] = {}
        self.references: dict[ChunkJob, Any] = {}
        spec, stack = required("dask.task_spec"), list(jobs)
        made: dict[ChunkJob, Hashable] = {}
        while stack:
            job = stack.pop()
            if job in self.references:
                continue
            if (future := job.future) is not None:
                self.references[job] = future
            elif job.value is not None:
                self.references[job] = spec.DataNode(None, job.value)
            elif job.function is None:
                raise ArrayProtoError(
                    "part of this array is lost: every worker that held a copy of its data has "
                    "gone. Wrap the data again, or read it from a file, which survives that"
                )
            elif job.foreign is not None:
                (theirs, wanted), key = job.foreign, job.new_key()
                if wanted not in self.tasks:
                    self.tasks |= theirs
                self.tasks[key] = spec.Task(key, job.function, spec.TaskRef(wanted))
                self.references[job] = spec.TaskRef(key)
            elif missing := [c.job for c in job.inputs if c.job not in self.references]:
                stack += [job, *missing]
            else:
                call = partial(_run, job.function, [chunk.index for chunk in job.inputs])
                inputs, key = (self.references[chunk.job] for chunk in job.inputs), job.new_key()
                self.tasks[key] = spec.Task(key, call, *inputs)
                self.references[job] = spec.TaskRef(key)
                made[job] = key
        self._inline(made, set(jobs))

    def _inline(self, made: dict[ChunkJob, Hashable], wanted: set[ChunkJob]) -> None:
        """Put each task that only one other waits for, and for nothing else, inside that one."""
        spec = required("dask.task_spec")
        users = Counter(chunk.job for job in made for chunk in job.inputs)
        depths = dict.fromkeys(made, 0)
        for job, key in made.items():  # Inputs come before their users.
            awaited = [c.job for c in job.inputs if type(self.references[c.job]) is spec.TaskRef]
            if len(awaited) != 1 or (inner := awaited[0]) in wanted or inner not in made:
                continue
            if inner.may_inline and users[inner] == 1 and depths[inner] < _DEEPEST_INLINE:
                # Some versions of Dask replace the references among a task's own `args`.
                outer, nested = self.tasks[key], self.tasks.pop(made[inner])
                args = [nested if c.job is inner else self.references[c.job] for c in job.inputs]
                self.tasks[key], depths[job] = spec.Task(key, outer.func, *args), depths[inner] + 1

    def key_of(self, job: ChunkJob) -> Hashable:
        """Return the key of the task that gives a job's value."""
        reference = self.references[job]
        key = getattr(reference, "key", None)
        if key not in self.tasks:
            key = job.new_key()
            self.tasks[key] = required("dask.task_spec").Task(key, tuple, reference)
        return key


def _unfinished(chunks: Iterable[Chunk]) -> list[ChunkJob]:
    return list(dict.fromkeys(chunk.job for chunk in chunks if chunk.job.value is None))


def _show(
    progress: Progress, key: object, result: object, tasks: object, state: Any, _: object
) -> None:
    progress.show(len(state["finished"]))


@cache
def _native_threads() -> Any:
    return required("threadpoolctl").ThreadpoolController()


class _Pool(concurrent.futures.ThreadPoolExecutor):
    """Threads that are kept from one graph to the next, since starting them takes as long."""

    def __init__(self, threads: int) -> None:
        super().__init__(threads, "arrayproto-task")
        self.made_for = threads, os.getpid()
        self._started = weakref.WeakSet[concurrent.futures.Future[Any]]()

    def submit(self, *args: Any, **options: Any) -> Any:
        self._started.add(future := super().submit(*args, **options))
        return future

    def __exit__(self, *exception: object) -> None:
        """Drop or wait for the tasks that a failure has left, so that none outlives its graph."""
        concurrent.futures.wait([future for future in list(self._started) if not future.cancel()])


# Each caller has its own pool, since a task may be a caller too.
_this_thread = threading.local()


def _pool(threads: int) -> _Pool:
    pool: _Pool | None = getattr(_this_thread, "pool", None)
    if pool is None or pool.made_for != (threads, os.getpid()):
        pool = _this_thread.pool = _Pool(threads)
    return pool


class Engine:
    """Dask's threads, in this process.

    Attributes
    ----------
    new_bytes : int
        The data that has come since jobs last started, which those that wait may keep alive.
    """

    client: "Client | None" = None
    topic: str | None = None  # under which workers report floating-point errors

    def __init__(self) -> None:
        self._deferred: list[weakref.ref[Chunk]] = []
        self._flushes = self.new_bytes = 0

    @property
    def threads(self) -> int:
        """How many tasks can run at once."""
        return int(setting("threads"))

    def put(self, arrays: Iterable[NDArray[Any]]) -> list[Chunk]:
        """Return chunks for some arrays, which nobody may change from now on."""
        return list(map(literal, arrays))

    def defer(self, chunks: Iterable[Chunk]) -> None:
        """Have some chunks start with the next that are needed, if any buffer still has them."""
        self._deferred += list(map(weakref.ref, chunks))

    def _take_deferred(self) -> list[Chunk]:
        references, self._deferred, self._flushes, self.new_bytes = self._deferred, [], 0, 0
        return [chunk for reference in references if (chunk := reference())]

    @property
    def is_pressed(self) -> bool:
        """Whether waiting any longer would cost much memory."""
        return self.new_bytes > limits.MAX_RETAINED_BYTES

    def flush(self) -> None:
        """Start the deferred chunks, if they have waited long enough."""
        self._flushes += bool(self._deferred)
        if self._flushes >= limits.MAX_UNSTARTED or self.is_pressed:
            self._start_deferred(self.start)

    def _start_deferred(self, start: Callable[[Sequence[Chunk]], None]) -> None:
        chunks = self._take_deferred()
        try:
            start(chunks)
        except BaseException as error:
            # A task's failure belongs to whoever asks for that chunk, and will then happen again.
            may_be_theirs = any(chunk.job.runs_user_code for chunk in chunks)
            if not (isinstance(error, Exception) and (may_be_theirs or is_from_the_library(error))):
                self.defer(chunks)
                raise

    def start(self, chunks: Sequence[Chunk]) -> None:
        """Begin to compute some chunks, and keep them in memory."""
        # The user's code may need the graph's lock, which our caller holds. So run it on a read.
        theirs = [chunk for chunk in chunks if chunk.job.runs_user_code]
        self.defer(theirs)
        for chunk in theirs:
            chunk.job.is_streamed = False
        self._keep(chunk for chunk in chunks if not chunk.job.runs_user_code)

    def _keep(self, chunks: Iterable[Chunk]) -> None:
        jobs = _unfinished(chunks)
        values = self._compute(jobs)
        with _RECIPES:
            for job, value in zip(jobs, values, strict=True):
                job.finished(value)

    def _catch_up(self) -> None:
        self._start_deferred(self._keep)

    def wait(self, chunks: Sequence[Chunk]) -> None:
        """Return once some chunks are in memory."""
        self._catch_up()
        self._keep(chunks)
        reports.warn()

    def detach(self, chunks: Sequence[Chunk]) -> None:
        """Keep some chunks in memory, in such a way that their inputs are never needed again."""
        self.wait(chunks)

    def gather(self, chunks: Sequence[Chunk]) -> list[Any]:
        """Return the arrays of some chunks, without keeping them."""
        self._catch_up()
        jobs = _unfinished(chunks)
        values = dict(zip(jobs, self._compute(jobs), strict=True)) if jobs else {}
        reports.warn()
        return [(chunk.job.value or values[chunk.job])[chunk.index] for chunk in chunks]

    def _compute(self, jobs: list[ChunkJob]) -> Sequence[Any]:
        if not jobs:
            return []
        is_nested = getattr(_this_thread, "is_computing", False)
        try:
            _this_thread.is_computing = True
            return self._run(jobs, is_nested)
        finally:
            _this_thread.is_computing = is_nested

    def _run(self, jobs: list[ChunkJob], is_nested: bool) -> Sequence[Any]:
        with _RECIPES:
            order = turns.in_order(jobs)
        if order is not None:
            return copy_context().run(turns.run, order, jobs, self.threads)
        with _RECIPES:
            graph = TaskGraph(jobs)
        keys = list(map(graph.key_of, jobs))
        if len(graph.tasks) == 1:
            return [graph.tasks[keys[0]]()]
        if is_nested:
            # A signal handler has called us, and this thread may hold locks that the pool needs.
            return list(required("dask.local").get_sync(graph.tasks, keys, callbacks=[]))
        try:
            return self._on_threads(graph, keys)
        except BaseException:
            # An interruption may have left the pool's queue or locks in any state.
            _this_thread.pool = None
            raise

    def _on_threads(self, graph: TaskGraph, keys: list[Hashable]) -> Sequence[Any]:
        with (
            Progress(len(graph.tasks)) as progress,
            _native_threads().limit(limits=1),  # or BLAS would share out each task's core again
            _pool(self.threads) as pool,
        ):
            hooks = [(None, None, None, partial(_show, progress), None)]
            get = required("dask.threaded").get
            return list(get(graph.tasks, keys, pool=pool, callbacks=hooks))
