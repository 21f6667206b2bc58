"""The library's one lock, and the claims that let a kernel or a compile run without it.

Any call that can evaluate or commit may let other threads have the lock, even inside ``with LOCK``.
"""

import os
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from operator import attrgetter, call
from typing import Any, TypeVar

from arrayproto.common.hooks import LISTENERS

_T = TypeVar("_T")

# Held while any graph is extended or planned, and while a GPU's driver is called.
LOCK = threading.RLock()

# These are the methods through which `threading.Condition` gives up all levels of a lock.
is_owned, leave, come_back = attrgetter("_is_owned", "_release_save", "_acquire_restore")(LOCK)


class Claim:
    """What an evaluation uses. Other threads keep away from that while it runs without the lock.

    Attributes
    ----------
    arguments : sequence of mappings
        The arguments of its steps, among which each tuple starts with a buffer.
    results : collection
        The buffers that it overwrites, or the nodes that it computes.
    is_spoilt : bool
        Whether a signal handler has overwritten an input in the meantime.
    """

    __slots__ = ("arguments", "is_spoilt", "results", "running")

    def __init__(self, arguments: Iterable[Mapping[int, Any]], results: Collection[object]) -> None:
        self.arguments, self.results, self.is_spoilt = arguments, results, False
        self.running = threading.Lock()

    @property
    def buffers(self) -> set[object]:
        """The buffers that it reads or writes."""
        places = (place for arguments in self.arguments for place in list(arguments.values()))
        return {place[0] for place in places if type(place) is tuple}

    def hold_during(self, function: Callable[..., _T], *args: object) -> _T:
        """Call a function under this claim, once `wait_for` has found nothing in its way."""
        with self.running:
            CLAIMS[self] = threading.get_ident()
            try:
                return function(*args)
            finally:
                del CLAIMS[self]

    def _wait(self) -> None:
        with self.running:
            pass


CLAIMS: dict[Claim, int] = {}  # with the thread of each

# While this has anything in it, kernels and compiles keep the lock.
EXCLUSIVE: set[object] = set()


def _without_the_lock(function: Callable[..., _T], *args: object) -> _T:
    # These iterators are consumed in C, where no signal handler can come between two calls.
    levels: list[object] = []
    outcomes: list[object] = []
    leaving, returning = map(call, [leave]), map(come_back, levels)
    try:
        levels += leaving
        return function(*args)
    finally:
        outcomes += returning


def unlocked(function: Callable[..., _T], *args: object) -> _T:
    """Call a slow function. Under a claim, other threads can have the lock meanwhile."""
    is_claimed = threading.get_ident() in CLAIMS.values() and is_owned()
    if is_claimed and not EXCLUSIVE and not LISTENERS:  # a profile times each kernel alone
        return _without_the_lock(function, *args)
    return function(*args)


def _wait_for_one(is_in_the_way: Callable[[Claim], bool]) -> bool:
    for claim, thread in CLAIMS.copy().items():
        if thread != threading.get_ident() and claim.running.locked() and is_in_the_way(claim):
            _without_the_lock(claim._wait)
            return True
    return False


def _wait_for_all(is_in_the_way: Callable[[Claim], bool]) -> None:
    while _wait_for_one(is_in_the_way):
        pass


def _while_exclusive(function: Callable[..., _T], *args: object) -> _T:
    token = object()
    try:
        EXCLUSIVE.add(token)
        return function(*args)
    finally:
        EXCLUSIVE.discard(token)


def wait_for(written: Collection[object], read: Collection[object] = ()) -> bool:
    """Wait until no other thread's claim is in the way of using some buffers or nodes.

    Tell whether any was, in which case anything may have changed. The caller holds the lock.
    """

    def is_in_the_way(claim: Claim) -> bool:
        is_needed = not {*written, *read}.isdisjoint(claim.results)
        return is_needed or not claim.buffers.isdisjoint(written)

    if not CLAIMS or not _wait_for_one(is_in_the_way):
        return False
    _while_exclusive(_wait_for_all, is_in_the_way)  # or new claims could keep coming for ever
    return True


def exclusively(function: Callable[..., _T], *args: object) -> _T:
    """Wait for all other threads' kernels, and call a function while no other can go on."""

    def call_alone() -> _T:
        _wait_for_all(lambda _: True)
        return function(*args)

    with LOCK:
        return _while_exclusive(call_alone)


def acquire_for_fork() -> None:
    """Take the lock at a time when no other thread is in the middle of a kernel."""
    exclusively(LOCK.acquire)


def hold_across_fork(acquire: Callable[[], object], release: Callable[[], object]) -> None:
    """Have `fork` wait for a lock, so that no child inherits it held. The latest is taken first."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=acquire, after_in_parent=release, after_in_child=release)


hold_across_fork(acquire_for_fork, LOCK.release)
