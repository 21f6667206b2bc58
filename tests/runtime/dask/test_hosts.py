"""Files on a cluster whose hosts have their own networks and disks."""

import gc
import io
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import cloudpickle
import dask.array as da
import h5py
import numpy as np
import psutil
import pytest
import zarr
from runtime.dask.hosts import separate_hosts
from support import assert_same, peak_bytes, tuned

import arrayproto as ap


@pytest.fixture(scope="module")
def on_hosts(tmp_path_factory):
    with separate_hosts(tmp_path_factory.mktemp("hosts")) as run:
        yield run


def test_the_hosts_are_apart_and_their_links_can_fail(on_hosts):
    @on_hosts
    def _(site):
        name = site.workers[0]
        address = site.address(name)
        assert site.client.run(socket.gethostname)[address] == name
        (site.disk(name) / "mine").touch()
        seen = site.client.run((site.local / "mine").exists)
        assert [at for at in seen if seen[at]] == [address]
        assert not (site.local / "mine").exists()

        site.limit(name, "8mbit")
        start = time.monotonic()
        site.client.run(lambda data: None, bytes(400_000), workers=[address])
        assert time.monotonic() - start > 0.25
        site.limit(name, None)

        port = address.removeprefix("tcp://").split(":")
        site.cut(name)
        with pytest.raises(TimeoutError):
            socket.create_connection(port, 0.2)
        site.restore(name)
        socket.create_connection(port, 5).close()


DATA = np.arange(1.0, 600_001).reshape(600, 1000)


def wrapped(site, data=DATA, chunks=(70, -1)):
    return ap.DistributedNdarray(data, ap.DistributedConfig(chunks=chunks, client=site.client))


def opened(site, path):
    config = ap.DistributedConfig(chunks=(70, -1), client=site.client)
    return ap.DistributedNdarray.from_npy(path, config)


def save(array, path):
    array.to_npy(path) if path.suffix == ".npy" else array.to_zarr(path, overwrite=True)


def load(path):
    return np.load(path) if path.suffix == ".npy" else zarr.open_array(path, mode="r")[...]


def bytes_received():
    return psutil.net_io_counters(pernic=True)["hub"].bytes_recv


@pytest.mark.parametrize("suffix", [".npy", ".zarr"])
@pytest.mark.parametrize("disk", ["shared", "local", "shared with one", "read-only"])
def test_writing_over_an_array_whatever_the_workers_see(on_hosts, disk, suffix):
    @on_hosts
    def _(site):
        folder = Path(tempfile.mkdtemp(dir=site.local if disk == "local" else site.shared))
        if disk == "shared with one":
            site.shell(site.workers[0], f"mount -t tmpfs disk {folder}")
        elif disk == "read-only":
            site.shell(site.workers[0], f"mount --bind -o ro {folder} {folder}")
        path, x = folder / f"out{suffix}", wrapped(site)
        save(x[:3], path)
        with tuned({"LARGEST_CHUNK_BYTES": 2**18}):  # so that the client takes a block at a time
            before = bytes_received()
            save(x + 1, path)
            received = bytes_received() - before
        assert_same(load(path), DATA + 1)
        assert list(folder.iterdir()) == [path]
        assert disk != "shared" or received < DATA.nbytes / 3
        assert not any(list(site.disk(name).rglob("*.partial")) for name in site.workers)


def test_the_client_holds_only_a_few_of_the_blocks_that_it_writes(on_hosts):
    @on_hosts
    def _(site):
        np.save(site.shared / "large.npy", data := np.tile(DATA, (4, 1)))
        x = opened(site, site.shared / "large.npy") + 1
        ap.evaluate(x)
        with tuned({"LARGEST_CHUNK_BYTES": 2**19}):
            assert peak_bytes(lambda: x.to_npy(site.local / "large.npy")) < data.nbytes / 2
        assert_same(np.load(site.local / "large.npy"), data + 1)


LAYOUTS = {
    "rows": lambda site: wrapped(site),
    "less than a page": lambda site: wrapped(site)[::12, :50],
    "parts of rows": lambda site: wrapped(site, DATA.reshape(3, -1), (1, 70_001)),
    "Fortran": lambda site: wrapped(site).T,
    "blocks": lambda site: wrapped(site, DATA, (250, 300)),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_no_page_of_a_npy_file_is_written_by_two_hosts(on_hosts, name):
    @on_hosts
    def _(site):
        # Each worker gets a private layer over the folder, which then shows what it has written.
        folder = Path(tempfile.mkdtemp(dir=site.shared))
        layers = site.local / folder.name
        mount = f"mount -t overlay layer -o lowerdir={folder},upperdir=up,workdir=work {folder}"
        for worker in site.workers:
            site.shell(worker, f"mkdir {layers} && cd {layers} && mkdir up work && {mount}")
        x = LAYOUTS[name](site)
        x.to_npy(folder / "out.npy")
        uppers = [site.disk(worker) / folder.name / "up" for worker in site.workers]
        drafts = [at for upper in uppers for at in upper.glob("*/draft")]
        files = [np.fromfile(path, np.uint8) for path in (folder / "out.npy", *drafts)]
        pages = [np.maximum.reduceat(file, range(0, file.size, 2**16)) > 0 for file in files]
        assert np.sum(pages, axis=0).max() == 1
        assert np.any(pages[1:]) == (name not in ("less than a page", "blocks"))
        merged = io.BytesIO(np.bitwise_or.reduce(files).tobytes())
        assert_same(np.load(merged), np.asarray(x))


@pytest.mark.parametrize("copy", [shutil.copy2, shutil.copyfile])
def test_a_copy_of_a_file_on_each_host_will_do_until_it_differs(on_hosts, copy):
    @on_hosts
    def _(site):
        np.save(path := site.local / f"{copy.__name__}.npy", DATA)
        os.utime(path, (1e9, 1e9))
        with pytest.raises(
            ap.ArrayProtoError, match=r"not visible to the worker tcp.* host.*rsync"
        ):
            float(opened(site, path).sum())
        for name in site.workers:
            copy(path, site.disk(name) / path.name)
        x = opened(site, path)
        assert x.sum() == DATA.sum()
        for name in site.workers:
            np.load(site.disk(name) / path.name, "r+")[300, 5] = 0
        for array in (x, opened(site, path)):
            with pytest.raises(ap.ArrayProtoError, match=r"worker tcp.* has a different copy"):
                float(array.sum())


def test_a_zarr_array_is_read_only_where_it_has_been_copied(on_hosts):
    @on_hosts
    def _(site):
        stored = zarr.create_array(site.local / "in.zarr", data=DATA, chunks=(70, 1000))
        with pytest.raises(ap.ArrayProtoError, match="not visible to the worker"):
            float(wrapped(site, stored).sum())
        for name in site.workers:
            shutil.copytree(site.local / "in.zarr", site.disk(name) / "in.zarr")
        assert wrapped(site, stored).sum() == DATA.sum()


@pytest.mark.parametrize("disk", ["shared", "local"])
def test_an_hdf5_file_is_read_by_the_workers_if_they_see_it(on_hosts, disk):
    @on_hosts
    def _(site):
        with h5py.File(path := getattr(site, disk) / "in.h5", "w") as file:
            file["x"] = DATA
        with h5py.File(path) as file:
            x = wrapped(site, file["x"])
        assert x.sum() == DATA.sum()
        path.unlink()
        with pytest.raises(ap.ArrayProtoError) if disk == "shared" else nullcontext():
            assert x.max() == DATA.max()


def test_a_persisted_dask_array_is_kept_alive(on_hosts):
    @on_hosts
    def _(site):
        theirs = site.client.persist(da.arange(600_000, chunks=200_000))
        x = ap.DistributedNdarray(theirs, ap.DistributedConfig(client=site.client))
        del theirs
        gc.collect()
        time.sleep(0.3)
        assert_same(np.asarray(x), np.arange(600_000))


def stalling(mark):
    """Return a function on blocks that, the first time it meets a late one, says so and stalls."""

    def stall(block):
        if block[0, 0] == DATA[490, 0] and not mark.exists():
            mark.with_suffix(".new").write_text(socket.gethostname())
            mark.with_suffix(".new").rename(mark)
            while mark.exists():
                time.sleep(0.02)
        return -block

    return stall


def wait_for(mark):
    while not mark.exists():
        time.sleep(0.02)


CLIENT = """
import pickle, sys
import arrayproto as ap
address, data, stall, save, path = pickle.load(sys.stdin.buffer)
config = ap.DistributedConfig(chunks=(70, -1), client=address)
save(ap.DistributedNdarray.from_npy(data, config).map_blocks(stall), path)
"""


@pytest.mark.parametrize(
    ("victim", "suffix"), [("client", ".npy"), ("client", ".zarr"), ("worker", ".npy")]
)
def test_a_kill_during_a_write_leaves_a_whole_array(on_hosts, victim, suffix):
    @on_hosts
    def _(site):
        folder = Path(tempfile.mkdtemp(dir=site.shared))
        path, mark = folder / f"out{suffix}", folder / "stalled"
        np.save(folder / "in.npy", DATA)
        save(wrapped(site), path)
        given = site.client.scheduler.address, folder / "in.npy", stalling(mark), save, path
        with subprocess.Popen([sys.executable, "-c", CLIENT], stdin=subprocess.PIPE) as client:
            client.stdin.write(cloudpickle.dumps(given))
            client.stdin.close()
            wait_for(mark)
            client.kill() if victim == "client" else site.kill(mark.read_text())
            assert_same(load(path), DATA)
        mark.unlink()
        assert_same(load(path), DATA if victim == "client" else -DATA)
        drafts = list(folder.glob(".*.partial/draft"))
        assert len(drafts) == (victim == "client")
        for draft in drafts:
            with pytest.raises((ValueError, OSError)):
                load(draft.rename(folder / f"draft{suffix}"))
        if victim == "worker":
            site.start()
