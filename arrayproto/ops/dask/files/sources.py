"""Read .npy files, memory maps, Zarr arrays and HDF5 datasets as their chunks are needed."""

import mmap
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arrayproto.core.handle import Handle, refuse_masked
from arrayproto.jit.ir import layout
from arrayproto.jit.ir.layout import Shape, Strides
from arrayproto.jit.ir.ops import DTYPES, DType
from arrayproto.ops.dask.blocks import assembled, cluster_of
from arrayproto.ops.dask.files.dask_arrays import from_dask
from arrayproto.ops.dask.files.stamps import Stamp, times_on_workers
from arrayproto.runtime import views
from arrayproto.runtime.dask.grid import Box, Edges, boxes, slices_of
from arrayproto.runtime.dask.jobs import Chunk, computed
from arrayproto.runtime.dask.windows import Key

if TYPE_CHECKING:
    import h5py
    import zarr
    from distributed import Client

URL = re.compile(r"([a-z][a-z0-9+]+::)*[a-z][a-z0-9+]+://", re.IGNORECASE)
_ZARR_METADATA = "zarr.json", ".zarray"

_Reader = Callable[[Key], NDArray[Any]]


def refuse_path(data: object) -> None:
    """Raise an error for the name of a file, which would otherwise become an array of text."""
    if isinstance(data, os.PathLike) or (
        isinstance(data, str)
        and (data.endswith((".zarr", ".npy", ".h5")) or URL.match(data) or os.path.exists(data))
    ):
        raise TypeError(
            f"DistributedNdarray takes an array, not the name of one ({data!r}); use "
            "DistributedNdarray.from_npy(path), or pass zarr.open_array(path, mode='r') or "
            "h5py.File(path)[name]. For an array of this text, pass np.array(text)"
        )


class _FileView(NamedTuple):
    """Elements of a file, described so that any process that sees the file can map them."""

    path: str
    offset: int
    shape: Shape
    strides: Strides
    dtype: DType

    def read(self, key: Key) -> NDArray[Any]:
        mapped = np.memmap(self.path, mode="r")
        whole = np.ndarray(self.shape, self.dtype, mapped, self.offset, self.strides)
        return np.array(whole[key], order="C")


def _file_view(mapped: Any) -> _FileView:
    root = mapped
    while not isinstance(root.base, mmap.mmap):
        root = root.base
    offset = root.offset + views.address(mapped) - views.address(root)
    return _FileView(os.fspath(root.filename), offset, mapped.shape, mapped.strides, mapped.dtype)


def _is_unlinked(mapped: Any) -> bool:
    """Tell whether a mapped file has been deleted or replaced, where the system says so."""
    address = views.address(mapped)
    with suppress(OSError), open("/proc/self/maps", errors="replace") as regions:
        for line in regions:
            start, stop = (int(part, 16) for part in line.split()[0].split("-"))
            if start <= address < stop:
                return line.endswith(" (deleted)\n")
    return not os.path.exists(mapped.filename)


def _read_hdf5(path: str, name: str, key: Key) -> NDArray[Any]:
    with import_module("h5py").File(path, "r") as file:
        return np.asarray(file[name][key])


def _can_reopen(dataset: "h5py.Dataset", client: "Client | None") -> bool:
    """Tell whether every task would find the same values by the names of file and dataset."""
    file = dataset.file
    # HDF5 would fill in silently for the other files of a virtual dataset, if they were missing.
    is_plain = file.driver == "sec2" and not (dataset.is_virtual or dataset.external)
    if file.mode != "r" or file.swmr_mode or not is_plain or not dataset.name:
        return False
    path = os.path.abspath(file.filename)
    with suppress(OSError), import_module("h5py").File(path, "r"):
        is_same = os.path.samestat(os.fstat(file.id.get_vfd_handle()), os.stat(path))
        return is_same and None not in times_on_workers(client, path)
    return False


def _is_instance(data: object, module: str, name: str = "Array") -> bool:
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def can_stream(prototype: Handle, data: Any) -> bool:
    """Tell whether some data can be read as its chunks are needed."""
    if isinstance(data, np.memmap):
        is_in_reach = data.mode == "r" and data.filename is not None and not _is_unlinked(data)
    elif _is_instance(data, "h5py", "Dataset"):
        is_in_reach = bool(data) and _can_reopen(data, cluster_of(prototype).engine.client)
    else:
        is_in_reach = _is_instance(data, "zarr") or _is_instance(data, "dask.array")
    if not is_in_reach:
        return False
    refuse_masked(getattr(data, "_meta", None))
    return bool(data.ndim and data.size > 0 and data.dtype in DTYPES)


def _zarr_stamps(array: "zarr.Array") -> list[Stamp]:
    """Stamp the metadata. Its time has to match, since other values may have the same metadata."""
    root = getattr(array.store, "root", None)
    paths = [] if root is None else [Path(root, array.path, name) for name in _ZARR_METADATA]
    return [Stamp(path.absolute()) for path in paths if path.exists()]


def _read(read: _Reader, stamps: list[Stamp], box: Box, key: Key = ()) -> NDArray[Any]:
    """Return a box of a source, or the part of that box that a key selects."""
    for stamp in stamps:
        stamp.check()
    spans = [range(*span)[part] for span, part in zip(box, key, strict=False)]
    parts = tuple(slice(span.start, span.stop, span.step) for span in spans)
    return np.ascontiguousarray(read(parts + slices_of(box)[len(parts) :]))


def _source(read: Callable[..., NDArray[Any]]) -> Chunk:
    chunk = computed("read", read, is_source=True)
    chunk.job.read_part = read
    return chunk


def _snapped(edges: Edges, length: int) -> Edges:
    return *sorted({edge // length * length for edge in edges[:-1]}), edges[-1]


def streamed(prototype: Handle, data: Any) -> Any:
    """Return an array whose chunks are read whenever they are needed."""
    if _is_instance(data, "dask.array"):
        return from_dask(prototype, data)
    cluster = cluster_of(prototype)
    strides = getattr(data, "strides", None) or layout.dense_strides(data.shape)
    edges = cluster.edges_for(data.shape, strides, data.dtype.itemsize)
    order = layout.stride_order(strides)
    if getattr(data, "chunks", None) and cluster.config.chunks is None:
        edges = tuple(map(_snapped, edges, data.chunks))  # so that no stored chunk is decoded twice
    read: _Reader
    if _is_instance(data, "zarr"):
        read, stamps = data.__getitem__, _zarr_stamps(data)
    else:
        if isinstance(data, np.memmap):
            view = _file_view(data.transpose(order))
            path, read, edges = view.path, view.read, tuple(edges[axis] for axis in order)
        else:
            path = os.path.abspath(data.file.filename)
            read = partial(_read_hdf5, path, data.name)
        stamps = [Stamp(path, times_on_workers(cluster.engine.client, path))]
    chunks = {at: _source(partial(_read, read, stamps, box)) for at, box in boxes(edges)}
    return assembled(prototype, edges, data.dtype, chunks).transpose(np.argsort(order))
