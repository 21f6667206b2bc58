"""Running jobs on a cluster, so that a lost worker costs only time.

Dask recomputes what a lost worker had computed, but not data that was sent to it. So such data has
replicas, and the client keeps the recipes to start again from whichever copy is left.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

from numpy.typing import NDArray

from arrayproto.common import limits
from arrayproto.common.errors import ArrayProtoError, BackendUnavailableError
from arrayproto.runtime.dask import reports
from arrayproto.runtime.dask.engines import Engine, TaskGraph, required
from arrayproto.runtime.dask.jobs import Chunk, ChunkJob, literal
from arrayproto.runtime.dask.progress import Progress
from arrayproto.runtime.dask.replicas import Replicas
from arrayproto.runtime.dask.workers import PATIENCE_SECONDS, Workers

if TYPE_CHECKING:
    from distributed import Client, Future

_T = TypeVar("_T")
_ATTEMPTS, _POLL_SECONDS = 8, 0.25


_clients: dict[str, "Client"] = {}


def connect(address: str) -> "Client":
    """Return a client for a scheduler, or fail within seconds."""
    if address not in _clients or _clients[address].status != "running":
        new_client = required("distributed").Client
        try:
            _clients[address] = new_client(address, timeout=PATIENCE_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise BackendUnavailableError(
                f"no Dask scheduler answers at {address!r} ({error}); "
                "check the address, or start one"
            ) from None
    return _clients[address]


class ClusterEngine(Engine):
    """The workers of a ``distributed.Client``."""

    client: "Client"

    def __init__(self, client: "Client") -> None:
        super().__init__()
        self.client = client
        self._workers, self._replicas = Workers(client), Replicas(client)
        self.topic = f"arrayproto-{client.id}"
        client.subscribe_topic(self.topic, reports.receive)

    @property
    def threads(self) -> int:
        """How many tasks can run at once."""
        return sum(self._workers.present().values())

    def put(self, arrays: Iterable[NDArray[Any]]) -> list[Chunk]:
        """Return chunks for some arrays. Large ones go to the workers."""
        chunks: list[Chunk] = []
        workers: list[str] = []
        for array in arrays:
            chunks.append(literal(array))
            if array.nbytes > limits.LITERAL_BYTES:
                workers = workers or list(self._workers.present())
                self._replicas.send(chunks[-1].job, (array,), workers)
        return chunks

    def _catch_up(self) -> None:
        self._start_deferred(self.start)

    def start(self, chunks: Sequence[Chunk]) -> None:
        """Begin to compute some chunks, and keep them in the workers' memory."""
        futures = self._submit([chunk.job for chunk in chunks if chunk.job.value is None])
        for chunk in chunks:
            chunk.future = futures.get(chunk.job)
        if old := [chunk for chunk in chunks if chunk.job.lineage > limits.MAX_LINEAGE]:
            self._retrying(lambda: self._save(old, raises=False))

    def detach(self, chunks: Sequence[Chunk]) -> None:
        """Keep some chunks in memory, in such a way that their inputs are never needed again."""
        self._catch_up()
        self._retrying(lambda: self._save([chunk for chunk in chunks if chunk.job.function]))
        self._replicas.repair()

    def _submit(self, jobs: list[ChunkJob], keeps: bool = True) -> dict[ChunkJob, "Future"]:
        futures = {job: job.future for job in jobs}
        missing = [job for job, future in futures.items() if future is None]
        if missing:
            self._workers.check_packages()
            graph = TaskGraph(missing)
            keys = list(map(graph.key_of, missing))
            futures |= zip(missing, self.client.get(graph.tasks, keys, sync=False), strict=True)
            for job in graph.references if keeps else ():
                if job.function is not None and job.future is None:
                    job.started(futures.get(job))
        return futures

    def _finish(self, futures: Iterable["Future"], raises: bool = True) -> None:
        """Wait for some futures, and with `raises`, raise what any of them has raised."""
        futures = list(futures)
        with Progress(len(futures)) as progress:
            while waiting := [future for future in futures if not future.done()]:
                self._workers.check_connection()
                progress.show(len(futures) - len(waiting))
                with suppress(TimeoutError):
                    waiting[-1].exception(_POLL_SECONDS)
                    continue
                self._workers.present()  # raises if there are none, since the wait would never end
        for future in futures:
            if future.status != "finished" and (raises or future.status != "error"):
                self._workers.present()  # which blames a worker that lacks the library
                future.result()

    def _retrying(self, attempt: Callable[[], _T]) -> _T:
        for _ in range(_ATTEMPTS):
            try:
                return attempt()
            except CancelledError:  # data was lost with its worker, and we may have another copy
                self._workers.present()  # A worker that lacks the library cancels tasks too.
        raise ArrayProtoError("the cluster keeps losing this array's data; see the workers' logs")

    def wait(self, chunks: Sequence[Chunk]) -> None:
        """Return once some chunks are in the workers' memory."""

        def attempt() -> None:
            self.start(chunks)
            self._finish(chunk.future for chunk in chunks if chunk.future is not None)

        self._catch_up()
        self._retrying(attempt)
        reports.warn()

    def _compute(self, jobs: list[ChunkJob]) -> Sequence[Any]:
        def attempt() -> Sequence[Any]:
            futures = self._submit(jobs, keeps=False)
            self._finish(futures.values())
            return list(self.client.gather([futures[job] for job in jobs]))

        return self._retrying(attempt)

    def _save(self, chunks: list[Chunk], raises: bool = True) -> None:
        """Turn chunks into plain data, so that client and scheduler can forget their history."""
        futures = self._submit([chunk.job for chunk in chunks])
        self._finish(futures.values(), raises)
        futures = {job: future for job, future in futures.items() if future.status != "error"}
        self._replicas.save(futures, list(self._workers.present()), self._finish)
        for chunk in chunks:
            chunk.future = None


_engines = WeakValueDictionary["Client | None", Engine]()


def engine_for(client: "Client | None") -> Engine:
    """Return the one engine of a client, or for None, that of Dask's threads."""
    engine = _engines.get(client)
    if engine is None:
        engine = _engines[client] = Engine() if client is None else ClusterEngine(client)
    return engine
