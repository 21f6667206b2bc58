"""The states of a storage, and the invariants that each promises."""

import numpy as np
import pytest
from conformance.programs import Program
from support import EVERYTHING_LAZY, N, elsewhere, tuned

import arrayproto as ap
from arrayproto.common import limits
from arrayproto.core.batches import QUEUE
from arrayproto.core.handle import storage_of
from arrayproto.core.storage import State, Storage
from arrayproto.jit.ir.buffer import NOT_ON_HOST


def check_invariants(storage):
    state = storage.state
    assert (storage.value is not None) == (state is State.PENDING)
    assert hasattr(storage, "buffer") == (state is not State.PENDING)
    assert storage.origin is None or state not in (State.PENDING, State.WRITE_WAITING)
    if state is State.ON_DEVICE:
        assert storage.origin is NOT_ON_HOST or storage.origin is None
    if state is not State.PENDING:
        numbers = [w.number for b in QUEUE for w in b.writes if w.buffer is storage.buffer]
        assert not numbers or (state is State.WRITE_WAITING and max(numbers) <= storage.version)
    return state


@pytest.mark.parametrize("is_on_device", [False, True])
def test_the_life_of_a_storage(is_on_device, monkeypatch):
    monkeypatch.setattr(limits, "DIRECT_WRITE_SIZE", 0)  # or on a GPU the write would not wait
    at_rest = State.ON_DEVICE if is_on_device else State.ON_HOST
    u = ap.wrap(np.ones(N), elsewhere() if is_on_device else "cpu") * 2
    states = [check_invariants(storage_of(u))]
    u[1:] += 1
    states.append(check_invariants(storage_of(u)))
    assert u.sum() == 3 * N - 1
    states.append(check_invariants(storage_of(u)))
    assert states == [State.PENDING, State.WRITE_WAITING, at_rest]


def test_random_programs_keep_the_invariants(wrap, monkeypatch):
    made, initialize, seen = [], Storage.__init__, set()

    def remember(storage, *args):
        initialize(storage, *args)
        made.append(storage._self)

    class Checked(Program):
        def execute(self, *args, **options):
            result = super().execute(*args, **options)
            seen.update(check_invariants(storage) for ref in made if (storage := ref()))
            return result

    monkeypatch.setattr(Storage, "__init__", remember)
    with tuned(EVERYTHING_LAZY):
        for seed in range(3):
            Checked(seed, wrap).run(20)
    assert len(seen) > 1
