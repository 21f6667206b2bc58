"""Running jobs one after another, where each can use all the threads by itself."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from arrayproto.runtime.dask.jobs import Chunk, ChunkJob
from arrayproto.runtime.dask.memories import TASK_THREADS
from arrayproto.runtime.dask.progress import Progress


class Turn(NamedTuple):
    """A job's recipe, which stays whole even if another thread finishes that job."""

    function: Callable[..., tuple[Any, ...]]
    inputs: Sequence[Chunk]


def in_order(jobs: Sequence[ChunkJob]) -> dict[ChunkJob, Turn] | None:
    """Return the unfinished jobs behind some, inputs first. None means that they need a pool."""
    turns: dict[ChunkJob, Turn] = {}
    stack = list(reversed(jobs))
    while stack:
        job = stack.pop()
        if job.value is not None or job in turns:
            continue
        if job.function is None or not job.runs_in_turn:
            return None
        if missing := [c.job for c in job.inputs if c.job.value is None and c.job not in turns]:
            stack += [job, *reversed(missing)]
        else:
            turns[job] = Turn(job.function, job.inputs)
    return turns


def run(turns: dict[ChunkJob, Turn], wanted: Sequence[ChunkJob], threads: int) -> list[Any]:
    """Return the values of the wanted jobs, and drop any other after its last use.

    Call this in a context of its own.
    """
    uses = Counter([*wanted, *(chunk.job for turn in turns.values() for chunk in turn.inputs)])
    values: dict[ChunkJob, Any] = {}

    def take(job: ChunkJob) -> Any:
        uses[job] -= 1
        return (values.get if uses[job] else values.pop)(job, job.value)

    TASK_THREADS.set(threads)
    with Progress(len(turns)) as progress:
        for done, (job, (function, inputs)) in enumerate(turns.items()):
            progress.show(done)
            values[job] = function(*(take(chunk.job)[chunk.index] for chunk in inputs))
    return list(map(take, wanted))
