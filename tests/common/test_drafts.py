"""What a killed writer leaves, and what a later one may remove."""

import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from support import run_python

import arrayproto as ap
from arrayproto.common import drafts

X = np.arange(6.0, dtype="f").reshape(2, 3)
WRITERS = {
    "save": ("safetensors", "ap.save(X, path)"),
    "export_onnx": ("onnx", "ap.export_onnx(np.exp, X, path)"),
    "to_npy": ("dask", "ap.DistributedNdarray(X).to_npy(path)"),
    "to_zarr": ("zarr", "ap.DistributedNdarray(X).to_zarr(path)"),
}

# The writer stops just before it would put its draft in place, until it is given a line.
PAUSED = """
import pathlib, sys, numpy as np, arrayproto as ap
X, path, replace = np.ones((2, 3), "f"), sys.argv[1], pathlib.Path.replace
def pause(draft, target):
    if str(target) == path:
        print("paused", flush=True)
        input()
    return replace(draft, target)
pathlib.Path.replace = pause
"""


@contextmanager
def paused(statement, path):
    command = [sys.executable, "-c", PAUSED + statement, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"paused"
        yield process


def abandoned(parent, signature=None):
    (folder := parent / drafts.draft_name()).mkdir()
    (folder / "lock").write_bytes(drafts._own_signature() if signature is None else signature)
    (folder / "draft").write_bytes(b"data")
    return folder


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_draft_stays_while_its_writer_lives_and_no_longer(writer, tmp_path):
    package, statement = WRITERS[writer]
    pytest.importorskip(package)
    with paused(statement, tmp_path / "killed") as process:
        before = contents(tmp_path)
        ap.save(X, tmp_path / "first")
        assert before
        assert before.items() < contents(tmp_path).items()
        process.kill()
    exec(statement, globals(), {"path": tmp_path / "second"})
    assert sorted(os.listdir(tmp_path)) == ["first", "second"]


def test_a_process_finishes_its_save_after_another_to_the_same_path(tmp_path):
    with paused("ap.save(X, path)", path := tmp_path / "file") as process:
        ap.save(X, path)
        process.communicate(b"\n")
    assert process.returncode == 0
    assert (ap.load(path).sum(), os.listdir(tmp_path)) == (6, ["file"])


def test_a_kill_inside_safetensors_leaves_nothing_for_good(tmp_path):
    pytest.importorskip("resource")
    program = """if True:
        import resource, signal, numpy as np, arrayproto as ap
        save = ap.save
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
        save(np.ones(2**20), "file")
    """
    ap.save([1], path := tmp_path / "file")
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode < 0
    assert (ap.load(path), len(os.listdir(tmp_path))) == ([1], 2)
    ap.save([2], path)
    assert os.listdir(tmp_path) == ["file"]


def test_the_draft_of_another_thread_stays(tmp_path):
    with drafts.draft_beside(path := tmp_path / "file") as draft, ThreadPoolExecutor() as pool:
        draft.write_bytes(b"data")
        for _ in range(2):  # The first look at the lock must not release it.
            pool.submit(ap.save, X, path).result()
        assert draft.read_bytes() == b"data"
    assert os.listdir(tmp_path) == ["file"]


def test_a_writer_that_has_yet_to_take_its_lock_is_left_alone(tmp_path, monkeypatch):
    def lock_late(file):
        monkeypatch.undo()
        ap.save([1], tmp_path / "file")
        return drafts._try_lock(file)

    monkeypatch.setattr(drafts, "_try_lock", lock_late)
    ap.save([2], tmp_path / "file")
    assert (ap.load(tmp_path / "file"), os.listdir(tmp_path)) == ([2], ["file"])


def test_what_is_not_ours_stays(tmp_path):
    (tmp_path / drafts.draft_name()).write_bytes(b"a file")
    (tmp_path / drafts.draft_name()).mkdir()
    abandoned(tmp_path, b"another program's lock")
    kept = abandoned(tmp_path).rename(tmp_path / ".kept.partial")
    (tmp_path / drafts.draft_name()).symlink_to(kept)
    before = contents(tmp_path)
    with drafts.draft_beside(tmp_path / "file"):
        pass
    assert contents(tmp_path) == before


def test_the_draft_of_another_host_stays_until_it_is_a_day_old(tmp_path):
    folder, long_ago = abandoned(tmp_path, drafts._own_signature() + b"2"), time.time() - 25 * 3600
    for name in ("lock", "draft"):
        ap.save(X, tmp_path / "file")
        os.utime(folder / name, (long_ago, long_ago))
    ap.save(X, tmp_path / "file")
    assert os.listdir(tmp_path) == ["file"]


def test_a_removal_that_fails_is_finished_later(tmp_path, monkeypatch):
    def unlink(path, missing_ok=False):
        if path.name == "draft":
            raise PermissionError
        os.unlink(path)

    folder = abandoned(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", unlink)
        ap.save(X, tmp_path / "file")
    assert folder.exists()
    ap.save(X, tmp_path / "file")
    assert os.listdir(tmp_path) == ["file"]


def test_a_writer_that_gets_no_lock_goes_on_and_is_left_alone(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    with drafts.draft_beside(tmp_path / "file") as draft:
        draft.write_bytes(b"data")
        monkeypatch.undo()
        ap.save(X, tmp_path / "file")
        assert draft.read_bytes() == b"data"
    assert os.listdir(tmp_path) == ["file"]


def test_a_read_only_zarr_folder_is_refused_before_there_is_a_draft(tmp_path, monkeypatch):
    pytest.importorskip("zarr")
    ap.DistributedNdarray(X).to_zarr(path := tmp_path / "out")
    before = contents(tmp_path)
    monkeypatch.setattr(os, "access", lambda at, _: at != path)  # Modes do not stop root.
    with pytest.raises(PermissionError, match="read-only"):
        ap.DistributedNdarray(-X).to_zarr(path, overwrite=True)
    assert contents(tmp_path) == before


def test_windows_needs_no_fcntl(tmp_path):
    pytest.importorskip("fcntl")  # It stands in for the locks of Windows.
    program = """
        import fcntl, os, pathlib, sys, types
        sys.modules["fcntl"] = None
        from arrayproto.common import drafts

        def locking(descriptor, mode, count):
            assert (os.lseek(descriptor, 0, os.SEEK_CUR), count) == (0, 1)
            fcntl.flock(descriptor, mode)

        at_once = fcntl.LOCK_EX | fcntl.LOCK_NB
        sys.modules["msvcrt"] = types.SimpleNamespace(locking=locking, LK_NBLCK=at_once)
        drafts.sys = types.SimpleNamespace(platform="win32")
        path = pathlib.Path(sys.argv[1])
        with drafts.draft_beside(path) as first, drafts.draft_beside(path):
            first.write_bytes(b"data")
            first.replace(path)
    """
    abandoned(tmp_path)
    run_python(program, str(tmp_path / "file"))
    assert os.listdir(tmp_path) == ["file"]
