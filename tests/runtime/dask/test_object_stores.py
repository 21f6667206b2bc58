"""Zarr arrays at URLs. The servers are on loopback."""

import threading
import urllib.request
import uuid
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import dask.array as da
import fsspec
import numpy as np
import pytest
import zarr
from support import assert_same

import arrayproto as ap

DATA = np.arange(1.0, 400_001).reshape(400, 1000)


@pytest.fixture(scope="module")
def s3_options():
    pytest.importorskip("s3fs")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        urllib.request.urlopen(urllib.request.Request(f"{endpoint}/bucket", method="PUT")).close()
        options = {"key": "dummy", "secret": "dummy", "endpoint_url": endpoint}
        yield options | {"client_kwargs": {"region_name": "us-east-1"}}
    finally:
        server.stop()


@pytest.fixture(scope="module", autouse=True)
def _no_search_for_credentials():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(params=["memory", "s3"])
def place(request):
    """Give a URL and its options. Workers see the same S3, but each has its own memory."""
    options = request.getfixturevalue("s3_options") if request.param == "s3" else None
    return f"{request.param}://bucket/{uuid.uuid4().hex}.zarr", options


def names_at(url, options):
    system, root = fsspec.url_to_fs(url, **options or {})
    system.invalidate_cache()
    return [name.removeprefix(f"{root}/") for name in system.find(root)]


@pytest.mark.parametrize("is_on_cluster", [False, True])
def test_writing_and_reading(place, is_on_cluster, request):
    url, options = place
    client = request.getfixturevalue("client") if is_on_cluster else None
    config = ap.DistributedConfig(chunks=(200, -1), client=client)
    (ap.DistributedNdarray(DATA, config) + 1).to_zarr(url, storage_options=options)
    assert sorted(names_at(url, options)) == ["c/0/0", "c/1/0", "zarr.json"]
    stored = zarr.open_array(url, mode="r", storage_options=options)
    assert_same(ap.DistributedNdarray(stored, config if options else None), DATA + 1)


def test_what_is_at_a_url_is_never_replaced(place):
    url, options = place
    ap.DistributedNdarray([1, 2]).to_zarr(url, storage_options=options)
    with pytest.raises(FileExistsError, match="another name"):
        ap.DistributedNdarray([3]).to_zarr(url, overwrite=True, storage_options=options)
    assert sorted(names_at(url, options)) == ["c/0", "zarr.json"]
    assert_same(zarr.open_array(url, mode="r", storage_options=options)[...], np.array([1, 2]))


def test_nothing_opens_during_a_write_and_nothing_is_left_of_a_failed_one(place):
    def fail_once_something_is_stored(block):
        if stored := [name for name in names_at(*place) if not name.endswith(".partial")]:
            raise OSError("opens" if "zarr.json" in stored else "broken")
        return block

    x = ap.DistributedNdarray(da.arange(10**6, chunks=10**5))
    with ap.config(threads=1), pytest.raises(OSError, match="broken"):
        x.map_blocks(fail_once_something_is_stored).to_zarr(place[0], storage_options=place[1])
    assert names_at(*place) == []


def test_options_are_not_for_a_folder(tmp_path):
    with pytest.raises(ValueError, match="are for a URL"):
        ap.DistributedNdarray([1]).to_zarr(tmp_path / "x", storage_options={"anon": True})


def test_workers_fetch_only_the_stored_chunks_that_they_need(client, tmp_path):
    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            fetched.append(self.path)

    fetched = []
    zarr.create_array(tmp_path, data=DATA, chunks=(50, 500))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            stored = zarr.open_array(f"http://127.0.0.1:{server.server_port}", mode="r")
            x = ap.DistributedNdarray(stored, ap.DistributedConfig(client=client))
            fetched.clear()
            assert x[60, 700] == DATA[60, 700]
            assert (x[:3, :10] + 1).sum() == (DATA[:3, :10] + 1).sum()
            assert fetched == ["/c/1/1", "/c/0/0"]
            assert x.sum() == DATA.sum()
        finally:
            server.shutdown()
