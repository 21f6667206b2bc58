"""Tell whether the file that a worker finds under a name is the one that the client opened."""

import hashlib
import os
import socket
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from arrayproto.common.errors import ArrayProtoError
from arrayproto.runtime.dask.engines import required

if TYPE_CHECKING:
    from distributed import Client

_PATIENCE_SECONDS = 5
_HASHING = threading.Lock()  # so that a worker's threads do not all read the same copy


def this_host() -> tuple[str, ...]:
    """Return what is the same for processes that share their mounts and their cache of files."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return socket.gethostname(), boot, os.readlink("/proc/self/ns/mnt")
    return (socket.gethostname(),)


def _this_process() -> str:
    with suppress(ValueError, ArrayProtoError):
        worker = required("distributed").get_worker()
        return f"the worker {worker.address} on {socket.gethostname()}"
    return "the client"


class _Version(NamedTuple):
    inode: int
    size: int
    modified_ns: int


def _version(path: str) -> _Version:
    status = os.stat(path)
    return _Version(status.st_ino, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=256)
def _digest(path: str, version: _Version) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def times_on_workers(client: "Client | None", path: str) -> list[float | None]:
    """Return when the file was changed, or None if it is absent, for each worker that answers."""
    if client is not None and client.status == "running":
        with suppress(TimeoutError):
            options = {"on_error": "return", "callback_timeout": _PATIENCE_SECONDS}
            answers = client.sync(client.run, os.path.getmtime, path, **options).values()
            return [each if isinstance(each, float) else None for each in answers]
    return []


class Stamp:
    """A file as the client has seen it. On another host, an identical copy will do.

    A copy with the same size and time of change is trusted, as rsync trusts it. If some of the
    `times` of the workers' copies are different, then their contents are compared.
    """

    def __init__(self, path: str | Path, times: list[float | None] | None = None) -> None:
        self._path, self._host = os.fspath(path), this_host()
        self._seen = _version(self._path)
        has_other_times = set(times or ()) - {None, os.path.getmtime(path)}
        self._digest = _digest(self._path, self._seen) if has_other_times else None

    def _is_copy(self, found: _Version) -> bool:
        if found[1:] == self._seen[1:]:
            return True
        if found.size != self._seen.size or self._digest is None:
            return False
        with _HASHING:
            return _digest(self._path, found) == self._digest

    def check(self) -> None:
        """Raise an error unless this process would read what the client has seen."""
        is_elsewhere = this_host() != self._host
        copy = "put it on a disk that all hosts share, or copy it to each with `rsync -a`"
        try:
            found = _version(self._path)
        except (FileNotFoundError, NotADirectoryError):
            if is_elsewhere:
                raise ArrayProtoError(
                    f"{self._path} is not visible to {_this_process()}; {copy}, under the same path"
                ) from None
        else:
            if self._is_copy(found) if is_elsewhere else found == self._seen:
                return
        complaint = (
            f"{self._path} has changed since it was opened as an array; "
            "open it again, or call persist() on the array before changing the file"
        )
        if is_elsewhere:
            complaint += f". Or else {_this_process()} has a different copy; {copy}"
        raise ArrayProtoError(complaint)
