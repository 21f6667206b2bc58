"""Running jobs on a cluster, so that a lost worker costs only time.

Dask recomputes what a lost worker had computed, but not data that was sent to it. So such data goes
to two workers, and the client keeps the recipes to start again from whichever copy is left.
"""

import uuid
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

from numpy.typing import NDArray

from arrayproto.common import limits
from arrayproto.common.errors import ArrayProtoError, BackendUnavailableError
from arrayproto.runtime.dask.engines import Engine, TaskGraph, required
from arrayproto.runtime.dask.jobs import Chunk, ChunkJob, literal
from arrayproto.runtime.dask.progress import Progress

if TYPE_CHECKING:
    from distributed import Client, Future

_T = TypeVar("_T")
_COPIES, _ATTEMPTS = 2, 4
_PATIENCE_SECONDS, _POLL_SECONDS = 5, 0.25


_clients: dict[str, "Client"] = {}


def connect(address: str) -> "Client":
    """Return a client for a scheduler, or fail within seconds."""
    if address not in _clients or _clients[address].status != "running":
        new_client = required("distributed").Client
        try:
            _clients[address] = new_client(address, timeout=_PATIENCE_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise BackendUnavailableError(
                f"no Dask scheduler answers at {address!r} ({error}); "
                "check the address, or start one"
            ) from None
    return _clients[address]


def _save_here(value: object, name: str) -> None:
    """On a worker, turn a result into data with no history, and leave its future under `name`."""
    distributed = required("distributed")
    client, here = distributed.get_client(), [distributed.get_worker().address]
    (future,) = client.scatter([value], workers=here, hash=False, direct=True)
    distributed.Variable(name, client).set(future)


class ClusterEngine(Engine):
    """The workers of a ``distributed.Client``."""

    client: "Client"

    def __init__(self, client: "Client") -> None:
        super().__init__()
        self.client = client
        self._round_robin = count()

    def _workers(self) -> dict[str, int]:
        """Return the threads of each worker, waiting a little for a first one."""
        self._check_connection()
        if not (workers := self.client.nthreads()):
            try:
                self.client.wait_for_workers(1, timeout=_PATIENCE_SECONDS)
            except TimeoutError:
                complaint = "the Dask cluster has no workers; start some"
                raise BackendUnavailableError(complaint) from None
        return dict(workers or self.client.nthreads())

    def _check_connection(self) -> None:
        if self.client.status != "running":
            raise BackendUnavailableError(
                f"the Dask client of this array is {self.client.status}, so its data is out of "
                "reach; connect again, and wrap the data again"
            )

    @property
    def threads(self) -> int:
        """How many tasks can run at once."""
        return sum(self._workers().values())

    def _holders(self, workers: list[str]) -> list[str]:
        turn = next(self._round_robin)
        return [workers[(turn + k) % len(workers)] for k in range(min(_COPIES, len(workers)))]

    def put(self, arrays: Iterable[NDArray[Any]]) -> list[Chunk]:
        """Return chunks for some arrays. Large ones go to the workers."""
        chunks: list[Chunk] = []
        workers: list[str] = []
        for array in arrays:
            chunks.append(literal(array))
            if array.nbytes > limits.LITERAL_BYTES:
                workers = workers or list(self._workers())
                scatter, holders = self.client.scatter, self._holders(workers)
                copies = [scatter([(array,)], workers=[at], hash=False)[0] for at in holders]
                chunks[-1].job.finished(None, copies)
        return chunks

    def start(self, chunks: Sequence[Chunk]) -> None:
        """Begin to compute some chunks, and keep them in the workers' memory."""
        futures = self._submit([chunk.job for chunk in chunks if chunk.job.value is None])
        for chunk in chunks:
            chunk.future = futures.get(chunk.job)
        if old := [chunk for chunk in chunks if chunk.job.lineage > limits.MAX_LINEAGE]:
            self._retrying(lambda: self._save(old))

    def detach(self, chunks: Sequence[Chunk]) -> None:
        """Keep some chunks in memory, in such a way that their inputs are never needed again."""
        self._retrying(lambda: self._save([chunk for chunk in chunks if chunk.job.function]))

    def _submit(self, jobs: list[ChunkJob], keeps: bool = True) -> dict[ChunkJob, "Future"]:
        futures = {job: job.future for job in jobs}
        missing = [job for job, future in futures.items() if future is None]
        if missing:
            self._check_connection()
            graph = TaskGraph(missing)
            keys = list(map(graph.key_of, missing))
            futures |= zip(missing, self.client.get(graph.tasks, keys, sync=False), strict=True)
            for job in graph.references if keeps else ():
                if job.function is not None and job.future is None:
                    job.started(futures.get(job))
        return futures

    def _finish(self, futures: Iterable["Future"]) -> None:
        """Wait for some futures, and raise what any of them has raised."""
        futures = list(futures)
        with Progress(len(futures)) as progress:
            while waiting := [future for future in futures if not future.done()]:
                self._check_connection()
                progress.show(len(futures) - len(waiting))
                with suppress(TimeoutError):
                    waiting[-1].exception(_POLL_SECONDS)
                    continue
                self._workers()  # raises if there are none, since the wait would never end
        for future in futures:
            if future.status != "finished":
                future.result()

    def _retrying(self, attempt: Callable[[], _T]) -> _T:
        for _ in range(_ATTEMPTS):
            try:
                return attempt()
            except CancelledError:  # data was lost with its worker, and we may have another copy
                self._check_connection()
        raise ArrayProtoError("the cluster keeps losing this array's data; see the workers' logs")

    def wait(self, chunks: Sequence[Chunk]) -> None:
        """Return once some chunks are in the workers' memory."""

        def attempt() -> None:
            self.start(chunks)
            self._finish(chunk.future for chunk in chunks if chunk.future is not None)

        self._retrying(attempt)

    def _compute(self, jobs: list[ChunkJob]) -> Sequence[Any]:
        def attempt() -> Sequence[Any]:
            futures = self._submit(jobs, keeps=False)
            self._finish(futures.values())
            return list(self.client.gather([futures[job] for job in jobs]))

        return self._retrying(attempt)

    def _save(self, chunks: list[Chunk]) -> None:
        """Turn chunks into plain data, so that client and scheduler can forget their history."""
        futures = self._submit([chunk.job for chunk in chunks])
        self._finish(futures.values())
        workers, variable = list(self._workers()), required("distributed").Variable
        names = {job: {at: uuid.uuid4().hex for at in self._holders(workers)} for job in futures}
        submit = partial(self.client.submit, _save_here, allow_other_workers=True, pure=False)
        self._finish(
            submit(futures[job], name, workers=[at])
            for job in futures
            for at, name in names[job].items()
        )
        for job in futures:
            variables = [variable(name, self.client) for name in names[job].values()]
            job.finished(None, [each.get(_PATIENCE_SECONDS) for each in variables])
            for each in variables:
                each.delete()
        for chunk in chunks:
            chunk.future = None
