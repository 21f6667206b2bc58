"""Hidden folders for files that are being written, and the removal of those that a kill has left.

Each has a lock file, which its writer holds and the system releases when the writer dies. The
writer signs that file only once it has the lock, so a signed file that can be locked has no writer.
"""

import os
import platform
import re
import shutil
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_NAME = re.compile(r"\.[0-9a-f]{32}\.partial")
_SIGNATURE = b"arrayproto draft on "  # The name of the host follows.
_IDLE_SECONDS = 24 * 3600


def draft_name() -> str:
    """Return a name that nobody can guess, so that a worker that finds it shares the folder."""
    return f".{uuid.uuid4().hex}.partial"


def _try_lock(file: BinaryIO) -> bool:
    """Lock a file against all other openings of it until it is closed, and tell if that worked."""
    try:
        if sys.platform == "win32":
            import msvcrt

            file.seek(0)
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            # Unlike lockf, flock also keeps out the other threads of this process.
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _own_signature() -> bytes:
    return _SIGNATURE + os.fsencode(platform.node())


def _is_abandoned(folder: Path) -> bool:
    if folder.is_symlink():
        return False
    with open(folder / "lock", "r+b") as lock:
        signature = lock.read(1024)
        if not (signature.startswith(_SIGNATURE) and _try_lock(lock)):
            return False
    # Some network file systems do not show one host the locks of another.
    long_ago = time.time() - _IDLE_SECONDS
    is_from_here = signature == _own_signature()
    return is_from_here or all(each.lstat().st_mtime < long_ago for each in folder.rglob("*"))


def _remove(folder: Path) -> None:
    """Remove the lock file last, so that a later writer can finish the job if this is cut short."""
    for each in folder.iterdir():
        if each.name != "lock":
            shutil.rmtree(each) if each.is_dir() else each.unlink()
    (folder / "lock").unlink(missing_ok=True)
    folder.rmdir()


def _remove_abandoned(parent: Path) -> None:
    with suppress(OSError):  # A folder may allow writing but not listing.
        for name in filter(_NAME.fullmatch, os.listdir(parent)):
            with suppress(OSError):  # It is not ours, or another writer is removing it too.
                if _is_abandoned(parent / name):
                    _remove(parent / name)


@contextmanager
def draft_beside(path: Path) -> Iterator[Path]:
    """Yield a path for a file or folder that can be renamed to `path`, and is otherwise removed.

    It has a folder to itself, since safetensors puts a temporary file beside the one it writes.
    """
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    _remove_abandoned(path.parent)  # This comes first, as the new draft may need the space.
    folder = path.parent / draft_name()
    try:
        folder.mkdir()
        with open(folder / "lock", "xb", buffering=0) as lock:
            if _try_lock(lock):
                lock.write(_own_signature())
            yield folder / "draft"
    finally:
        # Tasks may still be writing, and a failure here would hide the one that matters.
        with suppress(OSError):
            _remove(folder)
