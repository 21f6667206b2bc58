"""Real clusters of two worker processes, on loopback."""

from contextlib import contextmanager
from importlib import import_module

import pytest
from support import MANY_CHUNKS, tuned

import arrayproto as ap


@contextmanager
def on_two_workers():
    distributed = import_module("distributed")  # here, so that only these tests need it
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture(scope="module")
def client():
    with on_two_workers() as connected:
        yield connected


@pytest.fixture
def expendable_client():
    with on_two_workers() as connected:
        yield connected


@pytest.fixture(params=["auto", "rows", "columns", "blocks"])
def chunked(request):
    """Wrap an array in several uneven chunks. It is an error if any work falls back."""
    with tuned(MANY_CHUNKS), ap.config(fallback="raise", threads=3):
        yield lambda data: ap.DistributedNdarray(data, ap.DistributedConfig(request.param))
