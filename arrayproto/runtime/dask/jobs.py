"""Chunks, and the jobs that make them. A chunk never changes: a write makes a new one."""

import uuid
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distributed import Future

_FAN_IN = 8
_USABLE = "pending", "finished"  # a future's status


class ChunkJob:
    """A function of some chunks that returns a tuple of arrays, or that tuple itself.

    Attributes
    ----------
    value : tuple or None
        The arrays, if they are in this process.
    copies : list of Future
        The arrays on separate workers, if no function could make them again.
    alias : Future or None
        The first of those under another key, which tasks use so that the copies stay put.
    foreign : tuple or None
        Another library's Dask graph, and the key in it that is the function's one argument.
    read_part : callable or None
        For a chunk that is still in its file, what reads only a key's part of it.
    is_streamed : bool
        Whether it derives from data outside memory, so that its result may not fit in memory.
    runs_user_code : bool
        Whether it, or a job that it is waiting for, may call back into the library.
    may_inline : bool
        Whether its inputs are hardly more to send than its result, so that it may run in its user.
    runs_in_turn : bool
        Whether it shares its work among threads by itself, or has too little work to need any.
    lineage : int
        The longest chain of jobs behind it.
    """

    may_inline = runs_in_turn = False
    alias: "Future | None" = None

    def __init__(
        self,
        function: Callable[..., tuple[Any, ...]] | None,
        inputs: Sequence["Chunk"] = (),
        name: str = "chunk",
        is_source: bool = False,
    ) -> None:
        self.function, self.name = function, name
        # Copy the handles. Otherwise an input that no buffer holds would look alive, and be kept.
        self.inputs: Sequence[Chunk] = [Chunk(c.job, c.index, c.future) for c in inputs]
        self.foreign: tuple[dict[Hashable, object], Hashable] | None = None
        self.read_part: Callable[[tuple[slice, ...]], object] | None = None
        self.value: tuple[Any, ...] | None = None
        self.copies: list[Future] = []
        self.is_streamed: bool = is_source or any(chunk.job.is_streamed for chunk in inputs)
        self.runs_user_code: bool = any(chunk.job.runs_user_code for chunk in inputs)
        self.lineage: int = max((chunk.job.lineage + 1 for chunk in inputs), default=0)
        self._future: Callable[[], Future | None] = type(None)

    @property
    def future(self) -> "Future | None":
        """The result on a cluster, while some chunk holds on to it and no worker has lost it."""
        futures = (self._future(), self.alias, *self.copies)
        return next((f for f in futures if f is not None and f.status in _USABLE), None)

    def new_key(self) -> str:
        """Return a unique name for a task."""
        return f"{self.name}-{uuid.uuid4().hex}"

    def started(self, future: "Future | None") -> None:
        """Note the future, if any. The recipe stays for recovery, but releases its inputs."""
        if future is not None:
            self._future, self.is_streamed, self.read_part = weakref.ref(future), False, None
        self.inputs = [Chunk(chunk.job, chunk.index) for chunk in self.inputs]

    def finished(self, value: tuple[Any, ...] | None, copies: Iterable["Future"] = ()) -> None:
        """Replace the recipe by its result."""
        self.value, self.copies = value, list(copies)
        self.function, self.inputs, self._future = None, (), type(None)
        self.foreign, self.read_part, self.lineage = None, None, 0
        self.is_streamed = self.runs_user_code = False


class Chunk:
    """One of a job's arrays. `future` keeps it in a cluster's memory."""

    __slots__ = ("__weakref__", "future", "index", "job")

    def __init__(self, job: ChunkJob, index: int = 0, future: "Future | None" = None) -> None:
        self.job, self.index, self.future = job, index, future


def literal(array: object) -> Chunk:
    """Return a chunk for an array in this process, which nobody may change from now on."""
    job = ChunkJob(None)
    job.finished((array,))
    return Chunk(job)


def _as_tuple(function: Callable[..., object], *arrays: object) -> tuple[object]:
    return (function(*arrays),)


def computed(
    name: str, function: Callable[..., object], *inputs: Chunk, is_source: bool = False
) -> Chunk:
    """Return the chunk that a function with one result makes of others."""
    return Chunk(ChunkJob(partial(_as_tuple, function), inputs, name, is_source))


def in_turn(chunk: Chunk) -> Chunk:
    """Mark a chunk's job as one that gains nothing from running beside others."""
    chunk.job.runs_in_turn = True
    return chunk


def tree_reduce(name: str, combine: Callable[..., object], chunks: Sequence[Chunk]) -> Chunk:
    """Return chunks combined in a tree, in their order."""
    while len(chunks) > 1:
        groups = (chunks[at : at + _FAN_IN] for at in range(0, len(chunks), _FAN_IN))
        chunks = [in_turn(computed(name, combine, *g)) if g[1:] else g[0] for g in groups]
    return chunks[0]
