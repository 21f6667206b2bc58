"""Messages from worker to worker, over the connections that Dask's workers have to each other."""

import pickle
import threading
from collections import defaultdict, deque
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from arrayproto.common.errors import ArrayProtoError
from arrayproto.runtime.dask.engines import required

_HANDLER = "arrayproto_deliver"
_TIMEOUT_SECONDS = 600  # the client ends a wait far sooner, unless it has gone too


class AbortedError(ArrayProtoError):
    """The group has ended because of what happened to another member."""


GROUPS: dict[str, "Group"] = {}


def _deliver(name: str, source: int, message: bytes) -> None:
    if name in GROUPS:
        GROUPS[name].enqueue(source, message)


class Group:
    """One worker's membership of a group. All members must call the same collectives in order.

    Parameters
    ----------
    name : str
        The same for all members, and for no other group.
    addresses : list of str
        The addresses of the members' workers, by rank.
    """

    def __init__(self, name: str, addresses: list[str]) -> None:
        self._worker = required("distributed").get_worker()
        self.name, self._addresses, self.size = name, addresses, len(addresses)
        self.rank = addresses.index(self._worker.address)
        self._inbox: defaultdict[int, deque[bytes]] = defaultdict(deque)
        self._changed, self._is_aborted = threading.Condition(), False
        self._worker.handlers[_HANDLER], GROUPS[name] = _deliver, self

    def enqueue(self, source: int, message: bytes) -> None:
        """Keep a message until it is asked for."""
        with self._changed:
            self._inbox[source].append(message)
            self._changed.notify_all()

    def abort(self) -> None:
        """Leave the group, and end any wait with an error."""
        GROUPS.pop(self.name, None)
        with self._changed:
            self._is_aborted = True
            self._changed.notify_all()

    def send(self, rank: int, value: object) -> None:
        """Send a value to another member, without waiting for it to call `receive`."""
        call = getattr(self._worker.rpc(self._addresses[rank]), _HANDLER)
        message = required("distributed.protocol").to_serialize(pickle.dumps(value, protocol=5))
        options = {"name": self.name, "source": self.rank, "message": message}
        required("distributed.utils").sync(self._worker.loop, call, **options)

    def receive(self, rank: int) -> Any:
        """Return the next thing that another member has sent."""
        with self._changed:
            self._changed.wait_for(lambda: self._inbox[rank] or self._is_aborted, _TIMEOUT_SECONDS)
            if self._is_aborted or not self._inbox[rank]:
                raise AbortedError(f"nothing more has come from {self._addresses[rank]}")
            return pickle.loads(self._inbox[rank].popleft())

    def broadcast(self, value: object, root: int = 0) -> Any:
        """Return the value of the member `root`."""
        if self.rank != root:
            return self.receive(root)
        for rank in set(range(self.size)) - {root}:
            self.send(rank, value)
        return value

    def _all_to_all(self, values: list[Any]) -> list[Any]:
        """Send ``values[rank]`` to each member, and return what each has sent to this one."""
        for step in range(1, self.size):
            self.send(rank := (self.rank + step) % self.size, values[rank])
        ranks = range(self.size)
        return [values[rank] if rank == self.rank else self.receive(rank) for rank in ranks]

    def all_gather(self, value: object) -> list[Any]:
        """Return the value of each member, by rank."""
        return self._all_to_all([value] * self.size)

    def all_reduce(self, array: ArrayLike) -> NDArray[Any]:
        """Return the sum of an array over the members, with the same bits for each.

        Each adds up one slice, so none sends more than twice its array however many there are.
        """
        plain = np.asarray(array)
        own = reduce(np.add, self._all_to_all(np.array_split(plain.ravel(), self.size)))
        return np.concatenate(self.all_gather(own)).reshape(plain.shape)
