"""Compiled kernels on disk. Whatever goes wrong here costs a recompile and nothing more.

An entry is `_HEADER`, the SHA-256 of its key and code together, and the code. Its file name is the
SHA-256 of the key, which must name everything that the code depends on.
"""

import contextlib
import hashlib
import os
import stat
import tempfile
from pathlib import Path

from arrayproto.common import hooks
from arrayproto.common.settings import setting

_HEADER = b"arrayproto kernel 1\n"
_SUFFIX = ".kernel"
_DIGEST_BYTES = 32
_PRUNINGS = 256  # The folder is pruned this often in the time that it takes to fill.


def load(key: str) -> bytes | None:
    """Return the code that was saved for `key`, if it is there and intact."""
    try:
        path = _path(key)
        entry = path.read_bytes()
    except OSError:
        return None
    code = entry[len(_HEADER) + _DIGEST_BYTES :]
    if entry != _entry(key, code):
        return None
    with contextlib.suppress(OSError):
        path.touch()  # the least recently used entries are the first to go
    if compiling := hooks.innermost("compile"):
        compiling.name += ", from the cache"
    return code


def save(key: str, code: bytes) -> None:
    """Keep `code` for later processes, if the folder allows it."""
    with contextlib.suppress(OSError):
        path = _path(key)
        descriptor, draft = tempfile.mkstemp(_SUFFIX, "draft-", path.parent)
        with open(descriptor, "wb") as file:
            file.write(_entry(key, code))
        os.replace(draft, path)
        # Pruning reads the whole folder, so it is left to chance, in proportion to what is added.
        if int(path.stem, 16) % (setting("cache_bytes") // _PRUNINGS + 1) < len(code):
            prune(path.parent, setting("cache_bytes"))


def _entry(key: str, code: bytes) -> bytes:
    return _HEADER + hashlib.sha256(key.encode() + code).digest() + code


def _path(key: str) -> Path:
    return folder() / (hashlib.sha256(key.encode()).hexdigest() + _SUFFIX)


def folder() -> Path:
    """Return the folder of the entries, which nobody else can put code into."""
    user = os.getuid() if hasattr(os, "getuid") else None
    parent: Path = setting("cache_dir")
    parent.mkdir(0o700, parents=True, exist_ok=True)
    own = parent / f"kernels-{user}"
    own.mkdir(0o700, exist_ok=True)
    status = own.lstat()
    is_private = stat.S_ISDIR(status.st_mode) and not status.st_mode & 0o077
    if user is not None and not (status.st_uid == user and is_private):
        raise PermissionError(f"{own} is not private, so it is not used; delete it")
    return own


def entries(folder: Path) -> list[tuple[int, int, str]]:
    """Return when each entry was last used, its bytes and its path, the oldest first."""
    found = []
    for entry in os.scandir(folder):
        with contextlib.suppress(OSError):  # another process may be pruning
            if entry.name.endswith(_SUFFIX):
                found.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    return sorted(found)


def prune(folder: Path, most_bytes: int) -> None:
    """Delete the entries that were used least recently, until the others fit."""
    present = entries(folder)
    excess = sum(size for _, size, _ in present) - most_bytes
    for _, size, path in present:
        if excess <= 0:
            break
        Path(path).unlink(missing_ok=True)
        excess -= size
