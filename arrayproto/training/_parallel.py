"""The client's side of parallel training: start the members, give them batches, and watch them."""

import pickle
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

import numpy as np

from arrayproto.backends.interface.array import Array
from arrayproto.common.errors import ArrayProtoError, BackendUnavailableError
from arrayproto.common.trees import leaves_like, map_instances, rebuilt
from arrayproto.nn._context import GENERATOR
from arrayproto.nn._module import Module
from arrayproto.runtime.dask import active_client
from arrayproto.runtime.dask.engines import required
from arrayproto.training import _members
from arrayproto.training._collectives import GROUPS, AbortedError, Group
from arrayproto.training._data import whole_number
from arrayproto.training._members import Member, even_slices
from arrayproto.training._replica import Batch, Replica, StepOptions, StepResult

_POLL_SECONDS = 0.5
_MEMBERS: dict[str, Member] = {}  # on a worker, by the name of the group


def _join(name: str, addresses: list[str]) -> None:
    Group(name, addresses)


def _build(name: str, kind: type[Member], pickled: bytes | None, options: tuple[int, ...]) -> None:
    group = GROUPS[name]
    _MEMBERS[name] = kind(group, *pickle.loads(group.broadcast(pickled)), *options)


def _step(name: str, batches: list[Batch], options: StepOptions, groups: Any, rng: Any) -> object:
    member = _MEMBERS[name]
    for own, group in zip(member.optimizer.param_groups, groups, strict=True):
        own.update(group)
    GENERATOR.bit_generator.state = rng
    return _plain(tuple(member.step(batches, options))), GENERATOR.bit_generator.state


def _state(name: str) -> object:
    return _plain(_MEMBERS[name].state())


def _leave(name: str) -> None:
    _MEMBERS.pop(name, None)
    if name in GROUPS:
        GROUPS[name].abort()


def _plain(value: object) -> Any:
    return map_instances(np.array, value, Array)


def _concatenated(parts: list[Any]) -> object:
    """Join the members' outputs, which may be tuples, lists or dicts of arrays."""
    by_leaf = zip(*(leaves_like(parts[0], part, "output") for part in parts), strict=True)
    return rebuilt(parts[0], map(np.concatenate, by_leaf)) if parts[1:] else parts[0]


def _call_pickled(pickled: bytes) -> object:
    function, args = pickle.loads(pickled)
    return function(*args)


class RemoteReplica:
    """The members of a process group, which together act as one `Replica`."""

    def __init__(self, mode: "Parallel", client: Any, replica: Replica) -> None:
        self._mode, self._client, self._replica = mode, client, replica
        self._name, self._addresses = uuid.uuid4().hex, sorted(client.nthreads())
        if not self._addresses:
            raise BackendUnavailableError("the cluster has no workers to train on; start some")

    def run(self, function: Callable[..., object], each: list[tuple[Any, ...]]) -> list[Any]:
        """Call a function on every member with its own arguments. Never wait for a lost one."""
        # Pickled here, so that Dask does not look for its own keys among the arguments.
        calls = (pickle.dumps((function, (self._name, *args)), protocol=5) for args in each)
        futures = [self._submit(*pair) for pair in zip(calls, self._addresses, strict=True)]
        try:
            while waiting := [future for future in futures if future.status != "finished"]:
                for future in waiting:
                    if future.done():
                        self._check_workers()
                        future.result()
                try:
                    with self._client.as_current():
                        required("distributed").wait(waiting, _POLL_SECONDS, "FIRST_COMPLETED")
                except TimeoutError:
                    self._check_workers()
            return [future.result(timeout=60) for future in futures]
        except (OSError, AbortedError) as error:
            self._check_workers()
            raise ArrayProtoError(f"the workers have lost touch ({error!r}); {_RESUME}") from error

    def _submit(self, call: bytes, address: str) -> Any:
        if len(call) >= 2**16:  # too much to pass through the scheduler
            (call,) = self._client.scatter([call], [address], hash=False, direct=True, timeout=10)
        return self._client.submit(_call_pickled, call, workers=[address], pure=False)

    def _check_workers(self) -> None:
        if lost := set(self._addresses) - set(self._client.nthreads()):
            raise ArrayProtoError(f"the worker {min(lost)} was lost during training; {_RESUME}")

    def start(self) -> None:
        """Send the model to the first member, which passes it on."""
        replica, count = self._replica, len(self._addresses)
        if set(map(id, replica.trained)) - set(map(id, replica.model.parameters())):
            raise ValueError("in parallel training, each parameter must be part of the model")
        self._mode._check(replica.model, count)
        pickled = required("cloudpickle").dumps((replica.model, replica.optimizer, replica.loss))
        self.run(_join, [(self._addresses,)] * count)
        kind, options = self._mode._member, self._mode._options
        self.run(_build, [(kind, None if rank else pickled, options) for rank in range(count)])

    def step(self, batches: list[Batch], options: StepOptions) -> StepResult:
        """As `Replica.step`."""
        count, groups = len(self._addresses), self._replica.optimizer.param_groups
        groups = [{k: v for k, v in group.items() if k != "params"} for group in groups]
        plain = _plain(batches)
        shards = ([self._mode._shard(b, rank, count) for b in plain] for rank in range(count))
        rest = options, groups, GENERATOR.bit_generator.state
        results = self.run(_step, [(shard, *rest) for shard in shards])
        (losses, _, has_stepped), GENERATOR.bit_generator.state = results[0]
        by_batch = zip(*(result[1] for result, _ in results), strict=True)
        parts = ([part for part in each if part is not None] for each in by_batch)
        outputs = [_concatenated(each) if each else None for each in parts]
        return StepResult(losses, outputs, has_stepped)

    def collect(self) -> None:
        """Bring the weights and the optimiser's state back to this process."""
        states = self.run(_state, [()] * len(self._addresses))
        weights, kept = ({k: v for state in states for k, v in state[at].items()} for at in (0, 1))
        self._replica.model.load_state_dict(weights)
        self._replica.optimizer.state = kept

    def close(self) -> None:
        """Release the members that are still alive, and abort any wait of theirs."""
        with suppress(OSError):
            present = set(self._addresses) & set(self._client.nthreads())
            if present:
                self._client.run(_leave, self._name, workers=list(present), on_error="ignore")


_RESUME = "call fit again, which with checkpoint= goes on from the last whole epoch"


class Parallel:
    """A way to divide training among all the workers of a cluster."""

    _member: ClassVar[type[Member]]
    _options: tuple[int, ...] = ()

    def __init__(self, client: Any = None) -> None:
        self.client = client or active_client()
        if not hasattr(self.client, "scatter"):
            raise BackendUnavailableError("parallel training needs a distributed.Client; pass one")

    def _check(self, model: Module, count: int) -> None:
        """Raise an error if a model cannot be divided in this way."""

    def _shard(self, batch: Batch, rank: int, count: int) -> Batch:
        """Return what a member needs of a batch."""
        return batch

    @contextmanager
    def _remote(self, replica: Replica) -> Iterator[RemoteReplica]:
        remote = RemoteReplica(self, self.client, replica)
        try:
            remote.start()
            yield remote
            remote.collect()
        finally:
            remote.close()


class DataParallel(Parallel):
    """Each worker has the model and some rows of each batch, and they add up their gradients.

    Parameters
    ----------
    client : distributed.Client, optional
        The default is the active one.
    """

    _member = _members.DataMember

    def _shard(self, batch: Batch, rank: int, count: int) -> Batch:
        *inputs, target = batch
        own = even_slices(len(target), count)[rank] if len(target) >= count else slice(None)
        return *(x[own] for x in inputs), target


class ModelParallel(Parallel):
    """Each worker has some of the output channels of each `Linear` and `Conv2D`.

    Parameters
    ----------
    client : distributed.Client, optional
        The default is the active one.
    """

    _member = _members.ModelMember


class PipelineParallel(Parallel):
    """Each worker has a run of the layers of a `Sequential`, and batches pass through in parts.

    Parameters
    ----------
    client : distributed.Client, optional
        The default is the active one.
    micro_batches : int, default 4
        The number of those parts. With more of them, the workers wait less for each other.
    """

    _member = _members.PipelineMember

    def __init__(self, client: Any = None, micro_batches: int = 4) -> None:
        self._options = (whole_number("micro_batches", micro_batches),)
        super().__init__(client)

    def _check(self, model: Module, count: int) -> None:
        _members.stages_of(model, count)

    def _shard(self, batch: Batch, rank: int, count: int) -> Batch:
        if len(batch) != 2:
            raise ValueError("a pipeline takes batches of one input and a target")
        return batch if not rank else (None, batch[1])
