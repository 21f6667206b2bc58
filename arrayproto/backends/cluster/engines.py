"""Running jobs on Dask's threads. `ClusterEngine` does the same on a cluster."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any

from arrayproto.backends.cluster.jobs import Chunk, Job, literal
from arrayproto.backends.cluster.progress import Progress
from arrayproto.errors import ArrayProtoError, BackendUnavailableError
from arrayproto.settings import setting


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
    """The Dask tasks for some jobs, and for whichever of their inputs do not exist yet.

    Futures serve as inputs only if they belong to `client`.
    """

    def __init__(self, jobs: Iterable[Job], client: Any = None) -> None:
        self.tasks: dict[Any, Any] = {}
        self.references: dict[Job, Any] = {}
        spec, stack = required("dask.task_spec"), list(jobs)
        while stack:
            job = stack.pop()
            if job in self.references:
                continue
            if (future := job.future) is not None and future.client is client:
                self.references[job] = future
            elif job.value is not None or future is not None:
                self.references[job] = spec.DataNode(None, job.value or future.result())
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

    @property
    def threads(self) -> int:
        """How many tasks can run at once."""
        return int(setting("threads"))

    def put(self, arrays: Iterable[Any]) -> list[Chunk]:
        """Return chunks for some arrays, which nobody may change from now on."""
        return list(map(literal, arrays))

    def start(self, chunks: Sequence[Chunk]) -> None:
        """Begin to compute some chunks, and keep them in memory."""
        jobs = list(dict.fromkeys(chunk.job for chunk in chunks if chunk.job.value is None))
        for job, value in zip(jobs, self._compute(jobs), strict=True):
            job.finished(value)

    def wait(self, chunks: Sequence[Chunk]) -> None:
        """Return once some chunks are in memory."""
        self.start(chunks)

    def gather(self, chunks: Sequence[Chunk]) -> list[Any]:
        """Return the arrays of some chunks, without keeping them."""
        jobs = list(dict.fromkeys(chunk.job for chunk in chunks if chunk.job.value is None))
        values = dict(zip(jobs, self._compute(jobs), strict=True)) if jobs else {}
        return [(chunk.job.value or values[chunk.job])[chunk.index] for chunk in chunks]

    def _compute(self, jobs: list[Job]) -> Sequence[Any]:
        if not jobs:
            return []
        first = jobs[0]
        is_alone = not (jobs[1:] or first.foreign) and all(c.job.value for c in first.inputs)
        if is_alone and first.function:
            return [first.function(*self.gather(first.inputs))]
        graph = Graph(jobs)
        keys = list(map(graph.key_of, jobs))
        # Each task has one core, which BLAS would otherwise share out again.
        with Progress(len(graph.tasks)) as progress, _native_threads().limit(limits=1):
            hooks = [(None, None, None, partial(_show, progress), None)]
            get = required("dask.threaded").get
            values: Sequence[Any] = get(
                graph.tasks, keys, num_workers=self.threads, callbacks=hooks
            )
            return values
