"""Write a Zarr array to a folder, or to an object store."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arrayproto.common.drafts import draft_name
from arrayproto.common.errors import BackendUnavailableError
from arrayproto.core.handle import Handle, view_of
from arrayproto.ops.dask.blocks import edges_of, has_chunks
from arrayproto.ops.dask.files.drafts import draft_of, recover
from arrayproto.ops.dask.files.sources import URL
from arrayproto.ops.dask.files.writing import write_blocks
from arrayproto.runtime.dask import partition
from arrayproto.runtime.dask.engines import required
from arrayproto.runtime.dask.grid import Box, lengths_of, slices_of, uncut

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem
    from zarr.abc.store import Store

_Options = Mapping[str, object]


class _Folder(NamedTuple):
    """A draft, whose random name proves to a worker that it has the client's disk."""

    path: Path

    def is_in_reach(self) -> bool:
        return os.access(self.path, os.W_OK)

    def store(self) -> "Store":
        return required("zarr.storage").LocalStore(self.path)

    def put(self, name: str, data: bytes) -> None:
        (self.path / name).write_bytes(data)


class _Prefix(NamedTuple):
    """A place in an object store, where a token proves that a worker has the client's store."""

    url: str
    options: _Options
    token: str

    def locate(self) -> tuple["AbstractFileSystem", str]:
        try:
            system, root = required("fsspec").url_to_fs(self.url, **self.options)
        except ImportError as error:
            raise BackendUnavailableError(f"cannot write to {self.url}: {error}") from None
        system.invalidate_cache()
        return system, root

    def is_in_reach(self) -> bool:
        # Each file system has errors of its own, and the client can write whatever the reason is.
        with suppress(Exception):
            system, root = self.locate()
            return bool(system.exists(f"{root}/{self.token}"))
        return False

    def store(self) -> "Store":
        return required("zarr.storage").FsspecStore.from_url(self.url, dict(self.options))

    def put(self, name: str, data: bytes) -> None:
        system, root = self.locate()
        system.pipe_file(f"{root}/{name}", data)


class _ZarrWriter(NamedTuple):
    """Each block is one stored chunk, so no two tasks write the same file."""

    place: _Folder | _Prefix
    metadata: object

    def is_in_reach(self) -> bool:
        return self.place.is_in_reach()

    def write(self, box: Box, block: NDArray[Any]) -> dict[int, bytes]:
        zarr, path = required("zarr"), required("zarr.storage").StorePath(self.place.store())
        zarr.Array(zarr.AsyncArray(self.metadata, path))[slices_of(box)] = block
        return {}

    def finish(self, rest: dict[int, bytes]) -> None:
        pass


def _write(array: Handle, place: _Folder | _Prefix) -> None:
    create, held = required("zarr").create_array, dict[str, Any]()
    if has_chunks(array):
        data, lengths = view_of(array), tuple(map(max, lengths_of(edges_of(array))))
        metadata = create(held, shape=data.shape, dtype=data.dtype, chunks=lengths).metadata
        write_blocks(array, partition.as_given(lengths, data.shape), _ZarrWriter(place, metadata))
    else:
        values = np.asarray(array)
        metadata = create(held, shape=values.shape, dtype=values.dtype).metadata
        _ZarrWriter(place, metadata).write(uncut(values.shape), values)
    # The metadata comes last, so that not even a killed process leaves something that opens.
    for name in sorted(held):
        place.put(name, held[name].to_bytes())


def _is_zarr_array(path: Path) -> bool:
    module = required("zarr")
    with suppress(OSError, ValueError):
        return isinstance(module.open(path, mode="r"), module.Array)
    return False


def _to_folder(array: Handle, path: Path, overwrite: bool) -> None:
    recover(path)
    if path.exists() and not (overwrite and _is_zarr_array(path)):
        advice = "it is no Zarr array, so it is left alone" if overwrite else "pass overwrite=True"
        raise FileExistsError(f"{path} exists; {advice}")
    if path.exists() and not os.access(path, os.W_OK):  # It could be neither moved nor removed.
        raise PermissionError(f"{path} is read-only, so it is left alone")
    path.parent.mkdir(parents=True, exist_ok=True)
    with draft_of(path) as draft:
        draft.mkdir()
        _write(array, _Folder(draft))


def _to_prefix(array: Handle, place: _Prefix) -> None:
    system, root = place.locate()
    token = f"{root}/{place.token}"
    # The token comes before the look, so that two writers cannot both find the place empty.
    place.put(place.token, b"")
    try:
        if any(not name.endswith(place.token) for name in system.find(root)):
            raise FileExistsError(
                f"{place.url} exists, and an object store cannot replace it safely, even with "
                "overwrite=True; write to another name, or delete it first"
            )
        try:
            _write(array, place)
        except BaseException:
            with suppress(Exception):
                system.invalidate_cache()
                system.rm_file(token)  # Tasks that have yet to start will then write nothing.
                for name in system.find(root):
                    system.rm_file(name)
            raise
    finally:
        with suppress(OSError):
            system.rm_file(token)


def to_zarr(
    array: Handle, path: str | os.PathLike[str], overwrite: bool, options: _Options | None
) -> None:
    """Write a Zarr array, with a stored chunk for each block."""
    name = os.fspath(path).removeprefix("file://")
    if URL.match(name):
        _to_prefix(array, _Prefix(name.rstrip("/"), dict(options or {}), draft_name()))
    elif options:
        raise ValueError(f"storage_options are for a URL, and {name} is a folder; leave them out")
    else:
        _to_folder(array, Path(name).resolve(), overwrite)
