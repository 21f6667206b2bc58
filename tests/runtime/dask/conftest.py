"""Real clusters of two worker processes, on loopback."""

import pytest
from distributed import Client, LocalCluster
from support import MANY_CHUNKS, tuned

import arrayproto as ap


def start_cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    return LocalCluster(n_workers=2, threads_per_worker=1, **options)


@pytest.fixture(scope="module")
def client():
    with start_cluster() as cluster, Client(cluster, set_as_default=False) as connected:
        yield connected


@pytest.fixture
def expendable_client():
    with start_cluster() as cluster, Client(cluster, set_as_default=False) as connected:
        yield connected


@pytest.fixture(params=["auto", "rows", "columns", "blocks"])
def chunked(request):
    """Wrap an array in several uneven chunks. It is an error if any work falls back."""
    with tuned(MANY_CHUNKS), ap.config(fallback="raise", threads=3):
        yield lambda data: ap.DistributedNdarray(data, ap.DistributedConfig(request.param))
