"""Devices that fail, threads, and real clusters."""

import threading
import time
from unittest import mock

import numpy as np
import pytest
from distributed import Client, LocalCluster
from support import DEVICES_READY, N, assert_same, elsewhere, tuned

import arrayproto as ap
from arrayproto.backends.auto import sites

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
IN_PROCESS = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "protocol": "tcp"}


def test_threads_may_write_into_different_parts():
    x = ap.AutoDevice(np.zeros((2, 300, 300)), ap.AutoDeviceConfig([elsewhere()]))
    is_done = threading.Event()

    def keep_moving():
        while not is_done.is_set():
            x[1] += 1
            ap.evaluate(x)

    mover = threading.Thread(target=keep_moving)
    mover.start()
    try:
        for k in range(30):
            np.matmul(np.eye(300), np.full((300, 300), k), out=x[0])
            assert x[0].sum() == k * 300**2
    finally:
        is_done.set()
        mover.join()


@pytest.mark.parametrize("error", [MemoryError(), ap.BackendUnavailableError("no library")])
def test_a_device_that_cannot_be_measured_is_passed_over(error):
    site = sites.Site(elsewhere())
    with mock.patch.object(sites, "measure", side_effect=error):
        assert site.seconds("sort", 10**6) == np.inf
    assert site.trouble in ("out of memory", "it has failed: no library")


def test_measuring_does_not_depend_on_the_programs_settings():
    with np.errstate(all="raise"), ap.config(fallback="raise"):
        assert sites.Site(elsewhere()).seconds("product", 10**6) < np.inf


@pytest.mark.parametrize("statement", ["x += 1", "x[[0, -1]] += 1", "x = np.cumsum(x)"])
def test_a_cluster_that_loses_its_data_costs_only_time(statement):
    config = ap.AutoDeviceConfig(["cpu", "distributed"], distributed_threshold=1000)
    with (
        LocalCluster(**IN_PROCESS, **LOOPBACK) as cluster,
        Client(cluster, timeout=2),
    ):
        ours = {"np": np, "x": ap.evaluate(ap.AutoDevice(np.ones(N), config) + 1)}
        assert ours["x"].device == "distributed"
        cluster.scale(0)
        while cluster.scheduler.workers:
            time.sleep(0.01)
        plain = {"np": np, "x": np.full(N, 2.0)}
        for names in (ours, plain):
            exec(statement, names)
        assert_same(ours["x"], plain["x"])


def test_a_task_does_not_wait_for_its_own_cluster():
    def job():
        return ap.explain(ap.wrap(np.ones(N)) + 1)

    with (
        tuned(DEVICES_READY),
        LocalCluster(**IN_PROCESS, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        assert "distributed: not available" in client.submit(job).result(30)


def test_an_array_takes_its_own_device_as_an_argument():
    moved = ap.AutoDevice(np.ones(N), ap.AutoDeviceConfig([elsewhere()])) + 1
    for x in (ap.evaluate(moved), moved.to_device(elsewhere())):
        assert_same(np.zeros_like(x, device=x.device), np.zeros(N))
