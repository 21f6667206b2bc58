"""A real cluster: conformance, lost workers, and long runs."""

import gc
import os
import signal
import socket
import sys
import time
from functools import partial

import numpy as np
import pytest
from conformance import test_cases
from conformance.programs import Program
from runtime.dask import test_functions as functions
from support import MANY_CHUNKS, assert_same, check, tuned

import arrayproto as ap
from arrayproto.common import limits

# Dask's own sockets and threads outlive its clusters for a moment.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


def on(client, **options):
    return partial(ap.DistributedNdarray, config=ap.DistributedConfig(client=client, **options))


@pytest.mark.parametrize("name", [n for n in test_cases.CASES if "long_accum" not in n][::2])
def test_case(name, client):
    test = test_cases.test_case_raises if name.endswith("_raises") else test_cases.test_case
    with tuned({"SMALLEST_CHUNK_BYTES": 2**16}), ap.config(fallback="allow"):
        test(name, on(client))


@pytest.mark.parametrize("line", functions.EXACT.strip().splitlines())
def test_functions(line, client):
    with tuned(MANY_CHUNKS), ap.config(fallback="raise"):
        check(functions.expression(line), on(client), *functions.inputs("d"))


@pytest.mark.parametrize("seed", range(4))
def test_random_programs(seed, client):
    with tuned(MANY_CHUNKS), ap.config(fallback="allow"):
        Program(seed, on(client, strategy="blocks")).run(30)


def test_the_active_client_is_used(client):
    def process_ids():
        x = ap.DistributedNdarray(np.ones(10**6))
        return x.map_reduce(lambda block: {os.getpid()}, set.union)

    assert process_ids() == {os.getpid()}
    with client.as_current():
        assert os.getpid() not in process_ids()


def test_files_and_dask_arrays(client, tmp_path):
    data = np.arange(10.0**6).reshape(1000, -1)
    np.save(tmp_path / "in.npy", data)
    x = ap.DistributedNdarray.from_npy(tmp_path / "in.npy", ap.DistributedConfig(client=client))
    (x - x.min(axis=0)).to_npy(tmp_path / "out.npy")
    assert_same(np.load(tmp_path / "out.npy"), data - data[0])
    theirs = client.persist((x + 1).persist().to_dask() * 2)
    assert_same(on(client)(theirs), 2 * data + 2)


def test_threads_and_a_cluster_do_not_mix(client):
    here, there = ap.DistributedNdarray([1.0]), on(client)(np.ones(10**6))
    with pytest.raises(ap.DeviceMismatchError, match=r"DistributedNdarray\(x, config\)"):
        here * there
    assert (on(client)(here) * there).sum() == 10**6


def test_a_function_on_blocks_may_capture_another_array(client):
    x = on(client)(np.ones(10**6))
    total = x.sum(keepdims=True)
    assert x.map_blocks(lambda block: block + np.asarray(total))[0] == 10**6 + 1


def test_a_cluster_that_has_lost_all_workers(expendable_client, tmp_path):
    np.save(tmp_path / "in.npy", np.ones(10**6))
    x = on(expendable_client)(np.load(tmp_path / "in.npy", "r"))
    expendable_client.cluster.scale(0)
    while expendable_client.nthreads():
        time.sleep(0.05)
    with pytest.raises(ap.BackendUnavailableError, match="no workers"):
        x.sum()


def smooth(u):
    u[1:-1] = 0.5 * u[1:-1] + 0.25 * (u[2:] + u[:-2])


def kill_a_worker(client, which):
    process_ids = sorted(client.run(os.getpid).values())
    os.kill(process_ids[which], signal.SIGKILL)


@pytest.mark.parametrize("which", [0, 1])
def test_a_killed_worker_costs_only_time(which, expendable_client, rng):
    def slowly(block):
        time.sleep(0.3)
        return block * 2

    want = rng.normal(size=(400, 300))
    u = on(expendable_client, chunks=(100, -1))(want)
    for array in (u, want):
        for _ in range(5):
            smooth(array)
    doubled = u.map_blocks(slowly) + u
    doubled[0, 0] = 1
    assert doubled.layout == u.layout
    doubled._backend.engine._catch_up()  # which starts the work, and does not wait for it
    kill_a_worker(expendable_client, which)
    want *= 3
    want[0, 0] = 1
    assert_same(doubled, want)


def test_data_that_is_really_lost(expendable_client):
    x = on(expendable_client)(np.ones(10**6))
    for process_id in expendable_client.run(os.getpid).values():
        os.kill(process_id, signal.SIGKILL)
    with pytest.raises(ap.ArrayProtoError, match="part of this array is lost"):
        x.sum()


def test_a_closed_client(expendable_client):
    x = on(expendable_client)(np.ones(10**6))
    expendable_client.close()
    with pytest.raises(ap.BackendUnavailableError, match="client of this array is closed"):
        x.sum()


def test_an_unreachable_scheduler():
    with socket.socket() as reserved:  # bound, so nothing else has the port, but not listening
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(ap.BackendUnavailableError, match="no Dask scheduler answers at"):
            on(address)([1])


def jobs_behind(array):
    seen, jobs = set(), [chunk.job for chunk in array._storage.buffer.chunks.values()]
    while jobs:
        seen.add(job := jobs.pop())
        jobs += {chunk.job for chunk in job.inputs} - seen
    return len(seen)


def steady_task_count(client):
    """Return how many tasks the scheduler knows, once it has heard which ones were let go."""
    gc.collect()  # the error from a lost worker holds futures in a cycle
    counts = [-1, len(client.cluster.scheduler.tasks)]
    while counts[-1] != counts[-2]:
        time.sleep(0.1)
        client.nthreads()
        counts.append(len(client.cluster.scheduler.tasks))
    return counts[-1]


def test_history_is_bounded_over_many_steps(expendable_client, rng):
    client, want = expendable_client, rng.normal(size=(200, 100))
    u, sizes = on(client, chunks=(100, -1))(want), []
    for step in range(1000):
        smooth(u)
        smooth(want)
        if step % 50 == 49:
            ap.evaluate(u)
            sizes += jobs_behind(u), steady_task_count(client)
        if step == 900:
            kill_a_worker(client, 0)
    assert max(sizes) < 10 * limits.MAX_LINEAGE
    assert_same(u, want)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def has_two_holders(client, array):
    jobs = [chunk.job for chunk in array._storage.buffer.chunks.values()]
    copies = ([each for each in job.copies if each.status == "finished"] for job in jobs)
    return all(len(set().union(*client.who_has(each).values())) > 1 for each in copies)


@pytest.mark.parametrize("is_idle", [True, False])
def test_a_lost_replica_is_made_again(is_idle, expendable_client):
    client = expendable_client
    x = on(client)(np.arange(600_000.0))
    for address, process_id in client.run(os.getpid).items():
        os.kill(process_id, signal.SIGKILL)
        wait_until(lambda gone=address: len(client.nthreads().keys() - {gone}) == 2)
        if is_idle:
            wait_until(lambda: has_two_holders(client, x))
        else:
            x.persist()
    assert_same(x, np.arange(600_000.0))


@pytest.mark.parametrize(
    ("source", "complaint"),
    [("raise ImportError", "cannot import arrayproto"), ("__version__ = '0'", "has arrayproto 0,")],
)
def test_a_worker_without_this_version_is_named(source, complaint, expendable_client, tmp_path):
    def shadow():
        sys.modules.pop("arrayproto", None)
        sys.path.insert(0, folder)

    (tmp_path / "arrayproto.py").write_text(source)
    folder, worker = str(tmp_path), min(expendable_client.nthreads())
    expendable_client.run(shadow, workers=[worker])
    with pytest.raises(ap.BackendUnavailableError, match=f"{worker} {complaint}.* install"):
        on(expendable_client)(np.ones(10**6)).sum()
