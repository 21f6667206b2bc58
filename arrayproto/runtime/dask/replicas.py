"""Data that no task could make again, which is kept on two workers for as long as it is in use.

Each replica has a key of its own, since Dask's memory manager drops the extra copies of one key.
It may also drop the original once another worker has fetched it. So tasks get an alias instead.
"""

import os
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from arrayproto.runtime.dask.engines import required
from arrayproto.runtime.dask.jobs import ChunkJob

if TYPE_CHECKING:
    from distributed import Client, Future

_WATCH_SECONDS, _COPY_SECONDS, _ATTEMPTS = 0.5, 60, 8

Finish = Callable[[Iterable["Future"]], None]


def _save_here(value: object, name: str) -> None:
    """On a worker, turn a result into data with no history, and leave its future under `name`."""
    distributed = required("distributed")
    client, here = distributed.get_client(), [distributed.get_worker().address]
    (future,) = client.scatter([value], workers=here, hash=False, direct=True)
    distributed.Variable(name, client).set(future)


def _host(worker: str) -> str | None:
    return urlsplit(worker).hostname


def _is_at_risk(held: set[str], workers: Sequence[str]) -> bool:
    """Tell whether data on some workers could be spread further, to survive one loss."""
    if len(set(map(_host, workers))) > 1:
        return len(set(map(_host, held))) < 2
    return len(held) < min(len(workers), 2)


def _finish_quietly(futures: Iterable["Future"]) -> None:
    for future in list(futures):
        future.result(_COPY_SECONDS)


def _watch(reference: "weakref.ref[Replicas]") -> None:
    while True:
        time.sleep(_WATCH_SECONDS)
        replicas = reference()
        if replicas is None or replicas.client.status in ("closing", "closed"):
            return
        with suppress(Exception):  # Another worker may die meanwhile, and the next round sees that.
            replicas.repair()
        del replicas


class Replicas:
    """The replicas on a client's cluster. A thread replaces those that are lost."""

    def __init__(self, client: "Client") -> None:
        self.client = client
        self._jobs: dict[weakref.ref[ChunkJob], None] = {}
        self._firsts, self._turns, self._repairing = count(), count(), threading.RLock()
        self._watching_process = 0

    def _apart_from(self, held: Iterable[str], workers: Sequence[str]) -> list[str]:
        """Return one worker for another replica, on another host if possible, or else none."""
        held = set(held)
        others = [worker for worker in workers if worker not in held]
        hosts = set(map(_host, held))
        best = [worker for worker in others if _host(worker) not in hosts] or others
        return [best[next(self._turns) % len(best)]] if best else []

    def _pair(self, workers: Sequence[str]) -> list[str]:
        first = workers[next(self._firsts) % len(workers)]
        return [first, *self._apart_from([first], workers)]

    def _alias(self, copy: "Future", holders: Sequence[str]) -> "Future":
        options = {"workers": list(holders) or None, "allow_other_workers": bool(holders)}
        return self.client.submit(tuple, copy, pure=False, **options)

    def _keep(self, job: ChunkJob, copies: Sequence["Future"], first: Sequence[str]) -> None:
        """Make some copies a job's result. The first of them is on the workers in `first`."""
        job.alias = self._alias(copies[0], first)
        job.finished(None, copies)
        self._jobs[weakref.ref(job, self._jobs.pop)] = None
        if self._watching_process != os.getpid():
            self._watching_process, args = os.getpid(), (weakref.ref(self),)
            threading.Thread(
                target=_watch, name="arrayproto-replicas", args=args, daemon=True
            ).start()

    def send(self, job: ChunkJob, value: object, workers: Sequence[str]) -> None:
        """Make a value in this process the result of a job, on two of some workers."""
        scatter, pair = self.client.scatter, self._pair(workers)
        self._keep(job, [scatter([value], [at], hash=False)[0] for at in pair], pair[:1])

    def save(
        self, results: Mapping[ChunkJob, "Future"], workers: Sequence[str], finish: Finish
    ) -> None:
        """Replace the recipes of some jobs by replicas of their results."""
        waiting = dict(results)
        for attempts_left in reversed(range(_ATTEMPTS)):
            orders = {job: (future, self._pair(workers)) for job, future in waiting.items()}
            copied = self._copied(orders, finish)
            holders = self.client.who_has([x for copies in copied.values() for x in copies])
            workers = list(self.client.nthreads()) or workers
            # Dask may have run both copies on one worker, whose death would then lose the data.
            for job, copies in copied.items():
                held = {worker for copy in copies for worker in holders.get(copy.key, ())}
                if not attempts_left or not _is_at_risk(held, workers):
                    self._keep(job, copies, holders.get(copies[0].key, ()))
                    del waiting[job]
            if not waiting:
                return

    def _copied(
        self, orders: Mapping[ChunkJob, tuple["Future", list[str]]], finish: Finish
    ) -> dict[ChunkJob, list["Future"]]:
        variable, options = required("distributed").Variable, {"allow_other_workers": True}
        names = {job: {at: uuid.uuid4().hex for at in orders[job][1]} for job in orders}
        variables = {job: [variable(n, self.client) for n in names[job].values()] for job in orders}
        try:
            finish(
                self.client.submit(_save_here, future, name, workers=[at], pure=False, **options)
                for job, (future, _) in orders.items()
                for at, name in names[job].items()
            )
            return {job: [each.get(_COPY_SECONDS) for each in variables[job]] for job in orders}
        finally:
            for each in (each for own in variables.values() for each in own):
                each.delete()

    def repair(self) -> None:
        """Give a second replica to all data that the loss of one worker or host would destroy."""
        with self._repairing:
            jobs = filter(None, (reference() for reference in self._jobs.copy()))
            alive = {job: [x for x in job.copies if x.status == "finished"] for job in jobs}
            if not any(alive.values()):
                return
            workers = list(self.client.nthreads())
            holders = self.client.who_has([copy for copies in alive.values() for copy in copies])
            orders = {}
            for job, copies in alive.items():
                copies = [copy for copy in copies if holders.get(copy.key)]
                held = {worker for copy in copies for worker in holders[copy.key]}
                is_at_risk = copies and (len(copies) < 2 or _is_at_risk(held, workers))
                if is_at_risk and (other := self._apart_from(holders[copies[0].key][:1], workers)):
                    orders[job] = copies[0], other
            for job, copies in self._copied(orders, _finish_quietly).items():
                first = orders[job][0]
                if first is not job.copies[0]:
                    job.alias = self._alias(first, holders[first.key])
                job.copies = [first, *copies]
