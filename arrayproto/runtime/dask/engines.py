"""Running jobs on Dask's threads. `ClusterEngine` does the same on a cluster."""

import concurrent.futures
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from typing import Any

from arrayproto.common.errors import ArrayProtoError, BackendUnavailableError
from arrayproto.common.settings import setting
from arrayproto.runtime.dask.jobs import Chunk, Job, literal
from arrayproto.runtime.dask.progress import Progress

_RECIPES = threading.Lock()  # keeps a job from finishing while another thread reads it


def required(module: str) -> Any:
    """Return a module of the extra ``distributed``, which is imported at first use."""
    try:
        return import_module(module)
    except ImportError as error:
        raise BackendUnavailableError(
            f"distributed arrays need {module} ({error}); "
            "install it with `pip install 'arrayproto[distributed]'`"
        ) from None


def _run(function: Callable[..., Any], indices: list[int], *values: Any) -> Any:
    return function(*(value[index] for value, index in zip(values, indices, strict=True)))


class Graph:
    """The Dask tasks for some jobs, and for whichever of their inputs do not exist yet."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self.tasks: dict[Any, Any] = {}
        self.references: dict[Job, Any] = {}
        spec, stack = required("dask.task_spec"), list(jobs)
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

    def key_of(self, job: Job) -> Any:
        """Return the key of the task that gives a job's value."""
        reference = self.references[job]
        if getattr(reference, "key", None) not in self.tasks:
            spec, key = required("dask.task_spec"), job.new_key()
            self.tasks[key] = spec.Task(key, tuple, reference)
            return key
        return reference.key


def _show(progress: Progress, key: Any, result: Any, tasks: Any, state: Any, worker: Any) -> None:
    progress.show(len(state["finished"]))


@cache
def _native_threads() -> Any:
    return required("threadpoolctl").ThreadpoolController()


class Engine:
    """Dask's threads, in this process."""

    client: Any = None

    def __init__(self) -> None:
        self._backlog: deque[list[weakref.ref[Chunk]]] = deque()

    @property
    def threads(self) -> int:
        """How many tasks can run at once."""
        return int(setting("threads"))

    def put(self, arrays: Iterable[Any]) -> list[Chunk]:
        """Return chunks for some arrays, which nobody may change from now on."""
        return list(map(literal, arrays))

    def start(self, chunks: Sequence[Chunk]) -> None:
        """Begin to compute some chunks, and keep them in memory."""
        if not any(chunk.job.runs_user_code for chunk in chunks):
            self._keep(chunks)
            return
        # Our caller holds the graph's lock, which that code may need. So it waits for a reader.
        self._backlog.append(list(map(weakref.ref, chunks)))
        for chunk in chunks:
            chunk.job.is_streamed = False

    def _keep(self, chunks: Iterable[Chunk]) -> None:
        jobs = list(dict.fromkeys(chunk.job for chunk in chunks if chunk.job.value is None))
        values = self._compute(jobs)
        with _RECIPES:
            for job, value in zip(jobs, values, strict=True):
                job.finished(value)

    def _catch_up(self) -> None:
        while self._backlog:
            # A failure belongs to whoever asks for that chunk, and will then happen again.
            with suppress(Exception):
                self._keep(chunk for ref in self._backlog.popleft() if (chunk := ref()))

    def wait(self, chunks: Sequence[Chunk]) -> None:
        """Return once some chunks are in memory."""
        self._catch_up()
        self._keep(chunks)

    def detach(self, chunks: Sequence[Chunk]) -> None:
        """Keep some chunks in memory, in such a way that their inputs are never needed again."""
        self.wait(chunks)

    def gather(self, chunks: Sequence[Chunk]) -> list[Any]:
        """Return the arrays of some chunks, without keeping them."""
        self._catch_up()
        jobs = list(dict.fromkeys(chunk.job for chunk in chunks if chunk.job.value is None))
        values = dict(zip(jobs, self._compute(jobs), strict=True)) if jobs else {}
        return [(chunk.job.value or values[chunk.job])[chunk.index] for chunk in chunks]

    def _compute(self, jobs: list[Job]) -> Sequence[Any]:
        if not jobs:
            return []
        with _RECIPES:
            graph = Graph(jobs)
        keys = list(map(graph.key_of, jobs))
        if len(graph.tasks) == 1:
            return [graph.tasks[keys[0]]()]
        with (
            Progress(len(graph.tasks)) as progress,
            _native_threads().limit(limits=1),  # or BLAS would share out each task's core again
            concurrent.futures.ThreadPoolExecutor(self.threads) as pool,  # no task may outlive it
        ):
            hooks = [(None, None, None, partial(_show, progress), None)]
            get = required("dask.threaded").get
            values: Sequence[Any] = get(graph.tasks, keys, pool=pool, callbacks=hooks)
            return values
