"""A loop on three separate hosts, which die or lose their links while it runs."""

import threading
import time

import numpy as np
import pytest
from runtime.dask.hosts import separate_hosts
from support import assert_same, tuned

import arrayproto as ap


@pytest.fixture(scope="module")
def on_hosts(tmp_path_factory):
    with separate_hosts(tmp_path_factory.mktemp("hosts"), workers=3) as run:
        yield run


def loop_during(site, trouble):
    """Keep a loop running until another thread has done its harm, and check the outcome."""
    plain = np.random.default_rng(0).random((2, 384, 128))
    config = ap.DistributedConfig(chunks=(64, -1), client=site.client)
    want, got = plain.copy(), [ap.DistributedNdarray(array, config) for array in plain]
    idle, outcomes = ap.DistributedNdarray(plain[0], config), []
    harm = threading.Thread(target=lambda: outcomes.append(trouble()))
    harm.start()
    with tuned({"MAX_LINEAGE": 12}):  # So that hosts also die while chunks are being saved.
        while harm.is_alive():
            for u, source in (want, got):
                for _ in range(40):
                    u[1:-1] = 0.5 * (u[2:] + u[:-2]) + source[1:-1] / 64
            assert got[0][200, 5] == want[0][200, 5]
    assert outcomes == [None]
    assert_same(got[0], want[0])
    assert_same(idle, plain[0])


def test_ten_workers_die_one_after_another(on_hosts):
    @on_hosts
    def _(site):
        def trouble():
            for _ in range(10):
                site.kill(site.workers[0])
                site.start()
                time.sleep(1.5)  # A lost replica is noticed within a second.

        loop_during(site, trouble)


def test_a_link_is_cut_and_restored(on_hosts):
    @on_hosts
    def _(site):
        def trouble():
            time.sleep(0.5)
            site.cut(site.workers[0])
            time.sleep(6)  # That is longer than the client waits for a first worker.
            site.restore(site.workers[0])

        loop_during(site, trouble)
