"""Arrays that are read and written a chunk at a time."""

import io
import sys
import tracemalloc
from pathlib import Path
from unittest import mock

import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from support import assert_same, peak_bytes, run_python, tuned

import arrayproto as ap
from arrayproto.core.handle import storage_of
from arrayproto.core.storage import Storage
from arrayproto.runtime.dask import progress

DATA = np.arange(24_000.0).reshape(200, 120)


def from_npy(path, order="C"):
    np.save(path / "in.npy", DATA.copy(order))
    return np.load(path / "in.npy", mmap_mode="r")


def from_zarr(path):
    return zarr.create_array(path / "in.zarr", data=DATA, chunks=(30, 50))


def from_hdf5(path):
    with h5py.File(path / "in.h5", "w") as file:
        file.create_dataset("x", data=DATA, chunks=(30, 50))
    return h5py.File(path / "in.h5")["x"]


SOURCES = {
    "memmap": from_npy,
    "Fortran": lambda path: from_npy(path, "F"),
    "view": lambda path: from_npy(path)[::-2, 5:],
    "zarr": from_zarr,
    "hdf5": from_hdf5,
    "dask": lambda path: da.from_array(DATA - 1, (70, 50)) + 1,
}


@pytest.mark.parametrize("name", SOURCES)
def test_round_trips(name, chunked, tmp_path):
    source = SOURCES[name](tmp_path)
    want, x = np.array(source), chunked(source)
    x[3:] -= x.min(axis=0)
    want[3:] -= want.min(axis=0)
    x.to_npy(tmp_path / "out.npy")
    x.to_zarr(tmp_path / "out.zarr")
    lazy, x[0] = x.to_dask(), -1
    stored = np.load(tmp_path / "out.npy"), zarr.open(tmp_path / "out.zarr")[...], lazy.compute()
    assert_same(stored, [want] * 3)


def test_memory_holds_a_few_chunks_at_a_time(tmp_path, rng):
    data = rng.normal(size=(40_000, 200))
    np.save(tmp_path / "in.npy", data)
    with tuned({"LARGEST_CHUNK_BYTES": 2**20}), ap.config(threads=2):
        x = ap.DistributedNdarray.from_npy(tmp_path / "in.npy")
        tracemalloc.start()
        ((x - x.mean(axis=0)) / x.std(axis=0)).to_npy(tmp_path / "out.npy")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < data.nbytes / 3
    want = (data - data.mean(axis=0)) / data.std(axis=0)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), want, 0, 1e-12)


def test_a_file_that_changes_is_noticed_unless_the_array_was_persisted(tmp_path):
    np.save(tmp_path / "in.npy", np.ones(10**6))
    lazy, kept = (ap.DistributedNdarray.from_npy(tmp_path / "in.npy") * 2 for _ in range(2))
    kept.persist()
    np.save(tmp_path / "in.npy", np.zeros(10**6 + 1))
    assert kept.sum() == 2e6
    with pytest.raises(ap.ArrayProtoError, match="has changed since it was opened"):
        lazy.sum()


@pytest.mark.parametrize("name", ["out.npy", "out.zarr"])
def test_a_failed_write_leaves_what_was_there(name, tmp_path):
    def fail_late(block):
        if block[-1] > 900_000:
            raise OSError("broken")
        return block

    def write(array):
        path = tmp_path / "results" / name
        path.parent.mkdir(exist_ok=True)
        array.to_npy(path) if name == "out.npy" else array.to_zarr(path, overwrite=True)

    x = ap.DistributedNdarray(da.arange(10**6, chunks=10**5))
    write(x[:5])
    with pytest.raises(OSError, match="broken"):
        write(x.map_blocks(fail_late))
    (path,) = (tmp_path / "results").iterdir()
    assert_same(np.load(path) if name == "out.npy" else zarr.open(path)[...], np.arange(5))


def test_only_a_zarr_array_is_overwritten_and_only_on_request(tmp_path):
    x = ap.DistributedNdarray([1, 2])
    x.to_zarr(tmp_path / "x")
    (x * 2).to_zarr(tmp_path / "x", overwrite=True)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        x.to_zarr(tmp_path / "x")
    with pytest.raises(FileExistsError, match="no Zarr array"):
        x.to_zarr(tmp_path, overwrite=True)
    assert_same(ap.DistributedNdarray(zarr.open(tmp_path / "x")), np.array([2, 4]))


def test_a_zarr_group_is_not_overwritten(tmp_path):
    zarr.create_group(tmp_path / "group")
    with pytest.raises(FileExistsError, match="no Zarr array"):
        ap.DistributedNdarray([1]).to_zarr(tmp_path / "group", overwrite=True)


def test_a_replaced_zarr_array_is_noticed(tmp_path):
    ap.DistributedNdarray(np.ones(10**6)).to_zarr(tmp_path / "x")
    x = ap.DistributedNdarray(zarr.open(tmp_path / "x"))
    (x + 1).to_zarr(tmp_path / "x", overwrite=True)
    with pytest.raises(ap.ArrayProtoError, match="has changed"):
        x.sum()


@pytest.mark.parametrize("cap", [{"MAX_RETAINED_BYTES": 2**20}, {"MAX_PENDING": 2}], ids=str)
def test_a_result_that_cannot_be_read_is_tried_only_once_unasked(cap, tmp_path):
    ap.DistributedNdarray(np.ones((1000, 1000))).to_zarr(tmp_path / "x")
    totals = ap.DistributedNdarray(zarr.open(tmp_path / "x")).sum(axis=0)
    ap.DistributedNdarray(np.zeros((1000, 1000))).to_zarr(tmp_path / "x", overwrite=True)
    spy = mock.patch.object(Storage, "materialise", autospec=True, side_effect=Storage.materialise)
    with tuned(cap), spy as materialise:
        means = [ap.wrap(np.ones((600, 500)), "cpu").mean(axis=0) for _ in range(20)]
    assert [call.args[0] for call in materialise.mock_calls].count(storage_of(totals)) == 1
    assert_same(means, [np.ones(500)] * 20)
    with pytest.raises(ap.ArrayProtoError, match="has changed"):
        np.asarray(totals)


def test_a_map_of_a_replaced_file_keeps_its_values(tmp_path):
    mapped = from_npy(tmp_path)
    ap.DistributedNdarray(-DATA).to_npy(tmp_path / "in.npy")
    assert_same(ap.DistributedNdarray(mapped), DATA)


def test_a_function_on_blocks_is_taken_as_it_is_at_the_call():
    x, factor = ap.DistributedNdarray(da.ones(10**6)), np.ones(1)
    result = x.map_blocks(lambda block: block * factor)
    factor[:] = 7
    assert result[0] == 1


def test_dask_arrays_that_would_lose_something():
    x = da.arange(6, chunks=3)
    with pytest.raises(TypeError, match="mask would be lost"):
        ap.DistributedNdarray(da.ma.masked_greater(x, 3))
    with pytest.raises(ValueError, match="declares a chunk"):
        ap.DistributedNdarray(x.map_blocks(np.tile, 2)).sum()


def test_a_file_that_is_not_an_array(tmp_path):
    (tmp_path / "text.npy").write_text("1 2 3")
    with pytest.raises(ValueError, match=r"cannot read .*text.npy"):
        ap.DistributedNdarray.from_npy(tmp_path / "text.npy")


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_shown_only_in_a_terminal(is_terminal, monkeypatch):
    screen = type("Screen", (io.StringIO,), {"isatty": lambda self: is_terminal})()
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    ap.evaluate(ap.DistributedNdarray(np.ones(9), ap.DistributedConfig(chunks=3)) + 1)
    assert (" of 3 tasks" in screen.getvalue()) == is_terminal


@pytest.mark.parametrize("name", ["a.zarr", "a.npy", "a.h5", "s3://bucket/a", "here", Path("a")])
def test_the_name_of_a_file_is_not_taken_for_text(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("here").touch()
    with pytest.raises(TypeError, match=r"from_npy.*zarr\.open_array"):
        ap.DistributedNdarray(name)


@pytest.mark.parametrize("text", ["word", "", "a\0b", "long" * 2000, ["a.npy"]], ids=range(5))
def test_other_text_is_still_an_array(text):
    assert_same(np.asarray(ap.DistributedNdarray(text)), np.array(text))


CUBE = np.arange(40 * 200 * 200, dtype="f4").reshape(40, 200, 200)
PARTS = {"element": lambda x: x[5, 100, 100], "corner": lambda x: (x[:3, :10, :90] + 1).max()}


@pytest.mark.parametrize(("part", "needed"), [("element", (0, 1, 1)), ("corner", (0, 0, 0))])
@pytest.mark.parametrize("kind", ["zarr", "hdf5"])
def test_only_the_stored_chunks_that_are_needed_are_read(kind, part, needed, tmp_path):
    chunks = 10, 100, 100
    broken = [cell for cell in np.ndindex(4, 2, 2) if cell != needed]
    if kind == "zarr":
        stored = zarr.create_array(tmp_path, data=CUBE, chunks=chunks)
        for cell in broken:
            tmp_path.joinpath("c", *map(str, cell)).write_bytes(b"broken")
        x = ap.DistributedNdarray(stored)
    else:
        with h5py.File(tmp_path / "in.h5", "w") as file:
            stored = file.create_dataset("a/b", data=CUBE, chunks=chunks, compression="lzf")
            for cell in broken:
                stored.id.write_direct_chunk(np.multiply(cell, chunks), b"broken")
        with h5py.File(tmp_path / "in.h5") as file:
            x = ap.DistributedNdarray(file["a/b"])
    assert PARTS[part](x) == PARTS[part](CUBE)
    with pytest.raises((OSError, RuntimeError)):
        x.sum()


@pytest.mark.parametrize("part", PARTS)
def test_only_what_is_needed_of_a_npy_file_is_read(part, tmp_path):
    np.save(tmp_path / "in.npy", CUBE)
    x = ap.DistributedNdarray.from_npy(tmp_path / "in.npy")
    assert PARTS[part](x) == PARTS[part](CUBE)
    assert peak_bytes(lambda: float(PARTS[part](x))) < 2**19


@pytest.mark.parametrize("case", ["writable", "replaced", "in memory"])
def test_a_dataset_that_cannot_be_opened_again_is_copied(case, tmp_path):
    place = io.BytesIO() if case == "in memory" else tmp_path / "in.h5"
    for target, values in ((place, CUBE), (tmp_path / "other.h5", -CUBE)):
        with h5py.File(target, "w") as file:
            file["x"] = values
    with h5py.File(place, "r+" if case == "writable" else "r") as file:
        if case == "replaced":
            (tmp_path / "other.h5").replace(place)
        x = ap.DistributedNdarray(file["x"])
        if case == "writable":
            file["x"][...] = 0
    assert_same(x, CUBE)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux exchanges two folders")
def test_a_zarr_array_is_never_absent_while_it_is_replaced(tmp_path):
    program = """
        import sys
        from pathlib import Path
        import arrayproto as ap
        x, path = ap.DistributedNdarray([1, 2]), Path(sys.argv[1])
        x.to_zarr(path)
        seen = set()
        sys.addaudithook(lambda *_: seen.add((path / "zarr.json").exists()))
        x.to_zarr(path, overwrite=True)
        print(seen)
    """
    assert run_python(program, str(tmp_path / "x")).strip() == "{True}"


def test_a_zarr_array_that_a_killed_writer_had_set_aside_is_put_back(tmp_path):
    ap.DistributedNdarray(DATA).to_zarr(tmp_path / "x.replaced-by-arrayproto")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        ap.DistributedNdarray(-DATA).to_zarr(tmp_path / "x")
    assert_same(zarr.open(tmp_path / "x")[...], DATA)


@pytest.mark.parametrize("data", [np.array(3.0), np.ones((0, 3)), np.array([True]), DATA.T[::-1]])
def test_writing_odd_shapes(data, tmp_path):
    x = ap.DistributedNdarray(data)
    x.to_npy(tmp_path / "x.npy")
    x.to_zarr(f"file://{tmp_path}/new/x")
    for stored in (np.load(tmp_path / "x.npy"), zarr.open(tmp_path / "new/x")[...]):
        np.testing.assert_array_equal(stored, data, strict=True)
